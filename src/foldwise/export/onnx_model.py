"""Translation of the computation graph to standard ONNX operators."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import polars as pl
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from foldwise.estimators.threshold import Threshold
from foldwise.export.graph import nodes
from foldwise.export.graph.nodes import CategoricalInput, Graph, InputNode, Node
from foldwise.export.verification import RuntimeOutput
from foldwise.preprocessing.features import MILLISECONDS_PER_DAY
from foldwise.utils.arrays import Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param
from foldwise.utils.versions import get_versions

PRODUCER_NAME = "foldwise"
ML_DOMAIN = "ai.onnx.ml"
# The versions of ONNX 1.13, so that older runtimes can load the file too.
OPSETS = {"": 18, ML_DOMAIN: 3}
IR_VERSION = 8
MAX_WEIGHTS = 250_000_000  # A protocol buffer is limited to 2 GB.
MAX_TRAILING_ZEROS = 6  # A numeric category may arrive as the text of a DECIMAL, such as "2.00".
BATCH_DIMENSION = "rows"
ELEMENT_TYPE_BY_KIND = {"category": TensorProto.STRING, "number": TensorProto.DOUBLE, "date": TensorProto.DOUBLE}
ONNX_OPERATORS = {
    name: name.title() for name in ("add", "sub", "mul", "div", "min", "max", "sqrt", "floor", "sin", "tanh", "exp")
}


def to_onnx(graph: Graph) -> bytes:
    """Return the serialized ONNX model."""
    if graph.weight_count > MAX_WEIGHTS:
        raise InputError(
            t"The model has {graph.weight_count:,} weights, and the limit for ONNX is {MAX_WEIGHTS:,}. "
            t"Search again with {Param('compact', True)}."
        )
    builder = _OnnxGraphBuilder([input_node.name for input_node in graph.inputs])
    outputs = _add_outputs(builder, graph)
    inputs = [
        helper.make_tensor_value_info(input_node.name, ELEMENT_TYPE_BY_KIND[input_node.kind], [BATCH_DIMENSION, 1])
        for input_node in graph.inputs
    ]
    model = helper.make_model(
        helper.make_graph(builder.onnx_nodes, "model", inputs, outputs, builder.initializers),
        producer_name=PRODUCER_NAME,
        producer_version=get_versions()["foldwise"],
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid(domain, version) for domain, version in OPSETS.items()],
    )
    properties = {key: json.dumps(value, ensure_ascii=False) for key, value in _build_metadata(graph).items()}
    helper.set_model_props(model, properties)
    return bytes(model.SerializeToString())


def is_exported_onnx(path: Path) -> bool:
    """Return whether the file is a model that `to_onnx` produced."""
    try:
        return bool(onnx.load_model_from_string(path.read_bytes()).producer_name == PRODUCER_NAME)
    except DecodeError:
        return False


def run_onnx(model_bytes: bytes, graph: Graph, frame: pl.DataFrame) -> RuntimeOutput | None:
    """Predict the rows of `frame` in ONNX Runtime. Return None if it is not installed."""
    if not find_spec("onnxruntime"):
        return None
    import onnxruntime

    input_feed = {node.name: _to_input_array(node, frame.get_column(node.name))[:, None] for node in graph.inputs}
    session = onnxruntime.InferenceSession(model_bytes, providers=["CPUExecutionProvider"])
    outputs, *label_outputs = session.run(None, input_feed)
    labels = label_outputs[0][:, 0].tolist() if label_outputs else None
    return RuntimeOutput("ONNX Runtime", outputs, labels)


def _add_outputs(builder: _OnnxGraphBuilder, graph: Graph) -> list[onnx.ValueInfoProto]:
    """Add the probabilities or the regression prediction, and the predicted class if the model has a threshold."""
    predictions = builder.convert_node(graph.output)
    output_name = "probabilities" if graph.classes else "prediction"
    outputs = [builder.add_output(output_name, predictions, TensorProto.DOUBLE, width=len(graph.classes) or 1)]
    if graph.threshold:
        classes = np.array(graph.classes, object if isinstance(graph.classes[0], str) else None)
        class_indices = builder.add_threshold_decision(
            predictions, graph.threshold, len(classes), graph.expected_profit
        )
        labels = builder.add_node("Gather", classes, class_indices)
        outputs.append(builder.add_output("prediction", labels, helper.np_dtype_to_tensor_dtype(classes.dtype), 1))
    return outputs


def _to_input_array(input_node: InputNode, column: pl.Series) -> Array:
    if isinstance(input_node, CategoricalInput):
        return column.fill_null(_get_missing_marker(input_node)).to_numpy()
    if input_node.kind == "date":
        return (column.dt.epoch("ms") / MILLISECONDS_PER_DAY).to_numpy()
    return column.to_numpy()


def _get_missing_marker(input_node: CategoricalInput) -> str:
    """Return the shortest string that means a missing value: the empty string, unless that is a category."""
    markers = [string for string, code in input_node.code_by_string.items() if code == input_node.missing_code]
    return min(markers, key=len)


def _build_metadata(graph: Graph) -> dict[str, Any]:
    categorical_inputs = [node for node in graph.inputs if isinstance(node, CategoricalInput)]
    metadata: dict[str, Any] = {
        "classes": graph.classes,
        "inputs": {node.name: node.kind for node in graph.inputs},
        "levels": {node.name: node.categories for node in categorical_inputs},
        "missing": {node.name: _get_missing_marker(node) for node in categorical_inputs},
        "date_unit": "days since 1970-01-01",
    }
    if graph.threshold:
        metadata |= {"threshold": graph.threshold.value, "positive": graph.classes[graph.threshold.positive_index]}
    if graph.threshold and graph.expected_profit is not None:
        metadata |= {"revenue": graph.threshold.revenue, "cost": graph.threshold.cost}
    return metadata


def _expand_string_variants(input_node: CategoricalInput) -> dict[str, int]:
    """Return the code of each known string, and of its unambiguous variants in case, spaces and decimal places.

    ONNX has no locale-independent operator to trim or case-fold strings, so the common variants are enumerated.
    """
    codes_by_variant: dict[str, set[int]] = defaultdict(set)
    for string, code in input_node.code_by_string.items():
        spellings = [string, string.lower(), string.upper(), string.title(), string.capitalize()]
        if re.fullmatch(r"-?\d+(\.\d+)?", string):
            stem = string if "." in string else f"{string}."
            spellings += [stem + "0" * zero_count for zero_count in range(1, MAX_TRAILING_ZEROS + 1)]
        for cased in spellings:
            for variant in (cased, f" {cased}", f"{cased} ", f" {cased} "):
                codes_by_variant[variant].add(code)
    unambiguous_codes = {variant: codes.pop() for variant, codes in codes_by_variant.items() if len(codes) == 1}
    return unambiguous_codes | input_node.code_by_string


def _build_tree_ensemble_attributes(trees: Sequence[nodes.Tree]) -> dict[str, Any]:
    """Return the attributes of a TreeEnsembleRegressor, with thresholds and leaf values in float64."""
    children_left = np.concatenate([tree.children_left for tree in trees])
    children_right = np.concatenate([tree.children_right for tree in trees])
    feature_indices = np.concatenate([tree.feature_indices for tree in trees])
    thresholds = np.concatenate([tree.thresholds for tree in trees])
    missing_goes_left = np.concatenate([tree.missing_goes_left for tree in trees])
    node_values = np.concatenate([tree.values for tree in trees])
    node_counts = [len(tree.children_left) for tree in trees]
    tree_ids = np.arange(len(trees)).repeat(node_counts)
    node_ids = np.concatenate([np.arange(node_count) for node_count in node_counts])
    is_leaf = children_left < 0
    output_count = node_values.shape[1]
    # Zero values are omitted, except for each leaf's first output, so that the target lists are never empty.
    is_listed = (node_values != 0) | (np.arange(output_count) == 0)
    leaf_indices, output_indices = np.nonzero(is_leaf[:, None] & is_listed)
    list_attributes = {
        "nodes_treeids": tree_ids,
        "nodes_nodeids": node_ids,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": np.where(is_leaf, 0, feature_indices),
        "nodes_truenodeids": np.where(is_leaf, 0, children_left),
        "nodes_falsenodeids": np.where(is_leaf, 0, children_right),
        "nodes_missing_value_tracks_true": missing_goes_left.astype(np.int64),
        "target_treeids": tree_ids[leaf_indices],
        "target_nodeids": node_ids[leaf_indices],
        "target_ids": output_indices,
    }
    return {name: array.tolist() for name, array in list_attributes.items()} | {
        "n_targets": output_count,
        "nodes_values_as_tensor": numpy_helper.from_array(thresholds),
        "target_weights_as_tensor": numpy_helper.from_array(node_values[leaf_indices, output_indices]),
    }


class _OnnxGraphBuilder:
    """Accumulate ONNX nodes and initializers. Methods take and return tensors by name."""

    def __init__(self, input_names: Sequence[str]) -> None:
        self.onnx_nodes: list[onnx.NodeProto] = []
        self.initializers: list[TensorProto] = []
        self._input_names = set(input_names)
        candidate_names = (f"v{index}" for index in count())
        self._unused_names = (name for name in candidate_names if name not in self._input_names)
        self.convert_node = cache(self._convert_node_uncached)

    def add_node(self, operator: str, *operands: str | Array | float, **attributes: Any) -> str:
        """Add an ONNX node. An operand that is not a tensor's name becomes a constant."""
        operand_names = [operand if isinstance(operand, str) else self._add_constant(operand) for operand in operands]
        result_name = next(self._unused_names)
        self.onnx_nodes.append(helper.make_node(operator, operand_names, [result_name], **attributes))
        return result_name

    def add_output(self, output_name: str, tensor: str, element_type: int, width: int) -> onnx.ValueInfoProto:
        """Expose `tensor` as an output. Underscores are appended to `output_name` if an input has the same name."""
        while output_name in self._input_names:
            output_name += "_"
        self.onnx_nodes.append(helper.make_node("Identity", [tensor], [output_name]))
        return helper.make_tensor_value_info(output_name, element_type, [BATCH_DIMENSION, width])

    def add_threshold_decision(
        self, probabilities: str, threshold: Threshold, class_count: int, expected_profit: Node | None
    ) -> str:
        """Add each row's class index, as `Threshold.predict_class_indices` computes it."""
        positive_index = np.array([threshold.positive_index], np.int64)
        # Subtracting 2 from its probability excludes the positive class from the argmax.
        penalties = 2.0 * (np.arange(class_count) == positive_index)
        best_other_index = self.add_node("ArgMax", self.add_node("Sub", probabilities, penalties), axis=1)
        positive_probability = self.add_node("Gather", probabilities, positive_index, axis=1)
        is_positive = self.add_node("GreaterOrEqual", positive_probability, threshold.value)
        if expected_profit is not None:
            profit = self.convert_node(expected_profit)
            is_fallback_positive = self.add_node("And", self.add_node("IsNaN", profit), is_positive)
            is_positive = self.add_node("Or", self.add_node("Greater", profit, 0.0), is_fallback_positive)
        return self.add_node("Where", is_positive, positive_index, best_other_index)

    def _add_constant(self, constant: Array | float) -> str:
        name = next(self._unused_names)
        self.initializers.append(numpy_helper.from_array(np.asarray(constant), name))
        return name

    def _add_float64_constant(self, array: Array) -> str:
        """Add a float64 constant, which is stored in float32 and cast if that is lossless."""
        float32_array = array.astype(np.float32)
        if (array == float32_array).all():
            return self.add_node("Cast", float32_array, to=TensorProto.DOUBLE)
        return self._add_constant(array.astype(np.float64))

    def _convert_node_uncached(self, node: Node) -> str:
        match node:
            case nodes.NumericInput():
                return self._convert_numeric_input(node)
            case nodes.CategoricalInput():
                return self._convert_categorical_input(node)
            case nodes.Elementwise():
                return self._convert_elementwise(node)
            case nodes.Standardize(x, centers, inverse_scales, clip_limit):
                scaled = self.add_node("Mul", self.add_node("Sub", self.convert_node(x), centers), inverse_scales)
                imputed = self.add_node("Where", self.add_node("IsNaN", scaled), 0.0, scaled)
                return self.add_node("Clip", imputed, -clip_limit, clip_limit)
            case nodes.CastFloat32(x, column_mask):
                tensor = self.convert_node(x)
                return self._round_to_float32(tensor) if column_mask.any() else tensor
            case nodes.Gather(x, column_indices):
                return self.add_node("Gather", self.convert_node(x), column_indices.astype(np.int64), axis=1)
            case nodes.Concat(operands):
                return self.add_node("Concat", *map(self.convert_node, operands), axis=1)
            case nodes.Lookup(categorical_input, table):
                return self.add_node("Gather", self._add_float64_constant(table), self.convert_node(categorical_input))
            case nodes.Dense(x, weights, biases):
                product = self.add_node("MatMul", self.convert_node(x), self._add_float64_constant(weights))
                return self.add_node("Add", product, self._add_float64_constant(biases))
            case nodes.Softmax(x):
                return self.add_node("Softmax", self.convert_node(x), axis=1)
            case nodes.TreeEnsemble(x, trees):
                attributes = _build_tree_ensemble_attributes(trees)
                sums = self.add_node("TreeEnsembleRegressor", self.convert_node(x), domain=ML_DOMAIN, **attributes)
                return self.add_node("Cast", sums, to=TensorProto.DOUBLE)

    def _convert_numeric_input(self, node: nodes.NumericInput) -> str:
        tensor = node.name
        for lower, upper in node.missing_ranges:
            is_above_lower = self.add_node("GreaterOrEqual", tensor, float(lower))
            is_below_upper = self.add_node("LessOrEqual", tensor, float(upper))
            tensor = self.add_node("Where", self.add_node("And", is_above_lower, is_below_upper), np.nan, tensor)
        return tensor

    def _convert_categorical_input(self, node: CategoricalInput) -> str:
        code_by_string = _expand_string_variants(node)
        strings = self.add_node("Reshape", node.name, np.array([-1], np.int64))
        return self.add_node(
            "LabelEncoder",
            strings,
            domain=ML_DOMAIN,
            keys_strings=list(code_by_string),
            values_int64s=list(code_by_string.values()),
            default_int64=node.unknown_code,
        )

    def _convert_elementwise(self, node: nodes.Elementwise) -> str:
        operands = [
            operand if isinstance(operand, float | np.ndarray) else self.convert_node(operand)
            for operand in node.operands
        ]
        match node.operator:
            case "is_missing":
                return self.add_node("Cast", self.add_node("IsNaN", *operands), to=TensorProto.DOUBLE)
            case "unless_missing":
                tensor, guard = operands
                return self.add_node("Where", self.add_node("IsNaN", guard), np.nan, tensor)
            case "cos":  # Runtimes implement Sin for float64, but many do not implement Cos.
                return self.add_node("Sin", self.add_node("Add", *operands, np.pi / 2))
            case operator:
                return self.add_node(ONNX_OPERATORS[operator], *operands)

    def _round_to_float32(self, tensor: str) -> str:
        """Round by Veltkamp splitting, because runtimes optimize a pair of casts away."""
        product = self.add_node("Mul", tensor, nodes.VELTKAMP_SPLIT_FACTOR)
        return self.add_node("Sub", product, self.add_node("Sub", product, tensor))
