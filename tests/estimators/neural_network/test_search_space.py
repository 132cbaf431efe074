"""The built-in grids of a network search."""

import numpy as np
import pytest

import foldwise as fw
from foldwise.estimators.dataset import Dataset
from foldwise.estimators.registry import make_learner
from foldwise.preprocessing.features import Features


@pytest.mark.parametrize(
    ("model", "expected_optimizers"),
    [
        (fw.NetClassifier(), {"adamw", "muon"}),
        (fw.NetClassifier(hidden=(2048,)), {"adamw"}),
        (fw.NetClassifier(trainer=fw.Backprop(batch_size=1)), {"adamw"}),
        (fw.NetClassifier(hidden=(8,), trainer=fw.Backprop("muon")), {"muon"}),
    ],
)
def test_built_in_grids_keep_user_optimizer_when_layers_or_batch_size_are_fixed(model, expected_optimizers):
    features = Features(np.zeros((100, 3)), np.empty((100, 0), np.int32), ())
    dataset = Dataset(features, np.arange(100) % 2, (0, 1), np.ones(100))
    learner = make_learner(model, has_classes=True)
    grids = learner.search_space.build_grids({}, "normal", dataset, "log_loss")
    grids += learner.search_space.build_proposal_grids(dataset, "log_loss")
    grid_points = [{name: values[0] for name, values in grid.items()} for grid in grids]
    candidates = learner.build_candidates("net", grid_points, dataset)
    assert {candidate.config.trainer.optimizer for _, candidate in candidates} == expected_optimizers
