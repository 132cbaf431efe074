"""Stop conditions, which can end a search before its sampler is exhausted."""

import math
from collections.abc import Mapping, Sequence
from typing import override

import numpy as np

from foldwise.execution.progress import ProgressReporter
from foldwise.model_selection.experiment import Candidate
from foldwise.model_selection.search_state import CandidateScorer, SearchState
from foldwise.model_selection.time_budget import TimeBudget

MAX_IMPORTANCE_BUDGET_FRACTION = 0.1  # Limit on the time reserved for permutation importance.


class StopCondition:
    """Never stop. Subclasses limit the search."""

    def has_rounds_left(self) -> bool:
        """Return whether to ask the sampler for more candidates."""
        return True

    def can_start_round(self, candidates: Sequence[Candidate]) -> bool:
        """Return whether to start fitting `candidates`."""
        return True

    def can_finish_round(self, active_indices: Sequence[int], completed_fraction: float) -> bool:
        """Return whether to continue a round that has been fitted on `completed_fraction` of the splits."""
        return True

    def finish_round(self, indices: Sequence[int], fitted_split_count: int) -> None:
        """Record that a round ended after `fitted_split_count` splits."""

    def finish_search(self) -> None:
        """Record that the search has ended."""


class BudgetStopCondition(StopCondition):
    """Stop a sequential search at its round limit, or in time to refit the current best model within its budget.

    It reports progress as a fraction of that limit, and records the time and the best score after each round.
    """

    def __init__(
        self,
        state: SearchState,
        time_budget: TimeBudget,
        progress_reporter: ProgressReporter,
        thread_count: int,
        reserve_importance_time: bool,
    ) -> None:
        self.state = state
        self.time_budget = time_budget
        self.progress_reporter = progress_reporter
        self.thread_count = thread_count
        self.reserve_importance_time = reserve_importance_time
        self.history: list[tuple[float, float]] = []
        self._scorer = CandidateScorer(state, slice(None))
        self._best_score = math.nan
        self._reserved_seconds = 0.0
        self._reported_fraction = 0.0

    @override
    def has_rounds_left(self) -> bool:
        """Return whether the round limit allows another round."""
        return self.time_budget.completed_round_count < self.time_budget.max_rounds

    @override
    def can_start_round(self, candidates: Sequence[Candidate]) -> bool:
        """Return whether the candidate's estimated cost fits in the remaining time."""
        (candidate,) = candidates
        cycles = candidate.estimate_cycles(self.state.experiment.problem) * len(self.state.splits)
        return self.time_budget.can_start_round(candidate.model_name, cycles, self._reserved_seconds)

    @override
    def can_finish_round(self, active_indices: Sequence[int], completed_fraction: float) -> bool:
        """Return whether there is time for the remaining splits, and for a refit if the candidate is selected."""
        (index,) = active_indices
        reserved_seconds = max(self._reserved_seconds, self._estimate_refit_seconds({index: 1}))
        return self.time_budget.can_finish_round(completed_fraction, reserved_seconds)

    @override
    def finish_round(self, indices: Sequence[int], fitted_split_count: int) -> None:
        """Update the best model, the time reserved for its refit, the history and the progress."""
        (index,) = indices
        if index not in self.state.fit_results.errors:
            metric = self._scorer.metric
            ensemble_weights = self._scorer.select_weights()
            self._best_score = metric.sign * self._scorer.score_ensemble(ensemble_weights, metric)
            self._reserved_seconds = self._estimate_refit_seconds(ensemble_weights)
        cycles = self.state.estimate_cycles(indices, fitted_split_count)
        self.time_budget.finish_round(self.state.candidates[index].model_name, cycles)
        self.history.append((self.time_budget.elapsed_seconds, self._best_score))
        progress_fraction = self.time_budget.progress_fraction
        self.progress_reporter.advance_progress(progress_fraction - self._reported_fraction)
        self._reported_fraction = progress_fraction

    @override
    def finish_search(self) -> None:
        """Save the number of rounds, so that a resumed run stops at the same round."""
        self.time_budget.save_round_count()

    def _estimate_refit_seconds(self, ensemble_weights: Mapping[int, float]) -> float:
        """Estimate the wall time to refit these candidates on all rows, and to compute their importances."""
        fit_results = self.state.fit_results
        config = self.state.experiment.config
        split_count = len(self.state.splits)
        indices = list(ensemble_weights)
        seconds_per_fit = fit_results.fit_seconds[indices] / np.maximum(fit_results.scored_mask[indices].sum(1), 1)

        total_seconds = 0.0
        if config.refit:
            learners = [
                self.state.candidates[index].learner.adjust_for_ensemble(weight)
                for index, weight in ensemble_weights.items()
            ]
            refit_seconds = seconds_per_fit * [learner.cost_model.relative_refit_cost for learner in learners]
            refit_count = split_count if config.bagging else 1
            # Refits run in parallel, but threads are assumed to speed up a single refit by at most a factor of 2.
            total_seconds += max(refit_seconds.sum() * refit_count / self.thread_count, refit_seconds.max() / 2)
        if self.reserve_importance_time:
            max_seconds = MAX_IMPORTANCE_BUDGET_FRACTION * self.time_budget.budget_seconds
            total_seconds += min(max_seconds, seconds_per_fit.sum() * split_count / self.thread_count)
        return float(total_seconds)
