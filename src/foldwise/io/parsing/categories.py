"""Normalizing and matching categories, and distinguishing them from free text."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import polars as pl

from foldwise.io.column import Column, format_code
from foldwise.io.column_names import casefold_text, normalize_text
from foldwise.io.parsing.numbers import parse_number

MAX_CATEGORIES = 10_000
MAX_LOW_CARDINALITY = 20
MAX_MEAN_LABEL_LENGTH = 100
# A long-tailed column is categorical if at least MIN_FREQUENT_CATEGORIES values occur MIN_CATEGORY_FREQUENCY times
# each, and together cover MIN_FREQUENT_ROW_FRACTION of the rows.
MIN_FREQUENT_CATEGORIES = 3
MIN_CATEGORY_FREQUENCY = 10
MIN_FREQUENT_ROW_FRACTION = 0.1
# The contents of character classes. The first two are scripts that are written without spaces between words.
CJK_CHARACTERS = r"\p{Han}\p{Hiragana}\p{Katakana}\x{30FC}"
SOUTHEAST_ASIAN_CHARACTERS = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
EMOJI_CHARACTERS = r"\p{Extended_Pictographic}"
# Three words between spaces, a list of three tags, six characters of a script without spaces, or two emoji.
PHRASE_PATTERN = (
    r"\S\s+\S+\s+\S|\pL\pL(?:[,;|+]\s*\pL{2,}){2}"
    rf"|[{CJK_CHARACTERS}{SOUTHEAST_ASIAN_CHARACTERS}]{{6}}|[{EMOJI_CHARACTERS}].*[{EMOJI_CHARACTERS}]"
)
FULL_WIDTH_TO_ASCII = {code_point + 0xFEE0: code_point for code_point in range(ord("!"), ord("~") + 1)}
REDUNDANT_SUFFIX_PATTERN = re.compile(r"^(-?\d+)[.,]00?$|(?<=[^\W\d])\.$")
BOOLEAN_SYNONYMS = {"1": "true", "0": "false", "true": "1", "false": "0"}


def cast_to_strings(series: pl.Series) -> pl.Series:
    """Cast a series of any dtype to strings, with integral numbers as "7" rather than "7.0"."""
    if series.dtype.is_float():
        integers = series.cast(pl.Int128, strict=False)
        is_integral = (integers == series).fill_null(False)
        return integers.cast(pl.String).zip_with(is_integral, series.fill_nan(None).cast(pl.String))
    if series.dtype.is_decimal():
        return series.cast(pl.String).str.replace(r"\.0+$", "")
    if series.dtype.is_nested() or series.dtype in (pl.Binary, pl.Object, pl.Duration):
        return pl.Series(series.name, [None if value is None else str(value) for value in series.to_list()], pl.String)
    return series.cast(pl.String)


def replace_strings(cells: pl.Series, replacements: Mapping[str, str | None]) -> pl.Series:
    """Return `cells` with each key of `replacements` replaced by its value."""
    changes = {original: replacement for original, replacement in replacements.items() if original != replacement}
    if not changes:
        return cells
    return cells.replace(list(changes), pl.Series(list(changes.values()), dtype=pl.String))


def count_values(series: pl.Series) -> pl.DataFrame:
    """Return the unique non-null values of `series` and their counts, in the columns "value" and "count"."""
    return series.alias("value").to_frame().lazy().group_by("value").len("count").drop_nulls().collect()


def is_free_text(value_counts: pl.DataFrame) -> bool:
    """Return whether the strings in a result of `count_values` are too long or repeat too rarely to be categories."""
    strings, counts = value_counts
    cardinality = len(strings)
    if cardinality <= MAX_LOW_CARDINALITY:
        return False
    if cardinality > MAX_CATEGORIES or strings.str.len_chars().sum() > MAX_MEAN_LABEL_LENGTH * cardinality:
        return True
    if cardinality <= counts.sum() / 2:
        return False
    frequent_counts = counts.filter(counts >= MIN_CATEGORY_FREQUENCY)
    # Phrases are more informative as text features than as rare categories.
    is_long_tailed = (
        len(frequent_counts) >= MIN_FREQUENT_CATEGORIES
        and int(frequent_counts.sum()) >= MIN_FREQUENT_ROW_FRACTION * int(counts.sum())
        and not are_mostly_phrases(strings)
    )
    return not is_long_tailed


def are_mostly_phrases(strings: pl.Series) -> bool:
    """Return whether most `strings` consist of several words, unlike names, codes and phone numbers."""
    is_phrase = strings.str.contains(PHRASE_PATTERN) & strings.str.contains(rf"[\pL{EMOJI_CHARACTERS}]")
    return 2 * int(is_phrase.sum()) > len(strings)


def find_canonical_spellings(value_counts: pl.DataFrame, keep_case: bool) -> dict[str, str]:
    """Map each string in a result of `count_values` to its most frequent variant in whitespace and case."""
    variant_by_string = {string: normalize_text(string) for string in value_counts["value"].to_list()}
    variant_counts = Counter[str]()
    for string, count in value_counts.iter_rows():
        variant_counts[variant_by_string[string]] += count
    canonical_by_key: dict[str, str] = {}
    canonical_by_variant = {}
    for variant in sorted(variant_counts, key=lambda variant: (-variant_counts[variant], len(variant), variant)):
        key = variant if keep_case else _normalize_label(variant)
        canonical_by_variant[variant] = canonical_by_key.setdefault(key, variant)
    return {string: canonical_by_variant[variant] for string, variant in variant_by_string.items()}


class CategoryMatcher:
    """Look up a known category by a variant of its name, by its value label or by its code.

    Each method returns None if there is no match.
    """

    def __init__(self, categories: Iterable[str], column: Column) -> None:
        self._category_by_name = {category: category for category in categories}
        self._category_by_code: dict[str, str] = {}
        for code, label in column.label_by_code.items():
            category = format_code(code) if column.kind == "number" else label
            self._category_by_name.setdefault(label, category)
            self._category_by_code[_normalize_label(format_code(code))] = category
        named_categories = self._category_by_name.items()
        self._category_by_normalized_name = _build_unambiguous_lookup(
            (_normalize_label(name), category) for name, category in named_categories
        )
        self._category_by_number = _build_unambiguous_lookup(
            (parse_number(name), category) for name, category in named_categories
        )

    def match_name(self, cell: str) -> str | None:
        """Return the category with `cell` as its name or label, preferring an exact match."""
        if cell in self._category_by_name:
            return self._category_by_name[cell]
        normalized_match = self._category_by_normalized_name.get(_normalize_label(cell))
        return self._category_by_name.get(normalize_text(cell), normalized_match)

    def match_code(self, cell: str) -> str | None:
        """Return the category with `cell` as its code."""
        return self._category_by_code.get(_normalize_label(cell))

    def match_value(self, cell: str) -> str | None:
        """Return the category that matches `cell` by name, code, numeric value or truth value, in that order."""
        matches = (self.match_name(cell), self.match_code(cell), self._category_by_number.get(parse_number(cell)))
        for category in matches:
            if category is not None:
                return category
        return self._category_by_normalized_name.get(BOOLEAN_SYNONYMS.get(_normalize_label(cell)))


def _normalize_label(label: str) -> str:
    """Return a key that ignores whitespace, case, character width, the ".0" of "7.0" and a period after a word."""
    casefolded_label = casefold_text(label.translate(FULL_WIDTH_TO_ASCII))
    return REDUNDANT_SUFFIX_PATTERN.sub(r"\1", casefolded_label)


def _build_unambiguous_lookup(key_category_pairs: Iterable[tuple[object, str]]) -> dict[object, str]:
    """Return a mapping of the keys, other than None, that are paired with exactly one category."""
    categories_by_key = defaultdict(set)
    for key, category in key_category_pairs:
        categories_by_key[key].add(category)
    return {key: matches.pop() for key, matches in categories_by_key.items() if key is not None and len(matches) == 1}
