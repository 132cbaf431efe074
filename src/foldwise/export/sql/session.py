"""The time zone of a statement, for MySQL and MariaDB.

They show a TIMESTAMP in the connection's time zone, and no expression can tell it from a DATETIME. So the statement
runs at the UTC offset at which `predict` reads a time that has none.
"""

from collections.abc import Sequence

from foldwise.export.graph.nodes import InputNode
from foldwise.export.graph.time_zones import find_transitions
from foldwise.export.sql.dialects import Dialect
from foldwise.io import Column
from foldwise.utils.exceptions import InputError


def find_session_offset(input_nodes: Sequence[InputNode], dialect: Dialect) -> int | None:
    """Return the UTC offset in minutes at which the query must run, or None if the connection's has no effect."""
    if not dialect.hides_time_zone:
        return None
    name_by_offset = {
        _get_fixed_offset(input_node.column, dialect): input_node.name
        for input_node in input_nodes
        if input_node.kind == "date"
    }
    if len(name_by_offset) > 1:
        first_name, second_name, *_ = name_by_offset.values()
        raise InputError(
            f'The features "{first_name}" and "{second_name}" have different UTC offsets, and a {dialect.name} '
            "query has only one. Convert them to UTC and search again, or export to ONNX."
        )
    return next(iter(name_by_offset), None)


def pin_session_offset(query_text: str, offset_minutes: int | None) -> str:
    """Return the query with the setting in both syntaxes. Each database treats the other's as a comment."""
    if offset_minutes is None:
        return query_text
    hours, minutes = divmod(abs(offset_minutes), 60)
    setting = f"time_zone = '{'-' if offset_minutes < 0 else '+'}{hours:02}:{minutes:02}'"
    ctes, final_columns = query_text.rsplit("\n)\nSELECT\n", 1)
    return f"/*M! SET STATEMENT {setting} FOR */\n{ctes}\n)\nSELECT /*+ SET_VAR({setting}) */\n{final_columns}"


def _get_fixed_offset(column: Column, dialect: Dialect) -> int:
    time_zone = column.time_zone
    if not time_zone:
        return 0
    if not isinstance(time_zone, str):
        return time_zone[0] if len(time_zone) == 1 else 0  # With several offsets, every cell must state its own.
    transitions, offsets = find_transitions(time_zone)
    first_year = column.year_range[0] if column.year_range else 1970
    if len(transitions) and transitions[-1].astype("datetime64[s]").item().year >= first_year:
        raise InputError(
            f'The feature "{column.name}" is in the time zone {time_zone}, whose UTC offset varies, and {dialect.name} '
            "has no type that keeps the offset. Convert the column to UTC and search again, or export to ONNX."
        )
    return int(offsets[-1]) // 60
