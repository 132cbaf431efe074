"""Previews of a table: its first rows, parsed or as stored, and the distribution of each numeric or date column."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from foldwise.config.read_config import ReadOptions
from foldwise.io.database.location import is_database
from foldwise.io.loading import iter_raw_chunks
from foldwise.io.parsing.categories import cast_to_strings, count_values
from foldwise.io.readers.decoding import detect_encoding, open_decompressed
from foldwise.io.readers.dispatch import WORKBOOK_EXTENSIONS, detect_extension, is_text_format
from foldwise.io.readers.excel import read_grid
from foldwise.io.table import Table
from foldwise.utils.atomic_write import expand_path
from foldwise.utils.console import format_table

PREVIEW_ROW_COUNT = 20
MAX_CELL_LENGTH = 300
MAX_TEXT_LENGTH = 2**22  # Limit on the characters that are read from a text file.
CHUNK_CELL_COUNT = 2**16
HISTOGRAM_BIN_COUNT = 20


@dataclass(frozen=True)
class RowPreview:
    """The first rows of a table, as text. The field names are keys of the JSON output."""

    header: list[str]  # Empty for the lines of a text file or the cells of a sheet.
    rows: list[list[str | None]]

    def format_rows(self) -> str:
        """Return the rows as a text table, numbered from 1."""
        width = max(map(len, self.rows), default=0)
        cell_rows = [[str(number), *(cell or "" for cell in cells)] for number, cells in enumerate(self.rows, 1)]
        return format_table(["", *(self.header or [""] * width)], cell_rows).lstrip("\n")


def preview_parsed_rows(table: Table) -> RowPreview:
    """Return the first rows of `table`."""
    return RowPreview(list(table.columns), _format_first_rows(table.frame))


def preview_stored_rows(data: str, options: ReadOptions) -> RowPreview:
    """Return the first lines of a text file, or the first rows of any other source, without parsing their cells.

    For a text file or a sheet, the position of each row is the line number that the read options refer to.
    """
    if not is_database(data):
        path = expand_path(data)
        extension = detect_extension(path)
        if extension in WORKBOOK_EXTENSIONS:
            _, grid = read_grid(path, options.sheet, notes=[])
            return RowPreview([], _format_first_rows(grid))
        if is_text_format(extension):
            with open_decompressed(path, "rt", encoding=detect_encoding(path), errors="replace") as file:
                lines = file.read(MAX_TEXT_LENGTH).removesuffix("\n").split("\n")
            return RowPreview([], [[line[:MAX_CELL_LENGTH]] for line in lines[:PREVIEW_ROW_COUNT]])
    frame = next(iter_raw_chunks(data, options, lambda _: True, CHUNK_CELL_COUNT, keep_empty_rows=True)).frame
    return RowPreview(frame.columns, _format_first_rows(frame))


def compute_distribution(series: pl.Series) -> dict[str, Any]:
    """Return the `counts` by value of a number with few values, or else a `histogram` of equal bins over its range."""
    values = series.to_physical().drop_nulls()
    values = values.filter(values.is_finite())
    if series.dtype.is_numeric() and values.n_unique() <= HISTOGRAM_BIN_COUNT:
        value_counts = count_values(values).sort("value")
        return {"counts": dict(zip(cast_to_strings(value_counts["value"]), value_counts["count"], strict=True))}
    numbers = values.cast(pl.Float64).to_numpy() / 2  # Halving keeps the range of any finite numbers finite.
    if not len(numbers):
        return {"histogram": []}
    positions = (numbers - numbers.min()) / (np.ptp(numbers) or 1)
    counts, _ = np.histogram(positions, HISTOGRAM_BIN_COUNT, range=(0, 1))
    return {"histogram": counts.tolist()}


def _format_first_rows(frame: pl.DataFrame) -> list[list[str | None]]:
    columns = [cast_to_strings(series).to_list() for series in frame.head(PREVIEW_ROW_COUNT)]
    return [[cell and cell[:MAX_CELL_LENGTH] for cell in cells] for cells in zip(*columns, strict=True)]
