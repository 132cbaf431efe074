"""Conversion of a `RunRecord` to the structs of `schema.run`. `record_decoder` is the inverse."""

from collections.abc import Mapping

from msgspec import convert

from foldwise.evaluation.prediction_profiles import (
    compute_bias_profile,
    compute_score_profile,
    compute_training_checksum,
)
from foldwise.evaluation.record import ExplanationSummary, RunRecord, SearchSummary, Segment, ValidationSummary
from foldwise.evaluation.resampling_design import ResamplingDesign
from foldwise.persistence.hyperparameters import serialize_param
from foldwise.persistence.schema.run import (
    ModelRunSummary,
    RunDocument,
    RunTables,
    StoredDesign,
    StoredEstimate,
    StoredExclusions,
    StoredFinding,
    StoredLearningCurvePoint,
    StoredOperatingPoint,
    StoredPermutationTest,
    StoredRangeDiagnostic,
    StoredRate,
    StoredScoreChange,
    StoredSegment,
)
from foldwise.stats.estimates import Estimate
from foldwise.stats.operating_point import OperatingPoint, RateEstimate


def encode_run_document(record: RunRecord) -> RunDocument:
    """Return all of `record` except its tables."""
    data = record.data
    search = record.search or SearchSummary()
    explanation = record.explanation or ExplanationSummary()
    validation = record.validation or ValidationSummary()
    curve = record.learning_curve
    return RunDocument(
        kind=record.kind,
        source=data.source_name,
        target=data.target_name,
        target_column=data.target_column,
        task=data.task,
        classes=list(data.classes),
        class_order=list(data.class_order),
        positive=data.pos_label,
        rows=data.row_count,
        inputs=list(data.feature_names),
        left_out=StoredExclusions(rows=data.exclusions.rows, columns=data.exclusions.columns),
        notes=data.notes,
        missing=data.missing_counts,
        weight_column=data.weight_column,
        time_column=data.time_column,
        monotonic=data.monotonic,
        run_id=record.provenance.run_id,
        command=record.provenance.command,
        options=record.provenance.options,
        seed=record.provenance.seed,
        data_fingerprint=record.provenance.data_fingerprint,
        versions=record.provenance.versions,
        seconds=record.provenance.elapsed_seconds,
        best_model=record.scores.model_name,
        metric=record.scores.metric_name,
        estimate=_encode_estimates(record.scores.estimates),
        method=record.scores.estimation_method,
        best_score=record.scores.best_score,
        scheme=record.scores.scheme_description,
        findings=[
            StoredFinding(code=finding.code, message=finding.message, remedy=finding.remedy, weight=finding.weight)
            for finding in record.findings
        ],
        stakes=record.analysis.cost_benefit,
        at_threshold=_encode_operating_point(record.analysis.operating_point),
        segments=[_encode_segment(segment) for segment in record.analysis.segments],
        against=record.analysis.reference_column,
        design=_encode_design(search.design),
        core_seconds=search.cpu_seconds,
        select=search.selection_rule,
        best_params={name: serialize_param(value) for name, value in search.best_params.items()},
        chosen=search.best_candidate_number,
        selection_score=search.selection_score,
        final_model=search.final_components,
        ranges=[
            StoredRangeDiagnostic(setting=item.setting, verdict=item.verdict, message=item.message, remedy=item.remedy)
            for item in search.range_diagnostics
        ],
        algorithms=search.algorithm_descriptions,
        model_specifications=search.model_specifications,
        models={name: _encode_estimates(estimates) for name, estimates in search.model_estimates.items()},
        corrected=_encode_estimates(search.corrected_estimates),
        bootstrap=search.bootstrap_estimates,
        ambiguous_column=search.ambiguous_column,
        value_estimates={key: _encode_estimates(estimates) for key, estimates in search.value_estimates.items()},
        learning_curve=convert(curve.points if curve else [], list[StoredLearningCurvePoint], from_attributes=True),
        learning_trend=curve.trend if curve else None,
        learning_change=convert(curve.last_change if curve else None, StoredScoreChange | None, from_attributes=True),
        permutation_test=convert(record.permutation_test, StoredPermutationTest | None, from_attributes=True),
        importance_note=explanation.importance_note,
        effects_note=explanation.effects_note,
        status=validation.status,
        verdict=validation.verdict,
        rows_in_training=validation.training_row_count,
        development=_encode_estimates(validation.development_estimates),
        development_source=validation.development_source_name,
        score_psi=validation.score_psi,
        score_profile={} if record.model_file is None else record.model_file.score_profile,
    )


def encode_run_tables(record: RunRecord) -> RunTables:
    """Return the tables of `record`. Those of a section that it lacks are empty."""
    search = record.search or SearchSummary()
    explanation = record.explanation or ExplanationSummary()
    validation = record.validation or ValidationSummary()
    return RunTables(
        predictions=record.predictions,
        amounts=record.analysis.cost_benefit_amounts,
        comparisons=record.analysis.comparisons,
        row_values=record.analysis.row_metadata,
        folds=search.folds,
        training_rows=search.training_row_hashes,
        candidates=search.candidates,
        fold_scores=search.fold_scores,
        rounds=search.rounds,
        standings=search.standings,
        model_predictions=search.model_predictions,
        loss_curves=search.loss_curves,
        on_training=search.training_predictions,
        importance=explanation.importance,
        effect_curves=explanation.effect_curves,
        coefficients=explanation.coefficients,
        network_weights=explanation.network_weights,
        development_curves=validation.development_curves,
        drift=validation.drift,
        distributions=validation.distributions,
    )


def encode_model_run_summary(record: RunRecord) -> ModelRunSummary:
    """Return the part of `record` that is stored in its model file."""
    return ModelRunSummary(
        source=record.data.source_name,
        target=record.data.target_name,
        target_column=record.data.target_column,
        class_order=list(record.data.class_order),
        rows=record.data.row_count,
        metric=record.scores.metric_name,
        estimate=_encode_estimates(record.scores.estimates),
        best_model=record.scores.model_name,
        at_threshold=_encode_operating_point(record.analysis.operating_point),
        score_profile=compute_score_profile(record),
        bias_profile=compute_bias_profile(record),
        training_checksum=compute_training_checksum(record),
        weight_column=record.data.weight_column,
        time_column=record.data.time_column,
        monotonic=record.data.monotonic,
    )


def _encode_estimates(estimates: Mapping[str, Estimate]) -> dict[str, StoredEstimate]:
    return {
        metric_name: StoredEstimate(
            value=estimate.value,
            low=estimate.low,
            high=estimate.high,
            baseline=estimate.baseline,
            error=estimate.error,
            folds=list(estimate.folds),
        )
        for metric_name, estimate in estimates.items()
    }


def _encode_rate(rate: RateEstimate) -> StoredRate:
    return StoredRate(value=rate.value, low=rate.low, high=rate.high)


def _encode_operating_point(operating_point: OperatingPoint | None) -> StoredOperatingPoint | None:
    if operating_point is None:
        return None
    return StoredOperatingPoint(
        threshold=operating_point.threshold,
        sensitivity=_encode_rate(operating_point.sensitivity),
        specificity=_encode_rate(operating_point.specificity),
        ppv=_encode_rate(operating_point.ppv),
        npv=_encode_rate(operating_point.npv),
        source=operating_point.source,
        profit=operating_point.profit,
    )


def _encode_segment(segment: Segment) -> StoredSegment:
    return StoredSegment(
        column=segment.column,
        level=segment.level,
        rows=segment.rows,
        estimate=_encode_estimates(segment.estimate),
        thin=segment.thin,
        hits=segment.hits,
        observed=segment.observed,
        predicted=segment.predicted,
    )


def _encode_design(design: ResamplingDesign) -> StoredDesign:
    return StoredDesign(
        scheme=design.scheme,
        splits=design.split_count,
        repeats=design.repeat_count,
        tested=design.test_row_count,
        choosing=design.validation_row_count,
        in_time=design.is_time_ordered,
        bagged=design.is_bagged,
        blocks=design.block_count,
    )
