"""Dispatch of fit jobs to threads, processes or a cluster, skipping those that a checkpoint already holds."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from foldwise.estimators.base import BatchResult, FittedModel, ignore_progress
from foldwise.execution.process_pool import DeferredProcessPool
from foldwise.execution.progress import ProgressReporter
from foldwise.execution.thread_pool import ThreadPool
from foldwise.model_selection.experiment import Experiment
from foldwise.model_selection.jobs import FitJob, JobRunner, make_batches
from foldwise.model_selection.splits import SplitSequence
from foldwise.splitting import FoldPlan

if TYPE_CHECKING:  # Dask is optional.
    from foldwise.execution.dask_executor import DaskExecutor

type ResultCallback = Callable[[FitJob, BatchResult], None]

_process_pool = DeferredProcessPool()  # Shared by all runs, as joblib's workers are.


class FitFailedError(Exception):
    """A candidate could not be fitted."""

    def __init__(self, candidate_index: int, reason: str) -> None:
        self.candidate_index = candidate_index
        self.reason = reason


class JobResultStore(Protocol):
    """A checkpoint: the results of one run's finished jobs."""

    directory: Path  # also used for temporary files

    @property
    def size_bytes(self) -> int:
        """The size of the stored results."""
        ...

    def get_result(self, key: str, /) -> BatchResult | None:
        """Return the result stored under `key`, if any."""
        ...

    def save_result(self, key: str, result: BatchResult, /) -> None:
        """Store `result` under `key`."""
        ...


def load_number(checkpoint: JobResultStore | None, key: str) -> float | None:
    """Return the number that `save_number` stored under `key`, if any."""
    result = checkpoint.get_result(key) if checkpoint else None
    return result.elapsed_seconds if result else None


def save_number(checkpoint: JobResultStore | None, key: str, number: float) -> None:
    """Store `number` as the duration of an empty job, since a checkpoint holds only job results."""
    if checkpoint:
        empty = np.empty(0)
        checkpoint.save_result(key, BatchResult([], empty, empty, empty, elapsed_seconds=number))


@dataclass(frozen=True)
class Executor:
    """Where jobs run, what they record and where their results are saved. No field affects a model or a score."""

    thread_pool: ThreadPool
    cluster: DaskExecutor | None = None
    checkpoint: JobResultStore | None = None
    progress_reporter: ProgressReporter = field(default_factory=ProgressReporter)  # in estimated CPU cycles
    records_validation_curves: bool = False

    def run_jobs(
        self,
        experiment: Experiment,
        candidate_indices: Iterable[int],
        splits: SplitSequence,
        split_indices: Sequence[int],
        result_callback: ResultCallback,
        keep_models: bool = False,
    ) -> None:
        """Fit the candidates on the splits at `split_indices`, and pass each job's result to `result_callback`."""
        # The runner may be pickled, and a plan's `resampling` does not include the row IDs.
        get_split = splits.resampling.get_split if isinstance(splits, FoldPlan) else splits.get_split
        runner = JobRunner(
            experiment.problem.dataset,
            experiment.candidates,
            get_split,
            seed=experiment.config.seed,
            keep_models=keep_models,
            timeline=experiment.problem.timeline,
            records_validation_curves=self.records_validation_curves,
        )
        batches = make_batches(experiment, candidate_indices)
        jobs = [FitJob(split_index, batch) for split_index in split_indices for batch in batches]
        if self.checkpoint:
            self._dispatch_with_checkpoint(self.checkpoint, runner, jobs, result_callback)
        else:
            self._dispatch_jobs(runner, jobs, result_callback)

    def fit_candidates(
        self, experiment: Experiment, candidate_indices: Iterable[int], splits: SplitSequence
    ) -> list[tuple[int, FittedModel]]:
        """Return each candidate's index and fitted model for each split, or raise `FitFailedError`."""
        results: dict[FitJob, BatchResult] = {}
        self.run_jobs(experiment, candidate_indices, splits, range(len(splits)), results.__setitem__, keep_models=True)
        fitted_models = []
        for job in sorted(results):
            for position, index in enumerate(job.batch.candidate_indices):
                if reason := results[job].errors[position]:
                    raise FitFailedError(index, reason)
                fitted_models.append((index, results[job].fitted_models[position]))
        return sorted(fitted_models, key=lambda pair: pair[0])

    def _dispatch_with_checkpoint(
        self, checkpoint: JobResultStore, runner: JobRunner, jobs: list[FitJob], result_callback: ResultCallback
    ) -> None:
        """Load the jobs that `checkpoint` holds, and run and save the others."""

        @cache
        def get_split_key(split_index: int) -> str:
            split = runner.get_split(split_index)
            test_digest = hashlib.sha256(split.test.tobytes()).hexdigest()[:16]
            return f"{split.repeat} {split.fold} {test_digest} {split_index == 0} {runner.keep_models}"

        def get_job_key(job: FitJob) -> str:
            candidate_indices = [runner.candidates[index].index for index in job.batch.candidate_indices]
            refit_cost = runner.get_learner(job).cost_model.relative_refit_cost
            return f"{get_split_key(job.split_index)} {candidate_indices} {refit_cost} {self.records_validation_curves}"

        def save_result(job: FitJob, result: BatchResult) -> None:
            checkpoint.save_result(get_job_key(job), result)
            result_callback(job, result)

        pending_jobs = []
        for job in jobs:
            if result := checkpoint.get_result(get_job_key(job)):
                result_callback(job, result)
                self.progress_reporter.skip_work(job.batch.estimated_cycles)
            else:
                pending_jobs.append(job)
        self._dispatch_jobs(runner, pending_jobs, save_result)

    def _dispatch_jobs(self, runner: JobRunner, jobs: list[FitJob], result_callback: ResultCallback) -> None:
        """Run jobs on the cluster if there is one, in the process pool if they hold the GIL, and otherwise on threads.

        A job that holds the GIL and returns its model always runs in this process, since the model may not pickle.
        """

        def report_progress(job: FitJob, fraction: float) -> None:
            self.progress_reporter.advance_progress(job.batch.estimated_cycles * fraction)

        thread_count = self.thread_pool.thread_count
        # These dicts serve as ordered sets.
        gil_jobs = dict.fromkeys(job for job in jobs if runner.get_learner(job).traits.holds_gil)
        remote_jobs: dict[FitJob, None] = {}
        if self.cluster:
            remote_jobs = dict.fromkeys(job for job in jobs if not (runner.keep_models and job in gil_jobs))
            self.cluster.run_jobs(runner, remote_jobs, result_callback, report_progress)
        elif not runner.keep_models and thread_count > 1 and len(gil_jobs) > 1:
            remote_jobs = gil_jobs
            tasks = ((job, partial(runner.make_task(job), ignore_progress)) for job in remote_jobs)
            for job, result in _process_pool.run_calls(tasks, len(remote_jobs), thread_count):
                result_callback(job, result)
                report_progress(job, 1)

        local_jobs = [job for job in jobs if job not in remote_jobs]
        if local_jobs:
            self.thread_pool.run_jobs(runner, local_jobs, result_callback, report_progress)
