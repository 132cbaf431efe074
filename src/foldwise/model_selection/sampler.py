"""Samplers, which decide the candidates of each round of a search."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Protocol, override

from foldwise.model_selection.ensemble_selection import get_ensemble_loss_metric
from foldwise.model_selection.experiment import Candidate, SequentialSearchConfig
from foldwise.model_selection.search_state import SearchState, TuningFolds
from foldwise.model_selection.tpe import TpeOptimizer

TRIAL_ENSEMBLE_WEIGHT = 0.3  # The weight with which a proposal is added to the initial ensemble, to be scored.
# Limit on one trial's CPU cycles, relative to the total so far. A time budget could not be met with longer rounds.
MAX_TRIAL_COST_FRACTION = 0.2


class Sampler(Protocol):
    """A source of candidates. It must yield the experiment's own candidates first, in their order."""

    def sample_candidates(self) -> Sequence[Candidate]:
        """Return the candidates of the next round, or none to end the search."""
        ...

    def report_results(self, indices: Sequence[int]) -> None:
        """Observe the round's candidates at one of the pruner's split counts, before any is pruned."""
        return

    def finish_round(self, indices: Sequence[int], fitted_split_count: int) -> None:
        """Record that the round ended after `fitted_split_count` splits."""
        return


class BatchSampler(Sampler):
    """Yield all candidates in one round, so that compatible ones are fitted in the same job."""

    def __init__(self, candidates: Sequence[Candidate]) -> None:
        self._pending_candidates = candidates

    @override
    def sample_candidates(self) -> Sequence[Candidate]:
        """Return every candidate on the first call, and none afterwards."""
        candidates = self._pending_candidates
        self._pending_candidates = ()
        return candidates


class SequentialSampler(Sampler):
    """Yield one candidate in each round: the initial candidates, then proposals guided by the tuning folds."""

    def __init__(self, state: SearchState, config: SequentialSearchConfig, tuning_folds: TuningFolds) -> None:
        self.state = state
        self.search_spaces = config.search_spaces
        self.initial_candidates = state.experiment.candidates[: config.initial_candidate_count]
        self.scorer = tuning_folds.scorer
        self.spent_cycles = 0.0

    @override
    def sample_candidates(self) -> Sequence[Candidate]:
        """Return the next candidate, or none if all have failed or the search spaces are exhausted."""
        evaluated_candidates = self.state.candidates
        if len(evaluated_candidates) < len(self.initial_candidates):
            return [self.initial_candidates[len(evaluated_candidates)]]
        if not self.state.fit_results.active_mask.any():
            return []
        candidate = self._optimizer.suggest_candidate(evaluated_candidates, self._is_affordable)
        if candidate is None:
            return []
        candidate.learner.check_dataset(self.state.experiment.problem.dataset)
        return [candidate]

    @override
    def report_results(self, indices: Sequence[int]) -> None:
        """Pass a proposal's score on the tuning folds to the optimizer."""
        (index,) = indices
        if index >= len(self.initial_candidates):
            has_failed = index in self.state.fit_results.errors
            self._optimizer.report_score(math.nan if has_failed else self._compute_objective(index))

    @override
    def finish_round(self, indices: Sequence[int], fitted_split_count: int) -> None:
        """Add the round's cost to `spent_cycles`."""
        self.spent_cycles += self.state.estimate_cycles(indices, fitted_split_count)

    @cached_property
    def _optimizer(self) -> TpeOptimizer:
        experiment = self.state.experiment
        return TpeOptimizer(self.search_spaces, experiment.problem.dataset, experiment.config.seed)

    @cached_property
    def _initial_ensemble_weights(self) -> dict[int, float]:
        return self.scorer.select_weights(len(self.initial_candidates))

    def _is_affordable(self, candidate: Candidate) -> bool:
        cycles = candidate.estimate_cycles(self.state.experiment.problem) * len(self.state.splits)
        return cycles <= MAX_TRIAL_COST_FRACTION * self.spent_cycles

    def _compute_objective(self, index: int) -> float:
        """Return the proposal's signed score or, when selecting an ensemble, that of the initial ensemble with it."""
        if not self.scorer.is_ensemble:
            return self.scorer.score_candidate(index)
        weights = {
            member: weight * (1 - TRIAL_ENSEMBLE_WEIGHT) for member, weight in self._initial_ensemble_weights.items()
        }
        weights[index] = TRIAL_ENSEMBLE_WEIGHT
        loss_metric = get_ensemble_loss_metric(self.scorer.metric, self.state.fit_results.targets)
        return self.scorer.score_ensemble(weights, loss_metric)
