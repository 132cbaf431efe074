"""The steps of `search` and `evaluate`: cross-validate the candidates, select, refit, assess and build the record."""

import time
from dataclasses import replace
from operator import methodcaller
from typing import NamedTuple

from foldwise.config import ReportOptions
from foldwise.diagnostics.row_leakage import iter_row_leakage_findings
from foldwise.estimators.feature_profile import FeatureProfile
from foldwise.estimators.fitting import TrainingData, build_predictor
from foldwise.estimators.neural_network.learner import NetworkLearner
from foldwise.estimators.precompilation import load_kernels, select_kernels
from foldwise.estimators.predictor import Predictor
from foldwise.estimators.registry import includes_network
from foldwise.evaluation.analysis.request import AnalysisRequest
from foldwise.evaluation.assessment import Assessment, assess_selection
from foldwise.evaluation.learning_curve import compute_learning_curve
from foldwise.evaluation.permutation_test import run_permutation_test
from foldwise.evaluation.record import RunRecord
from foldwise.evaluation.record_builder import build_run_record
from foldwise.execution.progress import ProgressReporter, open_progress_bar
from foldwise.execution.task import Task
from foldwise.inspection.permutation_importance import ImportanceResult, compute_permutation_importance
from foldwise.model_selection.cross_validation import CVResults
from foldwise.model_selection.executor import Executor, FitFailedError
from foldwise.model_selection.experiment import Experiment
from foldwise.model_selection.jobs import estimate_cycles_per_split
from foldwise.model_selection.resource_checks import check_resources
from foldwise.model_selection.search import search_candidates
from foldwise.model_selection.selection import Selection, select_candidates
from foldwise.model_selection.splits import InnerSplits, make_final_fit_split
from foldwise.utils.exceptions import InputError
from foldwise.utils.finding import Finding
from foldwise.utils.messages import Param

EXPECTED_REFIT_FRACTION = 0.4  # The fraction of the candidates that the progress bar expects in the final model.


class _SelectionTasks(NamedTuple):
    """The steps that follow the selection. None depends on another. The longest usually comes first."""

    importance: Task[ImportanceResult]
    refit: Task[Predictor | None]
    row_leakage: Task[list[Finding]]
    assessment: Task[Assessment]


def run_experiment(
    experiment: Experiment,
    executor: Executor,
    report_options: ReportOptions,
    request: AnalysisRequest,
    progress: bool | None,
) -> tuple[RunRecord, Selection, Predictor | None]:
    """Run `experiment`, and return its record, its selection and, if it refits, the final model."""
    records_validation_curves = _resolve_validation_curves(experiment, report_options.validation_curves)
    check_resources(experiment, executor)
    compile_start_time = time.perf_counter()
    has_network = includes_network(candidate.learner for candidate in experiment.candidates)
    load_kernels(select_kernels(has_network), executor.thread_pool, progress)
    start_time = time.perf_counter()
    sequential_search = experiment.sequential_search
    if sequential_search:  # Compilation happens only once, so it does not count against the time budget.
        budget_start_time = sequential_search.start_time + (start_time - compile_start_time)
        experiment = replace(experiment, sequential_search=replace(sequential_search, start_time=budget_start_time))

    # A sequential search reports the fraction of its rounds or budget. Other searches report CPU cycles.
    total_work = 1 if sequential_search else estimate_total_cycles(experiment)
    with open_progress_bar(progress, "Cross-validating", total_work) as progress_reporter:
        reporting_executor = replace(executor, progress_reporter=progress_reporter)
        cv_results = search_candidates(
            experiment,
            experiment.problem.plan,
            replace(reporting_executor, records_validation_curves=records_validation_curves),
            reserve_importance_time=report_options.importance is not False,
        )
        refit_executor = executor if sequential_search else reporting_executor
        selection, tasks = _select_and_refit(cv_results, refit_executor, report_options)
        assessment = tasks.assessment.get_result()
    learning_curve = None
    if report_options.learning_curve:
        learning_curve = compute_learning_curve(cv_results, selection, executor, progress)
    permutation_test = None
    if permutation_count := report_options.permutations:
        permutation_test = run_permutation_test(
            experiment, cv_results, selection, permutation_count, executor, progress
        )
    record = build_run_record(
        cv_results,
        selection,
        assessment,
        tasks.importance.get_result(),
        tasks.row_leakage.get_result(),
        report_options,
        request,
        start_time,
    )
    record = replace(record, learning_curve=learning_curve, permutation_test=permutation_test)
    return record, selection, tasks.refit.get_result()


def refit_final_model(experiment: Experiment, selection: Selection, executor: Executor) -> Predictor:
    """Fit the selected model on all rows, or with bagging on every bootstrap sample."""
    problem = experiment.problem
    splits = problem.plan if experiment.config.bagging else make_final_fit_split(problem.row_indices)
    refit_experiment = selection.build_refit_experiment(experiment)
    fitted_models = executor.fit_candidates(refit_experiment, selection.ensemble_weights, splits)
    training_data = TrainingData(
        schema=problem.schema,
        dataset=problem.dataset,
        has_column_names=problem.table.has_column_names,
        id_column=problem.inferred_id_column,
        pos_label=problem.target.pos_label,
        profile=FeatureProfile.from_features(
            problem.schema,
            problem.dataset.features,
            problem.row_indices,
            problem.dataset.sample_weight,
            problem.plan.time_column,
        ),
    )
    return build_predictor(training_data, fitted_models, selection.ensemble_weights)


def run_deferred_refit(experiment: Experiment, selection: Selection, executor: Executor) -> Predictor:
    """Fit the final model of an evaluation. Raise InputError if the caller has modified the data since then."""
    if experiment.problem.compute_fingerprint() != experiment.data_fingerprint:
        raise InputError(
            "The table has changed since it was evaluated, so its model cannot be fitted. Run the evaluation again."
        )
    try:
        return refit_final_model(experiment, selection, executor)
    except FitFailedError as error:
        raise InputError(t"The model could not be fitted on all rows: it {error.reason}") from None


def _resolve_validation_curves(experiment: Experiment, is_requested: bool | None) -> bool:
    """Return whether the search records validation curves. By default, it does for a user-defined search space."""
    if is_requested is None:
        return experiment.has_user_space
    if is_requested and not any(candidate.learner.traits.has_loss_curves for candidate in experiment.candidates):
        raise InputError(
            t"{Param('validation_curves', True)} applies only to networks. Add {Param('model', 'net')}, or omit it."
        )
    return is_requested


def _select_and_refit(
    cv_results: CVResults, executor: Executor, report_options: ReportOptions
) -> tuple[Selection, _SelectionTasks]:
    """Select and refit. A candidate whose refit fails is marked as failed, and the selection is repeated."""
    experiment = cv_results.experiment
    while True:
        selection = executor.thread_pool.call_in_thread(select_candidates, cv_results)
        tasks = _create_selection_tasks(cv_results, selection, executor, report_options)
        # The main thread must drive a cluster, and another library's refit uses all cores by itself.
        if not executor.cluster and all(
            isinstance(candidate.learner, NetworkLearner) for candidate in experiment.candidates
        ):
            executor.thread_pool.map_items(methodcaller("run"), tasks)
        try:
            tasks.refit.get_result()
            return selection, tasks
        except FitFailedError as error:
            refit_split_index = len(cv_results.splits)
            cv_results.fit_results.errors[error.candidate_index] = (refit_split_index, error.reason)


def _create_selection_tasks(
    cv_results: CVResults, selection: Selection, executor: Executor, options: ReportOptions
) -> _SelectionTasks:
    experiment = cv_results.experiment
    silent_executor = replace(executor, progress_reporter=ProgressReporter())  # The total work omits the importance.
    return _SelectionTasks(
        importance=Task(
            compute_permutation_importance,
            cv_results,
            selection,
            silent_executor,
            options.importance,
            options.training_curves,
        ),
        refit=Task(lambda: refit_final_model(experiment, selection, executor) if experiment.config.refit else None),
        row_leakage=Task(lambda: list(iter_row_leakage_findings(experiment.problem))),
        assessment=Task(assess_selection, cv_results, selection, executor),
    )


def estimate_total_cycles(experiment: Experiment) -> float:
    """Estimate the CPU cycles of all outer splits, inner splits and the refit."""
    plan = experiment.problem.plan
    inner_split_count = 0
    if experiment.config.nested:
        inner_split_count = min(InnerSplits.MAX_SPLITS, len(plan) // plan.repeat_count - 1)
    fits_per_candidate = len(plan) * (1 + inner_split_count) + EXPECTED_REFIT_FRACTION
    return estimate_cycles_per_split(experiment, range(len(experiment.candidates))) * fits_per_candidate
