"""Constraints on the values of parameters."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param


@dataclass(frozen=True)
class ParamConstraint:
    """A set of valid values. `normalize` returns a value's canonical form, or raises ValueError or TypeError."""

    description: str
    normalize: Callable[[Any], Any]
    choices: tuple[Any, ...] = ()  # Every valid value, if they are few.

    def validate(self, name: str | Param, value: object) -> Any:
        """Return `value` normalized, or raise an InputError that starts with `name`.

        Pass a `Param` for an option of the public interface, and a string for a model's hyperparameter.
        """
        try:
            return self.normalize(value)
        except ValueError, TypeError:
            raise InputError(t"{name} must be {self.description}, got {value!r}.") from None


def make_real_constraint(description: str, is_valid: Callable[[float], bool]) -> ParamConstraint:
    """Return a constraint that accepts the finite numbers that satisfy `is_valid`, and converts them to float."""

    def normalize(value: Any) -> float:
        if not isinstance(value, Real) or isinstance(value, bool):
            raise TypeError
        if not math.isfinite(value) or not is_valid(float(value)):
            raise ValueError
        return float(value)

    return ParamConstraint(description, normalize)


def make_integer_constraint(min_value: int, max_value: int) -> ParamConstraint:
    """Return a constraint that accepts the integers in a closed interval, including floats such as 3.0."""

    def normalize(value: Any) -> int:
        if isinstance(value, bool) or not issubclass(type(value), Integral | float):
            raise TypeError
        if not min_value <= value <= max_value or value != int(value):
            raise ValueError
        return int(value)

    return ParamConstraint(f"an integer from {min_value} to {max_value:,}", normalize)


def make_choice_constraint(*choices: str | None) -> ParamConstraint:
    """Return a constraint that accepts only `choices`."""
    description = " or ".join(f'"{choice}"' if choice else "None" for choice in choices)
    return ParamConstraint(description, lambda value: choices[choices.index(value)], choices)


def allow_auto(constraint: ParamConstraint) -> ParamConstraint:
    """Return a constraint that accepts "auto" in addition to what `constraint` accepts."""
    return ParamConstraint(
        f'"auto" or {constraint.description}', lambda value: "auto" if value == "auto" else constraint.normalize(value)
    )


BOOLEAN = ParamConstraint("True or False", lambda value: bool((False, True).index(value)))
POSITIVE = make_real_constraint("a number > 0", lambda value: value > 0)
NON_NEGATIVE = make_real_constraint("a number >= 0", lambda value: value >= 0)
HALF_OPEN_UNIT_INTERVAL = make_real_constraint("a number in [0, 1)", lambda value: 0 <= value < 1)
UNIT_INTERVAL = make_real_constraint("a number in [0, 1]", lambda value: 0 <= value <= 1)
