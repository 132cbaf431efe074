"""Construction of a validated fold plan from the splitting options and a table."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl

from foldwise.io import Table
from foldwise.splitting.checks import (
    DISABLE_GROUPING_HINT,
    CodedMessage,
    check_folds_nonempty,
    check_group_leakage,
    iter_id_mismatch_findings,
    iter_imbalance_findings,
    iter_rare_class_findings,
    make_ambiguous_column_finding,
    make_grouping_finding,
    make_omitted_cause_finding,
)
from foldwise.splitting.files.fold_file import CREATE_FILE_HINT, FoldFile
from foldwise.splitting.group_detection.inference import AmbiguousColumn, infer_groups
from foldwise.splitting.incremental_assignment import ExistingAssignment, resolve_config_from_file
from foldwise.splitting.plan import AlternativePlan, FoldPlan
from foldwise.splitting.predefined_folds import read_predefined_folds
from foldwise.splitting.schemes import (
    HOLDOUT_PARTITION_NAMES,
    BootstrapSplits,
    ExpandingWindowSplits,
    ExplicitSplits,
    HoldoutSplits,
    KFoldSplits,
    Resampling,
)
from foldwise.splitting.split_config import SplitConfig
from foldwise.splitting.split_data import RowGroups, SplitData
from foldwise.splitting.stratification.assignment import (
    assign_all_repeats,
    make_bootstrap_splits,
    make_leave_one_out_splits,
)
from foldwise.splitting.temporal import compute_row_times, make_temporal_splits
from foldwise.utils.arrays import BoolArray
from foldwise.utils.exceptions import InputError
from foldwise.utils.formatting import pluralize
from foldwise.utils.messages import Message, Param
from foldwise.utils.resource_limits import check_available_memory

ALTERNATIVE_FOLD_COUNT = 3  # Few folds keep a second estimate cheap.

_BYTES_PER_ASSIGNMENT = 12  # Estimated peak memory per row and repeat.


def build_fold_plan(
    folds: Any,
    table: Table,
    *,
    target: pl.Series | None = None,
    is_classification: bool = False,
    used_mask: BoolArray | None = None,
    id_column: str | None = None,
    dropped_columns: Sequence[str] = (),
    raw_groups: Any = None,
    seed: int = 0,
    allow_empty_folds: bool = False,
) -> FoldPlan:
    """Split the rows of `table` that are in `used_mask`, inferring groups unless `folds` specifies them.

    No file is written. `dropped_columns` are those that will not be features. `raw_groups` is a data frame's group
    column in its original dtype, which is passed to a scikit-learn splitter. With `allow_empty_folds`, the rows that
    extend a fold file need not reach every fold.
    """
    config, extended_file = _resolve_config(to_split_config(folds), table, id_column)
    if used_mask is None:
        used_mask = np.ones(table.row_count, dtype=bool)

    def build_with_groups(default_groups: RowGroups | None, config: SplitConfig = config) -> FoldPlan:
        split_data = SplitData.from_table(
            config,
            table,
            target=target,
            is_classification=is_classification,
            used_mask=used_mask,
            default_groups=default_groups,
        )
        if config.given is not None:
            return _build_predefined_plan(config, split_data, target, raw_groups)
        return _build_generated_plan(config, split_data, extended_file, seed, allow_empty_folds)

    if extended_file is not None and extended_file.group_column and config.group is None:
        file_groups = RowGroups.from_nullable_column(table.get_column(extended_file.group_column))
        reason = f"{extended_file.path.name} keeps it whole"
        return build_with_groups(replace(file_groups, origin="extended_file", detection_reason=reason))
    # Time-based splits need no inferred groups: future rows come from the same subjects, and duplicates share a time.
    if config.group is not None or config.time is not None:
        return build_with_groups(None)
    inferred = infer_groups(table, target, is_classification, config.id, dropped_columns, _get_min_unit_count(config))
    groups = inferred.groups
    if groups is not None and config.given is not None:
        groups = replace(groups, is_id=False)  # Predefined folds must not exclude a feature.
    is_applied = True
    try:
        plan = build_with_groups(groups)
    except InputError:
        if groups is None:
            raise
        # Inferred groups must not prevent a run. An error with another cause is raised again here.
        plan = build_with_groups(None)
        is_applied = False
    has_specified_groups = plan.row_groups is not None and not plan.row_groups.is_inferred
    if plan.scheme == "time" or has_specified_groups:
        return plan

    findings = [] if groups is None else [make_grouping_finding(groups, is_applied)]
    findings += map(make_omitted_cause_finding, inferred.omitted_causes)
    if config.given is None and is_applied:
        if inferred.ambiguous_column is not None and extended_file is None:
            plan = _add_alternative_plan(plan, inferred.ambiguous_column, config, build_with_groups)
        plan = replace(plan, excluded_columns=tuple(dict.fromkeys([*plan.excluded_columns, *inferred.id_columns])))
    elif inferred.ambiguous_column is not None and _splits_groups(plan, inferred.ambiguous_column.groups):
        findings.append(make_ambiguous_column_finding(inferred.ambiguous_column.name, is_grouped=False))
    return replace(plan, findings=[*findings, *plan.findings])


def _splits_groups(plan: FoldPlan, groups: RowGroups) -> bool:
    """Return whether a group has both training and test rows in the first split."""
    split = plan.get_split(0)
    return bool(np.isin(groups.codes[split.test], groups.codes[split.train]).any())


def _add_alternative_plan(
    plan: FoldPlan,
    column: AmbiguousColumn,
    config: SplitConfig,
    build_with_groups: Callable[[RowGroups | None, SplitConfig], FoldPlan],
) -> FoldPlan:
    """Return the splits for the more probable reading of `column`, with those for the other as the alternative."""
    alternative_config = SplitConfig(ALTERNATIVE_FOLD_COUNT, id=config.id, seed=config.seed)
    # Only k-fold predictions can be replaced by the alternative's, so the other schemes take the cautious reading.
    prefers_groups = column.is_probable_subject or config.resolved_scheme not in ("kfold", "loo")
    is_grouped = prefers_groups and len(column.groups.labels) >= _get_min_unit_count(config)
    try:
        alternative_plan = build_with_groups(plan.row_groups if is_grouped else column.groups, alternative_config)
        main_plan = build_with_groups(column.groups, config) if is_grouped else plan
    except InputError:  # Too few groups have a target.
        return replace(plan, findings=[make_omitted_cause_finding(column.groups), *plan.findings])
    return replace(
        main_plan,
        findings=[make_ambiguous_column_finding(column.name, is_grouped), *main_plan.findings],
        alternative=AlternativePlan(column.name, holds_out_values=not is_grouped, plan=alternative_plan),
    )


def to_split_config(folds: Any) -> SplitConfig:
    """Convert any value of the `folds` parameter to a SplitConfig."""
    if isinstance(folds, SplitConfig):
        return folds
    return SplitConfig(int(folds)) if isinstance(folds, Integral) else SplitConfig(given=folds)


def get_verbatim_columns(folds: Any) -> tuple[str, ...]:
    """Return the columns that must be read as raw strings, for any value of the `folds` parameter."""
    return to_split_config(folds).verbatim_columns


def _resolve_config(config: SplitConfig, table: Table, id_column: str | None) -> tuple[SplitConfig, FoldFile | None]:
    """Complete `config` from the run's `id_column` and from any fold file. Also return the file to extend."""
    if (
        id_column is not None
        and config.id is not None
        and table.resolve_column_name(id_column) != table.resolve_column_name(config.id)
    ):
        raise InputError(f'The folds identify rows by "{config.id}", and the run by "{id_column}". Use one ID column.')
    config = replace(config, id=config.id or id_column)
    if (path := config.extended_location) is not None:
        if isinstance(path, os.PathLike) and not os.path.isfile(path):
            raise InputError(f"There is no fold file {config.extend} to extend. {CREATE_FILE_HINT}")
        extended_file = FoldFile.from_path(path)
        return resolve_config_from_file(extended_file, config), extended_file
    has_fold_column = isinstance(config.given, str) and config.given in table.columns
    if config.id is None and not has_fold_column:
        # Without `id` and `group`, the only possible verbatim column is the ID column of a predefined fold file.
        file_id_columns = replace(config, group=None).verbatim_columns
        config = replace(config, id=next((name for name in file_id_columns if name in table.columns), None))
    return config, None


def _build_predefined_plan(
    config: SplitConfig, split_data: SplitData, target: pl.Series | None, raw_groups: Any
) -> FoldPlan:
    if np.ndim(config.group):
        raw_groups = config.group
    predefined = read_predefined_folds(config.database_table or config.given, split_data, target, raw_groups)
    resampling = predefined.resampling
    split_data = predefined.split_data
    check_folds_nonempty(resampling, split_data, f"Correct {predefined.source_description}, or create new folds.")
    check_group_leakage(resampling, split_data, predefined.source_description)
    return _assemble_plan(
        resampling,
        split_data,
        scheme=_infer_scheme(resampling, split_data),
        qualifiers=[f"from {predefined.source_description}"],
        fold_columns=predefined.source_columns,
    )


def _build_generated_plan(
    config: SplitConfig,
    split_data: SplitData,
    extended_file: FoldFile | None,
    default_seed: int,
    allow_empty_folds: bool,
) -> FoldPlan:
    seed = int(default_seed if config.seed is None else config.seed)
    existing = None if extended_file is None else ExistingAssignment.from_fold_file(extended_file, split_data)
    if existing is not None:
        split_data = existing.apply_strata(split_data)
    is_increment = existing is not None and existing.is_increment
    resampling = _generate_splits(config, split_data, existing, seed)
    if existing is not None:
        if not (allow_empty_folds and is_increment):
            check_folds_nonempty(resampling, split_data, "Use more rows, or create new folds.")
    elif config.resolved_scheme == "holdout":
        check_folds_nonempty(resampling, split_data, t"Use more rows, or change {Param('sizes')}.")

    scheme = "loo" if config.resolved_scheme == "loo" else _infer_scheme(resampling, split_data)
    if is_increment and scheme == "loo":
        scheme = "kfold"  # The table has as many rows as the file has folds.
    qualifiers = []
    findings: list[CodedMessage] = []
    if config.time is not None:
        qualifiers.append(f"ordered by {config.time if isinstance(config.time, str) else 'time'}")
        if config.parsed_gap:
            qualifiers.append(f"with a gap of {config.gap}")
    elif scheme != "loo":
        if stratified_names := [column.name for column in split_data.stratification_columns]:
            qualifiers.append(f"stratified on {' and '.join(stratified_names)}")
        if isinstance(resampling, KFoldSplits | HoldoutSplits) and not is_increment:
            is_extended = existing is not None
            findings += iter_imbalance_findings(resampling, split_data, config.partition_weights, is_extended)
    if existing is not None:
        findings += iter_id_mismatch_findings(existing, split_data)
        findings += existing.iter_missing_strata_findings(split_data)
    plan = _assemble_plan(resampling, split_data, scheme=scheme, qualifiers=qualifiers, findings=findings)
    is_extendable = (
        split_data.ids is not None and config.time is None and config.resolved_scheme in ("kfold", "holdout")
    )
    return replace(
        plan,
        # A class that is rare in an increment need not be rare in the fold file.
        findings=findings if is_increment and allow_empty_folds else plan.findings,
        records_strata=is_extendable and split_data.is_stratified,
        existing_assignment=existing,
        is_temporal=config.time is not None,
        time_column=split_data.table.resolve_column_name(config.time) if isinstance(config.time, str) else None,
        times=None if config.time is None else compute_row_times(split_data, config),
    )


def _generate_splits(
    config: SplitConfig, split_data: SplitData, existing: ExistingAssignment | None, seed: int
) -> Resampling:
    if config.time is not None:
        return make_temporal_splits(split_data, config)
    if existing is None or not existing.is_increment:
        _check_unit_count(config, split_data)
    if config.resolved_scheme == "loo":
        return make_leave_one_out_splits(split_data, seed)
    if config.resolved_scheme == "bootstrap":
        return make_bootstrap_splits(split_data, config.repeat_count, seed)
    required_bytes = _BYTES_PER_ASSIGNMENT * config.repeat_count * split_data.table.row_count
    check_available_memory("This fold plan", required_bytes, Message(t"Reduce {Param('repeats')}."))
    fixed_rows = existing.to_fixed_rows(split_data) if existing else None
    assignments = assign_all_repeats(split_data, config, existing.assignments if existing else None, seed, fixed_rows)
    splits_class = HoldoutSplits if config.resolved_scheme == "holdout" else KFoldSplits
    return splits_class(assignments, split_data.used_mask, len(config.partition_weights))


def _get_min_unit_count(config: SplitConfig) -> int:
    has_partitions = config.given is None and config.resolved_scheme in ("kfold", "holdout")
    return len(config.partition_weights) if has_partitions else 2


def _check_unit_count(config: SplitConfig, split_data: SplitData) -> None:
    """Raise an InputError if there are fewer units than partitions."""
    unit_count = split_data.used_unit_count
    partition_count = _get_min_unit_count(config)
    if unit_count >= partition_count:
        return
    units = pluralize(unit_count, split_data.unit_name)
    if split_data.groups:
        units += f" of {split_data.groups.display_name}"
    if not split_data.used_mask.all():
        units += " with a target"
    units += f" in {split_data.table.source_name}"
    if config.resolved_scheme == "kfold" and unit_count > 1:
        message = (
            t"Cannot make {partition_count:,} folds from {units}. "
            t"Use {Param('k', unit_count)} or fewer, or {Param('scheme', 'loo')}."
        )
    else:
        message = t"Cannot split {units} into {partition_count:,} sets. Use a table with more {split_data.unit_name}s."
    if split_data.groups and split_data.groups.is_inferred:
        message += t" {DISABLE_GROUPING_HINT}"
    raise InputError(message)


def _infer_scheme(resampling: Resampling, split_data: SplitData) -> str:
    match resampling:
        case KFoldSplits():
            return "loo" if resampling.k == split_data.used_row_count else "kfold"
        case HoldoutSplits():
            return "holdout"
        case ExpandingWindowSplits():
            return "time"
        case BootstrapSplits() | ExplicitSplits(column_prefix="draws"):
            return "bootstrap"
        case _:
            return "custom"


def _assemble_plan(
    resampling: Resampling,
    split_data: SplitData,
    *,
    scheme: str,
    qualifiers: Sequence[str],
    findings: Sequence[CodedMessage] = (),
    fold_columns: Sequence[str] = (),
) -> FoldPlan:
    """Create the plan. `qualifiers` are phrases for its description, and `fold_columns` are excluded from features."""
    if isinstance(resampling, BootstrapSplits | ExplicitSplits):
        repeat_count = resampling.get_split(len(resampling) - 1).repeat + 1
    else:
        repeat_count = len(resampling.assignments)

    # The description is hashed into the run ID, so rewording any of its phrases invalidates existing checkpoints.
    phrases = [_describe_scheme(scheme, resampling, split_data)]
    if repeat_count > 1 and scheme not in ("bootstrap", "custom"):
        phrases.append(f"repeated {repeat_count} times")
    phrases += qualifiers
    excluded_columns = [] if split_data.ids is None else [split_data.ids.name]
    excluded_columns += fold_columns
    if groups := split_data.groups:
        phrases.append(_describe_groups(groups))
        if groups.is_id:
            excluded_columns.append(groups.name)
    primary_column = split_data.primary_column
    return FoldPlan(
        scheme=scheme,
        description=", ".join(phrases),
        row_count=split_data.used_row_count,
        repeat_count=repeat_count,
        excluded_columns=tuple(name for name in dict.fromkeys(excluded_columns) if name in split_data.table.columns),
        findings=[*iter_rare_class_findings(resampling, split_data), *findings],
        resampling=resampling,
        ids=split_data.ids,
        table=split_data.table,
        row_groups=split_data.groups,
        stratification_columns=(primary_column, *split_data.secondary_columns) if primary_column else (),
        existing_assignment=None,
        is_temporal=scheme == "time",
    )


def _describe_scheme(scheme: str, resampling: Resampling, split_data: SplitData) -> str:
    if scheme == "loo":
        return "leave-one-group-out" if split_data.groups else "leave-one-out"
    if isinstance(resampling, KFoldSplits):
        return f"{resampling.k:,}-fold"
    if isinstance(resampling, HoldoutSplits):
        partition_sizes = (
            f"{len(resampling.get_partition_indices(partition)):,} {name}"
            for partition, name in enumerate(HOLDOUT_PARTITION_NAMES[resampling.k])
        )
        return f"holdout ({', '.join(partition_sizes)})"
    if isinstance(resampling, ExpandingWindowSplits):
        return f"{resampling.k:,} folds forward in time"
    return pluralize(len(resampling), "bootstrap sample" if scheme == "bootstrap" else "split")


def _describe_groups(groups: RowGroups) -> str:
    description = "with copies kept together" if groups.origin == "duplicates" else f"grouped by {groups.name}"
    return f"{description} ({groups.detection_reason})" if groups.is_inferred else description
