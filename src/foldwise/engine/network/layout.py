"""The memory layout of a network's weights and activations.

Outside the kernels, a network is an array of *flat weights* (see `Architecture`). Kernels copy these into a padded
layout, and process the rows in *chunks* whose activations fit in the CPU cache. Offsets and strides count floats.

The SIMD lanes are used in one of two ways, which the same code handles through a layer's `unit_stride`:

- *Unpacked*: there is one network, and the lanes hold adjacent units. A unit takes one float.
- *Packed*: a *pack* of up to `LANES` networks with one architecture runs on the same rows, and each network has one
  lane. A unit takes one vector, so small layers and small batches waste no lanes. The inputs are shared, so they still
  take one float each.

A layer's activations are a [row, unit] matrix, as are their derivatives. Each row starts with a vector of ones, so that
the bias is the weight of a unit with index -1:

                 activations_offset
                 v
    | 1 1 ... 1 | unit 0 | unit 1 | ... | padding |    row 0
    | 1 1 ... 1 | unit 0 | unit 1 | ... | padding |    row 1
    <----------------- row_stride ---------------->

A regular layer has [1 + input, unit] weights, bias first, and computes `activations = inputs @ weights`.

A *narrow* layer has too few units to fill the lanes, so it computes the transpose, `sums = weights.T @ inputs.T`, and
an unpacked network's lanes hold adjacent rows. Its sums are [unit, row]. Its weights are [unit, input], and each unit's
row is arranged like a row of activations, with the bias in place of the ones. The output layer is always narrow, and
the first hidden layer is narrow where that is faster.
"""

import mmap
from contextlib import suppress
from ctypes import addressof, c_char
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

import numpy as np
from numba import from_dtype
from numpy.typing import NDArray

from foldwise.engine.jit import Float32Array1D, Float32Array2D, Float64, Int32Array1D
from foldwise.engine.network.embedding_lookup import EMPTY_EMBEDDING_INDICES, EmbeddingIndices
from foldwise.engine.network.piecewise import EMPTY_PIECEWISE_ENCODING, PiecewiseEncoding
from foldwise.engine.simd.cpu import CACHE_LINE_BYTES, CACHE_LINE_FLOAT_COUNT, FLOAT32_BYTES, LANES
from foldwise.utils.arrays import Float32Array, Int32Array

ACTIVATIONS = ("tanh", "relu", "logistic")
TANH, RELU, LOGISTIC = range(3)
SQUARED_LOSS, ABSOLUTE_LOSS, DEVIANCE_LOSS = range(3)
# Extra rows after the output layer's sums, for the intermediate values of the softmax.
SOFTMAX_DENOMINATOR, SOFTMAX_TARGET_LOGIT, SOFTMAX_MAX_LOGIT = SOFTMAX_SCRATCH_ROWS = range(3)

MAX_PACKED_CHUNK_SIZE = 32
MAX_UNPACKED_CHUNK_SIZE = 128
MIN_MMAP_FLOAT_COUNT = 1 << 19
MIN_ODD_STRIDE_CACHE_LINES = 8

# One record per layer. Offsets are relative to `Workspace.memory`, except for `weights_offset`.
LAYER_DTYPE = np.dtype(
    [
        ("unit_count", np.int64),
        ("unit_stride", np.int64),  # Floats per unit: LANES if packed, otherwise 1.
        ("vector_count", np.int64),  # Vectors that the units of one row occupy. 0 for the output layer.
        ("activations_offset", np.int64),  # For the output layer, the same as narrow_sums_offset.
        ("derivatives_offset", np.int64),  # The backward pass overwrites the activation's derivatives with deltas.
        # Of the activations and derivatives. The output layer's is also that of every [unit, row] matrix.
        ("row_stride", np.int64),
        ("weights_offset", np.int64),  # Of the weights into this layer, relative to the start of all weights.
        ("weight_row_stride", np.int64),
        ("narrow_sums_offset", np.int64),  # Nonzero if and only if the layer is narrow.
        # Unpacked only: a buffer for a narrow layer's transposed inputs, or a regular layer's transposed weights.
        ("transpose_offset", np.int64),
    ]
)


@dataclass(frozen=True)
class Architecture:
    """The layer sizes and activation functions of a network.

    Its flat weights are the concatenation of one row-major [1 + input, unit] matrix per layer, with the biases first.
    """

    input_count: int
    hidden_layer_sizes: tuple[int, ...]
    output_count: int
    activation: str
    has_softmax: bool

    @property
    def layer_sizes(self) -> tuple[int, ...]:
        """The unit count of every layer, from the inputs to the outputs."""
        return (self.input_count, *self.hidden_layer_sizes, self.output_count)

    @property
    def weight_count(self) -> int:
        """The number of flat weights, including biases."""
        return sum((1 + fan_in) * fan_out for fan_in, fan_out in pairwise(self.layer_sizes))


class RegressionLoss(NamedTuple):
    """The loss function for a numeric target. Classifiers always use the cross-entropy."""

    loss_type: int = SQUARED_LOSS
    power: Float64 = 0.0  # The Tweedie power of DEVIANCE_LOSS, from 1 (Poisson) to 2 (gamma).


class EncodedRows(NamedTuple):
    """Encoded training data. A target is a class index or a numeric value.

    For a network with learned feature scales, `embedding_indices` may represent the one-hot and piecewise-linear
    inputs. These are then absent from `features` and `piecewise`.
    """

    features: Float32Array2D
    targets: Float32Array1D
    sample_weight: Float32Array1D
    piecewise: PiecewiseEncoding = EMPTY_PIECEWISE_ENCODING
    embedding_indices: EmbeddingIndices = EMPTY_EMBEDDING_INDICES
    loss: RegressionLoss = RegressionLoss()


class Workspace(NamedTuple):
    """The buffers in which one network, or one pack, processes a chunk of rows."""

    memory: Float32Array1D
    layers: Annotated[NDArray[Any], from_dtype(LAYER_DTYPE)[::1]]  # Layer 0 is the inputs.
    weight_offsets: Int32Array1D  # The offset of each flat weight in `weights`. In a pack, add the network's lane.
    weights: Float32Array1D
    targets: Float32Array1D  # One float per row of the chunk, or one vector per row if packed.
    sample_weight: Float32Array1D  # Arranged like `targets`.
    chunk_size: int
    activation: int
    has_softmax: bool
    is_packed: bool


def _allocate_zeros(float_count: int) -> Float32Array:
    if float_count < MIN_MMAP_FLOAT_COUNT:
        return np.zeros(float_count, np.float32)
    # malloc would retain freed blocks of this size in per-thread arenas, and memory use would grow with every fold.
    pages = mmap.mmap(-1, FLOAT32_BYTES * float_count, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.float32)


def allocate_aligned(float_count: int) -> Float32Array:
    """Return float32 zeros that start on a cache line and are followed by at least one vector of padding."""
    buffer = _allocate_zeros(float_count + CACHE_LINE_FLOAT_COUNT + LANES)
    address = addressof(c_char.from_buffer(buffer))  # Faster than `buffer.ctypes.data`.
    start = -address % CACHE_LINE_BYTES // FLOAT32_BYTES
    return buffer[start : start + float_count]


def allocate_feature_matrix(row_count: int, column_count: int) -> Float32Array:
    """Return a matrix of zeros, padded so that kernels can access the end of its last row as a full vector."""
    return allocate_aligned(row_count * column_count).reshape(row_count, column_count)


def count_vectors(float_count: int) -> int:
    """Return the number of vectors needed to hold `float_count` floats."""
    return -(-float_count // LANES)


def _compute_row_stride(vector_count: int) -> int:
    """Pad a long row to an odd number of cache lines, because an even stride maps the rows to few cache sets."""
    line_count = -(-vector_count * LANES // CACHE_LINE_FLOAT_COUNT)
    if line_count < MIN_ODD_STRIDE_CACHE_LINES:
        return vector_count * LANES
    return (line_count | 1) * CACHE_LINE_FLOAT_COUNT


class MemoryLayout:
    """The offsets and strides that all workspaces for one architecture share.

    `is_narrow` applies to the first hidden layer. The last `embedded_input_count` inputs are computed by embedding
    lookups, so they have weights but no activations.
    """

    def __init__(
        self,
        architecture: Architecture,
        is_packed: bool,
        chunk_size: int,
        is_narrow: bool,
        embedded_input_count: int = 0,
    ) -> None:
        self.architecture = architecture
        self.is_packed = is_packed
        self.chunk_size = chunk_size
        self.layers = np.zeros(len(architecture.layer_sizes), LAYER_DTYPE)
        self.buffer_float_count = 0
        self.weight_float_count = 0
        # A transpose accesses blocks of LANES rows.
        self._padded_row_count = chunk_size if is_packed else count_vectors(chunk_size) * LANES
        self._unit_stride = LANES if is_packed else 1

        offsets_by_layer = self._allocate_layers(is_narrow, embedded_input_count)
        flat_offsets = np.concatenate([offsets.ravel() for offsets in offsets_by_layer])
        self.weight_offsets: Int32Array = flat_offsets.astype(np.int32)
        # Weight decay applies per vector: 1 for a vector of weights, and 0 for biases and padding.
        self.decay_multipliers = np.zeros(self.weight_float_count // LANES, np.float32)
        for offsets in offsets_by_layer:
            self.decay_multipliers[offsets[1:] // LANES] = 1

    def _allocate_layers(self, is_narrow: bool, embedded_input_count: int) -> list[NDArray[np.int64]]:
        """Fill in `self.layers`, and return the [1 + input, unit] offsets of each layer's weights."""
        dense_input_count = self.architecture.input_count - embedded_input_count
        # `encode_piecewise_row` writes up to one vector beyond the last input.
        self._allocate_activations(self.layers[0], dense_input_count, unit_stride=1, padding_vector_count=1)
        output_layer = self.layers[-1]
        output_layer["unit_count"] = self.architecture.output_count
        output_layer["unit_stride"] = self._unit_stride
        output_layer["row_stride"] = _compute_row_stride(count_vectors(self._padded_row_count * self._unit_stride))

        offsets_by_layer = []
        for index, unit_count in enumerate(self.architecture.hidden_layer_sizes, start=1):
            self._allocate_activations(self.layers[index], unit_count, self._unit_stride)
            if is_narrow and index == 1:
                offsets_by_layer.append(self._allocate_narrow_layer(index))
            else:
                offsets_by_layer.append(self._allocate_regular_layer(index))
        offsets_by_layer.append(self._allocate_narrow_layer(len(self.layers) - 1))
        output_layer["activations_offset"] = output_layer["narrow_sums_offset"]
        return offsets_by_layer

    def _reserve_floats(self, float_count: int) -> int:
        """Extend the workspace's memory, and return the offset of the new region."""
        offset = self.buffer_float_count
        self.buffer_float_count += int(float_count)
        return offset

    def _allocate_activations(
        self, layer: Any, unit_count: int, unit_stride: int, padding_vector_count: int = 0
    ) -> None:
        layer["unit_count"] = unit_count
        layer["unit_stride"] = unit_stride
        layer["vector_count"] = count_vectors(unit_count * unit_stride)
        layer["row_stride"] = _compute_row_stride(1 + layer["vector_count"] + padding_vector_count)
        for field in ("activations_offset", "derivatives_offset"):
            layer[field] = self._reserve_floats(self._padded_row_count * layer["row_stride"]) + LANES

    def _allocate_regular_layer(self, index: int) -> NDArray[np.int64]:
        """Reserve a layer's [1 + input, unit] weights, and return their offsets."""
        previous_layer = self.layers[index - 1]
        layer = self.layers[index]
        layer["weights_offset"] = self.weight_float_count
        layer["weight_row_stride"] = _compute_row_stride(layer["vector_count"])
        fan_in = self.architecture.layer_sizes[index - 1]
        weight_row_count = 1 + fan_in
        if not self.is_packed and index > 1:  # The backward pass transposes these weights in blocks of LANES rows.
            weight_row_count = 1 + previous_layer["vector_count"] * LANES
            transposed_float_count = layer["vector_count"] * LANES * previous_layer["row_stride"]
            layer["transpose_offset"] = self._reserve_floats(transposed_float_count)
        self.weight_float_count += int(weight_row_count * layer["weight_row_stride"])
        inputs, units = np.ogrid[: 1 + fan_in, : layer["unit_count"]]
        return np.asarray(layer["weights_offset"] + inputs * layer["weight_row_stride"] + units * layer["unit_stride"])

    def _allocate_narrow_layer(self, index: int) -> NDArray[np.int64]:
        """Reserve a narrow layer's sums and [unit, input] weights, and return the offsets as [1 + input, unit]."""
        previous_layer = self.layers[index - 1]
        layer = self.layers[index]
        sums_row_stride = self.layers[-1]["row_stride"]
        sums_row_count = max(layer["unit_count"] + len(SOFTMAX_SCRATCH_ROWS), layer["vector_count"] * LANES)
        layer["narrow_sums_offset"] = self._reserve_floats(sums_row_count * sums_row_stride)
        if not self.is_packed:
            transposed_row_count = 1 + previous_layer["vector_count"] * LANES
            layer["transpose_offset"] = self._reserve_floats(transposed_row_count * sums_row_stride)
        layer["weights_offset"] = self.weight_float_count
        layer["weight_row_stride"] = (1 + previous_layer["vector_count"]) * LANES
        self.weight_float_count += int(layer["unit_count"] * layer["weight_row_stride"])
        inputs, units = np.ogrid[-1 : previous_layer["unit_count"], : layer["unit_count"]]  # Input -1 is the bias.
        first_weight_offset = layer["weights_offset"] + LANES
        return np.asarray(first_weight_offset + inputs * layer["unit_stride"] + units * layer["weight_row_stride"])

    def create_workspace(self, weight_float_count: int = 0) -> Workspace:
        """Allocate a workspace in one block. Callers that store the weights elsewhere need no floats for them."""
        target_float_count = self._padded_row_count * self._unit_stride
        targets_offset = self.buffer_float_count + weight_float_count
        sample_weight_offset = targets_offset + target_float_count
        memory = allocate_aligned(sample_weight_offset + target_float_count)
        weights = memory[self.buffer_float_count : targets_offset]
        targets = memory[targets_offset:sample_weight_offset]
        sample_weight = memory[sample_weight_offset:]
        activation = ACTIVATIONS.index(self.architecture.activation)
        return Workspace(  # Positional arguments are faster, and every prediction of a single row gets here.
            memory,
            self.layers,
            self.weight_offsets,
            weights,
            targets,
            sample_weight,
            self.chunk_size,
            activation,
            self.architecture.has_softmax,
            self.is_packed,
        )


def estimate_first_layer_cycles(architecture: Architecture, batch_size: int) -> tuple[float, float]:
    """Estimate the CPU cycles per training step of an unpacked first hidden layer, if regular and if narrow."""
    input_count = 1 + architecture.input_count
    unit_count = architecture.hidden_layer_sizes[0]
    input_vector_count = count_vectors(input_count)
    unit_vector_count = count_vectors(unit_count)

    cycles_per_weight_vector = 1.7 if unit_count <= LANES else 1.2  # A tile one vector wide is limited by its loads.
    regular_cycles = cycles_per_weight_vector * input_count * unit_vector_count * batch_size

    transpose_cycles = 4 * LANES * (input_vector_count + unit_vector_count)
    narrow_forward_cycles = (0.7 * input_count * unit_count + transpose_cycles) * count_vectors(batch_size)
    narrow_backward_cycles = 0.7 * (1 + input_vector_count) * unit_count * batch_size
    return regular_cycles, narrow_forward_cycles + narrow_backward_cycles


@lru_cache(maxsize=32)
def get_memory_layout(
    architecture: Architecture,
    is_packed: bool,
    batch_size: int,
    allow_narrow: bool = True,
    embedded_input_count: int = 0,
) -> MemoryLayout:
    """Return the fastest layout for batches of `batch_size` rows.

    Feature scales and Muon need the first layer's weights as [input, unit], so they must set `allow_narrow` to False.
    """
    chunk_size = min(batch_size, MAX_PACKED_CHUNK_SIZE if is_packed else MAX_UNPACKED_CHUNK_SIZE)
    is_narrow = False
    if allow_narrow and architecture.hidden_layer_sizes and not is_packed:
        regular_cycles, narrow_cycles = estimate_first_layer_cycles(architecture, chunk_size)
        is_narrow = narrow_cycles < regular_cycles
    return MemoryLayout(architecture, is_packed, chunk_size, is_narrow, embedded_input_count)
