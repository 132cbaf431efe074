"""Execution in worker processes, for estimators that hold the GIL."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any

PARENT_POLL_INTERVAL_SECONDS = 0.5
INTERRUPT_POLL_INTERVAL_SECONDS = 0.25
WORKER_STARTUP_SECONDS = 2.0  # About the time that new workers take to import an estimator's libraries.
MIN_PROBE_SECONDS = 0.1  # The first call loads code, so its time overstates that of the others.


def start_parent_monitor(parent_pid: int) -> None:
    """Start a thread that exits this worker when its parent dies. The worker would otherwise be left as an orphan."""
    import psutil

    def wait_for_parent_and_exit() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(PARENT_POLL_INTERVAL_SECONDS)
        os._exit(1)

    threading.Thread(target=wait_for_parent_and_exit, daemon=True).start()


class DeferredProcessPool:
    """Run calls in this process until they would take longer than starting the workers, and in workers from then on.

    The time accumulates over all uses of an instance, because the workers outlive each use.
    """

    def __init__(self) -> None:
        self._remaining_seconds = WORKER_STARTUP_SECONDS

    def run_calls[Key, Result](
        self, keyed_calls: Iterable[tuple[Key, partial[Result]]], call_count: int, process_count: int
    ) -> Iterator[tuple[Key, Result]]:
        """Yield the key and the result of each of the `call_count` calls, as `run_in_processes` does."""
        pending_calls = iter(keyed_calls)
        start_time = time.monotonic()
        unfinished_calls: list[tuple[Key, Future[Result]]] = []
        if self._remaining_seconds > 0:
            for call_number, (key, call) in enumerate(pending_calls, start=1):
                future = _start_in_thread(call)
                deadline = start_time + MIN_PROBE_SECONDS + self._remaining_seconds * call_number / call_count
                if not wait([future], deadline - time.monotonic()).done:
                    unfinished_calls.append((key, future))  # It continues while the workers start.
                    break
                yield key, future.result()
            else:
                self._remaining_seconds -= time.monotonic() - start_time
                return
        self._remaining_seconds = 0
        for keyed_result in run_in_processes(pending_calls, process_count):
            yield keyed_result
            if unfinished_calls and unfinished_calls[0][1].done():  # Do not delay its checkpoint.
                key, future = unfinished_calls.pop()
                yield key, future.result()
        for key, future in unfinished_calls:
            while not wait([future], INTERRUPT_POLL_INTERVAL_SECONDS).done:
                pass
            yield key, future.result()


def _start_in_thread[Result](call: Callable[[], Result]) -> Future[Result]:
    """Start `call` on a daemon thread, for which Ctrl-C does not wait."""
    future: Future[Result] = Future()

    def run_call() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run_call, name="foldwise", daemon=True).start()
    return future


def _call_with_index[Result](index: int, function: Callable[..., Result], *arguments: Any) -> tuple[int, Result]:
    return index, function(*arguments)


def run_in_processes[Key, Result](
    keyed_calls: Iterable[tuple[Key, partial[Result]]], process_count: int
) -> Iterator[tuple[Key, Result]]:
    """Run each call in a worker process, and yield its key and result in order of completion.

    The calls must have only positional arguments. Large arrays among them are shared through memory maps, and each
    worker's native libraries are limited to one thread.
    """
    from joblib import Parallel, delayed, parallel_config

    keys: list[Key] = []  # Keys stay in this process, so they need not be picklable.

    def generate_tasks() -> Iterator[Any]:
        for index, (key, call) in enumerate(keyed_calls):
            keys.append(key)
            yield delayed(_call_with_index)(index, call.func, *call.args)

    with parallel_config("loky", inner_max_num_threads=1, initializer=start_parent_monitor, initargs=(os.getpid(),)):
        for index, result in Parallel(process_count, return_as="generator_unordered")(generate_tasks()):
            yield keys[index], result
