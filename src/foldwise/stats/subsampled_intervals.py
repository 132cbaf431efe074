"""Estimates for a fixed model on a very large table, where a full jackknife would cost more than the predictions."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foldwise.metrics.definitions import Metric
from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.metrics.predictions import PredictionsLike
from foldwise.metrics.sufficient_statistics import compute_pooled_statistics
from foldwise.stats.estimates import Estimate, Estimates, compute_estimates
from foldwise.utils.arrays import Array

MIN_SUBSAMPLE_ROWS = 50_000
MIN_ROWS_PER_CLASS = 2000  # With this many, the subsample estimates a standard error to within a few percent.
MIN_CLASS_PRIOR = 1e-12  # Used for regression or an absent class. It makes the subsample larger than any table.


def estimate_fixed_model(
    predictions: PredictionsLike, targets: HoldoutTargets, metrics: Sequence[Metric]
) -> dict[str, Estimate]:
    """Return the estimates of `compute_estimates` for a single split. Every score is computed on all rows.

    For many independent rows of equal weight, the intervals are computed on a subsample and rescaled to the full size.
    """
    min_prior = float(targets.class_priors.min()) if targets.class_count else 0.0
    sample_size = max(MIN_SUBSAMPLE_ROWS, math.ceil(MIN_ROWS_PER_CLASS / max(min_prior, MIN_CLASS_PRIOR)))
    if len(targets) < 2 * sample_size or targets.unit_count < len(targets) or np.ptp(targets.sample_weight):
        return compute_estimates(predictions, targets, metrics)

    sample_indices = np.random.default_rng(0).choice(len(targets), sample_size, replace=False)
    new_indices = np.arange(sample_size, dtype=np.int32)
    sample_targets = replace(targets.select_entries(sample_indices), row_indices=new_indices, unit_ids=new_indices)
    sample_estimates = compute_estimates(predictions[sample_indices], sample_targets, metrics)

    sums = compute_pooled_statistics(predictions[None], targets)[0]
    baseline_sums = _compute_baseline_statistics(targets)
    scale = math.sqrt(sample_size / len(targets))
    estimates = Estimates()
    for metric in metrics:
        sample_estimate = sample_estimates[metric.name]
        score = float(metric(sums, targets))
        bounds = score + (np.array([sample_estimate.low, sample_estimate.high]) - sample_estimate.value) * scale
        low, high = bounds.clip(metric.lower_bound, metric.upper_bound).tolist()
        baseline = float(metric(baseline_sums, targets))
        estimates[metric.name] = Estimate(
            score, low, high, baseline=baseline, error=sample_estimate.error * scale, folds=(score,)
        )
    return estimates


def _compute_baseline_statistics(targets: HoldoutTargets) -> Array:
    """Return the statistics of always predicting the class priors, from one weighted entry for each class."""
    class_indices = np.arange(targets.class_count, dtype=np.int32)
    class_targets = replace(
        targets,
        y_true=class_indices,
        sample_weight=targets.class_priors * len(targets),
        split_indices=np.zeros_like(class_indices),
        row_indices=class_indices,
        unit_ids=class_indices,
    )
    outputs = np.tile(targets.class_priors, (1, targets.class_count, 1))
    return np.asarray(compute_pooled_statistics(outputs, class_targets)[0])
