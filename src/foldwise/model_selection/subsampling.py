"""Splits whose training sets are reduced to a fraction of their rows, for a learning curve."""

import math
from dataclasses import dataclass

import numpy as np

from foldwise.estimators.dataset import Dataset
from foldwise.estimators.params import derive_seed
from foldwise.splitting import Split
from foldwise.splitting.schemes import Resampling
from foldwise.utils.arrays import BoolArray, Int32Array


@dataclass(frozen=True)
class SubsampledSplits:
    """A `SplitSequence` with the test sets of `resampling`, and `fraction` of each training set.

    The subsets are nested: a larger fraction keeps every row that a smaller one does.
    """

    resampling: Resampling
    dataset: Dataset
    fraction: float
    seed: int

    def __len__(self) -> int:
        return len(self.resampling)

    def get_split(self, index: int) -> Split:
        """Return the split at `index`, with the latest training rows if they are ordered, or else random ones."""
        split = self.resampling.get_split(index)
        if self.dataset.times is None:
            retained_mask = self._sample_units(split.train, derive_seed(self.seed, index))
        else:
            times = self.dataset.times[split.train]
            retained_mask = times >= np.sort(times)[-math.ceil(self.fraction * len(times))]
        return split._replace(train=split.train[retained_mask])

    def get_test_indices(self, index: int) -> Int32Array:
        """Return the test rows of the split at `index`."""
        return self.resampling.get_split(index).test

    def _sample_units(self, row_indices: Int32Array, seed: int) -> BoolArray:
        """Mark a stratified sample of whole groups, or of rows. A group's stratum is its rarest class."""
        dataset = self.dataset
        unit_ids = row_indices if dataset.groups is None else dataset.groups[row_indices]
        _, unit_indices = np.unique(unit_ids, return_inverse=True)
        unit_strata = np.zeros(unit_indices.max() + 1, np.intp)
        if dataset.classes:
            y = dataset.y[row_indices]
            rarity_ranks = np.argsort(np.argsort(-np.bincount(y), kind="stable"))
            np.maximum.at(unit_strata, unit_indices, rarity_ranks[y])

        random_state = np.random.RandomState(seed)
        unit_mask = np.zeros(len(unit_strata), bool)
        for stratum in np.unique(unit_strata):
            shuffled_units = random_state.permutation(np.flatnonzero(unit_strata == stratum))
            unit_mask[shuffled_units[: max(1, round(self.fraction * len(shuffled_units)))]] = True
        return unit_mask[unit_indices]
