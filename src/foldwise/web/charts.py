"""The geometry of the app's charts, in percent of the plot area. Templates draw it as SVG."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

MAX_TICK_INTERVALS = 5
TICK_MULTIPLES = (1, 2, 5, 10)
SCIENTIFIC_MAGNITUDE = 1e7  # Larger tick values are written in scientific notation.


@dataclass(frozen=True)
class Axis:
    """A linear scale whose ends are multiples of its tick step."""

    title: str
    low: float
    high: float
    step: float

    @classmethod
    def from_values(cls, title: str, values: Iterable[float]) -> Self:
        """Return the narrowest axis that contains the finite `values`."""
        finite_values = [value for value in values if math.isfinite(value)] or [0]
        low = min(finite_values)
        high = max(finite_values)
        if math.isclose(low, high):
            padding = abs(low) / 10 or 1
            low -= padding
            high += padding
        min_step = (high - low) / MAX_TICK_INTERVALS
        power = 10.0 ** math.floor(math.log10(min_step))
        step = next(multiple * power for multiple in TICK_MULTIPLES if multiple * power >= min_step)
        return cls(title, math.floor(low / step) * step, math.ceil(high / step) * step, step)

    def to_percent(self, value: float) -> float:
        """Return the position of `value`, from 0 at the low end to 100 at the high end."""
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    def list_ticks(self) -> list[tuple[float, str]]:
        """Return the position and the label of each tick."""
        decimal_count = max(0, -math.floor(math.log10(self.step)))
        is_scientific = not 1 / SCIENTIFIC_MAGNITUDE < max(-self.low, self.high) < SCIENTIFIC_MAGNITUDE
        number_format = ".4g" if is_scientific else f",.{decimal_count}f"
        multiples = range(round(self.low / self.step), round(self.high / self.step) + 1)
        values = [multiple * self.step for multiple in multiples]
        return [(self.to_percent(value), format(value, number_format)) for value in values]


@dataclass(frozen=True)
class LineChart:
    """One line, and its axes."""

    x_axis: Axis
    y_axis: Axis
    points: list[tuple[float, float]]  # From the top left corner, as in SVG.

    @classmethod
    def from_points(cls, x_title: str, y_title: str, points: Sequence[tuple[float, float]]) -> Self:
        """Return a chart of finite `points`, whose horizontal axis starts at zero."""
        x_axis = Axis.from_values(x_title, [0, *(x for x, _ in points)])
        y_axis = Axis.from_values(y_title, (y for _, y in points))
        return cls(x_axis, y_axis, [(x_axis.to_percent(x), 100 - y_axis.to_percent(y)) for x, y in points])
