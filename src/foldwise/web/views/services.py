"""The state that all views share, and the parsing of their requests."""

from dataclasses import dataclass
from typing import Self

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from foldwise.web.commands.fields import FormValues, parse_form_values
from foldwise.web.forms.controls import ControlBuilder
from foldwise.web.forms.form import Form
from foldwise.web.jobs import JobManager
from foldwise.web.query_cache import QueryCache
from foldwise.web.workspace import Workspace


@dataclass(frozen=True)
class Services:
    """A workspace, with its jobs and its cached queries."""

    workspace: Workspace
    jobs: JobManager
    queries: QueryCache

    @classmethod
    def from_workspace(cls, workspace: Workspace) -> Self:
        """Load the history of `workspace`."""
        return cls(workspace, JobManager(workspace), QueryCache(workspace))

    async def make_control_builder(self, form: Form) -> ControlBuilder:
        """Return the builder of a form's controls, which offer the workspace's files."""
        return ControlBuilder(form, await run_in_threadpool(self.workspace.list_contents))


def parse_query(request: Request) -> FormValues:
    """Return the values in a request's URL."""
    return parse_form_values((name, text) for name, text in request.query_params.multi_items() if name != "token")


async def parse_body(request: Request) -> FormValues:
    """Return the values of a submitted form."""
    return parse_form_values(QueryParams(await request.body()).multi_items())


def redirect_to(url: str) -> Response:
    """Return a response that makes the browser get `url`."""
    return RedirectResponse(url, 303)
