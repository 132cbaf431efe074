"""Training of a network by particle swarm optimization or a genetic algorithm."""

from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from foldwise.engine.network.ensemble import (
    CYCLES_PER_KERNEL_CALL,
    ProgressCallback,
    compute_init_bounds,
    estimate_step_cycles,
    should_pack_networks,
)
from foldwise.engine.network.layout import (
    Architecture,
    EncodedRows,
    MemoryLayout,
    allocate_aligned,
    count_vectors,
    get_memory_layout,
)
from foldwise.engine.optim.bounds import NO_BOUNDS
from foldwise.engine.optim.fitness import FitnessState
from foldwise.engine.optim.observer import NULL_OBSERVER, TrainingObserver
from foldwise.engine.optim.population import (
    GeneticParams,
    Population,
    PopulationParams,
    SwarmParams,
    run_population_steps,
)
from foldwise.engine.optim.sampling import MAX_UNSAMPLED_ROWS, ImportanceSampler, iter_sampling_stages
from foldwise.engine.simd.cpu import LANES
from foldwise.utils.arrays import Float32Array, Float64Array

PACKED_CHUNK_SIZE = 24  # A multiple of every maximum tile height.
UNPACKED_CHUNK_SIZE = 4 * PACKED_CHUNK_SIZE
COST_MODEL_BATCH_SIZE = 64  # The batch size at which the cost model for gradient descent is evaluated.
FORWARD_COST_FRACTION = 0.45  # The cost of a forward pass, relative to a step of gradient descent.


class PopulationConfig(NamedTuple):
    """The algorithm, its budget and its objective."""

    algorithm_params: SwarmParams | GeneticParams
    population_size: int
    iteration_count: int
    max_weight: float
    objective: int
    cost_matrix: Float32Array  # [true class, predicted class]. Used only with COST_OBJECTIVE.
    weight_bounds: Float32Array = NO_BOUNDS  # Of the flat weights.


def _choose_layout(architecture: Architecture, population_size: int) -> MemoryLayout:
    if not should_pack_networks(architecture, population_size, COST_MODEL_BATCH_SIZE):
        return get_memory_layout(architecture, is_packed=False, batch_size=UNPACKED_CHUNK_SIZE)
    if len(architecture.hidden_layer_sizes) == 1 and population_size % LANES:
        # A narrow hidden layer is as fast as a pack, and leaves no lanes unused.
        return MemoryLayout(architecture, is_packed=False, chunk_size=UNPACKED_CHUNK_SIZE, is_narrow=True)
    return get_memory_layout(architecture, is_packed=True, batch_size=PACKED_CHUNK_SIZE)


def estimate_row_cycles(architecture: Architecture, population_size: int) -> float:
    """Estimate the CPU cycles needed to score all members of a population on one row."""
    is_packed = should_pack_networks(architecture, population_size, COST_MODEL_BATCH_SIZE)
    pass_count = count_vectors(population_size) if is_packed else population_size
    step_cycles = estimate_step_cycles(architecture, COST_MODEL_BATCH_SIZE, is_packed=is_packed)
    return FORWARD_COST_FRACTION * pass_count * step_cycles / COST_MODEL_BATCH_SIZE


def count_scored_rows(row_count: int, iteration_count: int) -> int:
    """Return the total number of rows that each member is scored on, including the rescoring on each new sample."""
    scored_row_count = 0
    for iterations, sample_size in iter_sampling_stages(row_count, iteration_count):
        rescoring_count = 1 if iterations.start else 0
        scored_row_count += (len(iterations) + rescoring_count) * sample_size
    return scored_row_count


def train_population(
    architecture: Architecture,
    encoded_rows: EncodedRows,
    config: PopulationConfig,
    seed: int,
    progress_callback: ProgressCallback,
    observer: TrainingObserver = NULL_OBSERVER,
) -> tuple[Float32Array, Float64Array]:
    """Return the best flat weights, and the best objective so far after each iteration.

    A large training set is subsampled. Each objective is then that of the iteration's sample, except for the last,
    which is computed on all rows.
    """
    row_count = len(encoded_rows.features)
    scored_row_total = count_scored_rows(row_count, config.iteration_count)
    population = _allocate_population(architecture, config)
    runner = _PopulationRunner(
        architecture, config, seed, lambda scored_row_count: progress_callback(scored_row_count / scored_row_total)
    )
    sampler = None
    if row_count > MAX_UNSAMPLED_ROWS:
        sampler = ImportanceSampler(encoded_rows, architecture.has_softmax, seed)
    observed_iterations = observer.get_observed_epochs(config.iteration_count)
    for iterations, sample_size in iter_sampling_stages(row_count, config.iteration_count):
        sample = sampler.draw_sample(sample_size) if sampler and sample_size < row_count else encoded_rows
        if iterations.start:
            population.best_score_history[iterations.start - 1] = _rescore_population(runner, sample, population)
        # Rescoring can change the best weights, so a stage's last iteration is observed at the start of the next.
        first_index = bisect_left(observed_iterations, iterations.start - 1)
        end_index = bisect_left(observed_iterations, iterations.stop - 1)
        next_iteration = iterations.start
        for iteration in observed_iterations[first_index:end_index]:
            runner.run_iterations(sample, population, range(next_iteration, iteration + 1))
            next_iteration = iteration + 1
            if observer.observe_weights(iteration, population.best_weights[None]):
                progress_callback(1 - runner.scored_row_count / scored_row_total)
                return population.best_weights, population.best_score_history[1:]
        runner.run_iterations(sample, population, range(next_iteration, iterations.stop))
    observer.observe_weights(config.iteration_count, population.best_weights[None])
    return population.best_weights, population.best_score_history[1:]


def _allocate_population(architecture: Architecture, config: PopulationConfig) -> Population:
    matrix_shape = (config.population_size, architecture.weight_count)
    return Population(
        members=np.zeros(matrix_shape, np.float32),
        scores=np.zeros(config.population_size),
        retained_members=np.zeros(matrix_shape, np.float32),
        retained_scores=np.zeros(config.population_size),
        velocities=np.zeros(matrix_shape, np.float32),
        init_bounds=compute_init_bounds(architecture),
        weight_bounds=config.weight_bounds,
        best_weights=np.zeros(architecture.weight_count, np.float32),
        best_score_history=np.zeros(1 + config.iteration_count),
    )


class _PopulationRunner:
    """Own the kernel's buffers, and split its work into calls of about CYCLES_PER_KERNEL_CALL.

    After each call, `progress_callback` receives the number of rows on which that call scored the population.
    """

    def __init__(
        self,
        architecture: Architecture,
        config: PopulationConfig,
        seed: int,
        progress_callback: Callable[[float], None],
    ) -> None:
        self.config = config
        self.progress_callback = progress_callback
        self.scored_row_count = 0.0  # The sum of what `progress_callback` has received.
        layout = _choose_layout(architecture, config.population_size)
        pack_count = count_vectors(config.population_size) if layout.is_packed else config.population_size
        self.workspace = layout.create_workspace()
        self.packed_weights = allocate_aligned(pack_count * layout.weight_float_count).reshape(pack_count, -1)
        algorithm_params = config.algorithm_params
        self.params = PopulationParams(
            is_swarm=isinstance(algorithm_params, SwarmParams),
            swarm_params=algorithm_params if isinstance(algorithm_params, SwarmParams) else SwarmParams(),
            genetic_params=algorithm_params if isinstance(algorithm_params, GeneticParams) else GeneticParams(),
            max_weight=config.max_weight,
            seed=seed,
            rows_per_step=1 + int(CYCLES_PER_KERNEL_CALL / estimate_row_cycles(architecture, config.population_size)),
            should_update_members=True,
        )

    def run_iterations(
        self, encoded_rows: EncodedRows, population: Population, iterations: range, should_update_members: bool = True
    ) -> None:
        """Run `iterations` on a population that has either the configured size or a single member."""
        row_count = len(encoded_rows.features)
        is_full_population = len(population.members) == self.config.population_size
        packed_weights = self.packed_weights if is_full_population else self.packed_weights[:1]
        fitness = FitnessState(
            objective=self.config.objective,
            cost_matrix=self.config.cost_matrix,
            packed_weights=packed_weights,
            objective_sums=np.zeros((len(packed_weights), 2 * LANES)),
            row_indices=np.arange(row_count, dtype=np.int32),
        )
        params = self.params._replace(should_update_members=should_update_members)
        steps_per_iteration = -(-row_count // params.rows_per_step)
        steps_per_call = max(1, params.rows_per_step // row_count)
        final_step = iterations.stop * steps_per_iteration
        for start_step in range(iterations.start * steps_per_iteration, final_step, steps_per_call):
            end_step = min(start_step + steps_per_call, final_step)
            run_population_steps(self.workspace, fitness, encoded_rows, params, population, start_step, end_step)
            scored_row_count = (end_step - start_step) * row_count / steps_per_iteration if is_full_population else 0
            self.scored_row_count += scored_row_count
            self.progress_callback(scored_row_count)

    def score_networks(
        self, encoded_rows: EncodedRows, population: Population, flat_weights: Float32Array
    ) -> Float64Array:
        """Return the objective of one network, or of as many as `population` has, without modifying `population`."""
        temporary_population = population._replace(
            members=flat_weights,
            scores=np.empty(len(flat_weights)),
            best_weights=np.empty_like(population.best_weights),
            best_score_history=np.empty(1),
        )
        self.run_iterations(encoded_rows, temporary_population, range(1), should_update_members=False)
        return temporary_population.scores


def _rescore_population(runner: _PopulationRunner, encoded_rows: EncodedRows, population: Population) -> float:
    """Recompute the stored scores on a new sample, reselect the best weights, and return their objective."""
    if runner.params.is_swarm:
        # Fold the current positions into the personal bests, so that only those need new scores.
        has_improved = population.scores <= population.retained_scores
        population.retained_members[has_improved] = population.members[has_improved]
        population.scores[:] = np.inf
        candidates = population.retained_members
        scores = population.retained_scores
    else:
        candidates = population.members
        scores = population.scores
    scores[:] = runner.score_networks(encoded_rows, population, candidates)
    is_best_among_candidates = (candidates == population.best_weights).all(axis=1).any()
    if not is_best_among_candidates:
        (previous_best_score,) = runner.score_networks(encoded_rows, population, population.best_weights[None])
        if previous_best_score < scores.min():
            return float(previous_best_score)
    population.best_weights[:] = candidates[scores.argmin()]
    return float(scores.min())
