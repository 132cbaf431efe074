"""Calibration statistics, compared with statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from holdout_data import make_miscalibrated_probabilities, make_targets
from scipy.special import logit

from foldwise.stats.calibration import estimate_calibration, fit_calibration_curve


@pytest.mark.parametrize("row_count", [600, 60_000])
def test_slope_and_intercept_match_statsmodels_with_clustered_errors(row_count):
    probabilities, y = make_miscalibrated_probabilities(row_count)
    groups = np.arange(row_count) // 3
    estimates = estimate_calibration(probabilities, make_targets(y, unit_ids=groups), is_trained=False)
    clustering = {"cov_type": "cluster", "cov_kwds": {"groups": groups, "use_correction": False}}
    log_odds = logit(probabilities)
    expected_fits = {
        "calibration_slope": sm.GLM(y, sm.add_constant(log_odds), sm.families.Binomial()).fit(**clustering),
        "calibration_intercept": sm.GLM(y, np.ones(row_count), sm.families.Binomial(), offset=log_odds).fit(
            **clustering
        ),
    }
    for name, fit in expected_fits.items():
        assert estimates[name].value == pytest.approx(fit.params[-1], abs=1e-6)
        assert estimates[name].error == pytest.approx(fit.bse[-1], rel=1e-3)
    assert estimates["observed_over_expected"].value == pytest.approx(y.sum() / probabilities.sum())


def test_slope_is_undefined_for_separated_classes():
    probabilities, _ = make_miscalibrated_probabilities(200)
    estimates = estimate_calibration(probabilities, make_targets(probabilities > 0.5), is_trained=False)
    assert np.isnan(estimates["calibration_slope"].value)


def test_slope_is_small_for_hard_predictions_with_errors():
    probabilities, y = make_miscalibrated_probabilities(200)
    estimates = estimate_calibration((probabilities > 0.5).astype(float), make_targets(y), is_trained=False)
    assert 0 < estimates["calibration_slope"].value < 0.2


def test_calibration_curve_recovers_quadratic_miscalibration():
    rng = np.random.default_rng(0)
    probabilities = rng.uniform(0.02, 0.98, 20_000)
    y = rng.random(len(probabilities)) < probabilities**2
    predicted, observed = fit_calibration_curve(probabilities, y, np.ones(len(y)))
    assert observed == pytest.approx(predicted**2, abs=0.02)
