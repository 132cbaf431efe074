"""Gains, ROC and profit curves."""

import numpy as np
import pytest
from sklearn.metrics import roc_curve

from foldwise.metrics.curves import Ranking, make_quantile_fractions

ROW_COUNT = 1470
RNG = np.random.default_rng(0)
SCORES = RNG.integers(0, 6, ROW_COUNT) / 7
IS_POSITIVE = RNG.random(ROW_COUNT) < SCORES
WEIGHTS = RNG.integers(1, 4, ROW_COUNT).astype(float)
DECILES = make_quantile_fractions(10)


def test_gains_are_diagonal_for_constant_scores_with_positives_first():
    table = Ranking.from_scores(np.ones(50), np.arange(50) < 10, np.ones(50)).compute_quantile_table(DECILES)
    assert table["gain"] == pytest.approx(DECILES)
    assert table["lift"] == pytest.approx(1)


def test_lift_with_weights_equals_lift_with_shuffled_duplicate_rows():
    row_indices = np.random.default_rng(1).permutation(np.repeat(np.arange(ROW_COUNT), WEIGHTS.astype(int)))
    duplicated = Ranking.from_scores(SCORES[row_indices], IS_POSITIVE[row_indices], np.ones(len(row_indices)))
    weighted = Ranking.from_scores(SCORES, IS_POSITIVE, WEIGHTS)
    expected_lift = duplicated.compute_quantile_table(DECILES, cumulative=False)["lift"]
    assert weighted.compute_quantile_table(DECILES, cumulative=False)["lift"] == pytest.approx(expected_lift)


def test_roc_curve_matches_sklearn_with_ties_and_weights():
    expected_fpr, expected_tpr, _ = roc_curve(IS_POSITIVE, SCORES, sample_weight=WEIGHTS, drop_intermediate=False)
    points = Ranking.from_scores(SCORES, IS_POSITIVE, WEIGHTS).compute_curve_points()
    assert points["false_positive_rate"] == pytest.approx(expected_fpr)
    assert points["true_positive_rate"] == pytest.approx(expected_tpr)


def test_best_cutoff_maximizes_profit_over_all_thresholds():
    ranking = Ranking.from_scores(
        SCORES, IS_POSITIVE, WEIGHTS, revenue=10.0 * IS_POSITIVE, cost=np.full(ROW_COUNT, 4.0)
    )
    cutoff = ranking.find_best_cutoff()
    row_profits = WEIGHTS * (10 * IS_POSITIVE - 4)
    max_profit = max(row_profits[threshold <= SCORES].sum() for threshold in np.unique(SCORES))
    assert cutoff.profit == pytest.approx(max_profit)
    assert cutoff.profit == pytest.approx(row_profits[cutoff.threshold <= SCORES].sum())
