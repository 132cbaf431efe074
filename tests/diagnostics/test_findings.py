import numpy as np
import polars as pl
import pytest
from finding_checks import ROW_COUNT, TABLE, collect_messages, y
from sklearn.datasets import load_iris
from sklearn.neighbors import KNeighborsClassifier
from splitting_tables import make_repeated_measures

import foldwise as fw


def test_clean_table_has_no_findings():
    assert not collect_messages()


def test_iris_has_no_findings_except_duplicates():
    assert set(collect_messages(*load_iris(return_X_y=True), run=fw.search, model="net")) <= {"duplicate_rows"}


def test_repeated_id_is_reported_unless_group_is_specified():
    subject_indices = np.arange(ROW_COUNT) // 4
    table, _ = make_repeated_measures(ROW_COUNT // 4, 4)
    table = table.with_columns(patient=subject_indices)
    assert '"patient"' in collect_messages(table)["grouped"]
    assert "group='patient'" in collect_messages(table, folds=np.arange(ROW_COUNT) % 3)["possible_group"]
    for group in ("patient", "none"):
        assert not {"grouped", "possible_group"} & collect_messages(table, group=group).keys()


def test_class_smaller_than_k_reports_folds_with_undefined_auc():
    messages = collect_messages(TABLE.with_columns(y=pl.int_range(ROW_COUNT) < 7))
    assert "7 of the 10 folds" in messages["undefined_folds"]
    assert any("7 rows" in message for message in messages.values())


def test_nearest_neighbor_on_random_labels_reports_overfitting():
    random_labels = np.random.default_rng(0).permutation(y)
    assert "overfitting" in collect_messages(target=random_labels, drop="y", model=KNeighborsClassifier(1), jobs=1)


def test_fold_with_flipped_labels_reports_unstable_folds():
    sites = np.arange(ROW_COUNT) % 5
    table = TABLE.with_columns(y=np.where(sites == 0, 1 - y, y), site=sites)
    assert "unstable_folds" in collect_messages(table, folds="site")


@pytest.mark.parametrize(
    ("path", "target", "code", "expected_names"),
    [
        ("spss/bankloan.sav", "default", "leak", '"preddef1"'),
        ("tables/bike_day.csv", "cnt", "leak", '"casual" and "registered"'),
        ("tables/parkinsons_updrs.csv", "total_UPDRS", "ambiguous_group", '"subject#"'),
    ],
)
def test_known_leakage_in_reference_tables_is_reported(reference, path, target, code, expected_names):
    assert expected_names in collect_messages(reference / path, target, model="net")[code]
