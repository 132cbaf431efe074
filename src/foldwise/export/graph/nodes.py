"""The node types of the computation graph.

Each node evaluates to a float64 matrix of shape (rows, columns), in which NaN means a missing value.
"""

from dataclasses import dataclass
from typing import Any, Literal

from foldwise.estimators.threshold import Threshold
from foldwise.io import Column
from foldwise.utils.arrays import Array, BoolArray, Float64Array

type Node = (
    InputNode | Elementwise | Standardize | CastFloat32 | Gather | Concat | Lookup | Dense | Softmax | TreeEnsemble
)
type InputNode = NumericInput | CategoricalInput
type Operator = Literal[
    "add",
    "sub",
    "mul",
    "div",
    "min",
    "max",
    "sqrt",
    "floor",
    "sin",
    "cos",
    "tanh",
    "exp",
    "is_missing",
    "unless_missing",
]

# Veltkamp splitting: with c = x * VELTKAMP_SPLIT_FACTOR, c - (c - x) is x rounded to the 24-bit precision of float32.
VELTKAMP_SPLIT_FACTOR = 2.0**29 + 1


@dataclass(frozen=True, eq=False)
class _ColumnInput:
    column: Column  # How `predict` reads the raw values.

    @property
    def name(self) -> str:
        """The name of the source column."""
        return self.column.name

    @property
    def kind(self) -> str:
        """The kind of the source column."""
        return self.column.kind


@dataclass(frozen=True, eq=False)
class NumericInput(_ColumnInput):
    """A column of numbers, or of dates as days since 1970-01-01. A value within `missing_ranges` is missing."""

    value_by_cell: dict[str, Any]  # What `predict` reads from training's raw cells, missing codes and value labels.
    missing_ranges: tuple[tuple[float, float], ...] = ()


@dataclass(frozen=True, eq=False)
class CategoricalInput(_ColumnInput):
    """A column of category codes: an index into `categories`, `missing_code` or `unknown_code`."""

    categories: tuple[str, ...]
    code_by_string: dict[str, int]  # Includes aliases of the categories, and markers of missing values.

    @property
    def missing_code(self) -> int:
        """The code of a missing value."""
        return len(self.categories)

    @property
    def unknown_code(self) -> int:
        """The code of a string that is not in `code_by_string`."""
        return len(self.categories) + 1

    @property
    def code_count(self) -> int:
        """The number of codes, including `missing_code` and `unknown_code`."""
        return self.unknown_code + 1


@dataclass(frozen=True, eq=False)
class Elementwise:
    """An operator that is applied to each element. A constant operand is a scalar, or has one value per column.

    `unless_missing` returns its first operand, or NaN in the rows where its second operand, one column, is NaN.
    """

    operator: Operator
    operands: tuple[Node | Float64Array | float, ...]


@dataclass(frozen=True, eq=False)
class Standardize:
    """`(x - centers) * inverse_scales`, clipped to the magnitude `clip_limit`. A missing value becomes 0."""

    x: Node
    centers: Float64Array
    inverse_scales: Float64Array
    clip_limit: float


@dataclass(frozen=True, eq=False)
class CastFloat32:
    """`x` rounded to float32 precision. A back end may skip the columns outside `column_mask`."""

    x: Node
    column_mask: BoolArray


@dataclass(frozen=True, eq=False)
class Gather:
    """`x[:, column_indices]`."""

    x: Node
    column_indices: Array


@dataclass(frozen=True, eq=False)
class Concat:
    """The columns of all `operands`, in order."""

    operands: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Lookup:
    """The row of `table` for each category code."""

    categorical_input: CategoricalInput
    table: Float64Array  # Shape (codes, columns).


@dataclass(frozen=True, eq=False)
class Dense:
    """`x @ weights + biases`."""

    x: Node
    weights: Array
    biases: Array


@dataclass(frozen=True, eq=False)
class Softmax:
    """The softmax of each row of `x`."""

    x: Node


@dataclass(frozen=True, eq=False)
class Tree:
    """A decision tree as parallel arrays over its nodes, with the root at index 0 and each child after its parent.

    A row goes to the left child if its feature is at most the threshold. `children_left` is -1 at a leaf.
    """

    children_left: Array
    children_right: Array
    feature_indices: Array
    thresholds: Float64Array
    missing_goes_left: BoolArray
    values: Float64Array  # Shape (nodes, outputs).

    def list_split_features(self) -> list[int]:
        """Return the sorted, distinct indices of the features that the tree splits on."""
        return sorted(set(self.feature_indices[self.children_left >= 0].tolist()))


@dataclass(frozen=True, eq=False)
class TreeEnsemble:
    """The sum, over `trees`, of the values of the leaf that each row of `x` reaches."""

    x: Node
    trees: tuple[Tree, ...]

    @property
    def weight_count(self) -> int:
        """The number of tree nodes, each counted once per output to which its tree contributes."""
        return sum(len(tree.children_left) * int(tree.values.any(axis=0).sum()) for tree in self.trees)


@dataclass(frozen=True, eq=False)
class Graph:
    """A complete model. `output` holds the class probabilities, or the regression prediction if `classes` is empty."""

    inputs: tuple[InputNode, ...]  # The features, then any other columns that `expected_profit` reads.
    output: Node
    classes: tuple[Any, ...]
    threshold: Threshold | None
    # If set, a row is positive where this is above 0, and `threshold` decides only where it is missing.
    expected_profit: Node | None
    id_column: str | None
    weight_count: int  # The nonzero weights of the dense layers, plus the tree nodes.
    allows_missing: bool  # Whether a row with a missing number gets a prediction.


def apply_op(operator: Operator, *operands: Node | Float64Array | float) -> Elementwise:
    """Return a node that applies `operator` elementwise."""
    return Elementwise(operator, operands)


def build_equality_indicator(x: Node, codes: Array) -> Elementwise:
    """Return a node that is 1 where an integer column of `x` equals its entry of `codes`, and 0 elsewhere."""
    difference = apply_op("sub", x, codes.astype("float64"))
    squared_difference = apply_op("mul", difference, difference)
    return apply_op("max", apply_op("sub", 1.0, squared_difference), 0.0)
