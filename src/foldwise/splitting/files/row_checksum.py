"""Row checksums, with which a fold file without IDs detects that its table has been reordered."""

import numpy as np
import polars as pl

from foldwise.io import Table
from foldwise.splitting.files.fold_file import ROW_CHECKSUM_COLUMN, FoldLocation, parse_integer_column
from foldwise.splitting.hashing import hash_table_rows
from foldwise.utils.arrays import Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param

MAX_CANDIDATE_COLUMNS = 20
CHECKSUM_MODULUS = 9_999_991  # Spreadsheets do not reformat a seven-digit number.
MIN_UNCHANGED_FRACTION = 0.9  # The values in the remaining rows may have been corrected.


def compute_row_checksums(table: Table, target_name: str | None) -> pl.Series:
    """Hash each row's value in one high-cardinality column, so that other columns can be added or removed."""
    names = [name for name in table.columns if name != target_name] or list(table.columns)
    unique_counts = {}
    for name in names[:MAX_CANDIDATE_COLUMNS]:
        unique_counts[name] = table.get_column(name).n_unique()
        is_nearly_unique = 10 * unique_counts[name] >= 9 * table.row_count
        if is_nearly_unique:
            break
    checksum_column = max(unique_counts, key=unique_counts.__getitem__)
    return pl.Series(ROW_CHECKSUM_COLUMN, _compute_checksums(table.get_column(checksum_column)))


def check_row_order(checksum_column: pl.Series, table: Table, path: FoldLocation) -> None:
    """Raise an InputError if a column of `table` matches the stored checksums only after reordering.

    The fold file does not record which column was hashed, so every column is tried.
    """
    expected = parse_integer_column(checksum_column, str(path), null_value=0).to_numpy()
    reordered_names = []
    for name in table.columns:
        actual = _compute_checksums(table.get_column(name))
        if (actual == expected).all():
            return
        if np.array_equal(np.sort(actual), np.sort(expected)):
            reordered_names.append(name)
        elif np.mean(actual == expected) >= MIN_UNCHANGED_FRACTION:
            return
        elif _is_approximate_permutation(actual, expected):
            reordered_names.append(name)
    if reordered_names:
        raise InputError(
            t'Column "{reordered_names[0]}" shows that the rows of {table.source_name} have been reordered since '
            t"{path} was created, and that file identifies rows only by number. "
            t"Restore the original row order, or recreate the folds with {Param('id')}."
        )


def _is_approximate_permutation(actual: Array, expected: Array) -> bool:
    """Return whether the arrays hold nearly the same values, and too many distinct ones to agree by chance."""
    overlap_fraction = min(np.isin(actual, expected).mean(), np.isin(expected, actual).mean())
    return bool(overlap_fraction >= MIN_UNCHANGED_FRACTION and 2 * len(np.unique(expected)) > len(expected))


def _compute_checksums(column: pl.Series) -> Array:
    """Return a checksum per value, which is the same for a number and for its raw string."""
    if column.dtype == pl.String:
        numbers = column.cast(pl.Float64, strict=False)
        if numbers.count() == column.count():
            column = numbers
    return np.asarray(hash_table_rows([column], len(column)) % np.uint64(CHECKSUM_MODULUS), np.int64)
