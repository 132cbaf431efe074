"""Prediction rejects corrupt features, warns about unusual ones, and accepts drift."""

import warnings

import numpy as np
import polars as pl
import pytest
from polars import col
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import foldwise as fw


def make_patients(row_count, seed):
    rng = np.random.default_rng(seed)
    table = pl.DataFrame(
        {
            "income": rng.lognormal(10, 0.6, row_count).round(),
            "kilos": rng.normal(70, 10, row_count).round(1),
            "celsius": rng.normal(15, 4, row_count).round(1),
            "smokes": rng.integers(2, size=row_count),
            "region": rng.choice(["North", "South", "East"], row_count),
            "noise": rng.normal(size=row_count),
        }
    )
    log_odds = 2.5 * (col("income").log() - 10) + (col("kilos") - 70) / 7 + (col("celsius") - 15) / 3
    log_odds += 3 * col("smokes") + 3 * (col("region") == "East") - 2.5
    return table.with_columns(ill=log_odds + rng.logistic(size=row_count) > 0)


@pytest.fixture(scope="module", params=["network", "pipeline"])
def result(request, tmp_path_factory):
    model = fw.NetClassifier((8,))
    if request.param == "pipeline":
        transformer = make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore"), ["region"]),
            remainder=make_pipeline(SimpleImputer(), StandardScaler()),
        )
        model = make_pipeline(transformer, LogisticRegression())
    run_directory = tmp_path_factory.mktemp("run")
    fw.evaluate(make_patients(1500, 0), "ill", model=model, k=2, jobs=1, out=run_directory)
    return fw.load(run_directory, trust=["numpy.dtype", "sklearn.compose._column_transformer._RemainderColsList"])


@pytest.mark.parametrize(
    ("corruption", "expected_text"),
    [
        (col("income") / 1000, "another unit"),
        (col("income") * 12, "another unit"),
        (col("kilos") * 2.205, "another unit"),
        (col("celsius") + 273.15, "another unit"),
        (col("smokes") + 1, "another unit or code"),
        (pl.lit(None, pl.Float64).alias("income"), "blank"),
        (pl.lit(None, pl.String).alias("region"), "blank"),
        (col("region").str.slice(0, 1), "where training had"),
        (col("region").replace({"North": "Nord", "South": "Süd", "East": "Ost"}), "where training had"),
    ],
)
def test_predict_rejects_corrupt_feature_by_name_unless_forced(result, corruption, expected_text):
    table = make_patients(200, 1).with_columns(corruption)
    pattern = f'Column "{corruption.meta.output_name()}" .*{expected_text}'
    with pytest.raises(fw.InputError, match=f"{pattern}.*force"):
        result.predict(table)
    with pytest.warns(UserWarning, match=pattern):
        assert len(result.predict(table, force=True)) == 200
    with pytest.warns(UserWarning, match=pattern):
        result.model.predict(table)


@pytest.mark.parametrize("drift", [col("income") * 2, col("kilos") + 15, col("celsius") - 12, col("smokes") * 0])
def test_predict_accepts_drift(result, drift):
    assert len(result.predict(make_patients(200, 1).with_columns(drift))) == 200


@pytest.mark.parametrize(
    ("row_count", "anomaly"),
    [
        (200, pl.lit(None, pl.Float64).alias("noise")),
        (200, pl.lit("West").alias("region")),
        (200, pl.when(pl.int_range(200) < 3).then(pl.lit("West")).otherwise("region").alias("region")),
        (1, col("income") / 1000),
        (1, pl.lit(None, pl.Float64).alias("income")),
    ],
)
def test_predict_warns_about_harmless_or_single_row_anomaly(result, row_count, anomaly):
    with pytest.warns(UserWarning, match=f'Column "{anomaly.meta.output_name()}"'):
        assert len(result.predict(make_patients(row_count, 1).with_columns(anomaly))) == row_count


def test_predict_does_not_warn_on_valid_rows(result):
    with warnings.catch_warnings(action="error"):
        assert len(result.predict(make_patients(300, 2))) == 300


def test_predict_checks_all_chunks_of_file_together(result, tmp_path, monkeypatch):
    monkeypatch.setattr("foldwise.preprocessing.features.CHUNK_CELL_COUNT", 2000)
    table = make_patients(5000, 3)
    table.with_columns(pl.when(pl.int_range(5000) >= 1000).then("income")).write_parquet(tmp_path / "missing.parquet")
    table.with_columns(col("income") / 100).write_parquet(tmp_path / "rescaled.parquet")
    assert len(result.predict(tmp_path / "missing.parquet")) == 5000
    with pytest.raises(fw.InputError, match="income"):
        result.predict(tmp_path / "rescaled.parquet")


def test_predict_accepts_growing_counter_new_months_and_short_missing_run():
    days = np.arange(730)
    months = [f"month {day // 30}" for day in days]
    table = pl.DataFrame({"day": days * 1.0, "month": months, "x": np.random.default_rng(0).normal(size=730)})
    table = table.with_columns(y=col("day") / 100 + col("x"), x=pl.when(col("day") % 100 >= 20).then("x"))
    result = fw.evaluate(table[:250], "y", k=2, jobs=1)
    for later_rows in (table[300:], table[600:620]):
        with pytest.warns(UserWarning, match="not seen in training"):
            assert len(result.predict(later_rows)) == len(later_rows)
