"""Stratified assignment of groups: a greedy pass in order of decreasing size, followed by tabu search."""

from collections.abc import Sequence
from math import isqrt

import numpy as np

from foldwise.splitting.hashing import HashArray, hash_splitmix64
from foldwise.splitting.schemes import UNASSIGNED
from foldwise.splitting.stratification.count_matrix import GroupCountMatrix
from foldwise.splitting.stratification.tabu_search import optimize_assignment
from foldwise.utils.arrays import Array, Int32Array

_MAX_LOAD_NORM = 2**28  # Keeps sums of squared loads within int64.


def pack_groups(
    *,
    group_codes: Int32Array,
    stratifications: Sequence[Int32Array],
    hashes: HashArray,
    fixed_partitions: Int32Array,
    weights: Sequence[int],
) -> Int32Array:
    """Return each group's partition, changing only the UNASSIGNED entries of `fixed_partitions`.

    `group_codes` and each of `stratifications` have one entry per row, and `hashes` has one per group.
    """
    movable_mask = fixed_partitions == UNASSIGNED
    size_constraint = np.zeros_like(group_codes)  # Stratum 0 contains every row.
    stratum_weights = _compute_stratum_weights(len(group_codes), stratifications)
    count_matrix = GroupCountMatrix.from_rows(group_codes, [size_constraint, *stratifications], stratum_weights)
    squared_norms = count_matrix.sum_by_unit(count_matrix.weighted_counts**2)
    # Scale by a pseudorandom factor from 128/256 to 255/256. Otherwise, groups of distinct sizes would be packed
    # identically for every seed.
    jitter = 128 + (hash_splitmix64(hashes) >> 57).astype(np.int64)
    order = np.lexsort((hashes, -(squared_norms >> 8) * jitter))
    partitions = _assign_greedily(count_matrix, order[movable_mask[order]], fixed_partitions, weights)
    return optimize_assignment(count_matrix, partitions, movable_mask, hashes, weights)


def _compute_stratum_weights(row_count: int, stratifications: Sequence[Int32Array]) -> list[Array]:
    """Return a row's weight in the all-rows stratum, and then in each stratum of each stratification.

    Weights are inversely proportional to stratum size, so that a rare class matters as much as a frequent one.
    """
    stratum_sizes = [np.bincount(codes) for codes in stratifications]
    stratum_count = sum(map(len, stratum_sizes))
    weight_per_stratum = _MAX_LOAD_NORM // (isqrt(stratum_count) + 1)
    size_weight = max(1, weight_per_stratum * isqrt(max(1, stratum_count)) // row_count)
    row_weights = [np.maximum(1, weight_per_stratum // np.maximum(1, sizes)) for sizes in stratum_sizes]
    return [np.array([size_weight]), *row_weights]


def _assign_greedily(
    count_matrix: GroupCountMatrix, order: Array, fixed_partitions: Int32Array, weights: Sequence[int]
) -> Int32Array:
    """Assign each unit in `order` to the partition in which its strata have the least load, leaving none empty."""
    partitions = fixed_partitions.copy()
    loads = count_matrix.compute_loads(partitions, len(weights))
    unequal_weights = np.array(weights) if len(set(weights)) > 1 else None
    empty_partitions = set(np.flatnonzero(loads[0] == 0).tolist())
    indptr = count_matrix.indptr.tolist()
    remaining_count = len(order)
    for unit in order.tolist():
        entries = slice(indptr[unit], indptr[unit + 1])
        stratum_ids = count_matrix.stratum_ids[entries]
        counts = count_matrix.weighted_counts[entries]
        costs = counts.dot(loads.take(stratum_ids, axis=0))
        if unequal_weights is not None:
            costs = (costs + counts.dot(counts) // 2) // unequal_weights
        partition = min(empty_partitions) if remaining_count <= len(empty_partitions) else int(costs.argmin())
        empty_partitions.discard(partition)
        loads[:, partition][stratum_ids] += counts
        partitions[unit] = partition
        remaining_count -= 1
    return partitions
