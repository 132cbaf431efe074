"""Register-tiled matrix multiplication (GEMM) and transposition.

The output of a product is cut into *panels*, which span all rows and are one to four vectors wide. Each panel is cut
into *tiles* of a few rows, so that all of a tile's running sums fit in vector registers. For each term k of the inner
dimension, a tile loads its part of row k of the right matrix once, and uses it for all of its rows:

    for k in range(depth):
        for row in range(tile_height):
            sums[row, :] += left[row, k] * right[k, :]

Every sum is accumulated in order of k, with one fused multiply-add per term, whatever the tile's shape. Results are
therefore independent of the vector width, the packing of networks and the chunk size.
"""

from collections.abc import Callable
from typing import NamedTuple

from foldwise.engine.jit import inline
from foldwise.engine.simd.cpu import LANES, REGISTER_COUNT
from foldwise.engine.simd.intrinsics import emit_if_equal, emit_loop, get_builder, make_subroutine
from foldwise.engine.simd.vectors import INT32_VECTOR, Pointer, Vector, allocate_vector, fma, load, splat, store

# How a product is combined with the output matrix: `out = product`, `out += product` or `out *= product`.
GEMM_OVERWRITE, GEMM_ACCUMULATE, GEMM_MULTIPLY = range(3)

# Widths count vectors. A tile needs registers for its sums, one row of the right matrix and one left element.
MAX_TILE_HEIGHT_BY_WIDTH = {1: 8, 2: 8, 3: 8, 4: 6} if REGISTER_COUNT == 32 else {1: 8, 2: 6, 3: 4}
MAX_TILE_WIDTH = max(MAX_TILE_HEIGHT_BY_WIDTH)
# Row counts that need two of the widest tiles, but fit in a single tile that is one vector narrower.
NARROW_TILE_MIN_HEIGHT = MAX_TILE_HEIGHT_BY_WIDTH[MAX_TILE_WIDTH] + 1
NARROW_TILE_MAX_HEIGHT = MAX_TILE_HEIGHT_BY_WIDTH[MAX_TILE_WIDTH - 1]


class MatrixView(NamedTuple):
    """A strided matrix. Element [i, j] starts at `pointer + i * row_stride + j * column_stride`, counted in floats.

    An element is a float or a vector, depending on the routine. Swapping the strides transposes the view.
    """

    pointer: Pointer
    row_stride: int
    column_stride: int


def make_blocked_routine[Context](
    make_routine: Callable[[int], Callable[[Context, MatrixView, MatrixView], None]],
) -> Callable[[Context, MatrixView, MatrixView, int], None]:
    """Combine routines of fixed widths into one that processes any number of vectors in each row of two matrices.

    `make_routine(width)` returns a `routine(context, first_matrix, second_matrix)` for `width` vectors. The combined
    routine takes the vector count as a fourth argument, and covers it with blocks of 4, 2 and 1 vectors.
    """
    process_four_vectors = make_routine(4)
    process_two_vectors = make_routine(2)
    process_one_vector = make_routine(1)

    @inline
    def process_blocks(
        context: Context, first_matrix: MatrixView, second_matrix: MatrixView, vector_count: int
    ) -> None:
        while vector_count:
            width = 4 if vector_count >= 4 else min(vector_count, 2)
            if width == 4:
                process_four_vectors(context, first_matrix, second_matrix)
            elif width == 2:
                process_two_vectors(context, first_matrix, second_matrix)
            else:
                process_one_vector(context, first_matrix, second_matrix)
            offset = width * LANES
            first_matrix = MatrixView(
                first_matrix.pointer + offset, first_matrix.row_stride, first_matrix.column_stride
            )
            second_matrix = MatrixView(
                second_matrix.pointer + offset, second_matrix.row_stride, second_matrix.column_stride
            )
            vector_count -= width

    return process_blocks


def _emit_tile(
    out: MatrixView,
    left: MatrixView,
    right: MatrixView,
    *,
    height: int,
    width: int,
    depth: int,
    mode: int,
    is_packed: bool,
) -> None:
    """Emit the product for one tile. `height`, `width` and `is_packed` are compile-time constants."""
    output_pointers = {
        (row, column): out.pointer + (row * out.row_stride + column * LANES)
        for row in range(height)
        for column in range(width)
    }
    sums = {position: allocate_vector(splat(0.0)) for position in output_pointers}
    with emit_if_equal(mode, GEMM_ACCUMULATE):
        for position, output_pointer in output_pointers.items():
            store(sums[position], load(output_pointer))
    right_column_stride = right.column_stride if is_packed else LANES
    with emit_loop(depth) as k:
        right_vectors = [
            load(right.pointer + (k * right.row_stride + column * right_column_stride)) for column in range(width)
        ]
        for row in range(height):
            left_pointer = left.pointer + (row * left.row_stride + k * left.column_stride)
            left_element = load(left_pointer) if is_packed else splat(left_pointer[0])
            for column, right_vector in enumerate(right_vectors):
                store(sums[row, column], fma(left_element, right_vector, load(sums[row, column])))
    with emit_if_equal(mode, GEMM_MULTIPLY):
        for position, output_pointer in output_pointers.items():
            store(sums[position], load(sums[position]) * load(output_pointer))
    for position, output_pointer in output_pointers.items():
        store(output_pointer, load(sums[position]))


def _make_panel_routine(
    width: int, is_packed: bool
) -> Callable[[MatrixView, MatrixView, MatrixView, int, int, int], None]:
    """Return the subroutine that computes a panel of `width` vectors, with the tallest tiles that fit its rows."""
    width = min(width, MAX_TILE_WIDTH)  # Wider panels are never called on this CPU, but their names must exist.
    max_height = MAX_TILE_HEIGHT_BY_WIDTH[width]
    tile_heights = sorted({max_height, min(5, max_height), 4, 3, 2, 1}, reverse=True)

    def multiply_panel(
        out: MatrixView, left: MatrixView, right: MatrixView, row_count: int, depth: int, mode: int
    ) -> None:
        completed_row_count = 0
        for height in tile_heights:
            tile_count = (row_count - completed_row_count) // height
            with emit_loop(tile_count) as tile:
                first_row = completed_row_count + tile * height
                out_tile = out._replace(pointer=out.pointer + first_row * out.row_stride)
                left_rows = left._replace(pointer=left.pointer + first_row * left.row_stride)
                _emit_tile(
                    out_tile, left_rows, right, height=height, width=width, depth=depth, mode=mode, is_packed=is_packed
                )
            completed_row_count = completed_row_count + tile_count * height

    return make_subroutine(multiply_panel, f"multiply_panel_{width}_{is_packed}")


# Numba resolves calls at compile time, so it cannot select a subroutine from a list.
_multiply_broadcast_panel_1 = _make_panel_routine(1, is_packed=False)
_multiply_broadcast_panel_2 = _make_panel_routine(2, is_packed=False)
_multiply_broadcast_panel_3 = _make_panel_routine(3, is_packed=False)
_multiply_broadcast_panel_4 = _make_panel_routine(4, is_packed=False)
_multiply_packed_panel_1 = _make_panel_routine(1, is_packed=True)
_multiply_packed_panel_2 = _make_panel_routine(2, is_packed=True)
_multiply_packed_panel_3 = _make_panel_routine(3, is_packed=True)
_multiply_packed_panel_4 = _make_panel_routine(4, is_packed=True)


@inline
def multiply_matrices(
    out: MatrixView, left: MatrixView, right: MatrixView, shape: tuple[int, int, int], mode: int, is_packed: bool
) -> None:
    """Combine `left @ right` with `out`, as the GEMM_ constant `mode` specifies.

    `shape` is the row count of `out`, its width in vectors, and the inner dimension. The elements of `out` and `right`
    are vectors. An element of `left` is one float, broadcast to all lanes, and `right.column_stride` must be `LANES`.
    If `is_packed`, an element of `left` is a vector too, so that each lane computes a separate product, and `right`
    may have any strides.
    """
    row_count, vector_count, depth = shape
    # A last tile of one or two rows has too few independent sums to hide the latency of a multiply-add.
    fits_narrow_tile = NARROW_TILE_MIN_HEIGHT <= row_count <= NARROW_TILE_MAX_HEIGHT
    preferred_width = MAX_TILE_WIDTH - 1 if fits_narrow_tile else MAX_TILE_WIDTH
    column = 0
    while column < vector_count:
        width = vector_count - column
        if width > MAX_TILE_WIDTH:
            # Avoid leaving a panel of one vector, which is the slowest.
            width = MAX_TILE_WIDTH - 1 if width == MAX_TILE_WIDTH + 1 else preferred_width
        out_panel = MatrixView(out.pointer + column * LANES, out.row_stride, LANES)
        right_panel = MatrixView(right.pointer + column * right.column_stride, right.row_stride, right.column_stride)
        arguments = (out_panel, left, right_panel, row_count, depth, mode)
        if is_packed:
            if width == 4:
                _multiply_packed_panel_4(*arguments)
            elif width == 3:
                _multiply_packed_panel_3(*arguments)
            elif width == 2:
                _multiply_packed_panel_2(*arguments)
            else:
                _multiply_packed_panel_1(*arguments)
        elif width == 4:
            _multiply_broadcast_panel_4(*arguments)
        elif width == 3:
            _multiply_broadcast_panel_3(*arguments)
        elif width == 2:
            _multiply_broadcast_panel_2(*arguments)
        else:
            _multiply_broadcast_panel_1(*arguments)
        column += width


def _transpose_block(vectors: list[Vector]) -> list[Vector]:
    """Transpose a square block of `LANES` vectors, one per row, in registers.

    A transpose exchanges each element's row index with its lane index. Each pass exchanges one bit of the two.
    """
    builder = get_builder()
    for bit_index in range(LANES.bit_length() - 1):
        bit = 1 << bit_index
        # A shuffle mask indexes the concatenation of two vectors: the row with this bit clear, and the row with it set.
        clear_mask = INT32_VECTOR([LANES + lane - bit if lane & bit else lane for lane in range(LANES)])
        set_mask = INT32_VECTOR([LANES + lane if lane & bit else lane + bit for lane in range(LANES)])
        shuffled_vectors = []
        for row in range(LANES):
            mask = set_mask if row & bit else clear_mask
            shuffled_row = builder.shuffle_vector(vectors[row & ~bit].llvm_value, vectors[row | bit].llvm_value, mask)
            shuffled_vectors.append(Vector(shuffled_row))
        vectors = shuffled_vectors
    return vectors


def _emit_transpose(out: MatrixView, source: MatrixView, row_count: int, column_count: int) -> None:
    """Write the transpose of the floats in `source` to `out`. Both counts are rounded up to a multiple of `LANES`."""
    with (
        emit_loop((column_count + (LANES - 1)) // LANES) as block_column,
        emit_loop((row_count + (LANES - 1)) // LANES) as block_row,
    ):
        block = [
            load(source.pointer + ((block_row * LANES + row) * source.row_stride + block_column * LANES))
            for row in range(LANES)
        ]
        for row, vector in enumerate(_transpose_block(block)):
            store(out.pointer + ((block_column * LANES + row) * out.row_stride + block_row * LANES), vector)


transpose_matrix = make_subroutine(_emit_transpose, "transpose_matrix")
