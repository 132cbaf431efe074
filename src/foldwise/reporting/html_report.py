"""The HTML report: one self-contained file, with its charts and plotly.js, that makes no network request."""

import base64
import zlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions
from foldwise.io.formula_escaping import FORMULA_PREFIX_PATTERN, SAFE_VALUE_PATTERN
from foldwise.reporting import analysis_tables, conclusions, effects, tables
from foldwise.reporting.markup import FragmentStore, format_html_table, format_inline_code
from foldwise.reporting.methods import format_methods_paragraph
from foldwise.reporting.page_content import PageContent
from foldwise.reporting.plots.classification import ClassChartBuilder
from foldwise.reporting.plots.labels import shorten_labels
from foldwise.reporting.plots.registry import list_charts
from foldwise.reporting.text import (
    data,
    decision_threshold,
    folds,
    metrics,
    model_comparison,
    model_selection,
    reproduction,
    validation_scheme,
)
from foldwise.utils.atomic_write import AtomicFileWriter
from foldwise.utils.exceptions import InputError
from foldwise.utils.formatting import escape_control_characters, pluralize

CHECKSUM_PREFIX = b"<!-- foldwise checksum "
GENERATOR_TAG = '<meta name="generator" content="foldwise">'
MODIFIED_REPORT_HINT = "It is not a foldwise report, or it has been edited. "
TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"
# The template's placeholder for the scripts, which are too large to pass through it quickly.
SCRIPTS_MARKER = b"<!-- scripts -->"
SCRIPT_FILENAMES = ("chart_data.js", "downloads.js", "charts.js", "slider.js", "page.js")
TRAINING_CHART_NAMES = ("validation_curves", "loss", "learning_curve", "permutation_test", "network", "coefficients")


def write_report(oof: OutOfFoldPredictions, path: Path, force: bool = False) -> None:
    """Write the report atomically. Without `force`, only an unmodified report is replaced."""
    writer = AtomicFileWriter(
        path, is_previous_output=is_unmodified_report, force=force, overwrite_hint=MODIFIED_REPORT_HINT
    )
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write the report as {path}. End its name with .html.")
    with writer.stage_file() as temp_path:
        temp_path.write_bytes(render_report(oof))


def is_unmodified_report(path: Path) -> bool:
    """Return whether a file is a report as it was written. One without a checksum counts as unmodified."""
    with path.open("rb") as file:
        head = file.read(1000)
        if GENERATOR_TAG.encode() not in head:
            return False
        html = head + file.read()
    return CHECKSUM_PREFIX not in html or html == _append_checksum(html.rpartition(CHECKSUM_PREFIX)[0])


def _append_checksum(html: bytes) -> bytes:
    return html + CHECKSUM_PREFIX + b"%08x -->\n" % zlib.crc32(html)


def render_report(oof: OutOfFoldPredictions) -> bytes:
    """Return the report as UTF-8."""
    return _render_page("page.html", oof, PageContent.from_predictions(oof))


def render_training_page(oof: OutOfFoldPredictions) -> bytes:
    """Return a page with only the report's charts of how a search's model was trained, as UTF-8."""
    factories = list_charts(ClassChartBuilder(oof))
    charts = {name: {"": factories[name]()} for name in TRAINING_CHART_NAMES if name in factories}
    return _render_page("training_page.html", oof, PageContent(charts=charts))


def _render_page(template_name: str, oof: OutOfFoldPredictions, content: PageContent) -> bytes:
    fragments = FragmentStore(content)
    template = _get_environment().get_template(template_name)
    html = template.render(oof=oof, record=oof.record, content=content, charts=content.charts, fragments=fragments)
    script_data = {
        "charts": content.charts,
        "fragments": fragments.fragments,
        "sliders": {key: view.slider for key, view in content.classes.items()},
        "formulaPatterns": {"unsafe": f"^{FORMULA_PREFIX_PATTERN}", "safe": SAFE_VALUE_PATTERN},
    }
    head, _, tail = html.encode(errors="backslashreplace").rpartition(SCRIPTS_MARKER)
    return _append_checksum(b"".join([head, *_list_script_elements(script_data), tail]))


def render_notebook_summary(oof: OutOfFoldPredictions) -> str:
    """Return the conclusions as HTML without scripts, for a notebook."""
    return _get_environment().get_template("notebook_summary.html").render(oof=oof, record=oof.record)


def _list_script_elements(script_data: dict[str, Any]) -> list[bytes]:
    """Return the data, as compressed JSON in base 64, in which no label can close its element, and the code."""
    encoded_data = base64.b64encode(zlib.compress(msgspec.json.encode(script_data), 5))
    page_source = "".join(map(_read_asset, SCRIPT_FILENAMES)).encode()
    return [
        b'<script type="application/octet-stream" id="report-data">%b</script>\n' % encoded_data,
        b"<script>%b</script>\n" % _read_plotly_source(),
        b'<script>"use strict";%b</script>' % page_source,
    ]


def _read_plotly_source() -> bytes:
    """Read plotly.js from the package's files, since importing the package is slow."""
    package = find_spec("plotly")
    assert package is not None and package.origin is not None
    return (Path(package.origin).parent / "package_data" / "plotly.min.js").read_bytes()


def _read_asset(filename: str) -> str:
    return (TEMPLATE_DIRECTORY / filename).read_text(encoding="utf-8")


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=StrictUndefined,
        lstrip_blocks=True,
        optimized=False,  # Constant folding takes longer than it saves in one rendering.
        finalize=lambda value: escape_control_characters(value) if type(value) is str else value,
    )
    # The templates use every module, function and constant under its name in Python, so that a search finds them.
    environment.globals |= {
        "analysis_tables": analysis_tables,
        "conclusions": conclusions,
        "data": data,
        "decision_threshold": decision_threshold,
        "effects": effects,
        "folds": folds,
        "metrics": metrics,
        "model_comparison": model_comparison,
        "model_selection": model_selection,
        "reproduction": reproduction,
        "tables": tables,
        "validation_scheme": validation_scheme,
        "format_html_table": format_html_table,
        "format_inline_code": format_inline_code,
        "format_methods_paragraph": format_methods_paragraph,
        "pluralize": pluralize,
        "read_asset": _read_asset,
        "shorten_labels": shorten_labels,
        "GENERATOR_TAG": GENERATOR_TAG,
    }
    return environment
