"""The home page, and the transfer of files."""

from dataclasses import dataclass

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response

from foldwise.persistence.run_directory import CONFIG_FILENAME, has_result_file
from foldwise.web.commands.specs import OUTPUT_TABLE_PREFIXES
from foldwise.web.jobs import Job, JobManager
from foldwise.web.rendering import render_page
from foldwise.web.runs import RunSummary, read_runs
from foldwise.web.uploads import receive_table
from foldwise.web.views.services import Services
from foldwise.web.workspace import CATALOG_EXTENSION, TABLE_EXTENSIONS, PathTraversalError

DOWNLOAD_EXTENSIONS = (*TABLE_EXTENSIONS, ".onnx", ".sql", ".html", ".zip")


@dataclass(frozen=True)
class RunListing:
    """A row of the list of runs."""

    run: RunSummary
    job: Job | None  # The job that writes it.
    validation: RunSummary | None = None  # The latest validation of its model.


async def show_home(services: Services, request: Request) -> Response:
    """Show the unfinished work, the tables, the runs and the job history."""
    contents = await run_in_threadpool(services.workspace.list_contents)
    runs = await run_in_threadpool(read_runs, services.workspace, contents.runs)
    return render_page(
        "home.html",
        workspace_root=services.workspace.root,
        table_names=[name for name in contents.tables if not name.startswith(OUTPUT_TABLE_PREFIXES)],
        listings=_list_runs(services.jobs, runs),
        jobs=services.jobs.list_jobs(),
    )


async def store_upload(services: Services, request: Request) -> Response:
    """Store an uploaded table or SAS catalog."""
    filename = await receive_table(services.workspace, request)
    return JSONResponse({"name": filename, "is_table": not filename.lower().endswith(CATALOG_EXTENSION)})


def download_file(services: Services, request: Request) -> Response:
    """Serve a table, a report, a model or a run's configuration as an attachment."""
    path = services.workspace.resolve_file(request.query_params.get("file", ""))
    is_run_config = path.name == CONFIG_FILENAME and has_result_file(path.parent)
    if not is_run_config and not path.name.lower().endswith(DOWNLOAD_EXTENSIONS):
        raise PathTraversalError(f"{path.name} is not a table, a report or a model. The app serves no other files.")
    return FileResponse(path, media_type="application/octet-stream", filename=path.name)


def _list_runs(jobs: JobManager, runs: list[RunSummary]) -> list[RunListing]:
    """Return the unfinished runs, including those that have no directory yet, and then the others."""
    runs_by_name = {run.name: run for run in runs}
    jobs_by_run = {}
    validations_by_run: dict[str, RunSummary] = {}
    for job in reversed(jobs.list_jobs()):
        if job.run_directory is None:
            continue
        jobs_by_run[job.run_directory] = job
        if job.is_active or job.state == "stopped":
            runs_by_name.setdefault(job.run_directory, RunSummary(job.run_directory, is_unfinished=True))
        output_run = runs_by_name.get(job.run_directory)
        if output_run and output_run.metadata.get("status"):
            validations_by_run |= dict.fromkeys(job.form_values.get("run", ()), output_run)
    return [
        RunListing(run, jobs_by_run.get(run.name), validations_by_run.get(run.name))
        for run in sorted(runs_by_name.values(), key=lambda run: not run.is_unfinished)
    ]
