"""The columns on which rows are compared, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from foldwise.io.column_names import is_id_column_name
from foldwise.splitting.strata import factorize_column
from foldwise.utils.arrays import Array, BoolArray, Float64Array

PRECHECK_ROW_COUNT = 64  # A cheap check of this many rows rules out most columns.

_MIN_UNIQUE_FRACTION = 0.9  # A column with more distinct values per row than this is nearly unique.


def _is_integral(column: pl.Series) -> bool:
    """Return whether no number in `column` has a fractional part."""
    values = column.to_numpy() if column.dtype.is_float() else to_float_array(column)
    return np.array_equal(values, np.rint(values), equal_nan=True)


def is_row_identifier(column: pl.Series) -> bool:
    """Return whether `column` has a unique string or serial number in each row."""
    head = column.head(PRECHECK_ROW_COUNT)
    if column.dtype.is_numeric():
        if not _is_integral(head) or head.n_unique() < len(head) or column.has_nulls():
            return False
        is_serial_number = is_id_column_name(column.name) or np.ptp(column.to_numpy()) < 2 * len(column)
        if not is_serial_number:
            return False
    elif column.dtype != pl.String or head.n_unique() < len(head):
        return False
    return column.n_unique() == len(column)


def has_labels_or_integers(column: pl.Series) -> bool:
    """Return whether `column` holds strings or integers, and could therefore identify something."""
    if not column.dtype.is_float():
        return column.dtype == pl.String or column.dtype.is_integer()
    return _is_integral(column.head(PRECHECK_ROW_COUNT)) and _is_integral(column)


def is_nearly_unique_label(column: pl.Series) -> bool:
    """Return whether `column` has a different string or integer in nearly every row, as a record number does."""
    return has_labels_or_integers(column) and column.n_unique() > _MIN_UNIQUE_FRACTION * len(column)


def to_float_array(column: pl.Series) -> Float64Array:
    """Return numbers and times as they are, and other values as their sorted rank. Null becomes NaN."""
    numbers = column.rank("dense") if column.dtype == pl.String else column.to_physical()
    return numbers.cast(pl.Float64).to_numpy()


def select_evenly[T](items: Sequence[T], max_count: int) -> list[T]:
    """Return at most `max_count` of `items`, evenly spaced and in their order."""
    count = min(len(items), max_count)
    return [items[index * len(items) // count] for index in range(count)]


@dataclass(frozen=True)
class TargetValues:
    """A target in a form in which rows can be compared: class codes, or ranks, which outliers do not dominate."""

    values: Array
    is_classification: bool
    known_mask: BoolArray

    @classmethod
    def from_series(cls, target: pl.Series, is_classification: bool) -> Self:
        """Encode `target`."""
        if is_classification:
            codes, classes = factorize_column(target)
            return cls(codes, True, codes < len(classes))
        ranks = target.rank("average").to_numpy()
        return cls(ranks, False, ~np.isnan(ranks))

    def compute_disagreements(self, left_indices: Array, right_indices: Array) -> Float64Array:
        """Return how much the targets of each pair of rows differ, on a scale on which random pairs average 1."""
        left_values = self.values[left_indices]
        right_values = self.values[right_indices]
        known_values = self.values[self.known_mask]
        if self.is_classification:
            differences = left_values != right_values
            chance_difference = 1 - ((np.bincount(known_values) / len(known_values)) ** 2).sum()
        else:
            differences = (left_values - right_values) ** 2
            chance_difference = 2 * known_values.var()
        is_known = self.known_mask[left_indices] & self.known_mask[right_indices]
        return np.where(is_known, differences / max(chance_difference, 1e-12), 0.0)

    def compute_set_disagreement(self, set_codes: Array) -> float:
        """Return the mean disagreement of rows that share one of `set_codes`, on the same scale, or 0 if none do."""
        row_indices = np.flatnonzero(self.known_mask)
        codes = set_codes[row_indices]
        values = self.values[row_indices]
        set_sizes = np.bincount(codes)
        copy_count = len(codes) - np.count_nonzero(set_sizes)
        if not copy_count or values.min() == values.max():
            return 0.0
        within_variance = _sum_squared_deviations(values, codes, self.is_classification) / copy_count
        total_variance = _sum_squared_deviations(values, np.zeros_like(codes), self.is_classification) / len(codes)
        return within_variance / total_variance


def _sum_squared_deviations(values: Array, set_codes: Array, is_classification: bool) -> float:
    """Return the sum of squared deviations from each set's mean. Classes count as one-hot vectors."""
    set_sizes = np.maximum(np.bincount(set_codes), 1)
    if not is_classification:
        return float(((values - (np.bincount(set_codes, values) / set_sizes)[set_codes]) ** 2).sum())
    class_count = int(values.max()) + 1
    cells, counts = np.unique(set_codes.astype(np.int64) * class_count + values, return_counts=True)
    return float(len(values) - (counts**2 / set_sizes[cells // class_count]).sum())
