"""Kernels that convert the outputs of an ensemble's networks to predictions."""

import math
from typing import NamedTuple

import numpy as np

from foldwise.engine.jit import (
    Float32Array3D,
    Float64,
    Float64Array1D,
    Float64Array2D,
    Int64Array1D,
    ReadOnlyInt32Array1D,
    kernel,
)
from foldwise.engine.simd.vectors import get_pointer


class OutputTransform(NamedTuple):
    """The map from a raw output to the target's units: the inverse link, then scale and center, then a lower bound."""

    center: Float64
    scale: Float64
    min_prediction: Float64
    has_log_link: bool
    max_raw_output: Float64  # Applies only with the log link.


@kernel
def accumulate_probabilities(
    member_outputs: Float32Array3D, output_indices: ReadOnlyInt32Array1D, ensemble_weight: Float64, out: Float64Array1D
) -> None:
    """Add the mean of `member_outputs[member, row, output_indices[class]]` to the flattened `out[row, class]`.

    The probabilities are renormalized in float64, so that each row gains a total of `ensemble_weight`.
    """
    member_count, row_count, class_count = member_outputs.shape
    for member in range(member_count):
        probabilities = get_pointer(member_outputs[member])
        member_weight = ensemble_weight / member_count
        if class_count == 2:  # The most common case, which LLVM can vectorize once the class count is a constant.
            is_swapped = output_indices[0] == 1
            for row in range(row_count):
                output_0 = np.float64(probabilities[2 * row])
                output_1 = np.float64(probabilities[2 * row + 1])
                out[2 * row] += member_weight * ((output_1 if is_swapped else output_0) / (output_0 + output_1))
                out[2 * row + 1] += member_weight * ((output_0 if is_swapped else output_1) / (output_0 + output_1))
        else:
            for row_offset in range(0, row_count * class_count, class_count):
                row_sum = 0.0
                for class_index in range(class_count):
                    row_sum += probabilities[row_offset + class_index]
                factor = member_weight / row_sum
                for class_index in range(class_count):
                    probability = probabilities[row_offset + output_indices[class_index]]
                    out[np.uint64(row_offset + class_index)] += factor * probability


@kernel
def accumulate_regression_outputs(
    member_outputs: Float32Array3D,
    transform: OutputTransform,
    row_offsets: Float64Array1D,
    ensemble_weight: Float64,
    out: Float64Array1D,
) -> None:
    """Add `ensemble_weight` times each row's prediction to `out`. NaN propagates.

    The prediction is the members' mean in the target's units, plus `row_offsets[row]` unless that array is empty.
    """
    member_count, row_count, _ = member_outputs.shape
    raw_outputs = get_pointer(member_outputs)
    for row in range(row_count):
        output_sum = 0.0
        for member in range(member_count):
            raw_output = np.float64(raw_outputs[member * row_count + row])
            if transform.has_log_link:
                log_mean = transform.max_raw_output if raw_output > transform.max_raw_output else raw_output
                output_sum += math.exp(log_mean)
            else:
                output_sum += raw_output
        row_offset = row_offsets[row] if len(row_offsets) else 0.0
        prediction = output_sum * (transform.scale / member_count) + transform.center + row_offset
        if prediction < transform.min_prediction:
            prediction = transform.min_prediction
        out[row] += ensemble_weight * prediction


@kernel
def compute_row_argmax(probabilities: Float64Array2D, out: Int64Array1D) -> None:
    """Write `probabilities.argmax(axis=1)` to `out`. NumPy computes this slowly when there are few columns."""
    for row in range(len(out)):
        best_column = 0
        max_probability = probabilities[row, 0]
        for column in range(1, probabilities.shape[1]):
            best_column = column if probabilities[row, column] > max_probability else best_column
            max_probability = max(max_probability, probabilities[row, column])
        out[row] = best_column
