"""The result of `foldwise inspect` for a table, and the form defaults that it suggests."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from foldwise.dataset.target import MAX_CLASS_COUNT, infer_pos_label
from foldwise.io.summary import format_column_role
from foldwise.utils.exceptions import InputError
from foldwise.utils.json_codec import convert_json_value
from foldwise.utils.messages import Message
from foldwise.web.commands.fields import FormValues, get_first_value, select_values
from foldwise.web.commands.specs import INSPECT_COMMAND
from foldwise.web.query_cache import QueryCache
from foldwise.web.workspace import PathTraversalError

LARGE_FILE_BYTES = 2**26
TARGET_NAMES = ("target", "outcome", "class", "label", "y")


@dataclass(frozen=True)
class TableInspection:
    """Either the JSON summary of a table, or the error from reading it."""

    summary: dict[str, Any] = field(default_factory=dict)
    error: Message = field(default_factory=Message)

    @cached_property
    def columns(self) -> dict[str, dict[str, Any]]:
        """The summary of each column, by name."""
        return {column["name"]: column for column in self.summary.get("columns", ())}

    @property
    def notes(self) -> list[Message]:
        """What was skipped or inferred while the table was read."""
        return list(convert_json_value(self.summary.get("notes", []), list[Message]))

    def format_role(self, column_name: str) -> Message:
        """Format how a search uses a column, or return an empty message for an ordinary feature."""
        column = self.columns[column_name]
        return format_column_role(column | {"reason": convert_json_value(column.get("reason", ""), Message)})

    def get_class_counts(self, column_name: str) -> dict[str, int]:
        """Return the row count of each class that a column would have as a target. It is empty if there are many."""
        column = self.columns.get(column_name, {})
        class_counts: dict[str, int] = column.get("counts") or dict(sorted(column.get("levels", {}).items()))
        return class_counts if len(class_counts) <= MAX_CLASS_COUNT else {}

    def infer_positive_class(self, column_name: str) -> str | None:
        """Return the default positive class of a target, or None if it has none or the order of its rows decides."""
        class_counts = self.get_class_counts(column_name)
        if len(class_counts) != 2:
            return None
        labels = list(class_counts)
        class_codes = np.repeat([0, 1], list(class_counts.values()))
        pos_label: str = infer_pos_label(labels, class_codes)
        return pos_label if pos_label == infer_pos_label(labels, class_codes[::-1]) else None

    def list_target_types(self, column_name: str) -> list[str]:
        """Return which of "classes" and "numbers" a search may take a target for."""
        column_type = self.columns.get(column_name, {}).get("kind")
        class_count = len(self.get_class_counts(column_name))
        if column_type == "category" or class_count == 2:
            return ["classes"]
        return ["numbers"] if column_type == "number" and not class_count else ["classes", "numbers"]

    def suggest_form_values(self) -> FormValues:
        """Return the target, if one column is named like it, and the first column that a search takes for an ID."""
        target_names = [name for name in self.columns if name.casefold() in TARGET_NAMES]
        id_names = [name for name, column in self.columns.items() if column["role"] == "id"]
        return {"target": target_names if len(target_names) == 1 else [], "id": id_names[:1]}


async def inspect_table(queries: QueryCache, form_values: FormValues, skip_large_file: bool = False) -> TableInspection:
    """Inspect a form's table. `skip_large_file` suits `predict`, which never loads a complete file."""
    table_name = get_first_value(form_values, "data")
    if not table_name:
        return TableInspection()
    try:
        if skip_large_file and queries.workspace.resolve_file(table_name).stat().st_size > LARGE_FILE_BYTES:
            return TableInspection()
        read_values = select_values(form_values, ["data", *INSPECT_COMMAND.fields])
        result = await queries.run_query(INSPECT_COMMAND, read_values, "--preview")
    except PathTraversalError:
        raise
    except InputError as error:
        return TableInspection(error=error.message)
    return TableInspection(result.payload or {}, result.error)


async def read_stored_rows(queries: QueryCache, form_values: FormValues) -> dict[str, Any] | None:
    """Return the first rows of a form's table without parsing them, or None if even that is impossible."""
    for names in (["data", "sheet", "query"], ["data"]):  # The sheet or the query may itself be the error.
        result = await queries.run_query(INSPECT_COMMAND, select_values(form_values, names), "--raw")
        if result.payload:
            return dict(result.payload["preview"])
    return None
