"""Compare two one-thread Dask workers on loopback with two local threads, and measure the communication overhead.

python benchmarks/cluster.py
"""

import time
from unittest.mock import patch

import numpy as np
from distributed import Client, LocalCluster
from harness import measure_min_time, measure_time
from scalability import make_nonlinear_data

import foldwise as fw
from foldwise.execution import dask_executor

WORKER_COUNT = 2


def measure_search(X, y, **execution_options):
    """Return the seconds and the result of a search of 120 jobs."""
    hidden = [16, 32, 64, "32x32"]
    param_grid = {"learning_rate": [0.003, 0.01, 0.03], "epochs": [16], "members": [1]}
    return measure_time(lambda: fw.search(X, y, hidden=hidden, param=param_grid, **execution_options))


def report_search(client, row_count=100_000):
    """Print the time of one search on local threads and on the cluster, and check that the predictions are equal."""
    X, y = make_nonlinear_data(row_count)
    measure_search(X[:200], y[:200], jobs=WORKER_COUNT)  # Imports and compilation are not timed.
    measure_search(X[:200], y[:200], client=client)
    local_seconds, local_result = measure_search(X, y, jobs=WORKER_COUNT)
    cluster_seconds, cluster_result = measure_search(X, y, client=client)
    assert cluster_result.predictions.equals(local_result.predictions)
    print(
        f"Two threads: {local_seconds:.1f} s. Two workers: {cluster_seconds:.1f} s, "
        f"or {cluster_seconds / local_seconds:.3f} times that."
    )
    print(f"Training in folds took {sum(local_result.core_seconds.values()):.0f} core-seconds.")


def run_empty_jobs(executor, job_count):
    """Run jobs that do nothing, so that all of their time is overhead."""
    executor.run_jobs(lambda job, progress_callback: None, range(job_count), collect_result=lambda job, result: None)


def report_overhead(client, table_size=25_000_000, job_count=500):
    """Print the time to send an array of `table_size` floats, to start a round of jobs, and to run one batch."""
    table = np.zeros(table_size)
    with dask_executor.connect_to_cluster(client, table) as executor:
        transfer_seconds, _ = measure_time(lambda: run_empty_jobs(executor, WORKER_COUNT))
        print(f"Sending a table of {table.nbytes / 1e6:.0f} MB to both workers: {transfer_seconds:.2f} s.")
        startup_seconds, _ = measure_min_time(lambda: run_empty_jobs(executor, WORKER_COUNT))
        print(f"Starting a round of jobs: {startup_seconds * 1000:.0f} ms.")
        with patch.object(dask_executor, "TARGET_BATCH_SECONDS", 0):  # Every batch then has one job.
            initial_cpu_seconds = time.process_time()
            total_seconds, _ = measure_time(lambda: run_empty_jobs(executor, job_count))
            cpu_seconds_per_batch = (time.process_time() - initial_cpu_seconds) / job_count
    round_trip_seconds = total_seconds / (job_count / WORKER_COUNT)
    print(
        f"A batch's round trip: {round_trip_seconds * 1000:.1f} ms; "
        f"{cpu_seconds_per_batch * 1000:.1f} ms of CPU time in the client and the scheduler."
    )


def main():
    """Start a local cluster, and run both benchmarks on it."""
    with (
        LocalCluster(n_workers=WORKER_COUNT, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        report_search(client)
        report_overhead(client)


if __name__ == "__main__":
    main()
