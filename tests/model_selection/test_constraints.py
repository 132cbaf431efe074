"""The `monotonic` option of a run holds for every kind of final model, or the run is refused."""

import numpy as np
import polars as pl
import pytest
from monotonic_checks import CONSTRAINTS, assert_monotonic, compute_steps, make_table
from sklearn.base import clone
from sklearn.neighbors import KNeighborsRegressor

import foldwise as fw

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # The probe rows are far outside the training range.

TABLE = make_table(200)
SEARCH_OPTIONS = {
    "default": {},
    "compact": {"compact": True, "effort": "quick"},
    "proposals": {"effort": "quick", "rounds": 8},
    "trainers": {
        "trainer": ["backprop", "swarm", "genetic"],
        "hidden": [4],
        "param": {"epochs": [8], "iterations": [10], "generations": [10]},
        "select": "blend",
    },
    "models": {"model": ["net", "tree", "baseline"], "effort": "quick"},
    "bagging": {"hidden": [4], "bagging": True, "repeats": 2, "k": None},
    "groups": {"hidden": [4], "group": np.arange(200) // 4},
}


def run_search(table=TABLE, **options):
    return fw.search(table, "y", **{"monotonic": CONSTRAINTS, "k": 2, "importance": False, "progress": False} | options)


@pytest.mark.parametrize("name", SEARCH_OPTIONS)
def test_final_model_is_monotonic(name):
    result = run_search(**SEARCH_OPTIONS[name])
    assert result.monotonic == CONSTRAINTS
    assert_monotonic(result.model.predict)


@pytest.mark.parametrize("model", ["net", "boosting"])
@pytest.mark.parametrize(("labels", "positive"), [(("no", "yes"), None), (("good", "bad"), None), (("b", "a"), "b")])
def test_direction_refers_to_positive_class(model, labels, positive):
    table = make_table(200, labels=labels).cast({"y": pl.Enum(labels)})
    space = {"max_iter": [10]} if model == "boosting" else {"members": [1]}
    constraints = {name: -direction if positive else direction for name, direction in CONSTRAINTS.items()}
    result = run_search(table, model=model, space=space, positive=positive, monotonic=constraints)
    assert result.monotonic == constraints
    positive_index = result.classes.index(positive or labels[1])
    assert_monotonic(lambda rows: result.model.predict_proba(rows)[:, positive_index], constraints)


@pytest.mark.parametrize("options", [{"hidden": [4]}, {"model": "forest", "space": {"n_estimators": [3]}}])
def test_loaded_model_keeps_constraints_when_refitted(options, tmp_path):
    run_search(**options, out=tmp_path)
    loaded = fw.load(tmp_path)
    assert loaded.monotonic == CONSTRAINTS
    other_table = make_table(200, seed=2).filter(pl.col("region") != "south")  # It has fewer encoded columns.
    assert_monotonic(clone(loaded.model).fit(other_table.drop("y"), other_table["y"]).predict)


@pytest.mark.parametrize("direction", [1, -1])
def test_linear_trend_is_extrapolated_only_in_the_constrained_direction(direction):
    rng = np.random.default_rng(0)
    price = np.arange(200) / 10 + rng.normal(size=200)
    table = pl.DataFrame({"day": range(200), "price": price, "y": 100 + 3 * price + rng.normal(size=200)})
    result = run_search(table, time="day", hidden=[4], monotonic={"price": direction})
    rows = table.drop("y").tail(3)
    steps = compute_steps(result.model.predict, rows, "price", np.linspace(-20, 100, 13))
    assert (direction * steps).min() >= -1e-6
    assert (steps[:, -1].min() > 0.05) == (direction == 1)


def test_constraints_can_be_searched_as_a_hyperparameter():
    result = run_search(monotonic=None, space={"monotonic": [None, {"debt": -1}], "hidden": [(16,)]})
    assert result.best_params["monotonic"] is None
    assert result.monotonic == {}


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"monotonic": {"incme": 1}}, 'No column "incme".*income'),
        ({"monotonic": {"region": 1}}, "categorical"),
        ({"monotonic": {"region": 1}, "model": "boosting"}, "categorical"),
        ({"monotonic": {"income": "up"}}, "for .income., got 'up'"),
        ({"monotonic": {"y": 1}}, "it is the target"),
        ({"drop": ["debt"]}, '"debt", which is not one: you dropped it'),
        ({"model": ["net", "linear"]}, "model linear cannot guarantee"),
        ({"model": KNeighborsRegressor()}, "model KNeighborsRegressor cannot guarantee"),
        ({"model": fw.NetRegressor(monotonic={"age": 1})}, "constraints of its own"),
        ({"model": "boosting", "space": {"loss": ["poisson", "absolute_error"]}}, "with the loss absolute_error"),
        ({"space": {"monotonic": [None]}}, "search space sets the constraints"),
        ({"model": "tree", "space": {"monotonic_cst": [None]}}, "search space sets the constraints"),
    ],
)
def test_search_rejects_constraints_that_cannot_hold(options, expected_message):
    with pytest.raises(fw.InputError, match=expected_message):
        run_search(**options)


def test_search_rejects_three_classes():
    with pytest.raises(fw.InputError, match="two classes, got 3"):
        fw.search(TABLE, "region", monotonic={"age": 1})
