import re
from pathlib import Path

import polars as pl
import pytest

import foldwise as fw
from foldwise.utils.formatting import format_score

pytestmark = pytest.mark.usefixtures("released_runs")


def test_home_page_shows_state_target_and_validation_verdict(client, workspace_root):
    table = pl.read_csv(workspace_root / "table.csv")
    new_rows = table.with_columns(pl.col("income") + 0.1, pl.col("status").reverse(), ref="N" + pl.col("ref"))
    new_rows.write_csv(workspace_root / "new.csv")
    client.run_job("/validate", {"run": "runs/linear", "data": "new.csv"})
    status = fw.load(workspace_root / "runs/linear-on-new").status
    page_text = client.send_request("/").visible_text
    assert "blend Done balance table.csv" in page_text
    assert f"{status.capitalize()} on new.csv" in page_text


def test_comparison_marks_best_run_and_shows_its_paired_difference(client, workspace_root):
    expected = fw.compare(workspace_root / "runs/swarm", workspace_root / "runs/linear", metric="auc")
    response = client.send_request("/compare", run=["runs/swarm", "runs/linear"], metric="auc")
    (difference,) = expected.comparisons.filter(metric="auc")["difference"]
    assert f"{Path(expected.best).name} Best" in response.visible_text
    assert f'<td class="difference">{format_score(abs(difference))} (' in response.text


def test_comparison_of_different_targets_shows_error_beside_runs(client):
    response = client.send_request("/compare", run=["runs/blend", "runs/linear"])
    assert 'id="error-message"' in response.text
    assert "Target balance status" in response.visible_text


def test_training_page_shows_coefficients_in_sandbox_and_offers_missing_diagnostics(client, workspace_root):
    form_values = {"data": "table.csv", "target": "status", "model": "linear", "k": "2", "learning_curve": "yes"}
    client.run_job("/search", form_values)
    assert client.send_request("/training", run="runs/table").visible_text.endswith("to add: Permutation test")
    response = client.send_request("/training/charts", run="runs/table")
    assert response.headers["Content-Security-Policy"].startswith("sandbox ")
    page_html = response.text.partition("<script")[0]
    assert re.findall(r'data-chart="(\w+)"', page_html) == ["learning_curve", "coefficients"]
    odds_ratio = fw.load(workspace_root / "runs/table").coefficients()["odds_ratio"][0]
    assert f">{odds_ratio:.5g}<" in page_html


def test_training_page_opens_run_of_release_0_2_0(client):
    page_html = client.send_request("/training/charts", run="runs/swarm").text.partition("<script")[0]
    assert re.findall(r'data-chart="(\w+)"', page_html) == ["loss"]


def test_rename_keeps_run_usable_and_rejects_existing_name(client, workspace_root):
    job_path = client.start_job("/predict", {"run": "runs/linear", "data": "table.csv", "format": ".csv"})
    client.wait_for_job(job_path)
    response = client.send_request("/rename", {"run": "runs/linear", "name": "swarm"})
    assert response.field_errors == {"name": '"swarm" already exists. Choose another name.'}
    client.send_request("/rename", {"run": "runs/linear", "name": "../May model"})
    assert fw.load(workspace_root / "runs/May-model").positive == "late"
    assert "Run May-model" in client.send_request(job_path).visible_text


def test_delete_removes_only_files_of_run(client, workspace_root):
    client.run_job("/search", {"data": "table.csv", "target": "status", "model": "linear", "k": "2"})
    files_text = client.send_request("/files", run="runs/table").visible_text
    assert "coefficients.csv" in files_text
    assert "status" in client.send_request("/download", file="runs/table/config.toml").text
    for run_name in ("runs/table", "runs/linear"):
        assert client.send_request("/delete", {"run": run_name}).status == 303
    assert not (workspace_root / "runs/table").exists()
    assert [path.name for path in (workspace_root / "runs/linear").iterdir()] == ["scored.csv"]
    assert "History" not in client.send_request("/").visible_text
    assert client.send_request("/delete", {"run": "runs"}).status == 400
