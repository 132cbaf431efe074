"""Testing whether the integer values of a target are ordered, like ages, or are arbitrary class codes."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from foldwise.io import Table
from foldwise.utils.arrays import Array

MAX_SAMPLE_ROWS = 5000
MAX_TESTED_FEATURES = 100
# A feature is informative if its F statistic exceeds 1 by this many of its standard deviations under independence.
MIN_F_STATISTIC_Z_SCORE = 6
# The von Neumann ratio of the class means is about 1 for an arbitrary order, and near 0 if they change smoothly.
MAX_ORDERED_RATIO = 0.5


def infer_target_order(target: pl.Series, table: Table) -> bool | None:
    """Return whether rows with adjacent values of `target` have more similar features in `table` than other rows.

    Return None if no feature varies with the target, so that there is no evidence either way.
    """
    row_indices = target.is_not_null().arg_true().to_numpy()
    if len(row_indices) > MAX_SAMPLE_ROWS:
        row_indices = np.sort(np.random.RandomState(0).choice(row_indices, MAX_SAMPLE_ROWS, replace=False))
    y = target.gather(row_indices).to_numpy()
    _, class_indices = np.unique(y, return_inverse=True)
    ratios = []
    for name in _select_feature_names(table):
        values = table.get_column(name).gather(row_indices)
        # The target is not its own feature, and a row counter follows the target in any table that is sorted by it.
        is_counter = values.is_sorted() and values.n_unique() == len(values)
        if is_counter or values.equals(target.gather(row_indices)):
            continue
        ranks = values.rank().fill_null(0).to_numpy()
        ratio = _compute_von_neumann_ratio(ranks, class_indices)
        if ratio is not None:
            ratios.append(ratio)
    return bool(np.median(ratios) < MAX_ORDERED_RATIO) if ratios else None


def _select_feature_names(table: Table) -> Sequence[str]:
    names = [name for name, column in table.columns.items() if column.kind != "text"]
    return names[:: 1 + len(names) // MAX_TESTED_FEATURES]


def _compute_von_neumann_ratio(values: Array, class_indices: Array) -> float | None:
    """Return half the mean squared successive difference of the class means over their variance, net of noise.

    Return None if the class means do not differ significantly.
    """
    class_counts = np.bincount(class_indices)
    class_means = np.bincount(class_indices, values) / class_counts
    residual_degrees_of_freedom = max(1, len(values) - len(class_counts))
    within_variance = np.sum((values - class_means[class_indices]) ** 2) / residual_degrees_of_freedom
    noise_variance = within_variance * np.mean(1 / class_counts)
    signal_variance = class_means.var(ddof=1) - noise_variance
    f_statistic_deviation = np.sqrt(2 / (len(class_counts) - 1) + 2 / residual_degrees_of_freedom)
    if signal_variance <= MIN_F_STATISTIC_Z_SCORE * f_statistic_deviation * noise_variance:
        return None
    return float((np.mean(np.diff(class_means) ** 2) / 2 - noise_variance) / signal_variance)
