"""Unsupervised detection of columns that cannot be used as features."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from foldwise.dataset.exclusions import ALL_MISSING, CONSTANT, DECLARED_WEIGHT, ID, INFERRED_ID, Exclusion
from foldwise.dataset.text_screening import screen_text_column
from foldwise.io import Table
from foldwise.io.column_names import is_id_column_name
from foldwise.utils.arrays import BoolArray

MIN_ROWS_FOR_ID_DETECTION = 20  # Fewer integers may all be distinct by chance.

_PRECHECK_ROW_COUNT = 64  # A cheap check of this many rows rules out most columns.
_MIN_COLUMNS_FOR_ROW_COUNTER = 4  # In a narrower table, a counter in the first column is assumed to be a feature.


def find_unusable_columns(
    table: Table, column_names: Sequence[str], used_mask: BoolArray, includes_target: bool = False
) -> dict[str, Exclusion]:
    """Return the columns to exclude, judged by the rows in `used_mask`. Target values are not used, so none leak.

    `includes_target` is true if the target is yet to be chosen from `column_names`.
    """
    if table.matrix is not None:
        exclusions = _find_constant_matrix_columns(table, used_mask)
        return {name: exclusion for name, exclusion in exclusions.items() if name in column_names}
    feature_count = len(column_names) - 1 if includes_target else len(column_names)
    may_have_row_counter = table.has_column_names and feature_count >= _MIN_COLUMNS_FOR_ROW_COUNTER
    exclusions = {}
    for name in column_names:
        full_column = table.get_column(name)
        column = full_column if used_mask.all() else full_column.filter(used_mask)
        column_type = table.columns[name].kind
        if column.null_count() == len(column):
            exclusions[name] = ALL_MISSING
        elif column_type == "text":
            if exclusion := screen_text_column(column):
                exclusions[name] = exclusion
        elif not column.has_nulls() and column.min() == column.max():
            exclusions[name] = CONSTANT
        elif column_type == "number":
            may_be_row_counter = may_have_row_counter and name == column_names[0]
            if _is_numeric_id(full_column, may_be_row_counter):
                exclusions[name] = INFERRED_ID
    return exclusions


def assign_column_roles(table: Table, id_column: str | None = None) -> dict[str, Exclusion | None]:
    """Return the exclusion that a search applies to each column other than its target, or None for a feature."""
    exclusions = {table.weight_column: DECLARED_WEIGHT} if table.weight_column else {}
    if id_column:
        exclusions[table.resolve_column_name(id_column)] = ID
    candidate_names = [name for name in table.columns if name not in exclusions]
    exclusions |= find_unusable_columns(table, candidate_names, np.ones(table.row_count, bool), includes_target=True)
    return {name: exclusions.get(name) for name in table.columns}


def has_unique_integers(column: pl.Series) -> bool:
    """Return whether `column` has a different integer in every row, and too many rows for that to be chance."""
    if len(column) < MIN_ROWS_FOR_ID_DETECTION or column.has_nulls() or not column.dtype.is_numeric():
        return False
    subsets = (column.head(_PRECHECK_ROW_COUNT), column)
    return all((subset == subset.round()).all() and subset.is_unique().all() for subset in subsets)


def _find_constant_matrix_columns(table: Table, used_mask: BoolArray) -> dict[str, Exclusion]:
    """Return the columns of a NumPy table that are constant or all NaN in the used rows."""
    matrix = table.matrix
    assert matrix is not None
    first_row = matrix[np.argmax(used_mask)]
    row_filter: BoolArray | bool
    if used_mask.all():
        row_filter = True
        # Most columns vary within the first rows, which avoids a pass over the whole matrix.
        is_varying = (np.abs(matrix[:_PRECHECK_ROW_COUNT] - first_row) > 0).any(axis=0)
        candidate_indices = np.flatnonzero(~is_varying)
    else:
        row_filter = used_mask
        candidate_indices = np.arange(len(first_row))
    names = list(table.columns)
    exclusions = {}
    for column_index in candidate_indices:
        column = matrix[:, column_index]
        if np.isnan(column).all(where=row_filter):
            exclusions[names[column_index]] = ALL_MISSING
        elif (column == first_row[column_index]).all(where=row_filter):
            exclusions[names[column_index]] = CONSTANT
    return exclusions


def _is_numeric_id(column: pl.Series, may_be_row_counter: bool) -> bool:
    """Return whether `column` holds unique integers under an ID-like name, or counts the rows from 0 or 1."""
    if is_id_column_name(column.name):
        return has_unique_integers(column)
    if not (may_be_row_counter and has_unique_integers(column)):
        return False
    return column[0] in (0, 1) and bool((column.diff() == 1).all())
