"""Box constraints on the weights, which gradient descent keeps by projection after every step.

Bounds are a [LOWER_BOUND or UPPER_BOUND, weight] matrix, which has no columns if all weights are unbounded.
"""

import numpy as np

from foldwise.engine.jit import Float32Array2D, inline
from foldwise.engine.simd.cpu import LANES
from foldwise.engine.simd.vectors import Pointer, clip, get_pointer, load, select_if_equal, splat, store

LOWER_BOUND, UPPER_BOUND = range(2)
NO_BOUNDS = np.empty((2, 0), np.float32)


@inline
def project_weights(weights: Pointer, bounds: Float32Array2D, float_count: int) -> None:
    """Clip the first `float_count` weights to `bounds`, which has the layout of the weights."""
    lower_bounds = get_pointer(bounds[LOWER_BOUND])
    upper_bounds = get_pointer(bounds[UPPER_BOUND])
    for offset in range(0, min(float_count, bounds.shape[1]), LANES):
        store(weights + offset, clip(load(weights + offset), load(lower_bounds + offset), load(upper_bounds + offset)))


@inline
def project_direction(
    direction: Pointer, weights: Pointer, bounds: Float32Array2D, start_offset: int, end_offset: int
) -> None:
    """Zero each component of the ascent `direction` whose weight is at a bound that a descent step would cross.

    Such a component never vanishes, and orthogonalization would spread it over the weights that can move.
    """
    lower_bounds = get_pointer(bounds[LOWER_BOUND])
    upper_bounds = get_pointer(bounds[UPPER_BOUND])
    zero = splat(0.0)
    for offset in range(start_offset, min(end_offset, bounds.shape[1]), LANES):
        current_weights = load(weights + offset)
        min_direction = select_if_equal(current_weights, load(upper_bounds + offset), zero, splat(-np.inf))
        max_direction = select_if_equal(current_weights, load(lower_bounds + offset), zero, splat(np.inf))
        store(direction + offset, clip(load(direction + offset), min_direction, max_direction))
