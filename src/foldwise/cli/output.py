"""Command output: results on standard output, and notices and errors on standard error.

Every message is rendered here, with its parameters spelled as flags. Under the app, events replace the text.
"""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from foldwise.utils.console import is_event_stream_enabled
from foldwise.utils.formatting import escape_control_characters
from foldwise.utils.messages import Message, MessageLike, join_messages, render_message, to_message

logger = logging.getLogger("foldwise")


class _NoticeHandler(logging.Handler):
    """Print log records as notices. A record keeps its parameter references if its message is a Message."""

    def emit(self, record: logging.LogRecord) -> None:
        print_notice(record.getMessage() if record.args else to_message(record.msg))


def configure_logging(quiet: bool) -> None:
    """Show the library's notices unless `quiet` is true."""
    # Dask logs tracebacks for connection failures that are already reported as errors.
    logging.getLogger("distributed.client").disabled = True
    logger.setLevel(logging.ERROR if quiet else logging.WARNING)


@contextmanager
def redirect_notices() -> Iterator[None]:
    """Print the library's log records and warnings with `print_notice` for the duration of the block."""
    show_default_warning = warnings.showwarning

    def show_warning(warning: Warning | str, *args: Any, **kwargs: Any) -> None:
        message = to_message(warning)
        if message.parameters:
            logger.warning(message)
        else:
            show_default_warning(warning, *args, **kwargs)

    handler = _NoticeHandler()
    logger.addHandler(handler)
    warnings.showwarning = show_warning  # type: ignore[assignment]
    try:
        yield
    finally:
        warnings.showwarning = show_default_warning
        logger.removeHandler(handler)


def print_output(text: MessageLike, json_payload: object, as_json: bool) -> None:
    """Print a command's result, as either `text` or `json_payload`."""
    if is_event_stream_enabled():
        from foldwise.utils.events import OutputEvent, write_event

        write_event(OutputEvent(Message(text), json_payload))
    elif as_json:
        from foldwise.utils.json_codec import encode_json

        print(encode_json(json_payload, "cli"))
    else:
        print(_render_for_terminal(text))


def print_notice(text: MessageLike) -> None:
    """Print a notice on standard error."""
    if is_event_stream_enabled():
        from foldwise.utils.events import NoticeEvent, write_event

        write_event(NoticeEvent(Message(text)))
    else:
        print(_render_for_terminal(text), file=sys.stderr, flush=True)


def print_error(error: Exception) -> None:
    """Print an exception and its notes as one line on standard error."""
    cause = to_message(error) or "out of memory."  # Only MemoryError is raised without a message.
    message = join_messages(" ", [cause, *getattr(error, "__notes__", ())])
    if is_event_stream_enabled():
        from foldwise.utils.events import ErrorEvent, write_event

        write_event(ErrorEvent(message, type(error).__name__))
    else:
        print(f"Error: {_render_for_terminal(message)}", file=sys.stderr, flush=True)


def _render_for_terminal(text: MessageLike) -> str:
    return escape_control_characters(render_message(text, "cli"))
