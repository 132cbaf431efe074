import copy
import os
import pickle

import oslex
import pytest

from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Message, Param, get_interface, join_messages, render_message, to_message

SHELL_QUOTE = '"' if os.name == "nt" else "'"


@pytest.mark.parametrize(
    ("param", "expected_python", "expected_cli"),
    [
        (Param("date_order"), "`date_order`", "--date-order"),
        (Param("date_order", "dmy"), "date_order='dmy'", "--date-order dmy"),
        (Param("force", True), "force=True", "--force"),
        (Param("prune", False), "prune=False", "--no-prune"),
        (Param("k", 1), "k=1", "--k 1"),
        (Param("header", 0), "header=0", "--header 0"),
        (Param("quote", ""), "quote=''", f"--quote {SHELL_QUOTE}{SHELL_QUOTE}"),
        (Param("drop", ["a", "b c"]), "drop=['a', 'b c']", f"--drop a --drop {SHELL_QUOTE}b c{SHELL_QUOTE}"),
        (Param("sizes", (80, 20)), "sizes=(80, 20)", "--sizes 80,20"),
        (Param("given"), "`given`", "--folds"),
        (Param("refit", False), "refit=False", "refit=False"),
    ],
)
def test_render_message_spells_parameter_for_each_interface(param, expected_python, expected_cli):
    message = Message(t"Use {param}.")
    assert message == render_message(message, "python") == f"Use {expected_python}."
    assert render_message(message, "cli") == f"Use {expected_cli}."


def test_message_leaves_leading_parameter_unquoted():
    assert Message(t"{Param('k')} must exceed {Param('gap')}.") == "k must exceed `gap`."


def test_flag_value_with_shell_syntax_is_quoted():
    column_name = "$(touch x) `it's`"
    assert oslex.split(Param("id", column_name).to_flag()) == ["--id", column_name]


def test_message_applies_conversions_and_format_specs():
    assert Message(t"{'a'!r} {1234.5:,.0f} {'--k'}") == "'a' 1,234 --k"


def test_nested_messages_preserve_parameters_in_order_of_first_mention():
    inner_error = InputError(t"{Param('k')} is invalid.")
    remedy = t"Use {Param('repeats')} or {Param('k', 5)}."
    message = join_messages(" ", [t"Cause: {inner_error}", "Sorry.", remedy])
    assert message.parameters == ("k", "repeats")
    assert render_message(message, "cli") == "Cause: --k is invalid. Sorry. Use --repeats or --k 5."


def test_join_messages_returns_empty_message_for_no_input():
    assert join_messages(", ", []) == ""


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_messages_and_errors_preserve_parameters_when_copied(clone):
    message = Message(t"{Param('k')} conflicts with {Param('drop', ['a'])}.")
    error = InputError(message)
    error.add_note(message)
    cloned_error = clone(error)
    assert cloned_error.parameters == ("k", "drop")
    for cloned_message in (clone(message), cloned_error.message, to_message(cloned_error), *cloned_error.__notes__):
        assert cloned_message == message
        assert render_message(cloned_message, "cli") == "--k conflicts with --drop a."


def test_to_message_uses_str_of_other_exceptions():
    assert to_message(OSError(28, "No space left")) == "[Errno 28] No space left"


def test_get_interface_distinguishes_command_from_python_call():
    assert get_interface("foldwise search t.csv") == "cli"
    assert get_interface("foldwise.search('t.csv')") == "python"
