"""Input nodes, which describe how the raw values of each column become a feature.

No table here is written by hand. Each is filled by passing candidate cells to the reader that `predict` uses.
"""

import math
from collections.abc import Iterable, Sequence

import polars as pl

from foldwise.config.read_config import DEFAULT_READ_OPTIONS
from foldwise.export.graph.nodes import CategoricalInput, InputNode, NumericInput
from foldwise.io import Column, iter_coerced_chunks
from foldwise.io.column import format_code
from foldwise.io.column_names import quote_value
from foldwise.io.parsing import missing_values
from foldwise.io.parsing.numbers import parse_number
from foldwise.preprocessing.features import MILLISECONDS_PER_DAY, Schema
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param

# The rare tokens would lengthen a query by kilobytes per column. They are included where training had them.
FREQUENT_MISSING_TOKENS = sorted(
    (
        missing_values.NUMERIC_MISSING_TOKENS
        - missing_values.TAGGED_MISSING_TOKENS
        - missing_values.REPEATED_PUNCTUATION_TOKENS
    )
    | missing_values.DASH_TOKENS
    | {".", "..", "...", "*"}
)
BOOLEAN_SPELLINGS = ("true", "false", "1", "0")
MYSQL_ZERO_DATE = "0000-00-00"
MAX_ENUMERATED_RANGE = 100  # The most integers of a missing range that are listed as strings.


def build_input_nodes(schema: Schema) -> tuple[InputNode, ...]:
    """Return a node for each feature, in the order of the training table."""
    column_by_name = {column.name: column for column in schema.input_columns}
    return tuple(_build_input_node(column_by_name[name], schema) for name in schema.feature_names)


def build_amount_input(column: Column, feature_inputs: Sequence[InputNode]) -> NumericInput:
    """Return the node of a revenue or cost column, which may also be among `feature_inputs`."""
    input_node = next((node for node in feature_inputs if node.name == column.name), None) or _build_number_input(
        column
    )
    if not isinstance(input_node, NumericInput) or input_node.kind != "number":
        raise InputError(
            t'The column "{column.name}" cannot be exported both as an amount and as a {input_node.kind} feature. '
            t"Search again with {Param('numeric', column.name)}."
        )
    return input_node


def read_values(column: Column, cells: pl.Series) -> dict[int, float | str | None]:
    """Return the value that `predict` reads for each row of `cells`: a number, epoch days, a category or None.

    A row that `predict` rejects has no entry.
    """
    if cells.is_empty():
        return {}
    frame = cells.alias(column.name).to_frame()
    try:
        (table,) = iter_coerced_chunks(frame, [column], DEFAULT_READ_OPTIONS, (), math.inf)
    except InputError:
        if len(cells) == 1:
            return {}
        midpoint = len(cells) // 2
        later_values = read_values(column, cells[midpoint:])
        return read_values(column, cells[:midpoint]) | {midpoint + index: v for index, v in later_values.items()}
    values = table.get_column(column.name)
    if column.kind == "date":
        values = values.cast(pl.Datetime("ms")).dt.epoch("ms") / MILLISECONDS_PER_DAY
    return dict(enumerate(values.cast(pl.String if column.kind == "category" else pl.Float64)))


def read_strings(column: Column, strings: Iterable[str]) -> dict[str, float | str | None]:
    """Return the value that `predict` reads for each of `strings` that it accepts."""
    unique_strings = list(dict.fromkeys(strings))
    values = read_values(column, pl.Series(unique_strings, dtype=pl.String))
    return {unique_strings[index]: value for index, value in values.items()}


def get_fraction_limit(column: Column) -> float:
    """Return the magnitude up to which a number without a percent sign is more likely a fraction than a percentage.

    `predict` decides this from the whole column, which a query cannot do row by row.
    """
    return min(1.0, (column.median_magnitude or 0) / 10) if column.has_percent_sign else 0.0


def _build_input_node(column: Column, schema: Schema) -> InputNode:
    if column.kind == "category":
        categories = schema.categories[column.name]
        return CategoricalInput(column, categories, _build_code_mapping(column, categories))
    if column.kind == "date":
        return NumericInput(column, _read_known_cells(column) | read_strings(column, [MYSQL_ZERO_DATE]))
    if column.kind == "number":
        return _build_number_input(column)
    raise InputError(
        t'The feature "{column.name}" is {column.kind}, which cannot be exported. '
        t"Search again with {Param('drop', column.name)}."
    )


def _build_number_input(column: Column) -> NumericInput:
    single_value_ranges = tuple((code, code) for code in map(parse_number, column.missing_codes) if code is not None)
    return NumericInput(column, _read_known_cells(column), single_value_ranges + column.missing_ranges)


def _read_known_cells(column: Column) -> dict[str, float | str | None]:
    return read_strings(column, [*column.raw_cells, *column.missing_codes, *column.label_by_code.values()])


def _build_code_mapping(column: Column, categories: tuple[str, ...]) -> dict[str, int]:
    """Map strings to the codes that `predict` assigns to them, omitting those that it does not recognize."""
    code_by_value: dict[object, int] = {category: code for code, category in enumerate(categories)}
    code_by_value[None] = len(categories)
    code_by_string = {category: code for code, category in enumerate(categories)}

    # `predict` decides for a whole column whether it holds labels or codes, so each is read as a column of its own.
    labels = [*categories, *column.label_by_code.values()]
    file_codes = [format_code(file_code) for file_code, _ in column.value_labels]
    for strings in (labels, file_codes, [*file_codes, *column.raw_cells]):
        for string, value in read_strings(column, strings).items():
            if (
                value in code_by_value
                and code_by_string.setdefault(string, code_by_value[value]) != code_by_value[value]
            ):
                raise InputError(
                    t'The feature "{column.name}" cannot be exported, because {quote_value(string)} is both a value '
                    t"label and the code of another label. Change the labels, or search again with "
                    t"{Param('numeric', column.name)}."
                )

    for string, value in read_strings(column, _list_variants(column, list(code_by_string))).items():
        if value in code_by_value:
            code_by_string.setdefault(string, code_by_value[value])
    return code_by_string


def _list_variants(column: Column, known_strings: Sequence[str]) -> list[str]:
    """Return strings that training did not have, and that `predict` may read as a category or as missing."""
    variants = [*FREQUENT_MISSING_TOKENS, *BOOLEAN_SPELLINGS, *column.missing_codes]
    for lower, upper in column.missing_ranges:
        if upper - lower <= MAX_ENUMERATED_RANGE:
            variants += map(str, range(math.ceil(lower), math.floor(upper) + 1))
    for string in known_strings:
        number = parse_number(string)
        if number is not None:
            variants.append(format_code(number))
        else:
            variants.append(string.removesuffix(".") if string.endswith(".") else f"{string}.")
    return variants
