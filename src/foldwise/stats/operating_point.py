"""Sensitivity, specificity and predictive values at a threshold, corrected if the same rows selected it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from foldwise.engine.metric_sums import CLASS_COUNTS_OFFSET
from foldwise.metrics.definitions import Metric
from foldwise.metrics.holdout_targets import MIN_DENOMINATOR, HoldoutTargets
from foldwise.metrics.sufficient_statistics import COUNTS_PER_CLASS, compute_additive_statistics
from foldwise.stats.intervals import TRAINING_OVERLAP_FACTOR, Z_95
from foldwise.utils.arrays import Array, BoolArray, Float64Array, Int32Array

# Maps cumulative totals [quantity, ..., step] to values [..., step] to maximize. The quantities are true positives,
# false positives and profit. The first step predicts no row as positive, and the last step every row.
type ThresholdObjective = Callable[[Float64Array], Float64Array]

# These limits bound the cost: units are grouped into blocks, and scores into quantile steps.
MAX_THRESHOLD_BLOCKS = 500
MAX_THRESHOLD_CANDIDATES = 1000
MAX_QUANTILE_SAMPLE_SIZE = 100_000
# The selection of a threshold is itself cross-validated, by repeated k-fold.
THRESHOLD_FOLD_COUNT = 10
THRESHOLD_REPEAT_COUNT = 20

# The cells of a flattened confusion matrix [actual, predicted].
CELL_COUNT = 4
TRUE_NEGATIVE, FALSE_POSITIVE, FALSE_NEGATIVE, TRUE_POSITIVE = range(CELL_COUNT)


@dataclass(frozen=True)
class RateEstimate:
    """A proportion with its approximate 95% confidence interval. It is NaN if its denominator is 0."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class OperatingPoint:
    """The rates of the positive class against the rest, when it is predicted for scores of at least `threshold`."""

    threshold: float
    sensitivity: RateEstimate
    specificity: RateEstimate
    ppv: RateEstimate
    npv: RateEstimate
    source: str  # of the threshold: "given", "profit", "metric", "run" (in a validation) or "default" (the argmax)
    profit: float | None = None


@dataclass(frozen=True)
class ThresholdOptimism:
    """The bias of each total when it is measured on the rows that selected the threshold."""

    true_positives: float = 0.0
    false_positives: float = 0.0
    profit: float = 0.0


class ThresholdSearch:
    """Search for the threshold that maximizes `objective`, given each entry's score and, optionally, its profit."""

    def __init__(
        self,
        scores: Float64Array,
        targets: HoldoutTargets,
        row_profits: Float64Array | None,
        objective: ThresholdObjective,
    ) -> None:
        self.objective = objective
        score_sample = scores[:: 1 + len(scores) // MAX_QUANTILE_SAMPLE_SIZE]
        quantile_levels = np.linspace(0, 1, MAX_THRESHOLD_CANDIDATES)
        self.thresholds = np.unique(np.quantile(score_sample, quantile_levels, method="lower"))

        block_indices = targets.assign_blocks(MAX_THRESHOLD_BLOCKS, stratified=False)
        block_count = int(block_indices.max()) + 1
        step_count = len(self.thresholds) + 2
        step_indices = step_count - 1 - np.searchsorted(self.thresholds, scores, "right")  # by descending score
        cell_indices = block_indices * step_count + step_indices
        is_positive = targets.y_true == targets.positive_class_index
        quantities = [is_positive, ~is_positive, 0 if row_profits is None else row_profits]
        totals = np.stack(
            [np.bincount(cell_indices, targets.sample_weight * terms, block_count * step_count) for terms in quantities]
        )
        self.cumulative_totals = totals.reshape(len(quantities), block_count, step_count).cumsum(2)

    def find_best_threshold(self) -> float:
        """Return the best threshold, rounded to the fewest digits that separate it from the next lower score."""
        best_index = int(self.objective(self.cumulative_totals.sum(1))[1:-1].argmax())
        adjacent_scores = self.thresholds[::-1][best_index : best_index + 2]
        for digits in range(2, 17):
            rounded = float(f"{adjacent_scores.mean():.{digits}g}")
            if adjacent_scores[-1] < rounded <= adjacent_scores[0]:
                return rounded
        return float(adjacent_scores[0])

    def compute_optimism(self) -> ThresholdOptimism:
        """Estimate the selection bias of the best threshold by cross-validation.

        The threshold is selected again without each fold. Its totals on all rows, scaled to the size of that fold,
        are compared with its totals on the fold.
        """
        block_count = self.cumulative_totals.shape[1]
        rng = np.random.default_rng(0)
        fold_indices = np.array(
            [rng.permutation(block_count) % THRESHOLD_FOLD_COUNT for _ in range(THRESHOLD_REPEAT_COUNT)]
        )
        fold_masks = (fold_indices[:, None] == np.arange(THRESHOLD_FOLD_COUNT)[:, None]).reshape(-1, block_count)
        fold_totals = fold_masks @ self.cumulative_totals  # [quantity, fold, step]
        overall_totals = self.cumulative_totals.sum(1)
        best_steps = self.objective(overall_totals[:, None] - fold_totals).argmax(1)

        # A fold with more positives has more true positives at any threshold, so each class is scaled separately.
        class_fractions = fold_totals[:2, :, -1] / np.maximum(overall_totals[:2, -1:], MIN_DENOMINATOR)
        fractions = np.vstack([class_fractions, np.full(len(best_steps), 1 / THRESHOLD_FOLD_COUNT)])
        differences = overall_totals[:, best_steps] * fractions - fold_totals[:, range(len(best_steps)), best_steps]
        true_positives, false_positives, profit = (differences.sum(1) / THRESHOLD_REPEAT_COUNT).tolist()
        # Noise in the correction must not improve the result.
        return ThresholdOptimism(max(true_positives, 0), min(false_positives, 0), max(profit, 0))


def get_total_profit(totals: Float64Array) -> Float64Array:
    """Return the profit at each step. This is a `ThresholdObjective`."""
    return np.asarray(totals[2])


def make_metric_objective(metric: Metric) -> ThresholdObjective:
    """Return a `ThresholdObjective` that computes a metric of binary predicted classes."""

    def compute_scores(totals: Float64Array) -> Float64Array:
        predicted_positive = np.moveaxis(totals[1::-1], 0, -1)  # [..., step, actual]
        predicted_negative = predicted_positive[..., -1:, :] - predicted_positive
        confusion_matrices = np.stack([predicted_negative, predicted_positive], -1).clip(0)
        return np.nan_to_num(score_confusion_matrix(metric, confusion_matrices), nan=-np.inf)

    return compute_scores


def score_confusion_matrix(metric: Metric, counts: Float64Array) -> Float64Array:
    """Compute `metric` from binary confusion matrices `counts` [..., actual, predicted]."""
    actual, predicted = np.indices((2, 2), np.int32).reshape(2, -1)
    cell_indices = np.arange(CELL_COUNT, dtype=np.int32)
    targets = HoldoutTargets(
        y_true=actual,
        sample_weight=np.ones(CELL_COUNT),
        split_indices=np.zeros_like(cell_indices),
        row_indices=cell_indices,
        unit_ids=cell_indices,
        class_count=2,
    )
    additive_column_count = CLASS_COUNTS_OFFSET + 2 * COUNTS_PER_CLASS
    cell_sums = compute_additive_statistics(np.eye(2)[None, predicted], targets, cell_indices)[0]
    return metric(counts.reshape(*counts.shape[:-2], CELL_COUNT) @ cell_sums[:, :additive_column_count], targets)


def compute_confusion_matrix(
    predicted_positive: BoolArray, targets: HoldoutTargets, optimism: ThresholdOptimism
) -> Float64Array:
    """Return the weighted confusion matrix [actual, predicted], corrected for `optimism`."""
    cell_indices = _get_cell_indices(predicted_positive, targets)
    counts = np.bincount(cell_indices, targets.sample_weight, CELL_COUNT).reshape(2, 2)
    class_totals = counts.sum(1)
    corrected_positives = (counts[:, 1] - [optimism.false_positives, optimism.true_positives]).clip(0, class_totals)
    return np.column_stack([class_totals - corrected_positives, corrected_positives])


def estimate_rates(
    predicted_positive: BoolArray, targets: HoldoutTargets, optimism: ThresholdOptimism, is_trained: bool
) -> tuple[RateEstimate, RateEstimate, RateEstimate, RateEstimate]:
    """Return the sensitivity, specificity, positive predictive value and negative predictive value.

    Each has a Wilson interval on its effective sample size: the independent rows that would give the same variance.
    """
    cell_indices = _get_cell_indices(predicted_positive, targets)
    apparent_counts = np.bincount(cell_indices, targets.sample_weight, CELL_COUNT)
    corrected_counts = compute_confusion_matrix(predicted_positive, targets, optimism).ravel()
    unit_products = _compute_cross_products(cell_indices, targets.unit_ids, targets.sample_weight)
    row_products = _compute_cross_products(cell_indices, targets.row_indices, targets.sample_weight)

    def estimate_rate(correct_cell: int, error_cell: int) -> RateEstimate:
        cells = [correct_cell, error_cell]
        total = float(apparent_counts[cells].sum())
        if not total:
            return RateEstimate(math.nan, math.nan, math.nan)
        apparent_rate = float(apparent_counts[correct_cell]) / total
        cell_pairs = np.ix_(cells, cells)
        if apparent_counts[cells].all():
            residuals = np.array([1 - apparent_rate, -apparent_rate])
            variance = float(residuals @ unit_products[cell_pairs] @ residuals) / total**2
            trial_count = apparent_rate * (1 - apparent_rate) / max(variance, MIN_DENOMINATOR)
        else:  # A rate of 0 or 1 cannot show the correlation within groups, so each group counts as one row.
            trial_count = total**2 / unit_products[cell_pairs].sum()
        effective_row_count = total**2 / row_products[cell_pairs].sum()
        trial_count = float(max(1.0, min(trial_count, effective_row_count)))
        if is_trained:
            trial_count /= TRAINING_OVERLAP_FACTOR**2

        rate = apparent_rate
        if corrected_counts[cells].any():
            rate = float(corrected_counts[correct_cell] / corrected_counts[cells].sum())
        bounds = [*_compute_wilson_interval(rate, trial_count), *_compute_wilson_interval(apparent_rate, trial_count)]
        return RateEstimate(rate, low=max(0.0, min(*bounds, rate)), high=min(1.0, max(*bounds, rate)))

    return (
        estimate_rate(TRUE_POSITIVE, FALSE_NEGATIVE),
        estimate_rate(TRUE_NEGATIVE, FALSE_POSITIVE),
        estimate_rate(TRUE_POSITIVE, FALSE_POSITIVE),
        estimate_rate(TRUE_NEGATIVE, FALSE_NEGATIVE),
    )


def _get_cell_indices(predicted_positive: BoolArray, targets: HoldoutTargets) -> Array:
    return np.asarray(2 * (targets.y_true == targets.positive_class_index) + predicted_positive)


def _compute_cross_products(cell_indices: Array, cluster_ids: Int32Array, sample_weight: Float64Array) -> Float64Array:
    """Return, for each pair of cells, the sum over clusters of the product of the cluster's weights in the two."""
    cluster_count = int(cluster_ids.max()) + 1
    flat_indices = CELL_COUNT * cluster_ids.astype(np.intp) + cell_indices
    cluster_weights = np.bincount(flat_indices, sample_weight, CELL_COUNT * cluster_count).reshape(-1, CELL_COUNT)
    return np.asarray(cluster_weights.T @ cluster_weights)


def _compute_wilson_interval(proportion: float, trial_count: float) -> tuple[float, float]:
    center = proportion + Z_95**2 / (2 * trial_count)
    half_width = Z_95 * math.sqrt(abs(proportion * (1 - proportion)) / trial_count + (Z_95 / trial_count) ** 2 / 4)
    denominator = 1 + Z_95**2 / trial_count
    return (center - half_width) / denominator, (center + half_width) / denominator
