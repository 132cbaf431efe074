"""Selection of the decision threshold, and the scores of the classes that it predicts."""

from dataclasses import replace

import numpy as np
import polars as pl

from foldwise.dataset.cost_benefit import CostBenefit
from foldwise.estimators.threshold import Threshold
from foldwise.evaluation.analysis.labeled_predictions import LabeledPredictions
from foldwise.evaluation.record import RunRecord
from foldwise.metrics.curves import Ranking
from foldwise.metrics.definitions import METRICS
from foldwise.metrics.sufficient_statistics import compute_additive_statistics
from foldwise.stats.estimates import Estimate, Estimates, compute_estimates
from foldwise.stats.operating_point import (
    OperatingPoint,
    ThresholdOptimism,
    ThresholdSearch,
    compute_confusion_matrix,
    estimate_rates,
    score_confusion_matrix,
)
from foldwise.utils.arrays import Float64Array

# The metrics that depend only on the predicted classes.
LABEL_METRICS = ("accuracy", "balanced_accuracy", "f1", "precision", "recall", "mcc")
# The metrics for which a threshold is tuned, because predicting the most probable class does not maximize them.
THRESHOLD_TUNING_METRICS = ("balanced_accuracy", "f1", "mcc")


def compute_profit_margins(predictions: LabeledPredictions, cost_benefit: CostBenefit) -> Float64Array | None:
    """Return the profit from predicting each entry as positive, or None if there is no revenue and cost."""
    if not cost_benefit.amount_specs:
        return None
    revenue = cost_benefit.get_amounts("revenue", predictions.targets.row_indices)
    cost = cost_benefit.get_amounts("cost", predictions.targets.row_indices)
    return predictions.positive_mask * revenue - cost


def find_max_profit_threshold(predictions: LabeledPredictions, cost_benefit: CostBenefit) -> float | None:
    """Return the most profitable threshold, or None if it is best to predict no row as positive."""
    row_indices = predictions.targets.row_indices
    ranking = Ranking.from_scores(
        predictions.scores,
        predictions.positive_mask,
        predictions.pooled_targets.sample_weight,
        revenue=predictions.positive_mask * cost_benefit.get_amounts("revenue", row_indices),
        cost=cost_benefit.get_amounts("cost", row_indices),
    )
    return ranking.find_best_cutoff().threshold


def apply_threshold(
    predictions: LabeledPredictions, threshold: float, amounts: Float64Array | None = None
) -> LabeledPredictions:
    """Return `predictions` with the classes that `threshold` predicts, or that `amounts` [2, table row] do."""
    entry_amounts = None if amounts is None else amounts[:, predictions.targets.row_indices]
    decision_rule = Threshold(threshold, predictions.targets.positive_class_index)
    return replace(predictions, y_pred=decision_rule.predict_class_indices(predictions.outputs, entry_amounts))


def compute_operating_point(
    predictions: LabeledPredictions,
    threshold: float,
    source: str,
    profit_margins: Float64Array | None,
    optimism: ThresholdOptimism,
) -> OperatingPoint:
    """Estimate the rates and the profit of `predictions.y_pred`. `threshold` and `source` only label the result."""
    predicted_positive = predictions.predicted_positive_mask
    targets = predictions.pooled_targets
    profit = None
    if profit_margins is not None:
        profit = float(targets.sample_weight @ (profit_margins * predicted_positive)) - optimism.profit
    rates = estimate_rates(predicted_positive, targets, optimism, predictions.is_trained)
    return OperatingPoint(threshold, *rates, source=source, profit=profit)


def rescore_at_threshold(
    record: RunRecord,
    predictions: LabeledPredictions,
    threshold: float,
    source: str,
    profit_margins: Float64Array | None,
    threshold_search: ThresholdSearch | None = None,
    amounts: Float64Array | None = None,
) -> RunRecord:
    """Return `record` with the predicted classes, the label metrics and the operating point at `threshold`.

    Pass `threshold_search` if these same rows selected the threshold, to correct the scores for its optimism.
    """
    thresholded = apply_threshold(predictions, threshold, amounts)
    optimism = threshold_search.compute_optimism() if threshold_search else ThresholdOptimism()
    operating_point = compute_operating_point(thresholded, threshold, source, profit_margins, optimism)
    label_estimates = _estimate_label_metrics(record.scores.estimates, predictions, thresholded, optimism)

    id_column = record.predictions.columns[0]
    prediction_column = "prediction_" if id_column == "prediction" else "prediction"
    class_indices = thresholded.y_pred[thresholded.table_order_indices]
    predicted_labels = pl.Series(prediction_column, record.data.classes).gather(class_indices)
    return replace(
        record,
        analysis=replace(record.analysis, operating_point=operating_point),
        scores=replace(record.scores, estimates=Estimates(record.scores.estimates | label_estimates)),
        predictions=record.predictions.with_columns(predicted_labels),
    )


def _estimate_label_metrics(
    original_estimates: dict[str, Estimate],
    original: LabeledPredictions,
    thresholded: LabeledPredictions,
    optimism: ThresholdOptimism,
) -> dict[str, Estimate]:
    """Estimate the label metrics of `thresholded`, corrected for the selection of the model and of the threshold.

    The correction for the model is the one that `original_estimates` applied to the scores of `original`.
    """
    metrics = [METRICS[name] for name in LABEL_METRICS if name in original_estimates]
    if not metrics:
        return {}
    estimates = compute_estimates(
        thresholded.to_one_hot_outputs(),
        thresholded.targets,
        metrics,
        training_variance=thresholded.training_variance,
        temporal_baseline=thresholded.temporal_baseline,
    )
    original_statistics = compute_additive_statistics(
        original.to_one_hot_outputs()[None], original.repeat_normalized_targets, original.pooled_targets.split_indices
    )[0, 0]
    predicted_positive = thresholded.predicted_positive_mask
    apparent_confusion = compute_confusion_matrix(predicted_positive, thresholded.pooled_targets, ThresholdOptimism())
    corrected_confusion = compute_confusion_matrix(predicted_positive, thresholded.pooled_targets, optimism)
    for metric in metrics:
        correction = 0.0
        if thresholded.is_trained:
            uncorrected_score = float(metric(original_statistics, original.targets))
            correction = min(0.0, original_estimates[metric.name].value - uncorrected_score)
        if thresholded.targets.class_count == 2:
            corrected_score = score_confusion_matrix(metric, corrected_confusion)
            correction += float(corrected_score - score_confusion_matrix(metric, apparent_confusion))
        estimate = estimates[metric.name]
        shifted = np.array([estimate.value, estimate.low]) + np.nan_to_num(correction)
        value, low = np.clip(shifted, metric.lower_bound, metric.upper_bound).tolist()
        high = max(value, estimate.high)
        estimates[metric.name] = replace(estimate, value=value, low=min(low, estimate.low), high=high)
    return estimates
