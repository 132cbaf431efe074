"""Counter-based random numbers: each is a pure function of a seed and a counter, independent of execution order."""

import numpy as np

from foldwise.engine.jit import Float32Array1D, Float32Array2D, SeedArray, inline, kernel
from foldwise.engine.simd.cpu import LANES
from foldwise.engine.simd.intrinsics import get_builder, intrinsic
from foldwise.engine.simd.vectors import FLOAT32_VECTOR, INT32_VECTOR, Vector, broadcast_int32
from foldwise.utils.arrays import Int32Array

UNIFORM_BIT_COUNT = 24  # A float32 represents every integer of this many bits exactly.
UNIFORM_STEP = 2.0**-UNIFORM_BIT_COUNT
MURMUR3_SHIFTS_AND_MULTIPLIERS = ((16, 0x85EBCA6B), (13, 0xC2B2AE35))


@inline
def hash_splitmix64(seed: int, counter: int) -> np.uint64:
    """Return the 64 random bits at index `counter` of the SplitMix64 sequence for `seed`."""
    bits = np.uint64(seed) + np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def derive_stream_seed(seed: int, stream_index: int) -> int:
    """Return the non-negative seed of one of many independent random streams."""
    return int(np.int64(hash_splitmix64(seed, stream_index) >> np.uint64(1)))


@inline
def draw_uniform(seed: int, counter: int) -> np.float32:
    """Return a uniform random number in [0, 1)."""
    high_bits = hash_splitmix64(seed, counter) >> np.uint64(64 - UNIFORM_BIT_COUNT)
    return np.float32(np.int32(high_bits)) * np.float32(UNIFORM_STEP)


@inline
def draw_integer(upper_bound: int, seed: int, counter: int) -> np.uint64:
    """Return a uniform random integer in [0, upper_bound), for a bound of at most 2**32."""
    high_bits = hash_splitmix64(seed, counter) >> np.uint64(32)
    return (high_bits * np.uint64(upper_bound)) >> np.uint64(32)


@intrinsic
def draw_uniform_vector(seeds: Vector, counter: int) -> Vector:
    """Return a uniform random number in [0, 1) for each lane, by MurmurHash3's finalizer on `seeds + counter`.

    The lanes of `seeds` hold the bits of uint32 values.
    """
    builder = get_builder()
    bits = builder.add(builder.bitcast(seeds.llvm_value, INT32_VECTOR), broadcast_int32(counter))
    for shift, multiplier in MURMUR3_SHIFTS_AND_MULTIPLIERS:
        bits = builder.xor(bits, builder.lshr(bits, INT32_VECTOR([shift] * LANES)))
        bits = builder.mul(bits, INT32_VECTOR([multiplier] * LANES))
    high_bits = builder.lshr(bits, INT32_VECTOR([32 - UNIFORM_BIT_COUNT] * LANES))
    return Vector(builder.sitofp(high_bits, FLOAT32_VECTOR)) * UNIFORM_STEP


@inline
def shuffle_indices(indices: Int32Array, seed: int) -> None:
    """Shuffle `indices` in place by the Fisher-Yates algorithm."""
    for i in range(1, len(indices)):
        j = draw_integer(i + 1, seed, i)
        indices[i], indices[j] = indices[j], indices[i]


@kernel
def draw_weights(seeds: SeedArray, bounds: Float32Array1D, weights: Float32Array2D) -> None:
    """Fill `weights[network, index]` with uniform random numbers between `-bounds[index]` and `bounds[index]`."""
    for network in range(len(seeds)):
        seed = derive_stream_seed(seeds[network], 0)
        for index in range(len(bounds)):
            weights[network, index] = (draw_uniform(seed, index) - np.float32(0.5)) * (bounds[index] + bounds[index])
