"""Fork-join scheduling: a job can fork more jobs, which the idle threads of its pool take over."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextvars import ContextVar

# On Windows, Ctrl-C cannot interrupt a wait that has no timeout.
INTERRUPT_POLL_INTERVAL_SECONDS = 0.25

_current_group: ContextVar[JobGroup | None] = ContextVar("current_group", default=None)


class JobCancelledError(Exception):
    """Raised inside a job to cancel it, after another job has failed or the user has interrupted the run."""


def get_current_group() -> JobGroup | None:
    """Return the group of the job that this thread is running, if any."""
    return _current_group.get()


def raise_if_cancelled() -> None:
    """Raise `JobCancelledError` if the job that this thread is running should stop."""
    group = get_current_group()
    if group is not None and group.is_cancelled:
        raise JobCancelledError


class JobGroup:
    """Jobs that start in order, and that the first exception in any of them cancels.

    A group that a job creates is a child of that job's group, and is cancelled with it.
    """

    def __init__(self, jobs: Iterable[Callable[[], object]]) -> None:
        self._pending_jobs = deque(jobs)
        self._running_count = 0
        self._error: BaseException | None = None
        self._parent = get_current_group()
        # These two are shared by a root group and all its descendants. The older groups come first.
        self._condition: threading.Condition = self._parent._condition if self._parent else threading.Condition()
        self._open_groups: list[JobGroup] = self._parent._open_groups if self._parent else [self]

    @property
    def is_cancelled(self) -> bool:
        """Whether this group or an ancestor has failed."""
        return self._error is not None or (self._parent is not None and self._parent.is_cancelled)

    @property
    def _is_finished(self) -> bool:
        return not self._pending_jobs and not self._running_count

    def serve_jobs(self) -> None:
        """Run jobs of this root group and its descendants on the calling thread, until the group has finished."""
        self._run_jobs_from(self._open_groups)

    def wait_for_root(self) -> None:
        """Wait while other threads serve this root group. Raise its first exception at once."""
        with self._condition:
            while not self._is_finished and self._error is None:
                self._condition.wait(INTERRUPT_POLL_INTERVAL_SECONDS)
        if self._error is not None:
            raise self._error

    def run_as_child(self) -> None:
        """Run this child group on the calling thread and any idle ones, and raise its first exception."""
        with self._condition:
            self._open_groups.append(self)
            self._condition.notify_all()
        # A job of another group could wait for a lock that the caller holds, so the caller runs only its own.
        self._run_jobs_from([self])
        with self._condition:
            self._open_groups.remove(self)
        if self._error is not None:
            raise self._error

    def cancel_jobs(self, error: BaseException) -> None:
        """Drop the pending jobs, and have the running ones stop at their next check."""
        with self._condition:
            self._pending_jobs.clear()
            if self._error is None:
                self._error = error
            self._condition.notify_all()

    def _run_jobs_from(self, groups: list[JobGroup]) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._is_finished or any(group._pending_jobs for group in groups))
                if self._is_finished:
                    return
                group = next(group for group in groups if group._pending_jobs)
                job = group._pending_jobs.popleft()
                group._running_count += 1
            group._run_job(job)

    def _run_job(self, job: Callable[[], object]) -> None:
        try:
            with _current_group.set(self):
                raise_if_cancelled()
                job()
        except BaseException as error:
            self.cancel_jobs(error)
        with self._condition:
            self._running_count -= 1
            if self._is_finished:
                self._condition.notify_all()
