"""Selection of the final model from cross-validated candidates, and the bias corrections for that selection."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from foldwise.estimators.base import DIVERGED
from foldwise.metrics.predictions import Predictions, average_predictions
from foldwise.metrics.split_statistics import SplitStatistics
from foldwise.model_selection.cross_validation import PRUNED_STATUS, CVResults
from foldwise.model_selection.ensemble_selection import EnsembleSelector
from foldwise.model_selection.experiment import Candidate, Experiment
from foldwise.stats.selection_bias import (
    UNDEFINED_SIGNED_SCORE,
    AdaptiveSearchCorrection,
    BootstrapBiasCorrection,
    SelectionRule,
    compute_bootstrap_correction,
)
from foldwise.utils.arrays import BoolArray
from foldwise.utils.exceptions import InputError


@dataclass(frozen=True)
class Selection:
    """The selected candidate or ensemble."""

    best_index: int  # the best single candidate or, with the one-standard-error rule, the simplest good one
    ensemble_weights: dict[int, float]  # of the candidates in the final model, by index
    eligible_mask: BoolArray  # the candidates that it was selected from

    def build_refit_experiment(self, experiment: Experiment) -> Experiment:
        """Return `experiment` with each selected candidate configured for its fit on all rows."""
        candidates = list(experiment.candidates)
        for index, weight in self.ensemble_weights.items():
            refit_learner = candidates[index].learner.adjust_for_ensemble(weight)
            candidates[index] = replace(candidates[index], learner=refit_learner)
        return experiment.replace_candidates(candidates)

    def compute_oof_predictions(self, cv: CVResults) -> Predictions:
        """Return the selected model's out-of-fold predictions, with the same fields for every selection from `cv`."""
        predictions = average_predictions(cv.predictions, self.ensemble_weights)
        return predictions.to_extended(cv.targets.class_count) if cv.experiment.has_extended_outputs else predictions

    def compute_score(self, cv: CVResults) -> float:
        """Return the uncorrected score of the selected candidate or blend, on the rows that selected it."""
        metric = cv.experiment.metric
        if len(self.ensemble_weights) == 1:
            (candidate_index,) = self.ensemble_weights
            return float(cv.compute_scores(metric)[candidate_index])
        predictions = self.compute_oof_predictions(cv)
        statistics = SplitStatistics.from_predictions(predictions[None], cv.targets, metric.custom_function)
        return float(metric(statistics.overall[0], statistics.targets))


def select_candidates(cv: CVResults, model_name: str | None = None) -> Selection:
    """Select from all candidates that completed, or from those of `model_name`."""
    eligible_mask = cv.fit_results.active_mask
    if model_name is not None:
        eligible_mask &= cv.model_names == model_name
    if not eligible_mask.any():
        raise InputError(_format_failure_message(cv))
    return _select_from_eligible(cv, eligible_mask)


def compute_selection_correction(cv: CVResults, selection: Selection) -> BootstrapBiasCorrection | None:
    """Repeat the selection on bootstrap samples. Return None if there is only one candidate or one block."""
    eligible_mask = selection.eligible_mask
    if eligible_mask.sum() == 1 or cv.statistics.by_block.shape[1] == 1:
        return None
    if cv.experiment.config.select != "blend":
        rule = _make_selection_rule(cv, eligible_mask)
        return compute_bootstrap_correction(rule, cv.statistics, selection.best_index)
    weights = np.array([selection.ensemble_weights.get(index, 0.0) for index in np.flatnonzero(eligible_mask).tolist()])
    selector = _make_ensemble_selector(cv, eligible_mask)
    custom_function = cv.experiment.metric.custom_function
    return selector.compute_bootstrap_correction(weights, cv.statistics.block_indices, custom_function)


def compute_adaptive_search_correction(
    cv: CVResults, selection: Selection, predictions: Predictions
) -> AdaptiveSearchCorrection | None:
    """Return the correction for proposed candidates, given the selection's out-of-fold `predictions`.

    It is None if no proposal was selected, or if no entry is outside the tuning folds.
    """
    search_config = cv.experiment.sequential_search
    if search_config is None or cv.tuning_mask is None or cv.tuning_mask.all():
        return None
    if max(selection.ensemble_weights) < search_config.initial_candidate_count:
        return None
    indices = np.arange(len(selection.eligible_mask))
    initial_mask = selection.eligible_mask & (indices < search_config.initial_candidate_count)
    if not initial_mask.any():  # Every initial candidate failed, so the first eligible one is the reference.
        initial_mask = indices == selection.eligible_mask.argmax()
    initial_predictions = _select_from_eligible(cv, initial_mask).compute_oof_predictions(cv)
    return AdaptiveSearchCorrection.from_predictions(
        predictions, initial_predictions, cv.statistics.targets, cv.tuning_mask, cv.experiment.metric.custom_function
    )


def _select_from_eligible(cv: CVResults, eligible_mask: BoolArray) -> Selection:
    if cv.is_ranked_by_fold_mean:
        best_index = _select_by_fold_mean(cv, eligible_mask)
    else:
        best_index = _make_selection_rule(cv, eligible_mask).select_best_model(cv.statistics)
    if cv.experiment.config.select != "blend" or eligible_mask.sum() == 1:
        return Selection(best_index, {best_index: 1.0}, eligible_mask)
    weights = _make_ensemble_selector(cv, eligible_mask).compute_bagged_weights(cv.statistics.block_indices)
    pairs = zip(np.flatnonzero(eligible_mask).tolist(), weights.tolist(), strict=True)
    return Selection(best_index, {index: weight for index, weight in pairs if weight}, eligible_mask)


def _select_by_fold_mean(cv: CVResults, eligible_mask: BoolArray) -> int:
    """Return the candidate with the best mean fold score. A tie goes to the one that `GridSearchCV` would try first."""
    metric = cv.experiment.metric
    signed_scores = np.nan_to_num(metric.sign * cv.compute_scores(metric), nan=UNDEFINED_SIGNED_SCORE)
    signed_scores = np.where(eligible_mask, signed_scores, -np.inf)
    tied_indices: list[int] = np.flatnonzero(signed_scores == signed_scores.max()).tolist()
    if len(tied_indices) == 1:
        return tied_indices[0]
    sort_keys = _compute_grid_search_sort_keys(cv.experiment.candidates)
    return min(tied_indices, key=lambda index: sort_keys[index])


def _compute_grid_search_sort_keys(candidates: Sequence[Candidate]) -> list[list[int]]:
    """Return keys that order candidates as `GridSearchCV` does: by subgrid, then by parameters sorted by name.

    Subgrids and values are ranked by first occurrence.
    """
    ranks: dict[Hashable, int] = {}
    sort_keys = []
    for candidate in candidates:
        subgrid = (candidate.model_name, *candidate.params)
        components = [subgrid, *((subgrid, name, repr(value)) for name, value in sorted(candidate.params.items()))]
        sort_keys.append([ranks.setdefault(component, len(ranks)) for component in components])
    return sort_keys


def _make_ensemble_selector(cv: CVResults, eligible_mask: BoolArray) -> EnsembleSelector:
    return EnsembleSelector(cv.predictions, np.flatnonzero(eligible_mask), cv.statistics.targets, cv.experiment.metric)


def _make_selection_rule(cv: CVResults, eligible_mask: BoolArray) -> SelectionRule:
    experiment = cv.experiment
    if experiment.config.select != "one-se":
        return SelectionRule(experiment.metric, eligible_mask)
    parameter_counts = [
        candidate.learner.cost_model.estimate_resources(experiment.problem.dataset).parameter_count
        for candidate in experiment.candidates
    ]
    # If any size is unknown, earlier candidates count as simpler.
    model_sizes = np.arange(len(parameter_counts)) if None in parameter_counts else np.array(parameter_counts)
    return SelectionRule(experiment.metric, eligible_mask, model_sizes)


def _format_failure_message(cv: CVResults) -> str:
    """Describe a search in which no candidate completed, by the first candidate that failed."""
    errors = cv.fit_results.errors
    index = min(index for index, (_, status) in errors.items() if status != PRUNED_STATUS)
    split_index, status = errors[index]
    subject = "Every candidate" if len(cv.model_names) > 1 else f"The model {cv.model_names[0]}"
    if status == DIVERGED:
        return f"{subject} diverged, so there is nothing to report. Try a lower learning_rate."
    location = cv.format_split_location(split_index)
    label = cv.experiment.candidates[index].label
    return f"{subject} failed, so there is nothing to report. {location}, {label} {status}"
