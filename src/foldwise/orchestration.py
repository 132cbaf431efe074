"""Execution of an experiment on threads or a cluster, and the writing of its run directory. Neither affects results."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from foldwise.config import ExecutionConfig, ReportOptions, RunArguments, extract_option_group
from foldwise.evaluation.analysis.request import AnalysisRequest
from foldwise.evaluation.explanation import PendingExplanation
from foldwise.evaluation.pipeline import run_deferred_refit, run_experiment
from foldwise.evaluation.reproduction_command import format_python_call
from foldwise.evaluation.run_options import attach_options
from foldwise.execution.thread_pool import ThreadPool
from foldwise.model_selection.executor import Executor
from foldwise.model_selection.experiment import Experiment
from foldwise.persistence.checkpoint import Checkpoint
from foldwise.persistence.lock import RunIdentity, lock_run_directory
from foldwise.persistence.run_directory import resolve_run_directory
from foldwise.result import Result, write_result
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param

EARLY_FAILURE_SECONDS = 10  # A run that fails sooner than this has no checkpoint worth keeping.


def execute_experiment(experiment: Experiment, arguments: RunArguments) -> Result:
    """Run `experiment`. If `arguments` name a run directory, checkpoint the jobs and write the result there."""
    execution = extract_option_group(arguments, ExecutionConfig)
    command = arguments.command or format_python_call(experiment.kind, arguments)
    report_options = replace(extract_option_group(arguments, ReportOptions), command=command)
    problem = experiment.problem
    executor = Executor(ThreadPool(execution.jobs))
    request = AnalysisRequest.from_config(report_options, problem.table, problem.target, experiment.has_probabilities)
    directory = resolve_run_directory(execution, problem.table.source_name, experiment.run_id)
    if directory is None:
        # Without a report to write, importance is computed by default only where its cost is known to be small.
        if report_options.importance is None and not (experiment.config.refit and _has_known_costs(experiment)):
            report_options = replace(report_options, importance=False)
        return _compute_result(experiment, executor, arguments, report_options, request, directory=None)

    identity = RunIdentity(
        data_fingerprint=experiment.data_fingerprint,
        run_id=experiment.run_id,
        software_fingerprint=experiment.software_digest,
        command=command,
    )
    with lock_run_directory(directory, identity, retain_jobs=experiment.sequential_search is not None) as checkpoint:
        with _reset_checkpoint_on_early_failure(checkpoint):
            executor = replace(executor, checkpoint=checkpoint)
            result = _compute_result(experiment, executor, arguments, report_options, request, directory)
            result = result._with_explanations
        write_result(result, directory)
    return result


def _compute_result(
    experiment: Experiment,
    executor: Executor,
    arguments: RunArguments,
    report_options: ReportOptions,
    request: AnalysisRequest,
    directory: Path | None,
) -> Result:
    """Run `experiment`. An evaluation's final model is fitted lazily, unless it will be written to `directory`."""
    is_evaluation = experiment.kind == "evaluate"
    with _connect_cluster(arguments, experiment) as cluster:
        # Update the fold file before training, during which another process may extend it.
        experiment.problem.plan.update_extended_file()
        executor = replace(executor, cluster=cluster)
        record, selection, predictor = run_experiment(experiment, executor, report_options, request, arguments.progress)
        record = attach_options(record, arguments)
        if is_evaluation and directory is not None:
            predictor = run_deferred_refit(experiment, selection, executor)

    if predictor is None and not is_evaluation:  # A search with refit=False has no model.
        return Result(record, folder=directory)
    # The cluster connection may be closed by the time the model is needed, so a lazy fit runs locally.
    fit_predictor = partial(run_deferred_refit, experiment, selection, Executor(executor.thread_pool))
    return Result(
        record,
        folder=directory,
        _predictor_or_loader=predictor or fit_predictor,
        _pending_explanation=PendingExplanation.from_problem(experiment.problem, executor.thread_pool),
    )


def _has_known_costs(experiment: Experiment) -> bool:
    """Return whether every candidate has a known parameter count, from which its cost is estimated."""
    cost_models = (candidate.learner.cost_model for candidate in experiment.candidates)
    cost_model_by_batch = {cost_model.batch_key: cost_model for cost_model in cost_models}
    return all(
        cost_model.estimate_resources(experiment.problem.dataset).parameter_count is not None
        for cost_model in cost_model_by_batch.values()
    )


def _connect_cluster(execution: ExecutionConfig, experiment: Experiment) -> AbstractContextManager[Any]:
    """Return a context manager that yields a Dask executor, or None if no cluster is configured."""
    if execution.client is not None and execution.scheduler is not None:
        raise InputError(t"Specify either {Param('client')} or {Param('scheduler')}, not both.")
    client_or_address = execution.scheduler if execution.client is None else execution.client
    if client_or_address is None:
        return nullcontext()
    if not find_spec("distributed"):
        raise InputError('A cluster needs Dask. Install foldwise with its extra: pip install ".[cluster]".')
    from foldwise.execution.dask_executor import connect_to_cluster

    return connect_to_cluster(client_or_address, experiment.problem.dataset)


@contextmanager
def _reset_checkpoint_on_early_failure(checkpoint: Checkpoint) -> Iterator[None]:
    """Discard the jobs of a new run that soon raises InputError, so that they do not block the corrected run.

    The jobs of a longer or resumed run are kept, because its error may be transient.
    """
    is_resumed = checkpoint.job_count > 0
    deadline = time.monotonic() + EARLY_FAILURE_SECONDS
    try:
        yield
    except InputError:
        if not is_resumed and time.monotonic() < deadline:
            checkpoint.reset_jobs(checkpoint.header)
        raise
