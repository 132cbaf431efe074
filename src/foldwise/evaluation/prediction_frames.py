"""Prediction tables: each row's ID, its predicted class or value, and its probabilities."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from foldwise.config import PredictArguments, to_tuple
from foldwise.estimators.input_checks import InputAnomaly, InputChecker
from foldwise.estimators.predictor import Predictor
from foldwise.estimators.sklearn_adapter.learner import predict_estimator_classes, uses_estimator_predict
from foldwise.estimators.threshold import Threshold
from foldwise.execution.thread_pool import ThreadPool
from foldwise.inspection.attributions import build_reason_columns, resolve_output_index
from foldwise.inspection.shapley import ShapleyExplainer
from foldwise.io import Table
from foldwise.io.column import format_code
from foldwise.io.column_names import casefold_text, resolve_name
from foldwise.io.loading import iter_coerced_and_raw_chunks
from foldwise.io.parsing.categories import cast_to_strings, replace_strings
from foldwise.io.raw_table import RawTable
from foldwise.metrics.predictions import Predictions
from foldwise.preprocessing.features import CHUNK_CELL_COUNT
from foldwise.splitting.files.fold_file import make_row_numbers
from foldwise.utils.arrays import Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.formatting import pluralize
from foldwise.utils.messages import Param, join_messages
from foldwise.utils.param_validation import make_integer_constraint, make_real_constraint

ALL_COLUMNS = "all"  # The value of `keep` that copies every column.
INTERVAL_CONSTRAINT = make_real_constraint(
    "a fraction above 0 and at most 0.99, such as 0.9", lambda coverage: 0 < coverage <= 0.99
)
REASON_COUNT_CONSTRAINT = make_integer_constraint(1, 1000)
MAX_REPORTED_ANOMALIES = 5
MAX_SPREADSHEET_NUMBER = 1e11  # A spreadsheet displays larger numbers in scientific notation.


def predict_chunks(
    predictor: Predictor,
    arguments: PredictArguments,
    notes: list[str],
    for_spreadsheet: bool = False,
    text_columns: set[str] | None = None,
) -> Iterator[pl.DataFrame]:
    """Yield the prediction table of each chunk of `arguments.data`.

    After the last chunk, raise InputError if an influential feature has a severe anomaly, unless `arguments.force`
    is set, and otherwise append to `notes`. With `for_spreadsheet`, a column that is copied from a text file becomes
    numeric if a spreadsheet would display it unchanged.
    The names of the columns that a database stores as text are added to `text_columns`.
    """
    chunk_predictor = _ChunkPredictor(predictor, arguments)
    input_checker = InputChecker(predictor.schema, predictor.profile)
    id_column = arguments.id or predictor.id_column
    keep_names = [str(name) for name in to_tuple(arguments.keep)]
    chunks = iter_coerced_and_raw_chunks(
        arguments.data,
        predictor.schema.get_required_columns(arguments.data),
        arguments,
        raw_columns=[id_column] if id_column else [],
        chunk_cell_count=CHUNK_CELL_COUNT,
        optional=predictor.amount_columns if arguments.threshold is None else (),
        is_passthrough_column=partial(_is_copied_column, keep_names) if keep_names else None,
    )
    for table, raw_table in chunks:
        if arguments.id and arguments.id not in table.columns:
            raise InputError(t'No column "{arguments.id}" in {table.source_name}. Choose another for {Param("id")}.')
        input_checker.update(table)
        if text_columns is not None:
            text_columns |= table.database_text_columns
        columns = chunk_predictor.predict_columns(table)
        copied_names = _resolve_copied_names(keep_names, raw_table)
        if id_column and id_column in table.columns:
            row_ids = table.get_column(id_column)
            copied_names = [name for name in copied_names if name != id_column]
        else:
            row_ids = make_row_numbers(table.row_count) + table.row_offset
        copied_columns = [_get_raw_column(raw_table, name) for name in copied_names]
        if for_spreadsheet and not raw_table.has_native_types and not raw_table.is_database:
            copied_columns = [_cast_to_numbers_if_lossless(column) for column in copied_columns]
        yield build_prediction_frame(row_ids, columns, copied_columns)

    anomalies = input_checker.find_anomalies()
    if not arguments.force:
        chunk_predictor.check_anomalies(anomalies, input_checker, table.source_name)
    notes += table.notes
    if chunk_predictor.threshold:
        notes += chunk_predictor.threshold.iter_missing_column_notes(table)
    notes += [anomaly.message for anomaly in anomalies]
    feature_count = len(predictor.schema.used_columns)
    if chunk_predictor.reason_count > feature_count:
        notes.append(f"The model has {pluralize(feature_count, 'feature')}, which limits the number of reasons.")
    if id_column and id_column not in table.columns:
        notes.append(f'{table.source_name} has no column "{id_column}", so its rows are numbered from 1.')


def build_prediction_columns(
    outputs: Array,
    classes: tuple[Any, ...],
    has_probabilities: bool,
    threshold: Threshold | None = None,
    amounts: Array | None = None,
) -> dict[str, pl.Series]:
    """Return the `prediction` column and, for classification, a column of `outputs` for each class."""
    if not classes:
        return {"prediction": pl.Series(outputs[:, 0])}
    class_indices = threshold.predict_class_indices(outputs, amounts) if threshold else outputs.argmax(1)
    columns = {"prediction": pl.Series(classes).gather(class_indices)}
    prefix = "probability" if has_probabilities else "score"
    for class_index, label in enumerate(classes):
        columns[f"{prefix}_{label}"] = pl.Series(outputs[:, class_index], dtype=pl.Float64)
    return columns


def build_scored_prediction_columns(
    y_true: Array, predictions: Predictions, classes: tuple[Any, ...], has_probabilities: bool
) -> dict[str, pl.Series]:
    """Return the `actual` column, followed by those of `build_prediction_columns`.

    The classes from an estimator's own `predict` take precedence, if `predictions` has them.
    """
    columns = {"actual": pl.Series(classes).gather(y_true) if classes else pl.Series(y_true)}
    columns |= build_prediction_columns(predictions.outputs, classes, has_probabilities)
    if predictions.predicted_classes is not None:
        columns["prediction"] = pl.Series(classes).gather(predictions.predicted_classes)
    return columns


def build_prediction_frame(
    row_ids: pl.Series, generated_columns: dict[str, pl.Series], copied_columns: Sequence[pl.Series] = ()
) -> pl.DataFrame:
    """Join `row_ids`, `copied_columns` and `generated_columns`, in that order.

    The user's columns keep their names. A generated name that collides with one of them gets a `_` suffix.
    """
    copied_by_name = {column.name: column for column in copied_columns}
    id_name = f"{row_ids.name}_" if row_ids.name in copied_by_name else row_ids.name
    columns = {id_name: row_ids} | copied_by_name
    for name, column in generated_columns.items():
        while name in columns:
            name += "_"
        columns[name] = column
    return pl.DataFrame(columns)


class _ChunkPredictor:
    """A predictor with the validated options of one `predict` call."""

    def __init__(self, predictor: Predictor, arguments: PredictArguments) -> None:
        self.predictor = predictor
        self.arguments = arguments
        self.thread_pool = ThreadPool(arguments.jobs)
        self.threshold = predictor.resolve_threshold(arguments.threshold, arguments.positive)
        self.coverage = _validate_interval(predictor, arguments.interval)
        self.reason_count = 0
        self.explainer = None
        if arguments.reasons is not None:
            self.reason_count = REASON_COUNT_CONSTRAINT.validate(Param("reasons"), arguments.reasons)
            self.explainer = ShapleyExplainer.from_predictor(predictor, 0, self.thread_pool)

    def predict_columns(self, table: Table) -> dict[str, pl.Series]:
        """Return the generated columns for `table`: the predictions, and any interval bounds and reasons."""
        predictor = self.predictor
        source = self.arguments.data
        outputs = predictor.predict_table(table, source, self.thread_pool)
        amounts = self.threshold.read_amounts(table) if self.threshold else None
        columns = build_prediction_columns(
            outputs, predictor.classes, predictor.has_probabilities, self.threshold, amounts
        )
        if not self.threshold and uses_estimator_predict(predictor):
            class_indices = predict_estimator_classes(predictor, table, source)
            columns["prediction"] = pl.Series(predictor.classes).gather(class_indices)
        if self.coverage and predictor.residuals:
            low, high = predictor.residuals.predict_interval(outputs[:, 0], self.coverage)
            columns |= {"low": pl.Series(low), "high": pl.Series(high)}
        if self.explainer:
            output_indices = self._get_explained_outputs(columns["prediction"])
            columns |= build_reason_columns(
                self.explainer, table, source, output_indices, self.reason_count, self.arguments.progress
            )
        return columns

    def check_anomalies(self, anomalies: Sequence[InputAnomaly], input_checker: InputChecker, source_name: str) -> None:
        """Raise InputError if a severe anomaly is in a feature that influences the predictions."""
        message_by_feature = {anomaly.column: anomaly.message for anomaly in anomalies if anomaly.is_severe}
        if not message_by_feature:
            return
        influential_features = input_checker.find_influential_features(
            list(message_by_feature), lambda sample: self.predictor.predict_table(sample, None, self.thread_pool)
        )
        if influential_features:
            messages = [message_by_feature[name] for name in influential_features[:MAX_REPORTED_ANOMALIES]]
            raise InputError(
                t"The rows of {source_name} are unlike the training rows. {join_messages(' ', messages)} "
                t"Correct the file, or score it as it is with {Param('force', True)}."
            )

    def _get_explained_outputs(self, y_pred: pl.Series) -> Array:
        """Return each row's output index: the threshold's class, else the positive class, else the predicted class."""
        classes = self.predictor.classes
        if self.threshold:
            return np.full(len(y_pred), self.threshold.positive_index)
        output_index = resolve_output_index(classes, self.predictor.pos_label)
        if output_index is not None:
            return np.full(len(y_pred), output_index)
        return y_pred.replace_strict(classes, range(len(classes))).to_numpy()


def _validate_interval(predictor: Predictor, interval: float | None) -> float | None:
    if interval is None:
        return None
    if predictor.classes:
        raise InputError(t"{Param('interval')} requires a regression model, got a classifier. Omit it.")
    if predictor.residuals is None:
        raise InputError(t"{Param('interval')} requires residuals, which this model file lacks. Use its run directory.")
    return float(INTERVAL_CONSTRAINT.validate(Param("interval"), interval))


def _is_copied_column(keep_names: Sequence[str], column_name: str) -> bool:
    return ALL_COLUMNS in keep_names or casefold_text(column_name) in map(casefold_text, keep_names)


def _resolve_copied_names(keep_names: Sequence[str], raw_table: RawTable) -> list[str]:
    """Return the exact names of the columns that `keep_names` refers to, without duplicates."""
    column_names = raw_table.frame.columns
    if ALL_COLUMNS in keep_names:
        return column_names
    return list(dict.fromkeys(resolve_name(name, column_names, raw_table.name) for name in keep_names))


def _get_raw_column(raw_table: RawTable, column_name: str) -> pl.Series:
    """Return a column's unparsed cells. Category codes become their value labels, as in the predicted classes."""
    cells = raw_table.frame[column_name]
    column = raw_table.column_metadata.get(column_name)
    if column is None or not column.value_labels or column.kind != "category":
        return cells
    label_by_code = {format_code(code): label for code, label in column.label_by_code.items()}
    return replace_strings(cast_to_strings(cells), label_by_code)


def _cast_to_numbers_if_lossless(cells: pl.Series) -> pl.Series:
    numbers = cells.cast(pl.Float64, strict=False)
    is_displayed_in_full = (numbers.abs() < MAX_SPREADSHEET_NUMBER).all()
    return numbers if is_displayed_in_full and cast_to_strings(numbers).equals(cells) else cells
