"""Connected components of rows that are linked by shared keys."""

from collections.abc import Sequence

import numpy as np
import scipy

from foldwise.utils.arrays import Array, Int32Array


def label_components(left_indices: Array, right_indices: Array, row_count: int) -> Int32Array:
    """Return the connected component of each row in the graph with these edges."""
    edges = np.ones(len(left_indices), bool)
    graph = scipy.sparse.coo_array((edges, (left_indices, right_indices)), shape=(row_count, row_count))
    return np.asarray(scipy.sparse.csgraph.connected_components(graph, directed=False)[1], np.int32)


def find_representatives(codes: Array) -> Array:
    """Return, for each row, the index of one row that stands for all rows with its code."""
    representative_by_code = np.empty(codes.max() + 1, np.intp)
    representative_by_code[codes] = np.arange(len(codes))
    return representative_by_code[codes]


def merge_groupings(groupings: Sequence[Int32Array]) -> Int32Array:
    """Return the finest grouping that splits no group of `groupings`, each of which has one code per row."""
    if len(groupings) == 1:
        return groupings[0]
    row_count = len(groupings[0])
    representatives = np.concatenate([find_representatives(codes) for codes in groupings])
    return label_components(np.tile(np.arange(row_count), len(groupings)), representatives, row_count)
