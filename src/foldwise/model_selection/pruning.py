"""Pruners, which drop unpromising candidates before they are fitted on every split."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import override

import numpy as np
import scipy

from foldwise.execution.thread_pool import fork_map
from foldwise.metrics.definitions import Metric
from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.metrics.predictions import LazyPredictions, ModelPredictions, Predictions
from foldwise.metrics.sufficient_statistics import compute_additive_statistics, compute_sufficient_statistics
from foldwise.model_selection.ensemble_selection import find_redundant_models
from foldwise.model_selection.jobs import estimate_cycles_per_split
from foldwise.model_selection.search_state import SearchState, TuningFolds
from foldwise.utils.arrays import Array, BoolArray, Float64Array, Int32Array

PRUNING_FRACTIONS = (0.3, 0.5)  # The fractions of the splits after which dominated candidates are dropped.
# Many entries allow an earlier check. With a few hundred, it could drop candidates that would improve the ensemble.
EARLY_PRUNING_FRACTION = 0.1
MIN_ENTRIES_FOR_EARLY_PRUNING = 20_000
# More aggressive pruning, as in successive halving, biases the estimate in a way that no correction detects.
PRUNING_CONFIDENCE = 0.99
PRUNING_BLOCK_COUNT = 16
MIN_UNITS_FOR_PRUNING = 50
MAX_PROMOTION_RANK = 2  # When a single candidate is selected, a proposal continues only if it ranks this high.


class Pruner:
    """Prune nothing. Subclasses choose when the search loop pauses, and which candidates it drops."""

    def get_split_counts(self) -> Sequence[int]:
        """Return the ascending numbers of fitted splits at which each round pauses."""
        return ()

    def select_pruned(self, active_indices: Sequence[int], fitted_split_count: int) -> Sequence[int]:
        """Return those of `active_indices` to drop, given their results on the first `fitted_split_count` splits."""
        return ()


class DominancePruner(Pruner):
    """Drop candidates that are significantly worse than the best of the same model, unless the ensemble needs them."""

    def __init__(self, state: SearchState) -> None:
        self.state = state

    @override
    def get_split_counts(self) -> Sequence[int]:
        """Return `PRUNING_FRACTIONS` of the splits, and an earlier count if there are many entries."""
        fractions = list(PRUNING_FRACTIONS)
        if len(self.state.fit_results.targets) >= MIN_ENTRIES_FOR_EARLY_PRUNING:
            fractions.append(EARLY_PRUNING_FRACTION)
        return sorted({max(1, round(fraction * len(self.state.splits))) for fraction in fractions})

    @override
    def select_pruned(self, active_indices: Sequence[int], fitted_split_count: int) -> Sequence[int]:
        """Return the dominated candidates."""
        if len(active_indices) < 2:
            return ()
        experiment = self.state.experiment
        fit_results = self.state.fit_results
        entry_count = fit_results.split_offsets[fitted_split_count]
        targets = fit_results.targets.select_entries(slice(entry_count))
        predictions = LazyPredictions(
            len(active_indices),
            lambda position: fit_results.prediction_store.read_predictions(active_indices[position], entry_count),
        )
        model_names = np.array([experiment.candidates[index].model_name for index in active_indices])
        dominated_mask = compute_dominated_mask(predictions, targets, experiment.metric, model_names)
        positions: list[int] = np.flatnonzero(dominated_mask).tolist()
        if positions and experiment.config.select == "blend":
            # The most expensive candidates are considered for removal first.
            positions.sort(key=lambda position: -estimate_cycles_per_split(experiment, [active_indices[position]]))
            block_indices = targets.assign_blocks(PRUNING_BLOCK_COUNT, stratified=True)
            positions = find_redundant_models(predictions, targets, experiment.metric, positions, block_indices)
        return [active_indices[position] for position in positions]


class TuningFoldPruner(Pruner):
    """Drop a proposed candidate that is not competitive on the tuning folds. Initial candidates are never dropped."""

    def __init__(self, state: SearchState, tuning_folds: TuningFolds, initial_candidate_count: int) -> None:
        self.state = state
        self.tuning_folds = tuning_folds
        self.initial_candidate_count = initial_candidate_count

    @override
    def get_split_counts(self) -> Sequence[int]:
        """Return the number of tuning folds."""
        return (self.tuning_folds.split_count,)

    @override
    def select_pruned(self, active_indices: Sequence[int], fitted_split_count: int) -> Sequence[int]:
        """Return the proposals that get no ensemble weight or, without an ensemble, rank too low."""
        proposal_indices = [index for index in active_indices if index >= self.initial_candidate_count]
        return [index for index in proposal_indices if not self._is_competitive(index)]

    def _is_competitive(self, index: int) -> bool:
        scorer = self.tuning_folds.scorer
        if scorer.is_ensemble:
            return index in scorer.select_weights()
        score = scorer.score_candidate(index)
        active_indices = np.flatnonzero(self.state.fit_results.active_mask).tolist()
        better_count = sum(scorer.score_candidate(other_index) > score for other_index in active_indices)
        return better_count < MAX_PROMOTION_RANK


def compute_dominated_mask(
    predictions: ModelPredictions, targets: HoldoutTargets, metric: Metric, model_names: Array
) -> BoolArray:
    """Return whether each candidate is worse than the best one with its model name, by a one-sided paired t-test."""
    none_dominated = np.zeros(len(predictions), bool)
    if targets.unit_count < MIN_UNITS_FOR_PRUNING:
        return none_dominated
    block_scores = _compute_block_scores(predictions, targets, metric)
    block_scores = block_scores[:, ~np.isnan(block_scores).any(0)]
    block_count = block_scores.shape[1]
    if block_count < PRUNING_BLOCK_COUNT // 2:
        return none_dominated
    mean_scores = block_scores.mean(1)
    best_by_model = {name: np.where(model_names == name, mean_scores, -np.inf).argmax() for name in set(model_names)}
    deficits = block_scores[[best_by_model[name] for name in model_names]] - block_scores
    standard_errors = deficits.std(1, ddof=1) / np.sqrt(block_count)
    critical_value = scipy.special.stdtrit(block_count - 1, PRUNING_CONFIDENCE)
    return np.asarray(deficits.mean(1) > critical_value * standard_errors)


def _compute_block_scores(predictions: ModelPredictions, targets: HoldoutTargets, metric: Metric) -> Float64Array:
    """Return signed scores [candidate, block]."""
    block_indices = targets.assign_blocks(PRUNING_BLOCK_COUNT, stratified=True)

    def score_blocks(compute_statistics: Callable[[Predictions, HoldoutTargets, Int32Array], Array]) -> Float64Array:
        sums = fork_map(
            lambda index: compute_statistics(predictions[index][None], targets, block_indices), range(len(predictions))
        )
        return metric(np.concatenate(sums), targets)

    scores = score_blocks(compute_additive_statistics)
    if np.isnan(scores).all():  # A ranking metric or a custom metric needs the slower, non-additive statistics.
        scores = score_blocks(partial(compute_sufficient_statistics, custom_function=metric.custom_function))
    return metric.sign * scores
