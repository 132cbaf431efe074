"""The user-facing forms of Shapley values: a frame of attributions, and each row's reasons as sentences."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from foldwise.config import ExplainArguments
from foldwise.estimators.input_checks import InputChecker
from foldwise.estimators.predictor import Predictor
from foldwise.estimators.sklearn_adapter.learner import predict_estimator_classes, uses_estimator_predict
from foldwise.estimators.threshold import find_class_index
from foldwise.estimators.value_pool import ValuePool
from foldwise.execution.thread_pool import ThreadPool
from foldwise.inspection.shapley import ShapleyExplainer
from foldwise.io import Table
from foldwise.io.parsing.categories import cast_to_strings
from foldwise.io.time_zones import to_local_times
from foldwise.preprocessing.features import Schema
from foldwise.utils.arrays import Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param
from foldwise.utils.param_validation import make_integer_constraint

SEED_CONSTRAINT = make_integer_constraint(0, 2**32 - 1)
MAX_DISPLAYED_VALUE_LENGTH = 40  # In characters.
# Values are displayed with fewer digits than their type holds, to hide rounding error from spreadsheet arithmetic.
FLOAT32_DISPLAYED_DIGITS = 7
FLOAT64_DISPLAYED_DIGITS = 12
MIN_FOUR_DIGIT_MAGNITUDE = 999.5  # From here on, three significant digits would need an exponent.
VERBS_BY_SIGN = (" lowers ", " does not move ", " raises ")


def iter_attribution_chunks(
    predictor: Predictor, arguments: ExplainArguments, notes: list[str]
) -> Iterator[pl.DataFrame]:
    """Yield, for each chunk of rows, a frame with the base value and one column of Shapley values per feature.

    After the last chunk, notes about the data are appended to `notes`.
    """
    schema = predictor.schema
    source = arguments.rows
    thread_pool = ThreadPool(arguments.jobs)
    output_index = resolve_output_index(predictor.classes, predictor.pos_label, arguments.hit)
    seed = SEED_CONSTRAINT.validate(Param("seed"), arguments.seed)
    explainer = ShapleyExplainer.from_predictor(predictor, seed, thread_pool)
    input_checker = InputChecker(schema, predictor.profile)
    base_column_name = "base"
    while base_column_name in schema.used_columns:
        base_column_name += "_"
    for table in schema.read_chunks(source, arguments):
        input_checker.update(table)
        if output_index is None:
            output_indices = _predict_class_indices(predictor, table, source, thread_pool)
        else:
            output_indices = np.full(table.row_count, output_index)
        row_values = _build_value_pool(schema, table, source)
        base_values, shapley_values = explainer.explain_rows(row_values, output_indices, arguments.progress)
        feature_columns = dict(zip(schema.used_columns, shapley_values.T, strict=True))
        yield pl.DataFrame({base_column_name: base_values} | feature_columns)
    notes.extend(table.notes)
    notes.extend(anomaly.message for anomaly in input_checker.find_anomalies())


def resolve_output_index(classes: tuple[Any, ...], pos_label: Any, requested_label: Any = None) -> int | None:
    """Return the index of the class `requested_label`, else that of `pos_label`, else None. Regression has output 0."""
    if not classes:
        if requested_label is not None:
            raise InputError(
                t"{Param('hit')} names a class, so it must be omitted for a regression model, got {requested_label!r}."
            )
        return 0
    label = pos_label if requested_label is None else requested_label
    return None if label is None else find_class_index(classes, label)


def build_reason_columns(
    explainer: ShapleyExplainer,
    table: Table,
    source: object,
    output_indices: Array,
    reason_count: int,
    progress: bool | None,
) -> dict[str, pl.Series]:
    """Describe the `reason_count` features with the largest Shapley values for each row's output.

    A reason reads like "Age = 31 raises the probability of Bad by 0.12".
    """
    row_values = _build_value_pool(explainer.predictor.schema, table, source)
    _, shapley_values = explainer.explain_rows(row_values, output_indices, progress)
    top_feature_indices = np.argsort(-np.abs(shapley_values), axis=1, kind="stable")[:, :reason_count]
    output_descriptions = _describe_outputs(explainer.predictor).gather(output_indices)
    cell_descriptions = _describe_cells(row_values, table, top_feature_indices)
    row_indices = np.arange(table.row_count)
    reason_columns = {}
    for rank, feature_indices in enumerate(top_feature_indices.T, start=1):
        contributions = shapley_values[row_indices, feature_indices]
        subjects = cell_descriptions.gather_every(top_feature_indices.shape[1], offset=rank - 1)
        verbs = pl.Series(VERBS_BY_SIGN).gather(np.sign(contributions).astype(np.intp) + 1)
        magnitudes = pl.Series([_format_magnitude(magnitude) for magnitude in np.abs(contributions).tolist()])
        reason_columns[f"reason_{rank}"] = subjects + verbs + output_descriptions + magnitudes
    return reason_columns


def _build_value_pool(schema: Schema, table: Table, source: object) -> ValuePool:
    passthrough_data = schema.extract_features(table, source).passthrough_data
    return ValuePool.from_table(schema, table, passthrough_data, np.arange(table.row_count))


def _predict_class_indices(predictor: Predictor, table: Table, source: object, thread_pool: ThreadPool) -> Array:
    if uses_estimator_predict(predictor):
        return predict_estimator_classes(predictor, table, source)
    return predictor.predict_table(table, source, thread_pool, return_class_indices=True)


def _describe_outputs(predictor: Predictor) -> pl.Series:
    """Return a phrase for each output, such as "the probability of Bad"."""
    if not predictor.classes:
        return pl.Series(["the prediction"])
    quantity = "probability" if predictor.has_probabilities else "score"
    labels = [label if isinstance(label, str) else f"class {label}" for label in predictor.classes]
    return pl.Series([f"the {quantity} of {label}" for label in labels])


def _describe_cells(row_values: ValuePool, table: Table, feature_indices: Array) -> pl.Series:
    """Return a phrase for the cell of each of `feature_indices[row, rank]`, in row-major order."""
    columns = list(row_values.parsed_columns.items())
    positions = feature_indices.argsort(axis=None, kind="stable")
    used_features, counts = np.unique(feature_indices, return_counts=True)
    descriptions = []
    for feature_index, feature_positions in zip(used_features, np.split(positions, counts.cumsum()[:-1]), strict=True):
        name, column = columns[feature_index]
        cells = column.gather(feature_positions // feature_indices.shape[1])
        descriptions.append(_describe_values(name, to_local_times(cells, table.columns[name].calendar_zone)))
    return pl.concat(descriptions).gather(positions.argsort())


def _describe_values(feature_name: str, column: pl.Series) -> pl.Series:
    """Return a phrase for each value, such as "Age = 31" or "Age (missing)"."""
    if column.dtype.is_float():
        digit_count = FLOAT32_DISPLAYED_DIGITS if column.dtype == pl.Float32 else FLOAT64_DISPLAYED_DIGITS
        column = column.cast(pl.Float64).round_sig_figs(digit_count)
    strings = cast_to_strings(column).str.replace_all(r"\s+", " ")
    if column.dtype == pl.Datetime:
        strings = strings.str.replace(r"( 00:00:00)?\.0+$", "")
    is_short = (strings.str.len_chars() <= MAX_DISPLAYED_VALUE_LENGTH).fill_null(True)
    strings = strings.zip_with(is_short, strings.str.head(MAX_DISPLAYED_VALUE_LENGTH - 1) + "…")
    return (f"{feature_name} = " + strings).fill_null(f"{feature_name} (missing)").alias("description")


def _format_magnitude(magnitude: float) -> str:
    if magnitude >= MIN_FOUR_DIGIT_MAGNITUDE:
        return f" by {magnitude:,.0f}"
    return f" by {magnitude:.3g}" if magnitude else ""
