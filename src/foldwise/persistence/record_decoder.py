"""Conversion of the structs of `schema.run` to a `RunRecord`. `record_encoder` is the inverse."""

import math
from collections.abc import Mapping

from foldwise.dataset.problem import LeftOut
from foldwise.diagnostics.search_range import SearchRangeDiagnostic
from foldwise.evaluation.record import (
    AnalysisResults,
    DataDescription,
    ExplanationSummary,
    ExternalScoreSource,
    ModelFileSummary,
    Provenance,
    RunRecord,
    ScoreSummary,
    SearchSummary,
    Segment,
    ValidationSummary,
)
from foldwise.evaluation.refit_results import LearningCurve, LearningCurvePoint, PermutationTest, ScoreChange
from foldwise.evaluation.resampling_design import ResamplingDesign
from foldwise.persistence.hyperparameters import deserialize_param
from foldwise.persistence.schema.model import ModelDocument
from foldwise.persistence.schema.run import (
    NullableFloat,
    RunDocument,
    RunTables,
    StoredDesign,
    StoredEstimate,
    StoredOperatingPoint,
    StoredPermutationTest,
    StoredRate,
    StoredSegment,
)
from foldwise.stats.estimates import Estimate, Estimates
from foldwise.stats.operating_point import OperatingPoint, RateEstimate
from foldwise.utils.finding import Finding


def decode_run_record(document: RunDocument, tables: RunTables) -> RunRecord:
    """Return the record of a run directory, with the sections that its `kind` implies."""
    is_trained = document.kind in ("search", "evaluate")
    return RunRecord(
        data=_decode_data_description(document),
        provenance=Provenance(
            run_id=document.run_id,
            command=document.command,
            options=document.options,
            seed=document.seed,
            data_fingerprint=document.data_fingerprint,
            versions=document.versions,
            elapsed_seconds=document.seconds,
        ),
        scores=ScoreSummary(
            model_name=document.best_model,
            metric_name=document.metric,
            estimates=_decode_estimates(document.estimate),
            estimation_method=document.method,
            best_score=_decode_float(document.best_score),
            scheme_description=document.scheme,
        ),
        predictions=tables.predictions,
        findings=[
            Finding(code=stored.code, message=stored.message, remedy=stored.remedy, weight=stored.weight)
            for stored in document.findings
        ],
        analysis=AnalysisResults(
            cost_benefit=document.stakes,
            cost_benefit_amounts=tables.amounts,
            operating_point=_decode_operating_point(document.at_threshold),
            segments=[_decode_segment(stored) for stored in document.segments],
            reference_column=document.against,
            comparisons=tables.comparisons,
            row_metadata=tables.row_values,
        ),
        search=_decode_search(document, tables) if is_trained else None,
        explanation=_decode_explanation(document, tables) if is_trained else None,
        learning_curve=_decode_learning_curve(document),
        permutation_test=_decode_permutation_test(document.permutation_test),
        validation=_decode_validation(document, tables) if document.kind == "validate" else None,
        external_scores=ExternalScoreSource(tuple(document.inputs)) if document.kind == "score" else None,
    )


def decode_model_record(document: ModelDocument, run_id: str) -> RunRecord:
    """Return the record of a model file that is loaded without its run directory."""
    summary = document.about
    return RunRecord(
        data=DataDescription(
            source_name=summary.source,
            target_name=summary.target,
            target_column=summary.target_column,
            classes=tuple(document.classes),
            class_order=tuple(summary.class_order),
            pos_label=document.positive,
            row_count=summary.rows,
            feature_names=document.schema.passed or document.schema.inputs,
            weight_column=summary.weight_column,
            time_column=summary.time_column,
            monotonic=summary.monotonic,
        ),
        provenance=Provenance(run_id=run_id),
        scores=ScoreSummary(
            model_name=summary.best_model, metric_name=summary.metric, estimates=_decode_estimates(summary.estimate)
        ),
        analysis=AnalysisResults(operating_point=_decode_operating_point(summary.at_threshold)),
        model_file=ModelFileSummary(summary.score_profile, summary.bias_profile, summary.training_checksum),
    )


def _decode_data_description(document: RunDocument) -> DataDescription:
    return DataDescription(
        source_name=document.source,
        target_name=document.target,
        target_column=document.target_column,
        classes=tuple(document.classes),
        class_order=tuple(document.class_order),
        pos_label=document.positive,
        row_count=document.rows,
        feature_names=tuple(document.inputs),
        exclusions=LeftOut(rows=document.left_out.rows, columns=document.left_out.columns),
        notes=document.notes,
        missing_counts=document.missing,
        weight_column=document.weight_column,
        time_column=document.time_column,
        monotonic=document.monotonic,
    )


def _decode_search(document: RunDocument, tables: RunTables) -> SearchSummary:
    return SearchSummary(
        is_evaluation=document.kind == "evaluate",
        design=_decode_design(document.design),
        folds=tables.folds,
        training_row_hashes=tables.training_rows,
        candidates=tables.candidates,
        fold_scores=tables.fold_scores,
        rounds=tables.rounds,
        cpu_seconds=document.core_seconds,
        selection_rule=document.select,
        best_params={name: deserialize_param(name, value) for name, value in document.best_params.items()},
        best_candidate_number=document.chosen,
        selection_score=document.selection_score,
        final_components=document.final_model,
        standings=tables.standings,
        range_diagnostics=[
            SearchRangeDiagnostic(setting=item.setting, verdict=item.verdict, message=item.message, remedy=item.remedy)
            for item in document.ranges
        ],
        algorithm_descriptions=document.algorithms,
        model_specifications=document.model_specifications,
        model_estimates={name: _decode_estimates(stored) for name, stored in document.models.items()},
        model_predictions=tables.model_predictions,
        corrected_estimates=_decode_estimates(document.corrected),
        bootstrap_estimates=document.bootstrap,
        ambiguous_column=document.ambiguous_column,
        value_estimates={key: _decode_estimates(stored) for key, stored in document.value_estimates.items()},
        loss_curves=tables.loss_curves,
        training_predictions=tables.on_training,
    )


def _decode_learning_curve(document: RunDocument) -> LearningCurve | None:
    if document.learning_trend is None:
        return None
    points = [
        LearningCurvePoint(point.train_size, *map(_decode_float, (point.score, point.low, point.high)))
        for point in document.learning_curve
    ]
    last_change = None
    if change := document.learning_change:
        last_change = ScoreChange(*map(_decode_float, (change.difference, change.low, change.high)))
    return LearningCurve(points, document.learning_trend, last_change)


def _decode_permutation_test(stored: StoredPermutationTest | None) -> PermutationTest | None:
    if stored is None:
        return None
    permutation_scores = tuple(map(_decode_float, stored.permutation_scores))
    return PermutationTest(stored.p_value, _decode_float(stored.score), permutation_scores, stored.scheme)


def _decode_explanation(document: RunDocument, tables: RunTables) -> ExplanationSummary:
    return ExplanationSummary(
        importance=tables.importance,
        importance_note=document.importance_note,
        effect_curves=tables.effect_curves,
        coefficients=tables.coefficients,
        network_weights=tables.network_weights,
        effects_note=document.effects_note,
    )


def _decode_validation(document: RunDocument, tables: RunTables) -> ValidationSummary:
    return ValidationSummary(
        status=document.status,
        verdict=document.verdict,
        training_row_count=document.rows_in_training,
        development_estimates=_decode_estimates(document.development),
        development_source_name=document.development_source,
        development_curves=tables.development_curves,
        drift=tables.drift,
        distributions=tables.distributions,
        score_psi=document.score_psi,
    )


def _decode_float(value: NullableFloat) -> float:
    return math.nan if value is None else value


def _decode_estimates(stored_estimates: Mapping[str, StoredEstimate]) -> Estimates:
    estimates = Estimates()
    for metric_name, stored in stored_estimates.items():
        estimates[metric_name] = Estimate(
            value=_decode_float(stored.value),
            low=_decode_float(stored.low),
            high=_decode_float(stored.high),
            baseline=_decode_float(stored.baseline),
            error=_decode_float(stored.error),
            folds=tuple(_decode_float(score) for score in stored.folds),
        )
    return estimates


def _decode_rate(stored_rate: StoredRate) -> RateEstimate:
    return RateEstimate(
        value=_decode_float(stored_rate.value), low=_decode_float(stored_rate.low), high=_decode_float(stored_rate.high)
    )


def _decode_operating_point(stored_point: StoredOperatingPoint | None) -> OperatingPoint | None:
    if stored_point is None:
        return None
    return OperatingPoint(
        threshold=_decode_float(stored_point.threshold),
        sensitivity=_decode_rate(stored_point.sensitivity),
        specificity=_decode_rate(stored_point.specificity),
        ppv=_decode_rate(stored_point.ppv),
        npv=_decode_rate(stored_point.npv),
        source=stored_point.source,
        profit=stored_point.profit,
    )


def _decode_segment(stored_segment: StoredSegment) -> Segment:
    return Segment(
        column=stored_segment.column,
        level=stored_segment.level,
        rows=stored_segment.rows,
        estimate=_decode_estimates(stored_segment.estimate),
        thin=stored_segment.thin,
        hits=stored_segment.hits,
        observed=stored_segment.observed,
        predicted=stored_segment.predicted,
    )


def _decode_design(stored_design: StoredDesign) -> ResamplingDesign:
    return ResamplingDesign(
        scheme=stored_design.scheme,
        split_count=stored_design.splits,
        repeat_count=stored_design.repeats,
        test_row_count=stored_design.tested,
        validation_row_count=stored_design.choosing,
        is_time_ordered=stored_design.in_time,
        is_bagged=stored_design.bagged,
        block_count=stored_design.blocks,
    )
