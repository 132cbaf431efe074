"""Extension of a fold file to a new version of the data, such that no existing row changes its fold."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import sqrt

import numpy as np
import polars as pl

from foldwise.io.column_names import format_values, match_names, quote_value
from foldwise.io.database.location import DatabaseTable
from foldwise.io.writers.dispatch import make_table_writer, write_table
from foldwise.splitting.files.fold_file import (
    GROUP_COLUMN_PREFIX,
    STRATUM_COLUMN_PREFIX,
    FoldFile,
    FoldsChangedError,
    check_leading_zeros,
    find_repeat_columns,
    parse_fold_indices,
    parse_integer_column,
)
from foldwise.splitting.files.fold_table import insert_new_rows
from foldwise.splitting.files.strata_columns import ExtendedStrata, format_strata, match_strata
from foldwise.splitting.schemes import UNASSIGNED
from foldwise.splitting.split_config import DEFAULT_FOLD_COUNT, SplitConfig
from foldwise.splitting.split_data import GroupLeakageError, RowGroups, SplitData
from foldwise.splitting.strata import factorize_column
from foldwise.splitting.stratification.assignment import FixedRows
from foldwise.utils.arrays import Array, Int32Array
from foldwise.utils.atomic_write import lock_file
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param

_BASE_SIZE_TOLERANCE = 0.02  # Allowed deviation of a holdout partition's fraction, before the term for rounding.


@dataclass(frozen=True)
class ExistingAssignment:
    """A fold file matched to a table by ID.

    `assignments` has shape (repeats, units) and holds the partition that the file fixes for each unit, or UNASSIGNED.
    `absent_rows` are the file's rows whose IDs are not in the table.
    """

    fold_file: FoldFile
    assignments: Int32Array
    matched_row_count: int
    absent_rows: pl.DataFrame
    strata: tuple[ExtendedStrata, ...]

    @property
    def is_increment(self) -> bool:
        """Whether the table is an addition to the file's rows, as opposed to a new version of them.

        The absent rows of an increment count toward the balance. Those of a new version have been removed from it.
        """
        return self.absent_rows.height > self.matched_row_count

    @classmethod
    def from_fold_file(cls, fold_file: FoldFile, split_data: SplitData) -> ExistingAssignment:
        """Look up the partition of each unit of `split_data`, which must have IDs."""
        assert split_data.ids is not None
        groups = split_data.groups
        matches = fold_file.find_row_indices(split_data.ids)
        # Parallel arrays: the file's row `file_row_indices[i]` fixes the partition of the unit `unit_indices[i]`.
        unit_indices = split_data.unit_codes[matches.is_not_null().to_numpy()]
        file_row_indices = matches.drop_nulls().to_numpy()
        absent_mask = np.ones(fold_file.frame.height, dtype=bool)
        absent_mask[file_row_indices] = False
        file_assignments = _parse_assignments(fold_file)

        if groups is not None and groups.has_user_labels and fold_file.group_column:
            # A group keeps its partition even if all of its earlier rows are absent from the table.
            group_codes = _match_group_labels(fold_file, groups)
            absent_member_indices = np.flatnonzero(absent_mask & (group_codes != UNASSIGNED))
            unit_indices = np.append(unit_indices, group_codes[absent_member_indices])
            file_row_indices = np.append(file_row_indices, absent_member_indices)
        if not matches.count():
            _check_id_format(fold_file, split_data.ids, split_data.table.source_name)

        unit_count = split_data.table.row_count if groups is None else len(groups.labels)
        assignments = np.full((len(file_assignments), unit_count), UNASSIGNED, dtype=np.int32)
        assignments[:, unit_indices] = file_assignments[:, file_row_indices]
        if groups is not None:
            conflict_mask = (assignments[:, unit_indices] != file_assignments[:, file_row_indices]).any(axis=0)
            if conflict_mask.any():
                label = groups.labels[int(unit_indices[conflict_mask.argmax()])]
                raise GroupLeakageError(
                    f'Group {quote_value(label)} of "{groups.name}" has rows in different folds of {fold_file.path}, '
                    "and existing rows cannot be reassigned. Correct the group, or create new folds."
                )
        absent_rows = fold_file.frame.filter(absent_mask)
        strata = _extend_strata(fold_file, split_data, matches, absent_rows)
        existing = cls(fold_file, assignments, matches.count(), absent_rows, strata)
        if existing.is_increment and groups is not None and not groups.is_inferred and not fold_file.group_column:
            raise InputError(
                t'{fold_file.path} does not record the groups of "{groups.name}", so new rows cannot join them. '
                t"Include the existing rows in {split_data.table.source_name}, or omit {Param('group')}."
            )
        return existing

    def apply_strata(self, split_data: SplitData) -> SplitData:
        """Return `split_data` stratified on the file's columns, and then on its own others."""
        if not self.fold_file.stratum_columns or not split_data.is_stratified:
            return split_data
        primary_column, *secondary_columns = (strata.to_stratification_column() for strata in self.strata)
        return replace(split_data, primary_column=primary_column, secondary_columns=tuple(secondary_columns))

    def to_fixed_rows(self, split_data: SplitData) -> FixedRows | None:
        """Return the absent rows that count toward the balance, if any do."""
        if not self.is_increment:
            return None
        strata = self.strata if split_data.is_stratified else ()
        used_mask = np.ones(self.absent_rows.height, dtype=bool)
        if strata and not split_data.used_mask.all():
            used_mask = strata[0].absent_labels.is_not_null().to_numpy()
        return FixedRows(
            assignments=_parse_assignments(replace(self.fold_file, frame=self.absent_rows)),
            used_mask=used_mask,
            column_codes=[factorize_column(pl.concat([item.labels, item.absent_labels]))[0] for item in strata],
        )

    def iter_missing_strata_findings(self, split_data: SplitData) -> Iterator[tuple[str, str]]:
        """Yield a finding for each column that the file is stratified on and that the table lacks."""
        for strata in self.strata:
            if strata.values is None and split_data.is_stratified:
                message = (
                    f'{self.fold_file.path} is stratified on "{strata.name}", which {split_data.table.source_name} '
                    "lacks, so the new rows are not balanced on it."
                )
                yield "missing_strata", message

    def append_absent_rows(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return the fold file contents `frame` with `absent_rows`, which come first if `frame` is an increment."""
        absent_rows = self.absent_rows.rename({self.fold_file.id_column: frame.columns[0]})
        integer_columns = [
            parse_integer_column(absent_rows[name], str(self.fold_file.path), null_value=0)
            for name in absent_rows.columns
            if name in frame.columns and frame[name].dtype.is_integer()
        ]
        absent_rows = absent_rows.with_columns(integer_columns)
        frames = [frame.clear(), absent_rows, frame] if self.is_increment else [frame, absent_rows]
        return pl.concat(frames, how="diagonal")

    def update_file(self, frame: pl.DataFrame, allow_other_rows: bool = True) -> None:
        """Add the new rows of `frame` to the fold file or table, unless it has changed since it was read.

        With `allow_other_rows`, a table may have gained rows that do not contradict `frame`.
        """
        path = self.fold_file.path
        if isinstance(path, DatabaseTable):
            insert_new_rows(path, self.fold_file, frame, allow_other_rows)
            return
        with lock_file(path):
            if not FoldFile.from_path(path).frame.equals(self.fold_file.frame):
                raise FoldsChangedError(
                    f"{path} changed while it was being extended, and was not overwritten. Run again."
                )
            with make_table_writer(path, force=True).stage_file() as temp_path:
                write_table(self.append_absent_rows(frame), temp_path)


def resolve_config_from_file(fold_file: FoldFile, config: SplitConfig) -> SplitConfig:
    """Fill in `k`, `repeats` and `id` from `fold_file`. Raise an InputError if `config` conflicts with the file."""
    path = fold_file.path
    _check_extendable(fold_file, config)
    assignments = _parse_assignments(fold_file)
    repeat_count = len(assignments)
    fold_count = int(assignments.max()) + 1
    is_holdout = "part" in fold_file.frame.columns
    if config.repeats not in (None, repeat_count):
        raise InputError(
            t"{path} was created with {Param('repeats', repeat_count)}, not {config.repeats}. Use the same value."
        )
    if is_holdout:
        _check_holdout_sizes(fold_file, assignments[0], config)
    elif config.resolved_scheme == "holdout":
        raise InputError(t"{path} has {fold_count} folds, not a holdout. Omit {Param('scheme')} and {Param('sizes')}.")
    elif fold_count < 2:
        raise InputError(f"{path} puts all rows in one fold. Create new folds.")
    elif config.k not in (None, fold_count):
        raise InputError(
            t"{path} has {fold_count} folds, not {config.k}. Use {Param('k', fold_count)}, or create new folds."
        )
    return replace(
        config,
        k=DEFAULT_FOLD_COUNT if is_holdout else fold_count,
        repeats=repeat_count,
        id=config.id or fold_file.id_column,
    )


def _check_extendable(fold_file: FoldFile, config: SplitConfig) -> None:
    """Raise an InputError unless the file's scheme and columns allow it to be extended under `config`."""
    path = fold_file.path
    names = fold_file.frame.columns
    group_column = fold_file.group_column
    has_time_gap = "part" in names and "gap" in fold_file.frame["part"]
    if "fold" not in names or "trains_from" in names or has_time_gap:
        raise InputError(
            f"Only k-fold and random holdout files can be extended, and {path} is neither. Create new folds."
        )
    if fold_file.is_positional and config.id != fold_file.id_column:
        raise InputError(
            t"{path} identifies its rows only by number, so they cannot be matched to new data. "
            t"Recreate the folds with {Param('id')}."
        )
    if config.id is not None and config.id.strip().casefold() != fold_file.id_column.casefold():
        raise fold_file.make_id_column_error(config.id)
    if group_column and isinstance(config.group, str) and config.group != group_column:
        raise InputError(
            t'{path} is grouped by "{group_column}", not "{config.group}". Use {Param("group", group_column)}.'
        )
    expected_names = {fold_file.id_column, "part", *find_repeat_columns(names), f"{GROUP_COLUMN_PREFIX}{group_column}"}
    extra_names = [name for name in names if name not in {*expected_names, *fold_file.stratum_columns}]
    if extra_names and not isinstance(path, DatabaseTable):  # A table's existing rows are never rewritten.
        raise InputError(
            f"Extending {path} would lose its columns {format_values(extra_names)}. Extend a copy without them."
        )


def _check_id_format(fold_file: FoldFile, ids: pl.Series, source_name: str) -> None:
    """Raise an InputError if most of `ids`, of which the file has none, match it apart from case and punctuation."""
    file_ids = fold_file.frame[fold_file.id_column]
    keys, file_keys = (labels.str.to_lowercase().str.replace_all(r"\W|_", "") for labels in (ids, file_ids))
    is_similar = keys.is_in(file_keys.implode()) & keys.str.contains(r"\D")  # 1-23 and 12-3 are distinct.
    if 2 * is_similar.sum() > min(len(ids), len(file_ids)):
        index = is_similar.arg_true()[0]
        raise InputError(
            f"None of the IDs in {source_name} (such as {quote_value(ids[index])}) is in {fold_file.path} "
            f"(such as {quote_value(file_ids.filter(file_keys == keys[index])[0])}), but they differ only in case or "
            "punctuation. Use the same ID format in both."
        )


def _extend_strata(
    fold_file: FoldFile, split_data: SplitData, file_row_indices: pl.Series, absent_rows: pl.DataFrame
) -> tuple[ExtendedStrata, ...]:
    """Return the file's strata, followed by those that only `split_data` has."""
    table = split_data.table
    requested_columns = {column.name: column for column in split_data.stratification_columns}
    all_strata = []
    for stored_name in fold_file.stratum_columns:
        name = stored_name.removeprefix(STRATUM_COLUMN_PREFIX)
        name = match_names([name], {*table.columns, *requested_columns}).get(name, name)
        values = table.get_column(name) if name in table.columns else None
        if name in requested_columns:
            values = requested_columns.pop(name).values
        stored_labels = fold_file.frame[stored_name]
        labels = stored_labels.gather(file_row_indices)
        if values is not None:
            labels = match_strata(values, stored_labels).fill_null(labels)
        all_strata.append(ExtendedStrata(labels, absent_rows[stored_name], values))
    for column in requested_columns.values():
        labels = format_strata(column)
        all_strata.append(ExtendedStrata(labels, labels.clear(absent_rows.height), column.values))
    return tuple(all_strata)


def _check_holdout_sizes(fold_file: FoldFile, partitions: Int32Array, config: SplitConfig) -> None:
    actual_fractions = np.bincount(partitions) / len(partitions)
    expected_fractions = np.array(config.partition_weights) / sum(config.partition_weights)
    if fold_file.group_column:
        group_count = fold_file.frame[:, -1].n_unique()
        tolerance = _BASE_SIZE_TOLERANCE + 1 / sqrt(group_count)
    else:
        tolerance = _BASE_SIZE_TOLERANCE + 2 / len(partitions)
    if (
        config.resolved_scheme != "holdout"
        or len(expected_fractions) != len(actual_fractions)
        or np.abs(expected_fractions - actual_fractions).max() > tolerance
    ):
        percentages = ",".join(f"{100 * fraction:.0f}" for fraction in actual_fractions)
        raise InputError(
            t"{fold_file.path} is a holdout with sizes of about {percentages}. "
            t"Specify the {Param('sizes')} that it was created with."
        )


def _match_group_labels(fold_file: FoldFile, groups: RowGroups) -> Array:
    """Return the code in `groups` of each file row's group, or UNASSIGNED if the table lacks that group."""
    table_labels = groups.labels.drop_nulls().alias(groups.name)
    file_labels = fold_file.frame[f"{GROUP_COLUMN_PREFIX}{fold_file.group_column}"]
    check_leading_zeros(table_labels, file_labels.drop_nulls(), fold_file.path)
    codes = file_labels.replace_strict(table_labels, np.arange(len(table_labels)), default=UNASSIGNED)
    return codes.fill_null(UNASSIGNED).to_numpy()


def _parse_assignments(fold_file: FoldFile) -> Int32Array:
    """Return the zero-based folds, with shape (repeats, file rows)."""
    names = find_repeat_columns(fold_file.frame.columns)
    assignments = np.array([parse_fold_indices(fold_file.frame[name], str(fold_file.path)) for name in names])
    unassigned_mask = (assignments == UNASSIGNED).any(axis=0)
    if unassigned_mask.any():
        raise InputError(
            f"Row {unassigned_mask.argmax() + 1:,} of {fold_file.path} has no fold. Specify a fold number >= 1."
        )
    return assignments
