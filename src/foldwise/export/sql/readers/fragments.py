"""SQL fragments as template strings, in which every interpolated name and value is quoted."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from string import Formatter
from string.templatelib import Interpolation, Template
from typing import Any, NamedTuple

from foldwise.export.sql.dialects import Dialect
from foldwise.export.sql.primitives import make_double_literal, make_source_column, make_string_literal, render_sql
from foldwise.export.sql.terms import Operand, Term

MAX_TEXT_LENGTH = 4000
MAX_NESTED_REPLACEMENTS = 12  # Before version 3.46, SQLite's parser has a stack of 100 entries.


@dataclass(frozen=True)
class SourceColumn:
    """A column of the user's table. Only a fragment without terms can refer to it."""

    name: str


class ColumnReading(NamedTuple):
    """The value of a column, and a condition for a cell that the query cannot read, whose row gets no prediction."""

    value: Operand
    is_unreadable: Template | None = None


class FragmentBuilder:
    """Compose fragments in one dialect, and turn them into terms.

    A fragment interpolates terms, source columns, other fragments, strings, numbers and lists of these.
    """

    def __init__(self, dialect: Dialect, make_term: Callable[..., Operand]) -> None:
        self.dialect = dialect
        self._make_term = make_term

    def define(self, fragment: Template) -> Operand:
        """Return a term for `fragment`. Other fragments that use the term share one evaluation of it."""
        segments: list[str | int] = []
        operand_indices: dict[Term, int] = {}
        self._flatten(fragment, segments, operand_indices)
        return self._make_term("fragment", *operand_indices, attributes=tuple(segments))

    def to_text(self, x: Any) -> Template:
        """Return `x` as text."""
        return fill_fragment(self.dialect.to_text, x=x)

    def to_iso_text(self, x: Any) -> Template:
        """Return `x` as text, with a date or a timestamp in ISO 8601 format."""
        return fill_fragment(self.dialect.to_iso_text or self.dialect.to_text, x=x)

    def to_number(self, x: Any) -> Template:
        """Return `x` as a DOUBLE, or NULL if it is not a plain number."""
        return fill_fragment(self.dialect.to_number, x=x)

    def is_text(self, x: Any) -> Template:
        """Return the condition that `x` has a string type."""
        return t"({fill_fragment(self.dialect.is_text, x=x)})"

    def find(self, x: Any, substring: str) -> Template:
        """Return the 1-based index of `substring` in `x`, or 0."""
        return fill_fragment(self.dialect.find, x=x, substring=substring)

    def take_before(self, x: Any, separator: str) -> Template:
        """Return `x` up to the first `separator` character, or all of `x`."""
        index = self.find(x, separator)
        return t"CASE WHEN {index} > 0 THEN SUBSTRING({x}, 1, {index} - 1) ELSE {x} END"

    def take_after(self, x: Any, separator: str) -> Template:
        """Return what follows the first `separator` character in `x`, or NULL if there is none."""
        index = self.find(x, separator)
        return t"CASE WHEN {index} > 0 THEN SUBSTRING({x}, {index} + 1, {MAX_TEXT_LENGTH}) END"

    def replace_all(self, x: Any, replacements: Iterable[tuple[str, str]]) -> Template:
        """Return `x` with each (old, new) pair of `replacements` applied in turn."""
        for count, (old, new) in enumerate(replacements):
            if count and count % MAX_NESTED_REPLACEMENTS == 0:
                x = self.define(x)
            x = t"REPLACE({x}, {old}, {new})"
        return t"{x}"

    def _flatten(self, value: Any, segments: list[str | int], operand_indices: dict[Term, int]) -> None:
        """Append the SQL of `value` to `segments`, with the index of an operand in place of each term."""
        match value:
            case Template():
                for part in value:
                    if isinstance(part, str):
                        segments.append(part)
                    else:
                        self._flatten(part.value, segments, operand_indices)
            case Term():
                segments.append(operand_indices.setdefault(value, len(operand_indices)))
            case list():
                self._flatten(join_fragments(value, ", "), segments, operand_indices)
            case SourceColumn(name):
                segments.append(render_sql(make_source_column(name, self.dialect), self.dialect))
            case str():
                segments.append(render_sql(make_string_literal(value), self.dialect))
            case int():
                segments.append(str(value))
            case float():
                segments.append(render_sql(make_double_literal(value), self.dialect))
            case None:
                segments.append("NULL")
            case _:
                raise TypeError(f"A fragment cannot interpolate a {type(value).__name__}.")


def join_fragments(values: Iterable[Any], separator: str) -> Template:
    """Return `values` with the SQL text `separator` between them."""
    parts = [part for value in values for part in (separator, Interpolation(value))]
    return Template(*parts[1:])


def build_case(branches: Iterable[tuple[Any, Any]], default: Any, subject: Any = None) -> Template:
    """Return `CASE [subject] WHEN condition THEN result ... ELSE default END`, or `default` if there is no branch."""
    when_clauses = [t"WHEN {condition} THEN {result}" for condition, result in branches]
    if not when_clauses:
        return t"{default}"
    opening = t"CASE" if subject is None else t"CASE {subject}"
    return t"{opening} {join_fragments(when_clauses, ' ')} ELSE {default} END"


def fill_fragment(format_string: str, **values: Any) -> Template:
    """Return a dialect's fragment with its named fields interpolated."""
    parts: list[str | Interpolation[Any]] = []
    for text, field_name, _, _ in Formatter().parse(format_string):
        parts.append(text)
        if field_name:
            parts.append(Interpolation(values[field_name]))
    return Template(*parts)
