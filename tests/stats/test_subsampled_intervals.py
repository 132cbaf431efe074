"""Estimates for very large tables."""

import pytest
from holdout_data import make_miscalibrated_probabilities, make_targets, to_binary_outputs

from foldwise.metrics.definitions import get_reported_metrics
from foldwise.stats.estimates import compute_estimates
from foldwise.stats.subsampled_intervals import estimate_fixed_model


def test_subsampled_estimates_have_exact_scores_and_approximate_jackknife_intervals():
    probabilities, y = make_miscalibrated_probabilities(120_000)
    arguments = (to_binary_outputs(probabilities), make_targets(y), list(get_reported_metrics(2).values()))
    full_estimates = compute_estimates(*arguments)
    for name, estimate in estimate_fixed_model(*arguments).items():
        expected = full_estimates[name]
        assert (estimate.value, estimate.baseline) == pytest.approx((expected.value, expected.baseline))
        # The jackknife of these metrics has only 20 blocks, so its own relative error is about 1/6.
        tolerance = 0.5 if name in ("average_precision", "ks", "lift") else 0.1
        assert estimate.high - estimate.low == pytest.approx(expected.high - expected.low, rel=tolerance)
