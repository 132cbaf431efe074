"""The rule that decides each row by its own expected profit, where the revenue or the cost is a column."""

from typing import NamedTuple

import numpy as np

from foldwise.dataset.cost_benefit import CostBenefit
from foldwise.evaluation.analysis import thresholding
from foldwise.evaluation.analysis.labeled_predictions import LabeledPredictions
from foldwise.evaluation.record import RunRecord
from foldwise.stats.intervals import Z_95
from foldwise.stats.operating_point import ThresholdSearch, get_total_profit
from foldwise.utils.arrays import Float64Array

EXPECTED_PROFIT_SOURCE = "expected_profit"  # The `source` of the rule's operating point.
# An amount that is 0 or missing in this much more of one class than of the other is recorded after the outcome.
MAX_ZERO_RATE_DIFFERENCE = 0.5
THRESHOLD_SIGNIFICANT_DIGITS = 3


class ExpectedProfitRule(NamedTuple):
    """The arguments with which a `Threshold` decides by expected profit."""

    fallback_threshold: float
    amounts: Float64Array  # The revenue and the cost of each table row, as [2, row]. NaN if missing.


def uses_expected_profit(record: RunRecord) -> bool:
    """Return whether the run decides each row by its expected profit, rather than by one threshold."""
    operating_point = record.analysis.operating_point
    return operating_point is not None and operating_point.source == EXPECTED_PROFIT_SOURCE


def compute_break_even_threshold(revenues: Float64Array, costs: Float64Array, weights: Float64Array) -> float:
    """Return the probability at which a row with the mean revenue and the mean cost breaks even, at most 1."""
    total_revenue = float(weights @ revenues)
    probability = float(np.clip(weights @ costs / total_revenue, 0, 1)) if total_revenue > 0 else 1.0
    return float(f"{probability:.{THRESHOLD_SIGNIFICANT_DIGITS}g}")


def build_expected_profit_rule(predictions: LabeledPredictions, cost_benefit: CostBenefit) -> ExpectedProfitRule | None:
    """Return the rule, or None if one threshold must decide instead.

    That is so if the amounts are constants, if they reveal the outcome, or if the scores are not usable as
    probabilities.
    """
    if not cost_benefit.row_amounts or not predictions.has_probabilities or _reveals_outcome(predictions, cost_benefit):
        return None
    table_rows = np.arange(len(next(iter(cost_benefit.row_amounts.values()))))
    amounts = np.stack([cost_benefit.get_amounts(name, table_rows) for name in ("revenue", "cost")])
    for missing_mask in cost_benefit.missing_masks.values():
        amounts[:, missing_mask] = np.nan
    revenues, costs = amounts[:, predictions.targets.row_indices]
    is_known = ~np.isnan(revenues)
    weights = predictions.pooled_targets.sample_weight
    threshold = compute_break_even_threshold(revenues[is_known], costs[is_known], weights[is_known])
    rule = ExpectedProfitRule(threshold, amounts)
    return None if _is_single_threshold_better(predictions, cost_benefit, rule) else rule


def _reveals_outcome(predictions: LabeledPredictions, cost_benefit: CostBenefit) -> bool:
    """Return whether an amount is recorded for only one class, as is the value of an order that was placed."""
    is_positive = predictions.positive_mask
    if is_positive.all() or not is_positive.any():
        return False
    zero_masks = [amounts[predictions.targets.row_indices] == 0 for amounts in cost_benefit.row_amounts.values()]
    return any(
        abs(is_zero[is_positive].mean() - is_zero[~is_positive].mean()) > MAX_ZERO_RATE_DIFFERENCE
        for is_zero in zero_masks
    )


def _is_single_threshold_better(
    predictions: LabeledPredictions, cost_benefit: CostBenefit, rule: ExpectedProfitRule
) -> bool:
    """Return whether a tuned threshold earns significantly more than `rule`, as with miscalibrated probabilities."""
    threshold = thresholding.find_max_profit_threshold(predictions, cost_benefit)
    margins = thresholding.compute_profit_margins(predictions, cost_benefit)
    assert margins is not None
    targets = predictions.pooled_targets
    by_threshold = predictions.scores >= (np.inf if threshold is None else threshold)
    by_rule = thresholding.apply_threshold(predictions, *rule).predicted_positive_mask
    entry_gains = targets.sample_weight * margins * (by_threshold.astype(np.float64) - by_rule)
    unit_gains = np.bincount(targets.unit_indices, entry_gains)
    excess_gain = unit_gains.sum() - Z_95 * unit_gains.std() * np.sqrt(len(unit_gains))
    if threshold is None or excess_gain <= 0:
        return False
    search = ThresholdSearch(predictions.scores, targets, margins, get_total_profit)
    return bool(excess_gain > search.compute_optimism().profit)
