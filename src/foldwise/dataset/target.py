"""Reading of the target, with its task, classes and positive class, and of the sample weights."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from foldwise.engine.scaling import MAX_ABS_VALUE
from foldwise.io import Table
from foldwise.splitting import is_classification_target
from foldwise.utils.arrays import Array, BoolArray, Float64Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param
from foldwise.utils.param_validation import make_choice_constraint

MAX_CLASS_COUNT = 1000
# (false, true) as written by programs and by localized spreadsheets. Each pair is in sorted order.
BOOLEAN_LABEL_PAIRS = {
    ("0", "1"),
    ("-1", "1"),
    ("false", "true"),
    ("falsch", "wahr"),
    ("faux", "vrai"),
    ("onwaar", "waar"),
    ("falso", "verdadero"),
    ("falso", "verdadeiro"),
    ("falso", "vero"),
}

_MAX_IMPLIED_CLASS_COUNT = 20  # `positive` implies classification for a numeric target with up to this many values.
_MAX_EXACT_FLOAT_INTEGER = 2**53
_TASK_CONSTRAINT = make_choice_constraint("classification", "regression", None)


@dataclass(frozen=True)
class Target:
    """The target column and its encoding.

    `y` has one entry per table row: an index into `classes`, or the value for regression, where `classes` is empty.
    Its entries outside `used_mask` are arbitrary.
    """

    values: pl.Series
    used_mask: BoolArray
    y: Array
    classes: tuple[Any, ...] = ()
    pos_label: Any = None
    class_order: tuple[Any, ...] = ()  # The classes in the order that the table declares, such as low, medium, high.

    @classmethod
    def from_table(
        cls,
        table: Table,
        name: str,
        usable_mask: BoolArray,
        task: str | None,
        positive: object,
        feature_table: Table | None = None,
    ) -> Self:
        """Read the column `name` in the non-null rows of `usable_mask`. `task` and `positive` are inferred if None.

        `feature_table` holds the features of the same rows, if `table` does not.
        """
        column = table.get_column(name)
        subject = f'The target "{name}" of {table.source_name}'
        used_mask = usable_mask & column.is_not_null().to_numpy()
        used_values = column.filter(used_mask)
        if used_values.is_empty():
            raise InputError(t"{subject} is missing in every row. Choose another column for {Param('target')}.")
        if column.dtype.is_float():
            magnitudes = np.abs(column.fill_null(0).cast(pl.Float64).to_numpy())
            _reject_invalid_rows(magnitudes > MAX_ABS_VALUE, f"{subject} is infinite")
        is_classification = _is_classification_task(table, name, task, positive, subject, feature_table)
        unique_count = used_values.n_unique()
        if unique_count == 1:
            noun = "class" if is_classification else "value"
            raise InputError(f'{subject} has only one {noun}, "{used_values[0]}". At least two are required.')
        if not is_classification:
            return cls(column, used_mask, column.cast(pl.Float64).fill_null(0).to_numpy(writable=True))
        if unique_count > MAX_CLASS_COUNT:
            raise InputError(
                t"{subject} has {unique_count:,} classes, and the limit is {MAX_CLASS_COUNT:,}. "
                t"If it is a quantity, use {Param('task', 'regression')}."
            )

        y, classes = _encode_classes(column, used_values)
        if positive is None:
            pos_label = infer_pos_label(classes, y[used_mask])
        else:
            used_table = table if used_mask.all() else table.take_rows(used_mask)
            # Indexing `classes` gives the label in their type, such as 1 for 1.0.
            pos_label = classes[classes.index(used_table.resolve_category(name, positive))]
        declared_order = table.columns[table.resolve_column_name(name)].category_order
        return cls(column, used_mask, y, tuple(classes), pos_label, _sort_classes(classes, declared_order))

    def count_excluded_rows(self) -> dict[str, int]:
        """Count the rows outside `used_mask` by reason, assuming that only their weights made rows unusable."""
        null_count = self.values.null_count()
        zero_weight_count = int((~self.used_mask).sum()) - null_count
        row_counts = {"the target is blank": null_count, "the weight is zero or blank": zero_weight_count}
        return {reason: row_count for reason, row_count in row_counts.items() if row_count}


def infer_pos_label(classes: list[Any], y: Array) -> Any:
    """Return the positive class of a binary target, or None for a multiclass target.

    It is the true label of a boolean pair, and otherwise the minority class. In a tie, the first row is negative.
    """
    if len(classes) != 2:
        return None
    if tuple(str(label).casefold() for label in classes) in BOOLEAN_LABEL_PAIRS:
        return classes[1]
    class_counts = np.bincount(y)
    is_tie = class_counts[0] == class_counts[1]
    return classes[1 - y[0] if is_tie else class_counts.argmin()]


def read_sample_weight(table: Table, name: str) -> Float64Array:
    """Read and validate the sample weights in the column `name`. A missing weight becomes 0."""
    column = table.get_column(name)
    subject = f'The weight "{name}" of {table.source_name}'
    if not column.dtype.is_numeric():
        raise InputError(t"{subject} does not hold numbers. Choose a numeric column for {Param('weight')}.")
    weights = column.cast(pl.Float64).to_numpy(writable=True)
    _reject_invalid_rows(weights < 0, f"{subject} is negative")
    _reject_invalid_rows(weights > MAX_ABS_VALUE, f"{subject} is infinite")
    if not (weights > 0).any():
        raise InputError(t"{subject} is zero or missing in every row. Choose another column for {Param('weight')}.")
    return np.where(np.isnan(weights), 0.0, weights)


def _is_classification_task(
    table: Table, name: str, task: str | None, positive: object, subject: str, feature_table: Table | None
) -> bool:
    """Resolve the task from the options and the column `name`, which errors refer to as `subject`."""
    task = _TASK_CONSTRAINT.validate(Param("task"), task)
    column_type = table.columns[table.resolve_column_name(name)].kind
    if column_type == "date" or (column_type == "text" and task != "classification"):
        contents = "dates" if column_type == "date" else "free text, or a different label in nearly every row"
        raise InputError(f"{subject} holds {contents}. Choose a column of class labels or numbers.")
    if task == "classification":
        return True
    if task == "regression":
        if positive is not None:
            raise InputError(
                t"{Param('positive')} names a class, so it cannot be combined with {Param('task', 'regression')}. "
                t"Omit one of them."
            )
        if table.get_column(name).dtype == pl.String:
            raise InputError(
                t"{subject} holds categories, and {Param('task', 'regression')} needs numbers. "
                t"Try {Param('numeric', name)}."
            )
        return False
    if is_classification_target(table, name, feature_table):
        return True
    if positive is not None and table.get_column(name).n_unique() > _MAX_IMPLIED_CLASS_COUNT:
        raise InputError(t"{subject} is continuous, but {Param('positive')} names a class. Omit {Param('positive')}.")
    return positive is not None


def _encode_classes(column: pl.Series, used_values: pl.Series) -> tuple[Array, list[Any]]:
    """Return each row's class index and the sorted classes. Floats that are all integral become integers."""
    unique_values = used_values.unique().sort()
    class_indices = unique_values.search_sorted(column.fill_null(unique_values[0]))
    y = class_indices.clip(0, len(unique_values) - 1).to_numpy().astype(np.int32)
    classes = unique_values.to_list()
    if column.dtype.is_float() and all(
        label.is_integer() and abs(label) < _MAX_EXACT_FLOAT_INTEGER for label in classes
    ):
        classes = [int(label) for label in classes]
    return y, classes


def _sort_classes(classes: list[Any], declared_order: tuple[str, ...]) -> tuple[Any, ...]:
    """Sort `classes` by `declared_order`, with undeclared classes last. Return () if no order is declared."""
    if not declared_order:
        return ()
    ranks = {label: rank for rank, label in enumerate(declared_order)}
    return tuple(sorted(classes, key=lambda label: ranks.get(str(label), len(ranks))))


def _reject_invalid_rows(invalid_mask: BoolArray, description: str) -> None:
    if invalid_mask.any():
        raise InputError(f"{description} in row {invalid_mask.argmax() + 1}. Correct it, or leave the cell empty.")
