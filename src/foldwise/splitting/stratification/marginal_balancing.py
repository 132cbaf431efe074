"""Exact stratification on two columns at once, by Euler orientation of a flow network.

Each row is a unit of flow from a source, through a level of the first column, along the arc of its joint stratum to a
level of the second column, on to a sink and back to the source. To split this flow between two folds, follow the arcs
with odd flow along closed trails, and give each arc's extra row to one fold or the other according to the direction of
traversal. The two folds then differ by at most one row on every arc. Repeating this for the least balanced pair of
folds converges to a difference of at most one row between any two folds.
"""

from collections import defaultdict

import numpy as np

from foldwise.splitting.strata import Strata
from foldwise.splitting.stratification.round_robin import compute_contingency_table
from foldwise.utils.arrays import Array, Int32Array

_SOURCE_NODE = -1
_SINK_NODE = -2


def balance_marginals(order: Array, folds: Int32Array, strata: Strata, k: int) -> Int32Array:
    """Rearrange round-robin `folds` so that the second column of `strata` is also balanced to within one row.

    The first column, the joint strata and the fold sizes remain balanced. `order` sorts the rows by joint stratum.
    """
    joint_codes = strata.joint_codes[order]
    first_codes = strata.column_codes[0][order]
    second_codes = strata.column_codes[1][order]
    sorted_folds = folds[order]
    first_level_count = int(first_codes[-1]) + 1
    second_level_count = int(second_codes.max()) + 1
    counts = compute_contingency_table(second_codes, sorted_folds, second_level_count, k)
    fold_ends = np.cumsum(counts.sum(axis=0))
    rows_by_fold = np.split(np.argsort(sorted_folds, kind="stable"), fold_ends[:-1])
    while True:
        imbalances = np.ptp(counts, axis=1)
        if imbalances.max() <= 1:
            break
        worst_level_counts = counts[imbalances.argmax()]
        fold_pair = (int(worst_level_counts.argmax()), int(worst_level_counts.argmin()))
        row_indices = np.sort(np.concatenate([rows_by_fold[fold] for fold in fold_pair]))
        sides = _split_flow(
            joint_codes[row_indices],
            tail_nodes=first_codes[row_indices],
            head_nodes=second_codes[row_indices] + first_level_count,
        )
        for side, fold in enumerate(fold_pair):
            rows_by_fold[fold] = row_indices[sides == side]
            counts[:, fold] = np.bincount(second_codes[rows_by_fold[fold]], minlength=second_level_count)
    balanced_folds = np.empty_like(folds)
    for fold, row_indices in enumerate(rows_by_fold):
        balanced_folds[order[row_indices]] = fold
    return balanced_folds


def _split_flow(joint_codes: Int32Array, *, tail_nodes: Int32Array, head_nodes: Int32Array) -> Array:
    """Return side 0 or 1 for each row, such that every arc is balanced. `joint_codes` must be sorted."""
    row_count = len(joint_codes)
    _, stratum_starts, stratum_sizes = np.unique(joint_codes, return_index=True, return_counts=True)
    unpaired_indices = stratum_starts[stratum_sizes % 2 == 1]
    odd_arcs = list(zip(tail_nodes[unpaired_indices].tolist(), head_nodes[unpaired_indices].tolist(), strict=True))
    odd_arcs += [(_SOURCE_NODE, node) for node in np.flatnonzero(np.bincount(tail_nodes) % 2).tolist()]
    odd_arcs += [(node, _SINK_NODE) for node in np.flatnonzero(np.bincount(head_nodes) % 2).tolist()]
    if row_count % 2:
        odd_arcs.append((_SINK_NODE, _SOURCE_NODE))
    sides = np.empty(row_count, dtype=np.int64)
    sides[unpaired_indices] = _find_euler_orientation(odd_arcs)[: len(unpaired_indices)]
    paired_mask = np.ones(row_count, dtype=bool)
    paired_mask[unpaired_indices] = False
    sides[paired_mask] = np.arange(paired_mask.sum()) % 2
    return sides


def _find_euler_orientation(arcs: list[tuple[int, int]]) -> list[bool]:
    """Cover `arcs` with closed trails, and return whether each is traversed from tail to head.

    Every node must have even degree.
    """
    incident_arcs = defaultdict(list)
    for arc_index, endpoints in enumerate(arcs):
        for node in endpoints:
            incident_arcs[node].append(arc_index)
    is_forward: dict[int, bool] = {}
    for start_node in incident_arcs:
        node = start_node
        while incident_arcs[node]:
            arc_index = incident_arcs[node].pop()
            if arc_index not in is_forward:
                tail, head = arcs[arc_index]
                is_forward[arc_index] = node == tail
                node = head if node == tail else tail
    return [is_forward[arc_index] for arc_index in range(len(arcs))]
