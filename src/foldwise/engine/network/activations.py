"""Subroutines that apply the hidden activation function and the softmax to a chunk.

Each loop is short, so that its constants stay in registers and the CPU can overlap consecutive iterations.
"""

from foldwise.engine.network.layout import LOGISTIC, RELU, SOFTMAX_SCRATCH_ROWS, TANH
from foldwise.engine.simd.cpu import LANES
from foldwise.engine.simd.gemm import MatrixView
from foldwise.engine.simd.intrinsics import emit_if_equal, emit_if_not_equal, emit_loop, make_subroutine
from foldwise.engine.simd.vector_math import exp, tanh
from foldwise.engine.simd.vectors import (
    Pointer,
    Vector,
    allocate_vector,
    clip_min,
    fma,
    load,
    select_if_equal,
    select_if_greater,
    splat,
    store,
)


def _compute_value_and_derivative(activation: int, x: Vector) -> tuple[Vector, Vector]:
    zero = splat(0.0)
    one = splat(1.0)
    if activation == TANH:
        value = tanh(x)
        return value, fma(value * -1.0, value, one)
    if activation == RELU:
        return clip_min(x, zero), select_if_greater(x, zero, one, zero)
    value = fma(tanh(x * 0.5), splat(0.5), splat(0.5))  # The logistic function is (1 + tanh(x / 2)) / 2.
    return value, value * (one - value)


def _emit_activation(
    activation: int,
    sums: MatrixView,
    activations: Pointer,
    derivatives: Pointer,
    row_count: int,
    vector_count: int,
    is_training: int,
) -> None:
    """Write the activations of `sums`, and their derivatives if `is_training`, with the row stride of `sums`."""
    # Generate one loop for each combination, so that no loop contains a branch.
    for activation_case in (TANH, RELU, LOGISTIC):
        for is_training_case in (0, 1):
            with (
                emit_if_equal(activation, activation_case),
                emit_if_equal(is_training, is_training_case),
                emit_loop(row_count) as row,
                emit_loop(vector_count) as vector_index,
            ):
                offset = row * sums.row_stride + vector_index * LANES
                value, derivative = _compute_value_and_derivative(activation_case, load(sums.pointer + offset))
                store(activations + offset, value)
                if is_training_case:
                    store(derivatives + offset, derivative)


def _emit_exponentiation(logits: MatrixView, class_count: int, vector_count: int, targets: Pointer) -> None:
    """Replace `logits[class, row]` with the numerators of the softmax, `exp(logit - max_logit)`.

    Two scratch rows after the last class receive further results: SOFTMAX_DENOMINATOR the sum of the numerators, and
    SOFTMAX_TARGET_LOGIT the value of `logit - max_logit` for the true class.
    """
    denominators, target_logits, max_logits = (
        logits.pointer + (class_count + row) * logits.row_stride for row in SOFTMAX_SCRATCH_ROWS
    )
    zero = splat(0.0)
    one = splat(1.0)
    # With two classes, one numerator is exp(0) = 1. Skipping it gives identical results at half the cost.
    with emit_if_equal(class_count, 2), emit_loop(vector_count) as vector_index:
        offset = vector_index * LANES
        class_0 = logits.pointer + offset
        class_1 = logits.pointer + (logits.row_stride + offset)
        log_odds = load(class_1) - load(class_0)
        smaller_logit = select_if_greater(log_odds, zero, zero - log_odds, log_odds)
        smaller_numerator = exp(smaller_logit)
        store(class_0, select_if_greater(log_odds, zero, smaller_numerator, one))
        store(class_1, select_if_greater(log_odds, zero, one, smaller_numerator))
        store(denominators + offset, smaller_numerator + one)
        true_class = load(targets + offset)
        predicted_class = select_if_greater(log_odds, zero, one, zero)
        store(target_logits + offset, select_if_equal(true_class, predicted_class, zero, smaller_logit))
    with emit_if_not_equal(class_count, 2):
        with emit_loop(vector_count) as vector_index:
            offset = vector_index * LANES
            first_logit = load(logits.pointer + offset)
            true_class = load(targets + offset)
            max_logit = allocate_vector(first_logit)
            target_logit = allocate_vector(first_logit)
            current_class = allocate_vector(one)
            with emit_loop(class_count - 1) as previous_class:
                logit = load(logits.pointer + ((previous_class + 1) * logits.row_stride + offset))
                store(max_logit, clip_min(logit, load(max_logit)))
                store(target_logit, select_if_equal(true_class, load(current_class), logit, load(target_logit)))
                store(current_class, load(current_class) + one)
            store(max_logits + offset, load(max_logit))
            store(target_logits + offset, load(target_logit) - load(max_logit))
            store(denominators + offset, zero)
        with emit_loop(class_count) as class_index, emit_loop(vector_count) as vector_index:
            offset = vector_index * LANES
            logit_pointer = logits.pointer + (class_index * logits.row_stride + offset)
            numerator = exp(load(logit_pointer) - load(max_logits + offset))
            store(logit_pointer, numerator)
            store(denominators + offset, load(denominators + offset) + numerator)


apply_activation = make_subroutine(_emit_activation, "apply_activation")
exponentiate_logits = make_subroutine(_emit_exponentiation, "exponentiate_logits")
