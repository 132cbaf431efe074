import numpy as np
import polars as pl
import pytest
from splitting_tables import has_one_fold_per_group, make_noise_table, make_repeated_measures

from foldwise.splitting import Folds


def make_labels(indices):
    return pl.Series([f"C{index:05}" for index in indices.tolist()])


@pytest.mark.parametrize("name", ["customer_id", "patient_nbr", "Versuchsperson", "患者"])
@pytest.mark.parametrize(
    "make_ids",
    [lambda indices: 1000 + 7 * indices, lambda indices: 10**5 + indices * 612_347 % 899_981, make_labels],
    ids=["serial", "random", "string"],
)
def test_subject_with_similar_rows_is_group_and_not_feature_under_any_name(name, make_ids):
    table, subject_indices = make_repeated_measures(60, 3)
    plan = Folds(5).plan(table.with_columns(pl.Series(name, make_ids(subject_indices))), "y")
    assert has_one_fold_per_group(plan, subject_indices)
    assert plan.excluded_columns == (name,)
    assert f"grouped by {name} (rows that share one of its 60 values are nearly alike)" in plan.describe()


@pytest.mark.parametrize("name", ["customer_id", "patient", "account_code"])
@pytest.mark.parametrize("value_count", [4, 60])
def test_name_alone_neither_groups_nor_excludes(name, value_count):
    plan = Folds(10).plan(
        make_noise_table(240).with_columns(make_labels(np.arange(240) % value_count).alias(name)), "y"
    )
    assert plan.group_codes is None
    assert plan.excluded_columns == ()
    assert plan.alternative is None


@pytest.mark.parametrize(("subject_count", "rows_per_subject"), [(25, 8), (25, 60), (20_000, 2)])
def test_subjects_of_any_size_are_grouped(subject_count, rows_per_subject):
    table, subject_indices = make_repeated_measures(subject_count, rows_per_subject)
    assert has_one_fold_per_group(Folds(5).plan(table.with_columns(asiakas=subject_indices), "y"), subject_indices)


def test_attribute_of_subject_is_not_second_subject():
    table, subject_indices = make_repeated_measures(60, 4)
    ages = np.random.default_rng(0).integers(20, 80, 60)[subject_indices]
    plan = Folds(5).plan(table.with_columns(age=ages, asiakas=subject_indices), "y")
    assert plan.excluded_columns == ("asiakas",)
    assert len(set(plan.group_codes)) == 60


def test_category_with_effect_stays_feature_and_gets_alternative_plan():
    rng = np.random.default_rng(0)
    family_indices = rng.integers(36, size=800)
    table = make_noise_table(800).with_columns(
        family=make_labels(family_indices), y=rng.normal(size=36)[family_indices] + rng.normal(0, 0.3, 800)
    )
    plan = Folds(5).plan(table, "y")
    assert plan.group_codes is None
    assert plan.excluded_columns == ()
    assert plan.alternative.holds_out_values
    assert has_one_fold_per_group(plan.alternative.plan, family_indices)


def test_categories_counts_and_quantities_are_not_subjects():
    rng = np.random.default_rng(0)
    sizes = rng.integers(20, 200, 1000)
    table = pl.DataFrame(
        {
            "region_id": rng.integers(40, size=1000),
            "product": [f"P{code}" for code in rng.integers(100, size=1000)],
            "family": rng.poisson(3, 1000),
            "customer_age": rng.integers(18, 80, 1000),
            "subject": rng.choice(["maths", "art", "music", "history"], 1000),
            "size": sizes,
            **{f"scaled_{factor}": sizes * factor + rng.normal(size=1000) for factor in range(1, 9)},
        }
    )
    for y in (rng.integers(2, size=1000), np.sin(sizes / 20) + rng.normal(0, 0.3, 1000)):
        plan = Folds(5).plan(table, y)
        assert plan.group_codes is None
        assert plan.alternative is None
