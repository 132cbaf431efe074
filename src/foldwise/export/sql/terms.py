"""Lowering of the computation graph to scalar terms on one row, because SQL has no matrix operations."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from itertools import batched
from math import isfinite
from typing import Any

import numpy as np

from foldwise.export.graph import nodes
from foldwise.export.graph.nodes import Node
from foldwise.utils.arrays import Array

type Operand = Term | float

# PostgreSQL raises an error on underflow or overflow. These limits keep all products and powers far from both.
MIN_MAGNITUDE = 1e-30
MAX_EXPONENT = 60.0
MIN_VECTOR_LENGTH = 4  # With fewer inputs or units, building a list costs more than its inner products save.
MAX_CHAIN_LENGTH = 16
WEIGHT_SIGNIFICANT_DIGITS = 10  # More than the precision of float32, in which the weights were trained.
CONSTANT_FOLDING_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "min": min,
    "max": max,
    "abs": abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "round_to_float32": np.float32,
}


@dataclass(frozen=True, eq=False)
class Term:
    """One operation on other terms and constants. `attributes` holds whatever else its SQL expression needs."""

    operator: str
    operands: tuple[Operand, ...]
    attributes: Any = None


class TermBuilder(ABC):
    """Convert each node to one operand per column, with common subexpression elimination and constant folding."""

    def __init__(self, is_vectorized: bool) -> None:
        self._is_vectorized = is_vectorized
        self._interned_terms: dict[Hashable, Term] = {}
        self.convert_node = cache(self._convert_node_uncached)

    @abstractmethod
    def read_input(self, input_node: nodes.InputNode) -> Operand:
        """Return the number, the epoch days or the category code of a column."""

    def make_term(self, operator_name: str, *operands: Operand, attributes: Hashable = None) -> Operand:
        """Return the unique term for this operation, or a simpler operand that is equivalent to it."""
        is_constant = not any(isinstance(operand, Term) for operand in operands)
        if is_constant and operator_name in CONSTANT_FOLDING_FUNCTIONS:
            return float(CONSTANT_FOLDING_FUNCTIONS[operator_name](*operands))
        match operator_name, operands:
            case ("add" | "sub", (x, 0)) | ("add", (0, x)) | ("mul" | "div", (x, 1)):
                return x
            case "mul", (_, float(factor)) if abs(factor) < MIN_MAGNITUDE:
                return 0.0
        key = (operator_name, operands, attributes)
        return self._interned_terms.setdefault(key, Term(*key))

    def _convert_node_uncached(self, node: Node) -> Sequence[Operand]:
        match node:
            case nodes.NumericInput(missing_ranges=missing_ranges):
                column = self.read_input(node)
                return [self.make_term("mask_missing", column, attributes=missing_ranges) if missing_ranges else column]
            case nodes.CategoricalInput():
                return [self.read_input(node)]
            case nodes.Elementwise():
                return self._convert_elementwise(node)
            case nodes.Standardize():
                return self._convert_standardize(node)
            case nodes.CastFloat32(x, column_mask):
                return [
                    self.make_term("round_to_float32", column) if needs_rounding else column
                    for column, needs_rounding in zip(self.convert_node(x), column_mask, strict=True)
                ]
            case nodes.Gather(x, column_indices):
                return [self.convert_node(x)[column_index] for column_index in column_indices]
            case nodes.Concat(operands):
                return [column for operand in operands for column in self.convert_node(operand)]
            case nodes.Lookup(categorical_input, table):
                (code,) = self.convert_node(categorical_input)
                return [self.make_term("lookup", code, attributes=tuple(column)) for column in table.T.tolist()]
            case nodes.Dense(x, weights, biases):
                return self._build_dense(self.convert_node(x), weights, biases)
            case nodes.Softmax(nodes.Dense(x, weights, biases)) if len(biases) == 2:
                # A softmax of two logits depends only on their difference, which halves the number of products.
                weight_differences = np.diff(weights.astype(float))
                (log_odds,) = self._build_dense(self.convert_node(x), weight_differences, np.diff(biases.astype(float)))
                return self._build_softmax([0.0, log_odds])
            case nodes.Softmax(x):
                return self._build_softmax(self.convert_node(x))
            case nodes.TreeEnsemble(x, trees):
                columns = self.convert_node(x)
                return [
                    self._reduce("add", [self._build_tree(columns, tree, output_index) for tree in trees])
                    for output_index in range(trees[0].values.shape[1])
                ]

    def _convert_elementwise(self, node: nodes.Elementwise) -> list[Operand]:
        operand_columns = []
        for operand in node.operands:
            if isinstance(operand, float | np.ndarray):
                operand_columns.append(np.array(np.ravel(operand).tolist(), object))
            else:
                operand_columns.append(np.array(self.convert_node(operand), object))
        operands_by_column = zip(*np.broadcast_arrays(*operand_columns), strict=True)
        return [self._apply_operator(node.operator, *operands) for operands in operands_by_column]

    def _apply_operator(self, operator_name: str, *operands: Operand) -> Operand:
        if operator_name == "tanh":
            return self._build_tanh(*operands)
        if operator_name in ("min", "max") and self._is_vectorized:
            # max(a, b) = (a + b + |a - b|) / 2, and min(a, b) = (a + b - |a - b|) / 2.
            total = self.make_term("add", *operands)
            distance = self.make_term("abs", self.make_term("sub", *operands))
            doubled_result = self.make_term("add" if operator_name == "max" else "sub", total, distance)
            return self.make_term("mul", doubled_result, 0.5)
        return self.make_term(operator_name, *operands)

    def _convert_standardize(self, node: nodes.Standardize) -> list[Operand]:
        columns = self.convert_node(node.x)
        results: list[Operand] = []
        for column, center, inverse_scale in zip(
            columns, node.centers.tolist(), node.inverse_scales.tolist(), strict=True
        ):
            if inverse_scale and isfinite(center):
                attributes = (center, inverse_scale, node.clip_limit)
                results.append(self.make_term("standardize", column, attributes=attributes))
            else:
                results.append(0.0)
        return results

    def _build_tree(self, columns: Sequence[Operand], tree: nodes.Tree, output_index: int) -> Operand:
        """Return one output of `tree`. The term's operands are the columns of `tree.list_split_features()`."""
        is_single_leaf = tree.children_left[0] < 0
        if is_single_leaf or not tree.values[:, output_index].any():
            return float(tree.values[0, output_index])
        split_columns = [columns[feature_index] for feature_index in tree.list_split_features()]
        return self.make_term("tree", *split_columns, attributes=(tree, output_index))

    def _build_dense(self, columns: Sequence[Operand], weights: Array, biases: Array) -> list[Operand]:
        """Return `columns @ weights + biases`, with the constant columns folded into the biases."""
        constants = np.array([0.0 if isinstance(column, Term) else column for column in columns])
        folded_biases = (biases + constants @ weights).tolist()
        used_indices = [
            index for index, column in enumerate(columns) if isinstance(column, Term) and weights[index].any()
        ]
        inputs = [columns[index] for index in used_indices]
        weights_by_unit = [
            tuple(float(f"{weight:.{WEIGHT_SIGNIFICANT_DIGITS}g}") for weight in unit_weights)
            for unit_weights in weights[used_indices].T.tolist()
        ]
        if self._is_vectorized and min(len(inputs), len(weights_by_unit)) >= MIN_VECTOR_LENGTH:
            vector = self.make_term("list", *inputs)
            sums = [
                self.make_term("dot", vector, attributes=unit_weights) if any(unit_weights) else 0.0
                for unit_weights in weights_by_unit
            ]
        else:
            sums = [self._sum_products(inputs, unit_weights) for unit_weights in weights_by_unit]
        return [self.make_term("add", total, bias) for total, bias in zip(sums, folded_biases, strict=True)]

    def _sum_products(self, inputs: Sequence[Operand], weights: Sequence[float]) -> Operand:
        products = [self.make_term("mul", x, weight) for x, weight in zip(inputs, weights, strict=True)]
        return self._reduce("add", products) if products else 0.0

    def _reduce(self, operator_name: str, operands: Sequence[Operand]) -> Operand:
        """Reduce in nested chains of `MAX_CHAIN_LENGTH`, because databases limit the depth of an expression."""
        combine = partial(self.make_term, operator_name)
        chains = [reduce(combine, chain) for chain in batched(operands, MAX_CHAIN_LENGTH, strict=False)]
        return self._reduce(operator_name, chains) if len(chains) > 1 else chains[0]

    def _build_clipped_exp(self, x: Operand) -> Operand:
        clipped = self.make_term("min", self.make_term("max", x, -MAX_EXPONENT), MAX_EXPONENT)
        return self.make_term("exp", clipped)

    def _build_tanh(self, x: Operand) -> Operand:
        """Return 1 - 2 / (exp(2x) + 1). Every database has EXP, but not TANH."""
        denominator = self.make_term("add", self._build_clipped_exp(self.make_term("mul", x, 2.0)), 1.0)
        return self.make_term("sub", 1.0, self.make_term("div", 2.0, denominator))

    def _build_softmax(self, logits: Sequence[Operand]) -> list[Operand]:
        reference = logits[0] if len(logits) == 2 else self._reduce("max", logits)
        exponentials = [
            1.0 if logit is reference else self._build_clipped_exp(self.make_term("sub", logit, reference))
            for logit in logits
        ]
        total = self._reduce("add", exponentials)
        return [self.make_term("div", exponential, total) for exponential in exponentials]
