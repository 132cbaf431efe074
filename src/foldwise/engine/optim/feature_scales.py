"""Learned feature scales: one trainable factor per network input.

Weight decay on both a factor and its weights drives an uninformative input to zero, as a group lasso does. The factors
multiply the first layer's weights instead of the rows. That is cheap, and the trained network is an ordinary one.

The optimizer updates a copy of the first layer, the *unscaled weights*. Before each batch, `apply_feature_scales`
derives from them the weights that the forward pass reads. For the bins of an embedded column it writes cumulative sums,
and it folds the bins' means into the biases, as `network.embedding_lookup` requires. `update_scaled_layer` applies the
chain rule to that map.
"""

from collections.abc import Callable
from typing import NamedTuple

from foldwise.engine.jit import Float32Array1D, Float32Array2D, Float64, inline
from foldwise.engine.network.embedding_lookup import INPUT_IS_LINKED, INPUT_MEAN, INPUT_ZEROS
from foldwise.engine.network.layout import Workspace
from foldwise.engine.optim.updates import OptimizerStep, compute_updated_weights, update_weights
from foldwise.engine.simd.cpu import LANES
from foldwise.engine.simd.gemm import MatrixView, make_blocked_routine, transpose_matrix
from foldwise.engine.simd.intrinsics import emit_if_equal, emit_loop, make_subroutine
from foldwise.engine.simd.vectors import (
    Pointer,
    Vector,
    allocate_vector,
    fma,
    get_pointer,
    load,
    select_if_greater,
    splat,
    store,
)

# A factor's gradient is a sum over units, in which unit u goes to partial sum u % PARTIAL_SUM_COUNT. The count does not
# depend on the vector width or on packing, so neither does the rounding.
PARTIAL_SUM_COUNT = 16
SCRATCH_FLOAT_COUNT = 2 * PARTIAL_SUM_COUNT * LANES


class FeatureScales(NamedTuple):
    """The state of the learned feature scales of a network or a pack."""

    input_count: int  # 0 if no scales are learned.
    # A factor is stored divided by this, so that it learns this many times faster than a weight.
    learning_rate_multiplier: Float64
    factors_offset: int  # In `Workspace.weights`. A factor takes one float, or one vector if packed.
    input_params: Float32Array2D  # Like `EmbeddingIndices.input_params`, but for all inputs.
    unscaled_weights: Float32Array1D
    unit_mask: Float32Array1D  # For one row of weights: 1 for a unit, and 0 for padding.
    scratch: Float32Array1D  # SCRATCH_FLOAT_COUNT floats for partial sums, and then one row of weights.


class _ScaleFactors(NamedTuple):
    input_count: int
    stored_factors: MatrixView  # One row per input. The row stride is LANES if packed, and otherwise 1.
    learning_rate_multiplier: Vector
    linked_mask: Pointer
    means: Pointer


def _make_scale_routine(width: int) -> Callable[[_ScaleFactors, MatrixView, MatrixView], None]:
    def scale_block(factors: _ScaleFactors, unscaled: MatrixView, out: MatrixView) -> None:
        offsets = range(0, width * LANES, LANES)
        biases = [allocate_vector(load(unscaled.pointer + offset)) for offset in offsets]
        cumulative_sums = [allocate_vector(splat(0.0)) for _ in offsets]
        with emit_loop(factors.input_count) as input_index:
            factor_pointer = factors.stored_factors.pointer + input_index * factors.stored_factors.row_stride
            stored_factor = allocate_vector(splat(factor_pointer[0]))
            with emit_if_equal(factors.stored_factors.row_stride, LANES):
                store(stored_factor, load(factor_pointer))
            factor = load(stored_factor) * factors.learning_rate_multiplier
            is_linked = splat(factors.linked_mask[input_index])
            negative_mean = splat(factors.means[input_index]) * -1.0
            weight_row = input_index + 1  # Row 0 holds the biases.
            for offset, bias, cumulative_sum in zip(offsets, biases, cumulative_sums, strict=True):
                weights = load(unscaled.pointer + (weight_row * unscaled.row_stride + offset)) * factor
                store(bias, fma(weights, negative_mean, load(bias)))
                store(cumulative_sum, fma(load(cumulative_sum), is_linked, weights))
                store(out.pointer + (weight_row * out.row_stride + offset), load(cumulative_sum))
        for offset, bias in zip(offsets, biases, strict=True):
            store(out.pointer + offset, load(bias))

    return make_subroutine(scale_block, f"scale_weights_{width}")


_scale_weights = make_blocked_routine(_make_scale_routine)


@inline
def apply_feature_scales(workspace: Workspace, scales: FeatureScales, for_lookups: bool) -> None:
    """Write the first layer's weights as the unscaled weights times their factors.

    With `for_lookups`, they are in the form that embedding lookups read. Without, they are an ordinary network's.
    """
    if not scales.input_count:
        return
    weights = get_pointer(workspace.weights)
    layer = workspace.layers[1]
    factors = _ScaleFactors(
        input_count=scales.input_count,
        stored_factors=MatrixView(weights + scales.factors_offset, layer["unit_stride"], 1),
        learning_rate_multiplier=splat(scales.learning_rate_multiplier),
        linked_mask=get_pointer(scales.input_params[INPUT_IS_LINKED if for_lookups else INPUT_ZEROS]),
        means=get_pointer(scales.input_params[INPUT_MEAN if for_lookups else INPUT_ZEROS]),
    )
    unscaled = MatrixView(get_pointer(scales.unscaled_weights), layer["weight_row_stride"], 1)
    scaled = MatrixView(weights, layer["weight_row_stride"], 1)
    _scale_weights(factors, unscaled, scaled, layer["vector_count"])


@inline
def _update_input_weights(
    workspace: Workspace,
    scales: FeatureScales,
    step: OptimizerStep,
    gradient: Pointer,
    input_index: int,
    partial_sums: Pointer,
) -> None:
    """Update one input's unscaled weights, zero their gradient, and write its factor's gradient to `partial_sums`.

    A bin's weights are part of the cumulative sums of all later bins in its column, so its gradient includes theirs.
    The inputs must therefore be processed from last to first.
    """
    layer = workspace.layers[1]
    unscaled_weights = get_pointer(scales.unscaled_weights)
    later_bins_gradient = get_pointer(scales.scratch) + SCRATCH_FLOAT_COUNT
    factors = get_pointer(workspace.weights) + scales.factors_offset
    stored_factor = load(factors + input_index * LANES) if workspace.is_packed else splat(factors[input_index])
    factor = stored_factor * scales.learning_rate_multiplier
    is_linked = splat(get_pointer(scales.input_params[INPUT_IS_LINKED])[input_index])
    negative_mean = splat(-get_pointer(scales.input_params[INPUT_MEAN])[input_index])
    row_offset = (1 + input_index) * layer["weight_row_stride"]
    partial_sums_float_count = PARTIAL_SUM_COUNT * layer["unit_stride"]
    for sum_offset in range(0, partial_sums_float_count, LANES):
        partial_sum = splat(0.0)
        unit_offset = sum_offset
        while unit_offset < layer["vector_count"] * LANES:
            offset = row_offset + unit_offset
            cumulative_gradient = load(gradient + offset) + load(later_bins_gradient + unit_offset)
            store(later_bins_gradient + unit_offset, cumulative_gradient * is_linked)
            store(gradient + offset, splat(0.0))
            weights = load(unscaled_weights + offset)
            bias_gradient = load(gradient + unit_offset)
            scaled_gradient = fma(bias_gradient, negative_mean, cumulative_gradient)
            is_unit = load(get_pointer(scales.unit_mask) + unit_offset)
            extended_sum = fma(weights, scaled_gradient, partial_sum)
            partial_sum = select_if_greater(is_unit, splat(0.0), extended_sum, partial_sum)
            updated_weights = compute_updated_weights(
                step, offset, weights, scaled_gradient * factor, decay_multiplier=1.0
            )
            store(unscaled_weights + offset, updated_weights)
            unit_offset += partial_sums_float_count
        store(partial_sums + sum_offset, partial_sum)


@inline
def update_scaled_layer(
    workspace: Workspace, scales: FeatureScales, step: OptimizerStep, gradient: Pointer, decay_multipliers: Pointer
) -> None:
    """Update the first layer's unscaled weights and biases, and write the factors' gradient into `gradient`."""
    # The partial sums of one vector of factors are added as [partial sum, lane]. Unpacked, a lane is an input, so they
    # are first written as [input, partial sum] and then transposed.
    sums_by_input = get_pointer(scales.scratch)
    sums_by_lane = get_pointer(scales.scratch) + SCRATCH_FLOAT_COUNT // 2
    inputs_per_vector = 1 if workspace.is_packed else LANES
    for vector_index in range((scales.input_count - 1) // inputs_per_vector, -1, -1):
        first_input = vector_index * inputs_per_vector
        end_input = min(first_input + inputs_per_vector, scales.input_count)
        for input_index in range(end_input - 1, first_input - 1, -1):
            if workspace.is_packed:
                partial_sums = sums_by_lane
            else:
                partial_sums = sums_by_input + (input_index - first_input) * PARTIAL_SUM_COUNT
            _update_input_weights(workspace, scales, step, gradient, input_index, partial_sums)
        if not workspace.is_packed:
            source = MatrixView(sums_by_input, PARTIAL_SUM_COUNT, 1)
            transpose_matrix(MatrixView(sums_by_lane, LANES, 1), source, LANES, PARTIAL_SUM_COUNT)
        factor_gradient = splat(0.0)
        for sum_index in range(PARTIAL_SUM_COUNT):
            factor_gradient = factor_gradient + load(sums_by_lane + sum_index * LANES)
        factor_offset = scales.factors_offset + vector_index * LANES
        store(gradient + factor_offset, factor_gradient * scales.learning_rate_multiplier)
    bias_vector_count = workspace.layers[1]["vector_count"]
    update_weights(step, get_pointer(scales.unscaled_weights), gradient, decay_multipliers, 0, bias_vector_count)
