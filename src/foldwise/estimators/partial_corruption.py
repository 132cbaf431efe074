"""Detection of features that are corrupt in only some of the new rows: missing, or far outside the training range."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from foldwise.estimators.feature_profile import FeatureProfile
from foldwise.io import Table
from foldwise.preprocessing.features import Schema
from foldwise.utils.arrays import BoolArray, Float64Array

MIN_EXCESS_FRACTION = 0.01  # Of the rows, beyond the fraction that was affected in training.
MIN_MISSING_ODDS_RATIO = 3  # A smaller rise in missing values is drift, which `validate` measures.
CRITICAL_Z = 4  # One-sided, this is a false alarm rate of 0.1% over 30 features.
# A valid value lies within this many range widths of the training range, or within this ratio of its bounds.
RANGE_MARGIN = 0.5
MAX_BOUND_RATIO = 1.25
MIN_POSITIVE_BOUND_RATIO = 0.25  # Of the minimum of a non-negative feature. It separates thousands from units.
MAX_BORDERLINE_RATIO = 0.25  # Borderline values per outlier. Drift is continuous, whereas corruption leaves a gap.
MIN_IN_RANGE_FRACTION = 0.05  # With fewer values in the training range, the whole column has changed.


class CorruptCells(NamedTuple):
    """The cells of one feature that are missing, or that are outliers."""

    column: str
    row_count: int
    excess_fraction: float  # Of the rows, beyond the fraction in training.
    training_fraction: float
    example: float | None = None  # An outlier, or None for missing cells.


class CorruptCellCounter:
    """Count each feature's missing values and outliers over the chunks of a table."""

    def __init__(self, schema: Schema, profile: FeatureProfile, is_stationary: BoolArray) -> None:
        self._profile = profile
        self._names = schema.profiled_feature_names
        self._row_count = 0
        self._missing_counts = np.zeros(len(self._names), np.int64)
        self._outlier_counts = np.zeros(len(self._names), np.int64)
        self._lower_limits, self._upper_limits = _compute_outlier_limits(profile)
        number_names = {column.name for column in schema.input_columns if column.kind == "number"}
        self._bounded_indices = [
            index for index, name in enumerate(self._names) if name in number_names and is_stationary[index]
        ]

    def update(self, table: Table, sample: Table) -> None:
        """Add a chunk. For an array, only the columns that look corrupt in its row `sample` are counted."""
        self._row_count += table.row_count
        frame = table.frame if table.matrix is None else sample.frame
        null_counts = frame.null_count().row(0, named=True)
        for index, name in enumerate(self._names):
            if null_counts[name]:
                self._missing_counts[index] += table.get_column(name).null_count()
        for index in self._bounded_indices:
            name = self._names[index]
            if self._has_outliers(frame.get_column(name), index):
                column_values = table.get_column(name).cast(pl.Float64).to_numpy()
                self._outlier_counts[index] += np.count_nonzero(self._find_outliers(column_values, index))

    def get_missing_count(self, feature_index: int) -> int:
        """Return the number of rows so far in which a profiled feature is missing."""
        return int(self._missing_counts[feature_index])

    def iter_missing_cells(self) -> Iterator[CorruptCells]:
        """Yield the features that are missing far more often than in training."""
        counts = self._missing_counts
        new_fractions = counts / self._row_count
        old_fractions = self._profile.missing_fractions
        has_higher_odds = new_fractions * (1 - old_fractions) >= MIN_MISSING_ODDS_RATIO * old_fractions * (
            1 - new_fractions
        )
        # Missing values occur in runs, so an extract that holds only one such run is no anomaly.
        exceeds_training_runs = counts > self._profile.max_missing_runs
        is_corrupt = has_higher_odds & exceeds_training_runs & self._is_significant(new_fractions, old_fractions)
        for index in np.flatnonzero(is_corrupt).tolist():
            excess_fraction = new_fractions[index] - old_fractions[index]
            yield CorruptCells(self._names[index], int(counts[index]), excess_fraction, old_fractions[index])

    def iter_outlier_cells(self, sample_values: Float64Array) -> Iterator[CorruptCells]:
        """Yield the features with a cluster of outliers, such as a sentinel value or values in another unit.

        `sample_values[numeric feature, row]` is a sample of the rows.
        """
        fractions = self._outlier_counts / self._row_count
        for index in np.flatnonzero(self._is_significant(fractions, np.zeros_like(fractions))).tolist():
            column_values = sample_values[index]
            outliers = np.sort(column_values[self._find_outliers(column_values, index)])
            if len(outliers) and self._is_separate_cluster(column_values, outliers, index):
                row_count = int(self._outlier_counts[index])
                yield CorruptCells(self._names[index], row_count, fractions[index], 0.0, outliers[len(outliers) // 2])

    def _has_outliers(self, column: pl.Series, feature_index: int) -> bool:
        extremes = np.array([column.min(), column.max()], np.float64)
        return bool(self._find_outliers(extremes, feature_index).any())

    def _find_outliers(self, column_values: Float64Array, feature_index: int) -> BoolArray:
        is_low = column_values < self._lower_limits[feature_index]
        return np.asarray(is_low | (column_values > self._upper_limits[feature_index]))

    def _is_separate_cluster(self, column_values: Float64Array, outliers: Float64Array, feature_index: int) -> bool:
        """Return whether a gap separates the sorted `outliers` from other values that are in the training range."""
        minimum, maximum = self._profile.quantiles[feature_index, [0, -1]]
        in_range_count = np.count_nonzero((column_values >= minimum) & (column_values <= maximum))
        present_count = np.count_nonzero(~np.isnan(column_values))
        borderline_count = present_count - in_range_count - len(outliers)
        # Drift can take a feature just below zero. One repeated negative value is a sentinel.
        is_slightly_negative = (outliers < 0) & (outliers > minimum - RANGE_MARGIN * (maximum - minimum))
        borderline_count += np.count_nonzero(is_slightly_negative & (outliers != outliers[len(outliers) // 2]))
        has_gap = borderline_count <= MAX_BORDERLINE_RATIO * len(outliers)
        return bool(has_gap and in_range_count >= MIN_IN_RANGE_FRACTION * present_count)

    def _is_significant(self, new_fractions: Float64Array, old_fractions: Float64Array) -> BoolArray:
        """Test for a rise in each fraction, on the arcsine scale, whose variance does not depend on the fraction."""
        difference = 2 * (np.arcsin(np.sqrt(new_fractions)) - np.arcsin(np.sqrt(old_fractions)))
        standard_error = np.sqrt(1 / self._row_count + 1 / self._profile.sample_size)
        is_large = new_fractions - old_fractions >= MIN_EXCESS_FRACTION
        return np.asarray(is_large & (difference > CRITICAL_Z * standard_error))


def _compute_outlier_limits(profile: FeatureProfile) -> tuple[Float64Array, Float64Array]:
    """Return the lowest and the highest valid value of each numeric feature."""
    minimum = profile.quantiles[:, 0]
    maximum = profile.quantiles[:, -1]
    margin = RANGE_MARGIN * (maximum - minimum)
    lower_limits = np.minimum(minimum - margin, np.minimum(minimum * MAX_BOUND_RATIO, minimum / MAX_BOUND_RATIO))
    upper_limits = np.maximum(maximum + margin, np.maximum(maximum * MAX_BOUND_RATIO, maximum / MAX_BOUND_RATIO))
    positive_limits = np.maximum(lower_limits, MIN_POSITIVE_BOUND_RATIO * minimum)
    return np.where(minimum >= 0, positive_limits, lower_limits), upper_limits
