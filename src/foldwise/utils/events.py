"""The events by which a command reports to the app: one JSON object per line of standard error.

A command writes them in place of text when `is_event_stream_enabled` is true.
"""

import sys
from typing import Any

import msgspec

from foldwise.utils.json_codec import decode_json, encode_json
from foldwise.utils.messages import Message


class ProgressEvent(msgspec.Struct, frozen=True, tag="progress"):
    """The progress of a long computation."""

    title: str
    percent: int
    remaining_seconds: int


class LeaderboardEntry(msgspec.Struct, frozen=True):
    """A candidate of a running search, and its score so far."""

    number: int
    model_name: str
    params: dict[str, str]
    score: float | None


class LeaderboardEvent(msgspec.Struct, frozen=True, tag="leaderboard"):
    """The best candidates of a running search, in order, scored on its first `scored_split_count` splits."""

    metric_title: str
    entries: list[LeaderboardEntry]
    scored_split_count: int
    split_count: int
    candidate_count: int
    pruned_count: int
    failed_count: int


class NoticeEvent(msgspec.Struct, frozen=True, tag="notice"):
    """A logged warning."""

    message: Message


class ErrorEvent(msgspec.Struct, frozen=True, tag="error"):
    """The reason why the command failed."""

    message: Message
    error_type: str = ""  # The name of the exception's class.


class OutputEvent(msgspec.Struct, frozen=True, tag="output"):
    """The command's result: its text, and the payload that `--json` prints."""

    text: Message = Message()
    payload: Any = None


type Event = ProgressEvent | LeaderboardEvent | NoticeEvent | ErrorEvent | OutputEvent


def write_event(event: Event) -> None:
    """Write `event` to standard error, in one call so that the lines of concurrent threads do not interleave."""
    sys.stderr.write(encode_json(event) + "\n")
    sys.stderr.flush()


def parse_event(line: str) -> Event:
    """Return the event on `line`. Any other text, such as a line of a traceback, becomes a notice."""
    try:
        event: Event = decode_json(line, Event)
    except ValueError:
        return NoticeEvent(Message(line))
    return event
