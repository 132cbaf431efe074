"""The grid points of each feature's ALE curves, and the perturbations of real rows that measure each step."""

import calendar
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from foldwise.inspection.training_sample import TrainingSample
from foldwise.io.column import format_code
from foldwise.io.time_zones import to_utc_times
from foldwise.preprocessing.features import MILLISECONDS_PER_DAY
from foldwise.preprocessing.tokenization import remove_word
from foldwise.utils.arrays import Array, Float64Array

MIN_BINS = 5
MAX_BINS = 20
DEFAULT_ROWS_PER_STEP = 8
MIN_ROWS_PER_STEP = 4
MISSING_STEP_BUDGET_DIVISOR = 4  # The step to a missing value gets a quarter of the row budget.
TAIL_FRACTION = 0.01  # Of the rows, excluded at each end so that an outlier does not stretch the axis.
MAX_CATEGORIES = 50
MAX_WORDS = 16
MIN_CYCLE_COUNT = 8  # With fewer periods, a cycle is not separated from the trend.
EMPTY_INDICES = np.empty(0, np.intp)


class CalendarCycle(NamedTuple):
    """A periodic component of a date. Its phases are the months, the weekdays or the hours."""

    name: str
    period_days: float  # A year is 52 weeks, so that a shift by one period preserves the weekday.
    step_days: float  # Rows are shifted by multiples of this.
    steps_per_label: float  # The mean number of steps between consecutive phases.
    labels: Sequence[str]  # One per phase.


CALENDAR_CYCLES = (
    CalendarCycle(
        "month",
        period_days=364,
        step_days=7,
        steps_per_label=365.25 / (12 * 7),
        labels=[month.name.title() for month in calendar.Month],
    ),
    CalendarCycle(
        "weekday", period_days=7, step_days=1, steps_per_label=1, labels=[day.name.title() for day in calendar.Day]
    ),
    CalendarCycle(
        "hour", period_days=1, step_days=1 / 24, steps_per_label=1, labels=[f"{hour:02}:00" for hour in range(24)]
    ),
)


class AleGridPoint(NamedTuple):
    """A point of a curve.

    Its effect is its parent's, plus the mean change in prediction when the feature of the rows at `row_indices` goes
    from the start values to the end values. The value indices refer to the feature's sampled values, followed by
    `AleGridBuilder.synthetic_values`. The first point of a curve has no parent and no rows.
    """

    label: str | None  # None for a missing value.
    position: float | None  # The number or the epoch day, on a numeric axis.
    row_fraction: float
    parent_index: int | None = None  # An earlier point of the same grid.
    row_indices: Array = EMPTY_INDICES
    start_value_indices: Array = EMPTY_INDICES
    end_value_indices: Array = EMPTY_INDICES


@dataclass(frozen=True, eq=False)
class AleGrid:
    """The points of one curve."""

    feature_name: str
    kind: str  # "number", "date", "category", "word" or the name of a `CalendarCycle`.
    points: list[AleGridPoint]

    @property
    def has_steps(self) -> bool:
        """Whether there is an effect to measure. Each word is a step by itself, but other kinds need two points."""
        min_point_count = 1 if self.kind == "word" else 2
        return len(self.points) >= min_point_count

    @property
    def row_fractions(self) -> Float64Array:
        """The weighted fraction of the rows at each point."""
        return np.array([point.row_fraction for point in self.points])


class AleGridBuilder:
    """Build the grids of one feature, each with about `row_budget` perturbed rows.

    `synthetic_values` accumulates the values that the steps need and that no sampled row has.
    """

    def __init__(self, sample: TrainingSample, feature_name: str, row_budget: int) -> None:
        self.sample = sample
        self.feature_name = feature_name
        self.row_budget = row_budget
        self.feature_kind = sample.feature_kinds[feature_name]
        self.feature_values = sample.value_pool.parsed_columns[feature_name]
        self.sort_key = sample.sort_keys[feature_name]
        non_missing_count = np.count_nonzero(~np.isnan(self.sort_key))
        self.non_missing_indices = sample.sorted_indices[feature_name][:non_missing_count]
        self.sorted_values = self.sort_key[self.non_missing_indices]
        self.synthetic_values = self.feature_values.clear()

    def iter_grids(self) -> Iterator[AleGrid]:
        """Yield one grid, or for a date its trend and its cycles, or none if all values are missing."""
        if not len(self.non_missing_indices):
            return
        match self.feature_kind:
            case "number":
                yield AleGrid(self.feature_name, "number", self._build_numeric_points(period_days=0))
            case "date":
                yield from self._iter_date_grids()
            case "category":
                yield AleGrid(self.feature_name, "category", self._build_category_points())
            case _:
                yield AleGrid(self.feature_name, "word", self._build_word_points())

    def _sample_step_rows(self, row_indices: Array, step_count: int) -> Array:
        """Sample the rows for one of `step_count` steps that divide the row budget equally."""
        rows_per_step = max(MIN_ROWS_PER_STEP, self.row_budget // max(1, step_count))
        return self.sample.sample_systematically(row_indices, min(len(row_indices), rows_per_step))

    def _sum_weights(self, row_indices: Array) -> float:
        return float(self.sample.sample_weight[row_indices].sum())

    def _add_synthetic_values(self, new_values: pl.Series) -> Array:
        """Append to `synthetic_values`, and return the value indices of `new_values`."""
        start = len(self.feature_values) + len(self.synthetic_values)
        self.synthetic_values = pl.concat([self.synthetic_values, new_values.alias(self.feature_name)])
        return np.arange(start, start + len(new_values))

    def _add_synthetic_dates(self, epoch_days: Float64Array) -> Array:
        """Add the local `epoch_days` as UTC times, which is how a table stores them."""
        utc_times = to_utc_times(_to_datetimes(epoch_days), self.sample.calendar_zones[self.feature_name])
        return self._add_synthetic_values(utc_times.cast(self.feature_values.dtype))

    def _compute_bin_edges(self) -> Float64Array:
        """Return weighted quantiles. Each value's weight is capped, so that a frequent one does not absorb the bins."""
        bin_count = int(np.clip(self.row_budget // DEFAULT_ROWS_PER_STEP, MIN_BINS, MAX_BINS))
        distinct_values, value_indices = np.unique(self.sorted_values, return_inverse=True)
        if len(distinct_values) <= bin_count + 1:
            return distinct_values
        value_weights = np.bincount(value_indices, self.sample.sample_weight[self.non_missing_indices])
        cumulative_weights = np.minimum(value_weights, value_weights.sum() / bin_count).cumsum()
        quantiles = np.linspace(TAIL_FRACTION, 1 - TAIL_FRACTION, bin_count + 1)
        edge_indices = np.unique(cumulative_weights.searchsorted(quantiles * cumulative_weights[-1]))
        return np.asarray(distinct_values[edge_indices])

    def _build_numeric_points(self, period_days: float) -> list[AleGridPoint]:
        """Return a point per bin edge, and one for missing values if there are any.

        With a nonzero `period_days`, rows are shifted by multiples of it, so that a cycle does not appear as a trend.
        """
        edges = self._compute_bin_edges()
        if period_days:
            edges = edges[0] + np.unique(((edges - edges[0]) / period_days).round()) * period_days
        edge_ranks = np.minimum(self.sorted_values.searchsorted(edges), len(self.sorted_values) - 1)
        edge_row_indices = self.non_missing_indices[edge_ranks]

        def move_to_edge(edge_index: int, row_indices: Array) -> Array:
            """Return the index of the value that each row takes at an edge."""
            if not period_days:
                return np.full(len(row_indices), edge_row_indices[edge_index])
            wrapped_days = (self.sort_key[row_indices] - edges[0] + period_days / 2) % period_days
            return self._add_synthetic_dates(edges[edge_index] + wrapped_days - period_days / 2)

        # A row between two edges is divided between them, so that the fractions center the interpolated curve.
        grid_coordinates = np.interp(self.sorted_values, edges, np.arange(len(edges)))
        sample_weight = self.sample.sample_weight[self.non_missing_indices]
        points = []
        for edge_index, label in enumerate(self._format_edges(edges, edge_row_indices)):
            row_fraction = float(np.maximum(1 - np.abs(grid_coordinates - edge_index), 0) @ sample_weight)
            point = AleGridPoint(label, edges[edge_index], row_fraction)
            if edge_index > 0:
                bin_rows = self._find_rows_between(edges[edge_index - 1], edges[edge_index])
                row_indices = self._sample_step_rows(bin_rows, len(edges) - 1)
                point = point._replace(
                    parent_index=edge_index - 1,
                    row_indices=row_indices,
                    start_value_indices=move_to_edge(edge_index - 1, row_indices),
                    end_value_indices=move_to_edge(edge_index, row_indices),
                )
            points.append(point)

        missing_indices = np.flatnonzero(np.isnan(self.sort_key))
        if len(missing_indices):
            median_edge_index = round(float(np.median(grid_coordinates)))
            row_indices = self._sample_step_rows(missing_indices, MISSING_STEP_BUDGET_DIVISOR)
            donor_indices = self.sample.sample_systematically(self.non_missing_indices, len(row_indices))
            missing_point = AleGridPoint(
                label=None,
                position=None,
                row_fraction=self._sum_weights(missing_indices),
                parent_index=median_edge_index,
                row_indices=row_indices,
                start_value_indices=move_to_edge(median_edge_index, donor_indices),
                end_value_indices=row_indices,
            )
            points.append(missing_point)
        return points

    def _format_edges(self, edges: Float64Array, edge_row_indices: Array) -> list[str]:
        if self.feature_kind == "date":
            return _format_dates(edges)
        return [str(number).removesuffix(".0") for number in self.feature_values.gather(edge_row_indices).to_numpy()]

    def _find_rows_between(self, lower: float, upper: float) -> Array:
        """Return the rows whose value is in the closed interval, or one adjacent row if there are none."""
        start = min(int(self.sorted_values.searchsorted(lower)), len(self.sorted_values) - 1)
        stop = max(int(self.sorted_values.searchsorted(upper, "right")), start + 1)
        return self.non_missing_indices[start:stop]

    def _iter_date_grids(self) -> Iterator[AleGrid]:
        edges = self._compute_bin_edges()
        cycles = []
        if len(np.unique(self.sorted_values)) > len(edges):  # Otherwise every date is already a point of the trend.
            span_days = edges[-1] - edges[0]
            cycles = [cycle for cycle in CALENDAR_CYCLES if span_days >= MIN_CYCLE_COUNT * cycle.period_days]
        longest_period_days = cycles[0].period_days if cycles else 0
        yield AleGrid(self.feature_name, "date", self._build_numeric_points(longest_period_days))
        for cycle in cycles:
            yield AleGrid(self.feature_name, cycle.name, self._build_cycle_points(cycle))

    def _build_cycle_points(self, cycle: CalendarCycle) -> list[AleGridPoint]:
        """Return a point per observed phase, whose step starts at the previous observed phase."""
        row_phases = _compute_phases(cycle, self.sorted_values)
        observed_phases = np.unique(row_phases).tolist()
        points = []
        for point_index, phase in enumerate(observed_phases):
            phase_rows = self.non_missing_indices[row_phases == phase]
            point = AleGridPoint(cycle.labels[phase], position=None, row_fraction=self._sum_weights(phase_rows))
            if point_index > 0:
                row_indices = self._sample_step_rows(phase_rows, len(observed_phases) - 1)
                previous_phase = observed_phases[point_index - 1]
                earlier_days = _shift_to_earlier_phase(cycle, self.sort_key[row_indices], phase, previous_phase)
                point = point._replace(
                    parent_index=point_index - 1,
                    row_indices=row_indices,
                    start_value_indices=self._add_synthetic_dates(earlier_days),
                    end_value_indices=row_indices,
                )
            points.append(point)
        return points

    def _build_category_points(self) -> list[AleGridPoint]:
        """Return a point per frequent category.

        Its parent is the more frequent category whose rows are the most similar in the other features.
        """
        sample = self.sample
        _, example_row_indices, row_codes = np.unique(self.sort_key, return_index=True, return_inverse=True)
        row_fractions = np.bincount(row_codes, sample.sample_weight)
        top_codes = np.argsort(-row_fractions, kind="stable")[:MAX_CATEGORIES]
        weighted_indicators = (row_codes[:, None] == top_codes) * sample.sample_weight[:, None]
        centroids = sample.normal_scores @ weighted_indicators / row_fractions[top_codes]
        centroids[list(sample.feature_kinds).index(self.feature_name)] = 0
        points = []
        for point_index, code in enumerate(top_codes.tolist()):
            category = self.feature_values[int(example_row_indices[code])]
            label = None if category is None else format_code(category)
            point = AleGridPoint(label, position=None, row_fraction=float(row_fractions[code]))
            if point_index > 0:
                squared_distances = ((centroids[:, :point_index] - centroids[:, [point_index]]) ** 2).sum(axis=0)
                parent_index = int(squared_distances.argmin())
                parent_code = top_codes[parent_index]
                pair_rows = np.append(np.flatnonzero(row_codes == code), np.flatnonzero(row_codes == parent_code))
                row_indices = self._sample_step_rows(pair_rows, len(top_codes) - 1)
                point = point._replace(
                    parent_index=parent_index,
                    row_indices=row_indices,
                    start_value_indices=np.full(len(row_indices), example_row_indices[parent_code]),
                    end_value_indices=np.full(len(row_indices), example_row_indices[code]),
                )
            points.append(point)
        return points

    def _build_word_points(self) -> list[AleGridPoint]:
        """Return a point for each of the words most associated with the target. Its step restores the word."""
        occurrences = self.sample.find_frequent_words(self.feature_name)
        word_groups = occurrences.group_by("word", maintain_order=True).agg("row")
        rows_by_word = [np.asarray(word_rows, np.intp) for word_rows in word_groups["row"].to_list()]
        associations = [
            np.abs(self.sample.centered_targets[word_rows].sum(axis=0)).max() / len(word_rows) ** 0.5
            for word_rows in rows_by_word
        ]
        points = []
        for word_index in np.argsort(associations, kind="stable")[::-1][:MAX_WORDS].tolist():
            word = word_groups["word"][word_index]
            row_indices = self._sample_step_rows(rows_by_word[word_index], MAX_WORDS)
            texts_without_word = remove_word(word, self.feature_values.gather(row_indices))
            point = AleGridPoint(
                label=word,
                position=None,
                row_fraction=self._sum_weights(rows_by_word[word_index]),
                row_indices=row_indices,
                start_value_indices=self._add_synthetic_values(texts_without_word),
                end_value_indices=row_indices,
            )
            points.append(point)
        return points


def _to_datetimes(epoch_days: Float64Array) -> pl.Series:
    return pl.Series((epoch_days * MILLISECONDS_PER_DAY).round().astype(np.int64)).cast(pl.Datetime("ms"))


def _compute_phases(cycle: CalendarCycle, epoch_days: Float64Array) -> Array:
    """Return each date's index in `cycle.labels`."""
    components = getattr(_to_datetimes(epoch_days).dt, cycle.name)().to_numpy().astype(np.intp)
    first_component = 0 if cycle.name == "hour" else 1  # Polars counts months and weekdays from 1.
    return np.asarray(components - first_component)


def _shift_to_earlier_phase(
    cycle: CalendarCycle, epoch_days: Float64Array, phase: int, earlier_phase: int
) -> Float64Array:
    """Shift dates from `phase` back to `earlier_phase`, in multiples of `cycle.step_days`."""
    # Dithering makes the mean of the integer step counts match the fractional distance.
    dither = (np.arange(len(epoch_days)) + 0.5) / len(epoch_days)
    step_counts = np.floor((phase - earlier_phase) * cycle.steps_per_label + dither)
    shifted_days = epoch_days - step_counts * cycle.step_days
    # A month is not a multiple of a week, so a shift can miss its month by one step.
    phase_count = len(cycle.labels)
    phase_errors = _compute_phases(cycle, shifted_days) - earlier_phase
    wrapped_errors = (phase_errors + phase_count // 2) % phase_count - phase_count // 2
    return np.asarray(shifted_days - np.sign(wrapped_errors) * cycle.step_days)


def _format_dates(epoch_days: Float64Array) -> list[str]:
    needs_time = (epoch_days % 1).any() and np.diff(epoch_days).min(initial=np.inf) < 1
    return _to_datetimes(epoch_days).dt.to_string("%Y-%m-%d %H:%M:%S" if needs_time else "%Y-%m-%d").to_list()
