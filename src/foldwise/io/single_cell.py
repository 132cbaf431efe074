"""Coercion of a cell of a one-row table, in microseconds and with the table reader's result.

The reader's vectorized operations cost up to milliseconds per column, however few rows there are. The most common
notations of numbers and dates are therefore matched directly. Any other cell goes to the reader once, and is cached.
"""

import math
import re
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any

from foldwise.config.read_config import DEFAULT_READ_OPTIONS
from foldwise.io.column import Column
from foldwise.io.loading import iter_coerced_chunks
from foldwise.io.parsing.dates import MONTH_NUMBERS

CACHED_CELL_COUNT = 1024  # Per column.
# By decimal separator.
NUMBER_PATTERNS = {
    decimal: re.compile(
        rf"(?P<sign>-?)(?P<prefix>[$€£¥]?)(?P<integer>[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}][0-9]{{3}})+)"
        rf"(?:[{decimal}](?P<fraction>[0-9]+))?(?: ?(?P<suffix>[%$€£¥]))?"
    )
    for decimal, thousands in (".,", ",.")
}
SEPARATOR_PATTERN = re.compile(r"\d[.,]|[.,]\d")
AMBIGUOUS_SEPARATOR_PATTERN = re.compile(r"^\D*[1-9]\d{0,2}([.,])\d{3}(?![\d.,])")  # As in 1.234 or 1,234.
_TIME_PATTERN = r"(?:[ T](?P<hour>\d\d):(?P<minute>\d\d)(?::(?P<second>\d\d))?)?"
_UNAMBIGUOUS_DATE_PATTERNS = (
    r"(?P<year>[12]\d{3})[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)",
    r"(?P<day>\d\d?)[- ](?P<month>[A-Za-z]+)[- ](?P<year>[12]\d{3})",
    r"(?P<month>[A-Za-z]+) (?P<day>\d\d?),? (?P<year>[12]\d{3})",
)
_YEAR_LAST_PATTERNS = {
    "dmy": r"(?P<day>\d\d?)[-/.](?P<month>\d\d?)[-/.](?P<year>[12]\d{3})",
    "mdy": r"(?P<month>\d\d?)[-/](?P<day>\d\d?)[-/](?P<year>[12]\d{3})",
}


class CellCoercer:
    """Coerce single cells to one training column."""

    def __init__(self, column: Column) -> None:
        self.column = column
        self._has_codes = bool(column.value_labels or column.missing_codes or column.missing_ranges)
        date_patterns = filter(None, [*_UNAMBIGUOUS_DATE_PATTERNS, _YEAR_LAST_PATTERNS.get(column.date_order or "")])
        self._date_patterns = [re.compile(pattern + _TIME_PATTERN, re.ASCII) for pattern in date_patterns]
        self._read_cached_cell = lru_cache(CACHED_CELL_COUNT, typed=True)(self._read_cell)

    def coerce_cell(self, cell: str | int, row_strings: tuple[str, ...]) -> Any:
        """Return the number, the local time or the category of `cell`, or None if it is missing.

        Raise ValueError if the cell is invalid, or if the other strings of its row could change its value.
        """
        number = None
        if isinstance(cell, str) and self.column.kind == "number":
            number = self._match_number(cell.strip(" "), self._list_decimal_separators(cell, row_strings))
        return self._read_cached_cell(cell) if number is None else number

    def match_datetime(self, cell: str) -> datetime | None:
        """Return the time that `cell` gives with a full year, and in the order of training if that is ambiguous."""
        if self.column.time_zone or self._has_codes:
            return None
        for pattern in self._date_patterns:
            if match := pattern.fullmatch(cell):
                year, month, day, hour, minute, second = match.group("year", "month", "day", "hour", "minute", "second")
                with suppress(ValueError):  # The reader tries the other order of the day and the month.
                    month_number = int(MONTH_NUMBERS.get(month.lower(), month))
                    return datetime(
                        int(year), month_number, int(day), int(hour or 0), int(minute or 0), int(second or 0)
                    )
        return None

    def _list_decimal_separators(self, cell: str, row_strings: tuple[str, ...]) -> str:
        """Return the possible decimal separators. For an ambiguous cell, the reader consults all strings of the row."""
        ambiguous_match = AMBIGUOUS_SEPARATOR_PATTERN.match(cell)
        if not ambiguous_match:
            return ".,"
        separator = self.column.decimal_separator or "."
        is_comma_unresolved = ambiguous_match[1] == "," and not self.column.decimal_separator
        if is_comma_unresolved or not _are_consistent(row_strings, separator):
            raise ValueError(f"The decimal separator of {cell!r} depends on the other cells of its row.")
        return separator

    def _match_number(self, cell: str, decimal_separators: str) -> float | None:
        column = self.column
        if column.is_fiscal_year or self._has_codes:
            return None
        number_text = cell.removesuffix(f" {column.units[0]}") if column.units else cell
        for separator in decimal_separators:
            match = NUMBER_PATTERNS[separator].fullmatch(number_text)
            if not match or (match["suffix"] and (match["prefix"] or column.units)):
                continue
            if (match["suffix"] == "%") == column.has_percent_sign:  # Otherwise, the reader may rescale the number.
                digits = match["integer"].replace(",", "").replace(".", "")
                return float(f"{match['sign']}{digits}.{match['fraction'] or 0}")
        return None

    def _read_cell(self, cell: str | int) -> Any:
        name = self.column.name
        table = next(iter_coerced_chunks({name: [cell]}, [self.column], DEFAULT_READ_OPTIONS, (), math.inf))
        return table.get_local_column(name).item()


@lru_cache(maxsize=2)
def _are_consistent(strings: tuple[str, ...], decimal_separator: str) -> bool:
    """Return whether each of `strings` that has a separator next to a digit is a number with `decimal_separator`."""
    pattern = NUMBER_PATTERNS[decimal_separator]
    return all(pattern.fullmatch(string.strip(" ")) for string in strings if SEPARATOR_PATTERN.search(string))
