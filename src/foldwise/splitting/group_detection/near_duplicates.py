"""Detection of rows that are copies up to a float32 round trip, rounding or jitter.

A row's near copies are the neighbors before a wide gap in its sorted distances. Distances are computed only within
cells of nearby rows, so the cost is linear in the row count.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from foldwise.io import Table
from foldwise.splitting.group_detection.columns import (
    TargetValues,
    is_nearly_unique_label,
    select_evenly,
    to_float_array,
)
from foldwise.splitting.group_detection.components import label_components
from foldwise.splitting.group_detection.duplicates import MAX_TARGET_DISAGREEMENT_RATIO, MIN_DUPLICATE_ROWS
from foldwise.splitting.group_detection.neighbors import (
    DIMENSION_NEIGHBOR_COUNT,
    MIN_CONTINUOUS_VALUE_COUNT,
    NeighborGaps,
    PointCloud,
)
from foldwise.splitting.hashing import HashArray, hash_splitmix64, hash_table_rows, hash_with_salts
from foldwise.utils.arrays import Array, Int32Array

MAX_COMPARED_COLUMNS = 48
MIN_CONTINUOUS_COLUMNS = 2
MAX_DISTANCE_RATIO = 1 / 3  # The distance to a near copy, relative to that to the nearest other row.
MAX_SIGNIFICANT_DISTANCE_RATIO = 0.45  # The same limit for a gap that is significant on its own.
# Natural clusters also have gaps, so a large set of near copies must be much tighter than a small one.
MAX_SMALL_SET_ROWS = 20
MAX_LARGE_SET_DISTANCE_RATIO = 0.15
MAX_SET_FRACTION_OF_CLASS = 0.4  # A tight cluster that holds more of its class is what defines the class.
MIN_SET_COUNT = 3  # One or two tight clusters are placeholders, such as a sensor's code for no reading.
MIN_DISTINCT_ROWS = 30  # A table that reduces to fewer sets consists of natural clusters.
# Near copies are present if at least this fraction of rows have a significant gap, which is 20 times the chance rate.
GAP_SIGNIFICANCE_LEVEL = 0.001
MIN_SIGNIFICANT_FRACTION = 0.02

MAX_CELL_ROWS = 512
PROBED_CELL_COUNT = 4
PARTITION_COUNT = 3  # A pair that one partition into cells separates is found by another.


def find_near_duplicate_rows(
    table: Table, column_names: Sequence[str], target: TargetValues | None
) -> Int32Array | None:
    """Return a code per row that is shared by its near copies, or None if the table has no near copies."""
    columns = map(table.get_column, select_evenly(column_names, MAX_COMPARED_COLUMNS))
    compared_columns = [column for column in columns if not is_nearly_unique_label(column)]
    numeric_columns = (to_float_array(column) for column in compared_columns if column.dtype.is_numeric())
    cloud = PointCloud.from_columns(numeric_columns, table.row_count)
    if cloud.column_count < MIN_CONTINUOUS_COLUMNS:
        return None
    # Equal rows count as one point, because `find_duplicate_rows` judges whether they match by chance.
    point_hashes = hash_table_rows(
        (column for column in compared_columns if column.dtype.is_numeric()), table.row_count
    )
    point_indices, point_codes = _find_distinct_points(point_hashes)
    if len(point_indices) < MIN_DISTINCT_ROWS:
        return None

    # The points are in hash order, so the first are a random sample. It shows the sets that exceed a cell.
    sample_indices = point_indices[:MAX_CELL_ROWS]
    probed_cells = [sample_indices]
    if len(point_indices) > MAX_CELL_ROWS:
        probed_cells += _iter_cells(cloud, point_indices, salt=0, max_cell_count=PROBED_CELL_COUNT)
    discrete_columns = [column for column in compared_columns if column.n_unique() < MIN_CONTINUOUS_VALUE_COUNT]
    if not any(_has_near_copies(cloud, cell_indices, discrete_columns) for cell_indices in probed_cells):
        return None

    links = [_link_rows_to_sample(cloud, sample_indices, point_indices)]
    if len(point_indices) > MAX_CELL_ROWS:
        for salt in range(PARTITION_COUNT):
            links += [_link_cell_rows(cloud, cell) for cell in _iter_cells(cloud, point_indices, salt)]
    left_indices, right_indices = np.concatenate(links, axis=1)
    set_codes = label_components(left_indices, right_indices, table.row_count)[point_indices[point_codes]]
    has_near_copy = np.bincount(set_codes[point_indices])[set_codes] > 1
    return _confirm_sets(set_codes, has_near_copy, discrete_columns, target)


def _find_distinct_points(point_hashes: HashArray) -> tuple[Array, Array]:
    """Return the index of one row per distinct hash, in hash order, and each row's index into that array."""
    unique_hashes, point_codes = np.unique(point_hashes, return_inverse=True)
    point_indices = np.empty(len(unique_hashes), np.intp)
    point_indices[point_codes] = np.arange(len(point_codes))
    return point_indices, point_codes


def _iter_cells(cloud: PointCloud, row_indices: Array, salt: int, max_cell_count: int | None = None) -> Iterator[Array]:
    """Yield the leaves of a random projection tree (Dasgupta and Freund, 2008), or `max_cell_count` distant ones."""
    if len(row_indices) <= MAX_CELL_ROWS:
        yield row_indices
        return
    hashes = hash_with_salts(np.arange(cloud.column_count, dtype=np.uint64), salt, len(row_indices))
    direction = (hashes >> 56).astype(np.float64) - 128
    projections = cloud.coordinates[row_indices] @ direction
    median = np.partition(projections, len(projections) // 2)[len(projections) // 2]
    lower_mask = projections < median
    if not lower_mask.any():  # Most rows have the same coordinates.
        lower_mask = np.arange(len(row_indices)) < len(row_indices) // 2
    halves = [row_indices[lower_mask], row_indices[~lower_mask]]
    if max_cell_count == 1:
        yield from _iter_cells(cloud, halves[int(hashes[0] & 1)], salt, 1)
        return
    for half in halves:
        yield from _iter_cells(cloud, half, salt, max_cell_count and max_cell_count // 2)


def _find_copy_radii(cloud: PointCloud, cell_indices: Array) -> tuple[Array, Array, Array]:
    """Return a cell's squared distances, and each row's squared radius of near copies (or 0) and its p-value."""
    distances = cloud.compute_squared_distances(cell_indices, cell_indices)
    if len(cell_indices) < MIN_DISTINCT_ROWS:
        return distances, np.zeros(len(cell_indices)), np.ones(len(cell_indices))
    neighbor_count = len(cell_indices) // 2 + DIMENSION_NEIGHBOR_COUNT
    sorted_distances = np.sort(distances, axis=1)[:, 1 : neighbor_count + 1]
    gaps = NeighborGaps.from_sorted_distances(sorted_distances)
    max_ratios = np.where(gaps.p_values < GAP_SIGNIFICANCE_LEVEL, MAX_SIGNIFICANT_DISTANCE_RATIO, MAX_DISTANCE_RATIO)
    max_ratios[gaps.inner_counts >= MAX_SMALL_SET_ROWS] = MAX_LARGE_SET_DISTANCE_RATIO
    has_copies = gaps.distance_ratios < max_ratios
    radii = sorted_distances[np.arange(len(cell_indices)), gaps.inner_counts - 1]
    return distances, np.where(has_copies, radii, 0), np.where(has_copies, gaps.p_values, 1)


def _has_near_copies(cloud: PointCloud, cell_indices: Array, discrete_columns: Sequence[pl.Series]) -> bool:
    distances, radii, p_values = _find_copy_radii(cloud, cell_indices)
    candidate_indices = np.flatnonzero(p_values < GAP_SIGNIFICANCE_LEVEL)
    if len(candidate_indices) < MIN_DUPLICATE_ROWS:
        return False
    keys = hash_table_rows((column.gather(cell_indices) for column in discrete_columns), len(cell_indices))
    is_copy = (distances <= np.minimum(radii, radii[:, None])) & (keys == keys[:, None])
    significant_count = np.count_nonzero(is_copy[candidate_indices].sum(axis=1) > 1)  # Each row matches itself.
    return bool(significant_count >= max(MIN_DUPLICATE_ROWS, MIN_SIGNIFICANT_FRACTION * len(cell_indices)))


def _find_mutual_copies(distances: Array, radii: Array) -> Array:
    """Return, for each row of a cell, the first row that has it as a near copy and is one of its own, or itself."""
    is_mutual = distances <= np.minimum(radii, radii[:, None])
    np.fill_diagonal(is_mutual, True)
    return np.asarray(is_mutual.argmax(axis=1))


def _link_cell_rows(cloud: PointCloud, cell_indices: Array) -> Array:
    """Return the pairs of near copies in a cell, with shape (2, pairs)."""
    distances, radii, _ = _find_copy_radii(cloud, cell_indices)
    return np.stack([cell_indices, cell_indices[_find_mutual_copies(distances, radii)]])


def _link_rows_to_sample(cloud: PointCloud, sample_indices: Array, point_indices: Array) -> Array:
    """Return pairs that link each of `point_indices` to the set of near copies in the sample that it lies in."""
    distances, radii, _ = _find_copy_radii(cloud, sample_indices)
    first_copies = _find_mutual_copies(distances, radii)
    if len(sample_indices) == len(point_indices):
        return np.stack([sample_indices, sample_indices[first_copies]])
    # A sample is sparser than the table, so only a set that is both tight and well represented in it is trusted.
    center_mask = np.bincount(first_copies, minlength=len(radii)) >= MIN_DUPLICATE_ROWS
    outer_distances = np.where(distances > radii[:, None], distances, np.inf).min(axis=1)
    center_mask &= radii < MAX_LARGE_SET_DISTANCE_RATIO**2 * outer_distances
    center_indices = sample_indices[center_mask]
    links = [np.empty((2, 0), np.intp)]
    for start in range(0, len(point_indices), 8 * MAX_CELL_ROWS):
        block_indices = point_indices[start : start + 8 * MAX_CELL_ROWS]
        # Twice the radius covers the members that the sample lacks.
        is_member = cloud.compute_squared_distances(center_indices, block_indices) <= 4 * radii[center_mask, None]
        centers, members = np.nonzero(is_member)
        links.append(np.stack([center_indices[centers], block_indices[members]]))
    return np.concatenate(links, axis=1)


def _confirm_sets(
    set_codes: Int32Array, has_near_copy: Array, discrete_columns: Sequence[pl.Series], target: TargetValues | None
) -> Int32Array | None:
    """Keep the rows that also match in the discrete columns, and return None unless they share their targets."""
    row_count = len(set_codes)
    row_indices = np.flatnonzero(has_near_copy)
    discrete_hashes = hash_table_rows((column.gather(row_indices) for column in discrete_columns), len(row_indices))
    keys = hash_splitmix64(set_codes[row_indices]) + discrete_hashes
    codes = np.arange(row_count)
    codes[row_indices] = row_count + np.unique(keys, return_inverse=True)[1]
    set_sizes = np.bincount(codes)[codes]
    if target is not None and target.is_classification:
        is_cluster = set_sizes > MAX_SET_FRACTION_OF_CLASS * np.bincount(target.values)[target.values]
        codes = np.where(is_cluster & (set_sizes > 2), np.arange(row_count), codes)

    set_sizes = np.bincount(codes)
    has_enough_copies = set_sizes[set_sizes > 1].sum() >= max(MIN_DUPLICATE_ROWS, MIN_SIGNIFICANT_FRACTION * row_count)
    has_enough_sets = np.count_nonzero(set_sizes > 1) >= MIN_SET_COUNT
    if not (has_enough_copies and has_enough_sets) or np.count_nonzero(set_sizes) < MIN_DISTINCT_ROWS:
        return None
    if target is not None and target.compute_set_disagreement(codes) > MAX_TARGET_DISAGREEMENT_RATIO:
        return None
    return np.unique(codes, return_inverse=True)[1].astype(np.int32)
