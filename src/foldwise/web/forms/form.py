"""The state of a form: its values, the fields that apply, and its errors."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import oslex

from foldwise.io.column_names import match_names
from foldwise.io.database.location import is_database
from foldwise.io.readers.dispatch import WORKBOOK_EXTENSIONS, detect_extension, is_text_format
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Message, Param
from foldwise.web.commands.fields import FormField, FormValues, get_first_value, select_values
from foldwise.web.commands.specs import READ_FIELDS, CommandSpec
from foldwise.web.forms import conditions
from foldwise.web.forms.labels import CHOICE_LABELS
from foldwise.web.forms.message_labels import get_control_name
from foldwise.web.runs import RunSummary
from foldwise.web.table_inspection import TableInspection
from foldwise.web.workspace import PathTraversalError, Workspace

type FormErrors = dict[str, Message]  # By control name. An error that no control causes is under GENERAL_ERROR.

GENERAL_ERROR = ""
TARGET_TYPE_BY_TASK = {"classification": "classes", "regression": "numbers"}


@dataclass(frozen=True)
class Form:
    """A command's form, with what is known of its table and its run."""

    command: CommandSpec
    submitted_values: FormValues
    workspace: Workspace
    inspection: TableInspection = field(default_factory=TableInspection)
    run: RunSummary | None = None
    errors: FormErrors = field(default_factory=dict)

    @cached_property
    def values(self) -> FormValues:
        """The value of every control, hidden ones included."""
        form_values = conditions.add_implied_values(self.submitted_values, self.command.fields)
        return {"format": list(self.command.output_formats)[:1]} | form_values

    @cached_property
    def applied_values(self) -> FormValues:
        """The values that the command receives."""
        names = [name for name in self.values if self.values[name] and self.is_applicable(name)]
        return conditions.remove_implied_values(select_values(self.values, names))

    @cached_property
    def target_types(self) -> list[str]:
        """Which of "classes" and "numbers" the target may hold."""
        if self.run is not None:
            return ["classes" if self.run.metadata["classes"] else "numbers"]
        task = get_first_value(self.values, "task")
        if task in TARGET_TYPE_BY_TASK:
            return [TARGET_TYPE_BY_TASK[task]]
        return self.inspection.list_target_types(get_first_value(self.values, "target"))

    @cached_property
    def missing_features(self) -> list[str]:
        """The features of the run's model that the table lacks."""
        if self.run is None or "rename" not in self.command.fields or not self.inspection.columns:
            return []
        if get_first_value(self.values, "header") == "0":  # Its columns are matched by position.
            return []
        feature_names = self.run.metadata["inputs"]
        matches = match_names(feature_names, self.inspection.columns)
        return [name for name in feature_names if name not in matches]

    @property
    def control_names(self) -> list[str]:
        """The fields of the command, and the controls that choose its table, its output and its search space."""
        names = [name for name in self.command.fields if name != "compact"]
        if "compact" in self.command.fields:
            names.append("mode")
        if self.command.positional_arguments == ("run", "data"):
            names.append("data")
        if self.command.output_formats:
            names.append("format")
        elif self.command.get_output_names(self.values):
            names.append("name")
        return names

    def is_applicable(self, name: str) -> bool:
        """Return whether a field applies, given the other values."""
        return conditions.is_satisfied(conditions.CONDITIONS.get(name, {}), self._selectors)

    def is_required(self, name: str) -> bool:
        """Return whether a control must have a value."""
        if name in conditions.REQUIRED_CONDITIONS:
            return conditions.is_satisfied(conditions.REQUIRED_CONDITIONS[name], self._selectors)
        return self.command.fields[name].is_required if name in self.command.fields else name == "data"

    def find_missing_values(self) -> FormErrors:
        """Return an error for each required control that is empty."""
        errors = {
            name: Message(t"{Param(name)} is required.")
            for name in self.control_names
            if self.is_required(name) and name not in self.values
        }
        matched_names = {renaming.rpartition("=")[2] for renaming in self.values.get("rename", ())}
        for index, feature_name in enumerate(self.missing_features):
            if feature_name not in matched_names:
                errors[f"rename-{index}"] = Message(f'Choose the column that holds "{feature_name}".')
        return errors

    def find_invalid_values(self) -> FormErrors:
        """Return the errors that can be found without running the command."""
        errors = {}
        for name, form_field in self.command.fields.items():
            try:
                self._validate_field(form_field)
            except PathTraversalError:
                raise
            except InputError as error:
                errors[name] = error.message
        return errors

    def locate_error(self, message: Message) -> FormErrors:
        """Return a command's error under the first control that it names. Any others are only part of the remedy."""
        names = [get_control_name(segment) for segment in message.segments if isinstance(segment, Param)]
        visible_names = [name for name in names if name in self.control_names and self.is_applicable(name)]
        name = next(iter(visible_names), GENERAL_ERROR)
        if name == "rename" and self.missing_features:
            name = "rename-0"
        return {name: message} if message else {}

    def with_errors(self, errors: FormErrors) -> Self:
        """Return a copy that shows `errors`."""
        return replace(self, errors=errors)

    def is_shown(self, name: str) -> bool:
        """Return whether the page has a control. The table's own page has its read options, and others only errors."""
        if name == "rename":
            return bool(self.missing_features) or name in self.errors or name in self.values
        if name not in READ_FIELDS or name in self.errors:
            return True
        if self.command.name != "inspect":
            return False
        if READ_FIELDS[name].option.panel == "Columns":
            return not self.inspection.columns  # Otherwise the types are set in the list of columns.
        source_types = conditions.SOURCE_TYPES_BY_FIELD.get(name)
        return name in self.values or source_types is None or self._source_type in source_types

    def format_command_line(self, output_paths: dict[str, str]) -> str:
        """Return the equivalent command, quoted for this system's shell."""
        return oslex.join(["foldwise", *self.command.build_argv(self.applied_values, output_paths, self.workspace)])

    @cached_property
    def _selectors(self) -> FormValues:
        return self.values | {"target_type": self.target_types}

    @cached_property
    def _source_type(self) -> str:
        path = self.workspace.resolve_file(get_first_value(self.values, "data"))
        if is_database(path):
            return "database"
        try:
            extension = detect_extension(path)
        except InputError, OSError:
            return "other"
        if is_text_format(extension):
            return "text"
        return "workbook" if extension in WORKBOOK_EXTENSIONS else "other"

    def _validate_field(self, form_field: FormField) -> None:
        values = self.applied_values.get(form_field.name, [])
        list(form_field.iter_cli_arguments(values, self.workspace))
        if form_field.metavars != ["COL"] or not self.inspection.columns:
            return
        for value in values:
            if value not in self.inspection.columns and value not in CHOICE_LABELS.get(form_field.name, ()):
                raise InputError(f'The table has no column "{value}".')
