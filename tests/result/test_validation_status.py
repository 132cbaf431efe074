"""The status of a validation, for each kind of fault and for rows without one."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, softmax

import foldwise as fw

OPTIONS = {"model": "linear", "k": 3, "importance": False}


def make_features(row_count, seed):
    rng = np.random.default_rng(seed)
    return rng, pl.DataFrame(rng.normal(size=(row_count, 3)), ["income", "debt", "noise"])


def make_binary(row_count, seed, offset=0.0, shift=0.0):
    rng, table = make_features(row_count, seed)
    table = table.with_columns(pl.col("income") + shift)
    return table.with_columns(y=rng.random(row_count) < expit(table.to_numpy() @ [1.2, 1, 0] - 1.5 + offset))


def make_multiclass(row_count, seed, offsets=(0, 0, 0), scale=1.0):
    rng, table = make_features(row_count, seed)
    probabilities = softmax(scale * table.to_numpy() * [2, 2, 0] + offsets, axis=1)
    class_indices = (probabilities.cumsum(1) > rng.random((row_count, 1))).argmax(1)
    return table.with_columns(y=np.array(["A", "B", "C"])[class_indices])


def make_regression(row_count, seed, offset=0.0):
    rng, table = make_features(row_count, seed)
    return table.with_columns(y=table.to_numpy() @ [2, 1, 0] + rng.normal(offset, 1, row_count))


def get_codes(validation):
    return {finding.code for finding in validation.findings}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return {
        make_table: fw.evaluate(make_table(1500, 0), "y", out=tmp_path_factory.mktemp("run"), **OPTIONS)
        for make_table in (make_binary, make_multiclass, make_regression)
    }


@pytest.mark.parametrize("make_table", [make_binary, make_multiclass, make_regression])
def test_status_is_stable_without_fault_and_inconclusive_without_evidence(runs, make_table):
    run = runs[make_table]
    table = make_table(1000, 1)
    validation = run.validate(table)
    assert (validation.status, validation.findings) == ("stable", [])
    assert run.validate(table[:20]).status == "inconclusive"
    assert run.validate(table.drop("y")).status == "inconclusive"
    assert run.status is None


@pytest.mark.parametrize(
    ("make_table", "fault", "expected_code", "expected_text"),
    [
        (make_binary, {"offset": 0.6}, "miscalibrated", "times as many positive rows"),
        (make_binary, {"offset": -5.5}, "miscalibrated", '"True" has 0.'),
        (make_multiclass, {"offsets": (0, 0, 0.7)}, "miscalibrated", '"C" has'),
        (make_multiclass, {"scale": 2.5}, "miscalibrated", "the most probable class is right"),
        (make_multiclass, {"offsets": (0, 0, 3)}, "performance_dropped", "Log loss"),
        (make_regression, {"offset": 0.3}, "biased_predictions", "too low"),
        (make_regression, {"offset": -0.3}, "biased_predictions", "too high"),
    ],
)
def test_status_is_degraded_from_run_and_from_model_file(runs, make_table, fault, expected_code, expected_text):
    run = runs[make_table]
    for source in (run, fw.load(run.folder / "model.zip")):
        validation = source.validate(make_table(1500, 2, **fault))
        assert validation.status == "degraded"
        assert expected_text in next(item.message for item in validation.findings if item.code == expected_code)


def test_drift_alone_is_stable_although_it_raises_log_loss(runs):
    validation = runs[make_binary].validate(make_binary(5000, 3, shift=1.2))
    assert validation.estimate["log_loss"].value > 1.1 * validation.development["log_loss"].value
    assert (validation.status, get_codes(validation)) == ("stable", {"input_drift", "score_drift"})


def test_miscalibration_that_run_already_had_is_stable():
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(class_weight={"A": 1, "B": 1, "C": 4})
    run = fw.evaluate(make_multiclass(1500, 4), "y", **OPTIONS | {"model": model})
    assert run.validate(make_multiclass(1500, 5)).status == "stable"


@pytest.mark.parametrize(
    ("column", "fraction", "expected_status"), [("debt", 0.15, "degraded"), ("noise", 1, "stable")]
)
def test_corrupt_feature_degrades_status_only_if_it_affects_predictions(runs, column, fraction, expected_status):
    table = make_binary(400, 6).with_columns(pl.when(pl.row_index() >= 400 * fraction).then(column))
    validation = runs[make_binary].validate(table)
    assert validation.status == expected_status
    assert "broken_input" in get_codes(validation)
    assert "performance_dropped" not in get_codes(validation)


def test_status_and_distributions_are_saved_and_reported(runs, tmp_path):
    validation = runs[make_binary].validate(make_binary(1000, 7, offset=1, shift=1), out=tmp_path)
    assert json.loads((tmp_path / "result.json").read_text(encoding="utf-8"))["status"] == "degraded"
    loaded = fw.load(tmp_path)
    assert loaded.status == loaded.to_dict()["status"] == "degraded"
    assert loaded.to_dict()["distributions"] == validation.distributions.to_dicts()
    assert len(pl.read_csv(tmp_path / "distributions.csv")) == len(validation.distributions)
    assert "distribution:income" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert [trace.name for trace in loaded.plot("distribution:noise").data] == ["Training", "New rows"]
