"""Detection of test rows that derive from training rows, whatever the cause.

The test asks whether held-out rows are far closer to training rows with the same target than the table's own geometry
explains. A row can be too close to one training row, as a copy or a repeated measurement is, or to the line through
two of them, as a row that SMOTE interpolated is.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Self

import numpy as np
import polars as pl

from foldwise.dataset.problem import Problem
from foldwise.execution.thread_pool import fork_map
from foldwise.splitting import FoldPlan
from foldwise.splitting.group_detection.columns import TargetValues
from foldwise.splitting.group_detection.neighbors import NeighborGaps, PointCloud
from foldwise.utils.arrays import Array, BoolArray, Float64Array
from foldwise.utils.finding import Finding
from foldwise.utils.messages import Message, Param

MAX_TEST_ROWS = 400
MIN_TEST_ROWS = 30
MAX_SPLITS = 40
MAX_NEIGHBOR_COUNT = 128
MIN_NEIGHBOR_COUNT = 20
MIN_CONTINUOUS_COLUMNS = 3
MIN_AFFECTED_ROWS = 12
MIN_AFFECTED_FRACTION = 0.15

MAX_DISTANCE_RATIO = 0.7  # The distance before a gap, relative to that after it.
GAP_SIGNIFICANCE_LEVEL = 0.01
MAX_ERROR_RATIO = 0.3  # The target error of the nearest row, relative to that of the rows beyond the gap.
MIN_ERROR_REDUCTION = 0.15  # Over all test rows, relative to the error of a random training row.

MAX_COPY_FRACTION_OF_CLASS = 0.2  # More close neighbors than this are a natural cluster.
MAX_COPY_FRACTION_OF_TABLE = 0.05

LINE_NEIGHBOR_COUNT = 16  # One row of each line is among this many nearest ones.
# Limits on the distance to a line, relative to that to the nearer of its two rows. Rounding needs the larger limits.
# Each maps to the fraction of one class's rows that must be within it.
MIN_RATE_BY_LINE_OFFSET = {0.01: 0.2, 0.04: 0.25, 0.08: 0.4, 0.16: 0.5}
MIN_FINE_COLUMNS = 5  # If a table has this many, its heavily rounded columns are ignored.
MIN_ON_LINE_RATIO = 2  # Relative to the rows that miss the limit by a factor of up to 2.
MIN_RATE_RATIO = 5  # Relative to the least affected class.

_MAX_SINGLE_COLUMN_FRACTION = 0.9  # Of a squared distance.
_MIN_SQUARED_STEP_COUNT = 2  # Rounded rows that are closer than this many squared steps line up by chance.
_MAX_DISTANCE_MATRIX_SIZE = 1 << 20
_QUERY_BLOCK_ROWS = 50  # The test rows of one parallel job.
_LINE_BLOCK_ROWS = 16  # The test rows whose lines fit in the CPU cache.


@dataclass(frozen=True)
class TrainingNeighbors:
    """A sample of test rows, each with its nearest training rows in ascending order of distance."""

    test_indices: Array
    neighbor_indices: Array  # Shape (test rows, neighbors).
    squared_distances: Float64Array

    @classmethod
    def from_plan(cls, plan: FoldPlan, cloud: PointCloud) -> Self | None:
        """Sample the test rows of the first splits. Return None if there are too few test or training rows."""
        rng = np.random.default_rng(0)
        parts = []
        remaining_count = MAX_TEST_ROWS
        neighbor_count = min(MAX_NEIGHBOR_COUNT, len(_find_distinct_indices(plan.get_split(0).train)) // 2)
        for split_index in range(min(len(plan) // plan.repeat_count, MAX_SPLITS)):
            split = plan.get_split(split_index)
            training_indices = _find_distinct_indices(split.train)
            if not MIN_NEIGHBOR_COUNT <= neighbor_count <= len(training_indices) or not remaining_count:
                break
            test_indices = rng.choice(split.test, min(len(split.test), remaining_count), replace=False)
            find_neighbors = partial(_find_nearest_rows, cloud, training_indices, neighbor_count)
            parts += fork_map(
                find_neighbors, np.split(test_indices, range(_QUERY_BLOCK_ROWS, len(test_indices), _QUERY_BLOCK_ROWS))
            )
            remaining_count -= len(test_indices)
        if MAX_TEST_ROWS - remaining_count < MIN_TEST_ROWS:
            return None
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def _find_distinct_indices(row_indices: Array) -> Array:
    """Return the result of `np.unique`, which is far slower."""
    return np.flatnonzero(np.bincount(row_indices))


def _find_nearest_rows(
    cloud: PointCloud, training_indices: Array, neighbor_count: int, test_indices: Array
) -> tuple[Array, Array, Float64Array]:
    """Return the fields of `TrainingNeighbors` for `test_indices`, searching block by block."""
    block_count = 1 + len(test_indices) * len(training_indices) // _MAX_DISTANCE_MATRIX_SIZE
    index_blocks = []
    distance_blocks = []
    for block_indices in np.array_split(training_indices, block_count):
        distances = cloud.compute_squared_distances(test_indices, block_indices)
        nearest = distances.argpartition(neighbor_count - 1, axis=1)[:, :neighbor_count]
        index_blocks.append(block_indices[nearest])
        distance_blocks.append(np.take_along_axis(distances, nearest, axis=1))
    indices = np.hstack(index_blocks)
    distances = np.hstack(distance_blocks)
    order = np.lexsort((indices, distances))[:, :neighbor_count]
    return test_indices, np.take_along_axis(indices, order, axis=1), np.take_along_axis(distances, order, axis=1)


def iter_row_leakage_findings(problem: Problem) -> Iterator[Finding]:
    """Yield a serious finding if test rows are copies or interpolations of training rows."""
    plan = problem.plan
    if plan.is_temporal:  # Future rows may legitimately resemble past ones.
        return
    if plan.alternative is not None and plan.alternative.holds_out_values:
        plan = plan.alternative.plan
    cloud = PointCloud.from_columns(problem.dataset.features.numeric_values.T, problem.table.row_count)
    neighbors = TrainingNeighbors.from_plan(plan, cloud) if cloud.column_count >= MIN_CONTINUOUS_COLUMNS else None
    if neighbors is None:
        return
    y = pl.Series(problem.target.y).scatter(np.flatnonzero(~problem.target.used_mask), None)
    target = TargetValues.from_series(y, bool(problem.target.classes))
    errors = target.compute_disagreements(neighbors.test_indices[:, None], neighbors.neighbor_indices)

    if fraction := measure_interpolated_fraction(
        cloud, neighbors, errors, _assign_strata(target, neighbors.test_indices)
    ):
        yield Finding(
            "row_leakage",
            f"At least {fraction:.0%} of the sampled test rows lie on a line through two training rows "
            "with the same target, as rows that SMOTE or another interpolation created before the split do.",
            "Use the original rows only, and oversample inside a pipeline or weight the classes instead.",
        )
    elif fraction := measure_copied_fraction(
        neighbors, errors, _compute_max_copy_counts(target, neighbors.test_indices)
    ):
        yield Finding(
            "row_leakage",
            f"At least {fraction:.0%} of the sampled test rows are far closer to a training row "
            "with the same target than independent rows would be, as copies and repeated measurements are.",
            Message(t"Remove the copies, or specify the column that identifies the subject with {Param('group')}."),
        )


def measure_copied_fraction(neighbors: TrainingNeighbors, errors: Float64Array, max_copy_counts: Array) -> float:
    """Return the fraction of test rows with an unexplained close neighbor, or 0 if that does not inflate the score.

    `errors` holds the disagreement between the targets of each test row and each of its neighbors.
    """
    gaps = NeighborGaps.from_sorted_distances(neighbors.squared_distances)
    close_mask = (gaps.distance_ratios < MAX_DISTANCE_RATIO) & (gaps.p_values < GAP_SIGNIFICANCE_LEVEL)
    close_mask &= gaps.inner_counts <= max_copy_counts
    if close_mask.sum() < max(MIN_AFFECTED_ROWS, MIN_AFFECTED_FRACTION * len(close_mask)):
        return 0.0
    nearest_error = errors[close_mask, 0].mean()
    outer_error = errors[close_mask, gaps.inner_counts[close_mask]].mean()
    error_reduction = (outer_error - nearest_error) * close_mask.mean()
    is_leak = nearest_error < MAX_ERROR_RATIO * outer_error and error_reduction > MIN_ERROR_REDUCTION
    return float(close_mask.mean()) if is_leak else 0.0


def measure_interpolated_fraction(
    cloud: PointCloud, neighbors: TrainingNeighbors, errors: Float64Array, stratum_codes: Array
) -> float:
    """Return the fraction of test rows on a line through two same-target neighbors, or 0 if geometry explains it.

    In three or more dimensions, chance puts at least three times as many rows just beside such a line as on it.
    Columns that trace a curve, such as functions of a date, put the rows of all `stratum_codes` on lines, whereas
    oversampling spares the frequent targets.
    """
    cloud = cloud.drop_coarse_columns(MIN_FINE_COLUMNS)
    stratum_sizes = np.bincount(stratum_codes)
    tested_mask = stratum_sizes >= MIN_AFFECTED_ROWS
    if tested_mask.sum() < 2:
        return 0.0
    any_offsets, line_offsets = _find_min_line_offsets(cloud, neighbors, has_same_target=errors < MAX_ERROR_RATIO)

    def count_by_stratum(row_mask: BoolArray) -> Array:
        return np.asarray(np.bincount(stratum_codes, row_mask)[tested_mask])

    # In few dimensions, a row is near some line by chance, so each further column allows a larger limit.
    for max_offset, min_rate in islice(MIN_RATE_BY_LINE_OFFSET.items(), cloud.column_count - 2):
        on_line_counts = count_by_stratum(line_offsets < max_offset)
        beside_line_counts = count_by_stratum(line_offsets < 2 * max_offset) - on_line_counts
        background_rate = (count_by_stratum(any_offsets < max_offset) / stratum_sizes[tested_mask]).min()
        required_rate = max(min_rate, MIN_RATE_RATIO * background_rate)
        is_affected = on_line_counts >= np.maximum(MIN_AFFECTED_ROWS, required_rate * stratum_sizes[tested_mask])
        if (is_affected & (on_line_counts > MIN_ON_LINE_RATIO * beside_line_counts)).any():
            return float(np.mean(line_offsets < max_offset))
    return 0.0


def _find_min_line_offsets(cloud: PointCloud, neighbors: TrainingNeighbors, has_same_target: BoolArray) -> Float64Array:
    """Return each test row's relative distance to the nearest line through any, and through same-target, neighbors."""

    def find_min_squared_offsets(start: int) -> Float64Array:
        block = slice(start, start + _LINE_BLOCK_ROWS)
        offsets = cloud.coordinates[neighbors.neighbor_indices[block]]
        offsets -= cloud.coordinates[neighbors.test_indices[block], None]
        squared_offsets = _compute_squared_line_offsets(offsets, cloud.squared_resolution)
        any_line_minima = squared_offsets.min(axis=(1, 2))
        target_penalties = np.where(has_same_target[block], 0, np.inf)
        squared_offsets += target_penalties[:, None, :]
        min_by_neighbor = squared_offsets.min(axis=2) + target_penalties[:, :LINE_NEIGHBOR_COUNT]
        return np.stack([any_line_minima, min_by_neighbor.min(axis=1)])

    return np.sqrt(np.hstack(fork_map(find_min_squared_offsets, range(0, len(has_same_target), _LINE_BLOCK_ROWS))))


def _compute_squared_line_offsets(offsets: Float64Array, squared_resolution: float) -> Float64Array:
    """Return the squared relative distance of each test row to the line through each pair of its neighbors.

    `offsets` holds the neighbors' coordinates relative to the test row, with shape (test rows, neighbors, columns).
    """
    squared_norms = np.einsum("tnc,tnc->tn", offsets, offsets)
    left_norms = squared_norms[:, :LINE_NEIGHBOR_COUNT, None]
    right_norms = squared_norms[:, None, :]
    products = offsets[:, :LINE_NEIGHBOR_COUNT] @ offsets.transpose(0, 2, 1)
    squared_lengths = left_norms + right_norms - 2 * products
    nearer_norms = np.minimum(left_norms, right_norms)
    # In a factorial design, rows line up along single columns. Interpolation changes many columns at once.
    is_oblique = np.count_nonzero(offsets, axis=2) >= MIN_CONTINUOUS_COLUMNS
    is_oblique &= np.abs(offsets).max(axis=2) ** 2 < _MAX_SINGLE_COLUMN_FRACTION * squared_norms
    is_oblique &= squared_norms > _MIN_SQUARED_STEP_COUNT * squared_resolution
    # Two rows that are close to each other, relative to the test row, define no direction.
    is_line = is_oblique[:, :LINE_NEIGHBOR_COUNT, None] & is_oblique[:, None, :] & (4 * squared_lengths > nearer_norms)
    squared_areas = np.maximum(left_norms * right_norms - products**2, 0)
    return np.where(is_line, squared_areas / np.maximum(squared_lengths * nearer_norms, 1), np.inf)


def _compute_max_copy_counts(target: TargetValues, row_indices: Array) -> Array:
    """Return the largest number of close neighbors of each row that does not amount to a natural cluster."""
    max_counts = np.full(len(row_indices), MAX_COPY_FRACTION_OF_TABLE * target.known_mask.sum())
    if not target.is_classification:
        return max_counts
    class_sizes = np.bincount(target.values)[target.values[row_indices]]
    return np.asarray(np.minimum(max_counts, MAX_COPY_FRACTION_OF_CLASS * class_sizes))


def _assign_strata(target: TargetValues, row_indices: Array) -> Array:
    """Return each row's class, or the quintile of its target."""
    values = target.values[row_indices]
    return values if target.is_classification else np.quantile(values, [0.2, 0.4, 0.6, 0.8]).searchsorted(values)
