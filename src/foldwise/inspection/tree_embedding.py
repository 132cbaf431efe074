"""The inputs that an encoder computes with trees, evaluated for the coalitions along paths."""

from abc import ABC, abstractmethod
from itertools import islice

import numpy as np

from foldwise.engine.network.coalition_paths import (
    QUEUE_FIELD_COUNT,
    PathSteps,
    TreeNodes,
    TreeScratch,
    add_leaf_values,
    add_weighted_inputs,
)
from foldwise.engine.network.layout import count_vectors
from foldwise.engine.simd.cpu import LANES
from foldwise.engine.trees import SPLIT_COLUMN, SPLIT_MISSING_GOES_RIGHT, SPLIT_PARENT
from foldwise.preprocessing.features import Features
from foldwise.preprocessing.forest_encoding import ForestEncoder
from foldwise.preprocessing.leaf_encoding import LeafEncoder
from foldwise.preprocessing.tree_columns import build_tree_columns
from foldwise.utils.arrays import Array, Float32Array, Float64Array, Int32Array

NO_FEATURE = -1  # The source of an input that is always zero, or that trees compute from several features.


class TreeEmbedding(ABC):
    """Trees, and the encodings through which they read categorical features."""

    def __init__(self, nodes: TreeNodes, encoding_offsets: Int32Array, category_encodings: Float64Array) -> None:
        self.nodes = nodes
        self.encoding_offsets = encoding_offsets
        self.category_encodings = category_encodings

    @property
    def split_features(self) -> Array:
        """The features that the trees split on."""
        is_split = self.nodes.left_children != np.arange(len(self.nodes.left_children))
        return np.unique(self.nodes.column_features[self.nodes.split_columns[is_split]])

    def build_columns(self, features: Features) -> Float64Array:
        """Return the values that the trees split on, with shape (rows, columns)."""
        row_indices = np.arange(len(features), dtype=np.int32)
        return build_tree_columns(features, row_indices, self.encoding_offsets, self.category_encodings).T.copy()

    @abstractmethod
    def add_sums(
        self, steps: PathSteps, columns: tuple[Float64Array, Float64Array], weights: Float32Array, out: Float32Array
    ) -> None:
        """Add to `out[coalition, unit]` the product of this embedding's inputs and `weights[input, unit]`.

        `columns` holds the result of `build_columns` for the explained rows and for the background rows.
        """

    def _add_leaf_values(
        self, steps: PathSteps, columns: tuple[Float64Array, Float64Array], leaf_values: Float32Array, out: Float32Array
    ) -> None:
        entry_count = 2 * len(self.nodes.left_children) + 2
        scratch = TreeScratch(
            feature_steps=np.zeros(steps.feature_count, np.int32),
            queue=np.empty((entry_count, QUEUE_FIELD_COUNT), np.int32),
            leaf_entries=np.empty(entry_count, np.int32),
            increments=np.zeros((2 * steps.feature_count + 2, out.shape[1]), np.float32),
        )
        add_leaf_values(steps, self.nodes, leaf_values, *columns, scratch, out)


class LeafEmbedding(TreeEmbedding):
    """An indicator for each leaf of a `LeafEncoder`. They are the inputs from `first_input` on."""

    def __init__(self, leaf_encoder: LeafEncoder, first_input: int, column_features: Int32Array) -> None:
        left_children, root_indices, split_nodes, leaf_nodes = _number_nodes(leaf_encoder)

        def scatter_values(values: Array, node_indices: list[int]) -> Array:
            node_values = np.zeros(len(left_children), values.dtype)
            node_values[node_indices] = values
            return node_values

        # A tree on a single feature gets no root, because its indicators are ordinary inputs of that feature.
        has_several_features = find_tree_features(leaf_encoder, column_features) == NO_FEATURE
        nodes = TreeNodes(
            root_indices=np.array(root_indices, np.int32)[has_several_features],
            left_children=left_children,
            split_columns=scatter_values(leaf_encoder.splits[:, SPLIT_COLUMN], split_nodes),
            thresholds=scatter_values(leaf_encoder.thresholds, split_nodes),
            missing_goes_right=scatter_values(leaf_encoder.splits[:, SPLIT_MISSING_GOES_RIGHT] == 1, split_nodes),
            column_features=column_features,
        )
        super().__init__(nodes, leaf_encoder.encoding_offsets, leaf_encoder.target_encodings)
        self.node_inputs = scatter_values(first_input + np.arange(len(leaf_nodes)), leaf_nodes)

    def add_sums(
        self, steps: PathSteps, columns: tuple[Float64Array, Float64Array], weights: Float32Array, out: Float32Array
    ) -> None:
        """Add the weights of the leaves that each coalition reaches."""
        self._add_leaf_values(steps, columns, weights.take(self.node_inputs, axis=0), out)


class ForestEmbedding(TreeEmbedding):
    """The scores of a `ForestEncoder`. They are the inputs from `first_input` on."""

    def __init__(self, forest_encoder: ForestEncoder, first_input: int, column_features: Int32Array) -> None:
        nodes = TreeNodes(  # The kernel takes writable arrays, and those of a loaded model are not.
            root_indices=forest_encoder.root_indices.copy(),
            left_children=forest_encoder.left_children.copy(),
            split_columns=forest_encoder.split_columns.copy(),
            thresholds=forest_encoder.thresholds.copy(),
            missing_goes_right=np.zeros(len(forest_encoder.thresholds), bool),
            column_features=column_features,
        )
        super().__init__(nodes, forest_encoder.encoding_offsets, forest_encoder.category_encodings)
        score_count = forest_encoder.leaf_scores.shape[1]
        self.inputs = slice(first_input, first_input + score_count)
        self.leaf_scores = pad_to_vectors(forest_encoder.leaf_scores)

    def add_sums(
        self, steps: PathSteps, columns: tuple[Float64Array, Float64Array], weights: Float32Array, out: Float32Array
    ) -> None:
        """Sum each coalition's scores over the trees, and add their product with the weights."""
        scores = np.zeros((len(out), self.leaf_scores.shape[1]), np.float32)
        self._add_leaf_values(steps, columns, self.leaf_scores, scores)
        add_weighted_inputs(scores, weights[self.inputs], out)


def pad_to_vectors(matrix: Float32Array) -> Float32Array:
    """Return a copy of `matrix` with columns of zeros, up to a whole number of vectors."""
    row_count, column_count = matrix.shape
    padded_matrix = np.zeros((row_count, count_vectors(column_count) * LANES), np.float32)
    padded_matrix[:, :column_count] = matrix
    return padded_matrix


def find_tree_features(leaf_encoder: LeafEncoder | None, column_features: Int32Array) -> Array:
    """Return, for each tree, the only feature that it splits on, or NO_FEATURE if there are several."""
    if leaf_encoder is None:
        return column_features[:0]
    split_features = column_features[leaf_encoder.splits[:, SPLIT_COLUMN]]
    first_splits = leaf_encoder.split_counts.cumsum() - leaf_encoder.split_counts
    lowest_features = np.minimum.reduceat(split_features, first_splits)
    return np.where(lowest_features == np.maximum.reduceat(split_features, first_splits), lowest_features, NO_FEATURE)


def _number_nodes(leaf_encoder: LeafEncoder) -> tuple[Int32Array, list[int], list[int], list[int]]:
    """Convert lists of splits to nodes. Return each node's left child, and the node of each root, split and leaf."""
    left_children = np.arange(len(leaf_encoder.split_counts) + 2 * len(leaf_encoder.splits), dtype=np.int32)
    parents = iter(leaf_encoder.splits[:, SPLIT_PARENT].tolist())
    root_nodes = []
    split_nodes = []
    leaf_nodes = []
    next_node = 0
    for split_count in leaf_encoder.split_counts.tolist():
        root_nodes.append(next_node)
        tree_leaves = [next_node]
        next_node += 1
        for parent in islice(parents, split_count):
            split_nodes.append(tree_leaves[parent])
            left_children[tree_leaves[parent]] = next_node
            tree_leaves[parent] = next_node
            tree_leaves.append(next_node + 1)
            next_node += 2
        leaf_nodes += tree_leaves
    return left_children, root_nodes, split_nodes, leaf_nodes
