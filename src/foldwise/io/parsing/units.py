"""Parsing of numbers with units, such as "142 bhp", "2h 50m" and "$1.2M".

The units of a column are a tuple of spellings. The first is the base unit, to which the others are converted, and in
which a number without a unit is read. It is "" if the suffixes are multipliers, such as K and M.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import polars as pl

from foldwise.io.parsing.categories import count_values
from foldwise.io.parsing.dates import SECONDS_PER_DAY
from foldwise.io.parsing.missing_values import NUMERIC_MISSING_TOKENS
from foldwise.io.parsing.numbers import MAX_DISTINCT_NUMERIC_CODES, UNIT_PATTERN

type UnitSizes = dict[str, float]


def _make_unit_sizes(size_by_spellings: UnitSizes) -> UnitSizes:
    return {spelling: size for spellings, size in size_by_spellings.items() for spelling in spellings.split()}


SECONDS_PER_UNIT = _make_unit_sizes(
    {
        "ms millisecond": 0.001,
        "s sec second sek seg с сек 秒 초": 1,  # noqa: RUF001
        "m min mn minute minuten minuto м мин 分 分钟 분": 60,
        "h hr hour std stunde stunden heure hora ч 時間 小时 시간": 3600,
        "d day tag tage jour día": SECONDS_PER_DAY,
        "w wk week": 7 * SECONDS_PER_DAY,
        "mo month": 2_629_800,  # A twelfth of a Julian year.
        "y yr year": 31_557_600,
    }
)
MULTIPLIERS = _make_unit_sizes(
    {"k thousand": 1e3, "万": 1e4, "lakh lac": 1e5, "m mn mio million": 1e6, "cr crore": 1e7, "b bn billion": 1e9}
)
# The units that can be converted to each other. A spelling such as "m" is resolved by the other units of its column.
DIMENSIONS = (
    _make_unit_sizes(
        {
            "mm": 0.001,
            "cm": 0.01,
            "m meter metre": 1,
            "km": 1000,
            "\" '' in inch inches": 0.0254,
            "' ft foot feet": 0.3048,
            "yd yard": 0.9144,
            "mi mile": 1609.344,
        }
    ),
    SECONDS_PER_UNIT,
    _make_unit_sizes(
        {"μg mcg": 1e-6, "mg": 0.001, "g gram": 1, "kg": 1000, "t tonne": 1e6, "oz": 28.349523125, "lb": 453.59237}
    ),
    _make_unit_sizes({"ml cc cm3": 1, "cl": 10, "dl": 100, "l liter litre": 1000, "m3": 1e6}),
    _make_unit_sizes({"m2 sqm": 1, "ft2 sqft": 0.09290304, "acre": 4046.8564224, "ha": 1e4, "km2": 1e6}),
    _make_unit_sizes({"b byte": 1, "k kb": 1e3, "m mb": 1e6, "g gb": 1e9, "tb": 1e12}),
    _make_unit_sizes({"w": 1, "kw": 1000, "hp bhp": 745.69987158, "ps": 735.49875}),
    _make_unit_sizes({"hz": 1, "khz": 1e3, "mhz": 1e6, "ghz": 1e9}),
    _make_unit_sizes({"km/h kph kmh": 1, "mph": 1.609344, "m/s": 3.6}),
)

MIN_CONVERTIBLE_FRACTION = 0.9  # Of the cells with a unit. With fewer, the suffixes are labels, as in "12A" and "12B".
MIN_DISTINCT_QUANTITIES = 3  # Two values, such as "36 months" and "60 months", lose nothing as categories.
MAX_TERM_COUNT = 4  # As in "1d 2h 3m 4s".
MIN_STEM_LENGTH = 3
MAX_INFLECTION_LENGTH = 2  # As in "Jahr" and "Jahre", or "año" and "años".

_FIRST_NUMBER_PATTERN = r"[-+\x{2212}]?(?:\p{Sc} ?-?)?(?:[0-9]+(?:[.,' ][0-9]{3}|[.,][0-9]+)*|\.[0-9]+)"
_SUFFIX_PATTERN = r"(?:[\pL\pM/]*m|ft|м)[23]$|[\pL°'\x22][\pL\pM'.·/]*(?: \pL[\pL./]*)?(?:100 ?km$)?"
_LATER_TERM_PATTERN = r"(?:,? ?(?<number{0}>[0-9]+(?:[.,][0-9]+)?) ?(?<unit{0}>[\pL'\x22]+\.?))?"
_QUANTITY_PATTERN = (
    f"^(?<number0>{_FIRST_NUMBER_PATTERN})(?<space> ?)(?<unit0>{_SUFFIX_PATTERN})"
    + "".join(_LATER_TERM_PATTERN.format(index) for index in range(1, MAX_TERM_COUNT))
    + "$"
)
# Notations that imply a unit, each with a replacement that spells it out.
_IMPLIED_UNIT_REPLACEMENTS = {
    r"^PT(\d)": "${1}",  # ISO 8601.
    r"^(\d+ ?h) ?(\d\d)$": "${1} ${2}min",
    r"^(\d+') ?(\d\d?)$": '${1} ${2}"',
    r"^(\d+):([0-5]\d)$": "${1}h ${2}min",
    r"^(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)$": "${1}h ${2}min ${3}s",
}
# Currency codes are part of a formatted number, and the others are times of day and ordinals.
_NON_UNIT_PATTERN = rf"^(?:{UNIT_PATTERN}|(?i:[ap]\.?m\.?)|st|nd|rd|th)$"
_UNIT_COLUMNS = tuple(f"unit{index}" for index in range(MAX_TERM_COUNT))


class Quantities(NamedTuple):
    """Cells whose units are split off. A cell's value is its number times its factor, plus its remainder."""

    numbers: pl.Series  # The first number as a string. A cell that is not a quantity in a known unit is unchanged.
    factors: pl.Series  # Null if the unit is one of the column's, but cannot be converted to the base unit.
    remainders: pl.Series  # The terms after the first, in the base unit.

    def convert_numbers(self, parsed_numbers: pl.Series) -> pl.Series:
        """Return the values in the base unit, given `numbers` after parsing."""
        if self.factors.eq_missing(1).all() and not (self.remainders != 0).any():
            return parsed_numbers
        return parsed_numbers * self.factors + self.remainders


def infer_units(cells: pl.Series, is_declared_number: bool) -> tuple[str, ...]:
    """Return the units of stripped strings, or () unless they are quantities of one dimension."""
    terms = _split_terms(count_values(cells))
    quantities = terms.drop_nulls("unit0")
    if quantities.is_empty():
        return ()
    occurrences = pl.concat(quantities.select("count", unit=name) for name in _UNIT_COLUMNS).drop_nulls()
    unit_counts = occurrences.group_by("unit").agg(pl.sum("count"))
    spellings = unit_counts.sort("count", "unit", descending=[True, False])["unit"].to_list()
    is_compound = quantities["unit1"].is_not_null().any()
    if not is_compound and _are_multipliers(spellings, quantities):
        base_unit = ""
    elif 2 * quantities["count"].sum() < terms["count"].sum():
        return ()
    elif is_compound and all(0 < (_get_size(unit, SECONDS_PER_UNIT) or 0) <= SECONDS_PER_DAY for unit in spellings):
        base_unit = "s"  # The unit of durations such as 2:50:00.
    else:
        base_unit = spellings[0]
    units = tuple(dict.fromkeys([base_unit, *spellings]))
    return units if is_declared_number or _are_quantities(quantities, units) else ()


def split_quantities(cells: pl.Series, units: Sequence[str]) -> Quantities:
    """Split stripped strings into their numbers and the factors that convert those to the base unit of `units`."""
    terms = _split_terms(cells.drop_nulls().unique().to_frame("value"))
    terms = _add_factors(terms, units)
    is_convertible = pl.col("is_convertible")
    is_inconvertible = ~is_convertible & pl.col("unit0").is_in(units).fill_null(False)
    # A unit without a number, as in "bhp" or "null bhp", is a missing value.
    unit_suffix_pattern = "(?:" + "|".join(map(pl.escape_regex, filter(None, units))) + ")$"
    is_missing = pl.col("value").str.replace(unit_suffix_pattern, "").str.strip_chars().is_in(NUMERIC_MISSING_TOKENS)
    remainder = pl.sum_horizontal(
        pl.col(f"number{index}").str.replace(",", ".").cast(float) * pl.col(f"factor{index}")
        for index in range(1, MAX_TERM_COUNT)
    )
    is_negative = pl.col("number0").str.contains(r"[-\x{2212}]")
    results = terms.select(
        numbers=pl.when(is_convertible | is_inconvertible).then("number0").when(~is_missing).then("value"),
        factors=pl.when(is_convertible).then("factor0").when(~is_inconvertible).then(1.0),
        remainders=pl.when(is_negative).then(-remainder).otherwise(remainder),
    )
    indices = cells.cast(pl.Enum(terms["value"])).to_physical()
    numbers, factors, remainders = results.select(pl.all().gather(indices))
    is_null = numbers.is_null()
    return Quantities(numbers.alias(cells.name), factors.set(is_null, 1), remainders.fill_null(0))


def _split_terms(unique_cells: pl.DataFrame) -> pl.DataFrame:
    """Add the groups of _QUANTITY_PATTERN in the column "value" as columns. They are null if it does not match."""
    text = pl.col("value").str.normalize("NFKC").str.replace_all(r"[\x{2019}\x{2032}]", "'")
    text = text.str.replace_all(r"\x{201D}", '"').str.replace_all(r"\s+", " ")
    for pattern, replacement in _IMPLIED_UNIT_REPLACEMENTS.items():
        text = text.str.replace(pattern, replacement)
    terms = unique_cells.with_columns(terms=text.str.extract_groups(_QUANTITY_PATTERN)).unnest("terms")
    return terms.with_columns(pl.when(~pl.col("unit0").str.contains(_NON_UNIT_PATTERN)).then("unit0"))


def _add_factors(terms: pl.DataFrame, units: Sequence[str]) -> pl.DataFrame:
    """Add each term's factor to the base unit, and the column "is_convertible" for cells that have all of them."""
    spellings = pl.concat([terms[name] for name in _UNIT_COLUMNS]).drop_nulls().unique()
    dimensions = _find_dimensions(units)
    factors = pl.Series([_compute_factor(unit, units[0], dimensions) for unit in spellings], dtype=pl.Float64)
    is_convertible = pl.col("factor0").is_not_null()
    for index, name in enumerate(_UNIT_COLUMNS):
        factor = terms[name].replace_strict(spellings, factors, default=None, return_dtype=pl.Float64)
        terms = terms.with_columns(factor.alias(f"factor{index}"))
        if index:
            # The units of a sum decrease, unlike those of "3m 4m" or "2 bed 1 bath".
            is_smaller = pl.col(f"factor{index}") < pl.col(f"factor{index - 1}")
            is_convertible &= pl.col(name).is_null() | is_smaller.fill_null(False)
    return terms.with_columns(is_convertible=is_convertible)


def _are_multipliers(spellings: Iterable[str], quantities: pl.DataFrame) -> bool:
    """Return whether the suffixes are multipliers, unlike those of "5 m", "300 K" and the house number "12b"."""
    if not all(_get_size(unit, MULTIPLIERS) for unit in spellings):
        return False
    unit = pl.col("unit0")
    is_unit_or_label = unit.is_in(["m", "b", "B"])
    is_kelvin = (unit == "K") & (pl.col("space") == " ")
    has_currency = pl.col("number0").str.contains(r"\p{Sc}")
    return bool(quantities.select((has_currency | ~(is_unit_or_label | is_kelvin)).any()).item())


def _are_quantities(quantities: pl.DataFrame, units: Sequence[str]) -> bool:
    """Return whether unique cells with suffixes are measurements, rather than codes such as "4G" or "1 Mild"."""
    convertible = _add_factors(quantities, units).filter("is_convertible")
    if len(convertible) < MIN_DISTINCT_QUANTITIES or 2 * len(convertible) <= len(quantities):
        return False
    if convertible["count"].sum() < MIN_CONVERTIBLE_FRACTION * int(quantities["count"].sum()):
        return False
    has_decimals = convertible["number0"].str.contains("[.,]").any()
    is_compound = convertible["unit1"].is_not_null().any()
    if has_decimals or is_compound:
        return True
    if convertible["number0"].str.contains(r"^0\d").any():
        return False
    is_spaced = (convertible["space"] == " ").all()
    is_known_unit = bool(_find_dimensions(units))
    if len(convertible) <= MAX_DISTINCT_NUMERIC_CODES:
        is_unmistakable = is_spaced or (is_known_unit and len(units[0]) > 1)
        return is_unmistakable and len(convertible) == len(quantities)
    # Integers with an unknown suffix that never repeat, such as "1001A", are identifiers.
    return is_spaced or is_known_unit or bool((convertible["count"] > 1).any())


def _find_dimensions(units: Sequence[str]) -> list[UnitSizes]:
    """Return the dimensions that have the base unit and the most of the other `units`."""
    if not units[0]:
        return [MULTIPLIERS | {"": 1}]
    dimensions = [sizes for sizes in DIMENSIONS if _get_size(units[0], sizes)]
    match_counts = [sum(_get_size(unit, sizes) is not None for unit in units) for sizes in dimensions]
    return [sizes for sizes, count in zip(dimensions, match_counts, strict=True) if count == max(match_counts)]


def _compute_factor(unit: str, base_unit: str, dimensions: Iterable[UnitSizes]) -> float | None:
    """Return the size of `unit` in `base_unit`, or None if it cannot be converted."""
    for sizes in dimensions:
        size = _get_size(unit, sizes)
        base_size = _get_size(base_unit, sizes)
        if size and base_size:
            return size / base_size
    keys = [_normalize_unit(unit), _normalize_unit(base_unit)]
    shorter_key, longer_key = sorted(keys, key=len)
    is_inflection = (
        longer_key.startswith(shorter_key)
        and len(shorter_key) >= MIN_STEM_LENGTH
        and len(longer_key) - len(shorter_key) <= MAX_INFLECTION_LENGTH
        and longer_key.isalpha()
    )
    return 1.0 if shorter_key == longer_key or is_inflection else None


def _get_size(unit: str, sizes: UnitSizes) -> float | None:
    key = _normalize_unit(unit)
    singular_key = key.removesuffix("s") if len(key) > len("ms") else key
    return sizes.get(key, sizes.get(singular_key))


def _normalize_unit(unit: str) -> str:
    return re.sub("[. °]", "", unit).casefold() or unit
