"""A parsed table with its column metadata."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from foldwise.io import column_names
from foldwise.io.column import Column, format_code
from foldwise.io.parsing.categories import CategoryMatcher
from foldwise.io.readers.dataframe import convert_array_to_series
from foldwise.io.time_zones import to_local_times
from foldwise.utils.arrays import Array
from foldwise.utils.exceptions import InputError, format_suggestion


@dataclass(eq=False)
class Table:
    """Parsed rows in their original order, and the metadata of every column."""

    source_name: str
    columns: dict[str, Column] = field(repr=False)
    values: pl.DataFrame | Array = field(repr=False)
    notes: list[str] = field(default_factory=list)  # A note that refers to an option is a Message.
    has_column_names: bool = True
    # The read options that were applied, whether specified or detected.
    effective_options: dict[str, str | int] = field(default_factory=dict, repr=False)
    row_offset: int = 0  # The number of rows in earlier chunks of the same file.
    weight_column: str | None = None  # The column that the file declares as its sample weights.
    # The columns that a database stores as text. A key that is written back keeps that type, so that it can be joined.
    database_text_columns: frozenset[str] = frozenset()

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return len(self.values)

    @property
    def matrix(self) -> Array | None:
        """The caller's numeric array if the table wraps one, else None."""
        return self.values if isinstance(self.values, np.ndarray) else None

    @cached_property
    def frame(self) -> pl.DataFrame:
        """The values as a data frame, converted on first use if the table wraps an array."""
        if isinstance(self.values, pl.DataFrame):
            return self.values
        return pl.DataFrame([self.get_column(name) for name in self.columns])

    def get_column(self, name: str) -> pl.Series:
        """Return the values of the column that `name` resolves to."""
        name = self.resolve_column_name(name)
        if isinstance(self.values, pl.DataFrame):
            return self.values.get_column(name)
        return convert_array_to_series(self.values[:, self._column_indices[name]]).alias(name)

    def get_local_column(self, name: str) -> pl.Series:
        """Return the result of `get_column`, with times in the column's own zone rather than in UTC."""
        return to_local_times(self.get_column(name), self.columns[self.resolve_column_name(name)].calendar_zone)

    def resolve_column_name(self, name: str) -> str:
        """Return the exact name of the column that matches `name`, or raise InputError."""
        return column_names.resolve_name(name, self.columns, self.source_name)

    def resolve_category(self, name: str, label_or_code: object) -> Any:
        """Return the value in column `name` that matches `label_or_code`, or raise InputError if no row has it."""
        column = self.columns[self.resolve_column_name(name)]
        unique_values = self.get_column(name).drop_nulls().unique().sort()
        value_by_category = {format_code(value): value for value in unique_values}
        category = CategoryMatcher(value_by_category, column).match_value(format_code(label_or_code))
        if category in value_by_category:
            return value_by_category[category]
        hint = format_suggestion(str(label_or_code), value_by_category) if value_by_category else "The column is empty."
        raise InputError(f'No row of {self.source_name} has "{label_or_code}" in column "{column.name}". {hint}')

    def take_rows(self, indices_or_mask: Array | Sequence[int]) -> Table:
        """Return a table of the rows that an index array or a boolean mask selects."""
        row_indices = np.arange(self.row_count)[indices_or_mask]
        return replace(self, values=self.values[row_indices], notes=list(self.notes))

    @cached_property
    def _column_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.columns)}
