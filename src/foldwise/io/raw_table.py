"""The output of a reader: cells and format metadata, before column kinds are inferred."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from foldwise.io.column import Column
from foldwise.io.column_names import escape_polars_name, resolve_name
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import MessageLike, Param

IN_MEMORY_SOURCE_NAME = "the table"
MAX_CAUSE_LENGTH = 160


@dataclass
class RawTable:
    """The unparsed cells of a table or of one chunk of it."""

    name: str
    frame: pl.DataFrame
    notes: list[str] = field(default_factory=list)
    has_native_types: bool = True  # Whether the format stores dtypes, so that digit strings are strings on purpose.
    has_column_names: bool = True
    is_database: bool = False
    row_offset: int = 0  # The number of rows in earlier chunks.
    row_locator: Callable[[int], str] | None = None  # Maps a row index to its location in the file, such as "line 7".
    raw_header: list[str] | None = None  # The column names before normalization and deduplication.
    aliases: dict[str, str] = field(default_factory=dict)  # Maps a name in one header row to the merged name.
    separator: str | None = None
    effective_options: dict[str, str | int] = field(default_factory=dict)
    column_metadata: dict[str, Column] = field(default_factory=dict)  # As declared by the format.
    # The metadata of a statistical file, as keyword arguments for `pyreadstat.write_sav`.
    data_dictionary: dict[str, Any] = field(default_factory=dict)
    weight_column: str | None = None

    def format_row_location(self, row_index: int) -> str:
        """Return the 1-based location of a row in its source, for a message."""
        return self.row_locator(row_index) if self.row_locator else f"row {self.row_offset + row_index + 1}"

    def rename_columns(self, requested_names: Mapping[str, str]) -> RawTable:
        """Return a copy in which each key of `requested_names` is renamed to its value, in the metadata too."""
        new_names = {
            resolve_name(old_name, self.frame.columns, self.name): escape_polars_name(new_name)
            for old_name, new_name in requested_names.items()
        }
        names = [new_names.get(name, name) for name in self.frame.columns]
        for new_name in new_names.values():
            if names.count(new_name) > 1:
                raise InputError(t'{Param("rename")} would give {self.name} two columns "{new_name}". Rename both.')

        def rename_keys(values_by_name: dict[str, Any]) -> dict[str, Any]:
            return {new_names.get(name, name): value for name, value in values_by_name.items()}

        return replace(
            self,
            frame=self.frame.rename(new_names),
            aliases={alias: new_names.get(name, name) for alias, name in self.aliases.items()},
            column_metadata={
                name: replace(column, name=name) for name, column in rename_keys(self.column_metadata).items()
            },
            data_dictionary={
                keyword: rename_keys(value) if isinstance(value, dict) else value
                for keyword, value in self.data_dictionary.items()
            },
            weight_column=self.weight_column and new_names.get(self.weight_column, self.weight_column),
        )

    def is_manually_entered(self, column_name: str) -> bool:
        """Return whether a column's strings may be manual input, unlike the categories of a categorical dtype."""
        return column_name not in self.column_metadata or bool(self.data_dictionary)


def make_read_error(file_name: str, format_name: str, error: BaseException, hint: MessageLike = "") -> InputError:
    """Return the error for a file that a library failed to read. `hint` is appended, and starts with a space."""
    description = str(error).strip() or type(error).__name__
    cause = description.splitlines()[0][:MAX_CAUSE_LENGTH].rstrip(".")
    return InputError(
        t"Cannot read {file_name} as {format_name} ({cause}). "
        t"It may be corrupt or truncated: save or copy it again.{hint}"
    )
