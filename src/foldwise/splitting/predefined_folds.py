"""Reading of predefined folds from a fold file, a column, an array, a splitter or a list of splits."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from foldwise.io import Table
from foldwise.io.column_names import quote_value
from foldwise.io.database.location import DatabaseTable
from foldwise.splitting.files.fold_file import (
    GROUP_COLUMN_PREFIX,
    ROW_CHECKSUM_COLUMN,
    ROW_NUMBER_COLUMN,
    STRATUM_COLUMN_PREFIX,
    FoldFile,
    FoldLocation,
    find_numbered_columns,
    find_repeat_columns,
    make_row_numbers,
    parse_fold_indices,
    parse_integer_column,
)
from foldwise.splitting.files.row_checksum import check_row_order
from foldwise.splitting.predefined_splits import build_splits_from_pairs, build_splits_from_splitter
from foldwise.splitting.schemes import (
    FINAL_TEST_PARTITION,
    TEST_PARTITION,
    TRAIN_PARTITION,
    UNASSIGNED,
    ExpandingWindowSplits,
    ExplicitSplits,
    HoldoutSplits,
    KFoldSplits,
    Resampling,
    StoredSplit,
    mask_to_indices,
)
from foldwise.splitting.split_data import RowGroups, SplitData, resolve_column
from foldwise.splitting.strata import factorize_column
from foldwise.utils.arrays import BoolArray, Int32Array
from foldwise.utils.atomic_write import expand_path
from foldwise.utils.exceptions import InputError, format_suggestion
from foldwise.utils.formatting import get_natural_sort_key
from foldwise.utils.messages import Param

# The numbered labels are those of SPSS Modeler's partition field, which calls the final test set "validation".
_PARTITION_BY_LABEL = {
    **dict.fromkeys(("train", "training", "1_training"), TRAIN_PARTITION),
    **dict.fromkeys(("test", "testing", "select", "2_testing"), TEST_PARTITION),
    **dict.fromkeys(("final", "3_validation"), FINAL_TEST_PARTITION),
    "gap": UNASSIGNED,
}
_MAX_PARTITION_LABEL_COUNT = 5  # Three partitions, "gap" and null.
_TRAIN_ONLY_LABEL = -1  # As in scikit-learn's PredefinedSplit.
_ARRAY_DESCRIPTION = "the folds given"


@dataclass(frozen=True)
class PredefinedFolds:
    """Predefined splits. `split_data` includes a fold file's groups. `source_columns` are the table's fold columns."""

    resampling: Resampling
    split_data: SplitData
    source_description: str
    source_columns: tuple[str, ...] = ()


def read_predefined_folds(
    folds: Any, split_data: SplitData, target: pl.Series | None, raw_groups: Any
) -> PredefinedFolds:
    """Convert any form of predefined `folds` to splits. Only a splitter uses `target` and `raw_groups`."""
    table = split_data.table
    if isinstance(folds, str) and folds in table.columns:
        return _read_table_column(folds, split_data)
    if isinstance(folds, DatabaseTable):
        return _read_fold_file(FoldFile.from_path(folds), split_data)
    if isinstance(folds, str | os.PathLike):
        if not os.path.isfile(expand_path(folds)):
            hint = "Check the path." if Path(folds).suffix else format_suggestion(str(folds), table.columns)
            raise InputError(t'"{folds}" is neither a fold file nor a column of {table.source_name}. {hint}')
        return _read_fold_file(FoldFile.from_path(expand_path(folds)), split_data)
    if hasattr(folds, "test_fold"):  # scikit-learn's PredefinedSplit.
        return PredefinedFolds(_parse_label_array(folds.test_fold, split_data), split_data, type(folds).__name__)
    if hasattr(folds, "split"):
        y = None if target is None else target.filter(split_data.used_mask).to_numpy()
        resampling = build_splits_from_splitter(folds, split_data, y, raw_groups)
        return PredefinedFolds(resampling, split_data, type(folds).__name__)
    if not isinstance(folds, Iterable):
        raise InputError(t"{Param('folds')} must be an integer, a Folds, a fold file or a splitter, got {folds!r}.")
    if not isinstance(folds, Iterator) and np.isscalar(next(iter(folds), None)):
        return PredefinedFolds(_parse_label_array(folds, split_data), split_data, _ARRAY_DESCRIPTION)
    return PredefinedFolds(build_splits_from_pairs(folds, split_data.used_mask), split_data, "the splits given")


def _read_table_column(name: str, split_data: SplitData) -> PredefinedFolds:
    """Read folds from the table's column `name`. A column named "fold" is read along with the other fold columns."""
    table = split_data.table
    if name == "fold" and table.matrix is None:
        columns = _select_fold_columns(table.frame)
    else:
        columns = {"fold": table.get_column(name)}
    resampling = _FoldColumnParser(split_data.used_mask, table.source_name, table.source_name).parse_columns(columns)
    source_columns = tuple(column.name for column in columns.values())
    return PredefinedFolds(resampling, split_data, f'column "{name}"', source_columns + _find_joined_strata(table))


def _read_fold_file(fold_file: FoldFile, split_data: SplitData) -> PredefinedFolds:
    table = split_data.table
    if fold_file.is_positional and (split_data.ids is None or split_data.ids.name != fold_file.id_column):
        ids = make_row_numbers(table.row_count)
        _check_row_numbers_apply(fold_file, table, ids)
    elif split_data.ids is None:
        raise InputError(
            t'{fold_file.path} identifies its rows by "{fold_file.id_column}". Specify that column with {Param("id")}.'
        )
    else:
        ids = split_data.ids
        fold_file = _set_id_column(fold_file, ids.name, table)

    file_row_indices = fold_file.find_row_indices(ids)
    unmatched_mask = file_row_indices.is_null().to_numpy() & split_data.used_mask
    if unmatched_mask.any():
        raise InputError(
            t"{fold_file.path} has no fold for {unmatched_mask.sum():,} of the rows of {table.source_name}, such as "
            t"the one with ID {quote_value(ids[int(unmatched_mask.argmax())])}. "
            t"Use {Param('extend')} instead of {Param('folds')} to assign folds to new rows."
        )
    aligned_frame = fold_file.frame.select(pl.all().gather(file_row_indices))
    if group_name := fold_file.group_column:
        file_groups = RowGroups.from_nullable_column(aligned_frame[GROUP_COLUMN_PREFIX + group_name].alias(group_name))
        if fold_file.is_positional and group_name in table.columns:
            _check_groups_match(file_groups, fold_file.path, table)
        if split_data.groups is None or split_data.groups.is_inferred:
            split_data = replace(split_data, groups=file_groups)

    columns = _select_fold_columns(aligned_frame)
    resampling = _FoldColumnParser(split_data.used_mask, table.source_name, str(fold_file.path)).parse_columns(columns)
    # The table has the fold columns too if it was written with them appended.
    source_columns = tuple(name for name in columns if name in table.columns)
    return PredefinedFolds(resampling, split_data, fold_file.path.name, source_columns + _find_joined_strata(table))


def _find_joined_strata(table: Table) -> tuple[str, ...]:
    """Return the columns that a join with a fold file added to `table`. One of them is a copy of the target."""
    return tuple(
        STRATUM_COLUMN_PREFIX + name for name in table.columns if STRATUM_COLUMN_PREFIX + name in table.columns
    )


def _check_row_numbers_apply(fold_file: FoldFile, table: Table, row_numbers: pl.Series) -> None:
    """Raise an InputError unless `table` has the row count and the row order that a positional fold file records."""
    if fold_file.frame.height != table.row_count:
        raise InputError(
            t"{fold_file.path} has {fold_file.frame.height:,} numbered rows, but {table.source_name} has "
            t"{table.row_count:,}. Use the original data, or recreate the folds with {Param('id')}."
        )
    if ROW_CHECKSUM_COLUMN in fold_file.frame.columns:
        checksums = fold_file.frame[ROW_CHECKSUM_COLUMN].gather(fold_file.find_row_indices(row_numbers))
        check_row_order(checksums, table, fold_file.path)


def _set_id_column(fold_file: FoldFile, id_name: str, table: Table) -> FoldFile:
    """Make `id_name` the file's ID column if the file has it. Otherwise, check that the file's own IDs can stand in."""
    if id_name in fold_file.frame.columns:
        return replace(fold_file, frame=fold_file.frame.select(id_name, pl.exclude(id_name)))
    if fold_file.id_column != ROW_NUMBER_COLUMN and fold_file.id_column in table.columns:
        raise fold_file.make_id_column_error(id_name)
    return fold_file


def _check_groups_match(file_groups: RowGroups, path: FoldLocation, table: Table) -> None:
    """Raise an InputError if any of the table's groups spans several groups of a positional fold file."""
    table_groups = RowGroups.from_nullable_column(table.get_column(file_groups.name))
    unique_pair_count = np.unique([file_groups.codes, table_groups.codes], axis=1).shape[1]
    if unique_pair_count > len(table_groups.labels):
        raise InputError(
            t'The groups of "{table_groups.name}" are in different rows in {table.source_name} and in {path}, which '
            t"identifies rows only by number. Restore the original row order, or recreate the folds with {Param('id')}."
        )


def _select_fold_columns(frame: pl.DataFrame) -> dict[str, pl.Series]:
    """Return the columns that hold assignments, from a fold file or from a table with appended folds."""
    if "fold" in frame.columns:
        names = find_repeat_columns(frame.columns)
        if "trains_from" in frame.columns:
            names.append("trains_from")
        if "part" in frame.columns and _parse_partition_labels(frame["part"]) is not None:
            names.append("part")
    else:
        names = find_numbered_columns(frame.columns, "draws") or find_numbered_columns(frame.columns, "trains")
    return {name: frame[name] for name in names}


def _parse_label_array(labels: Any, split_data: SplitData) -> Resampling:
    parser = _FoldColumnParser(split_data.used_mask, split_data.table.source_name, _ARRAY_DESCRIPTION)
    return parser.parse_labels(resolve_column(split_data.table, labels, "fold"))


@dataclass(frozen=True)
class _FoldColumnParser:
    """Converts fold columns to splits. Errors refer to the data as `table_name` and to the folds as `source_name`."""

    used_mask: BoolArray
    table_name: str
    source_name: str

    def parse_columns(self, columns: Mapping[str, pl.Series]) -> Resampling:
        """Infer the scheme from the column names, and parse the columns accordingly."""
        if "fold" not in columns:
            return self._parse_train_counts(columns)
        if "trains_from" in columns:
            return self._parse_expanding_window(columns)
        if "part" in columns:
            return self._parse_holdout(columns)
        repeats = [self.parse_labels(columns[name]) for name in find_repeat_columns(columns)]
        if len(repeats) == 1:
            return repeats[0]
        splits = (repeat.get_split(split_index) for repeat in repeats for split_index in range(len(repeat)))
        return build_splits_from_pairs(((split.train, split.test) for split in splits), self.used_mask)

    def parse_labels(self, labels: pl.Series) -> Resampling:
        """Return a holdout if `labels` are partition names, and otherwise one fold per unique label."""
        invalid_mask = labels.is_null().to_numpy() & self.used_mask
        if invalid_mask.any():
            raise InputError(
                f'"{labels.name}" of {self.source_name} is missing for row {invalid_mask.argmax() + 1:,} of '
                f"{self.table_name}. Specify a fold for every row."
            )
        partitions = _parse_partition_labels(labels)
        if partitions is not None:
            return self._make_holdout(partitions[None])
        folds, fold_count = _encode_fold_labels(labels, self.used_mask)
        has_train_only_rows = (folds[self.used_mask] == UNASSIGNED).any()
        if fold_count and has_train_only_rows:
            splits = [
                StoredSplit(train=None, test=mask_to_indices(self.used_mask & (folds == fold)), repeat=0, fold=fold)
                for fold in range(fold_count)
            ]
            return ExplicitSplits(splits, self.used_mask)
        if fold_count < 2:
            raise InputError(
                f'"{labels.name}" of {self.source_name} puts all rows in one fold. At least two folds are required.'
            )
        return KFoldSplits(folds[None], self.used_mask, fold_count)

    def _parse_train_counts(self, columns: Mapping[str, pl.Series]) -> Resampling:
        """Parse one column per split, in which a row has its count in the training set, or 0 if it is a test row."""

        def parse_split(column: pl.Series) -> tuple[Any, Int32Array]:
            train_counts = parse_integer_column(column, self.source_name, UNASSIGNED).to_numpy()
            train_indices = np.repeat(np.arange(len(train_counts)), train_counts.clip(0))
            return train_indices, mask_to_indices(train_counts == 0)

        resampling = build_splits_from_pairs(map(parse_split, columns.values()), self.used_mask)
        if "draws_1" in columns and isinstance(resampling, ExplicitSplits):
            return replace(resampling, column_prefix="draws")
        return resampling

    def _parse_expanding_window(self, columns: Mapping[str, pl.Series]) -> ExpandingWindowSplits:
        folds = parse_fold_indices(columns["fold"], self.source_name)
        fold_count = max(1, int(folds.max()) + 1)
        first_train_fold = parse_integer_column(columns["trains_from"], self.source_name, fold_count + 1).to_numpy() - 1
        overlap_mask = self.used_mask & (first_train_fold <= folds)
        if overlap_mask.any():
            raise InputError(
                f"Row {overlap_mask.argmax() + 1:,} of {self.table_name} is in both the training set and the test set "
                f"of a split in {self.source_name}. Recreate the folds."
            )
        return ExpandingWindowSplits(folds[None], self.used_mask, fold_count, first_train_fold)

    def _parse_holdout(self, columns: Mapping[str, pl.Series]) -> HoldoutSplits:
        names = find_repeat_columns(columns)
        assignments = np.array([parse_fold_indices(columns[name], self.source_name) for name in names])
        named_partitions = np.asarray(_parse_partition_labels(columns["part"]))
        is_consistent = np.array_equal(assignments[0][self.used_mask], named_partitions[self.used_mask])
        if not is_consistent or assignments.max() > FINAL_TEST_PARTITION:
            raise InputError(
                f'Columns "fold" and "part" of {self.source_name} disagree. Correct one, or recreate the folds.'
            )
        final_test_masks = assignments == FINAL_TEST_PARTITION
        if (final_test_masks != final_test_masks[0]).any():
            raise InputError(
                f'The "final" partition differs between repeats in {self.source_name}. Recreate the folds.'
            )
        return self._make_holdout(assignments)

    def _make_holdout(self, assignments: Int32Array) -> HoldoutSplits:
        return HoldoutSplits(assignments, self.used_mask, k=max(2, int(assignments.max()) + 1))


def _encode_fold_labels(labels: pl.Series, used_mask: BoolArray) -> tuple[Int32Array, int]:
    """Return each row's fold index and the fold count. Rows with `_TRAIN_ONLY_LABEL` are UNASSIGNED."""
    if not labels.dtype.is_numeric():
        numeric_labels = labels.cast(pl.String).cast(pl.Float64, strict=False)
        if numeric_labels.n_unique() == labels.n_unique() and numeric_labels.count() == labels.count():
            labels = numeric_labels
    codes, unique_labels = factorize_column(labels)
    null_code = len(unique_labels)
    if unique_labels.dtype == pl.String:
        # Natural order makes "Fold10" the tenth fold.
        natural_order = sorted(range(null_code), key=lambda code: get_natural_sort_key(unique_labels[code]))
        codes = np.argsort([*natural_order, null_code]).astype(np.int32)[codes]
    is_test_label = np.bincount(codes[used_mask], minlength=null_code + 1) > 0
    if labels.dtype.is_numeric():
        is_test_label[:null_code] &= unique_labels.to_numpy() != _TRAIN_ONLY_LABEL
    fold_by_code = np.where(is_test_label, np.cumsum(is_test_label) - 1, UNASSIGNED).astype(np.int32)
    return fold_by_code[codes], int(is_test_label.sum())


def _parse_partition_labels(labels: pl.Series) -> Int32Array | None:
    """Return each row's holdout partition, or None unless all `labels` are partition names."""
    if labels.dtype.is_numeric() or labels.n_unique() > _MAX_PARTITION_LABEL_COUNT:
        return None
    names = labels.cast(pl.String).str.to_lowercase().fill_null("gap")
    if not names.is_in(list(_PARTITION_BY_LABEL)).all():
        return None
    return names.replace_strict(_PARTITION_BY_LABEL, return_dtype=pl.Int32).to_numpy()
