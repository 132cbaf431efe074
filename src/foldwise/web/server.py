"""The app's routes, and the server that listens on the loopback interface."""

import os
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route

from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Message, Param, to_message
from foldwise.web.auth_middleware import LOOPBACK_ADDRESS, AuthMiddleware
from foldwise.web.forms.message_labels import render_with_labels
from foldwise.web.rendering import PACKAGE_DIRECTORY, render_page
from foldwise.web.views import comparison, forms, home, jobs, runs, tables
from foldwise.web.views.services import Services
from foldwise.web.workspace import PathTraversalError, Workspace

MAX_FORM_BYTES = 2**22
MAX_PORT = 65535
TOKEN_BYTES = 24
# `mimetypes` reads the Windows registry, which may map .js to text/plain. A browser would not run such a script.
MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css"}
STATIC_PATHS = {path.name: path for path in (PACKAGE_DIRECTORY / "static").iterdir() if path.suffix in MEDIA_TYPES}


def run_server(directory: Path, port: int, url_callback: Callable[[str], None]) -> None:
    """Serve `directory` until interrupted. `url_callback` receives the URL, with its token, once the port is bound."""
    if not os.path.isdir(directory):
        raise InputError(
            f"{directory} is not a directory. Specify the directory of your tables, or create an empty one."
        )
    if not 0 <= port <= MAX_PORT:
        raise InputError(t"{Param('port')} must be from 0 to {MAX_PORT}, got {port}. Omit it to use any free port.")
    try:
        listener = socket.create_server((LOOPBACK_ADDRESS, port))
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(
            t"Cannot listen on port {port}: {cause}. Specify another {Param('port')}, or omit it."
        ) from None
    with listener:
        token = secrets.token_urlsafe(TOKEN_BYTES)
        _, bound_port = listener.getsockname()
        app = make_app(Workspace(directory.resolve()), token, bound_port)
        config = uvicorn.Config(
            app, log_level="error", ws="none", proxy_headers=False, server_header=False, timeout_graceful_shutdown=2
        )
        url_callback(f"http://{LOOPBACK_ADDRESS}:{bound_port}/?token={token}")
        uvicorn.Server(config).run([listener])


def make_app(workspace: Workspace, token: str, port: int) -> Starlette:
    """Return the ASGI application for a workspace."""
    services = Services.from_workspace(workspace)

    @asynccontextmanager
    async def stop_jobs_on_shutdown(_: Starlette) -> AsyncIterator[None]:
        yield
        await services.jobs.stop_all_jobs()

    def make_get_route(path: str, view: Callable[..., object]) -> Route:
        return Route(path, partial(view, services))

    def make_post_route(path: str, view: Callable[..., object], max_body_size: int | None = MAX_FORM_BYTES) -> Route:
        return Route(path, partial(view, services), methods=["POST"], max_body_size=max_body_size)

    routes = [
        Route("/static/{name}", _serve_static_file),
        make_get_route("/", home.show_home),
        make_post_route("/upload", home.store_upload, max_body_size=None),
        make_get_route("/download", home.download_file),
        make_get_route("/table", tables.show_table),
        make_post_route("/table", tables.save_read_options),
        make_post_route("/table/column", tables.edit_column),
        make_post_route("/table/reset", tables.reset_settings),
        make_get_route("/run", runs.show_run),
        make_get_route("/report", runs.serve_report),
        make_get_route("/training", runs.show_training),
        make_get_route("/training/charts", runs.serve_training_charts),
        make_get_route("/files", runs.show_run_files),
        make_get_route("/manage", runs.show_management),
        make_post_route("/rename", runs.rename_run),
        make_post_route("/delete", runs.delete_run),
        make_get_route("/compare", comparison.compare_runs),
        make_get_route("/jobs/{id}", jobs.show_job),
        make_get_route("/jobs/{id}/status", jobs.get_job_status),
        make_post_route("/jobs/{id}/stop", jobs.stop_job),
        make_post_route("/jobs/{id}/continue", jobs.continue_job),
        make_post_route("/jobs/{id}/restart", jobs.restart_job),
        make_post_route("/search/plan", forms.plan_search),
        make_get_route("/{command}", forms.show_form),
        make_post_route("/{command}", forms.submit_form),
        make_post_route("/{command}/command", forms.update_form),
    ]
    return Starlette(
        routes=routes,
        middleware=[Middleware(AuthMiddleware, token=token, port=port)],
        exception_handlers=dict.fromkeys((InputError, OSError, HTTPException, ClientDisconnect), _handle_error),
        lifespan=stop_jobs_on_shutdown,
    )


def _serve_static_file(request: Request) -> Response:
    path = STATIC_PATHS.get(request.path_params["name"])
    if path is None:
        raise HTTPException(404)
    return FileResponse(path, media_type=MEDIA_TYPES[path.suffix])


def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status_code = error.status_code
        message = Message("There is no such page." if status_code == 404 else error.detail)
    else:
        status_code = 403 if isinstance(error, PathTraversalError) else 400
        message = to_message(error)
    if request.url.path == "/upload":
        return JSONResponse({"error": render_with_labels(message)}, status_code)
    return render_page("error.html", status_code, message=message)
