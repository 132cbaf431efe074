"""Property tests: a constrained network is monotonic for any input, whatever its architecture and trainer."""

from dataclasses import replace

import numpy as np
import pytest
from monotonic_checks import CONSTRAINTS, assert_monotonic, make_table
from sklearn.model_selection import ParameterSampler

import foldwise as fw
from foldwise.estimators.dataset import Dataset
from foldwise.estimators.monotonic import build_feature_directions
from foldwise.estimators.neural_network.description import EMBEDDING_DESCRIPTIONS
from foldwise.estimators.neural_network.weight_bounds import build_weight_bounds
from foldwise.io import load_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # The probe rows are far outside the training range.

TRAINERS = [
    fw.Backprop("adamw", epochs=8, learning_rate=0.1, dropout=0.1),
    fw.Backprop("muon", epochs=8, learning_rate=0.1),
    fw.Backprop("sgd", epochs=8, learning_rate=0.01),
    fw.Swarm(population=8, iterations=15, death_rate=0.1),
    fw.Genetic(population=8, generations=15, elitism=1),
]
EMBEDDINGS = list(EMBEDDING_DESCRIPTIONS)
RANDOM_SPACE = {
    "hidden": [(), (3,), (20,), (8, 8), (12, 9, 8)],
    "activation": ["relu", "tanh", "logistic"],
    "members": [1, 5],
    "target": ["squared_error", "absolute_error", "poisson", ("a", "b"), ("b", "a")],
}
CASES = [(trainer, embedding) for trainer in TRAINERS for embedding in (None, "robust", "piecewise", "leaves")]


def fit_network(target, **params):
    """Return a constrained network, and its function from rows to the value that the constraints apply to."""
    if isinstance(target, str):
        table = make_table()
        model = fw.NetRegressor(loss=target, monotonic=CONSTRAINTS, **params).fit(table.drop("y"), table["y"])
        return model, model.predict
    table = make_table(labels=target)
    model = fw.NetClassifier(monotonic=CONSTRAINTS, **params).fit(table.drop("y"), table["y"])
    return model, lambda rows: model.predict_proba(rows)[:, 1]


@pytest.mark.parametrize("seed", range(len(CASES)))
def test_trained_network_is_monotonic_on_data_that_contradicts_its_constraints(seed):
    trainer, embedding = CASES[seed]
    (params,) = ParameterSampler(RANDOM_SPACE, 1, random_state=seed)
    _, predict = fit_network(trainer=trainer, embedding=embedding, **params)
    assert_monotonic(predict)


@pytest.mark.parametrize("embedding", EMBEDDINGS)
@pytest.mark.parametrize("target", ["squared_error", ("a", "b"), ("b", "a")])
def test_random_weights_within_the_bounds_are_monotonic(embedding, target):
    model, predict = fit_network(target, hidden=(8, 8), activation="tanh", embedding=embedding, members=1)
    predictor = model.predictor_
    (network,) = predictor.components
    table = make_table().drop("y")
    features = predictor.schema.extract_features(load_table(table))
    dataset = Dataset(features, np.zeros(len(table)), (), np.ones(len(table)), schema=predictor.schema)
    directions = build_feature_directions(CONSTRAINTS, dataset)
    output_indices = network.target_transform.output_indices
    bounds = build_weight_bounds(network.architecture, network.encoder, directions, output_indices)
    assert np.array_equal(network.weights, network.weights.clip(*bounds))

    weights = np.random.default_rng(0).normal(0, 0.3, network.weights.shape).astype(np.float32)
    weights = np.where(weights == weights.clip(*bounds), weights, -weights).clip(*bounds)
    model.predictor_ = replace(predictor, components=(replace(network, weights=weights),))
    assert_monotonic(predict)


def test_unconstrained_network_fails_the_check():
    table = make_table()
    with pytest.raises(AssertionError):
        assert_monotonic(fw.NetRegressor().fit(table.drop("y"), table["y"]).predict)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_constrained_network_learns_convex_concave_and_free_effects(activation, optimizer):
    X = np.random.default_rng(0).uniform(-1, 1, (1200, 3))
    convex, concave, free = X.T
    y = np.exp(2 * convex) / 2 - np.exp(-2 * concave) / 2 + 2 * concave * free**2 + np.cos(4 * free)
    trainer = fw.Backprop(optimizer, epochs=60, weight_decay=0.01)
    model = fw.NetRegressor((32, 32), activation, "robust", 1, trainer, monotonic={0: 1, 1: 1})
    assert model.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.98
