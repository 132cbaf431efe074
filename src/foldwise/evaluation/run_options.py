"""The options of a run as TOML values, from which its configuration file is written. They hold no row or password."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import fields, replace
from datetime import timedelta
from typing import Any

from foldwise.config import ExecutionConfig, FoldOptions, get_specified_options
from foldwise.config.config_file import HYPERPARAMETER_OPTIONS, INPUT_PATH_OPTIONS, NONE_TOKEN, OMITTED_KEY
from foldwise.evaluation.record import RunRecord
from foldwise.evaluation.reproduction_command import is_per_row_value
from foldwise.splitting import Folds
from foldwise.splitting.split_config import DEFAULT_FOLD_COUNT
from foldwise.utils.atomic_write import expand_path
from foldwise.utils.urls import is_url, redact_url

# These do not affect the results.
UNSTORED_OPTIONS = frozenset({"command", "config", *(field.name for field in fields(ExecutionConfig))})
# A field of a connection string, which a query may pass to a function such as `dblink`.
PASSWORD_FIELD_PATTERN = re.compile(r"['; ](?:password|pwd)=", re.IGNORECASE)


class _UnstorableValueError(Exception):
    """A value has no TOML form, or must not be written."""


def attach_options(record: RunRecord, arguments: Any) -> RunRecord:
    """Return `record` with the options of the dataclass `arguments` that repeat its run."""
    values = _collect_values(arguments)
    if values.pop("budget", None) is not None:  # Unlike seconds, rounds give the same result on any machine.
        values["rounds"] = len(record.require_search().rounds)
    options: dict[str, Any] = {}
    for name, value in values.items():
        try:
            options[name] = _encode_option(name, value)
        except _UnstorableValueError:
            options.setdefault(OMITTED_KEY, {})[name] = _describe_omitted_value(value)
    return replace(record, provenance=replace(record.provenance, options=options))


def _collect_values(arguments: Any) -> dict[str, Any]:
    """Return the seed and each option that differs from its default. A `Folds` becomes the equivalent options."""
    values = {}
    for field in fields(arguments):
        value = getattr(arguments, field.name)
        is_default = type(value) is type(field.default) and value == field.default
        if field.name == "seed" or not (is_default or field.name in UNSTORED_OPTIONS):
            values[field.name] = value
    folds = values.get("folds")
    if isinstance(folds, int):
        values["k"] = values.pop("folds")
    elif isinstance(folds, Folds) and folds.seed in (None, arguments.seed):
        del values["folds"]
        fold_values = get_specified_options(folds, FoldOptions) | {"folds": folds.given, "id": folds.id}
        if folds.k == DEFAULT_FOLD_COUNT:  # A `Folds` has it even where it does not apply.
            del fold_values["k"]
        values |= {name: value for name, value in fold_values.items() if value is not None}
    return values


def _encode_option(name: str, value: Any) -> Any:
    if name in INPUT_PATH_OPTIONS and isinstance(value, str | os.PathLike) and not is_url(os.fspath(value)):
        path = expand_path(value)
        if path.is_file():  # `folds` may also be the name of a column.
            value = (path.parent.resolve() / path.name).as_posix()
    elif name == "hidden" and isinstance(value, tuple) and all(isinstance(units, int) for units in value):
        value = [value]  # A tuple is the layers of one network, and TOML has only lists.
    elif name == "params" or is_per_row_value(value, name):
        raise _UnstorableValueError
    return _encode_value(value, encodes_none=name in HYPERPARAMETER_OPTIONS)


def _encode_value(value: Any, encodes_none: bool) -> Any:
    if hasattr(value, "tolist"):  # A NumPy array or scalar.
        value = value.tolist()
    match value:
        case None if encodes_none:
            return NONE_TOKEN
        case str() if not (_has_password(value) or (encodes_none and value == NONE_TOKEN)):
            return str(value)
        case bool() | int():
            return value
        case float() if math.isfinite(value):  # The options are also stored as JSON.
            return value
        case timedelta():
            return f"{value.total_seconds():f}s"
        case list() | tuple() | range():
            return [_encode_value(item, encodes_none) for item in value]
        case Mapping() if all(isinstance(key, str) for key in value):
            return {key: _encode_value(item, encodes_none) for key, item in value.items()}
    raise _UnstorableValueError


def _has_password(text: str) -> bool:
    return redact_url(text) != text or PASSWORD_FIELD_PATTERN.search(text) is not None


def _describe_omitted_value(value: Any) -> str:
    if is_url(value):
        return redact_url(value)
    return "text with a password" if isinstance(value, str) else f"a Python object of type {type(value).__name__}"
