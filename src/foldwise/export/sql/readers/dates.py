"""SQL that reads a column of dates as days since 1970-01-01.

Every type is read through its text, by string functions and arithmetic. Date functions differ among databases in their
syntax and range, and depend on the connection's time zone.
"""

import re
from string.templatelib import Template
from typing import Any, NamedTuple

from foldwise.export.graph.calendar_features import EPOCH_OFFSET_DAYS
from foldwise.export.graph.nodes import NumericInput
from foldwise.export.graph.time_zones import find_transitions
from foldwise.export.sql.readers.fragments import (
    MAX_TEXT_LENGTH,
    ColumnReading,
    FragmentBuilder,
    SourceColumn,
    build_case,
    fill_fragment,
)
from foldwise.export.sql.readers.numbers import build_missing_test
from foldwise.io import Column
from foldwise.io.parsing import dates
from foldwise.io.parsing.dates import SECONDS_PER_DAY
from foldwise.io.parsing.numbers import parse_number
from foldwise.preprocessing.features import MILLISECONDS_PER_DAY

COMPACT_DATE_RANGE = (19_000_101, 20_991_231)
INVALID_FIELD = -1.0
MONTH_NAME_OFFSET = 100  # A month's name is replaced by this plus its number, which no day or two-digit year equals.
WEEKDAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
MONTH_REPLACEMENTS = [
    (name, f" {MONTH_NAME_OFFSET + int(dates.MONTH_NUMBERS[name])} ")
    for name in (*dates.MONTH_NAMES.split(), "sept", *(name[:3] for name in dates.MONTH_NAMES.split()))
]
WEEKDAY_REPLACEMENTS = [(name, "") for name in (*WEEKDAY_NAMES, *(name[:3] for name in WEEKDAY_NAMES))]
ORDINAL_REPLACEMENTS = [(suffix, "") for suffix in ("st", "nd", "rd", "th")]
QUARTER_REPLACEMENTS = [(f"q{quarter}", f" {MONTH_NAME_OFFSET + 3 * quarter - 2} ") for quarter in range(1, 5)]
# Each list is applied only if a training cell matches its pattern.
REPLACEMENTS_BY_PATTERN = {
    dates.WEEKDAY_PATTERN: WEEKDAY_REPLACEMENTS,
    "|".join(dates.MONTH_NUMBERS): MONTH_REPLACEMENTS,
    dates.ORDINAL_SUFFIX_PATTERN: ORDINAL_REPLACEMENTS,
    r"q[1-4]": QUARTER_REPLACEMENTS,
    r"\dm\d": [("m", " ")],
}
SEPARATOR_REPLACEMENTS = [*((separator, " ") for separator in "t-/.,"), ("  ", " "), ("  ", " ")]
CLOCK_REPLACEMENTS = [(" ", ""), ("am", ""), ("pm", ""), ("utc", ""), ("gmt", ""), ("z", ""), (",", "."), ("-", "+")]


class _Time(NamedTuple):
    seconds: Any  # Since midnight or since 1970-01-01. NULL if the time is invalid.
    utc_offset: Any  # In seconds. NULL if the cell has none.


def read_date(sql: FragmentBuilder, input_node: NumericInput) -> ColumnReading:
    """Return the column as epoch days: in UTC if training had a time zone, and otherwise in local time."""
    column = input_node.column
    source = SourceColumn(column.name)
    trimmed_text = t"TRIM({sql.to_iso_text(source)})"
    is_missing = build_missing_test(source, trimmed_text, input_node)
    missing_numbers = [number for number in map(parse_number, column.missing_codes) if number is not None]
    if missing_numbers:  # A numeric column may show -9 as "-9.00".
        is_missing = t"{is_missing} OR {sql.to_number(trimmed_text)} IN ({missing_numbers})"
    native_time = _read_native_time(sql, column)
    skipped_cells = [(t"{native_time.seconds} IS NOT NULL", None)] if native_time else []
    text = sql.define(build_case([*skipped_cells, (is_missing, None)], default=t"LOWER({trimmed_text})"))
    clock = _parse_clock(sql, text)
    serial_days = sql.define(sql.to_number(text))
    first_serial, last_serial = dates.VALID_SERIAL_DATE_RANGE if column.is_lenient else dates.TYPICAL_SERIAL_DATE_RANGE
    local_seconds = sql.define(
        t"CASE WHEN {serial_days} BETWEEN {first_serial} AND {last_serial} "
        t"THEN FLOOR(({serial_days} - {dates.SPREADSHEET_DAYS_TO_1970}) * {SECONDS_PER_DAY} + 5e-1) "
        t"ELSE {_parse_epoch_day(sql, text, input_node)} * {SECONDS_PER_DAY} + {clock.seconds} END"
    )
    cell_offset = clock.utc_offset
    is_present = t"{text} IS NOT NULL"
    if native_time:
        native_seconds = sql.define(native_time.seconds)
        local_seconds = sql.define(t"COALESCE({native_seconds}, {local_seconds})")
        cell_offset = t"COALESCE({sql.define(native_time.utc_offset)}, {cell_offset})"
        is_present = t"({is_present} OR {native_seconds} IS NOT NULL)"
    utc_offset = _build_utc_offset(sql, column, local_seconds, cell_offset)
    # `predict` truncates to milliseconds. Half a microsecond keeps rounding error from truncating an exact one.
    milliseconds = t"FLOOR(({local_seconds} - {utc_offset}) * 1000 + 5e-4)"
    epoch_days = sql.define(t"{milliseconds} / {float(MILLISECONDS_PER_DAY)}")
    return ColumnReading(epoch_days, is_unreadable=t"{epoch_days} IS NULL AND {is_present}")


def _read_native_time(sql: FragmentBuilder, column: Column) -> _Time | None:
    """Return the time of a temporal column without parsing text, or None if the dialect or the column needs text."""
    if sql.dialect.to_epoch_seconds is None or column.missing_codes:
        return None
    seconds, has_zone = (fill_fragment(text, x=SourceColumn(column.name)) for text in sql.dialect.to_epoch_seconds)
    return _Time(seconds, utc_offset=t"CASE WHEN {has_zone} THEN 0 END")


def _parse_clock(sql: FragmentBuilder, text: Any) -> _Time:
    """Parse the end of `text` from the hour, as in "3:04 pm" or "15:04:05.5+01:00"."""
    colon_index = sql.find(text, ":")
    hour_text = sql.define(
        t"CASE WHEN {colon_index} > 2 THEN REPLACE(SUBSTRING({text}, {colon_index} - 2, 2), 't', '') END"
    )
    clock_text = sql.define(sql.take_after(text, ":"))
    # What follows the minutes is reduced to the form ":05.5+01:00", with either part optional.
    suffix = sql.define(sql.replace_all(t"SUBSTRING({clock_text}, 3, {MAX_TEXT_LENGTH})", CLOCK_REPLACEMENTS))
    hour = sql.define(sql.to_number(hour_text))
    minute = sql.define(sql.to_number(t"SUBSTRING({clock_text}, 1, 2)"))
    second_text = sql.define(t"REPLACE({sql.take_before(suffix, '+')}, ':', '')")
    offset_text = sql.define(t"REPLACE({sql.take_after(suffix, '+')}, ':', '')")

    half_day_hour = t"({hour} - 12 * FLOOR({hour} / 12))"
    hour_of_day = build_case(
        [(t"{clock_text} LIKE '%am%'", half_day_hour), (t"{clock_text} LIKE '%pm%'", t"{half_day_hour} + 12")], hour
    )
    second = t"CASE WHEN {second_text} = '' THEN 0 ELSE {sql.to_number(second_text)} END"
    offset_hours, offset_minutes, offset_seconds = (
        sql.to_number(t"SUBSTRING({offset_text}, {start}, 2)") for start in (1, 3, 5)
    )
    is_valid = (
        t"{hour} BETWEEN 0 AND 24 AND {minute} BETWEEN 0 AND 59 AND ({offset_text} IS NULL OR {offset_hours} >= 0)"
    )
    seconds = sql.define(
        t"CASE WHEN {clock_text} IS NULL THEN 0 "
        t"WHEN {is_valid} THEN 3600 * {hour_of_day} + 60 * {minute} + {second} END"
    )
    sign = t"CASE WHEN {clock_text} LIKE '%-%' THEN -1 ELSE 1 END"
    magnitude = t"3600 * {offset_hours} + 60 * COALESCE({offset_minutes}, 0) + COALESCE({offset_seconds}, 0)"
    utc_offset = sql.define(
        t"CASE WHEN {offset_text} IS NOT NULL THEN {sign} * ({magnitude}) "
        t"WHEN {clock_text} LIKE '%z' OR {clock_text} LIKE '%utc' OR {clock_text} LIKE '%gmt' THEN 0 END"
    )
    return _Time(seconds, utc_offset)


def _parse_epoch_day(sql: FragmentBuilder, text: Any, input_node: NumericInput) -> Any:
    """Return the day number of the date at the start of `text`, or NULL if it is not a valid date."""
    year, month, day = _order_fields(sql, _split_fields(sql, text, input_node), input_node.column)
    # Howard Hinnant's `days_from_civil`, in which a year starts in March.
    shifted_year = t"({year} - CASE WHEN {month} <= 2 THEN 1 ELSE 0 END)"
    shifted_month = t"({month} + CASE WHEN {month} <= 2 THEN 9 ELSE -3 END)"
    leap_days = t"FLOOR({shifted_year} / 4) - FLOOR({shifted_year} / 100) + FLOOR({shifted_year} / 400)"
    days_before_month = t"365 * {shifted_year} + {leap_days} + FLOOR((153 * {shifted_month} + 2) / 5)"
    is_leap_year = (
        t"{year} = 4 * FLOOR({year} / 4) "
        t"AND ({year} <> 100 * FLOOR({year} / 100) OR {year} = 400 * FLOOR({year} / 400))"
    )
    month_length = build_case(
        [(t"{month} IN (4, 6, 9, 11)", 30), (t"{month} <> 2", 31), (is_leap_year, 29)], default=28
    )
    return sql.define(
        t"CASE WHEN {year} BETWEEN 1 AND 9999 AND {month} BETWEEN 1 AND 12 AND {day} BETWEEN 1 AND {month_length} "
        t"THEN {days_before_month} + {day} - {EPOCH_OFFSET_DAYS + 1} END"
    )


def _split_fields(sql: FragmentBuilder, text: Any, input_node: NumericInput) -> list[Any]:
    """Return the three fields of the date as numbers: NULL if absent, or `INVALID_FIELD` if not a number."""
    cells = [cell.strip().lower() for cell, value in input_node.value_by_cell.items() if value is not None]
    replacements = [
        replacement
        for pattern, word_replacements in REPLACEMENTS_BY_PATTERN.items()
        if any(re.search(pattern, cell) for cell in cells)
        for replacement in word_replacements
    ]
    colon_index = sql.find(text, ":")
    date_text = t"CASE WHEN {colon_index} > 3 THEN SUBSTRING({text}, 1, {colon_index} - 3) ELSE {text} END"
    fields = sql.define(t"TRIM({sql.replace_all(date_text, replacements + SEPARATOR_REPLACEMENTS)})")
    later_fields = sql.define(sql.take_after(fields, " "))
    field_texts = (sql.take_before(fields, " "), sql.take_before(later_fields, " "), sql.take_after(later_fields, " "))
    return [
        sql.define(t"CASE WHEN {field} IS NOT NULL THEN COALESCE({sql.to_number(field)}, {INVALID_FIELD}) END")
        for field in map(sql.define, field_texts)
    ]


def _order_fields(sql: FragmentBuilder, fields: list[Any], column: Column) -> list[Any]:
    """Return the year, the month and the day. They are NULL if training does not determine the order."""
    first, middle, last = fields
    first_name = MONTH_NAME_OFFSET + 1
    last_name = MONTH_NAME_OFFSET + 12
    is_first_name = t"{first} BETWEEN {first_name} AND {last_name}"
    is_middle_name = t"{middle} BETWEEN {first_name} AND {last_name}"
    compact_year = t"FLOOR({first} / 10000)"
    compact_month = t"FLOOR({first} / 100) - 100 * {compact_year}"
    compact_day = t"{first} - 100 * FLOOR({first} / 100)"
    # Each layout is a condition, followed by the year, the month and the day.
    layouts: list[tuple[Template, Any, Any, Any]] = [
        (
            t"{first} BETWEEN {COMPACT_DATE_RANGE[0]} AND {COMPACT_DATE_RANGE[1]}",
            compact_year,
            compact_month,
            compact_day,
        ),
        (t"{first} >= 1000", first, middle, t"COALESCE({last}, 1)"),
        (t"{last} IS NULL AND {middle} >= 1000", middle, first, 1),
        (is_first_name, last, first, middle),
    ]
    if column.date_order == "ymd":
        layouts.append((t"{last} < 100", first, middle, last))
    if column.date_order == "mdy":
        layouts.append((t"NOT {is_middle_name}", last, first, middle))
    is_day_first = is_middle_name if column.date_order is None else t"{first} >= 0"
    layouts.append((t"{is_day_first} OR {first} = {middle}", last, middle, first))
    year, month, day = (
        sql.define(build_case([(layout[0], layout[index]) for layout in layouts], default=None)) for index in (1, 2, 3)
    )

    pivot_year = dates.compute_pivot_year(column.year_range)
    full_year = t"{year} + 100 * FLOOR(({pivot_year + 99} - {year}) / 100)"
    if column.year_range and column.year_range[1] - column.year_range[0] > 99:
        full_year = t"NULL"
    return [
        sql.define(t"CASE WHEN {year} >= 1000 THEN {year} WHEN {year} BETWEEN 0 AND 99 THEN {full_year} END"),
        sql.define(t"CASE WHEN {month} > {MONTH_NAME_OFFSET} THEN {month} - {MONTH_NAME_OFFSET} ELSE {month} END"),
        day,
    ]


def _build_utc_offset(sql: FragmentBuilder, column: Column, local_seconds: Any, cell_offset: Any) -> Template:
    """Return the seconds to subtract from the local time, or NULL if neither the cell nor training determines them."""
    time_zone = column.time_zone
    if time_zone == ():
        # Text is a local time as written. A timestamp's offset is only the connection's, so it is read in UTC.
        is_text = sql.define(t"CASE WHEN {sql.is_text(SourceColumn(column.name))} THEN 1 ELSE 0 END")
        return t"CASE WHEN {is_text} = 1 THEN 0 ELSE COALESCE({cell_offset}, 0) END"
    if isinstance(time_zone, str):
        return t"COALESCE({cell_offset}, {_build_zone_offset(local_seconds, time_zone)})"
    if time_zone is None or len(time_zone) == 1:
        return t"COALESCE({cell_offset}, {60 * time_zone[0] if time_zone else 0})"
    return t"{cell_offset}"


def _build_zone_offset(local_seconds: Any, time_zone: str) -> Template:
    """Return the UTC offset of a local time: the earlier one if the time repeats, and NULL if it is skipped."""
    transitions, offsets = (array.tolist() for array in find_transitions(time_zone))
    branches: list[tuple[Template, int | None]] = []
    for transition, old_offset, new_offset in zip(transitions, offsets, offsets[1:], strict=False):
        branches.append((t"{local_seconds} < {transition + old_offset}", old_offset))
        if new_offset > old_offset:
            branches.append((t"{local_seconds} < {transition + new_offset}", None))
    return build_case(branches, default=offsets[-1])
