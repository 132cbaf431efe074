"""Generation of the Parameters section of NumPy-style docstrings."""

import os
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, cleandoc
from types import NoneType
from typing import Any, Literal, Union, get_args, get_origin

MAX_LINE_WIDTH = 100
GENERIC_TYPE_NAMES: dict[Any, str] = {Callable: "callable", Mapping: "dict", os.PathLike: "path-like"}


def format_parameter_entry(parameter: Parameter, description: str, type_description: str = "") -> str:
    """Return a parameter's entry: "name : type, default=value" and the indented description.

    Without `type_description`, the type is derived from the parameter's annotation.
    """
    heading = f"{parameter.name} : {type_description or _format_type(parameter.annotation)}"
    if parameter.default is not parameter.empty:
        heading += f", default={parameter.default!r}"
    return f"{heading}\n{textwrap.indent(textwrap.fill(description, MAX_LINE_WIDTH), '    ')}"


def insert_parameters_section(docstring: str, entries: Sequence[str]) -> str:
    """Return `docstring` with a Parameters section between its description and its first section, if it has one."""
    description, *sections = re.split(r"\n+(?=[\w ]+\n-{3,}\n)", cleandoc(docstring))
    parameters_section = "\n".join(["Parameters", "----------", *entries])
    return "\n\n".join([description, parameters_section, *sections])


def _format_type(annotation: Any) -> str:
    """Describe a type as scikit-learn's docstrings do, such as "str or sequence of str". None is omitted."""
    origin = get_origin(annotation)
    type_arguments = get_args(annotation)
    if origin is Union:
        return " or ".join(_format_type(member) for member in type_arguments if member is not NoneType)
    if origin is Literal:
        return "{" + ", ".join(map(repr, type_arguments)) + "}"
    if origin is Sequence:
        return f"sequence of {_format_type(type_arguments[0])}"
    return GENERIC_TYPE_NAMES.get(origin) or annotation.__name__
