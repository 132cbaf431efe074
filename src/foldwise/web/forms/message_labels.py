"""Rendering of messages for the app, with each parameter spelled as the label of its form field."""

import re

from foldwise.config import to_tuple
from foldwise.utils.formatting import escape_control_characters
from foldwise.utils.messages import FLAG_NAMES, Message, Param
from foldwise.web.commands.specs import COMPARE_COMMAND, JOB_COMMANDS
from foldwise.web.forms.labels import get_choice_label, get_field_label

FORM_FIELDS = {
    name: field for command in (COMPARE_COMMAND, *JOB_COMMANDS.values()) for name, field in command.fields.items()
}
# The app derives a run's directory from its name, and shows `compact` as a choice of another field.
CONTROL_NAMES = {"out": "name", "compact": "mode"}
# Matches the start of: “Scheme” set to “Time” or “Scheme” set to “Holdout”.
REPEATED_LABEL_PATTERN = re.compile(r"((“[^“”]+” set to )“[^“”]+”) or \2")


def get_control_name(param: Param) -> str:
    """Return the name of the control that sets a parameter."""
    field_name = _get_field_name(param)
    return CONTROL_NAMES.get(field_name, field_name)


def render_with_labels(message: Message) -> str:
    """Return `message` as printable text that refers to form fields."""
    text = "".join(segment if isinstance(segment, str) else _render_param(segment) for segment in message.segments)
    text = REPEATED_LABEL_PATTERN.sub(r"\1 or ", text)
    # The name of an undecodable file contains lone surrogates, which UTF-8 cannot encode.
    return escape_control_characters(text).encode(errors="backslashreplace").decode()


def render_field_error(message: Message, control_name: str) -> str:
    """Return `message` as it is shown beneath a control. If that control is its subject, the subject is omitted."""
    subject, *predicate = message.segments
    if isinstance(subject, Param) and subject.value is ... and get_control_name(subject) == control_name:
        text = render_with_labels(Message(*predicate))
        if text.startswith((" must ", " is ")):
            text = text.removeprefix(" is").lstrip()
            return text[0].upper() + text[1:]
    return render_with_labels(message)


def _get_field_name(param: Param) -> str:
    """Return the name of a parameter's field. Fields are named as their flags are."""
    name = FLAG_NAMES.get(param.name, param.name)
    return f"no_{name}" if param.value is False and f"no_{name}" in FORM_FIELDS else name


def _render_param(param: Param) -> str:
    name = _get_field_name(param)
    if name not in FORM_FIELDS:
        # Unless another control stands for it, the user must type the command.
        return f"“{get_field_label(CONTROL_NAMES[name])}”" if name in CONTROL_NAMES else param.to_flag()
    label = f"“{get_field_label(name)}”"
    if param.value is False and FORM_FIELDS[name].is_negatable:
        return f"{label} set to “No”"
    if param.value is ... or isinstance(param.value, bool):
        return label
    items = [f"{key}={value}" for key, value in param.value.items()] if isinstance(param.value, dict) else param.value
    return f"{label} set to “{', '.join(get_choice_label(name, str(item)) for item in to_tuple(items))}”"
