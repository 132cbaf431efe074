"""Inference of groups that the user did not specify: the connected components over all subjects and duplicates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from foldwise.io import Table
from foldwise.splitting.group_detection.columns import TargetValues, is_row_identifier, select_evenly
from foldwise.splitting.group_detection.components import merge_groupings
from foldwise.splitting.group_detection.duplicates import (
    MAX_COMPARED_COLUMNS,
    find_duplicate_rows,
    find_join_repeated_columns,
)
from foldwise.splitting.group_detection.evidence import DependenceEvidence, EvidenceSampler
from foldwise.splitting.group_detection.near_duplicates import find_near_duplicate_rows
from foldwise.splitting.group_detection.subjects import (
    MIN_WEAK_NEIGHBOR_FRACTION,
    RepeatedColumn,
    find_repeated_columns,
    has_similar_rows,
)
from foldwise.splitting.hashing import hash_table_rows
from foldwise.splitting.split_data import RowGroups
from foldwise.utils.arrays import Int32Array
from foldwise.utils.formatting import pluralize

# Causes are combined only while no group exceeds this fraction of the rows, unless one cause alone has a larger one.
MAX_MERGED_GROUP_FRACTION = 0.25


class AmbiguousColumn(NamedTuple):
    """A feature whose values may be either subjects or categories that recur in new rows."""

    name: str
    groups: RowGroups  # Keeps each value whole, in addition to the other inferred groups.
    is_probable_subject: bool


@dataclass(frozen=True)
class InferredGroups:
    """The dependence between the rows of a table."""

    groups: RowGroups | None
    omitted_causes: list[RowGroups]  # Those that would have left too few groups.
    id_columns: list[str]  # The subject columns that only identify, and are therefore not features.
    ambiguous_column: AmbiguousColumn | None


class _TestedColumn(NamedTuple):
    column: RepeatedColumn
    evidence: DependenceEvidence


def infer_groups(
    table: Table,
    target: pl.Series | None,
    is_classification: bool,
    id_column: str | None,
    dropped_columns: Sequence[str],
    min_group_count: int,
) -> InferredGroups:
    """Find the rows that are evidently dependent. `dropped_columns` will not be features."""
    id_name = id_column and table.resolve_column_name(id_column)
    target_name = None if target is None else target.name
    column_names = [name for name in table.columns if name not in (id_name, target_name)]
    target_values = None if target is None else TargetValues.from_series(target, is_classification)
    features = map(table.get_column, select_evenly(column_names, MAX_COMPARED_COLUMNS))
    sampler = EvidenceSampler(
        [column for column in features if not is_row_identifier(column)], target_values, table.row_count
    )
    tested_columns = [
        _TestedColumn(column, sampler.measure_dependence(column.groups, None))
        for column in find_repeated_columns(table, column_names)
    ]

    causes = _select_subjects(tested_columns, sampler, dropped_columns)
    id_columns = [cause.name for cause in causes if cause.is_id]
    compared_names = [name for name in column_names if name not in id_columns]
    duplicates = _find_duplicates(table, compared_names, dropped_columns, target, target_values)
    if duplicates is not None:
        causes.append(duplicates)
    # The sort is stable, so a subject column precedes the duplicates that it explains.
    causes.sort(key=lambda cause: -_compute_leakage_weight(cause, target_values))
    groups, omitted_causes = _combine_causes(causes, table, min_group_count)

    cause_names = {cause.name for cause in causes if cause.has_user_labels}
    feature_columns = [
        tested for tested in tested_columns if tested.column.name not in {*cause_names, *dropped_columns}
    ]
    return InferredGroups(
        groups, omitted_causes, id_columns, _find_ambiguous_column(feature_columns, sampler, groups, table)
    )


def _select_subjects(
    tested_columns: Sequence[_TestedColumn], sampler: EvidenceSampler, dropped_columns: Sequence[str]
) -> list[RowGroups]:
    """Return the subject columns. Each must have evidence beyond the earlier ones, which rules out their attributes."""

    def is_subject(column: RepeatedColumn, evidence: DependenceEvidence) -> bool:
        # A dropped column is no category of the model, but other features can still reveal its values.
        is_hidden_subject = column.name in dropped_columns and has_similar_rows(evidence, MIN_WEAK_NEIGHBOR_FRACTION)
        return column.is_subject(evidence) or (is_hidden_subject and column.is_ambiguous(evidence))

    candidates = [tested for tested in tested_columns if is_subject(*tested)]
    candidates.sort(key=lambda tested: (not tested.column.has_arbitrary_values, -tested.evidence.neighbor_fraction))
    subjects: list[RowGroups] = []
    for column, _ in candidates:
        # The subjects are ruled out one by one, because their union may be a single group.
        if all(is_subject(column, sampler.measure_dependence(column.groups, subject.codes)) for subject in subjects):
            reason = f"rows that share one of its {column.value_count:,} values are nearly alike"
            subjects.append(
                replace(
                    column.groups, origin="subject_column", detection_reason=reason, is_id=column.has_arbitrary_values
                )
            )
    return subjects


def _find_duplicates(
    table: Table,
    column_names: list[str],
    dropped_columns: Sequence[str],
    target: pl.Series | None,
    target_values: TargetValues | None,
) -> RowGroups | None:
    """Return the sets of exact and near duplicates, or None if there are none."""
    feature_names = [name for name in column_names if name not in dropped_columns]
    exact_groups = None
    for compared_names in _iter_column_subsets(table, column_names, feature_names, target):
        set_hashes = find_duplicate_rows(table, compared_names, target, target_values)
        if set_hashes is not None:
            exact_groups = RowGroups.from_nullable_column(pl.Series("copies", set_hashes).replace(0, None))
            break
    groups = exact_groups
    noun = "copies"
    near_codes = find_near_duplicate_rows(table, feature_names, target_values)
    if near_codes is not None:
        codes = near_codes if exact_groups is None else merge_groupings([exact_groups.codes, near_codes])
        groups = _label_components("copies", codes, table)
        noun = "copies or near copies"
    if groups is None:
        return None
    duplicate_count = table.row_count - groups.labels.null_count()
    reason = f"{pluralize(duplicate_count, 'row')} are {noun} of {groups.labels.count():,}"
    return replace(groups, origin="duplicates", detection_reason=reason, is_id=False)


def _iter_column_subsets(
    table: Table, column_names: list[str], feature_names: list[str], target: pl.Series | None
) -> Iterator[list[str]]:
    """Yield each set of columns in which to look for duplicate rows."""
    yield feature_names
    if len(feature_names) < len(column_names):
        yield column_names  # The dropped columns may be needed to rule out chance matches.
    # Only an equal target distinguishes the rows of one case from different cases that share, say, regional columns.
    if target is not None:
        repeated_names = find_join_repeated_columns(table, feature_names, target)
        if repeated_names:
            yield repeated_names


def _compute_leakage_weight(cause: RowGroups, target: TargetValues | None) -> float:
    """Return the number of rows that repeat an earlier row of their group, weighted by the agreement of the targets."""
    disagreement = 0.0 if target is None else target.compute_set_disagreement(cause.codes)
    return round((len(cause.codes) - len(cause.labels)) * (1 - disagreement), 3)


def _combine_causes(
    causes: Sequence[RowGroups], table: Table, min_group_count: int
) -> tuple[RowGroups | None, list[RowGroups]]:
    """Merge `causes` in order. Return the groups, and the causes that were omitted to leave enough of them."""
    groups = None
    omitted_causes = []
    for cause in causes:
        merged_groups = cause if groups is None else _merge_groups(groups, cause, table)
        largest_size = np.bincount(merged_groups.codes).max()
        max_size = max(MAX_MERGED_GROUP_FRACTION * table.row_count, int(np.bincount((groups or cause).codes).max()))
        if len(merged_groups.labels) >= min_group_count and largest_size <= max_size:
            groups = merged_groups
        else:
            omitted_causes.append(cause)
    return groups, omitted_causes


def _merge_groups(first: RowGroups, second: RowGroups, table: Table) -> RowGroups:
    """Return the connected components of two groupings. If one contains the other, it is returned unchanged."""
    codes = merge_groupings([first.codes, second.codes])
    for groups in sorted((first, second), key=lambda groups: not groups.has_user_labels):
        if len(groups.labels) == codes.max() + 1:
            return groups
    return replace(
        _label_components(f"{first.display_name} and {second.display_name}", codes, table),
        origin="combined",
        detection_reason=f"together they link the rows into {codes.max() + 1:,} groups",
        is_id=False,
    )


def _label_components(name: str, codes: Int32Array, table: Table) -> RowGroups:
    """Label each set of several rows by its smallest row hash, which does not depend on the row order."""
    columns = map(table.get_column, select_evenly(list(table.columns), MAX_COMPARED_COLUMNS))
    set_hashes = np.full(codes.max() + 1, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(set_hashes, codes, hash_table_rows(columns, table.row_count))
    singleton_indices = np.flatnonzero(np.bincount(codes)[codes] == 1)
    return RowGroups.from_nullable_column(pl.Series(name, set_hashes[codes]).scatter(singleton_indices, None))


def _find_ambiguous_column(
    tested_columns: Sequence[_TestedColumn], sampler: EvidenceSampler, groups: RowGroups | None, table: Table
) -> AmbiguousColumn | None:
    """Return the ambiguous column with the largest effect beyond `groups`, or None if there is none."""
    candidates = [tested for tested in tested_columns if tested.column.is_ambiguous(tested.evidence)]
    candidates.sort(key=lambda tested: -tested.evidence.shared_variance_fraction)
    for column, evidence in candidates:
        if groups is not None and not column.is_ambiguous(sampler.measure_dependence(column.groups, groups.codes)):
            continue
        reason = f"rows that share one of its {column.value_count:,} values have similar targets"
        column_groups = replace(column.groups, origin="subject_column", detection_reason=reason, is_id=False)
        merged_groups, omitted_causes = _combine_causes([column_groups, *filter(None, [groups])], table, 2)
        if merged_groups is not None and not omitted_causes:
            return AmbiguousColumn(column.name, merged_groups, column.is_probable_subject(evidence))
    return None
