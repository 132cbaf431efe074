"""Sufficient statistics: sums over held-out entries from which every metric can be computed.

They are stored along the last axis of an array, and can be added across folds. Most are sums over entries, so their
metrics are pooled. A ranking metric or a custom metric is not additive over entries. It is stored as a value and a
count, which is 1 where the metric is defined, so adding such statistics averages the metric.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from foldwise.engine.metric_sums import (
    AUC_SUM,
    CLASS_COUNTS_OFFSET,
    PAIRS_INVOLVING_BLOCK,
    PAIRS_WITHIN_BLOCK,
    RANKING_COUNT,
    TARGET_SQUARED_SUM,
    TARGET_SUM,
    WEIGHT_SUM,
    accumulate_classification_sums,
    accumulate_concordant_pairs,
    accumulate_ranking_metrics,
    accumulate_regression_sums,
)
from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.metrics.predictions import Predictions, PredictionsLike, as_predictions
from foldwise.utils.arrays import Array, Float64Array, Int32Array

type CustomMetricFunction = Callable[[HoldoutTargets, Predictions], float]

# The layout of the last axis: the additive sums, then the ranking metrics and their count, then the custom metric.
RANKING_COLUMN_COUNT = RANKING_COUNT + 1
CUSTOM_SUM_COLUMN = -2
CUSTOM_COUNT_COLUMN = -1
RANKING_COLUMNS = slice(CUSTOM_SUM_COLUMN - RANKING_COLUMN_COUNT, CUSTOM_SUM_COLUMN)
NON_ADDITIVE_COLUMNS = slice(RANKING_COLUMNS.start, None)
NON_ADDITIVE_COLUMN_COUNT = -RANKING_COLUMNS.start
COUNTS_PER_CLASS = 3  # the weights of its true positives, of its predictions and of its actual entries


class _BinaryRanking(NamedTuple):
    """One class against the rest, in the argument order of `accumulate_ranking_metrics`."""

    scores: Float64Array  # [model, entry]
    sort_indices: Array  # [model, entry]
    positive_weights: Float64Array
    negative_weights: Float64Array


def compute_sufficient_statistics(
    predictions: PredictionsLike,
    targets: HoldoutTargets,
    block_indices: Int32Array,
    custom_function: CustomMetricFunction | None = None,
) -> Float64Array:
    """Return statistics [model, block, sum] of predictions [model, entry], given each entry's block or split."""
    predictions = as_predictions(predictions)
    sums = compute_additive_statistics(predictions, targets, block_indices)
    if not targets.class_count and not custom_function:
        return sums
    actual_counts_offset = CLASS_COUNTS_OFFSET + 2 * targets.class_count
    for block, entries in _iter_block_entries(block_indices, sums.shape[1]):
        class_weights = sums[0, block, actual_counts_offset : actual_counts_offset + targets.class_count]
        if custom_function or np.count_nonzero(class_weights) > 1:
            block_predictions = predictions[:, entries]
            block_targets = targets.select_entries(entries)
            _write_ranking_metrics(block_predictions, block_targets, sums[:, block])
            if custom_function:
                _write_custom_metric(block_predictions, block_targets, custom_function, sums[:, block])
    return sums


def compute_pooled_statistics(
    predictions: PredictionsLike, targets: HoldoutTargets, custom_function: CustomMetricFunction | None = None
) -> Float64Array:
    """Return statistics [model, sum] of predictions [model, entry], with all entries in one block."""
    single_block = np.zeros_like(targets.split_indices)
    return compute_sufficient_statistics(predictions, targets, single_block, custom_function)[:, 0]


def compute_additive_statistics(
    predictions: PredictionsLike, targets: HoldoutTargets, block_indices: Int32Array
) -> Float64Array:
    """Return the statistics of `compute_sufficient_statistics`, with zeros in the non-additive columns."""
    predictions = as_predictions(predictions)
    if targets.class_count:
        return _compute_classification_sums(predictions, targets, block_indices)
    return _compute_regression_sums(predictions, targets, block_indices)


def compute_leave_block_out_statistics(
    predictions: PredictionsLike, targets: HoldoutTargets, block_indices: Int32Array
) -> Float64Array:
    """Return one model's statistics [block, sum] on all entries except each block's, in a single pass.

    Of the non-additive metrics, only the pooled AUC is computed.
    """
    predictions = as_predictions(predictions)
    sums = _compute_complement_sums(predictions, targets, block_indices)
    block_count = len(sums)
    ranking_sums = np.zeros((block_count, RANKING_COLUMN_COUNT))
    for scores, positives, negatives, blocks in _iter_sorted_rankings(predictions, targets, block_indices):
        pair_weights = np.zeros((3, block_count))
        accumulate_concordant_pairs(scores, positives, negatives, blocks, pair_weights)
        involving_block = pair_weights[PAIRS_INVOLVING_BLOCK]
        concordant_pairs = involving_block.sum() / 2 - involving_block + pair_weights[PAIRS_WITHIN_BLOCK]

        block_weights = np.array([np.bincount(blocks, weights, block_count) for weights in (positives, negatives)])
        total_pairs = (block_weights.sum(1, keepdims=True) - block_weights).prod(0)
        is_defined = total_pairs > 0
        ranking_sums[is_defined, AUC_SUM] += concordant_pairs[is_defined] / total_pairs[is_defined]
        ranking_sums[:, RANKING_COUNT] += is_defined
    sums[:, RANKING_COLUMNS] = _average_over_classes(ranking_sums)
    return sums


def recompute_leave_block_out_statistics(
    predictions: PredictionsLike,
    targets: HoldoutTargets,
    block_indices: Int32Array,
    custom_function: CustomMetricFunction | None = None,
) -> Float64Array:
    """Return the statistics of `compute_leave_block_out_statistics`, with every non-additive metric.

    Each block costs a pass over all entries.
    """
    predictions = as_predictions(predictions)
    sums = _compute_complement_sums(predictions, targets, block_indices)
    block_count = len(sums)
    ranking_sums = np.zeros((block_count, 1, RANKING_COLUMN_COUNT))
    identity_order = np.arange(len(targets))[None]
    for scores, positives, negatives, blocks in _iter_sorted_rankings(predictions, targets, block_indices):
        for block in range(block_count):
            is_retained = blocks != block
            accumulate_ranking_metrics(
                scores[None], identity_order, positives * is_retained, negatives * is_retained, ranking_sums[block]
            )
    sums[:, RANKING_COLUMNS] = _average_over_classes(ranking_sums[:, 0])
    if custom_function:
        for block in range(block_count):
            is_retained = block_indices != block
            retained_targets = targets.select_entries(is_retained)
            _write_custom_metric(predictions[None, is_retained], retained_targets, custom_function, sums[None, block])
    return sums


def replace_target_variance(reference_sums: Float64Array, sums: Float64Array) -> Float64Array:
    """Return regression statistics `sums` with the target variance of `reference_sums`.

    R² is unstable when its denominator is the variance within a few groups.
    """
    sums = sums.copy()
    columns = [TARGET_SUM, TARGET_SQUARED_SUM]
    sums[..., columns] = reference_sums[columns] * sums[..., WEIGHT_SUM, None] / reference_sums[WEIGHT_SUM]
    return sums


def _allocate_sums(model_count: int, block_indices: Int32Array, additive_column_count: int) -> Float64Array:
    block_count = int(block_indices.max()) + 1
    return np.zeros((model_count, block_count, additive_column_count + NON_ADDITIVE_COLUMN_COUNT))


def _compute_classification_sums(
    predictions: Predictions, targets: HoldoutTargets, block_indices: Int32Array
) -> Float64Array:
    sums = _allocate_sums(len(predictions), block_indices, CLASS_COUNTS_OFFSET + COUNTS_PER_CLASS * targets.class_count)
    probabilities = _get_probabilities(predictions, targets.class_count)
    accumulate_classification_sums(probabilities, targets.y_true, targets.sample_weight, block_indices, sums)
    if predictions.predicted_classes is not None:
        # An estimator's own `predict` need not be the argmax of its probabilities, so the class counts follow it.
        one_hot = np.ascontiguousarray(np.eye(targets.class_count)[predictions.predicted_classes])
        one_hot_sums = np.zeros_like(sums)
        accumulate_classification_sums(one_hot, targets.y_true, targets.sample_weight, block_indices, one_hot_sums)
        sums[..., CLASS_COUNTS_OFFSET:] = one_hot_sums[..., CLASS_COUNTS_OFFSET:]
    return sums


def _get_probabilities(predictions: Predictions, class_count: int) -> Float64Array:
    probabilities = np.array(predictions.outputs, np.float64, order="C")
    if class_count == 2 and predictions.ranking_scores is not None:
        # scikit-learn scores a binary classifier by the probability of its second class alone. Such a classifier is
        # recognized by its ranking scores, which are the negatives of each other.
        is_one_sided = predictions.ranking_scores[..., 0] == -predictions.ranking_scores[..., 1]
        probabilities[..., 0] = np.where(is_one_sided, 1 - probabilities[..., 1], probabilities[..., 0])
    return probabilities


def _compute_regression_sums(
    predictions: Predictions, targets: HoldoutTargets, block_indices: Int32Array
) -> Float64Array:
    sums = _allocate_sums(len(predictions), block_indices, TARGET_SQUARED_SUM + 1)
    centered = targets.centered_targets  # Centering keeps the variance accurate for values far from zero.
    for column, terms in ((WEIGHT_SUM, 1.0), (TARGET_SUM, centered), (TARGET_SQUARED_SUM, centered * centered)):
        sums[:, :, column] = np.bincount(block_indices, targets.sample_weight * terms, sums.shape[1])
    y_true = np.ascontiguousarray(targets.y_true, np.float64)
    for model_sums, outputs in zip(sums, predictions.outputs, strict=True):
        y_pred = np.ascontiguousarray(outputs[:, 0], np.float64)
        accumulate_regression_sums(y_pred, y_true, targets.sample_weight, block_indices, model_sums)
    return sums


def _compute_complement_sums(
    predictions: Predictions, targets: HoldoutTargets, block_indices: Int32Array
) -> Float64Array:
    """Return one model's additive statistics [block, sum] on all entries except each block's."""
    block_sums = compute_additive_statistics(predictions[None], targets, block_indices)[0]
    return np.asarray(block_sums.sum(0) - block_sums)


def _iter_block_entries(block_indices: Int32Array, block_count: int) -> Iterator[tuple[int, Array | slice]]:
    """Yield each block that has several entries, with those entries: a slice if `block_indices` is sorted."""
    block_sizes = np.bincount(block_indices, minlength=block_count)
    is_sorted = (block_indices[1:] >= block_indices[:-1]).all()
    sort_indices = None if is_sorted else np.argsort(block_indices, kind="stable")
    block_ends = block_sizes.cumsum()
    for block in np.flatnonzero(block_sizes > 1):
        span = slice(block_ends[block] - block_sizes[block], block_ends[block])
        yield int(block), span if sort_indices is None else sort_indices[span]


def _iter_rankings(predictions: Predictions, targets: HoldoutTargets) -> Iterator[_BinaryRanking]:
    """Yield the ranking of the positive class of a binary target, or of each class of a multiclass target."""
    ranking_scores = predictions.get_ranking_scores()
    class_indices = [targets.positive_class_index] if targets.class_count == 2 else range(targets.class_count)
    for class_index in class_indices:
        scores = np.ascontiguousarray(ranking_scores[:, :, class_index])
        positive_weights = targets.sample_weight * (targets.y_true == class_index)
        negative_weights = targets.sample_weight - positive_weights
        yield _BinaryRanking(scores.astype(np.float64), scores.argsort(), positive_weights, negative_weights)


def _iter_sorted_rankings(
    predictions: Predictions, targets: HoldoutTargets, block_indices: Int32Array
) -> Iterator[tuple[Float64Array, Float64Array, Float64Array, Int32Array]]:
    """Yield one model's scores, positive weights, negative weights and blocks for each ranking, sorted by score.

    Sorting once lets every later pass read memory sequentially.
    """
    for ranking in _iter_rankings(predictions[None], targets):
        order = ranking.sort_indices[0]
        scores = ranking.scores[0]
        yield scores[order], ranking.positive_weights[order], ranking.negative_weights[order], block_indices[order]


def _average_over_classes(ranking_sums: Float64Array) -> Float64Array:
    return ranking_sums / np.maximum(ranking_sums[:, RANKING_COUNT:], 1)


def _write_ranking_metrics(predictions: Predictions, targets: HoldoutTargets, sums: Float64Array) -> None:
    """Write each model's ranking metrics into `sums` [model, sum]."""
    ranking_sums = np.zeros((len(predictions), RANKING_COLUMN_COUNT))
    for ranking in _iter_rankings(predictions, targets):
        accumulate_ranking_metrics(*ranking, ranking_sums)
    sums[:, RANKING_COLUMNS] = _average_over_classes(ranking_sums)


def _write_custom_metric(
    predictions: Predictions, targets: HoldoutTargets, custom_function: CustomMetricFunction, sums: Float64Array
) -> None:
    """Write each model's custom metric into `sums` [model, sum], where it is finite."""
    for model_sums, model_predictions in zip(sums, predictions, strict=True):
        score = custom_function(targets, model_predictions.to_float64())
        if np.isfinite(score):
            model_sums[CUSTOM_SUM_COLUMN] = score
            model_sums[CUSTOM_COUNT_COLUMN] = 1
