"""The `compare` command."""

from typing import Annotated, Any

import typer

import foldwise as fw
from foldwise.cli.options import JsonOption, add_options
from foldwise.cli.output import print_output
from foldwise.cli.run_commands import TrustOption
from foldwise.config.arguments import CompareOptions

RunsArgument = Annotated[list[str], typer.Argument(help="Two or more run directories or, with --data, model files.")]


@add_options(CompareOptions)
def compare_runs(runs: RunsArgument, trust: TrustOption = "", json: JsonOption = False, **options: Any) -> None:
    """Compare runs by their paired differences, on their own rows or on new ones."""
    comparison = fw.compare(*runs, trust=trust.split(","), **options)
    print_output(str(comparison), comparison.to_dict(), json)
