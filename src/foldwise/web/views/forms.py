"""The forms of the commands: their pages, their live checks, and their submission."""

from contextlib import suppress
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from foldwise.utils.exceptions import InputError
from foldwise.web.commands.fields import FormValues, get_first_value, omit_values, select_values
from foldwise.web.commands.specs import JOB_COMMANDS, READ_FIELDS, CommandSpec
from foldwise.web.forms.controls import DEPENDENT_CONTROL_NAMES
from foldwise.web.forms.form import Form, FormErrors
from foldwise.web.forms.message_labels import render_field_error
from foldwise.web.jobs import Job
from foldwise.web.rendering import build_url, render_fragment, render_page
from foldwise.web.runs import read_run
from foldwise.web.table_inspection import inspect_table
from foldwise.web.table_settings import load_settings, save_settings
from foldwise.web.views.services import Services, parse_body, parse_query, redirect_to
from foldwise.web.workspace import PathTraversalError


async def show_form(services: Services, request: Request) -> Response:
    """Show a form with its last values, or with those of the `job` in the URL. Other values there take precedence."""
    command = _get_command(request)
    query = parse_query(request)
    if job := services.jobs.jobs_by_id.get(get_first_value(query, "job")):
        base_values = get_reusable_values(job)
    else:
        settings = load_settings(services.workspace, _get_settings_name(query))
        base_values = settings.get_form_values(command, get_first_value(query, "run"))
    form = await build_form(services, command, base_values | omit_values(query, ["job"]))
    if form.run is None and form.inspection.error:
        return redirect_to(build_url("/table", **select_values(form.values, ["data", *READ_FIELDS])))
    if form.run is None and job is None:
        form = await build_form(services, command, form.inspection.suggest_form_values() | form.submitted_values)
    return await render_form(services, form.with_errors(form.find_invalid_values()))


async def update_form(services: Services, request: Request) -> Response:
    """Save the values of a form that is being edited, and return the parts of its page that depend on them."""
    form = await build_form(services, _get_command(request), await parse_body(request))
    _save_form(services, form)
    form = form.with_errors(form.find_invalid_values())
    builder = await services.make_control_builder(form)
    dependent_names = [name for name in DEPENDENT_CONTROL_NAMES if name in form.control_names]
    return JSONResponse(
        {
            "command": _format_command_line(services, form),
            "errors": _render_errors(form.errors),
            "hidden": [name for name in form.control_names if not form.is_applicable(name)],
            "controls": {
                name: render_fragment("control.html", control=builder.build_control(name)) for name in dependent_names
            },
        }
    )


async def plan_search(services: Services, request: Request) -> Response:
    """Return the size and the expected time of a search, or the error that would end it."""
    form = await build_form(services, JOB_COMMANDS["search"], await parse_body(request))
    missing_names = list(form.find_missing_values())
    plan, errors = (None, {}) if missing_names else await check_form(services, form)
    html = render_fragment("plan.html", plan=plan, form=form.with_errors(errors), missing_names=missing_names)
    return JSONResponse({"html": html, "errors": _render_errors(errors)})


async def submit_form(services: Services, request: Request) -> Response:
    """Start the job of a submitted form, or show the form again with its errors."""
    form = await build_form(services, _get_command(request), await parse_body(request))
    _save_form(services, form)
    _, errors = await check_form(services, form)
    if errors:
        return await render_form(services, form.with_errors(errors), status_code=400)
    return await start_job(services, form)


async def build_form(services: Services, command: CommandSpec, form_values: FormValues) -> Form:
    """Return a form whose table is read with its saved options, unless `form_values` has others."""
    run = read_run(services.workspace, get_first_value(form_values, "run")) if command.uses_run else None
    if form_values.get("data"):
        form_values = load_settings(services.workspace, form_values["data"][0]).read_values | form_values
    elif run is None:
        raise InputError("Choose a table.")
    inspection = await inspect_table(services.queries, form_values, skip_large_file=run is not None)
    return Form(command, form_values, services.workspace, inspection, run)


async def check_form(services: Services, form: Form) -> tuple[dict[str, Any] | None, FormErrors]:
    """Return the plan, if the form is a valid search, and the errors that can be found before its start."""
    errors = form.find_invalid_values() | form.find_missing_values()
    if errors or form.command.name != "search":
        return None, errors
    if form.inspection.error:
        return None, form.locate_error(form.inspection.error)
    result = await services.queries.run_query(form.command, form.applied_values, "--dry-run")
    return result.payload, form.locate_error(result.error)


async def start_job(services: Services, form: Form) -> Response:
    """Start the job of a valid form, and redirect to its page."""
    try:
        job = services.jobs.create_job(form.command, form.applied_values)
        services.jobs.start_job(job)
    except PathTraversalError:
        raise
    except InputError as error:
        return await render_form(services, form.with_errors(form.locate_error(error.message)), status_code=400)
    return redirect_to(f"/jobs/{job.id}")


async def render_form(
    services: Services, form: Form, failed_job: Job | None = None, status_code: int = 200
) -> Response:
    """Return the page of a form."""
    return render_page(
        "form.html",
        status_code,
        form=form,
        controls=await services.make_control_builder(form),
        command_line=_format_command_line(services, form),
        run_job=services.jobs.find_run_job(form.run.name) if form.run else None,
        failed_job=failed_job,
    )


def get_reusable_values(job: Job) -> FormValues:
    """Return a job's values without its read options, since those belong to the table and may have changed."""
    return omit_values(job.form_values, READ_FIELDS)


def _get_command(request: Request) -> CommandSpec:
    command = JOB_COMMANDS.get(request.path_params["command"])
    if command is None:
        raise HTTPException(404)
    return command


def _get_settings_name(form_values: FormValues) -> str:
    """Return the name under which a form's values are saved: its table's, or its run's if it has none."""
    return get_first_value(form_values, "data") or get_first_value(form_values, "run")


def _save_form(services: Services, form: Form) -> None:
    settings_name = _get_settings_name(form.values)
    settings = load_settings(services.workspace, settings_name)
    settings.update_form_values(form.command, form.submitted_values, form.applied_values)
    with suppress(InputError, OSError):  # In a read-only directory, starting the job reports the error.
        save_settings(services.workspace, settings_name, settings)


def _format_command_line(services: Services, form: Form) -> str:
    """Return the command that a form would run, or an empty string if it is invalid."""
    try:
        return services.jobs.create_job(form.command, form.applied_values).command_line
    except InputError:
        return ""


def _render_errors(errors: FormErrors) -> dict[str, str]:
    return {name: render_field_error(message, name) for name, message in errors.items()}
