from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from foldwise.preprocessing.calendar_features import get_calendar_codes, select_calendar_indicators

EPOCH = date(1970, 1, 1)


def make_daily_sales():
    """Return eight years of sales that drop on three holidays, and the mask of those holidays."""
    dates = pl.date_range(date(2015, 1, 1), date(2022, 12, 31), eager=True).alias("day")
    month = dates.dt.month()
    day = dates.dt.day()
    weekday = dates.dt.weekday()
    is_christmas = (month == 12) & (day == 25)
    is_thanksgiving = (month == 11) & (weekday == 4) & day.is_between(22, 28)
    is_memorial_day = (month == 5) & (weekday == 1) & (day > 24)
    is_holiday = is_christmas | is_thanksgiving | is_memorial_day
    noise = np.random.default_rng(0).normal(0, 3, len(dates))
    sales = 100 + 20 * (weekday > 5).cast(int) - 50 * is_holiday.cast(int) + noise
    return pl.DataFrame(dates).with_columns(sales=sales), is_holiday.to_numpy()


def test_calendar_codes_match_datetime_on_random_dates():
    for epoch_day in np.random.default_rng(0).integers(-200_000, 300_000, 500).tolist():
        calendar_date = EPOCH + timedelta(epoch_day)
        day = calendar_date.day
        month_index = calendar_date.month - 1
        weekday = calendar_date.isoweekday()
        is_in_last_week = (calendar_date + timedelta(7)).month != calendar_date.month
        nth_weekday = 35 * month_index + 7 * ((day - 1) // 7) + weekday
        last_weekday = 7 * month_index + weekday if is_in_last_week else 0
        expected = [weekday, day, 31 * month_index + day, nth_weekday, last_weekday]
        assert get_calendar_codes(np.array([epoch_day + 0.7])).tolist() == [expected]


def test_calendar_codes_are_zero_for_missing_date():
    assert not get_calendar_codes(np.array([np.nan])).any()


def test_search_predicts_holidays_of_held_out_year(tmp_path):
    table, is_holiday = make_daily_sales()
    result = fw.search(table[:-365], "sales", effort="quick", k=4, out=tmp_path / "run")
    errors = result.model.predict(table[-365:]) - table["sales"][-365:].to_numpy()
    assert np.abs(errors[is_holiday[-365:]]).max() < 15
    assert fw.load(tmp_path / "run").predict(table).equals(result.predict(table))
    assert result.model.predict({"day": date(2022, 11, 24)}) == pytest.approx(result.model.predict(table)[-38])


def test_select_calendar_indicators_adds_few_beyond_weekdays_on_noise():
    epoch_days = np.arange(3000.0)
    noise = np.random.default_rng(0).normal(size=(3000, 1))
    assert 7 <= len(select_calendar_indicators(epoch_days, noise, np.ones(3000))) <= 14
