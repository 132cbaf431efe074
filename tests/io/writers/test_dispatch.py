import csv
from datetime import date, datetime

import polars as pl
import pyreadstat
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from foldwise.io import ReadOptions, load_table, read_table, write_chunks, write_table, write_with_added_columns
from foldwise.io.writers.dispatch import make_table_writer
from foldwise.utils.exceptions import InputError

FOLD_COLUMN = pl.DataFrame({"fold": [1, 2]})


@pytest.mark.parametrize("extension", [".csv", ".tsv", ".parquet", ".sav"])
def test_write_table_round_trips_in_each_format(tmp_path, extension):
    frame = pl.DataFrame(
        {
            "x": [-1.5, None],
            "city": ["Köln", None],
            "day": [date(2024, 3, 4), None],
            "at": [datetime(2024, 1, 1, 5)] * 2,
        }
    )
    write_table(frame, tmp_path / f"out{extension}")
    assert read_table(tmp_path / f"out{extension}").rows() == frame.rows()


def test_write_table_preserves_trailing_null_in_single_column(tmp_path):
    write_table(pl.DataFrame({"x": [1, None]}), tmp_path / "out.csv")
    assert read_table(tmp_path / "out.csv")["x"].to_list() == [1, None]


def test_write_table_escapes_formulas_but_not_numbers(tmp_path):
    formulas = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    numbers = ["-5", "007", "-1.5e-3", "'-1'"]
    write_table(pl.DataFrame({"=name": formulas + numbers}), tmp_path / "out.csv")
    cells = [cell for (cell,) in csv.reader((tmp_path / "out.csv").read_text().splitlines())]
    assert cells == [f"'{cell}" for cell in ["=name", *formulas]] + numbers


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text("'=-+@1a,\"", min_size=1, max_size=4), min_size=1, max_size=8))
def test_formula_escaping_round_trips_for_any_id(tmp_path, ids):
    write_table(pl.DataFrame({"=id": ids, "n": range(len(ids))}), tmp_path / "out.csv")
    assert load_table(tmp_path / "out.csv", raw_columns=["=id"]).get_column("=id").to_list() == ids


def test_write_table_stores_invalid_spss_name_as_variable_label(tmp_path):
    write_table(pl.DataFrame({"x": [1], "P(Bad)": [0.5], "p(bad)": [0.5]}), tmp_path / "out.sav")
    _, metadata = pyreadstat.read_sav(tmp_path / "out.sav", output_format="polars")
    assert metadata.column_labels == [None, "P(Bad)", "p(bad)"]


def test_write_with_added_columns_preserves_csv_text(write_file, tmp_path):
    input_path = write_file("id;x ;x ;day\n007;-1,50;NA;03/04/2024\n7;25%; Yes;\n")
    write_with_added_columns(input_path, ReadOptions(), FOLD_COLUMN, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "id;x ;x ;day;fold\n007;-1,50;NA;03/04/2024;1\n7;25%; Yes;;2\n"


def test_write_with_added_columns_preserves_sav_codes_and_metadata(loans_path, tmp_path):
    output_path = tmp_path / "out.sav"
    write_with_added_columns(loans_path, ReadOptions(), pl.DataFrame({"fold": [1, 2, 1, 2]}), output_path)
    input_frame, input_metadata = pyreadstat.read_sav(loans_path, output_format="polars", user_missing=True)
    output_frame, output_metadata = pyreadstat.read_sav(output_path, output_format="polars", user_missing=True)
    assert output_frame.drop("fold").equals(input_frame)
    assert output_metadata.variable_value_labels == input_metadata.variable_value_labels
    assert output_metadata.missing_ranges == input_metadata.missing_ranges


def test_write_with_added_columns_casts_to_numbers_only_if_lossless(write_file, tmp_path):
    input_path = write_file("id,x\n007,1.50\n8,2\n")
    write_with_added_columns(input_path, ReadOptions(), FOLD_COLUMN, tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet").rows() == [("007", 1.5, 1), ("8", 2, 2)]


def test_write_with_added_columns_rejects_existing_column_name(write_file, tmp_path):
    with pytest.raises(InputError, match='already has a column "fold"'):
        write_with_added_columns(write_file("x,fold\n1,2\n3,4\n"), ReadOptions(), FOLD_COLUMN, tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize(
    ("relative_path", "expected_cause"),
    [("out.docx", "format"), (".", "is a directory"), ("data.csv/out.csv", "is a file")],
)
def test_make_table_writer_rejects_invalid_path(write_file, relative_path, expected_cause):
    with pytest.raises(InputError, match=expected_cause):
        make_table_writer(write_file("").parent / relative_path)


@pytest.mark.parametrize(
    ("column_name", "last_cell", "has_mark"),
    [("city", "Bonn", False), ("city", "Köln", True), ("Größe", "Bonn", True)],
)
def test_csv_has_byte_order_mark_only_with_non_ascii_text(tmp_path, column_name, last_cell, has_mark):
    chunks = [pl.DataFrame({column_name: cells, "count": 1}) for cells in (["Ulm", None], ["Kiel", last_cell])]
    path = tmp_path / "out.csv"
    write_chunks(chunks, path)
    assert path.read_bytes().startswith(b"\xef\xbb\xbf") == has_mark
    assert pl.read_csv(path).equals(pl.concat(chunks))
    assert list(tmp_path.iterdir()) == [path]
