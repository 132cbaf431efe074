"""Exception types, and suggestions for misspelled names."""

from collections.abc import Iterable
from difflib import get_close_matches

from foldwise.utils.messages import Message, MessageLike
from foldwise.utils.urls import redact_urls_in_text


class InputError(ValueError):
    """The data or the options cannot be used. The message names the cause, its location and the remedy.

    Parameters
    ----------
    message : str or Template
        The message. A template string may hold `Param` references, which each front end spells in its own syntax.

    Attributes
    ----------
    message : str
        The message, with parameters spelled as in Python.
    parameters : tuple of str
        The names of the parameters that the message refers to.

    Examples
    --------
    >>> import foldwise as fw
    >>> try:
    ...     fw.Folds(1)
    ... except fw.InputError as error:
    ...     print(error.parameters)
    ('k',)
    """

    def __init__(self, message: MessageLike) -> None:
        # Any rejected value may be a database URL, which the message then repeats.
        segments = Message(message).segments
        self.message = Message(*(redact_urls_in_text(item) if isinstance(item, str) else item for item in segments))
        self.parameters = self.message.parameters
        super().__init__(self.message)


class UnsupportedFileError(InputError):
    """A file is intact, but this installation cannot open it."""


class StaleCheckpointError(InputError):
    """The saved jobs of an unfinished run are for other data, options or software."""


class SerializationError(Exception):
    """A model contains an object, such as a lambda, that only pickle could serialize."""


def format_suggestion(unknown_name: str, valid_names: Iterable[str], max_items: int = 12) -> str:
    """Return a sentence that suggests the closest of `valid_names`, or lists them if none is close."""
    names = list(valid_names)
    names_by_casefold = {name.casefold(): name for name in names}
    casefolded_name = unknown_name.casefold()
    # A nested parameter, such as trainer__epochs for epochs, is a better match than a similar spelling.
    matches = [name for name in names_by_casefold if name.endswith(f"__{casefolded_name}")]
    matches = matches or get_close_matches(casefolded_name, names_by_casefold, n=1)
    if matches:
        return f'Did you mean "{names_by_casefold[matches[0]]}"?'
    choices = ", ".join(f'"{name}"' for name in names[:max_items])
    if len(names) > max_items:
        choices += f" and {len(names) - max_items:,} more"
    return f"Choose from {choices}."
