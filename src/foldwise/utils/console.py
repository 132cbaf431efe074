"""Console output: aligned tables, and the switch to machine-readable events."""

import io
import os
from collections.abc import Collection, Iterable, Sequence

from foldwise.utils.formatting import escape_control_characters

# The app sets this environment variable for its child processes. See `foldwise.utils.events`.
EVENT_STREAM_VARIABLE = "FOLDWISE_JSON_EVENTS"
# With this one, a command stops when its standard input is closed, as it is when the app exits or is killed.
STOP_ON_EOF_VARIABLE = "FOLDWISE_STOP_ON_EOF"
UNLIMITED_WIDTH = 1_000_000


def is_event_stream_enabled() -> bool:
    """Return whether the parent process has requested JSON events in place of text."""
    return bool(os.environ.get(EVENT_STREAM_VARIABLE))


def format_table(header: Sequence[str], cell_rows: Iterable[Sequence[str]], right_aligned: Collection[int] = ()) -> str:
    """Return a plain-text table with one line per row, and two spaces between columns.

    `right_aligned` holds column indices. The output does not depend on the terminal: no cell is wrapped or
    truncated. A cell is never parsed as markup. Its whitespace is collapsed and its control characters are escaped.
    """
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def make_cell(cell: str) -> Text:
        return Text(escape_control_characters(" ".join(cell.split())))

    table = Table(box=None, pad_edge=False)
    for column_index, heading in enumerate(header):
        table.add_column(make_cell(heading), justify="right" if column_index in right_aligned else "left", no_wrap=True)
    for cells in cell_rows:
        table.add_row(*map(make_cell, cells))
    console = Console(file=io.StringIO(), width=UNLIMITED_WIDTH, force_terminal=False, force_jupyter=False)
    lines = console.render_lines(table, pad=False)
    return "\n".join("".join(segment.text for segment in line).rstrip() for line in lines)
