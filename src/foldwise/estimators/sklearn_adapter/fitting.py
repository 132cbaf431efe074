"""Fitting an estimator, and querying it as scikit-learn's scorers do.

Worker processes import this module, so it must not import the engine.
"""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import _check_method_params

from foldwise.estimators.base import BatchResult, FittedModel, Params, ProgressCallback
from foldwise.estimators.sklearn_adapter.early_stopping import (
    VALIDATION_FRACTION,
    ValidationSet,
    fit_with_validation,
    needs_validation_set,
)
from foldwise.estimators.sklearn_adapter.introspection import (
    clone_estimator,
    format_exception,
    get_final_step,
    is_from_library,
    list_nested_estimators,
)
from foldwise.estimators.validation_split import split_training_rows
from foldwise.execution.thread_limits import limit_native_threads
from foldwise.metrics.predictions import Predictions, make_record_dtype
from foldwise.utils.arrays import Array, Float64Array, Int32Array

# scikit-learn's classes whose `predict` is the argmax of `predict_proba`, or for two classes the sign of the decision.
PROBABILITY_ARGMAX_BASES = ("ForestClassifier",)
DECISION_SIGN_BASES = ("BaseSVC", "LinearClassifierMixin")


@dataclass(frozen=True)
class FitData:
    """All rows of a table in an estimator's input format, with the other arguments of its `fit`."""

    X: Any
    y: Array
    class_labels: Array | None  # None for a numeric target.
    sample_weight: Float64Array | None = None
    groups: Int32Array | None = None
    times: Array | None = None
    fit_params: Params = field(default_factory=dict)
    sklearn_config: Params = field(default_factory=dict)
    scorer: Callable[..., float] | None = None

    @property
    def class_count(self) -> int:
        """The number of classes, or 0 for a numeric target."""
        return 0 if self.class_labels is None else len(self.class_labels)


def fit_clone(
    estimator: Any, fit_data: FitData, train_indices: Int32Array, seed: int, allow_threads: bool
) -> tuple[Any, Int32Array]:
    """Fit a clone on these rows. Return it, and the class index for each of its `classes_`."""
    estimator = _prepare_estimator(estimator, seed, allow_threads)
    class_indices = np.unique(fit_data.y[train_indices]) if fit_data.class_count else np.empty(0, np.int32)
    y = _get_targets(estimator, fit_data, train_indices, class_indices)
    fit_params = dict(fit_data.fit_params)
    if fit_data.sample_weight is not None:
        _, step_prefix = get_final_step(estimator)
        fit_params[f"{step_prefix}sample_weight"] = fit_data.sample_weight
    if needs_validation_set(estimator, fit_params):
        _fit_with_early_stopping(estimator, fit_data, train_indices, y, fit_params, seed)
    else:
        X = _safe_indexing(fit_data.X, train_indices)
        estimator.fit(X, y, **_check_method_params(fit_data.X, fit_params, train_indices))
    return estimator, class_indices


def _fit_with_early_stopping(
    estimator: Any, fit_data: FitData, train_indices: Int32Array, y: Array, fit_params: Params, seed: int
) -> None:
    """Split the training rows, whose targets are `y`, into rows to fit on and a validation set."""
    fit_mask, validation_mask = split_training_rows(
        train_indices,
        VALIDATION_FRACTION,
        seed,
        labels=fit_data.y if fit_data.class_count else None,
        groups=fit_data.groups,
        times=fit_data.times,
    )
    validation_indices = train_indices[validation_mask]
    validation_set = ValidationSet(
        X=_safe_indexing(fit_data.X, validation_indices),
        y=y[validation_mask],
        sample_weight=None if fit_data.sample_weight is None else fit_data.sample_weight[validation_indices],
    )
    fit_indices = train_indices[fit_mask]
    X = _safe_indexing(fit_data.X, fit_indices)
    fit_params = _check_method_params(fit_data.X, fit_params, fit_indices)
    fit_with_validation(estimator, X, y[fit_mask], fit_params, validation_set)


@dataclass(frozen=True, kw_only=True)
class EstimatorFitTask:
    """The `FitTask` of one estimator on one split. It is picklable unless it has `wrap_estimator`."""

    estimator: Any
    fit_data: FitData
    train_indices: Int32Array
    test_indices: Int32Array
    train_sample_indices: Int32Array
    seed: int
    # If set, the fitted model is returned too. Such a refit may use several threads, and is not scored.
    wrap_estimator: Callable[[Any, Int32Array], FittedModel] | None

    def __call__(self, progress_callback: ProgressCallback) -> BatchResult:
        """Fit a clone and predict. An estimator's exception is returned as an error, so that a search can continue."""
        start_time = time.perf_counter()
        fit_data = self.fit_data
        is_refit = self.wrap_estimator is not None
        empty = np.empty((1, 0))
        try:
            with nullcontext() if is_refit else limit_native_threads(), config_context(**fit_data.sklearn_config):
                estimator, class_indices = fit_clone(
                    self.estimator, fit_data, self.train_indices, self.seed, allow_threads=is_refit
                )
                test_outputs = _predict_records(estimator, fit_data, self.test_indices, class_indices)
                train_outputs = _predict_records(estimator, fit_data, self.train_sample_indices, class_indices)
                if fit_data.scorer and not is_refit:
                    test_outputs["scorer_values"] = _call_scorer(estimator, fit_data, self.test_indices, class_indices)
        except Exception as error:
            return BatchResult(
                errors=[f"failed: {format_exception(error)}"],
                test_outputs=empty,
                train_outputs=empty,
                losses=empty,
                elapsed_seconds=time.perf_counter() - start_time,
            )
        progress_callback(1)
        return BatchResult(
            errors=[None],
            test_outputs=test_outputs[None],
            train_outputs=train_outputs[None],
            losses=empty,
            elapsed_seconds=time.perf_counter() - start_time,
            fitted_models=[self.wrap_estimator(estimator, class_indices)] if self.wrap_estimator else [],
        )


def predict_outputs(estimator: Any, X: Any, class_indices: Int32Array, class_count: int) -> Float64Array:
    """Return [row, 1] values, or [row, class] scores: probabilities, else decision values, else one-hot predictions."""
    if not class_count:
        return np.asarray(estimator.predict(X), np.float64).reshape(-1, 1)
    if hasattr(estimator, "predict_proba"):
        scores = np.asarray(estimator.predict_proba(X))[:, : len(class_indices)]
        unseen_class_score = 0.0
    else:
        decision_values = _predict_decision_values(estimator, X)
        if decision_values is None or decision_values.shape[1] != len(class_indices):
            return np.eye(class_count)[predict_class_indices(estimator, X, class_indices)]
        scores = decision_values
        unseen_class_score = decision_values.min()
    outputs = np.full((len(scores), class_count), unseen_class_score, np.float64)
    outputs[:, class_indices] = scores
    return outputs


def predict_class_indices(estimator: Any, X: Any, class_indices: Int32Array) -> Int32Array:
    """Return the class index of each label from the estimator's `predict`."""
    distinct_labels, label_codes = np.unique(np.ravel(estimator.predict(X)), return_inverse=True)
    classes = np.asarray(estimator.classes_).tolist()
    positions = [
        classes.index(label) if label in classes else list(map(str, classes)).index(str(label))  # CatBoost gives text.
        for label in distinct_labels.tolist()
    ]
    return np.asarray(class_indices[positions][label_codes], np.int32)


def _predict_decision_values(estimator: Any, X: Any) -> Float64Array | None:
    """Return [row, class] decision values, with two columns for a binary target, or None if there are none."""
    if not hasattr(estimator, "decision_function"):
        return None
    decision_values = np.asarray(estimator.decision_function(X), np.float64)
    return np.column_stack([-decision_values, decision_values]) if decision_values.ndim == 1 else decision_values


def _predict_records(estimator: Any, fit_data: FitData, row_indices: Int32Array, class_indices: Int32Array) -> Array:
    """Return the extended `Predictions` for these rows, packed into a structured array."""
    class_count = fit_data.class_count
    record_dtype = make_record_dtype(class_count, is_extended=True)
    if not len(row_indices):
        return np.empty(0, record_dtype)
    X = _safe_indexing(fit_data.X, row_indices)
    outputs = predict_outputs(estimator, X, class_indices, class_count)
    if not np.isfinite(outputs).all():
        raise ValueError("it predicted NaN or an infinite value")
    ranking_scores = None
    if class_count == len(class_indices) == 2 and hasattr(estimator, "predict_proba"):
        # scikit-learn ranks a binary target by the decision values if there are any, else by the second probability.
        ranking_scores = _predict_decision_values(estimator, X)
        if ranking_scores is None:
            ranking_scores = outputs[:, 1:] * [-1, 1]
    predicted_classes = None
    if class_count:
        predicted_classes = _try_derive_classes(estimator, outputs, ranking_scores)
        if predicted_classes is None:
            predicted_classes = predict_class_indices(estimator, X, class_indices)
    predictions = Predictions(outputs, ranking_scores=ranking_scores, predicted_classes=predicted_classes)
    return predictions.to_extended(class_count).to_records(record_dtype)


def _try_derive_classes(
    estimator: Any, outputs: Float64Array, ranking_scores: Float64Array | None
) -> Int32Array | None:
    """Return the class indices that `predict` would compute again from the scores, or None if its rule is unknown."""
    final_step, _ = get_final_step(estimator)
    if not type(final_step).__module__.startswith("sklearn."):
        return None
    base_name = next((base.__name__ for base in type(final_step).__mro__ if "predict" in vars(base)), None)
    if base_name in PROBABILITY_ARGMAX_BASES:
        return outputs.argmax(axis=1).astype(np.int32)
    if base_name not in DECISION_SIGN_BASES or not outputs.shape[1] == len(final_step.classes_) == 2:
        return None
    decision_values = (outputs if ranking_scores is None else ranking_scores)[:, 1]
    return (decision_values > 0).astype(np.int32) if decision_values.all() else None  # They differ in breaking ties.


def _call_scorer(estimator: Any, fit_data: FitData, row_indices: Int32Array, class_indices: Int32Array) -> float:
    assert fit_data.scorer is not None
    X = _safe_indexing(fit_data.X, row_indices)
    y = _get_targets(estimator, fit_data, row_indices, class_indices)
    score_params = {} if fit_data.sample_weight is None else {"sample_weight": fit_data.sample_weight[row_indices]}
    return float(fit_data.scorer(estimator, X, y, **score_params))


def _get_targets(estimator: Any, fit_data: FitData, row_indices: Int32Array, class_indices: Int32Array) -> Array:
    """Return the targets of these rows as `estimator` takes them.

    XGBoost requires consecutive integers from 0. Other classifiers get the labels, to which their parameters may refer.
    """
    y = fit_data.y[row_indices]
    if fit_data.class_labels is None:
        return y
    if any(is_from_library(nested, "xgboost") for nested in list_nested_estimators(estimator)):
        return np.searchsorted(class_indices, y)
    return np.asarray(fit_data.class_labels[y])


def _prepare_estimator(estimator: Any, seed: int, allow_threads: bool) -> Any:
    """Return a clone that is seeded and, unless `allow_threads`, single-threaded."""
    estimator = clone_estimator(estimator)
    for nested in list_nested_estimators(estimator):
        params = nested.get_params(deep=False)
        # Unseeded LightGBM and XGBoost models use a fixed seed, as they do in scikit-learn's cross-validation.
        if params.get("random_state", 0) is None and not is_from_library(nested, "lightgbm", "xgboost"):
            nested.set_params(random_state=seed % 2**31)
        if allow_threads:
            continue
        if is_from_library(nested, "catboost"):
            nested.set_params(thread_count=1)
        elif "n_jobs" in params and (params["n_jobs"] is not None or is_from_library(nested, "lightgbm")):
            nested.set_params(n_jobs=1)  # For LightGBM, None means all cores.
    return estimator
