"""The fast path for a few rows gives the same results as the table reader."""

import pickle
import warnings
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foldwise as fw
from foldwise.estimators.fast_path import FastPathEncoder

EDGE_CASE_CELLS = [
    *(None, np.nan, pd.NA, pd.NaT, pd.Timestamp(0, tz="Asia/Tokyo"), [1]),
    *(np.inf, 1e200, 10**400, -99, 3, 2.0, 1e4, np.float32(0.25), True, "0.5", "3"),
    *("", "?", "NA", "north", " North ", "NORTH", "moon", "true"),
    *("1,5", "1.500", "50%", "$2", "04/03/2021", "13/03/2021", "4 March 2021", "2021-03-04T05:06+02:00"),
    *("2021-03-04", "2021-03-04T05:06:07", "2021-13-01", date(1960, 1, 2), datetime(2021, 3, 4, 5, 6, 7, 891)),
]
ROW_CONVERTERS = {
    "dict": lambda frame: frame.row(0, named=True),
    "list": pl.DataFrame.to_dicts,
    "polars": lambda frame: frame,
    "pandas": pl.DataFrame.to_pandas,
    "array": lambda frame: np.array(frame.rows(), object),
}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "amount": rng.normal(size=300),
            "nullable": np.where(rng.random(300) < 0.3, np.nan, rng.normal(size=300)),
            "count": rng.integers(1, 6, size=300),
            "grade": rng.integers(1, 4, size=300),
            "region": rng.choice(["north", "south", "NA", None], 300).tolist(),
            "shop": [f"shop {shop_id}" for shop_id in rng.integers(40, size=300)],
            "member": rng.random(300) < 0.5,
            "opened": [datetime(2021, 1, 1) + timedelta(hours=int(hour)) for hour in rng.integers(9000, size=300)],
            "late": rng.choice(["yes", "no"], 300),
        }
    )


@pytest.fixture(scope="module")
def result(table):
    return fw.search(table, "late", folds=3, effort="quick", categorical=["grade"], missing=["count=3"])


def capture_prediction(model, X):
    """Return the probabilities and the warnings, or else the error message."""
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        try:
            return model.predict_proba(X).tolist(), [str(warning.message) for warning in caught_warnings]
        except (fw.InputError, OverflowError) as error:
            return str(error)


@pytest.mark.parametrize("container", ROW_CONVERTERS)
def test_single_row_uses_fast_path_and_equals_batch_prediction(result, table, container):
    X = table.drop("late").filter(pl.col("count") != 3)
    encoder = FastPathEncoder(result.model.predictor_.schema, result.model.predictor_.profile)
    for index, expected in enumerate(result.model.predict_proba(X)[:40]):
        row = ROW_CONVERTERS[container](X[index])
        assert encoder.try_encode(row) is not None
        np.testing.assert_array_equal(result.model.predict_proba(row), [expected])


@pytest.mark.parametrize("column_name", ["amount", "nullable", "count", "grade", "region", "member", "opened"])
def test_fast_path_changes_no_result_warning_or_error_on_edge_cases(result, table, column_name, monkeypatch):
    valid_record = table.filter(pl.col("count") != 3).row(0, named=True)
    records = [valid_record | {column_name: cell} for cell in EDGE_CASE_CELLS]
    actual = [capture_prediction(result.model, record) for record in records]
    monkeypatch.setattr(FastPathEncoder, "try_encode", lambda *_: None)
    assert actual == [capture_prediction(result.model, record) for record in records]


@pytest.mark.parametrize("container", ROW_CONVERTERS)
def test_single_row_of_strings_uses_fast_path_and_equals_batch_prediction(result, table, container):
    X = table.drop("late").filter(pl.col("count") != 3)[:10]
    strings = X.with_columns(pl.col("opened").dt.to_string("%d %b %Y %H:%M")).cast(pl.String)
    strings = strings.with_columns(pl.col("shop", "member").str.to_uppercase())
    encoder = FastPathEncoder(result.model.predictor_.schema, result.model.predictor_.profile)
    for index, expected in enumerate(result.model.predict_proba(X)):
        row = ROW_CONVERTERS[container](strings[index])
        assert encoder.try_encode(row) is not None
        np.testing.assert_array_equal(result.model.predict_proba(row), [expected])


def test_missing_token_in_categorical_dtype_stays_unseen_category(result, table):
    row = table[0].with_columns(region=pl.lit("?", pl.Categorical))
    for X in (row, row.to_pandas()):
        with pytest.warns(UserWarning, match="not seen in training"):
            result.model.predict_proba(X)


@given(st.lists(st.integers(0, 299), min_size=1, max_size=12))
def test_list_of_dicts_predicts_like_frame(result, table, row_indices):
    frame = table[row_indices]
    assert capture_prediction(result.model, frame.to_dicts()) == capture_prediction(result.model, frame.lazy())


def test_absent_key_is_missing_value_unless_absent_from_all_dicts(result, table):
    frame = table[:2].with_columns(nullable=pl.Series([0.5, None]))
    complete_record, incomplete_record = frame.to_dicts()
    del incomplete_record["nullable"]
    assert result.predict([complete_record, incomplete_record]).equals(result.predict(frame))
    assert result.predict(complete_record).equals(result.predict(frame[0]))
    with pytest.raises(fw.InputError, match='No column "nullable"'):
        result.model.predict(incomplete_record)


def test_prediction_caches_are_not_pickled(table):
    model = fw.NetClassifier(4).fit(table.drop("late"), table["late"])
    initial_size = len(pickle.dumps(model))
    record = table.row(0, named=True)
    expected = model.predict_proba(record)
    assert len(pickle.dumps(model)) < 1.01 * initial_size
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(record), expected)
