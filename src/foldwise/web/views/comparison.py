"""The comparison of runs, from `foldwise compare`."""

from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from foldwise.reporting.text.model_comparison import describe_comparison
from foldwise.utils.exceptions import InputError
from foldwise.web.charts import Axis
from foldwise.web.commands.fields import get_first_value
from foldwise.web.commands.specs import COMPARE_COMMAND
from foldwise.web.forms.form import Form
from foldwise.web.rendering import render_page
from foldwise.web.runs import build_comparison_table, format_run_title, read_run
from foldwise.web.table_inspection import inspect_table
from foldwise.web.table_settings import load_settings
from foldwise.web.views.services import Services, parse_query


async def compare_runs(services: Services, request: Request) -> Response:
    """Show the best of the selected runs, its paired difference from each other one, and the runs side by side."""
    workspace = services.workspace
    form_values = parse_query(request)
    runs = [read_run(workspace, name) for name in dict.fromkeys(form_values.get("run", ()))]
    if len(runs) < 2:
        raise InputError("Select two or more runs to compare.")
    form_values["run"] = [run.name for run in runs]
    if table_name := get_first_value(form_values, "data"):
        form_values = load_settings(workspace, table_name).read_values | form_values
    inspection = await inspect_table(services.queries, form_values, skip_large_file=True)
    form = Form(COMPARE_COMMAND, form_values, workspace, inspection, runs[0])
    errors = form.find_invalid_values()
    comparison = None
    command_line = ""
    if not errors:
        command_line = form.format_command_line({})
        result = await services.queries.run_query(COMPARE_COMMAND, form.applied_values)
        comparison = result.payload
        errors = form.locate_error(result.error)
    form = form.with_errors(errors)
    return render_page(
        "compare.html",
        runs=runs,
        cells_by_heading=await run_in_threadpool(build_comparison_table, workspace, runs),
        form=form,
        controls=await services.make_control_builder(form),
        command_line=command_line,
        comparison=comparison,
        **_describe_leads(comparison) if comparison else {},
    )


def _describe_leads(comparison: dict[str, Any]) -> dict[str, Any]:
    """Return the best run's difference from each other run, an axis for them, and a sentence on the closest."""
    leads = {
        row["against"]: row
        for row in comparison["comparisons"]
        if (row["model"], row["metric"]) == (comparison["best"], comparison["metric"]) and None not in row.values()
    }
    bounds = [row[bound] for row in leads.values() for bound in ("low", "high")]
    sentence = ""
    if leads:
        closest = max(leads.values(), key=lambda row: row["p_value"])
        sentence = describe_comparison(closest, "It", f"“{format_run_title(closest['against'])}”")
    return {"leads": leads, "lead_axis": Axis.from_values("", [0, *bounds]), "lead_sentence": sentence}
