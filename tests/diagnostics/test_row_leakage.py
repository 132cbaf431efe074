import numpy as np
import polars as pl
import pytest

import foldwise as fw


def evaluate_rows(X, y):
    return fw.evaluate(X, y, model="baseline", k=5, jobs=1)


def get_leakage_findings(result):
    return [finding for finding in result.findings if finding.code == "row_leakage"]


@pytest.mark.parametrize(("column_count", "minority_count", "decimals"), [(10, 40, 9), (4, 60, 9), (20, 200, 2)])
def test_smote_before_split_is_serious_and_replaces_headline(column_count, minority_count, decimals):
    rng = np.random.default_rng(0)
    minority = rng.normal(size=(minority_count, column_count))
    neighbor_indices = np.linalg.norm(minority[:, None] - minority, axis=2).argsort(axis=1)[:, 1:6]
    starts = rng.integers(minority_count, size=400 - minority_count)
    ends = neighbor_indices[starts, rng.integers(5, size=len(starts))]
    synthetic = minority[starts] + rng.random((len(starts), 1)) * (minority[ends] - minority[starts])
    X = np.vstack([rng.normal(size=(400, column_count)), minority, synthetic]).round(decimals)
    result = evaluate_rows(X, np.repeat([0, 1], 400))
    (finding,) = get_leakage_findings(result)
    assert finding.weight == "serious"
    assert "SMOTE" in finding.message
    assert str(result).startswith("Do not trust these scores")


def test_subjects_without_id_column_are_reported_only_if_they_share_targets():
    rng = np.random.default_rng(0)
    subject_indices = np.repeat(np.arange(120), 4)
    X = rng.normal(size=(120, 20))[subject_indices] + rng.normal(0, 0.4, (480, 20))
    assert get_leakage_findings(evaluate_rows(X, rng.normal(size=120)[subject_indices]))
    assert not get_leakage_findings(evaluate_rows(X, rng.normal(size=480)))


def test_separated_classes_and_curves_are_not_reported():
    rng = np.random.default_rng(0)
    classes = np.arange(240) % 12
    clusters = rng.normal(size=(12, 6))[classes] + rng.normal(0, 0.05, (240, 6))
    assert not get_leakage_findings(evaluate_rows(clusters, pl.Series(classes).cast(pl.String)))
    times = rng.uniform(0, 10, 400)
    curve = np.column_stack([times, times**2, np.sin(times), np.exp(times / 5)])
    assert not get_leakage_findings(evaluate_rows(curve, np.sin(times) > 0))


@pytest.mark.parametrize(("name", "target"), [("concrete", "strength"), ("wdbc", "diagnosis")])
def test_reference_tables_are_not_reported(reference, name, target):
    assert not get_leakage_findings(evaluate_rows(reference / "tables" / f"{name}.csv", target))
