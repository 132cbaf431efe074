"""The search loop.

Each round takes a batch of candidates from a sampler and fits it on the splits in order. A pruner chooses the split
counts at which the loop pauses, and the candidates to drop there. A stop condition can end the search early.

A grid search is a single round with all candidates. A sequential search has one candidate in each round.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foldwise.estimators.base import BatchResult
from foldwise.execution.progress import ProgressReporter
from foldwise.model_selection.cross_validation import PRUNED_STATUS, CVResults, FitResults, build_cv_results
from foldwise.model_selection.executor import Executor
from foldwise.model_selection.experiment import Candidate, Experiment, SequentialSearchConfig
from foldwise.model_selection.jobs import FitJob, estimate_cycles_per_split
from foldwise.model_selection.leaderboard import Leaderboard
from foldwise.model_selection.pruning import DominancePruner, Pruner, TuningFoldPruner
from foldwise.model_selection.sampler import BatchSampler, Sampler, SequentialSampler
from foldwise.model_selection.search_state import SearchState, TuningFolds
from foldwise.model_selection.splits import SplitSequence
from foldwise.model_selection.stop_conditions import BudgetStopCondition, StopCondition
from foldwise.model_selection.time_budget import TimeBudget

MIN_SPLITS_FOR_PRUNING = 5


def search_candidates(
    experiment: Experiment, splits: SplitSequence, executor: Executor, reserve_importance_time: bool = False
) -> CVResults:
    """Cross-validate the experiment's candidates, and any that a sequential search proposes.

    With `reserve_importance_time`, a time budget leaves time for the permutation importance.
    """
    state = SearchState.create_empty(experiment, splits, executor)
    if experiment.sequential_search is not None:
        return _search_sequentially(state, experiment.sequential_search, executor, reserve_importance_time)
    # The first time-ordered splits have few training rows and little weight, so they cannot show dominance.
    is_time_ordered = experiment.problem.plan.scheme == "time"
    should_prune = experiment.config.prune and len(splits) >= MIN_SPLITS_FOR_PRUNING and not is_time_ordered
    pruner = DominancePruner(state) if should_prune else Pruner()
    sampler = BatchSampler(experiment.candidates)
    SearchLoop(state, executor, sampler, pruner, leaderboard_reporter=executor.progress_reporter).run()
    return executor.thread_pool.call_in_thread(build_cv_results, experiment, splits, state.fit_results)


def fit_on_splits(experiment: Experiment, splits: SplitSequence, executor: Executor) -> FitResults:
    """Fit every candidate on every split, without pruning or scoring."""
    state = SearchState.create_empty(experiment, splits, executor)
    SearchLoop(state, executor, BatchSampler(experiment.candidates)).run()
    return state.fit_results


def _search_sequentially(
    state: SearchState, config: SequentialSearchConfig, executor: Executor, reserve_importance_time: bool
) -> CVResults:
    # The inner searches of nested cross-validation neither save their round times nor report progress.
    stop_condition = BudgetStopCondition(
        state,
        TimeBudget(config, executor.checkpoint if state.is_outer else None),
        executor.progress_reporter if state.is_outer else ProgressReporter(),
        thread_count=executor.thread_pool.thread_count,
        reserve_importance_time=reserve_importance_time,
    )
    tuning_folds = TuningFolds(state)
    sampler = SequentialSampler(state, config, tuning_folds)
    pruner = TuningFoldPruner(state, tuning_folds, config.initial_candidate_count)
    silent_executor = replace(executor, progress_reporter=ProgressReporter())  # The stop condition reports progress.
    SearchLoop(state, silent_executor, sampler, pruner, stop_condition, executor.progress_reporter).run()

    cv = executor.thread_pool.call_in_thread(build_cv_results, state.experiment, state.splits, state.fit_results)
    tuning_mask = None
    if len(state.candidates) > config.initial_candidate_count:
        # Bagging merges entries, so the mask is transferred by unit.
        tuning_mask = np.isin(cv.targets.unit_ids, state.fit_results.targets.unit_ids[tuning_folds.entry_mask])
    return replace(cv, tuning_mask=tuning_mask, history=stop_condition.history)


class SearchLoop:
    """Fit batches of candidates into `state`. By default, nothing is pruned and only the sampler ends the search."""

    def __init__(
        self,
        state: SearchState,
        executor: Executor,
        sampler: Sampler,
        pruner: Pruner | None = None,
        stop_condition: StopCondition | None = None,
        leaderboard_reporter: ProgressReporter | None = None,
    ) -> None:
        self.state = state
        self.executor = executor
        self.sampler = sampler
        self.pruner = pruner or Pruner()
        self.stop_condition = stop_condition or StopCondition()
        # The inner searches of nested cross-validation are not ranked.
        self.leaderboard_reporter = (
            leaderboard_reporter if leaderboard_reporter and state.is_outer else ProgressReporter()
        )
        self.leaderboard = Leaderboard(state)

    def run(self) -> None:
        """Run rounds until the sampler is exhausted or the stop condition is met."""
        while self.stop_condition.has_rounds_left():
            candidates = self.sampler.sample_candidates()
            if not candidates or not self._run_round(candidates):
                break
        self.stop_condition.finish_search()
        self.leaderboard_reporter.report_leaderboard(self.leaderboard.rank_candidates, force=True)

    def _run_round(self, candidates: Sequence[Candidate]) -> bool:
        """Evaluate `candidates`. If there is no time to, leave them out of the results and return False."""
        state = self.state
        split_count = len(state.splits)
        if not self.stop_condition.can_start_round(candidates):
            return False
        indices = state.add_candidates(candidates)
        active_indices = list(indices)
        fitted_split_count = 0
        for next_split_count in self.pruner.get_split_counts():
            self._fit_candidates(active_indices, range(fitted_split_count, next_split_count))
            fitted_split_count = next_split_count
            self.sampler.report_results(indices)
            active_indices = self._prune_candidates(active_indices, fitted_split_count)
            if not active_indices:
                break
            if not self.stop_condition.can_finish_round(active_indices, fitted_split_count / split_count):
                state.truncate_candidates(indices.start)
                return False
        if active_indices:
            self._fit_candidates(active_indices, range(fitted_split_count, split_count))
            fitted_split_count = split_count
        self.sampler.finish_round(indices, fitted_split_count)
        self.stop_condition.finish_round(indices, fitted_split_count)
        return True

    def _fit_candidates(self, indices: Sequence[int], split_indices: range) -> None:
        state = self.state
        self.executor.run_jobs(state.experiment, indices, state.splits, split_indices, self._add_result)

    def _add_result(self, job: FitJob, result: BatchResult) -> None:
        self.state.fit_results.add_result(job, result)
        self.leaderboard_reporter.report_leaderboard(self.leaderboard.rank_candidates)

    def _prune_candidates(self, indices: Sequence[int], fitted_split_count: int) -> list[int]:
        """Apply the pruner, and return those of `indices` that have neither failed nor been pruned."""
        experiment = self.state.experiment
        errors = self.state.fit_results.errors
        active_indices = [index for index in indices if index not in errors]
        remaining_split_count = len(self.state.splits) - fitted_split_count
        if not remaining_split_count:
            return active_indices
        thread_pool = self.executor.thread_pool
        for index in thread_pool.call_in_thread(self.pruner.select_pruned, active_indices, fitted_split_count):
            errors[index] = (fitted_split_count, PRUNED_STATUS)
        active_indices = [index for index in active_indices if index not in errors]
        cycles_before = estimate_cycles_per_split(experiment, indices)
        cycles_after = estimate_cycles_per_split(experiment, active_indices)
        self.executor.progress_reporter.skip_work(remaining_split_count * (cycles_before - cycles_after))
        return active_indices
