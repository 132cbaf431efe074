"""Assembly of the record of a completed search or evaluation."""

import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from foldwise.config import ReportOptions
from foldwise.dataset.exclusions import SPECIFIED_WEIGHT
from foldwise.dataset.problem import Problem
from foldwise.diagnostics.findings import collect_findings
from foldwise.diagnostics.overlap import build_row_hash_frame
from foldwise.diagnostics.search_range import iter_range_diagnostics, rank_candidates
from foldwise.evaluation import result_tables
from foldwise.evaluation.analysis.labeled_predictions import LabeledPredictions
from foldwise.evaluation.analysis.pipeline import analyze_predictions
from foldwise.evaluation.analysis.request import AnalysisRequest
from foldwise.evaluation.assessment import TEST_SET_METHOD, Assessment, compute_corrected_estimates
from foldwise.evaluation.model_comparison import compare_models
from foldwise.evaluation.record import (
    AnalysisResults,
    DataDescription,
    ExplanationSummary,
    Provenance,
    RunRecord,
    ScoreSummary,
    SearchSummary,
)
from foldwise.evaluation.resampling_design import ResamplingDesign
from foldwise.inspection.permutation_importance import ImportanceResult
from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.metrics.predictions import PredictionsLike
from foldwise.model_selection.constraints import find_common_constraints
from foldwise.model_selection.cross_validation import CVResults
from foldwise.model_selection.experiment import Experiment
from foldwise.model_selection.selection import Selection, select_candidates
from foldwise.utils.finding import Finding
from foldwise.utils.versions import get_versions

# The budget option with its value, on a command line or in a Python call.
BUDGET_OPTION_PATTERN = re.compile(r"(?<= --)budget[ =][\d.e+]+|(?<=, )budget=[\d.e+]+")


def build_run_record(
    cv_results: CVResults,
    selection: Selection,
    assessment: Assessment,
    importance: ImportanceResult,
    row_leakage_findings: Sequence[Finding],
    report_options: ReportOptions,
    request: AnalysisRequest,
    start_time: float,
) -> RunRecord:
    """Compute the tables, findings and analyses of a run. `start_time` is a value of `time.perf_counter`."""
    experiment = cv_results.experiment
    problem = experiment.problem
    model_selections = _select_candidates_by_model(cv_results)
    search = _summarize_search(cv_results, selection, assessment, model_selections, importance.training_predictions)
    record = RunRecord(
        data=_describe_data(experiment, selection),
        provenance=Provenance(
            run_id=experiment.run_id,
            command=_replace_budget_with_rounds(report_options.command or "", round_count=len(cv_results.history)),
            seed=experiment.config.seed,
            data_fingerprint=experiment.data_fingerprint,
            versions=get_versions(),
        ),
        scores=ScoreSummary(
            model_name=experiment.candidates[selection.best_index].model_name,
            metric_name=experiment.metric.name,
            estimates=assessment.estimates,
            estimation_method=assessment.method,
            best_score=float(cv_results.compute_scores(experiment.metric)[selection.best_index]),
            scheme_description=problem.plan.describe(),
        ),
        predictions=result_tables.build_oof_predictions_table(
            problem, assessment.targets, assessment.predictions, experiment.has_probabilities
        ),
        findings=[
            *collect_findings(
                cv_results, selection, assessment.search_estimates, search.range_diagnostics, row_leakage_findings
            ),
            *request.cost_benefit.iter_findings(problem.schema.used_columns),
        ],
        analysis=AnalysisResults(comparisons=compare_models(cv_results, model_selections, search.model_estimates)),
        search=search,
        explanation=ExplanationSummary(importance=importance.importances, importance_note=importance.note),
    )
    record = _add_analyses(record, cv_results, selection, assessment, request)
    return replace(record, provenance=replace(record.provenance, elapsed_seconds=time.perf_counter() - start_time))


def _select_candidates_by_model(cv_results: CVResults) -> dict[str, Selection]:
    """Select among the completed candidates of each model. Return nothing if the run has only one model."""
    if not result_tables.has_multiple_models(cv_results):
        return {}
    completed_model_names = dict.fromkeys(cv_results.model_names[cv_results.fit_results.active_mask].tolist())
    return {model_name: select_candidates(cv_results, model_name) for model_name in completed_model_names}


def _summarize_search(
    cv_results: CVResults,
    selection: Selection,
    assessment: Assessment,
    model_selections: Mapping[str, Selection],
    training_predictions: tuple[HoldoutTargets, PredictionsLike] | None,
) -> SearchSummary:
    experiment = cv_results.experiment
    problem = experiment.problem
    best_candidate = experiment.candidates[selection.best_index]
    standings = rank_candidates(cv_results, selection)
    training_table = pl.DataFrame()
    if training_predictions:
        training_table = result_tables.build_oof_predictions_table(
            problem, *training_predictions, experiment.has_probabilities, split_count=len(cv_results.splits)
        )
    # The best candidate comes last, so that its description is the one that is kept for its model.
    algorithm_descriptions = {
        candidate.model_name: candidate.learner.description.title
        for candidate in [*experiment.candidates, best_candidate]
    }
    return SearchSummary(
        is_evaluation=experiment.kind == "evaluate",
        design=ResamplingDesign.from_cv_results(cv_results, assessment.targets),
        folds=experiment.folds,
        training_row_hashes=build_row_hash_frame(problem.dataset.features, problem.target.y, problem.row_indices),
        candidates=result_tables.build_leaderboard(cv_results, selection, experiment.metrics.values()),
        fold_scores=result_tables.build_fold_scores_table(cv_results, experiment.metrics.values()),
        rounds=result_tables.build_rounds_table(cv_results),
        cpu_seconds=_sum_fit_seconds_by_algorithm(cv_results),
        selection_rule=str(experiment.config.select),
        best_params=best_candidate.params,
        best_candidate_number=selection.best_index + 1,
        selection_score=selection.compute_score(cv_results),
        final_components=_describe_final_components(cv_results, selection),
        standings=standings,
        range_diagnostics=list(iter_range_diagnostics(cv_results, standings)),
        algorithm_descriptions=algorithm_descriptions,
        model_specifications={
            model_name: _describe_selected_model(cv_results, model_selection)
            for model_name, model_selection in model_selections.items()
        },
        model_estimates={
            model_name: compute_corrected_estimates(cv_results, model_selection)
            for model_name, model_selection in model_selections.items()
        },
        model_predictions=result_tables.build_model_predictions_table(cv_results, model_selections),
        corrected_estimates=assessment.corrected_estimates,
        bootstrap_estimates=assessment.bootstrap_estimates,
        ambiguous_column=None if problem.plan.alternative is None else problem.plan.alternative.column_name,
        value_estimates=assessment.value_estimates,
        loss_curves=result_tables.build_loss_curves_table(cv_results.fit_results.loss_curves, selection.best_index),
        training_predictions=training_table,
    )


def _add_analyses(
    record: RunRecord, cv_results: CVResults, selection: Selection, assessment: Assessment, request: AnalysisRequest
) -> RunRecord:
    experiment = cv_results.experiment
    predictions = LabeledPredictions.from_outputs(
        assessment.predictions,
        assessment.targets,
        experiment.has_probabilities,
        is_trained=True,
        temporal_baseline=experiment.problem.compute_temporal_baseline(assessment.targets),
    )
    tuning_predictions = predictions
    if assessment.method == TEST_SET_METHOD:  # The test set must not select the threshold, so the validation set does.
        validation_outputs = selection.compute_oof_predictions(cv_results)
        tuning_predictions = LabeledPredictions.from_outputs(
            validation_outputs, cv_results.targets, experiment.has_probabilities, is_trained=True
        )
    # A user's estimator that is not part of a blend keeps the classes of its own `predict`, as in scikit-learn.
    best_learner = experiment.candidates[selection.best_index].learner
    is_single_user_estimator = len(selection.ensemble_weights) == 1 and best_learner.traits.is_user_estimator
    request = replace(request, should_tune_threshold=experiment.has_probabilities and not is_single_user_estimator)
    return analyze_predictions(record, predictions, request, tuning_predictions, experiment.config.margin)


def _describe_data(experiment: Experiment, selection: Selection) -> DataDescription:
    problem = experiment.problem
    selected_learners = [experiment.candidates[index].learner for index in selection.ensemble_weights]
    return DataDescription(
        source_name=problem.table.source_name,
        target_name=problem.target.values.name,
        target_column=_serialize_target_column(problem),
        classes=problem.target.classes,
        class_order=problem.target.class_order,
        pos_label=problem.target.pos_label,
        row_count=problem.plan.row_count,
        feature_names=problem.schema.used_columns,
        exclusions=problem.left_out,
        notes=problem.table.notes,
        missing_counts=result_tables.count_missing_values(problem.table, problem.schema.used_columns),
        weight_column=next((name for name, item in problem.exclusions.items() if item == SPECIFIED_WEIGHT), None),
        time_column=problem.plan.time_column,
        monotonic=find_common_constraints(selected_learners, problem),
    )


def _serialize_target_column(problem: Problem) -> dict[str, Any]:
    """Return the format of the target's column, or an empty dictionary if the target was passed as an array."""
    target_name = problem.target.values.name
    # An array target can have the same name as a feature.
    is_feature_name = any(column.name == target_name for column in problem.schema.input_columns)
    if target_name not in problem.table.columns or is_feature_name:
        return {}
    return problem.table.columns[target_name].to_json()


def _replace_budget_with_rounds(command: str, round_count: int) -> str:
    """Replace a time budget by the number of rounds that it allowed, which reproduces the run on any machine."""
    return BUDGET_OPTION_PATTERN.sub(f"rounds={round_count}", command)


def _sum_fit_seconds_by_algorithm(cv_results: CVResults) -> dict[str, float]:
    total_seconds: dict[str, float] = defaultdict(float)
    fit_seconds = cv_results.fit_results.fit_seconds.tolist()
    for candidate, seconds in zip(cv_results.experiment.candidates, fit_seconds, strict=True):
        total_seconds[candidate.learner.traits.algorithm or candidate.model_name] += seconds
    return dict(total_seconds)


def _describe_selected_model(cv_results: CVResults, selection: Selection) -> str:
    """Specify the candidate that `selection` chose or, for a blend, its largest component."""
    experiment = cv_results.experiment
    ensemble_weights = selection.ensemble_weights
    learner = experiment.candidates[max(ensemble_weights, key=ensemble_weights.__getitem__)].learner
    specification = learner.description.format_specification(len(experiment.problem.plan.get_split(0).train))
    if len(ensemble_weights) == 1:
        return specification
    return f"an ensemble of {len(ensemble_weights)} candidates, of which the largest was {specification}"


def _describe_final_components(cv_results: CVResults, selection: Selection) -> list[dict[str, Any]]:
    """Describe each candidate of the final model as it is refitted, in descending order of ensemble weight."""
    candidates = selection.build_refit_experiment(cv_results.experiment).candidates
    row_count = cv_results.experiment.problem.plan.row_count
    ensemble_weights = selection.ensemble_weights
    return [
        {
            "candidate": index + 1,
            "share": ensemble_weights[index],
            "description": candidates[index].learner.description.format_specification(row_count),
        }
        for index in sorted(ensemble_weights, key=ensemble_weights.__getitem__, reverse=True)
    ]
