"""The weights of a network, the coefficients of a linear model, and their tables."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit, softmax
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, OneHotEncoder, RobustScaler, StandardScaler

import foldwise as fw

RNG = np.random.default_rng(0)
Z_SCORES = RNG.normal(size=(150, 3))
X = Z_SCORES * [1, 50, 0.01] + [3, -200, 1]
SCORES = Z_SCORES @ [1, -1, 0.5] + RNG.normal(size=len(X))
LABELS = (SCORES > 0.5).astype(int)
CLASS_NAMES = np.array(["c", "a", "b"])[np.digitize(SCORES, [-1, 1])]
COLORS = RNG.choice(["red", "blue"], len(X))
FRAME = pd.DataFrame({"age": X[:, 0], "income": np.where(np.arange(len(X)) % 9, X[:, 1], np.nan), "color": COLORS})
ACTIVATIONS = {
    "relu": partial(np.maximum, 0),
    "tanh": np.tanh,
    "logistic": expit,
    "identity": np.asarray,
    "exp": np.exp,
    "softmax": partial(softmax, axis=-1),
}
evaluate = partial(fw.evaluate, k=2, jobs=1)


def run_forward_pass(model, inputs):
    activations = [model.activation] * (len(model.coefs_) - 1) + [model.out_activation_]
    outputs = inputs
    for coefs, intercepts, activation in zip(model.coefs_, model.intercepts_, activations, strict=True):
        outputs = ACTIVATIONS[activation](outputs @ coefs + intercepts[:, None])
    return outputs.mean(axis=0)


@pytest.mark.parametrize(
    ("hidden", "activation", "trainer"),
    [
        ((5, 4), "relu", fw.Backprop()),
        ((3,), "tanh", fw.Swarm(iterations=9)),
        ((), "logistic", fw.Genetic(generations=9)),
    ],
)
@pytest.mark.parametrize("y", [LABELS, 1 - LABELS, CLASS_NAMES], ids=["binary", "reversed", "multiclass"])
def test_numpy_reproduces_probabilities_from_raw_features(hidden, activation, trainer, y):
    model = fw.NetClassifier(hidden, activation, embedding=None, members=2, trainer=trainer).fit(X, y)
    outputs = run_forward_pass(model, X)
    output_count = 3 if y is CLASS_NAMES else 1
    assert model.coefs_[0].shape == (2, 3, (*hidden, output_count)[0])
    np.testing.assert_allclose(outputs, model.predict_proba(X)[:, -output_count:], atol=1e-5)


@pytest.mark.parametrize(("loss", "y"), [("squared_error", 40 * SCORES + 7), ("poisson", np.exp(SCORES / 4))])
def test_numpy_reproduces_regression_with_categories_and_missing_values(loss, y):
    model = fw.NetRegressor((4,), "logistic", embedding=None, loss=loss).fit(FRAME, y)
    inputs = {
        "age": FRAME["age"],
        "income": FRAME["income"].fillna(FRAME["income"].mean()),
        "income is missing": FRAME["income"].isna(),
        "color=red": COLORS == "red",
        "color=blue": COLORS == "blue",
    }
    input_matrix = np.column_stack([inputs[name] for name in model.get_feature_names_out()]).astype(float)
    np.testing.assert_allclose(run_forward_pass(model, input_matrix)[:, 0], model.predict(FRAME), atol=1e-3)


@pytest.mark.parametrize("hidden", [(), (3,)])
def test_weights_include_trend_of_time_ordered_regression(hidden):
    times = np.arange(len(X))
    features = np.column_stack([X, times + Z_SCORES[:, 0]])
    result = evaluate(features, SCORES + times - 50, model=fw.NetRegressor(hidden, embedding=None), time=times)
    expected = result.model.predict(features)
    actual = run_forward_pass(result.model, features)[:, 0] + features @ result.model.trend_coef_
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    if not hidden:
        *coefs, intercept = result.coefficients(intercept=True)["coefficient"]
        np.testing.assert_allclose(features @ coefs + intercept, expected, atol=1e-3)


@pytest.mark.parametrize("embedding", [None, "robust", "piecewise", "screened", "leaves", "forest"])
def test_every_input_has_distinct_name(embedding):
    rng = np.random.default_rng(0)
    row_count = 600
    words = rng.choice(["good", "bad", "late", "cheap", "loud", "small", "warm", "slow"], (row_count, 9))
    frame = pl.DataFrame(
        {
            "size": rng.normal(size=row_count),
            "day": np.datetime64("2020-01-01") + np.arange(row_count),
            "shop": [f"shop {index % 150}" for index in range(row_count)],
            "review": [" ".join(row) for row in words],
        }
    )
    y = (words == "good").any(axis=1)
    model = fw.NetClassifier((2,), embedding=embedding, members=1, trainer=fw.Backprop(epochs=1)).fit(frame, y)
    names = model.get_feature_names_out().tolist()
    assert len(set(names)) == len(names) == model.coefs_[0].shape[1]
    assert {"size", "day", "day cos(week)", "shop=shop 1", 'review contains "good"'} <= set(names)


def test_unfitted_network_has_no_weights():
    with pytest.raises(NotFittedError):
        _ = fw.NetRegressor().coefs_


@pytest.mark.parametrize(
    ("y", "estimator"), [(LABELS, LogisticRegression()), (CLASS_NAMES, LogisticRegression()), (SCORES, Ridge())]
)
def test_built_in_coefficients_equal_scikit_learn(y, estimator):
    scaler, fitted = make_pipeline(StandardScaler(), estimator).fit(X, y)
    table = evaluate(X, y, model="linear").coefficients()
    np.testing.assert_allclose(table["coefficient"], (fitted.coef_ / scaler.scale_).ravel(), rtol=1e-3)
    extra_columns = ["odds_ratio"] if y is LABELS else ["class"] if y is CLASS_NAMES else []
    assert table.columns == ["feature", "coefficient", *extra_columns]


def test_odds_ratios_are_for_positive_class():
    estimator = LogisticRegression()
    result = evaluate(Z_SCORES, LABELS, model=estimator)
    expected = np.exp(estimator.fit(Z_SCORES, LABELS).coef_[0])
    np.testing.assert_allclose(result.coefficients()["odds_ratio"], expected)
    np.testing.assert_allclose(result.coefficients(hit=0)["odds_ratio"], 1 / expected)
    assert "odds_ratio" not in evaluate(X, LABELS, model=RidgeClassifier()).coefficients().columns


@pytest.mark.parametrize("scaler", [StandardScaler(), RobustScaler(), MinMaxScaler(), MaxAbsScaler()])
def test_pipeline_coefficients_do_not_depend_on_scaler(scaler):
    def build_pipeline(scaling_step):
        numeric_steps = make_pipeline(scaling_step, SimpleImputer(add_indicator=True))
        columns = make_column_transformer((OneHotEncoder(drop="first"), ["color"]), (numeric_steps, ["income", "age"]))
        return make_pipeline(columns, scaling_step, VarianceThreshold(), LinearRegression())

    expected = build_pipeline("passthrough").fit(FRAME, SCORES)[-1]
    table = evaluate(FRAME, SCORES, model=build_pipeline(scaler)).coefficients(intercept=True)
    assert table["feature"].to_list() == ["color_red", "income", "age", "missingindicator_income", "(intercept)"]
    np.testing.assert_allclose(table["coefficient"], [*expected.coef_, expected.intercept_])


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ("tree", "a decision tree, which is not linear"),
        (fw.NetClassifier((2,)), "1 hidden layer"),
        (fw.NetClassifier(()), "unlike embedding=None"),
        (fw.NetClassifier((), embedding=None, members=2), "average of 2 members"),
        (make_pipeline(PCA(), LogisticRegression()), "PCA step"),
    ],
)
def test_coefficients_error_names_reason(model, reason):
    with pytest.raises(fw.InputError, match=reason):
        evaluate(X, LABELS, model=model).coefficients()


def test_run_stores_weights_of_small_network(tmp_path):
    model = fw.NetClassifier((4, 2), embedding=None, members=2)
    evaluate(X, CLASS_NAMES, model=model, out=tmp_path)
    result = fw.load(tmp_path)
    table = pl.read_csv(tmp_path / "network_weights.csv").filter(pl.col("source") != "(intercept)", layer=3)
    np.testing.assert_allclose(table["weight"], result.model.coefs_[2].ravel())
    assert table["target"].head(3).to_list() == ["a", "b", "c"]


def test_run_stores_coefficients(tmp_path):
    result = evaluate(FRAME, LABELS, model="linear", out=tmp_path)
    expected = result.coefficients(intercept=True)
    assert fw.load(tmp_path / "model.zip").coefficients(intercept=True).equals(expected)
    np.testing.assert_allclose(pl.read_csv(tmp_path / "coefficients.csv")["odds_ratio"], expected["odds_ratio"])
