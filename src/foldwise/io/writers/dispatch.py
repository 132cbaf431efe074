"""Selection of the writer for a file, and the CSV and Parquet writers.

The functions write directly to `path`, which should be a temporary path from `AtomicFileWriter.stage_file`.
"""

import codecs
import io
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import polars as pl

from foldwise.config.read_config import ReadOptions
from foldwise.io import column_names, formula_escaping
from foldwise.io.loading import read_raw_table
from foldwise.io.parsing.categories import cast_to_strings
from foldwise.io.readers.dispatch import iter_file_chunks
from foldwise.io.writers.sav import write_sav
from foldwise.io.writers.workbook import write_workbook
from foldwise.utils.atomic_write import AtomicFileWriter, StrPath, expand_path
from foldwise.utils.exceptions import InputError

# A fold file cannot be a workbook, because extending it would discard the other sheets.
TABLE_EXTENSIONS = (".csv", ".tsv", ".parquet", ".sav")
TABLE_AND_WORKBOOK_EXTENSIONS = (*TABLE_EXTENSIONS, ".xlsx")
CANONICAL_NUMBER_PATTERN = r"^-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][+-][0-9]+)?$"
HEADER_CHUNK_CELL_COUNT = 1 << 16


def make_table_writer(
    path: StrPath, extensions: tuple[str, ...] = TABLE_EXTENSIONS, **writer_options: Any
) -> AtomicFileWriter:
    """Return an AtomicFileWriter for `path`, or raise InputError if its extension is not one of `extensions`."""
    output_path = expand_path(path)
    writer = AtomicFileWriter(output_path, **writer_options)
    if output_path.suffix.lower() not in extensions:
        raise InputError(
            f"Cannot infer the format in which to write {output_path}. "
            f"End its name with one of {', '.join(extensions)}."
        )
    return writer


def read_column_names(path: Path) -> list[str]:
    """Return the column names of a file, or an empty list if it cannot be read as a table."""
    try:
        return next(iter_file_chunks(path, ReadOptions(), lambda _: True, HEADER_CHUNK_CELL_COUNT)).frame.columns
    except InputError:
        return []


def write_table(frame: pl.DataFrame, path: Path) -> None:
    """Write `frame` in the format that the extension of `path` indicates."""
    write_chunks([frame], path)


def write_with_added_columns(data: Any, options: ReadOptions, added_columns: pl.DataFrame, path: Path) -> None:
    """Write the table in `data` with `added_columns` appended, and with its cells and codes unchanged."""
    raw_table = read_raw_table(data, options, is_string_column=lambda _: True)
    frame = raw_table.frame
    conflicts = column_names.match_names(added_columns.columns, frame.schema)
    if conflicts:
        name_list = column_names.format_values(conflicts.values())
        raise InputError(f"{raw_table.name} already has a column {name_list}. Rename that column.")
    if added_columns.height != frame.height:
        raise InputError(
            f"Cannot add {added_columns.height:,} values to the {frame.height:,} rows of {raw_table.name}."
        )
    if path.suffix.lower() in (".csv", ".tsv"):
        if raw_table.data_dictionary:
            # SPSS stores every number as a float, and displays 7 rather than 7.0.
            frame = pl.DataFrame([cast_to_strings(series) if series.dtype.is_float() else series for series in frame])
    elif not raw_table.has_native_types and not raw_table.is_database:
        frame = pl.DataFrame([_cast_to_numbers_if_lossless(cells) for cells in frame])
    write_chunks(
        [frame.hstack(added_columns)],
        path,
        header=[*(raw_table.raw_header or frame.columns), *added_columns.columns],
        # A spreadsheet in a locale with decimal commas expects semicolons.
        separator=";" if raw_table.separator == ";" else ",",
        data_dictionary=raw_table.data_dictionary,
    )


def write_chunks(
    chunks: Iterable[pl.DataFrame],
    path: Path,
    header: list[str] | None = None,
    separator: str = ",",
    data_dictionary: dict[str, Any] | None = None,
) -> None:
    """Write frames with the same columns to one file. Only .sav and .xlsx files need all of them in memory."""
    extension = path.suffix.lower()
    if extension == ".parquet":
        _write_parquet(chunks, path)
    elif extension == ".xlsx":
        write_workbook(chunks, path, header)
    elif extension == ".sav":
        write_sav(pl.concat(chunks, how="vertical_relaxed"), path, data_dictionary or {})
    else:
        _write_delimited(chunks, path, header, "\t" if extension == ".tsv" else separator)


def to_parquet_bytes(frame: pl.DataFrame) -> bytes:
    """Serialize `frame` as Parquet."""
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


def _write_parquet(chunks: Iterable[pl.DataFrame], path: Path) -> None:
    chunk_paths = []
    for chunk_index, chunk in enumerate(chunks):
        chunk_path = path.with_suffix(f".{chunk_index}")
        chunk_path.write_bytes(to_parquet_bytes(chunk))
        chunk_paths.append(chunk_path)
    if len(chunk_paths) == 1:
        chunk_paths[0].rename(path)
    else:
        # A column of a query has no dtype in a chunk in which it is null.
        scans = [pl.scan_parquet(chunk_path, glob=False) for chunk_path in chunk_paths]
        pl.concat(scans, how="vertical_relaxed", parallel=False).sink_parquet(path)


def _write_delimited(chunks: Iterable[pl.DataFrame], path: Path, header: list[str] | None, separator: str) -> None:
    is_ascii = True
    with path.open("wb") as file:
        for chunk_index, chunk in enumerate(chunks):
            # In a single column, an unquoted missing value would be an empty line, which readers skip.
            null_value = '""' if chunk.width == 1 else ""
            if chunk_index == 0:
                # The header is written as a data row, because the user's header may have duplicate names.
                names = formula_escaping.escape_formulas(pl.Series(header or chunk.columns, dtype=pl.String))
                header_row = names.replace("", None).to_frame().transpose()
                header_row.write_csv(file, include_header=False, separator=separator, null_value=null_value)
                is_ascii = _is_ascii(header_row)
            escaped_chunk = pl.DataFrame([_prepare_for_csv(series) for series in chunk])
            escaped_chunk.write_csv(file, include_header=False, separator=separator, null_value=null_value)
            is_ascii = is_ascii and _is_ascii(escaped_chunk)
    if not is_ascii:
        _prepend_byte_order_mark(path)


def _is_ascii(frame: pl.DataFrame) -> bool:
    string_columns = (cells for cells in frame if cells.dtype == pl.String)
    return all(cells.str.len_bytes().equals(cells.str.len_chars()) for cells in string_columns)


def _prepend_byte_order_mark(path: Path) -> None:
    """Mark the file as UTF-8. Excel reads a file without the mark in the system's code page."""
    unmarked_path = path.rename(path.with_suffix(".unmarked"))
    with unmarked_path.open("rb") as source, path.open("wb") as destination:
        destination.write(codecs.BOM_UTF8)
        shutil.copyfileobj(source, destination)
    unmarked_path.unlink()


def _prepare_for_csv(series: pl.Series) -> pl.Series:
    """Return `series` unchanged if polars can write its dtype as a number, boolean or date, else as escaped strings."""
    if series.dtype.is_numeric() or series.dtype in (pl.Boolean, pl.Date, pl.Datetime, pl.Time):
        return series
    return formula_escaping.escape_formulas(cast_to_strings(series))


def _cast_to_numbers_if_lossless(cells: pl.Series) -> pl.Series:
    """Cast strings to numbers, unless that would change a cell such as 007 or a 20-digit ID."""
    if not cells.str.contains(CANONICAL_NUMBER_PATTERN).all():
        return cells
    return cells.cast(pl.Float64 if cells.str.contains("[.eE]").any() else pl.Int64)
