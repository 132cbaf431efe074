"""Progress reporting with an estimate of the remaining time."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from foldwise.utils.console import is_event_stream_enabled

if TYPE_CHECKING:
    from rich.progress import Progress

    from foldwise.utils.events import LeaderboardEvent

LOG_INTERVAL_SECONDS = 30.0  # Between progress lines, when standard error is not a terminal that can be redrawn.
EVENT_INTERVAL_SECONDS = 0.5  # Between progress events for the app.
MAX_RANKING_TIME_FRACTION = 0.02  # Limit on the time spent on leaderboard events.


class ProgressReporter:
    """Receive progress updates, in any consistent unit, and discard them. Subclasses display them."""

    def advance_progress(self, amount: float) -> None:
        """Record that `amount` of work has been completed."""

    def skip_work(self, amount: float) -> None:
        """Subtract `amount` from the total, for pruned or checkpointed jobs. The speed estimate is unaffected."""

    def report_leaderboard(self, rank_candidates: Callable[[], LeaderboardEvent | None], force: bool = False) -> None:
        """Record that the ranking has changed. A reporter that displays it may skip an update, unless `force`."""


class _RichProgressReporter(ProgressReporter):
    """Display progress as a bar, or as periodic lines if the console is not interactive."""

    def __init__(self, progress: Progress, title: str, total: float) -> None:
        self.progress = progress
        self.task_id = progress.add_task(title, total=total)
        self.task = progress.tasks[0]
        self.last_log_time = time.monotonic()

    def advance_progress(self, amount: float) -> None:
        """Record completed work, and log the progress if the interval has elapsed."""
        self.progress.advance(self.task_id, amount)
        if time.monotonic() <= self.last_log_time + self._get_log_interval():
            return
        self.last_log_time = time.monotonic()
        remaining_seconds = self.task.time_remaining
        if remaining_seconds is not None:
            self._log_progress(remaining_seconds)

    def skip_work(self, amount: float) -> None:
        """Reduce the task's total directly, because `Progress.update` would reset the speed estimate."""
        self.task.total = max(1, (self.task.total or 0) - amount)

    def _get_log_interval(self) -> float:
        return LOG_INTERVAL_SECONDS

    def _log_progress(self, remaining_seconds: float) -> None:
        console = self.progress.console
        if not console.is_interactive and not console.is_jupyter:
            remaining_time = timedelta(seconds=remaining_seconds)
            console.print(f"{self.task.description}: {self.task.percentage:.0f}%, {remaining_time} left")


class _EventProgressReporter(_RichProgressReporter):
    """Write progress as JSON events. rich only estimates the remaining time."""

    _next_ranking_time = 0.0

    def report_leaderboard(self, rank_candidates: Callable[[], LeaderboardEvent | None], force: bool = False) -> None:
        """Write the ranking as an event, at intervals that limit its cost."""
        from foldwise.utils.events import write_event

        start_time = time.monotonic()
        if (force or start_time >= self._next_ranking_time) and (event := rank_candidates()):
            ranking_seconds = time.monotonic() - start_time
            interval_seconds = max(EVENT_INTERVAL_SECONDS, ranking_seconds / MAX_RANKING_TIME_FRACTION)
            self._next_ranking_time = start_time + interval_seconds
            write_event(event)

    def _get_log_interval(self) -> float:
        return EVENT_INTERVAL_SECONDS

    def _log_progress(self, remaining_seconds: float) -> None:
        from foldwise.utils.events import ProgressEvent, write_event

        write_event(ProgressEvent(self.task.description, round(self.task.percentage), round(remaining_seconds)))


@contextmanager
def open_progress_bar(enabled: bool | None, title: str, total: float) -> Iterator[ProgressReporter]:
    """Yield a reporter for `total` units of work. With `enabled=None`, display it only in a terminal or a notebook."""
    if enabled is None:
        enabled = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not enabled:
        yield ProgressReporter()
    elif is_event_stream_enabled():
        yield _EventProgressReporter(_create_rich_progress(), title, total)
    else:
        with _create_rich_progress() as progress:
            reporter = _RichProgressReporter(progress, title, total)
            yield reporter
            progress.update(reporter.task_id, completed=reporter.task.total)


def _create_rich_progress() -> Progress:
    """Return a progress display for standard error. It draws nothing until it is entered."""
    from rich.console import Console
    from rich.progress import Progress

    class BrokenPipeSafeConsole(Console):
        def on_broken_pipe(self) -> None:
            """Discard further output. The base class would exit the process."""
            self.quiet = True

    console = BrokenPipeSafeConsole(stderr=True)
    return Progress(
        *Progress.get_default_columns(),
        "left",
        console=console,
        transient=console.is_terminal,
        redirect_stdout=False,
        speed_estimate_period=math.inf,  # A long job may report only when it completes.
    )
