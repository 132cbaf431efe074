"""Execution of jobs on a Dask cluster.

Each batch of jobs is pinned to a named worker, which holds its own copy of the table. Dask's default scheduling would
evict and transfer replicas of the table repeatedly, and would use a worker regardless of its software versions.
"""

import asyncio
import logging
import operator
import pickle
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cloudpickle
import dask
import distributed

from foldwise.execution.dask_worker import VersionHandshake, format_software_versions, serialize_job_function
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param

POLL_INTERVAL_SECONDS = 0.25
TARGET_BATCH_SECONDS = 0.5
BATCH_SCALING_THREAD_COUNT = 32  # With more worker threads, batches grow in proportion so that the client keeps up.
BATCH_TIMING_HISTORY_LENGTH = 16
MAX_WORKER_FAILURES = 3  # Per job.
CONNECTION_LOST_MESSAGE = "Lost the connection to the scheduler."


class _WorkerLostError(Exception):
    """A worker left the cluster while the table was being sent to it."""


@contextmanager
def connect_to_cluster(client_or_address: Any, table: object) -> Iterator[DaskExecutor]:
    """Yield an executor for a Dask client, which stays open afterward, or for a scheduler's address."""
    owns_client = isinstance(client_or_address, str)
    client = _open_client(client_or_address) if owns_client else _validate_client(client_or_address)
    executor = DaskExecutor(client, table)
    try:
        yield executor
    finally:
        executor.release_futures()
        if owns_client:
            with suppress(OSError):
                client.close(timeout=POLL_INTERVAL_SECONDS)


def _open_client(address: str) -> Any:
    try:
        return distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            t"Cannot reach a scheduler at {address}: {error}. Check {Param('scheduler')}, or start the scheduler."
        ) from None


def _validate_client(client: Any) -> Any:
    if not isinstance(client, distributed.Client) or client.asynchronous or client.status != "running":
        raise InputError(t"{Param('client')} must be an open, synchronous dask.distributed.Client, got {client!r}.")
    return client


class DaskExecutor:
    """Run jobs on a Dask client's workers. Jobs may refer to `table`, which is sent to each worker once."""

    def __init__(self, client: Any, table: object) -> None:
        self.client = client
        self.table = table
        self.timeout_seconds = dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        # These three are keyed by worker address.
        self._worker_states: dict[str, Any] = {}
        self._exclusion_reasons: dict[str, str] = {}
        self._thread_counts: dict[str, int] = {}
        self._last_poll_time = -POLL_INTERVAL_SECONDS
        self._table_future: Any = None

    def run_jobs[Job, Result](
        self,
        job_function: Callable[[Job, Callable[[float], None]], Result],
        jobs: Iterable[Job],
        collect_result: Callable[[Job, Result], None],
        report_progress: Callable[[Job, float], None] = lambda job, fraction: None,
    ) -> None:
        """Run jobs as `ThreadPool.run_jobs` does, but report each job's progress only when it finishes.

        A job may run more than once after a worker failure, but its result is collected once.
        """
        dispatcher = _JobDispatcher(self, serialize_job_function(job_function, self.table), deque(jobs))
        try:
            while dispatcher.pending_jobs or dispatcher.running_batches:
                dispatcher.dispatch_batches(self.wait_for_workers())
                for job, result in dispatcher.gather_results():
                    collect_result(job, result)
                    report_progress(job, 1)
        finally:
            for result_future in list(dispatcher.running_batches):
                dispatcher.release_batch(result_future)
            _release_tasks(dispatcher.batch_runners.values())

    def wait_for_workers(self) -> dict[str, int]:
        """Return the thread count of each usable worker, waiting up to `timeout_seconds` if there are no workers."""
        deadline = time.monotonic() + self.timeout_seconds
        while True:
            if time.monotonic() > self._last_poll_time + POLL_INTERVAL_SECONDS:
                self._thread_counts = self._poll_workers()
                self._last_poll_time = time.monotonic()
            usable_thread_counts = {
                worker: thread_count
                for worker, thread_count in self._thread_counts.items()
                if worker not in self._exclusion_reasons
            }
            if usable_thread_counts:
                return usable_thread_counts
            if self._thread_counts:  # Every worker is excluded.
                first_worker = next(iter(self._thread_counts))
                raise InputError(self._exclusion_reasons[first_worker])
            if time.monotonic() > deadline:
                raise InputError(
                    f"The cluster has had no workers for {self.timeout_seconds:g} seconds, or all workers are paused "
                    f"at their memory limit. Start workers with `dask worker {self.client.scheduler.address}`, and "
                    "run again."
                )
            time.sleep(POLL_INTERVAL_SECONDS)

    def _poll_workers(self) -> dict[str, int]:
        """Return the thread count of each running worker. Workers paused at their memory limit are omitted."""
        response = self.schedule_coroutine(lambda: self.client.scheduler.ncores_running())
        deadline = time.monotonic() + self.timeout_seconds
        while self.client.status == "running" and time.monotonic() < deadline:
            if futures.wait([response], POLL_INTERVAL_SECONDS).done:
                if not response.cancelled() and not response.exception():
                    return dict(response.result())
                break
        response.cancel()
        raise ConnectionError(CONNECTION_LOST_MESSAGE)

    def schedule_coroutine(self, make_awaitable: Callable[[], Awaitable[Any]]) -> futures.Future[Any]:
        """Run a Dask call on the client's event loop, and return a future that can be polled and cancelled.

        Dask's blocking calls would wait indefinitely for a worker or a scheduler that has died.
        """

        async def call_on_event_loop() -> Any:
            return await make_awaitable()

        self._check_connected()
        return asyncio.run_coroutine_threadsafe(call_on_event_loop(), self.client.loop.asyncio_loop)

    def submit_task(self, worker: str | None, function: Callable[..., Any], *arguments: Any) -> Any:
        """Submit `function(*arguments)` to `worker`, and return its Dask future."""
        self._check_connected()
        return self.client.submit(function, *arguments, workers=worker, pure=False)

    def _check_connected(self) -> None:
        if self.client.status != "running":
            raise ConnectionError(CONNECTION_LOST_MESSAGE)

    def get_worker_state(self, worker: str) -> Any:
        """Return the Dask future of the `WorkerState` on `worker`, and create it if necessary.

        Workers fetch the serialized table from each other. The client sends it again only if no worker still has it.
        """
        if worker not in self._worker_states or self._worker_states[worker].cancelled():
            if self._table_future is None or self._table_future.status != "finished":
                self._table_future = self._scatter_table(worker)
            state_class = self.submit_task(worker, pickle.loads, pickle.dumps(VersionHandshake()))
            self._worker_states[worker] = self.submit_task(worker, operator.call, state_class, self._table_future)
        return self._worker_states[worker]

    def _scatter_table(self, worker: str) -> Any:
        serialized_table = cloudpickle.dumps(self.table)
        transfer = self.schedule_coroutine(
            lambda: self.client.scatter([serialized_table], workers=[worker], hash=False)
        )
        while not futures.wait([transfer], POLL_INTERVAL_SECONDS).done:
            if worker not in self._poll_workers():
                break
        if transfer.cancel() or transfer.exception():  # Cancelling succeeds only if the transfer is unfinished.
            raise _WorkerLostError
        return transfer.result()[0]

    def exclude_if_incompatible(self, worker: str, error: BaseException) -> bool:
        """Stop using `worker` if it failed to create its `WorkerState`, and return whether it is excluded."""
        if worker not in self._exclusion_reasons and self._worker_states[worker].status == "error":
            self._exclusion_reasons[worker] = (
                f"The worker {worker} cannot be used: {error}. "
                f"Install the client's versions on it: {format_software_versions()}."
            )
            has_usable_workers = self._thread_counts.keys() - self._exclusion_reasons.keys()
            if has_usable_workers:  # Otherwise `wait_for_workers` raises the reason as an error.
                logging.getLogger("foldwise").warning(self._exclusion_reasons[worker])
        return worker in self._exclusion_reasons

    def release_futures(self) -> None:
        """Let the workers free their copies of the table."""
        _release_tasks(self._worker_states.values())
        if self._table_future is not None:
            self._table_future.release()


class _RunningBatch[Job](NamedTuple):
    worker: str
    jobs: list[Job]
    dask_future: Any


class _BatchTiming(NamedTuple):
    job_count: int
    seconds: float


@dataclass
class _JobDispatcher[Job]:
    """The state of one call of `DaskExecutor.run_jobs`."""

    executor: DaskExecutor
    serialized_function: bytes
    pending_jobs: deque[Job]
    running_batches: dict[futures.Future[bytes], _RunningBatch[Job]] = field(default_factory=dict)
    batch_runners: dict[str, Any] = field(default_factory=dict)  # By worker: the Dask future of its job function.
    failure_counts: Counter[Job] = field(default_factory=Counter)
    batch_timings: deque[_BatchTiming] = field(default_factory=lambda: deque(maxlen=BATCH_TIMING_HISTORY_LENGTH))

    def dispatch_batches(self, thread_counts: dict[str, int]) -> None:
        """Requeue the batches of workers that have left, and submit a batch to each idle thread, round-robin."""
        for result_future, batch in list(self.running_batches.items()):
            if batch.worker not in thread_counts:
                self._retry_batch(self.release_batch(result_future))
        busy_thread_counts = Counter(batch.worker for batch in self.running_batches.values())
        total_thread_count = sum(thread_counts.values())
        for thread_index in range(max(thread_counts.values())):
            for worker, thread_count in thread_counts.items():
                is_idle = busy_thread_counts[worker] <= thread_index < thread_count
                if is_idle and self.pending_jobs:
                    batch_size = self._choose_batch_size(total_thread_count)
                    self._submit_batch(worker, [self.pending_jobs.popleft() for _ in range(batch_size)])

    def _choose_batch_size(self, total_thread_count: int) -> int:
        """Return a size that amortizes the round trip, and shrinks near the end so that the workers finish together."""
        timed_job_count = sum(timing.job_count for timing in self.batch_timings)
        timed_seconds = sum((timing.seconds for timing in self.batch_timings), start=1e-6)  # Never zero.
        target_seconds = TARGET_BATCH_SECONDS * max(1, total_thread_count / BATCH_SCALING_THREAD_COUNT)
        target_size = target_seconds * timed_job_count / timed_seconds
        max_size = len(self.pending_jobs) / (2 * total_thread_count)
        return max(1, int(min(target_size, max_size)))

    def _submit_batch(self, worker: str, jobs: list[Job]) -> None:
        if worker not in self.batch_runners or self.batch_runners[worker].cancelled():
            try:
                worker_state = self.executor.get_worker_state(worker)
            except _WorkerLostError:
                time.sleep(POLL_INTERVAL_SECONDS)  # Give the scheduler time to detect the loss.
                self._retry_batch(jobs)
                return
            self.batch_runners[worker] = self.executor.submit_task(
                worker, operator.call, worker_state, self.serialized_function
            )
        serialized_jobs = cloudpickle.dumps(jobs)
        dask_future = self.executor.submit_task(worker, operator.call, self.batch_runners[worker], serialized_jobs)
        result_future = self.executor.schedule_coroutine(dask_future.result)
        self.running_batches[result_future] = _RunningBatch(worker, jobs, dask_future)

    def gather_results(self) -> Iterator[tuple[Job, Any]]:
        """Wait up to one poll interval, and yield each job of the finished batches with its result."""
        finished_futures = futures.wait(self.running_batches, POLL_INTERVAL_SECONDS, futures.FIRST_COMPLETED).done
        for result_future in finished_futures:
            worker = self.running_batches[result_future].worker
            jobs = self.release_batch(result_future)
            try:
                results, seconds = pickle.loads(result_future.result())
            except futures.CancelledError, distributed.KilledWorker:
                self._retry_batch(jobs)
            except Exception as error:
                if not self.executor.exclude_if_incompatible(worker, error):
                    raise
                self.pending_jobs.extendleft(jobs)
            else:
                self.batch_timings.append(_BatchTiming(len(jobs), seconds))
                yield from zip(jobs, results, strict=True)

    def release_batch(self, result_future: futures.Future[bytes]) -> list[Job]:
        """Stop tracking a batch, cancel it if it is unfinished, and return its jobs."""
        batch = self.running_batches.pop(result_future)
        result_future.cancel()
        batch.dask_future.release()
        return batch.jobs

    def _retry_batch(self, jobs: list[Job]) -> None:
        self.failure_counts.update(jobs)
        if max(self.failure_counts[job] for job in jobs) >= MAX_WORKER_FAILURES:
            raise ConnectionError(
                f"{MAX_WORKER_FAILURES} workers died while running the same job. They may need more memory."
            )
        self.pending_jobs.extendleft(jobs)


def _release_tasks(dask_futures: Iterable[Any]) -> None:
    for dask_future in dask_futures:
        dask_future.release()
