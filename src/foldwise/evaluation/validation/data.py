"""A single pass over the validation rows, which retains the model's outputs and a few columns, but no features."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from foldwise.config import ValidateArguments, to_tuple
from foldwise.dataset.index_alignment import align_series_to_data
from foldwise.diagnostics.drift import DriftAccumulator
from foldwise.diagnostics.overlap import hash_feature_rows
from foldwise.engine.scaling import MAX_ABS_VALUE
from foldwise.estimators.input_checks import InputChecker
from foldwise.estimators.predictor import Predictor
from foldwise.estimators.sklearn_adapter.learner import predict_estimator_classes, uses_estimator_predict
from foldwise.evaluation.analysis.request import get_requested_columns
from foldwise.evaluation.analysis.significance import MIN_CASE_COUNT
from foldwise.evaluation.record import RunRecord
from foldwise.evaluation.result_tables import count_missing_values
from foldwise.evaluation.validation.columns import RoleColumns, build_optional_columns, count_groups, infer_label_dtype
from foldwise.execution.thread_pool import ThreadPool
from foldwise.io import Column, Table, load_column
from foldwise.io.column_names import resolve_name
from foldwise.io.loading import iter_coerced_and_raw_chunks
from foldwise.preprocessing.features import CHUNK_CELL_COUNT, Features
from foldwise.splitting.hashing import HashArray
from foldwise.utils.arrays import Array, BoolArray, Float64Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param

DEFAULT_TARGET_NAME = "y"


class FeatureStatistics:
    """Accumulates, chunk by chunk, what the checks for drift and for corrupt features need."""

    def __init__(self, development: RunRecord, predictor: Predictor) -> None:
        reference = predictor.profile.reference if predictor.profile else None
        self.input_checker = InputChecker(predictor.schema, predictor.profile)
        self.drift = DriftAccumulator(predictor.schema, reference) if reference else None
        # If the training distributions lack the run's weights, the new rows are compared without theirs.
        self._uses_weights = reference is not None and (
            reference.reflects_weights or not development.data.weight_column
        )

    def add_chunk(self, chunk: Table, features: Features, sample_weight: Float64Array | None) -> None:
        """Add the rows of `chunk`, whose extracted features are `features`."""
        self.input_checker.update(chunk)
        if self.drift:
            self.drift.add_chunk(chunk, features, sample_weight if self._uses_weights else None)


@dataclass(frozen=True)
class ValidationData:
    """What a validation needs from the new rows. Each array has one entry per table row."""

    table: Table  # The columns of `roles`, and those that the analyses use.
    roles: RoleColumns
    source_column_names: list[str]  # Every column of the source, including those that were not read.
    outputs: Float64Array
    estimator_class_indices: Array | None  # The result of an external estimator's `predict`, if that is used.
    row_hashes: HashArray
    feature_statistics: FeatureStatistics
    missing_counts: dict[str, int]

    @classmethod
    def from_arguments(cls, development: RunRecord, predictor: Predictor, arguments: ValidateArguments) -> Self:
        """Read and predict `arguments.data`. A role of the development run is dropped if its column is absent."""
        if not all(isinstance(name, str) for name in get_requested_columns(arguments)):
            raise InputError(
                t"{Param('by')} and {Param('against')} must be column names. "
                t"Add the values to the table as a column, and pass its name."
            )
        roles = RoleColumns.from_arguments(development, predictor, arguments)
        optional_columns = build_optional_columns(development, predictor, arguments, roles)
        validation_data = cls._read_chunks(development, predictor, arguments, roles, optional_columns)

        table = validation_data.table
        if not isinstance(arguments.target, str | None):
            target_name = development.data.target_name or DEFAULT_TARGET_NAME
            table = _add_target_values(table, arguments, target_name)
            roles = replace(roles, target=target_name)
        _check_requested_columns(table, arguments, roles, validation_data.source_column_names)

        # A segment column that is not a feature has no stored format, so it was read as strings.
        untyped_names = set(to_tuple(arguments.by)) - {column.name for column in predictor.schema.input_columns}
        frame = table.frame.with_columns(infer_label_dtype(table.frame[name]) for name in untyped_names)
        table = replace(table, values=frame)

        roles = roles.restrict_to(frame.columns)
        if roles.group and not arguments.group and count_groups(frame[roles.group]) < MIN_CASE_COUNT:
            table.notes.append(
                f'"{roles.group}" has fewer than {MIN_CASE_COUNT} groups, '
                "so the intervals treat rows as independent and apply only to these groups."
            )
            roles = replace(roles, group=None)
        return replace(validation_data, table=table, roles=roles)

    @classmethod
    def _read_chunks(
        cls,
        development: RunRecord,
        predictor: Predictor,
        arguments: ValidateArguments,
        roles: RoleColumns,
        optional_columns: list[Column],
    ) -> Self:
        schema = predictor.schema
        source = arguments.data
        thread_pool = ThreadPool(arguments.jobs)
        feature_statistics = FeatureStatistics(development, predictor)
        raw_names = [name for name in (roles.id, roles.group) if name]
        retained_names = {*raw_names, *(column.name for column in optional_columns)}

        frame_chunks = []
        output_chunks = []
        class_index_chunks = []
        hash_chunks = []
        missing_counts = Counter[str]()
        chunks = iter_coerced_and_raw_chunks(
            source, schema.get_required_columns(source), arguments, raw_names, CHUNK_CELL_COUNT, optional_columns
        )
        for chunk, raw_chunk in chunks:
            features = schema.extract_features(chunk, source)
            output_chunks.append(predictor.predict_table(chunk, source, thread_pool, features=features))
            hash_chunks.append(hash_feature_rows(features))
            feature_statistics.add_chunk(chunk, features, _get_chunk_weights(chunk, roles.weight))
            missing_counts.update(count_missing_values(chunk, schema.used_columns))
            if uses_estimator_predict(predictor):
                class_index_chunks.append(predict_estimator_classes(predictor, chunk, source))
            retained_columns = [chunk.get_column(name) for name in chunk.columns if name in retained_names]
            frame_chunks.append(pl.DataFrame(retained_columns or None, height=chunk.row_count))
            source_column_names = raw_chunk.frame.columns

        frame = pl.concat(frame_chunks, how="vertical_relaxed")
        columns = {name: chunk.columns[name] for name in frame.columns}
        return cls(
            table=Table(chunk.source_name, columns, frame, chunk.notes),
            roles=roles,
            source_column_names=source_column_names,
            outputs=np.concatenate(output_chunks),
            estimator_class_indices=np.concatenate(class_index_chunks) if class_index_chunks else None,
            row_hashes=np.concatenate(hash_chunks),
            feature_statistics=feature_statistics,
            missing_counts=missing_counts,
        )


def compute_feature_statistics(
    development: RunRecord,
    predictor: Predictor,
    arguments: ValidateArguments,
    row_mask: BoolArray,
    sample_weight: Float64Array,
) -> FeatureStatistics:
    """Read `arguments.data` again, and return the statistics of the rows in `row_mask`.

    Training rows are known only after the first pass, which retains no features.
    """
    feature_statistics = FeatureStatistics(development, predictor)
    start = 0
    for chunk in predictor.schema.read_chunks(arguments.data, arguments):
        row_indices = np.flatnonzero(row_mask[start : start + chunk.row_count])
        if len(row_indices):
            rows = chunk.take_rows(row_indices)
            features = predictor.schema.extract_features(rows, check_finite=False)
            feature_statistics.add_chunk(rows, features, sample_weight[start + row_indices])
        start += chunk.row_count
    return feature_statistics


def _get_chunk_weights(chunk: Table, weight_column: str | None) -> Float64Array | None:
    """Return the weights of a chunk, if it has any. Invalid ones are rejected once the whole column has been read."""
    if weight_column is None or weight_column not in chunk.columns:
        return None
    return chunk.get_column(weight_column).cast(pl.Float64).fill_null(0).to_numpy().clip(0, MAX_ABS_VALUE)


def _add_target_values(table: Table, arguments: ValidateArguments, target_name: str) -> Table:
    """Return `table` with the array `arguments.target` as the column `target_name`."""
    target_values = align_series_to_data(arguments.data, {"target": arguments.target})["target"]
    target_table = load_column(target_values, target_name)
    if target_table.row_count != table.row_count:
        raise InputError(
            t"{Param('target')} must have one value per row, "
            t"got {target_table.row_count:,} values for {table.row_count:,} rows."
        )
    frame = table.frame.with_columns(target_table.get_column(target_name))
    return replace(table, columns=table.columns | target_table.columns, values=frame)


def _check_requested_columns(
    table: Table, arguments: ValidateArguments, roles: RoleColumns, source_column_names: list[str]
) -> None:
    """Raise InputError, with a suggestion, for a column that the user named and the source lacks."""
    target_name = None if arguments.target is None else roles.target
    requested_names = [target_name, arguments.id, arguments.group, arguments.weight, *get_requested_columns(arguments)]
    for name in filter(None, requested_names):
        if name not in table.columns:
            resolve_name(name, source_column_names, table.source_name)
