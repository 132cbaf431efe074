"""Deterministic hashes that replace a random number generator in fold assignment.

Saved folds depend on every constant in this module. NumPy's generators, polars' hash and Python's `hash` may all
change between versions, so none of them is used.
"""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np
import polars as pl
from numpy.typing import NDArray

from foldwise.utils.arrays import Array

type HashArray = NDArray[np.uint64]

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)  # SplitMix64's increment.
_CANONICAL_NAN_BITS = 0x7FF8000000000000
_BLOCK_SIZE = 1 << 15  # Values per block, so that temporary arrays stay in the CPU cache.


def hash_splitmix64(values: Array) -> HashArray:
    """Apply SplitMix64's output function, a bijection on 64-bit integers, to each of `values`."""
    hashes = values.astype(np.uint64)
    for start in range(0, len(hashes), _BLOCK_SIZE):
        block = hashes[start : start + _BLOCK_SIZE]
        block += _GOLDEN_GAMMA
        block ^= block >> 30
        block *= 0xBF58476D1CE4E5B9
        block ^= block >> 27
        block *= 0x94D049BB133111EB
        block ^= block >> 31
    return hashes


def hash_with_salts(keys: HashArray, *salts: int) -> HashArray:
    """Rehash `keys`. Sorting the result gives a different pseudorandom permutation for each choice of `salts`."""
    salt_hash = hash_strings([",".join(map(str, salts))])
    return hash_splitmix64(keys ^ salt_hash)


def hash_strings(strings: Iterable[str]) -> HashArray:
    """Return the 64-bit BLAKE2b digest of each string."""
    digests = b"".join([blake2b(string.encode(), digest_size=8).digest() for string in strings])
    return np.frombuffer(digests, dtype="<u8").astype(np.uint64)


def hash_matrix_rows(matrix: Array) -> HashArray:
    """Hash each row of a numeric matrix. Equal values have equal hashes in every dtype."""
    row_count, column_count = matrix.shape
    salts = _make_column_salts(0, column_count)
    hashes = np.empty(row_count, dtype=np.uint64)
    rows_per_block = max(1, _BLOCK_SIZE // max(1, column_count))
    for start in range(0, row_count, rows_per_block):
        block = slice(start, start + rows_per_block)
        hashes[block] = _combine_row_bits(_to_canonical_bits(matrix[block]), salts)
    return hashes


def hash_table_rows(columns: Iterable[pl.Series], row_count: int) -> HashArray:
    """Hash each row of `columns`. For numeric columns, the result equals that of `hash_matrix_rows`."""
    hashes = np.zeros(row_count, dtype=np.uint64)
    for column_index, column in enumerate(columns):
        salts = _make_column_salts(column_index, 1)
        hashes += _combine_row_bits(_encode_column(column)[:, None], salts)
    return hashes


def make_unique_keys(hashes: HashArray, ranks: Array) -> HashArray:
    """Make `hashes` unique by numbering the occurrences of each duplicate in the order of `ranks`."""
    sorted_hashes = np.sort(hashes)
    is_first_occurrence = np.append(True, sorted_hashes[1:] != sorted_hashes[:-1])
    if is_first_occurrence.all():
        return hashes
    indices = np.arange(len(hashes))
    run_starts = np.maximum.accumulate(indices * is_first_occurrence)
    occurrence_numbers = np.empty(len(hashes), dtype=np.uint64)
    occurrence_numbers[np.lexsort((ranks, hashes))] = indices - run_starts
    return hashes + occurrence_numbers * _GOLDEN_GAMMA


def _make_column_salts(start_index: int, column_count: int) -> HashArray:
    """Return an odd multiplier for each of `column_count` consecutive columns."""
    return hash_splitmix64(np.arange(start_index, start_index + column_count)) | np.uint64(1)


def _combine_row_bits(bits: HashArray, salts: HashArray) -> HashArray:
    """Reduce a (rows, columns) array to one hash per row. Overwrites `bits`."""
    # Round numbers differ only in their high bits, which multiplication alone never propagates to the low bits.
    bits ^= bits >> 32
    bits *= salts
    bits ^= bits >> 32
    hashes: HashArray = np.einsum("rc,c->r", bits, salts)
    return hashes


def _to_canonical_bits(numbers: Array) -> HashArray:
    """Return the float64 bit pattern of each number, with a single representation of zero and of NaN."""
    doubles = numbers.astype(np.float64)
    doubles += 0.0  # Converts -0.0 to 0.0.
    bits = doubles.view(np.uint64)
    bits[np.isnan(doubles)] = _CANONICAL_NAN_BITS
    return bits


def _encode_column(column: pl.Series) -> HashArray:
    """Encode each value in 64 bits: numbers and times by their bit pattern, and other values by their hash."""
    if column.dtype in (pl.Date, pl.Datetime):
        column = column.dt.epoch("us")
    elif column.dtype.is_temporal():
        column = column.to_physical()
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return _to_canonical_bits(column.cast(pl.Float64).to_numpy())
    strings = column.cast(pl.String).fill_null("")
    unique_strings = strings.unique()
    if 2 * len(unique_strings) > len(strings):  # Looking up a code costs about as much as a hash.
        return hash_strings(strings.to_list())
    codes = strings.cast(pl.Enum(unique_strings)).to_physical().to_numpy()
    return hash_strings(unique_strings.to_list()).take(codes)
