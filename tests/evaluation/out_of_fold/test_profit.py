import numpy as np
import polars as pl
import pytest

import foldwise as fw
from foldwise.reporting.text.metrics import format_amount

RNG = np.random.default_rng(1)
NOISE_TABLE = pl.DataFrame({"x": RNG.normal(size=400), "z": RNG.normal(size=400), "y": RNG.random(400) < 0.3})
OPTIONS = {"model": "linear", "jobs": 1}
AMOUNTS = {"revenue": 100, "cost": 25}


def test_summary_report_and_cutoff_give_one_corrected_profit(tmp_path):
    result = fw.evaluate(NOISE_TABLE, "y", k=5, **OPTIONS, **AMOUNTS)
    selected_rows = result.predictions.filter("prediction")
    apparent_profit = 100 * selected_rows["actual"].sum() - 25 * len(selected_rows)
    profit = result.at_threshold.profit
    assert result.cutoff().profit == profit < apparent_profit
    assert fw.evaluate(NOISE_TABLE, "y", k=5, **OPTIONS).cutoff(**AMOUNTS).profit == pytest.approx(profit)
    page = result.report(tmp_path / "report.html").read_text("utf-8")
    assert f"Estimated profit: {format_amount(profit)} on" in page
    assert f"It earns {format_amount(profit)} on" in str(result)
    assert f"<td>Profit</td><td>{format_amount(profit)}</td>" in page


def test_test_set_never_selects_threshold():
    result = fw.evaluate(NOISE_TABLE, "y", sizes=[60, 20, 20], **OPTIONS)
    assert result.cutoff(revenue=100, cost=25).threshold == 0.25
    assert result.validate(NOISE_TABLE.with_columns(pl.col("x") + 0.1)).cutoff(revenue=100, cost=20).threshold == 0.2
