"""Piecewise-linear encoding (Gorishniy et al., 2022), computed as each row is read so that it needs no memory."""

from typing import NamedTuple

import numpy as np

from foldwise.engine.jit import Float32Array2D, Int32Array1D, inline
from foldwise.engine.simd.cpu import LANES
from foldwise.engine.simd.vectors import Pointer, clip, get_pointer, load, splat, store

BIN_START, BIN_SLOPE, BIN_MEAN = range(3)
MAX_BIN_VALUE = 0.5


class PiecewiseEncoding(NamedTuple):
    """Network inputs that are appended to a row's features, one for each bin of a numeric column.

    A bin's input is `clip((x - start) * slope, 0, MAX_BIN_VALUE) - mean`, for the column's value x.
    """

    column_end_indices: Int32Array1D  # For each column, the index after its last bin.
    bin_params: Float32Array2D  # [BIN_START or BIN_SLOPE or BIN_MEAN, bin], with one vector of padding per row.


def build_piecewise_encoding(bin_columns: Int32Array1D, bin_params: Float32Array2D) -> PiecewiseEncoding:
    """Build an encoding from each bin's column index, in ascending order, and the unpadded `bin_params`."""
    padded_params = np.zeros((3, len(bin_columns) + LANES), np.float32)
    padded_params[:, : len(bin_columns)] = bin_params
    return PiecewiseEncoding(np.bincount(bin_columns).cumsum().astype(np.int32), padded_params)


EMPTY_PIECEWISE_ENCODING = build_piecewise_encoding(np.empty(0, np.int32), np.empty((3, 0), np.float32))


@inline
def encode_piecewise_row(piecewise: PiecewiseEncoding, row_features: Pointer, out: Pointer) -> None:
    """Write one row's bin inputs to `out`, which needs one vector of padding after the last bin."""
    starts = get_pointer(piecewise.bin_params[BIN_START])
    slopes = get_pointer(piecewise.bin_params[BIN_SLOPE])
    means = get_pointer(piecewise.bin_params[BIN_MEAN])
    first_bin = 0
    for column, end_bin in enumerate(piecewise.column_end_indices):
        # A column's last vector extends into the bins of the next columns, which then overwrite it.
        for bin_index in range(first_bin, end_bin, LANES):
            unclipped = (splat(row_features[column]) - load(starts + bin_index)) * load(slopes + bin_index)
            store(out + bin_index, clip(unclipped, splat(0.0), splat(MAX_BIN_VALUE)) - load(means + bin_index))
        first_bin = end_bin
