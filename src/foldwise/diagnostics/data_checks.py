"""Findings about properties of the data that could bias a score. The checks do not change any result."""

from collections.abc import Iterator

import numpy as np

from foldwise.dataset.feature_screening import has_unique_integers
from foldwise.dataset.problem import Problem
from foldwise.diagnostics.leakage import FeatureSample, iter_leakage_findings
from foldwise.diagnostics.sentinels import iter_sentinel_findings
from foldwise.diagnostics.survival import iter_survival_findings
from foldwise.io.column_names import is_id_column_name
from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.preprocessing.features import MAX_ONE_HOT_CATEGORIES, Features
from foldwise.splitting.hashing import hash_matrix_rows, hash_splitmix64
from foldwise.splitting.schemes import UNASSIGNED
from foldwise.utils.arrays import Array, Float64Array, Int32Array
from foldwise.utils.finding import NOTE, Finding
from foldwise.utils.formatting import format_score, pluralize
from foldwise.utils.messages import Message, Param

MAX_NEGLIGIBLE_DUPLICATE_FRACTION = 0.02
OUTLIER_FENCE_FACTOR = 3  # As in Tukey's outer fence. The spread is the largest inlier's distance from the median.
MAX_OUTLIER_FRACTION = 0.02  # Relative to the number of nonzero targets.
MIN_ROWS_FOR_OUTLIER_DETECTION = 20
MAX_LISTED_OUTLIERS = 8

_PRECHECK_COLUMN_COUNT = 8  # Hashing this many numeric columns cheaply shows most rows to be unique.


def iter_data_findings(problem: Problem, targets: HoldoutTargets, skill_score: float) -> Iterator[Finding]:
    """Yield findings on leakage, censoring, IDs, duplicates, cardinality, sentinels and outliers.

    `skill_score` is the AUC or R².
    """
    sample = FeatureSample.from_problem(problem)
    yield from iter_leakage_findings(problem, sample, skill_score)
    yield from iter_survival_findings(problem)
    yield from _iter_id_findings(problem, sample)
    if "duplicate_rows" not in dict(problem.plan.findings):
        yield from _iter_duplicate_findings(problem, targets)
    yield from _iter_high_cardinality_findings(problem)
    yield from iter_sentinel_findings(problem)
    yield from _iter_outlier_findings(problem)


def _iter_id_findings(problem: Problem, sample: FeatureSample) -> Iterator[Finding]:
    integer_mask = (sample.values == sample.values.round()).all(axis=1)
    unique_mask = sample.distinct_counts == len(sample.row_indices)
    time_names = [problem.plan.time_column]  # A counter that increases with time is there to model a trend.
    if problem.time_feature_index is not None:
        time_names.append(sample.feature_names[problem.time_feature_index])
    option = "drop" if problem.id_column else "id"
    for name in sample.feature_names[integer_mask & unique_mask & ~sample.categorical_mask]:
        column = problem.table.get_column(name)
        if name in time_names or not has_unique_integers(column):
            continue
        if is_id_column_name(name) or column.is_sorted() or np.ptp(column.to_numpy()) < 2 * len(column):
            yield Finding(
                "id_as_input",
                f'"{name}" has a unique integer in every row, like an ID, and is used as a feature.',
                Message(t"If it only identifies the rows, use {Param(option, name)}."),
            )
            option = "drop"  # A table has only one ID column.


def _iter_duplicate_findings(problem: Problem, targets: HoldoutTargets) -> Iterator[Finding]:
    features = problem.dataset.features
    if not features.estimated_encoded_width:
        return
    row_indices, set_codes = _find_equal_feature_rows(features, problem.row_indices)
    if not len(row_indices):
        return
    # Assigning in reverse order leaves each row with the first split that tests it.
    first_test_splits = np.full(len(features), UNASSIGNED)
    first_test_splits[targets.row_indices[::-1]] = targets.split_indices[::-1]
    separated_count = _count_rows_in_mixed_sets(set_codes, first_test_splits[row_indices])
    if not separated_count:
        return
    row_count = problem.plan.row_count
    location = "in another fold" if targets.split_count > 1 else "on the other side of the split"
    message = f"{separated_count:,} of the {pluralize(row_count, 'row')} have the same features as a row {location}"
    if separated_count <= MAX_NEGLIGIBLE_DUPLICATE_FRACTION * row_count:
        yield Finding("duplicate_rows", f"{message}. So few have a negligible effect on the score.", weight=NOTE)
        return
    if conflict_count := _count_rows_in_mixed_sets(set_codes, problem.target.y[row_indices]):
        message += f", and {conflict_count:,} rows have a duplicate with a different target"
    yield Finding(
        "duplicate_rows",
        f"{message}. If they are duplicates of one observation, they bias the score.",
        "Remove any duplicates. Distinct observations that match by chance cause no bias.",
    )


def _find_equal_feature_rows(features: Features, row_indices: Int32Array) -> tuple[Int32Array, Array]:
    """Return those of `row_indices` whose features equal another's, and a code for each one's set of equal rows."""
    discrete_hashes = hash_matrix_rows(features.compute_discrete_codes())
    for numeric_values in (features.numeric_values[:, :_PRECHECK_COLUMN_COUNT], features.numeric_values):
        hashes = hash_splitmix64(hash_matrix_rows(numeric_values)) + discrete_hashes
        _, set_codes, set_sizes = np.unique(hashes[row_indices], return_inverse=True, return_counts=True)
        duplicate_mask = set_sizes[set_codes] > 1
        row_indices = row_indices[duplicate_mask]
        if not len(row_indices):
            break
    return row_indices, set_codes[duplicate_mask]


def _count_rows_in_mixed_sets(set_codes: Array, labels: Array) -> int:
    """Count the rows whose set contains more than one distinct value of `labels`."""
    label_by_set = np.empty(set_codes.max() + 1, labels.dtype)
    label_by_set[set_codes] = labels
    mixed_set_codes = set_codes[labels != label_by_set[set_codes]]
    return int(np.isin(set_codes, mixed_set_codes).sum())


def _iter_high_cardinality_findings(problem: Problem) -> Iterator[Finding]:
    for name, categories in problem.schema.categories.items():
        if len(categories) > MAX_ONE_HOT_CATEGORIES:
            yield Finding(
                "many_categories",
                f'"{name}" has {len(categories):,} categories. The {MAX_ONE_HOT_CATEGORIES} most frequent in the '
                "training rows are distinguished, and the rest are merged into one.",
                "If the rare categories matter, combine them into larger ones.",
            )


def _iter_outlier_findings(problem: Problem) -> Iterator[Finding]:
    if problem.target.classes:
        return
    row_indices = problem.row_indices
    y = problem.target.y[row_indices]
    outlier_indices = _find_outliers(y)
    if not len(outlier_indices):
        return
    listed_indices = outlier_indices[:MAX_LISTED_OUTLIERS]
    row_ids = problem.row_ids.gather(row_indices[listed_indices])
    examples = [
        f"{problem.id_column or 'row'} {row_id} has {format_score(target_value)}"
        for row_id, target_value in zip(row_ids, y[listed_indices], strict=True)
    ]
    if len(outlier_indices) > MAX_LISTED_OUTLIERS:
        examples.append("and more")
    inliers = np.delete(y, outlier_indices)
    yield Finding(
        "wild_targets",
        f"The target is an outlier in {pluralize(len(outlier_indices), 'row')}: {', '.join(examples)}. "
        f"The other values range from {format_score(inliers.min())} to {format_score(inliers.max())}.",
        Message(
            t"Correct them if they are data errors. Outliers strongly affect RMSE and the model that it selects, "
            t"but have little effect with {Param('metric', 'mae')}."
        ),
    )


def _find_outliers(y: Float64Array) -> Array:
    """Return the indices of a few values that a wide gap separates from all others, most extreme first.

    A heavy-tailed distribution has no such gap, so its tail is not reported.
    """
    distances = np.abs(y - np.median(y))
    max_outlier_count = max(1, int(MAX_OUTLIER_FRACTION * np.count_nonzero(y)))
    extreme_indices = np.argsort(-distances, kind="stable")[: max_outlier_count + 1]
    extreme_distances = distances[extreme_indices]
    gap_indices = np.flatnonzero(extreme_distances[:-1] > (1 + OUTLIER_FENCE_FACTOR) * extreme_distances[1:])
    if len(y) < MIN_ROWS_FOR_OUTLIER_DETECTION or not len(gap_indices):
        return extreme_indices[:0]
    outlier_count = gap_indices[-1] + 1
    inlier_spread = extreme_distances[outlier_count]
    return extreme_indices[: outlier_count if inlier_spread else 0]
