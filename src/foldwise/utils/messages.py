"""Messages that refer to parameters, which each front end spells in its own syntax.

The core never writes a command-line flag. It interpolates a `Param` into a template string:

    raise InputError(t"{Param('k')} must be an integer >= 2, got {k}.")

Python callers read "k must be ...", and the command line prints "--k must be ...".
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from string.templatelib import Template, convert
from types import EllipsisType
from typing import Literal, Self

import oslex

type Interface = Literal["python", "cli"]
type ParamValue = str | float | bool | list[str] | tuple[float, ...] | dict[str, str]
type MessageLike = str | Template

# A parameter's flag is its name with dashes, with these exceptions.
FLAG_NAMES = {"given": "folds", "path": "out"}
# These have no flag, so the command line also spells them as Python does.
PYTHON_ONLY_PARAMETERS = frozenset({"client", "command", "hit", "params", "progress", "refit", "rows", "runs", "space"})


@dataclass(frozen=True)
class Param:
    """A reference to a parameter by its Python name, optionally with a value to pass to it."""

    name: str
    value: ParamValue | EllipsisType = ...

    def to_python(self) -> str:
        """Return the reference as a keyword argument, such as `date_order='dmy'`."""
        return f"`{self.name}`" if self.value is ... else f"{self.name}={self.value!r}"

    def to_flag(self) -> str:
        """Return the reference as a flag, such as `--date-order dmy`, quoted so that it is safe to paste in a shell.

        A list repeats the flag for each item, a dict for each KEY=VALUE, and a tuple is joined with commas.
        """
        if self.name in PYTHON_ONLY_PARAMETERS:
            return self.to_python()
        flag_name = FLAG_NAMES.get(self.name, self.name).replace("_", "-")
        match self.value:
            case EllipsisType() | True:
                return f"--{flag_name}"
            case False:
                return f"--no-{flag_name}"
            case list(items):
                return " ".join(Param(self.name, item).to_flag() for item in items)
            case dict(mapping):
                return Param(self.name, [f"{key}={value}" for key, value in mapping.items()]).to_flag()
            case tuple(items):
                return f"--{flag_name} {oslex.quote(','.join(map(str, items)))}"
            case value:
                return f"--{flag_name} {oslex.quote(str(value))}"


class Message(str):
    """A string in Python's spelling that retains its `Param` references for other front ends.

    Interpolating it into another template string preserves the references. An f-string or `+` discards them.
    """

    segments: tuple[str | Param, ...]

    def __new__(cls, *sources: MessageLike | Param) -> Self:
        segments = tuple(segment for source in sources for segment in _iter_segments(source))
        message = super().__new__(cls, _render_segments(segments, "python"))
        message.segments = segments
        return message

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the referenced parameters, in order of first mention."""
        return tuple(dict.fromkeys(segment.name for segment in self.segments if isinstance(segment, Param)))


def join_messages(separator: str, messages: Iterable[MessageLike | Param]) -> Message:
    """Join messages as `str.join` does, preserving their parameter references."""
    sources = [source for message in messages for source in (separator, message)]
    return Message(*sources[1:])


def to_message(value: object) -> Message:
    """Return the text of any object as a Message, preserving the references of a message or of an exception's."""
    if isinstance(value, BaseException) and len(value.args) == 1 and isinstance(value.args[0], Message):
        return value.args[0]
    return Message(value if isinstance(value, str | Template | Param) else str(value))


def render_message(message: MessageLike, interface: Interface) -> str:
    """Return `message` as a plain string, with its parameters spelled for `interface`."""
    return _render_segments(_iter_segments(message), interface)


def get_interface(command: str) -> Interface:
    """Return the interface in which a run's recorded `command` is written."""
    return "cli" if command.startswith("foldwise ") else "python"


def _iter_segments(source: MessageLike | Param) -> Iterator[str | Param]:
    if isinstance(source, Message):
        yield from source.segments
    elif isinstance(source, Template):
        for item in source:
            if isinstance(item, str):
                yield item
            elif isinstance(item.value, Param | Message | Template):
                yield from _iter_segments(item.value)
            elif isinstance(item.value, BaseException) and item.conversion is None:
                yield from to_message(item.value).segments
            else:
                yield format(convert(item.value, item.conversion), item.format_spec)
    else:
        yield source


def _render_segments(segments: Iterable[str | Param], interface: Interface) -> str:
    text = ""
    for segment in segments:
        if isinstance(segment, str):
            text += segment
        elif interface == "cli":
            text += segment.to_flag()
        elif not text and segment.value is ...:
            text += segment.name  # The subject of a message needs no quoting, as in scikit-learn's errors.
        else:
            text += segment.to_python()
    return text
