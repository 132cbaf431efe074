"""Searches on skewed, zero-inflated and outlier-contaminated targets."""

import numpy as np
import polars as pl
import pytest
from sklearn import metrics
from sklearn.linear_model import TweedieRegressor

import foldwise as fw

TWEEDIE_POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}
QUICK_OPTIONS = {"effort": "quick", "k": 4, "importance": False}


def make_gamma_data(row_count, seed=0):
    """Return two features and a gamma-distributed target with a log-linear mean."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 2))
    conditional_mean = 50 * np.exp(X @ [0.8, -0.4])
    return X, rng.gamma(2, conditional_mean / 2)


def make_claims(row_count, seed=0):
    """Return two features and a target that is mostly zero and otherwise log-normal."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 2))
    has_claim = rng.random(row_count) < 1 / (1 + np.exp(1.5 - 2 * X[:, 0]))
    return X, np.where(has_claim, rng.lognormal(7, 0.7, row_count), 0)


@pytest.mark.parametrize("trainer", ["backprop", "swarm", "genetic"])
@pytest.mark.parametrize(("loss", "power"), TWEEDIE_POWERS.items())
def test_network_without_hidden_layer_matches_generalized_linear_model(loss, power, trainer):
    X, y = make_gamma_data(800)
    network = fw.NetRegressor(hidden=(), embedding=None, loss=loss, trainer=trainer).fit(X, y)
    glm = TweedieRegressor(power=power, alpha=0).fit(X, y)
    expected_deviance = metrics.mean_tweedie_deviance(y, glm.predict(X), power=power)
    y_pred = network.predict(X)
    assert metrics.mean_tweedie_deviance(y, y_pred, power=power) == pytest.approx(expected_deviance, rel=0.02)
    assert network.loss_curve_[-1] == pytest.approx(expected_deviance, rel=0.03)
    assert y_pred.sum() == pytest.approx(y.sum(), rel=1e-4)


@pytest.mark.parametrize(("loss", "power"), TWEEDIE_POWERS.items())
def test_deviance_metric_sets_loss_and_matches_sklearn(loss, power, tmp_path):
    X, y = make_gamma_data(300)
    result = fw.search(X, y, metric=f"{loss}_deviance", select="best", out=tmp_path / "run", **QUICK_OPTIONS)
    predictions = result.predictions
    expected_deviance = metrics.mean_tweedie_deviance(predictions["actual"], predictions["prediction"], power=power)
    assert result.best_score == pytest.approx(expected_deviance)
    assert set(result.candidates["loss"]) == {loss}
    assert "log link" in result.methods()
    assert fw.load(tmp_path / "run").predict(X).equals(result.predict(X))
    assert result.validate(*make_gamma_data(100, seed=1)).metric == result.metric


def test_nonnegative_target_gives_positive_predictions_with_matching_total():
    X, y = make_claims(800)
    X_new, _ = make_claims(20_000, seed=1)
    result = fw.search(X, y, **QUICK_OPTIONS)
    assert {"tweedie", "squared_error"} <= set(result.candidates["loss"])
    assert result.model.predict(np.vstack([X_new, 30 * X_new])).min() > 0
    assert result.model.predict(X).sum() == pytest.approx(y.sum(), rel=0.03)
    assert fw.search(X, y, metric="neg_mean_poisson_deviance", **QUICK_OPTIONS).best_score < 0
    assert fw.search(X, y - 500, **QUICK_OPTIONS).model.predict(X_new).min() < 0


@pytest.mark.parametrize(
    ("target_offset", "options", "expected_message"),
    [
        (0, {"metric": "gamma_deviance"}, "> 0.*Use tweedie"),
        (-1, {"metric": "poisson"}, ">= 0.*minimum of -1"),
        (-1, {"param": {"loss": ["tweedie"]}}, "The loss tweedie needs"),
        (0, {"trainer": "swarm", "param": {"loss": ["poisson"], "objective": ["mae"]}}, "Omit one of them"),
    ],
)
def test_search_rejects_loss_that_conflicts_with_target_or_objective(target_offset, options, expected_message):
    X, y = make_claims(100)
    with pytest.raises(fw.InputError, match=expected_message):
        fw.search(X, y + target_offset, **options)


@pytest.mark.parametrize("outlier_factor", [100, -1e9])
@pytest.mark.parametrize("options", [{"effort": "quick"}, {"hidden": [8], "param": {"learning_rate": [0.03]}}])
def test_target_outliers_are_reported_and_do_not_degrade_mae_model(outlier_factor, options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 3))
    y = 200 + X @ [10, 20, 5] + rng.normal(0, 5, 1500)
    y[[3, 40, 77]] *= outlier_factor
    result = fw.search(X[:700], y[:700], metric="mae", k=4, **options)
    assert np.abs(result.model.predict(X[700:]) - y[700:]).mean() < 4.7  # The irreducible error is 4.
    (message,) = (finding.message for finding in result.findings if finding.code == "wild_targets")
    for fragment in ("in 3 rows", "row 4 has", "row 41 has", "row 78 has"):
        assert fragment in message


def test_long_tail_is_not_reported_as_outliers():
    result = fw.evaluate(*make_claims(900), model="linear")
    assert "wild_targets" not in [finding.code for finding in result.findings]


def test_several_models_are_blended_unless_best_is_requested():
    X, y = make_gamma_data(200)
    table = pl.DataFrame(X).with_columns(y=y)
    assert fw.search(table, "y", model=["linear", "tree"], k=3).select == "blend"
    assert fw.search(table, "y", model=["linear", "tree"], k=3, select="best").select == "best"
