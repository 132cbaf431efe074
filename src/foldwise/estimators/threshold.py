"""The decision threshold, which converts class scores to predicted classes."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from foldwise.io import Table
from foldwise.utils.arrays import Array, Float64Array
from foldwise.utils.exceptions import InputError, format_suggestion
from foldwise.utils.messages import Param


@dataclass(frozen=True)
class Threshold:
    """Predict the positive class where its score is at least `value`, and elsewhere the argmax of the others.

    With `revenue` and `cost`, a row is positive where its probability times its revenue exceeds its cost. `value` then
    decides only the rows that lack an amount.
    """

    value: float
    positive_index: int  # The index of the positive class.
    # Each is a constant or a column name, and at least one is a column name. Otherwise both are None.
    revenue: float | str | None = None
    cost: float | str | None = None

    @property
    def amount_columns(self) -> list[str]:
        """The names of the columns from which each row's expected profit is computed."""
        return list(dict.fromkeys(spec for spec in (self.revenue, self.cost) if isinstance(spec, str)))

    def read_amounts(self, table: Table) -> Float64Array | None:
        """Return the revenues and the costs as [2, row], with NaN where `table` lacks one. None if they are unused."""
        if not self.amount_columns:
            return None
        amounts = np.full((2, table.row_count), np.nan)
        for index, spec in enumerate((self.revenue, self.cost)):
            if not isinstance(spec, str):
                amounts[index] = spec
            elif spec in table.columns:
                amounts[index] = table.get_column(spec).cast(pl.Float64, strict=False).to_numpy()
        return amounts

    def iter_missing_column_notes(self, table: Table) -> Iterator[str]:
        """Yield a note for each of `amount_columns` that `table` lacks."""
        for name in self.amount_columns:
            if name not in table.columns:
                yield (
                    f'No column "{name}" in {table.source_name}, so rows were decided by a threshold of '
                    f"{self.value} and not by their expected profit. Add the column."
                )

    def predict_class_indices(self, outputs: Float64Array, amounts: Float64Array | None = None) -> Array:
        """Return the predicted class index for each row of `outputs[row, class]`. `amounts` is from `read_amounts`."""
        scores = outputs[:, self.positive_index]
        is_positive = scores >= self.value
        if amounts is not None:
            revenues, costs = amounts
            with np.errstate(invalid="ignore"):  # An infinite revenue times a probability of 0.
                is_positive = np.where(np.isnan(amounts).any(axis=0), is_positive, scores * revenues > costs)
        class_count = outputs.shape[1]
        if class_count == 2:
            return np.where(is_positive, self.positive_index, 1 - self.positive_index)
        best_other_indices = np.where(np.arange(class_count) == self.positive_index, -np.inf, outputs).argmax(1)
        return np.where(is_positive, self.positive_index, best_other_indices)


def check_threshold(threshold: Any, classes: Sequence[Any], pos_label: Any, has_probabilities: bool) -> float:
    """Return `threshold` as a float, or raise an InputError if it is invalid for this model."""
    if not classes:
        raise InputError(t"{Param('threshold')} needs a classification model, got a regression model. Omit it.")
    low, high = (0, 1) if has_probabilities else (-sys.float_info.max, sys.float_info.max)
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or not low <= float(threshold) <= high:
        expected = "a probability from 0 to 1" if has_probabilities else "a number"
        raise InputError(t"{Param('threshold')} must be {expected}, got {threshold!r}.")
    if pos_label is None:
        raise InputError(
            t"The model has {len(classes)} classes. Name the class for {Param('threshold')} with {Param('positive')}."
        )
    return float(threshold)


def find_class_index(classes: Sequence[Any], label: Any) -> int:
    """Return the index of a class, matched by value, then as text, then as case-insensitive text."""
    if label in classes:
        return classes.index(label)
    class_names = [str(class_label) for class_label in classes]
    for normalize in (str, str.casefold):
        normalized_names = list(map(normalize, class_names))
        normalized_label = normalize(str(label))
        if normalized_names.count(normalized_label) == 1:
            return normalized_names.index(normalized_label)
    raise InputError(f'There is no class "{label}". {format_suggestion(str(label), class_names)}')
