"""Normalizing, deduplicating and matching column names, and quoting values in messages."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches

from foldwise.utils import formatting
from foldwise.utils.exceptions import InputError, format_suggestion

MAX_QUOTED_LENGTH = 60
MAX_SUGGESTED_MATCHES = 100
MIN_MATCH_SIMILARITY = 0.75
_ID_NAME_PATTERN = re.compile(
    r"(?i:^(unnamed.*|column_1|index|__index_level_0__|row(num(ber)?|_?names)?|case(num)?|obs|no|nr)$"
    r"|(^|[\W_])(id|uid|key)([\W_]|$))|[a-z]I[Dd]$|^I[Dd][A-Z]"
)


def normalize_text(text: str) -> str:
    """Return `text` in Unicode normal form C, stripped, with each run of whitespace collapsed to one space."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def casefold_text(text: str) -> str:
    """Return `text` normalized and case-folded, for comparisons that ignore whitespace and case."""
    return normalize_text(text).casefold()


def make_positional_names(column_count: int) -> list[str]:
    """Return the names x0, x1, ... for columns that have none."""
    return [f"x{index}" for index in range(column_count)]


def deduplicate_names(names: Sequence[str], notes: list[str]) -> list[str]:
    """Return a unique name for every column, and append a note to `notes` if any name changed.

    The first occurrence of a name is unchanged, and later ones get the suffixes _2, _3 and so on.
    """
    reserved_names = set(names)
    occurrence_counts = Counter[str]()
    unique_names = []
    generated_names = []
    for column_number, raw_name in enumerate(names, 1):
        stem = raw_name or f"column_{column_number}"
        name = stem
        if occurrence_counts[raw_name] or not raw_name:
            while name in reserved_names:
                occurrence_counts[stem] = max(1, occurrence_counts[stem]) + 1
                name = f"{stem}_{occurrence_counts[stem]}"
            reserved_names.add(name)
            generated_names.append(name)
        occurrence_counts[raw_name] = max(1, occurrence_counts[raw_name])
        unique_names.append(name)
    if generated_names:
        notes.append(f"Columns with an empty or duplicate name were named {format_values(generated_names)}.")
    return [escape_polars_name(name) for name in unique_names]


def escape_polars_name(name: str) -> str:
    """Return `name`, with a trailing space if polars would treat it as a wildcard or a regular expression.

    The space does not affect lookups, which ignore whitespace.
    """
    is_pattern = name == "*" or (name.startswith("^") and name.endswith("$"))
    return f"{name} " if is_pattern else name


def resolve_name(requested_name: str, names: Collection[str], source_name: str) -> str:
    """Return the one name in `names` that equals `requested_name` after normalization, or raise InputError."""
    if requested_name in names:
        return requested_name
    requested_name = str(requested_name)
    matches = [name for name in names if normalize_text(name) == normalize_text(requested_name)]
    if len(matches) == 1:
        return matches[0]
    is_comma_separated_list = all(name.strip() in names for name in requested_name.split(","))
    if is_comma_separated_list:
        hint = "Pass each column separately, not as a comma-separated string."
    else:
        hint = format_suggestion(requested_name, names)
    raise InputError(f'No column "{requested_name}" in {source_name}. {hint}')


def match_names(requested_names: Sequence[str], names: Collection[str]) -> dict[str, str]:
    """Map each requested name that has a unique match in `names` to that match.

    Exact matches take precedence, then matches that ignore whitespace, then matches that also ignore case.
    """
    matches = {name: name for name in requested_names if name in names}
    for normalize in (normalize_text, casefold_text):
        unmatched_by_key = defaultdict(list)
        for name in set(names) - set(matches.values()):
            unmatched_by_key[normalize(name)].append(name)
        for name in requested_names:
            if name not in matches and len(unmatched_by_key.get(normalize(name), ())) == 1:
                matches[name] = unmatched_by_key.pop(normalize(name))[0]
    return matches


def suggest_matches(missing_names: Sequence[str], unused_names: Iterable[str]) -> dict[str, str]:
    """Map each of the first `missing_names` to a different one of `unused_names` that is probably the same column.

    One name must have all words of the other, as "Age_years" has for "Age", or the two must be spelled alike.
    """
    name_by_key = {" ".join(_split_words(name)): name for name in unused_names}
    matches = {}
    for name in missing_names[:MAX_SUGGESTED_MATCHES]:
        words = _split_words(name)
        key = " ".join(words)
        related_keys = [other for other in name_by_key if _is_nested(set(words), set(other.split()))]
        close_keys = get_close_matches(key, related_keys, n=1, cutoff=0)
        close_keys = close_keys or get_close_matches(key, name_by_key, n=1, cutoff=MIN_MATCH_SIMILARITY)
        if close_keys:
            matches[name] = name_by_key.pop(close_keys[0])
    return matches


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _is_nested(first: set[str], second: set[str]) -> bool:
    return bool(first and second) and (first <= second or second <= first)


def quote_value(cell: object, max_length: int = MAX_QUOTED_LENGTH) -> str:
    """Return `cell` in double quotes for a message, truncated and on one line."""
    return f'"{_truncate_to_line(cell, max_length)}"'


def format_values(cells: Iterable[object], max_items: int = 6) -> str:
    """Return an English list of `cells` for a message, each quoted as by `quote_value`."""
    return formatting.format_names(map(_truncate_to_line, cells), max_items)


def _truncate_to_line(cell: object, max_length: int = MAX_QUOTED_LENGTH) -> str:
    text = "".join(character if character.isprintable() else " " for character in str(cell)[: max_length + 1])
    return f"{text[:max_length]}..." if len(text) > max_length else text


def is_id_column_name(name: str) -> bool:
    """Return whether `name` is typical of an identifier or a row index."""
    return bool(_ID_NAME_PATTERN.search(name))
