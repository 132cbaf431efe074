"""Behavior that all trainers have in common."""

import threading

import numpy as np
import pytest

import foldwise as fw
from foldwise.estimators.neural_network.trainers import backprop, population_based


@pytest.mark.parametrize(
    ("trainer", "module", "function_name"),
    [
        (fw.Backprop(epochs=2), backprop, "train_backprop"),
        (fw.Swarm(population=4, iterations=3), population_based, "train_population"),
    ],
)
def test_refit_trains_members_concurrently_with_same_result(monkeypatch, trainer, module, function_name):
    X = np.random.default_rng(0).normal(size=(200, 5))
    model = fw.NetClassifier(members=2, trainer=trainer)
    expected = fw.evaluate(X, X[:, 0] > 0, model=model, folds=2, jobs=1).model.predictor_.components[0]
    train_network = getattr(module, function_name)
    barrier = threading.Barrier(2, timeout=30)
    arrival_indices = []

    def train_after_barrier(architecture, encoded_rows, *args):
        is_refit = len(encoded_rows.features) == len(X)
        if is_refit:
            arrival_indices.append(barrier.wait())
        return train_network(architecture, encoded_rows, *args)

    monkeypatch.setattr(module, function_name, train_after_barrier)
    actual = fw.evaluate(X, X[:, 0] > 0, model=model, folds=2, jobs=2).model.predictor_.components[0]
    assert sorted(arrival_indices) == [0, 1]
    np.testing.assert_array_equal(actual.weights, expected.weights)
    np.testing.assert_array_equal(actual.losses, expected.losses)


def test_set_params_names_trainer_to_which_param_belongs():
    with pytest.raises(fw.InputError, match=r'swarm trainer has no parameter "momentum"\. It belongs to backprop'):
        fw.NetClassifier(trainer=fw.Swarm()).set_params(trainer__momentum=0.5)
