"""Fit jobs: a batch of candidates on one split.

A job is a pure function of the data, the split, the candidates and the seed, so where and when it runs has no effect.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from foldwise.estimators.base import BatchResult, Learner, ProgressCallback, SplitData
from foldwise.estimators.dataset import Dataset
from foldwise.estimators.params import derive_seed
from foldwise.model_selection.experiment import Candidate, Experiment
from foldwise.model_selection.loss_curve import MAX_LOSS_CURVE_SPLITS
from foldwise.model_selection.splits import FINAL_FIT_INDEX
from foldwise.preprocessing.detrending import Timeline
from foldwise.splitting import Split
from foldwise.utils.arrays import Int32Array

MAX_TRAINING_SAMPLE_ROWS = 300


class CandidateBatch(NamedTuple):
    """Candidates that are fitted together in one job."""

    candidate_indices: tuple[int, ...]
    estimated_cycles: float


class FitJob(NamedTuple):
    """A batch of candidates to fit on one split."""

    split_index: int
    batch: CandidateBatch


def make_batches(experiment: Experiment, candidate_indices: Iterable[int]) -> list[CandidateBatch]:
    """Group compatible candidates into batches, the most expensive first so that the threads finish together."""
    compatible_groups: dict[Hashable, list[int]] = defaultdict(list)
    for index in candidate_indices:
        batch_key = experiment.candidates[index].learner.cost_model.batch_key
        compatible_groups[index if batch_key is None else batch_key].append(index)
    problem = experiment.problem
    batches = []
    for pending_indices in compatible_groups.values():
        learner = experiment.candidates[pending_indices[0]].learner
        while pending_indices:
            batch_size, cycles = learner.cost_model.estimate_batch_cost(
                problem.dataset, problem.plan.row_count, len(pending_indices)
            )
            batches.append(CandidateBatch(tuple(pending_indices[:batch_size]), cycles))
            del pending_indices[:batch_size]
    return sorted(batches, key=lambda batch: -batch.estimated_cycles)


def estimate_cycles_per_split(experiment: Experiment, candidate_indices: Iterable[int]) -> float:
    """Estimate the CPU cycles of fitting these candidates on one split."""
    return sum(batch.estimated_cycles for batch in make_batches(experiment, candidate_indices))


def sample_training_rows(split_index: int, split: Split) -> Int32Array:
    """Return the training rows to predict as well, to detect overfitting. Only the first split has any."""
    if split_index != 0:
        return split.train[:0]
    stride = 1 + len(split.train) // MAX_TRAINING_SAMPLE_ROWS
    return split.train[::stride].copy()


@dataclass
class JobRunner:
    """Run fit jobs. Threads on the same split share its encoded data, which is freed when the last one moves on."""

    dataset: Dataset
    candidates: Sequence[Candidate]
    get_split: Callable[[int], Split]
    seed: int
    keep_models: bool
    timeline: Timeline | None
    records_validation_curves: bool = False
    _split_data_cache: WeakValueDictionary[int, SplitData] = field(default_factory=WeakValueDictionary, init=False)
    _thread_local: threading.local = field(default_factory=threading.local, init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the constructor's arguments, without the cache and the lock."""
        return JobRunner, tuple(getattr(self, item.name) for item in fields(self) if item.init)

    def __call__(self, job: FitJob, progress_callback: ProgressCallback) -> BatchResult:
        return self.make_task(job)(progress_callback)

    def get_learner(self, job: FitJob) -> Learner:
        """Return the first learner of the job's batch, all of which have the same type."""
        return self.candidates[job.batch.candidate_indices[0]].learner

    def make_task(self, job: FitJob) -> Callable[[ProgressCallback], BatchResult]:
        """Return a callable that runs `job`."""
        split_data = self._acquire_split_data(job.split_index)
        candidates = [self.candidates[index] for index in job.batch.candidate_indices]
        learners = [candidate.learner for candidate in candidates]
        seeds = [derive_seed(split_data.seed, candidate.seed_key) for candidate in candidates]
        return self.get_learner(job).make_fit_task(learners, seeds, split_data)

    def _acquire_split_data(self, split_index: int) -> SplitData:
        with self._lock:
            split_data = self._split_data_cache.get(split_index)
            if split_data is None:
                split_data = self._split_data_cache[split_index] = self._create_split_data(split_index)
            self._thread_local.split_data = split_data  # This reference keeps it in the weak cache.
        return split_data

    def _create_split_data(self, split_index: int) -> SplitData:
        split = self.get_split(split_index)
        return SplitData(
            self.dataset,
            train_indices=split.train,
            test_indices=split.test,
            train_sample_indices=split.train[:0] if self.keep_models else sample_training_rows(split_index, split),
            seed=derive_seed(self.seed, int(split.repeat), int(split.fold)),
            is_final=split.fold == FINAL_FIT_INDEX,
            keep_models=self.keep_models,
            timeline=self.timeline,
            records_validation_curves=self.records_validation_curves and split_index < MAX_LOSS_CURVE_SPLITS,
        )
