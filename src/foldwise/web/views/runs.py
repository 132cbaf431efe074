"""A run's pages: its report, its training diagnostics and its files, and its renaming and deletion."""

from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response

from foldwise.evaluation.record import RunRecord
from foldwise.persistence.run_directory import REPORT_FILENAME, read_record
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Message, to_message
from foldwise.web import run_management
from foldwise.web.auth_middleware import REPORT_CONTENT_SECURITY_POLICY
from foldwise.web.commands.fields import get_first_value
from foldwise.web.rendering import render_page
from foldwise.web.runs import RUN_FILE_DESCRIPTIONS, read_run, read_runs
from foldwise.web.views.services import Services, parse_body, redirect_to

SANDBOX_HEADERS = {"Content-Security-Policy": REPORT_CONTENT_SECURITY_POLICY}
SUGGESTED_PERMUTATION_COUNT = 99  # The fewest with which the p-value can reach 0.01.


def show_run(services: Services, request: Request) -> Response:
    """Show a run's report in a frame."""
    run = read_run(services.workspace, request.query_params.get("run", ""))
    return render_page("run.html", run=run, job=services.jobs.find_run_job(run.name))


def serve_report(services: Services, request: Request) -> Response:
    """Serve a run's report in a sandbox."""
    workspace = services.workspace
    run_directory = workspace.resolve_tree(request.query_params.get("run", ""))
    path = workspace.resolve_file(f"{workspace.get_relative_name(run_directory)}/{REPORT_FILENAME}")
    return FileResponse(path, media_type="text/html", headers=SANDBOX_HEADERS)


def show_training(services: Services, request: Request) -> Response:
    """Show a run's training diagnostics in a frame, and offer those that it lacks."""
    run = read_run(services.workspace, request.query_params.get("run", ""))
    missing_values = _list_missing_diagnostics(_read_trained_record(services, run.name))
    return render_page(
        "training.html", run=run, job=services.jobs.find_run_job(run.name), missing_values=missing_values
    )


def serve_training_charts(services: Services, request: Request) -> Response:
    """Serve the charts of a run's training diagnostics in a sandbox."""
    # These modules are slow to import, and no other page needs them.
    from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions
    from foldwise.reporting.html_report import render_training_page

    record = _read_trained_record(services, request.query_params.get("run", ""))
    return HTMLResponse(render_training_page(OutOfFoldPredictions.from_record(record, {})), headers=SANDBOX_HEADERS)


def show_run_files(services: Services, request: Request) -> Response:
    """Show a run's downloadable files and its command line."""
    run = read_run(services.workspace, request.query_params.get("run", ""))
    directory = services.workspace.resolve_tree(run.name)
    descriptions = {name: text for name, text in RUN_FILE_DESCRIPTIONS.items() if (directory / name).is_file()}
    return render_page("files.html", run=run, descriptions=descriptions)


def show_management(services: Services, request: Request) -> Response:
    """Show the forms that rename and delete a run, which may be unfinished or damaged."""
    return _render_management(services, request.query_params.get("run", ""), None, {})


async def rename_run(services: Services, request: Request) -> Response:
    """Rename a run."""
    form_values = await parse_body(request)
    run_name = get_first_value(form_values, "run")
    requested_name = get_first_value(form_values, "name")
    try:
        run_management.rename_run(services.jobs, run_name, requested_name)
    except (InputError, OSError) as error:
        return _render_management(services, run_name, requested_name, {"name": to_message(error)})
    return redirect_to("/#runs")


async def delete_run(services: Services, request: Request) -> Response:
    """Delete a run."""
    run_name = get_first_value(await parse_body(request), "run")
    try:
        run_management.delete_run(services.jobs, run_name)
    except (InputError, OSError) as error:
        return _render_management(services, run_name, None, {"delete": to_message(error)})
    return redirect_to("/#runs")


def _read_trained_record(services: Services, run_name: str) -> RunRecord:
    record = read_record(services.workspace.resolve_tree(run_name))
    if not record.is_trained:
        raise InputError(f'"{run_name}" trained no model, so it has no training diagnostics.')
    return record


def _list_missing_diagnostics(record: RunRecord) -> dict[str, str]:
    """Return the value of the search form's field that adds each diagnostic that a run lacks, by field name."""
    loss_curves = record.require_search().loss_curves
    form_values = {}
    if len(loss_curves) and "validation_loss" not in loss_curves.columns:
        form_values["validation_curves"] = "yes"
    if record.learning_curve is None:
        form_values["learning_curve"] = "yes"
    if record.permutation_test is None:
        form_values["permutations"] = str(SUGGESTED_PERMUTATION_COUNT)
    return form_values


def _render_management(
    services: Services, run_name: str, requested_name: str | None, errors: dict[str, Message]
) -> Response:
    directory = run_management.resolve_run(services.jobs, run_name)
    (run,) = read_runs(services.workspace, [run_name])
    name = directory.name if requested_name is None else requested_name
    return render_page("manage.html", 400 if errors else 200, run=run, name=name, errors=errors)
