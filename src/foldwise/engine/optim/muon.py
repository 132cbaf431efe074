"""Muon (Jordan et al., 2024): update a hidden layer along its momentum, with all singular values moved close to 1.

Each Newton-Schulz iteration multiplies the direction D by a polynomial P of its Gram matrix G = D.T @ D. The next Gram
matrix is P @ G @ P, so the iterations need only [unit, unit] matrices. D, which may have many more rows, is multiplied
once, by the product of the polynomials.
"""

import math

from foldwise.engine.jit import inline
from foldwise.engine.network.layout import Architecture, count_vectors
from foldwise.engine.simd.cpu import LANES
from foldwise.engine.simd.gemm import GEMM_ACCUMULATE, GEMM_OVERWRITE, MatrixView, multiply_matrices
from foldwise.engine.simd.vectors import Pointer, fma, load, splat, store

NEWTON_SCHULZ_ITERATION_COUNT = 4
# The polynomial of Jordan et al.
CONSTANT_COEFFICIENT = 3.4445
LINEAR_COEFFICIENT = -4.775
QUADRATIC_COEFFICIENT = 2.0315
UPDATE_RMS = 0.2  # With this root mean square per update, AdamW's learning rates carry over (Liu et al., 2025).
MUON_SCRATCH_MATRIX_COUNT = 4
NORM_EPSILON = 1e-30
MAX_MUON_UNITS = 1024  # The time per step is cubic in a layer's unit count.


def estimate_muon_cycles(architecture: Architecture) -> float:
    """Estimate the CPU cycles that orthogonalization adds to one training step."""
    square_product_count = 4 * NEWTON_SCHULZ_ITERATION_COUNT - 3
    return sum(
        0.6 * unit_count * count_vectors(unit_count) * (2 * fan_in + square_product_count * unit_count)
        for fan_in, unit_count in zip(architecture.layer_sizes, architecture.hidden_layer_sizes, strict=False)
    )


@inline
def _combine_linearly(x: Pointer, x_factor: float, y: Pointer, y_factor: float, float_count: int) -> None:
    """Compute `x = x * x_factor + y * y_factor`."""
    for offset in range(0, float_count, LANES):
        store(x + offset, fma(load(x + offset), splat(x_factor), load(y + offset) * splat(y_factor)))


@inline
def _multiply_square_matrices(out: Pointer, left: Pointer, right: Pointer, shape: tuple[int, int, int]) -> None:
    row_stride = shape[1] * LANES
    out_view = MatrixView(out, row_stride, LANES)
    left_view = MatrixView(left, row_stride, 1)
    right_view = MatrixView(right, row_stride, LANES)
    multiply_matrices(out_view, left_view, right_view, shape, GEMM_OVERWRITE, is_packed=False)


@inline
def apply_orthogonalized_update(
    weights: MatrixView, direction: MatrixView, input_count: int, unit_count: int, buffer: Pointer, step_size: float
) -> None:
    """Add the approximately orthogonalized `direction[input, unit]`, scaled by `step_size`, to `weights`.

    `buffer` must hold MUON_SCRATCH_MATRIX_COUNT [unit, unit] matrices, with rows padded to whole vectors.
    """
    vector_count = (unit_count + LANES - 1) // LANES
    row_stride = vector_count * LANES
    diagonal_stride = row_stride + 1
    square_shape = (unit_count, vector_count, unit_count)
    float_count = unit_count * row_stride
    gram = buffer
    polynomial = buffer + float_count
    product = buffer + 2 * float_count
    scratch = buffer + 3 * float_count

    gram_view = MatrixView(gram, row_stride, LANES)
    transposed_direction = MatrixView(direction.pointer, 1, direction.row_stride)
    gram_shape = (unit_count, vector_count, input_count)
    multiply_matrices(gram_view, transposed_direction, direction, gram_shape, GEMM_OVERWRITE, is_packed=False)
    # Dividing the direction by its Frobenius norm brings all singular values to at most 1.
    squared_norm = NORM_EPSILON
    for unit in range(unit_count):
        squared_norm += gram[unit * diagonal_stride]
    _combine_linearly(gram, 0.0, gram, 1 / squared_norm, float_count)

    for iteration in range(NEWTON_SCHULZ_ITERATION_COUNT):
        _multiply_square_matrices(polynomial, gram, gram, square_shape)
        _combine_linearly(polynomial, QUADRATIC_COEFFICIENT, gram, LINEAR_COEFFICIENT, float_count)
        for unit in range(unit_count):
            polynomial[unit * diagonal_stride] += CONSTANT_COEFFICIENT
        if iteration + 1 < NEWTON_SCHULZ_ITERATION_COUNT:
            _multiply_square_matrices(scratch, polynomial, gram, square_shape)
            _multiply_square_matrices(gram, scratch, polynomial, square_shape)
        if iteration:
            _multiply_square_matrices(scratch, product, polynomial, square_shape)
            product, scratch = scratch, product
        else:
            product, polynomial = polynomial, product

    scale = step_size * UPDATE_RMS * math.sqrt(max(input_count, unit_count) / squared_norm)
    _combine_linearly(product, 0.0, product, scale, float_count)
    direction_view = MatrixView(direction.pointer, direction.row_stride, 1)
    product_view = MatrixView(product, row_stride, LANES)
    update_shape = (input_count, vector_count, unit_count)
    multiply_matrices(weights, direction_view, product_view, update_shape, GEMM_ACCUMULATE, is_packed=False)
