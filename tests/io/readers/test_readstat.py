import json
import shutil
import struct
from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

import foldwise as fw
from foldwise.io import Column, ReadOptions, load_table, read_table, write_with_added_columns
from foldwise.utils.exceptions import InputError

SAV_VARIABLE_RECORD_BYTES = 32
SAV_WEIGHT_INDEX_OFFSET = 76


@pytest.fixture
def stata_path(tmp_path):
    """A Stata file with value labels and tagged missing values."""
    path = tmp_path / "survey.dta"
    pyreadstat.write_dta(
        pd.DataFrame({"vote": [1, 2, "a", 1], "age": [31.5, "b", 40.0, 50.0]}),
        path,
        variable_value_labels={"vote": {1: "Yes", 2: "No", "a": "Refused"}, "age": {"b": "Not asked"}},
        missing_user_values={"vote": ["a"], "age": ["b"]},
    )
    return path


@pytest.fixture
def weighted_sav_path(write_sav):
    """An SPSS file with the weight variable "w", after strings that occupy 3 and 38 variable records."""
    x = np.random.default_rng(0).normal(size=60)
    y = np.arange(60) % 2
    columns = {"x": x + y, "town": ["t" * 20] * 60, "story": ["s" * 300] * 60, "w": 1 + 8.0 * y, "y": y}
    path = write_sav(columns, column_labels={"x": "An odd length"}, missing_ranges={"x": [{"lo": 90, "hi": 99}]})
    content = bytearray(path.read_bytes())
    town_slot = 2
    weight_slot = town_slot + (content.index(b"W       ") - content.index(b"TOWN    ")) // SAV_VARIABLE_RECORD_BYTES
    struct.pack_into("<i", content, SAV_WEIGHT_INDEX_OFFSET, weight_slot)
    path.write_bytes(content)
    return path


def evaluate_linear_model(path, **options):
    return fw.evaluate(path, "y", model="linear", k=3, jobs=1, **options)


def test_spss_labels_replace_codes_and_missing_codes_are_counted(loans_path):
    table = load_table(loans_path, raw_columns=["id"])
    assert table.frame.to_dict(as_series=False) == {
        "id": ["7", "8", "9", "10"],
        "rating": ["Bad", "Good", None, "Good"],
        "age": [31, None, 45.5, None],
        "sex": ["Female", "Male", None, "Female"],
    }
    assert 'Column "age": 2 cells have a missing-value code.' in table.notes


def test_spss_variable_with_one_labeled_code_is_numeric(write_sav):
    table = load_table(write_sav({"age": [31.0, 999.0]}, variable_value_labels={"age": {999: "Refused"}}))
    assert table.get_column("age").to_list() == [31, 999]
    assert table.notes[0].parameters == ("missing",)


def test_spss_measurement_level_determines_kind(write_sav):
    columns = {"region": [1.0, 2.0], "children": [1.0, 2.0]}
    table = load_table(write_sav(columns, variable_measure={"region": "nominal", "children": "scale"}))
    assert table.frame.row(0) == ("1", 1.0)


def test_spss_codes_with_same_label_are_distinct_categories(write_sav):
    table = load_table(write_sav({"x": [1.0, 2.0, 3.0, 4.0]}, variable_value_labels={"x": {1: "A", 2: "A", 3: "B"}}))
    assert table.get_column("x").to_list() == ["A (1)", "A (2)", "B", "4"]


def test_spss_date_out_of_range_is_missing_with_note(write_sav):
    table = load_table(write_sav({"day": [86400.0, 6e12]}, variable_format={"day": "ADATE10"}))
    assert table.get_column("day").to_list() == [date(1582, 10, 15), None]
    assert "9999" in table.notes[0]


def test_spss_column_metadata_round_trips_through_strict_json(loans_path):
    for column in load_table(loans_path).columns.values():
        assert Column.from_json(json.loads(json.dumps(column.to_json(), allow_nan=False))) == column


def test_truncated_spss_file_raises(write_sav, write_file):
    content = write_sav({"x": [index + 0.5 for index in range(500)]}).read_bytes()
    with pytest.raises(InputError, match="truncated"):
        load_table(write_file(content[:-800], "truncated.sav"))


def test_spss_file_with_wrong_declared_encoding_requires_encoding_option(write_sav, write_file):
    content = write_sav({"x": [1.0]}, column_labels={"x": "Cafe noir"}).read_bytes()
    path = write_file(content.replace(b"Cafe", "Café".encode("cp1252")), "cp1252.sav")
    with pytest.raises(InputError) as error_info:
        load_table(path)
    assert error_info.value.parameters == ("encoding",)
    assert load_table(path, ReadOptions(encoding="cp1252")).columns["x"].variable_label == "Café noir"


def test_weight_column_is_none_for_unweighted_file(loans_path):
    assert load_table(loans_path).weight_column is None


def test_declared_weight_is_sample_weight_and_not_feature(weighted_sav_path):
    assert load_table(weighted_sav_path).weight_column == "w"
    result = evaluate_linear_model(weighted_sav_path)
    assert result.inputs == ("x",)
    assert result.predictions.equals(evaluate_linear_model(weighted_sav_path, weight="w").predictions)
    assert any('weighted by "w"' in note for note in result.notes)


def test_drop_and_weight_options_override_declared_weight(weighted_sav_path):
    assert "weight" not in evaluate_linear_model(weighted_sav_path, drop="w").predictions.columns
    result = evaluate_linear_model(weighted_sav_path, weight=np.arange(1.0, 61))
    assert result.inputs == ("x",)
    assert result.predictions["weight"].max() == 60


def test_declared_weight_applies_to_external_scores(weighted_sav_path):
    expected_predictions = fw.score(weighted_sav_path, "y", "x", weight="w").predictions
    assert fw.score(weighted_sav_path, "y", "x").predictions.equals(expected_predictions)


def test_stata_labels_replace_codes_and_tagged_values_are_missing(stata_path):
    assert read_table(stata_path).rows() == [("Yes", 31.5), ("No", None), (None, 40), ("Yes", 50)]
    assert load_table(stata_path).resolve_category("vote", 2) == "No"


@pytest.mark.parametrize("lines", ["1,31.5\n2,.b\n.a,40\n1,50\n", "Yes,31.5\nNo,Not asked\nRefused,40\nYes,50\n"])
def test_csv_export_of_stata_file_is_coerced_to_same_table(stata_path, write_file, coerce_table, lines):
    training_table = load_table(stata_path)
    new_table = coerce_table(write_file("vote,age\n" + lines), training_table.columns.values())
    assert new_table.frame.equals(training_table.frame)


def test_stata_labels_are_preserved_in_sav_output(stata_path, tmp_path):
    write_with_added_columns(stata_path, ReadOptions(), pl.DataFrame({"fold": [1, 2, 1, 2]}), tmp_path / "out.sav")
    assert read_table(tmp_path / "out.sav").drop("fold").equals(read_table(stata_path))


def test_stata_float32_is_read_as_displayed_decimal(tmp_path):
    pd.DataFrame({"x": [5.1, 123456792]}, dtype="float32").to_stata(tmp_path / "a.dta", write_index=False)
    assert read_table(tmp_path / "a.dta")["x"].to_list() == [5.1, 123456792]


@pytest.mark.parametrize("unit", ["tc", "td", "tw", "tm", "tq", "th"])
def test_stata_dates_match_pandas(tmp_path, unit):
    path = tmp_path / "a.dta"
    datetimes = pd.to_datetime(["1955-11-23 10:30", "2024-12-31 23:59"])
    pd.DataFrame({"t": datetimes}).to_stata(path, convert_dates={"t": unit}, write_index=False)
    assert read_table(path)["t"].cast(pl.Datetime).to_list() == pd.read_stata(path)["t"].to_list()


@pytest.mark.parametrize(
    ("display_format", "stored_number", "expected_value"),
    [
        ("DATE9.", 23_406, date(2024, 1, 31)),
        ("DDMMYYP10.", -1, date(1959, 12, 31)),
        ("DATETIME20.", 86_461, datetime(1960, 1, 2, 0, 1, 1)),
        ("TIME8.", 3600, 3600),
        ("DOLLAR8.", 23_406, 23_406),
    ],
)
def test_sas_display_format_determines_date_conversion(tmp_path, display_format, stored_number, expected_value):
    path = tmp_path / "a.xpt"
    pyreadstat.write_xport(pl.DataFrame({"t": [float(stored_number)]}), path, variable_format={"t": display_format})
    assert read_table(path).item() == expected_value


@pytest.mark.parametrize("write", [pyreadstat.write_dta, pyreadstat.write_xport])
def test_format_is_detected_by_signature_and_truncated_file_raises(tmp_path, write_file, write):
    path = tmp_path / "a.dat"
    write(pl.DataFrame({"x": [index + 0.5 for index in range(500)]}), path)
    assert read_table(path).height == 500
    with pytest.raises(InputError, match="truncated"):
        read_table(write_file(path.read_bytes()[:-500], "short.dat"))


def test_sas_catalog_is_found_in_same_directory_or_by_option(reference, tmp_path):
    haven_directory = reference / "formats/haven"
    labeled_frame = read_table(haven_directory / "hadley.sas7bdat")
    assert labeled_frame.select("workshop", "gender").rows()[2:5] == [("R", "Female"), ("SAS", None), ("R", "Male")]
    path_without_catalog = shutil.copy(haven_directory / "hadley.sas7bdat", tmp_path)
    assert read_table(path_without_catalog)["workshop"][0] == 1
    assert read_table(path_without_catalog, catalog=haven_directory / "formats.sas7bcat").equals(labeled_frame)
    with pytest.raises(InputError, match="no file"):
        read_table(path_without_catalog, catalog=tmp_path / "absent.sas7bcat")
