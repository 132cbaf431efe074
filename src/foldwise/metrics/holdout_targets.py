"""The targets that out-of-fold predictions are scored against."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from foldwise.utils.arrays import Array, Float64Array, Int32Array

HIGH_SKEWNESS_THRESHOLD = 1  # The conventional limit above which a distribution is called highly skewed.
MIN_DENOMINATOR = 1e-300  # Prevents division by zero.
PER_ENTRY_FIELDS = ("y_true", "sample_weight", "split_indices", "row_indices", "unit_ids")


def is_nonnegative_and_skewed(y: Array) -> bool:
    """Return whether `y` is non-negative with a long right tail, as prices, claims and counts are."""
    deviations = (y - y.mean()) / max(np.ptp(y), MIN_DENOMINATOR)
    return bool(y.min() >= 0 and np.mean(deviations**3) > HIGH_SKEWNESS_THRESHOLD * deviations.std() ** 3)


@dataclass(frozen=True)
class HoldoutTargets:
    """Targets and weights with one entry for each time that a row was held out, ordered by split.

    A unit is what was sampled independently: the row's group if there are groups, and otherwise the row.
    """

    y_true: Array  # int32 class indices, or values for regression
    sample_weight: Float64Array
    split_indices: Int32Array  # ascending from 0
    row_indices: Int32Array  # in the table
    unit_ids: Int32Array
    class_count: int  # 0 for regression
    positive_class_index: int = 1
    split_weights: Float64Array | None = None  # None if equal. `sample_weight` already includes them.

    def __len__(self) -> int:
        return len(self.y_true)

    def select_entries(self, entries: Array | slice) -> Self:
        """Return the subset at `entries`: indices, a mask or a slice."""
        return replace(self, **{name: getattr(self, name)[entries] for name in PER_ENTRY_FIELDS})

    def apply_split_weights(self, split_weights: Float64Array) -> Self:
        """Return a copy in which each entry's weight is multiplied by the weight of its split."""
        sample_weight = self.sample_weight * split_weights[self.split_indices]
        return replace(self, sample_weight=sample_weight, split_weights=split_weights)

    @cached_property
    def class_priors(self) -> Float64Array:
        """Each class's fraction of the total weight."""
        return np.asarray(np.bincount(self.y_true, self.sample_weight, self.class_count) / self.sample_weight.sum())

    @cached_property
    def baseline_prediction(self) -> Float64Array:
        """The best constant prediction: the class priors, or the mean."""
        if self.class_count:
            return self.class_priors
        return np.array([np.average(self.y_true, weights=self.sample_weight)])

    @cached_property
    def centered_targets(self) -> Float64Array:
        """The targets minus their mean.

        Time-ordered splits are centered on their own means, because R² should estimate that of the next period.
        """
        if self.split_weights is None or len(self) < 2 * self.split_count:
            return np.asarray(self.y_true - self.baseline_prediction)
        split_sums = np.bincount(self.split_indices, self.sample_weight * self.y_true)[self.split_indices]
        split_totals = np.bincount(self.split_indices, self.sample_weight)[self.split_indices]
        return np.asarray(self.y_true - split_sums / split_totals)

    @cached_property
    def unit_indices(self) -> Int32Array:
        """Each entry's unit, numbered consecutively from 0."""
        is_present = np.bincount(self.unit_ids) > 0
        return np.asarray((is_present.cumsum() - 1)[self.unit_ids], np.int32)

    @cached_property
    def row_count(self) -> int:
        """The number of distinct rows."""
        return int(np.count_nonzero(np.bincount(self.row_indices)))

    @cached_property
    def unit_count(self) -> int:
        """The number of distinct units."""
        return int(self.unit_indices.max()) + 1

    @property
    def split_count(self) -> int:
        """The number of splits."""
        return int(self.split_indices[-1]) + 1

    @cached_property
    def effective_class_counts(self) -> Float64Array:
        """Each class's effective sample size: the independent rows that would give its prior the same variance.

        This is its group count if the rows of a group share one class, and its row count if groups are uninformative.
        """
        priors = self.class_priors
        unit_weights = np.bincount(self.unit_indices, self.sample_weight)
        squared_deviations = np.zeros(self.class_count)
        for class_index, prior in enumerate(priors):
            class_weights = np.bincount(self.unit_indices, self.sample_weight * (self.y_true == class_index))
            squared_deviations[class_index] = ((class_weights - prior * unit_weights) ** 2).sum()
        variances = np.maximum(squared_deviations / unit_weights.sum() ** 2, MIN_DENOMINATOR)
        counts = priors**2 * (1 - priors) / variances
        counts = np.where(counts > 0, counts, self.unit_count)
        return np.asarray(np.minimum(counts, priors * self.row_count))

    def assign_blocks(self, block_count: int, stratified: bool) -> Int32Array:
        """Assign units to blocks at random, and return each entry's block.

        The rows of a group, and the repeats of a row, share a block.
        """
        unit_order = np.random.RandomState(0).permutation(self.unit_count)
        if stratified and self.class_count:
            rarity = np.zeros(self.unit_count)
            np.maximum.at(rarity, self.unit_indices, 1 - self.class_priors[self.y_true])
            unit_order = unit_order[np.argsort(rarity[unit_order], kind="stable")]
        block_by_unit = np.empty(self.unit_count, np.int32)
        block_by_unit[unit_order] = np.arange(self.unit_count) % block_count
        return block_by_unit[self.unit_indices]

    @cached_property
    def split_class_counts(self) -> Array:
        """The number of entries in each [split, class]."""
        cell_indices = self.split_indices * np.int64(self.class_count) + self.y_true
        return np.bincount(cell_indices, minlength=self.split_count * self.class_count).reshape(-1, self.class_count)

    @cached_property
    def requires_pooled_ranking(self) -> bool:
        """Whether ranking metrics must be computed on all entries together, and not averaged over splits.

        They must if each split is a single unit, whose rows cannot show how units rank against each other, or if at
        least half of the entries outside the majority class are in splits that have only one class.
        """
        if not self.class_count:
            return False
        unit_changes_within_split = np.diff(self.unit_ids).astype(bool) & ~np.diff(self.split_indices).astype(bool)
        if self.split_count > 1 and not unit_changes_within_split.any():
            return True
        counts = self.split_class_counts
        majority_class = counts.sum(0).argmax()
        minority_counts = counts.sum(1) - counts[:, majority_class]
        has_several_classes = (counts > 0).sum(1) > 1
        return bool(2 * minority_counts[has_several_classes].sum() <= minority_counts.sum())
