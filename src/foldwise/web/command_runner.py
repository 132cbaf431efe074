"""Execution of a command in a child process, so that it can be terminated and its crash does not affect the app."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from foldwise.utils.console import EVENT_STREAM_VARIABLE, STOP_ON_EOF_VARIABLE
from foldwise.utils.events import ErrorEvent, Event, NoticeEvent, OutputEvent, parse_event
from foldwise.utils.messages import Message

# A process that handles the signal exits with 128 plus its number. Otherwise asyncio reports the negated number.
INTERRUPTED_EXIT_STATUSES = {128 + signal.SIGINT, 128 + signal.SIGTERM, -signal.SIGINT, -signal.SIGTERM}
CHILD_ENVIRONMENT = {
    EVENT_STREAM_VARIABLE: "1",
    STOP_ON_EOF_VARIABLE: "1",
    "PYTHONIOENCODING": "utf-8",
    "TTY_COMPATIBLE": "0",
}
MAX_LINE_BYTES = 2**30  # A command's entire output is one line.
STOP_TIMEOUT_SECONDS = 10  # A command that has not stopped by then is killed.

type EventCallback = Callable[[Event], None]


@dataclass
class ProcessResult:
    """The exit status of a command, and the content of its events."""

    exit_status: int = 0
    output: Message = field(default_factory=Message)
    payload: Any = None  # The output of `--json`.
    notices: list[Message] = field(default_factory=list)
    error: Message = field(default_factory=Message)
    error_type: str = ""

    @property
    def was_interrupted(self) -> bool:
        """Whether the command was stopped by SIGINT or SIGTERM."""
        return self.exit_status in INTERRUPTED_EXIT_STATUSES


async def run_command(
    argv: list[str], working_directory: Path, event_callback: EventCallback = lambda _: None
) -> ProcessResult:
    """Run `foldwise` with `argv`, passing each event to `event_callback`.

    The command stops when its standard input is closed: on cancellation, or by the system if the app is killed.
    """
    # Without -P, a file such as numpy.py in the working directory would be imported.
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "foldwise", *argv),
        cwd=working_directory,
        env=os.environ | CHILD_ENVIRONMENT,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
        limit=MAX_LINE_BYTES,
    )
    assert process.stdin is not None
    assert process.stderr is not None
    reader_task = asyncio.create_task(_read_events(process.stderr, event_callback))
    try:
        result = await asyncio.shield(reader_task)
    except asyncio.CancelledError:
        process.stdin.close()
        await asyncio.wait([reader_task], timeout=STOP_TIMEOUT_SECONDS)
        if not reader_task.done():
            with suppress(ProcessLookupError):
                process.kill()
        raise
    finally:
        exit_status = await process.wait()
        process.stdin.close()
    result.exit_status = exit_status
    if exit_status != 0 and not result.was_interrupted and not result.error:
        result.error = _describe_crash(result)
    return result


async def _read_events(stream: asyncio.StreamReader, event_callback: EventCallback) -> ProcessResult:
    result = ProcessResult()
    async for line_bytes in stream:
        line = line_bytes.decode("utf-8", errors="replace").rstrip()
        if not line:
            continue
        event = parse_event(line)
        match event:
            case NoticeEvent():
                result.notices.append(event.message)
            case ErrorEvent():
                result.error = event.message
                result.error_type = event.error_type
            case OutputEvent():
                result.output = event.text
                result.payload = event.payload
        event_callback(event)
    return result


def _describe_crash(result: ProcessResult) -> Message:
    """Return the error message for a command that failed without reporting a cause."""
    if result.exit_status < 0:
        signal_number = -result.exit_status
        return Message(f"The command was terminated by signal {signal_number}. The machine may have run out of memory.")
    summary = f"The command failed with exit status {result.exit_status}."
    # The last line of a traceback names the exception.
    return Message(summary, " ", result.notices[-1]) if result.notices else Message(summary)
