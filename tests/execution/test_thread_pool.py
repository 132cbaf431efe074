import _thread
import os
import threading

import pytest

from foldwise.execution.thread_pool import ThreadPool, fork_map, resolve_thread_count
from foldwise.utils.exceptions import InputError
from foldwise.utils.shared_cache import SharedCache

TIMEOUT_SECONDS = 30


def discard_result(job, result):
    pass


def test_map_items_returns_results_in_input_order():
    assert ThreadPool(3).map_items(lambda x: x * x, range(50)) == [x * x for x in range(50)]


@pytest.mark.parametrize("exception_type", [ZeroDivisionError, KeyboardInterrupt])
def test_error_or_interrupt_cancels_running_jobs_and_starts_no_others(exception_type):
    start_barrier = threading.Barrier(2)
    started_jobs = []

    def run_job(job, progress_callback):
        started_jobs.append(job)
        start_barrier.wait()
        if job == 0 and exception_type is KeyboardInterrupt:
            _thread.interrupt_main()
        elif job == 0:
            raise exception_type
        while True:
            progress_callback(0)

    with pytest.raises(exception_type):
        ThreadPool(2).run_jobs(run_job, range(100), discard_result)
    assert sorted(started_jobs) == [0, 1]


@pytest.mark.parametrize(
    ("n_jobs", "expected_message"),
    [(0, "jobs must be a number of threads.*got 0"), (2000, "jobs must be at most 1,024, got 2,000")],
)
def test_thread_pool_rejects_an_invalid_thread_count(n_jobs, expected_message):
    with pytest.raises(InputError, match=expected_message):
        ThreadPool(n_jobs)


def test_interrupt_does_not_wait_for_a_job_that_never_reports_progress():
    release_event = threading.Event()

    def run_job(job, progress_callback):
        _thread.interrupt_main()
        release_event.wait()

    with pytest.raises(KeyboardInterrupt):
        ThreadPool(1).run_jobs(run_job, [0], discard_result)
    release_event.set()


def test_fork_map_runs_on_the_calling_thread_outside_a_job():
    assert fork_map(lambda _: threading.get_ident(), range(5)) == [threading.get_ident()] * 5


def test_forked_jobs_use_every_thread_of_the_outermost_pool_and_no_other():
    barrier = threading.Barrier(3, timeout=TIMEOUT_SECONDS)

    def wait_for_other_threads(_):
        barrier.wait()
        return threading.current_thread()

    threads = ThreadPool(3).call_in_thread(ThreadPool(8).map_items, wait_for_other_threads, range(12))
    assert len(set(threads)) == 3


@pytest.mark.parametrize("thread_count", [1, 2, 7])
def test_fork_map_returns_results_in_input_order_at_every_depth(thread_count):
    def multiply_row(row):
        return fork_map(lambda column: sum(fork_map(lambda _: column, range(row))), range(6))

    expected = [[row * column for column in range(6)] for row in range(5)]
    assert ThreadPool(thread_count).map_items(multiply_row, range(5)) == expected


def test_job_can_fork_while_it_holds_a_lock_that_all_other_jobs_wait_for():
    cache = SharedCache()

    def get_shared_value(_):
        return cache.get_or_create("key", lambda: fork_map(abs, range(20)))

    assert ThreadPool(3).map_items(get_shared_value, range(10)) == [list(range(20))] * 10


def test_error_of_a_forked_job_is_raised_in_its_parent_and_cancels_no_other_parent():
    def sum_reciprocals(start):
        try:
            return sum(fork_map(lambda x: 1 / x, range(start, 3)))
        except ZeroDivisionError:
            return None

    assert ThreadPool(3).map_items(sum_reciprocals, range(3)) == [None, 1.5, 0.5]


def test_interrupt_cancels_forked_jobs():
    exit_event = threading.Event()

    def run_forked_job(job, progress_callback):
        _thread.interrupt_main()
        try:
            while True:
                progress_callback(0)
        finally:
            exit_event.set()

    with pytest.raises(KeyboardInterrupt):
        ThreadPool(2).call_in_thread(ThreadPool(2).run_jobs, run_forked_job, [0], discard_result)
    assert exit_event.wait(TIMEOUT_SECONDS)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="Requires CPU affinity")
def test_default_thread_count_follows_cpu_affinity():
    original_cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(original_cpus)})
    try:
        assert resolve_thread_count(None) == 1
    finally:
        os.sched_setaffinity(0, original_cpus)
