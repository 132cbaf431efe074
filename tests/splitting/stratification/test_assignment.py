import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from splitting_tables import SEEDS, get_fold_sizes

from foldwise.splitting import Folds

FOLD_COUNTS = st.integers(2, 10)


def make_table(seed, row_count=None, level_count=None):
    """Return a continuous column "x" and unbalanced categorical columns "y", "a" and "b"."""
    rng = np.random.default_rng(seed)
    row_count = row_count or int(rng.integers(30, 400))
    columns = {"x": rng.normal(size=row_count)}
    for name in "yab":
        column_level_count = level_count or int(rng.integers(2, 12))
        codes = rng.choice(column_level_count, row_count, p=rng.dirichlet([3] * column_level_count))
        columns[name] = [f"{name}{code}" for code in codes]
    return pl.DataFrame(columns)


def compute_imbalance(plan, *columns):
    """Return the largest difference between two folds in the row count of any combination of levels."""
    _, codes = np.unique(np.array(columns, dtype=str), axis=1, return_inverse=True)
    counts_by_fold = [np.bincount(codes[split.test], minlength=codes.max() + 1) for split in plan]
    return np.ptp(counts_by_fold, axis=0).max()


@given(SEEDS, FOLD_COUNTS)
def test_kfold_tests_each_row_once_and_balances_classes(seed, k):
    table = make_table(seed)
    plan = Folds(k, seed=seed).plan(table, "y")
    all_indices = list(range(len(table)))
    assert sorted(np.concatenate([split.test for split in plan])) == all_indices
    assert all(sorted([*split.train, *split.test]) == all_indices for split in plan)
    assert compute_imbalance(plan, table["y"]) <= 1
    assert np.ptp(get_fold_sizes(plan)) <= 1


@given(SEEDS, FOLD_COUNTS, st.sampled_from([["a"], ["a", "b"]]))
def test_first_two_marginals_and_fold_sizes_are_balanced(seed, k, stratify_columns):
    table = make_table(seed)
    plan = Folds(k, stratify=stratify_columns).plan(table, "y")
    assert compute_imbalance(plan, table["y"]) <= 1
    assert compute_imbalance(plan, table["a"]) <= 1
    assert np.ptp(get_fold_sizes(plan)) <= 1
    if len(stratify_columns) == 1:
        assert compute_imbalance(plan, table["y"], table["a"]) <= 1
    else:
        assert (compute_imbalance(plan, table["b"]) > 1) == ("uneven_strata" in dict(plan.findings))


def test_large_joint_strata_are_balanced():
    table = make_table(1, row_count=3000, level_count=3)
    plan = Folds(5, stratify=["a", "b"]).plan(table, "y")
    assert compute_imbalance(plan, table["y"], table["a"], table["b"]) <= 1
    assert compute_imbalance(plan, table["b"]) <= 1
    assert not plan.findings


def test_sparse_joint_strata_fall_back_to_marginals_with_finding():
    table = make_table(2, row_count=5000, level_count=30)
    plan = Folds(10, stratify=["a", "b"]).plan(table, "y")
    assert "sparse_cells" in dict(plan.findings)
    assert compute_imbalance(plan, table["b"]) <= 1


@pytest.mark.parametrize("bin_count", [4, 5, 10])
def test_continuous_target_is_balanced_by_quantile(bin_count):
    table = make_table(3, row_count=420)
    ranks = table["x"].to_numpy().argsort().argsort()
    assert compute_imbalance(Folds(8).plan(table, "x"), ranks * bin_count // len(table)) <= 1


@given(SEEDS, st.sampled_from([(80, 20), (60, 20, 20), (70, 17, 13), (33, 33, 34)]), st.sampled_from([None, "a"]))
def test_holdout_partitions_match_sizes_overall_and_per_class(seed, sizes, stratify_column):
    table = make_table(seed)
    all_partitions = Folds(sizes=sizes, stratify=stratify_column).plan(table, "y").frame()["fold"] - 1
    partitions_by_class = [all_partitions.filter(table["y"] == label) for label in table["y"].unique()]
    for partitions in [all_partitions, *partitions_by_class]:
        expected_counts = np.array(sizes) * len(partitions) / 100
        assert np.abs(np.bincount(partitions, minlength=len(sizes)) - expected_counts).max() <= 1


def test_rows_with_null_target_are_in_fold_file_but_in_no_split():
    table = make_table(4, row_count=103, level_count=3).with_columns(y=pl.when(pl.col("x") < 0.5).then("y"))
    plan = Folds(5).plan(table, "y")
    assert all(table["y"].gather([*split.train, *split.test]).null_count() == 0 for split in plan)
    assert compute_imbalance(plan, table["y"].fill_null("")) <= 1
    assert np.ptp(get_fold_sizes(plan)) <= 1
    assert sorted(plan.frame()["fold"].value_counts()["count"]) == [20, 20, 21, 21, 21]
