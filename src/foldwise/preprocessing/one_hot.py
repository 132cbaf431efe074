"""One-hot encoding of all categorical features through a single lookup table."""

import numpy as np

from foldwise.preprocessing.features import MAX_ONE_HOT_CATEGORIES
from foldwise.utils.arrays import Array, Float32Array, Int32Array


def select_most_frequent_codes(frequencies: Array) -> Array:
    """Return the sorted indices of the `MAX_ONE_HOT_CATEGORIES` largest `frequencies`. Ties go to the lower index."""
    return np.sort(np.argsort(-frequencies, kind="stable")[:MAX_ONE_HOT_CATEGORIES])


class OneHotIndex:
    """Map category codes to indicator columns.

    `one_hot_categories` holds the sorted `(feature index, code)` of each indicator, and `output_offset` is the column
    of the first indicator. A position is 1 plus an indicator's index within its feature, or 0 for a code without one.
    """

    def __init__(self, one_hot_categories: Int32Array, output_offset: int) -> None:
        feature_indices, codes = one_hot_categories.T
        self.feature_indices, first_indicator_indices, self.indicator_counts = np.unique(
            feature_indices, return_index=True, return_counts=True
        )
        self.output_offsets = output_offset + first_indicator_indices
        # Higher codes are clipped to these, which have no indicator.
        self.overflow_codes = np.maximum.reduceat(codes, first_indicator_indices) + 1
        table_sizes = self.overflow_codes + 1
        self.table_offsets = np.cumsum(table_sizes) - table_sizes
        positions = 1 + np.arange(len(codes)) - first_indicator_indices.repeat(self.indicator_counts)
        self.position_table = np.zeros(table_sizes.sum(), np.uint16)
        self.position_table[self.table_offsets.repeat(self.indicator_counts) + codes] = positions

    def find_positions(self, codes: Int32Array) -> Array:
        """Return the position of each code, with shape (rows, features that have indicators)."""
        clipped_codes = np.minimum(codes.take(self.feature_indices, axis=1), self.overflow_codes)
        return np.asarray(self.position_table.take(clipped_codes + self.table_offsets))

    def write_indicators(self, positions: Array, out: Float32Array) -> None:
        """Set the indicator at each position to 1. Position 0 writes a 0 to its feature's first indicator."""
        has_indicator = positions > 0
        row_offsets = np.arange(0, out.size, out.shape[1])[:, None]
        out.put(row_offsets + self.output_offsets + (positions - has_indicator), has_indicator)
