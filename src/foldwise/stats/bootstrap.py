"""The .632 and .632+ bootstrap estimates of Efron and Tibshirani."""

from collections.abc import Mapping

import numpy as np

from foldwise.metrics.definitions import Metric
from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.metrics.predictions import Predictions, PredictionsLike, as_predictions, stack_predictions
from foldwise.metrics.sufficient_statistics import CustomMetricFunction, compute_pooled_statistics
from foldwise.stats.estimates import Estimate
from foldwise.utils.arrays import Array

# The probabilities that a row is in a bootstrap sample, and that it is not: about 1 - 1/e and 1/e.
IN_BAG_PROBABILITY = 0.632
OUT_OF_BAG_PROBABILITY = 0.368
MAX_NO_INFORMATION_PAIRS = 2_000_000  # Limit on the predicted values that are scored against other rows' targets.


def compute_632_estimates(
    training_predictions: PredictionsLike,
    targets: HoldoutTargets,
    out_of_bag_estimates: Mapping[str, Estimate],
    metrics: Mapping[str, Metric],
    custom_function: CustomMetricFunction | None,
) -> dict[str, dict[str, float]]:
    """Return the "training", "out_of_bag", ".632" and ".632+" scores of each metric.

    `training_predictions` are the in-sample predictions of the model that was fitted on all rows.
    """
    predictions = as_predictions(training_predictions)
    training_sums = compute_pooled_statistics(predictions[None], targets, custom_function)[0]
    no_information_sums = _compute_no_information_statistics(predictions, targets, custom_function)
    return {
        name: _combine_scores(
            metric,
            training_score=float(metric(training_sums, targets)),
            out_of_bag_score=out_of_bag_estimates[name].value,
            no_information_score=float(metric(no_information_sums, targets)),
        )
        for name, metric in metrics.items()
    }


def _combine_scores(
    metric: Metric, training_score: float, out_of_bag_score: float, no_information_score: float
) -> dict[str, float]:
    power = 2 if metric.name == "rmse" else 1  # The estimators are defined for mean losses.
    scores = np.array([training_score, out_of_bag_score, no_information_score])
    training_error, out_of_bag_error, no_information_error = -metric.sign * scores**power
    capped_error = min(out_of_bag_error, no_information_error)
    overfitting_rate = 0.0
    if capped_error > training_error:
        overfitting_rate = (capped_error - training_error) / (no_information_error - training_error)
    plus_weight = IN_BAG_PROBABILITY / (1 - OUT_OF_BAG_PROBABILITY * overfitting_rate)
    error_632 = OUT_OF_BAG_PROBABILITY * training_error + IN_BAG_PROBABILITY * out_of_bag_error
    error_632_plus = (1 - plus_weight) * training_error + plus_weight * capped_error
    score_632, score_632_plus = ((-metric.sign * np.array([error_632, error_632_plus])) ** (1 / power)).tolist()
    return {"training": training_score, "out_of_bag": out_of_bag_score, ".632": score_632, ".632+": score_632_plus}


def _compute_no_information_statistics(
    predictions: Predictions, targets: HoldoutTargets, custom_function: CustomMetricFunction | None
) -> Array:
    """Score every prediction against every target or, for a large table, a balanced sample of those pairs."""
    permutation = np.random.RandomState(0).permutation(len(targets))
    shift_count = min(len(targets), 1 + MAX_NO_INFORMATION_PAIRS // predictions.size)
    shifts = np.linspace(0, len(targets), shift_count, endpoint=False).astype(int)
    shifted_predictions = stack_predictions([predictions[np.roll(permutation, shift)] for shift in shifts])
    return np.asarray(compute_pooled_statistics(shifted_predictions, targets, custom_function).sum(0))
