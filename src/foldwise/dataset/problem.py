"""A validated supervised learning problem: a table with its target, features, sample weights and fold plan."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from foldwise.config import ColumnRoles, to_tuple
from foldwise.dataset.exclusions import (
    DECLARED_WEIGHT,
    DROPPED,
    FOLDS,
    ID,
    REFERENCE_SCORES,
    SPECIFIED_WEIGHT,
    TARGET,
    UNEXPORTABLE_TEXT,
    Exclusion,
)
from foldwise.dataset.feature_screening import find_unusable_columns
from foldwise.dataset.target import Target, read_sample_weight
from foldwise.dataset.time_order import (
    assign_holdout_periods,
    build_timeline,
    compute_time_order,
    find_time_feature_index,
)
from foldwise.dataset.unsupported_targets import check_single_target
from foldwise.estimators.dataset import Dataset
from foldwise.io import ReadOptions, Table, load_column, load_table
from foldwise.io.frame_types import is_dataframe
from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.preprocessing.detrending import Timeline
from foldwise.preprocessing.features import Schema
from foldwise.preprocessing.passthrough import infer_passthrough_library
from foldwise.splitting import FoldPlan, Folds, build_fold_plan, get_verbatim_columns
from foldwise.splitting.files.fold_file import make_row_numbers
from foldwise.stats.estimates import TemporalBaseline
from foldwise.utils.arrays import Array, BoolArray, Float64Array, Int32Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.formatting import format_names
from foldwise.utils.messages import Message, Param

_MAX_LISTED_EXCLUSIONS = 8


@dataclass(frozen=True)
class LeftOut:
    """The rows and columns that a run excluded, as returned by `Result.left_out`.

    Attributes
    ----------
    rows : dict of str to int
        The number of excluded rows for each reason. Reasons that apply to no row are omitted.
    columns : dict of str to str
        The reason for each column that is not a feature. The target column is not listed.

    Examples
    --------
    >>> import polars as pl
    >>> import foldwise as fw
    >>> table = pl.DataFrame({"x": range(30), "site": "north", "y": [None, *range(1, 58, 2)]})
    >>> left_out = fw.evaluate(table, "y", model="linear", k=3, progress=False).left_out
    >>> left_out.rows
    {'the target is blank': 1}
    >>> left_out.columns
    {'site': 'it has one value'}
    """

    rows: dict[str, int]
    columns: dict[str, str]


@dataclass(frozen=True)
class Problem:
    """The data of a run. `exclusions` has an entry for each column, other than the target, that is not a feature."""

    table: Table
    target: Target
    schema: Schema
    dataset: Dataset
    plan: FoldPlan
    id_column: str | None
    exclusions: dict[str, Exclusion]

    @classmethod
    def from_data(
        cls,
        data: Any,
        roles: ColumnRoles,
        read_options: ReadOptions,
        folds: Any,
        seed: int,
        keep_raw_columns: bool = False,
        include_text: bool = True,
    ) -> Self:
        """Load `data`, resolve the column roles, plan the folds and select the features.

        With `keep_raw_columns`, the unprocessed columns are also retained for pipelines, until `adapt_to_learners`
        determines whether any model uses them.
        """
        table, id_column, exclusions = _load_table(data, roles, read_options, folds)
        target, sample_weight, input_names = _read_target_and_weights(table, roles, id_column, exclusions)
        plan = build_fold_plan(
            folds,
            table,
            target=target.values,
            is_classification=bool(target.classes),
            used_mask=target.used_mask,
            id_column=id_column,
            dropped_columns=list(exclusions),
            raw_groups=_get_raw_column(data, getattr(folds, "group", None)),
            seed=seed,
        )
        if not id_column and plan.ids is not None and plan.ids.name in table.columns:
            id_column = plan.ids.name
        exclusions |= {name: FOLDS for name in plan.excluded_columns if name in input_names}
        if id_column:
            exclusions[id_column] = ID

        candidate_names = [name for name in input_names if name not in exclusions]
        exclusions |= _screen_features(table, candidate_names, target.used_mask, plan.time_column, include_text)
        feature_names = [name for name in candidate_names if name not in exclusions]
        if not (candidate_names if keep_raw_columns else feature_names):
            raise _make_no_features_error(table, exclusions)
        schema = Schema.from_table(table, input_names, feature_names)
        if keep_raw_columns:
            schema = replace(
                schema, passthrough_columns=tuple(candidate_names), passthrough_library=infer_passthrough_library(data)
            )
        dataset = Dataset(
            features=schema.extract_features(table, data),
            y=target.y,
            classes=target.classes,
            sample_weight=sample_weight,
            groups=plan.group_codes,
            times=compute_time_order(plan),
            unused_indices=np.flatnonzero(~target.used_mask).astype(np.int32),
            schema=schema,
        )
        return cls(table, target, schema, dataset, plan, id_column, exclusions)

    def adapt_to_learners(self, raw_model_names: Collection[str], encoded_model_names: Collection[str]) -> Self:
        """Update the schema and the exclusions for the models that receive raw columns and encoded features."""
        if encoded_model_names and not self.schema.feature_names:
            raise _make_no_features_error(self.table, self.exclusions)
        if not raw_model_names:
            return replace(self, schema=replace(self.schema, passthrough_columns=(), passthrough_library=None))
        raw_models = format_names(raw_model_names)
        # Feature screening does not apply to the models that receive raw columns.
        passthrough_only = {
            name: exclusion for name, exclusion in self.exclusions.items() if name in self.schema.passthrough_columns
        }
        if id_names := [name for name, exclusion in passthrough_only.items() if exclusion.code == "inferred_id"]:
            self.table.notes.append(
                Message(
                    t"{raw_models} receives {format_names(id_names)}, which looks like an ID. "
                    t"Specify it with {Param('id')}."
                )
            )
        exclusions = {name: exclusion for name, exclusion in self.exclusions.items() if name not in passthrough_only}
        if encoded_model_names:
            for name, exclusion in passthrough_only.items():
                reason = Message(t"{exclusion.reason} ({raw_models} still gets it)")
                exclusions[name] = Exclusion("passthrough_only", reason)
        return replace(self, exclusions=exclusions)

    @property
    def left_out(self) -> LeftOut:
        """The excluded rows and columns, with their reasons for display."""
        return LeftOut(
            rows=self.target.count_excluded_rows(),
            columns={name: exclusion.reason for name, exclusion in self.exclusions.items()},
        )

    @property
    def row_indices(self) -> Int32Array:
        """The indices of the rows that have a target and a positive weight."""
        return np.flatnonzero(self.target.used_mask).astype(np.int32)

    @property
    def row_ids(self) -> pl.Series:
        """The ID of each table row, or its one-based row number if there is no ID column."""
        return self.table.get_column(self.id_column) if self.id_column else make_row_numbers(self.table.row_count)

    @property
    def inferred_id_column(self) -> str | None:
        """The specified ID column, or else the first detected one. It is copied to predictions for new rows."""
        detected_names = (name for name, exclusion in self.exclusions.items() if exclusion.code == "inferred_id")
        return self.id_column or next(detected_names, None)

    @cached_property
    def time_feature_index(self) -> int | None:
        """The index of the numeric feature that increases with time, if the plan is time-based and there is one."""
        return find_time_feature_index(self.plan, self.dataset.features.numeric_values)

    @cached_property
    def timeline(self) -> Timeline | None:
        """The timeline for detrending, or None if the plan is not time-based."""
        numeric_values = self.dataset.features.numeric_values
        return build_timeline(self.plan, numeric_values, self.schema.numeric_source_names, self.time_feature_index)

    def build_holdout_targets(self, indices_by_split: Sequence[Array]) -> HoldoutTargets:
        """Concatenate the targets, weights and groups of each split's rows in `indices_by_split`."""
        target = self.target
        row_indices = np.concatenate(indices_by_split).astype(np.int32)
        split_sizes = [len(indices) for indices in indices_by_split]
        return HoldoutTargets(
            y_true=target.y[row_indices],
            sample_weight=self.dataset.sample_weight[row_indices],
            split_indices=np.repeat(np.arange(len(split_sizes), dtype=np.int32), split_sizes),
            row_indices=row_indices,
            unit_ids=row_indices if self.plan.group_codes is None else self.plan.group_codes[row_indices],
            class_count=len(target.classes),
            positive_class_index=0 if target.pos_label is None else target.classes.index(target.pos_label),
        )

    def compute_temporal_baseline(self, targets: HoldoutTargets) -> TemporalBaseline | None:
        """Return each test row's period and its baseline prediction from the training rows. None without a timeline."""
        if self.timeline is None:
            return None
        baseline_by_split = np.array(
            [self.build_holdout_targets([split.train]).baseline_prediction for split in self.plan]
        )
        if targets.split_count > 1:
            period_indices = targets.split_indices
        else:
            period_indices = assign_holdout_periods(self.timeline.times[targets.row_indices])
        return TemporalBaseline(baseline_by_split[targets.split_indices], period_indices)

    def compute_fingerprint(self) -> str:
        """Return a SHA-256 digest of all data that a result depends on."""
        features = self.dataset.features
        metadata = (self.schema.to_json(), self.target.classes, features.numeric_values.shape)
        digest = hashlib.sha256(repr(metadata).encode())
        for array in (
            features.numeric_values,
            features.compute_discrete_codes(),
            self.dataset.y,
            self.dataset.sample_weight,
            self.target.used_mask,
        ):
            digest.update(array.reshape(-1).data)
        for name in sorted(set(self.schema.passthrough_columns) - set(self.schema.feature_names)):
            digest.update(repr(self.table.get_column(name).to_list()).encode())
        return digest.hexdigest()


class _ColumnRef(NamedTuple):
    """A column of the data, or of a one-column table if its values were passed separately."""

    table: Table
    name: str


def _load_table(
    data: Any, roles: ColumnRoles, read_options: ReadOptions, folds: Any
) -> tuple[Table, str | None, dict[str, Exclusion]]:
    """Return the table, the name of its ID column, and the exclusions that `drop` and `against` specify."""
    dropped_names = [str(name) for name in to_tuple(roles.drop)]
    id_column = roles.id or (folds.id if isinstance(folds, Folds) else None)
    raw_columns = [id_column] if id_column else []
    raw_columns += get_verbatim_columns(folds)
    table = load_table(data, read_options, raw_columns=raw_columns, ignored_columns=dropped_names)
    if id_column:
        id_column = table.resolve_column_name(id_column)
    exclusions = {table.resolve_column_name(name): DROPPED for name in dropped_names}
    if isinstance(roles.against, str):
        exclusions[table.resolve_column_name(roles.against)] = REFERENCE_SCORES
    return table, id_column, exclusions


def _read_target_and_weights(
    table: Table, roles: ColumnRoles, id_column: str | None, exclusions: dict[str, Exclusion]
) -> tuple[Target, Float64Array, list[str]]:
    """Return the target, the sample weights and the names of all non-target columns. Adds to `exclusions`."""
    if roles.target is None:
        raise InputError(t"{Param('target')} must be a column name or one value per row, got None.")
    check_single_target(roles.target, table)
    target_ref = _locate_column(roles.target, "y", table)
    target_column = target_ref.name if target_ref.table is table else None

    weight = roles.weight
    if table.weight_column and table.weight_column not in (*exclusions, id_column, target_column):
        exclusions[table.weight_column] = DECLARED_WEIGHT
        if weight is None:
            weight = table.weight_column
            table.notes.append(
                Message(
                    t'Rows are weighted by "{weight}", as the file declares. '
                    t"For no weights, use {Param('drop', weight)}."
                )
            )
    sample_weight = np.ones(table.row_count)
    if weight is not None:
        weight_ref = _locate_column(weight, "weight", table)
        sample_weight = read_sample_weight(weight_ref.table, weight_ref.name)
        if weight_ref.table is table:
            exclusions[weight_ref.name] = SPECIFIED_WEIGHT

    target = Target.from_table(
        target_ref.table, target_ref.name, sample_weight > 0, roles.task, roles.positive, feature_table=table
    )
    if target_column is not None and target_column in (*exclusions, id_column):
        raise InputError(
            t'"{target_column}" is the target, so it cannot also be used for {Param("drop")}, {Param("weight")}, '
            t"{Param('id')} or {Param('against')}."
        )
    input_names = [name for name in table.columns if name != target_column]
    # A target that is passed as a series may still be among the table's columns.
    if target_ref.name in input_names and table.get_column(target_ref.name).equals(target.values):
        exclusions[target_ref.name] = TARGET
    return target, sample_weight, input_names


def _locate_column(name_or_values: Any, default_name: str, table: Table) -> _ColumnRef:
    if isinstance(name_or_values, str | int):
        return _ColumnRef(table, table.resolve_column_name(str(name_or_values)))
    name = str(getattr(name_or_values, "name", None) or default_name)
    column_table = load_column(name_or_values, name)
    if column_table.row_count != table.row_count:
        raise InputError(
            f'"{name}" has {column_table.row_count:,} values, but {table.source_name} has {table.row_count:,} rows.'
        )
    return _ColumnRef(column_table, name)


def _screen_features(
    table: Table, candidate_names: list[str], used_mask: BoolArray, time_column: str | None, include_text: bool
) -> dict[str, Exclusion]:
    """Return the exclusions among `candidate_names` that follow from their values."""
    exclusions = {}
    if not include_text:
        exclusions = {name: UNEXPORTABLE_TEXT for name in candidate_names if table.columns[name].kind == "text"}
    for name, exclusion in find_unusable_columns(table, candidate_names, used_mask).items():
        is_time_counter = name == time_column and exclusion.code == "inferred_id"
        if not is_time_counter:  # A time column that counts the rows still carries their trend.
            exclusions[name] = exclusion
    return exclusions


def _make_no_features_error(table: Table, exclusions: dict[str, Exclusion]) -> InputError:
    listed_exclusions = islice(exclusions.items(), _MAX_LISTED_EXCLUSIONS)
    reasons = Message(*(t' "{name}": {exclusion.reason}.' for name, exclusion in listed_exclusions))
    return InputError(t"No column of {table.source_name} is usable as a feature.{reasons}")


def _get_raw_column(data: Any, name: Any) -> Any:
    """Return the unconverted column `name` if `data` is a data frame that has it, and otherwise None."""
    return data[name] if isinstance(name, str) and is_dataframe(data) and name in data.columns else None
