"""The elementwise weight updates: SGD with momentum, AdamW, and the momentum and weight decay of Muon."""

from typing import NamedTuple

from foldwise.engine.jit import inline
from foldwise.engine.simd.cpu import LANES
from foldwise.engine.simd.vectors import Pointer, Vector, clip_min, fma, load, splat, sqrt, store

ADAM_BETA_2 = 0.95
ADAM_EPSILON = 1e-8
MAX_SHRINKAGE = 1.0  # Weight decay can shrink a weight to zero, but never flips its sign.


class OptimizerStep(NamedTuple):
    """The coefficients of one step, by lane, and the optimizer's state, which has the layout of the weights."""

    is_adam: bool  # True for Muon too, which uses AdamW for the biases and the output layer.
    momentum: Vector
    step_factor: Vector  # Minus the learning rate, divided by the batch size (SGD) or bias-corrected (AdamW).
    decay_factor: Vector  # Minus the learning rate times the weight decay.
    inverse_batch_size: Vector
    epsilon: Vector  # Added to AdamW's denominator.
    velocity: Pointer
    second_moment: Pointer  # For a weight that Muon updates, this holds the update direction instead.
    muon_end_offset: int  # Muon updates the weights before this offset, except for the biases.


@inline
def compute_updated_weights(
    step: OptimizerStep, offset: int, weights: Vector, gradient_sum: Vector, decay_multiplier: float
) -> Vector:
    """Update the optimizer's state at `offset`, and return the new vector of weights.

    `gradient_sum` is summed over the batch. `decay_multiplier` scales the weight decay, and is 0 for biases.
    """
    if not step.is_adam:
        decay = weights * (step.decay_factor * decay_multiplier)
        velocity = fma(gradient_sum, step.step_factor, fma(load(step.velocity + offset), step.momentum, decay))
        store(step.velocity + offset, velocity)
        return weights + velocity
    gradient = gradient_sum * step.inverse_batch_size
    velocity = fma(load(step.velocity + offset), step.momentum, gradient)
    store(step.velocity + offset, velocity)
    decayed_weights = fma(weights, clip_min(step.decay_factor * decay_multiplier, splat(-MAX_SHRINKAGE)), weights)
    if offset < step.muon_end_offset and decay_multiplier:
        # Store the Nesterov direction, which `apply_orthogonalized_update` applies later.
        store(step.second_moment + offset, fma(velocity, step.momentum, gradient))
        return decayed_weights
    second_moment = fma(load(step.second_moment + offset), splat(ADAM_BETA_2), gradient * gradient)
    store(step.second_moment + offset, second_moment)
    return fma(velocity / (sqrt(second_moment) + step.epsilon), step.step_factor, decayed_weights)


@inline
def update_weights(
    step: OptimizerStep,
    weights: Pointer,
    gradient: Pointer,
    decay_multipliers: Pointer,
    start_vector: int,
    end_vector: int,
) -> None:
    """Update the vectors of weights with indices in `range(start_vector, end_vector)`."""
    for vector_index in range(start_vector, end_vector):
        offset = vector_index * LANES
        updated_weights = compute_updated_weights(
            step, offset, load(weights + offset), load(gradient + offset), decay_multipliers[vector_index]
        )
        store(weights + offset, updated_weights)
