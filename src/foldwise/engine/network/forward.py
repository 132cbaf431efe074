"""The forward pass, shared by all trainers and by prediction. `layout` describes the matrices."""

from typing import NamedTuple

import numpy as np

from foldwise.engine.jit import Float32Array2D, Float32Array3D, inline, kernel
from foldwise.engine.network.activations import apply_activation, exponentiate_logits
from foldwise.engine.network.layout import SOFTMAX_DENOMINATOR, SOFTMAX_TARGET_LOGIT, EncodedRows, Workspace
from foldwise.engine.network.piecewise import PiecewiseEncoding, encode_piecewise_row
from foldwise.engine.simd.cpu import CACHE_LINE_FLOAT_COUNT, LANES
from foldwise.engine.simd.gemm import GEMM_ACCUMULATE, GEMM_OVERWRITE, MatrixView, multiply_matrices, transpose_matrix
from foldwise.engine.simd.rng import derive_stream_seed, draw_uniform_vector
from foldwise.engine.simd.vectors import Pointer, get_pointer, load, prefetch, select_if_greater, splat, store
from foldwise.utils.arrays import Float32Array, Int32Array

MAX_CACHED_FLOAT_COUNT = 1 << 17  # A larger feature matrix exceeds the CPU cache, so its shuffled rows are prefetched.
PREFETCH_DISTANCE_ROWS = 8
MAX_PREFETCH_FLOAT_COUNT = 128  # The hardware prefetcher loads the remainder of a longer row.

# The state of a chunk at the start of a forward pass.
CHUNK_NEW = 0
CHUNK_HAS_EMBEDDING_SUMS = 1  # The first layer's activations hold the embeddings, to which the product is added.
CHUNK_REUSED = 2  # Another network has just run on the chunk, so any transposed copy of the inputs is still valid.


class DropoutState(NamedTuple):
    """The values that determine the dropout masks of a chunk."""

    is_active: bool
    rates: Pointer  # One vector.
    seeds: Pointer  # One vector of uint32.
    row_offset: int  # The number of rows trained on before this chunk, over all epochs.


@inline
def initialize_bias_inputs(workspace: Workspace) -> None:
    """Write the constant ones that the biases multiply."""
    memory = get_pointer(workspace.memory)
    for layer in workspace.layers[:-1]:
        for row in range(workspace.chunk_size):
            store(memory + (layer["activations_offset"] + row * layer["row_stride"] - LANES), splat(1.0))
    for layer in workspace.layers[1:]:
        if layer["narrow_sums_offset"] and not workspace.is_packed:  # The first row of the transposed inputs.
            for offset in range(0, workspace.layers[-1]["row_stride"], LANES):
                store(memory + (layer["transpose_offset"] + offset), splat(1.0))


@inline
def pack_weights(workspace: Workspace, flat_weights: Float32Array, packed_weights: Pointer) -> None:
    """Copy `flat_weights[network, weight]` into the workspace's layout, with one lane per network."""
    for index in range(len(workspace.weight_offsets)):
        for lane in range(len(flat_weights)):
            packed_weights[workspace.weight_offsets[index] + lane] = flat_weights[lane, index]


@inline
def _copy_row(source: Pointer, feature_count: int, piecewise: PiecewiseEncoding, target: Pointer) -> None:
    """Copy one row of features, and append its piecewise-linear inputs."""
    store(target, load(source))
    for offset in range(LANES, feature_count, LANES):
        store(target + offset, load(source + offset))
    if len(piecewise.column_end_indices):
        encode_piecewise_row(piecewise, source, target + feature_count)


@inline
def gather_chunk(workspace: Workspace, encoded_rows: EncodedRows, row_indices: Int32Array) -> None:
    """Copy the inputs, targets and sample weights of `row_indices` into the workspace."""
    features = get_pointer(encoded_rows.features)
    feature_count = encoded_rows.features.shape[1]
    should_prefetch = encoded_rows.features.size > MAX_CACHED_FLOAT_COUNT
    inputs = get_pointer(workspace.memory) + workspace.layers[0]["activations_offset"]
    input_row_stride = workspace.layers[0]["row_stride"]
    row_count = len(row_indices)
    for chunk_row in range(row_count):
        if should_prefetch and chunk_row + PREFETCH_DISTANCE_ROWS < row_count:
            upcoming_row = int(row_indices[chunk_row + PREFETCH_DISTANCE_ROWS])
            prefetch(get_pointer(encoded_rows.targets) + upcoming_row)
            prefetch(get_pointer(encoded_rows.sample_weight) + upcoming_row)
            # A row need not start on a cache line, so it can extend into one more line.
            prefetch_end = min(feature_count, MAX_PREFETCH_FLOAT_COUNT) + CACHE_LINE_FLOAT_COUNT - 1
            for offset in range(0, prefetch_end, CACHE_LINE_FLOAT_COUNT):
                prefetch(features + (upcoming_row * feature_count + offset))
        row = int(np.uint32(row_indices[chunk_row]))  # The unsigned cast removes Numba's check for a negative index.
        row_inputs = inputs + chunk_row * input_row_stride
        _copy_row(features + row * feature_count, feature_count, encoded_rows.piecewise, row_inputs)
        if workspace.is_packed:
            store(get_pointer(workspace.targets) + chunk_row * LANES, splat(encoded_rows.targets[row]))
            store(get_pointer(workspace.sample_weight) + chunk_row * LANES, splat(encoded_rows.sample_weight[row]))
        else:
            workspace.targets[chunk_row] = encoded_rows.targets[row]
            workspace.sample_weight[chunk_row] = encoded_rows.sample_weight[row]
    if not workspace.is_packed:  # A weight of zero masks the unused lanes of the last vector.
        workspace.sample_weight[row_count : (row_count + LANES - 1) // LANES * LANES] = 0


@inline
def _activate_layer(
    workspace: Workspace, layer_index: int, row_count: int, is_training: bool, dropout: DropoutState
) -> None:
    """Replace a hidden layer's sums with its activations, and apply inverted dropout."""
    layer = workspace.layers[layer_index]
    activations = get_pointer(workspace.memory) + layer["activations_offset"]
    derivatives = get_pointer(workspace.memory) + layer["derivatives_offset"]
    vector_count = layer["vector_count"]
    row_stride = layer["row_stride"]
    sums = MatrixView(activations, row_stride, LANES)
    apply_activation(workspace.activation, sums, activations, derivatives, row_count, vector_count, is_training)
    if dropout.is_active:
        rates = load(dropout.rates)
        seeds = load(dropout.seeds)
        units_per_vector = 1 if workspace.is_packed else LANES
        inverse_keep_probability = splat(1.0) / (splat(1.0) - rates)
        for row in range(row_count):
            counter = derive_stream_seed(dropout.row_offset + row, layer_index)
            for offset in range(row * row_stride, row * row_stride + vector_count * LANES, LANES):
                random_values = draw_uniform_vector(seeds, counter)
                mask = select_if_greater(rates, random_values, splat(0.0), inverse_keep_probability)
                store(activations + offset, load(activations + offset) * mask)
                store(derivatives + offset, load(derivatives + offset) * mask)
                counter += units_per_vector


@inline
def count_output_vectors(workspace: Workspace, row_count: int) -> int:
    """Return the number of vectors that one unit of a narrow layer occupies for `row_count` rows."""
    return row_count if workspace.is_packed else (row_count + LANES - 1) // LANES


@inline
def run_forward_pass(
    workspace: Workspace, weights: Pointer, row_count: int, is_training: bool, dropout: DropoutState, chunk_state: int
) -> None:
    """Compute every layer for the current chunk, leaving raw outputs in the last. `chunk_state` is a CHUNK_ value."""
    memory = get_pointer(workspace.memory)
    output_index = len(workspace.layers) - 1
    # With no backward pass to follow, a single narrow hidden layer stays transposed, as the output layer needs it.
    stays_transposed = not is_training and output_index == 2 and workspace.layers[1]["narrow_sums_offset"] != 0
    for index in range(1, output_index + 1):
        previous_layer = workspace.layers[index - 1]
        layer = workspace.layers[index]
        input_count = previous_layer["unit_count"]
        input_stride = previous_layer["unit_stride"]
        inputs = memory + previous_layer["activations_offset"]
        inputs_with_bias = memory + (previous_layer["activations_offset"] - input_stride)
        activations = MatrixView(memory + layer["activations_offset"], layer["row_stride"], LANES)
        if not layer["narrow_sums_offset"]:  # sums[row, unit] = inputs @ weights
            sums = activations
            left = MatrixView(inputs_with_bias, previous_layer["row_stride"], input_stride)
            right = MatrixView(weights + layer["weights_offset"], layer["weight_row_stride"], LANES)
            shape = (row_count, layer["vector_count"], 1 + input_count)
        else:  # sums[unit, row] = weights.T @ inputs.T
            sums_row_stride = workspace.layers[output_index]["row_stride"]
            sums = MatrixView(memory + layer["narrow_sums_offset"], sums_row_stride, LANES)
            biases = weights + (layer["weights_offset"] + LANES - layer["unit_stride"])
            left = MatrixView(biases, layer["weight_row_stride"], layer["unit_stride"])
            vector_count = count_output_vectors(workspace, row_count)
            shape = (layer["unit_count"], vector_count, 1 + input_count)
            if workspace.is_packed:  # The elements are whole vectors, so swapping the strides transposes them.
                right = MatrixView(inputs_with_bias, input_stride, previous_layer["row_stride"])
            else:
                right = MatrixView(memory + layer["transpose_offset"], sums_row_stride, LANES)
                transposed = right.pointer + sums_row_stride  # Row 0 holds the ones for the biases.
                if stays_transposed and index == output_index:
                    hidden_sums = MatrixView(memory + previous_layer["narrow_sums_offset"], sums_row_stride, LANES)
                    apply_activation(
                        workspace.activation, hidden_sums, transposed, transposed, input_count, vector_count, False
                    )
                elif index > 1 or chunk_state != CHUNK_REUSED:
                    source = MatrixView(inputs, previous_layer["row_stride"], 1)
                    transpose_matrix(MatrixView(transposed, sums_row_stride, 1), source, row_count, input_count)
        # Both cases share one call, because every call is inlined and adds to the compile time.
        mode = GEMM_ACCUMULATE if chunk_state == CHUNK_HAS_EMBEDDING_SUMS and index == 1 else GEMM_OVERWRITE
        multiply_matrices(sums, left, right, shape, mode, is_packed=input_stride > 1)
        if index < output_index and not stays_transposed:
            if layer["narrow_sums_offset"]:
                transpose_matrix(activations, sums, layer["unit_count"], row_count)
            _activate_layer(workspace, index, row_count, is_training, dropout)


@inline
def make_inactive_dropout(workspace: Workspace) -> DropoutState:
    """Return the dropout state for inference. Its pointers are never read."""
    placeholder = get_pointer(workspace.weights)
    return DropoutState(is_active=False, rates=placeholder, seeds=placeholder, row_offset=0)


@inline
def compute_softmax_terms(workspace: Workspace, row_count: int) -> tuple[Pointer, Pointer]:
    """Replace the raw outputs with the softmax's numerators, and return its denominators and the target logits.

    A row's cross-entropy is `log(denominator) - target_logit`.
    """
    output_layer = workspace.layers[-1]
    class_count = output_layer["unit_count"]
    row_stride = output_layer["row_stride"]
    logits = MatrixView(get_pointer(workspace.memory) + output_layer["activations_offset"], row_stride, LANES)
    exponentiate_logits(logits, class_count, count_output_vectors(workspace, row_count), get_pointer(workspace.targets))
    denominators = logits.pointer + (class_count + SOFTMAX_DENOMINATOR) * row_stride
    target_logits = logits.pointer + (class_count + SOFTMAX_TARGET_LOGIT) * row_stride
    return denominators, target_logits


@kernel
def predict_rows(
    workspace: Workspace,
    packed_weights: Float32Array2D,
    features: Float32Array2D,
    piecewise: PiecewiseEncoding,
    out: Float32Array3D,
) -> None:
    """Write probabilities or raw outputs to `out[network, row, output]`. `packed_weights` has one row per pack."""
    initialize_bias_inputs(workspace)
    networks_per_pack = LANES if workspace.is_packed else 1
    feature_count = features.shape[1]
    inputs = get_pointer(workspace.memory) + workspace.layers[0]["activations_offset"]
    input_row_stride = workspace.layers[0]["row_stride"]
    output_layer = workspace.layers[-1]
    outputs = get_pointer(workspace.memory) + output_layer["activations_offset"]
    output_count = output_layer["unit_count"]
    output_stride = output_layer["row_stride"]  # The outputs are [output, row].
    floats_per_row = output_layer["unit_stride"]
    dropout = make_inactive_dropout(workspace)
    for chunk_start in range(0, len(features), workspace.chunk_size):
        row_count = min(workspace.chunk_size, len(features) - chunk_start)
        for row in range(row_count):
            row_features = get_pointer(features) + (chunk_start + row) * feature_count
            _copy_row(row_features, feature_count, piecewise, inputs + row * input_row_stride)
        for pack in range(len(packed_weights)):
            weights = get_pointer(packed_weights[pack])
            chunk_state = CHUNK_REUSED if pack else CHUNK_NEW
            run_forward_pass(workspace, weights, row_count, is_training=False, dropout=dropout, chunk_state=chunk_state)
            if workspace.has_softmax:
                denominators, _ = compute_softmax_terms(workspace, row_count)
                for output in range(output_count):
                    for offset in range(0, count_output_vectors(workspace, row_count) * LANES, LANES):
                        numerators = outputs + (offset + output * output_stride)
                        store(numerators, load(numerators) / load(denominators + offset))
            first_network = pack * networks_per_pack
            for lane in range(min(networks_per_pack, len(out) - first_network)):
                predictions = get_pointer(out[first_network + lane]) + chunk_start * output_count
                for output in range(output_count):
                    for row in range(row_count):
                        source_offset = output * output_stride + lane + row * floats_per_row
                        predictions[row * output_count + output] = outputs[source_offset]
