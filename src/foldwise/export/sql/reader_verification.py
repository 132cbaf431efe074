"""Comparison of the SQL that reads each column with the reader of `predict`.

The cells are every spelling and format of training, under each type that a database could give the column. So a format
that the SQL does not reproduce is rejected, without a list of such formats.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime
from itertools import batched
from typing import Any, NamedTuple

import polars as pl

from foldwise.export.graph.inputs import read_values
from foldwise.export.graph.nodes import CategoricalInput, Graph, InputNode, NumericInput
from foldwise.export.sql import runner
from foldwise.export.sql.dialects import Dialect
from foldwise.export.sql.query_builder import to_reader_sql
from foldwise.io.column_names import quote_value
from foldwise.io.parsing.dates import SECONDS_PER_DAY
from foldwise.io.raw_cells import MAX_FORMAT_EXAMPLES
from foldwise.preprocessing.features import MILLISECONDS_PER_DAY
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Message, Param

CONNECTION_TIME_ZONES = ("America/St_Johns", "Australia/Sydney")  # On both sides of UTC, with daylight saving time.
COLUMNS_PER_QUERY = 50
COMMON_MISSING_CELLS = ("", "NA", "null")
DECIMAL_DTYPE = pl.Decimal(30, 6)
RELATIVE_TOLERANCE = 1e-12  # About 2 milliseconds for a date.


class _Probe(NamedTuple):
    """Cells of one column in one type, and the values that `predict` reads from them."""

    input_node: InputNode
    cells: pl.Series
    expected_values: dict[int, float | None]  # By row index. A category is its code.


def verify_readers(graph: Graph, dialect: Dialect) -> None:
    """Raise `InputError`, with the column's name, if the query would read a cell differently from `predict`."""
    engine = runner.select_engine(dialect)
    probes_by_type: dict[str, list[_Probe]] = defaultdict(list)
    for input_node in graph.inputs:
        if input_node.kind != "category" and len(input_node.column.raw_cells) > MAX_FORMAT_EXAMPLES:
            raise _make_unsupported_format_error(
                input_node, f"it has more than {MAX_FORMAT_EXAMPLES:,} formats and missing markers"
            )
        for cells in _iter_typed_cells(input_node):
            probe = _Probe(input_node, cells, _read_expected_values(input_node, cells))
            probes_by_type[runner.get_sql_type(cells.dtype)].append(probe)
        if engine.name == "sqlite" and input_node.kind == "number":  # A REAL column keeps text that is not a number.
            cells = _list_text_cells(input_node)
            missing_rows = {
                index: None for index, value in read_values(input_node.column, cells).items() if value is None
            }
            probes_by_type["REAL"].append(_Probe(input_node, cells, dict(missing_rows)))

    with closing(runner.connect(engine)) as connection:
        for sql_type, probes in probes_by_type.items():
            for batch in batched(probes, COLUMNS_PER_QUERY, strict=False):
                _verify_batch(connection, engine, sql_type, batch)


def _verify_batch(connection: Any, engine: Dialect, sql_type: str, probes: Sequence[_Probe]) -> None:
    row_count = max(len(probe.cells) for probe in probes)
    frame = pl.DataFrame(
        {probe.input_node.name: probe.cells.extend_constant(None, row_count - len(probe.cells)) for probe in probes}
    )
    table_name = runner.VERIFICATION_TABLE_NAME
    runner.create_table(connection, engine, table_name, frame, sql_type)
    query = to_reader_sql([probe.input_node for probe in probes], engine, table_name)
    has_time_zones = engine.name == "duckdb" and any(probe.input_node.kind == "date" for probe in probes)
    for time_zone in CONNECTION_TIME_ZONES if has_time_zones else (None,):
        if time_zone:
            connection.execute(f"SET TimeZone = '{time_zone}'")
        records = connection.execute(query).fetchall()
        for probe_index, probe in enumerate(probes):
            for row_index, expected in probe.expected_values.items():
                actual, readable_indicator = records[row_index][2 * probe_index : 2 * probe_index + 2]
                if readable_indicator is None or not _are_equal(actual, expected):
                    cell = quote_value(str(probe.cells[row_index]))
                    reason = f"SQL does not read {cell} in a {sql_type} column as predict does"
                    raise _make_unsupported_format_error(probe.input_node, reason)
    connection.execute(f"DROP TABLE {table_name}")


def _are_equal(actual: float | None, expected: float | None) -> bool:
    if actual is None or expected is None:
        return actual is expected
    return math.isclose(actual, expected, rel_tol=RELATIVE_TOLERANCE)


def _make_unsupported_format_error(input_node: InputNode, reason: str) -> InputError:
    plain_form = {"number": "plain numbers", "date": "ISO 8601 dates"}.get(input_node.kind, "one spelling per category")
    remedy = Message(t"Convert the column to {plain_form} and search again, or use {Param('drop', input_node.name)}.")
    return InputError(t'The feature "{input_node.name}" cannot be exported, because {reason}. {remedy}')


def _read_expected_values(input_node: InputNode, cells: pl.Series) -> dict[int, Any]:
    values = read_values(input_node.column, cells)
    if not isinstance(input_node, CategoricalInput):
        return values
    code_by_value: dict[object, int] = {category: code for code, category in enumerate(input_node.categories)}
    code_by_value[None] = input_node.missing_code
    return {index: code_by_value.get(value, input_node.unknown_code) for index, value in values.items()}


def _list_text_cells(input_node: InputNode) -> pl.Series:
    column = input_node.column
    cells = [*column.raw_cells, *column.missing_codes, *COMMON_MISSING_CELLS]
    if not isinstance(input_node, CategoricalInput):
        cells += column.label_by_code.values()
    elif not (column.value_labels and column.raw_cells):  # A column holds either labels or codes.
        cells += input_node.categories
    return pl.Series([*dict.fromkeys(cells), None], dtype=pl.String)


def _iter_typed_cells(input_node: InputNode) -> Iterator[pl.Series]:
    """Yield the column's cells in each type that holds some of them without loss."""
    column = input_node.column
    text_cells = _list_text_cells(input_node)
    yield text_cells
    if column.kind == "number":
        numbers = pl.Series([column.median_magnitude or 0.0, None], dtype=pl.Float64)
    else:
        numbers = text_cells.cast(pl.Float64, strict=False)
        numbers = numbers.filter(numbers.abs() < 2**53)
    for dtype in (pl.Float64, DECIMAL_DTYPE, pl.Int64):
        typed_cells = numbers.cast(dtype, strict=False)
        typed_cells = typed_cells.filter(typed_cells.cast(pl.Float64) == numbers)
        if len(typed_cells):
            yield typed_cells
    if column.storage_type == "boolean":
        yield pl.Series([True, False, None])
    if isinstance(input_node, NumericInput) and column.kind == "date":
        yield from _iter_temporal_cells(input_node)


def _iter_temporal_cells(input_node: NumericInput) -> Iterator[pl.Series]:
    """Yield the dates of training, and winter and summer times of its first and last year, in each temporal type."""
    years = input_node.column.year_range or (2000,)
    sample_times = [datetime(year, month, 15, 23, 30, 45, 678_000, UTC) for year in years for month in (1, 7)]
    epoch_days = [*input_node.value_by_cell.values(), *(time.timestamp() / SECONDS_PER_DAY for time in sample_times)]
    milliseconds = (pl.Series(epoch_days, dtype=pl.Float64) * MILLISECONDS_PER_DAY).round().cast(pl.Int64)
    timestamps = milliseconds.cast(pl.Datetime("ms"))
    yield timestamps.cast(pl.Date)
    yield timestamps
    yield timestamps.dt.replace_time_zone("UTC")
