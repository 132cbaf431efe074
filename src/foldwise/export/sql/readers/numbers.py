"""SQL that reads a column of numbers, which may be text in the format of the training table."""

import re
from string.templatelib import Template
from typing import Any

from foldwise.engine.scaling import MAX_ABS_VALUE
from foldwise.export.graph.inputs import FREQUENT_MISSING_TOKENS, get_fraction_limit
from foldwise.export.graph.nodes import NumericInput
from foldwise.export.sql.readers.fragments import (
    ColumnReading,
    FragmentBuilder,
    SourceColumn,
    build_case,
    join_fragments,
)
from foldwise.io import Column

# `predict` rejects a number of this size, so it can mark an unreadable cell without a second column in the query.
UNREADABLE_NUMBER = 2 * MAX_ABS_VALUE
MISSING_TOKENS = sorted({token.lower() for token in FREQUENT_MISSING_TOKENS})
SYMBOL_PATTERN = re.compile(r"[^\d.,+\-()\N{MINUS SIGN}\N{EN DASH} ]+|[()\N{MINUS SIGN}\N{EN DASH} ]")
EXPONENT_PATTERN = re.compile(r"(?<=[\d.,])[eE](?=[-+]?\d)")
MINUS_SYMBOLS = ("(", "\N{MINUS SIGN}", "\N{EN DASH}")


def read_number(sql: FragmentBuilder, input_node: NumericInput) -> ColumnReading:
    """Return the column as a DOUBLE, with NULL for a missing value."""
    column = input_node.column
    source: Any = SourceColumn(column.name)
    value_by_cell = input_node.value_by_cell
    labels = column.label_by_code.values()
    symbols = _find_symbols([cell for cell, value in value_by_cell.items() if value is not None and cell not in labels])
    if column.has_percent_sign and not symbols:  # The model has no recorded cells.
        symbols = ["%"]
    if symbols or column.decimal_separator:
        source = sql.define(t"{source}")
        number = _build_formatted_number(sql, source, column, symbols)
    else:
        number = sql.to_number(source)

    text = t"TRIM({sql.to_text(source)})"
    branches: list[tuple[Template, float | str | None]] = [
        (t"{text} = {label}", value) for label, value in value_by_cell.items() if label in labels
    ]
    branches.append((build_missing_test(source, text, input_node), None))
    branches += [(t"LOWER({text}) = 'true'", 1.0), (t"LOWER({text}) = 'false'", 0.0)]
    if column.is_lenient:  # Any cell that is not a number is missing.
        has_digit = join_fragments((t"{text} LIKE {f'%{digit}%'}" for digit in range(10)), " OR ")
        branches.append((t"NOT ({has_digit})", None))
    value = sql.define(t"COALESCE({number}, {build_case(branches, default=UNREADABLE_NUMBER)})")
    return ColumnReading(value, is_unreadable=t"ABS({value}) > {MAX_ABS_VALUE}")


def build_missing_test(source: Any, text: Any, input_node: NumericInput) -> Template:
    """Return the condition that a number or a date, whose trimmed text is `text`, is missing."""
    missing_cells = {cell.strip(" ") for cell, value in input_node.value_by_cell.items() if value is None}
    other_cells = sorted(cell for cell in missing_cells if cell.lower() not in MISSING_TOKENS)
    condition = t"{source} IS NULL OR LOWER({text}) IN ({MISSING_TOKENS})"
    return t"{condition} OR {text} IN ({other_cells})" if other_cells else condition


def _find_symbols(cells: list[str]) -> list[str]:
    """Return the units, signs and spaces in `cells`, the longest first."""
    symbols = {symbol for cell in cells for symbol in SYMBOL_PATTERN.findall(EXPONENT_PATTERN.sub("", cell))}
    return sorted(symbols, key=lambda symbol: (-len(symbol), symbol))


def _build_formatted_number(sql: FragmentBuilder, source: Any, column: Column, symbols: list[str]) -> Template:
    """Read text without its `symbols` and thousands separators, and a value of any other type as it is."""
    point = column.decimal_separator or "."
    separator = "," if point == "." else "."
    replacements = [(symbol, "-" if symbol in MINUS_SYMBOLS else "") for symbol in symbols]
    digits = sql.define(sql.replace_all(sql.to_text(source), replacements))
    magnitude = t"REPLACE({digits}, '-', '')"
    is_grouped = (
        t"({digits} LIKE {f'%{separator}___'} OR {digits} LIKE {f'%{separator}___{point}%'}) "
        t"AND {sql.find(magnitude, separator)} BETWEEN 2 AND 4 AND {magnitude} NOT LIKE '0%'"
    )
    ungrouped = t"CASE WHEN {is_grouped} THEN REPLACE({digits}, {separator}, '') ELSE {digits} END"
    plain_text = sql.define(t"REPLACE({ungrouped}, ',', '.')" if point == "," else ungrouped)
    number = t"CASE WHEN {sql.is_text(source)} THEN {sql.to_number(plain_text)} ELSE {sql.to_number(source)} END"
    fraction_limit = get_fraction_limit(column)
    if not fraction_limit:
        return number
    percentage = sql.define(number)
    is_fraction = t"{percentage} <> 0 AND ABS({percentage}) <= {fraction_limit}"
    return t"CASE WHEN {is_fraction} AND {sql.find(sql.to_text(source), '%')} = 0 THEN NULL ELSE {percentage} END"
