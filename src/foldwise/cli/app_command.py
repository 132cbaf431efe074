"""The `app` command."""

import threading
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from foldwise.cli.options import add_options
from foldwise.cli.output import print_notice
from foldwise.config import Option
from foldwise.utils.atomic_write import expand_path
from foldwise.utils.exceptions import InputError

WorkspaceArgument = Annotated[
    Path, typer.Argument(help="The directory for tables and runs. The app accesses no files outside it.")
]
PortOption = Annotated[int, Option("The local port to listen on. By default, any free port.", "Running", "N", int)]
NoBrowserOption = Annotated[bool, Option("Print the URL without opening a browser.", "Running", cli_type=bool)]


@add_options()
def serve_app(directory: WorkspaceArgument = Path(), port: PortOption = 0, no_browser: NoBrowserOption = False) -> None:
    """Start the browser app: inspect a table, assign folds, search, predict, validate and export."""
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise InputError("The app requires Starlette and uvicorn. Install them with: pip install 'foldwise[app]'")
    import webbrowser

    from foldwise.web.server import run_server

    workspace_directory = expand_path(directory)

    def announce_url(url: str) -> None:
        print(url, flush=True)
        print_notice(f"The app is serving {workspace_directory.resolve()}. Press Ctrl-C to stop it.")
        if not no_browser:
            # With some browsers, `webbrowser.open` blocks until the window is closed.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    run_server(workspace_directory, port, announce_url)
