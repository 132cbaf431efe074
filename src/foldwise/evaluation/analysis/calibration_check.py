"""A test of whether held-out probabilities are miscalibrated, for any number of classes."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy

from foldwise.evaluation.analysis.labeled_predictions import LabeledPredictions
from foldwise.evaluation.analysis.significance import MIN_CASE_COUNT, MIN_ODDS_RATIO
from foldwise.evaluation.record import RunRecord
from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.stats.calibration import (
    CALIBRATION_INTERCEPT,
    CALIBRATION_SLOPE,
    compute_log_odds,
    estimate_calibration,
    fit_calibration_curve,
)
from foldwise.stats.estimates import Estimate
from foldwise.utils.arrays import Float64Array
from foldwise.utils.finding import Finding

FAMILYWISE_ERROR_RATE = 0.05
TESTS_PER_CLASS = 4  # The intercept and the slope, each on two sides.
MAX_TESTED_CLASSES = 10  # The most frequent ones.
MAX_TESTED_ENTRIES = 20_000  # Per class of a multiclass target. This bounds the cost.
TOLERATED_SLOPES = (1 / MIN_ODDS_RATIO, MIN_ODDS_RATIO)
# The smallest mean absolute calibration error that is reported, relative to the rate of the minority class. On nearly
# separable classes, a slope far from 1 changes almost no probability.
MIN_RELATIVE_ERROR = 0.1


class _Miscalibration(NamedTuple):
    relative_error: float
    description: str


def iter_calibration_findings(record: RunRecord, predictions: LabeledPredictions) -> Iterator[Finding]:
    """Yield a finding for the class whose probabilities are the most miscalibrated, if any significantly are."""
    targets = predictions.pooled_targets
    if targets.class_count == 2:
        class_indices = [targets.positive_class_index]
    else:
        class_indices = np.argsort(-targets.class_priors, kind="stable")[:MAX_TESTED_CLASSES].tolist()
    critical_z = -float(scipy.special.ndtri(FAMILYWISE_ERROR_RATE / (TESTS_PER_CLASS * len(class_indices))))
    entry_indices: Any = slice(None)
    if targets.class_count > 2 and len(targets) > MAX_TESTED_ENTRIES:
        entry_indices = np.sort(np.random.default_rng(0).choice(len(targets), MAX_TESTED_ENTRIES, replace=False))
        targets = targets.select_entries(entry_indices)

    miscalibrations = []
    for class_index in class_indices:
        class_targets = replace(targets, positive_class_index=class_index)
        probabilities = predictions.outputs[entry_indices, class_index]
        estimates = record.scores.estimates
        if targets.class_count > 2:
            estimates = estimate_calibration(probabilities, class_targets, predictions.is_trained)
        label = record.data.classes[class_index]
        if miscalibration := _test_class(label, probabilities, class_targets, estimates, critical_z):
            miscalibrations.append(miscalibration)
    if not miscalibrations:
        return
    remedy = "Use them to rank rows, and not as probabilities."
    if record.is_trained:
        remedy += " To calibrate them, train without class weights, and select the model by log loss."
    yield Finding("poor_calibration", max(miscalibrations).description, remedy)


def _test_class(
    label: Any,
    probabilities: Float64Array,
    targets: HoldoutTargets,
    estimates: Mapping[str, Estimate],
    critical_z: float,
) -> _Miscalibration | None:
    """Return the miscalibration of the positive class of `targets`, if it is both significant and large."""
    is_positive = targets.y_true == targets.positive_class_index
    positive_count = np.count_nonzero(np.bincount(targets.row_indices[is_positive]))
    if min(positive_count, targets.row_count - positive_count) < MIN_CASE_COUNT:
        return None
    intercept = estimates[CALIBRATION_INTERCEPT]
    slope = estimates[CALIBRATION_SLOPE]
    is_biased = abs(intercept.value) - critical_z * intercept.error > math.log(MIN_ODDS_RATIO)
    if not is_biased and not _has_wrong_slope(slope, probabilities, critical_z):
        return None

    weights = targets.sample_weight
    predicted, observed = fit_calibration_curve(probabilities, is_positive, weights)
    if not len(predicted):
        return None
    curve_errors = np.interp(probabilities, predicted, observed - predicted)
    positive_rate = float(np.average(is_positive, weights=weights))
    minority_rate = min(positive_rate, 1 - positive_rate)
    relative_error = float(np.average(np.abs(curve_errors), weights=weights)) / minority_rate
    if relative_error < MIN_RELATIVE_ERROR:
        return None
    mean_probability = float(np.average(probabilities, weights=weights))
    if is_biased and abs(mean_probability - positive_rate) >= MIN_RELATIVE_ERROR * minority_rate:
        detail = f"they average {mean_probability:.1%}, and the observed rate is {positive_rate:.1%}"
    else:
        direction = "overconfident" if slope.value < 1 else "underconfident"
        detail = f"they are {direction}, with a calibration slope of {slope.value:.2f} where 1 is ideal"
    return _Miscalibration(relative_error, f'The probabilities of "{label}" are poorly calibrated: {detail}.')


def _has_wrong_slope(slope: Estimate, probabilities: Float64Array, critical_z: float) -> bool:
    """Return whether the slope is significantly outside `TOLERATED_SLOPES`, and the probabilities vary.

    Nearly constant probabilities have a negative slope in cross-validation, because a fold with more positive rows
    leaves fewer for training.
    """
    excess = max(TOLERATED_SLOPES[0] - slope.value, slope.value - TOLERATED_SLOPES[1])
    if not excess > critical_z * slope.error:
        return False
    return bool(compute_log_odds(probabilities).std() > math.log(MIN_ODDS_RATIO))
