"""Locating the table in a text file or a sheet, by skipping titles, footnotes, and empty rows and columns."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile, takewhile

import polars as pl

from foldwise.config.read_config import ReadOptions
from foldwise.io import column_names, formula_escaping
from foldwise.io.limits import check_column_count
from foldwise.io.parsing.numbers import parse_number
from foldwise.io.raw_table import RawTable
from foldwise.io.readers.header_detection import (
    PADDING_CHARACTERS,
    TextRecord,
    detect_header,
    has_units_row,
    is_header_ambiguous,
    merge_header_rows,
)
from foldwise.utils.exceptions import InputError
from foldwise.utils.formatting import pluralize
from foldwise.utils.messages import Message, Param

HEADER_SEARCH_RECORD_COUNT = 100
MAX_FOOTNOTES = 10
PROSE_PATTERN = re.compile(r"\S+ \S+ \S")
FOOTNOTE_PATTERN = re.compile(r"(?i)(sources?|notes?): |```|# ")
TOTAL_ROW_PATTERN = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
EMPTY_RECORD = TextRecord(0, ())


@dataclass
class TableRegion:
    """The header and the data records of one text file or sheet. Call `find_header` before reading the data."""

    source_name: str
    record_noun: str  # "line" for a text file, "row" for a sheet.
    options: ReadOptions
    keep_empty_rows: bool
    notes: list[str] = field(default_factory=list)
    header: TextRecord = EMPTY_RECORD
    header_end_line: int = 0  # The last line before the data records.
    has_more_chunks: bool = False  # If true, the current chunk has no footnotes or total row.
    skipped_count: int = 0  # The number of empty records that were skipped.
    aliases: Sequence[str] = ()  # If two header rows were merged, the names in the one that was detected first.

    def filter_records(self, records: Iterable[TextRecord]) -> Iterator[TextRecord]:
        """Return the records that the options `header`, `last_line` and `skip_line` do not exclude."""
        first_line = self.options.header or 0
        last_line = self.options.last_line or math.inf
        return (
            record
            for record in takewhile(lambda record: record.line_number <= last_line, records)
            if record.line_number >= first_line and record.line_number not in self.options.skip_line
        )

    def find_header(
        self, leading_records: Sequence[TextRecord], separator: str | None = None, starts_with_quote: bool = False
    ) -> None:
        """Set `header` and `header_end_line` from the first records of the source."""
        records = [record for record in leading_records if record.non_empty_cells]
        if not records:
            raise InputError(
                f"There is no table in {self.source_name}: the {self.record_noun}s to be read are empty. Check it."
            )
        if self.options.header is None:
            self._infer_header(records, separator)
        elif self.options.header:
            self.header = records[0]
        else:
            self.header = TextRecord(0, column_names.make_positional_names(len(records[0].cells)))
        self.header_end_line = max(self.header_end_line, self.header.line_number)
        check_column_count(self.source_name, len(self.header.cells))

        if self._has_row_names(records):
            # R quotes its column names. Without quotes, the missing name could equally be the last one.
            if not starts_with_quote:
                raise InputError(
                    t"{self.source_name}, line {self.header.line_number}: each row has one cell more than there are "
                    t"names. If the first cells are row names, as R writes them, add a name for them. "
                    t"Otherwise check {Param('separator')}."
                )
            self.header = TextRecord(self.header.line_number, ["row_names", *self.header.cells])

    def iter_data_records(self, records: Iterable[TextRecord]) -> Iterator[TextRecord]:
        """Yield the data records, each with as many cells as the header."""
        width = len(self.header.cells)
        max_sparse_cells = _get_max_sparse_cells(width)
        header_names = [cell.strip() for cell in self.header.cells]
        pending_records: list[TextRecord] = []  # Sparse records, which may be footnotes unless more data follows.
        empty_records: list[TextRecord] = []
        last_data_line = self.header_end_line
        for record in dropwhile(lambda record: record.line_number <= self.header_end_line, records):
            cells = record.cells
            if not pending_records and len(cells) == width > 1 and _is_dense_row(cells, header_names, max_sparse_cells):
                last_data_line = record.line_number
                yield record
            elif len(record.non_empty_cells) <= max_sparse_cells:
                if record.non_empty_cells or width == 1 or (self.keep_empty_rows and len(cells) > 1):
                    pending_records.append(record)
                else:
                    empty_records.append(record)
            elif width > 1 and [cell.strip() for cell in cells] == header_names:
                yield from self._remove_footnotes(pending_records, last_data_line, "between two tables")
                self._add_skipped_note([record], "that repeats the column names")
                pending_records = []
            else:
                yield from map(self._resize_record, (*pending_records, record))
                pending_records = []
                last_data_line = record.line_number

        while pending_records and not self.has_more_chunks and self._is_trailing_empty_record(pending_records[-1]):
            empty_records.append(pending_records.pop())
        is_table_end_inferred = not self.has_more_chunks and self.options.last_line is None
        if is_table_end_inferred and width != 1 and last_data_line != self.header_end_line:
            yield from self._remove_footnotes(pending_records, last_data_line, "below the table")
        else:
            yield from map(self._resize_record, pending_records)
        # Empty lines at the end of the file are not reported.
        self.skipped_count += sum(
            self.has_more_chunks or record.line_number < last_data_line or len(record.cells) > 1
            for record in empty_records
        )

    def build_raw_table(self, frame: pl.DataFrame) -> RawTable:
        """Name the columns of the parsed data records, and drop a total row and any unnamed, empty column."""
        if self.skipped_count and not self.has_more_chunks:
            self.notes.append(f"Skipped {pluralize(self.skipped_count, f'empty {self.record_noun}')}.")
        raw_header = []
        columns = []
        for name, cells in zip(self.header.cells, frame, strict=True):
            if name.strip(PADDING_CHARACTERS) or _has_non_empty_cells(cells):
                raw_header.append(formula_escaping.unescape_cell(name))
                columns.append(formula_escaping.unescape_formulas(cells))
        names = column_names.deduplicate_names([column_names.normalize_text(name) for name in raw_header], self.notes)
        frame = pl.DataFrame([cells.alias(name) for name, cells in zip(names, columns, strict=True)])
        if self.options.last_line is None and not self.has_more_chunks and _has_total_row(frame):
            frame = frame.head(-1)
            self.notes.append(
                Message(
                    t"Skipped the total on the last {self.record_noun}. "
                    t"If it is data, set {Param('last_line')} to its number."
                )
            )
        return RawTable(
            self.source_name,
            frame,
            self.notes,
            has_native_types=False,
            raw_header=raw_header,
            aliases=self._map_aliases(frame),
            effective_options={"header": self.header.line_number} if self.header.line_number else {},
        )

    def _map_aliases(self, frame: pl.DataFrame) -> dict[str, str]:
        """Map each name in `aliases` to the merged name of its column in `frame`."""
        unique_aliases = column_names.deduplicate_names(self.aliases, notes=[])
        merged_names = map(column_names.normalize_text, self.header.cells)
        return {alias: name for alias, name in zip(unique_aliases, merged_names, strict=False) if name in frame.schema}

    def _has_row_names(self, records: Sequence[TextRecord]) -> bool:
        """Return whether every data record has one cell more than the header, and a unique first cell."""
        rows = [record.cells for record in records if record.line_number > self.header_end_line]
        row_names = {cells[0] for cells in rows if len(cells) == len(self.header.cells) + 1}
        # An extra cell that is always empty comes from a trailing separator.
        return len(row_names) == len(rows) > 1 and any(cells[-1].strip(PADDING_CHARACTERS) for cells in rows)

    def _infer_header(self, records: list[TextRecord], separator: str | None) -> None:
        self.header = detect_header(records)
        header_index = records.index(self.header)
        upper_index = self._merge_two_level_header(records, header_index)
        if upper_index is None:
            records_above = records[:header_index]
            records_below = records[header_index + 1 :]
        else:
            records_above = records[:upper_index]
            records_below = []

        if len(records_below) > 1 and records_below[1].cells[0].startswith('{"ImportId"'):
            self.header_end_line = records_below[1].line_number
            self._add_skipped_note(records_below[:2], "with the questions of a Qualtrics survey")
        if records_above and upper_index is None:
            self._check_header_unambiguous(records_above[-1], records_below, separator)
        self._add_skipped_note(records_above, "above the column names")
        if has_units_row(records_below):
            self.header_end_line = records_below[0].line_number
            self.notes.append(
                Message(
                    t"Skipped the units on {self.record_noun} {self.header_end_line}. "
                    t"If they are data, specify {Param('header')}."
                )
            )
        numeric_name_count = sum(parse_number(cell) is not None for cell in self.header.cells)
        if numeric_name_count > len(self.header.cells) / 2:
            self.notes.append(
                Message(
                    t"The numbers on {self.record_noun} {self.header.line_number} were read as column names. "
                    t"If they are data, use {Param('header', 0)}."
                )
            )

    def _merge_two_level_header(self, records: list[TextRecord], header_index: int) -> int | None:
        """Merge `header` with the record above or below it if possible, and return the index of the upper one."""
        for upper_index in range(max(0, header_index - 1), min(header_index + 1, len(records) - 1)):
            upper, lower, *records_below = records[upper_index:]
            merged_names = merge_header_rows(upper, lower, records_below)
            if merged_names:
                self.aliases = [column_names.normalize_text(cell) for cell in self.header.cells]
                self.header = TextRecord(upper.line_number, merged_names)
                self.header_end_line = lower.line_number
                self.notes.append(
                    f"The names on {self.record_noun}s {upper.line_number} and {lower.line_number} were joined."
                )
                return upper_index
        return None

    def _check_header_unambiguous(
        self, title: TextRecord, records_below: list[TextRecord], separator: str | None
    ) -> None:
        if not is_header_ambiguous(self.header, title, records_below, separator):
            return
        hint = t"Specify which with {Param('header')}"
        if separator == ",":
            hint += t". For one column, add {Param('separator', 'tab')}"
        elif separator:
            hint += t", and check {Param('separator')}"
        raise InputError(
            t"{self.source_name}: the column names could be on {self.record_noun} {title.line_number} "
            t"or {self.header.line_number}. {hint}."
        )

    def _is_trailing_empty_record(self, record: TextRecord) -> bool:
        """Return whether a record at the end of the table is not a row. In a single column, "" is a missing value."""
        return not (record.cells if len(self.header.cells) == 1 else record.non_empty_cells)

    def _remove_footnotes(
        self, sparse_records: list[TextRecord], last_data_line: int, location: str
    ) -> Iterator[TextRecord]:
        """Return the sparse records at the end of a table, without the trailing ones that are footnotes."""
        # Footnotes can only start after the last record that contains a number.
        start_index = len(sparse_records)
        while start_index and not _contains_number(sparse_records[start_index - 1]):
            start_index -= 1
        previous_line = sparse_records[start_index - 1].line_number if start_index else last_data_line
        text_records = [record for record in sparse_records[start_index:] if record.non_empty_cells]
        if self._are_footnotes(text_records, previous_line):
            self._add_skipped_note(text_records, location)
            sparse_records = sparse_records[:start_index]
        return map(self._resize_record, sparse_records)

    def _are_footnotes(self, text_records: list[TextRecord], previous_line: int) -> bool:
        if not 0 < len(text_records) <= MAX_FOOTNOTES:
            return False
        follows_empty_line = text_records[0].line_number > previous_line + 1
        if follows_empty_line or FOOTNOTE_PATTERN.match(text_records[0].non_empty_cells[0]):
            return True
        # In a table of up to three columns, a full-width record with one long cell is a row with missing values.
        irregular_records = [
            record for record in text_records if len(record.cells) < len(self.header.cells) or len(record.cells) > 3
        ]
        return any(PROSE_PATTERN.search(cell) for record in irregular_records for cell in record.non_empty_cells)

    def _resize_record(self, record: TextRecord) -> TextRecord:
        """Pad or truncate `record` to the width of the header, or raise InputError if that misaligns any data."""
        width = len(self.header.cells)
        cell_count = len(record.cells)
        if cell_count == width:
            return record
        unmatched_cells = record.cells[width:] if cell_count > width else self.header.cells[cell_count:]
        if not "".join(unmatched_cells).strip(PADDING_CHARACTERS) or not record.non_empty_cells:
            padding = [""] * (width - cell_count)
            return TextRecord(record.line_number, [*record.cells[:width], *padding])
        raise InputError(
            t"{self.source_name}, line {record.line_number}: {pluralize(cell_count, 'cell')}, "
            t"but {pluralize(width, 'column name')}. "
            t"Correct the line, or use {Param('skip_line', record.line_number)}. "
            t"If every line is like it, check {Param('separator')} and {Param('header')}."
        )

    def _add_skipped_note(self, records: Sequence[TextRecord], description: str) -> None:
        if not records:
            return
        if len(records) == 1:
            location = f"{self.record_noun} {records[0].line_number}"
        else:
            location = f"{self.record_noun}s {records[0].line_number} to {records[-1].line_number}"
        excerpt = column_names.quote_value(" ".join(records[0].non_empty_cells))
        self.notes.append(f"Skipped {location} {description}: {excerpt}.")


def _get_max_sparse_cells(width: int) -> int:
    """Return the largest number of non-empty cells with which a record could be a footnote."""
    if width == 1:
        return 0
    return 1 if width < 6 else 2


def _is_dense_row(cells: Sequence[str], header_names: list[str], max_sparse_cells: int) -> bool:
    """Return whether a record is certainly data. This is a fast test that most rows pass."""
    first_cell = cells[0].strip(PADDING_CHARACTERS)
    return (
        bool(first_cell and first_cell != header_names[0] and cells[1].strip(PADDING_CHARACTERS))
        and len(cells) - cells.count("") > max_sparse_cells
    )


def _contains_number(record: TextRecord) -> bool:
    return any(parse_number(cell) is not None for cell in record.non_empty_cells)


def _has_non_empty_cells(cells: pl.Series) -> bool:
    return bool((cells.cast(pl.String).str.strip_chars(PADDING_CHARACTERS) != "").any())


def _has_total_row(frame: pl.DataFrame) -> bool:
    """Return whether the last row starts with a label such as "Total" that no other row has."""
    if frame.height < 3 or frame.width < 2:
        return False
    label = frame[-1, 0]
    return bool(TOTAL_ROW_PATTERN.fullmatch(str(label).strip()) and (frame.to_series() == label).sum() == 1)
