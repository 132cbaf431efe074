"""The backward pass: from a chunk's outputs to the gradient of its loss. `layout` describes the matrices.

A layer's *deltas* are the gradient of the loss with respect to its sums, before the activation function.
"""

from foldwise.engine.jit import inline
from foldwise.engine.network.forward import compute_softmax_terms, count_output_vectors
from foldwise.engine.network.layout import RegressionLoss, Workspace
from foldwise.engine.network.losses import compute_loss_and_gradient
from foldwise.engine.simd.cpu import LANES
from foldwise.engine.simd.gemm import (
    GEMM_ACCUMULATE,
    GEMM_MULTIPLY,
    GEMM_OVERWRITE,
    MatrixView,
    multiply_matrices,
    transpose_matrix,
)
from foldwise.engine.simd.vector_math import log
from foldwise.engine.simd.vectors import Pointer, Vector, fma, get_pointer, load, select_if_equal, splat, store


@inline
def compute_output_gradients(workspace: Workspace, row_count: int, regression_loss: RegressionLoss) -> Vector:
    """Replace the raw outputs with their weighted deltas, and return the sum of the weighted losses in each lane."""
    output_layer = workspace.layers[-1]
    class_stride = output_layer["row_stride"]
    class_count = output_layer["unit_count"]
    if workspace.has_softmax:
        denominators, target_logits = compute_softmax_terms(workspace, row_count)
    else:
        denominators = target_logits = get_pointer(workspace.memory)  # Never read.
    loss_sum = splat(0.0)
    for offset in range(0, count_output_vectors(workspace, row_count) * LANES, LANES):
        outputs = get_pointer(workspace.memory) + (output_layer["activations_offset"] + offset)
        target = load(get_pointer(workspace.targets) + offset)
        weight = load(get_pointer(workspace.sample_weight) + offset)
        if workspace.has_softmax:  # delta = weight * (probability - one_hot_target)
            numerator_factor = weight / load(denominators + offset)
            loss = log(load(denominators + offset)) - load(target_logits + offset)
            for class_index in range(class_count):
                target_term = select_if_equal(target, splat(class_index), weight * -1.0, splat(0.0))
                class_outputs = outputs + class_index * class_stride
                store(class_outputs, fma(load(class_outputs), numerator_factor, target_term))
        else:
            loss, gradient = compute_loss_and_gradient(regression_loss, load(outputs), target)
            store(outputs, gradient * weight)
        # Unused lanes have zero weight, but their stale values may be infinite or NaN.
        loss_sum = select_if_equal(weight, splat(0.0), loss_sum, fma(loss, weight, loss_sum))
    return loss_sum


@inline
def run_backward_pass(workspace: Workspace, gradient: Pointer, row_count: int, is_first_chunk: bool) -> None:
    """Add the chunk's gradient to `gradient`, which has the layout of the weights. A batch's first chunk resets it."""
    memory = get_pointer(workspace.memory)
    output_index = len(workspace.layers) - 1
    for index in range(output_index, 0, -1):
        previous_layer = workspace.layers[index - 1]
        layer = workspace.layers[index]
        input_stride = previous_layer["unit_stride"]
        input_row_stride = previous_layer["row_stride"]
        weights = get_pointer(workspace.weights) + layer["weights_offset"]
        weight_row_stride = layer["weight_row_stride"]
        # `deltas` is viewed as [row, unit], and `transposed_weights` as [unit, input] without the biases.
        if index == output_index:
            deltas = MatrixView(memory + layer["narrow_sums_offset"], layer["unit_stride"], layer["row_stride"])
        else:
            deltas = MatrixView(memory + layer["derivatives_offset"], layer["row_stride"], layer["unit_stride"])
        if layer["narrow_sums_offset"]:  # gradient[unit, input] = deltas.T @ inputs
            left = MatrixView(deltas.pointer, deltas.column_stride, deltas.row_stride)
            right = MatrixView(memory + (previous_layer["activations_offset"] - LANES), input_row_stride, LANES)
            shape = (layer["unit_count"], 1 + previous_layer["vector_count"], row_count)
            transposed_weights = MatrixView(weights + LANES, weight_row_stride, LANES)
        else:  # gradient[input, unit] = inputs.T @ deltas
            inputs_with_bias = memory + (previous_layer["activations_offset"] - input_stride)
            left = MatrixView(inputs_with_bias, input_stride, input_row_stride)
            right = MatrixView(deltas.pointer, deltas.row_stride, LANES)
            shape = (1 + previous_layer["unit_count"], layer["vector_count"], row_count)
            transposed_weights = MatrixView(weights + weight_row_stride, LANES, weight_row_stride)
            if index > 1 and not workspace.is_packed:
                transposed_weights = MatrixView(memory + layer["transpose_offset"], input_row_stride, LANES)
                if is_first_chunk:  # The weights are constant within a batch.
                    source = MatrixView(weights + weight_row_stride, weight_row_stride, 1)
                    transpose_matrix(transposed_weights, source, previous_layer["unit_count"], layer["unit_count"])
        layer_gradient = MatrixView(gradient + layer["weights_offset"], weight_row_stride, LANES)
        mode = GEMM_OVERWRITE if is_first_chunk else GEMM_ACCUMULATE
        multiply_matrices(layer_gradient, left, right, shape, mode, is_packed=input_stride > 1)
        if index > 1:  # The previous layer's derivatives become its deltas: derivatives *= deltas @ weights.T
            derivatives = MatrixView(memory + previous_layer["derivatives_offset"], input_row_stride, LANES)
            shape = (row_count, previous_layer["vector_count"], layer["unit_count"])
            multiply_matrices(derivatives, deltas, transposed_weights, shape, GEMM_MULTIPLY, workspace.is_packed)
