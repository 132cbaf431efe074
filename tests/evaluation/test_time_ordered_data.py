"""With `time`, the estimate is for the next period, the baseline uses only past rows, and trends are extrapolated."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import foldwise as fw
from foldwise.metrics.definitions import METRICS

ROW_COUNT = 440
HORIZON_DAYS = 40
TOTAL_DAYS = ROW_COUNT + HORIZON_DAYS
PAST_DAYS = np.arange(ROW_COUNT)
FUTURE_DAYS = ROW_COUNT + np.arange(50 * HORIZON_DAYS) % HORIZON_DAYS  # 50 rows per day, for a precise true score.
MAX_RMSE = 1.15  # The irreducible error is 1.


def make_time_series(rng, days, daily_levels, has_dates=True):
    """Return rows in which `y` is the level of the row's day, plus `x`, plus standard normal noise."""
    x = rng.normal(size=len(days))
    times = np.datetime64("2022-01-01") + days if has_dates else days
    return pl.DataFrame({"when": times, "x": x, "y": daily_levels[days] + x + rng.normal(size=len(days))})


def make_linear_trend(slope=0.2):
    return slope * np.arange(TOTAL_DAYS)


def compute_rmse(model, table):
    return np.sqrt(np.mean((model.predict(table) - table["y"].to_numpy()) ** 2))


@pytest.mark.parametrize("has_dates", [True, False])
@pytest.mark.parametrize("fold_options", [{"k": 5}, {"sizes": (80, 20)}], ids=["expanding window", "holdout"])
def test_default_model_extrapolates_trend(has_dates, fold_options):
    rng = np.random.default_rng(0)
    table = make_time_series(rng, PAST_DAYS, make_linear_trend(), has_dates)
    result = fw.evaluate(table.sample(fraction=1, shuffle=True, seed=0), "y", time="when", **fold_options)
    future_rmse = compute_rmse(result.model, make_time_series(rng, FUTURE_DAYS, make_linear_trend(), has_dates))
    estimate = result.estimate["rmse"]
    assert future_rmse < MAX_RMSE
    assert not {"leak", "overfitting", "no_better_than_baseline"} & {finding.code for finding in result.findings}
    assert estimate.low < future_rmse < estimate.high < 3 * estimate.low


def test_trend_in_another_feature_is_extrapolated_and_saved(tmp_path):
    rng = np.random.default_rng(0)
    sizes = np.exp(np.arange(TOTAL_DAYS) / 100) * rng.uniform(0.9, 1.1, TOTAL_DAYS)
    table = pl.DataFrame({"size": sizes, "y": 3 * sizes + rng.normal(size=TOTAL_DAYS)})
    result = fw.search(table[:ROW_COUNT], "y", time=PAST_DAYS, k=4, effort="quick", out=tmp_path / "run")
    assert compute_rmse(result.model, table[ROW_COUNT:]) < 1.5
    np.testing.assert_array_equal(fw.load(tmp_path / "run").model.predict(table), result.model.predict(table))


def test_steep_trend_is_not_shrunk():
    rng = np.random.default_rng(0)
    trend = make_linear_trend(slope=50)
    model = fw.evaluate(make_time_series(rng, PAST_DAYS, trend), "y", time="when", k=3).model
    assert compute_rmse(model, make_time_series(rng, FUTURE_DAYS, trend)) < MAX_RMSE


def test_trend_is_extrapolated_despite_missing_values_in_trending_feature():
    rng = np.random.default_rng(0)

    def make_table(days):
        table = make_time_series(rng, days, make_linear_trend())
        return table.with_columns(stock=np.where(rng.random(len(days)) < 0.1, np.nan, days))

    model = fw.evaluate(make_table(PAST_DAYS), "y", time="when", k=3).model
    assert compute_rmse(model, make_table(FUTURE_DAYS)) < MAX_RMSE


def test_time_column_that_numbers_rows_is_used_as_feature():
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"day": np.arange(200), **{name: rng.normal(size=200) for name in "abcd"}})
    result = fw.evaluate(table, np.arange(200) + rng.normal(size=200), time="day", k=4)
    assert "day" in result.inputs
    assert result.estimate["rmse"].value < 5
    assert "id_as_input" not in [finding.code for finding in result.findings]


def test_classifier_extrapolates_log_odds_beyond_training_range():
    rng = np.random.default_rng(0)
    x = rng.normal(size=ROW_COUNT)
    labels = rng.random(ROW_COUNT) < expit(x + (PAST_DAYS - 300) / 100)
    table = pl.DataFrame({"when": PAST_DAYS, "x": x, "y": labels})
    model = fw.evaluate(table, "y", time="when", k=3, model=fw.NetClassifier(embedding="robust")).model
    probabilities = model.predict_proba(pl.DataFrame({"when": [2000, 4000], "x": [0.0, 0.0]}))
    earlier_log_odds, later_log_odds = np.log(probabilities[:, 1] / probabilities[:, 0])
    assert later_log_odds > 1.5 * earlier_log_odds > 0


@pytest.mark.parametrize(
    "fold_options", [{"k": 5}, {"k": 3, "gap": 10}, {"sizes": (70, 30)}, {"sizes": (50, 25, 25)}], ids=str
)
@pytest.mark.parametrize("is_classification", [False, True])
def test_baseline_equals_score_of_constant_model_fitted_on_past_rows(fold_options, is_classification):
    table = make_time_series(np.random.default_rng(0), PAST_DAYS, make_linear_trend(slope=0.01))
    if is_classification:
        table = table.with_columns(pl.col("y") > 2)
    estimates = fw.evaluate(table, "y", time="when", model="linear", **fold_options).estimate
    constant_estimates = fw.evaluate(table, "y", time="when", model="baseline", **fold_options).estimate
    for name in estimates.keys() & METRICS.keys():
        assert estimates[name].baseline == pytest.approx(constant_estimates[name].value, abs=1e-5, nan_ok=True)


def test_folds_are_weighted_by_recency_and_r2_uses_within_fold_variance():
    table = make_time_series(np.random.default_rng(0), PAST_DAYS, make_linear_trend())
    result = fw.evaluate(table, "y", time="when", k=3, model="linear")
    folds = result.predictions.group_by("fold").agg(
        mse=((pl.col("actual") - pl.col("prediction")) ** 2).mean(), variance=pl.col("actual").var(ddof=0)
    )
    fold_weights = folds["fold"] ** 2
    mse = np.average(folds["mse"], weights=fold_weights)
    variance = np.average(folds["variance"], weights=fold_weights)
    assert result.estimate["rmse"].value == pytest.approx(mse**0.5)
    assert result.estimate["r2"].value == pytest.approx(1 - mse / variance)
    assert "prediction interval for the next period" in result.methods()


@pytest.mark.parametrize("is_classification", [False, True])
def test_interval_covers_next_period_of_random_walk(is_classification):
    coverage_indicators = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        random_walk = rng.normal(0, 0.1, TOTAL_DAYS).cumsum()
        daily_levels = random_walk - random_walk.mean()
        past = make_time_series(rng, PAST_DAYS, daily_levels, has_dates=False)
        future = make_time_series(rng, FUTURE_DAYS, daily_levels, has_dates=False)
        if is_classification:
            past = past.with_columns(pl.col("y") > 0)
        result = fw.evaluate(past, "y", time="when", model="linear", jobs=1)
        if is_classification:
            estimate = result.estimate["accuracy"]
            future_score = np.mean(result.model.predict(future) == (future["y"] > 0).to_numpy())
        else:
            estimate = result.estimate["rmse"]
            future_score = compute_rmse(result.model, future)
        coverage_indicators.append(estimate.low < future_score < estimate.high)
    assert np.mean(coverage_indicators) >= 0.85
