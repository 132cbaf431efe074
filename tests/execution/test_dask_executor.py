import os
import time
from unittest.mock import Mock

import dask
import pytest
from crash_injection import run_small_search

import foldwise as fw
from foldwise.execution.dask_executor import POLL_INTERVAL_SECONDS, connect_to_cluster
from foldwise.execution.dask_worker import WorkerState
from foldwise.persistence.checkpoint import Checkpoint


@pytest.fixture(scope="module")
def local_result():
    return run_small_search()


def assert_results_equal(actual, expected):
    assert actual.predictions.equals(expected.predictions)
    assert actual.candidates.equals(expected.candidates)


def call_after_saved_jobs(monkeypatch, job_count, callback):
    save_result = Checkpoint.save_result

    def save_result_and_call_back(checkpoint, *arguments):
        save_result(checkpoint, *arguments)
        if checkpoint.job_count == job_count:
            callback()

    monkeypatch.setattr(Checkpoint, "save_result", save_result_and_call_back)


def set_connect_timeout(timeout):
    return dask.config.set({"distributed.comm.timeouts.connect": timeout})


def wait_until(condition, timeout_seconds=10):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"The condition was still false after {timeout_seconds} seconds."
        time.sleep(0.05)


def test_table_is_unpickled_once_per_worker_and_released_and_short_jobs_are_batched(cluster, monkeypatch):
    class Table:
        """Unpickles as a new UUID each time."""

        def __reduce__(self):
            return eval, ("__import__('uuid').uuid4()",)

    def has_table(dask_worker):
        return any(isinstance(value, WorkerState) for value in dask_worker.data.values())

    table = Table()
    pid_and_table_pairs = set()
    submit_spy = Mock(wraps=cluster.client.submit)
    monkeypatch.setattr(cluster.client, "submit", submit_spy)
    with connect_to_cluster(cluster.client, table) as executor:
        for _ in range(2):
            executor.run_jobs(
                lambda job, _: (os.getpid(), table), range(2000), lambda job, result: pid_and_table_pairs.add(result)
            )
    assert len(pid_and_table_pairs) == len({pid for pid, _ in pid_and_table_pairs}) == 2
    assert submit_spy.call_count < 100
    wait_until(lambda: not any(cluster.client.run(has_table).values()))


def test_search_completes_when_its_only_worker_is_replaced(empty_cluster, local_result, tmp_path, monkeypatch):
    (first_process,) = empty_cluster.add_workers().values()

    def replace_worker():
        first_process.kill()
        empty_cluster.add_workers()

    call_after_saved_jobs(monkeypatch, 4, replace_worker)
    assert_results_equal(run_small_search(client=empty_cluster.client, out=tmp_path), local_result)
    assert not first_process.is_alive()


def test_search_completes_when_a_worker_pauses_at_its_memory_limit(empty_cluster, local_result, tmp_path, monkeypatch):
    first_worker, _ = empty_cluster.add_workers(2)

    def lower_memory_limit(dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = 1e-6

    def pause_first_worker():
        empty_cluster.client.run(lower_memory_limit, workers=[first_worker])
        time.sleep(POLL_INTERVAL_SECONDS + 0.05)

    call_after_saved_jobs(monkeypatch, 2, pause_first_worker)
    assert_results_equal(run_small_search(client=empty_cluster.client, out=tmp_path), local_result)
    worker_statuses = empty_cluster.client.run(lambda dask_worker: dask_worker.status.name)
    assert worker_statuses[first_worker] == "paused"


def test_job_is_retried_after_a_worker_dies_up_to_three_failures(empty_cluster, tmp_path):
    empty_cluster.add_workers(5)
    crash_marker = tmp_path / "crashed"
    results = {}

    def run_job(job, progress_callback):
        if job == "always crashes" or (job == 3 and not crash_marker.exists()):
            crash_marker.touch()
            os._exit(1)
        return job

    with connect_to_cluster(empty_cluster.client, table=()) as executor:
        executor.run_jobs(run_job, range(9), results.__setitem__)
        assert sorted(results.values()) == list(range(9))
        with pytest.raises(ConnectionError, match="3 workers died while running the same job"):
            executor.run_jobs(run_job, ["always crashes"], results.__setitem__)


def test_search_resumes_on_another_cluster_after_its_scheduler_dies(
    empty_cluster, cluster, local_result, tmp_path, monkeypatch, caplog
):
    empty_cluster.add_workers()
    call_after_saved_jobs(monkeypatch, 4, empty_cluster.scheduler_process.kill)
    with pytest.raises(ConnectionError, match=r"Lost the connection to the scheduler(.|\n)*Run the same command"):
        run_small_search(scheduler=empty_cluster.address, out=tmp_path)
    assert_results_equal(run_small_search(client=cluster.client, out=tmp_path), local_result)
    assert "Resuming from" in caplog.text


def test_search_raises_until_the_cluster_has_a_worker_with_the_same_version(
    empty_cluster, local_result, tmp_path, caplog
):
    with set_connect_timeout("2s"), pytest.raises(fw.InputError, match="no workers for 2 seconds"):
        run_small_search(client=empty_cluster.client, out=tmp_path / "run")
    (incompatible_worker,) = empty_cluster.add_workers(version_suffix=".post9")
    with pytest.raises(fw.InputError, match=rf"{incompatible_worker} cannot be used.*{fw.__version__}\.post9"):
        run_small_search(client=empty_cluster.client, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())

    empty_cluster.add_workers()
    assert_results_equal(run_small_search(client=empty_cluster.client), local_result)
    assert f"{incompatible_worker} cannot be used" in caplog.text


def test_search_rejects_a_closed_client_and_an_unreachable_scheduler(empty_cluster):
    empty_cluster.close()
    with pytest.raises(fw.InputError, match="open, synchronous"):
        run_small_search(client=empty_cluster.client)
    with set_connect_timeout("0.3s"), pytest.raises(fw.InputError, match="Cannot reach a scheduler"):
        run_small_search(scheduler=empty_cluster.address)
