"""One-hot and piecewise-linear inputs as embedding lookups, which spare training most of their multiplications.

A categorical column sets at most one of its one-hot inputs, so its contribution to the first layer is one row of
weights. A numeric column saturates every bin below its value, partly fills one, and leaves the others at zero. Its
contribution therefore interpolates between two adjacent rows of the *cumulative sum* of its bins' weights, which
`optim.feature_scales` maintains. Both cases have the form

    lower_factor * weights[index] + upper_factor * weights[index + 1]

and the backward pass adds the gradient to the same rows.
"""

from collections.abc import Callable
from typing import Annotated, NamedTuple, cast

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from foldwise.engine.jit import Float32Array2D, inline, kernel
from foldwise.engine.network.piecewise import BIN_MEAN, BIN_SLOPE, BIN_START, MAX_BIN_VALUE, PiecewiseEncoding
from foldwise.engine.simd.cpu import LANES, UINT16_BYTES
from foldwise.engine.simd.gemm import MatrixView, make_blocked_routine
from foldwise.engine.simd.intrinsics import (
    I32,
    I64,
    RuntimeInt,
    call_llvm_intrinsic,
    emit_loop,
    get_builder,
    intrinsic,
    make_subroutine,
    to_llvm_value,
)
from foldwise.engine.simd.vectors import (
    FLOAT32_VECTOR,
    INT32_VECTOR,
    Pointer,
    Vector,
    allocate_vector,
    broadcast_int32,
    fma,
    get_pointer,
    load,
    prefetch,
    select_if_greater,
    splat,
    store,
    to_pointer,
)
from foldwise.utils.arrays import Array, Int32Array

PositionMatrix = Annotated[NDArray[np.uint16], types.uint16[:, ::1]]
UINT16_VECTOR = ir.VectorType(ir.IntType(16), LANES)

STEPS_PER_BIN = 2048  # The fixed-point resolution at which a position in 32 bins fits in 16 bits.
TILE_ROW_COUNT = 64
# Rows of `EmbeddingIndices.column_params`: the index of the column's first embedded input, the factor that converts
# its positions to a number of inputs, and the largest value of one of its inputs.
FIRST_INPUT_INDEX, POSITION_SCALE, SATURATED_VALUE = range(3)
# Rows of `EmbeddingIndices.input_params`: 1 if the input continues the cumulative sum of the previous input, the mean
# that is subtracted from the input, and zeros, which stand in for either to disable it.
INPUT_IS_LINKED, INPUT_MEAN, INPUT_ZEROS = range(3)
# Fields of a decoded lookup. The offset is that of the lower row of weights, stored as the bits of an int32.
ENTRY_FIELD_COUNT = 3
WEIGHT_ROW_OFFSET, LOWER_FACTOR, UPPER_FACTOR = range(ENTRY_FIELD_COUNT)


class EmbeddingIndices(NamedTuple):
    """The embedded columns of a training set: first the categorical columns, and then the binned numeric ones."""

    # [row, column]. Categorical: 1 + the index of the one-hot input that is set, or 0 if none is.
    # Numeric: the number of bins below the value, including a fraction, times STEPS_PER_BIN.
    positions: PositionMatrix
    categorical_column_count: int
    column_params: Float32Array2D  # [FIRST_INPUT_INDEX or POSITION_SCALE or SATURATED_VALUE, column]
    input_params: Float32Array2D  # [INPUT_IS_LINKED or INPUT_MEAN or INPUT_ZEROS, embedded input]
    one_hot_count: int
    one_hot_offset: int  # The index of the first one-hot input among the inputs of the flat weights.


def allocate_embedding_indices(
    row_count: int, one_hot_counts: Array, one_hot_offset: int, piecewise: PiecewiseEncoding
) -> EmbeddingIndices:
    """Allocate zeroed positions for categorical columns with `one_hot_counts` inputs each, and for binned columns."""
    bin_counts = np.diff(piecewise.column_end_indices, prepend=0)
    input_counts = np.concatenate([one_hot_counts, bin_counts[bin_counts > 0]])
    first_input_indices = input_counts.cumsum() - input_counts
    column_count = len(input_counts)
    categorical_count = len(one_hot_counts)
    one_hot_count = int(one_hot_counts.sum())

    # Kernels read `column_params` and `positions` in full vectors, so both are padded.
    column_params = np.zeros((3, column_count + LANES), np.float32)
    column_params[FIRST_INPUT_INDEX, :column_count] = first_input_indices
    column_params[POSITION_SCALE, :categorical_count] = 1
    column_params[SATURATED_VALUE, :categorical_count] = 1
    column_params[POSITION_SCALE, categorical_count:] = 1 / STEPS_PER_BIN
    column_params[SATURATED_VALUE, categorical_count:] = MAX_BIN_VALUE
    positions = np.zeros(row_count * column_count + LANES, np.uint16)[:-LANES]

    input_params = np.zeros((3, input_counts.sum()), np.float32)
    input_params[INPUT_IS_LINKED, one_hot_count:] = 1
    input_params[INPUT_IS_LINKED, first_input_indices[categorical_count:]] = 0
    input_params[INPUT_MEAN, one_hot_count:] = piecewise.bin_params[BIN_MEAN, : bin_counts.sum()]
    return EmbeddingIndices(
        positions=positions.reshape(row_count, column_count),
        categorical_column_count=categorical_count,
        column_params=column_params,
        input_params=input_params,
        one_hot_count=one_hot_count,
        one_hot_offset=one_hot_offset,
    )


EMPTY_EMBEDDING_INDICES = EmbeddingIndices(
    positions=np.zeros((0, 0), np.uint16),
    categorical_column_count=0,
    column_params=np.zeros((3, 0), np.float32),
    input_params=np.zeros((3, 0), np.float32),
    one_hot_count=0,
    one_hot_offset=0,
)


@kernel
def fill_bin_positions(
    features: Float32Array2D, piecewise: PiecewiseEncoding, embedding_indices: EmbeddingIndices
) -> None:
    """Write the positions of the numeric columns. Each bin of a column must start where the previous one ends."""
    starts = get_pointer(piecewise.bin_params[BIN_START])
    slopes = get_pointer(piecewise.bin_params[BIN_SLOPE])
    positions = embedding_indices.positions
    for tile_start in range(0, len(features), TILE_ROW_COUNT):
        tile_end = min(tile_start + TILE_ROW_COUNT, len(features))
        first_bin = 0
        position_column = embedding_indices.categorical_column_count
        for feature_column, end_bin in enumerate(piecewise.column_end_indices):
            if end_bin <= first_bin:
                continue
            max_position = (end_bin - first_bin) * STEPS_PER_BIN - 1
            for row in range(tile_start, tile_end):
                x = features[row, feature_column]
                saturated_count = 0
                for bin_index in range(first_bin + 1, end_bin):  # A binary search would mispredict most branches.
                    saturated_count += starts[bin_index] <= x
                current_bin = first_bin + saturated_count
                fraction = (x - starts[current_bin]) * slopes[current_bin] * np.float32(1 / MAX_BIN_VALUE)
                step_count = int(min(max(fraction, 0), 1) * STEPS_PER_BIN + 0.5)
                positions[row, position_column] = min(saturated_count * STEPS_PER_BIN + step_count, max_position)
            first_bin = end_bin
            position_column += 1


@intrinsic
def _decode_positions(
    positions_address: int, column_params: MatrixView, weight_row_stride: int, entries: MatrixView
) -> None:
    """Decode `LANES` adjacent positions of one row into one vector for each field of `entries`."""
    builder = get_builder()
    positions_pointer = builder.inttoptr(to_llvm_value(positions_address), UINT16_VECTOR.as_pointer())
    raw_positions = builder.load(positions_pointer, align=UINT16_BYTES)
    first_input_index, position_scale, saturated_value = (
        load(column_params.pointer + param * column_params.row_stride)
        for param in (FIRST_INPUT_INDEX, POSITION_SCALE, SATURATED_VALUE)
    )
    position = Vector(builder.uitofp(raw_positions, FLOAT32_VECTOR)) * position_scale
    saturated_count = Vector(call_llvm_intrinsic(f"llvm.floor.v{LANES}f32", FLOAT32_VECTOR, position.llvm_value))
    upper_factor = (position - saturated_count) * saturated_value
    lower_row = builder.fptosi((first_input_index + saturated_count - 1.0).llvm_value, INT32_VECTOR)
    row_offset = builder.mul(lower_row, broadcast_int32(weight_row_stride))
    row_offset_bits = Vector(builder.bitcast(row_offset, FLOAT32_VECTOR))
    store(entries.pointer + WEIGHT_ROW_OFFSET * entries.column_stride, row_offset_bits)
    # If no input is saturated, the lower row precedes this column's weights, so its factor must be zero.
    lower_factor = select_if_greater(saturated_count, splat(0.0), saturated_value - upper_factor, splat(0.0))
    store(entries.pointer + LOWER_FACTOR * entries.column_stride, lower_factor)
    store(entries.pointer + UPPER_FACTOR * entries.column_stride, upper_factor)


class EmbeddingChunk(NamedTuple):
    """The decoded lookups of a chunk of rows."""

    entries: MatrixView  # [row, WEIGHT_ROW_OFFSET or LOWER_FACTOR or UPPER_FACTOR], with one float per column in each.
    row_count: int
    categorical_column_count: int
    column_count: int


@inline
def gather_embedding_chunk(
    embedding_indices: EmbeddingIndices, row_indices: Int32Array, weight_row_stride: int, buffer: Pointer
) -> EmbeddingChunk:
    """Decode the positions of `row_indices` into `buffer`."""
    positions_address = embedding_indices.positions.ctypes.data
    column_count = embedding_indices.positions.shape[1]
    column_params = embedding_indices.column_params
    field_stride = (column_count + LANES - 1) // LANES * LANES
    entry_row_stride = ENTRY_FIELD_COUNT * field_stride
    for chunk_row in range(len(row_indices)):
        prefetch(to_pointer(positions_address + UINT16_BYTES * column_count * row_indices[chunk_row]))
    for chunk_row in range(len(row_indices)):
        row_address = positions_address + UINT16_BYTES * column_count * row_indices[chunk_row]
        for column in range(0, column_count, LANES):
            block_params = MatrixView(get_pointer(column_params) + column, column_params.shape[1], 1)
            block_entries = MatrixView(buffer + (entry_row_stride * chunk_row + column), 0, field_stride)
            _decode_positions(row_address + UINT16_BYTES * column, block_params, weight_row_stride, block_entries)
    return EmbeddingChunk(
        entries=MatrixView(buffer, entry_row_stride, field_stride),
        row_count=len(row_indices),
        categorical_column_count=embedding_indices.categorical_column_count,
        column_count=column_count,
    )


def _visit_embedding_rows(
    chunk: EmbeddingChunk, chunk_row: int, table: MatrixView, visit: Callable[[Pointer, Vector, int], None]
) -> None:
    """Emit `visit(table_row, factor, LOWER_FACTOR or UPPER_FACTOR)` for each row of `table` that `chunk_row` uses."""
    builder = get_builder()
    row_entries = chunk.entries.pointer + chunk_row * chunk.entries.row_stride
    for first_column, end_column, factor_fields in (
        (0, chunk.categorical_column_count, [LOWER_FACTOR]),
        (chunk.categorical_column_count, chunk.column_count, [LOWER_FACTOR, UPPER_FACTOR]),
    ):
        with emit_loop(end_column - first_column) as column:
            entry = row_entries + (column + first_column)
            offset_bits = builder.bitcast(to_llvm_value(entry[WEIGHT_ROW_OFFSET]), I32)
            lower_row_offset = cast(int, RuntimeInt(builder.sext(offset_bits, I64)))
            factors = [splat(entry[field * chunk.entries.column_stride]) for field in factor_fields]
            for field, factor in zip(factor_fields, factors, strict=True):
                visit(table.pointer + (lower_row_offset + (field - LOWER_FACTOR) * table.row_stride), factor, field)


def _make_sum_routine(width: int) -> Callable[[EmbeddingChunk, MatrixView, MatrixView], None]:
    def sum_block(chunk: EmbeddingChunk, weights: MatrixView, out: MatrixView) -> None:
        with emit_loop(chunk.row_count) as row:
            sums = {
                (field, vector_index): allocate_vector(splat(0.0))
                for field in (LOWER_FACTOR, UPPER_FACTOR)
                for vector_index in range(width)
            }

            def add_weight_row(weight_row: Pointer, factor: Vector, field: int) -> None:
                for vector_index in range(width):
                    running_sum = sums[field, vector_index]
                    store(running_sum, fma(load(weight_row + vector_index * LANES), factor, load(running_sum)))

            _visit_embedding_rows(chunk, row, weights, add_weight_row)
            for vector_index in range(width):
                target = out.pointer + (row * out.row_stride + vector_index * LANES)
                store(target, load(sums[LOWER_FACTOR, vector_index]) + load(sums[UPPER_FACTOR, vector_index]))

    return make_subroutine(sum_block, f"sum_embeddings_{width}")


def _make_scatter_routine(width: int) -> Callable[[EmbeddingChunk, MatrixView, MatrixView], None]:
    def scatter_block(chunk: EmbeddingChunk, gradient: MatrixView, deltas: MatrixView) -> None:
        with emit_loop(chunk.row_count) as row:
            row_deltas = [
                load(deltas.pointer + (row * deltas.row_stride + vector_index * LANES)) for vector_index in range(width)
            ]

            def add_to_gradient_row(gradient_row: Pointer, factor: Vector, _: int) -> None:
                for vector_index, delta in enumerate(row_deltas):
                    target = gradient_row + vector_index * LANES
                    store(target, fma(delta, factor, load(target)))

            _visit_embedding_rows(chunk, row, gradient, add_to_gradient_row)

    return make_subroutine(scatter_block, f"scatter_embedding_gradients_{width}")


# sum_embeddings(chunk, weights, out, vector_count) writes the sum of each row's embeddings to `out[row]`.
sum_embeddings = make_blocked_routine(_make_sum_routine)
# scatter_embedding_gradients(chunk, gradient, deltas, vector_count) adds `deltas[row]` to the rows that were looked up.
scatter_embedding_gradients = make_blocked_routine(_make_scatter_routine)
