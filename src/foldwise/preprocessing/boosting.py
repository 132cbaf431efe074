"""Gradient boosting (Friedman, 2001) of small trees, whose leaves serve as features. The predictions are discarded."""

import math

import numpy as np
import scipy

from foldwise.engine.trees import SPLIT_BIN, SPLIT_COLUMN, SPLIT_PARENT, TreeGrowerState, grow_tree
from foldwise.preprocessing.encoding_statistics import MIN_DIVISOR, find_capped_quantiles
from foldwise.utils.arrays import Array, BoolArray, Float64Array, Int32Array

TREE_COUNT = 32
MAX_LEAVES = 8
LEARNING_RATE = 0.25
ROW_SUBSAMPLE_FRACTION = 0.7  # Per tree.
COLUMN_SUBSAMPLE_FRACTION = 0.5  # Per tree.
MIN_ROWS_PER_LEAF = 5
L2_PENALTY = 1.0  # Added to the Hessian of each leaf.
MAX_BINS = 254  # Not counting the bin for missing values.
LOWEST_BIN_EDGE = -1e300
# Position of an edge between two adjacent training values. A new value can lie exactly halfway between them, and
# rounding must not decide its bin.
BIN_EDGE_FRACTION = 0.4999
# The Hessian of the log loss at probability 0.5. The squared error is scaled to match, so that `L2_PENALTY` has the
# same strength for both losses.
REGRESSION_HESSIAN_SCALE = 0.25
SPLIT_FIELD_COUNT = SPLIT_BIN + 1


def compute_bin_edges(column: Float64Array, min_gap: float, max_bins: int = MAX_BINS) -> tuple[Float64Array, bool]:
    """Return the lower edge of each bin, and whether every distinct value has a separate bin.

    Values that differ by at most `min_gap` count as equal.
    """
    sorted_values = np.sort(column[~np.isnan(column)])
    # An edge can lie between each of these indices and the next.
    boundary_indices = np.flatnonzero(np.diff(sorted_values) > min_gap)
    is_exact = len(boundary_indices) < max_bins
    if not is_exact:
        value_counts = np.diff(boundary_indices, prepend=-1)
        interior_quantiles = find_capped_quantiles(value_counts, len(sorted_values), max_bins)[1:-1]
        boundary_indices = boundary_indices[np.unique(interior_quantiles)]
    lower_values = sorted_values[boundary_indices]
    upper_values = sorted_values[boundary_indices + 1]
    interior_edges = lower_values + BIN_EDGE_FRACTION * (upper_values - lower_values)
    return np.append(LOWEST_BIN_EDGE, interior_edges), is_exact


def assign_bins(column: Float64Array, edges: Float64Array) -> Array:
    """Return the bin of each value as a uint8, with bin 0 for missing values."""
    return np.where(np.isnan(column), 0, edges.searchsorted(column)).astype(np.uint8)


class GradientBooster:
    """Boost the target columns in rotation, on the log loss for classification and the squared error for regression.

    `columns` has shape (columns, rows), and `bin_edges` holds the edges of each column. `target_matrix` is centered and
    has shape (rows, target columns). `sample_weight` has mean 1, and `class_count` is 0 for regression.
    """

    def __init__(
        self,
        columns: Float64Array,
        bin_edges: list[Float64Array],
        target_matrix: Float64Array,
        sample_weight: Float64Array,
        class_count: int,
    ) -> None:
        self.sample_weight = sample_weight
        self.class_count = class_count
        self.targets = (target_matrix > 0).T.astype(np.float64) if class_count else target_matrix.T
        self.raw_predictions = np.zeros(self.targets.shape)
        if class_count:
            weighted_class_sizes = (self.targets * sample_weight).sum(axis=1, keepdims=True)
            smoothed_priors = (weighted_class_sizes + 0.5) / (len(sample_weight) + 1)
            self.raw_predictions += scipy.special.logit(smoothed_priors)
        self.grower_state = _build_grower_state(columns, bin_edges)
        # The largest chi-squared statistic of any split on each column.
        self.split_statistics = np.zeros(len(columns))

    def _update_derivatives(self, target_index: int) -> tuple[Array, Array]:
        """Write each row's negative gradient and Hessian to the grower state, and return views of them."""
        raw_predictions = self.raw_predictions[target_index]
        targets = self.targets[target_index]
        negative_gradients, hessians = self.grower_state.derivatives.T
        if self.class_count:
            probabilities = scipy.special.expit(raw_predictions)
            negative_gradients[:] = (targets - probabilities) * self.sample_weight
            hessians[:] = probabilities * (1 - probabilities) * self.sample_weight
        else:
            negative_gradients[:] = (targets - raw_predictions) * self.sample_weight * REGRESSION_HESSIAN_SCALE
            hessians[:] = self.sample_weight * REGRESSION_HESSIAN_SCALE
        return negative_gradients, hessians

    def grow_trees(self) -> list[Int32Array]:
        """Run `TREE_COUNT` boosting iterations, and return the splits of each tree that has any."""
        row_count, column_count = self.grower_state.bins.shape
        if not column_count:  # All features are text.
            return []
        rng = np.random.RandomState(0)
        sampled_column_count = math.ceil(COLUMN_SUBSAMPLE_FRACTION * column_count)
        leaf_indices = np.zeros(row_count, np.int32)
        trees = []
        for iteration in range(TREE_COUNT):
            target_index = iteration % len(self.targets)
            negative_gradients, hessians = self._update_derivatives(target_index)
            row_indices = np.flatnonzero(rng.random(row_count) < ROW_SUBSAMPLE_FRACTION).astype(np.int32)
            column_indices = np.sort(rng.permutation(column_count)[:sampled_column_count]).astype(np.int32)
            splits = np.zeros((MAX_LEAVES - 1, SPLIT_FIELD_COUNT), np.int32)
            split_count = grow_tree(self.grower_state, row_indices, column_indices, splits, leaf_indices)
            if split_count:
                gradient_sums = np.bincount(leaf_indices, negative_gradients)
                hessian_sums = np.bincount(leaf_indices, hessians)
                leaf_values = gradient_sums / (hessian_sums + L2_PENALTY)
                gains = _compute_split_gains(splits[:split_count], gradient_sums.tolist(), hessian_sums.tolist())
                statistics = gains / _compute_dispersion(negative_gradients, hessians)
                np.maximum.at(self.split_statistics, splits[:split_count, SPLIT_COLUMN], statistics)
                self.raw_predictions[target_index] += (LEARNING_RATE * leaf_values).take(leaf_indices)
                trees.append(splits[:split_count])
        return trees

    def find_significant_columns(self) -> BoolArray:
        """Return a mask of the columns with a split that chance does not explain, or else of the best column.

        The largest of n independent chi-squared statistics with one degree of freedom is about 2 log n, and each bin
        of each column is a possible split.
        """
        critical_value = 2 * math.log(max(1, self.grower_state.histogram_offsets[-1]))
        return np.asarray(self.split_statistics >= min(critical_value, self.split_statistics.max(initial=0)))

    def compute_residual_z_score(self, column_index: int) -> float:
        """Return a z-score for the variation of the first target's residuals between the bins of one column.

        The statistic is a penalized chi-squared, standardized under the null hypothesis that the bins do not differ.
        """
        negative_gradients, hessians = (derivative.astype(np.float64) for derivative in self._update_derivatives(0))
        bin_indices = self.grower_state.bins[:, column_index]
        gradient_sums = np.bincount(bin_indices, negative_gradients)
        hessian_sums = np.bincount(bin_indices, hessians)
        dispersion = _compute_dispersion(negative_gradients, hessians)
        statistic = (gradient_sums * gradient_sums / (hessian_sums + L2_PENALTY)).sum() / dispersion
        expected_terms = hessian_sums / (hessian_sums + L2_PENALTY)
        standard_error = np.sqrt(2 * (expected_terms * expected_terms).sum())
        return float((statistic - expected_terms.sum()) / standard_error)


def _compute_dispersion(negative_gradients: Array, hessians: Array) -> float:
    """Return the variance of the gradients per unit of Hessian, which converts a gain to a chi-squared statistic."""
    hessian_sum = max(float(hessians.sum()), MIN_DIVISOR)
    return max(float((negative_gradients * negative_gradients).sum()) / hessian_sum, MIN_DIVISOR)


def _compute_split_gains(splits: Int32Array, gradient_sums: list[float], hessian_sums: list[float]) -> Float64Array:
    """Return the gain of each split, by merging the sums of the leaves in place, from the last split to the first."""

    def compute_score(leaf: int) -> float:
        return gradient_sums[leaf] ** 2 / (hessian_sums[leaf] + L2_PENALTY)

    gains = np.empty(len(splits))
    for leaf in range(len(splits), 0, -1):
        parent = int(splits[leaf - 1, SPLIT_PARENT])
        split_score = compute_score(parent) + compute_score(leaf)
        gradient_sums[parent] += gradient_sums[leaf]
        hessian_sums[parent] += hessian_sums[leaf]
        gains[leaf - 1] = split_score - compute_score(parent)
    return gains


def _build_grower_state(columns: Float64Array, bin_edges: list[Float64Array]) -> TreeGrowerState:
    """Bin `columns`, and allocate the buffers that all trees share."""
    row_count = columns.shape[1]
    bins = np.empty((row_count, len(bin_edges)), np.uint8)
    for column_index, (column, edges) in enumerate(zip(columns, bin_edges, strict=True)):
        bins[:, column_index] = assign_bins(column, edges)
    histogram_offsets = np.cumsum([0, *(len(edges) + 1 for edges in bin_edges)]).astype(np.int32)
    return TreeGrowerState(
        bins=bins,
        histogram_offsets=histogram_offsets,
        derivatives=np.zeros((row_count, 2), np.float32),
        min_samples_leaf=MIN_ROWS_PER_LEAF,
        l2_regularization=L2_PENALTY,
        histograms=np.zeros((MAX_LEAVES, histogram_offsets[-1], 3)),
        best_splits=np.zeros((MAX_LEAVES, SPLIT_FIELD_COUNT), np.int32),
        split_gains=np.zeros(MAX_LEAVES),
        right_row_indices=np.zeros(row_count + 1, np.int32),
    )


def build_per_bin_splits(column_index: int, edge_count: int) -> Int32Array:
    """Return the splits of a tree with one leaf per bin of a column. Missing values stay in the first leaf."""
    edge_indices = np.arange(edge_count)
    parent_leaves = edge_indices
    column_indices = np.full(edge_count, column_index)
    # Missing values never reach a split after the first. Sending them right there lets the SQL export write the tree
    # as one flat CASE expression.
    missing_goes_right = edge_indices > 0
    return np.column_stack([parent_leaves, column_indices, missing_goes_right, edge_indices]).astype(np.int32)


def get_split_thresholds(splits: Int32Array, bin_edges: list[Float64Array]) -> Float64Array:
    """Return the bin edge at which each split divides its column."""
    locations = splits[:, [SPLIT_COLUMN, SPLIT_BIN]]
    return np.array([bin_edges[column_index][edge_index] for column_index, edge_index in locations], np.float64)
