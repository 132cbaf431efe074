"""The columns that trees split on: the numeric features, followed by one number for each categorical feature."""

from collections.abc import Sequence

import numpy as np

from foldwise.preprocessing.boosting import MAX_BINS, compute_bin_edges
from foldwise.preprocessing.encoding_statistics import MIN_DIVISOR, fit_target_encoding
from foldwise.preprocessing.features import RESERVED_CODE_COUNT, Features
from foldwise.utils.arrays import Float64Array, Int32Array

# Relative to a column's scale. Closer values differ only by rounding error, as the sines of equal phases do.
MIN_RELATIVE_GAP = 1e-6
# Every split scans all bins of all columns. A table that is both wide and short therefore gets fewer bins: as many as
# the budget allows, or as its rows fill.
HISTOGRAM_BIN_BUDGET = 1 << 15
ROWS_PER_BIN = 16
MIN_BINS = 16


def compute_encoding_offsets(category_counts: Sequence[int]) -> Int32Array:
    """Return the offset of each categorical feature in an array that has an entry for every code of every feature."""
    code_counts = [category_count + RESERVED_CODE_COUNT for category_count in category_counts]
    return np.cumsum([0, *code_counts])[:-1].astype(np.int32)


def has_encoding_for_each_code(
    encoding_offsets: Int32Array, encodings: Float64Array, category_counts: Sequence[int]
) -> bool:
    """Return whether stored offsets and encodings match features with `category_counts` categories."""
    code_count = sum(category_counts) + RESERVED_CODE_COUNT * len(category_counts)
    return np.array_equal(encoding_offsets, compute_encoding_offsets(category_counts)) and len(encodings) == code_count


def fit_category_encodings(
    features: Features,
    row_indices: Int32Array,
    target_matrix: Float64Array,
    sample_weight: Float64Array,
    min_rows_per_category: int = 0,
) -> Float64Array:
    """Return the concatenated encodings of all categorical features: the shrunken mean of the first target column.

    A feature with fewer than `min_rows_per_category` rows for each category, on average, is instead encoded by the
    rank of each category's frequency, which reveals no row's target.
    """
    encodings = [np.empty(0)]
    for feature_index, category_count in enumerate(features.category_counts):
        codes = features.category_codes[row_indices, feature_index]
        code_count = category_count + RESERVED_CODE_COUNT
        frequencies = np.bincount(codes, minlength=code_count)
        if len(codes) >= min_rows_per_category * np.count_nonzero(frequencies):
            encodings.append(fit_target_encoding(codes, code_count, target_matrix[:, :1], sample_weight)[:, 0])
        else:
            ranks = frequencies.argsort(kind="stable").argsort()
            encodings.append(np.where(frequencies, ranks, -1.0))
    return np.concatenate(encodings)


def build_tree_columns(
    features: Features, row_indices: Int32Array, encoding_offsets: Int32Array, encodings: Float64Array
) -> Float64Array:
    """Return the values that the trees split on, with shape (columns, rows)."""
    numeric_feature_count = features.numeric_values.shape[1]
    columns = np.empty((numeric_feature_count + len(encoding_offsets), len(row_indices)))
    columns[:numeric_feature_count] = features.numeric_values.take(row_indices, axis=0).T
    encoding_indices = features.category_codes.take(row_indices, axis=0) + encoding_offsets
    columns[numeric_feature_count:] = encodings.take(encoding_indices).T
    return columns


def compute_binnings(columns: Float64Array, inverse_scales: Float64Array) -> list[tuple[Float64Array, bool]]:
    """Return the result of `compute_bin_edges` for each column.

    `inverse_scales` holds 1 / scale for each numeric feature, or 0 to give the feature a single bin.
    """
    categorical_count = len(columns) - len(inverse_scales)
    column_inverse_scales = np.append(np.maximum(inverse_scales, MIN_DIVISOR), np.ones(categorical_count))
    column_count, row_count = columns.shape
    max_bins = min(MAX_BINS, max(MIN_BINS, HISTOGRAM_BIN_BUDGET // max(1, column_count), row_count // ROWS_PER_BIN))
    min_gaps = MIN_RELATIVE_GAP / column_inverse_scales
    return [compute_bin_edges(column, min_gap, max_bins) for column, min_gap in zip(columns, min_gaps, strict=True)]
