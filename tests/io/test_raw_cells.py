"""The record of a column's spellings and formats."""

import polars as pl
import pytest

from foldwise.io.loading import load_table


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([1.5, 2.5, None], set()),
        (["Acme", "Acme", "ACME.", "-", "Bolt", None], {"ACME.", "-"}),
        (["$1.50", "$2.50", "$3.50", "(4.25)", "NA"], {"$1.50", "$3.50", "(4.25)", "NA"}),
        ([20240131, 20240229, 20240331], {"20240131", "20240331"}),
    ],
)
def test_raw_cells_represent_each_spelling_and_format(cells, expected):
    assert set(load_table(pl.DataFrame({"x": cells})).columns["x"].raw_cells) == expected


def test_raw_cells_include_format_of_one_row_among_many():
    cells = [f"{index}.5" for index in range(5000)]
    cells[4321] = "12-"
    raw_cells = load_table(pl.DataFrame({"x": cells})).columns["x"].raw_cells
    assert "12-" in raw_cells
    assert len(raw_cells) < 20
