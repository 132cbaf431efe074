import json

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import foldwise as fw
from foldwise.cli.main import app

RNG = np.random.default_rng(0)
A, B, NOISE = RNG.normal(size=(3, 3000))
TABLE = pl.DataFrame({"ref": [f"r{index}" for index in range(3000)], "a": A, "b": B, "y": 2 * A + 0.5 * B + NOISE > 0})
TRAIN = TABLE[:1000]
NEW_ROWS = TABLE[1000:]


def evaluate_linear(table=TRAIN, target="y", **options):
    return fw.evaluate(table, target, **{"id": "ref", "model": "linear", "k": 5, "jobs": 1} | options)


@pytest.fixture(scope="module")
def run_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    evaluate_linear(drop="b", out=directory / "champion")
    evaluate_linear(out=directory / "challenger")
    return [str(directory / name) for name in ("champion", "challenger")]


def test_paired_difference_is_significant_where_separate_intervals_overlap(run_paths):
    champion, challenger = (fw.load(path).estimate["auc"] for path in run_paths)
    assert champion.high > challenger.low
    comparison = fw.compare(*run_paths, metric="auc")
    row = comparison.comparisons.row(0, named=True)
    assert (comparison.best, comparison.significant, comparison.rows) == (run_paths[1], True, 1000)
    assert row["difference"] == pytest.approx(challenger.value - champion.value)
    assert 0 < row["low"] < row["difference"] < row["high"]
    assert comparison.comparisons.schema == evaluate_linear(model=["linear", "baseline"]).comparisons.schema


def test_equal_models_on_other_folds_and_row_order_have_no_significant_lead():
    comparison = fw.compare(evaluate_linear(), evaluate_linear(TRAIN.reverse(), k=3, repeats=2, seed=1))
    assert not comparison.significant
    assert "may be due to chance" in str(comparison)


def test_interval_covers_true_difference_of_fixed_scores():
    rng = np.random.default_rng(1)
    covered_count = 0
    for _ in range(60):
        y, first_error, second_error = rng.normal(size=(3, 200))
        table = pl.DataFrame({"y": y, "first": y + first_error, "second": y + 1.2 * second_error})
        comparison = fw.compare(fw.score(table, "y", "first"), fw.score(table, "y", "second"), metric="rmse")
        row = comparison.comparisons.row(0, named=True)
        covered_count += row["low"] <= (-0.2 if row["model"] == "run 1" else 0.2) <= row["high"]
    assert covered_count >= 52  # At 95% coverage, fewer has a probability of 0.3%.


def test_command_compares_model_files_on_new_rows(run_paths, tmp_path):
    NEW_ROWS.write_csv(tmp_path / "new.csv")
    model_paths = [f"{path}/model.zip" for path in run_paths]
    arguments = ["compare", *model_paths, "--data", str(tmp_path / "new.csv"), "--json"]
    summary = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    aucs = [roc_auc_score(NEW_ROWS["y"], fw.load(path).model.predict_proba(NEW_ROWS)[:, 1]) for path in run_paths]
    (auc_row,) = (row for row in summary["comparisons"] if row["metric"] == "auc")
    assert (summary["best"], summary["significant"]) == (model_paths[1], True)
    assert auc_row["difference"] == pytest.approx(aucs[1] - aucs[0], abs=1e-6)


def test_new_rows_exclude_training_rows_of_any_model():
    comparison = fw.compare(evaluate_linear(), evaluate_linear(TABLE[:1500]), data=NEW_ROWS)
    assert comparison.rows == 1500


@pytest.mark.parametrize(
    ("other_table", "options", "message"),
    [
        (TABLE[:900], {}, "different rows"),
        (TABLE[1000:2000].drop("ref"), {"id": None}, "different rows"),
        (TRAIN, {"target": "b", "drop": "y"}, "different targets"),
        (TRAIN.with_columns(w=pl.col("a").abs()), {"weight": "w"}, "weight the rows differently"),
    ],
)
def test_incomparable_runs_raise_input_error(other_table, options, message):
    with pytest.raises(fw.InputError, match=message):
        fw.compare(evaluate_linear(), evaluate_linear(other_table, **options))


def test_model_files_require_new_rows(run_paths):
    with pytest.raises(fw.InputError, match="model file") as error_info:
        fw.compare(*(f"{path}/model.zip" for path in run_paths))
    assert error_info.value.parameters == ("data",)
