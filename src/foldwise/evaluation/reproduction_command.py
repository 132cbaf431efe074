"""The source code of the Python call that started a run, for display in its report. It contains no row of the data."""

import os
from collections.abc import Callable, Iterable, Mapping
from inspect import signature
from typing import Any

from foldwise.utils.urls import redact_url

POSITIONAL_PARAMS = ("data", "target")
# An array that is passed for one of these is shown as the parameter's name. `test_fold` is that of PredefinedSplit.
PER_ROW_PARAMS = frozenset(
    {"data", "target", "weight", "folds", "given", "group", "time", "stratify", "id", "score", "fold", "test_fold"}
)
# These also accept a list of column names. A list of this many strings or more is taken for per-row values.
COLUMN_LIST_PARAMS = ("stratify", "score")
COLUMN_LIST_LENGTH_LIMIT = 20


def format_python_call(function_name: str, arguments: Any, receiver_name: str = "fw") -> str:
    """Format a call of `function_name` with the fields of the dataclass `arguments`, omitting default values."""
    keywords = dict(vars(arguments))
    keywords.pop("client", None)  # It does not affect the results, and has no literal form.
    parameters = signature(type(arguments)).parameters
    required_names = [name for name, parameter in parameters.items() if parameter.default is parameter.empty]
    positionals = [_format_argument(keywords.pop(name), name) for name in POSITIONAL_PARAMS if name in required_names]
    formatted_keywords = _format_non_default_arguments(type(arguments), keywords)
    return _format_call(f"{receiver_name}.{function_name}", [*positionals, *formatted_keywords])


def is_per_row_value(value: Any, parameter_name: str) -> bool:
    """Return whether `value` may hold a value for each row, rather than name a file or columns."""
    is_scalar = isinstance(value, str | int | os.PathLike)
    return parameter_name in PER_ROW_PARAMS and not is_scalar and not _is_column_name_list(value, parameter_name)


def _format_call(callee_name: str, formatted_arguments: Iterable[str]) -> str:
    return f"{callee_name}({', '.join(formatted_arguments)})"


def _format_non_default_arguments(function: Callable[..., Any], keywords: Mapping[str, Any]) -> list[str]:
    """Return `name=value` for each keyword that is formatted differently from its default in `function`."""
    defaults = {name: parameter.default for name, parameter in signature(function).parameters.items()}
    formatted_keywords = []
    for name, value in keywords.items():
        formatted_value = _format_argument(value, name)
        if formatted_value != _format_argument(defaults.get(name), name):
            formatted_keywords.append(f"{name}={formatted_value}")
    return formatted_keywords


def _format_argument(value: Any, parameter_name: str = "") -> str:
    if isinstance(value, str | os.PathLike):
        return repr(redact_url(os.fspath(value)))
    if value is None or isinstance(value, int | float | range):
        return repr(value)
    if isinstance(value, type):
        return value.__name__
    if hasattr(value, "get_params"):  # An estimator.
        return _format_constructor_call(value, value.get_params(deep=False))
    if hasattr(value, "get_n_splits"):  # A splitter, which stores its parameters as attributes.
        params = {name: getattr(value, name) for name in signature(type(value)).parameters if hasattr(value, name)}
        return _format_constructor_call(value, params)
    if is_per_row_value(value, parameter_name):
        return parameter_name
    if isinstance(value, Mapping | tuple | list):
        return _format_collection(value)
    if hasattr(value, "dist"):  # A frozen SciPy distribution.
        keywords = [f"{name}={_format_argument(item)}" for name, item in value.kwds.items()]
        return _format_call(value.dist.name, [*map(_format_argument, value.args), *keywords])
    if hasattr(value, "tolist"):  # A NumPy array or scalar.
        return _format_argument(value.tolist())
    return str(getattr(value, "__name__", type(value).__name__))


def _format_constructor_call(instance: object, params: Mapping[str, Any]) -> str:
    return _format_call(type(instance).__name__, _format_non_default_arguments(type(instance), params))


def _format_collection(collection: Mapping[Any, Any] | tuple[Any, ...] | list[Any]) -> str:
    if isinstance(collection, Mapping):
        return "{" + ", ".join(f"{key!r}: {_format_argument(item)}" for key, item in collection.items()) + "}"
    items = ", ".join(map(_format_argument, collection))
    if isinstance(collection, list):
        return f"[{items}]"
    return f"({items},)" if len(collection) == 1 else f"({items})"


def _is_column_name_list(value: Any, parameter_name: str) -> bool:
    if parameter_name not in COLUMN_LIST_PARAMS or not isinstance(value, list | tuple):
        return False
    return len(value) < COLUMN_LIST_LENGTH_LIMIT and all(isinstance(item, str) for item in value)
