"""Conversion of a fitted predictor to a computation graph."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from foldwise.engine.network.losses import MAX_ABS_LOG_MEAN
from foldwise.engine.scaling import MAX_ABS_VALUE
from foldwise.estimators.base import FittedModel
from foldwise.estimators.neural_network.training import FittedNetwork
from foldwise.estimators.predictor import Predictor
from foldwise.estimators.sklearn_adapter.learner import FittedEstimator
from foldwise.estimators.threshold import Threshold
from foldwise.export.graph.encoding import build_numeric_features, convert_encoder
from foldwise.export.graph.inputs import build_amount_input, build_input_nodes
from foldwise.export.graph.nodes import (
    CategoricalInput,
    Concat,
    Dense,
    Gather,
    Graph,
    InputNode,
    Node,
    NumericInput,
    Softmax,
    Standardize,
    apply_op,
)
from foldwise.export.graph.trees import convert_tree_model, get_sklearn_class_name, is_supported_tree_model
from foldwise.preprocessing.encoder import Encoder
from foldwise.utils.arrays import Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Message, Param

type Layer = tuple[Array, Array]  # Weights of shape (inputs, units), and biases of shape (units,).

LINEAR_CLASS_NAMES = {
    "LinearRegression",
    "Ridge",
    "RidgeCV",
    "Lasso",
    "LassoCV",
    "ElasticNet",
    "ElasticNetCV",
    "HuberRegressor",
}
LOGISTIC_CLASS_NAMES = {"LogisticRegression", "LogisticRegressionCV"}
MLP_CLASS_NAMES = {"MLPClassifier", "MLPRegressor"}
# Far below any prediction floor. Some databases raise an error if EXP underflows.
MIN_LOG_PREDICTION = -2 * MAX_ABS_LOG_MEAN
UNSUPPORTED_MODEL_HINT = Message(
    t"Search again with {Param('compact', True)}, {Param('model', 'net')} or {Param('model', 'linear')}, "
    t"or use predict instead."
)


def convert_predictor(predictor: Predictor) -> Graph:
    """Return a graph that is equivalent to `predictor`. Raise `InputError` if any component is unsupported."""
    inputs = build_input_nodes(predictor.schema)
    if not inputs:
        raise InputError("The model has no features, so there is nothing to export.")
    builder = _GraphBuilder(inputs, predictor.schema.passthrough_columns, len(predictor.classes))
    weighted_outputs = [
        builder.convert_model(model, ensemble_weight)
        for model, ensemble_weight in zip(predictor.components, predictor.ensemble_weights, strict=True)
    ]
    output = _sum_nodes(weighted_outputs)
    amount_inputs = {column.name: build_amount_input(column, inputs) for column in predictor.amount_columns}
    return Graph(
        inputs=tuple(dict.fromkeys([*inputs, *amount_inputs.values()])),
        output=output,
        expected_profit=_build_expected_profit(output, predictor.threshold, amount_inputs),
        classes=predictor.classes,
        threshold=predictor.threshold,
        id_column=predictor.id_column,
        weight_count=builder.weight_count,
        allows_missing=builder.allows_missing,
    )


def _build_expected_profit(
    probabilities: Node, threshold: Threshold | None, amount_inputs: dict[str, NumericInput]
) -> Node | None:
    """Return each row's probability times its revenue, minus its cost, or None if the model has no such rule."""
    if threshold is None or not amount_inputs:
        return None
    revenue, cost = (
        amount_inputs[amount] if isinstance(amount, str) else float(amount or 0)
        for amount in (threshold.revenue, threshold.cost)
    )
    probability = Gather(probabilities, np.array([threshold.positive_index]))
    return apply_op("sub", apply_op("mul", probability, revenue), cost)


class _GraphBuilder:
    """Convert the models of an ensemble. They share the input nodes, and the nodes of identical encoders."""

    def __init__(self, inputs: Sequence[InputNode], passthrough_columns: Sequence[str], class_count: int) -> None:
        self.passthrough_columns = passthrough_columns
        self.numeric_features = build_numeric_features(inputs)
        self.categorical_inputs = [node for node in inputs if isinstance(node, CategoricalInput)]
        self.class_count = class_count
        self.weight_count = 0
        self.allows_missing = True
        self._encoding_cache: dict[bytes, Node] = {}

    def convert_model(self, model: FittedModel, ensemble_weight: float) -> Node:
        """Return the predictions of `model`, multiplied by `ensemble_weight`."""
        if isinstance(model, FittedNetwork):
            return self._convert_network(model, ensemble_weight)
        if not isinstance(model, FittedEstimator):
            raise InputError(
                t'The model has a component of type "{model.kind}", which cannot be exported. {UNSUPPORTED_MODEL_HINT}'
            )
        if is_supported_tree_model(model.learner.estimator):
            predictions = self._convert_tree_estimator(model)
        else:
            predictions = self._convert_dense_estimator(model)
        return apply_op("mul", predictions, ensemble_weight)

    def _convert_encoder(self, encoder: Encoder) -> Node:
        cache_key = encoder.compute_digest()
        if cache_key not in self._encoding_cache:
            self._encoding_cache[cache_key] = convert_encoder(encoder, self.numeric_features, self.categorical_inputs)
            self.weight_count += encoder.forest_encoder.leaf_scores.size if encoder.forest_encoder else 0
        return self._encoding_cache[cache_key]

    def _convert_network(self, network: FittedNetwork, ensemble_weight: float) -> Node:
        x = self._convert_encoder(network.encoder)
        architecture = network.config.build_architecture(network.encoder.network_input_count, self.class_count)
        member_outputs = [
            self._build_forward_pass(
                x, unflatten_layers(flat_weights, architecture.layer_sizes), network.config.activation
            )
            for flat_weights in network.weights
        ]
        if not self.class_count:
            return apply_op("mul", self._build_regression_output(network, member_outputs), ensemble_weight)
        probability_sums = _sum_nodes([Softmax(logits) for logits in member_outputs])
        return apply_op(
            "mul",
            Gather(probability_sums, network.target_transform.output_indices),
            ensemble_weight / len(member_outputs),
        )

    def _build_regression_output(self, network: FittedNetwork, member_outputs: list[Node]) -> Node:
        """Average the raw outputs of the network's members, and transform the mean to the target's units."""
        transform = network.target_transform
        if transform.max_log_output is not None:  # The raw outputs are logarithms.
            member_outputs = [
                apply_op("exp", apply_op("min", apply_op("max", output, MIN_LOG_PREDICTION), transform.max_log_output))
                for output in member_outputs
            ]
        scaled_mean = apply_op("mul", _sum_nodes(member_outputs), transform.scale / len(member_outputs))
        terms: list[Node] = [apply_op("add", scaled_mean, transform.center)]
        if transform.max_log_output is None:
            for feature_index, mean, slope in network.encoder.trends:
                feature = Gather(self.numeric_features, np.array([feature_index]))
                terms.append(Standardize(feature, np.array([mean]), np.array([slope]), MAX_ABS_VALUE))
        predictions = _sum_nodes(terms)
        return (
            predictions if transform.min_prediction is None else apply_op("max", predictions, transform.min_prediction)
        )

    def _convert_dense_estimator(self, model: FittedEstimator) -> Node:
        """Convert a linear model, a multilayer perceptron or a dummy estimator."""
        network = _extract_dense_network(model.learner.estimator)
        x = self._build_estimator_input(model)
        predictions = self._build_forward_pass(x, network.layers, network.activation)
        if self.class_count:
            probabilities = Softmax(predictions) if network.outputs_logits else predictions
            predictions = self._align_classes(probabilities, model)
        input_weights, _ = network.layers[0]
        if model.encoder is None and input_weights.any():
            # The estimator rejects missing values, so such a row gets no prediction.
            self.allows_missing = False
            row_sums = Dense(x, weights=np.ones((len(input_weights), 1)), biases=np.zeros(1))
            predictions = apply_op("unless_missing", predictions, row_sums)
        return predictions

    def _convert_tree_estimator(self, model: FittedEstimator) -> Node:
        x = self._build_estimator_input(model)
        predictions, weight_count = convert_tree_model(model.learner.estimator, x, is_float32=model.encoder is not None)
        self.weight_count += weight_count
        return self._align_classes(predictions, model) if self.class_count else predictions

    def _align_classes(self, probabilities: Node, model: FittedEstimator) -> Node:
        """Map the estimator's classes to the predictor's. A subsample of the training rows may have lacked some."""
        return Dense(
            probabilities, weights=np.eye(self.class_count)[model.class_indices], biases=np.zeros(self.class_count)
        )

    def _build_estimator_input(self, model: FittedEstimator) -> Node:
        """Return the columns that the estimator receives: encoded features, numeric features or raw columns."""
        if model.encoder:
            return self._convert_encoder(model.encoder)
        if not model.learner.traits.uses_raw_columns:
            return self.numeric_features
        number_inputs = {
            node.name: node
            for node in self.numeric_features.operands
            if isinstance(node, NumericInput) and node.kind == "number"
        }
        for name in self.passthrough_columns:
            if name not in number_inputs:
                raise InputError(
                    t'{model.learner.description.title} does its own preprocessing of "{name}", '
                    t"which cannot be exported. "
                    t"{UNSUPPORTED_MODEL_HINT}"
                )
        return Concat(tuple(number_inputs[name] for name in self.passthrough_columns))

    def _build_forward_pass(self, x: Node, layers: Sequence[Layer], activation: str) -> Node:
        """Return the output of the last layer, without an activation."""
        self.weight_count += sum(int(np.count_nonzero(weights)) for weights, _ in layers)
        *hidden_layers, output_layer = layers
        for layer in hidden_layers:
            x = _apply_activation(Dense(x, *layer), activation)
        return Dense(x, *output_layer)


def unflatten_layers(flat_weights: Array, layer_sizes: Sequence[int]) -> list[Layer]:
    """Split one member's weights, which hold a block of shape (1 + inputs, units) per layer, with the biases first."""
    layers = []
    start = 0
    for input_count, unit_count in pairwise(layer_sizes):
        stop = start + (1 + input_count) * unit_count
        block = flat_weights[start:stop].reshape(-1, unit_count)
        layers.append((block[1:], block[0]))
        start = stop
    return layers


class _DenseNetwork(NamedTuple):
    layers: list[Layer]
    activation: str = "identity"
    outputs_logits: bool = True  # For a classifier: whether a softmax must follow the last layer.


def _extract_dense_network(estimator: Any) -> _DenseNetwork:
    """Express a scikit-learn estimator as dense layers. Raise `InputError` if that is impossible."""
    class_name = get_sklearn_class_name(estimator)
    if class_name == "DummyRegressor":
        return _build_constant_network(np.ravel(estimator.constant_), estimator.n_features_in_)
    if class_name == "DummyClassifier" and estimator.strategy == "prior":
        return _build_constant_network(np.ravel(estimator.class_prior_), estimator.n_features_in_)
    if class_name in LINEAR_CLASS_NAMES | LOGISTIC_CLASS_NAMES:
        network = _DenseNetwork([(np.atleast_2d(estimator.coef_).T, np.atleast_1d(estimator.intercept_))])
    elif class_name in MLP_CLASS_NAMES and estimator.out_activation_ != "exp":
        network = _DenseNetwork(list(zip(estimator.coefs_, estimator.intercepts_, strict=True)), estimator.activation)
    else:
        raise InputError(
            t"The model contains a {type(estimator).__name__}, which cannot be exported. {UNSUPPORTED_MODEL_HINT}"
        )
    weights, biases = network.layers[-1]
    if hasattr(estimator, "classes_") and len(biases) == 1:
        # A binary classifier has one output: the log odds of the second class.
        network.layers[-1] = (np.hstack([np.zeros_like(weights), weights]), np.append(0, biases))
    return network


def _build_constant_network(prediction: Array, feature_count: int) -> _DenseNetwork:
    return _DenseNetwork([(np.zeros((feature_count, len(prediction))), prediction)], outputs_logits=False)


def _apply_activation(x: Node, activation: str) -> Node:
    if activation == "relu":
        return apply_op("max", x, 0.0)
    if activation == "tanh":
        return apply_op("tanh", x)
    if activation == "logistic":
        half_tanh = apply_op("mul", apply_op("tanh", apply_op("mul", x, 0.5)), 0.5)
        return apply_op("add", half_tanh, 0.5)
    return x


def _sum_nodes(terms: Sequence[Node]) -> Node:
    """Sum pairwise, so that the depth of the graph is logarithmic in the number of terms."""
    if len(terms) == 1:
        return terms[0]
    midpoint = len(terms) // 2
    return apply_op("add", _sum_nodes(terms[:midpoint]), _sum_nodes(terms[midpoint:]))
