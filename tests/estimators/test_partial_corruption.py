"""Prediction names a feature that is corrupt in some of the rows, and counts those rows."""

import warnings

import numpy as np
import polars as pl
import pytest
from polars import col

import foldwise as fw

ROW_COUNT = 5000  # More than the row sample of the checks, so that a count from it would be inexact.


def make_table(row_count, seed):
    rng = np.random.default_rng(seed)
    table = pl.DataFrame(
        {
            "income": rng.lognormal(10, 0.5, row_count).round(),
            "ratio": rng.uniform(0, 1, row_count),
            "score": np.where(rng.random(row_count) < 0.2, np.nan, rng.normal(size=row_count)),
            "region": rng.choice(["north", "south"], row_count),
        },
        nan_to_null=True,
    )
    return table.with_columns(y=col("income").log() + col("ratio") + rng.normal(size=row_count))


@pytest.fixture(scope="module")
def result():
    return fw.evaluate(make_table(1000, 0), "y", model="linear", k=2, importance=False)


@pytest.mark.parametrize(
    ("name", "value", "expected_text"),
    [
        ("income", None, "blank or unreadable"),
        ("region", None, "blank or unreadable"),
        ("income", -999, "such as -999"),
        ("income", 0, "such as 0"),
        ("ratio", -0.1, "such as -0.1"),
        ("income", col("income") * 100, "far outside"),
        ("income", col("income") / 1000, "far outside"),
    ],
)
def test_predict_counts_corrupt_rows_over_all_chunks(result, name, value, expected_text, tmp_path, monkeypatch):
    monkeypatch.setattr("foldwise.evaluation.prediction_frames.CHUNK_CELL_COUNT", 4000)
    is_corrupt = pl.row_index().is_between(3001, 3777)
    table = pl.concat([make_table(1000, 0)] * 5)  # Its own values are all within the training range.
    table = table.with_columns(pl.when(is_corrupt).then(value).otherwise(name).alias(name))
    table.write_parquet(tmp_path / "rows.parquet")
    with pytest.warns(UserWarning, match=f'Column "{name}" .* 777 of 5,000 rows') as caught:
        assert len(result.predict(tmp_path / "rows.parquet")) == ROW_COUNT
    assert [expected_text in str(warning.message) for warning in caught] == [True]


def test_model_counts_missing_values_of_array():
    X = np.random.default_rng(2).normal(size=(ROW_COUNT, 2))
    model = fw.evaluate(X[:500], X[:500].sum(1), model="linear", k=2, importance=False).model
    X[:1234, 1] = np.nan
    with pytest.warns(UserWarning, match="1,234 of 5,000 rows"):
        model.predict(X)


@pytest.mark.parametrize(
    "change",
    [
        col("ratio") - 0.3,
        col("ratio") + 0.4,
        col("income") * 2,
        col("score") * 2,
        pl.when(pl.row_index() % 10 > 0).then("score"),
        pl.when(pl.row_index() > 2).then("income"),
    ],
)
def test_predict_is_silent_about_drift_and_few_missing_values(result, change):
    with warnings.catch_warnings(action="error"):
        assert len(result.predict(make_table(ROW_COUNT, 3).with_columns(change))) == ROW_COUNT
