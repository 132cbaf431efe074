"""Trace the tasks of a run on one thread, and simulate their schedule on many cores. Linux only.

The thread pools execute their jobs in sequence and record the CPU time of each. The simulation follows the rules of
`foldwise.execution.scheduler`, and models the waits for values that another thread is computing and the queue for the
GIL. It does not model thread switches, memory bandwidth, shared caches or clock speeds.
"""

import ctypes
import signal
import time
from collections import deque
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest.mock import patch

import numba
import numpy as np

from foldwise.engine.simd.vectors import to_pointer
from foldwise.execution.thread_pool import ThreadPool
from foldwise.utils.shared_cache import SharedCache

SAMPLING_INTERVAL_SECONDS = 0.001


@dataclass
class Fork:
    """A step that offers `jobs` to the threads in order. A job is a list of steps, and a float is CPU time."""

    jobs: list = field(default_factory=list)


@dataclass(eq=False)
class SharedValue:
    """A step whose `steps` the first thread to arrive runs, while any others wait."""

    steps: list = field(default_factory=list)


class GilSampler:
    """Count the profiling signals that arrive while the running thread does, and does not, hold the GIL."""

    def __init__(self):
        self.counts = np.zeros(2, np.float32)
        holds_gil = ctypes.CFUNCTYPE(ctypes.c_int)(("PyGILState_Check", ctypes.pythonapi))
        counts_address = self.counts.ctypes.data

        @numba.cfunc("void(intc)")  # A handler in Python would run only after the thread has taken the GIL.
        def count_sample(_):
            to_pointer(counts_address)[holds_gil()] += 1

        self._handler = count_sample

    @contextmanager
    def sample(self):
        """Take samples within the context."""
        ctypes.CDLL(None).signal(signal.SIGPROF, ctypes.c_void_p(self._handler.address))
        signal.setitimer(signal.ITIMER_PROF, SAMPLING_INTERVAL_SECONDS, SAMPLING_INTERVAL_SECONDS)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)


@dataclass
class Stage:
    """A top-level pool, with the serial time before it."""

    phase: str
    serial_seconds: float
    fork: Fork
    pool_seconds: float
    gil_sample_counts: np.ndarray  # Without and with the GIL, in the pool.

    @property
    def gil_fraction(self):
        """The fraction of `pool_seconds` for which the GIL is held. A pool too short to sample holds it throughout."""
        sample_count = self.gil_sample_counts.sum()
        return float(self.gil_sample_counts[1] / sample_count) if sample_count else 1.0


class Tracer:
    """Record a run as a list of stages."""

    def __init__(self):
        self.stages = []
        self.phase = None
        self.sampler = GilSampler()
        self._step_stack = [[]]
        self._last_time = 0.0

    @contextmanager
    def trace(self, phase):
        """Trace the body, in which time belongs to `phase` unless `enter_phase` is used."""

        def get_or_create(cache, key, factory):
            shared_value = vars(cache).setdefault("traces", {}).setdefault(key, SharedValue())
            with self._record_into(shared_value.steps):
                value = original_get_or_create(cache, key, factory)
            self._step_stack[-1].append(shared_value)
            return value

        original_get_or_create = SharedCache.get_or_create
        self._last_time = time.process_time()
        with (
            patch.object(ThreadPool, "_run_calls", self._run_calls),
            patch("foldwise.execution.thread_pool.get_current_group", lambda: self._step_stack[1:] or None),
            patch.object(SharedCache, "get_or_create", get_or_create),
            self.sampler.sample(),
            self.enter_phase(phase),
        ):
            yield

    @contextmanager
    def enter_phase(self, phase):
        """Attribute the stages within the context to `phase`."""
        outer_phase = self.phase
        if len(self._step_stack) == 1:
            self._add_stage(Fork())
            self.phase = phase
        yield
        if len(self._step_stack) == 1:
            self._add_stage(Fork())
            self.phase = outer_phase

    def _run_calls(self, calls):
        fork = Fork()
        start_time = time.process_time()
        start_counts = self.sampler.counts.copy()
        for call in calls:
            fork.jobs.append([])
            with self._record_into(fork.jobs[-1]):
                call()
        if len(self._step_stack) > 1:
            self._step_stack[-1].append(fork)
        else:
            self._add_stage(fork, time.process_time() - start_time, self.sampler.counts - start_counts)

    def _add_stage(self, fork, pool_seconds=0.0, gil_sample_counts=(0, 0)):
        self._record_time()
        serial_seconds = simulate_fork(Fork([self._step_stack[0]]), core_count=1, gil_fraction=0)
        self._step_stack[0] = []
        if self.phase:
            self.stages.append(Stage(self.phase, serial_seconds, fork, pool_seconds, np.array(gil_sample_counts)))
        self._last_time = time.process_time()

    @contextmanager
    def _record_into(self, steps):
        self._record_time()
        self._step_stack.append(steps)
        try:
            yield
        finally:
            self._record_time()
            self._step_stack.pop()

    def _record_time(self):
        now = time.process_time()
        self._step_stack[-1].append(now - self._last_time)
        self._last_time = now


def compute_throughput(thread_count, gil_fraction):
    """Return the cores' worth of work that runnable threads do, by mean value analysis of the queue for the GIL."""
    queue_length = throughput = 0.0
    for count in range(1, thread_count + 1):
        gil_time = gil_fraction * (1 + queue_length)
        throughput = count / (gil_time + 1 - gil_fraction)
        queue_length = throughput * gil_time
    return throughput


class SimulatedGroup:
    """The counterpart of a `JobGroup`."""

    def __init__(self, fork):
        self.pending_jobs = deque(fork.jobs)
        self.unfinished_count = len(fork.jobs)


def simulate_fork(root_fork, core_count, gil_fraction):
    """Return the wall-clock seconds of `root_fork` on a pool with one thread per core."""
    # A thread is a generator. It yields CPU seconds to spend, or a predicate to wait for.
    open_groups = [SimulatedGroup(root_fork)]
    is_finished_by_value = {}

    def run_jobs(own_group, groups):
        while own_group.unfinished_count:
            if group := next((group for group in groups if group.pending_jobs), None):
                yield from run_steps(group.pending_jobs.popleft())
                group.unfinished_count -= 1
            else:
                yield lambda: not own_group.unfinished_count or any(group.pending_jobs for group in groups)

    def run_steps(steps):
        for step in steps:
            if isinstance(step, Fork):
                group = SimulatedGroup(step)
                open_groups.append(group)
                yield from run_jobs(group, [group])
                open_groups.remove(group)
            elif not isinstance(step, SharedValue):
                yield step
            elif step in is_finished_by_value:
                yield lambda step=step: is_finished_by_value[step]
            else:
                is_finished_by_value[step] = False
                yield from run_steps(step.steps)
                is_finished_by_value[step] = True

    elapsed_seconds = 0.0
    remaining_seconds = {run_jobs(open_groups[0], open_groups): 0.0 for _ in range(core_count)}
    predicates = {}
    while remaining_seconds:
        thread = min(remaining_seconds, key=remaining_seconds.get)
        cpu_seconds = remaining_seconds[thread]
        thread_count = len(remaining_seconds)
        elapsed_seconds += cpu_seconds * thread_count / compute_throughput(thread_count, gil_fraction)
        del remaining_seconds[thread]
        for other_thread in remaining_seconds:
            remaining_seconds[other_thread] -= cpu_seconds
        request = next(thread, None)
        if callable(request):
            predicates[thread] = request
        elif request is not None:
            remaining_seconds[thread] = request
        for waiting_thread in [waiting_thread for waiting_thread, predicate in predicates.items() if predicate()]:
            del predicates[waiting_thread]
            remaining_seconds[waiting_thread] = 0.0
    return elapsed_seconds
