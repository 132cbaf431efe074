"""SQL that reads a column as category codes."""

from collections import defaultdict
from math import isfinite
from string.templatelib import Template
from typing import Any

from foldwise.export.graph.nodes import CategoricalInput
from foldwise.export.sql.readers.fragments import (
    ColumnReading,
    FragmentBuilder,
    SourceColumn,
    build_case,
    join_fragments,
)
from foldwise.io.column import format_code
from foldwise.io.parsing.numbers import parse_number

SPACE_COLLAPSING_PASSES = 3  # Each pass halves a run of spaces, so runs of up to 8 become one space.
WHITESPACE_REPLACEMENTS = [
    *((character, " ") for character in "\t\n\r\N{NO-BREAK SPACE}"),
    *(("  ", " ") for _ in range(SPACE_COLLAPSING_PASSES)),
]
# Databases accept these words for a BOOLEAN, and show each value in one of two other ways.
BOOLEAN_TEXTS_BY_WORD = {
    **dict.fromkeys(("t", "y", "yes", "on"), ("true", "1")),
    **dict.fromkeys(("f", "n", "no", "off"), ("false", "0")),
}


def read_category(sql: FragmentBuilder, input_node: CategoricalInput) -> ColumnReading:
    """Return the category code of the column.

    A cell is matched exactly, then whatever its case and whitespace, then by its numeric value.
    """
    source = SourceColumn(input_node.name)
    text = sql.define(_build_text(sql, source, input_node))
    exact_codes, case_insensitive_codes = _partition_by_case_sensitivity(input_node)
    normalized_text = t"LOWER(TRIM({sql.replace_all(text, WHITESPACE_REPLACEMENTS)}))"
    normalized_branches = [
        (pattern, code)
        for string, code in case_insensitive_codes.items()
        for pattern in _list_lowercase_patterns(string)
    ]
    code = build_case(normalized_branches, _build_numeric_match(sql, text, input_node), subject=normalized_text)
    exact_branches = [(t"{text} = {string}", exact_code) for string, exact_code in exact_codes.items()]
    return ColumnReading(sql.define(build_case([(t"{text} IS NULL", input_node.missing_code), *exact_branches], code)))


def _build_text(sql: FragmentBuilder, source: SourceColumn, input_node: CategoricalInput) -> Template:
    """Return the column as text. A BOOLEAN becomes the word that training had for it, such as "yes"."""
    text = sql.to_text(source)
    categories = input_node.categories
    if not all(category.lower() in BOOLEAN_TEXTS_BY_WORD for category in categories):
        return text
    branches = [
        (t"NOT {sql.is_text(source)} AND {text} IN ({list(BOOLEAN_TEXTS_BY_WORD[category.lower()])})", category)
        for category in categories
    ]
    return build_case(branches, default=text)


def _build_numeric_match(sql: FragmentBuilder, text: Any, input_node: CategoricalInput) -> Template:
    """Return the code of a number in another notation than training's, such as 2.00 in a DECIMAL column."""
    number = sql.to_number(text)
    missing_branches = []
    for lower, upper in input_node.column.missing_ranges:
        comparisons = [t"{number} IS NOT NULL"]
        if isfinite(lower):
            comparisons.append(t"{number} >= {float(lower)}")
        if isfinite(upper):
            comparisons.append(t"{number} <= {float(upper)}")
        missing_branches.append((join_fragments(comparisons, " AND "), input_node.missing_code))
    code_by_number = {
        value: code
        for string, code in input_node.code_by_string.items()
        if (value := parse_number(string)) is not None and format_code(value) == string
    }
    return build_case(code_by_number.items(), build_case(missing_branches, input_node.unknown_code), subject=number)


def _partition_by_case_sensitivity(input_node: CategoricalInput) -> tuple[dict[str, int], dict[str, int]]:
    """Return the codes of the strings to match exactly, and of those to match in any case.

    The first are the strings of training, and those that would be ambiguous in lowercase. ASCII keys of the second are
    lowercase.
    """
    codes_by_lowercase: dict[str, set[int]] = defaultdict(set)
    for string, code in input_node.code_by_string.items():
        codes_by_lowercase[string.lower()].add(code)
    training_strings = {*input_node.categories, *input_node.column.raw_cells}
    exact_codes = {}
    case_insensitive_codes = {}
    for string, code in input_node.code_by_string.items():
        is_ambiguous = len(codes_by_lowercase[string.lower()]) > 1
        if is_ambiguous or string in training_strings:
            exact_codes[string] = code
        if not is_ambiguous:
            case_insensitive_codes[string.lower() if string.isascii() else string] = code
    return exact_codes, case_insensitive_codes


def _list_lowercase_patterns(string: str) -> list[Template]:
    """Return the expressions to compare with a lowercased column.

    A database may lowercase only ASCII letters. So it must lowercase any other string itself, in each likely case.
    """
    if string.isascii():
        return [t"{string}"]
    return [t"LOWER({variant})" for variant in dict.fromkeys([string, string.lower(), string.upper()])]
