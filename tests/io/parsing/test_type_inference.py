import pytest


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "2", "3", "4+"],
        ["NA", "FR", "DE"],
        ["none", "1", "2"],
        ["+", "-", "++"],
        ["*", "**", "***"],
        ["02134", "10001", "00501"],
        ["01", "75", "93"],
        ["94110", "10001"] * 300 + ["02134"],
        ["1", "2", "1,3", "1,2,4"],
        ["1", "2", "3", "1,2", "1,3", "2,3"],
        ["2011-12", "2011-47", "2010-11", "2009-10"],
        ["1.2.10", "1.3.11"],
        ["1:10", "1:20", "1:40"],
    ],
)
def test_codes_that_resemble_numbers_dates_or_missing_tokens_are_categories(load_cells, cells):
    table = load_cells(cells)
    assert table.columns["x"].kind == "category"
    assert table.get_column("x").to_list() == cells


@pytest.mark.parametrize(
    ("cells", "expected_numbers"),
    [
        (["1,5", "2,5", "3", "5"], [1.5, 2.5, 3, 5]),
        (["1,3", "1,7", "2,3", "3,3"], [1.3, 1.7, 2.3, 3.3]),
        (["05", *["7", "120"] * 10], [5, *[7, 120] * 10]),
        (["10"] * 200 + ["5"], [10] * 200 + [5]),
        (["1.1975", "1.2021", "1.2003"], [1.1975, 1.2021, 1.2003]),
        (["1.2", "2.2", "3.2", "4.2"], [1.2, 2.2, 3.2, 4.2]),
    ],
)
def test_numbers_that_resemble_codes_or_dates_are_numbers(parse_cells, cells, expected_numbers):
    assert parse_cells(cells) == expected_numbers


def test_multi_select_cell_is_category_if_other_column_has_decimal_points(load_text):
    assert load_text('x,q\n0.25,"1,3"\n0.5,2\n').get_column("q").to_list() == ["1,3", "2"]


def test_numeric_option_parses_zero_padded_codes(load_cells, parse_cells):
    cells = ["007", "120"]
    assert load_cells(cells).notes[0].parameters == ("numeric",)
    assert parse_cells(cells, numeric="x") == [7, 120]


def test_raw_column_is_not_parsed(parse_cells):
    cells = ["007", "7", "000388907", "1.0", "NA", ""]
    assert parse_cells(cells, raw_columns=["x"]) == [*cells[:-1], None]
