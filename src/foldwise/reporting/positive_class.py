"""A run's predictions, restated with another class as the positive class."""

from dataclasses import replace

import polars as pl
import polars.selectors as cs

from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions
from foldwise.evaluation.record import AnalysisResults, RunRecord, Segment, ValidationSummary
from foldwise.reporting.text.metrics import CLASS_SPECIFIC_METRICS
from foldwise.stats.calibration import CALIBRATION_INTERCEPT, CALIBRATION_SLOPE
from foldwise.stats.estimates import Estimate
from foldwise.stats.operating_point import OperatingPoint


def switch_positive_class(
    oof: OutOfFoldPredictions, class_index: int, keep_amounts: bool = True
) -> OutOfFoldPredictions:
    """Return `oof` with the class `class_index` as positive.

    Stored results that are specific to the run's positive class are converted if they can be, and else removed.
    Without `keep_amounts`, so are a revenue and a cost that were given for that class.
    """
    record = oof.record
    label = oof.classes[class_index]
    if label == record.data.pos_label:
        return oof
    monotonic = {name: -direction for name, direction in record.data.monotonic.items()}  # Only for two classes.
    switched_record = replace(record, data=replace(record.data, pos_label=label, monotonic=monotonic))
    if record.data.pos_label is None:
        return oof.replace_record(switched_record, oof.cost_benefit)
    switched_record = replace(switched_record, analysis=_switch_analysis(record))
    if len(oof.classes) == 2:  # With more classes, the estimates are macro averages.
        scores = replace(record.scores, estimates=_complement_estimates(record.scores.estimates))
        switched_record = replace(switched_record, scores=scores)
    if record.explanation is not None:
        explanation = replace(record.explanation, coefficients=_switch_coefficients(record))
        switched_record = replace(switched_record, explanation=explanation)
    if record.validation is not None:
        switched_record = replace(switched_record, validation=_switch_validation(record))
    return oof.replace_record(switched_record, oof.cost_benefit if keep_amounts else {})


def get_class_operating_point(record: RunRecord, label: object) -> OperatingPoint | None:
    """Return the rates of the run's decisions with the class `label` as positive, if the stored ones determine them."""
    point = record.analysis.operating_point
    if point is None or label == record.data.pos_label:
        return point
    if len(record.data.classes) > 2:
        return None
    return OperatingPoint(1 - point.threshold, point.specificity, point.sensitivity, point.npv, point.ppv, point.source)


def _complement_estimates(estimates: dict[str, Estimate]) -> dict[str, Estimate]:
    """Return the estimates of a binary target for the other class, whose log odds have the opposite sign."""
    complement = {
        name: estimate
        for name, estimate in estimates.items()
        if name not in CLASS_SPECIFIC_METRICS or name == CALIBRATION_SLOPE
    }
    if intercept := estimates.get(CALIBRATION_INTERCEPT):
        complement[CALIBRATION_INTERCEPT] = replace(
            intercept, value=-intercept.value, low=-intercept.high, high=-intercept.low
        )
    return complement


def _switch_coefficients(record: RunRecord) -> pl.DataFrame:
    if len(record.data.classes) > 2:
        return pl.DataFrame()
    signed_columns = cs.by_name("coefficient", "scaled_coefficient", require_all=False)
    odds_ratios = cs.by_name("odds_ratio", require_all=False)
    return record.require_explanation().coefficients.with_columns(signed_columns.as_expr().neg(), odds_ratios.pow(-1))


def _switch_validation(record: RunRecord) -> ValidationSummary:
    validation = record.require_validation()
    if len(record.data.classes) > 2:
        return replace(validation, development_curves=pl.DataFrame())
    return replace(
        validation,
        development_curves=_complement_curves(validation.development_curves),
        development_estimates=_complement_estimates(validation.development_estimates),
    )


def _complement_curves(curves: pl.DataFrame) -> pl.DataFrame:
    """Return the summary curves of a binary target for the other class, whose ranking is the reverse."""
    if "calibration" not in curves.get_column("curve", default=()):
        return pl.DataFrame()
    x, y = pl.col("x"), pl.col("y")
    is_calibration = pl.col("curve") == "calibration"
    positive_rate = y.filter(is_calibration).mean()  # The bins have equal weights.
    negative_gain = (x - positive_rate * y) / (1 - positive_rate)
    return curves.with_columns(x=1 - x, y=1 - pl.when(is_calibration).then(y).otherwise(negative_gain)).reverse()


def _switch_analysis(record: RunRecord) -> AnalysisResults:
    analysis = replace(record.analysis, operating_point=None)
    if len(record.data.classes) > 2:
        segments = [replace(segment, hits=None, observed=None, predicted=None) for segment in analysis.segments]
        return replace(analysis, segments=segments, reference_column=None)
    analysis = replace(analysis, segments=[_complement_segment(segment) for segment in analysis.segments])
    if analysis.reference_column is None:
        return analysis
    comparisons = analysis.comparisons
    if len(comparisons):
        comparisons = comparisons.filter(~pl.col("metric").is_in(CLASS_SPECIFIC_METRICS))
    row_metadata = analysis.row_metadata.with_columns(-pl.col("against"))
    return replace(analysis, comparisons=comparisons, row_metadata=row_metadata)


def _complement_segment(segment: Segment) -> Segment:
    """Return a segment of a binary target in terms of the other class."""
    return replace(
        segment,
        estimate=_complement_estimates(segment.estimate),
        hits=None if segment.hits is None else segment.rows - segment.hits,
        observed=None if segment.observed is None else 1 - segment.observed,
        predicted=None if segment.predicted is None else 1 - segment.predicted,
    )
