"""Measurement of how strongly the rows that share a value of one column depend on each other.

Rows with equal values are compared with rows with adjacent values. That distinguishes a label from a quantity, for
which the two kinds of pairs are equally alike.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
import scipy

from foldwise.splitting.group_detection.columns import TargetValues, select_evenly, to_float_array
from foldwise.splitting.group_detection.neighbors import MIN_CONTINUOUS_VALUE_COUNT
from foldwise.splitting.hashing import HashArray, hash_matrix_rows, hash_splitmix64, hash_table_rows
from foldwise.splitting.split_data import RowGroups
from foldwise.utils.arrays import Array, BoolArray, Float64Array, Int32Array

MAX_SAMPLE_ROWS = 1200
MAX_SAMPLE_VALUES = 300
MIN_PAIR_COUNT = 10
NEIGHBOR_QUANTILE = 0.05  # Two rows are neighbors if they are closer than all but this fraction of unrelated pairs.
MIN_MEASUREMENT_COLUMNS = 2

_HASHED_COLUMN_COUNT = 8
_MAX_MODELED_CLASSES = 10
_RIDGE_PENALTY_PER_FEATURE = 1.0  # For standardized features, this corresponds to a prior R² of one half.
_CROSS_FIT_FOLD_COUNT = 4
# The mean square successive difference has about 2/3 of the usual degrees of freedom (von Neumann et al., 1941).
_SUCCESSIVE_DIFFERENCE_EFFICIENCY = 2 / 3


@dataclass(frozen=True)
class DependenceEvidence:
    """How alike the rows that share a value are. The defaults stand for no evidence."""

    neighbor_fraction: float = 0.0  # The fraction of such pairs that are neighbors in the other columns.
    # The same in only the continuous columns that vary within a value. A category's attributes do not count here.
    measurement_neighbor_fraction: float = 0.0
    shared_variance_fraction: float = 0.0  # The fraction of the target's variance that is a residual they share.
    residual_p_value: float = 1.0


@dataclass(frozen=True)
class EvidenceSampler:
    """Measures dependence on samples of rows that do not depend on the row order."""

    features: list[pl.Series]
    target: TargetValues | None
    row_count: int

    def measure_dependence(self, groups: RowGroups, known_group_codes: Int32Array | None) -> DependenceEvidence:
        """Return the evidence for `groups`, beyond the dependence within `known_group_codes`."""
        row_indices = self._sample_rows(groups, known_group_codes)
        columns = [column for column in self.features if column.name != groups.name]
        if not columns or len(row_indices) < 2 * MIN_PAIR_COUNT:
            return DependenceEvidence()
        matrix = np.column_stack([to_float_array(column.gather(row_indices)) for column in columns])
        is_numeric = np.array([column.dtype != pl.String for column in columns])
        value_codes = groups.codes[row_indices]
        ranks, distinct_counts = _rank_columns(matrix)
        is_continuous = is_numeric & (distinct_counts >= MIN_CONTINUOUS_VALUE_COUNT)
        if is_continuous.any():  # Exact duplicates would make any column look like a subject.
            row_hashes = hash_matrix_rows(ranks) + hash_splitmix64(value_codes)
            kept_indices = np.sort(np.unique(row_hashes, return_index=True)[1])
            row_indices = row_indices[kept_indices]
            value_codes = value_codes[kept_indices]
            ranks = ranks[kept_indices]

        is_same_value = value_codes[1:] == value_codes[:-1]
        if is_same_value.sum() < MIN_PAIR_COUNT or is_same_value.all():
            return DependenceEvidence()
        within_differences, between_differences = _compute_pair_differences(ranks, value_codes, is_numeric)
        is_measurement = is_continuous & (2 * np.count_nonzero(within_differences, axis=0) > len(within_differences))
        measurement_fraction = 0.0
        if is_measurement.sum() >= MIN_MEASUREMENT_COLUMNS:
            measurement_fraction = _compute_neighbor_fraction(within_differences, between_differences, is_measurement)
        neighbor_fraction = _compute_neighbor_fraction(within_differences, between_differences, distinct_counts > 1)
        if self.target is None:
            return DependenceEvidence(neighbor_fraction, measurement_fraction)
        targets = _encode_targets(self.target, row_indices)
        return DependenceEvidence(
            neighbor_fraction, measurement_fraction, *_test_shared_residuals(ranks, targets, value_codes)
        )

    @cached_property
    def _row_hashes(self) -> HashArray:
        hashed_columns = select_evenly(self.features, _HASHED_COLUMN_COUNT)
        return hash_splitmix64(hash_table_rows(hashed_columns, self.row_count))

    def _sample_rows(self, groups: RowGroups, known_group_codes: Int32Array | None) -> Array:
        """Return a few rows for each of a run of consecutive repeated values, sorted by value."""
        codes = groups.codes
        is_usable = np.ones(len(codes), bool) if self.target is None else self.target.known_mask
        sizes = np.bincount(codes[is_usable], minlength=len(groups.labels))
        repeated_codes = np.flatnonzero(sizes > 1)
        start = max(0, len(repeated_codes) - MAX_SAMPLE_VALUES) // 2
        sampled_codes = repeated_codes[start : start + MAX_SAMPLE_VALUES]
        rows_per_value = MAX_SAMPLE_ROWS // max(1, len(sampled_codes))
        # Thinning the frequent values first avoids a sort of the whole table.
        hash_limits = np.zeros(len(sizes), np.uint64)
        hash_limits[sampled_codes] = (4 * rows_per_value << 32) // sizes[sampled_codes]
        row_indices = np.flatnonzero(is_usable & (self._row_hashes >> 32 < hash_limits[codes]))
        row_indices = row_indices[np.lexsort((self._row_hashes[row_indices], codes[row_indices]))]
        if known_group_codes is not None:
            row_indices = row_indices[np.sort(np.unique(known_group_codes[row_indices], return_index=True)[1])]
        sorted_codes = codes[row_indices]
        ranks_in_value = np.arange(len(row_indices)) - sorted_codes.searchsorted(sorted_codes)
        return np.asarray(row_indices[ranks_in_value < rows_per_value])


def _rank_columns(matrix: Float64Array) -> tuple[Array, Array]:
    """Return twice each value's mean rank in its column, with NaN last, and each column's distinct count."""
    ranks = np.empty(matrix.shape, np.int64)
    distinct_counts = np.empty(matrix.shape[1], np.int64)
    for column_index, values in enumerate(matrix.T):
        _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        ranks[:, column_index] = (2 * counts.cumsum() - counts)[codes]
        distinct_counts[column_index] = len(counts)
    return ranks, distinct_counts


def _compute_pair_differences(ranks: Array, value_codes: Array, is_numeric: BoolArray) -> tuple[Array, Array]:
    """Return the differences by column for pairs of rows with equal values, and for pairs with adjacent values."""
    row_indices = np.arange(len(value_codes))
    within_indices = row_indices[:-1][value_codes[1:] == value_codes[:-1]]
    next_starts = value_codes.searchsorted(value_codes, "right")
    between_indices = row_indices[next_starts < len(value_codes)]
    next_starts = next_starts[between_indices]
    next_sizes = value_codes.searchsorted(value_codes[next_starts], "right") - next_starts
    partner_indices = next_starts + between_indices % next_sizes

    def compute_differences(left_indices: Array, right_indices: Array) -> Array:
        differences = np.abs(ranks[left_indices] - ranks[right_indices])
        # Different categories are as far apart as the two values of a binary column.
        return np.where(is_numeric, differences, np.where(differences > 0, len(ranks), 0))

    return (
        compute_differences(within_indices, within_indices + 1),
        compute_differences(between_indices, partner_indices),
    )


def _compute_neighbor_fraction(within_differences: Array, between_differences: Array, column_mask: BoolArray) -> float:
    between_distances = np.sort(between_differences[:, column_mask].sum(axis=1))
    max_distance = between_distances[int(NEIGHBOR_QUANTILE * len(between_distances))]
    return float(np.mean(within_differences[:, column_mask].sum(axis=1) < max_distance))


def _encode_targets(target: TargetValues, row_indices: Array) -> Float64Array:
    """Return centered targets with shape (rows, outputs): ranks, or indicators of the most frequent classes."""
    values = target.values[row_indices, None]
    if target.is_classification:
        values = values == np.argsort(-np.bincount(values[:, 0]), kind="stable")[:_MAX_MODELED_CLASSES]
    return np.asarray(values - values.mean(axis=0))


def _compute_residuals(ranks: Array, targets: Float64Array, value_indices: Array) -> Float64Array:
    """Return the residuals of ridge regressions that were not fitted on the same value, and so cannot memorize it."""
    features = (ranks - ranks.mean(axis=0)) / np.maximum(ranks.std(axis=0), 1)
    # Rows with one value may amount to a single observation, so the penalty grows with their number.
    rows_per_value = len(value_indices) / (value_indices[-1] + 1)
    penalty = _RIDGE_PENALTY_PER_FEATURE * features.shape[1] * rows_per_value * np.eye(features.shape[1])
    # Consecutive values share a fold, so that the models of adjacent values rarely differ.
    fold_indices = value_indices * _CROSS_FIT_FOLD_COUNT // (value_indices[-1] + 1)
    residuals = targets.copy()
    for fold_index in range(_CROSS_FIT_FOLD_COUNT):
        test_mask = fold_indices == fold_index
        training_features = features[~test_mask]
        gram_matrix = training_features.T @ training_features + penalty
        coefficients = np.linalg.solve(gram_matrix, training_features.T @ targets[~test_mask])
        residuals[test_mask] -= features[test_mask] @ coefficients
    return residuals


def _test_shared_residuals(ranks: Array, targets: Float64Array, value_codes: Array) -> tuple[float, float]:
    """Return the fraction of the target's variance that is a random effect of the value, and its F test's p-value."""
    target_variance = (targets**2).sum() / len(targets)
    if not target_variance:
        return 0.0, 1.0
    _, starts, value_indices, sizes = np.unique(value_codes, return_index=True, return_inverse=True, return_counts=True)
    residuals = _compute_residuals(ranks, targets, value_indices)
    means = np.add.reduceat(residuals, starts) / sizes[:, None]
    within_degrees = len(residuals) - len(sizes)
    within_variance = ((residuals - means[value_indices]) ** 2).sum() / within_degrees
    # A squared difference of adjacent means has the expectation 2 * effect variance + within variance / weight.
    weights = 1 / (1 / sizes[1:] + 1 / sizes[:-1])
    between_variance = np.mean(weights * (np.diff(means, axis=0) ** 2).sum(axis=1))
    effect_variance = (between_variance - within_variance) / (2 * weights.mean())
    f_statistic = between_variance / max(within_variance, 1e-12 * target_variance)
    p_value = scipy.special.fdtrc(_SUCCESSIVE_DIFFERENCE_EFFICIENCY * len(weights), within_degrees, f_statistic)
    # Rounding discards the last bits, which depend on the BLAS library.
    return round(float(effect_variance / target_variance), 6), float(np.float32(p_value))
