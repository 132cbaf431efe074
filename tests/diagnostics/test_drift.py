"""The drift of features, and its description."""

import datetime

import numpy as np
import polars as pl
import pytest

import foldwise as fw

OPTIONS = {"model": "baseline", "k": 2, "importance": False}


def train(table, **options):
    return fw.evaluate(table.with_columns(y=pl.row_index() % 2), "y", **OPTIONS | options)


def measure_drift(before, after):
    """Return the drift row and the distributions of one feature."""
    tables = [pl.DataFrame({"x": values}, nan_to_null=True) for values in (before, after)]
    tables = [table.with_columns(z=np.random.default_rng(len(table)).normal(size=len(table))) for table in tables]
    validation = train(tables[0]).validate(tables[1])
    return validation.drift.filter(column="x").row(0, named=True), validation.distributions.filter(column="x")


@pytest.mark.parametrize(
    ("values", "counts_before", "counts_after", "expected_change"),
    [
        ([0, 1], [1990, 10], [500, 500], "> 0: 0.5% to 50%"),
        ([0, 1], [10, 1990], [500, 500], "< 1: 0.5% to 50%"),
        ([1, 2, 3], [1000, 10, 990], [400, 500, 100], "(1, 3): 0.5% to 50%"),
        (["a", "b", "c"], [1000, 10, 990], [250, 500, 250], "b: 0.5% to 50%"),
    ],
)
def test_value_that_is_common_in_one_sample_keeps_its_bin(values, counts_before, counts_after, expected_change):
    row, _ = measure_drift(np.repeat(values, counts_before), np.repeat(values, counts_after))
    assert row["psi"] > 1
    assert (row["status"], row["change"]) == ("far", expected_change)


def test_many_rare_categories_are_no_drift():
    rng = np.random.default_rng(0)
    row, _ = measure_drift(*(np.char.add("c", rng.integers(300, size=size).astype(str)) for size in (1500, 3000)))
    assert row["status"] in ("stable", "within chance")


def test_distributions_give_psi_and_change_gives_direction():
    rng = np.random.default_rng(1)
    before = rng.normal(50, 10, 2000)
    after = rng.normal(42, 10, 1000)
    row, bins = measure_drift(before, after)
    assert bins["before"].to_list() == pytest.approx([0.1] * 10, abs=0.001)
    expected_counts = np.bincount(np.searchsorted(np.quantile(before, np.arange(1, 10) / 10), after))
    assert bins["after"].to_list() == pytest.approx(expected_counts / 1000, abs=0.005)
    assert row["psi"] == pytest.approx(
        ((bins["after"] - bins["before"]) * (bins["after"] / bins["before"]).log()).sum()
    )
    assert row["change"].startswith("<= 4")


def test_float32_rounding_is_no_drift():
    values = np.tile([0.1, 0.2, 0.7], 300)
    row, bins = measure_drift(values.astype(np.float32), values[:600])
    assert row["psi"] == pytest.approx(0, abs=1e-9)
    assert bins["bin"].to_list() == ["0.1", "0.2", "0.7"]


def test_weights_of_both_samples_are_used(tmp_path):
    def draw(seed, is_undersampled):
        x = np.random.default_rng(seed).normal(size=8000)
        table = pl.DataFrame({"x": x, "sign": np.where(x > 0, "plus", "minus")})
        if not is_undersampled:
            return table
        table = table.filter((pl.col("x") > 0) | (pl.row_index() % 8 == 0))
        return table.with_columns(w=pl.when(pl.col("x") > 0).then(1).otherwise(8))

    run = train(draw(0, is_undersampled=True), weight="w", out=tmp_path)
    for source in (run, fw.load(tmp_path), fw.load(tmp_path / "model.zip")):
        assert set(source.validate(draw(1, is_undersampled=False)).drift["status"]) == {"stable"}
        assert set(source.validate(draw(2, is_undersampled=True)).drift["status"]) == {"stable"}
        assert set(source.validate(draw(2, is_undersampled=True).drop("w")).drift["status"]) == {"far"}


def test_dates_and_time_column_drift_only_by_missing_values(tmp_path):
    def make_table(first_index, null_period):
        index = pl.int_range(first_index, first_index + 600)
        day = pl.lit(datetime.date(2020, 1, 1)) + pl.duration(days=index)
        return pl.select(period=index // 30, opened=pl.when(index % null_period > 0).then(day))

    train(make_table(0, 100).reverse(), time="period", out=tmp_path)
    for source in (fw.load(tmp_path), fw.load(tmp_path / "model.zip")):
        assert set(source.validate(make_table(600, 100)).drift["status"]) == {"a date"}
        drifted = source.validate(make_table(600, 2)).drift.filter(status="far")
        assert drifted.select("column", "change").rows() == [("opened", "(missing): 1.0% to 50%")]
