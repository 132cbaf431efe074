"""Kernels that center and scale numeric features. They compute in float64, so that a small variance is not lost."""

import math
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, cast

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from foldwise.engine.jit import (
    Float32Array2D,
    Float64Array1D,
    Float64Array2D,
    Int32Array1D,
    ReadOnlyFloat64Array1D,
    kernel,
)
from foldwise.engine.simd.cpu import CACHE_LINE_BYTES, FLOAT32_BYTES, FLOAT64_BYTES, INT32_BYTES, LANES
from foldwise.engine.simd.gemm import MatrixView
from foldwise.engine.simd.intrinsics import (
    I32,
    I64,
    RuntimeInt,
    call_llvm_intrinsic,
    emit_loop,
    get_builder,
    make_subroutine,
    to_llvm_value,
)
from foldwise.engine.simd.vectors import (
    FLOAT32_VECTOR,
    FLOAT64_VECTOR,
    INT32_VECTOR,
    Vector,
    broadcast_int32,
    clip,
    get_pointer,
    load,
    prefetch,
    select_if_equal,
    splat,
    sqrt,
    store,
    to_pointer,
)

NumericMatrix = Annotated[
    NDArray[Any], types.Array(types.float32, 2, "C", readonly=True), types.Array(types.float64, 2, "C", readonly=True)
]

# Rows of the output of `accumulate_column_moments`.
COLUMN_SHIFT, COLUMN_WEIGHT_SUM, COLUMN_SUM, COLUMN_SQUARED_SUM, COLUMN_MISSING_COUNT = range(5)
MAX_ABS_VALUE = 1e150  # Sums of squares of larger values overflow float64.
MAX_ABS_Z_SCORE = 1e6  # Keeps an outlier in new data from overflowing float32.
SOFT_CLIP_BOUND = 3
TILE_ROW_COUNT = 32
FLOAT32_DTYPE = np.dtype(np.float32)


@kernel
def accumulate_column_moments(
    X: NumericMatrix, row_indices: Int32Array1D, sample_weight: Float64Array1D, sums: Float64Array2D
) -> None:
    """Add the weighted moments of `X[row_indices]` to `sums[statistic, column]`, skipping NaN.

    Each column is shifted by its first non-missing value, which is written to `sums[COLUMN_SHIFT]`. The sums of a
    constant column are therefore exactly zero.
    """
    shifts = sums[COLUMN_SHIFT]
    weight_sums = sums[COLUMN_WEIGHT_SUM]
    value_sums = sums[COLUMN_SUM]
    squared_sums = sums[COLUMN_SQUARED_SUM]
    missing_counts = sums[COLUMN_MISSING_COUNT]
    for column in range(X.shape[1]):
        for row in row_indices:
            if not np.isnan(X[row, column]):
                shifts[column] = X[row, column]
                break
    for index in range(len(row_indices)):
        row_values = X[row_indices[index]]
        weight = sample_weight[index]
        for column in range(len(row_values)):
            is_missing = np.isnan(row_values[column])
            shifted_value = 0.0 if is_missing else row_values[column] - shifts[column]
            weight_sums[column] += 0.0 if is_missing else weight
            missing_counts[column] += 1.0 if is_missing else 0.0
            value_sums[column] += weight * shifted_value
            squared_sums[column] += weight * shifted_value * shifted_value


class ColumnBlock(NamedTuple):
    """Up to `LANES` adjacent columns. The addresses are those of the block's first column."""

    values_address: int
    row_stride_bytes: int
    centers_address: int
    factors_address: int
    column_count: int


def _load_masked(address: int, element_count: int, element_type: Any) -> Any:
    """Load up to `LANES` elements, and fill the other lanes with zeros.

    No memory beyond `element_count` is read, because the array may be the user's and have no padding.
    """
    builder = get_builder()
    vector_type = ir.VectorType(element_type, LANES)
    lane_mask = builder.icmp_signed("<", INT32_VECTOR(list(range(LANES))), broadcast_int32(element_count))
    source = builder.inttoptr(to_llvm_value(address), vector_type.as_pointer())
    alignment = I32(1)
    zeros = vector_type(None)
    name = f"llvm.masked.load.v{LANES}{element_type.intrinsic_name}.p0"
    return call_llvm_intrinsic(name, vector_type, source, alignment, lane_mask, zeros)


def _load_int32(address: int) -> int:
    builder = get_builder()
    pointer = builder.inttoptr(to_llvm_value(address), I32.as_pointer())
    return cast(int, RuntimeInt(builder.sext(builder.load(pointer), I64)))


def _make_scale_routine(element_type: Any, max_abs_value: float) -> Callable[[ColumnBlock, int, int, MatrixView], None]:
    """Return the subroutine that scales a block of columns whose values have the LLVM type `element_type`."""
    is_float64 = element_type == FLOAT64_VECTOR.element
    block_bytes = LANES * (FLOAT64_BYTES if is_float64 else FLOAT32_BYTES)

    def scale_block(block: ColumnBlock, row_indices_address: int, row_count: int, out: MatrixView) -> None:
        builder = get_builder()
        centers = _load_masked(block.centers_address, block.column_count, FLOAT64_VECTOR.element)
        factors = _load_masked(block.factors_address, block.column_count, FLOAT64_VECTOR.element)
        with emit_loop(row_count) as output_row:
            input_row = _load_int32(row_indices_address + INT32_BYTES * output_row)
            address = block.values_address + input_row * block.row_stride_bytes
            raw_values = _load_masked(address, block.column_count, element_type)
            # Row indices are mostly ascending, so this is probably a row of the next tile.
            for byte_offset in range(0, block_bytes, CACHE_LINE_BYTES):
                prefetch(to_pointer(address + TILE_ROW_COUNT * block.row_stride_bytes + byte_offset))

            float64_values = raw_values if is_float64 else builder.fpext(raw_values, FLOAT64_VECTOR)
            float64_z_scores = builder.fmul(builder.fsub(float64_values, centers), factors)
            z_scores = Vector(builder.fptrunc(float64_z_scores, FLOAT32_VECTOR))
            clipped = clip(z_scores, splat(-MAX_ABS_Z_SCORE), splat(MAX_ABS_Z_SCORE))
            imputed = select_if_equal(z_scores, z_scores, clipped, splat(0.0))  # Only NaN differs from itself.

            abs_name = f"llvm.fabs.v{LANES}{element_type.intrinsic_name}"
            magnitudes = call_llvm_intrinsic(abs_name, raw_values.type, raw_values)
            is_too_large = builder.fcmp_ordered(">", magnitudes, raw_values.type([max_abs_value] * LANES))
            result = Vector(builder.select(is_too_large, splat(math.nan).llvm_value, imputed.llvm_value))
            store(out.pointer + output_row * out.row_stride, result)

    # As a separate function, the loop has enough registers to hold all of its constants.
    return make_subroutine(scale_block, f"scale_block_{element_type.intrinsic_name}")


_scale_float32_block = _make_scale_routine(ir.FloatType(), float(np.finfo(np.float32).max))
_scale_float64_block = _make_scale_routine(ir.DoubleType(), MAX_ABS_VALUE)


@kernel
def scale_rows(
    X: NumericMatrix,
    row_indices: Int32Array1D,
    centers: ReadOnlyFloat64Array1D,
    factors: ReadOnlyFloat64Array1D,
    soft_clip: bool,
    out: Float32Array2D,
) -> None:
    """Write `(X[row_indices] - centers) * factors` to the first columns of `out`.

    `out` must come from `allocate_feature_matrix`, with its other columns still zero. NaN becomes 0, and a magnitude
    above MAX_ABS_VALUE becomes NaN. `soft_clip` compresses the results smoothly toward ±SOFT_CLIP_BOUND.
    """
    column_count = X.shape[1]
    element_bytes = X.itemsize
    output_width = out.shape[1]
    for tile_start in range(0, len(row_indices), TILE_ROW_COUNT):
        row_count = min(TILE_ROW_COUNT, len(row_indices) - tile_start)
        row_indices_address = row_indices.ctypes.data + INT32_BYTES * tile_start
        output_tile = get_pointer(out) + tile_start * output_width
        # Go from the last block to the first, because a row's last vector writes zeros over the start of the next row.
        for column in range((column_count - 1) // LANES * LANES, -1, -LANES):
            block = ColumnBlock(
                values_address=X.ctypes.data + column * element_bytes,
                row_stride_bytes=column_count * element_bytes,
                centers_address=centers.ctypes.data + FLOAT64_BYTES * column,
                factors_address=factors.ctypes.data + FLOAT64_BYTES * column,
                column_count=column_count - column,
            )
            output_block = MatrixView(output_tile + column, output_width, 1)
            if X.dtype == FLOAT32_DTYPE:  # Unlike the item size, this is a compile-time constant.
                _scale_float32_block(block, row_indices_address, row_count, output_block)
            else:
                _scale_float64_block(block, row_indices_address, row_count, output_block)
        soft_clip_float_count = row_count * output_width if soft_clip else 0
        for offset in range(0, soft_clip_float_count, LANES):  # The zeros in the other columns stay zero.
            z_scores = load(output_tile + offset)
            store(output_tile + offset, z_scores / sqrt(z_scores * z_scores * (1 / SOFT_CLIP_BOUND**2) + 1.0))
