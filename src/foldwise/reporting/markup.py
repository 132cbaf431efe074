"""The parts of the report's HTML that are assembled in Python: its tables, and its replaceable fragments."""

import html
import re
from collections.abc import Callable, Sequence
from typing import Any

from foldwise.reporting.page_content import PageContent, Variants
from foldwise.reporting.tables import ReportTable
from foldwise.utils.formatting import escape_control_characters


class FragmentStore:
    """Collects the HTML of the parts of the page that its script replaces when a control changes."""

    def __init__(self, content: PageContent) -> None:
        self.content = content
        self.fragments: list[Variants[str]] = []

    def render(self, variants: Variants[Any], caller: Callable[[Any], str]) -> str:
        """Render the body of a template's `call` block for each variant, and return the initial one."""
        html_by_key = {key: str(caller(variant)) for key, variant in variants.items()}
        self.fragments.append(html_by_key)
        initial_html = self.content.get_initial(html_by_key)
        return f'<report-fragment data-index="{len(self.fragments) - 1}">{initial_html}</report-fragment>'


def format_html_table(table: ReportTable) -> str:
    """Return a table with its cells escaped. A template loop is several times slower on thousands of cells."""
    rows = []
    for index, cells in enumerate(table.cell_rows):
        attributes = ' class="highlighted"' if index in table.highlighted_indices else ""
        if index < len(table.fold_indices):
            attributes += f' data-fold="{table.fold_indices[index]}"'
        rows.append(f"<tr{attributes}>{_format_cells(cells, '<td>', '</td>')}</tr>")
    header = _format_cells(table.header, '<th scope="col">', "</th>")
    return f"<table><thead><tr>{header}</tr></thead><tbody>{''.join(rows)}</tbody></table>"


def format_inline_code(text: str) -> str:
    """Escape a message, and set the parameter names that it has in backticks as code."""
    return re.sub(r"`([a-z_]+)`", r"<code>\1</code>", html.escape(escape_control_characters(text)))


def _format_cells(cells: Sequence[str], start_tag: str, end_tag: str) -> str:
    # The cells are escaped as one string. NUL can separate them, since it is a control character.
    text = html.escape("\0".join(map(escape_control_characters, cells)))
    return start_tag + text.replace("\0", end_tag + start_tag) + end_tag
