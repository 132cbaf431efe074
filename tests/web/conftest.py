import asyncio
import html
import http.client
import io
import json
import re
import shutil
import socket
import sys
import threading
import time
from contextlib import chdir, contextmanager, redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

import pytest
import uvicorn

from foldwise.cli.main import main
from foldwise.utils.console import EVENT_STREAM_VARIABLE
from foldwise.web import command_runner, jobs, query_cache
from foldwise.web.server import make_app
from foldwise.web.workspace import Workspace

TOKEN = "a-token"
ACTIVE_STATES = ("waiting", "running")
RELEASED_DIRECTORY = Path(__file__).parents[1] / "persistence" / "released" / "0.2.0"


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def visible_text(self):
        """The text of the page, without tags and with single spaces."""
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", self.text)).split())

    @property
    def field_errors(self):
        """The error beneath each control that has one, by key."""
        return {key: html.unescape(text) for key, text in re.findall(r'id="field-([^"]+)-error">([^<]+)', self.text)}

    def get_options(self, key):
        """Return the texts of the options of a select element."""
        select_html = self.text.split(f'id="field-{key}"')[1].split("</select>")[0]
        return [html.unescape(text) for text in re.findall(r"<option[^>]*>([^<]*)", select_html)]


@dataclass
class AppClient:
    port: int
    token: str = TOKEN

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/?token={self.token}"

    def send_request(self, path, body=None, headers=None, **query):
        """Send a GET, or a POST if there is a body, with the authentication cookie."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        headers = {"Cookie": f"foldwise-{self.port}={self.token}"} | (headers or {})
        method = "GET" if body is None else "POST"
        if isinstance(body, dict):
            body = urlencode(body, doseq=True)
        try:
            connection.request(method, f"{path}?{urlencode(query, doseq=True)}", body, headers)
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def start_job(self, path, form_values):
        """Submit a form, and return the path of its job."""
        response = self.send_request(path, form_values)
        assert response.status == 303, response.visible_text
        return response.headers["Location"]

    def run_job(self, path, form_values):
        """Submit a form, and return the response for its job once that is done."""
        job_path = self.start_job(path, form_values)
        state = self.wait_for_job(job_path)["state"]
        response = self.send_request(job_path)
        assert state == "done", response.visible_text
        return response

    def wait_for_job(self, job_path, condition=lambda status: status["state"] not in ACTIVE_STATES):
        """Poll a job, and return the first status that satisfies `condition`."""
        while True:
            status = self.send_request(f"{job_path}/status").json
            if condition(status):
                return status
            assert status["state"] in ACTIVE_STATES, status
            time.sleep(0.05)


async def run_command_in_process(argv, working_directory, event_callback=lambda _: None):
    """Do what `run_command` does, without the second that a new interpreter takes. This blocks the server."""
    exit_status = 0
    with pytest.MonkeyPatch.context() as patch, chdir(working_directory), redirect_stderr(io.StringIO()) as stderr:
        patch.setenv(EVENT_STREAM_VARIABLE, "1")
        patch.setattr(sys, "argv", ["foldwise", *argv])
        try:
            main()
        except SystemExit as system_exit:
            exit_status = system_exit.code
    stream = asyncio.StreamReader(command_runner.MAX_LINE_BYTES)
    stream.feed_data(stderr.getvalue().encode())
    stream.feed_eof()
    result = await command_runner._read_events(stream, event_callback)
    result.exit_status = exit_status
    return result


@pytest.fixture(autouse=True)
def _run_commands_in_process(monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # Otherwise each child would recompile foldwise.
    for module in (jobs, query_cache):
        monkeypatch.setattr(module, "run_command", run_command_in_process)


@pytest.fixture
def job_processes(monkeypatch):
    """Run jobs in child processes, as the app does."""
    monkeypatch.setattr(jobs, "run_command", command_runner.run_command)


@pytest.fixture
def released_runs(workspace_root):
    """Add a table and four runs on it. "blend" predicts `balance`, and the others `status`."""
    shutil.copy(RELEASED_DIRECTORY / "table.csv", workspace_root)
    for name in ("blend", "linear", "run", "swarm"):
        shutil.copytree(RELEASED_DIRECTORY / name, workspace_root / "runs" / name)


@pytest.fixture
def workspace_root(tmp_path):
    (tmp_path / "work").mkdir()
    return (tmp_path / "work").resolve()


@pytest.fixture
def serve_app(workspace_root):
    """Return a context manager that serves the workspace and yields a client."""

    @contextmanager
    def serve():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            _, port = listener.getsockname()
            app = make_app(Workspace(workspace_root), TOKEN, port)
            server = uvicorn.Server(uvicorn.Config(app, ws="none", log_config=None, timeout_graceful_shutdown=2))
            thread = threading.Thread(target=server.run, args=[[listener]])
            thread.start()
            try:
                yield AppClient(port)
            finally:
                server.should_exit = True
                thread.join()

    return serve


@pytest.fixture
def connect_client():
    """Return a function of a port and a token, which makes a client for an app in another process."""
    return AppClient


@pytest.fixture
def client(serve_app):
    with serve_app() as app_client:
        yield app_client
