"""Reading files, data frames and arrays into tables with typed columns, and writing tables."""

from foldwise.config.read_config import ReadOptions
from foldwise.io.column import Column, ColumnKind
from foldwise.io.loading import iter_coerced_chunks, load_column, load_table, read_table
from foldwise.io.readers.dataframe import is_unnamed_array
from foldwise.io.table import Table
from foldwise.io.writers.dispatch import write_chunks, write_table, write_with_added_columns

__all__ = [
    "Column",
    "ColumnKind",
    "ReadOptions",
    "Table",
    "is_unnamed_array",
    "iter_coerced_chunks",
    "load_column",
    "load_table",
    "read_table",
    "write_chunks",
    "write_table",
    "write_with_added_columns",
]
