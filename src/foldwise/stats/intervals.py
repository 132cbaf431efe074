"""Approximate 95% intervals.

A confidence interval starts from the jackknife variance, inflates it for the variance of training, and follows the
metric's range: it is a Jeffreys interval for a bounded metric, and log-normal for an unbounded one.
"""

import math

import numpy as np
import scipy

from foldwise.metrics.definitions import Metric, find_metric
from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.stats.jackknife import Jackknife
from foldwise.utils.arrays import Float64Array

# The next three constants were calibrated on the simulations of `benchmarks/calibration.py --design`.
# Multiplies the standard error. Held-out rows are not independent, as each trains the models that score the others.
TRAINING_OVERLAP_FACTOR = 1.15
# Multiplies the variance of the training loss between fits, which underestimates that of a score on new rows.
TRAINING_VARIANCE_FACTOR = 2.0
# Multiplies a trained model's effective sample size for metrics that depend on the minority classes. A hard case
# that is absent from the sample is absent from the training rows too.
EFFECTIVE_CASE_FRACTION = 0.5

# Without a signal, a cross-validated score is a degenerate U-statistic: two rows of different folds contribute the
# same term twice, once for each as the test row. Its variance is then twice the jackknife's.
NO_SKILL_VARIANCE_FACTOR = 2.0
# The true skill, in standard errors, that halves this excess. It is sqrt(d / 2) for a linear model of d features,
# and this value is for 16.
HALF_EXCESS_STANDARD_ERRORS = 2 * 2**0.5

MIN_ERRORS_FOR_NORMAL_APPROXIMATION = 5  # The textbook minimum count for approximating a proportion as normal.
UPPER_QUANTILE = 0.975
Z_95 = 1.959964
MAX_BERNOULLI_VARIANCE = 0.25
MAX_LOG_HALF_WIDTH = 50
MAX_EXPONENT = 700  # `exp` overflows float64 above 709.


def compute_confidence_interval(
    jackknife: Jackknife,
    metric: Metric,
    score: float,
    uncorrected_score: float,
    fold_scores: Float64Array,
    training_variance: float | None,
    no_skill_score: float | None = None,
) -> tuple[float, float]:
    """Return the interval around `score`, which is `uncorrected_score` corrected for selection bias.

    `training_variance` is None if no model was trained. The final model is fitted on more rows than any fold's model,
    so the optimistic bound is computed around `uncorrected_score`. Pass `no_skill_score`, the score of a constant
    prediction, if the folds train each other's models.
    """
    targets = jackknife.targets
    sampling = jackknife.estimate_variance(metric)
    if math.isnan(score + sampling.variance):
        return math.nan, math.nan
    is_trained = training_variance is not None
    student_factor = (float(scipy.special.stdtrit(sampling.degrees_of_freedom, UPPER_QUANTILE)) / Z_95) ** 2

    training_ratio = _compute_training_variance_ratio(jackknife, metric, training_variance or 0)
    training_ratio *= TRAINING_VARIANCE_FACTOR
    fold_scores = fold_scores[~np.isnan(fold_scores)]
    if sampling.variance and len(fold_scores) > 1:
        # Training variance that affects this metric also appears in the variance of its fold scores.
        training_ratio = min(training_ratio, float(fold_scores.var(ddof=1)) / sampling.variance)

    def compute_bounds(overlap_factor: float) -> tuple[float, float]:
        # The overlap factor already includes a typical training variance, so only the larger factor applies.
        inflation = student_factor * max(overlap_factor, 1 + training_ratio)
        if metric.is_ranking and not targets.requires_pooled_ranking:
            # The jackknife ranks all rows together, but the score compares only the pairs within each fold.
            inflation *= 1 + targets.split_count / len(targets)
        if _is_bounded(metric):
            bounds = _compute_proportion_bounds(
                metric, targets, score, uncorrected_score, sampling.variance, inflation=inflation, is_trained=is_trained
            )
        else:
            variance = sampling.variance * inflation
            max_influence = sampling.max_block_influence * student_factor * overlap_factor
            bounds = [
                *_compute_log_normal_interval(metric, targets, score, variance, max_influence),
                *_compute_log_normal_interval(metric, targets, uncorrected_score, variance, max_influence),
            ]
        bounds += [score, uncorrected_score]
        return max(min(bounds), metric.lower_bound), min(max(bounds), metric.upper_bound)

    low, high = compute_bounds(TRAINING_OVERLAP_FACTOR**2 if is_trained else 1.0)
    if not is_trained or no_skill_score is None or not sampling.variance or not _is_bounded_score(metric):
        return low, high

    def compute_bounds_near(true_score: float) -> tuple[float, float]:
        return compute_bounds(_compute_overlap_factor((true_score - no_skill_score) / math.sqrt(sampling.variance)))

    # As in a score interval, each bound has the variance that it would imply as the true score. The lower bound is
    # not extended below `no_skill_score`.
    widest_low, _ = compute_bounds(NO_SKILL_VARIANCE_FACTOR)
    extended_low, _ = compute_bounds_near(widest_low)
    _, extended_high = compute_bounds_near(high)
    return min(low, max(extended_low, no_skill_score)), extended_high


def _compute_overlap_factor(skill_standard_errors: float) -> float:
    """Return the factor on the variance of a score that is truly this many standard errors above no skill."""
    noise_fraction = 1 / (1 + (max(0.0, skill_standard_errors) / HALF_EXCESS_STANDARD_ERRORS) ** 2)
    return max(TRAINING_OVERLAP_FACTOR**2, 1 + (NO_SKILL_VARIANCE_FACTOR - 1) * noise_fraction)


def _is_bounded_score(metric: Metric) -> bool:
    return metric.sign > 0 and _is_bounded(metric)


def _get_range(metric: Metric) -> float:
    return metric.upper_bound - metric.lower_bound


def _is_bounded(metric: Metric) -> bool:
    return math.isfinite(_get_range(metric))


def _get_perfect_score(metric: Metric) -> float:
    return metric.upper_bound if metric.sign > 0 else metric.lower_bound


def _compute_training_variance_ratio(jackknife: Jackknife, metric: Metric, training_variance: float) -> float:
    """Return the variance that retraining adds to the default loss, relative to that loss's sampling variance."""
    if not training_variance:
        return 0.0
    targets = jackknife.targets
    sampling_variance = jackknife.estimate_variance(find_metric(None, targets.class_count)).variance
    if not targets.class_count:
        # The delta method converts the variance of the RMSE to that of the mean squared error.
        squared_errors = (jackknife.predictions.outputs[:, 0] - targets.y_true) ** 2
        sampling_variance *= 4 * np.average(squared_errors, weights=targets.sample_weight)
    elif metric.sign > 0:
        # Underconfident predictions have a stable log loss, which understates the variance of a 0/1 score.
        sampling_variance = max(sampling_variance, MAX_BERNOULLI_VARIANCE / targets.effective_class_counts.sum())
    if not sampling_variance > 0:
        return 0.0
    # The folds also differ in their training rows. That component is sampling variance, so it is subtracted.
    folds_per_repeat = targets.split_count * targets.row_count / len(targets)
    return max(0.0, training_variance / sampling_variance - 1 / max(1, folds_per_repeat - 1))


def _compute_proportion_bounds(
    metric: Metric,
    targets: HoldoutTargets,
    score: float,
    uncorrected_score: float,
    variance: float,
    *,
    inflation: float,
    is_trained: bool,
) -> list[float]:
    """Return the bounds of the Jeffreys intervals around `score` and around its optimistic counterpart."""
    sample_size = _compute_effective_sample_size(metric, targets, is_trained)
    metric_range = _get_range(metric)
    proportion = (uncorrected_score - metric.lower_bound) / metric_range
    # The number of binomial trials that has this variance. For a perfect score it reduces to `sample_size`.
    single_trial_variance = proportion * (1 - proportion) + MAX_BERNOULLI_VARIANCE / sample_size
    proportion_variance = variance / metric_range**2 + MAX_BERNOULLI_VARIANCE / sample_size**2
    trial_count = single_trial_variance / proportion_variance / inflation

    optimistic_score = uncorrected_score
    if not metric.is_ranking and (1 - proportion) * sample_size >= MIN_ERRORS_FOR_NORMAL_APPROXIMATION:
        # With many errors, the final model's extra rows help only to the extent that a fold has few cases per class.
        recovered_fraction = min(1, (targets.class_count - 1) * targets.split_count / sample_size)
        optimistic_score = score + (uncorrected_score - score) * recovered_fraction
    return [
        *_compute_jeffreys_interval(metric, score, trial_count),
        *_compute_jeffreys_interval(metric, optimistic_score, trial_count),
    ]


def _compute_effective_sample_size(metric: Metric, targets: HoldoutTargets, is_trained: bool) -> float:
    """Return the number of independent cases behind a score. Except for accuracy, the smallest classes dominate."""
    class_counts = targets.effective_class_counts[targets.class_priors > 0]
    if metric.name == "accuracy":
        return max(1.0, float(class_counts.sum()))
    harmonic_total = float(len(class_counts) ** 2 / (1 / class_counts).sum())
    return max(1.0, harmonic_total * (EFFECTIVE_CASE_FRACTION if is_trained else 1))


def _compute_jeffreys_interval(metric: Metric, center: float, trial_count: float) -> tuple[float, float]:
    """Return the Jeffreys interval for a binomial proportion, rescaled to the metric's range."""
    metric_range = _get_range(metric)
    proportion = (center - metric.lower_bound) / metric_range
    alpha = proportion * trial_count + 0.5
    beta = (1 - proportion) * trial_count + 0.5
    low, high = scipy.special.betaincinv(alpha, beta, [1 - UPPER_QUANTILE, UPPER_QUANTILE])
    return metric.lower_bound + metric_range * float(low), metric.lower_bound + metric_range * float(high)


def _compute_log_normal_interval(
    metric: Metric, targets: HoldoutTargets, center: float, variance: float, max_influence: float
) -> tuple[float, float]:
    """Return an interval on the log of the distance from a perfect score, or a normal interval if there is none.

    A few large errors dominate a loss, and a sample may miss them. As in Fay and Feuer's interval, the pessimistic
    bound therefore adds one unit of `max_influence`, and for classification at least one confident error.
    """
    perfect_score = _get_perfect_score(metric)
    if not math.isfinite(perfect_score):
        return center - Z_95 * math.sqrt(variance), center + Z_95 * math.sqrt(variance)
    distance = abs(center - perfect_score)
    unseen_loss = max_influence
    if targets.class_count:
        confident_error_loss = 1 - math.log(min(max(distance, 1e-15), 1)) if metric.name == "log_loss" else 1
        unseen_loss = max(unseen_loss, confident_error_loss / max(1.0, targets.effective_class_counts.sum()))

    def compute_bound(mean: float, mean_variance: float, direction: int) -> float:
        log_half_width = min(Z_95 * math.sqrt(mean_variance) / mean, MAX_LOG_HALF_WIDTH) if mean else 0
        return perfect_score - metric.sign * mean * math.exp(direction * log_half_width)

    optimistic_bound = compute_bound(distance, variance, direction=-1)
    pessimistic_bound = compute_bound(distance + unseen_loss, variance + unseen_loss**2, direction=1)
    return optimistic_bound, pessimistic_bound


def compute_prediction_interval(
    metric: Metric, period_scores: Float64Array, period_weights: Float64Array, score: float, uncorrected_score: float
) -> tuple[float, float]:
    """Return a prediction interval for the next period's score.

    On a variance-stabilized scale, it is the weighted mean of `period_scores`, shifted by the bias correction, plus or
    minus Student's t times their standard deviation.
    """
    stabilized = _apply_stabilizing_transform(metric, period_scores)
    is_finite = np.isfinite(stabilized)
    if is_finite.sum() < 2:
        return score, score
    stabilized = stabilized[is_finite]
    weights = period_weights[is_finite]
    uncorrected, corrected = _apply_stabilizing_transform(metric, np.array([uncorrected_score, score])).tolist()
    shift = corrected - uncorrected
    center = np.average(stabilized, weights=weights) + (shift if math.isfinite(shift) else 0)
    standard_deviation = np.sqrt(np.cov(stabilized, aweights=weights))
    half_width = scipy.special.stdtrit(len(stabilized) - 1, UPPER_QUANTILE) * standard_deviation
    bounds = _invert_stabilizing_transform(metric, np.array([center - half_width, center + half_width]))
    return float(bounds.min()), float(bounds.max())


def _apply_stabilizing_transform(metric: Metric, scores: Float64Array) -> Float64Array:
    """Apply the arcsine square root to a bounded metric, or the logarithm to the distance from a perfect score."""
    if _is_bounded(metric):
        return np.asarray(np.arcsin(np.sqrt(np.clip((scores - metric.lower_bound) / _get_range(metric), 0, 1))))
    perfect_score = _get_perfect_score(metric)
    if not math.isfinite(perfect_score):
        return scores
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(np.abs(scores - perfect_score)))


def _invert_stabilizing_transform(metric: Metric, stabilized: Float64Array) -> Float64Array:
    if _is_bounded(metric):
        return np.asarray(metric.lower_bound + _get_range(metric) * np.sin(np.clip(stabilized, 0, np.pi / 2)) ** 2)
    perfect_score = _get_perfect_score(metric)
    if not math.isfinite(perfect_score):
        return stabilized
    return np.asarray(perfect_score - metric.sign * np.exp(np.minimum(stabilized, MAX_EXPONENT)))


def compute_sandwich_standard_error(influence: Float64Array, targets: HoldoutTargets) -> float:
    """Return the cluster-robust standard error from each entry's `influence` on an estimate, clustered by unit."""
    unit_influence = np.bincount(targets.unit_ids, influence)
    return math.sqrt(unit_influence @ unit_influence)


def compute_critical_value(targets: HoldoutTargets, is_trained: bool) -> float:
    """Return the factor from a sandwich standard error to the half-width of a 95% interval.

    `is_trained` means that the predictions come from models that were fitted on each other's held-out rows.
    """
    unit_count = max(2, targets.unit_count)
    t_quantile = float(scipy.special.stdtrit(unit_count - 1, UPPER_QUANTILE))
    small_sample_factor = math.sqrt(unit_count / (unit_count - 1))
    return t_quantile * small_sample_factor * (TRAINING_OVERLAP_FACTOR if is_trained else 1)
