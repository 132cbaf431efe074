"""Kernels for extremely randomized trees (Geurts et al., 2006), which are too deep for the kernels of `trees`.

A tree is a set of parallel arrays over its nodes. The two children of a node are adjacent and follow it. A leaf is its
own left child, so a row that has reached a leaf stays there.
"""

from typing import NamedTuple

import numpy as np

from foldwise.engine.jit import (
    Float32Array1D,
    Float64Array2D,
    Int32Array1D,
    Int32Array2D,
    ReadOnlyFloat64Array1D,
    ReadOnlyInt32Array1D,
    inline,
    kernel,
)
from foldwise.engine.simd.rng import derive_stream_seed, draw_integer
from foldwise.engine.trees import BinMatrix

# Fields of a node. It holds the rows at `row_indices[NODE_START:NODE_END]`, and sends those whose bin in NODE_COLUMN is
# above NODE_BIN to its right child.
NODE_FIELD_COUNT = 5
NODE_LEFT_CHILD, NODE_COLUMN, NODE_BIN, NODE_START, NODE_END = range(NODE_FIELD_COUNT)
MAX_DRAWS_PER_CANDIDATE = 8  # A draw fails if its two rows share a bin.
RANDOM_NUMBERS_PER_DRAW = 4
ROUTING_BLOCK_ROWS = 16  # These rows descend a tree together, so that the CPU overlaps their memory accesses.


class ForestGrowerState(NamedTuple):
    """The data, hyperparameters and scratch buffers that the trees of one forest share."""

    bins: BinMatrix  # [column, row]
    targets: Float32Array1D  # Class indices if `has_classes`.
    has_classes: bool
    candidate_count: int  # The number of random splits from which each node takes the best.
    node_targets: Float32Array1D  # Scratch: the targets of the current node's rows.
    right_row_indices: Int32Array1D  # Scratch: the rows of the current node's right child.


@inline
def _gather_node_targets(state: ForestGrowerState, row_indices: Int32Array1D) -> tuple[float, bool]:
    """Fill `state.node_targets` relative to the first row's target. Return their sum, and whether any is not 0.

    With classes, a node therefore separates the class of its first row from all others.
    """
    first_target = state.targets[row_indices[0]]
    target_sum = np.float32(0)
    is_impure = False
    for position, row in enumerate(row_indices):
        difference = state.targets[np.uint32(row)] - first_target
        target = np.float32(difference != 0) if state.has_classes else difference
        state.node_targets[position] = target
        target_sum += target
        is_impure |= difference != 0
    return float(target_sum), is_impure


@inline
def _choose_split(state: ForestGrowerState, row_indices: Int32Array1D, seed: int, node: Int32Array1D) -> bool:
    """Write to `node` the best of some splits, each between two random rows. Return whether there was any."""
    row_count = len(row_indices)
    target_sum, is_impure = _gather_node_targets(state, row_indices)
    if not is_impure:
        return False
    best_score = -1.0
    remaining_count = state.candidate_count
    for draw_index in range(MAX_DRAWS_PER_CANDIDATE * state.candidate_count):
        counter = RANDOM_NUMBERS_PER_DRAW * draw_index
        column = draw_integer(len(state.bins), seed, counter)
        bins = state.bins[column]
        first_bin = np.int64(bins[row_indices[draw_integer(row_count, seed, counter + 1)]])
        second_bin = np.int64(bins[row_indices[draw_integer(row_count, seed, counter + 2)]])
        if first_bin == second_bin:
            continue
        bin_offset = draw_integer(int(abs(first_bin - second_bin)), seed, counter + 3)
        threshold_bin = min(first_bin, second_bin) + np.int64(bin_offset)
        right_count = 0
        right_sum = np.float32(0)
        for position, row in enumerate(row_indices):  # Branchless, because the side of a row is unpredictable.
            goes_right = bins[np.uint32(row)] > threshold_bin
            right_count += goes_right
            right_sum += state.node_targets[position] * np.float32(goes_right)
        left_count = row_count - right_count
        left_sum = target_sum - right_sum
        score = float(left_sum * left_sum / left_count + right_sum * right_sum / right_count)
        if score > best_score:
            best_score = score
            node[NODE_COLUMN] = column
            node[NODE_BIN] = threshold_bin
        remaining_count -= 1
        if not remaining_count:
            break
    return best_score >= 0


@inline
def _partition_rows(state: ForestGrowerState, row_indices: Int32Array1D, node: Int32Array1D) -> int:
    """Move the rows of the left child of `node` to the front of `row_indices`, in order, and return their count."""
    bins = state.bins[node[NODE_COLUMN]]
    threshold_bin = node[NODE_BIN]
    left_count = right_count = 0
    for row in row_indices:
        goes_right = bins[np.uint32(row)] > threshold_bin
        row_indices[np.uint32(left_count)] = row
        state.right_row_indices[np.uint32(right_count)] = row
        left_count += not goes_right
        right_count += goes_right
    for position in range(right_count):
        row_indices[left_count + position] = state.right_row_indices[position]
    return left_count


@kernel
def grow_random_tree(state: ForestGrowerState, row_indices: Int32Array1D, seed: int, nodes: Int32Array2D) -> int:
    """Grow a tree on `row_indices`, which must be in random order, and return how many rows of `nodes` were filled.

    `nodes[node, field]` must be zeros, with at least twice as many rows as there are `row_indices`.
    """
    nodes[0, NODE_END] = len(row_indices)
    node_count = 1
    node_index = 0
    while node_index < node_count:
        node = nodes[node_index]
        node_rows = row_indices[node[NODE_START] : node[NODE_END]]
        node[NODE_LEFT_CHILD] = node_index
        if _choose_split(state, node_rows, derive_stream_seed(seed, node_index), node):
            boundary = node[NODE_START] + _partition_rows(state, node_rows, node)
            node[NODE_LEFT_CHILD] = node_count
            nodes[node_count, NODE_START] = node[NODE_START]
            nodes[node_count, NODE_END] = boundary
            nodes[node_count + 1, NODE_START] = boundary
            nodes[node_count + 1, NODE_END] = node[NODE_END]
            node_count += 2
        node_index += 1
    return node_count


@kernel
def descend_trees(
    column_values: Float64Array2D,
    left_children: ReadOnlyInt32Array1D,
    split_columns: ReadOnlyInt32Array1D,
    thresholds: ReadOnlyFloat64Array1D,
    node_indices: Int32Array2D,
) -> None:
    """Move each of `node_indices[tree, row]` from a root to the leaf that `column_values[column, row]` reaches.

    A value above the threshold goes to the right child, and a missing value to the left one. No value may be above a
    leaf's threshold.
    """
    row_count = node_indices.shape[1]
    for row_nodes in node_indices:
        for start in range(0, row_count, ROUTING_BLOCK_ROWS):
            has_moved = True
            while has_moved:
                has_moved = False
                for signed_row in range(start, min(start + ROUTING_BLOCK_ROWS, row_count)):
                    # Numba omits its check for a negative index if the index is unsigned.
                    row = np.uint32(signed_row)
                    node = np.uint32(row_nodes[row])
                    goes_right = column_values[np.uint32(split_columns[node]), row] > thresholds[node]
                    child = left_children[node] + goes_right
                    row_nodes[row] = child
                    has_moved |= child != node
