"""The encoder that scales, imputes and encodes features. It is fitted on training rows only."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from foldwise.engine.network.embedding_lookup import EmbeddingIndices, allocate_embedding_indices, fill_bin_positions
from foldwise.engine.network.layout import allocate_feature_matrix
from foldwise.engine.network.piecewise import EMPTY_PIECEWISE_ENCODING, PiecewiseEncoding, build_piecewise_encoding
from foldwise.engine.scaling import (
    COLUMN_MISSING_COUNT,
    COLUMN_SHIFT,
    COLUMN_SQUARED_SUM,
    COLUMN_SUM,
    COLUMN_WEIGHT_SUM,
    accumulate_column_moments,
    scale_rows,
)
from foldwise.execution.thread_pool import fork_map
from foldwise.preprocessing.calendar_features import CALENDAR_FIELDS, get_calendar_codes, select_calendar_indicators
from foldwise.preprocessing.detrending import Trend
from foldwise.preprocessing.encoding_statistics import (
    MIN_DIVISOR,
    compute_robust_moments,
    cross_fit_target_encoding,
    fit_piecewise_bins,
    fit_target_encoding,
)
from foldwise.preprocessing.features import MAX_ONE_HOT_CATEGORIES, RESERVED_CODE_COUNT, Features, Schema
from foldwise.preprocessing.forest_encoding import ForestEncoder
from foldwise.preprocessing.leaf_encoding import LeafEncoder
from foldwise.preprocessing.one_hot import OneHotIndex, select_most_frequent_codes
from foldwise.preprocessing.text_features import (
    MIN_DOCUMENT_FREQUENCY,
    compute_document_frequencies,
    compute_text_scores,
    cross_fit_text_scores,
    fit_word_coefficients,
    select_significant_words,
    write_word_indicators,
)
from foldwise.utils.arrays import Array, BoolArray, Float32Array, Float64Array, Int32Array

CONSTANT_FEATURE_TOLERANCE = 1e-15  # A standard deviation this small, relative to the mean, is rounding error.
QUANTILE_SAMPLE_SIZE = 8192  # In rows.
BLOCK_ROW_COUNT = 4096  # The number of rows whose one-hot positions are computed at once.


@dataclass(frozen=True)
class Encoder:
    """Fitted preprocessing that converts `Features` to a float32 matrix.

    The output columns are, in order: scaled numeric features, missing-value indicators, one-hot categories and leaves,
    target encodings, calendar indicators, word indicators, text scores and forest scores. The engine appends the
    piecewise-linear bins.
    """

    centers: Float64Array
    inverse_scales: Float64Array  # 1 / scale, or 0 for a constant feature.
    missing_indicator_indices: Int32Array  # The numeric features that have a missing-value indicator.
    one_hot_categories: Int32Array  # The categorical feature index and the code of each one-hot indicator.
    is_robust: bool = False  # Whether scaled values are soft-clipped.
    # The categorical features that are target-encoded.
    target_encoded_indices: Int32Array = field(default_factory=lambda: np.empty(0, np.int32))
    # Their encodings, with shape (codes of all those features, target columns).
    target_encodings: Float64Array = field(default_factory=lambda: np.empty((0, 0)))
    # The numeric feature index of each piecewise-linear bin.
    piecewise_feature_indices: Int32Array = field(default_factory=lambda: np.empty(0, np.int32))
    # The start, slope and mean output of each bin, with shape (3, bins).
    piecewise_bins: Float32Array = field(default_factory=lambda: np.empty((3, 0), np.float32))
    # These features are never clipped, because future values lie outside the training range.
    trends: tuple[Trend, ...] = ()
    # The numeric feature index, the calendar field and the code of each calendar indicator.
    calendar_indicators: Int32Array = field(default_factory=lambda: np.empty((0, 3), np.int32))
    # The text feature index and the word ID of each word indicator.
    word_indicators: Int32Array = field(default_factory=lambda: np.empty((0, 2), np.int32))
    # Shape (word IDs, text features * target columns).
    word_coefficients: Float64Array = field(default_factory=lambda: np.empty((0, 0)))
    leaf_encoder: LeafEncoder | None = None  # Each of its trees is an additional categorical feature.
    forest_encoder: ForestEncoder | None = None

    @classmethod
    def fit(cls, features: Features, row_indices: Int32Array, sample_weight: Float64Array) -> Self:
        """Fit standard scaling, and indicators for missing values and for the most frequent categories and words."""
        means, scales, missing_counts = compute_weighted_moments(features.numeric_values, row_indices, sample_weight)
        one_hot_categories = []
        for feature_index, category_count in enumerate(features.category_counts):
            codes = features.category_codes[row_indices, feature_index]
            frequencies = np.bincount(codes, sample_weight, category_count + 1)
            top_codes = select_most_frequent_codes(frequencies)
            one_hot_categories += [(feature_index, code) for code in top_codes[frequencies[top_codes] > 0]]
        word_indicators = []
        for feature_index, word_ids, id_count in _iter_text_features(features, row_indices):
            frequencies = compute_document_frequencies(word_ids, id_count)
            top_ids = select_most_frequent_codes(frequencies)
            retained_ids = top_ids[frequencies[top_ids] >= MIN_DOCUMENT_FREQUENCY]
            word_indicators += [(feature_index, word_id) for word_id in retained_ids]
        return cls(
            centers=means,
            inverse_scales=_invert_or_zero(scales),
            missing_indicator_indices=missing_counts.nonzero()[0].astype(np.int32),
            one_hot_categories=_to_index_array(one_hot_categories, 2),
            word_indicators=_to_index_array(word_indicators, 2),
        )

    def fit_transform_robust(
        self, features: Features, row_indices: Int32Array, sample_weight: Float64Array, target_matrix: Float64Array
    ) -> tuple[Self, Float32Array]:
        """Return a copy with robust scaling and the supervised encodings, and the training rows as it encodes them.

        The target encodings and text scores of these rows are cross-fitted. The rows lack the one-hot columns, which
        `insert_one_hot` or `build_embedding_indices` supplies.
        """
        X_sample = features.numeric_values[_subsample_rows(row_indices)]
        centers, scales = compute_robust_moments(X_sample, self.centers, _invert_or_zero(self.inverse_scales))
        # If every category has an indicator, a cross-fitted encoding adds no information, and lets a network infer
        # the targets of training rows. So only features that reach the one-hot limit are target-encoded.
        indicator_counts = np.bincount(self.one_hot_categories[:, 0])
        target_encoded_indices = np.flatnonzero(indicator_counts >= MAX_ONE_HOT_CATEGORIES).astype(np.int32)
        target_encodings = [np.empty((0, target_matrix.shape[1]))]
        cross_fitted_encodings = []
        for feature_index in target_encoded_indices:
            codes = features.category_codes[row_indices, feature_index]
            code_count = features.category_counts[feature_index] + RESERVED_CODE_COUNT
            target_encodings.append(fit_target_encoding(codes, code_count, target_matrix, sample_weight))
            cross_fitted_encodings.append(cross_fit_target_encoding(codes, code_count, target_matrix, sample_weight))
        encoder = replace(
            self,
            centers=centers,
            inverse_scales=_invert_or_zero(scales),
            is_robust=True,
            target_encoded_indices=target_encoded_indices,
            target_encodings=np.vstack(target_encodings),
            calendar_indicators=_fit_calendar_indicators(features, row_indices, sample_weight, target_matrix),
        )
        encoder = encoder._fit_text_encoding(features, row_indices, sample_weight, target_matrix)

        X = encoder.transform(features, row_indices, include_one_hot=False)
        if cross_fitted_encodings:
            encodings = np.hstack(cross_fitted_encodings)
            X[:, self.one_hot_offset : self.one_hot_offset + encodings.shape[1]] = encodings
        cross_fitted_scores = [
            cross_fit_text_scores(word_ids, id_count, target_matrix, sample_weight)
            for _, word_ids, id_count in _iter_text_features(features, row_indices)
        ]
        if cross_fitted_scores:
            scores = np.hstack(cross_fitted_scores)
            X[:, -scores.shape[1] :] = scores
        return encoder, X

    def _fit_text_encoding(
        self, features: Features, row_indices: Int32Array, sample_weight: Float64Array, target_matrix: Float64Array
    ) -> Self:
        """Return a copy with text scores, and with indicators for significant words instead of frequent ones."""
        word_indicators = []
        coefficients = []
        for feature_index, word_ids, id_count in _iter_text_features(features, row_indices):
            selected_ids = select_significant_words(word_ids, id_count, target_matrix, sample_weight)
            word_indicators += [(feature_index, word_id) for word_id in selected_ids]
            coefficients.append(fit_word_coefficients(word_ids, id_count, target_matrix, sample_weight))
        if not coefficients:
            return self
        return replace(
            self, word_indicators=_to_index_array(word_indicators, 2), word_coefficients=np.hstack(coefficients)
        )

    def fit_piecewise_encoding(self, X_encoded: Float32Array) -> Self:
        """Return a copy with piecewise-linear bins that are fitted on the encoded training rows."""
        row_indices = _subsample_rows(np.arange(len(X_encoded), dtype=np.int32))
        X_scaled = X_encoded[row_indices, : len(self.centers)]
        feature_indices, bin_params = fit_piecewise_bins(X_scaled, self.trend_indices)
        return replace(self, piecewise_feature_indices=feature_indices, piecewise_bins=bin_params)

    def add_leaf_encoder(self, leaf_encoder: LeafEncoder) -> Self:
        """Return a copy with a one-hot indicator for every leaf of `leaf_encoder`."""
        categorical_feature_count = len(leaf_encoder.encoding_offsets)
        leaf_categories = leaf_encoder.list_leaves() + np.array([categorical_feature_count, 0], np.int32)
        return replace(
            self, one_hot_categories=np.vstack([self.one_hot_categories, leaf_categories]), leaf_encoder=leaf_encoder
        )

    def select_features(self, feature_mask: BoolArray) -> Self:
        """Return a copy that ignores the features outside `feature_mask`: the numeric ones, then the categorical."""
        numeric_mask, categorical_mask = np.split(feature_mask, [len(self.centers)])
        return replace(
            self,
            inverse_scales=self.inverse_scales * numeric_mask,
            missing_indicator_indices=self.missing_indicator_indices[numeric_mask[self.missing_indicator_indices]],
            one_hot_categories=self.one_hot_categories[categorical_mask[self.one_hot_categories[:, 0]]],
        )

    @property
    def trend_indices(self) -> list[int]:
        """The indices of the numeric features that have a trend."""
        return [feature_index for feature_index, _, _ in self.trends]

    @cached_property
    def one_hot_offset(self) -> int:
        """The index of the first one-hot column in an encoded row."""
        return len(self.centers) + len(self.missing_indicator_indices)

    @cached_property
    def encoded_width(self) -> int:
        """The number of columns in an encoded row, excluding the piecewise-linear bins."""
        categorical_width = len(self.one_hot_categories) + len(self.target_encoded_indices) * int(
            self.target_encodings.shape[1]
        )
        text_width = len(self.word_indicators) + int(self.word_coefficients.shape[1])
        calendar_width = len(self.calendar_indicators)
        return self.one_hot_offset + categorical_width + calendar_width + text_width + self.forest_score_count

    @property
    def forest_score_count(self) -> int:
        """The number of forest scores: none, one, or one for each of the most frequent of several classes."""
        return self.forest_encoder.leaf_scores.shape[1] if self.forest_encoder else 0

    @property
    def network_input_count(self) -> int:
        """The number of inputs of a network, including the piecewise-linear bins."""
        return self.encoded_width + len(self.piecewise_feature_indices)

    @cached_property
    def piecewise(self) -> PiecewiseEncoding:
        """The piecewise-linear bins in the engine's layout."""
        return (
            build_piecewise_encoding(self.piecewise_feature_indices, self.piecewise_bins)
            if len(self.piecewise_feature_indices)
            else EMPTY_PIECEWISE_ENCODING
        )

    @cached_property
    def _one_hot_index(self) -> OneHotIndex:
        return OneHotIndex(self.one_hot_categories, self.one_hot_offset)

    def __getstate__(self) -> dict[str, object]:
        """Omit the cached properties, whose layout is specific to this CPU."""
        return {encoder_field.name: getattr(self, encoder_field.name) for encoder_field in fields(self)}

    def is_compatible_with(self, schema: Schema) -> bool:
        """Return whether every stored index is in bounds for `schema`. The kernels do not check bounds."""
        numeric_count = len(schema.numeric_source_names)
        text_count = len(schema.vocabularies)
        category_counts = [len(categories) for categories in schema.categories.values()]
        max_codes = category_counts + (self.leaf_encoder.split_counts.tolist() if self.leaf_encoder else [])
        word_id_count = 1 + max((len(vocabulary) for _, vocabulary in schema.vocabularies), default=-1)
        return (
            (self.leaf_encoder is None or self.leaf_encoder.is_compatible_with(numeric_count, category_counts))
            and (self.forest_encoder is None or self.forest_encoder.is_compatible_with(numeric_count, category_counts))
            and (self.forest_encoder is None or self.forest_score_count == self.target_encodings.shape[1] > 0)
            and len(self.centers) == len(self.inverse_scales) == numeric_count
            and all(
                0 <= index < numeric_count
                for index in (*self.missing_indicator_indices, *self.piecewise_feature_indices, *self.trend_indices)
            )
            and all(
                0 <= index < len(max_codes) and 0 <= code <= max_codes[index] for index, code in self.one_hot_categories
            )
            and len(self.target_encodings)
            == sum(category_counts[index] + RESERVED_CODE_COUNT for index in self.target_encoded_indices)
            and self.piecewise_bins.shape == (3, len(self.piecewise_feature_indices))
            and all(0 <= index < numeric_count for index, _, _ in self.calendar_indicators)
            and all(calendar_field in CALENDAR_FIELDS for _, calendar_field, _ in self.calendar_indicators)
            and all(0 <= index < text_count for index, _ in self.word_indicators)
            and len(self.word_coefficients) in (0, word_id_count)
            and self.word_coefficients.shape[1] in (0, text_count * self.target_encodings.shape[1])
        )

    @cached_property
    def cache_keys(self) -> tuple[bytes, bytes]:
        """Digests that identify the output of `transform`: without the one-hot columns, and with them."""
        # The engine applies the piecewise-linear bins after `transform`.
        without_bins = replace(
            self,
            piecewise_feature_indices=self.piecewise_feature_indices[:0],
            piecewise_bins=self.piecewise_bins[:, :0],
        )
        without_one_hot = replace(without_bins, one_hot_categories=self.one_hot_categories[:0], leaf_encoder=None)
        return without_one_hot.compute_digest(), without_bins.compute_digest()

    def compute_digest(self) -> bytes:
        """Return a digest of all fitted values, which identifies equal encoders within one process."""
        digest = hashlib.sha256()
        for value in _iter_field_values(self):
            if isinstance(value, np.ndarray):
                digest.update(repr(value.shape).encode())
                digest.update(value.tobytes())
            else:
                digest.update(repr(value).encode())
        return digest.digest()

    def transform_cached(self, features: Features, row_indices: Int32Array) -> Float32Array:
        """Encode the rows like `transform`, reusing what an equivalent encoder left in `features.encoding_cache`."""
        cache = features.encoding_cache
        if cache is None:
            return self.transform(features, row_indices)
        partial_key, full_key = self.cache_keys
        if partial_key not in cache:
            cache[partial_key] = self.transform(features, row_indices, include_one_hot=False)
        if full_key not in cache:
            cache[full_key] = self.insert_one_hot(features, row_indices, cache[partial_key])
        return cache[full_key]

    def transform(self, features: Features, row_indices: Int32Array, include_one_hot: bool = True) -> Float32Array:
        """Encode the rows. A missing number becomes the training center, and an unretained category all zeros."""
        one_hot_width = len(self.one_hot_categories) if include_one_hot else 0
        out = allocate_feature_matrix(
            len(row_indices), self.encoded_width - len(self.one_hot_categories) + one_hot_width
        )
        scale_rows(features.numeric_values, row_indices, self.centers, self.inverse_scales, self.is_robust, out)
        if self.is_robust and self.trends:
            out[:, self.trend_indices] = self._scale_trend_features(features, row_indices)
        if len(self.missing_indicator_indices):
            is_missing = np.isnan(_take_numeric_values(features, row_indices, self.missing_indicator_indices))
            out[:, len(self.centers) : self.one_hot_offset] = is_missing
        if one_hot_width:
            self._one_hot_index.write_indicators(self._find_one_hot_positions(features, row_indices), out)

        output_offset = self.one_hot_offset + one_hot_width
        encoding_offset = 0
        target_column_count = self.target_encodings.shape[1]
        for feature_index in self.target_encoded_indices:
            codes = features.category_codes[row_indices, feature_index]
            out[:, output_offset : output_offset + target_column_count] = self.target_encodings[encoding_offset + codes]
            output_offset += target_column_count
            encoding_offset += features.category_counts[feature_index] + RESERVED_CODE_COUNT
        if len(self.calendar_indicators):
            date_indices, field_indices, indicator_codes = self.calendar_indicators.T
            epoch_days = _take_numeric_values(features, row_indices, date_indices)
            calendar_codes = get_calendar_codes(epoch_days, field_indices)
            out[:, output_offset : output_offset + len(self.calendar_indicators)] = calendar_codes == indicator_codes
            output_offset += len(self.calendar_indicators)
        if features.word_ids is not None:
            self._write_text_features(features.word_ids[row_indices], out[:, output_offset:])
        if self.forest_encoder:
            self.forest_encoder.write_scores(features, row_indices, out[:, -self.forest_score_count :])
        return out

    def _scale_trend_features(self, features: Features, row_indices: Int32Array) -> Float32Array:
        """Return the trending features, scaled without soft clipping."""
        trend_indices = self.trend_indices
        X = features.numeric_values[np.ix_(row_indices, trend_indices)]
        X_scaled = allocate_feature_matrix(*X.shape)
        all_rows = np.arange(len(X), dtype=np.int32)
        scale_rows(X, all_rows, self.centers[trend_indices], self.inverse_scales[trend_indices], False, X_scaled)
        return X_scaled

    def _write_text_features(self, word_ids: Array, out: Float32Array) -> None:
        """Write the word indicators of all text features, followed by their text scores."""
        target_column_count = self.target_encodings.shape[1]
        scores = out[:, len(self.word_indicators) :]
        for feature_index in range(word_ids.shape[1]):
            feature_word_ids = word_ids[:, feature_index]
            start, stop = self.word_indicators[:, 0].searchsorted([feature_index, feature_index + 1])
            if stop > start:
                write_word_indicators(feature_word_ids, self.word_indicators[start:stop, 1], out[:, start:stop])
            if len(self.word_coefficients):
                columns = slice(feature_index * target_column_count, (feature_index + 1) * target_column_count)
                scores[:, columns] = compute_text_scores(feature_word_ids, self.word_coefficients[:, columns])

    def insert_one_hot(self, features: Features, row_indices: Int32Array, X_encoded: Float32Array) -> Float32Array:
        """Return fully encoded rows, given `X_encoded` from `transform` with `include_one_hot=False`."""
        if not len(self.one_hot_categories):
            return X_encoded
        out = allocate_feature_matrix(len(row_indices), self.encoded_width)
        offset = self.one_hot_offset
        out[:, :offset] = X_encoded[:, :offset]
        out[:, offset + len(self.one_hot_categories) :] = X_encoded[:, offset:]
        self._one_hot_index.write_indicators(self._find_one_hot_positions(features, row_indices), out)
        return out

    def build_embedding_indices(
        self, features: Features, row_indices: Int32Array, X_encoded: Float32Array
    ) -> EmbeddingIndices:
        """Return the one-hot columns and piecewise-linear bins as lookups, given the other columns in `X_encoded`."""
        embedding_indices = allocate_embedding_indices(
            len(row_indices), self._one_hot_index.indicator_counts, self.one_hot_offset, self.piecewise
        )
        one_hot_positions = embedding_indices.positions[:, : embedding_indices.categorical_column_count]

        def write_positions(start: int) -> None:
            block = slice(start, start + BLOCK_ROW_COUNT)
            one_hot_positions[block] = self._find_one_hot_positions(features, row_indices[block])

        fork_map(write_positions, range(0, len(row_indices), BLOCK_ROW_COUNT))
        fill_bin_positions(X_encoded, self.piecewise, embedding_indices)
        return embedding_indices

    def _find_one_hot_positions(self, features: Features, row_indices: Int32Array) -> Array:
        codes = features.category_codes.take(row_indices, axis=0)
        if self.leaf_encoder:
            codes = np.concatenate([codes, self.leaf_encoder.compute_leaf_indices(features, row_indices)], axis=1)
        return self._one_hot_index.find_positions(codes)


def compute_weighted_moments(
    X: Float64Array, row_indices: Int32Array, sample_weight: Float64Array
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Return each column's weighted mean, weighted standard deviation and count of NaN, over `row_indices`."""
    sums = np.zeros((5, X.shape[1]))
    accumulate_column_moments(X, row_indices, sample_weight, sums)
    weight_sums = np.maximum(sums[COLUMN_WEIGHT_SUM], MIN_DIVISOR)
    shifted_means = sums[COLUMN_SUM] / weight_sums
    means = sums[COLUMN_SHIFT] + shifted_means
    variances = np.maximum(sums[COLUMN_SQUARED_SUM] / weight_sums - shifted_means * shifted_means, 0)
    scales = np.sqrt(variances)
    is_varying = scales > CONSTANT_FEATURE_TOLERANCE * np.abs(means)
    return means, scales * is_varying, sums[COLUMN_MISSING_COUNT]


def _fit_calendar_indicators(
    features: Features, row_indices: Int32Array, sample_weight: Float64Array, target_matrix: Float64Array
) -> Int32Array:
    """Return the numeric feature index, the calendar field and the code of each selected indicator."""
    indicators = []
    for date_index in features.date_indices:
        epoch_days = features.numeric_values[row_indices, date_index]
        for calendar_field, code in select_calendar_indicators(epoch_days, target_matrix, sample_weight):
            indicators.append((date_index, calendar_field, code))
    return _to_index_array(indicators, 3)


def _take_numeric_values(features: Features, row_indices: Int32Array, column_indices: Int32Array) -> Array:
    X = features.numeric_values
    if len(row_indices) < BLOCK_ROW_COUNT:  # For a few rows, `take` has a fraction of the overhead of indexing.
        return X.take(row_indices, axis=0).take(column_indices, axis=1)
    return X[row_indices[:, None], column_indices]


def _iter_text_features(features: Features, row_indices: Int32Array) -> Iterator[tuple[int, Array, int]]:
    """Yield each text feature's index, its word IDs, and an exclusive upper bound on the IDs of all text features."""
    if features.word_ids is not None:
        id_count = 1 + max(features.vocabulary_sizes)
        for feature_index in range(len(features.vocabulary_sizes)):
            yield feature_index, features.word_ids[row_indices, feature_index], id_count


def _to_index_array(entries: Sequence[Sequence[int]], column_count: int) -> Int32Array:
    return np.array(entries, np.int32).reshape(-1, column_count)


def _invert_or_zero(scales: Float64Array) -> Float64Array:
    return np.asarray(np.divide(1, scales, out=np.zeros_like(scales), where=scales > 0))


def _subsample_rows(row_indices: Int32Array) -> Int32Array:
    """Return `row_indices`, or a sample with replacement if there are more than `QUANTILE_SAMPLE_SIZE`."""
    if len(row_indices) <= QUANTILE_SAMPLE_SIZE:
        return row_indices
    return row_indices[np.random.RandomState(0).randint(len(row_indices), size=QUANTILE_SAMPLE_SIZE)]


def _iter_field_values(encoder: Encoder | LeafEncoder | ForestEncoder) -> Iterator[object]:
    """Yield the value of each field, with a nested encoder replaced by its own field values."""
    for encoder_field in fields(encoder):
        value = getattr(encoder, encoder_field.name)
        if isinstance(value, LeafEncoder | ForestEncoder):
            yield from _iter_field_values(value)
        else:
            yield value
