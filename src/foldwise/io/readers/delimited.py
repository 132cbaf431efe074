"""Reader for CSV and other delimited text files.

polars parses every file. It pads short rows silently and does not track line numbers, so an irregular file is first
split into records with the csv module, and polars then parses only the data records.
"""

import csv
import io
import math
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import polars as pl

from foldwise.io.limits import MAX_CELL_LENGTH, WIDE_TABLE_COLUMN_COUNT
from foldwise.io.parsing.numbers import THOUSANDS_GROUP_PATTERN
from foldwise.io.raw_table import RawTable
from foldwise.io.readers.decoding import detect_encoding
from foldwise.io.readers.dialect import DelimitedFile, open_delimited_file
from foldwise.io.readers.header_detection import PADDING_CHARACTERS, TextRecord
from foldwise.io.readers.table_region import HEADER_SEARCH_RECORD_COUNT, TableRegion
from foldwise.io.readers.text_chunks import check_file_size, iter_text_chunks
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Message, Param

WIDE_HEADER_SEARCH_RECORD_COUNT = 20  # The csv module splits these records, which is slow in a very wide table.
# These patterns match the cells of a column, each followed by a newline.
INTEGER_COLUMN_PATTERN = re.compile(r"(?:(?:-?0|-?[1-9][0-9]{0,17})?\n)*+")
FLOAT_COLUMN_PATTERN = re.compile(r"(?:(?:(?!0[0-9])-?[0-9]*\.?[0-9]+(?:[eE][+-]?[0-9]+)?)?\n)*+")
AMBIGUOUS_THOUSANDS_PATTERN = re.compile(rf"(?:(?:{THOUSANDS_GROUP_PATTERN}|-?[0-9]*)\n)*+")


class InferredDtype(NamedTuple):
    """The dtype that is inferred from the first cells of a column."""

    dtype: type[pl.DataType]
    # If the first cells have a fixed width, a smaller number may be a code whose leading zeros were lost in parsing.
    min_value: int = 0

    def accepts_values(self, series: pl.Series) -> bool:
        """Return whether the parsed column is consistent with its first cells."""
        return not self.min_value or not (series < self.min_value).any()


def read_delimited(
    path: Path, region: TableRegion, is_string_column: Callable[[str], bool], chunk_cell_count: float
) -> Iterator[RawTable]:
    """Yield the table in a text file in chunks. The first chunk determines the separator, header and dtypes."""
    if chunk_cell_count == math.inf:
        check_file_size(path)
    encoding = region.options.encoding or detect_encoding(path)
    if not region.options.encoding and not encoding.lower().startswith("utf"):
        region.notes.append(
            Message(t"The text was read as {encoding}. If characters look wrong, specify {Param('encoding')}.")
        )
    try:
        "".encode(encoding)
    except LookupError:
        raise InputError(
            t'There is no encoding "{encoding}". Set {Param("encoding")} to a name such as cp1250.'
        ) from None
    try:
        yield from _iter_parsed_chunks(path, encoding, region, is_string_column, chunk_cell_count)
    except UnicodeError as error:
        raise InputError(
            t"{path.name} is not a CSV file in {encoding} ({error}). "
            t"If it is text, specify its {Param('encoding')}, such as cp1252, or save it as UTF-8."
        ) from None


def _iter_parsed_chunks(
    path: Path, encoding: str, region: TableRegion, is_string_column: Callable[[str], bool], chunk_cell_count: float
) -> Iterator[RawTable]:
    options = region.options
    chunks = iter_text_chunks(path, encoding, options.quote, chunk_cell_count)
    file = open_delimited_file(path.name, next(chunks), options)
    leading_records = _read_leading_records(file, region)
    region.find_header(leading_records, file.separator, starts_with_quote=next(file.iter_lines(), "").startswith('"'))
    data_records = [record for record in leading_records if record.line_number > region.header_end_line]
    if options.decimal == ",":
        dtypes = [InferredDtype(pl.String)] * len(region.header.cells)
    else:
        dtypes = _infer_dtypes(region.header.cells, data_records, is_string_column)

    for chunk in chain([file.chunk], chunks):
        file = replace(file, chunk=chunk)
        region.has_more_chunks = chunk.has_more_chunks
        first_data_line = max(chunk.first_line, data_records[0].line_number) if data_records else None
        raw_table = _parse_chunk(file, region, first_data_line, dtypes)
        raw_table.effective_options |= {"separator": file.separator, "encoding": encoding}
        yield raw_table
        if chunk.first_line > (options.last_line or math.inf):
            return


def _read_leading_records(file: DelimitedFile, region: TableRegion) -> list[TextRecord]:
    """Return the records from which the header and the dtypes are inferred."""
    records = region.filter_records(file.iter_records())
    leading_records = list(islice(records, WIDE_HEADER_SEARCH_RECORD_COUNT))
    if all(len(record.cells) <= 2 * WIDE_TABLE_COLUMN_COUNT for record in leading_records):
        leading_records += islice(records, HEADER_SEARCH_RECORD_COUNT - len(leading_records))
    return leading_records


def _infer_dtypes(
    header: Sequence[str], records: list[TextRecord], is_string_column: Callable[[str], bool]
) -> list[InferredDtype]:
    """Infer numeric dtypes for columns that start with unformatted numbers, which polars parses fastest."""
    complete_rows = [record.cells for record in records if len(record.cells) == len(header)]
    dtypes = []
    for name, *cells in zip(header, *complete_rows, strict=True):
        # An empty or duplicate name is changed later, so `is_string_column` may refer to it by another name.
        if not name.strip() or is_string_column(name) or is_string_column(f"{name.strip()}_2"):
            dtypes.append(InferredDtype(pl.String))
        else:
            dtypes.append(_infer_dtype(cells))
    return dtypes


def _infer_dtype(cells: list[str]) -> InferredDtype:
    column_text = "\n".join(cells) + "\n"
    if not column_text.strip():
        return InferredDtype(pl.String)
    if INTEGER_COLUMN_PATTERN.fullmatch(column_text):
        widths = {len(cell) for cell in cells if cell}
        is_fixed_width = len(widths) == 1 and 1 not in widths
        return InferredDtype(pl.Int64, min_value=10 ** (min(widths) - 1) if is_fixed_width else 0)
    if FLOAT_COLUMN_PATTERN.fullmatch(column_text) and not AMBIGUOUS_THOUSANDS_PATTERN.fullmatch(column_text):
        return InferredDtype(pl.Float64)
    return InferredDtype(pl.String)


def _parse_chunk(
    file: DelimitedFile, region: TableRegion, first_data_line: int | None, dtypes: list[InferredDtype]
) -> RawTable:
    frame = None
    line_numbers: Sequence[int] = ()
    if first_data_line is not None:
        frame = _parse_if_regular(file, region, first_data_line - file.chunk.first_line, dtypes)
    if frame is None:
        frame, line_numbers = _parse_record_by_record(file, region, dtypes)
    raw_table = region.build_raw_table(frame)

    def locate_row(row_index: int) -> str:
        if line_numbers:
            return f"line {line_numbers[row_index]}"
        # The line numbers of a regular chunk are computed only when an error needs one.
        data_records = (record for record in file.iter_records() if record.line_number > region.header_end_line)
        return f"line {next(islice(data_records, row_index, None)).line_number}"

    if raw_table.frame.width == 1 and region.options.separator is None and " " in raw_table.frame.columns[0]:
        raw_table.notes.append(
            Message(t"Only one column was found. If spaces separate the cells, use {Param('separator', 'space')}.")
        )
    return replace(raw_table, row_locator=locate_row, separator=file.separator)


def _parse_with_polars(
    source: Path | bytes, dtypes: list[InferredDtype], *, separator: str, quote: str, skip_lines: int
) -> pl.DataFrame:
    """Parse CSV text without a header. A column that does not match its inferred dtype is returned as strings."""
    read_csv = partial(
        pl.read_csv,
        source,
        has_header=False,
        separator=separator,
        quote_char=quote or None,
        skip_lines=skip_lines,
        glob=False,
    )
    schema = pl.Schema({f"column_{index}": inferred.dtype for index, inferred in enumerate(dtypes)})
    with suppress(pl.exceptions.ComputeError):
        frame = read_csv(schema=schema, raise_if_empty=False)
        if all(map(InferredDtype.accepts_values, dtypes, frame, strict=True)):
            # polars splits every column after each few megabytes of text, which fragments a wide table.
            return frame.rechunk() if frame.width > WIDE_TABLE_COLUMN_COUNT else frame
    # Some column has a later cell that is not an unformatted number. The other columns still get their dtypes.
    string_frame = read_csv(schema=dict.fromkeys(schema, pl.String))
    columns = []
    for inferred, strings, converted in zip(dtypes, string_frame, string_frame.cast(schema, strict=False), strict=True):
        is_lossless = inferred.accepts_values(converted) and converted.count() == strings.count()
        columns.append(converted if is_lossless else strings)
    return pl.DataFrame(columns)


def _parse_if_regular(
    file: DelimitedFile, region: TableRegion, skip_lines: int, dtypes: list[InferredDtype]
) -> pl.DataFrame | None:
    """Parse the chunk directly, or return None unless every line after `skip_lines` is a complete data row."""
    if region.options.skip_line or region.options.last_line or file.separator == " " or len(dtypes) == 1:
        return None
    try:
        frame = _parse_with_polars(
            file.chunk.path_or_bytes, dtypes, separator=file.separator, quote=file.quote, skip_lines=skip_lines
        )
    except pl.exceptions.PolarsError:
        return None
    string_columns = [cells for cells in frame if cells.dtype == pl.String]
    has_padded_quotes = file.quote and any(cells.str.starts_with(" " + file.quote).any() for cells in string_columns)
    if has_padded_quotes or any((cells.str.len_bytes() > MAX_CELL_LENGTH).any() for cells in string_columns):
        return None
    if frame.to_series(-1).has_nulls():
        # The nulls may be padding for short rows, in which case the text has too few separators.
        quoted_count = sum(cells.str.count_matches(file.separator, literal=True).sum() for cells in string_columns)
        separator_count = file.chunk.count_occurrences(file.separator, skip_lines) - quoted_count
        if separator_count != frame.height * (frame.width - 1):
            return None
    return None if _has_possible_non_data_rows(frame, region.header.cells) else frame


def _has_possible_non_data_rows(frame: pl.DataFrame, header: Sequence[str]) -> bool:
    """Return whether some row could be empty, a footnote or a repeated header, ignoring its first cell."""
    is_candidate = pl.repeat(True, frame.height, eager=True)
    named_columns = list(zip(header, frame, strict=True))[1:]
    # Numeric columns are tested first, because that is faster and usually rules out every row.
    for name, cells in sorted(named_columns, key=lambda named_column: named_column[1].dtype == pl.String):
        is_empty_or_name = cells.is_null()
        if cells.dtype == pl.String:
            is_empty_or_name |= cells.str.strip_chars(PADDING_CHARACTERS).is_in(["", name.strip(PADDING_CHARACTERS)])
        is_candidate &= is_empty_or_name
        if not is_candidate.any():
            return False
    return True


def _parse_record_by_record(
    file: DelimitedFile, region: TableRegion, dtypes: list[InferredDtype]
) -> tuple[pl.DataFrame, Sequence[int]]:
    """Return the data records that `region` selects from the chunk, and the line number of each."""
    line_numbers = array("q")
    buffer = io.BytesIO()
    with io.TextIOWrapper(buffer, "utf-8", newline="") as text_stream:
        writer = csv.writer(text_stream, lineterminator="\n")
        for record in region.iter_data_records(region.filter_records(file.iter_records())):
            writer.writerow(record.cells)
            line_numbers.append(record.line_number)
        text_stream.flush()
        return _parse_with_polars(buffer.getvalue(), dtypes, separator=",", quote='"', skip_lines=0), line_numbers
