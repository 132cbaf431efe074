"""`search` and `evaluate` from end to end: cross-validation, selection and refit."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from classification_data import GRID, X, make_binary_data, make_small_network, run_grid_search, y
from sklearn import metrics
from sklearn.datasets import load_iris, make_classification, make_friedman1
from sklearn.model_selection import PredefinedSplit

import foldwise as fw

TINY_NETWORK = make_small_network(width=4, epoch_count=10)


def test_search_scores_every_candidate_on_stratified_folds_and_refits_best():
    result = run_grid_search(metric="auc")
    assert len(result.candidates) == 6
    assert len(result.fold_scores) == 60
    assert result.best_score == result.candidates["auc"].max() == result.candidates["auc"][0]
    assert result.predictions["row"].to_list() == list(range(1, 201))
    folds = result.predictions.partition_by("fold")
    assert np.ptp([fold["actual"].sum() for fold in folds]) <= 1
    fold_scores = [metrics.roc_auc_score(fold["actual"], fold["probability_1"]) for fold in folds]
    assert result.best_score == pytest.approx(np.mean(fold_scores))
    assert {name: result.model.get_params()[name] for name in GRID} == result.best_params
    assert result.model.score(X, y) > 0.8


@pytest.mark.parametrize(
    "options", [{}, {"model": None, "space": None}, {"space": None, "trainer": ["swarm", "genetic"], "hidden": [3]}]
)
def test_result_does_not_depend_on_thread_count(options):
    serial, parallel = (
        run_grid_search(jobs=thread_count, folds=5, importance=True, **options) for thread_count in (1, 3)
    )
    assert repr(serial.estimate) == repr(parallel.estimate)
    assert serial.candidates.equals(parallel.candidates)
    assert serial.predictions.equals(parallel.predictions)
    assert serial.importance.equals(parallel.importance)
    assert serial.findings == parallel.findings
    np.testing.assert_array_equal(serial.model.predict_proba(X), parallel.model.predict_proba(X))


def test_diverged_candidate_is_ranked_last_and_does_not_affect_others():
    def search_learning_rates(*learning_rates):
        return run_grid_search(space={"trainer__optimizer": ["sgd"], "trainer__learning_rate": learning_rates})

    expected_candidates = search_learning_rates(0.01, 0.1).candidates
    result = search_learning_rates(1e6, 0.01, 0.1)
    assert result.candidates.select("status", "trainer__learning_rate", "auc").row(-1) == ("diverged", 1e6, None)
    assert result.candidates[:2].drop("candidate").equals(expected_candidates.drop("candidate"))
    assert "diverged" in [finding.code for finding in result.findings]
    with pytest.raises(fw.InputError, match="Every candidate diverged"):
        search_learning_rates(1e6, 1e7)


@pytest.mark.parametrize(
    "model", [fw.NetClassifier(), fw.NetClassifier((3,), trainer=fw.Swarm(8, 20)), "linear", fw.NetRegressor()]
)
def test_changes_within_test_fold_do_not_affect_predictions_for_its_other_rows(model):
    fold_indices = np.arange(200) % 4
    table = pd.DataFrame(X).assign(shop=np.random.default_rng(0).integers(40, size=200).astype(str))
    modified_table = table.copy()
    modified_table.loc[0, [0, 1, "shop"]] = 1e9, np.nan, "00 new"
    modified_labels = np.where(fold_indices == 0, 1, y)

    options = {"model": model, "folds": PredefinedSplit(fold_indices)}
    original = fw.evaluate(table, y, **options).predictions.drop("actual")
    modified = fw.evaluate(modified_table, modified_labels, **options).predictions.drop("actual")
    assert original[4::4].equals(modified[4::4])  # The other rows of fold 0.
    assert not original[1::4].equals(modified[1::4])  # Fold 1, whose model is trained on the modified rows.


def test_estimates_do_not_depend_on_sort_order_of_labels():
    is_minority = (y == 1) & (X[:, 0] > -1)
    positive_first = run_grid_search(X, np.where(is_minority, "a", "z"))
    positive_last = run_grid_search(X, np.where(is_minority, "z", "a"))
    assert (positive_first.positive, positive_last.positive) == ("a", "z")
    for name, estimate in positive_first.estimate.items():
        expected = positive_last.estimate[name]
        assert (estimate.value, estimate.low) == pytest.approx((expected.value, expected.low))


def test_arrays_frames_and_files_give_same_predictions(tmp_path):
    frame = pl.DataFrame(X, [f"x{index}" for index in range(6)]).with_columns(y=y)
    frame.write_csv(tmp_path / "table.csv")
    frame.write_parquet(tmp_path / "table.parquet")
    folds = PredefinedSplit(np.arange(200) % 5)
    expected = run_grid_search(X, y, folds=folds).predictions
    for data, target in [
        (np.asfortranarray(X), list(y)),
        (frame.to_pandas(), frame["y"]),
        (frame, "y"),
        (frame.to_pandas(), "y"),
        (pa.table(frame), "y"),
        (tmp_path / "table.csv", "y"),
        (str(tmp_path / "table.parquet"), "y"),
    ]:
        assert run_grid_search(data, target, folds=folds).predictions.equals(expected)


def test_regression_is_scored_in_units_of_target():
    features, targets = make_friedman1(300, random_state=0)
    result = fw.evaluate(features, 1e3 * targets + 1.7e9)
    expected_rmse = metrics.root_mean_squared_error(result.predictions["actual"], result.predictions["prediction"])
    assert result.task == "regression"
    assert result.positive is None
    assert result.estimate["rmse"].value == pytest.approx(expected_rmse)
    assert result.estimate["r2"].low > 0.8


def test_excluded_rows_and_columns_are_reported_and_outputs_stay_aligned():
    table = pl.DataFrame(X).with_columns(
        y=pl.Series(y).scatter([0, 5], None),
        w=pl.Series(1 + y % 2 * 2.0).scatter(7, 0),
        constant=1,
        note=pl.format("remark {}", pl.int_range(200)),
        customer_id=pl.int_range(200) * 3,
    )
    result = run_grid_search(table, "y", weight="w", drop="column_5")
    assert result.rows == 197
    assert result.left_out.rows == {"the target is blank": 2, "the weight is zero or blank": 1}
    assert set(result.left_out.columns) == {"w", "constant", "note", "customer_id", "column_5"}
    assert all(f'"{name}"' in str(result) for name in result.left_out.columns)
    predictions = result.predictions
    assert predictions["row"].to_list() == [index + 1 for index in range(200) if index not in (0, 5, 7)]
    assert result.best_score == pytest.approx(
        metrics.log_loss(predictions["actual"], predictions["probability_1"], sample_weight=predictions["weight"])
    )
    assert len(result.model.predict(table.drop("constant", "w", "y"))) == len(result.folds) == 200


def test_class_absent_from_training_fold_has_probability_column():
    result = fw.evaluate(np.array([[0.0], [1.0], [2.0]]), [0, 0, 1], folds=2)
    assert result.predictions["probability_1"].is_between(0, 1).all()
    assert any("1 row" in finding.message for finding in result.findings)


def test_built_in_search_blends_candidates_and_keeps_fixed_hyperparameters():
    network = fw.NetClassifier(activation="logistic", trainer=fw.Backprop(epochs=7))
    result = fw.search(X, y, model=network, effort="quick")
    assert result.candidates["share"].sum() == 1
    components = getattr(result.model, "estimators_", [result.model])
    ensemble_weights = getattr(result.model, "shares_", [1])
    assert {(component.activation, len(component.loss_curve_)) for component in components} == {("logistic", 7)}
    expected = sum(
        weight * component.predict_proba(X) for weight, component in zip(ensemble_weights, components, strict=True)
    )
    np.testing.assert_allclose(result.model.predict_proba(X), expected, atol=1e-6)


def test_bagging_averages_one_fit_per_bootstrap_sample():
    features, labels = make_binary_data(240)
    result = fw.search(features, labels, model=TINY_NETWORK, space={}, bagging=True, repeats=7)
    component_outputs = [component.predict_proba(features) for component in result.model.estimators_]
    assert len(component_outputs) == 7
    assert not np.allclose(component_outputs[0], component_outputs[1])
    np.testing.assert_allclose(result.model.predict_proba(features), np.mean(component_outputs, 0), atol=1e-6)
    assert result.predictions["row"].is_unique().all()


def test_one_se_rule_selects_smallest_network_within_one_standard_error():
    space = {"hidden": [(48,), (40,), (32,), (1,)], "random_state": range(3)}
    best, one_se = (
        fw.search(*make_binary_data(240), model=TINY_NETWORK, space=space, select=rule) for rule in ("best", "one-se")
    )
    assert one_se.best_params["hidden"] == (32,)
    assert one_se.best_score > best.best_score  # The score is a loss.


def test_pruning_is_opt_in_for_user_space_and_leaves_no_overall_score():
    space = {"trainer__learning_rate": [1e-6, 0.03], "hidden": [(16,)]}
    unpruned, pruned = (
        fw.search(*make_binary_data(240), model=TINY_NETWORK, space=space, prune=prune) for prune in (None, True)
    )
    assert unpruned.candidates["status"].to_list() == ["ok", "ok"]
    assert pruned.candidates.select("status", "log_loss").rows() == [("ok", unpruned.best_score), ("dropped", None)]
    assert 3 <= pruned.fold_scores.filter(candidate=1)["log_loss"].count() <= 5


def test_dominated_candidate_is_pruned_after_one_fold_on_large_table():
    features, labels = make_classification(20_000, 6, random_state=0)
    space = {"trainer__learning_rate": [1e-6, 0.03]}
    result = fw.search(features, labels, model=TINY_NETWORK, space=space, prune=True, refit=False)
    assert result.fold_scores.filter(candidate=1)["log_loss"].count() == 1


def test_evaluation_refits_lazily_and_rejects_modified_data():
    features, labels = load_iris(return_X_y=True)
    unpickled = pickle.loads(pickle.dumps(fw.evaluate(features, labels)))
    assert unpickled.model.score(features, labels) > 0.9
    result = fw.evaluate(features, labels)
    features[0, 0] = 99
    with pytest.raises(fw.InputError, match="has changed"):
        result.model.predict(features)


@pytest.mark.parametrize(
    ("filename", "target", "min_auc"),
    [("colon_alon.csv", "class", 0.8), ("mammography.csv", "class", 0.92), ("hypothyroid.csv", "Class", 0.95)],
)
def test_built_in_search_handles_wide_imbalanced_and_incomplete_tables(reference, filename, target, min_auc):
    assert fw.search(reference / "tables" / filename, target, effort="quick").estimate["auc"].value > min_auc
