"""Gradient-free trainers that optimize a population of networks: particle swarm and genetic algorithm."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np

from foldwise.engine.network.layout import Architecture
from foldwise.engine.optim.fitness import COST_OBJECTIVE, LOSS_OBJECTIVE
from foldwise.engine.optim.population import GeneticParams, SwarmParams
from foldwise.engine.optim.population_training import (
    PopulationConfig,
    count_scored_rows,
    estimate_row_cycles,
    train_population,
)
from foldwise.engine.optim.sampling import iter_sampling_stages
from foldwise.estimators.base import ProgressCallback
from foldwise.estimators.neural_network.trainers.base import (
    EARLY_STOPPING_CONSTRAINTS,
    MAX_STEPS,
    Trainer,
    TrainingResult,
    TrainingTask,
)
from foldwise.execution.thread_pool import fork_map
from foldwise.utils.arrays import Array, Float64Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.param_validation import (
    NON_NEGATIVE,
    UNIT_INTERVAL,
    ParamConstraint,
    make_choice_constraint,
    make_integer_constraint,
    make_real_constraint,
)

MAX_POPULATION = 100_000
UPDATE_CYCLES_PER_WEIGHT = 10
# A population's best network often stays the same for ten iterations, long before it has converged.
DEFAULT_N_ITER_NO_CHANGE = 50
MIN_TOURNAMENT_SIZE = 2  # When `tournament` is a fraction.
OBJECTIVE_NAME_CONSTRAINT = make_choice_constraint("loss", "error_rate", "mae")


def _normalize_objective(objective: Any) -> Any:
    """Return an objective's name, or a cost matrix as nested tuples. A matrix may be text such as "0 1; 5 0"."""
    if isinstance(objective, str):
        if ";" not in objective:
            return OBJECTIVE_NAME_CONSTRAINT.normalize(objective)
        objective = [list(map(float, row.split())) for row in objective.split(";")]
    matrix = tuple(tuple(map(NON_NEGATIVE.normalize, row)) for row in objective)
    if len(matrix) < 2 or any(len(row) != len(matrix) for row in matrix):
        raise ValueError
    return matrix


def _normalize_tournament(tournament: Any) -> Any:
    if not isinstance(tournament, Integral) and 0 < tournament < 1:
        return UNIT_INTERVAL.normalize(tournament)
    return make_integer_constraint(1, MAX_POPULATION).normalize(tournament)


OBJECTIVE_CONSTRAINT = ParamConstraint(
    f"{OBJECTIVE_NAME_CONSTRAINT.description}, or a square matrix of costs >= 0, [true class][predicted class]",
    _normalize_objective,
)
POPULATION_CONSTRAINT = make_integer_constraint(2, MAX_POPULATION)
BOUND_CONSTRAINT = make_real_constraint("a number > 0 and <= 1,000,000", lambda bound: 0 < bound <= 1e6)
TOURNAMENT_CONSTRAINT = ParamConstraint("an integer >= 1, or a fraction of the population < 1", _normalize_tournament)


def build_cost_matrix(objective: Any, classes: tuple[Any, ...]) -> Float64Array | None:
    """Return the [true class, predicted class] costs, or None if `objective` is a loss.

    Raise an InputError if `objective` is invalid for `classes`, which is empty for a numeric target.
    """
    if objective == "loss" or (objective == "mae" and not classes):
        return None
    if objective == "mae":
        raise InputError('objective="mae" needs a numeric target. For classes, use "error_rate" or a cost matrix.')
    if not classes:
        raise InputError('An error rate or a cost matrix needs a target with classes. For regression, use "mae".')
    costs = 1 - np.eye(len(classes)) if objective == "error_rate" else np.array(objective)
    if len(costs) != len(classes):
        raise InputError(
            f"The cost matrix must have a row and a column for each of {list(classes)}, got {len(costs)} rows."
        )
    return costs


class _PopulationTrainer(Trainer):
    """The logic that is common to `Swarm` and `Genetic`."""

    population: int
    max_weight: float
    objective: Any

    @abstractmethod
    def _get_iteration_count(self) -> int: ...

    @abstractmethod
    def _build_engine_params(self) -> SwarmParams | GeneticParams: ...

    def check_target(self, classes: tuple[Any, ...]) -> None:
        """Raise an InputError if `objective` is invalid for `classes`."""
        self.build_class_costs(classes)

    def build_class_costs(self, classes: tuple[Any, ...]) -> Float64Array | None:
        """Return the costs that `objective` stands for, if any."""
        return build_cost_matrix(self.objective, classes)

    @property
    def loss(self) -> str | None:
        """The absolute error, if that is the objective."""
        return "absolute_error" if self.objective == "mae" else None

    @property
    def weight_set_count(self) -> int:
        """The population size."""
        return self.population

    def get_batch_key(self) -> Hashable:
        """Return the hyperparameters that determine the cost."""
        return self.name, self.population, self._get_iteration_count()

    def get_batch_size(self, row_count: int) -> int:
        """Return the number of rows that the first iterations score."""
        _, sample_size = next(iter_sampling_stages(row_count, self._get_iteration_count()))
        return sample_size

    def get_epoch_count(self, row_count: int) -> int:
        """Return the number of iterations or generations."""
        return self._get_iteration_count()

    def count_epoch_passes(self, row_count: int, uses_embedding_lookup: bool) -> float:
        """Return the mean number of rows that an iteration scores, times the population size."""
        iteration_count = self._get_iteration_count()
        return self.population * count_scored_rows(row_count, iteration_count) / iteration_count

    def estimate_cost(self, architecture: Architecture, row_count: int, network_count: int) -> tuple[int, float]:
        """Return a batch of one network, and the CPU cycles to score and update its population."""
        iteration_count = self._get_iteration_count()
        row_cycles = estimate_row_cycles(architecture, self.population)
        scoring_cycles = count_scored_rows(row_count, iteration_count) * row_cycles
        update_cycles = (1 + iteration_count) * UPDATE_CYCLES_PER_WEIGHT * architecture.weight_count * self.population
        return 1, scoring_cycles + update_cycles

    @classmethod
    def train(
        cls, trainers: Sequence[Self], seeds: Array, task: TrainingTask, progress_callback: ProgressCallback
    ) -> TrainingResult:
        """Optimize an independent population for each network, in parallel."""

        def report_progress(fraction: float) -> None:
            progress_callback(fraction / len(seeds))

        def train_at_index(index: int) -> tuple[Array, Array]:
            network_task = task._replace(observer=task.observer.select_networks(slice(index, index + 1)))
            return trainers[index]._train_network(int(seeds[index]), network_task, report_progress)

        results = fork_map(train_at_index, range(len(seeds)))
        weights, losses = map(np.stack, zip(*results, strict=True))
        return TrainingResult(weights, losses, ~np.isfinite(losses))

    def _train_network(self, seed: int, task: TrainingTask, progress_callback: ProgressCallback) -> tuple[Array, Array]:
        targets = task.targets
        class_count = len(task.classes)
        output_costs = np.zeros((class_count, class_count), np.float32)
        class_costs = self.build_class_costs(task.classes)
        if class_costs is not None:
            targets = targets._replace(loss_scale=class_costs.max() or 1)
            output_indices = targets.target_transform.output_indices
            output_costs[np.ix_(output_indices, output_indices)] = class_costs / targets.loss_scale
        config = PopulationConfig(
            self._build_engine_params(),
            self.population,
            self._get_iteration_count(),
            self.max_weight,
            LOSS_OBJECTIVE if class_costs is None else COST_OBJECTIVE,
            output_costs,
            task.weight_bounds,
        )
        weights, losses = train_population(
            task.architecture, task.encoded_rows, config, seed, progress_callback, task.observer
        )
        return weights, targets.to_target_units(losses)


@dataclass(repr=False)
class Swarm(_PopulationTrainer):
    """Particle swarm optimization. Each particle is a network, and the best one of any iteration is returned.

    Parameters
    ----------
    population : int, default=32
        The number of particles.
    iterations : int, default=300
        The number of updates of the swarm.
    inertia : float, default=0.8
        The inertia weight: the fraction of its velocity that a particle retains.
    cognitive, social : float, default=1.49445
        The acceleration coefficients toward a particle's best position and toward the swarm's.
    death_rate : float, default=0.0
        The probability, per particle and iteration, of reinitialization at a random position.
    max_weight : float, default=10.0
        The bound on the absolute value of each weight.
    max_speed : float, default=0.07
        The bound on the change of each weight in one iteration.
    objective : {"loss", "error_rate", "mae"} or array-like of shape (n_classes, n_classes), default="loss"
        The quantity to minimize. "loss" is the cross-entropy, or a regressor's `loss`. A cost matrix has a row for each
        true class and a column for each predicted class, in sorted order.
    early_stopping, validation_fraction
        As for `Backprop`. The validation loss is the `objective` of the best particle so far.
    n_iter_no_change : int, default=50
        The number of iterations without an improvement of the validation loss after which early stopping ends training.

    Examples
    --------
    >>> import foldwise as fw
    >>> from sklearn.datasets import load_iris
    >>> model = fw.NetClassifier((4,), trainer=fw.Swarm(iterations=50)).fit(*load_iris(return_X_y=True))
    >>> len(model.loss_curve_)
    50
    """

    population: int = 32
    iterations: int = 300
    inertia: float = 0.8
    cognitive: float = 1.49445
    social: float = 1.49445
    death_rate: float = 0.0
    max_weight: float = 10.0
    max_speed: float = 0.07
    objective: Any = "loss"
    n_iter_no_change: int = field(default=DEFAULT_N_ITER_NO_CHANGE, kw_only=True)

    name: ClassVar[str] = "swarm"
    constraints: ClassVar[dict[str, ParamConstraint]] = {
        "population": POPULATION_CONSTRAINT,
        "iterations": make_integer_constraint(1, MAX_STEPS),
        "inertia": NON_NEGATIVE,
        "cognitive": NON_NEGATIVE,
        "social": NON_NEGATIVE,
        "death_rate": UNIT_INTERVAL,
        "max_weight": BOUND_CONSTRAINT,
        "max_speed": BOUND_CONSTRAINT,
        "objective": OBJECTIVE_CONSTRAINT,
        **EARLY_STOPPING_CONSTRAINTS,
    }

    def _get_iteration_count(self) -> int:
        return self.iterations

    def _build_engine_params(self) -> SwarmParams:
        return SwarmParams(self.inertia, self.cognitive, self.social, self.death_rate, self.max_speed)


@dataclass(repr=False)
class Genetic(_PopulationTrainer):
    """A genetic algorithm. Each individual is a network, and the best one of any generation is returned.

    Parameters
    ----------
    population : int, default=32
        The number of individuals.
    generations : int, default=300
        The number of generations.
    mutation_rate : float, default=0.15
        The probability that each of a child's weights mutates.
    mutation_scale : float, default=0.1
        The standard deviation of a mutation.
    tournament : int or float, default=0.4
        The size of the tournament that selects each parent, as a count or as a fraction of the population.
    crossover : float, default=1.0
        The probability that a child is a uniform crossover of two parents.
    elitism : int, default=0
        The number of fittest individuals that pass unchanged to the next generation.
    max_weight : float, default=10.0
        The bound on the absolute value of each weight.
    objective : {"loss", "error_rate", "mae"} or array-like of shape (n_classes, n_classes), default="loss"
        The quantity to minimize, as for `Swarm`.
    early_stopping, validation_fraction, n_iter_no_change
        As for `Swarm`, with generations for iterations.

    Examples
    --------
    >>> import foldwise as fw
    >>> from sklearn.datasets import load_iris
    >>> model = fw.NetClassifier((4,), trainer=fw.Genetic(generations=50)).fit(*load_iris(return_X_y=True))
    >>> len(model.loss_curve_)
    50
    """

    population: int = 32
    generations: int = 300
    mutation_rate: float = 0.15
    mutation_scale: float = 0.1
    tournament: int | float = 0.4
    crossover: float = 1.0
    elitism: int = 0
    max_weight: float = 10.0
    objective: Any = "loss"
    n_iter_no_change: int = field(default=DEFAULT_N_ITER_NO_CHANGE, kw_only=True)

    name: ClassVar[str] = "genetic"
    constraints: ClassVar[dict[str, ParamConstraint]] = {
        "population": POPULATION_CONSTRAINT,
        "generations": make_integer_constraint(1, MAX_STEPS),
        "mutation_rate": UNIT_INTERVAL,
        "mutation_scale": NON_NEGATIVE,
        "tournament": TOURNAMENT_CONSTRAINT,
        "crossover": UNIT_INTERVAL,
        "elitism": make_integer_constraint(0, MAX_POPULATION),
        "max_weight": BOUND_CONSTRAINT,
        "objective": OBJECTIVE_CONSTRAINT,
        **EARLY_STOPPING_CONSTRAINTS,
    }

    def check_target(self, classes: tuple[Any, ...]) -> None:
        """Raise an InputError if `objective` is invalid for `classes`, or if `elitism` leaves no children."""
        super().check_target(classes)
        if self.elitism >= self.population:
            raise InputError(f"elitism must be less than population={self.population}, got {self.elitism}.")

    def _get_iteration_count(self) -> int:
        return self.generations

    def _build_engine_params(self) -> GeneticParams:
        if self.tournament < 1:
            tournament_size = max(MIN_TOURNAMENT_SIZE, round(self.tournament * self.population))
        else:
            tournament_size = int(self.tournament)
        return GeneticParams(self.mutation_rate, self.mutation_scale, tournament_size, self.elitism, self.crossover)
