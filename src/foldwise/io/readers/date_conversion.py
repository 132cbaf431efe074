"""Conversion of SPSS, Stata and SAS dates.

Each program stores a date as a number, and only the display format of the variable marks it as a date. Each converter
returns its input object unchanged if the format is not a date format.
"""

import re
from datetime import datetime

import polars as pl

from foldwise.io.parsing.dates import SECONDS_PER_DAY

SECONDS_FROM_1582_TO_1970 = 12_219_379_200
SECONDS_FROM_1960_TO_1970 = 315_619_200
UNIX_EPOCH = datetime(1970, 1, 1)
MIN_TIMESTAMP_SECONDS = (datetime(1, 1, 1) - UNIX_EPOCH).total_seconds()
MAX_DATE_TIMESTAMP_SECONDS = (datetime(9999, 12, 31) - UNIX_EPOCH).total_seconds()

SPSS_DATE_PATTERN = re.compile(r"([AEJS]?DATE|QYR|MOYR|WKYR)[\d.]*")
SPSS_DATETIME_PATTERN = re.compile(r"(DATETIME|YMDHMS)[\d.]*")
SAS_DATE_PATTERN = re.compile(
    r"(DATE|(DDMMYY|MMDDYY|YYMMDD|YYMM|MMYY|YYQR?)[BCDNPS]?|(WEEK|WORD)DAT[EX]|MONYY|YYMON|JULIAN|(B|E|IS)8601DA"
    r"|NLDATE[A-Z]*|EURDF(DD|DE|MY|WDX|WKX)|DAY|WEEKDAY|DOWNAME|MONTH|MONNAME|QTRR?|YEAR)[\d.]*"
)
SAS_DATETIME_PATTERN = re.compile(
    r"(DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|(B|E|IS)8601D[NTXZ]|NLDATM[A-Z]*|EURDFDT)[\d.]*"
)
STATA_TIME_PATTERN = re.compile(r"%-?(?:t(?P<unit>[cCdwmqh])|d)(?P<details>.*)")
STATA_PERIODS_PER_YEAR = {"w": 52, "m": 12, "q": 4, "h": 2}


def convert_spss_dates(numbers: pl.Series, display_format: str) -> pl.Series:
    """Convert seconds since 14 October 1582 to dates or datetimes."""
    is_date = SPSS_DATE_PATTERN.fullmatch(display_format)
    if not (is_date or SPSS_DATETIME_PATTERN.fullmatch(display_format)):
        return numbers
    seconds = numbers.set((numbers < 0).fill_null(False), None)
    datetimes = _convert_timestamps(seconds - SECONDS_FROM_1582_TO_1970)
    return datetimes.dt.date() if is_date else datetimes


def convert_sas_dates(numbers: pl.Series, display_format: str) -> pl.Series:
    """Convert days since 1960 to dates, or seconds since 1960 to datetimes."""
    if SAS_DATE_PATTERN.fullmatch(display_format.upper()):
        return _convert_days_since_1960(numbers)
    if SAS_DATETIME_PATTERN.fullmatch(display_format.upper()):
        return _convert_timestamps(numbers - SECONDS_FROM_1960_TO_1970)
    return numbers


def convert_stata_dates(numbers: pl.Series, display_format: str) -> pl.Series:
    """Convert days, periods or milliseconds since 1960 to dates or datetimes, and times of day to seconds."""
    format_match = STATA_TIME_PATTERN.fullmatch(display_format)
    if not format_match:
        return numbers
    unit = format_match["unit"] or "d"
    if unit == "d":
        return _convert_days_since_1960(numbers.cast(pl.Float64))
    if unit in STATA_PERIODS_PER_YEAR:
        return _compute_period_starts(numbers, STATA_PERIODS_PER_YEAR[unit])
    seconds = numbers / 1000
    is_time_format = format_match["details"].upper().startswith("HH")
    if is_time_format and numbers.is_between(0, 1000 * SECONDS_PER_DAY).all():
        return seconds
    return _convert_timestamps(seconds - SECONDS_FROM_1960_TO_1970)


def _convert_days_since_1960(days: pl.Series) -> pl.Series:
    return _convert_timestamps(days * SECONDS_PER_DAY - SECONDS_FROM_1960_TO_1970).dt.date()


def _compute_period_starts(periods: pl.Series, periods_per_year: int) -> pl.Series:
    """Return the first day of each week, month, quarter or half-year, counted from 1960."""
    period_count = pl.first().cast(pl.Int32, strict=False)
    year = 1960 + period_count // periods_per_year
    period_index = period_count % periods_per_year
    if periods_per_year == STATA_PERIODS_PER_YEAR["w"]:
        # Stata starts week 1 on 1 January regardless of the weekday, and adds the remaining days to week 52.
        month = pl.lit(1)
        day_offset = 7 * period_index
    else:
        month = 1 + period_index * (12 // periods_per_year)
        day_offset = pl.lit(0)
    start_date = pl.date(pl.when(year.is_between(1, 9999)).then(year), month, 1) + pl.duration(days=day_offset)
    return periods.to_frame().select(start_date.alias(periods.name)).to_series()


def _convert_timestamps(seconds: pl.Series) -> pl.Series:
    """Convert Unix timestamps to datetimes, with null outside the years that Python's datetime supports."""
    is_in_range = seconds.is_between(MIN_TIMESTAMP_SECONDS, MAX_DATE_TIMESTAMP_SECONDS + SECONDS_PER_DAY, closed="left")
    valid_seconds = seconds.set(~is_in_range.fill_null(True), None)
    return (valid_seconds * 1e6).round().cast(pl.Int64, strict=False).cast(pl.Datetime("us"))
