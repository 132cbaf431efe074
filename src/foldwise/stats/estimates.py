"""Estimates of generalization performance: scores corrected for selection bias, with confidence intervals."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from foldwise.engine.metric_sums import WEIGHT_SUM
from foldwise.metrics.definitions import METRIC_ALIASES, Metric
from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.metrics.predictions import Predictions, PredictionsLike, as_predictions
from foldwise.metrics.split_statistics import SplitStatistics
from foldwise.metrics.sufficient_statistics import (
    CustomMetricFunction,
    compute_pooled_statistics,
    compute_sufficient_statistics,
)
from foldwise.stats.intervals import compute_confidence_interval, compute_prediction_interval
from foldwise.stats.jackknife import Jackknife
from foldwise.stats.selection_bias import (
    AdaptiveSearchCorrection,
    BiasCorrection,
    BootstrapBiasCorrection,
    compute_stratification_correction,
)
from foldwise.utils.arrays import Float64Array, Int32Array


@dataclass(frozen=True)
class Estimate:
    """An estimate of a metric on unseen rows. An undefined value is NaN.

    Attributes
    ----------
    value : float
        The score, corrected for selection bias.
    low, high : float
        The bounds of its approximate 95% confidence interval.
    baseline : float
        The score of always predicting the class priors or the mean. With time-ordered splits, these are computed
        from earlier rows only.
    error : float
        The standard error that is due to sampling the held-out rows alone.
    folds : tuple of float
        The selected model's uncorrected score on each fold.

    Examples
    --------
    >>> import foldwise as fw
    >>> from sklearn.datasets import load_iris
    >>> estimate = fw.evaluate(*load_iris(return_X_y=True), model="linear").estimate["accuracy"]
    >>> estimate.baseline < estimate.low < estimate.value < estimate.high
    True
    """

    value: float
    low: float
    high: float
    baseline: float
    error: float = field(repr=False)
    folds: tuple[float, ...] = field(repr=False)


class Estimates(dict[str, Estimate]):
    """Estimates by metric name. scikit-learn's scorer names are accepted too, but a loss is not negated."""

    def __missing__(self, name: str) -> Estimate:
        if METRIC_ALIASES.get(name) not in self:
            raise KeyError(f"{name!r}. The metrics are {', '.join(self)}.")
        return self[METRIC_ALIASES[name]]


@dataclass(frozen=True)
class TemporalBaseline:
    """Each entry's baseline prediction and period, for time-ordered splits."""

    baseline_predictions: Float64Array  # [entry, output]: the class priors or the mean of its split's training rows
    period_indices: Int32Array  # numbered from 0


def compute_estimates(
    predictions: PredictionsLike,
    targets: HoldoutTargets,
    metrics: Iterable[Metric],
    custom_function: CustomMetricFunction | None = None,
    bootstrap_correction: BootstrapBiasCorrection | None = None,
    training_variance: float | None = None,
    temporal_baseline: TemporalBaseline | None = None,
    adaptive_search_correction: AdaptiveSearchCorrection | None = None,
) -> dict[str, Estimate]:
    """Estimate each metric from one model's out-of-fold predictions.

    Pass `bootstrap_correction` if the same rows selected the model, and `adaptive_search_correction` if they also
    guided the sampler. `training_variance` is the variance of the log loss or squared error between fits: 0 if it is
    unknown, and None if no model was trained. With `temporal_baseline`, the interval is for the next period.
    """
    predictions = as_predictions(predictions)
    statistics = SplitStatistics.from_predictions(predictions[None], targets, custom_function)
    next_period = None
    if temporal_baseline:
        baseline_outputs = temporal_baseline.baseline_predictions[None]
        baseline_sums = SplitStatistics.from_predictions(baseline_outputs, targets, custom_function).overall[0]
        next_period = _NextPeriodInterval.from_predictions(
            predictions, statistics.targets, temporal_baseline.period_indices, custom_function
        )
    else:
        baseline_sums = _compute_baseline_statistics(statistics.targets, custom_function)

    targets = statistics.targets
    corrections: list[BiasCorrection | None] = []
    if bootstrap_correction:
        stratification_correction = compute_stratification_correction(predictions, targets)
        corrections = [bootstrap_correction, stratification_correction, adaptive_search_correction]

    jackknife = Jackknife(predictions, targets, custom_function)
    do_folds_train_each_other = targets.split_count > 1 and temporal_baseline is None
    estimates = Estimates()
    for metric in metrics:
        uncorrected_score = float(metric(statistics.overall[0], targets))
        score = _apply_corrections(uncorrected_score, corrections, metric, targets)
        fold_scores = metric(statistics.by_split[0], targets)
        baseline = float(metric(baseline_sums, targets))
        no_skill_score = baseline if do_folds_train_each_other else None
        low, high = compute_confidence_interval(
            jackknife, metric, score, uncorrected_score, fold_scores, training_variance, no_skill_score
        )
        if next_period:
            next_low, next_high = next_period.compute_bounds(metric, score, uncorrected_score)
            low, high = min(low, next_low), max(high, next_high)
        estimates[metric.name] = Estimate(
            value=score,
            low=float(low),
            high=float(high),
            baseline=baseline,
            error=math.sqrt(jackknife.estimate_variance(metric).variance),
            folds=tuple(fold_scores.tolist()),
        )
    return estimates


def _apply_corrections(
    score: float, corrections: Iterable[BiasCorrection | None], metric: Metric, targets: HoldoutTargets
) -> float:
    optimism = sum(correction.compute_optimism(metric, targets) for correction in corrections if correction)
    if metric.sign * optimism < 0:  # Noise in the corrections must not improve the score.
        optimism = 0.0
    return float(np.clip(score - optimism, metric.lower_bound, metric.upper_bound))


def _compute_baseline_statistics(targets: HoldoutTargets, custom_function: CustomMetricFunction | None) -> Float64Array:
    outputs = np.broadcast_to(targets.baseline_prediction, (1, len(targets), len(targets.baseline_prediction)))
    return np.asarray(compute_pooled_statistics(outputs, targets, custom_function)[0])


@dataclass(frozen=True)
class _NextPeriodInterval:
    """One model's statistics [period, sum], which give a prediction interval for the next period's score."""

    targets: HoldoutTargets
    period_sums: Float64Array
    debiased_period_sums: Float64Array | None  # for regression: with each period's mean error subtracted

    @classmethod
    def from_predictions(
        cls,
        predictions: Predictions,
        targets: HoldoutTargets,
        period_indices: Int32Array,
        custom_function: CustomMetricFunction | None,
    ) -> Self:
        period_sums = compute_sufficient_statistics(predictions[None], targets, period_indices, custom_function)[0]
        if targets.class_count:
            return cls(targets, period_sums, None)
        weighted_errors = targets.sample_weight * (predictions.outputs[:, 0] - targets.y_true)
        period_biases = np.bincount(period_indices, weighted_errors) / period_sums[:, WEIGHT_SUM]
        debiased = replace(predictions, outputs=predictions.outputs - period_biases[period_indices, None])
        debiased_sums = compute_sufficient_statistics(debiased[None], targets, period_indices, custom_function)[0]
        return cls(targets, period_sums, debiased_sums)

    def compute_bounds(self, metric: Metric, score: float, uncorrected_score: float) -> tuple[float, float]:
        period_scores = metric(self.period_sums, self.targets)
        period_weights = self.period_sums[:, WEIGHT_SUM]
        low, high = compute_prediction_interval(metric, period_scores, period_weights, score, uncorrected_score)
        if self.debiased_period_sums is None:
            return low, high
        # Drift in the target's level can only add error, so the debiased scores limit the optimistic bound.
        signed_scores = metric.sign * np.append(metric(self.debiased_period_sums, self.targets), score)
        if np.isnan(signed_scores).any():
            return low, high
        # The end of their range is estimated as their maximum plus the mean spacing of their better half.
        mean_spacing = (signed_scores.max() - np.median(signed_scores)) / (len(signed_scores) / 2)
        best_score = metric.sign * float(signed_scores.max() + mean_spacing)
        if metric.sign > 0:
            return low, min(high, best_score)
        return max(low, best_score), high
