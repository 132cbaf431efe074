"""Per-fold statistics of a plan, for display."""

from dataclasses import dataclass

import numpy as np

from foldwise.splitting.plan import FoldPlan
from foldwise.splitting.schemes import HOLDOUT_PARTITION_NAMES, HoldoutSplits
from foldwise.utils.arrays import Int32Array


@dataclass(frozen=True)
class FoldSummary:
    """Statistics of a fold's test rows or of a holdout partition. The field names are keys of the JSON output."""

    fold: int  # One-based fold number.
    part: str | None  # Name of the holdout partition.
    rows: int  # Row count.
    train: int | None  # Training row count.
    groups: int | None  # Group count.
    classes: dict[str, dict[str, int]]  # Class counts, by categorical stratification column.
    means: dict[str, float | None]  # Mean, by numeric stratification column.


def summarize_folds(plan: FoldPlan, max_fold_count: int) -> tuple[list[FoldSummary], int]:
    """Summarize up to `max_fold_count` folds of the first repeat, or bootstrap samples. Also return their total."""
    resampling = plan.resampling
    if isinstance(resampling, HoldoutSplits):
        summaries = [
            _summarize_rows(plan, resampling.get_partition_indices(partition), partition, partition_name=name)
            for partition, name in enumerate(HOLDOUT_PARTITION_NAMES[resampling.k])
        ]
        return summaries, resampling.k
    fold_count = len(plan) // plan.repeat_count if plan.scheme in ("kfold", "loo") else len(plan)
    splits = map(plan.get_split, range(min(max_fold_count, fold_count)))
    summaries = [
        _summarize_rows(plan, split.test, fold_index, train_row_count=len(split.train))
        for fold_index, split in enumerate(splits)
    ]
    return summaries, fold_count


def compute_fold_roles(plan: FoldPlan, fold_count: int) -> list[list[str]]:
    """Return the role of each fold (column) in each split (row), for the first `fold_count` splits.

    The role is "test", "train", "some" if only some of the fold's rows are training rows, or "" if none is.
    """
    splits = [plan.get_split(split_index) for split_index in range(fold_count)]
    fold_indices = [split.test for split in splits]
    role_matrix = []
    for split in splits:
        train_mask = np.zeros(len(plan.resampling.used_mask), dtype=bool)
        train_mask[split.train] = True
        roles = []
        for row_indices in fold_indices:
            is_train_row = train_mask[row_indices]
            if is_train_row.all():
                roles.append("train")
            else:
                roles.append("some" if is_train_row.any() else "")
        roles[split.fold] = "test"
        role_matrix.append(roles)
    return role_matrix


def _summarize_rows(
    plan: FoldPlan,
    row_indices: Int32Array,
    fold_index: int,
    *,
    partition_name: str | None = None,
    train_row_count: int | None = None,
) -> FoldSummary:
    class_counts = {}
    column_means = {}
    for column in plan.stratification_columns:
        if column.labels is not None:
            observed_codes = np.flatnonzero(np.bincount(column.codes[plan.resampling.used_mask]))
            counts = np.bincount(column.codes[row_indices], minlength=len(column.labels))
            class_counts[column.name] = dict(
                sorted((column.labels[code], int(counts[code])) for code in observed_codes)
            )
        elif column.values.dtype.is_numeric():
            values = column.values.gather(row_indices).to_numpy().astype(np.float64)
            values = values[np.isfinite(values)]
            # Dividing before summing avoids overflow.
            column_means[column.name] = float((values / len(values)).sum()) if len(values) else None
    return FoldSummary(
        fold=fold_index + 1,
        part=partition_name,
        rows=len(row_indices),
        train=train_row_count,
        groups=None if plan.group_codes is None else len(np.unique(plan.group_codes[row_indices])),
        classes=class_counts,
        means=column_means,
    )
