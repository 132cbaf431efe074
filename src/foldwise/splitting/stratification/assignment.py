"""Selection of the algorithm that assigns units to folds, holdout partitions or bootstrap strata."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foldwise.splitting.hashing import HashArray, hash_with_salts
from foldwise.splitting.schemes import (
    FINAL_TEST_PARTITION,
    TRAIN_PARTITION,
    UNASSIGNED,
    BootstrapSplits,
    KFoldSplits,
)
from foldwise.splitting.split_config import DEFAULT_FOLD_COUNT, SplitConfig
from foldwise.splitting.split_data import SplitData
from foldwise.splitting.strata import Strata
from foldwise.splitting.stratification.count_matrix import GroupCountMatrix
from foldwise.splitting.stratification.group_packing import pack_groups
from foldwise.splitting.stratification.marginal_balancing import balance_marginals
from foldwise.splitting.stratification.round_robin import (
    argsort_by_stratum,
    assign_proportionally,
    assign_remaining_rows,
    assign_round_robin,
    compute_contingency_table,
)
from foldwise.splitting.stratification.tabu_search import optimize_assignment
from foldwise.utils.arrays import Array, BoolArray, Int32Array

# An imbalance of one row in a hard constraint outweighs any improvement in the soft constraints.
_HARD_CONSTRAINT_WEIGHT = 1 << 16
_SOFT_CONSTRAINT_WEIGHT = 1 << 4


@dataclass(frozen=True)
class FixedRows:
    """Rows that are not in the table, and that count toward the balance of their partitions."""

    assignments: Int32Array  # With shape (repeats, fixed rows).
    used_mask: BoolArray
    column_codes: Sequence[Int32Array]  # For each stratification column, of the table's rows and then of these.


@dataclass(frozen=True)
class _Units:
    """The units to assign. `keys` has one entry per unit, and the other arrays have one per row."""

    keys: HashArray
    codes: Int32Array
    used_mask: BoolArray
    column_codes: Sequence[Int32Array]
    are_groups: bool

    @classmethod
    def from_split_data(cls, split_data: SplitData, fixed_rows: FixedRows | None) -> _Units:
        """Return the table's units, followed by one for each of `fixed_rows`."""
        keys = split_data.unit_keys
        are_groups = split_data.groups is not None
        if fixed_rows is None:
            column_codes = [column.codes for column in split_data.stratification_columns]
            return cls(keys, split_data.unit_codes, split_data.used_mask, column_codes, are_groups)
        fixed_codes = len(keys) + np.arange(len(fixed_rows.used_mask), dtype=np.int32)
        return cls(
            keys=np.append(keys, fixed_codes.astype(np.uint64)),
            codes=np.append(split_data.unit_codes, fixed_codes),
            used_mask=np.append(split_data.used_mask, fixed_rows.used_mask),
            column_codes=fixed_rows.column_codes,
            are_groups=are_groups,
        )


def assign_all_repeats(
    split_data: SplitData,
    config: SplitConfig,
    existing_assignments: Int32Array | None,
    seed: int,
    fixed_rows: FixedRows | None = None,
) -> Int32Array:
    """Return each row's fold or holdout partition, with shape (repeats, rows).

    `existing_assignments` has shape (repeats, units), and only its UNASSIGNED entries are chosen.
    """
    weights = config.partition_weights
    if existing_assignments is None:
        assignments = np.full((config.repeat_count, len(split_data.unit_keys)), UNASSIGNED, dtype=np.int32)
    else:
        assignments = existing_assignments.copy()
    units = _Units.from_split_data(split_data, fixed_rows)
    if fixed_rows is not None:
        assignments = np.hstack([assignments, fixed_rows.assignments])
    has_final_test_set = config.resolved_scheme == "holdout" and len(weights) > FINAL_TEST_PARTITION
    for repeat, fixed_partitions in enumerate(assignments):
        if repeat == 0 or not has_final_test_set:
            assignments[repeat] = _assign_partitions(
                units, units.used_mask, fixed_partitions, weights, seed=seed, repeat=repeat
            )
            continue
        # The final test set is drawn once, because it must be disjoint from every repeat's model selection rows.
        is_final_unit = assignments[0] == FINAL_TEST_PARTITION
        row_mask = units.used_mask & ~is_final_unit[units.codes]
        if row_mask.any():
            # A placeholder partition keeps the final test units from being assigned.
            masked_partitions = np.where(is_final_unit, TRAIN_PARTITION, fixed_partitions)
            partitions = _assign_partitions(
                units, row_mask, masked_partitions, weights[:FINAL_TEST_PARTITION], seed=seed, repeat=repeat
            )
            assignments[repeat] = np.where(is_final_unit, FINAL_TEST_PARTITION, partitions)
    if split_data.groups is None:
        return assignments[:, : len(split_data.used_mask)]
    return assignments.take(split_data.unit_codes, axis=1)


def _assign_partitions(
    units: _Units,
    row_mask: BoolArray,
    fixed_partitions: Int32Array,
    weights: Sequence[int],
    *,
    seed: int,
    repeat: int,
) -> Int32Array:
    """Assign each unit that is UNASSIGNED in `fixed_partitions`, stratifying the rows in `row_mask`."""
    hashes = hash_with_salts(units.keys, seed, repeat)
    strata = Strata([codes[row_mask] for codes in units.column_codes], int(row_mask.sum()))
    unit_mask = np.bincount(units.codes[row_mask], minlength=len(hashes)) > 0 if units.are_groups else row_mask
    partitions = fixed_partitions.copy()
    if not units.are_groups:
        partitions[unit_mask] = _assign_rows(strata, hashes[unit_mask], fixed_partitions[unit_mask], weights)
    else:
        compact_unit_codes = np.cumsum(unit_mask, dtype=np.int32) - 1
        partitions[unit_mask] = pack_groups(
            group_codes=compact_unit_codes[units.codes[row_mask]],
            stratifications=_list_stratifications(strata, len(weights)),
            hashes=hashes[unit_mask],
            fixed_partitions=fixed_partitions[unit_mask],
            weights=weights,
        )
    if (partitions == UNASSIGNED).any():
        # Rows without a target are assigned too, so that the fold file remains valid once their target is known.
        # They form a stratum of their own.
        stratum_codes = (~unit_mask).astype(np.int32)
        order = argsort_by_stratum(stratum_codes, hashes)
        partitions = assign_remaining_rows(order, stratum_codes, partitions, weights)
    return partitions


def make_leave_one_out_splits(split_data: SplitData, seed: int) -> KFoldSplits:
    """Return one fold per used unit, in pseudorandom order."""
    unit_mask = split_data.compute_unit_mask(split_data.used_mask)
    order = np.argsort(hash_with_salts(split_data.unit_keys[unit_mask], seed, 0))
    folds = np.full(len(unit_mask), UNASSIGNED, dtype=np.int32)
    folds[unit_mask] = assign_round_robin(order, len(order))
    return KFoldSplits(folds[split_data.unit_codes][None], split_data.used_mask, len(order))


def make_bootstrap_splits(split_data: SplitData, sample_count: int, seed: int) -> BootstrapSplits:
    """Return stratified bootstrap samples. A group belongs to the most frequent stratum among its rows."""
    used_mask = split_data.used_mask
    unit_mask = split_data.compute_unit_mask(used_mask)
    strata = Strata.from_columns(split_data.stratification_columns, used_mask)
    stratum_codes: Array = strata.primary_codes if strata.is_sparse(DEFAULT_FOLD_COUNT) else strata.joint_codes
    if split_data.groups is not None:
        stratum_count = int(stratum_codes.max()) + 1
        counts = compute_contingency_table(
            split_data.unit_codes[used_mask], stratum_codes, len(unit_mask), stratum_count
        )
        stratum_codes = counts.argmax(axis=1)[unit_mask]
    # The only unit of a stratum would be drawn in every sample and never tested, so it joins the largest stratum.
    stratum_sizes = np.bincount(stratum_codes)
    stratum_codes = np.where(stratum_sizes[stratum_codes] == 1, stratum_sizes.argmax(), stratum_codes)
    stratum_sizes = np.bincount(stratum_codes)

    order = argsort_by_stratum(stratum_codes, split_data.unit_keys[unit_mask])
    unit_ranks = np.zeros(len(unit_mask), dtype=np.int32)
    unit_ranks[unit_mask] = assign_round_robin(order, len(order))
    return BootstrapSplits(
        unit_indices=unit_ranks[split_data.unit_codes],
        used_mask=used_mask,
        stratum_starts=np.repeat(np.cumsum(stratum_sizes) - stratum_sizes, stratum_sizes),
        stratum_sizes=np.repeat(stratum_sizes, stratum_sizes),
        sample_count=sample_count,
        seed=seed,
    )


def _assign_rows(strata: Strata, hashes: HashArray, fixed_partitions: Int32Array, weights: Sequence[int]) -> Int32Array:
    """Assign ungrouped rows with an exact algorithm, then improve any columns that it ignores by tabu search.

    The stratifications that the exact algorithm balances become the hard constraints of the search.
    """
    partition_count = len(weights)
    column_codes = strata.column_codes
    movable_mask = fixed_partitions == UNASSIGNED
    order = argsort_by_stratum(strata.joint_codes, hashes)
    is_sparse = strata.is_sparse(partition_count)
    size_constraint = np.zeros_like(fixed_partitions)  # A single stratum, which balances the partition sizes.
    if not movable_mask.all():
        stratum_codes = strata.primary_codes if is_sparse else strata.joint_codes
        partitions = assign_remaining_rows(order, stratum_codes, fixed_partitions, weights)
        hard_constraints = [stratum_codes]
    elif len(set(weights)) > 1:
        partitions = assign_proportionally(order, strata.primary_codes, weights)
        hard_constraints = [size_constraint, strata.primary_codes]
    else:
        partitions = assign_round_robin(order, partition_count)
        if len(column_codes) > 1:
            partitions = balance_marginals(order, partitions, strata, partition_count)
        if len(column_codes) <= 2:
            return partitions
        hard_constraints = [size_constraint, *column_codes[:2]]
        if not is_sparse:
            hard_constraints.append(strata.joint_codes)
    if len(column_codes) <= 1:
        return partitions

    soft_constraints = _list_stratifications(strata, partition_count)
    stratum_weights = [np.full(codes.max() + 1, _HARD_CONSTRAINT_WEIGHT) for codes in hard_constraints]
    stratum_weights += [np.full(codes.max() + 1, _SOFT_CONSTRAINT_WEIGHT) for codes in soft_constraints]
    row_indices = np.arange(len(partitions))
    count_matrix = GroupCountMatrix.from_rows(row_indices, [*hard_constraints, *soft_constraints], stratum_weights)
    swap_classes = Strata(hard_constraints, len(partitions)).joint_codes
    return optimize_assignment(count_matrix, partitions, movable_mask, hashes, weights, swap_classes)


def _list_stratifications(strata: Strata, partition_count: int) -> list[Int32Array]:
    """Return the code arrays to balance: one per column, and the joint codes unless they are sparse."""
    stratifications = list(strata.column_codes)
    if len(stratifications) > 1 and not strata.is_sparse(partition_count):
        stratifications.append(strata.joint_codes)
    return stratifications
