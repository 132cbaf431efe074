"""The temporal order of the rows, for fold plans that train on the past."""

from collections.abc import Sequence

import numpy as np

from foldwise.preprocessing.detrending import Timeline
from foldwise.splitting import FoldPlan
from foldwise.splitting.schemes import ExpandingWindowSplits
from foldwise.utils.arrays import Array, Int32Array

# A holdout has a single test block, which is divided into periods to measure how the score varies over time.
HOLDOUT_PERIOD_COUNT = 5


def find_time_feature_index(plan: FoldPlan, numeric_values: Array) -> int | None:
    """Return the first column of `numeric_values` in which all training rows precede all test rows in every split.

    Return None if there is no such column, or if the plan is not time-based.
    """
    if not plan.is_temporal:
        return None
    candidate_indices = list(range(numeric_values.shape[1]))
    for split in plan:
        candidate_indices = [
            index
            for index in candidate_indices
            if numeric_values[split.train, index].max() < numeric_values[split.test, index].min()
        ]
    return candidate_indices[0] if candidate_indices else None


def build_timeline(
    plan: FoldPlan, numeric_values: Array, source_names: Sequence[str], time_feature_index: int | None
) -> Timeline | None:
    """Return the timeline for detrending, or None if the plan is not time-based.

    `source_names` has the source column of each column of `numeric_values`, so a date's name repeats. If no feature
    holds the time, each row's time block substitutes for it.
    """
    if not plan.is_temporal:
        return None
    if time_feature_index is not None:
        times = numeric_values[:, time_feature_index]
    elif isinstance(plan.resampling, ExpandingWindowSplits):
        times = plan.resampling.first_train_fold
    else:
        times = np.zeros(len(numeric_values))
    start_indices = [index for index, name in enumerate(source_names) if index == 0 or name != source_names[index - 1]]
    date_indices = [
        index
        for index in start_indices
        if index + 1 < len(source_names) and source_names[index + 1] == source_names[index]
    ]
    return Timeline(times.astype(np.float64), tuple(start_indices), tuple(date_indices))


def assign_holdout_periods(times: Array) -> Int32Array:
    """Divide rows into up to HOLDOUT_PERIOD_COUNT consecutive periods of similar size, without splitting ties."""
    ranks = np.searchsorted(np.sort(times), times)
    _, period_indices = np.unique(ranks * HOLDOUT_PERIOD_COUNT // len(times), return_inverse=True)
    return period_indices.astype(np.int32)


def compute_time_order(plan: FoldPlan) -> Array | None:
    """Return a key that increases with each row's time, or None unless every split, even if predefined, is temporal."""
    if plan.times is not None:
        return plan.times
    row_count = len(plan.resampling.used_mask)
    if isinstance(plan.resampling, ExpandingWindowSplits):
        # A fold file records only the time blocks, so the row order breaks ties.
        return plan.resampling.first_train_fold + np.arange(row_count) / row_count
    follows_row_order = plan.scheme == "custom" and all(split.train.max() < split.test.min() for split in plan)
    return np.arange(row_count) if follows_row_order else None
