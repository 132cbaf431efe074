"""Statistics of the folds: their rows, their targets, their training scores, and the spread of their scores."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from foldwise.diagnostics.findings import MAX_NEGLIGIBLE_RELATIVE_SPREAD, compute_fold_spread_p_value
from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions
from foldwise.evaluation.validation.degradation import get_skill_metric_name
from foldwise.metrics.definitions import METRICS
from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.metrics.sufficient_statistics import compute_sufficient_statistics
from foldwise.utils.arrays import Array, Float64Array

MIN_FOLD_SIZE_FOR_SPREAD_TEST = 30
SPREAD_SIGNIFICANCE_LEVEL = 0.01

type StabilityStatus = Literal[
    "single_fold", "unscorable", "unstable", "negligible_spread", "small_folds", "untestable", "excess_spread", "stable"
]


@dataclass(frozen=True)
class FoldStability:
    """How much the folds' scores differ, and whether sampling variation explains it."""

    status: StabilityStatus
    metric_name: str
    scores: Float64Array  # Of the folds on which the metric is defined.
    mean_fold_size: float


def assess_fold_stability(oof: OutOfFoldPredictions) -> FoldStability:
    """Classify the spread of the fold scores of the run's main skill metric."""
    record = oof.record
    metric_name = get_skill_metric_name(record)
    estimate = record.scores.estimates[metric_name]
    scores = np.array(estimate.folds)[np.isfinite(estimate.folds)]
    mean_fold_size = len(oof.frame) / oof.fold_count
    finding_codes = {finding.code for finding in record.findings}

    def get_status() -> StabilityStatus:
        if oof.fold_count == 1:
            return "single_fold"
        if not oof.has_fold_curves or len(scores) < 2:
            return "unscorable"
        if "unstable_folds" in finding_codes:
            return "unstable"
        if np.ptp(scores) <= MAX_NEGLIGIBLE_RELATIVE_SPREAD * estimate.value:
            return "negligible_spread"
        if mean_fold_size < MIN_FOLD_SIZE_FOR_SPREAD_TEST:
            return "small_folds"
        p_value = compute_fold_spread_p_value(estimate, record.scored_row_count / mean_fold_size)
        if math.isnan(p_value) or "pooled_ranking" in finding_codes:
            return "untestable"
        return "excess_spread" if p_value < SPREAD_SIGNIFICANCE_LEVEL else "stable"

    return FoldStability(get_status(), metric_name, scores, mean_fold_size)


def compute_fold_scores(oof: OutOfFoldPredictions, metric_name: str) -> list[float]:
    """Score each fold of predictions that have no stored estimate, such as those of the training rows."""
    outputs = oof.get_outputs()
    scores = []
    for entries in oof.get_fold_entries().values():
        split_indices = np.zeros(len(entries), np.int32)
        row_indices = np.arange(len(entries), dtype=np.int32)
        targets = HoldoutTargets(
            y_true=oof.y_true[entries],
            sample_weight=oof.sample_weight[entries],
            split_indices=split_indices,
            row_indices=row_indices,
            unit_ids=row_indices,
            class_count=len(oof.classes),
            positive_class_index=0 if oof.record.data.pos_label is None else oof.positive_index,
        )
        statistics = compute_sufficient_statistics(outputs[entries][None], targets, split_indices)[0, 0]
        scores.append(float(METRICS[metric_name](statistics, targets)))
    return scores


def count_fold_classes(oof: OutOfFoldPredictions, max_folds: int | None = None) -> Array:
    """Return the number of entries of each [fold, class]."""
    fold_entries = oof.get_fold_entries(max_folds).values()
    return np.array([np.bincount(oof.y_true[entries], minlength=len(oof.classes)) for entries in fold_entries])


def compute_fold_quartiles(oof: OutOfFoldPredictions, max_folds: int | None = None) -> Float64Array:
    """Return the three quartiles of a regression target, as [quartile, fold]."""
    fold_entries = oof.get_fold_entries(max_folds).values()
    return np.array([np.quantile(oof.y_true[entries], (0.25, 0.5, 0.75)) for entries in fold_entries]).T


class FoldEventCount(NamedTuple):
    """The size of a fold, and its number of positive rows."""

    fold_name: str
    row_count: int
    event_count: int


def count_fold_events(oof: OutOfFoldPredictions) -> list[FoldEventCount]:
    """Return the counts of each fold. Empty if the folds are too small for curves."""
    if not oof.has_fold_curves:
        return []
    is_positive = oof.is_positive
    return [
        FoldEventCount(name, len(entries), int(np.count_nonzero(is_positive[entries])))
        for name, entries in oof.get_fold_entries().items()
    ]
