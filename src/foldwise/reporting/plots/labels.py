"""Shortening and escaping of the user's labels for Plotly, which parses text as markup."""

import html
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from foldwise.utils.formatting import escape_control_characters

# Plotly would parse a dollar sign as TeX and a percent sign as a template. `chart_data.js` reverses these.
PLOTLY_ESCAPES = str.maketrans({"$": "&#36;", "%": "&#37;", "\n": " "})


def escape_label(label: object, max_length: int = 200) -> str:
    """Return a label as Plotly markup that displays it literally. A long one loses its middle."""
    text = _elide_middle(escape_control_characters(str(label)), max_length)
    return html.escape(text, quote=False).translate(PLOTLY_ESCAPES)


def escape_labels(labels: Iterable[object], max_length: int) -> list[str]:
    """Return labels as `escape_label` does, keeping distinct labels distinct."""
    return [escape_label(label) for label in shorten_labels(labels, max_length)]


def shorten_labels(labels: Iterable[object], max_length: int) -> list[str]:
    """Shorten labels. Those that would collide keep the part in which they differ, or else get a number."""
    full_labels = [escape_control_characters(str(label)) for label in labels]
    short_labels = [_elide_middle(label, max_length) for label in full_labels]
    prefix_length = max_length // 4
    suffix_length = max_length * 3 // 4
    for indices in _iter_collisions(full_labels, short_labels):
        common_prefix = _find_common_prefix([full_labels[index] for index in indices])
        suffix_start = max(common_prefix.rfind(" ") + 1, len(common_prefix) - prefix_length)
        for index in indices:
            suffix = full_labels[index][suffix_start:]
            ellipsis = "…" if len(suffix) > suffix_length else ""
            short_labels[index] = f"{common_prefix[:prefix_length]}…{suffix[:suffix_length]}{ellipsis}"
    for indices in _iter_collisions(full_labels, short_labels):
        for number, index in enumerate(indices, 1):
            short_labels[index] += f" ({number})"
    return short_labels


def _iter_collisions(full_labels: Sequence[str], short_labels: Sequence[str]) -> Iterator[list[int]]:
    """Yield the indices of each set of different labels that share a short label."""
    indices_by_label = defaultdict(list)
    for index, label in enumerate(short_labels):
        indices_by_label[label].append(index)
    for indices in indices_by_label.values():
        if len({full_labels[index] for index in indices}) > 1:
            yield indices


def _find_common_prefix(labels: Sequence[str]) -> str:
    prefix = labels[0]
    while not all(label.startswith(prefix) for label in labels):
        prefix = prefix[:-1]
    return prefix


def _elide_middle(text: str, max_length: int) -> str:
    if len(text) <= max_length:
        return text
    head_length = max_length * 2 // 3
    tail_length = max_length - 1 - head_length
    return f"{text[:head_length]}…{text[len(text) - tail_length :]}"
