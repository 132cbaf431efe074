"""Extraction of a table's feature columns as arrays. Nothing here depends on the training rows, so folds share it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from foldwise.config.read_config import DEFAULT_READ_OPTIONS
from foldwise.engine.scaling import MAX_ABS_VALUE
from foldwise.io import Column, ReadOptions, Table, is_unnamed_array
from foldwise.io.loading import iter_coerced_and_raw_chunks
from foldwise.preprocessing.passthrough import select_passthrough_columns
from foldwise.preprocessing.text_features import build_vocabulary, encode_word_ids
from foldwise.preprocessing.tokenization import TOKENIZER_VERSION, has_frequent_words
from foldwise.utils.arrays import Array, Float32Array, Float64Array, Int32Array
from foldwise.utils.exceptions import InputError

MAX_ONE_HOT_CATEGORIES = 128  # Per feature.
RESERVED_CODE_COUNT = 2  # The codes for a missing value and for an unknown category follow those of the categories.
FLOAT32_SAFE_DTYPES = (pl.Float32, pl.Int8, pl.Int16, pl.UInt8, pl.UInt16)
CHUNK_CELL_COUNT = 1 << 21  # The number of cells to read at once when predicting from a file.
MILLISECONDS_PER_DAY = 86_400_000
CYCLE_PERIODS_DAYS = (365.2425, 7.0, 1.0)
FEATURES_PER_DATE = 1 + 2 * len(CYCLE_PERIODS_DAYS)  # The epoch day, and a sine and a cosine per cycle.


@dataclass(frozen=True)
class Features:
    """The numeric, categorical and text features of a table, before any fitted preprocessing."""

    numeric_values: Array  # Shape (rows, numeric features), float32 or float64, with NaN for missing values.
    category_codes: Int32Array  # Shape (rows, categorical features): a category's index, or a reserved code.
    category_counts: tuple[int, ...]  # Per categorical feature, excluding the reserved codes.
    passthrough_data: Any = None  # The raw columns, if a pipeline needs them.
    date_indices: tuple[int, ...] = ()  # The numeric features that hold a date's epoch day.
    word_ids: Array | None = None  # Shape (rows, text features, slots), from `encode_word_ids`.
    vocabulary_sizes: tuple[int, ...] = ()  # Per text feature.
    # Encoded rows by `Encoder.cache_keys`. Set only while all models of an ensemble predict the same rows.
    encoding_cache: dict[bytes, Float32Array] | None = None

    @cached_property
    def estimated_encoded_width(self) -> int:
        """The approximate number of inputs of a network on these features."""
        cardinalities = self.category_counts + self.vocabulary_sizes
        indicator_count = sum(min(cardinality, MAX_ONE_HOT_CATEGORIES) for cardinality in cardinalities)
        return int(self.numeric_values.shape[1]) + indicator_count

    def map_arrays(self, transform_rows: Callable[[Array], Array]) -> Self:
        """Return a copy with `transform_rows` applied to each per-row array, and without the passthrough data."""
        word_ids = None if self.word_ids is None else transform_rows(self.word_ids)
        return replace(
            self,
            numeric_values=transform_rows(self.numeric_values),
            category_codes=transform_rows(self.category_codes),
            word_ids=word_ids,
            passthrough_data=None,
        )

    def compute_discrete_codes(self) -> Array:
        """Return the category codes, followed by one column per text feature with a hash of the row's word IDs."""
        if self.word_ids is None:
            return self.category_codes
        word_hashes = np.random.RandomState(0).randint(1 << 30, size=1 + max(self.vocabulary_sizes), dtype=np.int32)
        word_hashes[0] = 0  # Padding must not change the hash.
        text_hashes = np.bitwise_xor.reduce(word_hashes[self.word_ids], axis=2)
        return np.hstack([self.category_codes, text_hashes])

    def __len__(self) -> int:
        return len(self.numeric_values)


@dataclass(frozen=True)
class Schema:
    """The columns of a model's training table, the features among them, and their categories and vocabularies."""

    input_columns: tuple[Column, ...]  # Every input column, including those that the model does not use.
    feature_names: tuple[str, ...]  # The names of the features.
    categories: dict[str, tuple[str, ...]]  # The sorted categories of each categorical feature.
    passthrough_columns: tuple[str, ...] = ()  # The columns that a pipeline receives unprocessed.
    passthrough_library: str | None = None  # The data frame library in which it receives them.
    vocabularies: tuple[tuple[str, tuple[str, ...]], ...] = ()  # The name and the vocabulary of each text feature.

    @classmethod
    def from_table(cls, table: Table, input_column_names: Sequence[str], feature_names: Sequence[str]) -> Self:
        """Build a schema with the categories and vocabularies of `table`."""
        categories = {
            name: tuple(table.get_column(name).drop_nulls().unique().cast(pl.String).sort())
            for name in feature_names
            if table.columns[name].kind == "category"
        }
        vocabularies = tuple(
            (name, build_vocabulary(table.get_column(name)))
            for name in feature_names
            if table.columns[name].kind == "text"
        )
        text_columns = {
            name: replace(table.columns[name], tokenizer_version=TOKENIZER_VERSION) for name, _ in vocabularies
        }
        input_columns = tuple(text_columns.get(name, table.columns[name]) for name in input_column_names)
        return cls(input_columns, tuple(feature_names), categories, vocabularies=vocabularies)

    @cached_property
    def text_feature_names(self) -> list[str]:
        """The names of the text features."""
        return [name for name, _ in self.vocabularies]

    @cached_property
    def _numeric_column_names(self) -> list[str]:
        """The names of the number and date features."""
        return [
            name for name in self.feature_names if name not in self.categories and name not in self.text_feature_names
        ]

    @property
    def used_columns(self) -> tuple[str, ...]:
        """The names of all columns that the model reads. Passthrough columns, if any, include every feature."""
        return self.passthrough_columns or self.feature_names

    @cached_property
    def numeric_source_names(self) -> list[str]:
        """The name of the source column for each column of `Features.numeric_values`."""
        widths = {column.name: FEATURES_PER_DATE if column.kind == "date" else 1 for column in self.input_columns}
        return [name for name in self._numeric_column_names for _ in range(widths[name])]

    @cached_property
    def profiled_feature_names(self) -> list[str]:
        """The names of the features that have a profile: numbers and dates, then categories. Text has none."""
        return [*dict.fromkeys(self.numeric_source_names), *self.categories]

    @cached_property
    def _numeric_offsets(self) -> Array:
        """The index in `Features.numeric_values` of each number, and of each date's epoch day."""
        names = self.numeric_source_names
        return np.array([index for index, name in enumerate(names) if index == 0 or name != names[index - 1]], np.intp)

    def get_numeric_values(self, features: Features, row_indices: Int32Array) -> Float64Array:
        """Return the numbers, and the dates as epoch days, with shape (source columns, rows)."""
        return np.array(features.numeric_values[row_indices][:, self._numeric_offsets].T, np.float64, order="C")

    def read_chunks(
        self,
        source: object,
        options: ReadOptions = DEFAULT_READ_OPTIONS,
        verbatim: Sequence[str] = (),
        optional_columns: Sequence[Column] = (),
    ) -> Iterator[Table]:
        """Read `source` in chunks, coerced to the training types. The `verbatim` columns are also kept unparsed."""
        columns = self.get_required_columns(source)
        chunks = iter_coerced_and_raw_chunks(source, columns, options, verbatim, CHUNK_CELL_COUNT, optional_columns)
        return (table for table, _ in chunks)

    def get_required_columns(self, source: object) -> list[Column]:
        """Return the columns that `source` must have. An array is matched by position, so it needs unused ones too."""
        if is_unnamed_array(source):
            return list(self.input_columns)
        used_names = set(self.used_columns)
        return [column for column in self.input_columns if column.name in used_names]

    def extract_features(self, table: Table, source: object = None, check_finite: bool = True) -> Features:
        """Convert `table` to arrays.

        `source` is the object that `table` was read from, which only a pipeline needs. With `check_finite`, a value
        that is infinite or exceeds `MAX_ABS_VALUE` in magnitude raises `InputError`.
        """
        category_codes = np.empty((table.row_count, len(self.categories)), np.int32)
        for feature_index, (name, categories) in enumerate(self.categories.items()):
            category_codes[:, feature_index] = _encode_categories(table.get_column(name), categories)
        numeric_values = _extract_numeric_values(table, self._numeric_column_names, check_finite)
        is_date = np.diff(self._numeric_offsets, append=numeric_values.shape[1]) > 1
        passthrough_data = None
        if self.passthrough_library:
            passthrough_data = select_passthrough_columns(
                source, table, self.passthrough_columns, self.passthrough_library
            )
        vocabularies = [vocabulary for _, vocabulary in self.vocabularies]
        word_ids = None
        if vocabularies:
            text_columns = [table.get_column(name) for name in self.text_feature_names]
            version_by_name = {column.name: column.tokenizer_version for column in self.input_columns}
            tokenizer_versions = [version_by_name[name] for name in self.text_feature_names]
            word_ids = encode_word_ids(text_columns, tokenizer_versions, vocabularies)
        return Features(
            numeric_values=numeric_values,
            category_codes=category_codes,
            category_counts=tuple(map(len, self.categories.values())),
            passthrough_data=passthrough_data,
            date_indices=tuple(self._numeric_offsets[is_date].tolist()),
            word_ids=word_ids,
            vocabulary_sizes=tuple(map(len, vocabularies)),
        )

    def iter_unseen_categories(self, table: Table) -> Iterator[tuple[str, int, str]]:
        """Yield `(column name, row count, example)` for each column with categories that training did not have."""
        for name, categories in self.categories.items():
            labels = table.get_column(name).cast(pl.String)
            unseen_labels = labels.filter(~labels.is_in(categories))
            if len(unseen_labels):
                yield name, len(unseen_labels), unseen_labels[0]

    def to_json(self) -> dict[str, Any]:
        """Return the schema as JSON-compatible values. They enter the data fingerprint, so the keys are fixed."""
        return {
            "offered": [column.to_json() for column in self.input_columns],
            "inputs": self.feature_names,
            "levels": self.categories,
            "passed": self.passthrough_columns,
            "library": self.passthrough_library,
            "words": self.vocabularies,
        }


def is_usable_feature(table: Table, column_name: str) -> bool:
    """Return whether a model can learn from the column. Only text without frequent words is unusable."""
    return table.columns[column_name].kind != "text" or has_frequent_words(table.get_column(column_name))


def compute_date_features(epoch_days: Float64Array) -> Float64Array:
    """Return `epoch_days`, then the sines and the cosines of its cycles, with shape (`FEATURES_PER_DATE`, rows)."""
    periods = np.array(CYCLE_PERIODS_DAYS)[:, None]
    angles = epoch_days % periods * (2 * np.pi / periods)
    return np.concatenate([epoch_days[None], np.sin(angles), np.cos(angles)])


def _encode_categories(column: pl.Series, categories: tuple[str, ...]) -> Array:
    """Return each value's index in `categories`, or `len(categories)` if it is missing, or one more if unknown."""
    labels = column.cast(pl.String)
    codes = labels.cast(pl.Enum(categories), strict=False).to_physical().cast(pl.Int32)
    reserved_codes = len(categories) + labels.is_not_null().cast(pl.Int32)
    return codes.fill_null(reserved_codes).to_numpy()


def _extract_numeric_values(table: Table, column_names: list[str], check_finite: bool) -> Array:
    """Return the named number and date columns as a C-contiguous matrix, in float32 if that is lossless."""
    if table.matrix is not None and column_names == list(table.columns):
        source_names = column_names
        numpy_dtype = np.float32 if table.matrix.dtype == np.float32 else np.float64
        X = np.require(table.matrix, numpy_dtype, ["C", "A"])
    else:
        columns = [column for name in column_names for column in _expand_date_column(table.get_local_column(name))]
        source_names = [column.name for column in columns]
        polars_dtype = pl.Float32 if all(column.dtype in FLOAT32_SAFE_DTYPES for column in columns) else pl.Float64
        frame = pl.DataFrame({str(index): column.cast(polars_dtype) for index, column in enumerate(columns)})
        X = np.ascontiguousarray(frame.to_numpy(order="c")) if columns else np.empty((table.row_count, 0))
    if check_finite:
        _check_finite(X, source_names, table)
    return X


def _expand_date_column(column: pl.Series) -> list[pl.Series]:
    """Return the date features of a date column, or a numeric column unchanged."""
    if column.dtype not in (pl.Date, pl.Datetime):
        return [column]
    epoch_days = column.cast(pl.Datetime("ms")).dt.epoch("ms").to_numpy() / MILLISECONDS_PER_DAY
    return [pl.Series(column.name, date_feature) for date_feature in compute_date_features(epoch_days)]


def _check_finite(X: Array, source_names: list[str], table: Table) -> None:
    """Raise `InputError` for the first value of `X` whose magnitude exceeds `MAX_ABS_VALUE`."""
    minimum = float(np.fmin.reduce(X, axis=None, initial=0))
    maximum = float(np.fmax.reduce(X, axis=None, initial=0))
    if max(-minimum, maximum) <= MAX_ABS_VALUE:
        return
    row_index, column_index = np.argwhere(np.abs(X) > np.float64(MAX_ABS_VALUE))[0]
    value = X[row_index, column_index]
    description = "an infinite value" if np.isinf(value) else f"a value too large to process ({value:g})"
    raise InputError(
        f'Column "{source_names[column_index]}" of {table.source_name} has {description} in row '
        f"{table.row_offset + row_index + 1}. Correct the value, leave the cell empty, or drop the column."
    )
