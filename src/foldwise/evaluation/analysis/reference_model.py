"""Paired comparison of a model with the scores of a reference model, such as the one in production."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np
import polars as pl

from foldwise.evaluation.analysis.labeled_predictions import LabeledPredictions
from foldwise.evaluation.model_comparison import COMPARISON_SCHEMA
from foldwise.evaluation.record import CURRENT_MODEL_LABEL, RunRecord
from foldwise.metrics.definitions import METRICS, PROBABILITY_METRIC_NAMES
from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.metrics.split_statistics import SplitStatistics
from foldwise.stats.comparison import iter_paired_comparisons
from foldwise.stats.estimates import compute_estimates
from foldwise.utils.arrays import BoolArray, Float64Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.finding import Finding
from foldwise.utils.formatting import pluralize

CHANCE_AUC = 0.5


def add_reference_comparison(
    record: RunRecord,
    predictions: LabeledPredictions,
    reference_column: str,
    reference_scores: Float64Array,
    margin: float | None,
) -> RunRecord:
    """Return `record` with a comparison on each metric that both models support.

    `reference_scores` has one value per entry, and entries where it is NaN are excluded. `margin` is the equivalence
    margin of the primary metric. Multiclass predictions are compared as the positive class against the rest.
    """
    is_classification = bool(predictions.targets.class_count)
    scored_mask = ~np.isnan(reference_scores)
    targets = predictions.one_vs_rest_targets if is_classification else predictions.targets
    findings = []
    if not scored_mask.all():
        targets = _select_entries(targets, scored_mask)
        missing_rows = pluralize(len(np.unique(predictions.targets.row_indices[~scored_mask])), "row")
        message = f'"{reference_column}" is missing in {missing_rows}, which the comparison excludes.'
        findings.append(Finding("against_is_blank", message))
    if len(np.unique(targets.y_true)) < 2:
        raise InputError(
            f'The rows that have a score in "{reference_column}" all have the same target value, '
            "so the models cannot be compared."
        )
    if is_classification and _is_reversed(reference_scores[scored_mask], targets):
        reference_scores = 1 - reference_scores
        message = (
            f'High values of "{reference_column}" indicate a class other than "{record.data.pos_label}", '
            "so it was reversed for the comparison."
        )
        findings.append(Finding("against_is_reversed", message))

    paired_scores = np.stack([predictions.scores[scored_mask], reference_scores[scored_mask]])
    paired_outputs = _to_binary_outputs(paired_scores) if is_classification else paired_scores[..., None]
    metric_names = _select_metric_names(predictions, reference_scores[scored_mask])
    comparisons = iter_paired_comparisons(
        paired_outputs,
        targets,
        [METRICS[name] for name in metric_names],
        corrections=_compute_selection_corrections(record, predictions, metric_names),
        margins={} if margin is None else {record.scores.metric_name: margin},
        is_trained=predictions.is_trained,
    )
    table_rows = [
        {"model": CURRENT_MODEL_LABEL, "against": reference_column, "metric": metric_name} | asdict(comparison)
        for metric_name, comparison in comparisons
    ]
    comparison_table = pl.DataFrame(table_rows, COMPARISON_SCHEMA)
    reference_series = pl.Series("against", reference_scores[predictions.table_order_indices])
    analysis = replace(
        record.analysis,
        reference_column=reference_column,
        comparisons=pl.concat([comparison_table, record.analysis.comparisons], how="diagonal"),
        row_metadata=pl.DataFrame([*record.analysis.row_metadata, reference_series]),
    )
    return replace(record, analysis=analysis).add_findings(findings)


def _select_entries(targets: HoldoutTargets, entry_mask: BoolArray) -> HoldoutTargets:
    """Return the entries in `entry_mask`, with the remaining splits numbered consecutively."""
    targets = targets.select_entries(entry_mask)
    retained_splits, split_indices = np.unique(targets.split_indices, return_inverse=True)
    split_weights = None if targets.split_weights is None else targets.split_weights[retained_splits]
    return replace(targets, split_indices=split_indices.astype(np.int32), split_weights=split_weights)


def _is_reversed(scores: Float64Array, targets: HoldoutTargets) -> bool:
    """Return whether positive rows have significantly lower scores, as with credit scores."""
    auc_estimate = compute_estimates(_to_binary_outputs(scores), targets, [METRICS["auc"]])["auc"]
    return auc_estimate.high < CHANCE_AUC


def _select_metric_names(predictions: LabeledPredictions, reference_scores: Float64Array) -> list[str]:
    if not predictions.targets.class_count:
        return ["rmse", "mae", "r2"]
    if predictions.has_probabilities and reference_scores.min() >= 0 and reference_scores.max() <= 1:
        return ["auc", "gini", *PROBABILITY_METRIC_NAMES]
    return ["auc", "gini"]


def _compute_selection_corrections(
    record: RunRecord, predictions: LabeledPredictions, metric_names: Sequence[str]
) -> dict[str, float]:
    """Return each metric's estimate minus its uncorrected score. Multiclass corrections do not apply to one class."""
    if not predictions.is_trained or len(record.data.classes) > 2:
        return {}
    statistics = SplitStatistics.from_predictions(predictions.outputs[None], predictions.targets)
    corrections = {}
    for name in metric_names:
        uncorrected_score = float(METRICS[name](statistics.overall[0], statistics.targets))
        corrections[name] = float(np.nan_to_num(record.scores.estimates[name].value - uncorrected_score))
    return corrections


def _to_binary_outputs(scores: Float64Array) -> Float64Array:
    """Append a class axis to the positive class's `scores`."""
    return np.stack([1 - scores, scores], axis=-1)
