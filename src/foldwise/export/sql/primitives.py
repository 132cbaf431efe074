"""Constructors for basic SQLGlot expressions. Names and labels pass through these, never into SQL as raw text."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from sqlglot import exp
from sqlglot.generator import Generator

from foldwise.export.sql.dialects import Dialect
from foldwise.utils.exceptions import InputError

type SqlExpression = Any  # A SQLGlot expression.

# Columns are qualified with this alias, because SQLite reads an unknown, unqualified quoted name as a string literal.
SOURCE_TABLE_ALIAS = "t"
ADDITIVE_OPERATORS = (exp.Add, exp.Sub)
UNQUOTED_IDENTIFIER_PATTERN = r"[^\W\d][\w$]*"


def make_double_literal(number: float) -> SqlExpression:
    """Return a literal with an exponent, which makes it a DOUBLE and so rules out integer and decimal arithmetic."""
    digits = np.format_float_scientific(abs(float(number)), trim="-", exp_digits=1)
    magnitude = exp.Literal(this=digits, is_string=False)
    return exp.Neg(this=magnitude) if number < 0 else magnitude


def make_integer_literal(number: int) -> SqlExpression:
    """Return an integer literal."""
    return exp.Literal.number(number)


def make_string_literal(text: str) -> SqlExpression:
    """Return a string literal, which SQLGlot escapes."""
    _check_no_null_byte(text)
    return exp.Literal.string(text)


def make_identifier(name: str) -> SqlExpression:
    """Return a quoted identifier."""
    _check_no_null_byte(name)
    return exp.Identifier(this=name, quoted=True)


def fold_identifier(name: str, dialect: Dialect) -> str:
    """Return the name that the database stores if `name` is written without quotes, where that is possible."""
    if dialect.unquoted_case is None or not re.fullmatch(UNQUOTED_IDENTIFIER_PATTERN, name):
        return name
    if dialect.unquoted_case == "lower":
        return name.encode().lower().decode()  # Only ASCII letters are folded.
    return name.upper() if name.isascii() else name


def make_source_column(name: str, dialect: Dialect) -> SqlExpression:
    """Return a reference to a column of the user's table. For PostgreSQL, `build_source` resolves its case."""
    stored_name = name if dialect.name == "postgres" else fold_identifier(name, dialect)
    return exp.Column(this=make_identifier(stored_name), table=exp.to_identifier(SOURCE_TABLE_ALIAS))


def render_sql(x: SqlExpression, dialect: Dialect) -> str:
    """Return the text of a name, a literal or another small expression."""
    if dialect.name == "tsql" and x.is_string:  # Without the N prefix, characters outside the code page are lost.
        x = exp.National(this=x.this)
    return str(x.sql(dialect.name, copy=False))


def make_raw_sql(text: str) -> SqlExpression:
    """Return an expression that renders as `text`, whose names and values must come from `render_sql`."""
    # The sentinel keeps a line break inside a name or a string from being indented.
    return exp.Var(this=text.replace("\n", Generator.SENTINEL_LINE_BREAK))


def cast_to_double(x: SqlExpression) -> SqlExpression:
    """Return `CAST(x AS DOUBLE)`."""
    return exp.Cast(this=x, to=exp.DataType(this=exp.DType.DOUBLE))


def make_null_test(x: SqlExpression) -> SqlExpression:
    """Return `x IS NULL`."""
    return exp.Is(this=_wrap_in_parentheses(x), expression=exp.Null())


def make_arithmetic(
    operator_class: Callable[..., SqlExpression], left: SqlExpression, right: SqlExpression
) -> SqlExpression:
    """Return a sum, difference or product, with parentheses only where they change the order of evaluation."""
    is_additive = operator_class in ADDITIVE_OPERATORS
    if not is_additive and isinstance(left, ADDITIVE_OPERATORS):
        left = _wrap_in_parentheses(left)
    if not is_additive or isinstance(right, ADDITIVE_OPERATORS):
        right = _wrap_in_parentheses(right)
    return operator_class(this=left, expression=right)


def make_division(dividend: SqlExpression, divisor: SqlExpression) -> SqlExpression:
    """Return the quotient of two DOUBLE expressions."""
    # `typed` stops SQLGlot from adding a cast.
    return exp.Div(this=_wrap_in_parentheses(dividend), expression=_wrap_in_parentheses(divisor), typed=True)


def make_case(
    branches: Iterable[tuple[SqlExpression, SqlExpression]], default: SqlExpression, subject: SqlExpression = None
) -> SqlExpression:
    """Return `CASE [subject] WHEN condition THEN result ... ELSE default END`, or `default` if there is no branch."""
    when_clauses = [exp.If(this=condition, true=result) for condition, result in branches]
    return exp.Case(this=subject, ifs=when_clauses, default=default) if when_clauses else default


def _wrap_in_parentheses(x: SqlExpression) -> SqlExpression:
    return exp.Paren(this=x) if isinstance(x, exp.Binary) else x


def _check_no_null_byte(text: str) -> None:
    if "\0" in text:
        raise InputError(
            f"SQL cannot represent the null byte in {text!r}. Correct the table and search again, or export to ONNX."
        )
