"""The steps of `score`, which evaluates the scores of another tool and trains nothing."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from foldwise.config import ScoreArguments, extract_option_group, to_tuple
from foldwise.dataset.problem import LeftOut
from foldwise.dataset.target import Target, read_sample_weight
from foldwise.diagnostics.findings import iter_baseline_findings, iter_fold_findings
from foldwise.evaluation.analysis.labeled_predictions import LabeledPredictions
from foldwise.evaluation.analysis.pipeline import analyze_predictions
from foldwise.evaluation.analysis.reference_model import CHANCE_AUC
from foldwise.evaluation.analysis.request import AnalysisRequest, get_requested_columns, read_score_column
from foldwise.evaluation.prediction_frames import build_prediction_frame, build_scored_prediction_columns
from foldwise.evaluation.record import DataDescription, ExternalScoreSource, Provenance, RunRecord, ScoreSummary
from foldwise.io import ReadOptions, Table, load_table
from foldwise.metrics.definitions import get_reported_metrics
from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.metrics.predictions import Predictions
from foldwise.splitting.files.fold_file import make_row_numbers
from foldwise.stats.estimates import Estimate, compute_estimates
from foldwise.utils.arrays import Array, BoolArray, Float64Array, Int32Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.finding import Finding
from foldwise.utils.formatting import format_names, format_score, pluralize
from foldwise.utils.messages import Message, Param
from foldwise.utils.versions import get_versions

RANKING_METRICS = ("auc", "gini", "average_precision", "ks", "lift")
PROBABILITY_SUM_TOLERANCE = 0.02  # Class probabilities that were rounded for export do not sum exactly to 1.


@dataclass(frozen=True)
class _ModelOutputs:
    """Score columns in the form of a model's outputs, with one entry per scored row in table order."""

    classes: tuple[Any, ...]  # The target's classes, or two classes if there is a single score column.
    y_true: Array
    outputs: Float64Array  # [row, class], or [row, 1] for regression
    has_probabilities: bool

    @classmethod
    def from_scores(cls, target: Target, score_names: list[str], scores: Float64Array) -> Self:
        """Interpret `scores` [row, column] as predicted values, as a score per class, or as the positive class's."""
        classes = target.classes
        y_true = target.y[target.used_mask]
        if not classes:
            if len(score_names) > 1:
                raise InputError(
                    t'{Param("score")} must name one column for the regression target "{target.values.name}", '
                    t"got {len(score_names)} columns."
                )
            return cls(classes, y_true, scores, has_probabilities=False)

        is_in_unit_interval = bool(scores.min() >= 0 and scores.max() <= 1)
        if len(score_names) > 1:
            outputs = np.ascontiguousarray(scores[:, _match_columns_to_classes(score_names, classes)])
            sums_to_one = bool(np.allclose(outputs.sum(1), 1, atol=PROBABILITY_SUM_TOLERANCE))
            return cls(classes, y_true, outputs, has_probabilities=is_in_unit_interval and sums_to_one)
        if target.pos_label is None:
            raise InputError(
                t'"{target.values.name}" has {len(classes)} classes. Specify the class that the score refers to with '
                t"{Param('positive')}, pass one {Param('score')} column per class, "
                t"or use {Param('task', 'regression')}."
            )

        other_labels = [label for label in classes if label != target.pos_label]
        negative_label = other_labels[0] if len(other_labels) == 1 else f"not {target.pos_label}"
        output_sum = 1 if is_in_unit_interval else 0
        # The positive class is always last, so that a tie at 0.5 is resolved in the same way for any labels.
        return cls(
            classes=(negative_label, target.pos_label),
            y_true=(y_true == classes.index(target.pos_label)).astype(np.int32),
            outputs=np.hstack([output_sum - scores, scores]),
            has_probabilities=is_in_unit_interval,
        )


def evaluate_external_scores(arguments: ScoreArguments, command: str) -> RunRecord:
    """Return the record of the score columns that `arguments` names."""
    start_time = time.perf_counter()
    table = _load_score_table(arguments)
    target_name = table.resolve_column_name(arguments.target)
    score_names = [table.resolve_column_name(name) for name in to_tuple(arguments.score)]
    if arguments.weight is None and table.weight_column not in (None, target_name, *score_names):
        arguments = replace(arguments, weight=table.weight_column)
        table.notes.append(f'Rows are weighted by "{table.weight_column}", as the file declares.')
    scores = np.column_stack([read_score_column(table, name) for name in score_names])
    sample_weight = np.ones(table.row_count)
    if arguments.weight is not None:
        sample_weight = read_sample_weight(table, table.resolve_column_name(arguments.weight))
    usable_mask, excluded_row_counts = _find_usable_rows(table, arguments, scores, sample_weight)
    target = Target.from_table(table, target_name, usable_mask, arguments.task, arguments.positive)
    model_outputs = _ModelOutputs.from_scores(target, score_names, scores[target.used_mask])
    request = AnalysisRequest.from_config(arguments, table, target, model_outputs.has_probabilities)

    targets = _build_targets(table, arguments, target, model_outputs, sample_weight)
    split_order = np.argsort(targets.split_indices, kind="stable")
    predictions = LabeledPredictions.from_outputs(
        model_outputs.outputs[split_order],
        targets.select_entries(split_order),
        model_outputs.has_probabilities,
        is_trained=False,
    )
    score_summary = _summarize_scores(table, arguments, predictions, score_names)
    provenance = _build_provenance(model_outputs, targets, target.values.name, score_names, command)
    classes = model_outputs.classes
    record = RunRecord(
        data=DataDescription(
            source_name=table.source_name,
            target_name=target.values.name,
            classes=classes,
            class_order=target.class_order if set(target.class_order) == set(classes) else (),
            pos_label=target.pos_label,
            row_count=len(targets),
            feature_names=tuple(score_names),
            exclusions=LeftOut(rows=excluded_row_counts, columns={}),
            notes=table.notes,
        ),
        provenance=replace(provenance, elapsed_seconds=time.perf_counter() - start_time),
        scores=score_summary,
        predictions=_build_predictions_table(table, arguments, model_outputs, targets),
        findings=list(_iter_findings(score_summary.estimates, predictions.targets, classes, target)),
        external_scores=ExternalScoreSource(tuple(score_names)),
    )
    return analyze_predictions(record, predictions, request, threshold_tuning_predictions=predictions)


def _load_score_table(arguments: ScoreArguments) -> Table:
    score_names = to_tuple(arguments.score)
    optional_names = [name for name in (arguments.fold, arguments.weight, arguments.group) if name is not None]
    column_names = [arguments.target, *score_names, *optional_names, *get_requested_columns(arguments)]
    if not score_names or not all(isinstance(name, str) for name in column_names):
        raise InputError(
            t"{Param('target')}, {Param('score')} and the other column options must be names of columns in the table, "
            t"as in {Param('score', 'p')}."
        )
    # A string amount is a number or a column name, which only the table can decide. All columns are then read.
    has_string_amount = isinstance(arguments.revenue, str) or isinstance(arguments.cost, str)
    read_options = extract_option_group(arguments, ReadOptions)
    table = load_table(arguments.data, read_options, required_columns=None if has_string_amount else column_names)
    if table.resolve_column_name(arguments.target) in map(table.resolve_column_name, score_names):
        raise InputError(
            t'"{arguments.target}" is the target, so it cannot be used for {Param("score")}. Choose another column.'
        )
    return table


def _find_usable_rows(
    table: Table, arguments: ScoreArguments, scores: Float64Array, sample_weight: Float64Array
) -> tuple[BoolArray, dict[str, int]]:
    """Return the mask of the rows that can be scored, and the count of the others by their first reason."""
    exclusion_masks = {"the score is blank": np.isnan(scores).any(1), "the weight is zero or blank": sample_weight == 0}
    for role, name in {"target": arguments.target, "fold": arguments.fold, "group": arguments.group}.items():
        if name is not None:
            exclusion_masks[f"the {role} is blank"] = table.get_column(name).is_null().to_numpy()
    usable_mask = np.ones(table.row_count, bool)
    excluded_row_counts = {}
    for reason, exclusion_mask in exclusion_masks.items():
        if row_count := int((usable_mask & exclusion_mask).sum()):
            excluded_row_counts[reason] = row_count
            usable_mask &= ~exclusion_mask
    if not usable_mask.any():
        reasons = ", or ".join(excluded_row_counts)
        raise InputError(f"No row of {table.source_name} can be scored: {reasons}. Check those columns.")
    return usable_mask, excluded_row_counts


def _match_columns_to_classes(score_names: list[str], classes: Sequence[Any]) -> list[int]:
    """Return the index of each class's score column, whose name ends in that label and in no longer one."""
    labels = [str(label) for label in classes]
    labels_by_length = sorted(labels, key=len, reverse=True)
    matched_labels = []
    for name in score_names:
        suffixes = (label for label in labels_by_length if name.casefold().endswith(label.casefold()))
        matched_labels.append(next(suffixes, ""))
    if sorted(matched_labels) != sorted(labels):
        raise InputError(
            t"Cannot match the scores {format_names(score_names)} to the classes {format_names(labels)}. "
            t"Pass one {Param('score')} column, or one per class with a name that ends in its label."
        )
    return [matched_labels.index(label) for label in labels]


def _build_targets(
    table: Table, arguments: ScoreArguments, target: Target, model_outputs: _ModelOutputs, sample_weight: Float64Array
) -> HoldoutTargets:
    """Return the targets in table order. They must be sorted by split before they are scored."""
    row_indices = np.flatnonzero(target.used_mask).astype(np.int32)
    unit_ids = row_indices
    if arguments.group is not None:
        unit_ids = _encode_labels(table.get_column(arguments.group).gather(row_indices))
    return HoldoutTargets(
        y_true=model_outputs.y_true,
        sample_weight=sample_weight[row_indices],
        split_indices=_encode_labels(_read_fold_labels(table, arguments.fold, row_indices)),
        row_indices=row_indices,
        unit_ids=unit_ids,
        class_count=len(model_outputs.classes),
        positive_class_index=0 if target.pos_label is None else model_outputs.classes.index(target.pos_label),
    )


def _read_fold_labels(table: Table, fold_column: str | None, row_indices: Int32Array) -> pl.Series:
    """Return each row's fold label. Without a fold column, all rows are in fold 1."""
    if fold_column is None:
        return pl.ones(len(row_indices), pl.Int64, eager=True)
    return table.get_column(fold_column).gather(row_indices)


def _encode_labels(labels: pl.Series) -> Int32Array:
    """Return each label's index among the sorted distinct labels."""
    return np.asarray(labels.rank("dense").to_numpy() - 1, np.int32)


def _summarize_scores(
    table: Table, arguments: ScoreArguments, predictions: LabeledPredictions, score_names: list[str]
) -> ScoreSummary:
    targets = predictions.targets
    metrics = get_reported_metrics(targets.class_count)
    if targets.class_count and not predictions.has_probabilities:
        metrics = {name: metric for name, metric in metrics.items() if name in RANKING_METRICS}
    estimates = compute_estimates(predictions.outputs, targets, metrics.values())
    metric_name = "auc" if targets.class_count else "rmse"
    scheme_description = "none given"
    if arguments.fold is not None:
        fold_column = table.resolve_column_name(arguments.fold)
        scheme_description = f'{pluralize(targets.split_count, "fold")}, from the column "{fold_column}"'
    return ScoreSummary(
        model_name=format_names(score_names),
        metric_name=metric_name,
        estimates=estimates,
        estimation_method="given",
        best_score=estimates[metric_name].value,
        scheme_description=scheme_description,
    )


def _build_provenance(
    model_outputs: _ModelOutputs, targets: HoldoutTargets, target_name: str, score_names: list[str], command: str
) -> Provenance:
    digest = hashlib.sha256(repr(model_outputs.classes).encode())
    for array in (
        targets.y_true,
        model_outputs.outputs,
        targets.sample_weight,
        targets.split_indices,
        targets.unit_ids,
    ):
        digest.update(array.tobytes())
    data_fingerprint = digest.hexdigest()
    run_key = repr((data_fingerprint, target_name, score_names, targets.positive_class_index))
    return Provenance(
        run_id=hashlib.sha256(run_key.encode()).hexdigest(),
        command=command,
        data_fingerprint=data_fingerprint,
        versions=get_versions(),
    )


def _build_predictions_table(
    table: Table, arguments: ScoreArguments, model_outputs: _ModelOutputs, targets: HoldoutTargets
) -> pl.DataFrame:
    fold_labels = _read_fold_labels(table, arguments.fold, targets.row_indices)
    if fold_labels.dtype.is_float() and (fold_labels == fold_labels.round()).all():
        fold_labels = fold_labels.cast(pl.Int64)
    columns = {"fold": fold_labels}
    if arguments.weight:
        columns["weight"] = pl.Series(targets.sample_weight)
    columns |= build_scored_prediction_columns(
        targets.y_true, Predictions(model_outputs.outputs), model_outputs.classes, model_outputs.has_probabilities
    )
    has_single_score_column = len(to_tuple(arguments.score)) == 1
    if model_outputs.classes and has_single_score_column and not model_outputs.has_probabilities:
        del columns["prediction"]  # A single ranking score has no default threshold.
    return build_prediction_frame(make_row_numbers(table.row_count).gather(targets.row_indices), columns)


def _iter_findings(
    estimates: dict[str, Estimate], targets: HoldoutTargets, output_classes: tuple[Any, ...], target: Target
) -> Iterator[Finding]:
    metric_name = "auc" if targets.class_count else "r2"
    estimate = estimates[metric_name]
    if targets.class_count == 2 and estimate.high < CHANCE_AUC:
        other_label = output_classes[0]
        remedy = Message("Check which class a high score indicates.")
        if other_label in target.classes and other_label != target.pos_label:
            remedy = Message(t"If a high score indicates the other class, use {Param('positive', str(other_label))}.")
        message = f'AUC is {format_score(estimate.value)}: rows of "{target.pos_label}" tend to have the lower scores.'
        yield Finding("reversed_score", message, remedy)
    else:
        yield from iter_baseline_findings(metric_name, estimate, is_trained_model=False)
    yield from iter_fold_findings(targets, estimates, is_trained_model=False)
