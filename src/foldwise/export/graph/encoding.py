"""Graph nodes for `Schema.extract_features`, `Encoder.transform` and the engine's piecewise-linear encoding."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from foldwise.engine.network.piecewise import MAX_BIN_VALUE
from foldwise.engine.scaling import MAX_ABS_Z_SCORE
from foldwise.export.graph.calendar_features import build_calendar_indicators
from foldwise.export.graph.nodes import (
    CastFloat32,
    CategoricalInput,
    Concat,
    Gather,
    InputNode,
    Lookup,
    Node,
    NumericInput,
    Standardize,
    Tree,
    TreeEnsemble,
    apply_op,
    build_equality_indicator,
)
from foldwise.export.graph.time_zones import build_local_days
from foldwise.preprocessing.encoder import Encoder
from foldwise.preprocessing.features import CYCLE_PERIODS_DAYS
from foldwise.preprocessing.forest_encoding import ForestEncoder
from foldwise.preprocessing.leaf_encoding import LeafEncoder
from foldwise.utils.arrays import BoolArray, Float64Array, Int32Array

# The soft clip is x / sqrt(1 + SOFT_CLIP_COEFFICIENT * x**2), which saturates at 3.
SOFT_CLIP_COEFFICIENT = float(np.float32(1 / 9))
# A bin with |start| * slope up to this limit amplifies the rounding error of float32 to less than 1e-6.
MAX_ROUNDING_AMPLIFICATION = 8


def build_numeric_features(inputs: Iterable[InputNode]) -> Concat:
    """Return the columns of `Features.numeric_values`."""
    columns: list[Node] = []
    for input_node in inputs:
        if not isinstance(input_node, NumericInput):
            continue
        if input_node.kind != "date":
            columns.append(input_node)
        else:
            local_days = build_local_days(input_node, input_node.column.calendar_zone)
            columns.append(local_days)
            angles = [_build_phase_angle(local_days, period_days) for period_days in CYCLE_PERIODS_DAYS]
            columns += [apply_op("sin", angle) for angle in angles]
            columns += [apply_op("cos", angle) for angle in angles]
    return Concat(tuple(columns))


def _build_phase_angle(epoch_days: Node, period_days: float) -> Node:
    completed_cycles = apply_op("floor", apply_op("div", epoch_days, period_days))
    days_in_cycle = apply_op("sub", epoch_days, apply_op("mul", completed_cycles, period_days))
    return apply_op("mul", days_in_cycle, 2 * math.pi / period_days)


def convert_encoder(encoder: Encoder, numeric_features: Concat, categorical_inputs: list[CategoricalInput]) -> Concat:
    """Return the inputs of a network's first layer: the encoder's columns, followed by the piecewise-linear bins."""
    scaled_features = _build_scaled_features(encoder, numeric_features)
    blocks: list[Node] = []
    if numeric_features.operands:
        blocks.append(scaled_features)
    if len(encoder.missing_indicator_indices):
        blocks.append(apply_op("is_missing", Gather(numeric_features, encoder.missing_indicator_indices)))
    blocks += _iter_one_hot_lookups(encoder, categorical_inputs)
    if encoder.leaf_encoder:
        blocks += build_leaf_indicators(encoder.leaf_encoder, numeric_features, categorical_inputs)
    blocks += _iter_target_encoding_lookups(encoder, categorical_inputs)
    blocks += build_calendar_indicators(encoder.calendar_indicators, numeric_features)
    if encoder.forest_encoder:
        blocks.append(_build_forest_scores(encoder.forest_encoder, numeric_features, categorical_inputs))
    if len(encoder.piecewise_feature_indices):
        blocks.append(_build_piecewise_bins(encoder, scaled_features))
    return Concat(tuple(blocks))


def _build_scaled_features(encoder: Encoder, numeric_features: Node) -> Node:
    """Standardize and soft-clip, with the engine's float32 rounding wherever a steep bin would amplify the error."""
    has_steep_bin = _find_steep_features(encoder)

    def round_to_float32(node: Node) -> Node:
        return CastFloat32(node, has_steep_bin)

    z_scores = round_to_float32(Standardize(numeric_features, encoder.centers, encoder.inverse_scales, MAX_ABS_Z_SCORE))
    if not encoder.is_robust:
        return z_scores
    coefficients = np.full(len(has_steep_bin), SOFT_CLIP_COEFFICIENT)
    coefficients[encoder.trend_indices] = 0
    squares = round_to_float32(apply_op("mul", z_scores, z_scores))
    scaled_squares = round_to_float32(apply_op("mul", squares, coefficients))
    radicands = round_to_float32(apply_op("add", scaled_squares, 1.0))
    divisors = round_to_float32(apply_op("sqrt", radicands))
    return round_to_float32(apply_op("div", z_scores, divisors))


def _find_steep_features(encoder: Encoder) -> BoolArray:
    """Return a mask of the numeric features that have a bin beyond `MAX_ROUNDING_AMPLIFICATION`."""
    starts, slopes, _ = encoder.piecewise_bins
    is_steep = np.abs(starts) * slopes > MAX_ROUNDING_AMPLIFICATION
    return np.isin(np.arange(len(encoder.centers)), encoder.piecewise_feature_indices[is_steep])


def _build_piecewise_bins(encoder: Encoder, scaled_features: Node) -> Node:
    starts, slopes, means = encoder.piecewise_bins.astype(np.float64)
    unclipped = apply_op(
        "mul", apply_op("sub", Gather(scaled_features, encoder.piecewise_feature_indices), starts), slopes
    )
    clipped = apply_op("min", apply_op("max", unclipped, 0.0), MAX_BIN_VALUE)
    return apply_op("sub", clipped, means)


def _iter_one_hot_lookups(encoder: Encoder, categorical_inputs: list[CategoricalInput]) -> Iterator[Lookup]:
    feature_indices, codes = encoder.one_hot_categories.T
    for feature_index, input_node in enumerate(categorical_inputs):
        indicator_codes = codes[feature_indices == feature_index]
        if len(indicator_codes):
            indicators = np.arange(input_node.code_count)[:, None] == indicator_codes
            yield Lookup(input_node, indicators.astype(np.float64))


def _iter_target_encoding_lookups(encoder: Encoder, categorical_inputs: list[CategoricalInput]) -> Iterator[Lookup]:
    offset = 0
    for feature_index in encoder.target_encoded_indices:
        input_node = categorical_inputs[feature_index]
        yield Lookup(input_node, encoder.target_encodings[offset : offset + input_node.code_count])
        offset += input_node.code_count


def _build_tree_columns(
    numeric_features: Concat,
    categorical_inputs: list[CategoricalInput],
    encoding_offsets: Int32Array,
    encodings: Float64Array,
) -> Concat:
    lookups = [
        Lookup(input_node, encodings[offset : offset + input_node.code_count, None])
        for input_node, offset in zip(categorical_inputs, encoding_offsets, strict=True)
    ]
    return Concat((*numeric_features.operands, *lookups))


def _build_forest_scores(
    forest: ForestEncoder, numeric_features: Concat, categorical_inputs: list[CategoricalInput]
) -> Node:
    trees = []
    for start, stop in pairwise([*forest.root_indices, len(forest.left_children)]):
        left_children = forest.left_children[start:stop] - start
        is_leaf = left_children == np.arange(stop - start)
        tree = Tree(
            children_left=np.where(is_leaf, -1, left_children),
            children_right=np.where(is_leaf, -1, left_children + 1),
            feature_indices=forest.split_columns[start:stop],
            thresholds=np.where(is_leaf, 0, forest.thresholds[start:stop]),
            missing_goes_left=~is_leaf,
            values=forest.leaf_scores[start:stop].astype(np.float64),
        )
        trees.append(tree)
    columns = _build_tree_columns(
        numeric_features, categorical_inputs, forest.encoding_offsets, forest.category_encodings
    )
    return TreeEnsemble(columns, tuple(trees))


def build_leaf_indicators(
    leaf_encoder: LeafEncoder, numeric_features: Concat, categorical_inputs: list[CategoricalInput]
) -> list[Node]:
    """Return a node with a one-hot column for every leaf of every tree, or no node if there are no trees."""
    tree_count = len(leaf_encoder.split_counts)
    if not tree_count:
        return []
    columns = _build_tree_columns(
        numeric_features, categorical_inputs, leaf_encoder.encoding_offsets, leaf_encoder.target_encodings
    )
    tree_boundaries = leaf_encoder.split_counts.cumsum()[:-1]
    splits_by_tree = np.split(leaf_encoder.splits, tree_boundaries)
    thresholds_by_tree = np.split(leaf_encoder.thresholds, tree_boundaries)
    trees = tuple(map(_build_leaf_index_tree, splits_by_tree, thresholds_by_tree, np.eye(tree_count), strict=True))
    reached_leaves = TreeEnsemble(columns, trees)
    tree_indices, leaf_indices = leaf_encoder.list_leaves().T
    return [build_equality_indicator(Gather(reached_leaves, tree_indices), leaf_indices)]


def _build_leaf_index_tree(splits: Int32Array, split_thresholds: Float64Array, output_mask: Float64Array) -> Tree:
    """Return a tree that writes the index of a row's leaf to the output that the one-hot `output_mask` selects."""
    node_count = 1 + 2 * len(splits)
    children_left = np.full(node_count, -1)
    children_right = np.full(node_count, -1)
    feature_indices = np.zeros(node_count, np.intp)
    thresholds = np.zeros(node_count)
    missing_goes_left = np.zeros(node_count, bool)
    node_by_leaf = [0]
    for split_index, (parent_leaf, feature_index, missing_goes_right) in enumerate(splits):
        node_index = node_by_leaf[parent_leaf]
        children_left[node_index] = 2 * split_index + 1
        children_right[node_index] = 2 * split_index + 2
        feature_indices[node_index] = feature_index
        thresholds[node_index] = split_thresholds[split_index]
        missing_goes_left[node_index] = not missing_goes_right
        # The left child inherits the parent's leaf index, and the right child gets the next one.
        node_by_leaf[parent_leaf] = children_left[node_index]
        node_by_leaf.append(children_right[node_index])
    leaf_by_node = np.zeros(node_count)
    leaf_by_node[node_by_leaf] = np.arange(len(node_by_leaf))
    return Tree(
        children_left=children_left,
        children_right=children_right,
        feature_indices=feature_indices,
        thresholds=thresholds,
        missing_goes_left=missing_goes_left,
        values=np.outer(leaf_by_node, output_mask),
    )
