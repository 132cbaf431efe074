import csv

import numpy as np
import polars as pl
import pytest
from sklearn.neighbors import KNeighborsClassifier
from splitting_tables import has_one_fold_per_group, make_noise_table, make_repeated_measures

import foldwise as fw
from foldwise.splitting import Folds

TABLES_WITH_DUPLICATES = [
    *(
        f"tables/{name}.csv"
        for name in ("adult", "concrete", "hmeq", "hypothyroid", "phoneme", "segment", "soybean_large")
    ),
    *(f"business/{name}.csv" for name in ("LAhomes", "diamonds", "email", "hotel_rates", "hpc_data")),
    "tables/winequality-red.csv",
]
EXPECTED_GROUP_NAMES = dict.fromkeys(TABLES_WITH_DUPLICATES, "copies") | {"tables/parkinsons_updrs.csv": "subject#"}


def make_duplicated_noise():
    """Return three copies of a noise table, which differ only in the column "loaded"."""
    table = make_noise_table(400)[np.tile(np.arange(400), 3)]
    return table.with_columns(loaded=np.random.default_rng(0).normal(size=len(table)))


def make_customer_noise():
    table, subject_indices = make_repeated_measures(400, 4)
    return table.with_columns(customer_id=subject_indices)


@pytest.mark.parametrize(
    ("make_table", "dropped_column"), [(make_duplicated_noise, "loaded"), (make_customer_noise, "customer_id")]
)
def test_inferred_groups_prevent_leakage_on_random_labels(make_table, dropped_column):
    options = {"model": KNeighborsClassifier(1), "jobs": 1, "k": 3, "drop": dropped_column}
    grouped = fw.evaluate(make_table(), "y", **options)
    ungrouped = fw.evaluate(make_table(), "y", group="none", **options)
    assert grouped.estimate["auc"].value < 0.62
    assert ungrouped.estimate["auc"].value > 0.85
    assert grouped.scheme in grouped.methods()
    assert grouped.scheme in " ".join(str(grouped).split())


@pytest.fixture
def table_with_null_subjects():
    """Fifty patients with four rows each. The first ten patients' IDs are null."""
    table, subject_indices = make_repeated_measures(50, 4)
    return table.with_columns(patient=pl.Series(subject_indices).scatter(range(40), None), day=np.arange(200) % 4)


def test_rows_with_null_subject_join_no_known_subject(table_with_null_subjects):
    plan = Folds(5).plan(table_with_null_subjects, "y")
    assert len(set(plan.group_codes[40:])) == 40
    assert not set(plan.group_codes[:40]) & set(plan.group_codes[40:])


def test_time_splits_infer_no_groups(table_with_null_subjects):
    assert Folds(3, time="day").plan(table_with_null_subjects, "y").group_codes is None


@pytest.mark.parametrize("origin", ["subject_column", "duplicates"])
def test_extension_does_not_split_inferred_groups(tmp_path, origin):
    path = tmp_path / "folds.csv"
    table, subject_indices = make_repeated_measures(60, 3)
    if origin == "subject_column":
        table = table.with_columns(patient=subject_indices)
    else:
        table = make_noise_table(60)[subject_indices]
    table = table.with_columns(ref=pl.format("r{}", pl.int_range(180)))
    initial_mask = np.arange(180) % 3 < 2
    Folds(4, id="ref").plan(table.filter(initial_mask), "y").write(path)
    assert has_one_fold_per_group(Folds(None, extend=path).plan(table, "y"), subject_indices)


def test_subjects_and_duplicates_form_connected_components():
    table, subject_indices = make_repeated_measures(80, 3)
    table = table.with_columns(asiakas=subject_indices)
    # Ten rows are entered again under another subject.
    copies = table[0:30:3].with_columns(pl.col("asiakas") + 40)
    plan = Folds(5).plan(pl.concat([table, copies]), "y")
    components = np.append(subject_indices, np.arange(10))
    components[(components >= 40) & (components < 50)] -= 40
    assert has_one_fold_per_group(plan, components)
    assert plan.excluded_columns == ("asiakas",)


def test_crossed_subjects_fall_back_to_stronger_cause():
    rng = np.random.default_rng(0)
    patients, devices = rng.integers(100, size=(2, 600))
    features = np.hstack([rng.normal(size=(100, 6))[patients], rng.normal(size=(100, 6))[devices]])
    table = pl.DataFrame(features + rng.normal(0, 0.1, features.shape), orient="row")
    table = table.with_columns(device=devices, patient=patients, y=rng.normal(size=100)[patients])
    plan = Folds(5).plan(table, "y")
    assert has_one_fold_per_group(plan, patients)
    assert '"device"' in dict(plan.findings)["too_few_groups"]


def test_fewer_inferred_groups_than_folds_is_finding_and_not_error():
    table, subject_indices = make_repeated_measures(20, 4)
    plan = Folds(40).plan(table.with_columns(asiakas=subject_indices), "y")
    assert len(plan) == 40
    assert "too_few_groups" in dict(plan.findings)


def test_ambiguous_column_gets_two_estimates_and_cautious_headline(tmp_path):
    rng = np.random.default_rng(0)
    family_indices = rng.integers(36, size=600)
    table = make_noise_table(600).with_columns(
        family=pl.Series([f"F{index}" for index in family_indices]),
        y=rng.normal(size=36)[family_indices] + rng.normal(0, 0.2, 600),
    )
    result = fw.evaluate(table, "y", model="linear", k=4, jobs=1)
    assert result.ambiguous_column == "family"
    assert result.value_estimates["known"]["r2"].value > 0.8
    assert result.estimate["r2"].value == result.value_estimates["new"]["r2"].value < 0.1
    assert 'for rows with a new "family"' in str(result).splitlines()[0]
    assert "ambiguous_group" in [finding.code for finding in result.findings]
    result.save(tmp_path / "run")
    assert fw.load(tmp_path / "run").value_estimates["known"]["r2"].value == result.value_estimates["known"]["r2"].value
    settled = fw.evaluate(table, "y", model="linear", k=4, jobs=1, group="none")
    assert settled.estimate["r2"].value == pytest.approx(result.value_estimates["known"]["r2"].value)
    assert not settled.value_estimates


def test_groups_are_inferred_for_expected_reference_tables_only(reference):
    with (reference / "MANIFEST.tsv").open(encoding="utf-8") as manifest:
        entries = list(csv.DictReader(manifest, delimiter="\t"))
    plans = {
        entry["path"]: Folds(2).plan(reference / entry["path"], entry["target"])
        for entry in entries
        if entry["target"] and not entry["path"].startswith(("form", "wild"))
    }
    assert {path: plan.row_groups.name for path, plan in plans.items() if plan.row_groups} == EXPECTED_GROUP_NAMES
