"""The particle swarm and the genetic algorithm."""

import tracemalloc

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris, make_classification
from sklearn.metrics import log_loss

import foldwise as fw

IRIS_X, IRIS_Y = load_iris(return_X_y=True)
CLASSIC_CONFIGS = [
    (7, fw.Backprop("sgd", 0.05, momentum=0.01, schedule="constant", batch_size=1, epochs=200, weight_decay=0)),
    (6, fw.Swarm(population=12, iterations=700, inertia=0.729, cognitive=1.49445, social=1.49445, death_rate=0.005)),
    (6, fw.Genetic(population=50, generations=500, mutation_rate=0.2, mutation_scale=0.01, tournament=0.4)),
]
parametrize_trainer_types = pytest.mark.parametrize("trainer_type", [fw.Swarm, fw.Genetic])


@pytest.mark.parametrize(("unit_count", "trainer"), CLASSIC_CONFIGS)
def test_classic_configs_reach_93_percent_accuracy_on_iris(unit_count, trainer):
    model = fw.NetClassifier((unit_count,), "tanh", embedding=None, members=1, trainer=trainer)
    results = [fw.evaluate(IRIS_X, IRIS_Y, model=model, seed=seed) for seed in range(10)]
    assert np.mean([result.estimate["accuracy"].value for result in results]) >= 0.93


@parametrize_trainer_types
def test_default_auc_is_within_one_hundredth_of_backprop_on_credit_data(reference, trainer_type):
    models = {"backprop": fw.NetClassifier((8,)), "population": fw.NetClassifier((8,), trainer=trainer_type())}
    estimates = fw.evaluate(reference / "spss/tree_credit_en.csv", "Credit_rating", model=models).models
    assert estimates["population"]["auc"].value > estimates["backprop"]["auc"].value - 0.01


@pytest.mark.parametrize(
    "trainer",
    [
        fw.Swarm(population=8, iterations=20_000, inertia=1.2, max_speed=5),
        fw.Genetic(population=8, generations=20_000, mutation_scale=3),
    ],
)
def test_long_run_returns_bounded_weights_with_best_loss(trainer):
    model = fw.NetClassifier((4,), trainer=trainer).fit(IRIS_X, IRIS_Y)
    assert abs(model.predictor_.components[0].weights).max() <= trainer.max_weight
    assert len(model.loss_curve_) == 20_000
    assert min(model.loss_curve_) == pytest.approx(log_loss(IRIS_Y, model.predict_proba(IRIS_X)), rel=1e-3, abs=1e-6)


@parametrize_trainer_types
def test_mae_objective_predicts_median_of_skewed_target(trainer_type):
    X = np.zeros((101, 1))
    y = np.r_[np.linspace(9, 11, 81), [100] * 20]
    mse_model = fw.NetRegressor((2,), trainer=trainer_type(objective="loss")).fit(X, y)
    mae_model = fw.NetRegressor((2,), trainer=trainer_type(objective="mae")).fit(X, y)
    assert mse_model.predict(X[:1]) == pytest.approx(y.mean(), abs=0.2)
    assert mae_model.predict(X[:1]) == pytest.approx(np.median(y), abs=0.2)
    assert mae_model.loss_curve_[-1] == pytest.approx(np.abs(mae_model.predict(X) - y).mean(), rel=1e-4)


@parametrize_trainer_types
def test_error_rate_and_cost_objectives_are_minimized_directly(trainer_type):
    X, y = make_classification(400, 4, flip_y=0.3, random_state=1)
    order = np.argsort(-y, kind="stable")  # The first class in the table is not the first in the cost matrix.
    X, y = X[order], y[order]
    costs = np.array([[0, 1], [8, 0]])
    loss_model, error_model, cost_model = (
        fw.NetClassifier((), trainer=trainer_type(objective=objective)).fit(X, y)
        for objective in ("loss", "error_rate", costs)
    )

    def compute_error_rate(model):
        return np.mean(model.predict(X) != y)

    def compute_mean_cost(model):
        return costs[y, model.predict(X)].mean()

    assert compute_error_rate(error_model) < compute_error_rate(loss_model)
    assert compute_mean_cost(cost_model) < 0.7 * min(compute_mean_cost(loss_model), compute_mean_cost(error_model))
    assert error_model.loss_curve_[-1] == pytest.approx(compute_error_rate(error_model))
    assert cost_model.loss_curve_[-1] == pytest.approx(compute_mean_cost(cost_model))


@parametrize_trainer_types
def test_sample_and_class_weights_are_multiplied(trainer_type):
    X = np.zeros((100, 1))
    y = (np.arange(100) < 10).astype(int)
    model = fw.NetClassifier((2,), trainer=trainer_type(), class_weight={1: 3}).fit(X, y, sample_weight=1 + 2 * y)
    assert model.predict_proba(X[:1])[0, 1] == pytest.approx(0.5, abs=0.01)


@parametrize_trainer_types
def test_peak_memory_is_far_below_activations_of_whole_population(trainer_type):
    population = 64
    unit_count = 32
    X, y = make_classification(20_000, 5, random_state=0)
    model = fw.NetClassifier((unit_count,), embedding=None, trainer=trainer_type(population, 1))
    clone(model).fit(X[:50], y[:50])  # Loads the engine outside the measurement.
    tracemalloc.start()
    model.fit(X, y)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    activation_bytes = population * len(X) * unit_count * 4
    assert peak_bytes < activation_bytes / 20


@pytest.mark.parametrize(
    ("trainer", "message"),
    [
        (fw.Swarm(objective="mae"), "numeric target"),
        (fw.Swarm(objective=[[0, 1], [1, 0]]), "2 rows"),
        (fw.Genetic(objective=[[0, 1], [1]]), "square matrix"),
        (fw.Genetic(population=4, elitism=4), "elitism must be less than population=4"),
        (fw.Genetic(tournament=2.5), "tournament must be"),
    ],
)
def test_fit_names_invalid_param(trainer, message):
    with pytest.raises(fw.InputError, match=message):
        fw.NetClassifier(trainer=trainer).fit(IRIS_X, IRIS_Y)
