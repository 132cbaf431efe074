"""Conversion of declared options to command-line flags."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import MISSING, fields
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import oslex
import typer

from foldwise.config import FoldOptions, Option
from foldwise.config.option_spec import get_option
from foldwise.utils.exceptions import InputError
from foldwise.utils.formatting import format_names
from foldwise.utils.messages import Param, render_message
from foldwise.utils.urls import redact_url

DataArgument = Annotated[
    str,
    typer.Argument(
        help="The table: a CSV, Parquet, Excel, SPSS, Stata, SAS, SQLite or DuckDB file, or a database URL."
    ),
]
ConfigurableDataArgument = Annotated[str | None, *get_args(DataArgument)[1:]]  # A configuration file may specify it.
RunArgument = Annotated[Path, typer.Argument(help="The run directory that a search wrote.")]
JsonOption = Annotated[bool, Option("Print the result as one JSON object.", "Running", cli_type=bool)]
QuietOption = Annotated[bool, Option("Suppress progress and notices.", "Running", cli_type=bool)]
ForceOption = Annotated[bool, Option("Overwrite a file that has different content.", "Running", cli_type=bool)]
NoStratifyOption = Annotated[bool, Option("Disable stratification: balance only fold sizes.", "Folds", cli_type=bool)]
HELP_PANELS = ["Columns", "Search", "Folds", "Prediction", "Report", "Running", "Reading"]

type CommandFunction = Callable[..., None]


def add_options(*option_groups: Any) -> Callable[[CommandFunction], CommandFunction]:
    """Return a decorator that gives a command a flag for each option in its signature and in `option_groups`.

    The command receives only the options that were specified. Those of the groups arrive in its `**options`.
    """

    def decorate(command: CommandFunction) -> CommandFunction:
        command_parameters = [
            parameter
            for parameter in inspect.signature(command).parameters.values()
            if parameter.kind != parameter.VAR_KEYWORD
        ]
        options, defaults = _collect_options(option_groups, command_parameters)
        arguments = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for parameter in command_parameters
            if parameter.name not in options
        ]
        ordered_names = sorted(options, key=lambda name: HELP_PANELS.index(str(options[name].panel)))
        flags = [_build_flag_parameter(name, options[name], defaults[name]) for name in ordered_names]

        @wraps(command)
        def run_command(**cli_values: Any) -> None:
            specified_values = {name: value for name, value in cli_values.items() if value is not None}
            for name in options.keys() & specified_values.keys():
                specified_values[name] = _parse_flag_values(name, options[name], specified_values[name])
            command(**specified_values)

        # Typer builds the command from these two attributes.
        run_command.__dict__["__signature__"] = inspect.Signature([*arguments, *flags])
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in (*arguments, *flags)}
        return run_command

    return decorate


def _collect_options(
    option_groups: tuple[Any, ...], command_parameters: list[inspect.Parameter]
) -> tuple[dict[str, Option], dict[str, Any]]:
    """Return the options that have a flag, and their defaults, by name. A required option's default is MISSING."""
    annotations = {}
    defaults = {}
    for group in option_groups:
        for field in fields(group):
            annotations[field.name] = field.type
            defaults[field.name] = field.default
    for parameter in command_parameters:
        annotations[parameter.name] = parameter.annotation
        defaults[parameter.name] = MISSING if parameter.default is parameter.empty else parameter.default

    options = {}
    for name, annotation in annotations.items():
        option = get_option(annotation)
        if option is not None and option.panel is not None:
            options[name] = option
    if "config" in options:  # A required option may be in the file, so it is checked after the file is read.
        defaults = {name: None if default is MISSING else default for name, default in defaults.items()}
    return options, defaults


def _build_flag_parameter(name: str, option: Option, default: Any) -> inspect.Parameter:
    """Return the Typer parameter for an option. Its value is None unless the flag is specified."""
    flag = Param(name).to_flag()
    if option.cli_type is bool and default is None:
        flag += f"/{Param(name, False).to_flag()}"
    help_text = render_message(option.help, "cli")
    if get_origin(option.cli_type) is list:
        help_text += " Repeatable."
    typer_option = typer.Option(
        flag, metavar=option.metavar, help=help_text, rich_help_panel=option.panel, show_default=False
    )
    # Typer keeps only the last value of a repeated flag, so a single-valued one is collected as a list and checked.
    value_type = list[option.cli_type] if _is_single_valued(option) else option.cli_type  # type: ignore[name-defined]
    annotation: Any = Annotated[value_type | None, typer_option]
    flag_default = inspect.Parameter.empty if default is MISSING else None
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=flag_default, annotation=annotation)


def _is_single_valued(option: Option) -> bool:
    return option.cli_type is not bool and get_origin(option.cli_type) is not list


def _parse_flag_values(name: str, option: Option, cli_value: Any) -> Any:
    """Convert what Typer collected for a flag to the option's Python value."""
    if _is_single_valued(option):
        distinct_values = list(dict.fromkeys(cli_value))
        if len(distinct_values) > 1:
            raise InputError(
                t"{Param(name)} takes one value, got {format_names(map(str, distinct_values))}. Specify it once."
            )
        cli_value = distinct_values[0]
    return cli_value if option.cli_parser is None else option.cli_parser(cli_value)


def apply_no_stratify(options: dict[str, Any], no_stratify: bool) -> None:
    """Set the option `stratify` to False if its negated flag was specified."""
    if not no_stratify:
        return
    if options.get("stratify"):
        raise InputError(t"{Param('stratify')} and {Param('stratify', False)} contradict each other. Omit one of them.")
    options["stratify"] = False


def pop_fold_options(options: dict[str, Any], no_stratify: bool) -> Any:
    """Remove the splitting options from `options`, and return them as a `Folds`, or None if there are none."""
    from foldwise.splitting import Folds

    apply_no_stratify(options, no_stratify)
    fold_options = {field.name: options.pop(field.name) for field in fields(FoldOptions) if field.name in options}
    if not fold_options and "folds" not in options:
        return None
    fold_count = fold_options.pop("k", None)
    splitter = Folds(fold_count, given=options.pop("folds", None), **fold_options)
    if splitter.k is not None:
        splitter.check_option_applies("k")
    return splitter


def format_command_line() -> str:
    """Return the current invocation, quoted for a shell, without the passwords of URLs."""
    return oslex.join(["foldwise", *map(redact_url, sys.argv[1:])])
