"""The pruners of the search loop."""

import numpy as np
import pytest
from holdout_data import make_targets, to_binary_outputs
from search_builders import fit_next_candidates, make_constant_experiment, make_empty_state

from foldwise.metrics.definitions import METRICS
from foldwise.metrics.predictions import Predictions
from foldwise.model_selection.pruning import (
    MIN_ENTRIES_FOR_EARLY_PRUNING,
    MIN_UNITS_FOR_PRUNING,
    DominancePruner,
    TuningFoldPruner,
    compute_dominated_mask,
)
from foldwise.model_selection.search_state import TuningFolds


def find_dominated(row_count, model_names, metric_name="log_loss"):
    """Test two equally good candidates and a random one."""
    rng = np.random.default_rng(0)
    y = np.arange(row_count) % 2
    probabilities = [0.4 * y + 0.6 * rng.random(row_count) for _ in range(2)] + [rng.random(row_count)]
    predictions = Predictions(np.stack([to_binary_outputs(column) for column in probabilities]))
    return compute_dominated_mask(predictions, make_targets(y), METRICS[metric_name], np.array(model_names)).tolist()


@pytest.mark.parametrize("metric_name", ["log_loss", "auc"])
def test_only_significantly_worse_candidate_is_dominated(metric_name):
    assert find_dominated(800, ["net"] * 3, metric_name) == [False, False, True]


def test_candidate_is_not_dominated_by_another_model():
    assert not any(find_dominated(800, ["net", "net", "tree"]))


def test_no_candidate_is_dominated_with_too_few_units():
    assert not any(find_dominated(MIN_UNITS_FOR_PRUNING - 1, ["net"] * 3))


@pytest.mark.parametrize(("row_count", "expected"), [(400, [3, 5]), (MIN_ENTRIES_FOR_EARLY_PRUNING, [1, 3, 5])])
def test_dominance_pruner_adds_early_check_with_many_entries(row_count, expected):
    state = make_empty_state(make_constant_experiment([0.0], row_count, k=10))
    assert DominancePruner(state).get_split_counts() == expected


@pytest.mark.parametrize(("select", "expected"), [("best", [1, 2]), ("blend", [2])])
def test_dominance_pruner_retains_dominated_candidate_that_improves_ensemble(select, expected):
    experiment = make_constant_experiment([1.0, -3.0, 30.0], k=5, select=select)
    state = make_empty_state(experiment)
    indices = fit_next_candidates(state, experiment.candidates, split_count=2)
    assert DominancePruner(state).select_pruned(indices, 2) == expected


@pytest.mark.parametrize(
    ("select", "constant", "initial_count", "is_pruned"),
    [
        ("best", 1.5, 2, False),
        ("best", -3.0, 2, True),
        ("best", -3.0, 3, False),
        ("blend", -3.0, 2, False),
        ("blend", 1.5, 2, True),
    ],
)
def test_tuning_fold_pruner_drops_only_uncompetitive_proposal(select, constant, initial_count, is_pruned):
    experiment = make_constant_experiment([1.0, 2.0, constant], k=5, select=select)
    state = make_empty_state(experiment)
    pruner = TuningFoldPruner(state, TuningFolds(state), initial_count)
    (split_count,) = pruner.get_split_counts()
    fit_next_candidates(state, experiment.candidates, split_count)
    assert pruner.select_pruned([2], split_count) == ([2] if is_pruned else [])
