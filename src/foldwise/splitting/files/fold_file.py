"""Reading and validation of fold files. The column names of a fold file determine its resampling scheme."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from foldwise.io import ReadOptions, load_table
from foldwise.io.column_names import quote_value
from foldwise.io.database.location import DatabaseTable
from foldwise.io.loading import read_raw_table
from foldwise.io.raw_table import RawTable
from foldwise.utils.arrays import Int32Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.formatting import pluralize
from foldwise.utils.messages import Param

type FoldLocation = Path | DatabaseTable

ROW_NUMBER_COLUMN = "row"
ROW_CHECKSUM_COLUMN = "row_check"
GROUP_COLUMN_PREFIX = "group_"
STRATUM_COLUMN_PREFIX = "stratum_"
RESERVED_COLUMN_PATTERN = re.compile(r"fold(_\d+)?|part|trains_from|(draws|trains)_\d+")
CREATE_FILE_HINT = 'Create one with the command "foldwise folds" or with FoldPlan.write.'

_MAX_INTEGER_VALUE = 1e7
_SIGNIFICANT_DIGITS_PATTERN = r"^0*(\d+)(?:\.0+)?$"


class FoldsChangedError(InputError):
    """Another writer changed the folds between the reading and the update of an extension."""


@dataclass(frozen=True)
class FoldFile:
    """The contents of a fold file or table as raw strings. The first column holds row IDs or row numbers."""

    path: FoldLocation
    frame: pl.DataFrame

    @classmethod
    def from_path(cls, path: FoldLocation) -> FoldFile:
        """Read a fold file or table."""
        if isinstance(path, DatabaseTable):
            raw_table = read_raw_table(path.location, ReadOptions(query=path.name), lambda _: True)
        else:
            raw_table = read_raw_table(path, ReadOptions(), lambda _: True)
        return cls.from_raw_table(raw_table, path)

    @classmethod
    def from_raw_table(cls, raw_table: RawTable, path: FoldLocation) -> FoldFile:
        """Validate the cells that were read from `path`. If there are only fold columns, number the rows."""
        names = raw_table.frame.columns
        frame = load_table(raw_table, raw_columns=names).frame
        # Databases and spreadsheets may change the case of column names.
        for name in names:
            if RESERVED_COLUMN_PATTERN.fullmatch(name.lower()) and name.lower() not in frame.columns:
                frame = frame.rename({name: name.lower()})
        if {"fold", "draws_1", "trains_1"}.isdisjoint(frame.columns):
            raise InputError(f'{path} is not a fold file: it has no column "fold". {CREATE_FILE_HINT}')
        unreserved_names = [name for name in frame.columns if not RESERVED_COLUMN_PATTERN.fullmatch(name)]
        id_column = min(unreserved_names, key=lambda name: _is_metadata_column(frame[name]), default=None)
        if id_column is None:
            frame = frame.insert_column(0, make_row_numbers(frame.height).cast(pl.String))
        elif id_column != frame.columns[0]:
            frame = frame.select(id_column, pl.exclude(id_column))
        # Users add and reorder columns, and the group column must be the last.
        ordered_names = sorted(frame.columns, key=lambda name: _is_group_column(name, frame.columns[0]))
        return cls(path, frame.select(ordered_names))

    @property
    def id_column(self) -> str:
        """The name of the column that identifies the rows."""
        return self.frame.columns[0]

    @property
    def is_positional(self) -> bool:
        """Whether the rows are identified only by their row number in the data."""
        if self.id_column.lower() != ROW_NUMBER_COLUMN:
            return False
        row_numbers = self.frame[self.id_column].cast(pl.Int64, strict=False)
        return row_numbers.sort().equals(make_row_numbers(len(row_numbers)))

    @property
    def group_column(self) -> str | None:
        """The name of the data column that the folds are grouped by, if any."""
        last_name = self.frame.columns[-1]
        return last_name.removeprefix(GROUP_COLUMN_PREFIX) if last_name.startswith(GROUP_COLUMN_PREFIX) else None

    @property
    def stratum_columns(self) -> list[str]:
        """The names of the file's columns that hold strata, in order of priority."""
        return [name for name in self.frame.columns[1:] if name.startswith(STRATUM_COLUMN_PREFIX)]

    def find_row_indices(self, ids: pl.Series) -> pl.Series:
        """Return the index in `frame` of each of `ids`, or null for an ID that the file lacks."""
        file_ids = self.frame[self.id_column]
        string_ids = ids.cast(pl.String)
        check_ids(file_ids, str(self.path))
        check_leading_zeros(string_ids, file_ids, self.path)
        return string_ids.replace_strict(file_ids, np.arange(len(file_ids)), default=None, return_dtype=pl.Int64)

    def make_id_column_error(self, requested_id_column: str) -> InputError:
        """Return the error for a requested ID column that differs from the file's."""
        return InputError(
            t'{self.path} identifies its rows by "{self.id_column}", not "{requested_id_column}". '
            t"Use {Param('id', self.id_column)}."
        )


def make_row_numbers(row_count: int) -> pl.Series:
    """Return the one-based row numbers that identify rows in the absence of an ID column."""
    return pl.Series(ROW_NUMBER_COLUMN, np.arange(1, row_count + 1))


def check_ids(ids: pl.Series, source_name: str) -> None:
    """Raise an InputError if `ids` has a null or a duplicate."""
    if ids.has_nulls():
        row_number = ids.is_null().arg_true()[0] + 1
        raise InputError(
            f'The ID "{ids.name}" is missing in row {row_number:,} of {source_name}. Specify an ID for every row.'
        )
    if ids.n_unique() < len(ids):
        duplicate_id = ids.filter(ids.is_duplicated())[0]
        row_numbers = (ids == duplicate_id).arg_true() + 1
        raise InputError(
            t'The ID {quote_value(duplicate_id)} in column "{ids.name}" occurs in rows {row_numbers[0]:,} and '
            t"{row_numbers[1]:,} of {source_name}. IDs must be unique, so choose another {Param('id')}. "
            t"To keep rows with the same value in one fold, use {Param('group')}."
        )


def check_leading_zeros(table_labels: pl.Series, file_labels: pl.Series, path: FoldLocation) -> None:
    """Raise an InputError if labels fail to match only because a spreadsheet removed leading zeros from either side."""
    table_only = _find_unmatched_numbers(table_labels, file_labels)
    if table_only.is_empty():
        return
    file_only = _find_unmatched_numbers(file_labels, table_labels)
    pairs = table_only.join(file_only, "digits", suffix="_in_file", maintain_order="left")
    if pairs.height:
        raise InputError(
            f'{pluralize(pairs["label"].n_unique(), "value")} of "{table_labels.name}" differ from those in {path} '
            f"only in zeros, such as {quote_value(pairs['label'][0])} for {quote_value(pairs['label_in_file'][0])}. "
            "Spreadsheets remove leading zeros: save that column as text, so that it is identical in both files."
        )


def find_numbered_columns(names: Iterable[str], prefix: str, start: int = 1) -> list[str]:
    """Return the names `{prefix}_{start}`, `{prefix}_{start + 1}` and so on, up to the first that `names` lacks."""
    available_names = set(names)
    numbered_names = []
    number = start
    while f"{prefix}_{number}" in available_names:
        numbered_names.append(f"{prefix}_{number}")
        number += 1
    return numbered_names


def find_repeat_columns(names: Iterable[str]) -> list[str]:
    """Return the name of each repeat's fold column: "fold", followed by "fold_2" and so on if `names` has them."""
    return ["fold", *find_numbered_columns(names, "fold", start=2)]


def parse_integer_column(column: pl.Series, source_name: str, null_value: int) -> pl.Series:
    """Parse a column of fold numbers or counts as non-negative integers, replacing nulls with `null_value`."""
    numbers = column.cast(pl.String).cast(pl.Float64, strict=False)
    is_valid_number = (numbers % 1 == 0) & numbers.is_between(0, _MAX_INTEGER_VALUE)
    is_valid = is_valid_number.fill_null(False) | column.is_null()
    if not is_valid.all():
        row_index = (~is_valid).arg_true()[0]
        raise InputError(
            f'Column "{column.name}" of {source_name} must hold integers >= 0, '
            f"got {quote_value(column[row_index])} in row {row_index + 1:,}."
        )
    return numbers.cast(pl.Int32).fill_null(null_value)


def parse_fold_indices(column: pl.Series, source_name: str) -> Int32Array:
    """Parse one-based fold numbers as zero-based indices. Both 0 and null become -1."""
    fold_numbers: Int32Array = parse_integer_column(column, source_name, null_value=0).to_numpy()
    return fold_numbers - 1


def _is_metadata_column(column: pl.Series) -> bool:
    """Return whether a column holds groups, strata or checksums. An ID with a name such as "group_id" is unique."""
    has_prefix = column.name.startswith((GROUP_COLUMN_PREFIX, STRATUM_COLUMN_PREFIX))
    return column.name == ROW_CHECKSUM_COLUMN or (has_prefix and column.n_unique() < len(column))


def _is_group_column(name: str, id_column: str) -> bool:
    return name != id_column and name.startswith(GROUP_COLUMN_PREFIX)


def _find_unmatched_numbers(labels: pl.Series, other_labels: pl.Series) -> pl.DataFrame:
    """Return the integer-like `labels` that are not in `other_labels`, each with its significant digits."""
    unmatched = labels.filter(~labels.is_in(other_labels.implode()))
    digits = unmatched.str.extract(_SIGNIFICANT_DIGITS_PATTERN)
    return pl.DataFrame({"label": unmatched, "digits": digits}).drop_nulls()
