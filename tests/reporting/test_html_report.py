import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from typer.testing import CliRunner

import foldwise as fw
from foldwise.cli.main import app


def test_report_command_rebuilds_identical_report_without_ids(run, tmp_path):
    CliRunner().invoke(app, ["report", str(run.folder), "--out", str(tmp_path / "again.html")], catch_exceptions=False)
    page = (tmp_path / "again.html").read_bytes()
    assert page == (run.folder / "report.html").read_bytes()
    assert b"client-1" not in page


def test_report_does_not_overwrite_unrelated_file(run, tmp_path):
    path = tmp_path / "unrelated.html"
    path.write_text("unrelated")
    with pytest.raises(fw.InputError, match="not a foldwise report"):
        run.report(path)


def test_labels_are_escaped_in_notebook_and_csv(run):
    assert "<img" not in run._repr_html_() + run.plot("gains").layout.title.text
    assert ",=" not in (run.folder / "predictions.csv").read_text(encoding="utf-8")


@pytest.mark.parametrize("kind", ["profit", "roc", "confusion", "fold_scores", "folds", "importance", "selection"])
def test_plotly_accepts_the_figures(run, kind):
    assert run.plot(kind).data


def test_cutoff_matches_model_decisions_and_predict_applies_threshold(run, loans):
    best = run.cutoff()
    column = f"probability_{run.positive}"
    selected_rows = loans.filter(run.predictions["prediction"] == run.positive)
    assert (best.rows, best.profit) == (len(selected_rows), run.at_threshold.profit)
    scored = run.predict(loans, threshold=0.1)
    assert ((scored["prediction"] == run.positive) == (scored[column] >= 0.1)).all()


def test_importance_ranks_signal_first_for_networks_and_pipelines(run, loans):
    pipeline_result = fw.evaluate(
        loans.drop("id"), "y", model=make_pipeline(RidgeClassifier()), folds=3, importance=True, jobs=1
    )
    for result in (run, pipeline_result):
        assert result.importance["input"][0] == "<b>signal</b>"
        assert result.importance["importance"][0] > 5 * abs(result.importance["importance"][1])


def test_expensive_importance_is_skipped_and_repeated_rows_count_once(loans, tmp_path):
    result = fw.evaluate(loans, "y", id="id", folds=fw.Folds(2, repeats=2), out=tmp_path / "run")
    assert "more than 10%" in result.importance_note
    assert result.gains()["rows"][-1] == pytest.approx(300)
    assert len(result.gains(by_fold=True)) == 40


def test_ranking_scores_keep_precision_and_get_no_probability_metrics(loans, tmp_path):
    table = loans.select(y=pl.col("y") != "=хорошо", points=600 + 1e-7 * pl.col("<b>signal</b>"))
    data = tmp_path / "scores.parquet"
    table.write_parquet(data)
    arguments = ["score", str(data), "--target", "y", "--score", "points", "--json", "--out", str(tmp_path / "run")]
    summary = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    assert summary["estimate"]["auc"]["value"] == pytest.approx(roc_auc_score(table["y"], table["points"]))
    assert "log_loss" not in summary["estimate"]
    assert summary["gains"][0]["gain"] == pytest.approx(table.top_k(30, by="points")["y"].sum() / table["y"].sum())


def test_score_reproduces_fold_scores_from_run_predictions(run):
    reproduced = fw.score(run.predictions, "actual", f"probability_{run.positive}", fold="fold")
    assert reproduced.estimate["auc"].folds == pytest.approx(run.estimate["auc"].folds)


def test_numeric_predictions_are_scored(loans):
    errors = (loans["amount"] - loans["noise"]).to_numpy()
    assert fw.score(loans, "amount", "noise").estimate["rmse"].value == pytest.approx(np.sqrt(np.mean(errors**2)))


@pytest.mark.parametrize(
    ("amounts", "message"),
    [({"revenue": 5}, "both"), ({"revenue": 5, "cost": -1}, "0 or more"), ({"revenue": "id", "cost": 1}, "numbers")],
)
def test_invalid_amounts_raise_input_error(loans, amounts, message):
    with pytest.raises(fw.InputError, match=message):
        fw.search(loans, "y", **amounts)


def test_search_without_report_imports_no_chart_library():
    code = (
        "import sys, numpy, foldwise as fw; X = numpy.random.rand(60, 2);"
        "fw.search(X, X[:, 0] > .5, hidden=[4], refit=False); assert not {'plotly', 'jinja2'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
