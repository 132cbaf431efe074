"""The width and coverage of confidence intervals."""

import numpy as np
import polars as pl
import pytest
from holdout_data import make_targets, to_binary_outputs
from scipy.special import expit, ndtr, softmax

import foldwise as fw
from foldwise.metrics.definitions import METRICS
from foldwise.metrics.predictions import Predictions
from foldwise.stats.estimates import compute_estimates
from foldwise.stats.intervals import compute_confidence_interval
from foldwise.stats.jackknife import Jackknife

NORMAL_INTERVAL_WIDTH = 3.92  # in standard errors
SMALL_NETWORK = {
    "embedding": None,
    "members": 1,
    "activation": "tanh",
    "trainer": fw.Backprop(epochs=10, batch_size=32),
}
SPACE = {"hidden": [3, 6], "random_state": range(3)}
GROUP_LAYOUTS = {
    "5 equal": np.arange(1500) % 5,
    "30 equal": np.arange(1500) % 30,
    "12 unequal": np.repeat(np.arange(12), 500 // np.arange(1, 13)),
    "1000, mostly single": np.r_[np.arange(1000), np.arange(300), np.arange(100)],
}


def compute_width(estimate):
    return estimate.high - estimate.low


def make_grouped_data(rng, groups, class_count, group_effect):
    """Return features and a target with a random intercept of scale `group_effect` for each group."""
    X = rng.normal(size=(len(groups), 4))
    output_count = class_count or 1
    signal = X[:, :output_count] + group_effect * rng.normal(size=(groups.max() + 1, output_count))[groups]
    if not class_count:
        return X, signal[:, 0] + rng.normal(size=len(groups))
    cumulative_probabilities = softmax(signal, 1).cumsum(1)[:, :-1]
    return X, (rng.random((len(groups), 1)) > cumulative_probabilities).sum(1)


@pytest.mark.parametrize(
    ("row_count", "prevalence", "separation"),
    [(100, 0.5, 1), (400, 0.5, 1.4), (400, 0.1, 1), (1000, 0.3, 2.5), (6000, 0.05, 1.5)],
)
@pytest.mark.parametrize("decimals", [0, 6])
def test_auc_interval_matches_delong_for_external_scores(row_count, prevalence, separation, decimals):
    rng = np.random.default_rng(row_count)
    y = rng.random(row_count) < prevalence
    scores = (y * separation + rng.normal(size=row_count)).round(decimals)
    concordance = (np.sign(scores[y][:, None] - scores[~y]) + 1) / 2
    delong_error = np.sqrt(sum(concordance.mean(axis).var(ddof=1) / concordance.shape[1 - axis] for axis in (0, 1)))
    estimate = fw.score(pl.DataFrame({"y": y, "score": scores}), "y", "score").estimate["auc"]
    assert estimate.error == pytest.approx(delong_error, rel=0.05)
    assert 0.93 < compute_width(estimate) / (NORMAL_INTERVAL_WIDTH * delong_error) < 1.1


def test_accuracy_interval_is_slightly_wider_than_wald_for_trained_model():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=800)
    X = rng.normal(size=(800, 4)) + 0.7 * y[:, None]
    accuracy = fw.search(X, y, model=fw.NetClassifier(**SMALL_NETWORK), space=SPACE).estimate["accuracy"]
    wald_error = np.sqrt(accuracy.value * (1 - accuracy.value) / 800)
    assert 1.1 < compute_width(accuracy) / (NORMAL_INTERVAL_WIDTH * wald_error) < 1.2


@pytest.mark.parametrize("separation", [0, 0.4])
def test_auc_interval_covers_true_score_of_model_with_little_skill(separation):
    rng = np.random.default_rng(0)
    y = np.arange(100) % 2
    fold_indices = np.arange(100) // 10
    targets = make_targets(y, split_indices=fold_indices)
    coverage_indicators = []
    for _ in range(600):
        X = rng.normal(size=(100, 16))
        X[:, 0] += separation * (y - 0.5)
        # The coefficients of a nearest-centroid classifier, fitted on all rows and without each fold.
        fold_sums = (X * (y[:, None] - 0.5)).reshape(10, 10, -1).sum(1)
        coefficients = fold_sums.sum(0)
        decision_values = (X * (coefficients - fold_sums)[fold_indices]).sum(1)
        outputs = to_binary_outputs(expit(decision_values / 100))
        estimate = compute_estimates(outputs, targets, [METRICS["auc"]], training_variance=0.0)["auc"]
        true_auc = ndtr(separation * coefficients[0] / np.linalg.norm(coefficients) / 2**0.5)
        coverage_indicators.append(estimate.low <= true_auc <= estimate.high)
    assert 0.925 < np.mean(coverage_indicators) < 0.975


def test_interval_widens_for_unstable_training():
    X = np.random.default_rng(0).normal(size=(3000, 6))
    y = X[:, 0] * X[:, 1] + X[:, 2] > 0
    unstable_model = fw.NetClassifier(hidden=(3,), activation="tanh", trainer=fw.Swarm(8, 30, max_speed=0.5))
    accuracy = fw.evaluate(X, y, model=unstable_model).estimate["accuracy"]
    assert compute_width(accuracy) > 2 * NORMAL_INTERVAL_WIDTH * accuracy.error


@pytest.mark.parametrize(("unit_count", "min_slope", "max_slope"), [(30, 0.3, 0.6), (600, 0.9, 1)])
def test_upper_bound_follows_bias_correction_less_with_few_units_per_fold(unit_count, min_slope, max_slope):
    row_indices = np.arange(600)
    unit_ids = row_indices // (600 // unit_count)
    targets = make_targets(unit_ids % 2, split_indices=row_indices // 60, unit_ids=unit_ids)
    y_pred = np.where(unit_ids % 10 < 7, targets.y_true, 1 - targets.y_true)
    jackknife = Jackknife(Predictions(np.eye(2)[y_pred]), targets, None)

    def compute_upper_bound(score):
        _, high = compute_confidence_interval(
            jackknife, METRICS["accuracy"], score, 0.7, fold_scores=np.full(10, 0.7), training_variance=0.0
        )
        return high

    assert min_slope < (compute_upper_bound(0.7) - compute_upper_bound(0.69)) / 0.01 < max_slope


@pytest.mark.parametrize("layout", GROUP_LAYOUTS)
@pytest.mark.parametrize("class_count", [0, 2, 4])
def test_estimate_matches_score_on_new_rows_with_uninformative_groups(layout, class_count):
    groups = GROUP_LAYOUTS[layout]
    rng = np.random.default_rng(class_count)
    X, y = make_grouped_data(rng, groups, class_count, group_effect=0)
    X_new, y_new = make_grouped_data(rng, np.arange(20_000), class_count, group_effect=0)
    model_type = fw.NetClassifier if class_count else fw.NetRegressor
    result = fw.search(X, y, model=model_type(**SMALL_NETWORK), space=SPACE, group=groups, k=5)
    metric_name = "accuracy" if class_count else "r2"
    y_pred = result.model.predict(X_new)
    true_score = np.mean(y_pred == y_new) if class_count else 1 - np.mean((y_pred - y_new) ** 2) / y_new.var()
    assert result.estimate[metric_name].value == pytest.approx(result.candidates[metric_name][0], abs=0.015)
    assert result.estimate[metric_name].value == pytest.approx(true_score, abs=0.045)
    assert "no_better_than_baseline" not in {finding.code for finding in result.findings}


@pytest.mark.parametrize("layout", ["5 equal", "12 unequal"])
def test_interval_covers_score_on_new_groups_with_few_heterogeneous_groups(layout):
    groups = GROUP_LAYOUTS[layout]
    rng = np.random.default_rng(0)
    X_new, y_new = make_grouped_data(rng, np.arange(20_000), 0, group_effect=0.7)
    is_covered = []
    for _ in range(30):
        X, y = make_grouped_data(rng, groups, 0, group_effect=0.7)
        result = fw.evaluate(X, y, model="linear", group=groups, k=5, jobs=1)
        true_rmse = np.sqrt(np.mean((result.model.predict(X_new) - y_new) ** 2))
        is_covered.append(result.estimate["rmse"].low < true_rmse < result.estimate["rmse"].high)
    assert np.mean(is_covered) >= 0.9
