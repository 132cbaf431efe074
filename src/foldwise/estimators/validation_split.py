"""The inner split of training rows on which early stopping is decided.

Worker processes import this module, so it must not import the engine.
"""

import numpy as np

from foldwise.utils.arrays import Array, BoolArray, Int32Array
from foldwise.utils.exceptions import InputError


def split_training_rows(
    row_indices: Int32Array,
    validation_fraction: float,
    seed: int,
    *,
    labels: Array | None = None,
    groups: Array | None = None,
    times: Array | None = None,
) -> tuple[BoolArray, BoolArray]:
    """Return a mask over `row_indices` of the rows to fit on, and a mask of the validation rows.

    `labels`, `groups` and `times` have a value for each row of the table. Validation takes whole groups: with `times`
    those that start last, and otherwise a random sample that is stratified by `labels`. With `times`, a row of another
    group is fitted on only if it precedes every validation row.
    """
    # Without groups, the copies of a row in a bootstrap sample form one.
    _, group_indices = np.unique(row_indices if groups is None else groups[row_indices], return_inverse=True)
    if times is None:
        row_labels = None if labels is None else labels[row_indices]
        validation_mask = _sample_groups(group_indices, row_labels, validation_fraction, seed)
        fit_mask = ~validation_mask
    else:
        row_times = times[row_indices]
        validation_mask = _select_latest_groups(group_indices, row_times, validation_fraction)
        fit_mask = row_times < row_times[validation_mask].min(initial=row_times.max())
    if not (fit_mask.any() and validation_mask.any()):
        raise InputError(
            f"Early stopping cannot hold out a validation set from {len(row_indices):,} training rows, because they "
            "have too few groups, distinct times or rows of each class. Disable early stopping."
        )
    return fit_mask, validation_mask


def _sample_groups(group_indices: Array, labels: Array | None, fraction: float, seed: int) -> BoolArray:
    group_count = int(group_indices.max()) + 1
    group_strata = np.zeros(group_count)
    if labels is not None:
        group_strata[group_indices] = labels
    # Systematic sampling of groups that are shuffled within their strata draws evenly from each class.
    shuffled_groups = np.lexsort((np.random.default_rng(seed).random(group_count), group_strata))
    selected_count = min(max(1, round(fraction * group_count)), group_count - 1)
    selected_positions = ((np.arange(selected_count) + 0.5) * group_count / selected_count).astype(int)
    validation_mask = np.isin(group_indices, shuffled_groups[selected_positions])
    if labels is None:
        return validation_mask
    # A class must remain in the training rows, so groups with a class that is only in the validation set go back.
    has_untrained_class = ~np.isin(labels, labels[~validation_mask])
    return validation_mask & ~np.isin(group_indices, group_indices[has_untrained_class])


def _select_latest_groups(group_indices: Array, times: Array, fraction: float) -> BoolArray:
    group_start_times = np.full(group_indices.max() + 1, times.max())
    np.minimum.at(group_start_times, group_indices, times)
    start_times = group_start_times[group_indices]
    is_latest = start_times >= np.quantile(start_times, 1 - fraction, method="higher")
    return np.asarray(is_latest & (start_times > start_times.min()))
