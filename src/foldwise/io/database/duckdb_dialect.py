"""A minimal SQLAlchemy dialect for DuckDB, so that a DuckDB file needs only the `duckdb` package."""

from typing import Any

from sqlalchemy.dialects.postgresql.base import PGTypeCompiler
from sqlalchemy.engine import URL
from sqlalchemy.engine.default import DefaultDialect
from sqlalchemy.sql.compiler import IdentifierPreparer

DRIVER_NAME = "duckdb+foldwise"


class _SharedCursorConnection:
    """A DuckDB connection whose cursors share its transaction. DuckDB's own `cursor` opens another connection."""

    def __init__(self, connection: Any, is_cursor: bool = False) -> None:
        self.native_connection = connection
        self._is_cursor = is_cursor

    def __getattr__(self, name: str) -> Any:
        return getattr(self.native_connection, name)

    def cursor(self) -> _SharedCursorConnection:
        """Return a cursor, which is a view of this connection."""
        return _SharedCursorConnection(self.native_connection, is_cursor=True)

    def close(self) -> None:
        """Close the connection, unless this object is one of its cursors."""
        if not self._is_cursor:
            self.native_connection.close()


class _AlwaysQuotingPreparer(IdentifierPreparer):
    def _requires_quotes(self, value: str) -> bool:
        return True


class DuckDBDialect(DefaultDialect):
    """Compiles the statements that foldwise issues. It has no reflection."""

    name = "duckdb"
    driver = "foldwise"
    supports_statement_cache = True
    supports_native_boolean = True
    supports_native_decimal = True
    preparer = _AlwaysQuotingPreparer
    type_compiler_cls = PGTypeCompiler

    @classmethod
    def import_dbapi(cls) -> Any:
        """Import the driver."""
        import duckdb

        return duckdb

    def create_connect_args(self, url: URL) -> Any:
        """Return the arguments of `duckdb.connect`. The URL's parameters are DuckDB settings."""
        return [url.database], {"config": dict(url.query)}

    def connect(self, *args: Any, **kwargs: Any) -> Any:
        """Open a connection. It cannot be read-only while this process has a writable one to the same file."""
        try:
            return _SharedCursorConnection(self.loaded_dbapi.connect(*args, **kwargs))
        except self.loaded_dbapi.ConnectionException:
            return _SharedCursorConnection(self.loaded_dbapi.connect(*args, **kwargs | {"read_only": False}))

    def do_begin(self, dbapi_connection: Any) -> None:
        """Begin a transaction. Otherwise, DuckDB commits each statement."""
        dbapi_connection.begin()

    def do_rollback(self, dbapi_connection: Any) -> None:
        """Roll back, which DuckDB rejects if no transaction is open."""
        try:
            dbapi_connection.rollback()
        except self.loaded_dbapi.TransactionException as error:
            if "no transaction is active" not in str(error):
                raise
