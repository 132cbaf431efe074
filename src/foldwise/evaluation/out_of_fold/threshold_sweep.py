"""The positive class's confusion counts against all other classes, and the profit, over a range of thresholds."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from foldwise.evaluation.analysis.expected_profit import uses_expected_profit
from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions
from foldwise.metrics.curves import Cutoff, make_quantile_fractions
from foldwise.utils.arrays import Float64Array

UNIFORM_THRESHOLD_COUNT = 100  # Approximate, since the thresholds are round numbers.
QUANTILE_THRESHOLD_COUNT = 50


class Proportion(NamedTuple):
    """A rate as its two weighted counts."""

    numerator: float
    denominator: float


@dataclass(frozen=True)
class ThresholdOutcome:
    """The decisions at one threshold, as weighted counts."""

    threshold: float
    true_positives: float
    predicted_positives: float
    positives: float
    total: float
    profit: float | None
    rule: Literal["threshold", "model", "expected_profit"] = "threshold"  # `threshold` only approximates the others.
    is_profit_estimate: bool = False  # Whether `profit` is the reported estimate, rather than an uncorrected count.

    @property
    def confusion_matrix(self) -> list[list[float]]:
        """The count of each [true class][predicted class], with the positive class first."""
        false_negatives = self.positives - self.true_positives
        false_positives = self.predicted_positives - self.true_positives
        true_negatives = self.total - self.positives - false_positives
        return [[self.true_positives, false_negatives], [false_positives, true_negatives]]

    def compute_rates(self) -> dict[str, Proportion]:
        """Return the predicted positive rate, sensitivity, specificity, and both predictive values."""
        true_negatives = self.confusion_matrix[1][1]
        return {
            "predicted_positive": Proportion(self.predicted_positives, self.total),
            "sensitivity": Proportion(self.true_positives, self.positives),
            "specificity": Proportion(true_negatives, self.total - self.positives),
            "ppv": Proportion(self.true_positives, self.predicted_positives),
            "npv": Proportion(true_negatives, self.total - self.predicted_positives),
        }


@dataclass(frozen=True)
class ThresholdSweep:
    """The outcomes at many thresholds in ascending order, and that of the model's own decisions."""

    outcomes: list[ThresholdOutcome]
    model_outcome: ThresholdOutcome


def compute_threshold_sweep(oof: OutOfFoldPredictions, cutoff: Cutoff | None) -> ThresholdSweep:
    """Return the outcomes at thresholds that cover the scores, including that of the recommended `cutoff`."""
    operating_point = oof.record.analysis.operating_point
    run_threshold = None if operating_point is None else operating_point.threshold
    best_threshold = None if cutoff is None else cutoff.threshold
    required_thresholds = [threshold for threshold in (run_threshold, best_threshold) if threshold is not None]
    thresholds = _choose_thresholds(oof, required_thresholds)
    outcomes = _compute_outcomes(oof, thresholds)
    if not uses_expected_profit(oof.record):
        estimated_profits = {} if cutoff is None else {best_threshold: cutoff.profit}
        if operating_point is not None and operating_point.profit is not None:
            estimated_profits[run_threshold] = operating_point.profit
        outcomes = [
            replace(outcome, profit=estimated_profits[outcome.threshold], is_profit_estimate=True)
            if outcome.threshold in estimated_profits
            else outcome
            for outcome in outcomes
        ]
    if oof.has_y_pred:
        return ThresholdSweep(outcomes, _compute_model_outcome(oof, outcomes, run_threshold))
    default_threshold = best_threshold
    if default_threshold is None:  # External ranking scores have no decisions, so the median score stands in.
        default_threshold = oof.positive_ranking.compute_quantile_table(np.array([0.5]))["threshold"][0]
    return ThresholdSweep(outcomes, outcomes[int(np.abs(thresholds - default_threshold).argmin())])


def _choose_thresholds(oof: OutOfFoldPredictions, required_thresholds: list[float]) -> Float64Array:
    """Return round numbers that cover the scores, with more of them where the scores are dense."""
    ranking = oof.positive_ranking
    low = 0.0 if oof.has_probabilities else float(ranking.thresholds[-1])
    high = float(ranking.thresholds[0])
    if oof.has_probabilities and not 0 < high <= 0.5:
        high = 1.0
    decimal_count = -math.floor(math.log10((high - low or 1) / UNIFORM_THRESHOLD_COUNT) + 0.5)
    scale = 10.0**decimal_count
    uniform = np.arange(math.floor(low * scale), math.ceil(high * scale) + 1) / scale
    quantiles = ranking.compute_quantile_table(make_quantile_fractions(QUANTILE_THRESHOLD_COUNT))["threshold"]
    thresholds = np.concatenate([uniform.round(decimal_count), quantiles.round(decimal_count + 1), required_thresholds])
    return np.asarray(np.unique(thresholds) + 0.0)  # Adding zero turns -0.0 into 0.0.


def _compute_outcomes(oof: OutOfFoldPredictions, thresholds: Float64Array) -> list[ThresholdOutcome]:
    ranking = oof.positive_ranking
    totals = ranking.get_totals_above(thresholds)
    profits = (totals["revenue"] - totals["cost"]).tolist() if oof.cost_benefit else [None] * len(thresholds)
    columns = zip(thresholds.tolist(), totals["hits"].tolist(), totals["rows"].tolist(), profits, strict=True)
    return [
        ThresholdOutcome(threshold, true_positives, predicted, ranking.positive_weight, ranking.total_weight, profit)
        for threshold, true_positives, predicted, profit in columns
    ]


def _compute_model_outcome(
    oof: OutOfFoldPredictions, outcomes: list[ThresholdOutcome], threshold: float | None
) -> ThresholdOutcome:
    """Return the outcome of the stored decisions, which need not be those of any threshold."""
    selected_weights = oof.pooled_weight * (oof.y_pred == oof.positive_index)
    predicted_positives = float(selected_weights.sum())
    profit = None
    operating_point = oof.record.analysis.operating_point
    if operating_point is not None and operating_point.profit is not None:
        profit = operating_point.profit
    elif oof.cost_benefit:
        profit = float((selected_weights * oof.compute_profits(oof.positive_index)).sum())
    model_outcome = replace(
        min(outcomes, key=lambda outcome: abs(outcome.predicted_positives - predicted_positives)),
        true_positives=float(selected_weights[oof.is_positive].sum()),
        predicted_positives=predicted_positives,
        profit=profit,
        is_profit_estimate=True,
    )
    if threshold is None:
        return replace(model_outcome, rule="model")
    if uses_expected_profit(oof.record):
        return replace(model_outcome, rule="expected_profit")
    return replace(model_outcome, threshold=threshold)
