"""Execution of a query on a temporary table, in SQLite, DuckDB, PostgreSQL or MariaDB."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass

import duckdb
import polars as pl
import psycopg
import pymysql
import sqlalchemy as sa

ENGINE_NAMES = ["sqlite", "duckdb", "postgres", "mysql"]
SQL_TYPES = {pl.String: "TEXT", pl.Float64: "FLOAT8", pl.Int64: "BIGINT", pl.Boolean: "BOOLEAN", pl.Date: "DATE"}


@dataclass(frozen=True)
class SqlEngine:
    """A database, by the name of its dialect. `url` is None if it runs in this process."""

    name: str
    url: str | None = None

    def connect(self):
        """Return a DB-API connection."""
        if self.name == "sqlite":
            return sqlite3.connect(":memory:")
        if self.name == "duckdb":
            return duckdb.connect(config={"threads": 1})
        url = sa.make_url(self.url)
        address = {"host": url.host, "port": url.port, "user": url.username, "password": url.password}
        if self.name == "postgres":
            return psycopg.connect(dbname=url.database, **address)
        return pymysql.connect(database=url.database, **address)

    def run_query(self, query, frame, table_name="data", sql_types=None, utc_offset_hours=0, quote_names=True):
        """Return the result of `query` on a table with the rows of `frame`.

        `sql_types` overrides the types of some columns. The rows are inserted in UTC, and the query runs in a
        connection at `utc_offset_hours`.
        """
        quote = self._quote_identifier if quote_names else str
        sql_types = {name: self._get_sql_type(dtype) for name, dtype in frame.schema.items()} | (sql_types or {})
        definitions = ", ".join(f"{quote(name)} {sql_type}" for name, sql_type in sql_types.items())
        if self.name == "mysql":
            frame = frame.with_columns(pl.selectors.datetime(time_zone="*").dt.convert_time_zone("UTC"))
            frame = frame.with_columns(pl.selectors.datetime().dt.replace_time_zone(None))
            frame = frame.with_columns(pl.selectors.float().fill_nan(None))
        records = frame.with_columns(pl.selectors.temporal().dt.to_string()).rows()
        is_server = self.url is not None
        placeholders = f"({', '.join('%s' if is_server else '?' for _ in frame.columns)})"
        with closing(self.connect()) as connection:
            cursor = connection.cursor()
            self._set_utc_offset(cursor, 0)
            cursor.execute(f"CREATE TEMPORARY TABLE {quote(table_name)} ({definitions})")
            insert = f"INSERT INTO {quote(table_name)} VALUES {', '.join([placeholders] * len(records))}"
            cursor.execute(insert, [value for record in records for value in record])
            self._set_utc_offset(cursor, utc_offset_hours)
            cursor.execute(query)
            column_names = [column[0] for column in cursor.description]
            return pl.DataFrame(list(cursor.fetchall()), column_names, orient="row", infer_schema_length=None)

    def _quote_identifier(self, name):
        quote = "`" if self.name == "mysql" else '"'
        return quote + name.replace(quote, 2 * quote) + quote

    def _get_sql_type(self, dtype):
        if dtype != pl.Datetime:
            return SQL_TYPES.get(dtype.base_type(), "BIGINT")
        if self.name == "mysql":
            return "TIMESTAMP(6) NULL" if dtype.time_zone else "DATETIME(6)"
        return "TIMESTAMPTZ" if dtype.time_zone else "TIMESTAMP"

    def _set_utc_offset(self, cursor, hours):
        if self.name == "mysql":
            cursor.execute(f"SET time_zone = '{hours:+03}:00'")
        elif self.name != "sqlite":
            cursor.execute(f"SET TimeZone = 'Etc/GMT{-hours:+}'")  # These zones have the opposite sign.
