"""The steps of `validate`, which scores a fitted model on new rows and trains nothing.

`development` is the record of the run that trained the model, and `record` is that of the validation.
"""

import hashlib
import time
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from foldwise.config import AnalysisConfig, ValidateArguments, extract_option_group
from foldwise.dataset.problem import LeftOut
from foldwise.dataset.target import Target, read_sample_weight
from foldwise.estimators.predictor import Predictor
from foldwise.estimators.threshold import Threshold
from foldwise.evaluation.analysis.labeled_predictions import LabeledPredictions
from foldwise.evaluation.analysis.pipeline import analyze_predictions
from foldwise.evaluation.analysis.request import AnalysisRequest, get_requested_columns
from foldwise.evaluation.prediction_frames import build_prediction_columns, build_prediction_frame
from foldwise.evaluation.record import DataDescription, Provenance, RunRecord, ScoreSummary, ValidationSummary
from foldwise.evaluation.validation import data_checks
from foldwise.evaluation.validation.columns import read_target
from foldwise.evaluation.validation.data import ValidationData, compute_feature_statistics
from foldwise.evaluation.validation.degradation import get_skill_metric_name, iter_performance_findings
from foldwise.evaluation.validation.status import decide_status
from foldwise.evaluation.validation.training_overlap import (
    TRAINING_ROW_REASON,
    find_training_row_mask,
    iter_overlap_findings,
)
from foldwise.execution.thread_pool import ThreadPool
from foldwise.io import Table
from foldwise.metrics.definitions import METRICS, PROBABILITY_METRIC_NAMES, get_reported_metrics
from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.metrics.predictions import Predictions
from foldwise.splitting.files.fold_file import make_row_numbers
from foldwise.splitting.split_data import RowGroups
from foldwise.stats.subsampled_intervals import estimate_fixed_model
from foldwise.utils.arrays import BoolArray, Float64Array, Int32Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.finding import SEVERITIES
from foldwise.utils.formatting import format_names
from foldwise.utils.messages import Param
from foldwise.utils.versions import get_versions


@dataclass(frozen=True)
class _ScoredRows:
    """The new rows that have a target and a positive weight. If they cannot be scored, `target` is None."""

    target: Target | None
    sample_weight: Float64Array  # One per table row, as in `target`.
    row_indices: Int32Array
    predictions: Predictions  # One per item of `row_indices`.
    is_training_row: BoolArray  # One per table row.
    has_target_values: bool
    has_enough_new_rows: bool  # If False, `row_indices` also has the training rows, and nothing is scored.
    excluded_row_counts: dict[str, int]

    @classmethod
    def from_validation_data(
        cls, validation_data: ValidationData, development: RunRecord, threshold: Threshold | None
    ) -> Self:
        table = validation_data.table
        roles = validation_data.roles
        sample_weight = np.ones(table.row_count) if roles.weight is None else read_sample_weight(table, roles.weight)
        target = None
        if roles.target is not None and table.get_column(roles.target).count():
            target = read_target(table, roles.target, sample_weight > 0, development.data)
        used_mask = np.ones(table.row_count, bool) if target is None else target.used_mask
        excluded_row_counts = {} if target is None else target.count_excluded_rows()

        is_training_row = find_training_row_mask(development, validation_data, target)
        has_enough_new_rows = True
        if is_training_row.any():
            new_mask = used_mask & ~is_training_row & (sample_weight > 0)
            has_enough_new_rows = bool(new_mask.any() and (target is None or np.ptp(target.y[new_mask])))
            if has_enough_new_rows:
                used_mask = used_mask & ~is_training_row
                excluded_row_counts[TRAINING_ROW_REASON] = int(is_training_row.sum())
        row_indices = np.flatnonzero(used_mask).astype(np.int32)

        outputs = validation_data.outputs
        if len(row_indices) < table.row_count:  # Indexing copies the array.
            outputs = outputs[row_indices]
        predictions = Predictions(outputs)
        if validation_data.estimator_class_indices is not None and threshold is None:
            predictions = Predictions(outputs, predicted_classes=validation_data.estimator_class_indices[row_indices])
            predictions = predictions.to_extended(len(development.data.classes))
        return cls(
            target=replace(target, used_mask=used_mask) if target is not None and has_enough_new_rows else None,
            sample_weight=sample_weight,
            row_indices=row_indices,
            predictions=predictions,
            is_training_row=is_training_row,
            has_target_values=target is not None,
            has_enough_new_rows=has_enough_new_rows,
            excluded_row_counts=excluded_row_counts,
        )


def validate_model(
    development: RunRecord, predictor: Predictor, arguments: ValidateArguments, command: str
) -> RunRecord:
    """Return the record of `predictor` on `arguments.data`. If no row has a target, it has no estimates."""
    if arguments.threshold is not None and development.data.classes and development.data.pos_label is None:
        raise InputError(
            t"{Param('threshold')} requires a positive class, and this run has none. "
            t"Search again with {Param('positive')}."
        )
    start_time = time.perf_counter()
    threshold = predictor.resolve_threshold(arguments.threshold, None)
    validation_data = ValidationData.from_arguments(development, predictor, arguments)
    scored_rows = _ScoredRows.from_validation_data(validation_data, development, threshold)
    if not scored_rows.has_target_values and get_requested_columns(arguments):
        raise InputError(
            t"{Param('by')} and {Param('against')} require target values, "
            t'and {validation_data.table.source_name} has none in a column "{development.data.target_name}".'
        )

    record = RunRecord(
        data=_describe_data(development.data, predictor, validation_data, scored_rows),
        provenance=_build_provenance(development.provenance, validation_data, scored_rows, threshold, command),
        scores=ScoreSummary(
            model_name=development.scores.model_name,
            estimation_method="new rows",
            scheme_description="none: the model was trained on other rows",
        ),
        predictions=_build_predictions_table(development.data, predictor, validation_data, scored_rows, threshold),
        validation=ValidationSummary(
            development_estimates=development.scores.estimates,
            development_source_name=development.data.source_name,
            training_row_count=int(scored_rows.is_training_row.sum()),
        ),
    )
    record = _add_data_checks(record, development, predictor, arguments, validation_data, scored_rows)
    if scored_rows.target is not None:
        targets = _build_targets(validation_data, scored_rows, scored_rows.target)
        config = _resolve_analysis_config(development, arguments, validation_data.table, threshold)
        has_probabilities = predictor.has_probabilities
        request = AnalysisRequest.from_config(config, validation_data.table, scored_rows.target, has_probabilities)
        record = _add_estimates(record, development, scored_rows.predictions, targets, has_probabilities)
        labeled = LabeledPredictions.from_outputs(scored_rows.predictions, targets, has_probabilities, is_trained=False)
        if threshold and set(threshold.amount_columns) <= validation_data.table.columns.keys():
            request = replace(request, decision_amounts=threshold.read_amounts(validation_data.table))
        is_threshold_from_run = threshold is not None and arguments.threshold is None
        record = _add_analyses(record, labeled, request, is_threshold_from_run)
        record = replace(record, findings=[*iter_performance_findings(record, development), *record.findings])

    findings = [
        *iter_overlap_findings(scored_rows.is_training_row, scored_rows.has_enough_new_rows),
        *record.findings,
        *data_checks.iter_missing_metadata_findings(development, predictor),
    ]
    record = replace(record, findings=sorted(findings, key=lambda finding: SEVERITIES.index(finding.weight)))
    verdict = decide_status(record)
    return replace(
        record,
        validation=replace(record.require_validation(), status=verdict.status, verdict=verdict.message),
        provenance=replace(record.provenance, elapsed_seconds=time.perf_counter() - start_time),
    )


def _add_data_checks(
    record: RunRecord,
    development: RunRecord,
    predictor: Predictor,
    arguments: ValidateArguments,
    validation_data: ValidationData,
    scored_rows: _ScoredRows,
) -> RunRecord:
    """Check the features of every row that did not train the model, or of all rows if nothing else is left."""
    statistics = validation_data.feature_statistics
    sample_weight = scored_rows.sample_weight
    if scored_rows.is_training_row.any() and scored_rows.has_enough_new_rows:
        is_new_row = ~scored_rows.is_training_row
        statistics = compute_feature_statistics(development, predictor, arguments, is_new_row, sample_weight)
        sample_weight = np.where(is_new_row, sample_weight, 0)
    record = data_checks.add_anomalies(record, predictor, statistics.input_checker, ThreadPool(arguments.jobs))
    return data_checks.add_drift(record, development, validation_data, statistics, sample_weight)


def _describe_data(
    development_data: DataDescription, predictor: Predictor, validation_data: ValidationData, scored_rows: _ScoredRows
) -> DataDescription:
    target_name = validation_data.roles.target or development_data.target_name
    notes = list(validation_data.table.notes)
    if development_data.weight_column and validation_data.roles.weight is None:
        notes.append(f'There is no weight column "{development_data.weight_column}", so every row has a weight of 1.')
    if text_feature_names := predictor.schema.text_feature_names:
        notes.append(
            f"Text has no stability index, so drift in {format_names(text_feature_names)} is detected only "
            "through the model's scores."
        )
    if predictor.threshold:
        notes += predictor.threshold.iter_missing_column_notes(validation_data.table)
    if not scored_rows.has_target_values:
        notes.append(f'There are no target values in a column "{target_name}".')
    return DataDescription(
        source_name=validation_data.table.source_name,
        target_name=target_name,
        classes=development_data.classes,
        class_order=development_data.class_order,
        pos_label=development_data.pos_label,
        row_count=len(scored_rows.row_indices),
        feature_names=development_data.feature_names,
        exclusions=LeftOut(rows=scored_rows.excluded_row_counts, columns={}),
        notes=notes,
        missing_counts=dict(validation_data.missing_counts),
        weight_column=validation_data.roles.weight,
    )


def _build_provenance(
    development_provenance: Provenance,
    validation_data: ValidationData,
    scored_rows: _ScoredRows,
    threshold: Threshold | None,
    command: str,
) -> Provenance:
    hashed_arrays = [validation_data.row_hashes, scored_rows.sample_weight]
    if scored_rows.target is not None:
        hashed_arrays += [scored_rows.target.y, scored_rows.target.used_mask]
    digest = hashlib.sha256()
    for array in hashed_arrays:
        digest.update(np.ascontiguousarray(array).data)
    data_fingerprint = digest.hexdigest()
    # The run ID names the default run directory, so this string must be the same in every release.
    threshold_key = threshold and f"Threshold(value={threshold.value!r}, hit={threshold.positive_index!r})"
    run_key = f"({data_fingerprint!r}, {development_provenance.run_id!r}, {threshold_key})"
    return Provenance(
        run_id=hashlib.sha256(run_key.encode()).hexdigest(),
        command=command,
        seed=development_provenance.seed,
        data_fingerprint=data_fingerprint,
        versions=get_versions(),
    )


def _build_predictions_table(
    development_data: DataDescription,
    predictor: Predictor,
    validation_data: ValidationData,
    scored_rows: _ScoredRows,
    threshold: Threshold | None,
) -> pl.DataFrame:
    table = validation_data.table
    roles = validation_data.roles
    classes = development_data.classes
    row_indices = scored_rows.row_indices
    columns = {"fold": pl.ones(len(row_indices), pl.Int64, eager=True)}
    if roles.weight:
        columns["weight"] = pl.Series(scored_rows.sample_weight[row_indices])
    if scored_rows.target is not None:
        y_true = scored_rows.target.y[row_indices]
        columns["actual"] = pl.Series(classes).gather(y_true) if classes else pl.Series(y_true)
    predictions = scored_rows.predictions
    amounts = threshold.read_amounts(table) if threshold else None
    if amounts is not None:
        amounts = amounts[:, row_indices]
    columns |= build_prediction_columns(predictions.outputs, classes, predictor.has_probabilities, threshold, amounts)
    if predictions.predicted_classes is not None:
        columns["prediction"] = pl.Series(classes).gather(predictions.predicted_classes)
    row_ids = make_row_numbers(table.row_count) if roles.id is None else table.get_column(roles.id)
    return build_prediction_frame(row_ids.gather(row_indices), columns)


def _build_targets(validation_data: ValidationData, scored_rows: _ScoredRows, target: Target) -> HoldoutTargets:
    row_indices = scored_rows.row_indices
    unit_ids = row_indices
    if validation_data.roles.group is not None:
        group_labels = validation_data.table.get_column(validation_data.roles.group)
        unit_ids = RowGroups.from_nullable_column(group_labels).codes[row_indices]
    return HoldoutTargets(
        y_true=target.y[row_indices],
        sample_weight=scored_rows.sample_weight[row_indices],
        split_indices=np.zeros_like(row_indices),
        row_indices=row_indices,
        unit_ids=unit_ids,
        class_count=len(target.classes),
        positive_class_index=0 if target.pos_label is None else target.classes.index(target.pos_label),
    )


def _resolve_analysis_config(
    development: RunRecord, arguments: ValidateArguments, table: Table, threshold: Threshold | None
) -> AnalysisConfig:
    """Return the analysis options. Revenue and cost default to the run's, unless `table` lacks a column of theirs."""
    config = replace(extract_option_group(arguments, AnalysisConfig), threshold=threshold.value if threshold else None)
    amount_specs = development.analysis.cost_benefit
    if any(isinstance(spec, str) and spec not in table.columns for spec in amount_specs.values()):
        return config
    return replace(
        config,
        revenue=amount_specs.get("revenue") if config.revenue is None else config.revenue,
        cost=amount_specs.get("cost") if config.cost is None else config.cost,
    )


def _add_estimates(
    record: RunRecord,
    development: RunRecord,
    predictions: Predictions,
    targets: HoldoutTargets,
    has_probabilities: bool,
) -> RunRecord:
    metrics = get_reported_metrics(targets.class_count, development.scores.metric_name)
    if targets.class_count and not has_probabilities:
        metrics = {name: metric for name, metric in metrics.items() if name not in PROBABILITY_METRIC_NAMES}
    estimates = estimate_fixed_model(predictions, targets, list(metrics.values()))
    metric_name = development.scores.metric_name
    if metric_name not in METRICS or metric_name not in estimates:  # A custom metric is not stored with the run.
        metric_name = get_skill_metric_name(record)
    best_score = estimates[metric_name].value
    scores = replace(record.scores, estimates=estimates, metric_name=metric_name, best_score=best_score)
    return replace(record, scores=scores)


def _add_analyses(
    record: RunRecord, predictions: LabeledPredictions, request: AnalysisRequest, is_threshold_from_run: bool
) -> RunRecord:
    """Run the requested analyses. A validation never tunes the threshold."""
    record = analyze_predictions(record, predictions, request, threshold_tuning_predictions=None)
    operating_point = record.analysis.operating_point
    if operating_point and is_threshold_from_run and request.decision_amounts is None:
        analysis = replace(record.analysis, operating_point=replace(operating_point, source="run"))
        record = replace(record, analysis=analysis)
    return record
