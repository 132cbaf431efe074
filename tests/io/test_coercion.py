"""New data is parsed with the kinds, categories, scales and time zones of the training table."""

import json
from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from polars.testing import assert_frame_equal

import foldwise as fw
from foldwise.io import Column, ReadOptions, load_table
from foldwise.utils.exceptions import InputError

SUMMER = "2024-07-01 12:00"
WINTER = "2024-01-15 12:00"
BERLIN_TIMES = pd.Series(pd.to_datetime([SUMMER, WINTER])).dt.tz_localize("Europe/Berlin")
VALUE_LABELS = {"income": {1: "Low", 2: "Medium", 3: "High", 9: "Refused"}, "rating": {0: "Bad", 1: "Good"}}


@pytest.fixture
def coerce_cells(coerce_table):
    """Return a function that coerces new cells to a training column whose metadata has been stored as JSON."""

    def coerce(training_cells, new_cells, **options):
        column_json = json.dumps(load_table({"x": training_cells}).columns["x"].to_json())
        column = Column.from_json(json.loads(column_json))
        return coerce_table({"x": new_cells}, [column], ReadOptions(**options)).get_column("x").to_list()

    return coerce


@pytest.mark.parametrize(
    "text",
    [
        "id,rating,age,sex\n7,0,31,f\n8,1.0,999,m\n9,9,45.5,u\n10,1,-5,f\n",
        "SEX;Age;rating;id\nFemale;31;bad;7\nMale;Refused;Good;8\n;45,5;No history;9\nfemale;;Good ;10\n",
    ],
    ids=["codes", "labels"],
)
def test_csv_export_of_sav_is_coerced_to_same_table(loans_path, write_file, coerce_table, text):
    training_table = load_table(loans_path)
    assert coerce_table(write_file(text), training_table.columns.values()).frame.rows() == training_table.frame.rows()


def test_coercion_is_identity_on_training_data(loans_path, coerce_table):
    training_table = load_table(loans_path)
    for new_data in (loans_path, training_table.frame):
        assert coerce_table(new_data, training_table.columns.values()).frame.equals(training_table.frame)


def test_recoded_sav_is_matched_by_labels(loans_path, write_sav, coerce_table):
    path = write_sav({"rating": [0.0, 1.0]}, "new.sav", variable_value_labels={"rating": {0: "Good", 1: "Bad"}})
    new_table = coerce_table(path, [load_table(loans_path).columns["rating"]])
    assert new_table.get_column("rating").to_list() == ["Good", "Bad"]


@pytest.mark.parametrize("text", ["n\n1\n2\n3\n", "n\n0\n1\n2+\n"], ids=["codes", "labels"])
def test_numeric_labels_are_distinguished_from_codes(write_sav, write_file, coerce_table, text):
    training_path = write_sav({"n": [1.0, 2.0, 3.0]}, variable_value_labels={"n": {1: "0", 2: "1", 3: "2+"}})
    new_table = coerce_table(write_file(text), load_table(training_path).columns.values())
    assert new_table.get_column("n").to_list() == ["0", "1", "2+"]


def test_single_row_is_parsed_with_training_formats(load_text, write_file, coerce_table):
    training_text = "code;x;day;gap\n01;1,5;31/01/2024;-200\nB;2;01/02/2024;3\nC;2;01/02/2024;3\n"
    columns = load_text(training_text, missing=[-200]).columns.values()
    new_table = coerce_table(write_file("gap;day;x;code\n-200;03/04/2024;1,234;01\n"), columns)
    assert new_table.frame.rows() == [("01", 1.234, date(2024, 4, 3), None)]


def test_unseen_category_is_unchanged_and_extra_columns_are_ignored(load_text, write_file, coerce_table):
    columns = load_text("city,n\nRome,1\n").columns.values()
    path = write_file("when,city,n,id\n03/04/2024,Oslo,2,007\n")
    new_table = coerce_table(path, columns, raw_columns=["id", "absent"])
    assert new_table.frame.to_dicts() == [{"city": "Oslo", "n": 2, "id": "007"}]


def test_error_lists_all_missing_columns(load_text, coerce_table):
    with pytest.raises(InputError, match='"a" and "c"'):
        coerce_table({"b": [1]}, load_text("a,b,c\n1,2,3\n").columns.values())


def test_non_numeric_cell_in_numeric_column_raises_with_location(load_text, write_file, coerce_table):
    columns = load_text("a,b\n1,2\n").columns.values()
    with pytest.raises(InputError, match='line 2, column "b": "two"'):
        coerce_table(write_file("a,b\n1,two\n"), columns)


def test_kind_options_make_coercion_lenient(coerce_cells):
    with pytest.raises(InputError, match=r"with `numeric`\.$"):
        coerce_cells([1.5, 2.5], ["3.5", "unknown"])
    assert coerce_cells([1.5, 2.5], ["3.5", "unknown"], numeric="x") == [3.5, None]
    assert coerce_cells(["2024-01-31"], [18264], date="x")[0].year == 1950


def test_boolean_and_integer_categories_are_restored_from_text(write_file, coerce_table):
    columns = load_table(pd.DataFrame({"flag": [True, False], "zone": pd.Categorical([1, 2])})).columns.values()
    new_table = coerce_table(write_file("flag,zone\nTRUE,2.0\n0,9\nNA,\n"), columns)
    assert new_table.frame.rows() == [(True, 2), (False, 9), (None, None)]


def test_array_is_matched_by_position_without_copy(coerce_table):
    columns = load_table(pl.DataFrame({"b": [1.0], "a": [2.0]})).columns.values()
    array = np.array([[3.0, 4.0]])
    new_table = coerce_table(array, columns)
    assert new_table.matrix is array
    assert new_table.get_column("a")[0] == 4
    with pytest.raises(InputError, match="has 3 columns, but the model was trained on 2"):
        coerce_table(np.zeros((1, 3)), columns)


@pytest.mark.parametrize("title", ["", "A title\n\n"])
def test_row_of_empty_cells_within_table_is_kept(write_file, coerce_table, title):
    path = write_file(f"{title}x,y\n,\n1,a\n\n,\n2,b\n,\n,\n\nSource: our books\n")
    assert coerce_table(path, [Column("x", "number")]).get_column("x").to_list() == [None, 1, None, 2]


@pytest.mark.parametrize(
    ("training_cells", "expected_year"),
    [
        (["1940-01-31", "1999-01-31"], 1955),
        (["2020-01-31", "2024-01-31"], 2055),
        (["1840-01-31", "1880-01-31"], 1855),
        (["1/31/20", "1/31/24"], 2055),
    ],
)
def test_two_digit_year_uses_century_of_training(coerce_cells, training_cells, expected_year):
    assert coerce_cells(training_cells, ["1/31/55"])[0].year == expected_year


def test_two_digit_year_raises_if_training_spans_over_century(coerce_cells):
    with pytest.raises(InputError, match="in full"):
        coerce_cells(["1890-01-31", "2020-01-31"], ["1/31/05"])


@pytest.mark.parametrize(
    ("training_cells", "new_cells", "expected_hours"),
    [
        (BERLIN_TIMES, [SUMMER, WINTER], [10, 11]),
        (pl.from_pandas(BERLIN_TIMES), pd.to_datetime([SUMMER, WINTER]).to_numpy(), [10, 11]),
        (BERLIN_TIMES, BERLIN_TIMES.dt.tz_convert("Asia/Tokyo"), [10, 11]),
        ([f"{SUMMER}-05:00"], [WINTER, f"{WINTER}Z"], [17, 12]),
        (pd.Series(pd.to_datetime([f"{SUMMER}-05:00"])), [WINTER], [17]),
        ([SUMMER], BERLIN_TIMES, [12, 12]),
        ([f"{SUMMER}+02:00", f"{WINTER}+01:00"], [f"{SUMMER}+03:00"], [9]),
    ],
)
def test_naive_time_uses_time_zone_of_training(coerce_cells, training_cells, new_cells, expected_hours):
    assert [timestamp.hour for timestamp in coerce_cells(training_cells, new_cells)] == expected_hours


def test_naive_time_raises_if_training_had_several_offsets(coerce_cells):
    with pytest.raises(InputError, match="no time zone"):
        coerce_cells([f"{SUMMER}+02:00", f"{WINTER}+01:00"], [SUMMER])


def test_date_column_without_metadata_uses_default_pivot_and_utc(coerce_table):
    new_table = coerce_table({"x": ["1/31/55 12:00", f"{SUMMER}+02:00"]}, [Column("x", "date")])
    assert new_table.get_column("x").to_list() == [datetime(2055, 1, 31, 12), datetime(2024, 7, 1, 10)]


@pytest.mark.parametrize("percentages", [np.arange(5.0, 105, 3), np.arange(90.0, 250, 5), np.arange(1, 30) / 32])
def test_percentages_of_any_range_are_converted_to_training_scale(coerce_cells, percentages):
    percent_strings = [f"{percentage}%" for percentage in percentages]
    fractions = percentages / 100
    assert coerce_cells(fractions, percent_strings) == pytest.approx(fractions)
    assert coerce_cells(percentages, percent_strings) == pytest.approx(percentages)
    assert coerce_cells(percent_strings, fractions) == pytest.approx(percentages)
    assert coerce_cells(percent_strings, percentages) == pytest.approx(percentages)


def test_single_percentage_is_converted_to_training_scale_or_raises(coerce_cells):
    assert coerce_cells([0.2, 0.5, 1.04], ["2%"]) == [0.02]
    with pytest.raises(InputError, match="fraction or a percentage"):
        coerce_cells(["20%", "50%", "104%"], [1.04])


@pytest.fixture
def percent_path(write_file):
    return write_file("rate,n\n25%,1\n0.5%,2\n")


@pytest.fixture
def coerce_rates(coerce_table):
    def coerce(training_data, new_data):
        return coerce_table(new_data, [load_table(training_data).columns["rate"]]).get_column("rate").to_list()

    return coerce


def test_few_percentages_in_file_are_converted_to_training_scale(percent_path, coerce_rates):
    assert coerce_rates(pl.DataFrame({"rate": [0.1, 0.9]}), percent_path) == [0.25, 0.005]
    assert coerce_rates(pl.DataFrame({"rate": [10.0, 90.0]}), percent_path) == [25, 0.5]
    assert coerce_rates(percent_path, percent_path) == [25, 0.5]


def test_only_fractions_are_ambiguous_after_training_on_percent_signs(percent_path, coerce_rates):
    assert coerce_rates(percent_path, pl.DataFrame({"rate": [30.0, 0.5]})) == [30, 0.5]
    with pytest.raises(InputError, match="fraction or a percentage"):
        coerce_rates(percent_path, pl.DataFrame({"rate": [0.0, 0.25]}))


@pytest.fixture(scope="module")
def sav_search(tmp_path_factory):
    """The codes in an SPSS file, the result of a search on that file, and its predictions for the file."""
    rng = np.random.default_rng(0)
    income = rng.choice([1.0, 2.0, 3.0, 9.0], 80)
    age = rng.uniform(20, 70, 80).round(1)
    rating = (income % 9 + age / 25 + rng.normal(0, 0.3, 80) > 3.3).astype(float)
    age[::10] = 999
    codes = pl.DataFrame({"income": income, "age": age, "rating": rating})
    path = tmp_path_factory.mktemp("sav_search") / "credit.sav"
    pyreadstat.write_sav(codes, path, variable_value_labels=VALUE_LABELS, missing_ranges={"income": [9], "age": [999]})
    result = fw.search(path, "rating", positive=0, hidden=[4], folds=2, candidates=1, jobs=1)
    return codes, result, result.predict(path)


def replace_codes_with_labels(codes):
    return codes.with_columns(pl.col(name).cast(int).replace_strict(labels) for name, labels in VALUE_LABELS.items())


CSV_EXPORTERS = {
    "codes": lambda codes: codes.cast({"income": int}).write_csv(),
    "codes with decimal commas": lambda codes: codes.write_csv(separator=";", decimal_comma=True),
    "codes with NA": lambda codes: codes.select(pl.all().replace([9, 999], None)).write_csv(null_value="NA"),
    "labels": lambda codes: replace_codes_with_labels(codes).write_csv(),
    "reordered columns": lambda codes: replace_codes_with_labels(codes).select("age", "income").write_csv(),
}


@pytest.mark.parametrize("exporter_name", CSV_EXPORTERS)
@pytest.mark.parametrize("row_slice", [slice(None), slice(3, 4)], ids=["all rows", "one row"])
def test_predictions_for_csv_export_equal_those_for_sav(sav_search, write_file, exporter_name, row_slice):
    codes, result, expected_predictions = sav_search
    assert set(expected_predictions.to_series(1)) == {"Bad", "Good"}
    predictions = result.predict(write_file(CSV_EXPORTERS[exporter_name](codes[row_slice])))
    assert_frame_equal(predictions.drop("row"), expected_predictions[row_slice].drop("row"))
