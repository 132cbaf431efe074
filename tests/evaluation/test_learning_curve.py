import numpy as np
import polars as pl
import pytest
from sklearn.datasets import make_friedman1
from sklearn.neighbors import KNeighborsRegressor

import foldwise as fw

RNG = np.random.default_rng(0)
X = RNG.normal(size=(320, 3))
LINEAR_TARGET = X @ [1, 2, 3] + RNG.normal(size=320)
LINEAR_NETWORK = {"hidden": 0, "k": 4, "jobs": 1, "learning_curve": True}


def test_curve_ends_at_the_estimate_and_changes_no_other_result(tmp_path):
    options = {"hidden": [0, 2], "select": "blend", "k": 4, "jobs": 1}
    result = fw.search(X, LINEAR_TARGET, **options, learning_curve=True, out=tmp_path)
    plain_result = fw.search(X, LINEAR_TARGET, **options)
    estimate = plain_result.estimate["rmse"]
    curve = result.learning_curve
    assert curve.columns == ["train_size", "score", "low", "high"]
    assert curve["train_size"].to_list() == [15, 30, 60, 120, 240]
    assert curve.row(-1)[1:] == (estimate.value, estimate.low, estimate.high)
    assert curve["score"][0] > curve["high"][-1]
    assert curve.select((pl.col("low") < pl.col("score")) & (pl.col("score") < pl.col("high"))).to_series().all()
    assert result.predictions.equals(plain_result.predictions)
    assert plain_result.learning_curve.is_empty()
    assert fw.load(tmp_path).record.learning_curve == result.record.learning_curve


def test_summary_says_that_more_rows_would_help_a_network_on_a_hard_function():
    result = fw.evaluate(*make_friedman1(300, random_state=0), **LINEAR_NETWORK | {"hidden": 16, "k": 10})
    assert "More rows would probably help: from 135 to 270 training rows" in str(result)


def test_trend_is_flat_for_a_converged_linear_model():
    features = np.random.default_rng(1).normal(size=(3000, 2))
    result = fw.evaluate(features[:, :1], features.sum(1), model="linear", k=5, jobs=1, learning_curve=True)
    assert result.to_dict()["learning_trend"] == "flat"


def test_improvement_toward_the_baseline_is_not_reported_as_a_trend():
    noise = np.random.default_rng(2).normal(size=(200, 21))
    result = fw.evaluate(noise[:, 1:], noise[:, 0], **LINEAR_NETWORK)
    assert result.to_dict()["learning_trend"] == "no_skill"


@pytest.mark.parametrize(("neighbor_count", "expected_sizes"), [(50, [60, 120, 240]), (200, [240])])
def test_size_at_which_the_model_fails_is_omitted(neighbor_count, expected_sizes):
    model = KNeighborsRegressor(neighbor_count)
    result = fw.evaluate(X, LINEAR_TARGET, model=model, k=4, jobs=1, learning_curve=True)
    assert result.learning_curve["train_size"].to_list() == expected_sizes
    assert "Learning curve." in str(result)


def test_size_with_too_few_groups_for_early_stopping_is_omitted():
    groups = np.arange(len(X)) // 20
    result = fw.evaluate(X, LINEAR_TARGET, **LINEAR_NETWORK, group=groups, param={"early_stopping": True})
    assert result.learning_curve["train_size"].to_list() == [40, 60, 120, 240]
