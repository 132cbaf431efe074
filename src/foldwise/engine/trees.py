"""Kernels for small decision trees, grown best-first on histograms of binned columns.

A tree is a list of splits. Every row starts in leaf 0, and the n-th split, counting from 1, moves some rows of an
existing leaf to the new leaf n, its right child.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from foldwise.engine.jit import (
    Float32Array2D,
    Float64,
    Float64Array1D,
    Float64Array2D,
    Float64Array3D,
    Int32Array1D,
    Int32Array2D,
    ReadOnlyFloat64Array1D,
    ReadOnlyInt32Array1D,
    ReadOnlyInt32Array2D,
    inline,
    kernel,
)

BinMatrix = Annotated[NDArray[np.uint8], types.uint8[:, ::1]]

# Fields of a split. It moves the rows of leaf SPLIT_PARENT whose bin in SPLIT_COLUMN is above SPLIT_BIN, and those with
# a missing value if SPLIT_MISSING_GOES_RIGHT is 1.
SPLIT_PARENT, SPLIT_COLUMN, SPLIT_MISSING_GOES_RIGHT, SPLIT_BIN = range(4)
# Sums in a histogram bin.
GRADIENT, HESSIAN, ROW_COUNT = range(3)
MISSING_BIN = 0


class TreeGrowerState(NamedTuple):
    """The data, hyperparameters and scratch buffers that the trees of one training set share."""

    bins: BinMatrix  # [row, column]. MISSING_BIN for a missing value, and otherwise 1 or more.
    histogram_offsets: Int32Array1D  # The index of each column's first bin in a histogram, and then the bin count.
    derivatives: Float32Array2D  # [row, GRADIENT or HESSIAN]
    min_samples_leaf: int
    l2_regularization: Float64  # Added to each leaf's Hessian.
    histograms: Float64Array3D  # Scratch: [leaf, bin, GRADIENT or HESSIAN or ROW_COUNT].
    best_splits: Int32Array2D  # Scratch: each leaf's best split.
    split_gains: Float64Array1D  # Scratch: the gain of each leaf's best split.
    right_row_indices: Int32Array1D  # Scratch: the rows of the newest leaf.


@inline
def _build_histogram(
    state: TreeGrowerState, row_indices: Int32Array1D, column_indices: Int32Array1D, histogram: Float64Array2D
) -> None:
    histogram[:] = 0
    for row in row_indices:
        row_bins = state.bins[row]
        gradient = state.derivatives[row, GRADIENT]
        hessian = state.derivatives[row, HESSIAN]
        for column in column_indices:
            # Numba omits its check for a negative index if the index is unsigned.
            bin_index = np.uint32(state.histogram_offsets[np.uint32(column)] + row_bins[np.uint32(column)])
            histogram[bin_index, GRADIENT] += gradient
            histogram[bin_index, HESSIAN] += hessian
            histogram[bin_index, ROW_COUNT] += 1


@inline
def _find_best_split(state: TreeGrowerState, column_indices: Int32Array1D, leaf: int) -> None:
    """Set `state.best_splits[leaf]` and `state.split_gains[leaf]`. The gain is 0 if no split is valid and useful."""
    histogram = state.histograms[leaf]
    best_split = state.best_splits[leaf]
    l2 = state.l2_regularization
    offsets = state.histogram_offsets
    total_gradient = total_hessian = total_count = 0.0
    for bin_index in range(offsets[column_indices[0]], offsets[column_indices[0] + 1]):
        total_gradient += histogram[bin_index, GRADIENT]
        total_hessian += histogram[bin_index, HESSIAN]
        total_count += histogram[bin_index, ROW_COUNT]
    best_score = unsplit_score = total_gradient * total_gradient / (total_hessian + l2)
    for column in column_indices:
        missing_bin_index = offsets[column]
        for missing_goes_right in range(2 if histogram[missing_bin_index, ROW_COUNT] else 1):
            left_gradient = left_hessian = left_count = 0.0
            for bin_index in range(missing_bin_index + missing_goes_right, offsets[column + 1] - 1):
                left_gradient += histogram[bin_index, GRADIENT]
                left_hessian += histogram[bin_index, HESSIAN]
                left_count += histogram[bin_index, ROW_COUNT]
                right_gradient = total_gradient - left_gradient
                left_score = left_gradient * left_gradient / (left_hessian + l2)
                right_score = right_gradient * right_gradient / (total_hessian - left_hessian + l2)
                if (
                    left_score + right_score > best_score
                    and min(left_count, total_count - left_count) >= state.min_samples_leaf
                    and histogram[bin_index, ROW_COUNT]
                ):
                    best_score = left_score + right_score
                    best_split[SPLIT_PARENT] = leaf
                    best_split[SPLIT_COLUMN] = column
                    best_split[SPLIT_MISSING_GOES_RIGHT] = missing_goes_right
                    best_split[SPLIT_BIN] = bin_index - missing_bin_index
    state.split_gains[leaf] = best_score - unsplit_score


@kernel
def grow_tree(
    state: TreeGrowerState,
    row_indices: Int32Array1D,
    column_indices: Int32Array1D,
    splits: Int32Array2D,
    leaf_indices: Int32Array1D,
) -> int:
    """Grow a tree on a subsample of rows and columns, and return how many rows of `splits` were filled.

    `leaf_indices` receives the leaf of every row, including those outside the subsample.
    """
    leaf_indices[:] = 0
    _build_histogram(state, row_indices, column_indices, state.histograms[0])
    _find_best_split(state, column_indices, 0)
    for new_leaf in range(1, 1 + len(splits)):
        parent = 0
        for leaf in range(new_leaf):
            if state.split_gains[leaf] > state.split_gains[parent]:
                parent = leaf
        if not state.split_gains[parent]:
            return new_leaf - 1
        split = splits[new_leaf - 1]
        for field in range(len(split)):
            split[field] = state.best_splits[parent, field]
        column = split[SPLIT_COLUMN]
        threshold_bin = split[SPLIT_BIN]
        missing_goes_right = split[SPLIT_MISSING_GOES_RIGHT] == 1
        # The loops over rows are branchless, because the CPU cannot predict the side that a row takes.
        for row in range(len(leaf_indices)):
            row_bin = state.bins[row, column]
            goes_right = (row_bin > threshold_bin) | ((row_bin == MISSING_BIN) & missing_goes_right)
            leaf_indices[row] += (new_leaf - parent) * ((leaf_indices[row] == parent) & goes_right)
        if new_leaf < len(splits):
            right_count = 0
            for row in row_indices:
                state.right_row_indices[right_count] = row
                right_count += leaf_indices[row] == new_leaf
            _build_histogram(state, state.right_row_indices[:right_count], column_indices, state.histograms[new_leaf])
            for bin_index in range(state.histograms.shape[1]):
                for field in range(state.histograms.shape[2]):
                    state.histograms[parent, bin_index, field] -= state.histograms[new_leaf, bin_index, field]
            _find_best_split(state, column_indices, parent)
            _find_best_split(state, column_indices, new_leaf)
    return len(splits)


@kernel
def find_leaf_indices(
    column_values: Float64Array2D,
    split_counts: ReadOnlyInt32Array1D,
    splits: ReadOnlyInt32Array2D,
    thresholds: ReadOnlyFloat64Array1D,
    leaf_indices: Int32Array2D,
) -> None:
    """Apply the trees to `column_values[column, row]`, and write `leaf_indices[tree, row]`, which must be zeros.

    `splits` and `thresholds` are concatenated over the trees, with `split_counts[tree]` entries for each.
    """
    split_index = 0
    for tree, split_count in enumerate(split_counts):
        row_leaves = leaf_indices[tree]
        for new_leaf in range(1, 1 + split_count):
            values = column_values[splits[split_index, SPLIT_COLUMN]]
            threshold = thresholds[split_index]
            parent = splits[split_index, SPLIT_PARENT]
            missing_goes_right = splits[split_index, SPLIT_MISSING_GOES_RIGHT] == 1
            for row in range(len(row_leaves)):  # Branchless, so that LLVM vectorizes it.
                is_missing = values[row] != values[row]
                goes_right = (values[row] > threshold) | (missing_goes_right & is_missing)
                row_leaves[row] = new_leaf if goes_right & (row_leaves[row] == parent) else row_leaves[row]
            split_index += 1
