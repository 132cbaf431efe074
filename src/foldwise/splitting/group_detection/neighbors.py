"""Distances between rows, and the gaps in them that separate a row's near copies from its ordinary neighbors.

Coordinates are integers stored as float64. Their products and sums are exact, so distances do not depend on the CPU,
the BLAS library or the row order.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np

from foldwise.execution.thread_limits import limit_blas_threads
from foldwise.utils.arrays import Array, Float64Array

MIN_CONTINUOUS_VALUE_COUNT = 16  # A column with fewer distinct values matches too often by chance.
MAX_COORDINATE_COUNT = 32
DIMENSION_NEIGHBOR_COUNT = 8  # The neighbors beyond a gap from which the local dimension is estimated.

_STEPS_PER_DEVIATION = 2**12
_MAX_FINE_STEP = _STEPS_PER_DEVIATION / 6
_MAX_COORDINATE = 2**22  # Keeps a squared distance below 2**53.


@dataclass(frozen=True)
class PointCloud:
    """The rows of a table as points in the space of its continuous columns."""

    coordinates: Float64Array  # Shape (rows, columns).
    steps: Float64Array  # The typical difference between adjacent distinct values of each column.

    @classmethod
    def from_columns(cls, columns: Iterable[Array], row_count: int) -> Self:
        """Scale the first continuous ones of `columns` by their mean absolute deviation. NaN becomes the median."""
        scaled_columns = list(islice(filter(None, map(_scale_column, columns)), MAX_COORDINATE_COUNT))
        coordinates = np.empty((len(scaled_columns), row_count), np.float32)
        for column_index, (values, _) in enumerate(scaled_columns):
            coordinates[column_index] = values
        return cls(coordinates.T.astype(np.float64, order="C"), np.array([step for _, step in scaled_columns]))

    @property
    def column_count(self) -> int:
        """The number of continuous columns."""
        return int(self.coordinates.shape[1])

    @property
    def squared_resolution(self) -> float:
        """The squared distance that rounding alone could hide."""
        return float(self.steps @ self.steps)

    def drop_coarse_columns(self, min_column_count: int) -> Self:
        """Return the cloud without its heavily rounded columns, unless fewer than `min_column_count` would remain."""
        is_fine = self.steps <= _MAX_FINE_STEP
        if is_fine.all() or is_fine.sum() < min_column_count:
            return self
        return type(self)(self.coordinates[:, is_fine], self.steps[is_fine])

    def compute_squared_distances(self, query_indices: Array, reference_indices: Array) -> Float64Array:
        """Return the squared distances, with shape (queries, references). None is below `squared_resolution`."""
        queries = self.coordinates[query_indices]
        references = self.coordinates[reference_indices]
        with limit_blas_threads():  # Waking its threads takes longer than this product, and they then spin.
            distances: Float64Array = (-2 * queries) @ references.T
        distances += np.einsum("rc,rc->r", references, references)
        distances += np.einsum("rc,rc->r", queries, queries)[:, None] + self.squared_resolution
        return distances


def _scale_column(values: Array) -> tuple[Array, float] | None:
    """Return integer coordinates and the typical step between distinct values, or None for a discrete column."""
    is_finite = np.isfinite(values)
    sorted_values = np.sort(values[is_finite]).astype(np.float64, copy=False)
    steps = np.diff(sorted_values)
    steps = steps[steps > 0]
    if len(steps) + 1 < MIN_CONTINUOUS_VALUE_COUNT:
        return None
    median = sorted_values[len(sorted_values) // 2]
    # Rounding to float32 precision discards the last bits, which depend on the order of summation.
    mantissa, exponent = np.frexp(np.abs(sorted_values - median).mean())
    unit = np.ldexp(np.float64(np.float32(mantissa)), exponent) / _STEPS_PER_DEVIATION
    if not 0 < unit < np.inf:
        return None
    coordinates = np.where(is_finite, np.rint((values - median) / unit), 0).clip(-_MAX_COORDINATE, _MAX_COORDINATE)
    return coordinates.astype(np.float32), float(np.clip(np.ceil(np.median(steps) / unit), 1, _MAX_COORDINATE))


@dataclass(frozen=True)
class NeighborGaps:
    """The widest relative gap in each row's sorted neighbor distances."""

    inner_counts: Array  # The number of neighbors before the gap.
    distance_ratios: Float64Array  # The last distance before the gap, divided by the first after it.
    p_values: Float64Array  # The probability of such a gap among independent rows.

    @classmethod
    def from_sorted_distances(cls, squared_distances: Float64Array) -> Self:
        """Find the gaps in an array of shape (rows, neighbors), with over `DIMENSION_NEIGHBOR_COUNT` + 1 neighbors.

        For independent rows in m dimensions, j times the log ratio of the (j + 1)-th distance to the j-th is
        exponential with rate m (Levina and Bickel, 2004). Dividing by the same terms beyond the gap eliminates m.
        """
        searched = squared_distances[:, :-DIMENSION_NEIGHBOR_COUNT]
        squared_ratios = searched[:, :-1] / searched[:, 1:]
        inner_counts = squared_ratios.argmin(axis=1) + 1
        distance_ratios = np.sqrt(squared_ratios.min(axis=1))
        outer_ranks = inner_counts[:, None] + np.arange(DIMENSION_NEIGHBOR_COUNT + 1)
        outer_distances = np.take_along_axis(squared_distances, outer_ranks, axis=1)
        outer_spacings = (outer_ranks[:, 1:] * np.diff(np.log(outer_distances), axis=1)).sum(axis=1) / 2
        gap_spacings = -inner_counts * np.log(distance_ratios)
        p_values = (1 + gap_spacings / np.maximum(outer_spacings, 1e-9)) ** -DIMENSION_NEIGHBOR_COUNT
        return cls(inner_counts, distance_ratios, p_values)
