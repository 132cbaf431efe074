"""Sequences of splits other than a fold plan: a single split, and the inner splits of nested cross-validation."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from foldwise.splitting import FoldPlan, Split
from foldwise.utils.arrays import Float64Array, Int32Array

EMPTY_ROW_INDICES = np.empty(0, np.int32)
FINAL_FIT_INDEX = -1  # The repeat and fold index of the final fit.


class SplitSequence(Protocol):
    """An indexable sequence of train/test splits."""

    def __len__(self) -> int: ...

    def get_split(self, index: int, /) -> Split:
        """Return the split at `index`."""
        ...

    def get_test_indices(self, index: int, /) -> Int32Array:
        """Return the test rows of the split at `index`, without computing its training rows."""
        ...


@dataclass(frozen=True)
class SingleSplit:
    """A `SplitSequence` of length 1."""

    single_split: Split

    def __len__(self) -> int:
        return 1

    def get_split(self, _: int) -> Split:
        """Return the split."""
        return self.single_split

    def get_test_indices(self, _: int) -> Int32Array:
        """Return the split's test rows."""
        return self.single_split.test


def make_final_fit_split(train_indices: Int32Array, test_indices: Int32Array = EMPTY_ROW_INDICES) -> SingleSplit:
    """Return the split of the final fit, whose seed differs from that of every fold."""
    return SingleSplit(Split(train_indices, test_indices, FINAL_FIT_INDEX, FINAL_FIT_INDEX))


class InnerSplits:
    """The splits of one outer fold's training rows.

    They reuse the other folds of the same repeat, merged down to `MAX_SPLITS`, which preserves groups and strata.
    """

    MAX_SPLITS = 10

    def __init__(self, plan: FoldPlan, outer_index: int) -> None:
        self.outer_split = plan.get_split(outer_index)
        folds_per_repeat = len(plan) // plan.repeat_count
        repeat_start = outer_index - outer_index % folds_per_repeat
        other_folds = [
            plan.get_test_indices(index)
            for index in range(repeat_start, repeat_start + folds_per_repeat)
            if index != outer_index
        ]
        split_count = min(self.MAX_SPLITS, len(other_folds))
        self.test_indices_by_split = [
            np.sort(np.concatenate(other_folds[index :: self.MAX_SPLITS])) for index in range(split_count)
        ]
        self.repeat_index = plan.repeat_count + outer_index  # No outer split has this index, so the seeds differ.

    def __len__(self) -> int:
        return len(self.test_indices_by_split)

    def get_split(self, index: int) -> Split:
        """Return the inner split at `index`."""
        test_indices = self.test_indices_by_split[index]
        train_indices = np.setdiff1d(self.outer_split.train, test_indices, assume_unique=True)
        return Split(train_indices, test_indices, self.repeat_index, index)

    def get_test_indices(self, index: int) -> Int32Array:
        """Return the test rows of the inner split at `index`."""
        return self.test_indices_by_split[index]


def compute_recency_weights(splits: SplitSequence) -> Float64Array:
    """Return the weights of time-ordered splits: the square of each one's training size relative to the largest.

    A later split's model and test rows are more like the final model and the future rows that the estimate is for.
    """
    train_sizes = np.array([len(splits.get_split(index).train) for index in range(len(splits))])
    return np.asarray((train_sizes / train_sizes.max()) ** 2)
