import numpy as np
import pytest
from search_builders import fit_next_candidates, make_constant_experiment, make_empty_state

from foldwise.model_selection.leaderboard import Leaderboard


def test_leaderboard_ranks_grid_on_the_splits_that_all_candidates_completed():
    experiment = make_constant_experiment([2.0, 0.0, None], k=5)
    state = make_empty_state(experiment)
    leaderboard = Leaderboard(state)
    assert leaderboard.rank_candidates() is None
    fit_next_candidates(state, experiment.candidates[:1], 3)
    fit_next_candidates(state, experiment.candidates[1:], 2)
    event = leaderboard.rank_candidates()
    assert [entry.number for entry in event.entries] == [2, 1]
    assert (event.scored_split_count, event.split_count, event.failed_count) == (2, 5, 1)
    y_true = state.fit_results.targets.y_true[:160]
    assert event.entries[1].score == pytest.approx(np.sqrt(np.mean((y_true - 2) ** 2)))
    assert event.entries[1].params == {"constant": "2"}


def test_leaderboard_omits_unfinished_candidate_of_sequential_search():
    experiment = make_constant_experiment([2.0, 0.0], k=5, rounds=2)
    state = make_empty_state(experiment)
    fit_next_candidates(state, experiment.candidates[:1], 5)
    fit_next_candidates(state, experiment.candidates[1:], 2)
    event = Leaderboard(state).rank_candidates()
    assert ([entry.number for entry in event.entries], event.scored_split_count) == ([1], 5)
