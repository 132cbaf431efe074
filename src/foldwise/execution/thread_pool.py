"""Execution of jobs on local threads. The kernels release the GIL, so threads run in parallel and share one table."""

import threading
from collections.abc import Callable, Iterable
from functools import cached_property, partial

from foldwise.execution.scheduler import JobCancelledError, JobGroup, get_current_group, raise_if_cancelled
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param

MAX_THREADS = 1024
SHUTDOWN_TIMEOUT_SECONDS = 0.5  # The total time that cancelled jobs get to exit.


def resolve_thread_count(n_jobs: int | None) -> int:
    """Return the thread count for `n_jobs`: None or -1 means all usable cores, and -2 all but one, as in joblib."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    from joblib import cpu_count

    return max(1, int(cpu_count()) + 1 + (n_jobs or -1))


def fork_map[Item, Result](function: Callable[[Item], Result], inputs: Iterable[Item]) -> list[Result]:
    """Apply `function` to each of `inputs`, and return the results in input order.

    Within a job of a `ThreadPool`, the pool's idle threads take part. Anywhere else, the calls are sequential.
    """
    items = list(inputs)
    if get_current_group() is None or len(items) < 2:
        return list(map(function, items))
    return ThreadPool(None).map_items(function, items)


class ThreadPool:
    """Run jobs on threads that can be cancelled cooperatively. Each call starts and stops its own threads.

    A call from within a job starts none. It shares the threads of the outermost call, whatever pool it is made on.
    """

    def __init__(self, n_jobs: int | None) -> None:
        if n_jobs is not None and (not isinstance(n_jobs, int) or n_jobs == 0):
            raise InputError(t"{Param('jobs')} must be a number of threads, or -1 for all cores, got {n_jobs!r}.")
        if n_jobs is not None and n_jobs > MAX_THREADS:
            raise InputError(t"{Param('jobs')} must be at most {MAX_THREADS:,}, got {n_jobs:,}.")
        self._n_jobs = n_jobs

    @cached_property
    def thread_count(self) -> int:
        """The number of threads. It is resolved lazily, because counting the cores imports joblib."""
        return resolve_thread_count(self._n_jobs)

    def run_jobs[Job, Result](
        self,
        job_function: Callable[[Job, Callable[[float], None]], Result],
        jobs: Iterable[Job],
        collect_result: Callable[[Job, Result], None],
        report_progress: Callable[[Job, float], None] = lambda job, fraction: None,
    ) -> None:
        """Start `job_function(job, progress_callback)` for each job in order, and collect the results as they finish.

        Calls of `collect_result` never overlap. A job passes `progress_callback` the fraction of its work completed
        since the previous call. The callback forwards it to `report_progress`, or raises `JobCancelledError` if the run
        is stopping. The first exception in any thread stops the run, and is raised here.
        """
        collect_lock = threading.Lock()

        def run_job(job: Job) -> None:
            def report_job_progress(fraction: float) -> None:
                raise_if_cancelled()
                report_progress(job, fraction)

            result = job_function(job, report_job_progress)
            with collect_lock:
                collect_result(job, result)

        self._run_calls(partial(run_job, job) for job in jobs)

    def map_items[Item, Result](self, function: Callable[[Item], Result], inputs: Iterable[Item]) -> list[Result]:
        """Apply `function` to each of `inputs` in parallel, and return the results in input order."""
        results: dict[int, Result] = {}

        def store_result(index: int, item: Item) -> None:
            results[index] = function(item)

        self._run_calls(partial(store_result, index, item) for index, item in enumerate(inputs))
        return [results[index] for index in range(len(results))]

    def call_in_thread[**P, Result](self, function: Callable[P, Result], *args: P.args, **kwargs: P.kwargs) -> Result:
        """Call `function` as a job, so that it can use `fork_map` and the main thread can handle Ctrl-C meanwhile."""
        return self.map_items(lambda _: function(*args, **kwargs), [None])[0]

    def _run_calls(self, calls: Iterable[Callable[[], object]]) -> None:
        group = JobGroup(calls)
        if get_current_group() is not None:
            group.run_as_child()
            return
        # The threads are daemons, because a third-party estimator's fit cannot be cancelled and Ctrl-C must not wait.
        threads = [
            threading.Thread(target=group.serve_jobs, name="foldwise", daemon=True) for _ in range(self.thread_count)
        ]
        try:
            for thread in threads:
                thread.start()
            group.wait_for_root()
        finally:
            group.cancel_jobs(JobCancelledError())
            for thread in threads:
                if thread.is_alive():
                    thread.join(SHUTDOWN_TIMEOUT_SECONDS / self.thread_count)
