from dataclasses import dataclass, replace
from typing import Annotated

import pytest
import typer

from foldwise.cli.main import app
from foldwise.config import Option
from foldwise.utils.exceptions import InputError
from foldwise.web.commands.fields import build_form_fields, parse_form_values
from foldwise.web.commands.specs import INSPECT_COMMAND, JOB_COMMANDS
from foldwise.web.forms.controls import ControlBuilder
from foldwise.web.forms.form import Form
from foldwise.web.workspace import Workspace, WorkspaceContents

CLI_ONLY_OPTIONS = {"json", "quiet", "out", "out_table", "trust", "scheduler", "config", "dry_run"}
CLI_ONLY_OPTIONS_BY_COMMAND = {
    "inspect": {"id", "preview", "raw", "rename"},
    "search": {"rename"},
    "score": {"rename"},
    "folds": {"table", "force", "rename"},
    "export": {"force"},
}


def get_controls(command, workspace_root):
    form = Form(command, {"data": ["t.csv"]}, Workspace(workspace_root))
    builder = ControlBuilder(form, WorkspaceContents([], [], []))
    return {control.name: control for _, controls in builder.build_sections() for control in controls}


@pytest.mark.parametrize("command", [INSPECT_COMMAND, *JOB_COMMANDS.values()], ids=lambda command: command.name)
def test_form_has_every_option_of_its_command(command, workspace_root):
    (workspace_root / "t.csv").touch()
    cli_options = {parameter.name for parameter in typer.main.get_command(app).commands[command.name].params}
    excluded_options = CLI_ONLY_OPTIONS | CLI_ONLY_OPTIONS_BY_COMMAND.get(command.name, set())
    assert command.fields.keys() & cli_options == cli_options - excluded_options - set(command.positional_arguments)
    # The table's own page has the read options, and `compact` is a choice of the search space.
    control_names = command.fields.keys() - INSPECT_COMMAND.fields.keys() - {"compact", "rename"}
    assert control_names <= get_controls(command, workspace_root).keys()


def test_new_option_gets_control_and_new_path_option_is_confined(workspace_root):
    @dataclass
    class NewOptions:
        timeout: Annotated[int | None, Option("The timeout in seconds.", "Search", "N", int)] = None
        costs: Annotated[str | None, Option("A table of costs.", "Another panel", "FILE")] = None
        cache: Annotated[str | None, Option("The cache directory.", "Running", "DIR")] = None

    command = replace(INSPECT_COMMAND, positional_arguments=(), fields=build_form_fields(NewOptions))
    workspace = Workspace(workspace_root)
    widgets = {name: control.widget for name, control in get_controls(command, workspace_root).items()}
    assert widgets == {"timeout": "number", "costs": "select"}
    assert command.build_argv({"timeout": ["3"]}, {}, workspace) == ["inspect", "--timeout", "3"]
    for form_values, expected in [({"timeout": ["3.5"]}, "an integer"), ({"costs": ["../c.csv"]}, "outside")]:
        with pytest.raises(InputError, match=expected):
            command.build_argv(form_values, {}, workspace)


def test_build_argv_converts_form_values_to_flags(workspace_root):
    (workspace_root / "t.csv").touch()
    pairs = [("data", "t.csv"), ("target", "y"), ("k", ""), ("prune", "no"), ("nested", "yes"), ("quote", '""')]
    form_values = parse_form_values([*pairs, ("missing:lines", "-200\r\n\r\n a=0 ")])
    argv = JOB_COMMANDS["search"].build_argv(form_values, {"--out": "runs/t"}, Workspace(workspace_root))
    options = typer.main.get_command(app).commands["search"].make_context("search", argv[1:]).params
    assert [options[name] for name in ("target", "k", "prune", "nested", "quote")] == [["y"], None, False, True, [""]]
    assert list(options["missing"]) == ["-200", "a=0"]
