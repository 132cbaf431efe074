import numpy as np
import pytest
import reference_engine
from engine_cases import draw_architecture, ignore_progress, make_architecture, make_random_rows
from hypothesis import given
from hypothesis import strategies as st
from reference_engine import derive_stream_seed, draw_integer, draw_uniform

from foldwise.engine.network.ensemble import compute_init_bounds
from foldwise.engine.network.layout import ABSOLUTE_LOSS, SQUARED_LOSS, RegressionLoss
from foldwise.engine.optim import population_training, sampling
from foldwise.engine.optim.fitness import COST_OBJECTIVE, LOSS_OBJECTIVE
from foldwise.engine.optim.population import GeneticParams, SwarmParams
from foldwise.engine.optim.population_training import PopulationConfig, count_scored_rows, train_population
from foldwise.engine.optim.sampling import MAX_UNSAMPLED_ROWS

ALGORITHMS = [
    SwarmParams(inertia=0.7, cognitive=1.2, social=1.6, death_rate=0.1, max_speed=0.3),
    GeneticParams(mutation_rate=0.3, mutation_scale=0.2, tournament_size=3, elite_count=2, crossover_rate=0.7),
]


def make_config(algorithm_params, population_size, iteration_count, max_weight=10.0):
    empty_cost_matrix = np.zeros((0, 0), np.float32)
    return PopulationConfig(
        algorithm_params, population_size, iteration_count, max_weight, LOSS_OBJECTIVE, empty_cost_matrix
    )


def compute_reference_objective(architecture, flat_weights, encoded_rows, config):
    if config.objective == LOSS_OBJECTIVE:
        return reference_engine.compute_mean_loss(architecture, flat_weights, encoded_rows)
    predicted_classes = reference_engine.predict(architecture, flat_weights, encoded_rows).argmax(axis=1)
    return np.mean(encoded_rows.sample_weight * config.cost_matrix[encoded_rows.targets.astype(int), predicted_classes])


def draw_per_weight(seed, weight_count, draws_per_weight):
    """Return uniform random numbers as [draw, weight], with consecutive counters for the draws of one weight."""
    draws = [draw_uniform(seed, counter) for counter in range(weight_count * draws_per_weight)]
    return np.reshape(draws, (weight_count, draws_per_weight)).T


def update_reference_velocity(params, velocity, position, personal_best, global_best, seed):
    cognitive_draws, social_draws = draw_per_weight(seed, len(position), 2)
    acceleration = params.cognitive * cognitive_draws * (personal_best - position)
    acceleration += params.social * social_draws * (global_best - position)
    velocity[:] = np.clip(params.inertia * velocity + acceleration, -params.max_speed, params.max_speed)


def create_reference_offspring(params, parents, scores, seed):
    def select_parent(stream_index):
        tournament_seed = derive_stream_seed(seed, stream_index)
        candidates = [draw_integer(len(parents), tournament_seed, counter) for counter in range(params.tournament_size)]
        return parents[min(candidates, key=scores.__getitem__)]

    first_parent = select_parent(-2)
    second_parent = select_parent(-3) if draw_uniform(seed, -1) < params.crossover_rate else first_parent
    crossover_draws, mutation_draws, positive_draws, negative_draws = draw_per_weight(seed, len(first_parent), 4)
    genes = np.where(crossover_draws < 0.5, first_parent, second_parent)
    mutations = params.mutation_scale * 6**0.5 * (positive_draws - negative_draws)
    return genes + np.where(mutation_draws < params.mutation_rate, mutations, 0)


def train_reference_population(architecture, encoded_rows, config, seed):
    params = config.algorithm_params
    is_swarm = isinstance(params, SwarmParams)
    members, personal_bests, velocities = np.zeros((3, config.population_size, architecture.weight_count))
    personal_best_scores = np.full(config.population_size, np.inf)
    scores = None
    best_weights = None
    best_score = np.inf
    best_score_history = []
    for iteration in range(config.iteration_count + 1):
        parents = members.copy()
        for member in range(config.population_size):
            member_seed = derive_stream_seed(derive_stream_seed(seed, iteration), member)
            if iteration == 0 or (is_swarm and draw_uniform(member_seed, -1) < params.death_rate):
                (draws,) = draw_per_weight(member_seed, architecture.weight_count, 1)
                members[member] = (2 * draws - 1) * compute_init_bounds(architecture)
                personal_best_scores[member] = np.inf
            elif is_swarm:
                if scores[member] <= personal_best_scores[member]:
                    personal_bests[member] = members[member]
                    personal_best_scores[member] = scores[member]
                update_reference_velocity(
                    params, velocities[member], members[member], personal_bests[member], best_weights, member_seed
                )
                members[member] += velocities[member]
            elif member < params.elite_count:
                members[member] = parents[np.argsort(scores, kind="stable")[member]]
            else:
                members[member] = create_reference_offspring(params, parents, scores, member_seed)
        members = members.clip(-config.max_weight, config.max_weight)
        scores = [compute_reference_objective(architecture, weights, encoded_rows, config) for weights in members]
        if min(scores) < best_score:
            best_score = min(scores)
            best_weights = members[np.argmin(scores)].copy()
        best_score_history.append(best_score)
    return best_weights, best_score_history[1:]


@pytest.mark.parametrize("algorithm_params", ALGORITHMS)
@pytest.mark.parametrize("population_size", [3, 19])
def test_train_population_matches_the_reference(algorithm_params, population_size):
    architecture = make_architecture(3, (4,), 3)
    encoded_rows = make_random_rows(architecture, 70)
    config = make_config(algorithm_params, population_size, iteration_count=8, max_weight=0.8)
    weights, history = train_population(architecture, encoded_rows, config, 5, ignore_progress)
    expected_weights, expected_history = train_reference_population(architecture, encoded_rows, config, 5)
    np.testing.assert_allclose(weights, expected_weights, atol=1e-5)
    np.testing.assert_allclose(history, expected_history, atol=1e-5)


@given(
    architecture=draw_architecture(),
    algorithm_params=st.sampled_from(ALGORITHMS),
    population_size=st.sampled_from([3, 16, 21]),
    uses_default_loss=st.booleans(),
    row_count=st.sampled_from([1, 37, 130]),
)
def test_returned_weights_reproduce_the_best_reported_objective(
    architecture, algorithm_params, population_size, uses_default_loss, row_count
):
    config = make_config(algorithm_params, population_size, iteration_count=5)
    if architecture.has_softmax and not uses_default_loss:
        cost_matrix = np.random.default_rng(0).random((architecture.output_count,) * 2, np.float32)
        config = config._replace(objective=COST_OBJECTIVE, cost_matrix=cost_matrix)
    encoded_rows = make_random_rows(architecture, row_count, has_bins=population_size % 2 == 1)
    encoded_rows = encoded_rows._replace(loss=RegressionLoss(SQUARED_LOSS if uses_default_loss else ABSOLUTE_LOSS))
    weights, history = train_population(architecture, encoded_rows, config, 1, ignore_progress)
    expected_objective = compute_reference_objective(architecture, weights, encoded_rows, config)
    assert history[-1] == pytest.approx(expected_objective, rel=1e-3, abs=2e-5)
    assert (np.diff(history) <= 0).all()


@pytest.mark.parametrize("algorithm_params", ALGORITHMS)
@pytest.mark.parametrize(("hidden_layer_sizes", "population_size"), [((6, 3), 20), ((5,), 21), ((5,), 16)])
def test_results_are_bit_identical_without_packing_and_with_short_kernel_calls(
    monkeypatch, algorithm_params, hidden_layer_sizes, population_size
):
    architecture = make_architecture(5, hidden_layer_sizes, 2, "relu")
    encoded_rows = make_random_rows(architecture, 100)
    config = make_config(algorithm_params, population_size, iteration_count=30)
    expected_weights, expected_history = train_population(architecture, encoded_rows, config, 1, ignore_progress)
    monkeypatch.setattr(population_training, "should_pack_networks", lambda *_: False)
    monkeypatch.setattr(population_training, "CYCLES_PER_KERNEL_CALL", 10_000)
    progress_fractions = []
    weights, history = train_population(architecture, encoded_rows, config, 1, progress_fractions.append)
    np.testing.assert_array_equal(weights, expected_weights)
    np.testing.assert_array_equal(history, expected_history)
    assert len(progress_fractions) > 2 * config.iteration_count


@pytest.mark.parametrize("algorithm_params", ALGORITHMS)
@pytest.mark.parametrize("iteration_count", [3, 25, 200])
def test_final_objective_uses_all_rows_of_a_subsampled_training_set(algorithm_params, iteration_count):
    architecture = make_architecture(3, (4,), 3)
    encoded_rows = make_random_rows(architecture, MAX_UNSAMPLED_ROWS + 1)
    config = make_config(algorithm_params, population_size=9, iteration_count=iteration_count)
    progress_fractions = []
    weights, history = train_population(architecture, encoded_rows, config, 1, progress_fractions.append)
    assert len(history) == iteration_count
    expected_loss = reference_engine.compute_mean_loss(architecture, weights, encoded_rows)
    assert history[-1] == pytest.approx(expected_loss, rel=1e-4)
    assert sum(progress_fractions) == pytest.approx(1)


@pytest.mark.parametrize(
    "algorithm_params",
    [
        SwarmParams(inertia=0.8, cognitive=1.5, social=1.5, death_rate=0.0, max_speed=0.07),
        GeneticParams(mutation_rate=0.15, mutation_scale=0.1, tournament_size=6, elite_count=0, crossover_rate=1.0),
    ],
)
def test_subsampling_increases_the_final_loss_by_less_than_two_percent(monkeypatch, algorithm_params):
    row_count = 40_000
    architecture = make_architecture(5, (3,), 2)
    encoded_rows = make_random_rows(architecture, row_count)
    encoded_rows.targets[:] = encoded_rows.features.sum(axis=1) + np.random.default_rng(1).logistic(size=row_count) > 5
    config = make_config(algorithm_params, population_size=16, iteration_count=100)
    _, subsampled_history = train_population(architecture, encoded_rows, config, 1, ignore_progress)
    monkeypatch.setattr(sampling, "MAX_UNSAMPLED_ROWS", row_count)
    _, full_history = train_population(architecture, encoded_rows, config, 1, ignore_progress)
    assert subsampled_history[-1] < 1.02 * full_history[-1]


def test_subsampling_scores_less_than_a_tenth_of_the_rows_of_a_large_training_set():
    assert count_scored_rows(150_000, 300) < 150_000 * 301 / 10
