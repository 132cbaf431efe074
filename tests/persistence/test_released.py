"""Files that a release wrote must load in every later version. Never regenerate the files in `released`."""

import csv
import html
import json
import math
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from persistence_cases import RELEASED_DIRECTORY, read_members

import foldwise as fw
from foldwise.persistence.run_directory import read_result_json
from foldwise.persistence.schema.model import MODEL_FORMAT
from foldwise.utils.formatting import format_score

RELEASES = sorted(path for path in RELEASED_DIRECTORY.iterdir() if path.is_dir())
RUNS = sorted(path.parent for path in RELEASED_DIRECTORY.glob("*/*/result.json"))
RUNS_WITH_MODEL = [path for path in RUNS if (path / "model.zip").exists()]
UNMIGRATED_RUNS = [path for path in RUNS if path.parent.name != "0.1.0"]
SCALAR_KEYS = ("kind", "source", "target", "task", "positive", "rows", "scheme", "metric", "select", "method")
SCALAR_KEYS += ("best_model", "best_score", "seed", "data_fingerprint", "run_id", "versions", "seconds", "command")


def format_run_id(path):
    return f"{path.parent.name}/{path.name}"


def load_run(path):
    return fw.load(path, trust="numpy.dtype")


def read_stored_json(run_path):
    return json.loads((run_path / "result.json").read_bytes())


def read_csv_rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.reader(file))


def assert_frames_close(actual, expected, tolerance):
    float_columns = pl.selectors.float()
    assert actual.drop(float_columns).equals(expected.drop(float_columns))
    np.testing.assert_allclose(actual.select(float_columns), expected.select(float_columns), atol=tolerance)


def assert_contains_stored_values(actual, expected):
    """Compare JSON values. `actual` may have additional keys, as optional fields are added to the format."""
    if isinstance(expected, dict):
        for key, expected_value in expected.items():
            assert_contains_stored_values(actual[key], expected_value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains_stored_values(actual_item, expected_item)
    else:
        assert actual == expected


@pytest.mark.parametrize("run_path", RUNS, ids=format_run_id)
def test_attributes_equal_stored_values(run_path):
    result = load_run(run_path)
    stored = read_stored_json(run_path)
    assert {key: getattr(result, key) for key in SCALAR_KEYS} == {key: stored[key] for key in SCALAR_KEYS}
    assert list(result.classes) == stored["classes"]
    assert list(result.inputs) == stored["inputs"]
    assert result.payoff == stored["stakes"]
    assert [finding.message for finding in result.findings] == [finding["message"] for finding in stored["findings"]]
    assert list(result.estimate) == list(stored["estimate"])
    for metric_name, stored_estimate in stored["estimate"].items():
        for key in ("value", "low", "high", "baseline"):
            expected = math.nan if stored_estimate[key] is None else stored_estimate[key]
            np.testing.assert_equal(getattr(result.estimate[metric_name], key), expected)
    for table_name in ("predictions", "candidates", "fold_scores", "folds", "comparisons", "importance"):
        assert getattr(result, table_name).equals(pl.read_parquet(run_path / "tables" / f"{table_name}.parquet"))


@pytest.mark.parametrize("run_path", RUNS_WITH_MODEL, ids=format_run_id)
def test_model_reproduces_predictions_of_its_release(run_path):
    result = load_run(run_path)
    table_path = run_path.parent / "table.csv"
    is_main_run = run_path.name == "run"
    expected = pl.read_csv((run_path.parent if is_main_run else run_path) / "scored.csv")
    assert_frames_close(result.predict(table_path), expected, tolerance=1e-5 if is_main_run else 1e-4)
    estimator_predictions = result.model.predict(fw.read_table(table_path))
    assert estimator_predictions.tolist() == pytest.approx(expected["prediction"].to_list(), abs=1e-4)


@pytest.mark.parametrize("run_path", RUNS, ids=format_run_id)
def test_report_shows_stored_values(run_path, tmp_path):
    result = load_run(run_path)
    stored = read_stored_json(run_path)
    page = result.report(tmp_path / "report.html").read_text(encoding="utf-8")
    content = html.unescape(page[page.index("<main>") : page.index("</main>")])
    estimate = stored["estimate"]["auc" if stored["classes"] else "rmse"]
    assert f"Predicting <bdi>{stored['target']}</bdi>" in content
    assert f'<p class="value">{format_score(estimate["value"])}</p>' in content
    assert f"{format_score(estimate['low'])} to {format_score(estimate['high'])}" in content
    assert stored["command"] in content
    assert stored["data_fingerprint"] in content
    assert f"foldwise {run_path.parent.name}" in content
    for finding in stored["findings"]:
        assert finding["message"] in content


@pytest.mark.parametrize("release_directory", RELEASES, ids=lambda path: path.name)
def test_main_run_has_its_csv_predictions_profit_and_segments(release_directory, tmp_path):
    result = fw.load(release_directory / "run")
    assert result.predictions.equals(pl.read_csv(release_directory / "run/predictions.csv"))
    assert result.estimate["auc"].low < result.estimate["auc"].value < result.estimate["auc"].high
    assert result.cutoff().profit > 0
    page = result.report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert ("Köln" in page) == bool(result.segments)


@pytest.mark.parametrize("run_path", UNMIGRATED_RUNS, ids=format_run_id)
def test_saving_again_writes_same_keys_and_arrays(run_path, tmp_path):
    load_run(run_path).save(tmp_path)
    expected = read_result_json(run_path)
    actual = read_result_json(tmp_path)
    assert actual["files"].keys() >= expected.pop("files").keys()
    assert_contains_stored_values(actual, expected)
    if run_path not in RUNS_WITH_MODEL:
        return
    expected_members = read_members(run_path / "model.zip")
    actual_members = read_members(tmp_path / "model.zip")
    if format_run_id(run_path) == "0.2.0/linear":  # A built-in model is stored as plain arrays.
        expected_members["0/estimator.npz"] = expected_members.pop("0/estimator.skops")
    assert actual_members.keys() == expected_members.keys()
    for name in expected_members:
        if name.endswith(".npy"):
            assert actual_members[name] == expected_members[name], name
    expected_document = json.loads(expected_members["model.json"])
    del expected_document["checksum"]
    expected_document["version"] = MODEL_FORMAT.version
    actual_document = json.loads(actual_members["model.json"])
    # The score histogram is derived from the predictions on saving, so its edges need not be the stored ones.
    stored_profile = expected_document["about"].pop("score_profile")
    assert actual_document["about"]["score_profile"].keys() == stored_profile.keys()
    assert sum(actual_document["about"]["score_profile"]["shares"]) == pytest.approx(1)
    assert_contains_stored_values(actual_document, expected_document)


@pytest.mark.parametrize("release_directory", RELEASES, ids=lambda path: path.name)
def test_fold_file_can_be_reproduced_reused_and_extended(release_directory, tmp_path):
    table = fw.read_table(release_directory / "table.csv")
    fold_path = Path(shutil.copy(release_directory / "folds.csv", tmp_path))
    fw.Folds(3, id="ref").plan(table, "status").write(tmp_path / "reproduced.csv")
    reproduced = pl.read_csv(tmp_path / "reproduced.csv")
    stored_folds = pl.read_csv(fold_path)
    assert reproduced.select(stored_folds.columns).equals(stored_folds)
    assert reproduced.columns == ["ref", "fold", "stratum_status"]
    assert reproduced["stratum_status"].equals(table["status"])

    result = fw.evaluate(table, "status", model="baseline", id="ref", folds=fold_path)
    assert result.folds.equals(stored_folds.select("ref", "fold"))

    extended_table = pl.concat([table, table[:1].with_columns(ref=pl.lit("new"))])
    fw.evaluate(extended_table, "status", model="baseline", folds=fw.Folds(3, extend=fold_path))
    assert read_csv_rows(fold_path)[:-1] == read_csv_rows(release_directory / "folds.csv")
    assert read_csv_rows(fold_path)[-1][0] == "new"
