"""The objective of each member of a population. Lower is better, and it need not be differentiable."""

from typing import NamedTuple

import numpy as np

from foldwise.engine.jit import Float32Array2D, Float64Array2D, Int32Array1D, inline
from foldwise.engine.network.forward import (
    CHUNK_NEW,
    CHUNK_REUSED,
    compute_softmax_terms,
    count_output_vectors,
    gather_chunk,
    make_inactive_dropout,
    pack_weights,
    run_forward_pass,
)
from foldwise.engine.network.layout import EncodedRows, RegressionLoss, Workspace
from foldwise.engine.network.losses import compute_loss_and_gradient
from foldwise.engine.simd.cpu import FLOAT32_BYTES, FLOAT64_BYTES, LANES
from foldwise.engine.simd.intrinsics import emit_loop, intrinsic, make_subroutine
from foldwise.engine.simd.vector_math import log
from foldwise.engine.simd.vectors import (
    Pointer,
    Vector,
    accumulate_float64,
    clip_min,
    get_pointer,
    load,
    select_if_equal,
    select_if_greater,
    splat,
)
from foldwise.utils.arrays import Float32Array, Float64Array

LOSS_OBJECTIVE, COST_OBJECTIVE = range(2)
TIE_BREAK_WEIGHT = 1e-9  # Below float32 precision, so that it reorders only equal objectives.
TIE_BREAK_POINTER_OFFSET = LANES * FLOAT64_BYTES // FLOAT32_BYTES  # LANES float64 sums, in the units of a `Pointer`.


class FitnessState(NamedTuple):
    """The buffers for scoring a population one chunk at a time, so that no activations are stored for other rows."""

    objective: int
    cost_matrix: Float32Array2D  # [true class, predicted class]
    packed_weights: Float32Array2D  # [pack, weight], in the workspace's layout.
    objective_sums: Float64Array2D  # Per pack: LANES sums of the objective, then LANES of the tie-breaking log loss.
    row_indices: Int32Array1D


@inline
def _compute_misclassification_cost(
    fitness: FitnessState, logits: Pointer, class_stride: int, target: Vector
) -> Vector:
    """Return `cost_matrix[target, argmax(logits)]` for each lane."""
    class_count = len(fitness.cost_matrix)
    max_logit = splat(-np.inf)
    cost = splat(0.0)
    for predicted_class in range(class_count):
        logit = load(logits + predicted_class * class_stride)
        class_cost = splat(0.0)
        for true_class in range(class_count):
            matrix_entry = splat(fitness.cost_matrix[true_class, predicted_class])
            class_cost = select_if_equal(target, splat(true_class), matrix_entry, class_cost)
        cost = select_if_greater(logit, max_logit, class_cost, cost)
        max_logit = clip_min(logit, max_logit)
    return cost


@intrinsic
def _accumulate_weighted(sums: Pointer, losses: Vector, weight: Vector) -> None:
    # Unused lanes have zero weight, but their stale values may be infinite or NaN.
    accumulate_float64(sums, select_if_equal(weight, splat(0.0), weight, losses * weight))


@inline
def load_population(workspace: Workspace, fitness: FitnessState, flat_weights: Float32Array) -> None:
    """Lay out `flat_weights[member, weight]` for scoring, and reset the sums."""
    members_per_pack = LANES if workspace.is_packed else 1
    for pack in range(len(fitness.packed_weights)):
        pack_members = flat_weights[pack * members_per_pack : (pack + 1) * members_per_pack]
        pack_weights(workspace, pack_members, get_pointer(fitness.packed_weights[pack]))
        fitness.objective_sums[pack] = 0


def _emit_cross_entropy(
    denominators: Pointer, target_logits: Pointer, sample_weight: Pointer, vector_count: int, sums: Pointer
) -> None:
    with emit_loop(vector_count) as vector_index:
        offset = vector_index * LANES
        cross_entropy = log(load(denominators + offset)) - load(target_logits + offset)
        _accumulate_weighted(sums, cross_entropy, load(sample_weight + offset))


_accumulate_cross_entropy = make_subroutine(_emit_cross_entropy, "accumulate_cross_entropy")


@inline
def _accumulate_errors(
    workspace: Workspace,
    fitness: FitnessState,
    loss: RegressionLoss,
    outputs: Pointer,
    vector_count: int,
    sums: Pointer,
) -> None:
    """Add the chunk's misclassification costs or regression losses to `sums`."""
    for vector_index in range(vector_count):
        offset = vector_index * LANES
        target = load(get_pointer(workspace.targets) + offset)
        if fitness.objective == COST_OBJECTIVE:
            class_stride = workspace.layers[-1]["row_stride"]
            error = _compute_misclassification_cost(fitness, outputs + offset, class_stride, target)
        else:
            error, _ = compute_loss_and_gradient(loss, load(outputs + offset), target)
        _accumulate_weighted(sums, error, load(get_pointer(workspace.sample_weight) + offset))


@inline
def accumulate_objective(
    workspace: Workspace, fitness: FitnessState, encoded_rows: EncodedRows, start_row: int, end_row: int
) -> None:
    """Add the objective of the rows in `range(start_row, end_row)` to every member's sums."""
    outputs = get_pointer(workspace.memory) + workspace.layers[-1]["activations_offset"]
    minimizes_cross_entropy = workspace.has_softmax and fitness.objective != COST_OBJECTIVE
    dropout = make_inactive_dropout(workspace)
    chunk_start = start_row
    while chunk_start < end_row:
        row_count = min(workspace.chunk_size, end_row - chunk_start)
        gather_chunk(workspace, encoded_rows, fitness.row_indices[chunk_start : chunk_start + row_count])
        for pack in range(len(fitness.packed_weights)):
            weights = get_pointer(fitness.packed_weights[pack])
            chunk_state = CHUNK_REUSED if pack else CHUNK_NEW
            run_forward_pass(workspace, weights, row_count, is_training=False, dropout=dropout, chunk_state=chunk_state)
            sums = get_pointer(fitness.objective_sums[pack])
            vector_count = count_output_vectors(workspace, row_count)
            if not minimizes_cross_entropy:
                _accumulate_errors(workspace, fitness, encoded_rows.loss, outputs, vector_count, sums)
            if workspace.has_softmax:
                denominators, target_logits = compute_softmax_terms(workspace, row_count)
                sample_weight = get_pointer(workspace.sample_weight)
                cross_entropy_sums = sums if minimizes_cross_entropy else sums + TIE_BREAK_POINTER_OFFSET
                _accumulate_cross_entropy(denominators, target_logits, sample_weight, vector_count, cross_entropy_sums)
        chunk_start += row_count


@inline
def compute_mean_objective(workspace: Workspace, fitness: FitnessState, scores: Float64Array) -> None:
    """Write each member's mean objective to `scores`, with infinity for NaN.

    Misclassification costs are discrete, so the cross-entropy breaks ties between them.
    """
    row_count = len(fitness.row_indices)
    for member in range(len(scores)):
        if workspace.is_packed:
            pack = member // LANES
            first_lane = member % LANES
            lane_count = 1
        else:
            pack = member
            first_lane = 0
            lane_count = LANES
        objective_sum = cross_entropy_sum = 0.0
        for lane in range(first_lane, first_lane + lane_count):
            objective_sum += fitness.objective_sums[pack, lane]
            cross_entropy_sum += fitness.objective_sums[pack, LANES + lane]
        # Rounding to float32 removes the effect of the summation order, which depends on packing and the vector width.
        score = float(np.float32(objective_sum / row_count))
        cross_entropy = float(np.float32(cross_entropy_sum / row_count))
        score += TIE_BREAK_WEIGHT * score * cross_entropy / (1 + cross_entropy)
        scores[member] = np.inf if np.isnan(score) else score
