"""An empty database of each supported kind, and plain access to it that does not go through foldwise."""

import secrets
import sqlite3
from contextlib import closing

import duckdb
import pytest
import sqlalchemy as sa

SERVER_BACKENDS = ["postgres", "mariadb"]


class Database:
    """A database whose `location` foldwise accepts. Statements quote names in the standard way."""

    def __init__(self, backend, location):
        self.backend = backend
        self.location = location

    @property
    def password(self):
        return sa.make_url(self.location).password

    def execute(self, *statements):
        """Run and commit `statements`, and return the rows of the last."""
        with closing(self._connect()) as connection:
            cursor = connection.cursor()
            if self.backend == "mariadb":
                cursor.execute("SET sql_mode = 'ANSI_QUOTES'")
            for statement in statements:
                cursor.execute(statement)
            rows = list(cursor.fetchall()) if cursor.description else []
            connection.commit()
            return rows

    def create_table(self, name, frame):
        """Create a table from a polars frame of integers, floats and strings."""
        sql_types = {"Int64": "BIGINT", "Float64": "DOUBLE PRECISION", "String": "VARCHAR(99)"}
        columns = ", ".join(f'"{column}" {sql_types[str(dtype)]}' for column, dtype in frame.schema.items())
        values = ", ".join(str(row).replace("None", "NULL") for row in frame.rows())
        self.execute(f'CREATE TABLE "{name}" ({columns})', f'INSERT INTO "{name}" VALUES {values}')

    def list_tables(self):
        if self.backend == "sqlite":
            return sorted(name for (name,) in self.execute("SELECT name FROM sqlite_master"))
        schema = "database()" if self.backend == "mariadb" else "current_schema()"
        rows = self.execute(f"SELECT table_name FROM information_schema.tables WHERE table_schema = {schema}")
        return sorted(name for (name,) in rows)

    def _connect(self):
        if self.backend in SERVER_BACKENDS:
            return sa.create_engine(self.location, poolclass=sa.NullPool).raw_connection()
        return (sqlite3 if self.backend == "sqlite" else duckdb).connect(self.location)


def create_database(request, tmp_path):
    """Create an empty database. On a server it is a new schema, which is faster to create than a database."""
    backend = request.param
    if backend not in SERVER_BACKENDS:
        return Database(backend, str(tmp_path / f"shop.{backend}"))
    server_url = request.getfixturevalue(f"{backend}_url")
    schema = f"s{secrets.token_hex(6)}"
    Database(backend, server_url).execute(f"CREATE SCHEMA {schema}")
    url = sa.make_url(server_url)
    if backend == "mariadb":
        url = url.set(database=schema)
    else:
        url = url.update_query_dict({"options": f"-csearch_path={schema} -ctimezone=Australia/Sydney"})
    return Database(backend, url.render_as_string(hide_password=False))


def on_backends(*backends):
    """Restrict a test that uses the fixture `database`."""
    return pytest.mark.parametrize("database", backends, indirect=True)
