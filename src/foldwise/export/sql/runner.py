"""Execution of an exported query in an in-process database, for verification."""

import sqlite3
from contextlib import closing
from importlib.util import find_spec
from typing import Any

import numpy as np
import polars as pl
from sqlglot import exp

from foldwise.export.graph.nodes import Graph
from foldwise.export.sql.dialects import KNOWN_DIALECTS, Dialect
from foldwise.export.sql.names import parse_table_name
from foldwise.export.sql.primitives import make_identifier, render_sql
from foldwise.export.sql.query_builder import to_sql
from foldwise.export.verification import RuntimeOutput

VERIFICATION_TABLE_NAME = "data"
ENGINE_DISPLAY_NAMES = {"duckdb": "DuckDB", "sqlite": "SQLite"}


def run_sql(query: str, dialect: Dialect, table_name: str, graph: Graph, frame: pl.DataFrame) -> RuntimeOutput:
    """Predict the rows of `frame` with `query`, in DuckDB or SQLite.

    A query for another database, or on a qualified table name, is regenerated from `graph` so that it can run here.
    """
    engine = select_engine(dialect)
    if engine != dialect or "." in table_name:
        table_name = VERIFICATION_TABLE_NAME
        query = to_sql(graph, engine, table_name)
    if graph.id_column is not None and graph.id_column not in frame.columns:
        frame = frame.with_row_index(graph.id_column)
    with closing(connect(engine)) as connection:
        create_table(connection, engine, table_name, frame)
        records = connection.execute(query).fetchall()

    runtime = ENGINE_DISPLAY_NAMES[engine.name]
    if engine != dialect:
        runtime += f" (standing in for {dialect.name}{'' if dialect.is_tested else ', on which no query has been run'})"
    # A record holds the row's ID, the prediction, and for a classifier the probabilities.
    predictions = [record[1] for record in records]
    if graph.classes:
        return RuntimeOutput(runtime, np.array([record[2:] for record in records], np.float64), labels=predictions)
    return RuntimeOutput(runtime, np.array(predictions, np.float64)[:, None], labels=None)


def select_engine(dialect: Dialect) -> Dialect:
    """Return the in-process database that verifies a query for `dialect`."""
    return KNOWN_DIALECTS["duckdb" if dialect.name != "sqlite" and find_spec("duckdb") else "sqlite"]


def connect(engine: Dialect) -> Any:
    """Return a connection to an empty in-memory database."""
    if engine.name == "sqlite":
        return sqlite3.connect(":memory:")
    import duckdb

    return duckdb.connect(":memory:", config={"autoinstall_known_extensions": False})


def create_table(
    connection: Any, engine: Dialect, table_name: str, frame: pl.DataFrame, sql_type: str | None = None
) -> None:
    """Create a table with the rows of `frame`. Its columns have `sql_type`, or else the types of their values."""
    column_definitions = [
        f"{render_sql(make_identifier(name), engine)} {sql_type or get_sql_type(dtype)}"
        for name, dtype in frame.schema.items()
    ]
    table = parse_table_name(table_name, engine)
    connection.execute(f"CREATE TABLE {render_sql(table, engine)} ({', '.join(column_definitions)})")
    # The database converts these from text, as it does when it loads a file.
    frame = frame.with_columns((pl.selectors.temporal() | pl.selectors.decimal()).cast(pl.String))
    connection.execute(render_sql(exp.insert(exp.values(frame.rows()), table, copy=False), engine))


def get_sql_type(dtype: pl.DataType) -> str:
    """Return the type of a database column with values of `dtype`."""
    if isinstance(dtype, pl.Datetime):
        return "TIMESTAMPTZ" if dtype.time_zone else "TIMESTAMP"
    if isinstance(dtype, pl.Decimal):
        return f"DECIMAL({dtype.precision}, {dtype.scale})"
    if dtype.is_integer():
        return "BIGINT"
    return {"String": "TEXT", "Boolean": "BOOLEAN", "Date": "DATE"}.get(str(dtype), "DOUBLE")
