"""The kernel for mini-batch gradient descent: batching, learning-rate schedules and optimizer steps."""

import math
from typing import NamedTuple

import numpy as np

from foldwise.engine.jit import Float32Array1D, Float32Array2D, Float64Array2D, Int32Array1D, SeedArray, inline, kernel
from foldwise.engine.network.backward import compute_output_gradients, run_backward_pass
from foldwise.engine.network.embedding_lookup import gather_embedding_chunk, scatter_embedding_gradients, sum_embeddings
from foldwise.engine.network.forward import (
    CHUNK_HAS_EMBEDDING_SUMS,
    CHUNK_NEW,
    DropoutState,
    gather_chunk,
    initialize_bias_inputs,
    pack_weights,
    run_forward_pass,
)
from foldwise.engine.network.layout import EncodedRows, Workspace
from foldwise.engine.optim.bounds import project_direction, project_weights
from foldwise.engine.optim.feature_scales import FeatureScales, apply_feature_scales, update_scaled_layer
from foldwise.engine.optim.muon import apply_orthogonalized_update
from foldwise.engine.optim.updates import ADAM_BETA_2, ADAM_EPSILON, OptimizerStep, update_weights
from foldwise.engine.simd.cpu import LANES
from foldwise.engine.simd.gemm import MatrixView
from foldwise.engine.simd.rng import derive_stream_seed, shuffle_indices
from foldwise.engine.simd.vectors import (
    FLUSH_DENORMALS,
    Vector,
    accumulate_float64,
    fma,
    get_pointer,
    load,
    splat,
    sqrt,
    store,
    swap_float_mode,
)
from foldwise.utils.arrays import Int32Array

SCHEDULES = ("constant", "cosine", "linear")
CONSTANT_SCHEDULE, COSINE_SCHEDULE, LINEAR_SCHEDULE = range(3)
OPTIMIZERS = ("adamw", "sgd", "muon")
ADAMW, SGD, MUON = range(3)
WARMUP_FRACTION = 0.05
LANE_PARAM_COUNT = 4
LEARNING_RATE, MOMENTUM, WEIGHT_DECAY, DROPOUT_RATE = range(LANE_PARAM_COUNT)


class PackParams(NamedTuple):
    """The hyperparameters of a pack, or of one network, which then has the same values in every lane."""

    lane_params: Float32Array2D  # [LEARNING_RATE or MOMENTUM or WEIGHT_DECAY or DROPOUT_RATE, lane]
    dropout_seeds: SeedArray
    shuffle_seed: int
    optimizer: int
    schedule: int
    batch_size: int


class OptimizerState(NamedTuple):
    """The state and scratch buffers of gradient descent. The first three arrays have the layout of the weights."""

    gradient: Float32Array1D
    velocity: Float32Array1D
    second_moment: Float32Array1D
    decay_multipliers: Float32Array1D  # One per vector of weights: 1 for weights, and 0 for biases.
    weight_bounds: Float32Array2D  # In the layout of the weights. See `bounds`.
    bias_correction: Float32Array2D  # [moment, lane]: AdamW's two moments as they would be for a gradient of 1.
    feature_scales: FeatureScales
    embedding_buffer: Float32Array1D  # For `gather_embedding_chunk`.
    muon_buffer: Float32Array1D  # For `apply_orthogonalized_update`.
    row_indices: Int32Array1D  # The order of the rows in the current epoch.
    loss_sums: Float64Array2D  # [epoch, lane], summed over rows.


@inline
def _compute_schedule_multiplier(schedule: int, step_index: int, step_count: int) -> float:
    """Return the learning-rate multiplier of a step: constant, or a linear warmup and then a decay to zero."""
    if schedule == CONSTANT_SCHEDULE:
        return 1.0
    progress = (step_index + 0.5) / step_count
    if progress < WARMUP_FRACTION:
        return progress / WARMUP_FRACTION
    decay_progress = (progress - WARMUP_FRACTION) / (1 - WARMUP_FRACTION)
    if schedule == COSINE_SCHEDULE:
        return 0.5 + 0.5 * math.cos(math.pi * decay_progress)
    return 1 - decay_progress


@inline
def _apply_optimizer_step(
    workspace: Workspace, params: PackParams, state: OptimizerState, schedule_multiplier: float
) -> None:
    """Apply the elementwise update to all weights.

    The gradient of a short last batch is still divided by `params.batch_size`, so that its rows are not overweighted.
    """
    one = splat(1.0)
    momentum = load(get_pointer(params.lane_params[MOMENTUM]))
    negative_rate = load(get_pointer(params.lane_params[LEARNING_RATE])) * -schedule_multiplier
    is_adam = params.optimizer != SGD
    if is_adam:
        # The moments are stored without their factors of 1 - beta. Dividing by the moments of a constant gradient of 1
        # restores those factors, and also applies Adam's bias correction.
        first_correction = get_pointer(state.bias_correction)
        second_correction = first_correction + LANES
        store(first_correction, fma(load(first_correction), momentum, one))
        store(second_correction, fma(load(second_correction), splat(ADAM_BETA_2), one))
        sqrt_correction = sqrt(load(second_correction))
        step_factor = negative_rate * sqrt_correction / load(first_correction)
        epsilon = sqrt_correction * ADAM_EPSILON
    else:
        step_factor = negative_rate / params.batch_size
        epsilon = one  # Never read.
    step = OptimizerStep(
        is_adam=is_adam,
        momentum=momentum,
        step_factor=step_factor,
        decay_factor=negative_rate * load(get_pointer(params.lane_params[WEIGHT_DECAY])),
        inverse_batch_size=one / params.batch_size,
        epsilon=epsilon,
        velocity=get_pointer(state.velocity),
        second_moment=get_pointer(state.second_moment),
        muon_end_offset=workspace.layers[-1]["weights_offset"] if params.optimizer == MUON else 0,
    )
    gradient = get_pointer(state.gradient)
    decay_multipliers = get_pointer(state.decay_multipliers)
    start_vector = 0
    if state.feature_scales.input_count:
        update_scaled_layer(workspace, state.feature_scales, step, gradient, decay_multipliers)
        start_vector = workspace.layers[2]["weights_offset"] // LANES
    end_vector = len(state.decay_multipliers)
    update_weights(step, get_pointer(workspace.weights), gradient, decay_multipliers, start_vector, end_vector)


@inline
def _apply_muon_updates(workspace: Workspace, state: OptimizerState, step_size: float) -> None:
    """Update each hidden layer along the direction that `_apply_optimizer_step` left in `state.second_moment`."""
    scales = state.feature_scales
    for index in range(1, len(workspace.layers) - 1):
        layer = workspace.layers[index]
        if index == 1 and scales.input_count > 0:
            all_weights = get_pointer(scales.unscaled_weights)
            input_count = scales.input_count
        else:
            all_weights = get_pointer(workspace.weights)
            input_count = workspace.layers[index - 1]["unit_count"]
        row_stride = layer["weight_row_stride"]
        offset = layer["weights_offset"] + row_stride  # Skip the biases.
        weights = MatrixView(all_weights + offset, row_stride, LANES)
        direction = MatrixView(get_pointer(state.second_moment) + offset, row_stride, LANES)
        end_offset = offset + input_count * row_stride
        project_direction(get_pointer(state.second_moment), all_weights, state.weight_bounds, offset, end_offset)
        buffer = get_pointer(state.muon_buffer)
        apply_orthogonalized_update(weights, direction, input_count, layer["unit_count"], buffer, step_size)


@inline
def _accumulate_gradient(
    workspace: Workspace,
    encoded_rows: EncodedRows,
    state: OptimizerState,
    row_indices: Int32Array,
    dropout: DropoutState,
    is_first_chunk: bool,
) -> Vector:
    """Add the gradient of one chunk of a batch to `state.gradient`, and return the sum of the losses in each lane."""
    memory = get_pointer(workspace.memory)
    weights = get_pointer(workspace.weights)
    gradient = get_pointer(state.gradient)
    row_count = len(row_indices)
    first_layer = workspace.layers[1]
    weight_row_stride = first_layer["weight_row_stride"]
    has_embeddings = encoded_rows.embedding_indices.positions.shape[1] > 0
    # The embedded inputs' weights follow the biases and the dense inputs' weights.
    embeddings_offset = (1 + workspace.layers[0]["unit_count"]) * weight_row_stride

    gather_chunk(workspace, encoded_rows, row_indices)
    embedded_row_indices = row_indices if has_embeddings else row_indices[:0]
    embedding_chunk = gather_embedding_chunk(
        encoded_rows.embedding_indices, embedded_row_indices, weight_row_stride, get_pointer(state.embedding_buffer)
    )
    if has_embeddings:
        embeddings = MatrixView(weights + embeddings_offset, weight_row_stride, 1)
        sums = MatrixView(memory + first_layer["activations_offset"], first_layer["row_stride"], 1)
        sum_embeddings(embedding_chunk, embeddings, sums, first_layer["vector_count"])
    chunk_state = CHUNK_HAS_EMBEDDING_SUMS if has_embeddings else CHUNK_NEW
    run_forward_pass(workspace, weights, row_count, is_training=True, dropout=dropout, chunk_state=chunk_state)
    loss_sum = compute_output_gradients(workspace, row_count, encoded_rows.loss)
    run_backward_pass(workspace, gradient, row_count, is_first_chunk)
    if has_embeddings:
        embedding_gradient = MatrixView(gradient + embeddings_offset, weight_row_stride, 1)
        deltas = MatrixView(memory + first_layer["derivatives_offset"], first_layer["row_stride"], 1)
        scatter_embedding_gradients(embedding_chunk, embedding_gradient, deltas, first_layer["vector_count"])
    return loss_sum


@kernel
def run_gradient_steps(
    workspace: Workspace,
    encoded_rows: EncodedRows,
    params: PackParams,
    state: OptimizerState,
    flat_weights: Float32Array2D,
    start_step: int,
    end_step: int,
) -> None:
    """Run the training steps in `range(start_step, end_step)`, each on one batch.

    Step 0 reads the initial weights from `flat_weights[network, weight]`. Every call writes the current ones back.
    """
    previous_float_mode = swap_float_mode(FLUSH_DENORMALS)
    weights = get_pointer(workspace.weights)
    unscaled_weights = state.feature_scales.unscaled_weights
    initialize_bias_inputs(workspace)
    if start_step == 0:
        pack_weights(workspace, flat_weights, weights)
        for offset in range(len(unscaled_weights)):
            unscaled_weights[offset] = weights[offset]
    row_count = len(state.row_indices)
    batch_count = (row_count + params.batch_size - 1) // params.batch_size
    step_count = batch_count * len(state.loss_sums)
    has_dropout = bool(np.any(params.lane_params[DROPOUT_RATE]))
    epoch = start_step // batch_count
    batch_start = start_step % batch_count * params.batch_size
    for step_index in range(start_step, end_step):
        if batch_start == 0 and batch_count > 1:
            shuffle_indices(state.row_indices, derive_stream_seed(params.shuffle_seed, epoch))
        batch_end = min(batch_start + params.batch_size, row_count)
        apply_feature_scales(workspace, state.feature_scales, for_lookups=True)
        chunk_start = batch_start
        while chunk_start < batch_end:
            chunk_end = chunk_start + min(workspace.chunk_size, batch_end - chunk_start)
            dropout = DropoutState(
                is_active=has_dropout,
                rates=get_pointer(params.lane_params[DROPOUT_RATE]),
                seeds=get_pointer(params.dropout_seeds),
                row_offset=epoch * row_count + chunk_start,
            )
            row_indices = state.row_indices[chunk_start:chunk_end]
            is_first_chunk = chunk_start == batch_start
            loss_sum = _accumulate_gradient(workspace, encoded_rows, state, row_indices, dropout, is_first_chunk)
            accumulate_float64(get_pointer(state.loss_sums[epoch]), loss_sum)
            chunk_start = chunk_end
        schedule_multiplier = _compute_schedule_multiplier(params.schedule, step_index, step_count)
        _apply_optimizer_step(workspace, params, state, schedule_multiplier)
        if params.optimizer == MUON:
            _apply_muon_updates(workspace, state, -schedule_multiplier * params.lane_params[LEARNING_RATE, 0])
        project_weights(weights, state.weight_bounds, len(workspace.weights))
        project_weights(get_pointer(unscaled_weights), state.weight_bounds, len(unscaled_weights))
        batch_start = batch_end
        if batch_end == row_count:
            epoch += 1
            batch_start = 0
    apply_feature_scales(workspace, state.feature_scales, for_lookups=False)
    for lane in range(len(flat_weights)):
        for index in range(len(workspace.weight_offsets)):
            flat_weights[lane, index] = weights[workspace.weight_offsets[index] + lane]
    swap_float_mode(previous_float_mode)
