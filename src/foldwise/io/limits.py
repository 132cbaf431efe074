"""Size limits for tables. Each limit is checked before the memory that it protects is allocated."""

import math

from foldwise.utils.exceptions import InputError
from foldwise.utils.resource_limits import check_available_memory

MAX_COLUMNS = 100_000
MAX_CELLS = 1_000_000_000
MAX_CELL_LENGTH = 1_000_000
MAX_DECOMPRESSED_BYTES = 2 * 1024**3
MAX_SHEET_CELLS = 100_000_000
MAX_SPARSE_SHEET_CELLS = 2_000_000
MIN_SHEET_DENSITY = 0.01  # A sheet with a smaller fraction of non-empty cells is sparse.
WIDE_TABLE_COLUMN_COUNT = 500
MIN_BYTES_PER_CELL = 4


def check_decompressed_size(source_name: str, byte_count: int) -> None:
    """Raise InputError if `byte_count` exceeds MAX_DECOMPRESSED_BYTES."""
    if byte_count > MAX_DECOMPRESSED_BYTES:
        limit_gibibytes = MAX_DECOMPRESSED_BYTES / 1024**3
        raise InputError(f"{source_name} decompresses to more than {limit_gibibytes:g} GiB. Save it as plain CSV.")


def check_column_count(source_name: str, column_count: int) -> None:
    """Raise InputError if `column_count` exceeds MAX_COLUMNS."""
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{source_name} has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}. Keep fewer columns."
        )


def compute_chunk_row_count(source_name: str, row_count: int, column_count: int, chunk_cell_count: float) -> int:
    """Return the number of rows per chunk, or 0 (all rows) if `chunk_cell_count` is infinite.

    The shape is checked against the limits, because a small file can declare a very large table.
    """
    check_column_count(source_name, column_count)
    if chunk_cell_count < math.inf:
        return 1 + int(compute_chunk_cell_count(chunk_cell_count, column_count) / max(1, column_count))
    cell_count = row_count * column_count
    if cell_count > MAX_CELLS:
        raise InputError(f"{source_name} has {cell_count:,} cells, and the limit is {MAX_CELLS:,}. Keep fewer rows.")
    check_table_memory(source_name, MIN_BYTES_PER_CELL * cell_count)
    return 0


def compute_chunk_cell_count(base_cell_count: float, column_count: float) -> float:
    """Return the number of cells per chunk, scaled up for a wide table to amortize the per-column overhead."""
    return base_cell_count * max(1, column_count / WIDE_TABLE_COLUMN_COUNT)


def check_table_memory(source_name: str, byte_count: float) -> None:
    """Raise InputError if a table of `byte_count` bytes does not fit in the available memory."""
    hint = "Keep fewer rows or columns. Only predict reads a file in chunks."
    check_available_memory(f"Reading {source_name}", byte_count, hint)


def check_sheet_size(sheet_description: str, row_count: int, column_count: int, non_empty_count: int) -> None:
    """Raise InputError if a sheet is too large to load.

    A sheet is loaded as a dense grid, so one distant cell can take more memory than any table.
    """
    cell_count = row_count * column_count
    extent = f"{sheet_description} extends to row {row_count:,} and column {column_count:,}"
    if cell_count > MAX_SPARSE_SHEET_CELLS and non_empty_count < MIN_SHEET_DENSITY * cell_count:
        raise InputError(f"{extent}, but is almost empty. Delete the isolated cells far from the table.")
    if cell_count > MAX_SHEET_CELLS:
        raise InputError(f"{extent}, and the limit is {MAX_SHEET_CELLS:,} cells. Save it as CSV.")
