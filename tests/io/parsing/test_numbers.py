import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from foldwise.utils.exceptions import InputError


@pytest.mark.parametrize(
    ("cells", "expected_numbers"),
    [
        (["1,5", "-2", "1.234,5"], [1.5, -2, 1234.5]),
        (["1,234.5", "12,345,678"], [1234.5, 12345678]),
        (["1\xa0234,5", "2 000"], [1234.5, 2000]),
        (["1'234.5", "1,23,456"], [1234.5, 123456]),
        (["25%", "7.5 %"], [25, 7.5]),
        (["$5.50", "-$3", "($1,200.00)", "4.5-"], [5.5, -3, -1200, -4.5]),
        (["3,5 €", "\N{MINUS SIGN}2 €"], [3.5, -2]),
        (["1e-3", "+2", "inf", ".5"], [0.001, 2, float("inf"), 0.5]),
        (["1", "NA", "?", "-", " ", "#DIV/0!", "NaN"], [1, *[None] * 6]),
        (["1.5", "..", "...", "****", "\N{HORIZONTAL ELLIPSIS}", ":", "#####"], [1.5, *[None] * 6]),
        (["00:01:30", "10:00"], [90, 36000]),
        (["36:15", "5:30", "-1:00:00"], [130_500, 19_800, -3600]),
        (["1 days 01:00:00", "2 days, 0:00:01", "-1 days +23:00:00"], [90_000, 172_801, -3600]),
        (["9007199254740993", "NA"], [9007199254740993, None]),
    ],
)
def test_formatted_numbers_are_parsed(load_cells, cells, expected_numbers):
    table = load_cells(cells)
    assert table.columns["x"].kind == "number"
    assert table.get_column("x").to_list() == expected_numbers


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(
    amounts_in_cents=st.lists(st.integers(-(10**11), 10**11), min_size=1),
    thousands_and_decimal_separators=st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_amounts_round_trip_in_any_locale(parse_cells, amounts_in_cents, thousands_and_decimal_separators):
    amounts = [cents / 100 for cents in amounts_in_cents]
    translation = str.maketrans(",.", thousands_and_decimal_separators)
    assert parse_cells([f"{amount:,.2f}".translate(translation) for amount in amounts]) == amounts


def test_ambiguous_decimal_separator_raises_without_option(parse_cells):
    cells = ["1.234", "567"]
    with pytest.raises(InputError, match=r'line 2, column "x": "1\.234" could be 1\.234 or 1234.*`decimal`'):
        parse_cells(cells)
    assert parse_cells(cells, decimal=",") == [1234, 567]
    assert parse_cells(cells, decimal=".") == [1.234, 567]


def test_ambiguous_decimal_separator_is_resolved_by_other_columns(load_text):
    assert load_text("x;y\n1.234;0,5\n").get_column("x")[0] == 1234
    assert load_text("x;y\n1.234;0.5\n").get_column("x")[0] == 1.234
    assert load_text('x,y\n1.234,"5,678"\n').frame.row(0) == (1.234, 5678)


def test_integer_column_accepts_late_float_and_missing_token(parse_cells):
    assert parse_cells(["1"] * 500 + ["2.5", "?"])[-3:] == [1, 2.5, None]


def test_non_numeric_cell_raises_and_each_suggested_option_resolves_it(load_cells, parse_cells):
    cells = [*map(str, range(300)), "twelve"]
    with pytest.raises(InputError, match='line 302, column "x": "twelve" is not a number') as error_info:
        load_cells(cells)
    assert error_info.value.parameters == ("missing", "numeric", "categorical")
    assert parse_cells(cells, missing="twelve")[-2:] == [299, None]
    assert "twelve" in load_cells(cells, numeric="x").notes[0]
    assert load_cells(cells, categorical="x").columns["x"].kind == "category"
    assert parse_cells(cells, ignored_columns=["x"])[-1] == "twelve"


def test_missing_code_applies_only_to_declared_columns(load_text):
    text = "a,b,c\n-200,0,-200\n1.5,-200.0,x\n0,1,y\n"
    assert load_text(text).frame.null_count().row(0) == (0, 0, 0)
    assert load_text(text, missing=[-200]).frame.null_count().row(0) == (1, 1, 1)
    assert load_text(text, missing=["b=0"]).frame.null_count().row(0) == (0, 1, 0)
