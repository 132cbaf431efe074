"""Translation of each scalar term to a SQLGlot expression."""

from collections import Counter
from collections.abc import Sequence
from math import inf, isfinite
from typing import Any

from sqlglot import exp

from foldwise.export.graph.nodes import VELTKAMP_SPLIT_FACTOR, Graph, Tree
from foldwise.export.sql.dialects import Dialect
from foldwise.export.sql.primitives import (
    SqlExpression,
    cast_to_double,
    make_arithmetic,
    make_case,
    make_division,
    make_double_literal,
    make_integer_literal,
    make_null_test,
    make_raw_sql,
    make_source_column,
    make_string_literal,
    render_sql,
)
from foldwise.export.sql.terms import MIN_MAGNITUDE, Term
from foldwise.utils.exceptions import InputError

BINARY_OPERATORS = {"add": exp.Add, "sub": exp.Sub, "mul": exp.Mul}
UNARY_FUNCTIONS = {"abs": exp.Abs, "sqrt": exp.Sqrt, "floor": exp.Floor, "sin": exp.Sin, "cos": exp.Cos, "exp": exp.Exp}
DIALECTS_REQUIRING_WINDOW_ORDER = ("tsql", "snowflake", "databricks")
# The operators whose SQL refers to an operand more than once.
OPERAND_REUSING_OPERATORS = {
    "mask_missing",
    "fragment",
    "lookup",
    "standardize",
    "round_to_float32",
    "label",
    "tree",
}
MAX_LITERAL_MAGNITUDE = 1e300


def build_expression(term: Term, operands: Sequence[SqlExpression], dialect: Dialect) -> SqlExpression:
    """Return the SQL expression of `term`, given those of its operands."""
    if term.operator == "fragment":
        return _build_fragment_expression(term.attributes, operands, dialect)
    if not operands:
        return _build_source_expression(term, dialect)
    operation: list[Any] = [term.operator, *operands]
    match operation:
        case "mul", x, _ if dialect.name == "sqlite" and isinstance(term.operands[1], float):
            return make_arithmetic(exp.Mul, x, _make_sqlite_weight(term.operands[1]))
        case operator_name, left, right if operator_name in BINARY_OPERATORS:
            return make_arithmetic(BINARY_OPERATORS[operator_name], left, right)
        case "div", dividend, divisor:
            return make_division(dividend, divisor)
        case operator_name, x if operator_name in UNARY_FUNCTIONS:
            return UNARY_FUNCTIONS[operator_name](this=x)
        case "min", *_:
            return _build_extremum(dialect.least, operands)
        case "max", *_:
            return _build_extremum(dialect.greatest, operands)
        case "list", *elements:
            return exp.Array(expressions=elements)
        case "dot", vector:
            weights = exp.Array(expressions=list(map(make_double_literal, term.attributes)))
            return exp.Anonymous(this="LIST_INNER_PRODUCT", expressions=[vector, weights])
        case "round_to_float32", x:
            product = make_arithmetic(exp.Mul, x, make_double_literal(VELTKAMP_SPLIT_FACTOR))
            return make_arithmetic(exp.Sub, product, make_arithmetic(exp.Sub, product.copy(), x.copy()))
        case "to_double", x:
            return cast_to_double(x)
        case "is_missing", x:
            return cast_to_double(make_case([(make_null_test(x), make_double_literal(1))], make_double_literal(0)))
        case "unless_missing", x, guard:
            return make_case([(make_null_test(guard), exp.Null())], default=x)
        case "mask_missing", x:
            return make_case([(_build_range_test(x, *bounds), exp.Null()) for bounds in term.attributes], default=x)
        case "standardize", x:
            return _build_standardize_expression(x, *term.attributes)
        case "lookup", code:
            return _build_lookup_expression(code, term.attributes)
        case "tree", *split_columns:
            tree, output_index = term.attributes
            return _build_tree_expression(split_columns, tree, output_index, dialect)
        case "label", *_:
            return _build_label_expression(operands, term.attributes, dialect)
    raise NotImplementedError(term.operator)


def _build_source_expression(term: Term, dialect: Dialect) -> SqlExpression:
    """Return the expression of a term that has no operands, and so reads the user's table."""
    match term.operator:
        case "row_number":
            if dialect.name == "mysql":  # MariaDB would sort by another column. MySQL ignores the comment.
                return make_raw_sql("ROW_NUMBER() OVER (/*M! ORDER BY ROWNUM() */)")
            if dialect.name not in DIALECTS_REQUIRING_WINDOW_ORDER:
                return exp.Window(this=exp.RowNumber())
            # ORDER BY (SELECT NULL) satisfies the syntax without imposing an order.
            constant_order = exp.Order(expressions=[exp.Select(expressions=[exp.Null()]).subquery()])
            return exp.Window(this=exp.RowNumber(), order=constant_order)
        case "read_id":
            return make_source_column(term.attributes, dialect)
    raise NotImplementedError(term.operator)


def _build_fragment_expression(
    segments: Sequence[str | int], operands: Sequence[SqlExpression], dialect: Dialect
) -> SqlExpression:
    """Join SQL text and the indices of operands, as `FragmentBuilder.define` lists them."""
    operand_texts = [render_sql(operand, dialect) for operand in operands]
    text = "".join(segment if isinstance(segment, str) else operand_texts[segment] for segment in segments)
    return exp.Paren(this=make_raw_sql(text))


def _make_sqlite_weight(weight: float) -> SqlExpression:
    """Wrap a constant in ABS, which makes SQLite compile a network ten times faster.

    SQLite compares each bare constant with all the constants before it.
    """
    magnitude = exp.Abs(this=make_double_literal(abs(weight)))
    return exp.Neg(this=magnitude) if weight < 0 else magnitude


def _build_extremum(function_name: str, operands: Sequence[SqlExpression]) -> SqlExpression:
    """Return LEAST or GREATEST of `operands`, none of which is NULL."""
    if len(operands) == 1:
        return operands[0]
    # SQLGlot's own classes would emulate another database's handling of NULL, by repeating every operand.
    return exp.Anonymous(this=function_name, expressions=list(operands))


def _build_range_test(x: SqlExpression, lower: float, upper: float) -> SqlExpression:
    """Return `lower <= x AND x <= upper`, without the comparison to an infinite bound."""
    comparisons = [
        comparison_class(this=x.copy(), expression=make_double_literal(bound))
        for comparison_class, bound in ((exp.GTE, lower), (exp.LTE, upper))
        if isfinite(bound)
    ]
    return exp.and_(*comparisons)


def _build_standardize_expression(
    x: SqlExpression, center: float, inverse_scale: float, clip_limit: float
) -> SqlExpression:
    """Return the clipped z-score of `x`.

    The deviation is compared before it is multiplied, so nothing overflows or underflows. NULL and negligible
    deviations match no branch, and become 0.
    """
    deviation = make_arithmetic(exp.Sub, x, make_double_literal(center))
    max_deviation = min(clip_limit / abs(inverse_scale), MAX_LITERAL_MAGNITUDE)
    min_deviation = min(MIN_MAGNITUDE / abs(inverse_scale), max_deviation)
    is_in_range = exp.Between(
        this=exp.Abs(this=deviation.copy()),
        low=make_double_literal(min_deviation),
        high=make_double_literal(max_deviation),
    )
    is_clipped = exp.GT(this=exp.Abs(this=deviation.copy()), expression=make_double_literal(max_deviation))
    sign = exp.Sign(this=deviation.copy())
    clipped_z_score = make_arithmetic(exp.Mul, sign, make_double_literal(max_deviation * inverse_scale))
    z_score = make_arithmetic(exp.Mul, deviation, make_double_literal(inverse_scale))
    return make_case([(is_in_range, z_score), (is_clipped, clipped_z_score)], default=make_double_literal(0))


def _build_lookup_expression(code_expression: SqlExpression, value_by_code: Sequence[float]) -> SqlExpression:
    """Return a CASE on the category code, with the most frequent value as its default."""
    default_value, _ = Counter(value_by_code).most_common(1)[0]
    branches = [
        (make_integer_literal(code), make_double_literal(value))
        for code, value in enumerate(value_by_code)
        if value != default_value
    ]
    return cast_to_double(make_case(branches, default=make_double_literal(default_value), subject=code_expression))


def _compute_case_depths(tree: Tree) -> list[int]:
    """Return the number of nested CASE expressions that the subtree of each node needs: its Strahler number."""
    depths = [0] * len(tree.children_left)
    for node_index in reversed(range(len(depths))):
        if tree.children_left[node_index] >= 0:
            child_depths = depths[tree.children_left[node_index]], depths[tree.children_right[node_index]]
            depths[node_index] = max(min(child_depths) + 1, *child_depths)
    return depths


def _build_tree_expression(
    split_columns: Sequence[SqlExpression], tree: Tree, output_index: int, dialect: Dialect
) -> SqlExpression:
    """Return nested CASE expressions for one output of `tree`.

    One CASE covers an entire path. At each node it nests the child that needs less depth, and continues with the other.
    """
    column_by_feature = dict(zip(tree.list_split_features(), split_columns, strict=True))
    case_depths = _compute_case_depths(tree)
    if case_depths[0] > dialect.max_case_depth:
        raise InputError(
            f"A tree is too deep for {dialect.name}, which allows {dialect.max_case_depth} nested CASE "
            "expressions. Search again with a smaller max_depth, or export to ONNX."
        )

    def build_subtree(node_index: int) -> SqlExpression:
        branches = []
        while tree.children_left[node_index] >= 0:
            column = column_by_feature[tree.feature_indices[node_index]]
            threshold = make_double_literal(tree.thresholds[node_index])
            sides = [(tree.children_left[node_index], exp.LTE), (tree.children_right[node_index], exp.GT)]
            missing_side, other_side = sides if tree.missing_goes_left[node_index] else reversed(sides)
            nests_missing_side = case_depths[missing_side[0]] < case_depths[other_side[0]]
            nested_child, comparison = missing_side if nests_missing_side else other_side
            condition: SqlExpression = comparison(this=column.copy(), expression=threshold)
            if nests_missing_side:  # NULL satisfies no comparison.
                condition = exp.Or(this=condition, expression=make_null_test(column.copy()))
            branches.append((condition, build_subtree(nested_child)))
            node_index, _ = other_side if nests_missing_side else missing_side
        return make_case(branches, default=make_double_literal(tree.values[node_index, output_index]))

    return cast_to_double(build_subtree(node_index=0))


def _build_label_expression(operands: Sequence[SqlExpression], graph: Graph, dialect: Dialect) -> SqlExpression:
    """Return the positive class if it reaches the threshold, and otherwise the first most probable other class.

    `operands` are the probabilities, followed by the expected profit if the model decides by it.
    """
    probabilities = operands[: len(graph.classes)]
    labels = [_make_label_literal(label, dialect) for label in graph.classes]
    candidate_indices = list(range(len(probabilities)))
    branches = []
    if graph.threshold:
        positive_index = candidate_indices.pop(graph.threshold.positive_index)
        is_positive = _build_range_test(probabilities[positive_index], graph.threshold.value, inf)
        if graph.expected_profit is not None:
            is_profitable = exp.GT(this=operands[-1], expression=make_double_literal(0))
            is_positive = exp.or_(is_profitable, exp.and_(make_null_test(operands[-1].copy()), is_positive))
        branches.append((is_positive, labels[positive_index]))
    for position, class_index in enumerate(candidate_indices):
        later_probabilities = [probabilities[index].copy() for index in candidate_indices[position + 1 :]]
        max_later_probability = _build_extremum(dialect.greatest, later_probabilities or [make_double_literal(0)])
        is_argmax = exp.GTE(this=probabilities[class_index].copy(), expression=max_later_probability)
        branches.append((is_argmax, labels[class_index]))
    return make_case(branches, default=None)


def _make_label_literal(label: Any, dialect: Dialect) -> SqlExpression:
    if isinstance(label, str):
        return make_string_literal(label)
    if isinstance(label, bool) and dialect.name == "tsql":  # SQL Server has no Boolean literals.
        return make_integer_literal(int(label))
    return exp.convert(label)
