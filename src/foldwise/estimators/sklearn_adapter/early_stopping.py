"""Early stopping for LightGBM, XGBoost and CatBoost, on a validation set taken from the training rows."""

from collections.abc import Mapping
from inspect import signature
from typing import Any, NamedTuple

from sklearn.pipeline import Pipeline

from foldwise.estimators.sklearn_adapter.introspection import get_final_step, is_from_library
from foldwise.utils.arrays import Array

VALIDATION_FRACTION = 0.15
EARLY_STOPPING_PARAMS = (
    "early_stopping_rounds",
    "early_stopping_round",
    "early_stopping",
    "n_iter_no_change",
    "od_wait",
    "od_type",
)


class ValidationSet(NamedTuple):
    """The rows on which a booster decides when to stop."""

    X: Any
    y: Array
    sample_weight: Array | None


def needs_validation_set(estimator: Any, fit_params: Mapping[str, Any]) -> bool:
    """Return whether `estimator` is a booster with early stopping for which `fit_params` has no validation set."""
    booster, prefix = get_final_step(estimator)
    params = booster.get_params() | {name.removeprefix(prefix): value for name, value in fit_params.items()}
    if not is_from_library(booster, "lightgbm", "xgboost", "catboost") or {"eval_set", "eval_X"} & params.keys():
        return False
    has_callback = any("EarlyStopping" in type(callback).__name__ for callback in params.get("callbacks") or ())
    return has_callback or any(params.get(name) for name in EARLY_STOPPING_PARAMS)


def fit_with_validation(
    estimator: Any, X: Any, y: Array, fit_params: dict[str, Any], validation_set: ValidationSet
) -> None:
    """Fit a booster, or a pipeline that ends in one, with early stopping on `validation_set`."""
    if isinstance(estimator, Pipeline):
        _fit_pipeline(estimator, X, y, fit_params, validation_set)
        return
    X_valid, y_valid, valid_weight = validation_set
    weight_list = None if valid_weight is None else [valid_weight]
    if is_from_library(estimator, "catboost"):
        from catboost import Pool

        params = estimator.get_params() | fit_params
        feature_types = {name: params.get(name) for name in ("cat_features", "text_features")}
        estimator.fit(X, y, eval_set=Pool(X_valid, y_valid, weight=valid_weight, **feature_types), **fit_params)
    elif "eval_X" in signature(estimator.fit).parameters:  # LightGBM
        estimator.fit(X, y, eval_X=X_valid, eval_y=y_valid, eval_sample_weight=weight_list, **fit_params)
    else:  # XGBoost
        fit_params = {"verbose": False} | fit_params
        estimator.fit(X, y, eval_set=[(X_valid, y_valid)], sample_weight_eval_set=weight_list, **fit_params)


def _fit_pipeline(
    pipeline: Pipeline, X: Any, y: Array, fit_params: dict[str, Any], validation_set: ValidationSet
) -> None:
    """Fit the transformers on `X`, apply them to the validation set too, and then fit the last step."""
    step_name, final_step = pipeline.steps[-1]
    prefix = f"{step_name}__"
    if len(pipeline.steps) > 1:
        transformers = pipeline[:-1]
        transformer_params = {name: value for name, value in fit_params.items() if not name.startswith(prefix)}
        X = transformers.fit_transform(X, y, **transformer_params)
        validation_set = validation_set._replace(X=transformers.transform(validation_set.X))
        pipeline.steps[:-1] = transformers.steps
    step_params = {name.removeprefix(prefix): value for name, value in fit_params.items() if name.startswith(prefix)}
    fit_with_validation(final_step, X, y, step_params, validation_set)
