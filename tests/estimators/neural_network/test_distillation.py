"""Compact searches, which distill an ensemble into one small network."""

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from foldwise.estimators.neural_network import distillation

ROW_COUNT = 300


@pytest.fixture(autouse=True)
def _limit_synthetic_rows(monkeypatch):
    monkeypatch.setattr(distillation, "MAX_SYNTHETIC_ROWS", 1000)


def make_table(class_count):
    rng = np.random.default_rng(0)
    x = rng.normal(size=ROW_COUNT)
    areas = rng.choice(["north", "south"], ROW_COUNT)
    signal = np.abs(x) + (areas == "north") + rng.normal(0, 0.1, ROW_COUNT)
    y = signal.argsort().argsort() * class_count // ROW_COUNT if class_count else signal
    return pl.DataFrame({"x": x, "area": areas, "y": y})


@pytest.mark.parametrize(("class_count", "metric"), [(0, "r2"), (2, "accuracy"), (3, "accuracy")])
def test_compact_search_returns_one_small_accurate_network(class_count, metric):
    result = fw.search(make_table(class_count), "y", compact=True, effort="quick", k=2, importance=False)
    assert isinstance(result.model, fw.NetClassifier | fw.NetRegressor)
    assert (result.model.members, result.model.hidden) == (1, (32, 32))
    assert result.estimate[metric].value > 0.8


def test_teachers_do_not_depend_on_test_rows(monkeypatch):
    monkeypatch.setattr(distillation, "TEACHER_FILTERS", {"varied": distillation.TEACHER_FILTERS["varied"]})

    def predict_by_fold(table):
        result = fw.search(table, "y", compact=True, hidden=(4,), folds="fold", refit=False, importance=False)
        return result.predictions.sort("row")["prediction"].to_numpy().reshape(-1, 2).T

    table = make_table(class_count=0).with_columns(fold=pl.int_range(ROW_COUNT) % 2)
    modified_table = table.with_columns(y=pl.when(pl.col("fold") == 0).then(-pl.col("y")).otherwise("y"))
    predictions = predict_by_fold(table)
    modified_predictions = predict_by_fold(modified_table)
    np.testing.assert_array_equal(modified_predictions[0], predictions[0])
    assert (modified_predictions[1] != predictions[1]).all()


@pytest.mark.parametrize("options", [{"model": "linear"}, {"select": "blend"}, {"bagging": True}, {"trainer": "swarm"}])
def test_compact_search_rejects_incompatible_options(options):
    with pytest.raises(fw.InputError, match="compact"):
        fw.search(make_table(class_count=2), "y", compact=True, **options)
