"""Scores for each level of a column, and tests for levels that are significantly worse than the others."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import scipy

from foldwise.evaluation.analysis.labeled_predictions import LabeledPredictions, pool_splits
from foldwise.evaluation.analysis.request import Segmentation
from foldwise.evaluation.analysis.significance import (
    MIN_CASE_COUNT,
    MIN_ODDS_RATIO,
    MIN_ROW_COUNT,
    compute_one_sided_standard_error,
    is_significantly_worse,
)
from foldwise.evaluation.analysis.thresholding import LABEL_METRICS
from foldwise.evaluation.record import RunRecord, Segment
from foldwise.metrics.definitions import METRICS
from foldwise.stats.calibration import CALIBRATION_INTERCEPT, OBSERVED_OVER_EXPECTED, estimate_calibration
from foldwise.stats.estimates import Estimate, Estimates, compute_estimates
from foldwise.stats.intervals import Z_95
from foldwise.utils.arrays import Array, Int32Array
from foldwise.utils.finding import Finding
from foldwise.utils.formatting import format_score, pluralize

FAMILYWISE_ERROR_RATE = 0.025  # The probability of any finding, over all segments, if none of them differs.


def score_segments(
    record: RunRecord, predictions: LabeledPredictions, segments_by_column: Mapping[str, Segmentation]
) -> list[Segment]:
    """Score each non-empty segment on the metrics of `record`. Its rows are pooled over the folds."""
    segments = []
    for column_name, (codes, labels) in segments_by_column.items():
        entry_codes = codes[predictions.targets.row_indices]
        boundaries = np.bincount(entry_codes, minlength=len(labels)).cumsum()[:-1]
        indices_by_segment = np.split(np.argsort(entry_codes, kind="stable"), boundaries)
        for label, entry_indices in zip(labels, indices_by_segment, strict=True):
            if len(entry_indices):
                segment_predictions = _select_segment(predictions, entry_indices)
                segments.append(_score_segment(record, segment_predictions, column_name, label))
    return segments


def iter_segment_findings(segments: Sequence[Segment]) -> Iterator[Finding]:
    """Test each sufficiently large segment against the others of its column, with Bonferroni correction."""
    tested_segments = [segment for segment in segments if not segment.thin]
    # The test of performance is one-sided. The test of calibration is two-sided, so it counts twice.
    calibration_test_count = sum(CALIBRATION_INTERCEPT in segment.estimate for segment in tested_segments)
    test_count = len(tested_segments) + 2 * calibration_test_count
    critical_z = -float(scipy.special.ndtri(FAMILYWISE_ERROR_RATE / max(1, test_count)))
    significance_note = (
        f"The difference is significant after correction for the {pluralize(len(tested_segments), 'level')} tested."
    )
    for segment in tested_segments:
        other_segments = [other for other in tested_segments if other.column == segment.column and other is not segment]
        location = f'Where "{segment.column}" is "{segment.level}" ({pluralize(segment.rows, "row")})'
        metric = METRICS["auc" if "auc" in segment.estimate else "rmse"]
        estimate = segment.estimate[metric.name]
        reference_score, reference_standard_error = _compute_weighted_mean(other_segments, metric.name)
        if is_significantly_worse(
            metric,
            estimate,
            reference_score=reference_score,
            reference_standard_error=reference_standard_error,
            critical_z=critical_z,
        ):
            yield Finding(
                "worse_segment",
                f"{location}, {metric.title} is {format_score(estimate.value)}, "
                f"against {format_score(reference_score)} at the other levels. {significance_note}",
                "Investigate how those rows differ before using the model on them.",
            )
        if CALIBRATION_INTERCEPT in segment.estimate and _is_miscalibrated(segment, other_segments, critical_z):
            yield Finding(
                "miscalibrated_segment",
                f"{location}, the positive rate is {segment.observed:.1%}, "
                f"and the mean predicted probability is {segment.predicted:.1%}. {significance_note}",
                "Do not rely on the probabilities for those rows.",
            )


def _select_segment(predictions: LabeledPredictions, entry_indices: Array) -> LabeledPredictions:
    """Return the entries at `entry_indices` as a single split, with rows and units renumbered from 0."""
    targets = pool_splits(predictions.targets.select_entries(entry_indices))
    row_indices = _renumber_consecutively(targets.row_indices)
    unit_ids = _renumber_consecutively(targets.unit_ids)
    if not unit_ids.any():  # The segment is a single group, such as a site, so the estimate is for that group's rows.
        unit_ids = row_indices
    return LabeledPredictions(
        outputs=predictions.outputs[entry_indices],
        targets=replace(targets, row_indices=row_indices, unit_ids=unit_ids),
        y_pred=predictions.y_pred[entry_indices],
        has_probabilities=predictions.has_probabilities,
        is_trained=predictions.is_trained,
    )


def _renumber_consecutively(indices: Int32Array) -> Int32Array:
    return np.unique(indices, return_inverse=True)[1].astype(np.int32)


def _score_segment(record: RunRecord, predictions: LabeledPredictions, column_name: str, label: str) -> Segment:
    targets = predictions.targets
    positive_count = None
    case_count = targets.unit_count
    if record.data.pos_label is not None:
        positive_count = len(np.unique(targets.row_indices[predictions.positive_mask]))
        case_count = min(case_count, positive_count, targets.row_count - positive_count)

    observed_mean = None
    predicted_mean = None
    if not targets.class_count or (positive_count is not None and predictions.has_probabilities):
        y_true = predictions.positive_mask if targets.class_count else targets.y_true
        sample_weight = predictions.pooled_targets.sample_weight
        observed_mean = float(np.average(y_true, weights=sample_weight))
        predicted_mean = float(np.average(predictions.scores, weights=sample_weight))
    return Segment(
        column=column_name,
        level=label,
        rows=targets.row_count,
        estimate=_estimate_segment_metrics(predictions, list(record.scores.estimates)),
        thin=targets.row_count < MIN_ROW_COUNT or case_count < MIN_CASE_COUNT,
        hits=positive_count,
        observed=observed_mean,
        predicted=predicted_mean,
    )


def _estimate_segment_metrics(predictions: LabeledPredictions, metric_names: Sequence[str]) -> dict[str, Estimate]:
    """Estimate the built-in metrics and the calibration measures among `metric_names`."""
    score_metrics = [METRICS[name] for name in metric_names if name in METRICS and name not in LABEL_METRICS]
    label_metrics = [METRICS[name] for name in metric_names if name in LABEL_METRICS]
    targets = predictions.targets
    training_variance = predictions.training_variance
    estimates = Estimates()
    if score_metrics:
        estimates |= compute_estimates(predictions.outputs, targets, score_metrics, training_variance=training_variance)
    if label_metrics:
        one_hot_outputs = predictions.to_one_hot_outputs()
        estimates |= compute_estimates(one_hot_outputs, targets, label_metrics, training_variance=training_variance)
    if OBSERVED_OVER_EXPECTED in metric_names:
        estimates |= estimate_calibration(predictions.scores, predictions.pooled_targets, predictions.is_trained)
    return estimates


def _is_miscalibrated(segment: Segment, other_segments: Sequence[Segment], critical_z: float) -> bool:
    """Return whether the calibration intercept differs both from 0 and from that of `other_segments`."""
    intercept = segment.estimate[CALIBRATION_INTERCEPT]
    reference_intercept, reference_standard_error = _compute_weighted_mean(other_segments, CALIBRATION_INTERCEPT)
    if not math.isfinite(reference_intercept):
        return False
    deviation = min(abs(intercept.value - reference_intercept), abs(intercept.value))
    standard_error = math.hypot(reference_standard_error, compute_one_sided_standard_error(intercept, sign=1))
    # Every fitted model is slightly miscalibrated in some segment, so the test is of the excess over a tolerance.
    return deviation - math.log(MIN_ODDS_RATIO) > critical_z * standard_error


def _compute_weighted_mean(segments: Sequence[Segment], metric_name: str) -> tuple[float, float]:
    """Return the mean score of `segments`, weighted by row count, and its standard error. Both are NaN if undefined."""
    segment_statistics = []
    for segment in segments:
        estimate = segment.estimate[metric_name]
        if estimate.low < math.inf:  # Also false for NaN.
            standard_error = (estimate.high - estimate.low) / (2 * Z_95)
            segment_statistics.append((segment.rows, estimate.value, standard_error))
    if not segment_statistics:
        return math.nan, math.nan
    row_counts, scores, standard_errors = np.array(segment_statistics).T
    total_row_count = row_counts.sum()
    mean_score = float(row_counts @ scores / total_row_count)
    return mean_score, float(np.linalg.norm(row_counts * standard_errors) / total_row_count)
