"""The `monotonic` parameter of the estimators: its forms, its errors, and refitting."""

import numpy as np
import pytest
from monotonic_checks import CONSTRAINTS, assert_monotonic, make_table
from sklearn.base import clone

import foldwise as fw

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # The probe rows are far outside the training range.

TABLE = make_table()
X, Y = TABLE.drop("y"), TABLE["y"]


def make_network(**params):
    return fw.NetRegressor((4,), members=1, trainer=fw.Backprop(epochs=4), **params)


@pytest.mark.parametrize(
    ("monotonic", "expected_message"),
    [
        ({"incme": 1}, 'No column "incme".*income'),
        ({"region": 1}, '"region", which is categorical'),
        ({"opened": 1}, '"opened", which is a date'),
        ({"income": 2}, "1 or -1 by column, got .*income.: 2"),
        ({"income": True}, "1 or -1 by column"),
        ({"income": 1, " income": -1}, '"income" both directions'),
        ([1, 0, -1], "must be a dict"),
        ({0: 1}, 'No column "0"'),
    ],
)
def test_fit_rejects_invalid_constraints(monotonic, expected_message):
    with pytest.raises(fw.InputError, match=expected_message):
        make_network(monotonic=monotonic).fit(X, Y)


def test_fit_rejects_three_classes():
    with pytest.raises(fw.InputError, match="two classes, got 3"):
        fw.NetClassifier(monotonic={"age": 1}).fit(X.drop("region"), X["region"])


@pytest.mark.parametrize("monotonic", [{}, {"income": 0}])
def test_empty_constraints_change_no_prediction(monotonic):
    expected = make_network().fit(X, Y).predict(X)
    assert np.array_equal(make_network(monotonic=monotonic).fit(X, Y).predict(X), expected)


@pytest.mark.parametrize("key", [1, np.int64(1), "x1"])
def test_array_column_is_constrained_by_index_or_positional_name(key):
    frame = X.select("age", "debt")
    expected = make_network(monotonic={"debt": -1}).fit(frame, Y).predict(frame)
    array = frame.to_numpy()
    assert np.array_equal(make_network(monotonic={key: -1}).fit(array, Y).predict(array), expected)


@pytest.mark.parametrize("model", ["net", "tree"])
def test_clone_of_search_model_keeps_constraints_on_an_array(model):
    names = ["income", "age", "debt", "code"]
    result = fw.evaluate(TABLE.select(*names, "y"), "y", model=model, monotonic=CONSTRAINTS, k=2, progress=False)
    refitted = clone(result.model).fit(X.select(names).to_numpy(), Y)
    assert_monotonic(lambda rows: refitted.predict(rows.select(names).to_numpy()))


def test_auto_net_constrains_second_class_even_if_it_is_the_majority():
    labels = make_table(labels=("b", "a"))["y"]
    constraints = {name: -direction for name, direction in CONSTRAINTS.items()}
    model = fw.AutoNetClassifier(effort="quick", cv=2, monotonic=constraints).fit(X, labels)
    assert_monotonic(lambda rows: model.predict_proba(rows)[:, 1], constraints)
