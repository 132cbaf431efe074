"""The options that override what is inferred when a table is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Annotated, Any, Literal

from foldwise.config.option_spec import Option, check_choice, to_tuple
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param

MAX_LINE_NUMBER = 10**12
SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|", "space": " "}

_column_type_option = partial(Option, panel="Columns", metavar="COL", cli_type=list[str])
_read_option = partial(Option, panel="Reading")

DecimalOption = Annotated[Literal[".", ","] | None, _read_option('The decimal separator: "." or ",".', metavar="CHAR")]
DateOrderOption = Annotated[
    Literal["dmy", "mdy", "ymd"] | None, _read_option("How to parse 03/04/2024: dmy, mdy or ymd.", metavar="ORDER")
]


def _parse_renamings(cli_values: list[str]) -> dict[str, str]:
    """Parse strings of the form OLD=NEW to the new name of each column."""
    new_names: dict[str, str] = {}
    for cli_value in cli_values:
        old_name, _, new_name = cli_value.rpartition("=")
        if not old_name or not new_name:
            raise _make_option_error("rename", cli_value, "a column's name and its new name, as in Age_years=Age")
        if new_names.setdefault(old_name, new_name) != new_name:
            raise InputError(t'{Param("rename")} gives "{old_name}" two names. Keep one of them.')
    return new_names


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a table. Whatever is left at its default is inferred. Line numbers start at 1."""

    categorical: Annotated[Sequence[str], _column_type_option("Parse this column as categorical.")] = ()
    numeric: Annotated[Sequence[str], _column_type_option("Parse this column as numeric; text becomes missing.")] = ()
    date: Annotated[Sequence[str], _column_type_option("Parse this column as dates, or serials such as 45292.")] = ()
    missing: Annotated[
        Any,
        _read_option(
            "A missing-value code: -200, or COL=0 for one column.",
            metavar="CODE",
            cli_type=list[str],
            python_type="str or float or sequence of these",
        ),
    ] = ()
    rename: Annotated[
        Mapping[str, str] | None,
        _read_option(
            "Read a column under another name, which all other options then use.",
            metavar="OLD=NEW",
            cli_type=list[str],
            cli_parser=_parse_renamings,
            python_help="In Python, a dict of new names by old name.",
        ),
    ] = None
    query: Annotated[
        str | None, _read_option("If the data is a database: the name of a table, or a SELECT.", metavar="SQL")
    ] = None
    sheet: Annotated[str | int | None, _read_option("The worksheet, by name or number from 1.", metavar="NAME")] = None
    catalog: Annotated[str | None, _read_option("The .sas7bcat file with the value labels.", metavar="FILE")] = None
    separator: Annotated[str | None, _read_option("The delimiter: a character, tab or space.", metavar="CHAR")] = None
    quote: Annotated[str, _read_option('The quote character, or "" for none.', metavar="CHAR")] = '"'
    decimal: DecimalOption = None
    encoding: Annotated[str | None, _read_option("The text encoding, such as cp1250.", metavar="NAME")] = None
    date_order: DateOrderOption = None
    header: Annotated[
        int | None, _read_option("The line number of the header, or 0 for none.", metavar="LINE", cli_type=int)
    ] = None
    skip_line: Annotated[
        Any, _read_option("Skip this line.", metavar="LINE", cli_type=list[int], python_type="int or sequence of int")
    ] = ()
    last_line: Annotated[int | None, _read_option("The last line of the table.", metavar="LINE", cli_type=int)] = None
    keep_case: Annotated[bool, _read_option("Treat category labels as case-sensitive.", cli_type=bool)] = False

    def __post_init__(self) -> None:
        self._normalize_values()
        self._validate_values()

    @property
    def columns_by_kind(self) -> dict[Literal["number", "category", "date", "text"], Sequence[str]]:
        """The names of the columns whose type the user specified."""
        return {"category": self.categorical, "number": self.numeric, "date": self.date}

    def _normalize_values(self) -> None:
        for name in ("categorical", "numeric", "date", "missing"):
            object.__setattr__(self, name, tuple(map(str, to_tuple(getattr(self, name)))))
        object.__setattr__(self, "skip_line", to_tuple(self.skip_line))
        if self.separator in SEPARATOR_NAMES:
            object.__setattr__(self, "separator", SEPARATOR_NAMES[self.separator])

    def _validate_values(self) -> None:
        if self.separator is not None and (not _is_valid_delimiter(self.separator) or self.separator == self.quote):
            raise _make_option_error("separator", self.separator, 'one character such as ";", or "tab" or "space"')
        if self.quote != "" and not _is_valid_delimiter(self.quote):
            raise _make_option_error("quote", self.quote, 'one character, or "" if no cell is quoted')
        if self.query is not None and not isinstance(self.query, str):
            raise _make_option_error("query", self.query, "the name of a table or a SELECT, as a string")
        if self.rename is not None and not _is_string_mapping(self.rename):
            raise _make_option_error("rename", self.rename, "a dict of new column names by old name")
        check_choice("decimal", self.decimal, DecimalOption)
        check_choice("date_order", self.date_order, DateOrderOption)
        _check_line_number("header", self.header, min_value=0)
        _check_line_number("last_line", self.last_line, min_value=1)
        for line_number in self.skip_line:
            _check_line_number("skip_line", line_number, min_value=1)


def _is_string_mapping(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(name, str) and name for name in (*value, *value.values()))


def _is_valid_delimiter(value: object) -> bool:
    return isinstance(value, str) and len(value) == 1 and value.isascii() and value not in "\r\n\0"


def _check_line_number(name: str, line_number: object, min_value: int) -> None:
    if line_number is None:
        return
    if not (isinstance(line_number, Integral) and min_value <= int(line_number) <= MAX_LINE_NUMBER):
        raise _make_option_error(name, line_number, "the number of a line, counting from 1")


def _make_option_error(name: str, value: object, expected: str) -> InputError:
    return InputError(t"{Param(name)} must be {expected}, got {value!r}.")


DEFAULT_READ_OPTIONS = ReadOptions()
