"""Selection of the reader for a file, and the Parquet reader."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from foldwise.config.read_config import ReadOptions
from foldwise.io.limits import compute_chunk_row_count
from foldwise.io.raw_table import RawTable, make_read_error
from foldwise.io.readers.dataframe import build_raw_table_from_frame
from foldwise.io.readers.delimited import read_delimited
from foldwise.io.readers.excel import read_excel
from foldwise.io.readers.readstat import READSTAT_FORMATS, read_statistical_file
from foldwise.io.readers.table_region import TableRegion
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param

FILE_SIGNATURES = {
    b"PAR1\x15": ".parquet",
    b"$FL2": ".sav",
    b"$FL3": ".sav",
    b"<stata_dta>": ".dta",
    bytes(12) + b"\xc2\xea\x81\x60": ".sas7bdat",
    b"HEADER RECORD*******LIB": ".xpt",
    b"PK\x03\x04": ".xlsx",
    b"\xd0\xcf\x11": ".xls",
}
MAX_SIGNATURE_BYTES = max(map(len, FILE_SIGNATURES))
WORKBOOK_EXTENSIONS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
UNSUPPORTED_EXTENSIONS = (".json", ".jsonl", ".zip", ".pdf", ".docx", ".html")
PARQUET_EXTENSIONS = (".parquet", ".pq")


def iter_file_chunks(
    path: Path,
    options: ReadOptions,
    is_string_column: Callable[[str], bool],
    chunk_cell_count: float,
    keep_empty_rows: bool = False,
) -> Iterator[RawTable]:
    """Yield a file's table in chunks of about `chunk_cell_count` cells, which may be infinite.

    A workbook is always one chunk. Columns of a text file whose names satisfy `is_string_column` stay strings.
    If `keep_empty_rows` is true, rows within the table that have only empty cells are not skipped.
    """
    try:
        path = path.expanduser()
        extension = detect_extension(path)
        if options.sheet is not None and extension not in WORKBOOK_EXTENSIONS:
            raise InputError(t"{path.name} is not a workbook, so it has no sheets. Omit {Param('sheet')}.")
        if options.catalog is not None and extension not in (".sas7bdat", ".xpt"):
            raise InputError(t"{path.name} is not a SAS file, so it has no catalog. Omit {Param('catalog')}.")
        if extension in WORKBOOK_EXTENSIONS:
            yield read_excel(path, TableRegion(path.name, "row", options, keep_empty_rows))
        elif extension in PARQUET_EXTENSIONS:
            yield from _read_parquet(path, chunk_cell_count)
        elif extension in READSTAT_FORMATS:
            yield from read_statistical_file(path, READSTAT_FORMATS[extension], options, chunk_cell_count)
        else:
            region = TableRegion(path.name, "line", options, keep_empty_rows)
            yield from read_delimited(path, region, is_string_column, chunk_cell_count)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Check the path and permissions.") from None


def is_text_format(extension: str) -> bool:
    """Return whether a file with this result of `detect_extension` is read as delimited text."""
    return extension not in (*WORKBOOK_EXTENSIONS, *PARQUET_EXTENSIONS, *READSTAT_FORMATS)


def detect_extension(path: Path) -> str:
    """Return the extension of a file's format. Its signature takes precedence over its name."""
    if not path.exists():
        raise InputError(f"There is no file {path}. Check the name and the directory.")
    if not path.is_file():
        file_type = "a directory" if path.is_dir() else "not a regular file"
        raise InputError(f"{path} is {file_type}. Pass the path of a data file.")
    extension = path.suffix.lower()
    if extension == ".sas7bcat":
        raise InputError(
            t"{path.name} has value labels and no rows. Pass the .sas7bdat file, with this file as {Param('catalog')}."
        )
    if extension in UNSUPPORTED_EXTENSIONS:
        raise InputError(f"Cannot read {extension} files such as {path.name}. Save it as CSV, Parquet, Excel or SPSS.")
    with path.open("rb") as file:
        leading_bytes = file.read(MAX_SIGNATURE_BYTES)
    if not leading_bytes:
        raise InputError(f"{path.name} is empty. Save or export it again.")
    for signature, signature_extension in FILE_SIGNATURES.items():
        if leading_bytes.startswith(signature):
            return signature_extension
    return extension


def _read_parquet(path: Path, chunk_cell_count: float) -> Iterator[RawTable]:
    try:
        lazy_frame = pl.scan_parquet(path, glob=False)
        row_count = lazy_frame.select(pl.len()).collect().item()
        column_count = len(lazy_frame.collect_schema())
        chunk_row_count = compute_chunk_row_count(path.name, row_count, column_count, chunk_cell_count) or row_count + 1
        # Parquet stores numeric categories as numbers, so pandas records its dtypes in the file's metadata.
        pandas_columns = json.loads(pl.read_parquet_metadata(path).get("pandas", "{}")).get("columns", ())
        category_orders = {column["name"]: () for column in pandas_columns if column["pandas_type"] == "categorical"}
        for row_offset in range(0, max(1, row_count), chunk_row_count):
            frame = lazy_frame.slice(row_offset, chunk_row_count).collect()
            yield replace(build_raw_table_from_frame(frame, category_orders), name=path.name, row_offset=row_offset)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError) as error:
        raise make_read_error(path.name, "Parquet", error) from None
