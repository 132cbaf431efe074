"""Kernels that compute a network's first layer along permutations of the features, for Shapley values.

A *path* joins one explained row and one background row. Each of its *steps* is a feature in which they differ, and
yields two coalitions: the background row with the features so far taken from the explained row, and its complement.
The last step therefore yields the explained row and the background row. Coalitions are stored in that order, two per
step, and the paths of one explained row are adjacent. Every row of floats is a whole number of vectors wide.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from foldwise.engine.jit import (
    Float32Array2D,
    Float32Array3D,
    Float64Array1D,
    Float64Array2D,
    Int32Array1D,
    Int32Array2D,
    Int64Array2D,
    kernel,
)
from foldwise.engine.network.activations import apply_activation
from foldwise.engine.simd.cpu import LANES
from foldwise.engine.simd.gemm import MatrixView
from foldwise.engine.simd.vectors import get_pointer, load, splat, store

# Fields of an entry of the queue: a node, and the coalitions of one parity from a start to a stop that reach it.
QUEUE_FIELD_COUNT = 3
QUEUE_NODE, QUEUE_START, QUEUE_STOP = range(QUEUE_FIELD_COUNT)


class PathSteps(NamedTuple):
    """The steps of all paths of a block of explained rows."""

    feature_count: int
    background_indices: Int32Array1D  # The background row of each of one explained row's paths.
    weights: Float64Array2D  # [row, path]. A path with a weight of 0 has no steps.
    offsets: Int32Array1D  # The index of each path's first step, and then the step count.
    features: Int32Array1D  # The feature of each step.


class FeatureTerms(NamedTuple):
    """A quantity that is a sum over the features, for several rows."""

    terms: Float32Array3D  # [row, feature, unit]
    totals: Float32Array2D  # [row, unit]: the sum of the terms, plus any constant.


class TreeNodes(NamedTuple):
    """Decision trees as parallel arrays over their nodes. A node's right child follows its left child."""

    root_indices: Int32Array1D
    left_children: Int32Array1D  # A leaf is its own left child.
    split_columns: Int32Array1D
    thresholds: Float64Array1D  # A larger value goes to the right child.
    missing_goes_right: Annotated[NDArray[np.bool], types.boolean[::1]]
    column_features: Int32Array1D  # The feature from which each column derives.


class TreeScratch(NamedTuple):
    """The buffers of `add_leaf_values`."""

    feature_steps: Int32Array1D  # [feature]
    queue: Int32Array2D  # [2 * nodes + 2, QUEUE_ field]
    leaf_entries: Int32Array1D  # [2 * nodes + 1]
    increments: Float32Array2D  # [2 * features + 2, unit]. Zeros on entry and on exit.


@kernel
def list_steps(
    row_hashes: Int64Array2D, background_hashes: Int64Array2D, feature_orders: Int32Array2D, out: PathSteps
) -> int:
    """Fill `out` from the [row, feature] hashes of the values and each path's feature order. Return the step count."""
    path_count = len(feature_orders)
    step_count = 0
    for row in range(len(row_hashes)):
        for path in range(path_count):
            background_row = out.background_indices[path]
            for position in range(feature_orders.shape[1] if out.weights[row, path] else 0):
                feature = np.uint32(feature_orders[path, position])
                out.features[np.uint32(step_count)] = feature
                step_count += row_hashes[row, feature] != background_hashes[background_row, feature]
            out.offsets[row * path_count + path + 1] = step_count
    return step_count


@kernel
def sum_terms(steps: PathSteps, rows: FeatureTerms, background: FeatureTerms, out: Float32Array2D) -> None:
    """Write the total of each coalition to `out[coalition, unit]`. Each differs from an earlier one by one term."""
    row_count, feature_count, width = rows.terms.shape
    path_count = len(steps.background_indices)
    for path in range(row_count * path_count):
        row = path // path_count
        background_row = steps.background_indices[path % path_count]
        row_terms = get_pointer(rows.terms) + row * feature_count * width
        background_terms = get_pointer(background.terms) + background_row * feature_count * width
        previous_sums = get_pointer(background.totals) + background_row * width
        previous_complement = get_pointer(rows.totals) + row * width
        for step in range(steps.offsets[path], steps.offsets[path + 1]):
            term_offset = steps.features[np.uint32(step)] * width
            sums = get_pointer(out) + 2 * step * width
            complement = sums + width
            for unit in range(0, width, LANES):
                difference = load(row_terms + (term_offset + unit)) - load(background_terms + (term_offset + unit))
                store(sums + unit, load(previous_sums + unit) + difference)
                store(complement + unit, load(previous_complement + unit) - difference)
            previous_sums = sums
            previous_complement = complement


@kernel
def add_leaf_values(
    steps: PathSteps,
    trees: TreeNodes,
    leaf_values: Float32Array2D,
    row_columns: Float64Array2D,
    background_columns: Float64Array2D,
    scratch: TreeScratch,
    out: Float32Array2D,
) -> None:
    """Add to `out[coalition, unit]` the `leaf_values[node, unit]` of the leaf that it reaches in each tree.

    The coalitions of a path descend together, as a range that divides only where its two rows take different sides.
    `row_columns` and `background_columns` are [row, column].
    """
    width = out.shape[1]
    path_count = len(steps.background_indices)
    queue = scratch.queue
    increments = get_pointer(scratch.increments)
    for path in range(len(row_columns) * path_count):
        row = path // path_count
        background_row = np.uint32(steps.background_indices[path % path_count])
        first_step = steps.offsets[path]
        step_count = steps.offsets[path + 1] - first_step
        if not step_count:
            continue
        for step in range(step_count):
            scratch.feature_steps[steps.features[first_step + step]] = step
        queue_length = 2 * len(trees.root_indices)
        for entry in range(queue_length):
            queue[entry, QUEUE_NODE] = trees.root_indices[entry >> 1]
            queue[entry, QUEUE_START] = entry & 1
            queue[entry, QUEUE_STOP] = 2 * step_count + (entry & 1)

        # Breadth-first and branchless, so that the CPU overlaps the nodes. Unsigned indices need no wraparound check.
        entry = 0
        leaf_count = 0
        while entry < queue_length:
            node = np.uint32(queue[np.uint64(entry), QUEUE_NODE])
            start = queue[np.uint64(entry), QUEUE_START]
            stop = queue[np.uint64(entry), QUEUE_STOP]
            column = np.uint32(trees.split_columns[node])
            row_value = row_columns[np.uint64(row), column]
            background_value = background_columns[background_row, column]
            threshold = trees.thresholds[node]
            missing_goes_right = trees.missing_goes_right[node]
            row_goes_right = (row_value > threshold) | (missing_goes_right & (row_value != row_value))
            background_goes_right = (background_value > threshold) | (
                missing_goes_right & (background_value != background_value)
            )
            sides_differ = row_goes_right ^ background_goes_right
            parity = start & 1
            boundary = 2 * scratch.feature_steps[np.uint32(trees.column_features[column])] + parity
            has_row_value = (boundary <= start) ^ (parity == 1)
            start_goes_right = background_goes_right ^ (sides_differ & has_row_value)
            is_divided = sides_differ & (start < boundary) & (boundary < stop)
            left_child = trees.left_children[node]
            first_entry = np.uint64(queue_length)
            second_entry = np.uint64(queue_length + 1)
            queue[first_entry, QUEUE_NODE] = left_child + start_goes_right
            queue[first_entry, QUEUE_START] = start
            queue[first_entry, QUEUE_STOP] = stop + is_divided * (boundary - stop)
            queue[second_entry, QUEUE_NODE] = left_child + 1 - start_goes_right
            queue[second_entry, QUEUE_START] = boundary
            queue[second_entry, QUEUE_STOP] = stop
            queue_length += (left_child != node) * (1 + is_divided)
            scratch.leaf_entries[np.uint64(leaf_count)] = entry
            leaf_count += left_child == node
            entry += 1

        for leaf in range(leaf_count):
            leaf_entry = np.uint32(scratch.leaf_entries[leaf])
            values = get_pointer(leaf_values) + queue[leaf_entry, QUEUE_NODE] * width
            at_start = increments + queue[leaf_entry, QUEUE_START] * width
            at_stop = increments + queue[leaf_entry, QUEUE_STOP] * width
            for unit in range(0, width, LANES):
                store(at_start + unit, load(at_start + unit) + load(values + unit))
                store(at_stop + unit, load(at_stop + unit) - load(values + unit))
        sums = get_pointer(out) + 2 * first_step * width
        for unit in range(0, 2 * width, LANES):  # A coalition and its complement are adjacent.
            running_sum = splat(0.0)
            for offset in range(unit, 2 * step_count * width, 2 * width):
                running_sum = running_sum + load(increments + offset)
                store(sums + offset, load(sums + offset) + running_sum)
        for offset in range(0, 2 * (step_count + 1) * width, LANES):
            store(increments + offset, splat(0.0))


@kernel
def add_weighted_inputs(inputs: Float32Array2D, weights: Float32Array2D, out: Float32Array2D) -> None:
    """Add to `out[coalition, unit]` the product of the first columns of `inputs` and `weights[input, unit]`."""
    input_count, width = weights.shape
    for coalition in range(len(out)):
        sums = get_pointer(out) + coalition * width
        for index in range(input_count):
            factor = splat(inputs[coalition, index])
            input_weights = get_pointer(weights) + index * width
            for unit in range(0, width, LANES):
                store(sums + unit, load(sums + unit) + factor * load(input_weights + unit))


@kernel
def activate_sums(activation: int, sums: Float32Array2D) -> None:
    """Apply the activation function to `sums` in place."""
    pointer = get_pointer(sums)
    apply_activation(activation, MatrixView(pointer, 0, LANES), pointer, pointer, 1, sums.size // LANES, False)


@kernel
def add_marginal_contributions(
    steps: PathSteps, predictions: Float64Array2D, output_indices: Int32Array1D, out: Float64Array2D
) -> None:
    """Add to `out[row, feature]` each step's weighted change of `predictions[coalition, output_indices[row]]`.

    That is the mean of the feature's marginal contributions in the path's order and in its reverse.
    """
    path_count = len(steps.background_indices)
    for path in range(len(out) * path_count):
        first_step = steps.offsets[path]
        stop_step = steps.offsets[path + 1]
        if stop_step == first_step:
            continue
        row = path // path_count
        output = np.uint32(output_indices[row])
        half_weight = steps.weights[row, path % path_count] / 2
        previous_gap = predictions[2 * stop_step - 1, output] - predictions[2 * stop_step - 2, output]
        for step in range(first_step, stop_step):
            gap = predictions[np.uint64(2 * step), output] - predictions[np.uint64(2 * step + 1), output]
            out[row, np.uint32(steps.features[np.uint32(step)])] += half_weight * (gap - previous_gap)
            previous_gap = gap
