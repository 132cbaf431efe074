"""Random rearrangements of the target that preserve the dependence among rows, for a permutation test."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Literal

import numpy as np

from foldwise.dataset.problem import Problem
from foldwise.estimators.params import derive_seed
from foldwise.splitting import Split
from foldwise.splitting.schemes import ExplicitSplits, StoredSplit, mask_to_indices
from foldwise.utils.arrays import Array, Int32Array

type PermutationScheme = Literal["rows", "between_groups", "within_groups", "time_shift"]


class LabelPermuter:
    """Exchange the targets of units, which are the groups if there are any, and otherwise the rows.

    If each unit has one target value, any two units can be exchanged. Otherwise only units of equal size can, and the
    rows within each unit are permuted too (Winkler et al. 2015, "Multi-level block permutation"). Time-ordered rows
    are shifted cyclically instead of shuffled, which preserves their autocorrelation.
    """

    def __init__(self, problem: Problem, seed: int) -> None:
        dataset = problem.dataset
        self.problem = problem
        self.seed = seed
        self.is_time_ordered = dataset.times is not None
        row_indices = problem.row_indices
        if dataset.times is not None:
            row_indices = row_indices[np.argsort(dataset.times[row_indices], kind="stable")]
        unit_ids = row_indices if dataset.groups is None else dataset.groups[row_indices]
        _, first_positions, id_indices = np.unique(unit_ids, return_index=True, return_inverse=True)
        # Units are numbered by their first row, and each unit's rows are made adjacent.
        unit_indices = np.argsort(np.argsort(first_positions))[id_indices]
        order = np.argsort(unit_indices, kind="stable")
        self.row_indices = row_indices[order]
        self.unit_indices = unit_indices[order]
        self.unit_sizes = np.bincount(unit_indices)
        self.unit_starts = self.unit_sizes.cumsum() - self.unit_sizes
        y = dataset.y[self.row_indices]
        self.has_constant_units = bool((y == y[self.unit_starts][self.unit_indices]).all())
        # A test uses every other shift before it repeats one or uses 0, which leaves the target unchanged.
        self.shifts = np.append(1 + np.random.RandomState(seed).permutation(len(row_indices) - 1), 0)

    @property
    def scheme(self) -> PermutationScheme:
        """The code that describes the permutations."""
        if self.is_time_ordered:
            return "time_shift"
        if self.unit_sizes.max() == 1:
            return "rows"
        return "between_groups" if self.has_constant_units else "within_groups"

    def permute_problem(self, permutation_index: int) -> Problem:
        """Return the problem in which each row has the target and the weight of another, and its own features.

        Unless the splits are temporal, it also has that row's folds. Folds that are stratified on the true target
        alone would give the true target an advantage.
        """
        problem = self.problem
        source_indices = self._draw_source_indices(permutation_index)
        y = problem.dataset.y[source_indices]
        plan = problem.plan
        if not self.is_time_ordered:
            splits = [_move_split(split, source_indices) for split in plan]
            plan = replace(plan, resampling=ExplicitSplits(splits, problem.target.used_mask))
        return replace(
            problem,
            target=replace(problem.target, y=y, values=problem.target.values.gather(source_indices)),
            dataset=replace(problem.dataset, y=y, sample_weight=problem.dataset.sample_weight[source_indices]),
            plan=plan,
        )

    def _draw_source_indices(self, permutation_index: int) -> Int32Array:
        """Return for each table row the row whose target it takes. An unused row keeps its own."""
        permute_within_blocks = self._make_block_permutation(permutation_index)
        unit_blocks = np.zeros_like(self.unit_sizes) if self.has_constant_units else self.unit_sizes
        source_units = permute_within_blocks(unit_blocks)[self.unit_indices]
        offsets = np.arange(len(self.row_indices)) - self.unit_starts[self.unit_indices]
        source_positions = self.unit_starts[source_units] + offsets % self.unit_sizes[source_units]
        permuted_rows = self.row_indices[permute_within_blocks(self.unit_indices)]
        source_indices = np.arange(len(self.problem.dataset.y), dtype=np.int32)
        source_indices[self.row_indices] = permuted_rows[source_positions]
        return source_indices

    def _make_block_permutation(self, permutation_index: int) -> Callable[[Array], Array]:
        """Return a function of block IDs, which maps each position to one with the same ID."""
        if self.is_time_ordered:
            shift = int(self.shifts[permutation_index % len(self.shifts)])
            return partial(_shift_within_blocks, fraction=Fraction(shift, len(self.shifts)))
        random_state = np.random.RandomState(derive_seed(self.seed, "permutation", permutation_index))
        return lambda block_ids: _sort_within_blocks(block_ids, random_state.permutation(len(block_ids)))


def _sort_within_blocks(block_ids: Array, sort_keys: Array) -> Array:
    permutation = np.empty(len(block_ids), np.intp)
    permutation[np.argsort(block_ids, kind="stable")] = np.lexsort((sort_keys, block_ids))
    return permutation


def _shift_within_blocks(block_ids: Array, fraction: Fraction) -> Array:
    """Rotate every block by the same fraction of its size, which preserves the correlation between blocks."""
    block_sizes = np.bincount(block_ids)
    block_starts = block_sizes.cumsum() - block_sizes
    offsets = np.argsort(np.argsort(block_ids, kind="stable")) - block_starts[block_ids]
    shifts = block_sizes * fraction.numerator // fraction.denominator
    return _sort_within_blocks(block_ids, (offsets + shifts[block_ids]) % block_sizes[block_ids])


def _move_split(split: Split, source_indices: Int32Array) -> StoredSplit:
    """Return the split in which each row has the role of its source row. A bootstrap sample can repeat a row."""
    row_count = len(source_indices)
    train_counts = np.bincount(split.train, minlength=row_count)[source_indices]
    test_mask = np.bincount(split.test, minlength=row_count)[source_indices] > 0
    train_indices = np.repeat(np.arange(row_count, dtype=np.int32), train_counts)
    return StoredSplit(train_indices, mask_to_indices(test_mask), split.repeat, split.fold)
