"""Kernels that reduce predictions to the sufficient statistics of the metrics."""

import math

import numpy as np

from foldwise.engine.jit import (
    Float64Array1D,
    Float64Array2D,
    Float64Array3D,
    Int32Array1D,
    Int64Array2D,
    ReadOnlyFloat64Array1D,
    kernel,
)

# Indices into the sums of a classifier.
WEIGHT_SUM, LOG_LOSS_SUM, BRIER_SUM, CLASS_COUNTS_OFFSET = range(4)
# Indices into the sums of a regressor, after WEIGHT_SUM.
(
    SQUARED_ERROR_SUM,
    ABSOLUTE_ERROR_SUM,
    POISSON_DEVIANCE_SUM,
    TWEEDIE_DEVIANCE_SUM,
    GAMMA_DEVIANCE_SUM,
    TARGET_SUM,
    TARGET_SQUARED_SUM,
) = range(1, 8)
# Indices into the output of `accumulate_ranking_metrics`.
AUC_SUM, AVERAGE_PRECISION_SUM, KS_SUM, LIFT_SUM, RANKING_COUNT = range(5)
# Indices into the output of `accumulate_concordant_pairs`.
PAIRS_INVOLVING_BLOCK, PAIRS_WITHIN_BLOCK, NEGATIVE_WEIGHT_BELOW = range(3)

MIN_PROBABILITY = float(np.finfo(np.float64).eps)
LIFT_TOP_FRACTION = 0.1


@kernel
def accumulate_classification_sums(
    probabilities: Float64Array3D,
    y_true: Int32Array1D,
    sample_weight: Float64Array1D,
    partition_indices: Int32Array1D,
    sums: Float64Array3D,
) -> None:
    """Add the statistics of `probabilities[model, row, class]` to `sums[model, partition_indices[row]]`.

    Three runs of weighted counts per class start at CLASS_COUNTS_OFFSET: true positives, predictions and true labels.
    """
    class_count = probabilities.shape[2]
    for model in range(len(probabilities)):
        for row in range(len(y_true)):
            row_probabilities = probabilities[model, row]
            true_class = y_true[row]
            weight = sample_weight[row]
            partition_sums = sums[model, partition_indices[row]]
            predicted_class = 0
            squared_error = 0.0
            for class_index in range(class_count):
                if row_probabilities[class_index] > row_probabilities[predicted_class]:
                    predicted_class = class_index
                squared_error += (row_probabilities[class_index] - (class_index == true_class)) ** 2
            partition_sums[WEIGHT_SUM] += weight
            partition_sums[LOG_LOSS_SUM] -= weight * math.log(max(row_probabilities[true_class], MIN_PROBABILITY))
            partition_sums[BRIER_SUM] += weight * squared_error
            partition_sums[CLASS_COUNTS_OFFSET + true_class] += weight * (predicted_class == true_class)
            partition_sums[CLASS_COUNTS_OFFSET + class_count + predicted_class] += weight
            partition_sums[CLASS_COUNTS_OFFSET + 2 * class_count + true_class] += weight


@kernel
def accumulate_regression_sums(
    y_pred: ReadOnlyFloat64Array1D,
    y_true: ReadOnlyFloat64Array1D,
    sample_weight: Float64Array1D,
    partition_indices: Int32Array1D,
    sums: Float64Array2D,
) -> None:
    """Add each row's weighted errors and deviances to `sums[partition_indices[row]]`.

    A deviance is NaN for a target outside its domain. The Tweedie deviance has power 1.5.
    """
    for row in range(len(y_true)):
        target = y_true[row]
        weight = sample_weight[row]
        partition_sums = sums[partition_indices[row]]
        absolute_error = abs(y_pred[row] - target)
        partition_sums[ABSOLUTE_ERROR_SUM] += weight * absolute_error
        partition_sums[SQUARED_ERROR_SUM] += weight * absolute_error * absolute_error
        mean = max(y_pred[row], MIN_PROBABILITY)
        ratio = target / mean
        sqrt_mean = math.sqrt(mean)
        log_ratio = math.log(ratio) if target > 0 else math.nan
        weighted_log_ratio = target * log_ratio if target else 0.0
        partition_sums[POISSON_DEVIANCE_SUM] += weight * 2 * (mean - target + weighted_log_ratio)
        partition_sums[TWEEDIE_DEVIANCE_SUM] += weight * 4 * (math.sqrt(target) - sqrt_mean) ** 2 / sqrt_mean
        partition_sums[GAMMA_DEVIANCE_SUM] += weight * 2 * (ratio - 1 - log_ratio)


@kernel
def accumulate_ranking_metrics(
    scores: Float64Array2D,
    sort_indices: Int64Array2D,
    positive_weights: Float64Array1D,
    negative_weights: Float64Array1D,
    out: Float64Array2D,
) -> None:
    """Add each model's AUC, average precision, KS statistic and top-decile lift to `out[model]`, and count the call.

    `sort_indices[model]` sorts `scores[model]` in ascending order. A row's weight is in either `positive_weights` or
    `negative_weights`, and the other holds 0. Tied scores form one threshold, so their order has no effect. Nothing is
    added unless both classes have weight.
    """
    positive_total = negative_total = 0.0
    for row in range(len(positive_weights)):
        positive_total += positive_weights[row]
        negative_total += negative_weights[row]
    if positive_total == 0 or negative_total == 0:
        return
    top_weight = LIFT_TOP_FRACTION * (positive_total + negative_total)
    for model in range(len(scores)):
        model_scores = scores[model]
        order = sort_indices[model]
        # Weighted true and false positives at the current and the previous threshold, from the highest score down.
        tp = fp = previous_tp = previous_fp = 0.0
        doubled_area = precision_sum = max_separation = top_tp = 0.0
        for rank in range(len(order) - 1, -1, -1):
            tp += positive_weights[order[rank]]
            fp += negative_weights[order[rank]]
            is_tied_with_next = rank > 0 and model_scores[order[rank - 1]] == model_scores[order[rank]]
            if is_tied_with_next or tp + fp == 0:
                continue
            doubled_area += (fp - previous_fp) * (tp + previous_tp)
            precision_sum += (tp - previous_tp) * tp / (tp + fp)
            max_separation = max(max_separation, abs(tp * negative_total - fp * positive_total))
            previous_weight = previous_tp + previous_fp
            if previous_weight < top_weight <= tp + fp:  # Interpolate within the threshold that ends the top decile.
                top_tp = previous_tp + (tp - previous_tp) * (top_weight - previous_weight) / (tp + fp - previous_weight)
            previous_tp = tp
            previous_fp = fp
        out[model, AUC_SUM] += doubled_area / (2 * tp * fp)
        out[model, AVERAGE_PRECISION_SUM] += precision_sum / tp
        out[model, KS_SUM] += max_separation / (positive_total * negative_total)
        out[model, LIFT_SUM] += top_tp / tp / LIFT_TOP_FRACTION
        out[model, RANKING_COUNT] += 1


@kernel
def accumulate_concordant_pairs(
    scores: Float64Array1D,
    positive_weights: Float64Array1D,
    negative_weights: Float64Array1D,
    block_indices: Int32Array1D,
    out: Float64Array2D,
) -> None:
    """Add the weight of the concordant pairs that each row is in to `out[PAIRS_INVOLVING_BLOCK, block of the row]`.

    A pair of a positive and a negative row is concordant if the positive row scores higher, and a tie counts as half.
    A pair within one block is counted twice there, and once in `out[PAIRS_WITHIN_BLOCK, block]`. `scores` must be
    sorted in ascending order. `out[NEGATIVE_WEIGHT_BELOW]` is scratch space.
    """
    positive_weight_above = negative_weight_below = 0.0
    for row in range(len(positive_weights)):
        positive_weight_above += positive_weights[row]
    tie_start = 0
    while tie_start < len(scores):
        # Within-block pairs are added in two halves, before and after the tied negatives, so that those count as half.
        tie_end = tie_start
        tied_positive_weight = tied_negative_weight = 0.0
        while tie_end == tie_start or (tie_end < len(scores) and scores[tie_end] == scores[tie_start]):
            block = block_indices[tie_end]
            out[PAIRS_WITHIN_BLOCK, block] += positive_weights[tie_end] * out[NEGATIVE_WEIGHT_BELOW, block] / 2
            tied_positive_weight += positive_weights[tie_end]
            tied_negative_weight += negative_weights[tie_end]
            tie_end += 1
        for row in range(tie_start, tie_end):
            out[NEGATIVE_WEIGHT_BELOW, block_indices[row]] += negative_weights[row]
        concordant_negative_weight = negative_weight_below + tied_negative_weight / 2
        concordant_positive_weight = positive_weight_above - tied_positive_weight / 2
        for row in range(tie_start, tie_end):
            block = block_indices[row]
            out[PAIRS_WITHIN_BLOCK, block] += positive_weights[row] * out[NEGATIVE_WEIGHT_BELOW, block] / 2
            out[PAIRS_INVOLVING_BLOCK, block] += positive_weights[row] * concordant_negative_weight
            out[PAIRS_INVOLVING_BLOCK, block] += negative_weights[row] * concordant_positive_weight
        positive_weight_above -= tied_positive_weight
        negative_weight_below += tied_negative_weight
        tie_start = tie_end
