"""The state of a running search, which the loop updates and the sampler, pruner and stop condition read."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from foldwise.metrics.definitions import Metric
from foldwise.metrics.predictions import LazyPredictions, Predictions, average_predictions
from foldwise.metrics.sufficient_statistics import compute_pooled_statistics
from foldwise.model_selection.cross_validation import FitResults
from foldwise.model_selection.ensemble_selection import EnsembleSelector
from foldwise.model_selection.executor import Executor
from foldwise.model_selection.experiment import Candidate, Experiment
from foldwise.model_selection.jobs import estimate_cycles_per_split
from foldwise.model_selection.splits import SplitSequence
from foldwise.utils.arrays import Array, BoolArray

TUNING_FOLD_FRACTION = 0.4
TUNING_BLOCK_COUNT = 5  # TUNING_FOLD_FRACTION of these blocks is a whole number of them.


@dataclass
class SearchState:
    """The candidates that a search has started, and their results so far."""

    experiment: Experiment
    splits: SplitSequence
    fit_results: FitResults
    candidates: list[Candidate] = field(default_factory=list)

    @classmethod
    def create_empty(cls, experiment: Experiment, splits: SplitSequence, executor: Executor) -> Self:
        """Return the state before the first round."""
        directory = executor.checkpoint.directory if executor.checkpoint else None
        return cls(experiment, splits, FitResults.create_empty(experiment, splits, directory))

    @property
    def is_outer(self) -> bool:
        """Whether the splits are the fold plan itself, and not the inner splits of nested cross-validation."""
        return self.splits is self.experiment.problem.plan

    def add_candidates(self, candidates: Sequence[Candidate]) -> range:
        """Append `candidates`, and return their indices."""
        first_index = len(self.candidates)
        self._set_candidates([*self.candidates, *candidates])
        return range(first_index, len(self.candidates))

    def truncate_candidates(self, candidate_count: int) -> None:
        """Discard all but the first `candidate_count` candidates, with their results."""
        self._set_candidates(self.candidates[:candidate_count])

    def estimate_cycles(self, indices: Sequence[int], fitted_split_count: int) -> float:
        """Estimate the CPU cycles of fitting the candidates at `indices` on `fitted_split_count` splits."""
        split_count = len(self.splits)
        cycles = estimate_cycles_per_split(self.experiment, indices) * split_count
        return cycles if fitted_split_count == split_count else cycles * fitted_split_count / split_count

    def _set_candidates(self, candidates: list[Candidate]) -> None:
        self.candidates = candidates
        self.fit_results.set_candidate_count(len(candidates))
        # A sampler yields the experiment's own candidates first, so equal lengths imply equal lists.
        if len(candidates) != len(self.experiment.candidates):
            self.experiment = self.experiment.replace_candidates(candidates)


class CandidateScorer:
    """Score and select the candidates of a running search on a subset of the entries.

    Scores are signed: they are multiplied by the metric's sign, so that higher is always better.
    """

    def __init__(self, state: SearchState, entries: Array | slice) -> None:
        self.state = state
        self.entries = entries
        self.targets = state.fit_results.targets.select_entries(entries)
        self.metric = state.experiment.metric
        self.is_ensemble = state.experiment.config.select == "blend"
        self._score_cache: dict[int, float] = {}

    def score_candidate(self, index: int) -> float:
        """Return one candidate's signed score, or -inf if it is undefined."""
        if index not in self._score_cache:
            self._score_cache[index] = np.nan_to_num(self.score_ensemble({index: 1.0}, self.metric), nan=-math.inf)
        return self._score_cache[index]

    def score_ensemble(self, ensemble_weights: Mapping[int, float], metric: Metric) -> float:
        """Return the signed score of a weighted average of candidates."""
        predictions = average_predictions(self._get_predictions(), ensemble_weights)
        sums = compute_pooled_statistics(predictions[None], self.targets, metric.custom_function)[0]
        return metric.sign * float(metric(sums, self.targets))

    def select_weights(self, candidate_count: int | None = None) -> dict[int, float]:
        """Select the best candidate or ensemble among the active ones, or among those below `candidate_count`."""
        active_indices = np.flatnonzero(self.state.fit_results.active_mask[:candidate_count])
        if not self.is_ensemble:
            return {max(active_indices.tolist(), key=self.score_candidate): 1.0}
        weights = EnsembleSelector(self._get_predictions(), active_indices, self.targets, self.metric).compute_weights()
        pairs = zip(active_indices.tolist(), weights.tolist(), strict=True)
        return {index: weight for index, weight in pairs if weight}

    def _get_predictions(self) -> LazyPredictions:
        def load_predictions(index: int) -> Predictions:
            return self.state.fit_results.prediction_store.read_predictions(index)[self.entries]

        return LazyPredictions(len(self.state.candidates), load_predictions)


class TuningFolds:
    """The first splits, whose entries alone guide a sequential search's sampler and pruner.

    The other entries can then measure how much of the proposals' improvement is real. See `AdaptiveSearchCorrection`.
    """

    def __init__(self, state: SearchState) -> None:
        repeat_count = state.experiment.problem.plan.repeat_count if state.is_outer else 1
        self.split_count = max(1, round(TUNING_FOLD_FRACTION * len(state.splits) / repeat_count))
        fitted_entry_count = state.fit_results.split_offsets[self.split_count]
        self.entry_mask = _compute_tuning_mask(state.fit_results, fitted_entry_count)
        self.scorer = CandidateScorer(state, np.flatnonzero(self.entry_mask[:fitted_entry_count]))


def _compute_tuning_mask(fit_results: FitResults, fitted_entry_count: int) -> BoolArray:
    """Mark all entries of the units in the tuning splits or, if too few would remain, of a subset of those units."""
    targets = fit_results.targets
    mask = np.isin(targets.unit_ids, targets.unit_ids[:fitted_entry_count])
    if mask.mean() <= 1 - TUNING_FOLD_FRACTION:
        return mask
    block_indices = targets.assign_blocks(TUNING_BLOCK_COUNT, stratified=True)
    return mask & (block_indices < TUNING_BLOCK_COUNT * TUNING_FOLD_FRACTION)
