"""Statistics that encoders learn from training rows: robust moments, piecewise-linear bins and target encodings."""

from collections.abc import Container, Iterator

import numpy as np

from foldwise.engine.network.piecewise import MAX_BIN_VALUE
from foldwise.utils.arrays import Array, BoolArray, Float32Array, Float64Array, Int32Array

NORMAL_IQR = 1.349  # Interquartile range of a standard normal distribution.
MIN_BINS = 4
MAX_BINS = 32
PIECEWISE_BIN_BUDGET = 512  # Total over all features.
# Every future value of a trending feature saturates its last bin, so that bin must be fitted on many rows.
MAX_TREND_BINS = 8
MIN_DISTINCT_VALUE_GAP = 1e-6  # Scaled values that are closer than this count as equal.
MAX_TARGET_COLUMNS = 8
MIN_CLASS_INDICATOR_SCALE = 0.1  # Limits the standardized value of a rare class.
CROSS_FIT_FOLD_COUNT = 5
Z_SCORE_THRESHOLD = 3
MIN_DIVISOR = 1e-300  # Floor on a nonnegative divisor that can be zero.

# Floors in the variance decomposition of a target encoding.
MIN_WITHIN_SUM_OF_SQUARES = 1e-9
MIN_BETWEEN_TO_WITHIN_RATIO = 1e-3
MIN_SMOOTHING = 0.5


def compute_robust_moments(
    X: Array, fallback_centers: Float64Array, fallback_scales: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Return the median of each column of `X`, and its standard deviation as estimated from the quartiles.

    A column without values gets its fallback center. A column whose quartiles are equal, or whose fallback scale is
    zero, gets its fallback scale.
    """
    sorted_columns = np.sort(X.T)
    non_missing_counts = (~np.isnan(sorted_columns)).sum(axis=1, keepdims=True)
    last_indices = np.maximum(non_missing_counts - 1, 0)
    quartile_indices = np.rint(last_indices * [0.25, 0.5, 0.75]).astype(int)
    quartiles = np.take_along_axis(sorted_columns, quartile_indices, axis=1).astype(float)
    lower_quartiles, medians, upper_quartiles = quartiles.T
    has_dispersion = (upper_quartiles > lower_quartiles) & (fallback_scales > 0)
    centers = np.where(np.isnan(medians), fallback_centers, medians)
    scales = np.where(has_dispersion, (upper_quartiles - lower_quartiles) / NORMAL_IQR, fallback_scales)
    return centers, scales


def find_capped_quantiles(value_counts: Array, row_count: int, bin_count: int) -> Array:
    """Return the index of the distinct value at each of `bin_count + 1` evenly spaced quantiles, from 0 to 1.

    `value_counts` holds the row count of each distinct value, in ascending order of value. Each count is capped at the
    size of one bin, so that a very frequent value, such as zero, does not absorb most of the bins. Indices can repeat.
    """
    cumulative_counts = np.minimum(value_counts, row_count / bin_count).cumsum()
    return np.asarray(cumulative_counts.searchsorted(np.linspace(0, cumulative_counts[-1], bin_count + 1)))


def choose_bin_count(row_count: int, feature_count: int) -> int:
    """Return the number of piecewise-linear bins per numeric feature.

    A wide table gets fewer, and none if it also has more features than rows, as gene expression data has.
    """
    bin_count = min(MAX_BINS, PIECEWISE_BIN_BUDGET // max(1, feature_count))
    if bin_count >= MIN_BINS:
        return bin_count
    return MIN_BINS if row_count >= feature_count else 0


def fit_piecewise_bins(X_scaled: Float32Array, trend_indices: Container[int] = ()) -> tuple[Int32Array, Float32Array]:
    """Fit piecewise-linear bins between the quantiles of each feature.

    Return the feature index of each bin, and an array of shape (3, bins) with each bin's start, slope and mean output.
    """
    default_bin_count = choose_bin_count(len(X_scaled), int(X_scaled.any(axis=0).sum()))
    feature_indices: list[int] = []
    bin_params = [np.empty((3, 0))]
    if default_bin_count:
        for feature_index, sorted_values in enumerate(np.sort(X_scaled.T)):
            bin_count = min(default_bin_count, MAX_TREND_BINS) if feature_index in trend_indices else default_bin_count
            feature_bin_params = _fit_feature_bins(sorted_values, bin_count)
            feature_indices += [feature_index] * feature_bin_params.shape[1]
            bin_params.append(feature_bin_params)
    return np.array(feature_indices, np.int32), np.hstack(bin_params).astype(np.float32)


def _fit_feature_bins(sorted_values: Float32Array, bin_count: int) -> Array:
    """Return the start, slope and mean output of up to `bin_count` bins. A constant or binary feature gets none."""
    row_count = len(sorted_values)
    run_starts = np.flatnonzero(np.r_[True, np.diff(sorted_values) > MIN_DISTINCT_VALUE_GAP])
    if len(run_starts) <= 2:
        return np.empty((3, 0))
    value_counts = np.diff(run_starts, append=row_count)
    run_ends = run_starts + value_counts
    edge_indices = np.unique(find_capped_quantiles(value_counts, row_count, bin_count))
    edges = sorted_values[run_starts[edge_indices]]
    slopes = MAX_BIN_VALUE / np.diff(edges)
    # A row at or above a bin's upper edge saturates it. A row strictly inside counts as half saturated.
    counts_above_lower_edge = row_count - run_ends[edge_indices[:-1]]
    saturated_counts = row_count - run_starts[edge_indices[1:]]
    means = MAX_BIN_VALUE * (counts_above_lower_edge + saturated_counts) / (2 * row_count)
    return np.stack([edges[:-1], slopes, means])


def build_target_matrix(targets: Array, class_count: int) -> Float64Array:
    """Return the targets as a matrix of shape (rows, target columns).

    For regression (`class_count` is 0), the only column is `targets`, which the caller must have centered. For
    classification, the columns are standardized indicators of the most frequent classes.
    """
    if not class_count:
        return targets[:, None].astype(np.float64)
    class_sizes = np.bincount(targets.astype(int), minlength=class_count)
    classes_by_frequency = np.argsort(-class_sizes, kind="stable")
    column_count = 1 if class_count == 2 else min(MAX_TARGET_COLUMNS, class_count)
    indicators = targets[:, None] == classes_by_frequency[:column_count]
    scales = np.maximum(indicators.std(axis=0), MIN_CLASS_INDICATOR_SCALE)
    return np.asarray((indicators - indicators.mean(axis=0)) / scales)


def fit_target_encoding(
    codes: Int32Array, code_count: int, target_matrix: Float64Array, sample_weight: Float64Array
) -> Float64Array:
    """Return the mean target of each category code, shrunk toward 0, with shape (`code_count`, target columns).

    The smoothing is the empirical Bayes ratio of the variance within categories to the variance between them.
    """
    row_count = len(codes)
    sample_weight = sample_weight / max(sample_weight.mean(), MIN_DIVISOR)
    weighted_counts = np.bincount(codes, sample_weight, code_count)[:, None]
    target_sums = np.column_stack(
        [np.bincount(codes, sample_weight * target_column, code_count) for target_column in target_matrix.T]
    )
    observed_code_count = np.count_nonzero(weighted_counts)
    total_sum_of_squares = np.einsum("r,ro->o", sample_weight, target_matrix**2)
    between_sum_of_squares = (target_sums * target_sums / np.maximum(weighted_counts, MIN_DIVISOR)).sum(axis=0)
    within_sum_of_squares = np.maximum(total_sum_of_squares - between_sum_of_squares, MIN_WITHIN_SUM_OF_SQUARES)
    within_variance = within_sum_of_squares / max(1, row_count - observed_code_count)
    between_variance = np.maximum(
        (between_sum_of_squares - observed_code_count * within_variance) / row_count,
        MIN_BETWEEN_TO_WITHIN_RATIO * within_variance,
    )
    smoothing = np.maximum(within_variance / between_variance, MIN_SMOOTHING)
    return np.asarray(target_sums / (weighted_counts + smoothing))


def cross_fit_target_encoding(
    codes: Int32Array, code_count: int, target_matrix: Float64Array, sample_weight: Float64Array
) -> Float64Array:
    """Return each row's target encoding, fitted on the other folds so that it does not leak the row's target."""
    encodings = np.zeros_like(target_matrix)
    for test_mask in iter_cross_fit_masks(len(codes)):
        train_mask = ~test_mask
        fold_encodings = fit_target_encoding(
            codes[train_mask], code_count, target_matrix[train_mask], sample_weight[train_mask]
        )
        encodings[test_mask] = fold_encodings[codes[test_mask]]
    return encodings


def iter_cross_fit_masks(row_count: int) -> Iterator[BoolArray]:
    """Yield the test mask of each cross-fitting fold. A single row has no folds."""
    if row_count <= 1:
        return
    fold_indices = np.random.RandomState(0).permutation(row_count) % CROSS_FIT_FOLD_COUNT
    for fold_index in range(min(CROSS_FIT_FOLD_COUNT, row_count)):
        yield fold_indices == fold_index


def select_significant_indices(target_sums: Float64Array, row_counts: Array, max_count: int) -> Int32Array:
    """Return the sorted indices of up to `max_count` groups with the largest z-scores above `Z_SCORE_THRESHOLD`.

    `target_sums` has shape (groups, target columns), and sums `row_counts` standardized targets in each group.
    """
    standard_errors = np.sqrt(np.maximum(row_counts, 1))
    z_scores = np.where(row_counts > 0, np.abs(target_sums).max(axis=1) / standard_errors, 0)
    top_indices = np.argsort(-z_scores, kind="stable")[:max_count]
    return np.sort(top_indices[z_scores[top_indices] > Z_SCORE_THRESHOLD]).astype(np.int32)
