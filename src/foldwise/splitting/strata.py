"""Encoding of columns as the strata that splits are balanced on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from foldwise.io import Table
from foldwise.io.parsing.categories import cast_to_strings
from foldwise.splitting.target_order import infer_target_order
from foldwise.utils.arrays import Array, BoolArray, Int32Array

_MAX_INTEGER_CLASS_COUNT = 100
# Consecutive integers are classes up to the first count. Above it, the features decide whether they are ordered.
# If the features show nothing, they are classes up to the second count.
_MAX_UNTESTED_CLASS_COUNT = 10
_MAX_PRESUMED_CLASS_COUNT = 20
_MAX_UNBINNED_VALUE_COUNT = 20
# Twenty bins also balance quartiles, quintiles and deciles, because each of those is a union of adjacent bins.
_BIN_COUNTS = (20, 10, 5, 4, 2)
_NULL_LABEL = "(blank)"


def is_classification_target(table: Table, name: str, feature_table: Table | None = None) -> bool:
    """Return whether the column `name` holds class labels, as opposed to measurements, counts or ratings.

    `feature_table` holds the features of the same rows, if `table` does not.
    """
    if table.columns[table.resolve_column_name(name)].kind == "category":
        return True
    target = table.get_column(name)
    if not has_class_labels(target):
        return False
    class_count = target.drop_nulls().n_unique()
    if not target.dtype.is_numeric() or class_count <= _MAX_UNTESTED_CLASS_COUNT:
        return True
    is_ordered = infer_target_order(target, feature_table or table)
    return class_count <= _MAX_PRESUMED_CLASS_COUNT if is_ordered is None else not is_ordered


def has_class_labels(column: pl.Series) -> bool:
    """Infer from the dtype and the distribution of `column` whether it holds class labels."""
    if not column.dtype.is_numeric():
        return not column.dtype.is_temporal()
    unique_values, counts = np.unique(column.drop_nulls().drop_nans().to_numpy(), return_counts=True)
    class_count = len(unique_values)
    if class_count <= 2:
        return True
    if class_count > _MAX_INTEGER_CLASS_COUNT or counts.mean() < 2:
        return False
    min_value, max_value = unique_values[0], unique_values[-1]
    is_consecutive = np.array_equal(unique_values, min_value + np.arange(class_count))
    if not is_consecutive:
        return False
    if min_value == 0 and max_value != 10:
        # Count data also starts at 0, but its largest values are rare.
        return class_count == 3 or bool(4 * counts[-2:].max() >= counts.max())
    # More than three values from 1, or from 0 to 10, are usually a rating scale, unless the design is balanced.
    return bool(min_value in (0, 1) and (class_count == 3 or np.ptp(counts) == 0))


def factorize_column(column: pl.Series) -> tuple[Int32Array, pl.Series]:
    """Return each row's code and the sorted unique values. Null and NaN get the code `len(unique_values)`."""
    if column.dtype.is_float():
        column = column.fill_nan(None)
    elif not (column.dtype.is_numeric() or column.dtype.is_temporal()):
        column = cast_to_strings(column)
    unique_values = column.drop_nulls().unique().sort()
    null_code = len(unique_values)
    if column.dtype == pl.String:
        codes = column.cast(pl.Enum(unique_values)).to_physical()
    else:
        codes = column.replace_strict(unique_values, np.arange(null_code), default=None, return_dtype=pl.Int32)
    return codes.cast(pl.Int32).fill_null(null_code).to_numpy(), unique_values


@dataclass(frozen=True)
class StratificationColumn:
    """A column to stratify on. `labels` holds the class labels, or None for a continuous column."""

    values: pl.Series
    codes: Int32Array
    labels: tuple[str, ...] | None

    @property
    def name(self) -> str:
        """The column's name."""
        return self.values.name

    @classmethod
    def from_series(
        cls, column: pl.Series, is_categorical: bool, used_mask: BoolArray, max_bin_count: int
    ) -> StratificationColumn:
        """Encode a categorical column by class, and a continuous column by quantile bin of the used rows."""
        codes, unique_values = factorize_column(column)
        null_code = len(unique_values)
        if is_categorical:
            labels = tuple(cast_to_strings(unique_values))
            if codes.max() == null_code:
                labels += (_NULL_LABEL,)
            return cls(column, codes, labels)
        sorted_codes = np.sort(codes[used_mask & (codes < null_code)])
        if len(unique_values) <= min(_MAX_UNBINNED_VALUE_COUNT, max_bin_count) or not len(sorted_codes):
            return cls(column, codes, None)
        bin_count = next((count for count in _BIN_COUNTS if count <= max_bin_count), 1)
        quantile_indices = np.arange(1, bin_count) * len(sorted_codes) // bin_count - 1
        bin_edges = np.unique([*(sorted_codes[quantile_indices] + 1), null_code])
        return cls(column, np.searchsorted(bin_edges, codes, side="right").astype(np.int32), None)


@dataclass(frozen=True)
class Strata:
    """The codes of a subset of the rows in each stratification column, in order of priority."""

    column_codes: Sequence[Int32Array]
    row_count: int

    @classmethod
    def from_columns(cls, columns: Sequence[StratificationColumn], row_mask: BoolArray) -> Strata:
        """Select the codes of the rows in `row_mask`."""
        return cls([column.codes[row_mask] for column in columns], int(row_mask.sum()))

    @property
    def primary_codes(self) -> Int32Array:
        """The codes of the first column, or zeros if there are no columns."""
        return self.column_codes[0] if self.column_codes else np.zeros(self.row_count, dtype=np.int32)

    @cached_property
    def joint_codes(self) -> Int32Array:
        """Each row's combination of levels, numbered in lexicographic order."""
        joint_codes: Array = self.primary_codes
        for codes in self.column_codes[1:]:
            level_count = int(codes.max()) + 1
            _, joint_codes = np.unique(joint_codes.astype(np.int64) * level_count + codes, return_inverse=True)
        return joint_codes.astype(np.int32, copy=False)

    def is_sparse(self, k: int) -> bool:
        """Return whether more than 10% of the rows are in joint strata that have fewer than `k` rows."""
        if len(self.column_codes) < 2:
            return False
        stratum_sizes = np.bincount(self.joint_codes)
        return bool(10 * stratum_sizes[stratum_sizes < k].sum() > self.row_count)
