"""Synthetic tables and plan inspection helpers for the splitting tests."""

import numpy as np
import polars as pl
from hypothesis import strategies as st

SEEDS = st.integers(0, 10**6)


def make_grouped_table(seed=0, row_count=90):
    """Return a table with an ID, a group, a time that follows the group, two features and a boolean target "y"."""
    rng = np.random.default_rng(seed)
    groups = rng.integers(0, 30, row_count)
    return pl.DataFrame(
        {
            "id": [f"{row_index:03}" for row_index in range(row_count)],
            "g": groups,
            "t": groups + rng.integers(0, 3, row_count),
            "x": rng.random(row_count),
            "a": rng.choice(["p", "q"], row_count),
            "y": groups % 3 == 0,
        }
    )


def make_noise_table(row_count, column_count=5, seed=0, level_count=None):
    """Return independent features, continuous or with `level_count` levels, and a random binary target "y"."""
    rng = np.random.default_rng(seed)
    shape = (row_count, column_count)
    features = rng.normal(size=shape).round(3) if level_count is None else rng.integers(level_count, size=shape)
    return pl.DataFrame(features, orient="row").with_columns(y=rng.integers(2, size=row_count))


def make_repeated_measures(subject_count, rows_per_subject, seed=0):
    """Return a table with near-duplicate rows for each subject, and the subject index of each row."""
    subject_indices = np.repeat(np.arange(subject_count), rows_per_subject)
    table = make_noise_table(subject_count, seed=seed)[subject_indices]
    jitter = np.random.default_rng(seed).normal(0, 0.05, len(subject_indices))
    return table.with_columns(pl.exclude("y") + jitter), subject_indices


def has_one_fold_per_group(plan, groups):
    """Return whether all rows with the same value in `groups` are in the same fold."""
    return pl.DataFrame({"group": groups, "fold": plan.frame()["fold"]}).n_unique() == len(set(groups))


def list_splits(plan):
    """Return the training and test indices of each split as lists."""
    return [(split.train.tolist(), split.test.tolist()) for split in plan]


def get_fold_sizes(plan):
    """Return the number of test rows in each split."""
    return [len(split.test) for split in plan]
