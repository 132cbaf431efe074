"""Compact representations of a sequence of splits.

Each class builds a split on demand and converts itself to the columns of a fold file. A partition is a fold, or one of
a holdout's two or three sets. `used_mask` marks the table's rows that take part in the splits.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from foldwise.splitting.hashing import hash_with_salts
from foldwise.utils.arrays import Array, BoolArray, Int32Array

UNASSIGNED = -1
TRAIN_PARTITION = 0
TEST_PARTITION = 1
FINAL_TEST_PARTITION = 2
# The values of a fold file's "part" column, by number of partitions.
HOLDOUT_PARTITION_NAMES = {2: ("train", "test"), 3: ("train", "select", "final")}


class Split(NamedTuple):
    """Training and test row indices, ascending unless a splitter ordered them. A repeat tests no row twice."""

    train: Int32Array
    test: Int32Array
    repeat: int
    fold: int


class StoredSplit(NamedTuple):
    """A split whose `train` is None if it is the complement of `test` among the used rows, which saves memory."""

    train: Int32Array | None
    test: Int32Array
    repeat: int
    fold: int


def mask_to_indices(mask: BoolArray) -> Int32Array:
    """Return the indices at which `mask` is true."""
    return mask.nonzero()[0].astype(np.int32)


def format_fold_column_name(repeat: int) -> str:
    """Return the fold file's column name for the zero-based `repeat`: "fold", "fold_2" and so on."""
    return f"fold_{repeat + 1}" if repeat else "fold"


@dataclass(frozen=True)
class KFoldSplits:
    """Repeated k-fold splits. `assignments` has shape (repeats, rows) and holds each row's test fold."""

    assignments: Int32Array
    used_mask: BoolArray
    k: int

    def __len__(self) -> int:
        return len(self.assignments) * self.k

    def get_split(self, split_index: int) -> Split:
        """Return the split that tests one fold and trains on all the others."""
        repeat, fold = divmod(split_index, self.k)
        test_mask = self.assignments[repeat] == fold
        train_indices = mask_to_indices(self.used_mask & ~test_mask)
        test_indices = mask_to_indices(self.used_mask & test_mask)
        return Split(train_indices, test_indices, repeat, fold)

    def to_fold_columns(self) -> list[pl.Series]:
        """Return one column of fold numbers per repeat."""
        return _make_fold_columns(self.assignments)


@dataclass(frozen=True)
class HoldoutSplits:
    """Repeated holdout splits. `assignments` has shape (repeats, rows) and holds each row's partition.

    If `k` is 3, the final test partition is the same in every repeat and belongs to no split.
    """

    assignments: Int32Array
    used_mask: BoolArray
    k: int

    def __len__(self) -> int:
        return len(self.assignments)

    def get_split(self, split_index: int) -> Split:
        """Return the only split of the repeat `split_index`."""
        train_indices = self.get_partition_indices(TRAIN_PARTITION, split_index)
        test_indices = self.get_partition_indices(TEST_PARTITION, split_index)
        return Split(train_indices, test_indices, repeat=split_index, fold=0)

    def get_partition_indices(self, partition: int, repeat: int = 0) -> Int32Array:
        """Return the indices of the used rows in `partition`."""
        return mask_to_indices(self.used_mask & (self.assignments[repeat] == partition))

    def to_fold_columns(self) -> list[pl.Series]:
        """Return one column of partition numbers per repeat, and the partition names of the first repeat."""
        first_repeat, *later_repeats = _make_fold_columns(self.assignments)
        partition_names = pl.Series("part", [*HOLDOUT_PARTITION_NAMES[self.k], "gap"])
        name_indices = self.assignments[0] % len(partition_names)  # UNASSIGNED wraps around to "gap".
        return [first_repeat, partition_names.gather(name_indices), *later_repeats]


@dataclass(frozen=True)
class ExpandingWindowSplits:
    """Time-series splits with an expanding training window.

    `assignments` has shape (1, rows) and holds each row's test fold, if any. A row is in the training set of its
    `first_train_fold` and of all later folds.
    """

    assignments: Int32Array
    used_mask: BoolArray
    k: int
    first_train_fold: Int32Array

    def __len__(self) -> int:
        return self.k

    def get_split(self, split_index: int) -> Split:
        """Return the split that tests the fold `split_index` and trains on earlier rows."""
        train_indices = mask_to_indices(self.used_mask & (self.first_train_fold <= split_index))
        test_indices = mask_to_indices(self.used_mask & (self.assignments[0] == split_index))
        return Split(train_indices, test_indices, repeat=0, fold=split_index)

    def to_fold_columns(self) -> list[pl.Series]:
        """Return "fold", which is 0 for rows that only train, and "trains_from", null for rows that never train."""
        first_train_fold = pl.Series("trains_from", self.first_train_fold + 1).replace(self.k + 1, None)
        return [pl.Series("fold", self.assignments[0] + 1), first_train_fold]


@dataclass(frozen=True)
class BootstrapSplits:
    """Stratified bootstrap samples of units (rows or groups), each tested on its out-of-bag rows.

    Units are numbered by stratum, and `unit_indices` holds each row's unit. Draw `i` picks one of the
    `stratum_sizes[i]` units that start at `stratum_starts[i]`.
    """

    unit_indices: Int32Array
    used_mask: BoolArray
    stratum_starts: Array
    stratum_sizes: Array
    sample_count: int
    seed: int

    def __len__(self) -> int:
        return self.sample_count

    def get_split(self, split_index: int) -> Split:
        """Return one bootstrap sample, in which a training row occurs as often as it was drawn."""
        draw_counts = self._draw_sample(split_index)
        train_indices = np.repeat(np.arange(len(draw_counts), dtype=np.int32), draw_counts)
        test_indices = mask_to_indices(self.used_mask & (draw_counts == 0))
        return Split(train_indices, test_indices, repeat=split_index, fold=0)

    def to_fold_columns(self) -> list[pl.Series]:
        """Return one column of draw counts per sample."""
        return _make_train_count_columns(self, "draws")

    def _draw_sample(self, sample_index: int) -> Array:
        """Return how often each row is drawn. A sample without out-of-bag units is drawn again."""
        unit_count = len(self.stratum_starts)
        draw_indices = np.arange(unit_count, dtype=np.uint64)
        attempt = 0
        while True:
            hashes = hash_with_salts(draw_indices, self.seed, sample_index, attempt)
            offsets = hashes % self.stratum_sizes.astype(np.uint64)
            draw_counts = np.bincount(self.stratum_starts + offsets.astype(np.int64), minlength=unit_count)
            if not draw_counts.all():
                return np.where(self.used_mask, draw_counts[self.unit_indices], 0)
            attempt += 1


@dataclass(frozen=True)
class ExplicitSplits:
    """Arbitrary splits, stored as index arrays. `column_prefix` is "draws" for bootstrap samples read from a file."""

    splits: Sequence[StoredSplit]
    used_mask: BoolArray
    column_prefix: str = "trains"

    def __len__(self) -> int:
        return len(self.splits)

    def get_split(self, split_index: int) -> Split:
        """Return a copy of one split."""
        split = self.splits[split_index]
        if split.train is None:
            train_mask = self.used_mask.copy()
            train_mask[split.test] = False
            train_indices = mask_to_indices(train_mask)
        else:
            train_indices = split.train.copy()
        return Split(train_indices, split.test.copy(), split.repeat, split.fold)

    def to_fold_columns(self) -> list[pl.Series]:
        """Return one column per split, which counts each row's occurrences in the training set."""
        return _make_train_count_columns(self, self.column_prefix)


type Resampling = KFoldSplits | HoldoutSplits | ExpandingWindowSplits | BootstrapSplits | ExplicitSplits


def _make_fold_columns(assignments: Int32Array) -> list[pl.Series]:
    """Return the one-based partition numbers of each repeat, with null for unassigned rows."""
    return [
        pl.Series(format_fold_column_name(repeat), partitions + 1).replace(0, None)
        for repeat, partitions in enumerate(assignments)
    ]


def _make_train_count_columns(resampling: BootstrapSplits | ExplicitSplits, prefix: str) -> list[pl.Series]:
    """Return each row's count in each training set: 0 for a test row, and null for a row outside the split."""
    columns = []
    for split_index in range(len(resampling)):
        split = resampling.get_split(split_index)
        train_counts = np.bincount(split.train, minlength=len(resampling.used_mask)).astype(np.int32)
        train_counts[train_counts == 0] = UNASSIGNED
        train_counts[split.test] = 0
        columns.append(pl.Series(f"{prefix}_{split_index + 1}", train_counts).replace(UNASSIGNED, None))
    return columns
