import polars as pl
import pytest

pytestmark = pytest.mark.usefixtures("released_runs")
SEARCH_VALUES = {"data": "table.csv", "target": "status"}


def test_plan_has_candidate_count_and_expected_time(client):
    grid_values = {"mode": "grid", "hidden": "2, 4, 8", "backprop.learning_rate": "0.01, 0.1", "k": "4"}
    plan_html = client.send_request("/search/plan", SEARCH_VALUES | grid_values).json["html"]
    assert "<b>6</b>, on 4 splits" in plan_html
    assert "Expected time</dt><dd><b>About " in plan_html


@pytest.mark.parametrize(
    ("values", "expected_key"),
    [
        ({"k": "1"}, "k"),
        ({"k": "500"}, "k"),
        ({"k": "three"}, "k"),
        ({"scheme": "time"}, "time"),
        ({"scheme": "holdout", "sizes": ["80", "30"]}, "sizes"),
        ({"mode": "grid", "hidden": "4y4"}, "hidden"),
        ({"mode": "grid", "trainer": "swarm", "swarm.inertia": "0.7, -1"}, "swarm.inertia"),
        ({"id": "town"}, "id"),
        ({"threshold": "2"}, "threshold"),
        ({"permutations": "0"}, "permutations"),
        ({"monotonic": ["income=1", "income=-1"]}, "monotonic"),
    ],
)
def test_invalid_search_is_reported_at_its_field_before_start(client, values, expected_key):
    response = client.send_request("/search", SEARCH_VALUES | values)
    assert response.status == 400
    assert response.field_errors.keys() == {expected_key}
    assert "--" not in response.field_errors[expected_key]
    assert "History" not in client.send_request("/").visible_text


def test_monotonic_constraints_are_offered_for_numeric_columns(client):
    response = client.send_request("/search", **SEARCH_VALUES, monotonic="income=-1")
    assert "Increasing in income balance Decreasing in income balance" in response.visible_text
    assert 'value="income=-1" checked' in response.text
    assert "--monotonic income=-1" in response.visible_text


def test_sql_export_requires_dialect(client):
    response = client.send_request("/export", {"run": "runs/linear", "format": ".sql"})
    assert response.field_errors == {"dialect": "Required."}
    assert response.get_options("dialect")[0] == "Choose…"
    assert "--dialect" not in response.visible_text


def test_prediction_interval_is_in_percent_and_only_for_numeric_model(client, workspace_root):
    form_values = {"data": "table.csv", "format": ".csv", "interval": "90"}
    for_classes = client.send_request("/predict/command", form_values | {"run": "runs/linear"}).json
    assert "interval" in for_classes["hidden"]
    assert "--interval" not in for_classes["command"]

    form_values["run"] = "runs/blend"
    assert "Prediction interval (%)" in client.send_request("/predict", **form_values).visible_text
    assert "interval" in client.send_request("/predict", form_values | {"interval": "0.9"}).field_errors
    page_text = client.run_job("/predict", form_values).visible_text
    assert "low (90% interval)" in page_text
    assert "--interval 0.9" in page_text
    predictions = pl.read_csv(workspace_root / "scores/table-scored.csv")
    assert (predictions["low"] < predictions["high"]).all()


def test_renamed_feature_is_suggested_and_can_be_matched(client, workspace_root):
    table = pl.read_csv(workspace_root / "table.csv")
    table.rename({"income": "income_eur"}).write_csv(workspace_root / "new.csv")
    form_values = {"run": "runs/linear", "data": "new.csv", "format": ".csv"}
    response = client.send_request("/predict", form_values)
    assert response.field_errors.keys() == {"rename-0"}
    assert 'Did you mean "income_eur"?' in response.visible_text

    client.run_job("/predict", form_values | {"rename": "income_eur=income"})
    client.run_job("/predict", form_values | {"data": "table.csv"})
    new_scores = pl.read_csv(workspace_root / "scores/new-scored.csv")
    assert new_scores.equals(pl.read_csv(workspace_root / "scores/table-scored.csv"))
