"""Validation of finished splits: errors for unusable ones, and findings for imperfect ones."""

from collections.abc import Iterator, Sequence

import numpy as np

from foldwise.io.column_names import format_values, quote_value
from foldwise.splitting.incremental_assignment import ExistingAssignment
from foldwise.splitting.schemes import (
    FINAL_TEST_PARTITION,
    HOLDOUT_PARTITION_NAMES,
    UNASSIGNED,
    BootstrapSplits,
    ExpandingWindowSplits,
    ExplicitSplits,
    HoldoutSplits,
    KFoldSplits,
    Resampling,
)
from foldwise.splitting.split_config import NO_GROUP
from foldwise.splitting.split_data import GroupLeakageError, RowGroups, SplitData
from foldwise.splitting.strata import Strata
from foldwise.splitting.stratification.round_robin import compute_contingency_table
from foldwise.utils.arrays import Array, Int32Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.formatting import pluralize
from foldwise.utils.messages import Message, MessageLike, Param

type CodedMessage = tuple[str, str]

DISABLE_GROUPING_HINT = Message(t"If rows are independent, use {Param('group', NO_GROUP)}.")

_MAX_LISTED_CLASSES = 5
_MAX_LISTED_FOLDS = 12
_MAX_FOLD_SIZE_RATIO = 1.5
_MAX_CONTINGENCY_TABLE_SIZE = 10**7


def check_folds_nonempty(resampling: Resampling, split_data: SplitData, hint: MessageLike) -> None:
    """Raise an InputError that ends with `hint` if a partition or the first training set is empty."""
    if isinstance(resampling, BootstrapSplits | ExplicitSplits):
        return
    source_name = split_data.table.source_name
    for partitions in resampling.assignments:
        # Bin 0 collects the unassigned rows.
        partition_sizes = np.bincount(partitions[split_data.used_mask] + 1, minlength=resampling.k + 1)[1:]
        if not partition_sizes.all():
            empty_partition = _format_partitions(resampling, [int(partition_sizes.argmin())])
            raise InputError(
                t"None of the {split_data.used_row_count:,} usable rows of {source_name} is in "
                t"{empty_partition}. {hint}"
            )
    if isinstance(resampling, ExpandingWindowSplits) and not len(resampling.get_split(0).train):
        raise InputError(t"The first split of {source_name} has no training rows. {hint}")


def check_group_leakage(resampling: Resampling, split_data: SplitData, source_description: str) -> None:
    """Raise a GroupLeakageError if a group is in more than one of a split's training, test and final test sets."""
    groups = split_data.groups
    if groups is None:
        return
    for split_index in range(len(resampling)):
        split = resampling.get_split(split_index)
        index_sets = [split.train, split.test]
        if isinstance(resampling, HoldoutSplits):
            index_sets.append(resampling.get_partition_indices(FINAL_TEST_PARTITION))
        group_masks = [np.bincount(groups.codes[indices], minlength=len(groups.labels)) > 0 for indices in index_sets]
        leakage_mask = np.sum(group_masks, axis=0) > 1
        if leakage_mask.any():
            label = groups.labels[int(leakage_mask.argmax())]
            raise GroupLeakageError(
                t'Group {quote_value(label)} of "{groups.name}" is on both sides of split {split_index + 1} of '
                t"{source_description}. Use folds that do not split groups, or omit {Param('group')}."
            )


def iter_rare_class_findings(resampling: Resampling, split_data: SplitData) -> Iterator[CodedMessage]:
    """Yield findings for the classes that are absent from some fold, rarest first."""
    column = split_data.primary_column
    if column is None or column.labels is None:
        return
    labels = column.labels
    codes = column.codes[split_data.used_mask]
    class_sizes = np.bincount(codes, minlength=len(labels))
    rare_mask = class_sizes == 1
    counts_by_fold = None
    # With one unit per fold, every fold is expected to lack classes.
    if not isinstance(resampling, BootstrapSplits | ExplicitSplits) and resampling.k < split_data.used_unit_count:
        rare_mask = class_sizes > 0
        if len(labels) * resampling.k <= _MAX_CONTINGENCY_TABLE_SIZE:
            fold_numbers = resampling.assignments[0][split_data.used_mask] + 1  # 0 for unassigned rows.
            counts_by_fold = compute_contingency_table(codes, fold_numbers, len(labels), resampling.k + 1)[:, 1:]
            rare_mask &= ~counts_by_fold.all(axis=1)

    rare_codes = sorted(np.flatnonzero(rare_mask).tolist(), key=lambda code: (class_sizes[code], labels[code]))
    for code in rare_codes[:_MAX_LISTED_CLASSES]:
        class_size = int(class_sizes[code])
        message = f'Class {quote_value(labels[code])} of "{column.name}" has {pluralize(class_size, "row")}'
        if counts_by_fold is None:
            is_unseen_in_training = class_size == 1
        else:
            empty_folds = np.flatnonzero(counts_by_fold[code] == 0).tolist()
            message += f", and none in {_format_partitions(resampling, empty_folds)}"
            is_unseen_in_training = isinstance(resampling, KFoldSplits) and counts_by_fold[code].max() == class_size
        if is_unseen_in_training:
            message += ". It is absent from the training set of the split that tests it"
        yield "rare_class", f"{message}."
    if unlisted_codes := rare_codes[_MAX_LISTED_CLASSES:]:
        yield "rare_class", f"Some folds also lack {format_values(labels[code] for code in unlisted_codes)}."


def iter_imbalance_findings(
    resampling: KFoldSplits | HoldoutSplits, split_data: SplitData, weights: Sequence[int], is_extended: bool
) -> Iterator[CodedMessage]:
    """Yield findings for sparse strata, unbalanced partitions and identical repeats."""
    columns = split_data.stratification_columns
    strata = Strata.from_columns(columns, split_data.used_mask)
    partitions = resampling.assignments[0][split_data.used_mask]
    if strata.is_sparse(resampling.k):
        message = (
            f"The combinations of {format_values(column.name for column in columns)} are too sparse to appear in "
            "every fold, so each column's marginal distribution was balanced instead."
        )
        yield "sparse_cells", message

    if split_data.groups is not None:
        partition_sizes = np.bincount(partitions)
        relative_sizes = partition_sizes / weights
        if relative_sizes.max() > _MAX_FOLD_SIZE_RATIO * relative_sizes.min():
            size_range = f"from {partition_sizes.min():,} to {partition_sizes.max():,} rows"
            yield "uneven_folds", f"Grouping by {split_data.groups.display_name} gives fold sizes {size_range}."
    elif is_extended or len(columns) > 1:
        for column, codes in zip(columns, strata.column_codes, strict=True):
            imbalance = _compute_max_imbalance(codes, partitions, weights)
            if imbalance > 1:
                yield "uneven_strata", f'A level of "{column.name}" differs between folds by up to {imbalance:,} rows.'

    repeat_count = len(resampling.assignments)
    if repeat_count > 1:
        unique_repeats = {_to_canonical_bytes(resampling, assignment) for assignment in resampling.assignments}
        if duplicate_count := repeat_count - len(unique_repeats):
            yield "same_repeats", f"{duplicate_count} of the {repeat_count} repeats duplicate another repeat's splits."


def make_grouping_finding(groups: RowGroups, is_applied: bool) -> CodedMessage:
    """Return the finding for inferred `groups`. `is_applied` is false if predefined or existing folds split them."""
    if groups.origin == "duplicates":
        code = "duplicate_rows"
        subject = "Duplicate rows"
        hint = Message("Remove the duplicates, or let foldwise create new folds.")
    elif groups.origin == "combined":
        code = "grouped" if is_applied else "possible_group"
        subject = f"Rows that are linked by {groups.name}"
        hint = Message("Let foldwise create new folds.")
    else:
        code = "grouped" if is_applied else "possible_group"
        subject = f'Rows with the same "{groups.name}"'
        hint = Message(t"Use {Param('group', groups.name)} instead of these folds.")
    reason = groups.detection_reason
    if is_applied:
        return code, Message(t"{subject} are kept in one fold, because {reason}. {DISABLE_GROUPING_HINT}")
    return code, Message(t"{subject} are split by these folds, so the score may be optimistic: {reason}. {hint}")


def make_omitted_cause_finding(cause: RowGroups) -> CodedMessage:
    """Return the finding for dependent rows that are split, because grouping them would leave too few groups."""
    message = (
        f"Grouping by {cause.display_name} would leave too few groups for these folds, so such rows are split and the "
        f"score may be optimistic: {cause.detection_reason}."
    )
    if not cause.has_user_labels:
        return "too_few_groups", f"{message} Remove the duplicates."
    return "too_few_groups", Message(t"{message} To group by it alone, use {Param('group', cause.name)}.")


def make_ambiguous_column_finding(column_name: str, is_grouped: bool) -> CodedMessage:
    """Return the finding for a column that may be a subject or a category. `is_grouped` describes the main splits."""
    treatment = "keep each value in one fold" if is_grouped else "split the rows of each value"
    return "ambiguous_group", Message(
        t'Rows with the same "{column_name}" have similar targets, and the data do not show whether its values will '
        t"recur in new rows. It remains a feature, and the folds {treatment}. "
        t"Use {Param('group', column_name)} if new rows will have new values, or {Param('group', NO_GROUP)} if not."
    )


def iter_id_mismatch_findings(existing: ExistingAssignment, split_data: SplitData) -> Iterator[CodedMessage]:
    """Yield a finding if fewer than half of the IDs match, relative to the smaller of the table and the fold file."""
    table = split_data.table
    file_row_count = existing.fold_file.frame.height
    if not existing.matched_row_count:
        message = (
            f"None of the IDs in {table.source_name} is in {existing.fold_file.path}, so all its rows are new. "
            "If some should match, check that both use the same ID format."
        )
        yield "few_matches", message
    elif 2 * existing.matched_row_count < min(file_row_count, table.row_count):
        message = (
            f"Only {existing.matched_row_count:,} of the {table.row_count:,} IDs in {table.source_name} are among the "
            f"{file_row_count:,} in {existing.fold_file.path}. "
            "If more should match, check that both use the same ID format."
        )
        yield "few_matches", message


def _compute_max_imbalance(codes: Int32Array, partitions: Int32Array, weights: Sequence[int]) -> int:
    """Return the largest range of a level's counts, or for unequal `weights` its largest deviation from expected."""
    level_count = int(codes.max()) + 1
    if level_count * len(weights) > _MAX_CONTINGENCY_TABLE_SIZE:
        return 0
    counts = compute_contingency_table(codes, partitions, level_count, len(weights))
    if len(set(weights)) == 1:
        return int(np.ptp(counts, axis=1).max())
    expected_counts = np.outer(counts.sum(axis=1), weights) / sum(weights)
    return int(np.abs(counts - expected_counts).max())


def _to_canonical_bytes(resampling: KFoldSplits | HoldoutSplits, assignment: Array) -> bytes:
    """Serialize one repeat so that k-fold repeats that differ only in their fold numbering compare equal."""
    partitions: Array = assignment[resampling.used_mask]
    if isinstance(resampling, HoldoutSplits):
        return partitions.tobytes()
    last_row_by_fold = np.full(resampling.k + 1, UNASSIGNED, dtype=np.int64)
    np.maximum.at(last_row_by_fold, partitions, np.arange(len(partitions)))
    return last_row_by_fold[partitions].tobytes()


def _format_partitions(resampling: Resampling, partitions: list[int]) -> str:
    """Name zero-based `partitions` in a message, as in "folds 1, 3" or "the test partition"."""
    if isinstance(resampling, HoldoutSplits):
        names = [HOLDOUT_PARTITION_NAMES[resampling.k][partition] for partition in partitions]
        return f"the {' or the '.join(names)} partition"
    noun = "folds" if len(partitions) > 1 else "fold"
    fold_numbers = ", ".join(str(partition + 1) for partition in partitions[:_MAX_LISTED_FOLDS])
    unlisted_count = len(partitions) - _MAX_LISTED_FOLDS
    suffix = f" and {unlisted_count:,} more" if unlisted_count > 0 else ""
    return f"{noun} {fold_numbers}{suffix}"
