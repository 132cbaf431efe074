"""A network's inputs, grouped by the feature or the trees from which they derive."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy

from foldwise.engine.network.coalition_paths import FeatureTerms
from foldwise.engine.network.piecewise import MAX_BIN_VALUE
from foldwise.inspection.tree_embedding import (
    NO_FEATURE,
    ForestEmbedding,
    LeafEmbedding,
    TreeEmbedding,
    find_tree_features,
)
from foldwise.preprocessing.encoder import Encoder
from foldwise.preprocessing.features import Features, Schema
from foldwise.utils.arrays import Array, Float32Array, Float64Array


@dataclass(frozen=True, eq=False)
class DecomposedRows:
    """Encoded rows, from which the first layer of any member of a network can be computed feature by feature."""

    inputs: Any  # A sparse matrix of [(row, feature), input]: each input is in the row of its feature.
    feature_count: int
    tree_columns: list[Float64Array]  # [row, column], for each tree embedding.

    def compute_terms(self, layer: Float32Array) -> FeatureTerms:
        """Return each feature's term in the sums of `layer[1 + input, unit]`, whose first row holds the biases."""
        terms = (self.inputs @ layer[1:]).reshape(-1, self.feature_count, layer.shape[1])
        return FeatureTerms(terms, layer[0] + terms.sum(axis=1))


@dataclass(frozen=True, eq=False)
class InputDecomposition:
    """The source of each input that an encoder produces. A feature is an index into `Schema.used_columns`."""

    encoder: Encoder
    feature_count: int
    numeric_features: Array  # The feature of each column of `Features.numeric_values`.
    input_features: Array  # The feature of each input, or NO_FEATURE.
    tree_embeddings: list[TreeEmbedding]

    @classmethod
    def from_encoder(cls, encoder: Encoder, schema: Schema) -> Self:
        """Trace each input to its source, in the order that `Encoder` documents."""
        index_by_name = {name: index for index, name in enumerate(schema.used_columns)}
        numeric, categorical, text = (
            np.array([index_by_name[name] for name in names], np.int32)
            for names in (schema.numeric_source_names, schema.categories, schema.text_feature_names)
        )
        column_features = np.append(numeric, categorical)
        one_hot_features = np.append(categorical, find_tree_features(encoder.leaf_encoder, column_features))
        target_column_count = encoder.target_encodings.shape[1]
        encoded_features = np.concatenate(
            [
                np.where(encoder.inverse_scales != 0, numeric, NO_FEATURE),
                numeric[encoder.missing_indicator_indices],
                one_hot_features[encoder.one_hot_categories[:, 0]],
                categorical[encoder.target_encoded_indices].repeat(target_column_count),
                numeric[encoder.calendar_indicators[:, 0]],
                text[encoder.word_indicators[:, 0]],
                text.repeat(target_column_count if len(encoder.word_coefficients) else 0),
                np.full(encoder.forest_score_count, NO_FEATURE),
            ]
        )
        input_features = np.append(encoded_features, numeric[encoder.piecewise_feature_indices])
        assert len(input_features) == encoder.network_input_count
        tree_embeddings: list[TreeEmbedding] = []
        if encoder.leaf_encoder:
            first_input = encoder.one_hot_offset + int((encoder.one_hot_categories[:, 0] < len(categorical)).sum())
            tree_embeddings.append(LeafEmbedding(encoder.leaf_encoder, first_input, column_features))
        if encoder.forest_encoder:
            first_input = encoder.encoded_width - encoder.forest_score_count
            tree_embeddings.append(ForestEmbedding(encoder.forest_encoder, first_input, column_features))
        return cls(encoder, len(index_by_name), numeric, input_features, tree_embeddings)

    def find_used_features(self) -> Array:
        """Return the sorted features on which the inputs or the trend depend."""
        split_features = [embedding.split_features for embedding in self.tree_embeddings]
        trend_features = self.numeric_features[self.encoder.trend_indices]
        return np.setdiff1d(np.concatenate([self.input_features, trend_features, *split_features]), NO_FEATURE)

    def decompose_rows(self, features: Features) -> DecomposedRows:
        """Encode all rows of `features`."""
        encoder = self.encoder
        row_count = len(features)
        encoded = encoder.transform_cached(features, np.arange(row_count, dtype=np.int32))
        starts, slopes, means = encoder.piecewise_bins
        bin_inputs = ((encoded[:, encoder.piecewise_feature_indices] - starts) * slopes).clip(0, MAX_BIN_VALUE) - means

        sorted_inputs = np.argsort(self.input_features, kind="stable")[(self.input_features == NO_FEATURE).sum() :]
        input_counts = np.bincount(self.input_features[sorted_inputs], minlength=self.feature_count)
        values = np.hstack([encoded, bin_inputs]).take(sorted_inputs, axis=1)
        row_pointers = np.append(0, np.tile(input_counts, row_count).cumsum())
        inputs = scipy.sparse.csr_array(
            (values.ravel(), np.tile(sorted_inputs, row_count), row_pointers),
            shape=(row_count * self.feature_count, len(self.input_features)),
        )
        tree_columns = [embedding.build_columns(features) for embedding in self.tree_embeddings]
        return DecomposedRows(inputs, self.feature_count, tree_columns)
