"""Resuming a run from its checkpoint after an interrupt, a crash or a full disk."""

import multiprocessing
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from dataclasses import dataclass
from itertools import count

import numpy as np
import polars as pl
import pytest
from crash_injection import X, Y, run_search_until_killed, run_small_search
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import foldwise as fw
from foldwise.estimators.fingerprint import compute_value_fingerprint
from foldwise.model_selection.jobs import JobRunner
from foldwise.persistence.checkpoint import Checkpoint

CHECKPOINT_PATH = "unfinished.foldwise/jobs.sqlite"
requires_posix = pytest.mark.skipif(sys.platform == "win32", reason="Needs POSIX signals and resource limits")


@dataclass
class JobCounter:
    """The number of jobs that were executed rather than restored."""

    executed_count: int = 0
    interrupt_at: int | None = None  # The count at which the next job raises KeyboardInterrupt, once.


@pytest.fixture
def job_counter(monkeypatch):
    counter = JobCounter()
    run_job = JobRunner.__call__
    counter_lock = threading.Lock()

    def count_and_run_job(*arguments):
        with counter_lock:
            if counter.executed_count == counter.interrupt_at:
                counter.interrupt_at = None
                raise KeyboardInterrupt
            counter.executed_count += 1
        return run_job(*arguments)

    monkeypatch.setattr(JobRunner, "__call__", count_and_run_job)
    return counter


def collect_numeric_outputs(result):
    tables = (result.candidates, result.fold_scores, result.predictions, result.loss_curves, result.predict(X))
    return repr((result.estimate, result.findings)), [table.write_csv() for table in tables]


def run_until_interrupted(job_counter, output_directory, job_count=7, **options):
    """Interrupt the small search after `job_count` jobs, and return the exception."""
    job_counter.executed_count = 0
    job_counter.interrupt_at = job_count
    with pytest.raises(KeyboardInterrupt) as error_info:
        run_small_search(out=output_directory, jobs=1, **options)
    return error_info.value


def run_in_child_process(kill_step, output_directory, **options):
    """Run the small search in a process that dies at write `kill_step`. Return False if it finished before that."""
    context = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
    if sys.platform != "win32":
        context.set_forkserver_preload(["forkserver_preload"])
    process = context.Process(target=run_search_until_killed, args=(kill_step, output_directory, options))
    process.start()
    process.join()
    assert process.exitcode != 1  # That would be an exception.
    return process.exitcode != 0


def test_run_killed_at_any_step_resumes_to_same_numbers(tmp_path, job_counter):
    expected_outputs = collect_numeric_outputs(run_small_search())
    total_job_count = job_counter.executed_count
    resumed_job_counts = []
    for kill_step in count(0, 4):
        output_directory = tmp_path / str(kill_step)
        was_killed = run_in_child_process(kill_step, output_directory)
        if not was_killed:
            break
        job_counter.executed_count = 0
        run_small_search(out=output_directory)
        resumed_job_counts.append(job_counter.executed_count)
        assert collect_numeric_outputs(fw.load(output_directory)) == expected_outputs
        assert not (output_directory / CHECKPOINT_PATH).parent.exists()
    assert resumed_job_counts[:3] == [total_job_count - 1, total_job_count - 5, total_job_count - 9]
    assert resumed_job_counts.count(0) >= 6  # These were killed during the final save.
    assert not list(tmp_path.rglob(".foldwise*"))


def test_resumed_run_restores_validation_curves_of_early_stopped_networks(tmp_path, job_counter):
    options = {"effort": None, "hidden": [2], "param": {"early_stopping": [True]}, "folds": 3}
    expected = run_small_search(**options)
    run_until_interrupted(job_counter, tmp_path, job_count=2, **options)
    job_counter.executed_count = 0
    run_small_search(out=tmp_path, **options)
    assert job_counter.executed_count == 2  # One fold, and the refit.
    assert fw.load(tmp_path).loss_curves["validation_loss"].is_finite().all()
    assert collect_numeric_outputs(fw.load(tmp_path)) == collect_numeric_outputs(expected)


def test_finished_run_stays_consistent_when_rerun_is_killed_while_saving(tmp_path):
    options = {"effort": None, "hidden": [2], "folds": 2}
    observed_states = set()  # Whether the first run's files, which have no importance, were loaded.
    for kill_step in count(3, 5):
        first_result = run_small_search(out=tmp_path, **options)
        was_killed = run_in_child_process(kill_step, tmp_path, **options, importance=True)
        loaded = fw.load(tmp_path)
        assert collect_numeric_outputs(loaded) == collect_numeric_outputs(first_result)
        assert loaded.importance.is_empty() == (loaded.importance_note == first_result.importance_note)
        if not was_killed:
            break
        observed_states.add(loaded.importance.is_empty())
    assert observed_states == {True, False}


@pytest.mark.parametrize(
    "options",
    [
        {"nested": True, "folds": 3},
        {"folds": fw.Folds(scheme="holdout", sizes=(60, 20, 20))},
        {"effort": None, "hidden": [2, 3], "folds": fw.Folds(scheme="bootstrap", repeats=4), "bagging": True},
        {"effort": None, "trainer": "swarm", "param": {"iterations": [3]}},
        {"effort": None, "model": LogisticRegression(), "space": {"alpha": [10, 1]}},
    ],
    ids=["nested", "holdout", "bagging", "swarm", "estimator"],
)
def test_resumed_run_repeats_no_finished_job(tmp_path, job_counter, options):
    expected_outputs = collect_numeric_outputs(run_small_search(out=tmp_path / "uninterrupted", jobs=1, **options))
    total_job_count = job_counter.executed_count
    interrupt = run_until_interrupted(job_counter, tmp_path / "run", total_job_count - 1, **options)
    assert f"keeps {total_job_count - 1} finished jobs. Run the same command" in interrupt.__notes__[0]
    assert collect_numeric_outputs(run_small_search(out=tmp_path / "run", jobs=2, **options)) == expected_outputs
    assert job_counter.executed_count == total_job_count


def test_checkpoint_rejects_other_data_options_or_software_and_keeps_jobs(tmp_path, job_counter, monkeypatch, caplog):
    run_until_interrupted(job_counter, tmp_path)
    with pytest.raises(fw.InputError, match="other data"):
        fw.search(X + np.eye(*X.shape) * 1e-9, Y, effort="quick", folds=5, out=tmp_path)
    with pytest.raises(fw.InputError, match=r"other options.*That run was: fw.search\(data, target, effort='quick'"):
        run_small_search(out=tmp_path, seed=1)
    with monkeypatch.context() as patch:
        patch.setattr("foldwise.model_selection.experiment.compute_source_digest", lambda: "another")
        with pytest.raises(fw.InputError, match="other software"):
            run_small_search(out=tmp_path)
    with pytest.raises(fw.InputError, match="unfinished run"):
        fw.load(tmp_path)
    run_small_search(out=tmp_path)
    assert "Resuming from 7 saved jobs" in caplog.text


def make_user_pipeline(is_edited):
    class UserTransformer(TransformerMixin, BaseEstimator):
        def fit(self, X, y):
            return self

        transform = (lambda self, X: 2 * X) if is_edited else (lambda self, X: X)

    return make_pipeline(UserTransformer(), LogisticRegression())


def test_edited_user_estimator_is_different_run(tmp_path, job_counter):
    run_until_interrupted(job_counter, tmp_path, 2, effort=None, model=make_user_pipeline(is_edited=False))
    for expected_message in ("an unfinished, different run", "a different run"):
        with pytest.raises(fw.InputError, match=expected_message):
            run_small_search(out=tmp_path, effort=None, model=make_user_pipeline(is_edited=True))
        run_small_search(out=tmp_path, effort=None, model=make_user_pipeline(is_edited=False), jobs=1)


def test_fingerprint_distinguishes_values_that_repr_does_not():
    class Kernel:
        def __init__(self, width):
            self.width = width

    zeros = np.zeros(5000)
    values = [Kernel(1), Kernel(2), {"a": zeros}, {"a": np.r_[zeros[:2500], 1, zeros[2501:]]}]
    assert len(set(map(compute_value_fingerprint, values))) == 4
    assert compute_value_fingerprint(Kernel(1)) == compute_value_fingerprint(values[0])


def test_transient_error_in_final_fit_keeps_saved_jobs(tmp_path, job_counter, monkeypatch):
    options = {"effort": None, "model": LogisticRegression()}
    run_until_interrupted(job_counter, tmp_path, 5, **options)
    with monkeypatch.context() as patch:
        patch.setattr(LogisticRegression, "fit", lambda *_: bytearray(2**62))
        with pytest.raises(fw.InputError, match="MemoryError"):
            run_small_search(out=tmp_path, **options)
    job_counter.executed_count = 0
    run_small_search(out=tmp_path, **options)
    assert job_counter.executed_count == 1


def test_run_that_fails_early_leaves_no_directory(tmp_path):
    model = fw.NetClassifier(trainer=fw.Backprop("sgd"))
    with pytest.raises(fw.InputError, match="diverged"):
        run_small_search(effort=None, model=model, param={"learning_rate": [1e30]}, out=tmp_path / "new/run")
    assert not list(tmp_path.iterdir())


def make_sql_corruption(statement):
    def execute_statement(path):
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute(statement)

    return execute_statement


@pytest.mark.parametrize(
    ("corrupt", "expected_message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-5000]), "is damaged"),
        (lambda path: path.write_text("hello" * 100), "is damaged"),
        (make_sql_corruption("UPDATE jobs SET arrays = (SELECT arrays FROM jobs LIMIT 1)"), "has been changed"),
        (make_sql_corruption("""UPDATE run SET header = replace(header, '"version": 1', '"version": 2')"""), "Upgrade"),
    ],
    ids=["truncated", "not a database", "edited job", "newer"],
)
def test_invalid_checkpoint_raises_error_that_names_it(tmp_path, job_counter, corrupt, expected_message):
    run_until_interrupted(job_counter, tmp_path)
    corrupt(tmp_path / CHECKPOINT_PATH)
    with pytest.raises(fw.InputError, match=f"jobs.sqlite.*{expected_message}"):
        run_small_search(out=tmp_path)


@requires_posix
@pytest.mark.parametrize("max_file_bytes", [100_000, 2_000_000], ids=["during the jobs", "during the final save"])
def test_full_disk_keeps_finished_jobs(tmp_path, job_counter, max_file_bytes):
    import resource

    expected_outputs = collect_numeric_outputs(run_small_search())
    total_job_count = job_counter.executed_count
    job_counter.executed_count = 0
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, hard_limit))
    try:
        with pytest.raises(OSError, match=r"Cannot write(.|\n)*finished jobs"):
            run_small_search(out=tmp_path, jobs=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert collect_numeric_outputs(run_small_search(out=tmp_path)) == expected_outputs
    assert job_counter.executed_count <= total_job_count + 1


@requires_posix
def test_command_excludes_second_writer_and_prints_resume_hint_on_sigint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame(X).with_columns(y=Y).write_csv("t.csv")
    arguments = "search t.csv --target y --hidden 64 --param epochs=20000 --k 100 --out run --quiet --jobs 1"
    command = [sys.executable, "-m", "foldwise", *arguments.split()]
    write_ahead_log = tmp_path / f"run/{CHECKPOINT_PATH}-wal"
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            while process.poll() is None and not (
                write_ahead_log.exists() and write_ahead_log.stat().st_size > 100_000
            ):
                time.sleep(0.05)
            with pytest.raises(fw.InputError, match="Another process is writing run"):
                run_small_search(out="run")
            process.send_signal(signal.SIGINT)
            _, stderr = process.communicate(timeout=30)
        finally:
            process.kill()
    with closing(Checkpoint((tmp_path / "run" / CHECKPOINT_PATH).parent)) as checkpoint:
        assert checkpoint.job_count > 0
        assert stderr.startswith(f"Stopped. run keeps {checkpoint.job_count} finished job")
    assert process.returncode == 130
    assert stderr.count("\n") == 1
    assert stderr.endswith("Run the same command again to continue.\n")
