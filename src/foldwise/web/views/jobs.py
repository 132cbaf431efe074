"""A job's page: its progress, its result, and the ways to stop or continue it."""

from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from foldwise.estimators.params import TRAINER_PREFIX
from foldwise.utils.events import LeaderboardEntry
from foldwise.utils.exceptions import InputError
from foldwise.utils.formatting import format_score
from foldwise.web import run_management
from foldwise.web.charts import LineChart
from foldwise.web.commands.fields import get_first_value
from foldwise.web.forms.labels import get_field_label
from foldwise.web.forms.message_labels import render_with_labels
from foldwise.web.jobs import Job, JobProgress
from foldwise.web.rendering import build_url, render_fragment, render_page
from foldwise.web.runs import describe_model, has_checkpoint, read_runs
from foldwise.web.table_inspection import inspect_table
from foldwise.web.views.forms import build_form, check_form, get_reusable_values, render_form, start_job
from foldwise.web.views.services import Services, redirect_to

MAX_PREVIEW_LENGTH = 2000  # Of an exported query, in characters.
MAX_CHARTED_CLASSES = 6
MAX_SHOWN_PARAMS = 5
ARCHITECTURE_PARAMS = ("trainer", "hidden", "embedding")


async def show_job(services: Services, request: Request) -> Response:
    """Show a job's progress or its result. For a failure that saved nothing, show its form with the error."""
    job = _get_job(services, request)
    if run_url := _get_run_url(job):
        return redirect_to(run_url)
    is_resumable = job.run_directory is not None and has_checkpoint(services.workspace, job.run_directory)
    if job.state == "failed" and not is_resumable:
        with suppress(InputError):  # The form cannot be shown if the job's table or run has been deleted.
            form = await build_form(services, job.command, get_reusable_values(job))
            return await render_form(services, form.with_errors(form.locate_error(job.error)), failed_job=job)
    input_runs = read_runs(services.workspace, job.form_values.get("run", []))
    run = next((run for run in input_runs if not run.error), None)
    return render_page(
        "job.html",
        job=job,
        run=run,
        model_description=describe_model(services.workspace, run) if run and job.state == "done" else "",
        is_resumable=is_resumable,
        is_table_modified=is_resumable and _is_table_modified(services, job),
        output=await _read_output(services, job) if job.state == "done" else {},
        **_get_progress_context(services, job),
    )


async def get_job_status(services: Services, request: Request) -> Response:
    """Return a job's state, notices and progress, and the URL of its run once that is complete."""
    job = _get_job(services, request)
    context = _get_progress_context(services, job)
    return JSONResponse(
        {
            "state": job.state,
            "notices": [render_with_labels(notice) for notice in job.notices],
            "result": _get_run_url(job),
            "progress": {"percent": context["progress"].percent} if context["progress"] else None,
            "html": render_fragment("job-progress.html", job=job, **context),
        }
    )


async def stop_job(services: Services, request: Request) -> Response:
    """Stop a job."""
    job = _get_job(services, request)
    await services.jobs.stop_job(job)
    return redirect_to(f"/jobs/{job.id}")


async def continue_job(services: Services, request: Request) -> Response:
    """Resume a search from its checkpoint."""
    job = _get_job(services, request)
    if job.command_name != "search":
        return await restart_job(services, request)
    services.jobs.start_job(job)
    return redirect_to(f"/jobs/{job.id}")


async def restart_job(services: Services, request: Request) -> Response:
    """Replace an unfinished job, and any fits that it saved, with a new one on the table as it is now."""
    job = _get_job(services, request)
    form_values = get_reusable_values(job)
    if job.run_directory:
        form_values["name"] = [PurePosixPath(job.run_directory).name]
    form = await build_form(services, job.command, form_values)
    _, errors = await check_form(services, form)
    if job.is_active or job.state == "done":
        return redirect_to(f"/jobs/{job.id}")
    if errors:
        return await render_form(services, form.with_errors(errors), status_code=400)
    if job.run_directory and has_checkpoint(services.workspace, job.run_directory):
        run_management.delete_run(services.jobs, job.run_directory)
    else:
        services.jobs.remove_job(job)
    return await start_job(services, form)


def _get_job(services: Services, request: Request) -> Job:
    job = services.jobs.jobs_by_id.get(request.path_params["id"])
    if job is None:
        raise HTTPException(404)
    return job


def _get_run_url(job: Job) -> str | None:
    return build_url("/run", run=job.run_directory) if job.state == "done" and job.run_directory else None


def _is_table_modified(services: Services, job: Job) -> bool:
    path = services.workspace.resolve_path(get_first_value(job.form_values, "data"))
    return path.exists() and path.stat().st_mtime > job.start_time


def _get_progress_context(services: Services, job: Job) -> dict[str, Any]:
    job_progress = services.jobs.progress_by_id.get(job.id) or JobProgress()
    leaderboard = job_progress.leaderboard
    chart = None
    if leaderboard and job_progress.best_scores:
        chart = LineChart.from_points("Seconds", leaderboard.metric_title, job_progress.best_scores)
    return {
        "progress": job_progress.progress,
        "leaderboard": leaderboard,
        "param_labels": _select_leaderboard_params(leaderboard.entries) if leaderboard else {},
        "best_score_chart": chart,
    }


def _select_leaderboard_params(entries: list[LeaderboardEntry]) -> dict[str, str]:
    """Return the labels of the hyperparameters that best distinguish the candidates, by name."""
    names = list(dict.fromkeys(name for entry in entries for name in entry.params))
    value_counts = {name: len({entry.params.get(name) for entry in entries}) for name in names}
    ranked_names = sorted(names, key=lambda name: (name not in ARCHITECTURE_PARAMS, -value_counts[name]))
    shown_names = [name for name in ranked_names if value_counts[name] > 1 or len(entries) == 1][:MAX_SHOWN_PARAMS]
    return {name: get_field_label(name.removeprefix(TRAINER_PREFIX)) for name in names if name in shown_names}


async def _read_output(services: Services, job: Job) -> dict[str, Any]:
    """Return what a finished job's page shows of its output file: the scores, or the start of a query."""
    output_name = job.output_paths.get("--out", "")
    if not output_name or not services.workspace.resolve_path(output_name).is_file():
        return {}
    if output_name.endswith(".sql"):
        with services.workspace.resolve_file(output_name).open(encoding="utf-8", errors="replace") as file:
            return {"query": file.read(MAX_PREVIEW_LENGTH)}
    if job.command_name != "predict":
        return {}
    inspection = await inspect_table(services.queries, {"data": [output_name]})
    if not inspection.summary:
        return {}
    columns = list(inspection.columns.values())
    start = _find_prediction_index(columns)
    preview = inspection.summary["preview"]
    rows = [
        [*cells[:start], *map(_round_cell, cells[start:], columns[start:], strict=True)] for cells in preview["rows"]
    ]
    charted_columns = _select_charted_columns(columns[start:], (job.payload or {}).get("positive"))
    return {"preview": preview | {"rows": rows}, "columns": charted_columns}


def _find_prediction_index(columns: list[dict[str, Any]]) -> int:
    """Return the index of the first generated column. Those before it are copied from the table."""
    # A generated name ends in underscores if a copied column has that name.
    names = [column["name"].rstrip("_") for column in columns]
    return max((index for index, name in enumerate(names) if name == "prediction"), default=len(names))


def _round_cell(cell: str | None, column: dict[str, Any]) -> str | None:
    if cell is None or column["kind"] != "number" or "." not in cell:
        return cell
    return format_score(float(cell))


def _select_charted_columns(columns: list[dict[str, Any]], pos_label: Any) -> list[dict[str, Any]]:
    """Of the generated columns, return the prediction, and the scores of the positive class or of the first classes."""
    score_columns = [column for column in columns if column["name"].startswith(("probability_", "score_"))]
    positive_columns = [column for column in score_columns if column["name"].partition("_")[2] == str(pos_label)]
    return [*columns[:1], *(positive_columns or score_columns[:MAX_CHARTED_CLASSES])]
