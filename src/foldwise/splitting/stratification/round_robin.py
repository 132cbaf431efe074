"""Assignment of individual rows to partitions, such that each stratum is balanced to within one row."""

import heapq
from collections.abc import Sequence
from math import lcm

import numpy as np

from foldwise.splitting.hashing import HashArray
from foldwise.splitting.schemes import UNASSIGNED
from foldwise.utils.arrays import Array, Int32Array


def argsort_by_stratum(stratum_codes: Array, hashes: HashArray) -> Array:
    """Return the indices that sort the rows by stratum and then by hash."""
    # Pack the stratum, the high bits of the hash and the row index into one 64-bit key, because sorting the keys
    # directly is several times faster than an indirect sort.
    stratum_bit_count = int(stratum_codes.max(initial=1)).bit_length()
    index_bit_count = len(hashes).bit_length()
    keys = hashes >> (stratum_bit_count + index_bit_count) << index_bit_count
    keys |= stratum_codes.astype(np.uint64) << (64 - stratum_bit_count)
    keys |= np.arange(len(hashes), dtype=np.uint64)
    keys.sort()
    order = (keys & ((1 << index_bit_count) - 1)).view(np.int64)

    # Break ties between truncated hashes with the full hashes.
    keys >>= index_bit_count
    tie_starts = np.flatnonzero(keys[1:] == keys[:-1])
    tied_positions = np.union1d(tie_starts, tie_starts + 1)
    tied_rows = order[tied_positions]
    order[tied_positions] = tied_rows[np.lexsort((hashes[tied_rows], keys[tied_positions]))]
    return order


def assign_round_robin(order: Array, k: int) -> Int32Array:
    """Assign the rows in `order` to `k` folds cyclically. Every contiguous run of `order` is balanced to one row."""
    row_count = len(order)
    cycle_count = (row_count + k - 1) // k
    folds = np.empty(row_count, dtype=np.int32)
    folds[order] = np.tile(np.arange(k, dtype=np.int32), cycle_count)[:row_count]
    return folds


def assign_proportionally(order: Array, stratum_codes: Int32Array, weights: Sequence[int]) -> Int32Array:
    """Divide each stratum, and all rows, in proportion to `weights` to within one row. `order` sorts by stratum."""
    total_weight = sum(weights)
    # Rounding errors carry over between strata, in units of 1 / total_weight rows. Otherwise, every stratum would be
    # rounded in favor of the same partition.
    deficits = [0] * len(weights)
    partitions_by_stratum = []
    for stratum_size in np.bincount(stratum_codes).tolist():
        quotas = [stratum_size * weight // total_weight for weight in weights]
        remainders = [stratum_size * weight % total_weight for weight in weights]
        deficits = [deficit + remainder for deficit, remainder in zip(deficits, remainders, strict=True)]
        priority_order = sorted(range(len(weights)), key=lambda index: (remainders[index] == 0, -deficits[index]))
        for partition in priority_order[: stratum_size - sum(quotas)]:
            quotas[partition] += 1
            deficits[partition] -= total_weight
        partitions_by_stratum.append(_interleave_partitions(quotas))
    partitions = np.empty(len(order), dtype=np.int32)
    partitions[order] = np.concatenate(partitions_by_stratum)
    return partitions


def assign_remaining_rows(
    order: Array, stratum_codes: Int32Array, fixed_partitions: Int32Array, weights: Sequence[int]
) -> Int32Array:
    """Assign each UNASSIGNED row to the partition that has the fewest rows of its stratum, relative to `weights`.

    Ties go to the smallest partition. `order` sorts the rows by stratum.
    """
    fixed_mask = fixed_partitions != UNASSIGNED
    stratum_count = int(stratum_codes.max()) + 1
    counts = compute_contingency_table(
        stratum_codes[fixed_mask], fixed_partitions[fixed_mask], stratum_count, len(weights)
    )
    partition_sizes = counts.sum(axis=0).tolist()
    # The priority is (count + 1/2) / weight, as in the Sainte-Lague method, scaled to an integer.
    scales = [lcm(*weights) // weight for weight in weights]
    new_partitions = []
    for stratum, new_row_count in zip(*np.unique(stratum_codes[~fixed_mask], return_counts=True), strict=True):
        heap = [
            ((2 * count + 1) * scales[partition], (2 * partition_sizes[partition] + 1) * scales[partition], partition)
            for partition, count in enumerate(counts[stratum].tolist())
        ]
        heapq.heapify(heap)
        for _ in range(new_row_count):
            stratum_load, total_load, partition = heap[0]
            increment = 2 * scales[partition]
            heapq.heapreplace(heap, (stratum_load + increment, total_load + increment, partition))
            partition_sizes[partition] += 1
            new_partitions.append(partition)
    partitions = fixed_partitions.copy()
    partitions[order[~fixed_mask[order]]] = new_partitions
    return partitions


def compute_contingency_table(codes: Array, partitions: Array, level_count: int, partition_count: int) -> Array:
    """Count the rows of each level in each partition, with shape (level_count, partition_count)."""
    flat_indices = codes.astype(np.int64) * partition_count + partitions
    return np.bincount(flat_indices, minlength=level_count * partition_count).reshape(level_count, partition_count)


def _interleave_partitions(quotas: list[int]) -> Array:
    """Return partition `i` `quotas[i]` times, evenly spaced, so that secondary sort keys are also balanced."""
    positions = np.concatenate([(np.arange(quota) + 0.5) / max(quota, 1) for quota in quotas])
    return np.repeat(np.arange(len(quotas)), quotas)[np.argsort(positions, kind="stable")]
