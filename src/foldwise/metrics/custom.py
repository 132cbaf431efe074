"""Custom metrics: a function `metric(y_true, y_pred)`, or a scikit-learn `scorer(estimator, X, y)`."""

import inspect
import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from foldwise.metrics.definitions import METRICS, Metric
from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.metrics.predictions import Predictions
from foldwise.metrics.sufficient_statistics import CUSTOM_COUNT_COLUMN, CUSTOM_SUM_COLUMN
from foldwise.utils.arrays import Array, Float64Array
from foldwise.utils.exceptions import InputError

# The other column names of the result tables, which a custom metric's column must not overwrite.
RESERVED_METRIC_NAMES = {*METRICS, "candidate", "fold", "model", "rank", "repeat", "rows", "share", "status"}
DEFAULT_METRIC_NAME = "own_metric"


def is_callable_scorer(function: Callable[..., Any]) -> bool:
    """Return whether `function` is a `scorer(estimator, X, y)` that `make_scorer` did not build.

    Such a scorer may inspect the estimator and the features directly.
    """
    required_parameters = [
        parameter
        for parameter in inspect.signature(function).parameters.values()
        if parameter.default is parameter.empty
        and parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    ]
    return len(required_parameters) == 3 and not hasattr(function, "_score_func")


def make_custom_metric(
    function: Callable[..., Any],
    classes: tuple[Any, ...],
    targets: HoldoutTargets,
    X: Any = None,
    is_per_split: bool = False,
) -> Metric:
    """Wrap a metric function or a scorer as a `Metric`, inferring its direction by calling it on `targets`.

    `X` holds the user's features, for a scorer. With `is_per_split`, the fit jobs call the scorer on each fitted
    estimator, and the metric reads their `scorer_values`.
    """
    adapter = _MetricAdapter(function, classes, targets, X, is_per_split)
    metric = Metric(adapter.name, adapter.name, _compute_mean_score, lower_bound=-math.inf, upper_bound=math.inf)
    if is_per_split:
        return replace(metric, custom_function=adapter.score_if_supported, is_per_split=True)

    good_outputs, bad_outputs = _make_extreme_outputs(targets)
    sign = _infer_sign(adapter, targets, Predictions(good_outputs), Predictions(bad_outputs))
    # Functions with the same name are distinguished by their score on partly correct predictions.
    good_fraction = np.random.RandomState(0).beta(2, 1.5, (len(targets), 1))
    mixed_predictions = Predictions(good_fraction * good_outputs + (1 - good_fraction) * bad_outputs)
    fingerprint = f"{adapter.score_if_defined(targets, mixed_predictions):.10g}"
    return replace(metric, sign=sign, custom_function=adapter.score_if_defined, fingerprint=fingerprint)


class _MetricAdapter:
    """Call the user's function with the arguments that its signature expects."""

    def __init__(
        self,
        function: Callable[..., Any],
        classes: tuple[Any, ...],
        targets: HoldoutTargets,
        X: Any,
        is_per_split: bool,
    ) -> None:
        self.function = function
        self.labels = np.array(classes)
        self.X = X
        self.is_per_split = is_per_split
        self.name = _get_metric_name(function)
        self.is_scorer = is_callable_scorer(function) or hasattr(function, "_score_func")
        self.expects_probabilities = _expects_probabilities(function)

        parameters = inspect.signature(function).parameters
        accepts_keywords = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
        self.is_weighted = bool(np.ptp(targets.sample_weight))
        if self.is_weighted and "sample_weight" not in parameters and not accepts_keywords:
            raise InputError(f"The rows have weights, so the metric {self.name} needs a sample_weight parameter.")

        self.keywords: dict[str, Any] = {}
        self.positive_class_index = targets.positive_class_index
        if len(classes) == 2 and "pos_label" in parameters:
            self.keywords["pos_label"] = classes[targets.positive_class_index]
        elif getattr(function, "__module__", "").startswith("sklearn."):
            self.positive_class_index = 1  # Without `pos_label`, scikit-learn expects the class that sorts last.

    def score(self, targets: HoldoutTargets, predictions: Predictions) -> float:
        """Return the function's value, and propagate its exceptions."""
        y_true = self.labels[targets.y_true] if len(self.labels) else targets.y_true
        keywords = dict(self.keywords)
        if self.is_weighted:
            keywords["sample_weight"] = targets.sample_weight
        if not self.is_scorer:
            return float(self.function(y_true, self._get_y_pred(predictions), **keywords))
        scorer_values = predictions.scorer_values
        if self.is_per_split and scorer_values is not None and not np.isnan(scorer_values).all():
            return float(np.average(scorer_values, weights=targets.sample_weight))
        estimator = _make_precomputed_estimator(predictions, self.labels)
        return float(self.function(estimator, _select_rows(self.X, targets.row_indices), y_true, **keywords))

    def score_if_defined(self, targets: HoldoutTargets, predictions: Predictions) -> float:
        """Return NaN for a subset on which the function fails: one that lacks a class or has too few rows."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return self.score(targets, predictions)
        except ValueError, ZeroDivisionError:
            return math.nan

    def score_if_supported(self, targets: HoldoutTargets, predictions: Predictions) -> float:
        """Return NaN on any failure, as a scorer may need attributes that a precomputed baseline does not have."""
        try:
            return self.score_if_defined(targets, predictions)
        except Exception:
            return math.nan

    def _get_y_pred(self, predictions: Predictions) -> Array:
        class_count = len(self.labels)
        if not class_count:
            return predictions.outputs[:, 0]
        if not self.expects_probabilities:
            return np.asarray(self.labels[predictions.get_predicted_classes()])
        return predictions.outputs[:, self.positive_class_index] if class_count == 2 else predictions.outputs


def _get_metric_name(function: Callable[..., Any]) -> str:
    score_function = getattr(function, "_score_func", function)
    name: str = getattr(score_function, "__name__", "")
    return name if name.isidentifier() and name not in RESERVED_METRIC_NAMES else DEFAULT_METRIC_NAME


def _expects_probabilities(function: Callable[..., Any]) -> bool:
    """Return whether the second parameter is named like scikit-learn's `y_proba` or `y_score`."""
    parameter_names = list(inspect.signature(function).parameters)
    second_name = parameter_names[1].lower() if len(parameter_names) > 1 else ""
    return "prob" in second_name or "score" in second_name or getattr(function, "__name__", "") == "log_loss"


def _infer_sign(
    adapter: _MetricAdapter, targets: HoldoutTargets, good_predictions: Predictions, bad_predictions: Predictions
) -> int:
    """Return 1 if higher is better and -1 if lower is. Raise `InputError` if the metric cannot select a model."""
    try:
        difference = adapter.score(targets, good_predictions) - adapter.score(targets, bad_predictions)
    except Exception as error:
        raise InputError(f"The metric {adapter.name} failed on this target: {type(error).__name__}: {error}") from error
    if adapter.is_scorer or difference > 0:
        return 1
    if difference < 0:
        return -1
    raise InputError(
        f"The metric {adapter.name} scores correct and incorrect predictions alike, so its direction is unknown. "
        "To state the direction, wrap it in sklearn.metrics.make_scorer."
    )


def _compute_mean_score(sums: Float64Array, _: HoldoutTargets) -> Float64Array:
    return sums[..., CUSTOM_SUM_COLUMN] / sums[..., CUSTOM_COUNT_COLUMN]


def _make_extreme_outputs(targets: HoldoutTargets) -> tuple[Float64Array, Float64Array]:
    """Return outputs that are nearly correct on every entry, and outputs that are incorrect."""
    if targets.class_count:
        smoothed_one_hot = 0.9 * np.eye(targets.class_count) + 0.1 / targets.class_count
        return smoothed_one_hot[targets.y_true], np.roll(smoothed_one_hot, 1, 1)[targets.y_true]
    ranks = targets.y_true.argsort().argsort()
    shrunk_targets = 0.9 * targets.y_true + 0.1 * targets.y_true.mean()  # A deviance is undefined at a prediction of 0.
    return shrunk_targets[:, None], np.sort(shrunk_targets)[::-1][ranks, None]


def _select_rows(X: Any, row_indices: Array) -> Any:
    from sklearn.utils import _safe_indexing

    return np.zeros((len(row_indices), 1)) if X is None else _safe_indexing(X, row_indices)


def _make_precomputed_estimator(predictions: Predictions, labels: Array) -> Any:
    """Return an estimator for a scorer to call, which ignores its features and returns `predictions`."""
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

    class PrecomputedClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
        classes_ = labels

        def predict(self, _: Any) -> Array:
            return np.asarray(labels[predictions.get_predicted_classes()])

        def predict_proba(self, _: Any) -> Float64Array:
            return predictions.outputs

        if predictions.ranking_scores is not None:

            def decision_function(self, _: Any) -> Float64Array:
                scores = predictions.get_ranking_scores()
                return scores[:, 1] if len(labels) == 2 else scores

    class PrecomputedRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
        def predict(self, _: Any) -> Float64Array:
            return predictions.outputs[:, 0]

    return PrecomputedClassifier() if len(labels) else PrecomputedRegressor()
