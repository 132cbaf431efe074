"""Fingerprints of estimators, functions and values: text that is equal across processes, and changes with the value."""

import hashlib
import re
import sys
from collections.abc import Iterable, Mapping
from types import CodeType, FunctionType
from typing import Any

import numpy as np

MAX_DEPTH = 3  # The limit on nested closures and objects, which may contain reference cycles.


def compute_value_fingerprint(target: Any, depth: int = 0) -> str:
    """Return the fingerprint of any value. `depth` counts the closures and objects that enclose it."""
    if isinstance(target, type):
        return target.__qualname__
    if isinstance(target, FunctionType):
        bound_values = _compute_fingerprints([target.__defaults__, *_get_closure_values(target)], depth + 1)
        components = [str((_extract_instructions(target.__code__), bound_values))]
    elif hasattr(target, "get_params"):
        params = dict(sorted(target.get_params(deep=False).items()))
        components = _compute_fingerprints([params], depth)
        if "_fit_options" in getattr(target, "__dict__", ()):  # The model of a search fits with more than its params.
            components.append(repr(target._fit_options))
    elif isinstance(target, Mapping):
        components = _compute_fingerprints(target.items(), depth)
    elif isinstance(target, list | tuple):
        components = _compute_fingerprints(target, depth)
    elif isinstance(target, set | frozenset):
        components = sorted(_compute_fingerprints(target, depth))
    elif hasattr(target, "__array__"):  # An array's repr omits elements and digits.
        components = [hashlib.sha256(repr(np.asarray(target).tolist()).encode()).hexdigest()]
    elif repr(target) == object.__repr__(target):
        components = _compute_fingerprints([getattr(target, "__dict__", None)], depth + 1)
    else:
        return re.sub(r" at 0x\w+", "", repr(target))
    return f"{type(target).__name__}({', '.join(components)})"


def _compute_fingerprints(targets: Iterable[Any], depth: int) -> list[str]:
    if depth > MAX_DEPTH:
        return []
    return [compute_value_fingerprint(target, depth) for target in targets]


def compute_code_fingerprint(cls: type) -> tuple[str, str]:
    """Return (library version, "") for an installed class, and ("", method fingerprints) for a user-defined one."""
    package = sys.modules.get(cls.__module__.split(".")[0])
    is_installed = "-packages" in str(getattr(package, "__file__", "")) or package is sys.modules["foldwise"]
    if is_installed or cls.__module__ in sys.stdlib_module_names:
        return str(getattr(package, "__version__", "")), ""
    # Unwrap class methods, static methods and properties.
    members = (getattr(member, "__func__", getattr(member, "fget", member)) for member in vars(cls).values())
    return "", repr([_compute_method_fingerprint(member) for member in members if isinstance(member, FunctionType)])


def _compute_method_fingerprint(function: FunctionType, depth: int = 0) -> object:
    """Return the fingerprint of a method, including the functions that it wraps as a decorator."""
    closure_values = _get_closure_values(function) if depth < MAX_DEPTH else []
    wrapped_functions = [value for value in closure_values if isinstance(value, FunctionType)]
    return (
        _extract_instructions(function.__code__),
        compute_value_fingerprint(function.__defaults__),
        [_compute_method_fingerprint(wrapped, depth + 1) for wrapped in wrapped_functions],
    )


def _get_closure_values(function: FunctionType) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or ()]


def _extract_instructions(code: CodeType) -> tuple[Any, ...]:
    """Return the bytecode, names and constants, but not the file or line, which vary between notebook sessions."""
    constants = [
        _extract_instructions(constant) if isinstance(constant, CodeType) else compute_value_fingerprint(constant)
        for constant in code.co_consts
    ]
    return code.co_code, code.co_names, constants
