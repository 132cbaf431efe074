"""Plain-text help for a command. Typer's default renderer imports rich, which takes longer than all other start-up."""

from collections import defaultdict
from typing import Any

from typer.core import TyperCommand


class SectionedHelpCommand(TyperCommand):
    """A command whose help lists each option under the heading of its panel."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Write a section for the arguments, one for each panel, and one for the options without a panel."""
        records_by_heading = defaultdict(list)
        for parameter in self.get_params(ctx):
            default_heading = "Arguments" if parameter.param_type_name == "argument" else "Options"
            heading = getattr(parameter, "rich_help_panel", None) or default_heading
            if record := parameter.get_help_record(ctx):
                records_by_heading[heading].append(record)
        for heading, records in records_by_heading.items():
            with formatter.section(heading):
                formatter.write_dl(records)
