"""Deciding from its cells alone whether a text column is a feature, and naming the cause if it is not."""

import polars as pl

from foldwise.dataset.exclusions import INFERRED_ID, UNUSABLE_TEXT, Exclusion
from foldwise.io.parsing.categories import are_mostly_phrases, cast_to_strings
from foldwise.io.parsing.cell_parser import sample_non_null
from foldwise.preprocessing.tokenization import has_frequent_words
from foldwise.utils.messages import Message, Param

MONTHS_PER_YEAR = 12

# Each pattern matches a whole cell, so that prose which starts with a date or a number remains text.
_TIME_PATTERN = r"(?:[T,\s]+(?:\pL{1,2} )?\d\d?[:h.]\d\d[\d:.,+\-\sAPMZapm]*)?"
_YEAR_PATTERN = r"(?:19|20)\d\d"
_DAY_PATTERN = r"[0-3]?\d"
# An optional weekday, a day and a month in either order, and a year, as in "lunes, 5 de enero de 2024".
_MONTH_NAME_DATE_PATTERN = (
    rf"^(?:[\pL-]+\W+)??(?:(?<day>{_DAY_PATTERN})(?:er)?\W+(?:de )?(?<month>[\pL\pM]{{3,}})"
    rf"|(?<leading_month>[\pL\pM]{{3,}})\W+(?<trailing_day>{_DAY_PATTERN}))"
    rf"\W+(?:de )?{_YEAR_PATTERN}(?: ?\pL\.)?{_TIME_PATTERN}$"
)
_UNPARSED_MONTHS = Exclusion("unparsed", "its dates cannot be parsed: write the months in English or as numbers")
_EXCLUSION_BY_PATTERN = {
    rf"^\d{{4}}[年년] ?\d\d?[月월](?: ?\d\d?[日일])?{_TIME_PATTERN}$": _UNPARSED_MONTHS,
    rf"^(?:\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d{{4}}-\d\d-\d\d){_TIME_PATTERN}$": Exclusion(
        "unparsed", Message(t"some of its dates cannot be parsed: pass it to {Param('date')} to see the cause")
    ),
    r"^[<>~]?-?(?:\d+(?:,\d{3})*[.,]\d+(?:\s*[^\d\s.,]\S{0,5})?|\d+ [^\d\s]\S{0,5})$": Exclusion(
        "unparsed",
        Message(
            t"its numbers are mixed with text, or have units that cannot be converted: "
            t"{Param('numeric')} reads the other cells as missing"
        ),
    ),
    r"^\[[^\[\]]*\]$|^\[[\[{].*[\]}]\]$|^\{.*\}$": Exclusion(
        "unparsed", "it holds lists or records instead of scalar values"
    ),
}
# Their words, such as a surname or an area code, recur without describing the row.
_CONTACT_REASON_BY_PATTERN = {
    r"^[^@\s]+@[^@\s]+\.\pL+$": "it holds email addresses",
    r"^\+\d[\d ().-]{7,}$|^\(\d{2,5}\) ?[\d -]{6,}$": "it holds phone numbers",
}


def screen_text_column(column: pl.Series) -> Exclusion | None:
    """Return why strings that are not numbers, dates or categories are unusable, or None if they suit text features."""
    texts = column.drop_nulls()
    sample = cast_to_strings(sample_non_null(texts)).str.strip_chars()
    if _are_dates_with_month_names(sample):
        return _UNPARSED_MONTHS
    for pattern, exclusion in _EXCLUSION_BY_PATTERN.items():
        if _has_matching_majority(sample, pattern):
            return exclusion
    contact_reasons = [
        reason for pattern, reason in _CONTACT_REASON_BY_PATTERN.items() if _has_matching_majority(sample, pattern)
    ]
    if not contact_reasons and has_frequent_words(texts):
        return None
    if not contact_reasons and are_mostly_phrases(sample):
        return UNUSABLE_TEXT
    unique_count = texts.n_unique()
    if unique_count == len(column):
        return INFERRED_ID
    if contact_reasons:
        return Exclusion("unusable_text", contact_reasons[0])
    reason = f"it has {unique_count:,} distinct values in {len(texts):,} rows, too many for a category"
    return Exclusion("high_cardinality", reason)


def _are_dates_with_month_names(sample: pl.Series) -> bool:
    """Return whether most cells are dates in another language, unlike "Mazda 3 2015", which has too few days."""
    components = sample.str.extract_groups(_MONTH_NAME_DATE_PATTERN).struct.unnest()
    days = components["day"].fill_null(components["trailing_day"]).drop_nulls()
    months = components["month"].fill_null(components["leading_month"]).drop_nulls().str.to_lowercase()
    return 2 * len(days) > len(sample) and months.n_unique() <= MONTHS_PER_YEAR < days.n_unique()


def _has_matching_majority(strings: pl.Series, pattern: str) -> bool:
    return 2 * strings.str.contains(pattern).sum() > len(strings)
