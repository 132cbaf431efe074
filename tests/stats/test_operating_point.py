"""Rates at a threshold, and the bias correction for selecting it."""

import numpy as np
import pytest
from holdout_data import make_miscalibrated_probabilities, make_targets
from statsmodels.stats.proportion import proportion_confint

from foldwise.metrics.curves import Ranking
from foldwise.stats.operating_point import ThresholdOptimism, ThresholdSearch, estimate_rates, get_total_profit

PROBABILITIES, Y_TRUE = make_miscalibrated_probabilities(300)
Y_PRED = PROBABILITIES >= 0.3


def test_rates_match_statsmodels_wilson_intervals():
    rates = estimate_rates(Y_PRED, make_targets(Y_TRUE), ThresholdOptimism(), is_trained=False)
    for rate, denominator_mask in zip(rates, (Y_TRUE, ~Y_TRUE, Y_PRED, ~Y_PRED), strict=True):
        is_correct = (Y_TRUE == Y_PRED)[denominator_mask]
        expected = (is_correct.mean(), *proportion_confint(is_correct.sum(), len(is_correct), method="wilson"))
        assert (rate.value, rate.low, rate.high) == pytest.approx(expected, abs=1e-6)


def test_rate_interval_is_unchanged_by_duplicates_within_groups():
    expected, *_ = estimate_rates(Y_PRED, make_targets(Y_TRUE), ThresholdOptimism(), is_trained=False)
    duplicated_targets = make_targets(Y_TRUE.repeat(3), unit_ids=np.arange(300).repeat(3))
    sensitivity, *_ = estimate_rates(Y_PRED.repeat(3), duplicated_targets, ThresholdOptimism(), is_trained=False)
    assert sensitivity.low == pytest.approx(expected.low)


def test_corrected_profit_is_near_zero_for_random_scores():
    apparent_profits = []
    corrected_profits = []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        scores = rng.random(200)
        y = rng.random(200) < 0.5
        ranking = Ranking.from_scores(scores, y, np.ones(200), revenue=2.0 * y, cost=np.ones(200))
        profit = ranking.find_best_cutoff().profit
        optimism = ThresholdSearch(scores, make_targets(y), 2.0 * y - 1, get_total_profit).compute_optimism()
        apparent_profits.append(profit)
        corrected_profits.append(profit - optimism.profit)
    assert np.mean(apparent_profits) > 7
    assert abs(np.mean(corrected_profits)) < 2
