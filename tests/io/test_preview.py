import gzip
from datetime import date

import polars as pl
import pytest

from foldwise.io import ReadOptions, load_table, write_table
from foldwise.io.preview import compute_distribution, preview_parsed_rows, preview_stored_rows


def test_parsed_preview_has_first_rows_as_text():
    preview = preview_parsed_rows(load_table(pl.DataFrame({"x": [1.0, None, *range(30)]}, strict=False)))
    assert preview.header == ["x"]
    assert preview.rows[:3] == [["1"], [None], ["0"]]
    assert len(preview.rows) == 20


def test_stored_preview_has_lines_of_text_file_that_cannot_be_parsed(tmp_path):
    path = tmp_path / "t.csv.gz"
    path.write_bytes(gzip.compress('Title\r\n\r\na;b\r\n1;"é\r\n'.encode("utf-16")))
    assert preview_stored_rows(str(path), ReadOptions()).rows == [["Title"], [""], ["a;b"], ['1;"é']]


@pytest.mark.parametrize(("extension", "header", "row_count"), [(".xlsx", [], 2), (".parquet", ["day"], 1)])
def test_stored_preview_has_unparsed_cells_of_binary_file(tmp_path, extension, header, row_count):
    path = tmp_path / f"t{extension}"
    write_table(pl.DataFrame({"day": ["03/04/2024"]}), path)
    preview = preview_stored_rows(str(path), ReadOptions())
    assert (preview.header, len(preview.rows), preview.rows[-1]) == (header, row_count, ["03/04/2024"])


def test_distribution_counts_few_numbers_and_bins_others():
    assert compute_distribution(pl.Series([30.0, 10, None, 10, float("inf")])) == {"counts": {"10": 2, "30": 1}}
    assert compute_distribution(pl.Series(range(40))) == {"histogram": [2] * 20}
    extremes = pl.Series([-1.7e308, 1.7e308, *map(float, range(30))])
    assert sum(compute_distribution(extremes)["histogram"]) == 32
    dates = pl.Series([date(2024, 1, 1), date(2024, 2, 1)])
    assert compute_distribution(dates) == {"histogram": [1, *[0] * 18, 1]}
