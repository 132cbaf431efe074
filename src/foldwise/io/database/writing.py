"""Creating, replacing and appending to a table, such that the rows appear all at once or not at all."""

import os
import re
import tempfile
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from foldwise.io.database.connection import (
    FILE_BACKENDS,
    LOCK_TIMEOUT_SECONDS,
    MYSQL_BACKENDS,
    execute_sql,
    find_table,
    format_table_name,
    get_file_path,
    open_transaction,
    parse_location,
    require_table,
)
from foldwise.io.database.location import DatabaseTable, is_database
from foldwise.io.database.reading import BATCH_CELL_COUNT, is_select_statement, iter_result_chunks
from foldwise.io.parsing.categories import cast_to_strings
from foldwise.io.raw_table import RawTable
from foldwise.utils.atomic_write import check_writable, is_same_file, make_temp_directory
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import MessageLike, Param

TRANSACTIONAL_DDL_BACKENDS = ("sqlite", "duckdb", "postgresql", "mssql")
CANONICAL_INTEGER_PATTERN = r"^(?:0|-?[1-9][0-9]{0,17})$"
TABLE_REFERENCE_PREFIX_PATTERN = r"""\b(?:from|table)\b(?:.*(?:\bfrom\b|\bjoin\b|,))?[\s(]*(?:\S+\.)?["`\[]?"""
LOOPBACK_HOSTS = (None, "localhost", "127.0.0.1", "::1")
DEFAULT_PORT_BY_BACKEND = {"postgresql": 5432, "mysql": 3306, "mariadb": 3306, "mssql": 1433}

_PROCESS_LOCK = threading.Lock()


@dataclass(frozen=True)
class TableWriter:
    """The destination of an output table. An existing table is replaced only with `force`.

    `input_queries` are the (location, query) pairs of the inputs, whose tables are never replaced.
    """

    table: DatabaseTable
    input_queries: Collection[tuple[Any, str | None]] = ()
    force: bool = False
    overwrite_hint: MessageLike = ""

    def __post_init__(self) -> None:
        """Run every check that does not need the rows, so that errors are raised before any computation."""
        path = get_file_path(self.table.location)
        if path is not None:
            check_writable(path)
        if path is None or path.exists():
            with open_transaction(self.table.location) as connection:
                self._find_replaceable_table(connection)

    def write_chunks(self, chunks: Iterable[pl.DataFrame], integer_candidates: Collection[str] = ()) -> None:
        """Write frames with the same columns. A string column in `integer_candidates` becomes integer if lossless.

        The frames are first stored in temporary files. The transaction is therefore short, holds no lock while the
        same database is being read, and knows each column's type in all frames.
        """
        with make_temp_directory(Path(tempfile.gettempdir())) as directory:
            chunk_paths: list[Path] = []
            schemas = []
            non_integer_names = set()
            for chunk in chunks:
                chunk = pl.DataFrame([_to_storable(cells) for cells in chunk])
                chunk_paths.append(directory / f"{len(chunk_paths)}.parquet")
                chunk.write_parquet(chunk_paths[-1], compression="lz4")
                schemas.append(pl.DataFrame(schema=chunk.schema))
                non_integer_names |= {name for name in integer_candidates if not _are_integers(chunk[name])}
            schema = dict(pl.concat(schemas, how="vertical_relaxed").schema)
            schema |= dict.fromkeys(set(integer_candidates) - non_integer_names, pl.Int64())
            schema = {name: pl.String() if dtype == pl.Null else dtype for name, dtype in schema.items()}
            frames = (
                pl.DataFrame([cells.cast(schema[cells.name]) for cells in pl.read_parquet(path, glob=False)])
                for path in chunk_paths
            )
            self._publish_table(schema, frames)

    def _publish_table(self, schema: dict[str, pl.DataType], frames: Iterable[pl.DataFrame]) -> None:
        if path := get_file_path(self.table.location):
            path.parent.mkdir(parents=True, exist_ok=True)
        with open_transaction(self.table.location, is_writable=True) as connection:
            destination, is_existing = self._find_replaceable_table(connection)
            _check_name_lengths(connection, [destination.name, *schema])

            def create_filled_table(name: str, *prefixes: str) -> None:
                columns = [sa.Column[Any](column, _get_sql_type(dtype)) for column, dtype in schema.items()]
                table = sa.Table(name, sa.MetaData(), *columns, schema=destination.schema, prefixes=prefixes)
                connection.execute(sa.schema.CreateTable(table))
                for frame in frames:
                    insert_rows(connection, table, frame)

            if connection.dialect.name in MYSQL_BACKENDS:
                _publish_by_renaming(connection, destination, is_existing, create_filled_table)
            elif connection.dialect.name in TRANSACTIONAL_DDL_BACKENDS:
                if is_existing:
                    execute_sql(connection, f"DROP TABLE {format_table_name(connection, destination)}")
                create_filled_table(destination.name)
            else:
                with _drop_on_failure(connection, destination):
                    create_filled_table(destination.name)

    def _find_replaceable_table(self, connection: sa.Connection) -> tuple[sa.TableClause, bool]:
        """Return the destination and whether it exists. Raise InputError if it must not be replaced."""
        destination, is_existing = find_table(connection, self.table.name)
        if not is_existing:
            return destination, False
        for location, query in self.input_queries:
            is_same = is_database(location) and is_same_database(os.fspath(location), self.table.location)
            if is_same and query and _reads_table(connection, query, destination):
                raise InputError(f"The {self.table} is an input, and cannot be replaced. Choose another name.")
        if not self.force:
            raise InputError(
                t"The {self.table} already exists. {self.overwrite_hint}"
                t"Choose another name, or use {Param('force', True)}."
            )
        if connection.dialect.name not in (*TRANSACTIONAL_DDL_BACKENDS, *MYSQL_BACKENDS):
            raise InputError(
                f"The {self.table} cannot be replaced atomically in {connection.dialect.name}. "
                "Drop it, or choose another name."
            )
        return destination, True


@contextmanager
def lock_table(table: DatabaseTable) -> Iterator[tuple[RawTable, Callable[[pl.DataFrame], None]]]:
    """Exclude other writers from `table`, and yield its rows and a function that inserts more, in one transaction."""
    # DuckDB's file lock excludes only other processes.
    with _PROCESS_LOCK, open_transaction(table.location, is_writable=True) as connection:
        locked_table = require_table(connection, table.name, table.location)
        name = format_table_name(connection, locked_table)
        backend = connection.dialect.name
        if backend == "postgresql":
            execute_sql(connection, f"LOCK TABLE {name} IN SHARE ROW EXCLUSIVE MODE")
        elif backend in MYSQL_BACKENDS:
            # LOCK TABLES would commit the transaction. This lock is released when the connection closes.
            lock_name = sa.func.md5(sa.func.concat(locked_table.schema or sa.func.database(), ".", locked_table.name))
            if not connection.scalar(sa.select(sa.func.get_lock(lock_name, LOCK_TIMEOUT_SECONDS))):
                raise InputError(f"The {table} has been locked for {LOCK_TIMEOUT_SECONDS} seconds. Run again later.")
        elif backend not in FILE_BACKENDS:
            # Row locks are the only portable ones.
            first_column, *_ = execute_sql(connection, f"SELECT * FROM {name} WHERE 1 = 0").keys()
            locked_table.append_column(sa.column(first_column))
            connection.execute(locked_table.update().values({first_column: locked_table.c[first_column]}))
        [stored] = iter_result_chunks(connection, f"SELECT * FROM {name}", locked_table.name, lambda _: True)
        yield stored, partial(insert_rows, connection, locked_table)


def is_same_database(location: str, other_location: str) -> bool:
    """Return whether two locations refer to one file, or to one database of one server."""
    path = get_file_path(location)
    other_path = get_file_path(other_location)
    if path and other_path:
        return is_same_file(path, other_path)
    return _get_server_key(location) == _get_server_key(other_location)


def insert_rows(connection: sa.Connection, table: sa.TableClause, frame: pl.DataFrame) -> None:
    """Insert `frame` into the columns of the same names, as bound parameters or as an Arrow stream."""
    if connection.dialect.name == "duckdb":
        native_connection = connection.connection.native_connection
        native_connection.register("foldwise_rows", frame.__arrow_c_stream__())
        native_connection.execute(f"INSERT INTO {format_table_name(connection, table)} BY NAME FROM foldwise_rows")
        native_connection.unregister("foldwise_rows")
        return
    # The keys name the bound parameters, for which not every column name is valid.
    keys = [f"c{index}" for index in range(frame.width)]
    columns = [
        sa.Column[Any](name, _get_sql_type(dtype), key=key)
        for key, (name, dtype) in zip(keys, frame.schema.items(), strict=True)
    ]
    statement = sa.Table(table.name, sa.MetaData(), *columns, schema=table.schema).insert()
    for batch in frame.iter_slices(1 + BATCH_CELL_COUNT // frame.width):
        connection.execute(statement, [dict(zip(keys, row, strict=True)) for row in batch.iter_rows()])


def _publish_by_renaming(
    connection: sa.Connection, destination: sa.TableClause, is_existing: bool, create_filled_table: Callable[..., None]
) -> None:
    """Publish a MySQL table, whose CREATE and DROP commit at once, but whose RENAME of several tables is atomic.

    The rows are uploaded to a temporary table, which the server discards if the connection is lost.
    """
    upload, new, old = (
        sa.table(f"foldwise_{role}_{os.urandom(6).hex()}", schema=destination.schema)
        for role in ("upload", "new", "old")
    )
    upload_name, new_name, old_name, name = (
        format_table_name(connection, table) for table in (upload, new, old, destination)
    )
    create_filled_table(upload.name, "TEMPORARY")
    with _drop_on_failure(connection, new):
        execute_sql(connection, f"CREATE TABLE {new_name} AS SELECT * FROM {upload_name}")
        renamings = [f"{name} TO {old_name}"] if is_existing else []
        renamings.append(f"{new_name} TO {name}")
        execute_sql(connection, f"RENAME TABLE {', '.join(renamings)}")
    if is_existing:
        execute_sql(connection, f"DROP TABLE {old_name}")


@contextmanager
def _drop_on_failure(connection: sa.Connection, table: sa.TableClause) -> Iterator[None]:
    try:
        yield
    except BaseException:
        with suppress(sa.exc.SQLAlchemyError):
            connection.rollback()
            execute_sql(connection, f"DROP TABLE {format_table_name(connection, table)}")
        raise


def _reads_table(connection: sa.Connection, query: str, table: sa.TableClause) -> bool:
    """Return whether `query` names `table`, or has its name after FROM, JOIN or a comma that follows a FROM."""
    if not is_select_statement(query):
        input_table, _ = find_table(connection, query)
        is_other_schema = input_table.schema and table.schema and input_table.schema != table.schema
        return input_table.name == table.name and not is_other_schema
    reference_pattern = rf"{TABLE_REFERENCE_PREFIX_PATTERN}{re.escape(table.name)}(?!\w)"
    return re.search(reference_pattern, query, re.IGNORECASE | re.DOTALL) is not None


def _get_server_key(location: str) -> tuple[object, ...]:
    url = parse_location(location)
    host = None if url.host in LOOPBACK_HOSTS else str(url.host).lower()
    return host, url.port or DEFAULT_PORT_BY_BACKEND.get(url.get_backend_name()), url.database


def _check_name_lengths(connection: sa.Connection, names: list[str]) -> None:
    """Raise InputError for a name that the database would reject, or that PostgreSQL would silently truncate."""
    max_length = connection.dialect.max_identifier_length
    for name in names:
        length = len(name.encode()) if connection.dialect.name == "postgresql" else len(name)
        if length > max_length:
            raise InputError(
                f'The name "{name}" exceeds the limit of {max_length} bytes in {connection.dialect.name}. '
                "Shorten it, or write a file."
            )


def _are_integers(cells: pl.Series) -> bool:
    return cells.dtype == pl.String and cells.str.contains(CANONICAL_INTEGER_PATTERN).all()


def _to_storable(cells: pl.Series) -> pl.Series:
    """Return `cells` in a dtype that `_get_sql_type` supports. NaN becomes null, and a duration becomes seconds."""
    dtype = cells.dtype
    if dtype.is_float():
        return cells.cast(pl.Float64).fill_nan(None)
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        return cells.dt.convert_time_zone("UTC")  # A database without zoned types discards the offset.
    if dtype == pl.Duration:
        return cells.dt.total_microseconds() / 1e6
    if dtype in (pl.UInt64, pl.Int128):
        return cells.cast(pl.Decimal(scale=0))
    if dtype.is_numeric() or dtype.is_temporal() or dtype in (pl.Boolean, pl.Null):
        return cells
    return cast_to_strings(cells)


def _get_sql_type(dtype: pl.DataType) -> sa.types.TypeEngine[Any]:
    if isinstance(dtype, pl.Decimal):
        return sa.Numeric(dtype.precision, dtype.scale)
    if isinstance(dtype, pl.Datetime):
        # MySQL's default precision is one second.
        return sa.DateTime(dtype.time_zone is not None).with_variant(mysql.DATETIME(fsp=6), *MYSQL_BACKENDS)
    if dtype.is_integer():
        return sa.BigInteger()
    if dtype.is_float():
        return sa.Double()
    simple_types: dict[Any, Any] = {pl.Boolean: sa.Boolean, pl.Date: sa.Date, pl.Time: sa.Time}
    sql_type: sa.types.TypeEngine[Any] = simple_types.get(dtype.base_type(), sa.UnicodeText)()
    return sql_type
