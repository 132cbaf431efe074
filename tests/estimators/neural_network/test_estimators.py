"""`NetClassifier` and `NetRegressor`."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris, make_friedman1, make_moons
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import foldwise as fw

IRIS = load_iris(return_X_y=True)
MOONS = make_moons(400, noise=0.15, random_state=0)


@parametrize_with_checks([fw.NetClassifier(), fw.NetRegressor()])
def test_estimator_passes_sklearn_checks(estimator, check):
    check(estimator)


def test_grid_search_sets_default_trainer_params_through_pipeline():
    pipeline = make_pipeline(StandardScaler(), fw.NetClassifier(hidden=(8,), members=1))
    search = GridSearchCV(pipeline, {"netclassifier__trainer__learning_rate": [1e-7, 0.03]}, cv=3).fit(*IRIS)
    assert search.best_params_ == {"netclassifier__trainer__learning_rate": 0.03}
    assert search.best_score_ > 0.9 > min(search.cv_results_["mean_test_score"])


def test_set_params_does_not_modify_shared_trainer():
    trainer = fw.Backprop(momentum=0.5)
    modified_model = fw.NetClassifier(trainer=trainer)
    unmodified_model = fw.NetClassifier(trainer=trainer)
    assert clone(modified_model.set_params(trainer__momentum=0.1)).get_params()["trainer__momentum"] == 0.1
    assert unmodified_model.trainer.momentum == 0.5


@pytest.mark.parametrize("activation", ["tanh", "relu", "logistic"])
@pytest.mark.parametrize("hidden", [(12,), (12, 7, 9)])
@pytest.mark.parametrize(
    "trainer",
    [
        fw.Backprop("sgd", learning_rate=0.05, momentum=0.5, schedule="linear", batch_size=1, epochs=150),
        fw.Backprop("adamw", learning_rate=0.03, batch_size=32, epochs=150, weight_decay=0),
    ],
)
def test_classifier_learns_nonlinear_boundary(activation, hidden, trainer):
    model = fw.NetClassifier(hidden, activation, embedding=None, members=1, trainer=trainer).fit(*MOONS)
    assert model.score(*MOONS) > 0.95
    assert len(model.loss_curve_) == 150
    assert model.loss_curve_[-1] < model.loss_curve_[0] / 2


def test_regressor_loss_curve_is_in_target_units():
    X, y = make_friedman1(300, random_state=0)
    model = fw.NetRegressor(members=1).fit(X, 1e4 * y)
    assert model.loss_curve_[-1] == pytest.approx(mean_squared_error(1e4 * y, model.predict(X)), rel=0.02)


def test_classifier_loss_curve_is_log_loss():
    X, y = MOONS
    model = fw.NetClassifier(members=1).fit(X, y)
    assert model.loss_curve_[-1] == pytest.approx(log_loss(y, model.predict_proba(X)), rel=0.02)


def test_regressor_learns_target_with_large_offset():
    X, y = make_friedman1(300, random_state=0)
    assert fw.NetRegressor().fit(X, 1.7e12 + y).score(X, 1.7e12 + y) > 0.9


@pytest.mark.parametrize(
    ("class_weight", "sample_weight_by_class", "expected_probability"),
    [
        (None, (1, 1), 0.1),
        ("balanced", (1, 1), 0.5),
        ({1: 3}, (1, 1), 0.25),
        (None, (2, 6), 0.25),
        ({0: 3}, (1, 9), 0.25),
    ],
)
def test_class_and_sample_weights_determine_predicted_prior(class_weight, sample_weight_by_class, expected_probability):
    X = np.zeros((1000, 1))
    y = (np.arange(1000) < 100).astype(int)
    model = fw.NetClassifier(class_weight=class_weight).fit(X, y, sample_weight=np.take(sample_weight_by_class, y))
    assert model.predict_proba(X[:1])[0, 1] == pytest.approx(expected_probability, abs=0.02)


def test_probabilities_are_invariant_to_class_names():
    X, y = IRIS
    expected = fw.NetClassifier().fit(X, np.array(list("abc"))[y]).predict_proba(X)
    reversed_probabilities = fw.NetClassifier().fit(X, np.array(list("zyx"))[y]).predict_proba(X)
    np.testing.assert_allclose(reversed_probabilities[:, ::-1], expected, rtol=1e-12)


def test_fit_is_deterministic_and_members_reduce_variance_across_seeds():
    X, y = MOONS

    def predict_probabilities(**params):
        model = fw.NetClassifier(hidden=(8,), trainer=fw.Backprop(batch_size=400, epochs=30), **params)
        return model.fit(X, y).predict_proba(X)

    def compute_seed_deviation(members):
        return np.std([predict_probabilities(members=members, random_state=seed) for seed in range(6)], axis=0).mean()

    np.testing.assert_array_equal(predict_probabilities(random_state=3), predict_probabilities(random_state=3))
    assert 0 < compute_seed_deviation(16) < compute_seed_deviation(1) / 2


@pytest.mark.parametrize("library", [pd, pl])
def test_frame_columns_with_categories_and_missing_values_are_matched_by_name(library):
    rng = np.random.default_rng(0)
    colors = rng.choice(["red", "green", "blue"], 300)
    sizes = rng.normal(size=300)
    sizes[::5] = np.nan
    y = np.where((colors == "red") | np.isnan(sizes), "yes", "no")
    model = fw.NetClassifier().fit(library.DataFrame({"color": colors, "size": sizes}), y)
    X_test = library.DataFrame(
        {"size": [0.0, np.nan, 0.0, 0.0], "extra": [1] * 4, "color": ["red", "blue", "blue", "pink"]}
    )
    assert pickle.loads(pickle.dumps(model)).predict(X_test)[:3].tolist() == ["yes", "yes", "no"]
    assert model.feature_names_in_.tolist() == ["color", "size"]
    with pytest.raises(fw.InputError, match='"color"'):
        model.predict(library.DataFrame({"size": [1.0]}))


def test_masked_cells_are_missing_values():
    X, y = MOONS
    masked_X = np.ma.masked_greater(X, 1.5)
    expected = fw.NetClassifier(4).fit(masked_X.filled(np.nan), y).predict_proba(masked_X.filled(np.nan))
    np.testing.assert_array_equal(fw.NetClassifier(4).fit(masked_X, y).predict_proba(masked_X), expected)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"hidden": (4, 0)}, "hidden must be"),
        ({"hidden": (60_000, 60_000)}, "the limit is"),
        ({"activation": "tan"}, 'activation must be "tanh"'),
        ({"members": 1.5}, "members must be .* an integer"),
        ({"trainer": "adam"}, "trainer must be"),
        ({"trainer": fw.Backprop(learning_rate=float("nan"))}, "learning_rate must be a number > 0"),
        ({"trainer": fw.Backprop(dropout=1)}, "dropout must be"),
        ({"trainer": fw.Backprop(epochs=0)}, "epochs must be"),
        ({"hidden": 2000, "trainer": fw.Backprop("muon")}, "Muon supports layers of up to 1,024"),
        ({"trainer": fw.Backprop("sgd", learning_rate=1e6)}, "diverged"),
        ({"class_weight": {"setosa": 2}}, "names 'setosa'"),
        ({"class_weight": {0: 0, 1: 0, 2: 0}}, "weight of zero"),
    ],
)
def test_fit_names_invalid_param(params, message):
    with pytest.raises(fw.InputError, match=message):
        fw.NetClassifier(**params).fit(*IRIS)


@pytest.mark.parametrize("embedding", ["piecewise", "robust", None])
def test_embedding_learns_iris_with_default_params(embedding):
    result = fw.evaluate(*IRIS, model=fw.NetClassifier((8,), embedding=embedding), k=5)
    assert result.estimate["log_loss"].value < 0.2
