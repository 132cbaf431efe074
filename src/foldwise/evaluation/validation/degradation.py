"""Tests for a loss of performance or calibration since the development run.

A change is reported only if it is large enough to matter, and the errors of both samples cannot explain it.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

import numpy as np
import scipy

from foldwise.evaluation.analysis.significance import (
    MIN_CASE_COUNT,
    MIN_ERROR_RATIO,
    MIN_ODDS_RATIO,
    MIN_ROW_COUNT,
    compute_one_sided_standard_error,
    is_significantly_worse,
)
from foldwise.evaluation.prediction_profiles import compute_bias_profile
from foldwise.evaluation.record import RunRecord
from foldwise.metrics.definitions import METRICS, Metric
from foldwise.stats.calibration import (
    CALIBRATION_INTERCEPT,
    CALIBRATION_SLOPE,
    OBSERVED_OVER_EXPECTED,
    PROBABILITY_EPSILON,
)
from foldwise.stats.estimates import Estimate
from foldwise.utils.arrays import Float64Array
from foldwise.utils.finding import SERIOUS, Finding
from foldwise.utils.formatting import format_score

# Of each of at most three families of tests: ranking or RMSE, loss, and calibration or mean error.
FALSE_ALARM_RATE = 0.01
ONE_SIDED_CRITICAL_Z = -float(scipy.special.ndtri(FALSE_ALARM_RATE))
MIN_SLOPE_DIFFERENCE = 0.2  # The smallest deviation of the calibration slope that is reported.
MIN_LOSS_DIFFERENCE = 0.01  # Of the log loss or the error rate. Near 0, a ratio alone would report trivial changes.
MIN_STANDARDIZED_BIAS = 0.2  # Mean error per RMSE: Cohen's small effect size.
MIN_RELATIVE_BIAS = 0.25  # Mean error per mean prediction. It applies to amounts, whose RMSE can exceed their mean.
MAX_DESCRIBED_CLASSES = 3


class _BiasProfile(NamedTuple):
    """The arrays of `compute_bias_profile`."""

    observed: Float64Array
    predicted: Float64Array
    error: Float64Array

    @classmethod
    def from_lists(cls, profile: Mapping[str, list[float]]) -> Self:
        return cls(*(np.array(profile[name], np.float64) for name in cls._fields))


def get_skill_metric_name(record: RunRecord) -> str:
    """Return the name of the metric on which performance is tested, whatever the run's primary metric is."""
    return "auc" if record.data.classes else "rmse"


def is_small_sample(record: RunRecord) -> bool:
    """Return whether there are too few rows, or too few outside the largest class, to support a conclusion."""
    if record.data.row_count < MIN_ROW_COUNT:
        return True
    y_true = record.get_prediction_column("actual")
    assert y_true is not None
    return bool(record.data.classes) and len(y_true) - max(y_true.unique_counts()) < MIN_CASE_COUNT


def iter_performance_findings(record: RunRecord, development: RunRecord) -> Iterator[Finding]:
    """Yield findings for a significant loss of performance or of calibration in the validation `record`."""
    if descriptions := list(_describe_worse_scores(record)):
        yield Finding(
            "performance_dropped",
            f"Performance is significantly worse than the run estimated: {', and '.join(descriptions)}.",
            "Check the features that drifted, and retrain on recent rows.",
        )
    if record.data.row_count < MIN_ROW_COUNT:
        return
    if not record.data.classes:
        yield from _iter_bias_findings(record, development)
    elif record.has_probabilities:
        yield from _iter_calibration_findings(record, development)


def _describe_worse_scores(record: RunRecord) -> Iterator[str]:
    """Test the skill metric, and a classifier's log loss, or its accuracy if it has no probabilities."""
    tests = {get_skill_metric_name(record): _has_lower_skill}
    if record.data.classes:
        tests["log_loss" if record.has_probabilities else "accuracy"] = _has_higher_loss
    for metric_name, is_worse in tests.items():
        metric = METRICS[metric_name]
        estimate = record.scores.estimates[metric_name]
        development_estimate = record.get_development_estimate(metric_name)
        if development_estimate and is_worse(metric, estimate, development_estimate):
            yield f"{metric.title} is {format_score(estimate.value)} against {format_score(development_estimate.value)}"


def _has_lower_skill(metric: Metric, estimate: Estimate, development_estimate: Estimate) -> bool:
    return is_significantly_worse(
        metric,
        estimate,
        reference_score=development_estimate.value,
        reference_standard_error=compute_one_sided_standard_error(development_estimate, -metric.sign),
        critical_z=ONE_SIDED_CRITICAL_Z,
    )


def _has_higher_loss(metric: Metric, estimate: Estimate, development_estimate: Estimate) -> bool:
    """Return whether the loss rose by more than the baseline's did. More even classes are harder for any model."""
    baseline_increase = max(0.0, metric.sign * (development_estimate.baseline - estimate.baseline))
    increase = metric.sign * (development_estimate.value - estimate.value) - baseline_increase
    development_loss = development_estimate.value if metric.sign < 0 else 1 - development_estimate.value
    standard_error = math.hypot(
        compute_one_sided_standard_error(estimate, metric.sign),
        compute_one_sided_standard_error(development_estimate, -metric.sign),
    )
    min_increase = max(MIN_LOSS_DIFFERENCE, (MIN_ERROR_RATIO - 1) * development_loss)
    return increase > min_increase and increase > ONE_SIDED_CRITICAL_Z * standard_error


def _iter_calibration_findings(record: RunRecord, development: RunRecord) -> Iterator[Finding]:
    if CALIBRATION_SLOPE in record.scores.estimates and not is_small_sample(record):
        descriptions = list(_describe_binary_miscalibration(record))
    else:  # Class rates need no logistic fit, so they also reveal a class that has nearly vanished.
        descriptions = list(_describe_class_rate_errors(record, development))
    if descriptions:
        yield Finding(
            "miscalibrated",
            f"The probabilities are miscalibrated: {'; '.join(descriptions)}.",
            "Recalibrate or retrain the model before using its probabilities or a threshold.",
            SERIOUS,
        )


def _describe_binary_miscalibration(record: RunRecord) -> Iterator[str]:
    estimates = record.scores.estimates
    if _has_calibration_shifted(record, CALIBRATION_INTERCEPT, ideal_value=0, tolerance=math.log(MIN_ODDS_RATIO)):
        yield f"there are {estimates[OBSERVED_OVER_EXPECTED].value:.2f} times as many positive rows as they predict"
    if _has_calibration_shifted(record, CALIBRATION_SLOPE, ideal_value=1, tolerance=MIN_SLOPE_DIFFERENCE):
        slope = estimates[CALIBRATION_SLOPE].value
        yield f"they are {'overconfident' if slope < 1 else 'underconfident'} (calibration slope {slope:.2f})"


def _has_calibration_shifted(record: RunRecord, measure_name: str, *, ideal_value: float, tolerance: float) -> bool:
    """Return whether a calibration measure differs significantly both from `ideal_value` and from the run's."""
    estimate = record.scores.estimates[measure_name]
    deviation = abs(estimate.value - ideal_value)
    standard_error = compute_one_sided_standard_error(estimate, sign=1)
    development_estimate = record.get_development_estimate(measure_name)
    if development_estimate and math.isfinite(development_estimate.low):
        deviation = min(deviation, abs(estimate.value - development_estimate.value))
        standard_error = math.hypot(standard_error, compute_one_sided_standard_error(development_estimate, sign=1))
    return deviation > max(tolerance, _get_two_sided_critical_z(test_count=2) * standard_error)


def _describe_class_rate_errors(record: RunRecord, development: RunRecord) -> Iterator[str]:
    """Test the rate of each class, and the rate at which the most probable class is right, against the prediction."""
    new, old = _get_bias_profiles(record, development)
    development_offsets = _compute_log_odds(old.observed) - _compute_log_odds(old.predicted)
    rates_as_in_development = scipy.special.expit(_compute_log_odds(new.predicted) + development_offsets)
    # Any rate between perfect calibration and that of the development run is acceptable.
    acceptable_rates = new.observed.clip(*np.sort([new.predicted, rates_as_in_development], axis=0))
    differences = np.abs(new.observed - acceptable_rates)
    log_odds_ratios = np.abs(_compute_log_odds(new.observed) - _compute_log_odds(acceptable_rates))
    min_differences = _get_two_sided_critical_z(len(differences)) * np.hypot(new.error, old.error)
    is_shifted = (differences > min_differences) & (log_odds_ratios > math.log(MIN_ODDS_RATIO))

    classes = record.data.classes
    shifted_indices = sorted(np.flatnonzero(is_shifted[: len(classes)]).tolist(), key=lambda index: -differences[index])
    for index in shifted_indices[:MAX_DESCRIBED_CLASSES]:
        rates = f"{new.observed[index]:.1%} of the rows against {new.predicted[index]:.1%} predicted"
        yield f'"{classes[index]}" has {rates}'
    if is_shifted[-1]:
        yield f"the most probable class is right in {new.observed[-1]:.1%} against {new.predicted[-1]:.1%} predicted"


def _iter_bias_findings(record: RunRecord, development: RunRecord) -> Iterator[Finding]:
    """Test whether the mean error of a regression differs both from 0 and from the development run's."""
    new, old = _get_bias_profiles(record, development)
    mean_error = float(new.observed[0] - new.predicted[0])
    development_error = float(old.observed[0] - old.predicted[0])
    acceptable_error = np.clip(mean_error, min(0, development_error), max(0, development_error))
    rmse = (record.get_development_estimate("rmse") or record.scores.estimates["rmse"]).value
    min_difference = MIN_STANDARDIZED_BIAS * rmse
    y_true = record.get_prediction_column("actual")
    if y_true is not None and (y_true >= 0).all():
        min_difference = min(min_difference, MIN_RELATIVE_BIAS * abs(new.predicted[0]))
    # A sample that lacks the rare large errors of a skewed target understates its own standard error.
    new_error = max(new.error[0], rmse / math.sqrt(record.data.row_count))
    min_significant_difference = _get_two_sided_critical_z(test_count=1) * math.hypot(new_error, old.error[0])
    if abs(mean_error - acceptable_error) > max(min_difference, min_significant_difference):
        yield Finding(
            "biased_predictions",
            f"The predictions are too {'low' if mean_error > 0 else 'high'} by {format_score(abs(mean_error))} on "
            f"average: the mean target is {format_score(new.observed[0])}, "
            f"and the mean prediction {format_score(new.predicted[0])}.",
            "Check that the target is measured as in training, and retrain on recent rows.",
            SERIOUS,
        )


def _get_bias_profiles(record: RunRecord, development: RunRecord) -> tuple[_BiasProfile, _BiasProfile]:
    """Return the profiles of the new rows and of the development run, which is taken as unbiased if it has none."""
    new = _BiasProfile.from_lists(compute_bias_profile(record))
    if development_profile := compute_bias_profile(development):
        return new, _BiasProfile.from_lists(development_profile)
    size_ratio = record.data.row_count / (development.data.row_count or math.inf)
    return new, _BiasProfile(new.predicted, new.predicted, new.error * math.sqrt(size_ratio))


def _compute_log_odds(rates: Float64Array) -> Float64Array:
    return np.asarray(scipy.special.logit(rates.clip(PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON)))


def _get_two_sided_critical_z(test_count: int) -> float:
    """Return the critical value, with Bonferroni's correction."""
    return -float(scipy.special.ndtri(FALSE_ALARM_RATE / (2 * test_count)))
