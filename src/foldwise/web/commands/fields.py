"""Conversion of declared options to form fields, and of submitted values to command-line arguments."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args, get_origin, override

from foldwise.config import Option
from foldwise.config.option_spec import get_choices, get_option
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param
from foldwise.utils.param_validation import make_real_constraint
from foldwise.utils.urls import is_url
from foldwise.web.workspace import Workspace

type FormValues = dict[str, list[str]]  # By field name. A field that was submitted empty has an empty list.

MULTILINE_SUFFIX = ":lines"  # Ends the name of a text area that takes one value per line.
# The app chooses the output paths itself, connects to no other machine, and loads no untrusted types. A configuration
# file could set any of these.
EXCLUDED_OPTION_NAMES = {"out", "out_table", "trust", "config"}
EXCLUDED_METAVARS = {"DIR", "ADDRESS", "TYPES"}
PATH_FIELD_NAMES = {"data", "run", "folds", "extend", "catalog"}
PERCENT_CONSTRAINT = make_real_constraint("a percentage from 1 to 99, such as 90", lambda percent: 1 <= percent <= 99)


@dataclass(frozen=True)
class FormField:
    """An option that a form offers."""

    name: str
    option: Option
    choices: tuple[str, ...] = ()
    is_required: bool = False
    is_negatable: bool = False  # For a boolean: it has a negated flag, and is automatic if neither is specified.

    @property
    def metavars(self) -> list[str]:
        """The alternatives in the option's metavar, such as FILE and COL."""
        return (self.option.metavar or "").split("|")

    @property
    def is_repeatable(self) -> bool:
        """Whether the option takes several values."""
        return get_origin(self.option.cli_type) is list

    @property
    def value_type(self) -> Any:
        """The type of a single value."""
        return get_args(self.option.cli_type)[0] if self.is_repeatable else self.option.cli_type

    def iter_cli_arguments(self, values: Sequence[str], workspace: Workspace) -> Iterator[str]:
        """Yield the flag and the validated value for each of `values`."""
        for value in dict.fromkeys(values):
            if self.value_type is bool:
                is_negated = self.is_negatable and value == "no"
                yield Param(self.name, not is_negated).to_flag()
            else:
                yield from format_flag(self.name, self._validate_value(value, workspace))

    def _validate_value(self, value: str, workspace: Workspace) -> str:
        if "FILE" in self.metavars:
            is_column = "COL" in self.metavars and not os.path.isfile(workspace.resolve_path(value))
            return value if is_column else workspace.to_cli_argument(workspace.resolve_file(value))
        if self.value_type in (int, float):
            try:
                self.value_type(value)
            except ValueError:
                expected = "an integer" if self.value_type is int else "a number"
                expected += ", one on each line" if self.is_repeatable else ""
                raise InputError(t'{Param(self.name)} must be {expected}, got "{value}".') from None
        # An empty control means the default, so the empty string is entered as two quotes.
        return "" if self.metavars == ["CHAR"] and value == '""' else value


class PercentField(FormField):
    """A fraction that the user enters as a percentage."""

    @override
    def _validate_value(self, value: str, workspace: Workspace) -> str:
        percent = float(super()._validate_value(value.rstrip("% "), workspace))
        return f"{PERCENT_CONSTRAINT.validate(Param(self.name), percent) / 100:g}"


class JoinedField(FormField):
    """A comma-separated option whose items have a control each."""

    @override
    def iter_cli_arguments(self, values: Sequence[str], workspace: Workspace) -> Iterator[str]:
        """Yield the flag once, with all of `values`."""
        return super().iter_cli_arguments([",".join(values)] if values else [], workspace)


FIELD_TYPES: dict[str, type[FormField]] = {"interval": PercentField, "sizes": JoinedField}


def format_flag(option_name: str, argument: str) -> list[str]:
    """Return the command-line arguments that give an option one value."""
    flag = Param(option_name).to_flag()
    return [f"{flag}={argument}"] if argument.startswith("-") else [flag, argument]  # It must not look like a flag.


def build_form_fields(*option_groups: Any, names: Iterable[str] | None = None) -> dict[str, FormField]:
    """Return a field for each option that has a flag and is allowed in the app, or for `names` only."""
    form_fields = {}
    for group in option_groups:
        for field in dataclasses.fields(group):
            option = get_option(field.type)
            if option is None or option.panel is None:
                continue
            if field.name in EXCLUDED_OPTION_NAMES or option.metavar in EXCLUDED_METAVARS:
                continue
            form_fields[field.name] = FIELD_TYPES.get(field.name, FormField)(
                name=field.name,
                option=option,
                choices=get_choices(field.type),
                is_required=field.default is dataclasses.MISSING,
                is_negatable=field.default is None,
            )
    return form_fields if names is None else {name: form_fields[name] for name in names}


def parse_form_values(pairs: Iterable[tuple[str, str]]) -> FormValues:
    """Group submitted (name, text) pairs by field name, dropping empty values."""
    form_values: FormValues = {}
    for control_name, text in pairs:
        if "\0" in text:
            raise InputError(f"The value of {control_name} contains a null character. Remove it.")
        field_name = control_name.removesuffix(MULTILINE_SUFFIX)
        values = [text] if field_name == control_name else [line.strip() for line in text.splitlines()]
        if field_name in PATH_FIELD_NAMES and any(map(is_url, values)):
            # The value is rejected here, so that no page or command line repeats its password.
            raise InputError("The app opens only files in its directory. For a URL, use the command line.")
        form_values.setdefault(field_name, []).extend(filter(None, values))
    return form_values


def get_first_value(form_values: FormValues, name: str) -> str:
    """Return the first submitted value of a field, or an empty string."""
    return next(iter(form_values.get(name, ())), "")


def select_values(form_values: FormValues, names: Iterable[str]) -> FormValues:
    """Return the values of those of `names` that `form_values` has."""
    return {name: form_values[name] for name in names if name in form_values}


def omit_values(form_values: FormValues, names: Iterable[str]) -> FormValues:
    """Return the values of all fields but `names`."""
    omitted_names = set(names)
    return {name: values for name, values in form_values.items() if name not in omitted_names}
