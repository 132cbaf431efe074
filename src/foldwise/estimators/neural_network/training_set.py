"""A set of training rows, encoded for the engine."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from foldwise.engine.network.layout import EncodedRows, allocate_feature_matrix
from foldwise.estimators.dataset import Dataset
from foldwise.estimators.monotonic import MonotonicConstraints, build_feature_directions
from foldwise.estimators.neural_network.config import NetworkConfig
from foldwise.estimators.neural_network.targets import (
    DEFAULT_LOSS,
    EncodedTargets,
    encode_class_targets,
    encode_regression_targets,
)
from foldwise.estimators.validation_split import split_training_rows
from foldwise.preprocessing.detrending import Timeline, Trend, predict_trend
from foldwise.preprocessing.encoder import Encoder
from foldwise.preprocessing.encoding_statistics import build_target_matrix
from foldwise.preprocessing.forest_encoding import ForestEncoder
from foldwise.preprocessing.leaf_encoding import LeafEncoder
from foldwise.utils.arrays import Array, BoolArray, Float32Array, Float64Array, Int32Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.shared_cache import SharedCache

MAX_CACHED_ENCODING_VALUES = 1 << 24  # Above this size, the standard and the robust encoding are not both cached.
ALL_ROWS = slice(None)


class TrainingSet:
    """Training rows, encoded once for all networks that train on them. No other row of `dataset` is read."""

    def __init__(
        self,
        dataset: Dataset,
        row_indices: Int32Array,
        timeline: Timeline | None,
        monotonic: MonotonicConstraints | None,
    ) -> None:
        self.dataset = dataset
        self.row_indices = row_indices
        self.timeline = timeline
        self.monotonic = monotonic
        self.feature_directions = build_feature_directions(monotonic, dataset)
        self.y = dataset.y[row_indices]
        self.sample_weight = dataset.sample_weight[row_indices]
        self._cache = SharedCache()
        self._encodings = SharedCache()  # These are large, and may be evicted.
        self.trends: tuple[Trend, ...] = ()
        if timeline:
            targets = None if dataset.classes else self.y
            self.trends = timeline.fit_trends(
                dataset.features.numeric_values, row_indices, self.sample_weight, targets, self.feature_directions
            )

    def get_inner_split(self, validation_fraction: float, seed: int) -> tuple[TrainingSet, Int32Array]:
        """Return the training set without the rows that early stopping holds out, and the indices of those rows."""

        def split_rows() -> tuple[TrainingSet, Int32Array]:
            dataset = self.dataset
            fit_mask, validation_mask = split_training_rows(
                self.row_indices,
                validation_fraction,
                seed,
                labels=dataset.y if dataset.classes else None,
                groups=dataset.groups,
                times=dataset.times,
            )
            inner_set = TrainingSet(dataset, self.row_indices[fit_mask], self.timeline, self.monotonic)
            return inner_set, self.row_indices[validation_mask]

        return self._cache.get_or_create(("inner split", validation_fraction, seed), split_rows)

    def get_targets(self, loss: str = DEFAULT_LOSS) -> EncodedTargets:
        """Return the targets, encoded for the named loss."""
        return self._cache.get_or_create(("targets", loss), lambda: self._encode_targets(loss))

    def _encode_targets(self, loss: str) -> EncodedTargets:
        if self.dataset.classes:
            return encode_class_targets(self.y, len(self.dataset.classes))
        trend = None
        if self.trends:
            trend = predict_trend(self.trends, self.dataset.features.numeric_values, self.row_indices)
        return encode_regression_targets(self.y, self.sample_weight, trend, loss)

    def get_encoding(self, embedding: str | None) -> tuple[Encoder, Float32Array]:
        """Return the fitted encoder and the encoded rows. With an embedding, these omit the one-hot columns."""
        return self._encodings.get_or_create(embedding, lambda: self._fit_encoding(embedding))

    def _fit_encoding(self, embedding: str | None) -> tuple[Encoder, Float32Array]:
        if embedding == "piecewise":
            robust_encoder, encoded_features = self.get_encoding("robust")
            return robust_encoder.fit_piecewise_encoding(encoded_features), encoded_features
        if embedding == "screened":
            _, feature_mask = self._get_boosted_trees()
            screened_encoder = self._fit_standard_encoder().select_features(feature_mask)
            robust_encoder, encoded_features = self._fit_robust_encoding(screened_encoder)
            return robust_encoder.fit_piecewise_encoding(encoded_features), encoded_features
        if embedding == "leaves":
            robust_encoder, encoded_features = self.get_encoding("robust")
            leaf_encoder, _ = self._get_boosted_trees()
            return robust_encoder.add_leaf_encoder(leaf_encoder), encoded_features
        if embedding == "forest":
            return self._fit_forest_encoding()

        features = self.dataset.features
        if len(self.row_indices) * features.estimated_encoded_width > MAX_CACHED_ENCODING_VALUES:
            self._encodings.clear_values()
        encoder = self._fit_standard_encoder()
        if embedding is None:
            return encoder, encoder.transform(features, self.row_indices)
        return self._fit_robust_encoding(encoder)

    def _fit_robust_encoding(self, standard_encoder: Encoder) -> tuple[Encoder, Float32Array]:
        features = self.dataset.features
        target_matrix = build_target_matrix(self.get_targets().values, len(self.dataset.classes))
        return standard_encoder.fit_transform_robust(features, self.row_indices, self.sample_weight, target_matrix)

    def _fit_forest_encoding(self) -> tuple[Encoder, Float32Array]:
        robust_encoder, encoded_features = self.get_encoding("robust")
        # The scores are not monotonic in any feature, so they must not depend on a constrained one.
        inverse_scales = np.where(self.feature_directions, 0, robust_encoder.inverse_scales)
        forest_encoder, scores = self._fit_trees(ForestEncoder.fit_transform, inverse_scales)
        extended_features = allocate_feature_matrix(len(scores), encoded_features.shape[1] + scores.shape[1])
        np.concatenate([encoded_features, scores], axis=1, out=extended_features)
        return replace(robust_encoder, forest_encoder=forest_encoder), extended_features

    def _get_boosted_trees(self) -> tuple[LeafEncoder, BoolArray]:
        def fit_boosted_trees() -> tuple[LeafEncoder, BoolArray]:
            robust_encoder, _ = self.get_encoding("robust")
            return self._fit_trees(LeafEncoder.fit, robust_encoder.inverse_scales)

        return self._cache.get_or_create("boosted trees", fit_boosted_trees)

    def _fit_trees[T](self, fit_encoder: Callable[..., T], inverse_scales: Float64Array) -> T:
        dataset = self.dataset
        targets = self.get_targets().values
        class_count = len(dataset.classes)
        return fit_encoder(dataset.features, self.row_indices, self.sample_weight, targets, class_count, inverse_scales)

    def _fit_standard_encoder(self) -> Encoder:
        features = self.dataset.features
        encoder = Encoder.fit(features, self.row_indices, self.sample_weight)
        if not self.timeline:
            return encoder
        scale_factors = encoder.inverse_scales.copy()
        scale_factors[self.timeline.find_incomplete_cycles(features.numeric_values, self.row_indices)] = 0
        return replace(encoder, inverse_scales=scale_factors, trends=self.trends)

    def build_dense_rows(self, embedding: str | None, block: slice = ALL_ROWS) -> Float32Array:
        """Return a block of the rows with their one-hot columns. Unlike `Encoder.transform`, this is cross-fitted."""
        encoder, encoded_features = self.get_encoding(embedding)
        if embedding is None:
            return encoded_features[block]
        return encoder.insert_one_hot(self.dataset.features, self.row_indices[block], encoded_features[block])

    def get_weighted_rows(self, config: NetworkConfig) -> EncodedRows:
        """Return the engine's input for `config`.

        The weights are normalized to a mean of 1, so that the learning rate has the same effect under any weighting.
        """
        weights = self.apply_class_weight(config.class_weight, self.y, self.sample_weight)
        weight_sum = weights.sum()
        if not weight_sum:
            raise InputError("class_weight gives every training row a weight of zero.")
        normalized_weights = (weights * (len(weights) / weight_sum)).astype(np.float32)
        cache_key = (config.embedding, config.uses_embedding_lookup)
        rows = self._encodings.get_or_create(cache_key, lambda: self._build_encoded_rows(config, normalized_weights))
        targets = self.get_targets(config.training_loss)
        return rows._replace(targets=targets.values, sample_weight=normalized_weights, loss=targets.loss)

    def _build_encoded_rows(self, config: NetworkConfig, sample_weight: Float32Array) -> EncodedRows:
        features = self.dataset.features
        encoder, encoded_features = self.get_encoding(config.embedding)
        targets = self.get_targets().values
        if config.uses_embedding_lookup:
            embedding_indices = encoder.build_embedding_indices(features, self.row_indices, encoded_features)
            return EncodedRows(encoded_features, targets, sample_weight, embedding_indices=embedding_indices)
        return EncodedRows(self.build_dense_rows(config.embedding), targets, sample_weight, encoder.piecewise)

    def apply_class_weight(self, class_weight: Any, y: Array, sample_weight: Float64Array) -> Float64Array:
        """Return `sample_weight` times the weight that each row's class has in training, if classes are weighted."""
        if class_weight is None:
            return sample_weight
        return np.asarray(sample_weight * self._compute_class_weights(class_weight)[y])

    def _compute_class_weights(self, class_weight: Any) -> Float64Array:
        classes = self.dataset.classes
        if class_weight == "balanced":
            weight_sums = np.bincount(self.y, self.sample_weight, len(classes))
            return np.asarray(np.divide(1, weight_sums, out=np.zeros(len(classes)), where=weight_sums > 0))
        return np.array([class_weight.get(label, 1.0) for label in classes])


def merge_duplicate_rows(dataset: Dataset, row_indices: Int32Array) -> tuple[Dataset, Int32Array]:
    """Return the dataset with each set of equal rows' weights summed, and one index for each set, in sorted order.

    In full-batch training this changes no gradient, and it makes rounding independent of row order and duplication.
    """
    features = dataset.features
    row_keys = np.column_stack(
        [features.numeric_values[row_indices], features.compute_discrete_codes()[row_indices], dataset.y[row_indices]]
    )
    _, first_positions, group_indices = np.unique(
        np.nan_to_num(row_keys, nan=np.inf), axis=0, return_index=True, return_inverse=True
    )
    retained_indices = row_indices[first_positions]
    merged_weights = np.zeros_like(dataset.sample_weight)
    merged_weights[retained_indices] = np.bincount(group_indices, dataset.sample_weight[row_indices])
    return replace(dataset, sample_weight=merged_weights), retained_indices
