import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from splitting_tables import SEEDS, has_one_fold_per_group, make_noise_table

from foldwise.splitting import Folds


@settings(max_examples=15)
@given(SEEDS, st.sampled_from([1, 3, 30]), st.integers(4, 200), st.booleans())
def test_shuffled_duplicates_are_grouped_despite_unique_ids(seed, extra_column_count, duplicate_count, has_row_index):
    rng = np.random.default_rng(seed)
    source_indices = rng.permutation(np.append(np.arange(200), rng.integers(duplicate_count, size=duplicate_count)))
    features = pl.DataFrame(rng.normal(size=(200, extra_column_count + 1)), orient="row")
    table = features.with_columns(y=rng.integers(2, size=200))[source_indices]
    if has_row_index:
        table = table.with_row_index("line")
    plan = Folds(5).plan(table, "y")
    assert has_one_fold_per_group(plan, source_indices)
    assert plan.row_groups.origin == "duplicates"
    assert "copies kept together" in plan.describe()
    for label in (0, 1):
        assert np.ptp(np.bincount(plan.frame()["fold"].filter(table["y"] == label))[1:]) <= 2


@pytest.mark.parametrize(("case_count", "is_regression"), [(150, False), (150, True), (20_000, False)])
def test_rows_from_one_to_many_join_are_grouped_by_case(case_count, is_regression):
    rng = np.random.default_rng(0)
    case_indices = rng.permutation(np.repeat(np.arange(case_count), rng.integers(1, 5, case_count)))
    target_noise = rng.random(case_count)
    cases = make_noise_table(case_count).with_columns(pl.col("y") + (target_noise if is_regression else 0.0))
    row_count = len(case_indices)
    orders = cases[case_indices].with_columns(
        amount=rng.gamma(2, 30, row_count).round(2), items=rng.integers(1, 9, row_count)
    )
    assert has_one_fold_per_group(Folds(5).plan(orders, "y"), case_indices)


def test_joined_regional_columns_and_missing_value_codes_are_not_duplicates():
    row_count = 2000
    rng = np.random.default_rng(0)
    row_level_columns = {"a": rng.normal(size=row_count), "b": rng.normal(size=row_count)}
    regional_table = make_noise_table(100)[rng.integers(100, size=row_count)].with_columns(**row_level_columns)
    for y in (rng.integers(2, size=row_count), rng.normal(size=row_count)):
        assert Folds(5).plan(regional_table.with_columns(y=y), "y").group_codes is None

    has_readings = pl.int_range(row_count) >= 80
    sensor_table = make_noise_table(row_count).select(pl.when(has_readings).then(pl.all()).otherwise(-200))
    sensor_table = sensor_table.with_columns(pl.col("y") + 0.5 * pl.first(), **row_level_columns)
    assert Folds(5).plan(sensor_table, "y").group_codes is None


def test_oversampled_categorical_rows_are_grouped():
    table = make_noise_table(400, column_count=8, level_count=4)
    source_indices = np.append(np.arange(400), np.repeat(np.arange(40), 6))
    assert has_one_fold_per_group(Folds(5).plan(table[source_indices], "y"), source_indices)


@pytest.mark.parametrize(
    ("row_count", "column_count", "level_count"), [(300, 4, 2), (300, 10, 2), (5000, 12, 2), (2000, 3, 40)]
)
def test_chance_matches_of_independent_columns_are_not_grouped(row_count, column_count, level_count):
    table = make_noise_table(row_count, column_count, level_count=level_count)
    for y in (table["y"], table[:, 0] % 2):
        assert Folds(5).plan(table.with_columns(y=y), "y").group_codes is None


def test_chance_matches_of_correlated_or_polynomial_columns_are_not_grouped():
    rng = np.random.default_rng(0)
    latent_trait = rng.normal(size=(1000, 1))
    responses = (3 * latent_trait + rng.logistic(size=(1000, 25)) > 0).astype(int)
    assert Folds(5).plan(pl.DataFrame(responses, orient="row"), latent_trait[:, 0] > 0).group_codes is None
    x = rng.integers(40, 230, 400).astype(float)
    assert Folds(5).plan(x[:, None] ** np.arange(1, 6), x > 100).group_codes is None
