"""Reading a file in chunks gives the same result as reading it at once."""

import gzip
import math
from itertools import accumulate

import numpy as np
import polars as pl
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foldwise as fw
from foldwise.config import PredictArguments
from foldwise.io import Column, ReadOptions, iter_coerced_chunks, load_table
from foldwise.io.readers import text_chunks
from foldwise.persistence.batch_prediction import write_predictions
from foldwise.persistence.run_directory import read_predictor
from foldwise.preprocessing import features

NUMBER_COLUMN = Column("x", "number")
COLUMNS = [NUMBER_COLUMN, Column("town", "category", categories=("Köln", "two\nlines")), Column("day", "date")]
BINARY_WRITERS = {
    "parquet": pl.DataFrame.write_parquet,
    "sav": pyreadstat.write_sav,
    "zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "dta": pyreadstat.write_dta,
    "xpt": pyreadstat.write_xport,
}


def read_in_chunks(path, chunk_cell_count, columns=COLUMNS, **options):
    """Return the rows of all chunks and the sorted notes, after checking the row offsets of the chunks."""
    chunks = list(iter_coerced_chunks(path, columns, ReadOptions(**options), ["id"], chunk_cell_count))
    expected_offsets = accumulate((chunk.row_count for chunk in chunks[:-1]), initial=0)
    assert [chunk.row_offset for chunk in chunks] == list(expected_offsets)
    assert (len(chunks) > 1) == (chunk_cell_count < math.inf)
    frame = pl.concat([chunk.frame for chunk in chunks], how="vertical_relaxed")
    return frame.rows(), sorted(chunks[-1].notes)


def make_records(row_count):
    towns = ["Köln", '"two\nlines"', "Düsseldorf", ""]
    records = [
        f"{index:04};{index % 50},5;{towns[index % 4]};2024-01-{index % 28 + 1:02}" for index in range(row_count)
    ]
    return ["id;x;town;day", *records]


@pytest.fixture(scope="module")
def csv_path(tmp_path_factory):
    """A path for a CSV file, which is read in blocks so small that a short file has several chunks."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(text_chunks, "BLOCK_SIZE", 256)
        yield tmp_path_factory.mktemp("chunks") / "new.csv"


@given(
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_ending=st.sampled_from(["\n", "\r\n", "\r"]),
    is_gzipped=st.booleans(),
    has_title_and_footnote=st.booleans(),
    irregular_records=st.dictionaries(
        st.integers(2, 599), st.sampled_from(["", ";;;", "id;x;town;day", "Total;;;", "9;-1;;"]), max_size=4
    ),
    chunk_cell_count=st.integers(400, 900),
)
def test_chunked_read_equals_full_read_for_irregular_text_file(
    csv_path, encoding, line_ending, is_gzipped, has_title_and_footnote, irregular_records, chunk_cell_count
):
    records = [irregular_records.get(index, record) for index, record in enumerate(make_records(600))]
    if has_title_and_footnote:
        records = ["Applicants of this month", "", *records, "", "Source: our own books"]
    content = (line_ending.join(records) + line_ending).encode(encoding)
    csv_path.write_bytes(gzip.compress(content) if is_gzipped else content)
    expected_rows, expected_notes = read_in_chunks(csv_path, math.inf, missing=["-1"])
    assert read_in_chunks(csv_path, chunk_cell_count, missing=["-1"]) == (expected_rows, expected_notes)
    assert expected_rows[0][:2] == (0.5, "Köln")


@pytest.mark.parametrize("invalid_record", ["7;abc;Köln;2024-01-01", "7;1;Köln", '7;1;"Köln" x;2024-01-01'])
def test_error_in_later_chunk_reports_line_number_in_file(csv_path, invalid_record):
    text = "\n".join([*make_records(500), invalid_record, *make_records(100)[1:]])
    csv_path.write_text(text, encoding="utf-8")
    expected_line_number = text[: text.index(invalid_record)].count("\n") + 1
    with pytest.raises(fw.InputError, match=rf"line {expected_line_number}\b"):
        read_in_chunks(csv_path, 300)


def test_line_options_use_line_numbers_in_file(csv_path):
    csv_path.write_text("\n".join(["x,y", *(f"{line_number},1" for line_number in range(2, 3000))]))
    rows, _ = read_in_chunks(csv_path, 100, [NUMBER_COLUMN], skip_line=[1500], last_line=2000)
    assert [x for (x,) in rows] == [line_number for line_number in range(2, 2001) if line_number != 1500]


def test_date_order_applies_to_later_chunks_and_conflict_raises(csv_path):
    columns = [Column("day", "date", date_order="dmy")]
    ambiguous_lines = ["03/04/2024,1"] * 500
    month_first_line = "03/14/2024,1"
    csv_path.write_text("\n".join(["day,y", month_first_line, *ambiguous_lines]))
    rows, _ = read_in_chunks(csv_path, 100, columns)
    assert {day.month for (day,) in rows} == {3}
    csv_path.write_text("\n".join(["day,y", *ambiguous_lines, month_first_line]))
    with pytest.raises(fw.InputError, match="`date_order`"):
        read_in_chunks(csv_path, 100, columns)


@pytest.mark.parametrize(
    ("column", "ambiguous_cell", "unambiguous_cell", "expected_value"),
    [
        (NUMBER_COLUMN, "1.234", "1.234,5", 1234),
        (Column("x", "category", value_labels=((1.0, "0"), (2.0, "1")), categories=("0", "1")), "1", "2", "0"),
    ],
    ids=["decimal separator", "codes or labels"],
)
def test_cell_format_applies_to_later_chunks_and_conflict_raises(
    csv_path, column, ambiguous_cell, unambiguous_cell, expected_value
):
    ambiguous_cells = [ambiguous_cell] * 900
    csv_path.write_text("\t1\n".join(["x", unambiguous_cell, *ambiguous_cells, ""]))
    rows, _ = read_in_chunks(csv_path, 100, [column], header=1)
    assert {x for (x,) in rows[1:]} == {expected_value}
    csv_path.write_text("\t1\n".join(["x", *ambiguous_cells, unambiguous_cell, ""]))
    with pytest.raises(fw.InputError, match="earlier ones"):
        read_in_chunks(csv_path, 100, [column], header=1)


@pytest.mark.parametrize("extension", BINARY_WRITERS)
@pytest.mark.parametrize("row_count", [102, 110])
def test_chunked_read_returns_all_rows_of_binary_file(tmp_path, extension, row_count):
    frame = pl.DataFrame({"x": np.arange(float(row_count)), "id": np.arange(row_count).astype(str)})
    path = tmp_path / f"a.{extension}"
    BINARY_WRITERS[extension](frame, path)
    rows, _ = read_in_chunks(path, 100, [NUMBER_COLUMN])
    assert rows == frame.rows()


@pytest.fixture(scope="module")
def run_and_new_data(tmp_path_factory):
    """A run directory, and new data with a category that the run was not trained on."""
    frame = pl.DataFrame({"x": np.arange(900) % 31, "town": ["a", "b", "c"] * 300}).with_columns(y=pl.col("x") > 9)
    run_directory = tmp_path_factory.mktemp("chunked_prediction") / "run"
    fw.search(frame.filter(pl.col("town") != "c"), "y", hidden=[2], folds=2, out=run_directory)
    return run_directory, frame


@pytest.mark.parametrize("extension", ["csv", "parquet", "sav"])
def test_predict_file_output_is_independent_of_chunk_size(tmp_path, monkeypatch, csv_path, run_and_new_data, extension):
    run_directory, frame = run_and_new_data
    frame.write_csv(csv_path)
    unchunked_path = tmp_path / f"unchunked.{extension}"
    chunked_path = tmp_path / f"chunked.{extension}"
    predictor = read_predictor(run_directory, [])
    expected_summary = write_predictions(lambda: predictor, PredictArguments(csv_path, out=unchunked_path), None)
    monkeypatch.setattr(features, "CHUNK_CELL_COUNT", 100)
    summary = write_predictions(lambda: predictor, PredictArguments(csv_path, out=chunked_path), None)
    assert (summary.row_count, summary.notes) == (expected_summary.row_count, expected_summary.notes)
    assert "300 rows with a category not seen" in expected_summary.notes[0]
    assert load_table(chunked_path).frame.equals(load_table(unchunked_path).frame)
