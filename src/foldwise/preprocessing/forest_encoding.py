"""Forest encoding: the mean target in a row's leaves of deep randomized trees, as additional numeric features.

The rows of a leaf are close to each other, so these scores capture local structure that a smooth network misses.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from foldwise.engine.forest import (
    NODE_BIN,
    NODE_COLUMN,
    NODE_FIELD_COUNT,
    NODE_LEFT_CHILD,
    ForestGrowerState,
    descend_trees,
    grow_random_tree,
)
from foldwise.preprocessing.boosting import assign_bins
from foldwise.preprocessing.encoding_statistics import build_target_matrix
from foldwise.preprocessing.features import Features
from foldwise.preprocessing.tree_columns import (
    build_tree_columns,
    compute_binnings,
    compute_encoding_offsets,
    fit_category_encodings,
    has_encoding_for_each_code,
)
from foldwise.utils.arrays import Array, Float32Array, Float64Array, Int32Array

FOREST_TREE_COUNT = 48
ROW_SUBSAMPLE_FRACTION = 0.7  # Per tree.
MAX_ROWS_PER_TREE = 8192  # Bounds the size of the model.
CANDIDATES_PER_SQRT_COLUMN = 1.5  # A node's number of random splits, relative to the square root of the column count.
# With fewer, a category's mean target reveals too much of each row's own target to be cross-fitted by leaving it out.
MIN_ROWS_PER_CATEGORY = 100
LEAF_SMOOTHING = 0.01  # Added to a leaf's weight, which can otherwise be zero.
SCORE_SCALE = 3.0  # A mean of standardized targets varies less than the other inputs of a network.
BLOCK_ROW_COUNT = 4096  # The number of rows that are scored at once.


@dataclass(frozen=True)
class ForestEncoder:
    """Fitted trees, as arrays over the nodes of all of them, in the layout of `engine.forest`."""

    encoding_offsets: Int32Array  # The offset of each categorical feature in the category encodings.
    category_encodings: Float64Array  # The number that the trees see for each code of each categorical feature.
    root_indices: Int32Array
    left_children: Int32Array
    split_columns: Int32Array
    thresholds: Float64Array  # Infinite at a leaf.
    leaf_scores: Float32Array  # Shape (nodes, scores). A row's scores are the sum over its leaves.

    @classmethod
    def fit_transform(
        cls,
        features: Features,
        row_indices: Int32Array,
        sample_weight: Float64Array,
        targets: Array,
        class_count: int,
        inverse_scales: Float64Array,
    ) -> tuple[Self, Float64Array]:
        """Return the fitted encoder and the cross-fitted scores of the training rows.

        Each tree is grown on a subsample, and its leaves average all rows. A training row is scored only by the trees
        that were grown without it, and is left out of their averages. `inverse_scales` is as for `compute_binnings`.
        """
        sample_weight = sample_weight / sample_weight.mean()
        target_matrix = build_target_matrix(targets, class_count)
        encoding_offsets = compute_encoding_offsets(features.category_counts)
        encodings = fit_category_encodings(features, row_indices, target_matrix, sample_weight, MIN_ROWS_PER_CATEGORY)
        columns = build_tree_columns(features, row_indices, encoding_offsets, encodings)
        grower = _TreeGrower(columns, inverse_scales, targets, has_classes=class_count > 0)
        weighted_targets = SCORE_SCALE * sample_weight * target_matrix.T

        trees = []
        root_index = 0
        score_sums = np.zeros(weighted_targets.shape)
        scoring_tree_counts = np.zeros(len(row_indices))
        for _ in range(FOREST_TREE_COUNT):
            left_children, split_columns, thresholds, is_out_of_bag = grower.grow_tree()
            leaf_indices = np.zeros((1, len(row_indices)), np.int32)
            descend_trees(columns, left_children, split_columns, thresholds, leaf_indices)
            row_leaves = leaf_indices[0].astype(np.intp)
            leaf_weights = np.bincount(row_leaves, sample_weight, len(thresholds)) + LEAF_SMOOTHING
            leaf_sums = np.array([np.bincount(row_leaves, column, len(thresholds)) for column in weighted_targets])
            row_factors = is_out_of_bag / (leaf_weights[row_leaves] - sample_weight)
            score_sums += (leaf_sums.take(row_leaves, axis=1) - weighted_targets) * row_factors
            scoring_tree_counts += is_out_of_bag
            leaf_scores = (leaf_sums / (leaf_weights * FOREST_TREE_COUNT)).T.astype(np.float32, order="C")
            roots = np.array([root_index], np.int32)
            trees.append((roots, left_children + root_index, split_columns, thresholds, leaf_scores))
            root_index += len(thresholds)
        encoder = cls(encoding_offsets, encodings, *map(np.concatenate, zip(*trees, strict=True)))
        return encoder, (score_sums / np.maximum(scoring_tree_counts, 1)).T

    def write_scores(self, features: Features, row_indices: Int32Array, out: Float32Array) -> None:
        """Write the scores of the rows to `out`, which has the shape (rows, scores)."""
        for start in range(0, len(row_indices), BLOCK_ROW_COUNT):
            block = slice(start, start + BLOCK_ROW_COUNT)
            columns = build_tree_columns(features, row_indices[block], self.encoding_offsets, self.category_encodings)
            node_indices = self.root_indices[:, None].repeat(columns.shape[1], axis=1)
            descend_trees(columns, self.left_children, self.split_columns, self.thresholds, node_indices)
            out[block] = self.leaf_scores.take(node_indices, axis=0).sum(axis=0, dtype=np.float64)

    def is_compatible_with(self, numeric_feature_count: int, category_counts: list[int]) -> bool:
        """Return whether every stored index is in bounds and every descent ends. The kernel checks neither."""
        node_count = len(self.left_children)
        if not node_count == len(self.split_columns) == len(self.thresholds) == len(self.leaf_scores):
            return False
        node_indices = np.arange(node_count)
        is_leaf = (self.left_children == node_indices) & (self.thresholds == np.inf)
        has_children = (self.left_children > node_indices) & (self.left_children < node_count - 1)
        column_count = numeric_feature_count + len(category_counts)
        return bool(
            has_encoding_for_each_code(self.encoding_offsets, self.category_encodings, category_counts)
            and (is_leaf | has_children).all()
            and ((self.root_indices >= 0) & (self.root_indices < node_count)).all()
            and ((self.split_columns >= 0) & (self.split_columns < column_count)).all()
        )


class _TreeGrower:
    """Grow trees on random subsamples of the rows of `columns`, which has the shape (columns, rows)."""

    def __init__(self, columns: Float64Array, inverse_scales: Float64Array, targets: Array, has_classes: bool) -> None:
        bin_edges = [edges for edges, _ in compute_binnings(columns, inverse_scales)]
        self.edges = np.concatenate(bin_edges)
        self.edge_offsets = np.cumsum([0, *map(len, bin_edges)])
        self.subsample_size = min(MAX_ROWS_PER_TREE, math.ceil(ROW_SUBSAMPLE_FRACTION * len(targets)))
        self.rng = np.random.RandomState(0)
        self.state = ForestGrowerState(
            bins=np.array(list(map(assign_bins, columns, bin_edges, strict=True))),
            targets=targets.astype(np.float32),
            has_classes=has_classes,
            candidate_count=math.ceil(CANDIDATES_PER_SQRT_COLUMN * math.sqrt(len(columns))),
            node_targets=np.empty(self.subsample_size, np.float32),
            right_row_indices=np.empty(self.subsample_size, np.int32),
        )

    def grow_tree(self) -> tuple[Int32Array, Int32Array, Float64Array, Array]:
        """Return each node's left child, split column and threshold, and a mask of the rows outside the subsample."""
        row_count = len(self.state.targets)
        row_indices = self.rng.permutation(row_count)[: self.subsample_size].astype(np.int32)
        is_out_of_bag = np.ones(row_count, bool)
        is_out_of_bag[row_indices] = False
        nodes = np.zeros((2 * self.subsample_size, NODE_FIELD_COUNT), np.int32)
        node_count = grow_random_tree(self.state, row_indices, self.rng.randint(2**31 - 1), nodes)
        node_fields = nodes[:node_count].T.copy()
        left_children = node_fields[NODE_LEFT_CHILD]
        split_columns = node_fields[NODE_COLUMN]
        thresholds = self.edges[self.edge_offsets[split_columns] + node_fields[NODE_BIN]]
        thresholds[left_children == np.arange(node_count)] = np.inf
        return left_children, split_columns, thresholds, is_out_of_bag
