"""The samplers of the search loop."""

import numpy as np
from scipy import stats
from search_builders import make_constant_experiment, search_constants

from foldwise.model_selection.sampler import BatchSampler
from foldwise.model_selection.tpe import TpeOptimizer


def get_constants(candidates):
    return [candidate.params["constant"] for candidate in candidates]


def make_optimizer(constants):
    experiment = make_constant_experiment(constants, rounds=9)
    return TpeOptimizer(experiment.sequential_search.search_spaces, experiment.problem.dataset, seed=0)


def test_batch_sampler_yields_all_candidates_once():
    sampler = BatchSampler(["first", "second"])
    assert sampler.sample_candidates() == ["first", "second"]
    assert not sampler.sample_candidates()


def test_sequential_sampler_starts_with_initial_candidates_and_exhausts_grid_without_duplicates():
    grid = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]
    initial_constants = get_constants(make_constant_experiment(grid, k=3, rounds=50).candidates)
    constants = get_constants(search_constants(grid, k=3, rounds=50).experiment.candidates)
    assert constants[:3] == initial_constants
    assert sorted(constants) == grid


def test_sequential_sampler_stops_if_every_initial_candidate_fails():
    cv = search_constants(["a", "b", "c", "d", "e"], k=3, rounds=50)
    assert len(cv.statuses) == 3
    assert all(status.startswith("failed") for status in cv.statuses)


def test_longer_search_extends_shorter_search_with_same_seed():
    short_search = search_constants(stats.uniform(-5, 10), k=3, rounds=10)
    long_search = search_constants(stats.uniform(-5, 10), k=3, rounds=12)
    assert get_constants(long_search.experiment.candidates)[:10] == get_constants(short_search.experiment.candidates)


def test_optimizer_converges_toward_highest_reported_score():
    optimizer = make_optimizer(stats.uniform(0, 100))
    candidates = []
    for _ in range(40):
        candidates.append(optimizer.suggest_candidate(candidates, lambda _: True))
        optimizer.report_score(-abs(candidates[-1].params["constant"] - 80))
    assert np.median(np.abs(np.array(get_constants(candidates[-15:])) - 80)) < 12  # Random sampling would give 30.


def test_optimizer_prefers_affordable_candidate():
    optimizer = make_optimizer([float(constant) for constant in range(50)])
    candidate = optimizer.suggest_candidate([], lambda candidate: candidate.params["constant"] == 17)
    assert candidate.params == {"constant": 17}


def test_optimizer_returns_unaffordable_candidate_if_none_is_affordable():
    assert make_optimizer([1.0]).suggest_candidate([], lambda _: False).params == {"constant": 1}
