"""A clone of `Result.model` applies the search's threshold, dropped columns and reading options."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

import foldwise as fw
from foldwise.estimators.fingerprint import compute_value_fingerprint

ROW_COUNT = 240
THRESHOLD = 0.15
FAST_OPTIONS = {"k": 2, "jobs": 1, "importance": False}
SEARCH_OPTIONS = {
    "drop": ["leak"],
    "id": "customer",
    "threshold": THRESHOLD,
    "positive": "no",
    "missing": ["-999", "visits=0"],
    "categorical": ["store"],
    "numeric": ["dose"],
    "date": ["serial_day"],
    "decimal": ",",
    "date_order": "dmy",
    "keep_case": True,
}
MODEL_OPTIONS = {
    "network": {"hidden": [4]},
    "ensemble": {"effort": "quick"},
    "built-in": {"model": "linear"},
    "external": {"model": LogisticRegression()},
}


def make_table(seed):
    """Return features of which each is misread without one of `SEARCH_OPTIONS`, and the labels."""
    rng = np.random.default_rng(seed)
    temperatures = rng.normal(20, 3, ROW_COUNT).round(1)
    is_yes = temperatures + 3 * rng.logistic(size=ROW_COUNT) > 21
    X = pd.DataFrame(
        {
            "customer": rng.normal(size=ROW_COUNT),
            "leak": is_yes + rng.normal(0, 0.05, ROW_COUNT),
            "temperature": np.where(rng.random(ROW_COUNT) < 0.15, -999, temperatures),
            "visits": rng.integers(4, size=ROW_COUNT),
            "store": rng.integers(6, size=ROW_COUNT),
            "dose": rng.choice(["1", "2", "5", "trace"], ROW_COUNT),
            "serial_day": rng.integers(45000, 45300, ROW_COUNT),
            "price": [f"1.{digits}" for digits in rng.integers(100, 999, ROW_COUNT)],
            "opened": [f"0{day}/0{month}/2024" for day, month in rng.integers(1, 10, (ROW_COUNT, 2))],
            "grade": rng.choice(["a", "A", "b"], ROW_COUNT),
        }
    )
    return X, np.where(is_yes, "yes", "no")


def extract_features(model, X):
    """Return the numeric values and the category codes that `model` reads from `X`."""
    schema = model.predictor_.schema
    (table,) = schema.read_chunks(X)
    features = schema.extract_features(table, X)
    return np.hstack([features.numeric_values, features.category_codes])


@pytest.fixture(scope="module", params=MODEL_OPTIONS)
def models_by_origin(request, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("run")
    options = FAST_OPTIONS | SEARCH_OPTIONS | MODEL_OPTIONS[request.param]
    result = fw.search(*make_table(0), out=run_directory, **options)
    return {"fresh": result.model, "loaded": fw.load(run_directory).model}


@pytest.fixture(params=["fresh", "loaded"])
def model(request, models_by_origin):
    return models_by_origin[request.param]


@pytest.mark.parametrize("convert_frame", [pd.DataFrame, pl.from_pandas, pd.DataFrame.to_numpy])
def test_clone_reads_same_features_as_search(model, convert_frame):
    X, y = make_table(1)
    X = convert_frame(X)
    refitted_model = clone(model).fit(X, y)
    features = extract_features(refitted_model, X)
    assert features.shape[1] == 20  # 4 numbers, 2 dates of 7 features each, and 2 categories.
    np.testing.assert_array_equal(features, extract_features(model, X))


def test_clone_does_not_need_dropped_or_id_columns(model):
    X, y = make_table(1)
    reduced_X = X.drop(columns=["leak", "customer"])
    refitted_model = clone(model).fit(X, y)
    assert refitted_model.predictor_.id_column == "customer"
    expected = clone(model).fit(reduced_X, y).predict_proba(reduced_X)
    np.testing.assert_array_equal(refitted_model.predict_proba(reduced_X), expected)


def test_threshold_and_positive_class_survive_repeated_cloning_and_pickling(model):
    X, y = make_table(1)
    refitted_model = clone(pickle.loads(pickle.dumps(clone(model))).fit(X, y)).fit(X, y)
    probabilities = refitted_model.predict_proba(X)[:, 0]
    assert ((probabilities >= THRESHOLD) & (probabilities < 0.5)).any()
    np.testing.assert_array_equal(refitted_model.predict(X) == "no", probabilities >= THRESHOLD)


def test_threshold_applies_when_meta_estimator_encodes_labels(model):
    X, y = make_table(1)
    voter = VotingClassifier([("model", model)]).fit(X, y)
    np.testing.assert_array_equal(voter.predict(X), clone(model).fit(X, y).predict(X))


def test_fit_rejects_labels_without_threshold_class(model):
    X, y = make_table(1)
    with pytest.raises(fw.InputError, match=r"y must contain the class 'no'.*got the classes \['bad', 'good'\]"):
        clone(model).fit(X, np.where(y == "no", "bad", "good"))


def test_clone_uses_every_column_of_unrelated_table(model):
    _, y = make_table(1)
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(ROW_COUNT, 10))).add_prefix("feature_")
    assert extract_features(clone(model).fit(X, y), X).shape[1] == 10


def test_clone_keeps_options_given_by_position_for_array():
    X, y = make_table(0)
    array = X[["leak", "temperature", "store"]].to_numpy()
    options = {"drop": ["x0"], "missing": ["-999"], "categorical": ["x2"], "hidden": [4]}
    model = fw.search(array, y, **options | FAST_OPTIONS).model
    refitted_model = clone(model).set_params(trainer__epochs=3).fit(array, y)
    np.testing.assert_array_equal(extract_features(refitted_model, array), extract_features(model, array))


def test_clone_keeps_options_of_search_on_file_with_decimal_commas(tmp_path):
    X, y = make_table(0)
    X = X[["temperature", "store", "price"]]
    X.assign(y=y).to_csv(tmp_path / "table.csv", sep=";", decimal=",", index=False)
    options = {"decimal": ",", "missing": ["-999"], "categorical": ["store"], "hidden": [4]}
    model = fw.search(tmp_path / "table.csv", "y", **options | FAST_OPTIONS).model
    features = extract_features(clone(model).fit(X, y), X)
    assert features[:, 1].min() > 1000
    np.testing.assert_array_equal(features, extract_features(model, X))


def test_clone_withholds_dropped_columns_from_estimator_that_takes_raw_columns():
    X, y = make_table(0)
    X = X[["leak", "temperature", "visits"]].assign(weight=1.0 + np.arange(ROW_COUNT) % 2)
    estimator = HistGradientBoostingClassifier(max_iter=2)
    model = fw.evaluate(X, y, model=estimator, drop=["leak"], weight="weight", k=2, jobs=1).model
    assert clone(model).fit(X, y).estimators_[0].feature_names_in_.tolist() == ["temperature", "visits"]


def test_clone_reads_numbers_from_earlier_pipeline_step_as_numeric():
    X, y = make_table(0)
    X = X[["grade", "visits"]]
    model = fw.search(X, y, hidden=[4], **FAST_OPTIONS).model
    encoder = make_column_transformer((TargetEncoder(), ["grade"]), remainder="passthrough")
    pipeline = make_pipeline(encoder, clone(model)).fit(X, y)
    assert [column.kind for column in pipeline[-1].predictor_.schema.input_columns] == ["number", "number"]


def test_options_of_network_inside_pipeline_are_saved_and_fingerprinted(tmp_path):
    X, y = make_table(0)
    X = X[["leak", "temperature"]]
    network = fw.search(X, y, hidden=[4], drop=["leak"], threshold=THRESHOLD, **FAST_OPTIONS).model
    network_without_options = fw.NetClassifier(**network.get_params(deep=False))
    assert compute_value_fingerprint(network) != compute_value_fingerprint(network_without_options)
    fw.evaluate(X, y, model=make_pipeline(network), k=2, jobs=1, out=tmp_path)
    refitted_model = clone(fw.load(tmp_path).model).fit(X, y)
    np.testing.assert_array_equal(refitted_model.predict(X), clone(network).fit(X, y).predict(X))
