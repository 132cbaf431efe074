"""Predictions paired with their targets, which are the input of every analysis."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from foldwise.metrics.definitions import METRICS
from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.metrics.predictions import PredictionsLike, as_predictions
from foldwise.stats.estimates import Estimate, TemporalBaseline, compute_estimates
from foldwise.stats.operating_point import OperatingPoint, ThresholdOptimism, estimate_rates
from foldwise.utils.arrays import Array, BoolArray, Float64Array


@dataclass(frozen=True)
class LabeledPredictions:
    """One model's outputs and predicted classes, aligned with the entries of `targets`."""

    outputs: Float64Array  # [entry, class], or [entry, 1] for regression
    targets: HoldoutTargets
    y_pred: Array  # Each entry's predicted class index. For regression it is an unused placeholder.
    has_probabilities: bool
    is_trained: bool  # Whether the outputs come from cross-validation, whose models share training rows.
    temporal_baseline: TemporalBaseline | None = None

    @classmethod
    def from_outputs(
        cls,
        outputs: PredictionsLike,
        targets: HoldoutTargets,
        has_probabilities: bool,
        is_trained: bool,
        temporal_baseline: TemporalBaseline | None = None,
    ) -> Self:
        """Pair `outputs` with `targets`. The predicted classes are the estimator's, or else the argmax."""
        predictions = as_predictions(outputs)
        return cls(
            outputs=np.asarray(predictions.outputs, np.float64),
            targets=targets,
            y_pred=predictions.get_predicted_classes() if targets.class_count else targets.split_indices,
            has_probabilities=has_probabilities,
            is_trained=is_trained,
            temporal_baseline=temporal_baseline,
        )

    @cached_property
    def repeat_normalized_targets(self) -> HoldoutTargets:
        """The targets with each row's weight divided among the splits that held it out."""
        targets = self.targets
        repeat_counts = np.bincount(targets.row_indices)[targets.row_indices]
        return replace(targets, sample_weight=targets.sample_weight / repeat_counts)

    @cached_property
    def pooled_targets(self) -> HoldoutTargets:
        """The targets as a single split, in which the entries of a row sum to its sample weight."""
        return pool_splits(self.repeat_normalized_targets)

    @property
    def one_vs_rest_targets(self) -> HoldoutTargets:
        """Binary targets in which the positive class is 1 and every other class is 0."""
        y_true = self.positive_mask.astype(np.int32)
        return replace(self.targets, y_true=y_true, class_count=2, positive_class_index=1)

    @cached_property
    def scores(self) -> Float64Array:
        """The outputs for the positive class, or the predicted values for regression."""
        output_index = self.targets.positive_class_index if self.targets.class_count else 0
        return np.ascontiguousarray(self.outputs[:, output_index])

    @property
    def positive_mask(self) -> BoolArray:
        """Whether each entry belongs to the positive class."""
        return np.asarray(self.targets.y_true == self.targets.positive_class_index)

    @property
    def predicted_positive_mask(self) -> BoolArray:
        """Whether each entry is predicted as the positive class."""
        return np.asarray(self.y_pred == self.targets.positive_class_index)

    @property
    def has_binary_probabilities(self) -> bool:
        """Whether the outputs are the probabilities of exactly two classes."""
        return self.targets.class_count == 2 and self.has_probabilities

    @property
    def training_variance(self) -> float | None:
        """The `training_variance` argument of `compute_estimates`: 0 for unknown, or None if nothing was trained."""
        return 0.0 if self.is_trained else None

    @cached_property
    def table_order_indices(self) -> Array:
        """The indices that sort the entries by table row, which is the order of a record's predictions."""
        return np.argsort(self.targets.row_indices, kind="stable")

    def to_one_hot_outputs(self) -> Float64Array:
        """Return outputs that give each entry's predicted class a probability of 1."""
        return np.asarray(np.eye(self.targets.class_count)[self.y_pred])


def pool_splits(targets: HoldoutTargets) -> HoldoutTargets:
    """Return `targets` as a single split, with the split weights divided out of the sample weights."""
    sample_weight = targets.sample_weight
    if targets.split_weights is not None:
        sample_weight = sample_weight / targets.split_weights[targets.split_indices]
    split_indices = np.zeros_like(targets.split_indices)
    return replace(targets, sample_weight=sample_weight, split_indices=split_indices, split_weights=None)


def estimate_one_vs_rest(
    predictions: LabeledPredictions, operating_point: OperatingPoint | None
) -> dict[str, Estimate]:
    """Estimate the positive class's AUC, precision and recall against all other classes.

    Precision and recall are those of `operating_point`, if there is one. Their baseline is a random classifier that
    follows the class priors. No estimate is corrected for model selection.
    """
    scores = predictions.scores
    negative_scores = 1 - scores if predictions.has_probabilities else -scores
    auc_estimates = compute_estimates(
        np.column_stack([negative_scores, scores]),
        predictions.one_vs_rest_targets,
        [METRICS["auc"]],
        training_variance=predictions.training_variance,
    )
    if operating_point is None:
        recall, _, precision, _ = estimate_rates(
            predictions.predicted_positive_mask, predictions.pooled_targets, ThresholdOptimism(), predictions.is_trained
        )
    else:
        recall = operating_point.sensitivity
        precision = operating_point.ppv
    positive_rate = float(np.average(predictions.positive_mask, weights=predictions.pooled_targets.sample_weight))
    estimates = dict(auc_estimates)
    for name, rate in {"precision": precision, "recall": recall}.items():
        estimates[name] = Estimate(rate.value, rate.low, rate.high, baseline=positive_rate, error=np.nan, folds=())
    return estimates
