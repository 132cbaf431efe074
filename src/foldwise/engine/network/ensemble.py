"""Groups of networks with one architecture: the cost model for packing them, their initialization, and prediction."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

import numpy as np

from foldwise.engine.network.forward import predict_rows
from foldwise.engine.network.layout import (
    Architecture,
    allocate_aligned,
    count_vectors,
    estimate_first_layer_cycles,
    get_memory_layout,
)
from foldwise.engine.network.piecewise import EMPTY_PIECEWISE_ENCODING, PiecewiseEncoding
from foldwise.engine.simd.cpu import LANES
from foldwise.engine.simd.rng import draw_weights
from foldwise.utils.arrays import Array, Float32Array

ProgressCallback = Callable[[float], None]  # Receives the fraction of a training completed since its previous call.

CYCLES_PER_KERNEL_CALL = 2e8  # Training returns to Python this often, to report progress and handle Ctrl-C.
MIN_PACK_SPEEDUP = 1.15  # A pack needs more memory and balances worse across threads, so it must be clearly faster.
MAX_PACK_FLOAT_COUNT = 1 << 17  # With more weights, a pack and its optimizer state exceed one core's cache.


@lru_cache(maxsize=256)
def estimate_step_cycles(architecture: Architecture, batch_size: int, is_packed: bool) -> float:
    """Estimate the CPU cycles of one training step of a network or a pack."""
    layer_sizes = architecture.layer_sizes
    vector_counts = [size if is_packed else count_vectors(size) for size in layer_sizes]
    hidden_vector_counts = vector_counts[1:-1]
    hidden_weight_vectors = [
        (1 + fan_in) * vector_count for fan_in, vector_count in zip(layer_sizes, hidden_vector_counts, strict=False)
    ]
    output_weight_vectors = (1 + vector_counts[-2]) * architecture.output_count

    product_cycles = [1.25 * batch_size * weight_vectors for weight_vectors in hidden_weight_vectors]
    if hidden_weight_vectors and not is_packed:
        product_cycles[0] = min(estimate_first_layer_cycles(architecture, batch_size))
    activation_cycles = 8 * sum(hidden_vector_counts)
    cycles_per_row = 1.5 * output_weight_vectors + activation_cycles + count_vectors(architecture.input_count) + 8
    if is_packed:
        output_cycles = 15 * architecture.output_count * batch_size
    else:  # The second term is for transposing the output layer's inputs.
        output_cycles = (15 * architecture.output_count + 6 * layer_sizes[-2]) * count_vectors(batch_size)
    overhead_cycles = 100 * len(layer_sizes)
    update_cycles = 2.5 * (sum(hidden_weight_vectors) + output_weight_vectors)
    return overhead_cycles + sum(product_cycles) + batch_size * cycles_per_row + output_cycles + update_cycles


def estimate_embedding_cost_ratio(
    architecture: Architecture, dense_input_count: int, categorical_column_count: int, binned_column_count: int
) -> float:
    """Estimate the cost of training with embedding lookups, relative to multiplying every input."""
    # In units of one dense input. A lookup loads and stores each row of weights that it uses, and the optimizer still
    # updates the weights of every input.
    equivalent_input_count = round(
        dense_input_count + 1.5 * categorical_column_count + 3 * binned_column_count + architecture.input_count / 8
    )
    return min(1, replace(architecture, input_count=equivalent_input_count).weight_count / architecture.weight_count)


@lru_cache(maxsize=256)
def choose_pack_size(architecture: Architecture, network_count: int, batch_size: int) -> int:
    """Return how many of `network_count` networks to pack, or 1 if packing is not faster. Results do not change."""
    pack_size = min(network_count, LANES)
    exceeds_cache = architecture.weight_count * LANES > MAX_PACK_FLOAT_COUNT
    if pack_size == 1 or not architecture.hidden_layer_sizes or exceeds_cache:
        return 1
    packed_cycles = estimate_step_cycles(architecture, batch_size, is_packed=True)
    unpacked_cycles = pack_size * estimate_step_cycles(architecture, batch_size, is_packed=False)
    return pack_size if MIN_PACK_SPEEDUP * packed_cycles < unpacked_cycles else 1


def iter_pack_slices(architecture: Architecture, network_count: int, batch_size: int) -> Iterator[slice]:
    """Partition the networks into packs and single networks, and yield the slice of each."""
    start = 0
    while start < network_count:
        pack_size = choose_pack_size(architecture, network_count - start, batch_size)
        yield slice(start, start + pack_size)
        start += pack_size


def should_pack_networks(architecture: Architecture, network_count: int, batch_size: int) -> bool:
    """Return whether packing is faster for networks that share one workspace, and so must all be packed or none."""
    mean_pack_size = -(-network_count // count_vectors(network_count))
    return choose_pack_size(architecture, mean_pack_size, batch_size) > 1


@lru_cache(maxsize=32)
def compute_init_bounds(architecture: Architecture) -> Float32Array:
    """Return the bound of each flat weight for Glorot uniform initialization.

    Biases are random too, because every tanh unit would otherwise start as an odd function.
    """
    layer_shapes = list(pairwise(architecture.layer_sizes))
    bounds = [(6 / (fan_in + fan_out)) ** 0.5 for fan_in, fan_out in layer_shapes]
    if architecture.activation == "logistic" and architecture.hidden_layer_sizes:
        # The logistic function is tanh with its input and its output halved, so the weights on each side double.
        bounds = [2 * bounds[0], *(4 * bound for bound in bounds[1:-1]), 2 * bounds[-1]]
    # The gradient never changes the initial weights outside the span of the training rows. That component is noise,
    # and it grows with the number of inputs.
    bounds[0] *= min(1, max(0.5, 2 / architecture.input_count**0.5))
    weight_counts = [(1 + fan_in) * fan_out for fan_in, fan_out in layer_shapes]
    return np.repeat(np.array(bounds, np.float32), weight_counts)


def initialize_weights(architecture: Architecture, seeds: Array) -> Float32Array:
    """Return random flat weights, [network, weight], with one network for each uint32 seed."""
    bounds = compute_init_bounds(architecture)
    flat_weights = np.empty((len(seeds), len(bounds)), np.float32)
    draw_weights(seeds, bounds, flat_weights)
    return flat_weights


class NetworkEnsemble:
    """Networks with one architecture, whose `flat_weights[network, weight]` are laid out once for prediction."""

    def __init__(self, architecture: Architecture, flat_weights: Float32Array, chunk_size: int = 64) -> None:
        self.network_count = len(flat_weights)
        is_packed = should_pack_networks(architecture, self.network_count, chunk_size)
        self.layout = get_memory_layout(architecture, is_packed, chunk_size)
        networks_per_pack = LANES if is_packed else 1
        pack_count = -(-self.network_count // networks_per_pack)
        self.packed_weights = allocate_aligned(pack_count * self.layout.weight_float_count).reshape(pack_count, -1)
        weight_offsets = self.layout.weight_offsets.astype(np.intp)
        for network, network_weights in enumerate(flat_weights):
            pack, lane = divmod(network, networks_per_pack)
            self.packed_weights[pack, lane:][weight_offsets] = network_weights

    def predict(self, features: Float32Array, piecewise: PiecewiseEncoding = EMPTY_PIECEWISE_ENCODING) -> Float32Array:
        """Return outputs as [network, row, output]. `features` must come from `allocate_feature_matrix`."""
        outputs = np.empty((self.network_count, len(features), self.layout.architecture.output_count), np.float32)
        predict_rows(self.layout.create_workspace(), self.packed_weights, features, piecewise, outputs)
        return outputs
