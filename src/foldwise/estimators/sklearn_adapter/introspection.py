"""Cloning and inspection of scikit-learn-compatible estimators from any library.

Predicting with a network imports this module, so scikit-learn, which is slow to import, is imported on first use.
"""

import copy
import re
from typing import Any

MAX_REPR_LENGTH = 100_000
MAX_ERROR_LENGTH = 400


def clone_estimator(estimator: Any) -> Any:
    """Return an unfitted copy of an estimator, or a deep copy of any other value."""
    from sklearn.base import clone

    try:
        return clone(estimator, safe=False)
    except RuntimeError:  # CatBoost's constructor copies its lists of columns, which `clone` rejects.
        return copy.deepcopy(estimator)


def is_from_library(estimator: Any, *libraries: str) -> bool:
    """Return whether the class of `estimator`, or a base class, is defined in one of these top-level packages."""
    return any(cls.__module__.split(".")[0] in libraries for cls in type(estimator).__mro__)


def accepts_sample_weight(estimator: Any) -> bool:
    """Return whether the `fit` of `estimator`, or of a nested estimator, has a `sample_weight` parameter."""
    from sklearn.utils.validation import has_fit_parameter

    return any(has_fit_parameter(nested, "sample_weight") for nested in list_nested_estimators(estimator))


def allows_nan(estimator: Any) -> bool:
    """Return whether the tags of `estimator` declare that it accepts missing values."""
    from sklearn.utils import get_tags

    return hasattr(estimator, "__sklearn_tags__") and bool(get_tags(estimator).input_tags.allow_nan)


def format_estimator(estimator: Any) -> str:
    """Return the constructor call of `estimator` on one line, without truncation or memory addresses."""
    from sklearn.base import BaseEstimator

    estimator_type: Any = type(estimator)
    if estimator_type.__repr__ is BaseEstimator.__repr__:
        text = estimator.__repr__(N_CHAR_MAX=MAX_REPR_LENGTH)
    elif estimator_type.__repr__ is object.__repr__:
        arguments = ", ".join(f"{name}={value!r}" for name, value in estimator.get_params(deep=False).items())
        text = f"{estimator_type.__name__}({arguments})"
    else:
        text = repr(estimator)
    return " ".join(re.sub(r" at 0x\w+", "", text).split())


def format_exception(error: Exception) -> str:
    """Return the type and the truncated message of an estimator's exception, on one line."""
    message = " ".join(str(error).split())
    return f"{type(error).__name__}: {message[:MAX_ERROR_LENGTH]}"


def list_nested_estimators(estimator: Any) -> list[Any]:
    """Return `estimator` and all estimators among its nested parameters."""
    return [estimator, *(value for value in estimator.get_params().values() if hasattr(value, "get_params"))]


def get_final_step(estimator: Any) -> tuple[Any, str]:
    """Return the last step of a pipeline, or else `estimator`, and the prefix that routes a `fit` argument to it."""
    from sklearn.pipeline import Pipeline

    prefix = ""
    while isinstance(estimator, Pipeline):
        step_name, estimator = estimator.steps[-1]
        prefix += f"{step_name}__"
    return estimator, prefix
