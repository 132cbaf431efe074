"""Parsing of formatted numbers: decimal commas, thousands separators, percentages, currencies and durations."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from foldwise.io.parsing.dates import SECONDS_PER_DAY

UNIT_PATTERN = r"(?:US|R|A|C|NZ|HK)?\p{Sc}|%|\b(?:USD|EUR|GBP|CHF)\b"
DURATION_PATTERN = r"^(?:(-?\d+) days?,? \+?)?(-)?(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?$"
# A number such as 1.234, whose separator could be either a decimal or a thousands separator.
THOUSANDS_GROUP_PATTERN = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
MAX_DISTINCT_NUMERIC_CODES = 10  # More distinct numbers than this are measurements.
SEPARATOR_SAMPLE_SIZE = 1000
MAGNITUDE_SAMPLE_SIZE = 256


@dataclass(frozen=True)
class NumberParseCandidates:
    """A column parsed once with a decimal point and once with a decimal comma. Cells that do not parse are null."""

    point_values: pl.Series
    comma_values: pl.Series
    units: tuple[str, ...] = ()

    def get_values(self, decimal_separator: str) -> pl.Series:
        """Return the numbers that were parsed with `decimal_separator`."""
        return self.point_values if decimal_separator == "." else self.comma_values

    @property
    def decimal_separator(self) -> str | None:
        """The decimal separator that parses more cells, or None for a tie."""
        point_margin = self._point_margin
        if point_margin == 0:
            return None
        return "." if point_margin > 0 else ","

    @property
    def is_unambiguous(self) -> bool:
        """Whether the margin of the better decimal separator exceeds the number of ambiguous cells."""
        return abs(self._point_margin) > len(self.ambiguous_indices)

    @property
    def ambiguous_indices(self) -> pl.Series:
        """The indices of the cells that parse to a different number with each decimal separator."""
        return (self.point_values != self.comma_values).arg_true()

    @property
    def parsed_count(self) -> int:
        """The number of cells that the better decimal separator parses."""
        return max(self.point_values.count(), self.comma_values.count())

    @property
    def _point_margin(self) -> int:
        """How many more cells parse with a decimal point than with a decimal comma."""
        return self.comma_values.null_count() - self.point_values.null_count()


def parse_number_candidates(cells: pl.Series) -> NumberParseCandidates:
    """Parse stripped strings as numbers with each decimal separator. Durations are parsed as seconds."""
    candidates = _parse_unformatted_numbers(cells)
    if candidates is not None:
        return candidates
    # 1:10 and 1:20 are ratios, unless another cell shows that the column holds durations.
    if cells.str.contains(DURATION_PATTERN).sum() > cells.count() / 2 and cells.str.contains(r"\d\d:").any():
        seconds = _parse_durations(cells)
        return NumberParseCandidates(seconds, seconds)

    units: tuple[str, ...] = ()
    if cells.str.contains(r"[^0-9.,-]|.-").any():
        cells = cells.str.normalize("NFKC")
        units = tuple(cells.str.extract(f"({UNIT_PATTERN})").drop_nulls().unique().sort())
        cells = _strip_formatting(cells)
    return NumberParseCandidates(
        point_values=_parse_with_separators(cells, decimal_separator=".", thousands_separator=","),
        comma_values=_parse_with_separators(cells, decimal_separator=",", thousands_separator="."),
        units=units,
    )


def estimate_magnitude(numbers: pl.Series) -> float | None:
    """Return the median absolute value of a sample of `numbers`, to two significant digits.

    Zeros and non-finite values are excluded. Return None if the sample has no others.
    """
    # NumPy has far less overhead per call than polars, which matters with thousands of columns.
    sample = numbers.to_numpy()[:: 1 + len(numbers) // MAGNITUDE_SAMPLE_SIZE]
    magnitudes = np.abs(sample.astype(float))
    magnitudes = np.sort(magnitudes[(magnitudes > 0) & (magnitudes < np.inf)])
    if not len(magnitudes):
        return None
    return float(f"{magnitudes[len(magnitudes) // 2]:.2g}")


def are_fractions(numbers: pl.Series) -> bool:
    """Return whether all `numbers` lie in [-1, 1] and at least one is nonzero."""
    return bool(0 < np.fmax.reduce(np.abs(numbers.to_numpy().astype(float)), initial=0) <= 1)


def parse_number(text: str) -> float | None:
    """Parse one finite number with either decimal separator and no other formatting, or return None."""
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


def _parse_unformatted_numbers(cells: pl.Series) -> NumberParseCandidates | None:
    """Parse with a single cast, or return None if a cell is formatted or the decimal separator is ambiguous."""
    sample = cells.drop_nulls().head(SEPARATOR_SAMPLE_SIZE)
    separator = "," if sample.str.contains(",", literal=True).any() else "."
    if separator == "," and cells.str.contains(".", literal=True).any():
        return None
    numbers = _cast_to_numbers(cells if separator == "." else cells.str.replace(",", ".", literal=True))
    if numbers.null_count() != cells.null_count():
        return None
    if numbers.dtype.is_integer():
        return NumberParseCandidates(numbers, numbers)
    is_decimal = sample.str.contains(separator, literal=True) & ~sample.str.contains(f"^{THOUSANDS_GROUP_PATTERN}$")
    if not is_decimal.any():
        return None
    nulls = numbers.clear(len(numbers))
    if separator == ".":
        return NumberParseCandidates(point_values=numbers, comma_values=nulls)
    return NumberParseCandidates(point_values=nulls, comma_values=numbers)


def _parse_durations(cells: pl.Series) -> pl.Series:
    """Parse cells that match DURATION_PATTERN as seconds."""
    days, minus_sign, hours, minutes, seconds = cells.str.extract_groups(DURATION_PATTERN).struct.unnest()
    clock_seconds = 3600 * hours.cast(float) + 60 * minutes.cast(float) + seconds.cast(float).fill_null(0)
    sign = 1 - 2 * minus_sign.is_not_null().cast(int)
    total_seconds = clock_seconds * sign + SECONDS_PER_DAY * days.cast(float).fill_null(0)
    return total_seconds.alias(cells.name)


def _strip_formatting(cells: pl.Series) -> pl.Series:
    """Remove units and the spaces or apostrophes between thousands, and write negatives with a leading minus."""
    cells = cells.str.replace(f"\\s*(?:{UNIT_PATTERN})\\s*", "")
    cells = cells.str.replace_all("[\N{MINUS SIGN}\N{EN DASH}]", "-")
    # Accounting formats write -5 as (5) or 5-.
    cells = cells.str.replace(r"^\(([\d.,' ]+)\)$|^([\d.,' ]+)-$", "-${1}${2}")
    group_separator = "[ '\N{RIGHT SINGLE QUOTATION MARK}]"
    is_grouped = cells.str.contains(rf"^[+-]?\d{{1,3}}(?:{group_separator}\d{{3}})+(?:[.,]\d*)?$").fill_null(False)
    return cells.str.replace_all(group_separator, "").zip_with(is_grouped, cells)


def _parse_with_separators(cells: pl.Series, *, decimal_separator: str, thousands_separator: str) -> pl.Series:
    three_digit_group = rf"[{thousands_separator}][0-9]{{3}}"
    two_digit_group = r",[0-9]{2}"  # The Indian lakh and crore.
    integer_pattern = rf"[0-9]*|[1-9][0-9]{{0,2}}(?:(?:{three_digit_group})*|(?:{two_digit_group})*){three_digit_group}"
    finite_pattern = rf"(?:{integer_pattern})(?:[{decimal_separator}][0-9]*)?(?:e[+-]?[0-9]+)?"
    is_valid = cells.str.contains(rf"(?i)^[+-]?(?:{finite_pattern}|inf|infinity)$")
    ungrouped_cells = cells.str.replace_all(thousands_separator, "", literal=True)
    canonical_cells = ungrouped_cells.str.replace(decimal_separator, ".", literal=True)
    return _cast_to_numbers(canonical_cells.set(~is_valid.fill_null(True), None))


def _cast_to_numbers(cells: pl.Series) -> pl.Series:
    """Cast strings to Int64 if every number is written as an integer, else to Float64. Other cells become null."""
    floats = cells.cast(pl.Float64, strict=False)
    if (floats != floats.floor()).any():
        return floats.fill_nan(None)
    integers = cells.cast(pl.Int64, strict=False)
    return integers if integers.null_count() == floats.null_count() else floats.fill_nan(None)
