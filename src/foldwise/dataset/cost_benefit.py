"""The revenue per true positive and the cost per predicted positive, each a constant or a column."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self

import numpy as np
import polars as pl

from foldwise.dataset.target import Target
from foldwise.io import Table
from foldwise.utils.arrays import Array, BoolArray, Float64Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.finding import Finding
from foldwise.utils.messages import Message, Param


@dataclass(frozen=True)
class CostBenefit:
    """The amounts from which profit is computed. Both dictionaries are keyed by "revenue" and "cost"."""

    amount_specs: dict[str, float | str] = field(default_factory=dict)  # A constant or a column name.
    row_amounts: dict[str, Float64Array] = field(default_factory=dict)  # For a column, one value per table row.
    missing_masks: dict[str, BoolArray] = field(default_factory=dict)  # The rows whose missing value was read as 0.

    @classmethod
    def from_table(cls, revenue: Any, cost: Any, table: Table, target: Target) -> Self:
        """Resolve `revenue` and `cost`. A string that is both a column name and a number refers to the column."""
        requested = {name: amount for name, amount in (("revenue", revenue), ("cost", cost)) if amount is not None}
        check_cost_benefit(requested, target.classes)
        amount_specs: dict[str, float | str] = {}
        row_amounts = {}
        missing_masks = {}
        for name, amount in requested.items():
            is_column_name = isinstance(amount, str) and amount in table.columns
            constant = None if is_column_name else parse_constant_amount(name, amount)
            if constant is None:
                column_name = table.resolve_column_name(amount)
                amount_specs[name] = column_name
                amounts = _read_amount_column(name, column_name, table, target)
                missing_masks[name] = ~np.isfinite(amounts)
                row_amounts[name] = np.where(missing_masks[name], 0.0, amounts)
            else:
                amount_specs[name] = constant
        return cls(amount_specs, row_amounts, missing_masks)

    def get_amounts(self, name: str, row_indices: Array) -> Float64Array:
        """Return the amount `name`, "revenue" or "cost", for each of `row_indices`."""
        if name in self.row_amounts:
            return self.row_amounts[name][row_indices]
        return np.full(len(row_indices), self.amount_specs[name])

    def to_frame(self, row_indices: Array) -> pl.DataFrame:
        """Return the per-row amounts of `row_indices` in table order, which is the order of a run's predictions."""
        return pl.DataFrame({name: amounts[np.sort(row_indices)] for name, amounts in self.row_amounts.items()})

    def iter_findings(self, feature_names: Sequence[str]) -> Iterator[Finding]:
        """Yield a finding for each amount column that is also a feature, and may therefore leak the target."""
        for name, spec in self.amount_specs.items():
            if isinstance(spec, str) and spec in feature_names:
                remedy = Message(
                    t"If it is known only after the outcome, exclude it with {Param('drop', spec)}. "
                    t"It will still provide the amounts."
                )
                yield Finding("stakes_are_an_input", f'"{spec}" provides the {name} and is also a feature.', remedy)


def check_cost_benefit(amount_specs: dict[str, Any], classes: Sequence[Any]) -> None:
    """Raise an InputError unless `amount_specs` is empty, or has both amounts and the task is classification."""
    if amount_specs and not classes:
        raise InputError(
            t"{Param('revenue')} and {Param('cost')} require a classification target, got a regression target. "
            t"Omit them."
        )
    if len(amount_specs) == 1:
        raise InputError(
            t"Profit requires both {Param('revenue')}, per true positive, and {Param('cost')}, per predicted positive. "
            t"Specify both."
        )


def normalize_amount(name: str, amount: Any) -> Any:
    """Convert a number or a numeric string to a float. Return None and column names unchanged."""
    constant = None if amount is None else parse_constant_amount(name, amount)
    return amount if constant is None else constant


def parse_constant_amount(name: str, amount: Any) -> float | None:
    """Return `amount` as a float, or None if it is a non-numeric string and must therefore be a column name."""
    if isinstance(amount, bool) or not isinstance(amount, str | Real):
        raise InputError(
            t"{Param(name)} must be a number or the name of a column, got a value of type {type(amount).__name__}."
        )
    try:
        constant = float(amount)
    except ValueError:
        return None
    if not math.isfinite(constant) or constant < 0:
        raise InputError(t"{Param(name)} must be a finite amount of 0 or more, or the name of a column, got {amount}.")
    return constant


def _read_amount_column(name: str, column_name: str, table: Table, target: Target) -> Float64Array:
    column = table.get_column(column_name)
    subject = f'The {name} "{column_name}" of {table.source_name}'
    if not column.dtype.is_numeric():
        raise InputError(t"{subject} does not hold numbers. Set {Param(name)} to a numeric column or a constant.")
    amounts = column.cast(pl.Float64).to_numpy()
    required_mask = target.used_mask
    if name == "revenue" and target.pos_label is not None:
        # Only positive rows earn revenue, so the value is often missing in the others.
        required_mask = required_mask & (target.y == target.classes.index(target.pos_label))
    invalid_mask = required_mask & ~np.isfinite(amounts)
    if invalid_mask.any():
        raise InputError(
            f"{subject} is missing or infinite in row {invalid_mask.argmax() + 1}. Correct it, or specify a constant."
        )
    return amounts
