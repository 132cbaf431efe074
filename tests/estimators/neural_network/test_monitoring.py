"""Early stopping and validation curves, for all three trainers."""

from functools import partial

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone

import foldwise as fw
from foldwise.estimators.neural_network import training
from foldwise.estimators.neural_network.monitoring import choose_snapshot_epochs
from foldwise.estimators.neural_network.validation_set import ValidationSet

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 6))
TARGETS = np.exp(0.5 * X[:, 0] + 0.5 * RNG.normal(size=len(X)))
LABELS = X[:, 0] + RNG.normal(size=len(X)) > 0
TRAINER_FACTORIES = {
    "backprop": partial(fw.Backprop, epochs=150, schedule="constant", weight_decay=0),
    "swarm": partial(fw.Swarm, iterations=150),
    "genetic": partial(fw.Genetic, generations=150),
}
for_each_trainer = pytest.mark.parametrize("make_trainer", TRAINER_FACTORIES.values(), ids=TRAINER_FACTORIES)
evaluate = partial(fw.evaluate, k=3, jobs=1)


@pytest.fixture
def validation_calls(monkeypatch):
    """The validation set, the weights and the losses of each evaluation of a trained network."""
    calls = []
    compute_losses = ValidationSet.compute_losses

    def record_call(validation_set, weights):
        losses = compute_losses(validation_set, weights)
        if weights.any():
            calls.append((validation_set, weights.copy(), losses))
        return losses

    monkeypatch.setattr(ValidationSet, "compute_losses", record_call)
    return calls


def get_final_validation_losses(result):
    return result.loss_curves.group_by("fold", maintain_order=True).last()["validation_loss"].to_numpy()


@for_each_trainer
def test_validation_curve_shows_overfitting_and_changes_no_prediction(make_trainer):
    model = fw.NetClassifier((16,), members=2, trainer=make_trainer())
    expected = evaluate(X, LABELS, model=model)
    actual = evaluate(X, LABELS, model=model, validation_curves=True)
    assert actual.run_id == expected.run_id
    assert actual.predictions.equals(expected.predictions)
    assert actual.loss_curves.select(expected.loss_curves.columns).equals(expected.loss_curves)
    np.testing.assert_allclose(get_final_validation_losses(actual), actual.estimate["log_loss"].folds, rtol=1e-5)
    mean_curve = actual.loss_curves.group_by("epoch").mean().sort("epoch")
    assert mean_curve["loss"][-1] < mean_curve["loss"][10]
    assert mean_curve["validation_loss"][-1] > 1.2 * mean_curve["validation_loss"].min()


@pytest.mark.parametrize(
    ("model", "y", "metric", "convert_score"),
    [
        (fw.NetRegressor((4,)), TARGETS, "rmse", np.square),
        (fw.NetRegressor((4,), trainer=fw.Swarm(iterations=20, objective="mae")), TARGETS, "mae", np.asarray),
        (
            fw.NetClassifier((4,), trainer=fw.Genetic(generations=20, objective="error_rate")),
            LABELS,
            "accuracy",
            partial(np.subtract, 1),
        ),
    ],
)
def test_validation_curve_ends_at_fold_score_with_weights_and_time(model, y, metric, convert_score):
    times = np.arange(len(X))
    options = {"time": times, "weight": 1 + times % 3, "validation_curves": True}
    result = evaluate(np.column_stack([X, times + X[:, 1]]), y, model=model, **options)
    expected_losses = convert_score(result.estimate[metric].folds)
    np.testing.assert_allclose(get_final_validation_losses(result), expected_losses, rtol=1e-5)


@pytest.mark.parametrize("loss", ["poisson", "tweedie", "gamma"])
def test_validation_curve_ends_at_fold_deviance(monkeypatch, loss):
    monkeypatch.setattr(training, "_correct_output_bias", lambda *arguments: None)
    metric = f"{loss}_deviance"
    result = evaluate(X, TARGETS, model=fw.NetRegressor((4,), loss=loss), metric=metric, validation_curves=True)
    np.testing.assert_allclose(get_final_validation_losses(result), result.estimate[metric].folds, rtol=1e-5)


def test_validation_curve_of_subsampled_population_ends_at_returned_weights(monkeypatch):
    monkeypatch.setattr("foldwise.engine.optim.sampling.MAX_UNSAMPLED_ROWS", 10)
    monkeypatch.setattr("foldwise.engine.optim.population_training.MAX_UNSAMPLED_ROWS", 10)
    monkeypatch.setattr("foldwise.engine.optim.sampling.INITIAL_SAMPLE_SIZE", 8)
    monkeypatch.setattr("foldwise.engine.optim.sampling.SAMPLE_GROWTH_PER_ITERATION", 1)
    model = fw.NetClassifier((4,), trainer=fw.Genetic(generations=29))
    result = evaluate(X, LABELS, model=model, validation_curves=True)
    assert result.predictions.equals(evaluate(X, LABELS, model=model).predictions)
    np.testing.assert_allclose(get_final_validation_losses(result), result.estimate["log_loss"].folds, rtol=1e-5)


def test_validation_curves_are_default_only_for_user_grid():
    assert "validation_loss" in fw.search(X, LABELS, hidden=[2], k=2).loss_curves.columns
    assert "validation_loss" not in fw.search(X, LABELS, hidden=[2], k=2, validation_curves=False).loss_curves.columns
    assert "validation_loss" not in evaluate(X, LABELS).loss_curves.columns


def test_validation_curves_need_network():
    with pytest.raises(fw.InputError, match="validation_curves=True applies only to networks"):
        evaluate(X, LABELS, model="tree", validation_curves=True)


def test_snapshot_epochs_are_all_if_cheap_and_otherwise_span_training():
    assert choose_snapshot_epochs(30, 60_000, 1000, 2000, 1) == tuple(range(1, 31))
    epochs = choose_snapshot_epochs(5000, 300, 100, 50, 1)
    assert (epochs[0], epochs[-1]) == (1, 5000)
    assert 40 < len(set(epochs)) == len(epochs) < 100


@for_each_trainer
def test_early_stopping_restores_weights_with_lowest_validation_loss(make_trainer, validation_calls):
    trainer = make_trainer(early_stopping=True, validation_fraction=0.25, n_iter_no_change=7)
    model = fw.NetClassifier((16,), members=1, trainer=trainer).fit(X, LABELS)
    validation_sets, weights, losses = zip(*validation_calls, strict=True)
    best_index = np.concatenate(losses).argmin()
    assert len(validation_sets[0].y) == 30
    assert model.n_iter_ == len(model.loss_curve_) == len(losses) == best_index + 1 + 7 < 150
    np.testing.assert_array_equal(model.predictor_.components[0].weights, weights[best_index][0])


@for_each_trainer
def test_early_stopping_lowers_loss_of_overfitting_network(make_trainer):
    models = {
        "full": fw.NetClassifier((16,), trainer=make_trainer()),
        "stopped": fw.NetClassifier((16,), trainer=make_trainer(early_stopping=True, validation_fraction=0.25)),
    }
    estimates = evaluate(X, LABELS, model=models).models
    assert estimates["stopped"]["log_loss"].value < 0.8 * estimates["full"]["log_loss"].value


def test_early_stopping_ends_when_loss_on_separable_rows_falls_by_less_than_tolerance(validation_calls):
    separable_features = X + 10 * LABELS[:, None]
    trainer = fw.Backprop("sgd", epochs=2000, schedule="constant", early_stopping=True)
    model = fw.NetClassifier((4,), trainer=trainer).fit(separable_features, LABELS)
    _, weights, losses = zip(*validation_calls, strict=True)
    assert (np.diff(np.concatenate(losses)) < 0).all()
    assert model.n_iter_ < 200
    np.testing.assert_array_equal(model.predictor_.components[0].weights, weights[-1][0])


def test_early_stopping_ignores_scored_fold():
    folds = np.arange(len(X)) % 3
    changed_targets = np.where(folds == 0, 10 - TARGETS, TARGETS)
    model = fw.NetRegressor((8,), trainer=fw.Backprop(early_stopping=True))
    results = [fw.evaluate(X, y, model=model, folds=folds, validation_curves=True) for y in (TARGETS, changed_targets)]
    first, second = (result.predictions.sort("row")["prediction"].to_numpy()[folds == 0] for result in results)
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("option", ["group", "time"])
def test_early_stopping_holds_out_whole_groups_or_latest_rows(option, validation_calls):
    keys = np.arange(len(X)) // 4
    model = fw.NetRegressor((2,), members=1, trainer=fw.Backprop(epochs=1, early_stopping=True))
    result = evaluate(X, np.arange(len(X)) + 0.5, model=model, **{option: keys})
    assert result.model.n_iter_ == 1
    assert len(validation_calls) == 4
    for validation_set, _, _ in validation_calls:
        assert set(np.bincount(keys[validation_set.y.astype(int)])) == {0, 4}
    if option == "time":
        assert validation_calls[-1][0].y.astype(int).tolist() == list(range(108, 120))


def test_early_stopped_candidate_does_not_depend_on_its_batch():
    params = {"early_stopping": [True], "embedding": ["robust"], "members": [2], "n_iter_no_change": [3]}
    search = partial(fw.search, X, LABELS, hidden=[3], k=3)
    together = search(param=params | {"learning_rate": [0.01, 0.03, 0.1, 0.3]})
    alone = search(param=params | {"learning_rate": [together.best_params["trainer__learning_rate"]]})
    assert alone.predictions.equals(together.predictions)
    assert alone.loss_curves.drop("loss").equals(together.loss_curves.drop("loss"))
    last_rows = together.loss_curves.group_by("fold").last()
    assert last_rows["epoch"].n_unique() > 1
    assert last_rows.select(pl.col("loss", "validation_loss").is_finite().all()).row(0) == (True, True)


def test_early_stopping_survives_saving_and_cloning(tmp_path):
    model = fw.NetClassifier((4,), trainer=fw.Swarm(early_stopping=True, n_iter_no_change=4))
    result = evaluate(X, LABELS, model=model, out=tmp_path)
    loaded_model = fw.load(tmp_path).model
    assert loaded_model.n_iter_ == result.model.n_iter_ < 300
    assert clone(loaded_model).trainer == model.trainer
    assert "n_iter_no_change=4" in result.methods()


@pytest.mark.parametrize(
    ("name", "value"), [("early_stopping", "yes"), ("validation_fraction", 1), ("n_iter_no_change", 0)]
)
def test_invalid_early_stopping_parameter_is_named(name, value):
    with pytest.raises(fw.InputError, match=f"{name} must be"):
        fw.NetClassifier(trainer=fw.Genetic(**{name: value})).fit(X, LABELS)
