"""Paired comparisons of two models, by Nadeau and Bengio's corrected t-test.

The paired samples are fold scores, or jackknife pseudo-values for two sets of predictions of the same rows. The t
distribution is also interpreted as a posterior, which gives the probability that either model is better.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy

from foldwise.metrics.definitions import Metric
from foldwise.metrics.holdout_targets import MIN_DENOMINATOR, HoldoutTargets
from foldwise.metrics.split_statistics import SplitStatistics
from foldwise.metrics.sufficient_statistics import compute_leave_block_out_statistics
from foldwise.stats.intervals import TRAINING_OVERLAP_FACTOR, UPPER_QUANTILE
from foldwise.stats.jackknife import MAX_JACKKNIFE_BLOCKS
from foldwise.utils.arrays import Float64Array

# The default equivalence margin: absolute for a metric whose maximum is 1, and otherwise relative to the smaller score.
EQUIVALENCE_MARGIN_FRACTION = 0.01


@dataclass(frozen=True)
class Comparison:
    """The first model's score minus the second's. `better`, `equivalent` and `worse` are probabilities with sum 1."""

    difference: float
    low: float
    high: float
    t: float
    p_value: float  # two-sided
    better: float
    equivalent: float
    worse: float
    margin: float  # the half-width of the region of practical equivalence


def compute_corrected_t_test(
    differences: Float64Array, test_train_ratio: float, sign: int, margin: float, correction: float = 0.0
) -> Comparison | None:
    """Test the per-fold score `differences`, or return None if fewer than two are defined.

    `correction` is added to their mean. It is only approximate, so its magnitude is also added to the standard error.
    """
    differences = differences[~np.isnan(differences)]
    fold_count = len(differences)
    if fold_count < 2:
        return None
    degrees_of_freedom = fold_count - 1
    mean = float(differences.mean()) + correction
    # Training sets overlap, so the variance between folds alone underestimates the standard error.
    sampling_error = float(differences.std(ddof=1)) * math.sqrt(1 / fold_count + test_train_ratio)
    standard_error = math.hypot(sampling_error, correction)
    scale = standard_error or MIN_DENOMINATOR
    half_width = float(scipy.special.stdtrit(degrees_of_freedom, UPPER_QUANTILE)) * standard_error
    better = float(scipy.special.stdtr(degrees_of_freedom, (sign * mean - margin) / scale))
    worse = float(scipy.special.stdtr(degrees_of_freedom, (-sign * mean - margin) / scale))
    return Comparison(
        difference=mean,
        low=mean - half_width,
        high=mean + half_width,
        t=mean / scale,
        p_value=2 * float(scipy.special.stdtr(degrees_of_freedom, -abs(mean) / scale)),
        better=better,
        equivalent=max(0.0, 1 - better - worse),
        worse=worse,
        margin=margin,
    )


def compute_default_margin(metric: Metric, scores: Float64Array) -> float:
    """Return the largest difference between two `scores` that counts as equivalent."""
    return EQUIVALENCE_MARGIN_FRACTION * (1 if metric.upper_bound == 1 else float(np.abs(scores).min()))


def iter_paired_comparisons(
    outputs: Float64Array,
    targets: HoldoutTargets,
    metrics: Iterable[Metric],
    corrections: dict[str, float],
    margins: dict[str, float],
    is_trained: bool,
) -> Iterator[tuple[str, Comparison]]:
    """Compare the two models of `outputs` [model, entry, output] by a jackknife, and yield each metric's result.

    For AUC this is DeLong's test. `corrections` are added to the first model's scores, and `margins` override the
    default margins.
    """
    statistics = SplitStatistics.from_predictions(outputs, targets)
    block_indices = targets.assign_blocks(MAX_JACKKNIFE_BLOCKS, stratified=False)
    leave_out_sums = np.stack(
        [
            compute_leave_block_out_statistics(model_outputs, statistics.targets, block_indices)
            for model_outputs in outputs
        ]
    )
    for metric in metrics:
        scores = metric(statistics.overall, statistics.targets)
        first_scores, second_scores = metric(leave_out_sums, statistics.targets)
        differences = first_scores - second_scores
        differences = differences[np.isfinite(differences)]
        block_count = len(differences)
        if block_count < 2 or np.isnan(scores).any():
            continue
        pseudo_values = scores[0] - scores[1] + (block_count - 1) * (differences.mean() - differences)
        # This ratio multiplies the standard error by TRAINING_OVERLAP_FACTOR.
        overlap_ratio = (TRAINING_OVERLAP_FACTOR**2 - 1) / block_count if is_trained else 0
        margin = margins.get(metric.name, compute_default_margin(metric, scores))
        correction = corrections.get(metric.name, 0)
        if comparison := compute_corrected_t_test(pseudo_values, overlap_ratio, metric.sign, margin, correction):
            yield metric.name, comparison
