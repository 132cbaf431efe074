"""A cell that is coerced alone gets the value that the table reader gives it in its row."""

import math
from datetime import date, datetime
from itertools import product

import pytest

from foldwise.io import Column, ReadOptions, iter_coerced_chunks
from foldwise.io.single_cell import CellCoercer

NUMBER_COLUMNS = [
    Column("x", "number"),
    Column("x", "number", decimal_separator="."),
    Column("x", "number", decimal_separator=","),
    Column("x", "number", has_percent_sign=True, median_magnitude=20),
    Column("x", "number", is_fractional=True),
    Column("x", "number", units=("km", "m")),
    Column("x", "number", missing_codes=("12",), value_labels=((7.0, "007"),)),
]
AMBIGUOUS_CELLS = ["1.234", "1,234", "$1,234", "1,234 %", "1.500 km", "(1.234)"]
NUMBER_CELLS = [
    *AMBIGUOUS_CELLS,
    *("12", " -12.5 ", "007", "0,125", "1,5", "1,234.5", "1.234,5", "1.234.567", "1234.567", "1,2,3"),
    *("-$5", "5 €", "$5%", "12.5%", "3 km", "$3 km", "3% km", "30 m", "?"),
]
DATE_CELLS = [
    *("2021-03-04", "2021/3/4 05:06", "2021-03-04T05:06:07", "2021-02-30", "2021-03-04 24:00", "4 March 2021"),
    *("04/03/2021", "4-3-2021 05:06:07", "04.03.2021", "13/03/2021", "03/13/2021", "04/03/21"),
    *("04-MAR-2021 05:06", "Sept 4, 2021", "March 4 2021T05:06:07", "4 Marc 2021", "4 Mars 2021", "31 Feb 2021"),
]


def read_cell(column, cell, neighbor):
    """Return the table reader's value for `cell`, or None if it raises an error."""
    try:
        table = next(iter_coerced_chunks({"x": cell, "neighbor": neighbor}, [column], ReadOptions(), (), math.inf))
    except ValueError:
        return None
    value = table.get_local_column("x").item()
    return datetime(value.year, value.month, value.day) if type(value) is date else value


@pytest.mark.parametrize("column", NUMBER_COLUMNS)
def test_coerce_cell_returns_number_of_reader_or_declines(column):
    coercer = CellCoercer(column)
    for cell, neighbor in [*product(NUMBER_CELLS, ["2.5"]), *product(AMBIGUOUS_CELLS, ["2,5"])]:
        try:
            number = coercer.coerce_cell(cell, (cell, neighbor))
        except ValueError:
            continue
        assert number == read_cell(column, cell, neighbor), (cell, neighbor)


@pytest.mark.parametrize("date_order", [None, "dmy", "mdy", "ymd"])
def test_match_datetime_returns_time_of_reader_or_declines(date_order):
    column = Column("x", "date", date_order=date_order)
    matches = {cell: CellCoercer(column).match_datetime(cell) for cell in DATE_CELLS}
    assert (matches["04/03/2021"] is not None) == (date_order in ("dmy", "mdy"))
    assert matches["Sept 4, 2021"] == datetime(2021, 9, 4)
    for cell, time in matches.items():
        assert time is None or time == read_cell(column, cell, "25/03/2021"), cell


def test_common_notations_do_not_reach_reader():
    coercer = CellCoercer(Column("x", "number", decimal_separator="."))
    cells = ("12", "1.234", "-$1,234.5", "1,234 €")
    assert [coercer.coerce_cell(cell, cells) for cell in cells] == [12, 1.234, -1234.5, 1234]
    assert coercer._read_cached_cell.cache_info().misses == 0
