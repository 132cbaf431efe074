"""The searched values of an ordered hyperparameter, the distances between them, and the values beyond them."""

import math
import re
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from foldwise.utils.arrays import Float64Array

# The conventional names of hyperparameters that cannot exceed 1.
FRACTION_NAME_PATTERN = re.compile(
    r"momentum|dropout|subsample|colsample|ratio$|fraction|beta_?\d|label_smoothing|inertia|crossover|mutation_rate"
    r"|max_features|max_samples"
)
# The limits on the ratio between consecutive suggested values.
MIN_STEP_FACTOR = 2
MAX_STEP_FACTOR = 10
SUGGESTION_COUNT = 2
LINEAR_RANGE_DOUBLINGS = 2  # The length assigned to a range with negative values, which has no logarithmic scale.


def get_magnitude(name: str, param_value: Any) -> float | None:
    """Return the number by which values of the hyperparameter `name` are ordered, or None if they have no order."""
    if "hidden" in name and isinstance(param_value, tuple | list):
        return float(sum(param_value))
    is_number = isinstance(param_value, Real) and not isinstance(param_value, bool) and math.isfinite(param_value)
    is_seed = "random" in name or "seed" in name
    return float(param_value) if is_number and not is_seed else None


@dataclass(frozen=True)
class ParamAxis:
    """At least two `values` of the hyperparameter `name`, in ascending order of magnitude."""

    name: str
    values: list[Any]

    @cached_property
    def magnitudes(self) -> Float64Array:
        """The magnitude of each value."""
        return np.array([get_magnitude(self.name, value) for value in self.values], np.float64)

    @property
    def is_fraction(self) -> bool:
        """Whether the valid values lie in [0, 1]."""
        is_in_unit_interval = self.magnitudes[0] >= 0 and self.magnitudes[-1] <= 1
        return bool(is_in_unit_interval and FRACTION_NAME_PATTERN.search(self.name))

    @cached_property
    def coordinates(self) -> Float64Array:
        """The position of each value, in doublings of its magnitude or, for a fraction, of its odds."""
        magnitudes = self.magnitudes
        if magnitudes[0] < 0:
            return np.asarray(LINEAR_RANGE_DOUBLINGS * magnitudes / np.ptp(magnitudes))
        with np.errstate(divide="ignore"):
            coordinates = np.log2(magnitudes / (1 - magnitudes) if self.is_fraction else magnitudes)
        # A limit of the domain is infinitely far away, so it is placed one doubling past its neighbor.
        finite_coordinates = coordinates[np.isfinite(coordinates)] if np.isfinite(coordinates).any() else np.zeros(1)
        return np.asarray(coordinates.clip(finite_coordinates[0] - 1, finite_coordinates[-1] + 1))

    def is_domain_limit(self, edge_index: int) -> bool:
        """Return whether no valid value lies beyond the first or the last value."""
        if edge_index > 0:
            return self.is_fraction and self.magnitudes[-1] == 1
        is_count = all(isinstance(value, Integral | tuple | list) for value in self.values)
        return bool(self.magnitudes[0] == 0 or (self.magnitudes[0] == 1 and is_count))

    def extrapolate_values(self, edge_index: int) -> list[Any]:
        """Return up to SUGGESTION_COUNT valid values beyond the first or the last value, nearest first."""
        direction = 1 if edge_index > 0 else -1
        spacing = abs(self.coordinates[edge_index] - self.coordinates[edge_index - direction])
        step_factor = float(np.clip(2**spacing, MIN_STEP_FACTOR, MAX_STEP_FACTOR))
        next_values = [self.values[edge_index]]
        for step_count in range(1, SUGGESTION_COUNT + 1):
            next_value = self._extrapolate_value(edge_index, direction * step_count, step_factor)
            if next_value not in next_values:
                next_values.append(next_value)
        return next_values[1:]

    def _extrapolate_value(self, edge_index: int, step_count: int, step_factor: float) -> Any:
        edge_value = self.values[edge_index]
        if isinstance(edge_value, tuple | list):  # Hidden layer widths, whose cost grows too fast for a larger factor.
            return tuple(max(1, round(width * MIN_STEP_FACTOR**step_count)) for width in edge_value)
        is_count = all(isinstance(value, Integral) for value in self.values)
        if self.magnitudes[0] < 0:
            shifted = edge_value + step_count * float(np.ptp(self.magnitudes)) / LINEAR_RANGE_DOUBLINGS
            return round(shifted) if is_count else float(f"{shifted:.3g}")
        scaled = edge_value * step_factor**step_count
        if is_count:
            return max(1, round(scaled))
        if not self.is_fraction:
            return float(f"{scaled:.2g}")
        fraction = scaled / (scaled + 1 - edge_value)  # The odds are scaled.
        return float(f"{fraction:.2g}") if fraction < 0.5 else round(1 - float(f"{1 - fraction:.1g}"), 12)
