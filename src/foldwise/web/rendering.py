"""Template rendering. Every value is HTML-escaped, and every Message refers to parameters by their labels."""

import time
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from starlette.responses import HTMLResponse

from foldwise.io.summary import format_column_values, format_table_shape
from foldwise.reporting.text.metrics import format_range, get_inline_title, get_metric_title
from foldwise.utils.formatting import format_duration, format_score, pluralize
from foldwise.utils.json_codec import convert_json_value
from foldwise.utils.messages import Message
from foldwise.web import uploads
from foldwise.web.commands.fields import MULTILINE_SUFFIX
from foldwise.web.commands.specs import JOB_COMMANDS
from foldwise.web.forms.labels import get_choice_label, get_field_label
from foldwise.web.forms.layouts import LAYOUTS
from foldwise.web.forms.message_labels import render_with_labels
from foldwise.web.runs import format_run_title
from foldwise.web.workspace import INPUT_EXTENSIONS

PACKAGE_DIRECTORY = Path(__file__).parent


def build_url(path: str, /, **query: str | list[str]) -> str:
    """Return `path` with a query string. A list repeats its key."""
    return f"{path}?{urlencode(query, doseq=True)}"


def render_fragment(template_name: str, /, **context: Any) -> str:
    """Render a template as text that UTF-8 can encode."""
    return _environment.get_template(template_name).render(context).encode(errors="backslashreplace").decode()


def render_page(template_name: str, status_code: int = 200, /, **context: Any) -> HTMLResponse:
    """Render a template as an HTML response."""
    return HTMLResponse(render_fragment(template_name, **context), status_code)


def _format_timestamp(timestamp: float) -> str:
    return time.strftime("%d %b %Y, %H:%M", time.localtime(timestamp))


_environment = Environment(
    loader=FileSystemLoader(PACKAGE_DIRECTORY / "templates"),
    autoescape=True,
    finalize=lambda value: render_with_labels(value) if isinstance(value, Message) else value,
    undefined=StrictUndefined,
    lstrip_blocks=True,
    trim_blocks=True,
)
_environment.filters |= {"decode_message": lambda json_value: convert_json_value(json_value, Message)}
_environment.globals |= {
    "INPUT_EXTENSIONS": INPUT_EXTENSIONS,
    "JOB_COMMANDS": JOB_COMMANDS,
    "LAYOUTS": LAYOUTS,
    "MULTILINE_SUFFIX": MULTILINE_SUFFIX,
    "build_url": build_url,
    "format_column_values": format_column_values,
    "format_duration": format_duration,
    "format_range": format_range,
    "format_run_title": format_run_title,
    "format_score": format_score,
    "format_table_shape": format_table_shape,
    "format_timestamp": _format_timestamp,
    "get_choice_label": get_choice_label,
    "get_field_label": get_field_label,
    "get_inline_title": get_inline_title,
    "get_metric_title": get_metric_title,
    "pluralize": pluralize,
    "uploads": uploads,
}
