"""Formatting of counts, scores, names and values for messages."""

import math
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal

# Magnitudes outside these limits are written in scientific notation.
MIN_FIXED_POINT_SCORE = 1e-7
MIN_FIXED_POINT_PARAM = 1e-9
MAX_FIXED_POINT_VALUE = 1e15
CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")  # Unicode category Cc, without newline.
SECONDS_BY_UNIT = {"day": 86_400, "hour": 3600, "minute": 60}


def pluralize(item_count: int, noun: str, plural: str | None = None) -> str:
    """Return a count with its noun, such as "1 row" or "1,200 rows"."""
    if item_count == 1:
        return f"{item_count:,} {noun}"
    return f"{item_count:,} {plural or noun + 's'}"


def format_score(score: float | None) -> str:
    """Format a score with at least three significant digits, in fixed-point notation unless it is extreme."""
    if score is None or math.isnan(score):
        return "undefined"
    if score == 0:
        return "0.000"
    if not MIN_FIXED_POINT_SCORE <= abs(score) < MAX_FIXED_POINT_VALUE:
        return f"{score:.2e}"
    rounded_score = float(f"{score:.3g}")
    exponent = math.floor(math.log10(abs(rounded_score)))
    decimal_count = max(0, 3 - exponent) if exponent >= 0 else 2 - exponent
    return f"{score:,.{decimal_count}f}"


def format_duration(seconds: float) -> str:
    """Format a duration as a whole number of the largest unit of which it has at least two, such as "3 minutes"."""
    for unit, unit_seconds in SECONDS_BY_UNIT.items():
        if seconds >= 2 * unit_seconds:
            return pluralize(round(seconds / unit_seconds), unit)
    return pluralize(round(seconds), "second")


def format_param_value(value: object) -> str:
    """Format a hyperparameter value as a user would enter it. A randomly sampled float is rounded to four digits."""
    if not isinstance(value, float) or not math.isfinite(value):
        return str(value)
    text = f"{value:.8g}"
    if float(text) != value:
        text = f"{value:.4g}"
    if MIN_FIXED_POINT_PARAM <= abs(value) < MAX_FIXED_POINT_VALUE:
        return f"{Decimal(text):f}"
    return text


def get_natural_sort_key(text: object) -> list[str | int]:
    """Return a sort key that compares digit sequences as integers, so that "Fold10" follows "Fold9"."""
    tokens = re.split(r"([0-9]{1,18})", str(text))  # The digit sequences are at the odd indices.
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)]


def escape_control_characters(text: str) -> str:
    """Escape every control character except newline, so that user data cannot inject terminal escape sequences."""
    return CONTROL_CHARACTER_PATTERN.sub(lambda match: repr(match[0])[1:-1], text)


def format_names(names: Iterable[str], max_items: int = 6) -> str:
    """List the distinct names in quotes. If there are over `max_items`, the last item counts the omitted ones."""
    quoted_names = [f'"{name}"' for name in dict.fromkeys(names)]
    if len(quoted_names) > max_items:
        omitted_count = len(quoted_names) - max_items + 1
        quoted_names[max_items - 1 :] = [f"{omitted_count:,} more"]
    return join_with_and(quoted_names)


def join_with_and(phrases: Sequence[str]) -> str:
    """Join phrases as in "a, b and c"."""
    leading_phrases = ", ".join(phrases[:-1])
    return " and ".join(filter(None, [leading_phrases, *phrases[-1:]]))
