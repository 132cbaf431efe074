"""Detecting the separator of a delimited text file, and splitting its lines into records."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from foldwise.config.read_config import ReadOptions
from foldwise.io.limits import MAX_CELL_LENGTH, MAX_COLUMNS, check_column_count
from foldwise.io.readers.aligned_columns import AlignedLayout, detect_aligned_layout, has_space_separated_numbers
from foldwise.io.readers.header_detection import TextRecord
from foldwise.io.readers.text_chunks import TextChunk
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param

SEPARATOR_SAMPLE_LINE_COUNT = 60
MAX_SAMPLE_BYTES = 100_000
MAX_ALIGNED_LINE_LENGTH = 5000  # Longer lines are not meant to be read on a screen.
QUOTED_CELL_PATTERN = re.compile(r'"[^"]*"')
SEPARATORS = (b"\t", b";", b"|", b",")  # Ties go to the earlier separator, which is rarer inside cells.
INNER_COMMA_PATTERN = re.compile(rb"(?<=\d),(?=\d)|, ")
# Excel's "sep=;" line, after an optional byte-order mark.
SEPARATOR_HINT_PATTERN = re.compile(rb'(?:\xef\xbb\xbf)?"?sep=([ -~\t])"?[,;\t]*\r?\n')


@dataclass(frozen=True)
class DelimitedFile:
    """One chunk of a text file, with the separator and the quote character of the file."""

    name: str
    chunk: TextChunk
    separator: str
    quote: str
    layout: AlignedLayout | None = None  # If the columns are aligned by spaces.

    def iter_records(self) -> Iterator[TextRecord]:
        """Yield the records of the chunk, each with the number of its first line in the file."""
        if self.layout:
            for line_number, line in enumerate(self.iter_lines(), self.chunk.first_line):
                yield TextRecord(line_number, self.layout.split_line(line))
            return
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
        reader = csv.reader(
            self.iter_lines(),
            delimiter=self.separator,
            quotechar=self.quote or None,
            skipinitialspace=True,
            strict=True,
        )
        line_number = self.chunk.first_line
        try:
            for cells in reader:
                yield TextRecord(line_number, cells)
                line_number = reader.line_num + self.chunk.first_line
        except csv.Error as error:
            cause = "a quoted cell does not end where it should"
            if "limit" in str(error):  # The csv module has one exception type for all errors.
                cause = f"a cell is longer than {MAX_CELL_LENGTH:,} characters, or {cause}"
            raise InputError(
                t"{self.name}, line {line_number}: {cause}. "
                t"Correct the line, or use {Param('quote', '')} if quote characters are literal text in this file."
            ) from None

    def iter_lines(self) -> Iterator[str]:
        """Yield the lines of the chunk, without the padding that the csv module would reject."""
        with io.TextIOWrapper(self.chunk.open(), "utf-8-sig") as file:
            for line_number, line in enumerate(file, self.chunk.first_line):
                if "\0" in line:
                    raise InputError(
                        t"{self.name}, line {line_number}: a null byte, so this is not a CSV file or any other "
                        t"supported format. If it is text, specify its {Param('encoding')}."
                    )
                if len(line) > MAX_COLUMNS:
                    self._check_line_width(line)
                yield self._strip_padding(line)

    def _check_line_width(self, line: str) -> None:
        """Check the column limit before a long line is split."""
        if self.separator == " ":
            return
        # In a line with quoted cells, only a separator that follows a quote is certain to end a cell.
        cell_terminator = self.quote + self.separator if self.quote in line else self.separator
        check_column_count(self.name, 1 + line.count(cell_terminator))

    def _strip_padding(self, line: str) -> str:
        if self.layout:
            return line
        if self.separator == " ":
            return line.strip(" \n") + "\n"
        if self.quote and self.quote + " " in line:
            quote = re.escape(self.quote)
            quoted_cell_pattern = f"{quote}(?:[^{quote}]|{quote}{quote})*+{quote}"
            return re.sub(f"({quoted_cell_pattern})(?: +(?={re.escape(self.separator)}|$))?", r"\1", line)
        return line


def open_delimited_file(file_name: str, first_chunk: TextChunk, options: ReadOptions) -> DelimitedFile:
    """Return the first chunk of a file with its separator: from `options`, else from a hint line, else detected."""
    separator = options.separator
    with first_chunk.open() as file:
        hint_match = SEPARATOR_HINT_PATTERN.match(file.readline(MAX_SAMPLE_BYTES))
        if hint_match:
            separator = separator or hint_match[1].decode()
            # An empty line replaces the hint, which preserves the line numbers.
            first_chunk = replace(first_chunk, path_or_bytes=b"\n" + file.read())
        file.seek(0)
        table_lines = islice(file, max(0, (options.header or 0) - 1), options.last_line)
        sample_lines = list(islice(filter(bytes.strip, table_lines), SEPARATOR_SAMPLE_LINE_COUNT))
    if any(line.lower().startswith((b"@relation", b"@attribute")) for line in sample_lines):
        raise InputError(f"Cannot read ARFF files such as {file_name}. Save it as CSV.")
    is_detected = separator is None
    separator = separator or detect_separator(sample_lines, options.quote)
    layout = None
    # Aligned numbers may have thousands separators or decimal commas, which are as regular as a comma separator.
    if separator == " " or (is_detected and separator in (None, ",")):
        separator, layout = _detect_space_separation(sample_lines, separator, options.quote)
    return DelimitedFile(file_name, first_chunk, separator=separator or ",", quote=options.quote, layout=layout)


def _detect_space_separation(
    sample_lines: list[bytes], separator: str | None, quote: str
) -> tuple[str | None, AlignedLayout | None]:
    """Return " " and the layout, if any, of a table whose cells spaces separate. Otherwise return `separator`."""
    if separator == "," and not any(b"  " in line for line in sample_lines):
        return separator, None
    lines = [line.decode("utf-8-sig", "replace").rstrip() for line in sample_lines]
    has_quoted_cells = bool(quote) and any(f" {quote}" in f" {line}" for line in lines)
    is_aligned_possible = not has_quoted_cells and max(map(len, lines), default=0) <= MAX_ALIGNED_LINE_LENGTH
    if is_aligned_possible and (layout := detect_aligned_layout(lines, separator)):
        return " ", layout
    if separator is None and has_space_separated_numbers([QUOTED_CELL_PATTERN.sub("x", line) for line in lines]):
        return " ", None
    return separator, None


def detect_separator(lines: list[bytes], quote: str) -> str | None:
    """Return the separator that splits the most lines into the same number of cells, or None if there is none.

    Titles and footnotes are a minority of the lines, so they do not affect the result.
    """
    content = b"\n".join(line.rstrip(b"\r\n") for line in lines)
    if quote:
        # Replace each quoted cell with a null byte, to hide the separators inside it.
        quoted_cell_pattern = rb"(?<![^,;|\s])%(quote)b(?:[^%(quote)b]|%(quote)b%(quote)b)*+%(quote)b(?![^,;|\s])"
        content = re.sub(quoted_cell_pattern % {b"quote": re.escape(quote.encode())}, b"\0", content)
    lines = content.split(b"\n")
    if re.fullmatch(rb"\0( \0)+", lines[0]):  # Quoted names separated by spaces, as R's write.table writes them.
        return " "
    # The commas in 1,5 and "mass, kg" can be as regular as the real separators, so they do not break ties.
    tie_break_content = INNER_COMMA_PATTERN.sub(b".", content[:MAX_SAMPLE_BYTES])

    def count_consistent_lines(separator: bytes) -> int:
        lines_per_count = Counter(line.count(separator) for line in lines if separator in line)
        is_in_third_of_lines = 3 * lines_per_count.total() >= len(lines)
        return max(lines_per_count.values()) if is_in_third_of_lines else 0

    best_separator = max(
        SEPARATORS, key=lambda separator: (count_consistent_lines(separator), tie_break_content.count(separator))
    )
    return best_separator.decode() if count_consistent_lines(best_separator) else None
