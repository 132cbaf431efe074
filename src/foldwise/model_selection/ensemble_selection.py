"""Bagged greedy ensemble selection with replacement (Caruana et al., 2004), on an out-of-fold loss."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache

import numpy as np

from foldwise.engine.metric_sums import MIN_PROBABILITY
from foldwise.execution.thread_pool import fork_map
from foldwise.metrics.definitions import METRICS, Metric, find_metric
from foldwise.metrics.holdout_targets import HoldoutTargets, is_nonnegative_and_skewed
from foldwise.metrics.predictions import ModelPredictions
from foldwise.metrics.sufficient_statistics import (
    CustomMetricFunction,
    compute_pooled_statistics,
    compute_sufficient_statistics,
)
from foldwise.stats.selection_bias import BootstrapBiasCorrection, draw_bootstrap_counts
from foldwise.utils.arrays import Array, BoolArray, Float64Array, Int32Array

GREEDY_STEP_COUNT = 8
BAG_COUNT = 12
BIAS_CORRECTION_SAMPLE_COUNT = 40
MIN_ENSEMBLE_WEIGHT = 0.04
MAX_SAMPLED_ENTRIES = 50_000  # A sample of this size selects as well as all entries do.
MAX_CACHED_PREDICTIONS = 1 << 24  # Limit on the cached output values of that sample.
MIN_TRUE_CLASS_PROBABILITY = np.float32(1e-15)
# A model is redundant if removing it raises the loss by at most this fraction. Detecting that takes many units.
RELATIVE_LOSS_TOLERANCE = 0.001
MIN_UNITS_FOR_ELIMINATION = 20_000


def _compute_positive_mean(term_sum: Array, model_count: int) -> Array:
    return np.maximum(term_sum / model_count, MIN_PROBABILITY)


def _compute_poisson_loss(term_sum: Array, model_count: int, y_true: Array) -> Array:
    mean = _compute_positive_mean(term_sum, model_count)
    return np.asarray(mean - y_true * np.log(mean))


def _compute_tweedie_loss(term_sum: Array, model_count: int, y_true: Array) -> Array:
    root_mean = np.sqrt(_compute_positive_mean(term_sum, model_count))
    return np.asarray(root_mean + y_true / root_mean)


def _compute_gamma_loss(term_sum: Array, model_count: int, y_true: Array) -> Array:
    mean = _compute_positive_mean(term_sum, model_count)
    return np.asarray(np.log(mean) + y_true / mean)


# Per-entry losses, from the sum of the members' loss terms. Each ranks ensembles of equal size as its metric does,
# but omits constant terms and factors.
ROW_LOSSES: dict[str, Callable[[Array, int, Array], Array]] = {
    "log_loss": lambda term_sum, model_count, y_true: -np.log(term_sum),
    "rmse": lambda term_sum, model_count, y_true: np.square(term_sum - model_count * y_true),
    "mae": lambda term_sum, model_count, y_true: np.abs(term_sum - model_count * y_true),
    "poisson_deviance": _compute_poisson_loss,
    "tweedie_deviance": _compute_tweedie_loss,
    "gamma_deviance": _compute_gamma_loss,
}


def get_ensemble_loss_metric(metric: Metric, targets: HoldoutTargets, has_positive_predictions: bool = True) -> Metric:
    """Return the loss that ensemble selection minimizes when the selection metric is `metric`.

    On a skewed target, a few rows dominate the squared error. The Tweedie deviance is also minimized by the mean, and
    has less variance.
    """
    default_loss = find_metric(None, targets.class_count)
    if metric.name in ROW_LOSSES and metric.name != default_loss.name:
        return metric
    if not targets.class_count and has_positive_predictions and is_nonnegative_and_skewed(targets.y_true):
        return METRICS["tweedie_deviance"]
    return default_loss


class EnsembleSelector:
    """Select weights for the models at `model_indices`. Every weight vector and mask is aligned with those indices."""

    def __init__(
        self, predictions: ModelPredictions, model_indices: Array, targets: HoldoutTargets, metric: Metric
    ) -> None:
        sample_indices = np.sort(np.random.RandomState(0).permutation(len(targets))[:MAX_SAMPLED_ENTRIES])
        self.sample_indices = sample_indices
        self.targets = targets.select_entries(sample_indices)
        values_per_model = len(sample_indices) * max(1, targets.class_count)

        @lru_cache(MAX_CACHED_PREDICTIONS // values_per_model)
        def load_outputs(position: int) -> Array:
            return np.asarray(predictions[int(model_indices[position])].outputs[sample_indices])

        self._load_outputs = load_outputs
        self.loss_terms = np.stack([self._get_loss_terms(position) for position in range(len(model_indices))])
        self.metric = get_ensemble_loss_metric(metric, self.targets, bool(self.loss_terms.min() > 0))

    def _get_loss_terms(self, position: int) -> Array:
        """Return what the loss needs of each entry: the probability of the true class, or the predicted value."""
        outputs = self._load_outputs(position)
        if not self.targets.class_count:
            return np.asarray(outputs[:, 0])
        true_class_probabilities = outputs[np.arange(len(outputs)), self.targets.y_true]
        return np.asarray(np.maximum(true_class_probabilities, MIN_TRUE_CLASS_PROBABILITY))

    def compute_weights(
        self, entry_counts: Float64Array | float = 1.0, eligible_mask: BoolArray | bool = True
    ) -> Float64Array:
        """Run the greedy selection with each entry counted `entry_counts` times, and return each model's weight."""
        entry_weights = self.targets.sample_weight * entry_counts
        is_included = entry_weights > 0
        entry_weights = entry_weights[is_included]
        loss_terms = self.loss_terms[:, is_included]
        y_true = self.targets.y_true[is_included]
        compute_row_losses = ROW_LOSSES[self.metric.name]

        term_sum = np.zeros_like(loss_terms[0])
        selection_counts = np.zeros(len(loss_terms))
        for ensemble_size in range(1, GREEDY_STEP_COUNT + 1):
            trial_sums = loss_terms + term_sum
            losses = np.einsum("me,e->m", compute_row_losses(trial_sums, ensemble_size, y_true), entry_weights)
            best_position = np.where(eligible_mask, losses, np.inf).argmin()
            term_sum = trial_sums[best_position]
            selection_counts[best_position] += 1
        return selection_counts / GREEDY_STEP_COUNT

    def compute_bagged_weights(self, block_indices: Int32Array) -> Float64Array:
        """Return the mean weights over bootstrap samples of the blocks, which overfit less than a single selection.

        A weight that is too small to justify the model's refit is set to 0.
        """
        block_indices = block_indices[self.sample_indices]
        block_count = int(block_indices.max()) + 1
        if block_count == 1:
            return self.compute_weights()
        bags = draw_bootstrap_counts(block_count)[:BAG_COUNT]
        weights = np.mean(fork_map(lambda block_counts: self.compute_weights(block_counts[block_indices]), bags), 0)
        min_weight = min(MIN_ENSEMBLE_WEIGHT, weights.max(), 0.5 / np.count_nonzero(weights))
        weights = np.where(weights >= min_weight, weights, 0.0)
        return np.asarray(weights / weights.sum())

    def combine_predictions(self, weights: Float64Array) -> Array:
        """Return the ensemble's outputs for the sampled entries."""
        positions = np.flatnonzero(weights).tolist()
        return np.asarray(sum(weights[position] * self._load_outputs(position) for position in positions))

    def compute_loss(self, eligible_mask: BoolArray) -> float:
        """Return the loss of the ensemble that is selected from the eligible models."""
        outputs = self.combine_predictions(self.compute_weights(eligible_mask=eligible_mask))
        sums = compute_pooled_statistics(outputs[None], self.targets, self.metric.custom_function)[0]
        return float(self.metric(sums, self.targets))

    def compute_bootstrap_correction(
        self, weights: Float64Array, block_indices: Int32Array, custom_function: CustomMetricFunction | None
    ) -> BootstrapBiasCorrection:
        """Repeat the selection on bootstrap samples of the blocks. `weights` is the actually selected ensemble."""
        block_indices = block_indices[self.sample_indices]

        @cache
        def compute_block_sums(ensemble_weights: tuple[float, ...]) -> Float64Array:
            outputs = self.combine_predictions(np.array(ensemble_weights))
            sums = compute_sufficient_statistics(outputs[None], self.targets, block_indices, custom_function)
            return np.asarray(sums[0])

        def compute_sample_sums(block_counts: Float64Array) -> Float64Array:
            return compute_block_sums(tuple(self.compute_weights(block_counts[block_indices])))

        selected_sums = compute_block_sums(tuple(weights))
        samples = draw_bootstrap_counts(len(selected_sums))[:BIAS_CORRECTION_SAMPLE_COUNT]
        bootstrap_sums = np.array(fork_map(compute_sample_sums, samples))
        is_out_of_bag = (samples == 0)[:, :, None]
        return BootstrapBiasCorrection(
            bootstrap_selected=bootstrap_sums.sum(1),
            bootstrap_selected_out_of_bag=(bootstrap_sums * is_out_of_bag).sum(1),
            selected=selected_sums.sum(0),
            selected_out_of_bag=(selected_sums * is_out_of_bag).sum(1),
        )


def find_redundant_models(
    predictions: ModelPredictions,
    targets: HoldoutTargets,
    metric: Metric,
    dominated_indices: Sequence[int],
    block_indices: Int32Array,
) -> list[int]:
    """Return the dominated models that the ensemble does not need. A model that is poor alone may still improve it.

    Models with no bagged weight are redundant. With enough units, the others are then eliminated in the given order,
    as long as the loss stays within `RELATIVE_LOSS_TOLERANCE`.
    """
    selector = EnsembleSelector(predictions, np.arange(len(predictions)), targets, metric)
    is_retained = np.ones(len(predictions), bool)
    is_retained[dominated_indices] = selector.compute_bagged_weights(block_indices)[dominated_indices] > 0
    if targets.unit_count >= MIN_UNITS_FOR_ELIMINATION:
        max_loss = selector.compute_loss(is_retained) * (1 + RELATIVE_LOSS_TOLERANCE)
        for index in dominated_indices:
            if is_retained[index]:
                is_retained[index] = False
                is_retained[index] = selector.compute_loss(is_retained) > max_loss
    return [index for index in dominated_indices if not is_retained[index]]
