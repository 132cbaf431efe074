import polars as pl
import pytest

import foldwise as fw

pytestmark = pytest.mark.usefixtures("released_runs")


def test_folds_page_has_table_and_chart_and_file_can_be_extended(client, workspace_root):
    pl.read_csv(workspace_root / "table.csv").head(60).write_csv(workspace_root / "early.csv")
    form_values = {"target": "status", "id": "ref", "k": "3"}
    response = client.run_job("/folds", form_values | {"data": "early.csv"})
    assert response.text.count('<svg class="bar"') == 3
    assert response.text.count('<td class="numeric">20</td>') == 3
    assert response.text.count('<td class="role-test"') == 3
    early_folds = pl.read_csv(workspace_root / "folds/early-folds.csv")

    client.run_job("/folds", form_values | {"data": "table.csv", "extend": "folds/early-folds.csv"})
    extended_folds = pl.read_csv(workspace_root / "folds/early-folds.csv")
    assert len(extended_folds) == 90
    assert extended_folds[:60].equals(early_folds)


def test_folds_page_spells_parameters_of_notes_as_labels(client):
    assert "use “Target” or “Also stratify on”" in client.run_job("/folds", {"data": "table.csv"}).visible_text


def test_scores_page_has_preview_distribution_notices_and_model(client, workspace_root):
    pl.read_csv(workspace_root / "table.csv").drop("ref").write_csv(workspace_root / "new.csv")
    response = client.run_job("/predict", {"run": "runs/linear", "data": "new.csv", "format": ".csv"})
    assert "row prediction probability_late probability_paid 1 1 paid 0." in response.visible_text
    probability = pl.read_csv(workspace_root / "scores/new-scored.csv")["probability_paid"][0]
    assert f"<td>{probability:.3f}</td>" in response.text
    assert 'aria-label="The distribution of probability_late"' in response.text
    assert 'new.csv has no column "ref"' in response.visible_text
    assert "Run linear Target status, trained on 90 rows of table.csv" in response.visible_text


def test_score_form_evaluates_scores_of_another_tool(client, workspace_root):
    client.run_job("/score", {"data": "table.csv", "target": "status", "score": "income", "name": "other"})
    expected = fw.score(workspace_root / "table.csv", "status", score="income").estimate["auc"].value
    assert f"AUC {expected:.3f}" in client.send_request("/").visible_text
