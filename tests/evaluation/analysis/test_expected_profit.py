import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import foldwise as fw

COST = 10
OPTIONS = {"revenue": "amount", "cost": COST, "model": "linear", "k": 3, "jobs": 1}


def make_offers(row_count, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=row_count)
    is_accepted = x - 2 + rng.logistic(size=row_count) > 0
    return pl.DataFrame({"x": x, "amount": rng.lognormal(4, 1.2, row_count), "y": is_accepted.astype(int)})


def select_profitable_rows(scored, table):
    return (scored["probability_1"] * table["amount"] > COST).cast(pl.Int64).to_list()


OFFERS = make_offers(1500, 0)
NEW_OFFERS = make_offers(400, 1)


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    fw.evaluate(OFFERS, "y", drop="amount", by="x", out=directory, **OPTIONS)
    return directory


def test_run_reports_profit_of_per_row_rule(run_directory):
    result = fw.load(run_directory)
    decisions = select_profitable_rows(result.predictions, OFFERS)
    assert result.predictions["prediction"].to_list() == decisions
    expected_profit = np.dot(decisions, OFFERS["y"] * OFFERS["amount"] - COST)
    assert result.at_threshold.source == "expected_profit"
    assert result.at_threshold.profit == result.cutoff().profit == pytest.approx(expected_profit)
    assert "probability times the revenue exceeds the cost" in str(result)


@pytest.mark.parametrize("relative_path", ["", "model.zip"])
def test_stored_model_decides_by_dropped_amount_column(run_directory, relative_path):
    result = fw.load(run_directory / relative_path)
    scored = result.predict(NEW_OFFERS)
    decisions = select_profitable_rows(scored, NEW_OFFERS)
    assert scored["prediction"].to_list() == decisions
    assert result.model.predict(NEW_OFFERS).tolist() == decisions
    assert result.model.predict(NEW_OFFERS[:3]).tolist() == decisions[:3]
    assert result.validate(NEW_OFFERS).predictions["prediction"].to_list() == decisions


def test_clone_keeps_rule(run_directory):
    model = clone(fw.load(run_directory).model).fit(OFFERS.drop("y"), OFFERS["y"])
    expected = model.predict_proba(NEW_OFFERS)[:, 1] * NEW_OFFERS["amount"].to_numpy() > COST
    np.testing.assert_array_equal(model.predict(NEW_OFFERS), expected)


def test_rows_without_amount_use_fallback_threshold(run_directory):
    result = fw.load(run_directory)
    with pytest.warns(UserWarning, match='No column "amount"'):
        without_column = result.predict(NEW_OFFERS.drop("amount"))
    with_nulls = result.predict(NEW_OFFERS.with_columns(amount=pl.lit(None, pl.Float64)))
    expected = (without_column["probability_1"] >= result.threshold).to_list()
    assert without_column["prediction"].to_list() == with_nulls["prediction"].to_list() == expected


@pytest.mark.parametrize("filler", [0.0, None])
def test_revenue_recorded_only_for_positive_rows_does_not_decide(filler):
    table = OFFERS.with_columns(amount=pl.when(y=1).then("amount").otherwise(filler))
    assert fw.evaluate(table, "y", drop="amount", **OPTIONS).at_threshold.source == "profit"


def test_miscalibrated_model_uses_tuned_threshold():
    table = OFFERS.with_columns(amount=30 + pl.col("amount") / 100)
    options = OPTIONS | {"model": LogisticRegression(class_weight="balanced")}
    assert fw.evaluate(table, "y", drop="amount", **options).at_threshold.source == "profit"
