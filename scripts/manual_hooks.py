"""The parts of the manual that are generated from the code. zensical.toml loads this module."""

import inspect
import logging
from annotationlib import Format
from typing import Any

import griffe
from typer.main import get_command

import foldwise
from foldwise.cli.main import COMMANDS, app

HELP_WIDTH = 80


class RaisingHandler(logging.Handler):
    """Turn log records into errors. Zensical's strict mode ignores the warnings about docstrings."""

    def emit(self, record: logging.LogRecord) -> None:
        """Raise a RuntimeError with the message of `record`."""
        raise RuntimeError(record.getMessage())


logging.getLogger("mkdocs.plugins.griffe").addHandler(RaisingHandler(logging.WARNING))


class RuntimeSignatures(griffe.Extension):
    """Document the public API as `help` shows it, which static analysis cannot.

    `accept_arguments` builds signatures and docstrings at import time, and some defaults are named constants.
    """

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        """Update each exported function, and each method of an exported class."""
        for name in foldwise.__all__:
            exported = pkg[name]
            for member in exported.all_members.values() if exported.is_class else [exported]:
                if member.is_function:
                    copy_runtime_signature(member.final_target if member.is_alias else member)


def copy_runtime_signature(function: griffe.Function) -> None:
    """Replace the parameters and the docstring of `function` with those of the imported object."""
    runtime_function = griffe.dynamic_import(function.path)
    if function.docstring:
        function.docstring.value = inspect.getdoc(runtime_function)
    static_parameters = function.parameters
    function.parameters = griffe.Parameters()
    for name, parameter in inspect.signature(runtime_function, annotation_format=Format.FORWARDREF).parameters.items():
        annotation = static_parameters[name].annotation if name in static_parameters else None
        kind = griffe.ParameterKind(parameter.kind.description)
        default = None if parameter.default is parameter.empty else repr(parameter.default)
        function.parameters.add(griffe.Parameter(name, annotation=annotation, kind=kind, default=default))


def format_command_reference() -> str:
    """Return a Markdown section for each command, with its summary and the output of its `--help`."""
    sections = []
    for name, command in get_command(app).commands.items():
        context = command.context_class(command, info_name=f"foldwise {name}", terminal_width=HELP_WIDTH)
        sections.append(f"## foldwise {name}\n\n{COMMANDS[name].summary}\n\n```text\n{command.get_help(context)}\n```")
    return "\n\n".join(sections)


def define_env(env: Any) -> None:
    """Register the macros that pages can call. Zensical calls this function by name."""
    env.macro(format_command_reference)
