"""Connections and table names. A driver's errors become InputErrors that have no password."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import quote

import sqlalchemy as sa
from sqlalchemy.dialects import registry

from foldwise.io.database import duckdb_dialect
from foldwise.io.database.location import detect_file_backend
from foldwise.utils.atomic_write import expand_path
from foldwise.utils.console import is_event_stream_enabled
from foldwise.utils.exceptions import InputError, format_suggestion
from foldwise.utils.urls import is_url, redact_url, remove_url_secrets

FILE_BACKENDS = ("sqlite", "duckdb")
MYSQL_BACKENDS = ("mysql", "mariadb")
LOCK_TIMEOUT_SECONDS = 120
LOCK_POLL_INTERVAL_SECONDS = 0.1
MAX_CAUSE_LENGTH = 300
PACKAGE_BY_DRIVER_MODULE = {
    "MySQLdb": "mysqlclient",
    "mysql": "mysql-connector-python",
    "psycopg": '"psycopg[binary]"',
    "psycopg2": "psycopg2-binary",
}
PACKAGE_BY_DIALECT = {
    "bigquery": "sqlalchemy-bigquery",
    "clickhouse": "clickhouse-sqlalchemy",
    "clickhousedb": "clickhouse-connect",
    "databricks": "databricks-sqlalchemy",
    "db2": "ibm-db-sa",
    "redshift": "sqlalchemy-redshift",
    "snowflake": "snowflake-sqlalchemy",
    "teradatasql": "teradatasqlalchemy",
    "trino": "trino",
}
# Each part of a table name may be quoted, in the style of the standard, MySQL or SQL Server.
_NAME_PART_PATTERN = r'"[^"]+"|`[^`]+`|\[[^\]]+\]'
_QUALIFIED_NAME_PATTERN = re.compile(rf'(?:(?P<schema>{_NAME_PART_PATTERN}|[^."`]+)\.)?(?P<name>.+)', re.DOTALL)
# A password that has "@" extends to the last one before the query string.
_PASSWORD_PATTERN = re.compile(r"^([^:]+://[^:/]*:)([^@]*(?:@[^@?]*(?=@))+)")
_DUCKDB_LOCK_PATTERN = re.compile("set lock|already open|another process|different configuration")

registry.register(duckdb_dialect.DRIVER_NAME.replace("+", "."), duckdb_dialect.__name__, "DuckDBDialect")


def parse_location(location: str) -> sa.URL:
    """Return the URL of a database. That of a file has an expanded path, and the backend that its header shows."""
    if is_url(location):
        escaped_location = _PASSWORD_PATTERN.sub(lambda match: match[1] + match[2].replace("@", "%40"), location)
        try:
            url = sa.make_url(escaped_location.strip())
        except sa.exc.ArgumentError, ValueError:
            raise InputError(
                f"{redact_url(location)} is not a valid database URL. Write dialect://user:password@host:port/database."
            ) from None
    else:
        url = sa.URL.create(detect_file_backend(expand_path(location)) or "sqlite", database=location)

    backend = url.get_backend_name()
    if backend in FILE_BACKENDS:
        if url.database in (None, "", ":memory:"):
            raise InputError(f"{redact_url(location)} names no file. Write {backend}:///path, with three slashes.")
        driver_name = duckdb_dialect.DRIVER_NAME if backend == "duckdb" else url.drivername
        return url.set(drivername=driver_name, database=str(expand_path(str(url.database))))
    if backend == "postgres":
        return url.set(drivername=url.drivername.replace("postgres", "postgresql", 1))
    if url.drivername in MYSQL_BACKENDS and not find_spec("MySQLdb"):
        return url.set(drivername=f"{backend}+pymysql")
    return url


def get_file_path(location: str) -> Path | None:
    """Return the path of a SQLite or DuckDB database, or None for a server."""
    url = parse_location(location)
    return Path(str(url.database)) if url.get_backend_name() in FILE_BACKENDS else None


@contextmanager
def open_transaction(location: str, *, is_writable: bool = False) -> Iterator[sa.Connection]:
    """Yield a connection in a transaction, which is committed only if `is_writable` and the block does not raise.

    A writable transaction on a file excludes other writers from the start.
    """
    engine = _create_engine(location, is_writable)
    driver_error: type[Exception] = getattr(engine.dialect.loaded_dbapi, "Error", sa.exc.DBAPIError)
    action = "connect to"
    try:
        with _connect(engine) as connection:
            action = "write to" if is_writable else "read from"
            connection.begin()
            _configure_transaction(connection, is_writable)
            yield connection
            if is_writable:
                connection.commit()
    except (sa.exc.SQLAlchemyError, driver_error) as error:
        raise make_database_error(location, action, error) from None
    finally:
        engine.dispose()


def make_database_error(location: str, action: str, error: BaseException) -> InputError:
    """Return the error for a failure to `action` a database. It omits the statement, which may hold the user's rows."""
    driver_error = getattr(error, "orig", None) or error
    description = remove_url_secrets(str(driver_error).strip() or type(driver_error).__name__, location)
    cause = description.splitlines()[0][:MAX_CAUSE_LENGTH].rstrip(".")
    hint = " The connection was lost: run the command again." if getattr(error, "connection_invalidated", False) else ""
    return InputError(f"Cannot {action} {redact_url(location)}: {cause}.{hint}")


def list_tables(connection: sa.Connection, schema: str | None = None) -> list[str]:
    """Return the names of the tables and views in `schema`, or in the default schema."""
    if connection.dialect.name == "duckdb":
        statement = sa.text(
            "SELECT table_name FROM information_schema.tables "
            "WHERE table_catalog = current_database() AND table_schema = coalesce(:schema, current_schema())"
        )
        return sorted(connection.scalars(statement, {"schema": schema}))
    inspector = sa.inspect(connection)
    names = [*inspector.get_table_names(schema), *inspector.get_view_names(schema)]
    if connection.dialect.name == "postgresql":
        names += inspector.get_materialized_view_names(schema)
    return sorted(names)


def find_table(connection: sa.Connection, qualified_name: str) -> tuple[sa.TableClause, bool]:
    """Return the table that NAME or SCHEMA.NAME refers to, and whether it exists. An exact match in case is preferred.

    A prefix that is not an existing schema is part of the name.
    """
    default_names = list_tables(connection)
    match = _QUALIFIED_NAME_PATTERN.fullmatch(qualified_name)
    schema = None
    name = qualified_name
    if match and qualified_name not in default_names:
        schema = _match_name(_unquote(match["schema"]), _list_schemas(connection)) if match["schema"] else None
        name = _unquote(match["name"] if schema else qualified_name)
    existing_name = _match_name(name, list_tables(connection, schema) if schema else default_names)
    return sa.table(existing_name or name, schema=schema), existing_name is not None


def require_table(connection: sa.Connection, qualified_name: str, location: str) -> sa.TableClause:
    """Return an existing table, or raise an InputError that suggests another."""
    table, is_found = find_table(connection, qualified_name)
    if not is_found:
        names = list_tables(connection, table.schema)
        hint = format_suggestion(table.name, names) if names else "It has no tables."
        raise InputError(f'There is no table "{qualified_name}" in {redact_url(location)}. {hint}')
    return table


def format_table_name(connection: sa.Connection, table: sa.TableClause) -> str:
    """Return the qualified name of `table`, quoted for the connection's dialect, for use in `execute_sql`."""
    name = connection.dialect.identifier_preparer.format_table(table)
    return name.replace("%%", "%") if connection.dialect.paramstyle in ("format", "pyformat") else name


def execute_sql(connection: sa.Connection, statement: str, **execution_options: Any) -> sa.CursorResult[Any]:
    """Execute a statement that has no parameters, so that neither "%" nor ":" is special in it."""
    return connection.exec_driver_sql(statement, execution_options={"no_parameters": True, **execution_options})


def _create_engine(location: str, is_writable: bool) -> sa.Engine:
    url = parse_location(location)
    backend = url.get_backend_name()
    connect_args: dict[str, Any] = {}
    if path := get_file_path(location):
        if not is_writable and not path.is_file():
            raise InputError(f"There is no file {path}. Check the name and the directory.")
        if backend == "sqlite":
            # `isolation_level` disables the driver's implicit transactions, which do not cover CREATE or DROP.
            connect_args = {"timeout": LOCK_TIMEOUT_SECONDS, "isolation_level": None}
            # In the mode "ro", SQLite could not roll back the journal of a writer that was killed.
            parameters = {"uri": "true", "mode": "rwc" if is_writable else "rw"}
            url = url.set(database=f"file:{quote(path.absolute().as_posix(), safe='/:')}").update_query_dict(parameters)
        else:
            connect_args = {"read_only": not is_writable}
            if is_event_stream_enabled():
                # The app accesses only its workspace, and a DuckDB query could read any file or URL.
                url = url.update_query_dict({"enable_external_access": "false"})
    try:
        return sa.create_engine(url, poolclass=sa.NullPool, connect_args=connect_args, hide_parameters=True)
    except sa.exc.NoSuchModuleError:
        package = PACKAGE_BY_DIALECT.get(backend)
        hint = f"Install it: pip install {package}" if package else "Check the URL, or install the dialect's package."
        raise InputError(f'SQLAlchemy has no dialect "{url.drivername}" for {redact_url(location)}. {hint}') from None
    except ImportError as error:
        module_name = (error.name or url.get_driver_name()).partition(".")[0]
        package = PACKAGE_BY_DRIVER_MODULE.get(module_name, module_name)
        raise InputError(
            f"{redact_url(location)} needs the driver {module_name}. Install it: pip install {package}"
        ) from None
    except (sa.exc.SQLAlchemyError, ValueError, TypeError) as error:
        raise make_database_error(location, "connect to", error) from None


def _connect(engine: sa.Engine) -> sa.Connection:
    """Connect. DuckDB fails at once while another connection has locked the file, so that error is retried."""
    deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
    while True:
        try:
            return engine.connect()
        except sa.exc.DBAPIError as error:
            is_locked = engine.dialect.name == "duckdb" and _DUCKDB_LOCK_PATTERN.search(str(error.orig))
            if not is_locked or time.monotonic() > deadline:
                raise
        except (TypeError, ValueError) as error:  # A driver rejects unknown URL parameters with these.
            raise sa.exc.ArgumentError(str(error)) from None
        time.sleep(LOCK_POLL_INTERVAL_SECONDS)


def _configure_transaction(connection: sa.Connection, is_writable: bool) -> None:
    backend = connection.dialect.name
    if backend == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE" if is_writable else "BEGIN")
    if backend in MYSQL_BACKENDS:
        # The server converts a TIMESTAMP to the session's time zone, and sends it without an offset.
        connection.exec_driver_sql("SET time_zone = '+00:00'")
    if backend in ("postgresql", *MYSQL_BACKENDS) and not is_writable:
        connection.exec_driver_sql("SET TRANSACTION READ ONLY")


def _list_schemas(connection: sa.Connection) -> list[str]:
    if connection.dialect.name == "duckdb":
        return list(connection.scalars(sa.text("SELECT DISTINCT schema_name FROM information_schema.schemata")))
    return sa.inspect(connection).get_schema_names()


def _match_name(name: str, existing_names: list[str]) -> str | None:
    if name in existing_names:
        return name
    return next((existing for existing in existing_names if existing.casefold() == name.casefold()), None)


def _unquote(name: str) -> str:
    return name[1:-1] if re.fullmatch(_NAME_PART_PATTERN, name) else name
