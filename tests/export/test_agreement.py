"""The ONNX and SQL exports return the same predictions as `predict`.

A case is a fitted result and the rows to predict. Cases are cached, because every runtime runs them.
"""

from datetime import datetime, timedelta
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sql_engines import ENGINE_NAMES

import foldwise as fw
from foldwise.estimators.threshold import Threshold
from foldwise.preprocessing import boosting, forest_encoding
from foldwise.preprocessing.calendar_features import CALENDAR_FIELDS
from foldwise.utils.exceptions import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RELEASED_DIRECTORY = Path(__file__).parents[1] / "persistence/released/0.1.0"
ROW_COUNT = 120
COLUMN_GENERATORS = {
    "normal": lambda rng: rng.normal(5, 2, ROW_COUNT).round(3),
    "count": lambda rng: rng.poisson(1, ROW_COUNT),
    "region": lambda rng: rng.choice(["north", "South", "Köln"], ROW_COUNT),
    "town": lambda rng: [f"town {index % 40}" for index in rng.permutation(ROW_COUNT)],
    "boolean": lambda rng: rng.random(ROW_COUNT) < 0.3,
    "day": lambda rng: pl.Series(rng.integers(-400, 900, ROW_COUNT)).cast(pl.Date),
    "timestamp": lambda rng: [
        datetime(2024, 1, 1) + timedelta(minutes=minutes) for minutes in rng.integers(0, 10**6, ROW_COUNT).tolist()
    ],
}
MIXED_COLUMNS = ["region", "town", "normal", "boolean"]


def make_table(seed, column_names, class_count):
    """Return a target "y" that depends on "x", and the named columns with some missing values."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=ROW_COUNT).round(1)
    table = pl.DataFrame({"x": x} | {name: COLUMN_GENERATORS[name](rng) for name in column_names})
    signal = x + rng.normal(size=ROW_COUNT)
    if class_count:
        ranks = signal.argsort().argsort()
        y = np.array(["c", "a", "b", "d"])[ranks * class_count // ROW_COUNT]
    else:
        y = 1000 * signal
    columns_with_nulls = [table[name].scatter(rng.choice(ROW_COUNT, 6), None) for name in column_names]
    return table.with_columns(columns_with_nulls, y=pl.Series(y))


def add_edge_cases(table):
    """Return the features, plus rows with all nulls, unseen categories, other case and spacing, and extreme numbers."""
    features = table.drop("y")
    sample = features.head(12)
    strings = pl.col(pl.String)
    perturbations = [strings + "?", strings.str.to_uppercase(), strings.str.to_lowercase() + " "]
    perturbations += [pl.col(pl.Float64) * factor for factor in (-1e140, 40, 1e-310)]
    perturbed_samples = [sample.with_columns(perturbation) for perturbation in perturbations]
    return pl.concat([features, sample.clear(2), *perturbed_samples])


def make_holiday_table():
    """Return five years of days, with an effect in every calendar field."""
    dates = pl.date_range(datetime(1968, 1, 1), datetime(1972, 12, 31), eager=True).cast(pl.Date).alias("day")
    month = dates.dt.month()
    day = dates.dt.day()
    weekday = dates.dt.weekday()
    is_holiday = day == 15
    is_holiday |= (month == 3) & (day == 1)
    is_holiday |= (month == 2) & (weekday == 1) & ((day > 22) | (day < 8))
    is_holiday |= (month == 12) & (weekday == 5) & (day > 24)
    y = 2.0 + weekday + 30 * is_holiday.cast(int)
    return pl.DataFrame(dates.scatter(9, None)).with_columns(y=y.fill_null(5))


def fit_result(table, **options):
    return fw.evaluate(table, "y", k=2, group="none", importance=False, jobs=1, **options)


def make_small_regressor(embedding):
    return fw.NetRegressor(hidden=(2,), embedding=embedding, members=1)


@cache
def build_random_network_case(seed):
    rng = np.random.default_rng(seed)
    class_count = int(rng.choice([0, 2, 4]))
    table = make_table(seed, rng.choice(list(COLUMN_GENERATORS), 2, replace=False).tolist(), class_count)
    network_class = fw.NetClassifier if class_count else fw.NetRegressor
    network = network_class(
        hidden=tuple(rng.integers(1, 4, rng.integers(3)).tolist()),
        activation=str(rng.choice(["relu", "tanh", "logistic"])),
        embedding=[None, "robust", "piecewise"][rng.integers(3)],
        members=int(rng.integers(1, 3)),
    )
    return fit_result(table, model=network), add_edge_cases(table)


@settings(max_examples=8)
@given(seed=st.integers(0, 2**31))
def test_export_matches_predict_for_random_networks(assert_export_matches, seed):
    assert_export_matches(*build_random_network_case(seed))


def build_estimator_case(model, class_count):
    table = make_table(1, MIXED_COLUMNS, class_count)
    return fit_result(table, model=model), add_edge_cases(table)


def build_ensemble_case():
    table = make_table(1, MIXED_COLUMNS, class_count=3)
    models = ["linear", fw.NetClassifier(hidden=(2,), members=1, embedding="robust"), "baseline"]
    result = fw.search(table, "y", model=models, space={}, select="blend", k=2, group="none", importance=False)
    assert len(result._predictor.components) > 1
    return result, add_edge_cases(table)


def build_trend_case():
    row_index = pl.int_range(ROW_COUNT)
    table = make_table(1, MIXED_COLUMNS, class_count=0)
    table = table.with_columns(day=row_index.cast(pl.Date), y=pl.col("y") + 300 * row_index)
    result = fit_result(table, model=make_small_regressor("robust"), time="day")
    assert result._predictor.components[0].encoder.trends
    return result, table.with_columns(pl.col("day") + timedelta(days=900))


def build_steep_bins_case():
    # A fifth of the values cluster where the soft clip saturates, so their bins are nearly step functions.
    x = pl.when(pl.int_range(ROW_COUNT) % 5 == 0).then(100 + 3 * pl.col("normal")).otherwise("x")
    table = make_table(1, MIXED_COLUMNS, class_count=3).select("y", x=x)
    return fit_result(table, model=fw.NetClassifier(hidden=(2,), members=1)), add_edge_cases(table)


def build_holiday_case():
    table = make_holiday_table()
    result = fit_result(table, model=make_small_regressor("robust"))
    assert set(result._predictor.components[0].encoder.calendar_indicators[:, 1]) == set(CALENDAR_FIELDS)
    future_rows = table.with_columns(pl.col("day").dt.offset_by("130y"))[:730]
    return result, pl.concat([table, future_rows])


def build_positive_target_case(loss):
    table = make_table(1, ["normal"], class_count=0).with_columns((pl.col("y") / 700).exp())
    network = fw.NetRegressor(hidden=(2,), embedding=None, members=2, loss=loss)
    return fit_result(table, model=network), add_edge_cases(table)


def build_leaf_encoding_case():
    """Build a case whose trees split on numbers, dates, categories and a nominal numeric feature."""
    shops = np.random.default_rng(0).integers(40, size=4 * ROW_COUNT)
    table = pl.concat(make_table(seed, ["town", "day", "normal"], class_count=0) for seed in range(4))
    table = table.with_columns(
        shop=pl.Series(shops, dtype=pl.Float64).scatter([3, 4], None), y=pl.col("y") + 2000 * (shops * 7 % 5)
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(boosting, "TREE_COUNT", 6)
        result = fit_result(table, model=make_small_regressor("leaves"))
        assert max(result.model.predictor_.components[0].encoder.leaf_encoder.split_counts) == 40
    return result, add_edge_cases(table.tail(ROW_COUNT))


def build_forest_encoding_case():
    """Build a case whose forest has a score for each of three classes."""
    table = make_table(0, ["town", "day", "normal"], class_count=3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(forest_encoding, "FOREST_TREE_COUNT", 3)
        patch.setattr(forest_encoding, "MAX_ROWS_PER_TREE", 24)
        network = fw.NetClassifier((3,), embedding="forest", members=1)
        result = fit_result(table, model=network)
        assert result.model.predictor_.components[0].encoder.forest_score_count == 3
    return result, add_edge_cases(table)


def build_tree_case(model, column_names, class_count, has_nonnegative_target=False):
    """Build a case for a tree model. With only numeric columns, it receives them raw, including missing values."""
    table = make_table(2, column_names, class_count)
    if has_nonnegative_target:
        table = table.with_columns(pl.col("y").abs())
    # Thresholds lie halfway between two training values, where float32 rounding decides the branch.
    threshold_rows = table.drop("y").with_columns(pl.col("x") + 0.05)
    # scikit-learn rejects larger numbers.
    edge_case_rows = add_edge_cases(table).filter(pl.col("x").abs().fill_null(0) < 1e30)
    return fit_result(table, model=model), pl.concat([edge_case_rows, threshold_rows])


CASE_BUILDERS = {
    "ridge": partial(build_estimator_case, "linear", class_count=0),
    "logistic": partial(build_estimator_case, "linear", class_count=3),
    "baseline": partial(build_estimator_case, "baseline", class_count=3),
    "mlp": partial(build_estimator_case, MLPClassifier((3,), max_iter=5), class_count=3),
    "ensemble": build_ensemble_case,
    "trend": build_trend_case,
    "steep_bins": build_steep_bins_case,
    "holidays": build_holiday_case,
    "squared_error": partial(build_positive_target_case, "squared_error"),
    "gamma": partial(build_positive_target_case, "gamma"),
    "leaf_encoding": build_leaf_encoding_case,
    "forest_encoding": build_forest_encoding_case,
    "tree": partial(build_tree_case, "tree", ["region", "day", "count"], class_count=0),
    "forest": partial(build_tree_case, RandomForestClassifier(3, max_depth=5), ["normal", "count"], class_count=3),
    "boosting": partial(
        build_tree_case, HistGradientBoostingClassifier(max_iter=4, min_samples_leaf=3), ["normal"], class_count=2
    ),
    "encoded_boosting": partial(
        build_tree_case, HistGradientBoostingClassifier(max_iter=2), ["region", "normal"], class_count=3
    ),
    "poisson_boosting": partial(
        build_tree_case,
        HistGradientBoostingRegressor(loss="poisson", max_iter=3),
        ["count"],
        class_count=0,
        has_nonnegative_target=True,
    ),
}


@cache
def build_case(case_name):
    return CASE_BUILDERS[case_name]()


@pytest.mark.parametrize("case_name", CASE_BUILDERS)
def test_export_matches_predict_for_each_model_type(assert_export_matches, case_name):
    assert_export_matches(*build_case(case_name))


@pytest.mark.parametrize(("model", "class_count"), [(LinearRegression(), 0), (LogisticRegression(), 2)])
def test_export_returns_null_for_missing_value_that_estimator_rejects(
    assert_export_matches, predict_exported, model, class_count
):
    table = make_table(0, [], class_count)
    result = fit_result(table, model=model)
    assert_export_matches(result, table)
    predictions = predict_exported(result, pl.DataFrame({"x": [1.0, None]})).drop("row", strict=False)
    assert all(value is None or np.isnan(value) for value in predictions.row(1))


@pytest.mark.parametrize("class_count", [2, 3])
def test_export_applies_stored_threshold(assert_export_matches, class_count):
    table = make_table(2, ["region"], class_count)
    result = fit_result(table, model="linear")
    argmax_labels = result.predict(table)["prediction"]
    object.__setattr__(result._predictor, "threshold", Threshold(0.2, 1))
    assert (assert_export_matches(result, table)["prediction"] != argmax_labels).any()


@pytest.mark.parametrize(("revenue", "cost"), [("amount", 2.0), (9.0, "normal")])
def test_export_decides_by_expected_profit(assert_export_matches, revenue, cost):
    table = make_table(2, ["normal"], class_count=2).with_columns(amount=pl.col("normal").reverse())
    result = fit_result(table, model="linear", drop="amount")
    argmax_labels = result.predict(table)["prediction"]
    object.__setattr__(result._predictor, "threshold", Threshold(0.5, 1, revenue, cost))
    assert (assert_export_matches(result, table)["prediction"] != argmax_labels).any()


def test_export_escapes_sql_syntax_in_names_and_labels(assert_export_matches):
    labels = {"a": "it's */ --", "b": 'a "b" \\', "c": "'); DROP TABLE data; --"}
    categories = {"north": "O'Neil /* x", "South": "\\' OR 1=1 --", "Köln": "select"}
    column_names = {"x": "v1", "region": 'the "region"; --', "normal": "from\n  -- x", "count": "t", "id": "it's ID"}
    table = (
        make_table(3, ["region", "normal", "count"], class_count=3)
        .with_row_index("id")
        .with_columns(pl.col("y").replace(labels), pl.col("region").replace(categories), id=pl.format("r{}", "id"))
        .rename(column_names)
    )
    assert_export_matches(fit_result(table, model="linear", id="it's ID"), table, table_name='step1 "x" /*')


@pytest.mark.parametrize("predict_exported", ENGINE_NAMES, indirect=True)
def test_sql_matches_categories_with_different_inner_whitespace(assert_export_matches):
    table = make_table(1, ["town"], class_count=2)
    respaced_table = table.with_columns(pl.col("town").str.replace(" ", " \t\N{NO-BREAK SPACE}"))
    assert_export_matches(fit_result(table, model="linear"), respaced_table)


def test_export_applies_spss_value_labels_and_missing_ranges(predict_exported, tmp_path):
    coded_table = make_table(4, [], class_count=2).with_columns(
        region=pl.int_range(ROW_COUNT) % 4 + 1, x=pl.col("x").replace(0.1, 99)
    )
    labels = {1: "North", 2: "South", 3: "West", 4: "Refused"}
    missing_ranges = {"region": [4], "x": [{"lo": 90, "hi": 99}]}
    path = tmp_path / "loans.sav"
    pyreadstat.write_sav(coded_table, path, variable_value_labels={"region": labels}, missing_ranges=missing_ranges)
    result = fit_result(path, model="linear")
    expected = result.predict(path)["probability_a"]
    labeled_table = coded_table.with_columns(pl.col("region").replace_strict(labels))
    for table in (coded_table, labeled_table):
        np.testing.assert_allclose(predict_exported(result, table)["probability_a"], expected, rtol=1e-5)


@pytest.mark.parametrize("run_name", ["run", "blend", "swarm", "linear", "true_false"])
def test_export_reproduces_predictions_of_release_0_1_0(predict_exported, run_name):
    predictions_directory = RELEASED_DIRECTORY if run_name == "run" else RELEASED_DIRECTORY / run_name
    expected = pl.read_csv(predictions_directory / "scored.csv").select(pl.selectors.float())
    result = fw.load(RELEASED_DIRECTORY / run_name, trust="numpy.dtype")
    actual = predict_exported(result, fw.read_table(RELEASED_DIRECTORY / "table.csv"))
    np.testing.assert_allclose(actual.select(expected.columns), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("class_name", ["KNeighborsClassifier", "Pipeline"])
def test_export_error_names_unsupported_estimator_and_remedy(class_name, tmp_path):
    if class_name == "Pipeline":
        result = fw.load(RELEASED_DIRECTORY / "pipeline", trust="numpy.dtype")
    else:
        result = fit_result(make_table(0, [], class_count=2), model=KNeighborsClassifier())
    with pytest.raises(InputError, match=f"{class_name}.*model='net'"):
        result.export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
