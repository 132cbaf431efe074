"""The results of cross-validation: every candidate's out-of-fold predictions, and their statistics."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from foldwise.estimators.base import BatchResult
from foldwise.metrics.definitions import Metric
from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.metrics.predictions import LazyPredictions, Predictions, as_predictions, make_record_dtype
from foldwise.metrics.split_statistics import SplitStatistics
from foldwise.model_selection.experiment import Experiment
from foldwise.model_selection.jobs import FitJob
from foldwise.model_selection.loss_curve import MAX_LOSS_CURVE_SPLITS, LossCurve
from foldwise.model_selection.prediction_store import PredictionStore
from foldwise.model_selection.splits import SplitSequence, compute_recency_weights
from foldwise.utils.arrays import Array, BoolArray, Float64Array

PRUNED_STATUS = "dropped"


@dataclass
class FitResults:
    """The results of the fits so far. The entries of `prediction_store` are aligned with `targets`."""

    targets: HoldoutTargets
    prediction_store: PredictionStore
    split_offsets: Array  # each split's first entry, followed by the entry count
    scored_mask: BoolArray  # [candidate, split]
    fit_seconds: Float64Array  # [candidate]
    # By candidate: the first split that it did not complete, and its status.
    errors: dict[int, tuple[int, str]] = field(default_factory=dict)
    loss_curves: dict[tuple[int, int], LossCurve] = field(default_factory=dict)  # By candidate and split.
    # By candidate: the predictions for a sample of the first split's training rows.
    training_predictions: dict[int, Predictions] = field(default_factory=dict)

    @classmethod
    def create_empty(cls, experiment: Experiment, splits: SplitSequence, directory: Path | None) -> Self:
        """Return results with no candidates. Predictions that do not fit in memory will be written to `directory`."""
        test_indices = [splits.get_test_indices(split_index) for split_index in range(len(splits))]
        targets = experiment.problem.build_holdout_targets(test_indices)
        record_dtype = make_record_dtype(targets.class_count, experiment.has_extended_outputs)
        return cls(
            targets,
            PredictionStore(len(targets), record_dtype, directory),
            split_offsets=np.cumsum([0, *map(len, test_indices)]),
            scored_mask=np.zeros((0, len(splits)), bool),
            fit_seconds=np.zeros(0),
        )

    def set_candidate_count(self, candidate_count: int) -> None:
        """Allocate space for more candidates, or discard the results of the last ones."""
        added_count = max(0, candidate_count - len(self.scored_mask))
        self.scored_mask = np.pad(self.scored_mask[:candidate_count], ((0, added_count), (0, 0)))
        self.fit_seconds = np.pad(self.fit_seconds[:candidate_count], (0, added_count))
        self.errors = {index: error for index, error in self.errors.items() if index < candidate_count}
        self.prediction_store.reserve_capacity(candidate_count)

    @property
    def active_mask(self) -> BoolArray:
        """Whether each candidate has neither failed nor been pruned."""
        return ~np.isin(np.arange(len(self.scored_mask)), list(self.errors))

    @property
    def predictions(self) -> LazyPredictions:
        """The predictions of every candidate."""
        return LazyPredictions(len(self.scored_mask), self.prediction_store.read_predictions)

    def add_result(self, job: FitJob, result: BatchResult) -> None:
        """Store the result of `job`. Results may arrive in any order."""
        split_index = job.split_index
        candidate_indices = job.batch.candidate_indices
        for position, index in enumerate(candidate_indices):
            self.fit_seconds[index] += result.elapsed_seconds / len(candidate_indices)
            if status := result.errors[position]:
                error = (split_index, status)
                self.errors[index] = min(error, self.errors.get(index, error))
                continue
            predictions = as_predictions(result.test_outputs[position])
            if self.prediction_store.is_extended:
                predictions = predictions.to_extended(self.targets.class_count)
            self.prediction_store.write_predictions(index, self.split_offsets[split_index], predictions)
            self.scored_mask[index, split_index] = True
            if result.losses.size and split_index < MAX_LOSS_CURVE_SPLITS:
                self.loss_curves[index, split_index] = LossCurve.from_result(result, position)
            if split_index == 0:
                self.training_predictions[index] = as_predictions(result.train_outputs[position].copy())


@dataclass(frozen=True)
class CVResults:
    """The outcome of a search. With bagging, `targets` and `predictions` have one out-of-bag entry for each row."""

    experiment: Experiment
    splits: SplitSequence
    fit_results: FitResults
    targets: HoldoutTargets
    predictions: LazyPredictions
    statistics: SplitStatistics
    tuning_mask: BoolArray | None = None  # the entries that guided the proposals, if there were any
    history: Sequence[tuple[float, float]] = ()  # the elapsed seconds and the best score after each round

    @cached_property
    def model_names(self) -> Array:
        """The name of each candidate's model."""
        return np.array([candidate.model_name for candidate in self.experiment.candidates])

    @property
    def statuses(self) -> list[str]:
        """Each candidate's status: "ok", or why it did not complete."""
        errors = self.fit_results.errors
        return [errors[index][1] if index in errors else "ok" for index in range(len(self.model_names))]

    @cached_property
    def is_ranked_by_fold_mean(self) -> bool:
        """Whether candidates are ranked by their mean fold score, as in scikit-learn, and not by a pooled score."""
        has_scorable_folds = len(self.targets) >= 2 * self.targets.split_count and self.targets.split_weights is None
        return (
            all(candidate.learner.traits.is_user_estimator for candidate in self.experiment.candidates)
            and has_scorable_folds
            and not self.statistics.is_pooled
            and self.experiment.config.select == "best"
        )

    def compute_scores(self, metric: Metric) -> Float64Array:
        """Return each candidate's cross-validated score."""
        pooled_scores = metric(self.statistics.overall, self.statistics.targets)
        if not self.is_ranked_by_fold_mean:
            return pooled_scores
        mean_scores = metric(self.statistics.by_split, self.statistics.targets).mean(1)
        return pooled_scores if np.isnan(mean_scores[self.fit_results.active_mask]).any() else mean_scores

    def format_split_location(self, split_index: int) -> str:
        """Return the start of a sentence about an error in a split. An index past the last split is the refit."""
        return f"In fold {split_index + 1}" if split_index < len(self.splits) else "On all rows"


def build_cv_results(experiment: Experiment, splits: SplitSequence, fit_results: FitResults) -> CVResults:
    """Compute the statistics of every candidate's predictions."""
    if experiment.config.bagging:
        targets, predictions = _average_out_of_bag(fit_results)
    else:
        targets, predictions = fit_results.targets, fit_results.predictions
    if experiment.problem.plan.scheme == "time":
        targets = targets.apply_split_weights(compute_recency_weights(splits))
    statistics = SplitStatistics.from_predictions(predictions, targets, experiment.metric.custom_function)
    return CVResults(experiment, splits, fit_results, targets, predictions, statistics)


def _average_out_of_bag(fit_results: FitResults) -> tuple[HoldoutTargets, LazyPredictions]:
    """Merge each row's entries into one, which is predicted by the mean of the fits that left the row out."""
    _, first_entries, merged_indices = np.unique(
        fit_results.targets.row_indices, return_index=True, return_inverse=True
    )

    def load_mean_predictions(candidate_index: int) -> Predictions:
        outputs = fit_results.predictions[candidate_index].outputs
        sums = np.column_stack([np.bincount(merged_indices, column) for column in outputs.T])
        return Predictions(sums / np.bincount(merged_indices)[:, None])

    targets = fit_results.targets.select_entries(first_entries)
    targets = replace(targets, split_indices=np.zeros(len(first_entries), np.int32))
    return targets, LazyPredictions(len(fit_results.predictions), load_mean_predictions)
