"""The rows to split, with their IDs, groups and strata.

A unit is what gets assigned to a partition: a group if the rows are grouped, and otherwise a row.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl

from foldwise.io import Table, load_column
from foldwise.io.parsing.categories import cast_to_strings
from foldwise.splitting.files.fold_file import GROUP_COLUMN_PREFIX, RESERVED_COLUMN_PATTERN, check_ids
from foldwise.splitting.hashing import (
    HashArray,
    hash_matrix_rows,
    hash_splitmix64,
    hash_strings,
    hash_table_rows,
    make_unique_keys,
)
from foldwise.splitting.split_config import DEFAULT_FOLD_COUNT, SplitConfig
from foldwise.splitting.strata import StratificationColumn, factorize_column, has_class_labels
from foldwise.utils.arrays import Array, BoolArray, Int32Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param

# "specified" groups come from `group` or from predefined folds. The other origins are inferred.
type GroupOrigin = Literal["specified", "extended_file", "subject_column", "duplicates", "combined"]

_MAX_COARSE_BIN_COUNT = 10  # Limit on quantile bins when groups or further columns also constrain the assignment.


class GroupLeakageError(InputError):
    """Predefined or existing folds put the rows of one group in different partitions."""


@dataclass(frozen=True)
class RowGroups:
    """Sets of rows that must not be separated. `codes` has one entry per row, and `labels` one per group."""

    name: str
    codes: Int32Array
    labels: pl.Series
    origin: GroupOrigin = "specified"
    detection_reason: str = ""  # The evidence for inferred groups, for display only.
    is_id: bool = True  # Whether the group column is excluded from the features.

    @classmethod
    def from_column(cls, column: pl.Series, used_mask: BoolArray, source_name: str) -> RowGroups:
        """Group the rows by `column`, which must not be null in any used row."""
        codes, unique_values = factorize_column(column)
        null_mask = codes == len(unique_values)
        invalid_mask = null_mask & used_mask
        if invalid_mask.any():
            raise InputError(
                f'The group "{column.name}" is missing in row {invalid_mask.argmax() + 1:,} of {source_name}, so that '
                "row could leak into another fold. Specify a group for every row."
            )
        labels = cast_to_strings(unique_values).extend_constant(None, int(null_mask.any()))
        return cls(column.name, codes, labels)

    @classmethod
    def from_nullable_column(cls, column: pl.Series) -> RowGroups:
        """Group the rows by `column`. Each null row becomes a singleton group with a null label."""
        codes, unique_values = factorize_column(column)
        null_mask = codes == len(unique_values)
        singleton_codes = len(unique_values) + null_mask.cumsum() - 1
        codes = np.where(null_mask, singleton_codes, codes).astype(np.int32)
        labels = cast_to_strings(unique_values).extend_constant(None, int(null_mask.sum()))
        return cls(column.name, codes, labels)

    @property
    def is_inferred(self) -> bool:
        """Whether the groups apply although the user did not specify them."""
        return self.origin != "specified"

    @property
    def has_user_labels(self) -> bool:
        """Whether the labels are values from the user's data, and are therefore written to the fold file."""
        return self.origin not in ("duplicates", "combined")

    @property
    def has_unlabeled_rows(self) -> bool:
        """Whether some rows are singleton groups without a label."""
        return self.is_inferred and self.labels.has_nulls()

    @property
    def display_name(self) -> str:
        """The name of the grouping in messages."""
        if self.origin == "combined":
            return self.name
        return f'"{self.name}"' if self.has_user_labels else "duplicate rows"

    def to_column(self) -> pl.Series:
        """Return each row's group label as a column of the fold file."""
        return self.labels.gather(self.codes).alias(GROUP_COLUMN_PREFIX + self.name)


@dataclass(frozen=True)
class SplitData:
    """A table with its per-row IDs, groups and strata.

    `primary_column` is the target, or the first `stratify` column if there is no target.
    """

    table: Table
    used_mask: BoolArray
    ids: pl.Series | None
    groups: RowGroups | None
    primary_column: StratificationColumn | None
    secondary_columns: tuple[StratificationColumn, ...]
    is_stratified: bool

    @classmethod
    def from_table(
        cls,
        config: SplitConfig,
        table: Table,
        *,
        target: pl.Series | None,
        is_classification: bool,
        used_mask: BoolArray,
        default_groups: RowGroups | None = None,
    ) -> SplitData:
        """Read and validate the columns that `config` names. `default_groups` apply if it specifies no groups."""
        ids = None if config.id is None else _read_ids(table, config.id)
        groups = default_groups
        if config.resolved_group is not None:
            groups = RowGroups.from_column(resolve_column(table, config.group, "group"), used_mask, table.source_name)
            if target is not None and isinstance(config.group, str) and target.name == groups.name:
                raise InputError(
                    t'"{groups.name}" cannot be both the target and {Param("group")}. Choose another group column.'
                )

        raw_columns = {} if target is None else {target.name: (target, is_classification)}
        for name in config.stratify_columns:
            column = _get_canonical_column(table, name)
            raw_columns.setdefault(column.name, (column, has_class_labels(column)))
        max_bin_count = _compute_max_bin_count(config, used_mask, groups, len(raw_columns))
        columns = tuple(
            StratificationColumn.from_series(column, is_categorical, used_mask, max_bin_count)
            for column, is_categorical in raw_columns.values()
        )
        return cls(
            table=table,
            used_mask=used_mask,
            ids=ids,
            groups=groups,
            primary_column=columns[0] if columns else None,
            secondary_columns=columns[1:],
            is_stratified=config.stratify is not False,
        )

    @property
    def used_row_count(self) -> int:
        """The number of rows that take part in the splits."""
        return int(np.count_nonzero(self.used_mask))

    @property
    def used_unit_count(self) -> int:
        """The number of units that have a used row."""
        return int(self.compute_unit_mask(self.used_mask).sum())

    @property
    def unit_name(self) -> str:
        """The noun for a unit in messages."""
        return "row" if self.groups is None else "group"

    @cached_property
    def unit_codes(self) -> Int32Array:
        """The index of each row's unit."""
        return np.arange(len(self.used_mask), dtype=np.int32) if self.groups is None else self.groups.codes

    def compute_unit_mask(self, row_mask: BoolArray) -> BoolArray:
        """Return a mask of the units that have a row in `row_mask`."""
        if self.groups is None:
            return row_mask
        return np.bincount(self.unit_codes[row_mask], minlength=len(self.groups.labels)) > 0

    @property
    def stratification_columns(self) -> tuple[StratificationColumn, ...]:
        """The columns to stratify on, in order of priority."""
        if self._canonical_primary_column is None or not self.is_stratified:
            return ()
        return (self._canonical_primary_column, *self.secondary_columns)

    @cached_property
    def unit_keys(self) -> HashArray:
        """A unique hash for each unit, independent of the row order."""
        if self.groups is None:
            return self._row_keys
        label_keys = hash_strings(self.groups.labels.drop_nulls().to_list())
        if self.groups.has_unlabeled_rows:
            unlabeled_keys = self._row_keys[self.groups.codes >= len(label_keys)]
        else:
            unlabeled_keys = hash_strings([""] * self.groups.labels.null_count())
        return np.append(label_keys, unlabeled_keys)

    @cached_property
    def row_hashes(self) -> HashArray:
        """A hash of each row's ID or, without IDs, of its values in all columns but `primary_column`."""
        if self.ids is not None:
            return hash_strings(self.ids.to_list())
        primary_name = None if self.primary_column is None else self.primary_column.name
        names = [name for name in self.table.columns if name != primary_name]
        if self.table.matrix is not None and len(names) == len(self.table.columns):
            return hash_matrix_rows(self.table.matrix)
        return hash_table_rows((_get_canonical_column(self.table, name) for name in names), self.table.row_count)

    @cached_property
    def _row_keys(self) -> HashArray:
        """`row_hashes` made unique. Duplicates are numbered by their primary column's value, with unused rows last."""
        column = self._canonical_primary_column
        ranks: Array = ~self.used_mask
        if column is not None:
            value_ranks = column.codes if column.labels else factorize_column(column.values)[0]
            ranks = np.where(self.used_mask, value_ranks, len(self.used_mask))
        return make_unique_keys(self.row_hashes, ranks)

    @cached_property
    def _canonical_primary_column(self) -> StratificationColumn | None:
        """`primary_column` with its classes ordered by a hash of their rows, so renaming a class changes no fold."""
        column = self.primary_column
        if column is None or column.labels is None:
            return column
        if self.groups is None or self.groups.has_unlabeled_rows:
            hashes = self.row_hashes
        else:
            hashes = self.unit_keys[self.unit_codes]
        class_hashes = np.zeros(len(column.labels), dtype=np.uint64)
        np.add.at(class_hashes, column.codes[self.used_mask], hash_splitmix64(hashes[self.used_mask]))
        class_order = np.argsort(class_hashes, kind="stable")
        codes = np.argsort(class_order).astype(np.int32)[column.codes]
        return replace(column, codes=codes, labels=tuple(column.labels[code] for code in class_order))


def resolve_column(table: Table, name_or_values: Any, role: str) -> pl.Series:
    """Return the named column of `table`, or convert one value per row to a series that is named `role`."""
    if isinstance(name_or_values, str):
        return table.get_column(name_or_values)
    column = load_column(name_or_values, role).get_column(role)
    if len(column) != table.row_count:
        raise InputError(
            f"Got {len(column):,} {role} values for the {table.row_count:,} rows of {table.source_name}. "
            "Pass one value per row."
        )
    return column


def _read_ids(table: Table, id_column: str) -> pl.Series:
    ids = cast_to_strings(table.get_column(id_column))
    if RESERVED_COLUMN_PATTERN.fullmatch(ids.name.lower()):
        raise InputError(f'The column name "{ids.name}" is reserved in fold files. Rename the ID column.')
    check_ids(ids, table.source_name)
    return ids


def _compute_max_bin_count(
    config: SplitConfig, used_mask: BoolArray, groups: RowGroups | None, column_count: int
) -> int:
    """Return the largest number of quantile bins for which each bin can have a unit in every fold."""
    unit_count = np.count_nonzero(used_mask if groups is None else np.bincount(groups.codes[used_mask]))
    fold_count = DEFAULT_FOLD_COUNT if config.resolved_scheme == "holdout" else len(config.partition_weights)
    max_bin_count = int(unit_count // fold_count)
    if groups is not None or column_count > 1:
        return min(max_bin_count, _MAX_COARSE_BIN_COUNT)
    return max_bin_count


def _get_canonical_column(table: Table, name: str) -> pl.Series:
    """Return a column with integer categories as strings, so that a data frame and a file give the same folds."""
    column = table.get_column(name)
    return cast_to_strings(column) if table.columns[column.name].storage_type == "integer" else column
