import subprocess
import sys
import threading
from functools import partial

import psutil
import pytest

from foldwise.execution import process_pool

PARENT_SCRIPT = """
import time
from functools import partial
from foldwise.execution.process_pool import run_in_processes

keyed_calls = [(key, partial(time.sleep, seconds)) for key, seconds in enumerate([0, 600, 600])]
for _ in run_in_processes(keyed_calls, process_count=2):
    print(flush=True)
"""


def test_workers_exit_when_their_parent_is_killed():
    command = [sys.executable, "-c", PARENT_SCRIPT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        parent.stdout.readline()
        workers = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
        parent.communicate(timeout=60)  # The workers inherit the pipe, so it closes only when all of them have exited.
    assert len(workers) >= 2


def test_deferred_pool_starts_workers_only_once_calls_are_slow(monkeypatch):
    release_event = threading.Event()

    def run_in_fake_workers(keyed_calls, process_count):
        yield from ((key, "worker") for key, _ in keyed_calls)
        release_event.set()

    monkeypatch.setattr(process_pool, "run_in_processes", run_in_fake_workers)
    monkeypatch.setattr(process_pool, "WORKER_STARTUP_SECONDS", 600)
    fast_calls = [(key, partial(str, "local")) for key in range(3)]
    assert list(process_pool.DeferredProcessPool().run_calls(fast_calls, 3, 2)) == [(key, "local") for key in range(3)]

    monkeypatch.setattr(process_pool, "WORKER_STARTUP_SECONDS", 0.01)
    pool = process_pool.DeferredProcessPool()
    calls = [("slow", partial(release_event.wait)), *fast_calls]
    assert dict(pool.run_calls(calls, 4, 2)) == {"slow": True} | dict.fromkeys(range(3), "worker")
    assert dict(pool.run_calls(fast_calls, 3, 2)) == dict.fromkeys(range(3), "worker")


def test_deferred_pool_raises_exception_of_local_call(monkeypatch):
    monkeypatch.setattr(process_pool, "WORKER_STARTUP_SECONDS", 600)
    with pytest.raises(ZeroDivisionError):
        list(process_pool.DeferredProcessPool().run_calls([(0, partial(divmod, 1, 0))], 1, 2))
