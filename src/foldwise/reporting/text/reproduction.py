"""The command or the call that reproduces a report, including any overridden amounts or threshold."""

import ast
from collections.abc import Mapping

import oslex

from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions
from foldwise.utils.messages import Param, get_interface

RUN_COMMANDS = ("search", "evaluate", "score", "validate")


def format_reproduction_command(oof: OutOfFoldPredictions) -> str:
    """Return the run's command. With overrides it describes another run, so its output directory is omitted."""
    command = oof.record.provenance.command
    if not oof.overrides:
        return command
    overrides = {name: int(value) if float(value).is_integer() else value for name, value in oof.overrides.items()}
    apply_overrides = _override_shell_command if get_interface(command) == "cli" else _override_python_call
    updated_command = apply_overrides(command, overrides)
    if updated_command is None:
        return f"{command}\n# This page was then made with {_format_flags(overrides)}".lstrip()
    return updated_command


def _format_flags(overrides: Mapping[str, float]) -> str:
    return " ".join(Param(name, value).to_flag() for name, value in overrides.items())


def _override_shell_command(command: str, overrides: Mapping[str, float]) -> str | None:
    """Return `command` with the overriding flags, or None if it is not the command of a run."""
    try:
        arguments = iter(oslex.split(command))
    except ValueError:
        return None
    removed_flags = {Param(name).to_flag() for name in (*overrides, "out")}
    retained_arguments = []
    for argument in arguments:
        if argument in removed_flags:
            next(arguments, None)  # Skip the flag's value.
        elif argument.partition("=")[0] not in removed_flags:
            retained_arguments.append(argument)
    if len(retained_arguments) < 2 or retained_arguments[1] not in RUN_COMMANDS:
        return None
    return f"{oslex.join(retained_arguments)} {_format_flags(overrides)}"


def _override_python_call(source: str, overrides: Mapping[str, float]) -> str | None:
    """Return the call in `source` with the overriding keywords, or None if it is not the call of a run."""
    try:
        call = ast.parse(source, mode="eval").body
    except SyntaxError, ValueError:
        return None
    if not isinstance(call, ast.Call) or getattr(call.func, "attr", None) not in RUN_COMMANDS:
        return None
    call.keywords = [keyword for keyword in call.keywords if keyword.arg not in (*overrides, "out")]
    call.keywords += [ast.keyword(name, ast.Constant(value)) for name, value in overrides.items()]
    return ast.unparse(call)
