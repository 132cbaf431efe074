"""Comparison of an exported model with the fitted model on synthetic rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from foldwise.estimators.predictor import Predictor
from foldwise.execution.thread_pool import ThreadPool
from foldwise.export.graph.inputs import get_fraction_limit
from foldwise.export.graph.nodes import CategoricalInput, Graph, InputNode
from foldwise.io import Table
from foldwise.preprocessing.features import MILLISECONDS_PER_DAY
from foldwise.utils.arrays import Array, Float64Array
from foldwise.utils.exceptions import InputError

VERIFICATION_ROW_COUNT = 256
MISSING_FRACTION = 0.05  # Per feature, in addition to the missing values that its training profile produces.
UNSEEN_CATEGORY = "0987654321"  # Also valid in a column of integer categories.
# Ten times the error that the tests allow. `predict` computes in float32, and its rounding error must not cause a
# correct export to be rejected.
TOLERANCE = 1e-4


class RuntimeOutput(NamedTuple):
    """The predictions of an exported model in one runtime."""

    runtime: str
    outputs: Float64Array  # Probabilities of shape (rows, classes), or regression predictions of shape (rows, 1).
    labels: list[Any] | None  # The predicted class of each row, if the exported model outputs one.


@dataclass(frozen=True)
class VerificationResult:
    """The largest error of an exported model on the synthetic rows. The fields are keys of `export --json`."""

    runtime: str
    rows: int
    difference: float


def verify_export(
    predictor: Predictor, graph: Graph, run_export: Callable[[pl.DataFrame], RuntimeOutput | None]
) -> VerificationResult | None:
    """Compare `run_export` with `predictor`, and raise `InputError` if they disagree.

    Return None if `run_export` does, which means that its runtime is not installed.
    """
    frame = generate_verification_rows(predictor, graph, VERIFICATION_ROW_COUNT)
    actual = run_export(frame)
    if actual is None:
        return None
    (table,) = predictor.schema.read_chunks(frame, optional_columns=predictor.amount_columns)
    expected = predictor.predict_table(table, frame, ThreadPool(1))
    max_error = compute_max_error(actual.outputs, expected, are_probabilities=bool(graph.classes))
    is_within_tolerance = max_error <= TOLERANCE  # False for NaN.
    if not is_within_tolerance or not _are_labels_consistent(actual, graph, table):
        raise InputError(
            f"In {actual.runtime}, the exported model disagrees with predict (maximum error {max_error:.2g}), so no "
            "file was written. Use predict instead, or export another model."
        )
    return VerificationResult(actual.runtime, VERIFICATION_ROW_COUNT, max_error)


def compute_max_error(actual: Float64Array, expected: Float64Array, are_probabilities: bool) -> float:
    """Return the largest absolute error of probabilities, or the largest relative error of regression predictions.

    A relative error is divided by the magnitude of the expected value, or by the mean magnitude if that is larger.
    """
    errors = np.abs(actual - expected)
    if are_probabilities:
        return float(np.max(errors))
    magnitudes = np.abs(expected)
    return float(np.max(errors / np.maximum(magnitudes, magnitudes.mean() or 1.0)))


def generate_verification_rows(predictor: Predictor, graph: Graph, row_count: int) -> pl.DataFrame:
    """Sample rows from the training distribution of each feature, and add missing values and an unseen category.

    Categorical columns are strings, including the other spellings of training. Dates with a time zone are in UTC.
    """
    rng = np.random.default_rng(0)
    schema = predictor.schema
    boolean_names = {column.name for column in schema.input_columns if column.storage_type == "boolean"}
    profile_indices = {name: index for index, name in enumerate(schema.profiled_feature_names)}
    columns = []
    for input_node in graph.inputs:
        name = input_node.name
        if name not in profile_indices:  # A revenue or a cost. The wide range gives both decisions.
            samples = rng.lognormal(3, 3, row_count)
        elif predictor.profile is None:
            samples = _sample_without_profile(predictor, input_node, row_count, rng)
        else:
            samples = predictor.profile.sample_feature(schema, profile_indices[name], row_count, rng)
        if graph.allows_missing:
            samples[rng.random(row_count) < MISSING_FRACTION] = np.nan
        column = pl.Series(name, samples, nan_to_null=True)
        if isinstance(input_node, CategoricalInput):
            column = pl.Series(name, input_node.categories, pl.String).gather(column.cast(pl.Int64))
            aliases = [cell for cell in input_node.column.raw_cells if cell in input_node.code_by_string]
            if aliases and not input_node.column.value_labels:  # A column holds either labels or codes.
                alias_count = min(len(aliases), row_count // 2)
                column = column.scatter(rng.choice(row_count, alias_count, replace=False), aliases[:alias_count])
            if name not in boolean_names:
                column = column.scatter(int(rng.integers(row_count)), UNSEEN_CATEGORY)
        elif input_node.kind == "date":
            column = (column * MILLISECONDS_PER_DAY).round().cast(pl.Int64).cast(pl.Datetime("ms")).alias(name)
            if input_node.column.time_zone:
                column = column.dt.replace_time_zone("UTC")
        else:  # A query rejects a percentage that could be a fraction.
            column = column.set((column.abs() <= get_fraction_limit(input_node.column)).fill_null(False), 0.0)
        columns.append(column)
    return pl.DataFrame(columns)


def _sample_without_profile(
    predictor: Predictor, input_node: InputNode, row_count: int, rng: np.random.Generator
) -> Array:
    """Sample uniform category codes, or normal values with the center and the scale of the model's encoder."""
    if isinstance(input_node, CategoricalInput):
        return rng.integers(len(input_node.categories), size=row_count).astype(np.float64)
    encoder = getattr(predictor.components[0], "encoder", None)
    if encoder is None:
        return rng.normal(size=row_count)
    feature_index = predictor.schema.numeric_source_names.index(input_node.name)
    scale = 1 / (encoder.inverse_scales[feature_index] or 1)
    return rng.normal(encoder.centers[feature_index], scale, row_count)


def _are_labels_consistent(runtime_output: RuntimeOutput, graph: Graph, table: Table) -> bool:
    """Return whether the runtime's labels follow from its own probabilities."""
    if runtime_output.labels is None:
        return True
    if graph.threshold:
        class_indices = graph.threshold.predict_class_indices(
            runtime_output.outputs, graph.threshold.read_amounts(table)
        )
    else:
        class_indices = runtime_output.outputs.argmax(axis=1)
    return runtime_output.labels == [graph.classes[class_index] for class_index in class_indices]
