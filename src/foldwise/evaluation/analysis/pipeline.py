"""The analyses that `search`, `evaluate`, `score` and `validate` all apply to their predictions."""

from dataclasses import replace

import numpy as np
import polars as pl

from foldwise.evaluation.analysis import thresholding
from foldwise.evaluation.analysis.calibration_check import iter_calibration_findings
from foldwise.evaluation.analysis.expected_profit import EXPECTED_PROFIT_SOURCE, build_expected_profit_rule
from foldwise.evaluation.analysis.labeled_predictions import LabeledPredictions
from foldwise.evaluation.analysis.reference_model import add_reference_comparison
from foldwise.evaluation.analysis.request import AnalysisRequest
from foldwise.evaluation.analysis.segments import iter_segment_findings, score_segments
from foldwise.evaluation.record import RunRecord
from foldwise.metrics.definitions import METRICS
from foldwise.stats.calibration import estimate_calibration
from foldwise.stats.estimates import Estimates
from foldwise.stats.operating_point import ThresholdOptimism, ThresholdSearch, get_total_profit, make_metric_objective
from foldwise.utils.finding import Finding
from foldwise.utils.messages import Message, Param

DEFAULT_THRESHOLD = 0.5
NO_PROFITABLE_THRESHOLD_FINDING = Finding(
    "no_profitable_cutoff",
    "No threshold is profitable, so the model predicts the most probable class.",
    Message(t"Check the revenue and the cost, or set a threshold, such as {Param('threshold', DEFAULT_THRESHOLD)}."),
)


def analyze_predictions(
    record: RunRecord,
    predictions: LabeledPredictions,
    request: AnalysisRequest,
    threshold_tuning_predictions: LabeledPredictions | None,
    margin: float | None = None,
) -> RunRecord:
    """Return `record` with its calibration, operating point, segments and reference comparison.

    Unless `request` fixes the threshold, it is tuned on `threshold_tuning_predictions`, if there are any: for profit,
    or else for the primary metric. If they are `predictions` itself, the scores are corrected for that tuning.
    `margin` is the equivalence margin of the reference comparison.
    """
    analysis = replace(
        record.analysis,
        cost_benefit=request.cost_benefit.amount_specs,
        cost_benefit_amounts=request.cost_benefit.to_frame(predictions.targets.row_indices),
        row_metadata=_build_row_metadata(predictions, row_ids=record.predictions.to_series()),
    )
    record = replace(record, analysis=analysis)
    if predictions.has_binary_probabilities:
        calibration = estimate_calibration(predictions.scores, predictions.pooled_targets, predictions.is_trained)
        estimates = Estimates(record.scores.estimates | calibration)
        record = replace(record, scores=replace(record.scores, estimates=estimates))
    if record.data.classes and predictions.has_probabilities and record.validation is None:
        record = record.add_findings(iter_calibration_findings(record, predictions))
    if record.data.pos_label is not None:
        if request.threshold is None and threshold_tuning_predictions is not None:
            rule = build_expected_profit_rule(threshold_tuning_predictions, request.cost_benefit)
            if rule is not None:
                request = replace(request, threshold=rule.fallback_threshold, decision_amounts=rule.amounts)
        record = _add_operating_point(record, predictions, request, threshold_tuning_predictions)
    if request.segments_by_column:
        record = _add_segments(record, predictions, request)
    if request.reference_column is not None and request.reference_scores is not None:
        reference_scores = request.reference_scores[predictions.targets.row_indices]
        record = add_reference_comparison(record, predictions, request.reference_column, reference_scores, margin)
    return record


def _build_row_metadata(predictions: LabeledPredictions, row_ids: pl.Series) -> pl.DataFrame:
    """Return each prediction's group and row number, omitting a column that the other tables already determine."""
    targets = predictions.targets
    columns = {}
    if not np.array_equal(targets.unit_ids, targets.row_indices):
        columns["unit"] = targets.unit_ids
    ids_are_row_numbers = row_ids.dtype.is_integer() and np.array_equal(row_ids, np.sort(targets.row_indices) + 1)
    if not ids_are_row_numbers:  # The report identifies rows by number, and never shows their IDs.
        columns["row"] = targets.row_indices + 1
    return pl.DataFrame({name: column[predictions.table_order_indices] for name, column in columns.items()})


def _add_operating_point(
    record: RunRecord,
    predictions: LabeledPredictions,
    request: AnalysisRequest,
    tuning_predictions: LabeledPredictions | None,
) -> RunRecord:
    """Apply the first available threshold: the user's, the most profitable, the metric's best, or the default."""
    profit_margins = thresholding.compute_profit_margins(predictions, request.cost_benefit)
    if request.threshold is not None:
        source = "given" if request.decision_amounts is None else EXPECTED_PROFIT_SOURCE
        return thresholding.rescore_at_threshold(
            record, predictions, request.threshold, source, profit_margins, amounts=request.decision_amounts
        )

    is_tuned_on_scored_rows = tuning_predictions is predictions
    should_tune_for_metric = (
        request.should_tune_threshold
        and record.scores.metric_name in thresholding.THRESHOLD_TUNING_METRICS
        and predictions.targets.class_count == 2
    )
    if tuning_predictions and request.cost_benefit.amount_specs:
        threshold = thresholding.find_max_profit_threshold(tuning_predictions, request.cost_benefit)
        if threshold is not None:
            search = None
            if is_tuned_on_scored_rows:
                targets = predictions.pooled_targets
                search = ThresholdSearch(predictions.scores, targets, profit_margins, get_total_profit)
            return thresholding.rescore_at_threshold(record, predictions, threshold, "profit", profit_margins, search)
        record = record.add_findings([NO_PROFITABLE_THRESHOLD_FINDING])
    elif tuning_predictions and should_tune_for_metric:
        objective = make_metric_objective(METRICS[record.scores.metric_name])
        search = ThresholdSearch(
            tuning_predictions.scores, tuning_predictions.pooled_targets, row_profits=None, objective=objective
        )
        return thresholding.rescore_at_threshold(
            record,
            predictions,
            search.find_best_threshold(),
            source="metric",
            profit_margins=None,
            threshold_search=search if is_tuned_on_scored_rows else None,
        )

    if not predictions.has_binary_probabilities:
        return record
    operating_point = thresholding.compute_operating_point(
        predictions, DEFAULT_THRESHOLD, "default", profit_margins, ThresholdOptimism()
    )
    return replace(record, analysis=replace(record.analysis, operating_point=operating_point))


def _add_segments(record: RunRecord, predictions: LabeledPredictions, request: AnalysisRequest) -> RunRecord:
    if record.threshold is not None:
        predictions = thresholding.apply_threshold(predictions, record.threshold, request.decision_amounts)
    segments = score_segments(record, predictions, request.segments_by_column)
    record = replace(record, analysis=replace(record.analysis, segments=segments))
    return record.add_findings(iter_segment_findings(segments))
