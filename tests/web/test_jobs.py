import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from urllib.parse import urlsplit

import numpy as np
import polars as pl
import psutil
import pytest

import foldwise as fw
from foldwise.utils.events import LeaderboardEntry, LeaderboardEvent
from foldwise.web.jobs import JobProgress

# A history file as foldwise 0.2.0 wrote it.
RELEASED_JOB = {
    "id": "0123456789ab",
    "action": "folds",
    "values": {"data": ["t.csv"], "format": ["none"]},
    "outputs": {"--out": "folds/t-folds.csv"},
    "started": 1760000000.5,
    "command": "foldwise folds t.csv --out folds/t-folds.csv",
    "state": "done",
    "output": "20 rows of t.csv: 10-fold.",
    "notices": ["Skipped line 1."],
    "error": "",
}
TABLE_TEXT = "a,y\n" + "".join(f"{index}.5,{index % 2}\n" for index in range(20))
# It takes a few seconds, during which a test can interrupt it.
SLOW_SEARCH_VALUES = {"data": "t.csv", "target": "y", "hidden": "64x64", "backprop.epochs": "400", "k": "20"}
SLOW_SEARCH_VALUES |= {"jobs": "1", "importance": "no", "validation_curves": "no"}


def write_files(directory, texts_by_name):
    for name, text in texts_by_name.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def test_history_file_of_release_0_2_0_opens(serve_app, workspace_root):
    write_files(workspace_root, {".foldwise-app/0123456789ab.json": json.dumps(RELEASED_JOB)})
    with serve_app() as client:
        job_html = client.send_request("/jobs/0123456789ab").text
    for expected in ("20 rows of t.csv: 10-fold.", "Skipped line 1.", "Download t-folds.csv"):
        assert expected in job_html


def test_failed_job_marks_field_and_uses_label_after_restart(serve_app, workspace_root):
    write_files(workspace_root, {"t.csv": TABLE_TEXT})
    with serve_app() as client:
        job_path = client.start_job("/folds", {"data": "t.csv", "format": "none", "k": "1"})
        assert client.wait_for_job(job_path)["state"] == "failed"
    (history_path,) = (workspace_root / ".foldwise-app").glob("*.json")
    assert json.loads(history_path.read_text()).keys() >= RELEASED_JOB.keys()
    with serve_app() as client:
        response = client.send_request(job_path)
    assert "“Number of folds” must be an integer" in response.visible_text
    assert response.field_errors.keys() == {"k"}


def test_home_page_lists_tables_despite_corrupt_run_and_history(serve_app, workspace_root):
    corrupt_files = {"runs/old/result.json": "{", "runs/old/tables/x": "", ".foldwise-app/a.json": "[1]"}
    write_files(workspace_root, corrupt_files | {"t.csv": TABLE_TEXT})
    with serve_app() as client:
        home_html = client.send_request("/").text
        assert client.send_request("/jobs/a").status == 404
    assert f"Cannot read runs/old{os.sep}result.json" in home_html
    assert ">t.csv<" in home_html


def test_job_progress_keeps_only_ends_of_constant_best_score():
    progress = JobProgress()
    for score in (None, 0.5, 0.5, 0.5, 0.5, 0.4):
        entry = LeaderboardEntry(number=1, model_name="net", params={}, score=score)
        counts = dict.fromkeys(("candidate_count", "scored_split_count", "split_count"), 1)
        progress.add_leaderboard(
            LeaderboardEvent(metric_title="Log loss", entries=[entry], pruned_count=0, failed_count=0, **counts)
        )
    assert [score for _, score in progress.best_scores] == [0.5, 0.5, 0.4]


def write_random_table(path):
    features = np.random.default_rng(0).normal(size=(150, 3)).round(3)
    pl.DataFrame(features, schema=["a", "b", "c"]).with_columns(y=pl.col("a") + pl.col("b") > 0).write_csv(path)


def find_search_process(parent):
    """Return the innermost one: on Windows, a virtual environment's interpreter starts another."""
    return [child for child in parent.children(recursive=True) if "search" in child.cmdline()][-1]


def wait_for_exit(process):
    """Wait for an orphan to exit. In a container, nothing may reap it."""
    with suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.05)


def has_saved_fits(status):
    return 'id="best-score"' in status["html"] and status["progress"] and status["progress"]["percent"] >= 10


def test_search_ends_with_killed_app_and_restarts_afresh_on_edited_table(connect_client, serve_app, workspace_root):
    write_random_table(workspace_root / "t.csv")
    command = [sys.executable, "-m", "foldwise", "app", str(workspace_root), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as app_process:
        try:
            url = urlsplit(app_process.stdout.readline().strip())
            client = connect_client(url.port, url.query.removeprefix("token="))
            job_path = client.start_job("/search", SLOW_SEARCH_VALUES)
            progress_html = client.wait_for_job(job_path, has_saved_fits)["html"]
            search_process = find_search_process(psutil.Process(app_process.pid))
        finally:
            app_process.kill()
    assert 'id="leaderboard"' in progress_html
    wait_for_exit(search_process)

    with serve_app() as client:
        assert "The run t is unfinished. Continue" in client.send_request("/").visible_text
        assert client.send_request(f"{job_path}/status").json["state"] == "stopped"

        pl.read_csv(workspace_root / "t.csv").head(40).write_csv(workspace_root / "t.csv")
        client.send_request(f"{job_path}/continue", {})
        assert client.wait_for_job(job_path)["state"] == "failed"
        response = client.send_request(job_path)
        advice = response.visible_text.partition("Equivalent command")[0]
        assert "This search cannot continue" in advice
        assert "Start afresh" in advice
        assert "--" not in advice
        assert "aria-invalid" not in response.text
        client.run_job(f"{job_path}/restart", {})
    assert len(fw.load(workspace_root / "runs/t").predictions) == 40


@pytest.mark.usefixtures("job_processes")
def test_search_resumes_after_stop_restart_and_crash(serve_app, workspace_root):
    write_random_table(workspace_root / "t.csv")
    with serve_app() as client:
        job_path = client.start_job("/search", SLOW_SEARCH_VALUES)
        queued_job_path = client.start_job("/search", SLOW_SEARCH_VALUES)
        assert client.send_request(f"{queued_job_path}/status").json["state"] == "waiting"
        client.send_request(f"{queued_job_path}/stop", {})
        client.wait_for_job(job_path, has_saved_fits)
        assert "is in use" in client.send_request("/delete", {"run": "runs/t"}).visible_text
        client.send_request(f"{job_path}/stop", {})
        assert "Its completed fits are saved" in client.send_request(job_path).visible_text

    with serve_app() as client:
        client.send_request(f"{job_path}/continue", {})
        client.wait_for_job(job_path, lambda status: any("Resuming from" in line for line in status["notices"]))
        find_search_process(psutil.Process()).kill()
        assert client.wait_for_job(job_path)["state"] != "done"
        assert f'formaction="{job_path}/continue"' in client.send_request(job_path).text
        client.run_job(f"{job_path}/continue", {})
        assert client.wait_for_job(job_path)["result"] == "/run?run=runs%2Ft"
    assert len(fw.load(workspace_root / "runs/t").predictions) == 150
    assert not (workspace_root / "runs/t-2").exists()
