"""The bounds on a network's weights that make it monotonic for any input.

Every input and unit has a *direction*: how its value moves when a constrained feature moves so as to raise the output.
All activations are non-decreasing, so a unit keeps its direction if each weight into it has the sign of the product of
the two directions. Weights from an independent input or unit are free. The trained network is an ordinary one.
"""

from itertools import pairwise

import numpy as np

from foldwise.engine.network.layout import Architecture
from foldwise.engine.optim.bounds import NO_BOUNDS
from foldwise.engine.trees import SPLIT_COLUMN, SPLIT_PARENT
from foldwise.preprocessing.encoder import Encoder
from foldwise.preprocessing.leaf_encoding import LeafEncoder
from foldwise.utils.arrays import Array, Float32Array, Int32Array

# A direction is a set of these flags. A value with neither is independent, and one with both is not monotonic.
INDEPENDENT, RISES, FALLS = 0b00, 0b01, 0b10
# Repeated along each hidden layer. With ReLU, rising units give convex effects, and falling units concave ones.
# Independent units let the next layer combine the other features with weights of either sign.
HIDDEN_DIRECTIONS = (RISES, FALLS, INDEPENDENT, INDEPENDENT)


def build_weight_bounds(
    architecture: Architecture, encoder: Encoder, feature_signs: Int32Array, output_indices: Int32Array
) -> Float32Array:
    """Return the lower and the upper bound of each flat weight, for a sign of 1, -1 or 0 per numeric feature.

    `output_indices` holds the output of each of two classes, or is empty for a numeric target.
    """
    if not feature_signs.any():
        return NO_BOUNDS
    layer_directions = [_find_input_directions(encoder, feature_signs)]
    layer_directions += [np.resize(HIDDEN_DIRECTIONS, unit_count) for unit_count in architecture.hidden_layer_sizes]
    layer_directions.append(
        np.where(output_indices.argsort(), RISES, FALLS) if len(output_indices) else np.array([RISES])
    )
    return np.hstack([_build_layer_bounds(sources, units) for sources, units in pairwise(layer_directions)])


def _build_layer_bounds(source_directions: Array, unit_directions: Array) -> Float32Array:
    """Return the bounds of a layer's flattened [1 + input, unit] weights.

    A positive weight passes on its source's flags, and a negative one swaps them. The unit must have all of those.
    """
    sources = np.append(INDEPENDENT, source_directions)[:, None]  # The first row holds the biases.
    lower_bounds = np.where(_reverse_directions(sources) & ~unit_directions, 0, -np.inf)
    upper_bounds = np.where(sources & ~unit_directions, 0, np.inf)
    return np.array([lower_bounds.ravel(), upper_bounds.ravel()], np.float32)


def _reverse_directions(directions: Array) -> Array:
    return np.where(directions & RISES, FALLS, INDEPENDENT) | np.where(directions & FALLS, RISES, INDEPENDENT)


def _find_input_directions(encoder: Encoder, feature_signs: Int32Array) -> Array:
    """Return the direction of each network input. A number reaches only its scaled value, its bins and the leaves."""
    feature_directions = np.select([feature_signs > 0, feature_signs < 0], [RISES, FALLS], INDEPENDENT)
    directions = np.full(encoder.network_input_count, INDEPENDENT)
    directions[: len(feature_directions)] = feature_directions
    directions[encoder.encoded_width :] = feature_directions[encoder.piecewise_feature_indices]
    if encoder.leaf_encoder:
        leaf_directions = _find_leaf_directions(encoder.leaf_encoder, feature_directions)
        one_hot_end = encoder.one_hot_offset + len(encoder.one_hot_categories)
        directions[one_hot_end - len(leaf_directions) : one_hot_end] = leaf_directions
    return directions


def _find_leaf_directions(leaf_encoder: LeafEncoder, feature_directions: Array) -> list[int]:
    """Return the direction of each leaf's indicator, which is the union of those of the conditions on its path."""
    right_directions = np.append(feature_directions, np.full(len(leaf_encoder.encoding_offsets), INDEPENDENT))
    left_directions = _reverse_directions(right_directions)
    directions: list[int] = []
    for splits in np.split(leaf_encoder.splits, leaf_encoder.split_counts.cumsum())[:-1]:
        leaves = [INDEPENDENT]
        for parent, column in splits[:, [SPLIT_PARENT, SPLIT_COLUMN]]:
            leaves.append(leaves[parent] | right_directions[column])
            leaves[parent] |= left_directions[column]
        directions += leaves
    return directions
