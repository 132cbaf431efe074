"""A fast path for predicting a few rows that need no warning.

Building and checking a table takes milliseconds, far longer than a network's forward pass. This path accepts a cell
only if its value is certain to be the table reader's, and `InputChecker` would report nothing. Any other cell sends the
whole call through the table reader.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

from foldwise.engine.scaling import MAX_ABS_VALUE
from foldwise.estimators.feature_profile import FeatureProfile
from foldwise.estimators.input_checks import MIN_ANOMALY_ROWS, get_anomaly_limits
from foldwise.io import Column
from foldwise.io.column import format_code
from foldwise.io.frame_types import is_pandas_dataframe
from foldwise.io.parsing.missing_values import is_missing_code
from foldwise.io.single_cell import CellCoercer
from foldwise.preprocessing.features import (
    FEATURES_PER_DATE,
    MILLISECONDS_PER_DAY,
    Features,
    Schema,
    compute_date_features,
)

type Record = Mapping[str, Any]

NUMBER_TYPES = frozenset((int, float, np.int64, np.int32, np.float64, np.float32))
# True == 1, so a category is identified by its storage type together with its value.
STORAGE_BY_TYPE = dict.fromkeys(NUMBER_TYPES, "integer") | {bool: "boolean", np.bool: "boolean", str: "string"}
COERCIBLE_TYPES = frozenset((str, int, bool))  # Equal values of one of these types have the same meaning.
MAX_EXACT_INTEGER = 2**53  # pandas converts a row of integers and floats to floats, which lose larger integers.
EPOCH = datetime(1970, 1, 1)
MILLISECOND = timedelta(milliseconds=1)


class FastPathEncoder:
    """Per-column encoders, built once for a model, that convert rows directly to `Features`."""

    def __init__(self, schema: Schema, profile: FeatureProfile | None) -> None:
        columns = {column.name: column for column in schema.input_columns}
        valid_ranges, max_missing_rows = get_anomaly_limits(schema, profile)
        self.column_names = list(columns)
        self.numeric_encoders = [
            _DateEncoder(columns[name], max_missing_rows[name])
            if columns[name].kind == "date"
            else _NumberEncoder(columns[name], max_missing_rows[name], *valid_range)
            for name, valid_range in valid_ranges.items()
        ]
        self.category_encoders = [
            _CategoryEncoder(columns[name], max_missing_rows[name], categories)
            for name, categories in schema.categories.items()
        ]
        self.category_counts = tuple(map(len, schema.categories.values()))

    def try_encode(self, X: object) -> Features | None:
        """Return the features of `X`, or None if it needs the table reader."""
        try:
            records = _to_records(X, self.column_names)
            if not records:
                return None
            numeric_values = [_encode_record(self.numeric_encoders, record, X, len(records)) for record in records]
            codes = [_encode_record(self.category_encoders, record, X, len(records)) for record in records]
        except LookupError, OverflowError, TypeError, ValueError:
            return None
        return Features(
            np.array(numeric_values, np.float64), np.array(codes, np.int32), self.category_counts, encoding_cache={}
        )


class _ColumnEncoder(ABC):
    """Convert the cells of one column to features. The methods raise an exception if the table reader is needed."""

    missing_features: Sequence[float]

    def __init__(self, column: Column, max_missing_rows: float) -> None:
        self.column = column
        self.max_missing_rows = max_missing_rows  # With more missing values, `InputChecker` could report an anomaly.
        self.coercer = CellCoercer(column)

    @abstractmethod
    def try_get_value(self, cell: Any) -> Any:
        """Return the value that `cell` has whatever the other cells are, or None if it must be coerced."""

    @abstractmethod
    def encode_value(self, value: Any) -> Sequence[float]:
        """Return the features of a value that is not missing."""


class _NumberEncoder(_ColumnEncoder):
    missing_features = (math.nan,)

    def __init__(self, column: Column, max_missing_rows: float, low: float, high: float) -> None:
        super().__init__(column, max_missing_rows)
        self.low = max(low, -MAX_ABS_VALUE)
        self.high = min(high, MAX_ABS_VALUE)

    def try_get_value(self, cell: Any) -> float | None:
        column = self.column
        if type(cell) not in NUMBER_TYPES or column.has_percent_sign or math.isnan(cell):
            return None
        if (column.missing_codes or column.missing_ranges) and is_missing_code(format_code(float(cell)), column):
            return None
        return float(cell)

    def encode_value(self, value: float) -> Sequence[float]:
        if not self.low <= value <= self.high:
            raise ValueError
        return (value,)


class _DateEncoder(_ColumnEncoder):
    missing_features = (math.nan,) * FEATURES_PER_DATE

    def try_get_value(self, cell: Any) -> date | None:
        if type(cell) is str:
            return self.coercer.match_datetime(cell)
        is_naive = isinstance(cell, date) and not getattr(cell, "tzinfo", None) and not self.column.time_zone
        return cell if is_naive else None

    def encode_value(self, value: date) -> Sequence[float]:
        time_of_day = value.time() if isinstance(value, datetime) else EPOCH.time()
        if time_of_day.microsecond:
            raise ValueError
        epoch_milliseconds = (datetime.combine(value, time_of_day) - EPOCH) // MILLISECOND
        return list(compute_date_features(np.array([epoch_milliseconds / MILLISECONDS_PER_DAY]))[:, 0])


class _CategoryEncoder(_ColumnEncoder):
    def __init__(self, column: Column, max_missing_rows: float, categories: Sequence[str]) -> None:
        super().__init__(column, max_missing_rows)
        self.missing_features = (len(categories),)
        self.code_by_value = _build_category_codes(column, categories)

    def try_get_value(self, cell: Any) -> Any:
        has_storage_type = STORAGE_BY_TYPE.get(type(cell)) == self.column.storage_type
        return cell if has_storage_type and cell in self.code_by_value else None

    def encode_value(self, value: Any) -> Sequence[float]:
        return (self.code_by_value[value],)


def _encode_record(encoders: Sequence[_ColumnEncoder], record: Record, X: object, row_count: int) -> list[float]:
    """Return the concatenated features of `record`, which is one of the `row_count` rows of `X`."""
    features: list[float] = []
    row_strings = None
    for encoder in encoders:
        cell = record[encoder.column.name]
        value = encoder.try_get_value(cell)
        if value is None and not (cell is None or (isinstance(cell, float) and math.isnan(cell))):
            # The reader infers a column's format from all of its cells.
            if row_count > 1 or type(cell) not in COERCIBLE_TYPES or _has_categorical_dtype(X, encoder.column):
                raise ValueError
            row_strings = row_strings or tuple(other for other in record.values() if isinstance(other, str))
            value = encoder.coercer.coerce_cell(cell, row_strings)
        if value is None and row_count > encoder.max_missing_rows:
            raise ValueError
        features += encoder.missing_features if value is None else encoder.encode_value(value)
    return features


def _has_categorical_dtype(X: Any, column: Column) -> bool:
    """Return whether a data frame declares the categories of `column`, among which no token means missing."""
    if column.kind != "category":
        return False
    if isinstance(X, pl.DataFrame):
        return X[column.name].dtype in (pl.Categorical, pl.Enum)
    return is_pandas_dataframe(X) and X[column.name].dtype.name == "category"


def _to_records(X: Any, column_names: Sequence[str]) -> Sequence[Record]:
    """Return the rows of `X` as mappings, or none if there are too many or the container is unsupported.

    `column_names` are the names of an array's columns.
    """
    if isinstance(X, dict):
        return [X]
    if isinstance(X, list):
        return X if len(X) < MIN_ANOMALY_ROWS else []
    is_supported = type(X) in (np.ndarray, pl.DataFrame) or is_pandas_dataframe(X)
    if not is_supported or len(X.shape) != 2 or len(X) >= MIN_ANOMALY_ROWS:
        return []
    if isinstance(X, pl.DataFrame):
        return X.to_dicts()
    if isinstance(X, np.ndarray):
        row_values = X.tolist() if X.dtype.kind in "iufO" else []
    else:
        column_names = X.columns.tolist()
        row_values = [X.iloc[index].tolist() for index in range(len(X))]
    if len(set(column_names)) < len(column_names):
        return []
    return [dict(zip(column_names, row, strict=True)) for row in row_values]


def _build_category_codes(column: Column, categories: Sequence[str]) -> dict[object, int]:
    """Return each category's code, keyed by the value that its cells had in training."""
    if column.storage_type == "integer":
        return {integer: code for code, integer in enumerate(map(int, categories)) if abs(integer) < MAX_EXACT_INTEGER}
    if column.storage_type == "boolean":
        return {category == "true": code for code, category in enumerate(categories)}
    return {category: code for code, category in enumerate(categories)}
