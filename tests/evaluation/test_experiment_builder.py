"""The conversion of arguments to candidates, folds and metrics, and the rejection of invalid arguments."""

import numpy as np
import pandas as pd
import pytest
from classification_data import GRID, X, make_binary_data, make_small_network, run_grid_search, y
from scipy import stats
from sklearn import metrics
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold

import foldwise as fw

TINY_NETWORK = make_small_network(width=4, epoch_count=10)


def list_candidates(space, **options):
    return run_grid_search(space=space, folds=2, refit=False, **options).candidates.sort("candidate")


def list_architectures_by_trainer(result):
    candidates_by_trainer = result.candidates.partition_by("trainer")
    return [set(candidates.select("hidden", "embedding", "members").rows()) for candidates in candidates_by_trainer]


def compute_mean_cost(y_true, y_pred):
    return np.mean((y_true != y_pred) * np.where(y_true == 1, 5, 1))


def test_space_accepts_grids_lists_of_grids_and_distributions():
    assert list_candidates([{"hidden": [4, "3x2"]}, {"activation": ["tanh"]}])["hidden"].to_list() == ["4", "3x2", None]
    assert list_candidates(None, hidden=(3, 2))["hidden"].to_list() == ["3x2"]
    assert list_candidates(GRID, candidates=4).select(list(GRID)).n_unique() == 4
    distributions = {"trainer__learning_rate": stats.loguniform(0.001, 0.1), "hidden": stats.randint(2, 5)}
    learning_rates = list_candidates(distributions, candidates=5)["trainer__learning_rate"]
    assert learning_rates.is_between(0.001, 0.1).sum() == learning_rates.n_unique() == 5
    assert len(list_candidates({"trainer": [fw.Backprop(epochs=2), fw.Swarm(4, 2)]})) == 2
    large_grid = {"hidden": range(1, 4), "trainer__momentum": np.linspace(0, 0.9, 10**5)}
    assert len(list_candidates(large_grid, candidates=3)) == 3


def test_trainers_are_compared_on_same_architectures_and_reach_similar_losses():
    result = fw.search(*load_iris(return_X_y=True), trainer=["backprop", "swarm", "genetic"], k=5)
    assert list_architectures_by_trainer(result) == [{(hidden, "robust", 1) for hidden in ("4", "8", "16")}] * 3
    best_losses = result.candidates.group_by("trainer").min()["log_loss"]
    assert best_losses.max() < 1.5 * best_losses.min()


@pytest.mark.parametrize("embedding", [None, "piecewise"])
def test_user_hyperparameters_apply_to_every_trainer(embedding):
    space = {"trainer": [fw.Backprop(epochs=5), fw.Swarm(4, 5)], "hidden": [3], "embedding": [embedding]}
    result = fw.search(*load_iris(return_X_y=True), space=space, k=3)
    assert list_architectures_by_trainer(result) == [{("3", embedding, 1)}] * 2


def test_splitter_receives_groups():
    groups = np.arange(200) // 5
    result = run_grid_search(pd.DataFrame(X)[::-1], y, folds=GroupKFold(4), group=groups)
    assert result.predictions.with_columns(group=groups).select("group", "fold").n_unique() == 40


@pytest.mark.parametrize(
    ("custom_metric", "built_in_name", "sign"),
    [
        (metrics.roc_auc_score, "auc", 1),
        (metrics.zero_one_loss, "accuracy", -1),
        (metrics.log_loss, "log_loss", 1),
        (metrics.get_scorer("neg_brier_score"), "brier", -1),
    ],
)
def test_custom_metric_ranks_candidates_like_its_built_in_equivalent(custom_metric, built_in_name, sign):
    options = {"model": TINY_NETWORK, "space": {"trainer__learning_rate": [1e-5, 0.003, 0.03]}}
    result = fw.search(*make_binary_data(240), metric=custom_metric, **options)
    expected = fw.search(*make_binary_data(240), metric=built_in_name, **options)
    assert result.best_params == expected.best_params
    expected_differences = sign * np.diff(expected.candidates[built_in_name])
    assert np.diff(result.candidates[result.metric]) == pytest.approx(expected_differences, abs=1e-6)


def test_custom_metric_is_pooled_under_leave_one_out():
    features, labels = make_binary_data(240)
    result = fw.evaluate(
        features[:40], labels[:40], model=LogisticRegression(), metric=compute_mean_cost, scheme="loo", jobs=1
    )
    predictions = result.predictions.to_pandas()
    estimate = result.estimate["compute_mean_cost"]
    assert estimate.low < estimate.value
    assert estimate.value == pytest.approx(compute_mean_cost(predictions["actual"], predictions["prediction"]))


@pytest.mark.parametrize("pos_label", ["Bad", "Poor"], ids=["sorts first", "sorts last"])
def test_custom_metric_receives_probability_of_positive_class(pos_label):
    def compute_squared_error(y_true, y_prob):
        return np.mean(((y_true == pos_label) - y_prob) ** 2)

    features, class_indices = make_binary_data(240)
    labels = np.where(class_indices, pos_label, "Good")
    custom_metrics = {
        "brier": compute_squared_error,
        "average_precision": metrics.average_precision_score,
        "auc": metrics.roc_auc_score,
    }
    for built_in_name, custom_metric in custom_metrics.items():
        result = fw.evaluate(features, labels, positive=pos_label, model=TINY_NETWORK, metric=custom_metric)
        assert result.best_score == pytest.approx(result.estimate[built_in_name].value)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"target": np.ones(200)}, "only one"),
        ({"target": y[:-1]}, "199 values"),
        ({"target": np.r_[np.inf, X[1:, 0]]}, "infinite in row 1"),
        ({"data": np.where(X[3, 2] == X, np.inf, X)}, '"x2".*infinite value in row 4'),
        ({"data": X[:9], "target": y[:9]}, "10 folds from 9 rows"),
        ({"data": np.zeros((200, 2))}, "No column.*usable"),
        ({"space": {"hiden": [4]}}, 'Did you mean "hidden"'),
        ({"space": {"learning_rate": [0.1]}}, 'Did you mean "trainer__learning_rate"'),
        ({"space": {"trainer__epochs": 5}}, "must be a list"),
        ({"space": {"hidden": range(1, 999), "members": range(1, 999)}}, "996,004 candidates"),
        ({"space": None, "trainer": "swarm", "param": {"momentum": [0]}}, '"momentum" belongs to backprop'),
        ({"positive": 7}, '"7"'),
        ({"weight": -np.ones(200)}, "negative in row 1"),
        ({"task": "regression"}, "must agree"),
        ({"stratfy": False}, 'Did you mean "stratify"'),
        ({"select": "worst"}, "select must be"),
        ({"nested": True, "scheme": "holdout"}, "nested"),
        ({"refit": False, "seed": -1}, "seed must be"),
        ({"folds": 3, "k": 4}, "either `folds` or `k`"),
        ({"params": {"sample_weight": y}}, "params is passed to the `fit` method"),
        ({"space": None, "compact": True, "bagging": True}, "compact=True produces a single network"),
    ],
)
def test_invalid_arguments_raise_before_training_or_writing(options, expected_message, monkeypatch, tmp_path):
    monkeypatch.delattr("foldwise.estimators.neural_network.distillation.train_networks")
    monkeypatch.delattr("foldwise.estimators.neural_network.training.train_networks")
    with pytest.raises(fw.InputError, match=expected_message):
        run_grid_search(out=tmp_path / "run", **options)
    assert not list(tmp_path.iterdir())
