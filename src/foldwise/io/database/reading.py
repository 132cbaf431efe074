"""Reading a table or the result of a query, whole or in chunks."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import fields
from pathlib import Path

import polars as pl
import sqlalchemy as sa

from foldwise.config.read_config import DEFAULT_READ_OPTIONS, ReadOptions
from foldwise.io import column_names
from foldwise.io.database.connection import (
    MYSQL_BACKENDS,
    execute_sql,
    format_table_name,
    list_tables,
    make_database_error,
    open_transaction,
    parse_location,
    require_table,
)
from foldwise.io.database.conversion import DeclaredType, convert_values, normalize_column
from foldwise.io.limits import check_column_count, check_table_memory, compute_chunk_row_count
from foldwise.io.raw_table import RawTable
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param
from foldwise.utils.urls import redact_url

type NamePredicate = Callable[[str], bool]

BATCH_CELL_COUNT = 1 << 16  # The number of values that exist as Python objects at one time.
FILE_ONLY_OPTIONS = ("sheet", "catalog", "separator", "quote", "encoding", "header", "skip_line", "last_line")
SELECT_PATTERN = re.compile(
    r"(?:\s|\(|--[^\n]*\n|/\*.*?\*/)*+(?:select|with|values|from|table)[\s(*\"`'/]", re.IGNORECASE | re.DOTALL
)
# Type codes of the MySQL protocol. BOOLEAN is an alias of TINYINT(1).
MYSQL_TINYINT_CODE = 1
MYSQL_TYPE_BY_CODE: dict[int, DeclaredType] = {7: "utc_timestamp", 11: "time"}


def is_select_statement(query: str) -> bool:
    """Return whether `query` is a statement that returns rows, as opposed to the name of a table."""
    return SELECT_PATTERN.match(query) is not None


def iter_database_chunks(
    location: str, options: ReadOptions, is_verbatim_column: NamePredicate, chunk_cell_count: float
) -> Iterator[RawTable]:
    """Yield the rows of `options.query` in chunks of about `chunk_cell_count` cells, in a read-only transaction."""
    for option in fields(ReadOptions):
        is_specified = getattr(options, option.name) != getattr(DEFAULT_READ_OPTIONS, option.name)
        if is_specified and option.name in FILE_ONLY_OPTIONS:
            raise InputError(t"{Param(option.name)} applies to a file, and not to a database. Omit it.")
    with open_transaction(location) as connection:
        if not options.query:
            table_names = list_tables(connection)
            hint = f"Its tables are {column_names.format_values(table_names)}." if table_names else "It has no tables."
            raise InputError(
                t"{redact_url(location)} is a database. Specify a table or a SELECT with {Param('query')}. {hint}"
            )
        if is_select_statement(options.query):
            statement = options.query.rstrip("; \t\r\n")
            source_name = f"{Path(parse_location(location).database or 'database').stem} query"
        else:
            table = require_table(connection, options.query, location)
            statement = f"SELECT * FROM {format_table_name(connection, table)}"
            source_name = table.name
        try:
            yield from iter_result_chunks(connection, statement, source_name, is_verbatim_column, chunk_cell_count)
        except pl.exceptions.PolarsError as error:
            raise make_database_error(location, "read from", error) from None


def iter_result_chunks(
    connection: sa.Connection,
    statement: str,
    source_name: str,
    is_verbatim_column: NamePredicate,
    chunk_cell_count: float = math.inf,
) -> Iterator[RawTable]:
    """Execute `statement`, and yield its rows in at least one chunk."""
    result = (
        _ArrowResult(connection, statement)
        if connection.dialect.name == "duckdb"
        else _RowResult(connection, statement)
    )
    check_column_count(source_name, len(result.names))
    notes: list[str] = []
    names = column_names.deduplicate_names(result.names, notes)
    verbatim_mask = list(map(is_verbatim_column, names))
    chunk_row_count = compute_chunk_row_count(source_name, 0, len(names), chunk_cell_count)
    row_offset = 0
    for frame in result.iter_frames(chunk_row_count, verbatim_mask, source_name):
        columns = [
            normalize_column(cells, declared_type, is_verbatim).alias(name)
            for cells, declared_type, is_verbatim, name in zip(
                frame, result.declared_types, verbatim_mask, names, strict=True
            )
        ]
        # Text columns are parsed like the cells of a CSV file, because imported tables often have no other type.
        yield RawTable(
            source_name, pl.DataFrame(columns), notes, has_native_types=False, is_database=True, row_offset=row_offset
        )
        row_offset += frame.height


class _RowResult:
    """The rows of a DB-API cursor, which is on the server if the driver supports that."""

    def __init__(self, connection: sa.Connection, statement: str) -> None:
        sqlite_types = _get_sqlite_types(connection, statement) if connection.dialect.name == "sqlite" else None
        self._result = execute_sql(connection, statement, stream_results=True)
        self.names = list(self._result.keys())
        self.declared_types: list[DeclaredType | None] = sqlite_types or [None] * len(self.names)
        if connection.dialect.name in MYSQL_BACKENDS and self.names:
            self.declared_types = [
                "boolean" if (code, size) == (MYSQL_TINYINT_CODE, 1) else MYSQL_TYPE_BY_CODE.get(code)  # type: ignore[call-overload,comparison-overlap,unused-ignore]
                for _, code, _, size, *_ in self._result.context.cursor.description or ()
            ]

    def iter_frames(self, chunk_row_count: int, verbatim_mask: list[bool], source_name: str) -> Iterator[pl.DataFrame]:
        """Yield frames of about `chunk_row_count` rows, or one frame if that is 0."""
        batch_row_count = 1 + BATCH_CELL_COUNT // max(1, len(self.names))
        batches: list[pl.DataFrame] = []
        pending_row_count = 0
        is_first_frame = True
        with self._result:
            for rows in self._result.partitions(min(batch_row_count, chunk_row_count or batch_row_count)):
                columns = map(convert_values, zip(*rows, strict=True), verbatim_mask, strict=True)
                batches.append(pl.DataFrame({str(index): cells for index, cells in enumerate(columns)}))
                pending_row_count += len(rows)
                if 0 < chunk_row_count <= pending_row_count:
                    yield pl.concat(batches, how="vertical_relaxed", rechunk=True)
                    batches = []
                    pending_row_count = 0
                    is_first_frame = False
                elif len(batches).bit_count() == 1:
                    # The table has doubled since the last check. Concatenation needs as much memory again.
                    check_table_memory(source_name, len(batches) * batches[0].estimated_size())
        if batches:
            yield pl.concat(batches, how="vertical_relaxed", rechunk=True)
        elif is_first_frame:
            yield pl.DataFrame(schema=dict.fromkeys(map(str, range(len(self.names))), pl.Null))


class _ArrowResult:
    """The result of a DuckDB query, which polars reads as an Arrow stream."""

    def __init__(self, connection: sa.Connection, statement: str) -> None:
        import duckdb

        native_connection = connection.connection.native_connection
        statements = native_connection.extract_statements(statement)
        if [parsed.type for parsed in statements] != [duckdb.StatementType.SELECT]:
            raise InputError(t"{Param('query')} must be the name of a table or one SELECT statement.")
        relation = native_connection.sql(statement)
        self.names = list(relation.columns)
        self.declared_types: list[DeclaredType | None] = [None] * len(self.names)
        # Columns are selected by position, because their names may repeat.
        self._relation = relation.project(
            ", ".join(
                f'{_cast_for_arrow(f"#{index + 1}", column_type.id)} AS "{index}"'
                for index, column_type in enumerate(relation.types)
            )
        )

    def iter_frames(self, chunk_row_count: int, verbatim_mask: list[bool], source_name: str) -> Iterator[pl.DataFrame]:
        """Yield frames of about `chunk_row_count` rows, or one frame if that is 0."""
        if not chunk_row_count:
            yield pl.DataFrame(self._relation)
            return
        lazy_frame = pl.scan_arrow_c_stream(self._relation)
        is_empty = True
        for frame in lazy_frame.collect_batches(chunk_size=chunk_row_count):
            is_empty = False
            yield frame
        if is_empty:
            yield pl.DataFrame(schema=lazy_frame.collect_schema())


def _cast_for_arrow(expression: str, type_name: str) -> str:
    """Return a DuckDB expression whose type polars can read."""
    if type_name == "interval":
        return f"epoch({expression})"  # Durations are read as seconds.
    is_scalar = re.search("int|float|double|decimal|bool|varchar|enum|date|timestamp|^time$", type_name)
    return expression if is_scalar else f"CAST({expression} AS VARCHAR)"


def _get_sqlite_types(connection: sa.Connection, statement: str) -> list[DeclaredType | None]:
    """Return the declared types of a statement's columns, which the driver does not report and a view does."""
    connection.exec_driver_sql(f"CREATE TEMPORARY VIEW foldwise_query AS {statement}")
    declarations = connection.exec_driver_sql("SELECT type FROM pragma_table_info('foldwise_query', 'temp')")
    declared_types: list[DeclaredType | None] = [
        "boolean" if declaration.upper().startswith("BOOL") else None for declaration in declarations.scalars()
    ]
    connection.exec_driver_sql("DROP VIEW temp.foldwise_query")
    return declared_types
