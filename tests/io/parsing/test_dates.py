from datetime import date, datetime

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from foldwise.utils.exceptions import InputError

DATE_FORMATS = ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y", "%A, %B %d, %Y"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(
    random_dates=st.lists(st.dates(date(1970, 1, 1), date(2060, 1, 1)), max_size=5),
    date_format=st.sampled_from(DATE_FORMATS),
)
def test_dates_round_trip_in_common_formats(parse_cells, random_dates, date_format):
    dates = [*random_dates, date(2024, 1, 31)]
    assert parse_cells([day.strftime(date_format) for day in dates]) == dates


def test_times_are_preserved_and_offsets_are_converted_to_utc(parse_cells):
    datetimes = parse_cells(["2024-01-31T10:00:30+02:00", "31 Jan 2024 12:15 AM", "2024-02-01"])
    assert datetimes == [datetime(2024, 1, 31, 8, 0, 30), datetime(2024, 1, 31, 0, 15), datetime(2024, 2, 1)]


def test_ambiguous_date_order_raises_without_option(parse_cells):
    cells = ["01/01/2024", "03/04/2024"]
    with pytest.raises(InputError, match=r'line 3, column "x": "03/04/2024".*date_order='):
        parse_cells(cells)
    assert parse_cells(cells, date_order="mdy")[1] == date(2024, 3, 4)
    assert parse_cells(cells, ignored_columns=["x"]) == cells


def test_ambiguous_date_order_is_resolved_by_other_columns(load_text):
    assert load_text("x,y\n03/04/2024,31/01/2024\n").get_column("x")[0] == date(2024, 4, 3)


def test_invalid_date_raises_with_line_number(parse_cells):
    with pytest.raises(InputError, match=r"line 6.*2023-02-30"):
        parse_cells(["2023-01-30"] * 4 + ["2023-02-30"])


def test_compact_dates_are_parsed_but_sequential_ids_are_not(parse_cells):
    assert parse_cells(["20240131", "", "20240201"]) == [date(2024, 1, 31), None, date(2024, 2, 1)]
    for numbers in ([20240101, 20240102], [20240131, 20240201, 20240250]):
        assert parse_cells(numbers) == numbers
    assert parse_cells([20240131, 20240201], numeric="x")[0] == 20240131


def test_serial_numbers_are_dates_only_among_dates_or_with_date_option(parse_cells):
    assert parse_cells([45292, 45293])[0] == 45292
    assert parse_cells([45292, 18264], date="x") == [date(2024, 1, 1), date(1950, 1, 1)]
    assert parse_cells(["2024-03-01"] * 5 + ["45292"])[-1] == date(2024, 1, 1)
    with pytest.raises(InputError, match='"99999" is not a date'):
        parse_cells(["2024-03-01"] * 5 + ["99999"])


@pytest.mark.parametrize("month_format", ["%m.%Y", "%-m.%Y", "%Y-%m", "%m/%Y", "%Y/%m", "%b %Y", "%B-%Y", "%YM%m"])
def test_month_is_parsed_as_its_first_day(parse_cells, month_format):
    months = [date(year, month, 1) for year in (2020, 2021) for month in (1, 4, 10, 11)]
    assert parse_cells(pl.Series(months).dt.strftime(month_format).to_list()) == months


def test_quarter_is_parsed_as_its_first_day(parse_cells):
    assert parse_cells(["2021Q1", "2021-Q2", "Q4 2021"]) == [date(2021, month, 1) for month in (1, 4, 10)]


def test_two_digit_years_across_default_pivot_stay_contiguous(parse_cells):
    years = range(1940, 2004)
    dates = parse_cells([f"31/01/{year % 100:02}" for year in years])
    assert [day.year for day in dates] == list(years)


@pytest.mark.parametrize(
    ("cells", "zero_date"),
    [
        (["2024-01-31", "2024-02-01"], "0000-00-00"),
        (["2024-01-31", "2024-02-01"], "0000-00-00 00:00:00"),
        (["2024-01-31", "2024-02-01"], "0001-01-01T00:00:00"),
        (["31/01/2024", "01/02/2024"], "00/00/0000"),
        (["31.01.2024", "01.02.2024"], "00.00.0000"),
        (["20240131", "20240201"], "00000000"),
        (["20240131", "20240201"], "0"),
    ],
)
def test_zero_dates_are_missing_in_training_and_in_new_data(load_cells, coerce_table, cells, zero_date):
    table = load_cells([zero_date] * 30 + cells)
    assert table.get_column("x").to_list() == [None] * 30 + [date(2024, 1, 31), date(2024, 2, 1)]
    assert coerce_table(pl.DataFrame({"x": [zero_date]}), [table.columns["x"]]).frame.item() is None


@pytest.mark.parametrize(
    "cells",
    [
        ["2009-10", "2010-11", "2011-12"],
        ["2009/2010", "2010/2011", "2011/2012"],
        ["FY 2009\N{EN DASH}10", "FY10/11", "FY2011"],
    ],
)
def test_fiscal_years_are_their_first_year(load_cells, coerce_table, cells):
    table = load_cells([*cells, "NA"])
    assert table.get_column("x").to_list() == [2009, 2010, 2011, None]
    columns = [table.columns["x"]]
    assert coerce_table(pl.DataFrame({"x": ["2012-13", "1999-00"]}), columns).frame["x"].to_list() == [2012, 1999]
    with pytest.raises(InputError, match='"2012-05" is not a fiscal year'):
        coerce_table(pl.DataFrame({"x": ["2012-05"]}), columns)


def test_months_that_resemble_fiscal_years_are_dates(parse_cells):
    assert parse_cells(["2011-11", "2011-12"]) == [date(2011, 11, 1), date(2011, 12, 1)]
    assert parse_cells(["2010-11", "2011-12"], date="x") == [date(2010, 11, 1), date(2011, 12, 1)]
