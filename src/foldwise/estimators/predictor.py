"""The final model, which maps new rows in any supported container to predictions."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.engine.network.outputs import compute_row_argmax
from foldwise.estimators.base import FittedModel
from foldwise.estimators.fast_path import FastPathEncoder
from foldwise.estimators.feature_profile import FeatureProfile
from foldwise.estimators.input_checks import InputChecker
from foldwise.estimators.prediction_intervals import ResidualQuantiles
from foldwise.estimators.threshold import Threshold, check_threshold, find_class_index
from foldwise.estimators.value_pool import ValuePool
from foldwise.execution.thread_pool import ThreadPool
from foldwise.io import Column, Table
from foldwise.preprocessing.features import Features, Schema
from foldwise.utils.arrays import Array, Float64Array, Int32Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param

# The number of intermediate values in one block of rows.
NATIVE_BLOCK_VALUES = 1 << 19
EXTERNAL_BLOCK_VALUES = 1 << 22


@dataclass(frozen=True)
class Predictor:
    """The weighted mean of one or more fitted models, with the schema by which it reads new rows."""

    schema: Schema
    classes: tuple[Any, ...]  # Empty for a numeric target.
    components: tuple[FittedModel, ...]
    ensemble_weights: tuple[float, ...]  # The ensemble weight of each model.
    has_column_names: bool  # Whether the training table had column names.
    pos_label: Any = None  # The label of the positive class.
    id_column: str | None = None  # The column that is copied into the predictions.
    profile: FeatureProfile | None = None  # If None, new rows are not checked against the training rows.
    threshold: Threshold | None = None  # If None, the predicted class is the argmax.
    residuals: ResidualQuantiles | None = None  # For prediction intervals.
    background: ValuePool | None = None  # Synthetic rows, relative to which predictions are explained.

    @property
    def has_probabilities(self) -> bool:
        """Whether the outputs are class probabilities."""
        return bool(self.classes) and all(model.has_probabilities for model in self.components)

    @property
    def amount_columns(self) -> list[Column]:
        """The columns that `threshold` reads, if the data has them. They need not be features."""
        names = self.threshold.amount_columns if self.threshold else []
        number_columns = {column.name: column for column in self.schema.input_columns if column.kind == "number"}
        return [number_columns.get(name, Column(name, "number")) for name in names]

    def resolve_threshold(self, threshold: Any, pos_label: Any) -> Threshold | None:
        """Return the validated threshold that the caller requested, or else the model's, if it has one."""
        if threshold is None:
            if pos_label is not None:
                raise InputError(
                    t"{Param('positive')} names the class to which {Param('threshold')} applies. Pass both, or neither."
                )
            return self.threshold
        if pos_label is None:
            pos_label = self.pos_label
        threshold = check_threshold(threshold, self.classes, pos_label, self.has_probabilities)
        return Threshold(threshold, find_class_index(self.classes, pos_label))

    def predict_outputs(self, X: object, return_class_indices: bool = False) -> Array:
        """Return [row, class] probabilities or [row, 1] values, or else the index of each row's predicted class."""
        if return_class_indices and self.threshold and self.threshold.amount_columns:
            return self._predict_by_expected_profit(X, self.threshold)
        features = self._fast_path.try_encode(X) if self._fast_path else None
        if features is None:
            return self.map_chunks(
                X, lambda table: self.predict_table(table, X, ThreadPool(None), return_class_indices)
            )
        outputs = np.zeros((len(features), len(self.classes) or 1))
        self.add_outputs(features, np.arange(len(features), dtype=np.int32), outputs)
        if not return_class_indices:
            return outputs
        return self.threshold.predict_class_indices(outputs) if self.threshold else outputs.argmax(1)

    def _predict_by_expected_profit(self, X: object, threshold: Threshold) -> Array:
        def predict_chunk(table: Table) -> Array:
            if not table.row_offset:
                emit_warnings(threshold.iter_missing_column_notes(table))
            return self.predict_table(table, X, ThreadPool(None), return_class_indices=True)

        return self.map_chunks(X, predict_chunk, self.amount_columns)

    def map_chunks(
        self, X: object, predict_chunk: Callable[[Table], Array], optional_columns: Sequence[Column] = ()
    ) -> Array:
        """Concatenate the results of `predict_chunk` for each chunk of `X`, and warn about anomalous features."""
        checker = InputChecker(self.schema, self.profile)
        chunk_results = []
        for table in self.schema.read_chunks(X, optional_columns=optional_columns):
            chunk_results.append(predict_chunk(table))
            if self.profile is not None:
                checker.update(table)
        if self.profile is not None:
            emit_warnings(anomaly.message for anomaly in checker.find_anomalies())
        return chunk_results[0] if len(chunk_results) == 1 else np.concatenate(chunk_results)

    @cached_property
    def _fast_path(self) -> FastPathEncoder | None:
        """None if the model takes raw columns or text, both of which need the table reader."""
        if self.schema.passthrough_library or self.schema.vocabularies:
            return None
        return FastPathEncoder(self.schema, self.profile)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_fast_path"}

    def add_outputs(self, features: Features, row_indices: Int32Array, out: Float64Array) -> None:
        """Add the ensemble's [row, output] predictions for these rows to `out`."""
        for model, weight in zip(self.components, self.ensemble_weights, strict=True):
            model.add_outputs(features, row_indices, weight, out)

    def predict_table(
        self,
        table: Table,
        source: object,
        thread_pool: ThreadPool,
        return_class_indices: bool = False,
        features: Features | None = None,
    ) -> Array:
        """Predict a table that was read from `source`, in blocks of rows that fit in the CPU cache."""
        is_native = all(model.is_native for model in self.components)
        # A native model returns NaN for a row with an infinite value, which saves a pass over the table to find one.
        features = features or self.schema.extract_features(table, source, check_finite=not is_native)
        row_count = table.row_count
        output_count = len(self.classes) or 1
        result: Array = np.empty(row_count, np.int64) if return_class_indices else np.zeros((row_count, output_count))
        buffer_width = max(model.get_buffer_width(features, output_count) for model in self.components)
        block_values = NATIVE_BLOCK_VALUES if is_native else EXTERNAL_BLOCK_VALUES
        block_size = 1 + block_values // (buffer_width + 2 * output_count)
        amounts = self.threshold.read_amounts(table) if return_class_indices and self.threshold else None

        def predict_block(start: int) -> None:
            stop = min(start + block_size, row_count)
            outputs = np.zeros((stop - start, output_count)) if return_class_indices else result[start:stop]
            block_features = replace(features, encoding_cache={}) if len(self.components) > 1 else features
            self.add_outputs(block_features, np.arange(start, stop, dtype=np.int32), outputs)
            if np.isnan(outputs.max()):
                self.schema.extract_features(table, source)  # Raises the error that locates an infinite value.
            if return_class_indices and self.threshold:
                block_amounts = None if amounts is None else amounts[:, start:stop]
                result[start:stop] = self.threshold.predict_class_indices(outputs, block_amounts)
            elif return_class_indices:
                compute_row_argmax(outputs, result[start:stop])

        block_starts = range(0, row_count, block_size)
        if is_native and len(block_starts) > 1:
            thread_pool.map_items(predict_block, block_starts)
        else:  # An external model manages its own threads, and may not be thread-safe.
            for start in block_starts:
                predict_block(start)
        return result


def emit_warnings(notes: Iterable[str]) -> None:
    """Issue each note as a warning that is attributed to the first caller outside foldwise."""
    for note in notes:
        warnings.warn(note, skip_file_prefixes=(str(Path(__file__).parents[1]),), stacklevel=2)
