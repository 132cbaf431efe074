import pytest

from foldwise.utils.events import ErrorEvent, NoticeEvent, OutputEvent, ProgressEvent, parse_event, write_event
from foldwise.utils.messages import Message


@pytest.mark.parametrize(
    "event",
    [
        ProgressEvent("Cross-validating", 40, 30),
        NoticeEvent(Message("Two\nlines.")),
        ErrorEvent(Message("Failed.")),
        OutputEvent(payload={"rows": 3}),
    ],
)
def test_event_round_trips_through_one_line(event, capsys):
    write_event(event)
    (line,) = capsys.readouterr().err.splitlines()
    assert parse_event(line) == event


@pytest.mark.parametrize("line", ["Traceback (most recent call last):", "12", '{"type": "error", "message": 1}'])
def test_parse_event_returns_notice_for_other_text(line):
    assert parse_event(line) == NoticeEvent(Message(line))
