"""The estimator for networks evaluates the same coalitions as a prediction of whole rows would."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from foldwise.estimators.neural_network.description import EMBEDDING_DESCRIPTIONS
from foldwise.execution.thread_pool import ThreadPool
from foldwise.inspection import network_shapley
from foldwise.inspection.attributions import _build_value_pool
from foldwise.inspection.shapley import BlackBoxEstimator, EnsembleTerm, ShapleyExplainer, enumerate_coalitions

ROW_COUNT = 400
EXPLAINED_ROW_COUNT = 3


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    words = ["usual", "talk", "refund", "late", "thanks", "again"]
    return pl.DataFrame(
        {
            "amount": rng.normal(size=ROW_COUNT),
            "debt": np.where(np.arange(ROW_COUNT) % 7 == 1, np.nan, rng.lognormal(size=ROW_COUNT)),
            "region": rng.choice(["north", "south", "east", None], ROW_COUNT).tolist(),
            "shop": [f"shop {index % 140}" for index in rng.permutation(ROW_COUNT)],
            "opened": pl.Series(18_000 + np.arange(ROW_COUNT)).cast(pl.Date),
            "note": [f"{' '.join(rng.choice(words, 5))} {index}" for index in range(ROW_COUNT)],
        }
    )


@pytest.fixture(scope="module")
def scores(table):
    is_north = (table["region"] == "north").fill_null(False).cast(int)
    is_sunday = (table["opened"].dt.weekday() == 7).cast(int)
    has_refund = table["note"].str.contains("refund").cast(int)
    return (
        table["amount"] * (1 + 2 * is_north) + table["debt"].fill_nan(3) / 2 + 4 * is_sunday + has_refund
    ).to_numpy()


def fit_predictor(table, y, model, **options):
    """Return the predictor of `model`, with a background of four rows, and the rows to explain."""
    predictor = fw.evaluate(table, y, model=model, k=2, group="none", jobs=1, **options)._with_explanations._predictor
    assert predictor.schema.used_columns == tuple(table.columns)
    background = predictor.background.gather_rows(np.tile(np.arange(4), (table.width, 1)))
    rows = table[:EXPLAINED_ROW_COUNT]
    row_values = _build_value_pool(predictor.schema, next(predictor.schema.read_chunks(rows)), rows)
    return replace(predictor, background=background), row_values


def compute_relative_error(predictor, row_values, output_indices):
    explainer = ShapleyExplainer.from_predictor(predictor, 0, ThreadPool(1))
    assert isinstance(explainer.estimator, network_shapley.NetworkShapleyEstimator)
    coalitions = enumerate_coalitions(len(row_values.parsed_columns), predictor.background.row_count)
    exact_explainer = replace(
        explainer, estimator=BlackBoxEstimator([EnsembleTerm(predictor, coalitions)], ThreadPool(1))
    )
    base_values, actual = explainer.explain_rows(row_values, output_indices)
    expected_base_values, expected = exact_explainer.explain_rows(row_values, output_indices)
    assert base_values == pytest.approx(expected_base_values)
    assert actual.sum(axis=1) == pytest.approx(expected.sum(axis=1))
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.fixture
def many_paths(monkeypatch):
    monkeypatch.setattr(network_shapley, "MIN_PATH_COUNT", 2000)


@pytest.mark.usefixtures("many_paths")
@pytest.mark.parametrize("embedding", EMBEDDING_DESCRIPTIONS)
def test_values_converge_to_exact_ones_for_each_embedding(table, scores, embedding):
    model = fw.NetClassifier((5, 3), embedding=embedding, members=2, trainer=fw.Backprop(epochs=20))
    predictor, row_values = fit_predictor(table, np.digitize(scores, [1, 3]), model)
    assert compute_relative_error(predictor, row_values, np.arange(EXPLAINED_ROW_COUNT)) < 0.01


@pytest.mark.usefixtures("many_paths")
@pytest.mark.parametrize(("hidden", "loss"), [((), "squared_error"), (9, "squared_error"), (9, "poisson")])
def test_values_converge_to_exact_ones_for_trending_target(table, scores, hidden, loss):
    model = fw.NetRegressor(hidden, loss=loss, members=2, trainer=fw.Backprop(epochs=20))
    predictor, row_values = fit_predictor(table, 20 + scores + np.arange(ROW_COUNT) / 10, model, time="opened")
    assert predictor.components[0].encoder.trends
    assert compute_relative_error(predictor, row_values, np.zeros(EXPLAINED_ROW_COUNT, int)) < 0.01


def test_path_weights_sum_to_member_weights_and_equally_over_background_rows():
    member_weights = np.array([0.5, 0.001, 0.499])
    paths = network_shapley.sample_paths(member_weights, shape=(5, 8, 40), seed=0)
    assert [member_paths.weights.sum() for member_paths in paths] == pytest.approx(member_weights)
    row_weights = sum(np.bincount(member_paths.background_indices, member_paths.weights, 8) for member_paths in paths)
    assert row_weights == pytest.approx(np.full(8, 1 / 8))


def test_allocate_paths_follows_square_root_of_gap_and_gives_each_pair_one():
    gaps = np.array([[0.75, 0.1875, 0.0625, 0], [0, 0, 0, 0]])
    assert network_shapley.allocate_paths(gaps, 8).tolist() == [[8, 7, 4, 1], [1, 1, 1, 1]]


def test_values_depend_on_neither_threads_nor_blocks_and_are_zero_for_ignored_features(monkeypatch):
    X = np.random.default_rng(0).normal(size=(300, 8))
    model = fw.NetRegressor(4, embedding="screened", members=2, trainer=fw.Backprop(epochs=20))
    result = fw.evaluate(X, X[:, 0] + np.abs(X[:, 1]), model=model, k=2, jobs=1)
    expected = result.explain(X[:5], jobs=1)
    is_ignored = result._predictor.components[0].encoder.inverse_scales == 0
    assert is_ignored.any()
    assert not expected.drop("base").to_numpy()[:, is_ignored].any()
    monkeypatch.setattr(network_shapley, "BLOCK_FLOAT_COUNT", 1)
    assert result.explain(X[:5], jobs=2).equals(expected)
