"""Detecting and splitting text tables whose columns are aligned by spaces, as printed by R, pandas or a database."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from foldwise.io.readers.header_detection import MAX_PREAMBLE_RECORDS

MAX_TRAILING_NOTES = 3  # In lines.
MIN_COLUMNS_WITHOUT_NUMBERS = 3  # Two aligned columns of words could be one column of padded names.
MIN_NUMERIC_COLUMNS = 2  # For lines with single spaces. With one, "142 bhp" could be a single cell.
NUMBER_PATTERN = re.compile(r"[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?%?")
SPACE_RUN_PATTERN = re.compile(" {2,}")
SEGMENT_PATTERN = re.compile(r"\S+(?: \S+)*")  # Words that single spaces join.
WORD_PATTERN = re.compile(r"\S+")


class Span(NamedTuple):
    """A range of character offsets in a line, excluding `stop`."""

    start: int
    stop: int

    def get_text(self, line: str) -> str:
        """Return the stripped text of `line` in this range."""
        return line[self.start : self.stop].strip()


@dataclass(frozen=True)
class AlignedLayout:
    """The columns of an aligned table. The offsets are empty if the cells are only separated by runs of spaces."""

    column_count: int
    starts: tuple[int, ...] = ()
    stops: tuple[int, ...] = ()

    def split_line(self, line: str) -> list[str]:
        """Return the cells of `line`. A line that does not fit, such as a title, has another number of them."""
        segments = _split_at_space_runs(line)
        if len(segments) == self.column_count or not segments:
            return segments
        # Some cells are empty, or so wide that only one space separates them.
        if self.starts and (cells := self._split_by_offsets(line)):
            return cells
        return segments

    def _split_by_offsets(self, line: str) -> list[str] | None:
        """Assign each word to the column that it overlaps, or return None if the line is not aligned."""
        words_by_column: list[list[str]] = [[] for _ in self.starts]
        for segment in SEGMENT_PATTERN.finditer(line):
            column_indices = self._find_overlapping_columns(segment)
            if not column_indices:
                return None
            column_index = column_indices[0]
            for word in WORD_PATTERN.finditer(line, *segment.span()):
                word_column_indices = self._find_overlapping_columns(word)
                if len(word_column_indices) > 1:
                    return None
                column_index = next(iter(word_column_indices), column_index)
                words_by_column[column_index].append(word[0])
        return [" ".join(words) for words in words_by_column]

    def _find_overlapping_columns(self, match: re.Match[str]) -> range:
        return range(bisect_right(self.stops, match.start()), bisect_left(self.starts, match.end()))


def detect_aligned_layout(lines: Sequence[str], separator: str | None) -> AlignedLayout | None:
    """Return the layout of the non-empty first `lines` of a file, or None if their columns are not aligned.

    `separator` is " " if the user specified that. Any other is a detected separator, which the header must lack.
    """
    if separator and separator != " " and all(separator in line for line in lines[:MAX_PREAMBLE_RECORDS]):
        return None
    best_layout = None
    best_lines: Sequence[str] = ()
    for table_lines in _iter_table_line_ranges(lines):
        layout = _fit_layout(table_lines)
        if layout and (best_layout is None or layout.column_count > best_layout.column_count):
            best_layout = layout
            best_lines = table_lines
    if best_layout is None:
        return None
    header, *rows = map(best_layout.split_line, best_lines)
    if _is_word_separated(lines, best_layout) or _is_word_separated(best_lines, best_layout):
        return None
    if separator == " ":
        return best_layout
    if separator and separator in best_lines[0]:
        return None
    has_title = best_lines[0] != lines[0]
    if has_title and any(map(_is_number, header)):
        return None
    has_numbers = any(_is_number(cell) for cells in rows for cell in cells)
    return best_layout if has_numbers or best_layout.column_count >= MIN_COLUMNS_WITHOUT_NUMBERS else None


def has_space_separated_numbers(lines: Sequence[str]) -> bool:
    """Return whether all lines have the same number of words, and several of those form numeric columns."""
    rows = [line.split() for line in lines]
    if len(set(map(len, rows))) > 1:
        return False
    columns = zip(*rows[1:], strict=True)  # The first row may be a header.
    numeric_column_count = sum(sum(map(_is_number, cells)) > len(cells) / 2 for cells in columns)
    return numeric_column_count >= MIN_NUMERIC_COLUMNS


def _iter_table_line_ranges(lines: Sequence[str]) -> Iterator[Sequence[str]]:
    """Yield `lines` without possible titles and notes, starting with the fewest removed. A majority remains."""
    for start in range(min(MAX_PREAMBLE_RECORDS, len(lines))):
        for note_count in range(MAX_TRAILING_NOTES + 1):
            stop = len(lines) - note_count
            if stop - start > max(1, len(lines) / 2):
                yield lines[start:stop]


def _fit_layout(lines: Sequence[str]) -> AlignedLayout | None:
    """Return the layout of a header and its rows, or None if they have no columns in common."""
    if not any(SPACE_RUN_PATTERN.search(line.rstrip()) for line in lines):
        return None
    spans = _find_occupied_spans(lines)
    spans = _merge_spans(spans, lines)
    # Wide characters and overlong cells shift the rest of their line, but runs of spaces still separate the cells.
    segment_counts = {len(_split_at_space_runs(line)) for line in lines}
    if len(segment_counts) == 1 and max(segment_counts) > len(spans):
        return AlignedLayout(max(segment_counts))
    # The first name is empty above row names.
    if len(spans) < 2 or not all(span.get_text(lines[0]) for span in spans[1:]):
        return None
    starts, stops = zip(*spans, strict=True)
    return AlignedLayout(len(spans), starts, stops)


def _find_occupied_spans(lines: Sequence[str]) -> list[Span]:
    """Return the ranges of offsets at which some line has a character other than a space."""
    width = max(map(len, lines))
    padded_lines = [line.ljust(width) for line in lines]
    occupancy = "".join(map(max, zip(*padded_lines, strict=True)))
    return [Span(*match.span()) for match in re.finditer("[^ ]+", occupancy)]


def _merge_spans(spans: Sequence[Span], lines: Sequence[str]) -> list[Span]:
    """Merge the spans that are parts of one column, because a space within its name or its cells lines up."""
    # A block is a sequence of spans that are one space apart.
    block_stops = [left.stop for left, right in pairwise(spans) if right.start - left.stop > 1] + [spans[-1].stop]
    merged_spans = [spans[0]]
    for span in spans[1:]:
        previous_span = merged_spans[-1]
        block_stop = block_stops[bisect_left(block_stops, span.stop)]
        if span.start - previous_span.stop > 1 or _are_separate_columns(previous_span, span, block_stop, lines):
            merged_spans.append(span)
        else:
            merged_spans[-1] = Span(previous_span.start, span.stop)
    return merged_spans


def _are_separate_columns(left: Span, right: Span, block_stop: int, lines: Sequence[str]) -> bool:
    """Return whether two spans that are one space apart are different columns. The first line is the header."""
    left_texts = [left.get_text(line) for line in lines]
    right_texts = [right.get_text(line) for line in lines]
    is_row_name_span = left.start == 0 and not left_texts[0]
    if not (_is_complete_column(left_texts) or is_row_name_span):
        return False
    if not _is_complete_column(right_texts):
        # The first word of a right-aligned name or cell stands alone, and belongs to the column on its right.
        is_right_aligned = all(line[left.stop - 1 : left.stop].strip() for line in lines if left.get_text(line))
        remaining_texts = [Span(right.start, block_stop).get_text(line) for line in lines]
        return is_right_aligned and _is_complete_column(remaining_texts)
    has_wider_gap = any(
        left_text and right_text and "  " in line[left.stop - 1 : right.start + 1]
        for line, left_text, right_text in zip(lines, left_texts, right_texts, strict=True)
    )
    return has_wider_gap or all(map(_is_number, filter(None, (*left_texts[1:], *right_texts[1:]))))


def _is_complete_column(texts: Sequence[str]) -> bool:
    """Return whether the texts of a span in all lines include both a name and a cell."""
    return bool(texts[0]) and any(texts[1:])


def _is_word_separated(lines: Sequence[str], layout: AlignedLayout) -> bool:
    """Return whether every space is a separator: the lines have equally many words, and do not fit `layout`."""
    if len({len(line.split()) for line in lines}) > 1:
        return False
    rows = [layout.split_line(line) for line in lines]
    if any(len(cells) != layout.column_count for cells in rows):
        return True
    return any(" " in cell and all(map(_is_number, cell.split())) for cells in rows for cell in cells)


def _split_at_space_runs(line: str) -> list[str]:
    stripped_line = line.strip()
    return SPACE_RUN_PATTERN.split(stripped_line) if stripped_line else []


def _is_number(cell: str) -> bool:
    return NUMBER_PATTERN.fullmatch(cell) is not None
