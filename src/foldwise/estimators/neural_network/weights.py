"""Conversion of a fitted network's flat weights to `LayerWeights`."""

import math
from itertools import pairwise

import numpy as np

from foldwise.estimators.layer_weights import LayerWeights, OutputActivation
from foldwise.estimators.neural_network.targets import TargetInverseTransform
from foldwise.estimators.neural_network.training import FittedNetwork
from foldwise.preprocessing.features import Schema
from foldwise.preprocessing.input_scaling import InputScaling
from foldwise.utils.arrays import Float64Array


def extract_network_weights(network: FittedNetwork, schema: Schema) -> LayerWeights:
    """Return the weights of `network` on its scaled inputs, with the target's scaling merged into the last layer."""
    layer_shapes = [(1 + fan_in, fan_out) for fan_in, fan_out in pairwise(network.architecture.layer_sizes)]
    boundaries = np.cumsum([math.prod(shape) for shape in layer_shapes])[:-1]
    flat_layers = np.split(network.weights.astype(np.float64), boundaries, axis=1)
    layers = [layer.reshape(-1, *shape) for layer, shape in zip(flat_layers, layer_shapes, strict=True)]
    layers[-1], output_activation = _convert_output_layer(layers[-1], network.target_transform)

    encoder = network.encoder
    trend_coefs = np.zeros(encoder.network_input_count)
    for index, mean, slope in encoder.trends if output_activation == "identity" else ():
        layers[-1][:, 0] += slope * (encoder.centers[index] - mean)
        trend_coefs[index] = slope / encoder.inverse_scales[index]
    return LayerWeights(
        inputs=InputScaling.from_encoder(encoder, schema),
        coefs=[layer[:, 1:] for layer in layers],
        intercepts=[layer[:, 0] for layer in layers],
        output_activation=output_activation,
        trend_coefs=trend_coefs,
    )


def _convert_output_layer(
    layer: Float64Array, transform: TargetInverseTransform
) -> tuple[Float64Array, OutputActivation]:
    """Merge `transform` into `layer[member, 1 + input, output]`, whose first row holds the biases."""
    class_weights = layer[:, :, transform.output_indices]
    if len(transform.output_indices) == 2:
        return np.diff(class_weights, axis=2), "logistic"
    if len(transform.output_indices):
        return class_weights, "softmax"
    if transform.has_identity_link:
        scaled_layer = layer * transform.scale
        scaled_layer[:, 0] += transform.center
        return scaled_layer, "identity"
    shifted_layer = layer.copy()
    shifted_layer[:, 0] += np.log(transform.scale)
    return shifted_layer, "exp"
