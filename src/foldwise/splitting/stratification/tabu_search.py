"""Tabu search that moves and swaps units to minimize the sum of squared excess loads over strata and partitions."""

from collections.abc import Sequence

import numpy as np

from foldwise.splitting.hashing import HashArray, hash_splitmix64, hash_with_salts
from foldwise.splitting.stratification.count_matrix import GroupCountMatrix
from foldwise.utils.arrays import Array, BoolArray, Int32Array

# Budgets count iterations and never seconds, so that every machine finds the same folds.
_MAX_SUBPROBLEM_UNITS = 240
_MAX_CANDIDATE_ROUNDS = 12
_MAX_SWAP_CLASS_ROUNDS = 300
_MAX_ROUNDS_WITHOUT_IMPROVEMENT = 3
_MAX_STEPS_WITHOUT_IMPROVEMENT = 400
_MAX_PAIRS_WITHOUT_IMPROVEMENT = 2_000_000
_CHUNKS_PER_SUBPROBLEM = 4
_FORBIDDEN_COST = np.iinfo(np.int64).max


def optimize_assignment(
    count_matrix: GroupCountMatrix,
    partitions: Int32Array,
    movable_mask: BoolArray,
    hashes: HashArray,
    weights: Sequence[int],
    swap_classes: Int32Array | None = None,
) -> Int32Array:
    """Return each unit's partition, at least as balanced as `partitions`. No partition becomes empty.

    Only units in `movable_mask` are reassigned. A large problem is solved as a sequence of small subproblems. Units
    with equal `swap_classes` can be swapped without violating a hard constraint, so they are optimized together.
    """
    partitions = partitions.copy()
    excess_loads = count_matrix.compute_excess_loads(partitions, weights)
    movable_units = np.flatnonzero(movable_mask)
    movable_units = movable_units[np.argsort(hashes[movable_units])]

    def optimize_subproblem(unit_indices: Array) -> bool:
        """Update `partitions` and `excess_loads` in place, and return whether the balance improved."""
        stratum_ids, counts = count_matrix.to_dense(unit_indices)
        improved_partitions = _run_tabu_search(
            gram_matrix=counts @ counts.T,
            gradients=counts @ excess_loads[stratum_ids],
            partitions=partitions[unit_indices],
            unit_counts=np.bincount(partitions, minlength=len(weights)),
        )
        if improved_partitions is None:
            return False
        np.subtract.at(excess_loads, (stratum_ids, partitions[unit_indices, None]), counts)
        np.add.at(excess_loads, (stratum_ids, improved_partitions[:, None]), counts)
        partitions[unit_indices] = improved_partitions
        return True

    if len(movable_units) <= _MAX_SUBPROBLEM_UNITS:
        if len(movable_units):
            optimize_subproblem(movable_units)
        return partitions
    if swap_classes is not None:
        failure_count = 0
        for unit_indices in _sample_swap_class_subproblems(movable_units, swap_classes):
            failure_count = 0 if optimize_subproblem(unit_indices) else failure_count + 1
            if failure_count == _MAX_ROUNDS_WITHOUT_IMPROVEMENT:
                break
    for round_index in range(_MAX_CANDIDATE_ROUNDS):
        shuffled_units = movable_units[np.argsort(hash_with_salts(hashes[movable_units], round_index))]
        if not optimize_subproblem(_select_candidates(count_matrix, partitions, excess_loads, shuffled_units)):
            break
    return partitions


def _sample_swap_class_subproblems(movable_units: Array, swap_classes: Int32Array) -> list[Array]:
    """Return subproblems that each consist of a few pseudorandom chunks of the units sorted by swap class.

    Short chunks bring several classes into each subproblem, even if one class contains most of the units.
    """
    sorted_units = movable_units[np.argsort(swap_classes[movable_units], kind="stable")]
    chunk_size = _MAX_SUBPROBLEM_UNITS // _CHUNKS_PER_SUBPROBLEM
    chunk_count = (len(sorted_units) + chunk_size - 1) // chunk_size
    chunks = np.array_split(sorted_units, chunk_count)
    chunk_order = np.argsort(hash_splitmix64(np.arange(chunk_count)))[: _CHUNKS_PER_SUBPROBLEM * _MAX_SWAP_CLASS_ROUNDS]
    return [
        np.concatenate([chunks[index] for index in chunk_order[start : start + _CHUNKS_PER_SUBPROBLEM]])
        for start in range(0, len(chunk_order), _CHUNKS_PER_SUBPROBLEM)
    ]


def _select_candidates(
    count_matrix: GroupCountMatrix, partitions: Int32Array, excess_loads: Array, shuffled_units: Array
) -> Array:
    """Select the units of a subproblem: half whose removal reduces the cost most, and half at random.

    Units with the same counts and the same partition are interchangeable, so only one of them is eligible.
    """
    stratum_ids = count_matrix.stratum_ids
    counts = count_matrix.weighted_counts
    entry_hashes = hash_splitmix64(hash_splitmix64(stratum_ids) + counts.astype(np.uint64))
    signatures = hash_splitmix64(count_matrix.sum_by_unit(entry_hashes)) + partitions.astype(np.uint64)
    _, first_occurrences = np.unique(signatures[shuffled_units], return_index=True)
    distinct_units = shuffled_units[np.sort(first_occurrences)]

    entry_excess_loads = excess_loads[stratum_ids, count_matrix.repeat_per_entry(partitions)]
    removal_gains = count_matrix.sum_by_unit(counts * (entry_excess_loads - counts // 2))
    half_size = _MAX_SUBPROBLEM_UNITS // 2
    best_indices = np.argsort(-removal_gains[distinct_units], kind="stable")[:half_size]
    return np.concatenate([distinct_units[best_indices], np.delete(distinct_units, best_indices)[:half_size]])


def _run_tabu_search(
    *, gram_matrix: Array, gradients: Array, partitions: Int32Array, unit_counts: Array
) -> Int32Array | None:
    """Return the best assignment found, or None if none improves on `partitions`.

    The cost is half the sum of squared excess loads. Its change under any move or swap follows from
    `gram_matrix[i, j]`, the dot product of two units' counts, and `gradients[i, p]`, the dot product of a unit's counts
    and a partition's excess loads. `gradients`, `partitions` and `unit_counts` (per partition) are overwritten.
    """
    unit_count = len(partitions)
    unit_indices = np.arange(unit_count)
    squared_norms = gram_matrix.diagonal()
    doubled_gram_matrix = 2 * gram_matrix
    is_identical_pair = squared_norms[:, None] + squared_norms == doubled_gram_matrix
    tabu_until = np.zeros(unit_count, dtype=np.int64)
    tenure_range = 2 + min(unit_count // 6, 8)
    max_stalled_steps = min(_MAX_STEPS_WITHOUT_IMPROVEMENT, _MAX_PAIRS_WITHOUT_IMPROVEMENT // unit_count**2)
    best_partitions = None
    cost = best_cost = 0  # Relative to the initial assignment.
    step = best_step = 0
    while step - best_step < max_stalled_steps:
        step += 1
        move_costs = gradients + (squared_norms - gradients[unit_indices, partitions])[:, None]
        one_way_costs = move_costs[:, partitions]
        swap_costs = one_way_costs + one_way_costs.T - doubled_gram_matrix

        # Aspiration criterion: a tabu unit may move only if that gives a new best cost.
        aspiration_cost = best_cost - cost
        is_tabu = tabu_until >= step
        is_tabu_swap = (is_tabu[:, None] | is_tabu) & (swap_costs >= aspiration_cost)
        swap_costs[is_identical_pair | (partitions[:, None] == partitions) | is_tabu_swap] = _FORBIDDEN_COST
        is_tabu_move = is_tabu[:, None] & (move_costs >= aspiration_cost)
        is_only_unit = unit_counts[partitions] == 1
        move_costs[is_only_unit[:, None] | is_tabu_move] = _FORBIDDEN_COST
        move_costs[unit_indices, partitions] = _FORBIDDEN_COST

        cost_change, moves = _select_best_step(move_costs, swap_costs, partitions)
        if cost_change == _FORBIDDEN_COST:
            break
        for unit, destination in moves:
            gradients[:, partitions[unit]] -= gram_matrix[unit]
            gradients[:, destination] += gram_matrix[unit]
            unit_counts[partitions[unit]] -= 1
            unit_counts[destination] += 1
            partitions[unit] = destination
            tabu_until[unit] = step + 1 + (step + unit) % tenure_range  # A variable tenure prevents cycling.
        cost += cost_change
        if cost < best_cost:
            best_partitions = partitions.copy()
            best_cost = cost
            best_step = step
    return best_partitions


def _select_best_step(
    move_costs: Array, swap_costs: Array, partitions: Int32Array
) -> tuple[int, list[tuple[int, int]]]:
    """Return the lowest cost change and its (unit, destination) moves: one for a move, or two for a swap."""
    unit, destination = divmod(int(move_costs.argmin()), move_costs.shape[1])
    first_unit, second_unit = divmod(int(swap_costs.argmin()), len(partitions))
    move_cost = int(move_costs[unit, destination])
    swap_cost = int(swap_costs[first_unit, second_unit])
    if move_cost <= swap_cost:
        return move_cost, [(unit, destination)]
    return swap_cost, [(first_unit, partitions[second_unit]), (second_unit, partitions[first_unit])]
