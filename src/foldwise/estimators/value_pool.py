"""Pools of feature values, from which synthetic rows are assembled for a model to predict."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from foldwise.io import Table
from foldwise.io.frame_types import is_sparse_matrix
from foldwise.preprocessing.features import Features, Schema
from foldwise.preprocessing.passthrough import select_passthrough_columns
from foldwise.splitting.hashing import hash_splitmix64
from foldwise.utils.arrays import Array, Float64Array

NUMPY_GATHER_DTYPES = (pl.Float64, pl.Int64, pl.Float32)


@dataclass(frozen=True, eq=False)
class ValuePool:
    """Values of each used column, before encoding. The columns may differ in length."""

    parsed_columns: dict[str, pl.Series]  # As the table reader returns them, in the order of `Schema.used_columns`.
    raw_strings: dict[str, pl.Series]  # As a pipeline receives them, for the string columns that parsing changes.

    @classmethod
    def from_table(cls, schema: Schema, table: Table, passthrough_data: Any, row_indices: Array) -> Self:
        """Collect the values in these rows of `table` and of its `Features.passthrough_data`."""
        parsed_columns = {}
        raw_strings = {}
        for column_index, name in enumerate(schema.used_columns):
            column = _gather_values(table.get_column(name), row_indices)
            if column.dtype in (pl.Enum, pl.Categorical):
                column = column.cast(pl.String)
            parsed_columns[name] = column
            strings = (
                _extract_strings(passthrough_data, column_index, row_indices) if schema.passthrough_library else None
            )
            if strings is not None and not strings.equals(column, check_dtypes=True):
                raw_strings[name] = strings.alias(name)
        return cls(parsed_columns, raw_strings)

    def is_compatible_with(self, schema: Schema) -> bool:
        """Return whether the pool has exactly the columns that `schema` uses, all of one non-zero length."""
        column_names = tuple(self.parsed_columns | self.raw_strings)
        lengths = {len(column) for column in (*self.parsed_columns.values(), *self.raw_strings.values())}
        return column_names == schema.used_columns and len(lengths) == 1 and 0 not in lengths

    @property
    def row_count(self) -> int:
        """The length of the columns, provided that they have the same length."""
        return len(next(iter(self.parsed_columns.values())))

    def gather_rows(self, value_indices: Array) -> Self:
        """Assemble rows from `value_indices[column, row]`, each of which is an index into its column."""
        indices_by_name = dict(zip(self.parsed_columns, value_indices, strict=True))

        def gather_columns(columns: Mapping[str, pl.Series]) -> dict[str, pl.Series]:
            return {name: _gather_values(column, indices_by_name[name]) for name, column in columns.items()}

        return type(self)(gather_columns(self.parsed_columns), gather_columns(self.raw_strings))

    def concatenate(self, other_pool: ValuePool) -> Self:
        """Append the values of `other_pool` to each column that it has."""
        parsed_columns = dict(self.parsed_columns)
        raw_strings = dict(self.raw_strings)
        for name, column in other_pool.parsed_columns.items():
            parsed_columns[name] = _concatenate_series(self.parsed_columns[name], column)
            if name in self.raw_strings or name in other_pool.raw_strings:
                raw_strings[name] = _concatenate_series(self._get_strings(name), other_pool._get_strings(name))
        return type(self)(parsed_columns, raw_strings)

    def hash_values(self) -> Array:
        """Return [column, row] hashes that are equal for equal values of a column. The lengths must be equal."""
        columns = (self.parsed_columns | self.raw_strings).values()
        salted_hashes = [column.hash().to_numpy() + np.uint64(index) for index, column in enumerate(columns)]
        return np.stack([hash_splitmix64(hashes) for hashes in salted_hashes])

    def build_model_input(self, schema: Schema, value_indices: Array) -> tuple[Table, Features]:
        """Assemble rows as `gather_rows` does, and return them as a table and its features."""
        if not (schema.passthrough_library or schema.categories) and self._numeric_columns is not None:
            matrix = np.stack(list(map(np.take, self._numeric_columns, value_indices, strict=True)), 1)
            table = _build_table(schema, self.parsed_columns, matrix)
            return table, schema.extract_features(table, check_finite=False)
        gathered = self.gather_rows(value_indices)
        table = _build_table(schema, gathered.parsed_columns)
        features = schema.extract_features(table, check_finite=False)
        if self.raw_strings and schema.passthrough_library:
            raw_table = _build_table(schema, gathered.parsed_columns | gathered.raw_strings)
            passthrough_data = select_passthrough_columns(
                None, raw_table, schema.passthrough_columns, schema.passthrough_library
            )
            features = replace(features, passthrough_data=passthrough_data)
        return table, features

    @cached_property
    def _numeric_columns(self) -> list[Float64Array] | None:
        """All columns as arrays, or None unless every column holds floats or integers."""
        columns = self.parsed_columns.values()
        if all(column.dtype.is_float() or column.dtype.is_integer() for column in columns):
            return [column.to_numpy().astype(np.float64, copy=False) for column in columns]
        return None

    def _get_strings(self, name: str) -> pl.Series:
        return self.raw_strings[name] if name in self.raw_strings else self.parsed_columns[name].cast(pl.String)


def _build_table(schema: Schema, columns: Mapping[str, pl.Series], matrix: Float64Array | None = None) -> Table:
    """Return a table with the names of `columns`, and with the values of `matrix` if there is one."""
    metadata_by_name = {column.name: column for column in schema.input_columns}
    table_values = pl.DataFrame(list(columns.values())) if matrix is None else matrix
    return Table("the synthetic rows", {name: metadata_by_name[name] for name in columns}, table_values)


def _gather_values(column: pl.Series, indices: Array) -> pl.Series:
    """Index a series. NumPy has far less overhead per call than polars, which matters with thousands of columns."""
    if column.dtype in NUMPY_GATHER_DTYPES and not column.has_nulls():
        return pl.Series(column.name, column.to_numpy().take(indices))
    return column.gather(indices)


def _concatenate_series(head: pl.Series, tail: pl.Series) -> pl.Series:
    if head.dtype == tail.dtype:
        return pl.concat([head, tail], rechunk=True)
    return pl.concat([head.to_frame(), tail.to_frame(head.name)], how="vertical_relaxed", rechunk=True).to_series()


def _extract_strings(passthrough_data: Any, column_index: int, row_indices: Array) -> pl.Series | None:
    """Return these rows of one column of a frame or an array, or None unless they are strings."""
    if is_sparse_matrix(passthrough_data):
        return None
    if isinstance(passthrough_data, pl.DataFrame):
        series = passthrough_data.to_series(column_index)
        is_string = series.dtype in (pl.String, pl.Enum, pl.Categorical)
        return series.gather(row_indices).cast(pl.String) if is_string else None
    is_array = isinstance(passthrough_data, np.ndarray)
    column = passthrough_data[:, column_index] if is_array else passthrough_data.iloc[:, column_index]
    if column.dtype.kind not in "OUT":
        return None
    cells = column[row_indices].tolist() if is_array else column.iloc[row_indices].to_numpy(object, na_value=None)
    cells = [None if isinstance(cell, float) and np.isnan(cell) else cell for cell in cells]
    return pl.Series(cells, dtype=pl.String) if all(isinstance(cell, str | None) for cell in cells) else None
