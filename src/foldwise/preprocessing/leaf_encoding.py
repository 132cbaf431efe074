"""Leaf encoding: the leaf indices of small boosted trees as additional categorical features (He et al., 2014).

A leaf represents an interaction of a few features at exact thresholds, which gradient descent only approximates.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from foldwise.engine.trees import SPLIT_BIN, SPLIT_COLUMN, find_leaf_indices
from foldwise.preprocessing.boosting import (
    SPLIT_FIELD_COUNT,
    GradientBooster,
    build_per_bin_splits,
    get_split_thresholds,
)
from foldwise.preprocessing.encoding_statistics import Z_SCORE_THRESHOLD, build_target_matrix
from foldwise.preprocessing.features import Features
from foldwise.preprocessing.tree_columns import (
    build_tree_columns,
    compute_binnings,
    compute_encoding_offsets,
    fit_category_encodings,
    has_encoding_for_each_code,
)
from foldwise.utils.arrays import Array, BoolArray, Float64Array, Int32Array

MAX_TRAINING_ROWS = 32_768
# A nominal feature is a numeric code, such as a tariff or a store number, whose adjacent values are unrelated. It gets
# a tree with one leaf per value.
MAX_NOMINAL_FEATURES = 2
MIN_NOMINAL_CARDINALITY = 16


@dataclass(frozen=True)
class LeafEncoder:
    """Fitted trees, whose columns are the numeric features followed by the target-encoded categorical features."""

    encoding_offsets: Int32Array  # The offset of each categorical feature in the target encodings.
    target_encodings: Float64Array  # The target encoding of each code, concatenated over the categorical features.
    split_counts: Int32Array  # The number of splits in each tree.
    splits: Int32Array  # SPLIT_PARENT, SPLIT_COLUMN and SPLIT_MISSING_GOES_RIGHT per split, concatenated over trees.
    thresholds: Float64Array  # One per split.

    @classmethod
    def fit(
        cls,
        features: Features,
        row_indices: Int32Array,
        sample_weight: Float64Array,
        targets: Array,
        class_count: int,
        inverse_scales: Float64Array,
    ) -> tuple[Self, BoolArray]:
        """Fit the trees on at most `MAX_TRAINING_ROWS` of `row_indices`.

        Return the encoder, and a mask of the trees' columns that have a significant split.
        `inverse_scales` holds 1 / scale for each numeric feature, or 0 to exclude the feature.
        """
        subsample = np.sort(np.random.RandomState(0).permutation(len(row_indices))[:MAX_TRAINING_ROWS])
        row_indices = row_indices[subsample]
        sample_weight = sample_weight[subsample] / sample_weight[subsample].mean()
        targets = targets[subsample] if class_count else _compute_normal_scores(targets[subsample])
        target_matrix = build_target_matrix(targets, class_count)

        encoding_offsets = compute_encoding_offsets(features.category_counts)
        target_encodings = fit_category_encodings(features, row_indices, target_matrix, sample_weight)
        columns = build_tree_columns(features, row_indices, encoding_offsets, target_encodings)
        binnings = compute_binnings(columns, inverse_scales)
        bin_edges = [edges for edges, _ in binnings]

        booster = GradientBooster(columns, bin_edges, target_matrix, sample_weight, class_count)
        trees = booster.grow_trees()
        for column_index in _find_nominal_features(booster, binnings[: len(inverse_scales)]):
            trees.append(build_per_bin_splits(column_index, len(bin_edges[column_index])))
        splits = np.vstack([np.empty((0, SPLIT_FIELD_COUNT), np.int32), *trees])
        encoder = cls(
            encoding_offsets=encoding_offsets,
            target_encodings=target_encodings,
            split_counts=np.array([len(tree) for tree in trees], np.int32),
            splits=splits[:, :SPLIT_BIN].copy(),
            thresholds=get_split_thresholds(splits, bin_edges),
        )
        return encoder, booster.find_significant_columns()

    def compute_leaf_indices(self, features: Features, row_indices: Int32Array) -> Int32Array:
        """Return the leaf that each row reaches in each tree, with shape (rows, trees)."""
        leaf_indices = np.zeros((len(self.split_counts), len(row_indices)), np.int32)
        columns = build_tree_columns(features, row_indices, self.encoding_offsets, self.target_encodings)
        find_leaf_indices(columns, self.split_counts, self.splits, self.thresholds, leaf_indices)
        return leaf_indices.T

    def list_leaves(self) -> Int32Array:
        """Return the tree index and the leaf index of every leaf, with shape (leaves, 2)."""
        index_pairs = [
            (tree_index, leaf_index)
            for tree_index, split_count in enumerate(self.split_counts)
            for leaf_index in range(1 + split_count)
        ]
        return np.array(index_pairs, np.int32).reshape(-1, 2)

    def is_compatible_with(self, numeric_feature_count: int, category_counts: list[int]) -> bool:
        """Return whether every stored index is in bounds for such features. The kernel does not check bounds."""
        column_count = numeric_feature_count + len(category_counts)
        return (
            has_encoding_for_each_code(self.encoding_offsets, self.target_encodings, category_counts)
            and all(self.split_counts > 0)
            and self.splits.shape == (sum(self.split_counts.tolist()), SPLIT_BIN)
            and len(self.thresholds) == len(self.splits)
            and all(0 <= column_index < column_count for column_index in self.splits[:, SPLIT_COLUMN])
        )


def _compute_normal_scores(targets: Array) -> Float64Array:
    """Map the ranks of `targets` to normal quantiles, so that a few outliers do not attract all the splits."""
    _, value_indices, value_counts = np.unique(targets, return_inverse=True, return_counts=True)
    average_ranks = value_counts.cumsum() - (value_counts - 1) / 2
    return np.asarray(scipy.special.ndtri(average_ranks / (len(targets) + 1))[value_indices])


def _find_nominal_features(booster: GradientBooster, binnings: list[tuple[Float64Array, bool]]) -> list[int]:
    """Return the numeric features whose individual values best explain the residuals that boosting leaves.

    `binnings` holds the result of `compute_bin_edges` for each numeric feature.
    """
    z_scores = {
        column_index: booster.compute_residual_z_score(column_index)
        for column_index, (edges, is_exact) in enumerate(binnings)
        if is_exact and len(edges) >= MIN_NOMINAL_CARDINALITY
    }
    significant_indices = [column_index for column_index, z_score in z_scores.items() if z_score > Z_SCORE_THRESHOLD]
    return sorted(significant_indices, key=lambda column_index: -z_scores[column_index])[:MAX_NOMINAL_FEATURES]
