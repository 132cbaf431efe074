"""Prediction intervals from the quantiles of out-of-fold residuals."""

import numpy as np
import pytest

import foldwise as fw
from foldwise.estimators.prediction_intervals import ResidualQuantiles

CALIBRATION_ROW_COUNT = 2000


def test_intervals_cover_each_tercile_widen_with_prediction_and_respect_target_bounds():
    rng = np.random.default_rng(0)
    predicted = rng.uniform(1, 60, 22_000)
    actual = np.minimum(predicted * rng.gamma(2, 0.5, len(predicted)), 100)
    calibration_predicted, new_predicted = np.split(predicted, [CALIBRATION_ROW_COUNT])
    calibration_actual, new_actual = np.split(actual, [CALIBRATION_ROW_COUNT])
    quantiles = ResidualQuantiles.from_predictions(
        calibration_predicted, calibration_actual, np.ones(CALIBRATION_ROW_COUNT)
    )
    low, high = quantiles.predict_interval(new_predicted, 0.9)
    is_covered = (low <= new_actual) & (new_actual <= high)
    terciles = np.array_split(new_predicted.argsort(), 3)
    widths = high - low
    assert all(0.87 < is_covered[tercile].mean() < 0.96 for tercile in terciles)
    assert widths[terciles[2]].mean() > 3 * widths[terciles[0]].mean()
    assert low.min() >= 0
    assert high.max() == 100


def draw_rows(rng, row_count, noise):
    y_pred = rng.lognormal(4, 1, row_count)
    scales = {"proportional": 0.2 * y_pred, "count": np.sqrt(y_pred), "constant": 5}
    return y_pred, y_pred + scales[noise] * rng.normal(size=row_count)


def compute_mean_coverages(row_count, noise, coverage):
    """Return whether each new row is covered, by ascending prediction, as a mean over 30 calibration sets."""
    rng = np.random.default_rng(0)
    coverages = []
    for _ in range(30):
        quantiles = ResidualQuantiles.from_predictions(*draw_rows(rng, row_count, noise), np.ones(row_count))
        y_pred, y_true = draw_rows(rng, 5000, noise)
        low, high = quantiles.predict_interval(y_pred, coverage)
        coverages.append(((low <= y_true) & (y_true <= high))[y_pred.argsort()])
    return np.mean(coverages, axis=0)


@pytest.mark.parametrize("noise", ["proportional", "count", "constant"])
@pytest.mark.parametrize("row_count", [300, 3000])
def test_coverage_holds_in_every_decile_and_in_top_two_percent(noise, row_count):
    coverages = compute_mean_coverages(row_count, noise, 0.9)
    subset_coverages = [*coverages.reshape(10, -1).mean(1)[1:], coverages[-100:].mean()]
    assert all(0.86 < coverage < 0.94 for coverage in subset_coverages)
    assert coverages[:500].mean() > 0.86


def test_level_beyond_one_window_uses_all_residuals():
    assert compute_mean_coverages(500, "proportional", 0.99).mean() >= 0.99


@pytest.mark.parametrize("repeats", [1, 4])
def test_level_that_rows_cannot_support_is_refused_after_loading(repeats, tmp_path):
    X = np.random.default_rng(0).normal(size=(60, 3))
    result = fw.evaluate(X[:, :2], X.sum(1), model="linear", k=3, repeats=repeats, jobs=1, out=tmp_path / "run")
    loaded = fw.load(tmp_path / "run" / "model.zip")
    assert loaded.predict(X[:, :2], interval=0.967).equals(result.predict(X[:, :2], interval=0.967))
    with pytest.raises(fw.InputError, match=r"needs 199 held-out rows, and the model has 60\. Use interval=0\.967"):
        loaded.predict(X[:, :2], interval=0.99)
