"""Process setup: a clean exit on SIGINT and SIGTERM, and standard streams that survive a broken pipe."""

import _thread
import errno
import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any, NoReturn, TextIO

from foldwise.utils.console import STOP_ON_EOF_VARIABLE

BROKEN_PIPE_ERRNOS = (errno.EPIPE, errno.EINVAL)  # Windows reports the second.
SHUTDOWN_TIMEOUT_SECONDS = 3.0  # The time that an interrupted command has to unwind.
SIGNAL_EXIT_STATUS_OFFSET = 128  # By shell convention, the exit status is this plus the signal number.
# Imports allocate about 350,000 objects and no garbage, and a collection traverses them in a fifth of a second.
GC_THRESHOLD = 500_000


def run_program() -> None:
    """Set up the process, and run the command line."""
    signal_handler = _SignalHandler()
    try:
        signal_handler.install_handlers()
        if os.environ.pop(STOP_ON_EOF_VARIABLE, None):
            _stop_on_eof()
        gc.set_threshold(GC_THRESHOLD)
        sys.stdout = _make_broken_pipe_safe(sys.stdout, ignores_all_errors=False)
        sys.stderr = _make_broken_pipe_safe(sys.stderr, ignores_all_errors=True)
        from foldwise.cli.main import main

        try:
            main()
        finally:
            signal_handler.ignore_signals()
            gc.freeze()  # The interpreter's shutdown would otherwise traverse every imported object several times.
    except BaseException as error:
        # A library may catch KeyboardInterrupt and raise another exception in its place.
        exception_chain = list(_iter_exception_chain(error))
        is_interrupt = any(isinstance(exception, KeyboardInterrupt) for exception in exception_chain)
        if signal_handler.signal_number or is_interrupt:
            notes = [note for exception in exception_chain for note in getattr(exception, "__notes__", ())]
            signal_handler.exit_process(*notes)
        raise


def _stop_on_eof() -> None:
    """Act as on SIGTERM when standard input is closed. Unlike a signal, this also works on Windows."""
    # On Windows, loading a library blocks while a thread reads descriptor 0, so the thread reads a duplicate.
    pipe_descriptor = os.dup(0)
    with open(os.devnull, "rb") as null_file:
        os.dup2(null_file.fileno(), 0)

    def wait_for_eof() -> None:
        os.read(pipe_descriptor, 1)
        _thread.interrupt_main(signal.SIGTERM)

    threading.Thread(target=wait_for_eof, daemon=True).start()


def _iter_exception_chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__context__


class _SignalHandler:
    """Convert the first SIGINT or SIGTERM to a KeyboardInterrupt, and ignore later ones."""

    def __init__(self) -> None:
        self.signal_number = 0  # Zero until a signal is received.
        self.handled_signals = [
            signal_number
            for signal_number in (signal.SIGINT, signal.SIGTERM)
            if signal.getsignal(signal_number) != signal.SIG_IGN
        ]

    def install_handlers(self) -> None:
        """Handle each signal that the parent process did not set to be ignored."""
        for signal_number in self.handled_signals:
            signal.signal(signal_number, self._handle_signal)

    def ignore_signals(self) -> None:
        """Ignore signals from here on, so that they cannot interrupt the interpreter's shutdown."""
        for signal_number in self.handled_signals:
            signal.signal(signal_number, signal.SIG_IGN)

    def _handle_signal(self, signal_number: int, _frame: object) -> None:
        if self.signal_number:
            return
        self.signal_number = signal_number
        # An exception that is raised in a destructor or a C callback is discarded, so a timer forces the exit.
        sys.unraisablehook = lambda _: None
        timer = threading.Timer(SHUTDOWN_TIMEOUT_SECONDS, self.exit_process)
        timer.daemon = True
        timer.start()
        if not isinstance(sys.exception(), KeyboardInterrupt):  # polars may already have raised one.
            raise KeyboardInterrupt

    def exit_process(self, *notes: str) -> NoReturn:
        """Remove temporary files, print the exception's `notes`, and exit with the signal's status."""
        try:
            from foldwise.cli.output import print_notice
            from foldwise.utils.atomic_write import remove_temp_directories
            from foldwise.utils.messages import join_messages

            remove_temp_directories()
            print_notice(join_messages(" ", ["Stopped.", *notes]))
        finally:
            # `sys.exit` would wait for threads, which may be blocked in the compiler or in a third-party `fit`.
            os._exit(SIGNAL_EXIT_STATUS_OFFSET + (self.signal_number or signal.SIGINT))


def _make_broken_pipe_safe(stream: TextIO | None, *, ignores_all_errors: bool) -> TextIO:
    """Wrap `stream` to discard writes to a broken pipe, and to escape characters that it cannot encode."""

    class BrokenPipeSafeFile(io.FileIO):
        def write(self, buffer: Any) -> int:
            try:
                return super().write(buffer)
            except OSError as error:
                if ignores_all_errors or error.errno in BROKEN_PIPE_ERRNOS:
                    return len(buffer)
                raise

    if stream is None:
        return open(os.devnull, "w", encoding="utf-8")
    if isinstance(stream, io.TextIOWrapper) and stream.isatty():
        stream.reconfigure(errors="backslashreplace")
        return stream
    buffered_file = io.BufferedWriter(BrokenPipeSafeFile(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(buffered_file, stream.encoding, "backslashreplace", line_buffering=True)
