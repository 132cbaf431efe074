"""Monotonic constraints: their validation, and their conversion to a direction for each numeric feature.

A learner's constraints apply to the predicted value or, as in scikit-learn, to the probability of the second class.
"""

from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

import numpy as np

from foldwise.estimators.dataset import Dataset
from foldwise.io.column_names import make_positional_names, resolve_name
from foldwise.utils.arrays import Int32Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param

type MonotonicConstraints = dict[str, int]  # By column name: 1 for non-decreasing, and -1 for non-increasing.

KIND_ADJECTIVES = {"category": "categorical", "date": "a date", "text": "text"}


def normalize_constraints(monotonic: Any) -> MonotonicConstraints | None:
    """Validate the user's constraints, and return those that are not 0, sorted by name. Return None for none."""
    if monotonic is None:
        return None
    if not isinstance(monotonic, Mapping):
        raise InputError(
            t"{Param('monotonic')} must be a dict of directions by column, such as {{'income': -1}}, got {monotonic!r}."
        )
    for name, direction in monotonic.items():
        if isinstance(direction, bool) or not isinstance(direction, Real) or direction not in (-1, 0, 1):
            raise InputError(
                t'{Param("monotonic")} must be 1 (increasing), -1 (decreasing) or 0 (unconstrained) for "{name}", '
                t"got {direction!r}."
            )
    return dict(sorted((str(name), int(direction)) for name, direction in monotonic.items() if direction)) or None


def resolve_constraint_names(monotonic: MonotonicConstraints, column_names: Collection[str]) -> MonotonicConstraints:
    """Return the constraints under the exact names of their columns. An array's columns may be given by index."""
    is_array = list(column_names) == make_positional_names(len(column_names))
    resolved: MonotonicConstraints = {}
    for key, direction in monotonic.items():
        try:
            name = resolve_name(f"x{key}" if is_array and key.isdecimal() else key, column_names, "the table")
        except InputError as error:
            raise InputError(t"{Param('monotonic')} must name columns. {error.message}") from None
        if resolved.setdefault(name, direction) != direction:
            raise InputError(t'{Param("monotonic")} gives "{name}" both directions. Omit one of them.')
    return resolved


def build_feature_directions(monotonic: MonotonicConstraints | None, dataset: Dataset) -> Int32Array:
    """Return 1, -1 or 0 for each numeric feature. Raise an InputError if the constraints are invalid for `dataset`."""
    directions = np.zeros(dataset.features.numeric_values.shape[1], np.int32)
    if not monotonic:
        return directions
    if len(dataset.classes) > 2:
        raise InputError(
            t"{Param('monotonic')} needs a numeric target or two classes, got {len(dataset.classes)} classes, "
            t"whose probabilities cannot all move in one direction. Predict one class against the rest."
        )
    schema = dataset.schema
    kind_by_name = {column.name: column.kind for column in schema.input_columns}
    for name, direction in resolve_constraint_names(monotonic, kind_by_name).items():
        if kind_by_name[name] != "number":
            raise InputError(
                t'{Param("monotonic")} must name numeric columns, got "{name}", which is '
                t"{KIND_ADJECTIVES[kind_by_name[name]]}. Convert it to numbers in the intended order, or omit it."
            )
        if name in schema.feature_names:  # The prediction is constant in any other column.
            directions[schema.numeric_source_names.index(name)] = direction
    return directions


def orient_constraints(
    monotonic: MonotonicConstraints, classes: tuple[Any, ...], pos_label: Any
) -> MonotonicConstraints:
    """Convert constraints on the probability of `pos_label` to constraints on the second class, or the reverse."""
    sign = -1 if classes and pos_label == classes[0] else 1
    return {name: sign * direction for name, direction in monotonic.items()}
