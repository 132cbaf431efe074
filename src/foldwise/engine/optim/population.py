"""The kernel for particle swarm optimization and the genetic algorithm.

Each member has one random stream per iteration. Non-negative counters in it belong to the member's weights, and
negative ones to decisions about the member as a whole.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from foldwise.engine.jit import Float32Array1D, Float32Array2D, Float64, Float64Array1D, inline, kernel
from foldwise.engine.network.forward import initialize_bias_inputs
from foldwise.engine.network.layout import EncodedRows, Workspace
from foldwise.engine.optim.bounds import LOWER_BOUND, UPPER_BOUND
from foldwise.engine.optim.fitness import FitnessState, accumulate_objective, compute_mean_objective, load_population
from foldwise.engine.simd.rng import derive_stream_seed, draw_integer, draw_uniform
from foldwise.engine.simd.vectors import FLUSH_DENORMALS, swap_float_mode
from foldwise.utils.arrays import Float32Array

DEATH_COUNTER = -1
CROSSOVER_COUNTER = -1
FIRST_PARENT_STREAM = -2
SECOND_PARENT_STREAM = -3


class SwarmParams(NamedTuple):
    """The hyperparameters of particle swarm optimization."""

    inertia: Float64 = 0.0
    cognitive: Float64 = 0.0  # The attraction to a particle's personal best position.
    social: Float64 = 0.0  # The attraction to the global best position.
    death_rate: Float64 = 0.0  # The probability that a particle is reinitialized in an iteration.
    max_speed: Float64 = 0.0


class GeneticParams(NamedTuple):
    """The hyperparameters of the genetic algorithm."""

    mutation_rate: Float64 = 0.0  # The probability that a weight mutates.
    mutation_scale: Float64 = 0.0  # The standard deviation of a mutation.
    tournament_size: int = 0
    elite_count: int = 0
    crossover_rate: Float64 = 0.0  # The probability that an offspring has two parents.


class PopulationParams(NamedTuple):
    """The arguments of the kernel. It has one signature, so it receives the parameters of both algorithms."""

    is_swarm: bool
    swarm_params: SwarmParams
    genetic_params: GeneticParams
    max_weight: Float64
    seed: int
    rows_per_step: int
    should_update_members: bool  # If False, the members are only scored.


class Population(NamedTuple):
    """The state of either algorithm. Matrices hold flat weights as [member, weight]."""

    members: Float32Array2D
    scores: Float64Array1D
    retained_members: Float32Array2D  # Each particle's personal best, or the previous generation.
    retained_scores: Float64Array1D
    velocities: Float32Array2D
    init_bounds: Float32Array1D
    weight_bounds: Float32Array2D  # In addition to `PopulationParams.max_weight`. See `bounds`.
    best_weights: Float32Array1D
    best_score_history: Float64Array1D  # The best score so far, for the initial population and after each iteration.


@inline
def _clip_symmetric(x: float | np.floating[Any], bound: float) -> np.float32:
    return np.float32(min(max(x, -bound), bound))


@inline
def _copy_weights(target: Float32Array, source: Float32Array) -> None:
    # Slice assignment may allocate a temporary array, which kernels cannot do.
    for index in range(len(target)):
        target[index] = source[index]


@inline
def _initialize_member(population: Population, params: PopulationParams, member: int, seed: int) -> None:
    for index, bound in enumerate(population.init_bounds):
        weight = (draw_uniform(seed, index) - np.float32(0.5)) * (bound + bound)
        population.members[member, index] = _clip_symmetric(weight, params.max_weight)
    population.retained_scores[member] = np.inf


@inline
def _update_particle(population: Population, params: PopulationParams, member: int, seed: int) -> None:
    swarm_params = params.swarm_params
    position = population.members[member]
    personal_best = population.retained_members[member]
    global_best = population.best_weights
    velocity = population.velocities[member]
    if population.scores[member] <= population.retained_scores[member]:
        population.retained_scores[member] = population.scores[member]
        _copy_weights(personal_best, position)
    if draw_uniform(seed, DEATH_COUNTER) < swarm_params.death_rate:
        _initialize_member(population, params, member, seed)
        return
    for i in range(len(position)):
        cognitive_term = swarm_params.cognitive * draw_uniform(seed, 2 * i) * (personal_best[i] - position[i])
        social_term = swarm_params.social * draw_uniform(seed, 2 * i + 1) * (global_best[i] - position[i])
        unclipped_velocity = swarm_params.inertia * velocity[i] + cognitive_term + social_term
        velocity[i] = _clip_symmetric(unclipped_velocity, swarm_params.max_speed)
        position[i] = _clip_symmetric(position[i] + velocity[i], params.max_weight)


@inline
def _select_by_tournament(population: Population, tournament_size: int, seed: int) -> int:
    """Return the index of the best of `tournament_size` members, drawn with replacement."""
    winner = -1
    for counter in range(tournament_size):
        candidate = int(np.int64(draw_integer(len(population.scores), seed, counter)))
        if winner < 0 or population.scores[candidate] < population.scores[winner]:
            winner = candidate
    return winner


@inline
def _create_offspring(population: Population, params: PopulationParams, member: int, seed: int) -> None:
    """Replace a member with an elite of the previous generation, or by uniform crossover and mutation."""
    genetic_params = params.genetic_params
    offspring = population.members[member]
    if member < genetic_params.elite_count:
        elite = 0
        for candidate in range(len(population.scores)):
            if population.retained_scores[candidate] < population.retained_scores[elite]:
                elite = candidate
        population.retained_scores[elite] = np.inf  # The next call takes the next best.
        _copy_weights(offspring, population.retained_members[elite])
        return
    tournament_size = genetic_params.tournament_size
    winner = _select_by_tournament(population, tournament_size, derive_stream_seed(seed, FIRST_PARENT_STREAM))
    first_parent = second_parent = population.retained_members[winner]
    if draw_uniform(seed, CROSSOVER_COUNTER) < genetic_params.crossover_rate:
        winner = _select_by_tournament(population, tournament_size, derive_stream_seed(seed, SECOND_PARENT_STREAM))
        second_parent = population.retained_members[winner]
    # A mutation is the difference of two uniform random numbers, whose standard deviation is 1 / sqrt(6).
    max_mutation = genetic_params.mutation_scale * math.sqrt(6)
    for i in range(len(offspring)):
        gene = first_parent[i] if draw_uniform(seed, 4 * i) < 0.5 else second_parent[i]
        if draw_uniform(seed, 4 * i + 1) < genetic_params.mutation_rate:
            gene += max_mutation * (draw_uniform(seed, 4 * i + 2) - draw_uniform(seed, 4 * i + 3))
        offspring[i] = _clip_symmetric(gene, params.max_weight)


@inline
def _update_population(population: Population, params: PopulationParams, iteration: int) -> None:
    """Replace the scored members with those of `iteration`. Iteration 0 initializes them."""
    if iteration > 0 and not params.is_swarm:
        for member in range(len(population.members)):
            _copy_weights(population.retained_members[member], population.members[member])
            population.retained_scores[member] = population.scores[member]
    for member in range(len(population.members)):
        seed = derive_stream_seed(derive_stream_seed(params.seed, iteration), member)
        if iteration == 0:
            _initialize_member(population, params, member, seed)
        elif params.is_swarm:
            _update_particle(population, params, member, seed)
        else:
            _create_offspring(population, params, member, seed)
        weights = population.members[member]
        bounds = population.weight_bounds
        for index in range(bounds.shape[1]):
            weights[index] = min(max(weights[index], bounds[LOWER_BOUND, index]), bounds[UPPER_BOUND, index])


@kernel
def run_population_steps(
    workspace: Workspace,
    fitness: FitnessState,
    encoded_rows: EncodedRows,
    params: PopulationParams,
    population: Population,
    start_step: int,
    end_step: int,
) -> None:
    """Run the steps in `range(start_step, end_step)`.

    A step scores the population on one block of `params.rows_per_step` rows, so that a long iteration can span several
    calls.
    """
    previous_float_mode = swap_float_mode(FLUSH_DENORMALS)
    initialize_bias_inputs(workspace)
    row_count = len(fitness.row_indices)
    block_count = (row_count + params.rows_per_step - 1) // params.rows_per_step
    for step_index in range(start_step, end_step):
        iteration = step_index // block_count
        block = step_index % block_count
        if block == 0:
            if params.should_update_members:
                _update_population(population, params, iteration)
            load_population(workspace, fitness, population.members)
        start_row = block * params.rows_per_step
        end_row = min((block + 1) * params.rows_per_step, row_count)
        accumulate_objective(workspace, fitness, encoded_rows, start_row, end_row)
        if block == block_count - 1:
            compute_mean_objective(workspace, fitness, population.scores)
            best_score = population.best_score_history[iteration - 1] if iteration else np.inf
            for member, score in enumerate(population.scores):
                if score < best_score:
                    best_score = score
                    _copy_weights(population.best_weights, population.members[member])
            population.best_score_history[iteration] = best_score
    swap_float_mode(previous_float_mode)
