"""Tables of a final model's weights: the coefficients of a linear model, and the layers of a small network."""

from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from foldwise.estimators.layer_weights import LayerWeights
from foldwise.estimators.neural_network.training import FittedNetwork
from foldwise.estimators.neural_network.weights import extract_network_weights
from foldwise.estimators.predictor import Predictor
from foldwise.estimators.sklearn_adapter.learner import FittedEstimator
from foldwise.inspection.attributions import resolve_output_index
from foldwise.utils.arrays import Float64Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.formatting import pluralize
from foldwise.utils.messages import Param

INTERCEPT_NAME = "(intercept)"
# The limits of a network that is small enough to draw.
MAX_LAYER_UNITS = 32
MAX_HIDDEN_LAYERS = 4
MAX_WEIGHT_COUNT = 200_000


def build_coefficients_table(predictor: Predictor, pos_label: Any = None) -> pl.DataFrame:
    """Return each `feature`'s `coefficient` in its own units, and its `scaled_coefficient` on the model's input.

    The last row of each class is the intercept, which has no scaled value. With two classes, or with `pos_label`, the
    table describes one class. Raise an InputError if the model is not linear.
    """
    output_index = resolve_output_index(predictor.classes, predictor.pos_label, pos_label)
    scaled_weights = _extract_linear_model(predictor)
    weights = scaled_weights.to_feature_units()
    # Each matrix is [feature, output]. Several members occur only with the identity link, where their mean is exact.
    coefs = np.vstack([weights.coefs[0].mean(0) + weights.trend_coefs[:, None], weights.intercepts[0].mean(0)])
    scaled_coefs = scaled_weights.coefs[0].mean(0) + scaled_weights.trend_coefs[:, None]
    scaled_coefs = np.vstack([scaled_coefs, np.full(coefs.shape[1], np.nan)])
    if len(predictor.classes) == 2:
        coefs = coefs * [-1, 1]
        scaled_coefs = scaled_coefs * [-1, 1]

    def build_output_table(index: int) -> pl.DataFrame:
        table = pl.DataFrame({"feature": [*weights.inputs.names, INTERCEPT_NAME], "coefficient": coefs[:, index]})
        if weights.output_activation == "logistic":
            table = table.with_columns(odds_ratio=pl.col("coefficient").exp())
        return table.with_columns(scaled_coefficient=pl.Series(scaled_coefs[:, index], nan_to_null=True))

    if output_index is not None:
        return build_output_table(output_index)
    labels = pl.Series("class", predictor.classes).gather(np.arange(coefs.shape[1]).repeat(len(coefs)))
    return pl.concat(map(build_output_table, range(coefs.shape[1]))).with_columns(labels)


def _extract_linear_model(predictor: Predictor) -> LayerWeights:
    try:
        return _extract_single_layer(predictor)
    except InputError as error:
        raise InputError(
            t"The model has no coefficients, because {error.message}. "
            t"Use {Param('model', 'linear')}, or read the effects of the features."
        ) from None


def _extract_single_layer(predictor: Predictor) -> LayerWeights:
    """Return the weights of a linear model, or raise an InputError with the reason why it is not one."""
    model, *other_models = predictor.components
    if other_models:
        raise InputError(f"it is an average of {len(predictor.components)} models")
    if isinstance(model, FittedEstimator):
        from foldwise.estimators.sklearn_adapter.linear_weights import extract_linear_weights  # Imports scikit-learn.

        return extract_linear_weights(model, predictor.schema)
    if not isinstance(model, FittedNetwork):
        raise InputError("it is not linear")
    if model.config.hidden:
        raise InputError(f"it is a network with {pluralize(len(model.config.hidden), 'hidden layer')}")
    if model.config.embedding is not None:
        raise InputError(f'embedding="{model.config.embedding}" is not linear, unlike embedding=None')
    if len(model.weights) > 1 and not model.target_transform.has_identity_link:
        raise InputError(f"it is an average of {len(model.weights)} members")
    return extract_network_weights(model, predictor.schema)


def try_build_coefficients_table(predictor: Predictor) -> pl.DataFrame:
    """Return the table of `build_coefficients_table`, or an empty one if the model is not linear."""
    with suppress(Exception):  # A user's estimator can raise anything, and the run must still be saved.
        return build_coefficients_table(predictor)
    return pl.DataFrame()


def build_network_weights_table(predictor: Predictor) -> pl.DataFrame:
    """Return a row for each weight of a single small network, or an empty table for any other model.

    `weight` is the value in `coefs_` or `intercepts_`, and `scaled_weight` the value on the scaled inputs. The rows are
    ordered by `layer`, `member`, `source` and `target`, with the intercept as each layer's first source.
    """
    network, *other_models = predictor.components
    if other_models or not isinstance(network, FittedNetwork) or not _is_small_network(network):
        return pl.DataFrame()
    scaled_weights = extract_network_weights(network, predictor.schema)
    weights = scaled_weights.to_feature_units()
    output_names = predictor.classes[-weights.coefs[-1].shape[2] :] or ["prediction"]
    node_names = [
        weights.inputs.names,
        *([f"unit {number}" for number in range(1, unit_count + 1)] for unit_count in network.config.hidden),
        list(map(str, output_names)),
    ]
    frames = []
    for layer_index in range(len(weights.coefs)):
        layer = _stack_intercepts(weights, layer_index)
        member_indices, source_indices, target_indices = np.indices(layer.shape).reshape(3, -1)
        columns = {
            "layer": np.full(layer.size, layer_index + 1),
            "member": member_indices + 1,
            "source": pl.Series([INTERCEPT_NAME, *node_names[layer_index]]).gather(source_indices),
            "target": pl.Series(node_names[layer_index + 1]).gather(target_indices),
            "weight": layer.ravel(),
            "scaled_weight": _stack_intercepts(scaled_weights, layer_index).ravel(),
        }
        frames.append(pl.DataFrame(columns))
    return pl.concat(frames)


def _is_small_network(network: FittedNetwork) -> bool:
    unit_counts = network.architecture.layer_sizes[1:]
    has_small_layers = max(unit_counts) <= MAX_LAYER_UNITS and len(network.config.hidden) <= MAX_HIDDEN_LAYERS
    return has_small_layers and network.weights.size <= MAX_WEIGHT_COUNT


def _stack_intercepts(weights: LayerWeights, layer_index: int) -> Float64Array:
    return np.concatenate([weights.intercepts[layer_index][:, None], weights.coefs[layer_index]], axis=1)
