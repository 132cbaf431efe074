"""The recommended decision rule for a revenue and a cost, with the profit to expect from it on new rows."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from foldwise.evaluation.analysis.expected_profit import (
    EXPECTED_PROFIT_SOURCE,
    compute_break_even_threshold,
    uses_expected_profit,
)
from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions
from foldwise.metrics.curves import Cutoff
from foldwise.utils.arrays import BoolArray

NO_SELECTION = Cutoff(threshold=None, share=0.0, rows=0.0, hits=0.0, profit=0.0, roi=math.nan)


@dataclass(frozen=True)
class ProfitEstimate:
    """A decision rule and its outcome. `cutoff.profit` is corrected if these rows selected the threshold."""

    cutoff: Cutoff
    # "model": the run's own decisions. "search": the best threshold on these rows. "break_even": cost over revenue.
    origin: Literal["model", "search", "break_even"]


def estimate_profit(oof: OutOfFoldPredictions, class_index: int) -> ProfitEstimate:
    """Return the rule to recommend if the class `class_index` earns the revenue. A test set never selects it."""
    if _is_model_recommended(oof, class_index):
        cutoff = _evaluate_selection(oof, class_index, oof.y_pred == class_index, oof.record.threshold)
        operating_point = oof.record.analysis.operating_point
        if operating_point is not None and operating_point.profit is not None and class_index == oof.positive_index:
            cutoff = _replace_profit(oof, cutoff, oof.y_pred == class_index, operating_point.profit)
        return ProfitEstimate(cutoff, "model")
    scores = oof.get_scores(class_index)
    if oof.is_test_set:
        threshold = compute_break_even_threshold(oof.get_amounts("revenue"), oof.get_amounts("cost"), oof.pooled_weight)
        cutoff = (
            _evaluate_selection(oof, class_index, scores >= threshold, threshold) if threshold < 1 else NO_SELECTION
        )
        return ProfitEstimate(cutoff, "break_even")
    cutoff = oof.get_ranking(class_index).find_best_cutoff()
    if cutoff.threshold is not None:
        corrected_profit = cutoff.profit - oof.compute_threshold_optimism(class_index).profit
        cutoff = _replace_profit(oof, cutoff, scores >= cutoff.threshold, corrected_profit)
    return ProfitEstimate(cutoff, "search")


def _is_model_recommended(oof: OutOfFoldPredictions, class_index: int) -> bool:
    """Return whether the run's decisions were made for these amounts, or no other rule can be derived."""
    if oof.is_test_set and not oof.has_probabilities:
        return True
    operating_point = oof.record.analysis.operating_point
    if operating_point is None or oof.classes[class_index] != oof.record.data.pos_label:
        return False
    if uses_expected_profit(oof.record) and oof.overrides:
        return any(isinstance(spec, str) for spec in oof.cost_benefit.values())
    return not oof.overrides and operating_point.source in ("profit", "run", EXPECTED_PROFIT_SOURCE)


def _evaluate_selection(
    oof: OutOfFoldPredictions, class_index: int, is_selected: BoolArray, threshold: float | None
) -> Cutoff:
    """Return the weighted counts and the profit of acting on the rows in `is_selected`."""
    weights = oof.pooled_weight * is_selected
    cutoff = Cutoff(
        threshold,
        share=float(weights.sum() / oof.pooled_weight.sum()),
        rows=float(weights.sum()),
        hits=float(weights @ (oof.y_true == class_index)),
        profit=math.nan,
        roi=math.nan,
    )
    return _replace_profit(oof, cutoff, is_selected, float(weights @ oof.compute_profits(class_index)))


def _replace_profit(oof: OutOfFoldPredictions, cutoff: Cutoff, is_selected: BoolArray, profit: float) -> Cutoff:
    """Return `cutoff` with `profit`, and with the return on investment that it implies."""
    total_cost = float(np.dot(oof.pooled_weight * is_selected, oof.get_amounts("cost")))
    return replace(cutoff, profit=profit, roi=profit / total_cost if total_cost else math.nan)
