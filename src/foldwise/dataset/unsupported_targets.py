"""Detection of several targets and of survival targets, neither of which can be modelled."""

from collections.abc import Mapping
from typing import Any

from foldwise.io import Table
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param

SUPPORTED_TARGETS = (
    "foldwise predicts one target, either a class or a number. For several targets, run a search for each and drop "
    "the others. For a survival outcome, predict whether the event occurs within a fixed period, on the rows that "
    "were followed for that long."
)


def check_single_target(target: Any, table: Table) -> None:
    """Raise an InputError if `target` names several columns of `table`, or holds several values for each row."""
    output_count = _count_outputs(target, table)
    if output_count > 1:
        raise InputError(t"{Param('target')} must be one column, got {output_count:,}. {SUPPORTED_TARGETS}")


def _count_outputs(target: Any, table: Table) -> int:
    if isinstance(target, str):
        names = [] if target in table.columns else [name.strip() for name in target.split(",")]
        return len(names) if all(name in table.columns for name in names) else 1
    if isinstance(target, Mapping):
        return len(target)
    dtype = getattr(target, "dtype", None)
    fields = getattr(dtype, "fields", None)  # Of a NumPy structured array or a polars struct.
    if fields:
        return len(fields)
    shape: tuple[int, ...] = getattr(target, "shape", ())
    if len(shape) > 1:
        return int(shape[1])
    if isinstance(target, list | tuple) and len(target) != table.row_count:
        if all(isinstance(name, str) and name in table.columns for name in target):
            return len(target)
        if all(hasattr(column, "__len__") and len(column) == table.row_count for column in target):
            return len(target)
    first_value = next(iter(target), None) if hasattr(target, "__len__") else None
    is_sequence = hasattr(first_value, "__len__") and not isinstance(first_value, str | bytes)
    return len(first_value) if is_sequence else 1  # type: ignore[arg-type]
