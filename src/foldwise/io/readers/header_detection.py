"""Distinguishing the header of a table from the titles and metadata above it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from foldwise.io.parsing.missing_values import NUMERIC_MISSING_TOKENS
from foldwise.io.parsing.numbers import parse_number

# A file that was saved in two locales has the first locale's separators in its empty cells.
PADDING_CHARACTERS = " \t\n\xa0,;"
MAX_PREAMBLE_RECORDS = 10
NUMERIC_COLUMN_SAMPLE_SIZE = 5
# SurveyMonkey writes these in the second header row, under a question that has a single answer.
SURVEY_RESPONSE_HEADERS = ("Response", "Open-Ended Response")
UNIT_CELL_PATTERN = re.compile(r"-+|[(\[](?:\D*|.*[^\W\d].*)[)\]]")


class TextRecord(NamedTuple):
    """A record of a text file, or a row of a sheet."""

    line_number: int
    cells: Sequence[str]

    @property
    def non_empty_cells(self) -> list[str]:
        """The stripped cells that contain more than padding."""
        return [cell.strip() for cell in self.cells if cell.strip(PADDING_CHARACTERS)]


def detect_header(records: list[TextRecord]) -> TextRecord:
    """Return the first record that spans the table, unless it only groups or describes the column names below it."""
    width_counts = Counter(len(record.cells) for record in records if len(record.cells) > 1)
    if width_counts.total() < len(records) / 4:
        return records[0]  # The table has a single column.
    modal_width = max(width_counts, key=lambda width: (width_counts[width], width))
    rows = [record.cells for record in records if len(record.cells) == modal_width]
    used_indices = [
        index for index in range(modal_width) if any(cells[index].strip(PADDING_CHARACTERS) for cells in rows)
    ]

    def is_full_width(record: TextRecord) -> bool:
        # The first name is often empty, because pandas and R write row names in that column.
        cells = record.cells
        return all(index < len(cells) and cells[index].strip(PADDING_CHARACTERS) for index in used_indices[1:])

    candidates = [
        record for record in records if is_full_width(record) or len(record.non_empty_cells) > len(used_indices) / 2
    ]
    candidates = candidates or records
    if len(used_indices) == 2 and not _is_header_above_numbers(candidates[0], candidates[1:]):
        # Metadata such as "Exported by, Ana" spans a two-column table too, and only an empty line separates it.
        for index, (previous, record) in enumerate(pairwise(candidates[:MAX_PREAMBLE_RECORDS]), 1):
            follows_empty_line = record.line_number > previous.line_number + 1
            if follows_empty_line and _is_header_above_numbers(record, candidates[index + 1 :]):
                return record

    index = next((index for index, record in enumerate(candidates) if is_full_width(record)), 0)
    record = candidates[index]
    follows_empty_line = record.line_number > candidates[index - 1].line_number + 1
    if (follows_empty_line and _has_unique_names(record)) or _is_header_above_numbers(record, candidates[index + 1 :]):
        return record
    return candidates[0]


def is_header_ambiguous(
    header: TextRecord, title: TextRecord, records_below: list[TextRecord], separator: str | None
) -> bool:
    """Return whether `title`, the record above `header`, could be the real header under another separator."""
    if header.line_number > title.line_number + 1:
        return False
    title_text = "".join(title.cells)
    header_text = "".join(header.cells)
    if any(0 < title_text.count(candidate) <= header_text.count(candidate) for candidate in ",;\t|"):
        return True
    # One column of "Smith, J" or "Paris, Texas, USA" is indistinguishable from a narrow table under a title.
    could_be_one_column = separator == "," and len(title.cells) == 1 and len(header.cells) <= 3
    if could_be_one_column and not _is_header_above_numbers(header, records_below):
        return True
    return all(parse_number(cell) is not None for cell in header.non_empty_cells)


def has_units_row(records_below: list[TextRecord]) -> bool:
    """Return whether the first record below the header has only dashes and units such as (kg), above numbers."""
    if len(records_below) < 2:
        return False
    units_record, data_record = records_below[:2]
    if len(units_record.cells) < 2 or not all(map(UNIT_CELL_PATTERN.fullmatch, units_record.non_empty_cells)):
        return False
    unit_cell_pairs = zip(units_record.cells, data_record.cells, strict=False)
    return any(unit.strip() and parse_number(cell) is not None for unit, cell in unit_cell_pairs)


def merge_header_rows(upper: TextRecord, lower: TextRecord, records_below: list[TextRecord]) -> list[str] | None:
    """Return one name per column if the two records form a two-level header, else None.

    In such a header, `upper` has group names such as Before and After, and the names in `lower` are repeated or empty.
    """
    is_aligned = lower.line_number == upper.line_number + 1 and len(upper.cells) == len(lower.cells)
    if not is_aligned or len(upper.non_empty_cells) < 2:
        return None
    upper_names = [cell.strip() for cell in upper.cells]
    lower_names = ["" if cell.strip() in SURVEY_RESPONSE_HEADERS else cell.strip() for cell in lower.cells]
    if any(_is_data_cell(name) for name in lower_names if name):
        return None
    lower_counts = Counter(lower_names)
    has_groups = any(
        lower_name and upper_name in ("", left_name)
        for (left_name, upper_name), lower_name in zip(pairwise(upper_names), lower_names[1:], strict=True)
    )
    is_lower_insufficient = any(
        lower_counts[lower_name] > 1 if lower_name else upper_name
        for upper_name, lower_name in zip(upper_names, lower_names, strict=True)
    )
    is_survey = not lower_names[0] and any(cell.strip() in SURVEY_RESPONSE_HEADERS for cell in lower.cells)
    if not (is_survey or (has_groups and is_lower_insufficient and _has_numeric_column(records_below))):
        return None

    group_names: Iterable[str] = accumulate(upper_names, lambda left_name, upper_name: upper_name or left_name)
    merged_names = []
    for group_name, upper_name, lower_name in zip(group_names, upper_names, lower_names, strict=True):
        if lower_name and lower_counts[lower_name] > 1:
            merged_names.append(f"{group_name} {lower_name}".strip())
        else:
            merged_names.append(lower_name or upper_name)
    return merged_names


def _is_data_cell(cell: str) -> bool:
    """Return whether `cell` is a number or a missing token, and so is unlikely to be a column name."""
    return cell in NUMERIC_MISSING_TOKENS or parse_number(cell) is not None


def _has_unique_names(record: TextRecord) -> bool:
    cells = record.non_empty_cells
    return len(set(cells)) == len(cells) and not any(map(_is_data_cell, cells))


def _is_header_above_numbers(record: TextRecord, records_below: list[TextRecord]) -> bool:
    """Return whether `record` has only unique names, and a numeric column follows it."""
    return _has_unique_names(record) and _has_numeric_column(records_below)


def _has_numeric_column(records: list[TextRecord]) -> bool:
    sample_rows = [record.cells for record in records[:NUMERIC_COLUMN_SAMPLE_SIZE]]
    for column_cells in zip(*sample_rows, strict=False):
        non_missing_cells = [cell for cell in column_cells if cell.strip() not in NUMERIC_MISSING_TOKENS]
        if non_missing_cells and all(parse_number(cell) is not None for cell in non_missing_cells):
            return True
    return False
