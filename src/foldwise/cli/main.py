"""The `foldwise` command group, and its exit statuses."""

import sys
from collections.abc import Iterator, Mapping
from functools import cache
from pkgutil import resolve_name
from typing import Annotated, Any, NamedTuple

import typer
from typer.core import TyperGroup
from typer.exceptions import TyperException

import foldwise as fw
from foldwise.cli.help import SectionedHelpCommand
from foldwise.utils.exceptions import InputError
from foldwise.utils.urls import redact_url, remove_url_secrets

EXIT_SYSTEM_ERROR = 1
EXIT_INPUT_ERROR = 2


class CommandEntry(NamedTuple):
    """What `--help` needs to list a command without importing it."""

    function_path: str  # As "module:function", relative to this package.
    summary: str


# In the order of `--help`.
COMMANDS = {
    "app": CommandEntry("app_command:serve_app", "Start the browser app."),
    "demo": CommandEntry("train_commands:run_demo", "Run a default search on a sample table."),
    "search": CommandEntry("train_commands:run_search", "Tune a network, refit it, and estimate its performance."),
    "evaluate": CommandEntry("train_commands:evaluate_models", "Cross-validate fixed models, and compare them."),
    "predict": CommandEntry("run_commands:predict_rows", "Predict new rows with a run's model."),
    "validate": CommandEntry(
        "run_commands:validate_model", "Test a run's model on new rows for degradation and drift."
    ),
    "compare": CommandEntry("compare_command:compare_runs", "Compare runs by their paired differences."),
    "export": CommandEntry("run_commands:export_run", "Export a run's model as an ONNX graph or one SQL query."),
    "report": CommandEntry("run_commands:write_report", "Regenerate a run's report, without training."),
    "score": CommandEntry(
        "train_commands:evaluate_scores", "Compute the metrics and the report for another tool's scores."
    ),
    "folds": CommandEntry("table_commands:assign_folds", "Assign rows to folds, and write them to a file or table."),
    "inspect": CommandEntry("table_commands:inspect_table", "Show how a table is parsed."),
}


@cache
def _load_command(name: str) -> Any:
    """Import the function of a command in `COMMANDS`, and build its flags."""
    command_app = typer.Typer(add_completion=False, rich_markup_mode=None)
    function = resolve_name(f"{__package__}.{COMMANDS[name].function_path}")
    command_app.command(name, cls=SectionedHelpCommand)(function)
    return typer.main.get_command(command_app)


class _LazyCommands(Mapping[str, Any]):
    """The commands by name. Each is loaded on first access, so that a process builds only the one that it runs."""

    def __getitem__(self, name: str) -> Any:
        return _load_command(name)

    def __iter__(self) -> Iterator[str]:
        return iter(COMMANDS)

    def __len__(self) -> int:
        return len(COMMANDS)


class _CommandGroup(TyperGroup):
    """The group of lazily loaded commands."""

    def __init__(self, **attributes: Any) -> None:
        attributes["commands"] = _LazyCommands()
        super().__init__(**attributes)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, entry.summary) for name, entry in COMMANDS.items()])

    def invoke(self, ctx: Any) -> Any:
        from foldwise.cli.output import redirect_notices

        try:
            with redirect_notices():
                return super().invoke(ctx)
        except TyperException as error:
            # A usage error repeats the arguments that it rejects, which may hold passwords.
            for argument in sys.argv[1:]:
                if hasattr(error, "message") and redact_url(argument) != argument:
                    error.message = remove_url_secrets(error.message, argument)
            raise


app = typer.Typer(cls=_CommandGroup, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"foldwise {fw.__version__}")
        raise typer.Exit


@app.callback()
def handle_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """From a table to a tuned neural network, and a score you can defend."""


def main() -> None:
    """Run the command in `sys.argv`, and exit. Expected errors are printed without a traceback."""
    try:
        app(windows_expand_args=False)  # On Windows, Typer would treat names such as "a[1].csv" as patterns.
    except (InputError, OSError, MemoryError) as error:
        from foldwise.cli.output import print_error

        print_error(error)
        sys.exit(EXIT_INPUT_ERROR if isinstance(error, InputError) else EXIT_SYSTEM_ERROR)
