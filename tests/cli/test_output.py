import json
import warnings

from foldwise.cli.output import configure_logging, logger, print_error, print_output, redirect_notices
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Message, Param

MESSAGE = Message(t"Use {Param('date_order', 'dmy')}.")
EXPECTED_TEXT = "Use --date-order dmy."


def test_print_output_spells_flags_in_text_and_json(capsys):
    payload = {"findings": [{"remedy": MESSAGE}]}
    print_output(MESSAGE, payload, as_json=False)
    assert capsys.readouterr().out == f"{EXPECTED_TEXT}\n"
    print_output(MESSAGE, payload, as_json=True)
    assert json.loads(capsys.readouterr().out) == {"findings": [{"remedy": EXPECTED_TEXT}]}


def test_print_error_spells_flags_in_message_and_notes(capsys):
    error = InputError(t"{Param('k')} is invalid.")
    error.add_note(MESSAGE)
    print_error(error)
    assert capsys.readouterr().err == f"Error: --k is invalid. {EXPECTED_TEXT}\n"


def test_print_error_explains_memory_error_without_message(capsys):
    print_error(MemoryError())
    assert capsys.readouterr().err == "Error: out of memory.\n"


def test_log_records_and_warnings_spell_flags_and_escape_control_characters(capsys):
    configure_logging(quiet=False)
    with redirect_notices():
        logger.warning(MESSAGE)
        warnings.warn(MESSAGE, stacklevel=1)
        logger.warning("Skipped %s.", "\x1b[2J")
    assert capsys.readouterr().err.splitlines() == [EXPECTED_TEXT, EXPECTED_TEXT, r"Skipped \x1b[2J."]
