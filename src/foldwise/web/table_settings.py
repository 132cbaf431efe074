"""What the user has set for each table: its read options, the roles of its columns, and its forms' last values."""

import hashlib

import msgspec

from foldwise.utils.json_codec import decode_json
from foldwise.web.commands.fields import FormValues, get_first_value, omit_values, select_values
from foldwise.web.commands.specs import READ_FIELDS, CommandSpec
from foldwise.web.workspace import STATE_DIRECTORY, Workspace

# The labels of the options that give a column its type or its role.
TYPE_LABELS = {"numeric": "Number", "categorical": "Category", "date": "Date"}
ROLE_LABELS = {
    "target": "Target",
    "id": "ID",
    "group": "Group",
    "time": "Time",
    "weight": "Weight",
    "against": "Reference scores",
    "drop": "Excluded",
}
TARGET_OPTION_NAMES = ("positive", "task")
ROLE_OPTION_NAMES = (*ROLE_LABELS, *TARGET_OPTION_NAMES)


class TableSettings(msgspec.Struct):
    """The settings of one table."""

    options: FormValues = {}  # The read options and the roles, which all of its forms share.
    drafts: dict[str, FormValues] = {}  # The other values of each form.

    @property
    def read_values(self) -> FormValues:
        """The read options."""
        return select_values(self.options, READ_FIELDS)

    def get_form_values(self, command: CommandSpec, run_name: str) -> FormValues:
        """Return the values with which a form opens."""
        draft = self.drafts.get(_get_draft_key(command, run_name), {})
        return draft | select_values(self.options, _list_shared_names(command))

    def update_form_values(self, command: CommandSpec, form_values: FormValues, applied_values: FormValues) -> None:
        """Record the values of a form. Of the roles, only those that it applies are shared with the other forms."""
        shared_names = _list_shared_names(command)
        draft_key = _get_draft_key(command, get_first_value(form_values, "run"))
        self.drafts[draft_key] = omit_values(form_values, [*shared_names, "data", "run"])
        self._update_options({name: applied_values.get(name, []) for name in shared_names})

    def set_column_type(self, column_name: str, type_option: str) -> None:
        """Give a column one of `TYPE_LABELS`, or else its inferred type."""
        options = {name: _remove_column(self.options.get(name, []), column_name) for name in TYPE_LABELS}
        if type_option in options:
            options[type_option].append(column_name)
        self._update_options(options)

    def set_column_role(self, column_name: str, role: str) -> None:
        """Give a column one of `ROLE_LABELS`, or else none. Only the role "drop" can have several columns."""
        options = {name: _remove_column(self.options.get(name, []), column_name) for name in ROLE_LABELS}
        if role in options:
            options[role] = [*options[role], column_name] if role == "drop" else [column_name]
        if options["time"] != self.options.get("time", []):  # The scheme is inferred again.
            self.drafts = {key: omit_values(draft, ["scheme", "sizes", "folds"]) for key, draft in self.drafts.items()}
        self._update_options(options)

    def _update_options(self, options: FormValues) -> None:
        if options.get("target", self.options.get("target")) != self.options.get("target"):
            self.options = omit_values(self.options, TARGET_OPTION_NAMES)
        self.options |= options


def load_settings(workspace: Workspace, table_name: str) -> TableSettings:
    """Return the saved settings of a table, or empty ones if there is no valid file."""
    try:
        path = workspace.resolve_path(f"{STATE_DIRECTORY}/{_get_filename(workspace, table_name)}")
        settings: TableSettings = decode_json(path.read_bytes(), TableSettings)
    except OSError, ValueError:
        return TableSettings()
    return settings


def save_settings(workspace: Workspace, table_name: str, settings: TableSettings) -> None:
    """Save the settings of a table."""
    workspace.write_state(_get_filename(workspace, table_name), settings)


def _get_filename(workspace: Workspace, table_name: str) -> str:
    relative_name = workspace.get_relative_name(workspace.resolve_path(table_name))
    return f"tables/{hashlib.sha256(relative_name.encode(errors='replace')).hexdigest()[:32]}.json"


def _get_draft_key(command: CommandSpec, run_name: str) -> str:
    return f"{command.name} {run_name}".strip()


def _list_shared_names(command: CommandSpec) -> list[str]:
    """Return the fields of `command` that belong to the table. With a model, the roles are the model's."""
    names = READ_FIELDS if command.uses_run else [*READ_FIELDS, *ROLE_OPTION_NAMES]
    return [name for name in names if name in command.fields]


def _remove_column(column_names: list[str], removed_name: str) -> list[str]:
    return [name for name in column_names if name != removed_name]
