"""Tokens and codes that represent missing values."""

from string import ascii_lowercase

import polars as pl

from foldwise.io.column import Column
from foldwise.io.parsing.numbers import parse_number


def _make_case_variants(*tokens: str) -> frozenset[str]:
    return frozenset(variant for token in tokens for variant in (token, token.lower(), token.upper(), token.title()))


SPREADSHEET_ERRORS = ("#N/A", "#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!")
# Missing in every kind of column.
COMMON_MISSING_TOKENS = frozenset(
    {*_make_case_variants("", "?", "n/a", "null", "<NA>", *SPREADSHEET_ERRORS), "NaN", "nan", "NaT", "\\N"}
)
DASH_TOKENS = frozenset(("-", "--", "---", "\N{EN DASH}", "\N{EM DASH}"))
# "NA" (Namibia) and "None" are excluded, because they are often real categories.
CATEGORICAL_MISSING_TOKENS = COMMON_MISSING_TOKENS | DASH_TOKENS
# Stata and SAS export their tagged missing values in this form.
TAGGED_MISSING_TOKENS = _make_case_variants("._", *(f".{letter}" for letter in ascii_lowercase))
REPEATED_PUNCTUATION_TOKENS = frozenset(
    character * length for character in ".*#-\N{HORIZONTAL ELLIPSIS}" for length in range(1, 21)
)
# Missing in columns of numbers or dates.
NUMERIC_MISSING_TOKENS = (
    CATEGORICAL_MISSING_TOKENS
    | TAGGED_MISSING_TOKENS
    | REPEATED_PUNCTUATION_TOKENS
    | {"None", ":"}
    | _make_case_variants("na", "n.a.", "nan", "-nan", "missing")
)


def replace_missing_codes(numbers: pl.Series, column: Column) -> pl.Series:
    """Return `numbers` with the missing codes and missing ranges of `column` replaced by null."""
    code_ranges = [(code, code) for code in map(parse_number, column.missing_codes) if code is not None]
    for lower_bound, upper_bound in (*code_ranges, *column.missing_ranges):
        numbers = set_null_where(numbers, numbers.is_between(lower_bound, upper_bound))
    return numbers


def is_missing_code(cell: str, column: Column) -> bool:
    """Return whether `cell` is one of the missing codes of `column`, or lies in one of its missing ranges."""
    number = parse_number(cell)
    if number is None:
        return cell.strip() in column.missing_codes
    if number in map(parse_number, column.missing_codes):
        return True
    return any(lower_bound <= number <= upper_bound for lower_bound, upper_bound in column.missing_ranges)


def set_null_where(series: pl.Series, mask: pl.Series) -> pl.Series:
    """Return `series` with null wherever `mask` is true."""
    return series.set(mask.fill_null(False), None) if mask.any() else series
