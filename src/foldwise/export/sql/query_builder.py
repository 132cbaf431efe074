"""Assembly of a model's terms into one SELECT statement.

The statement is a chain of common table expressions (CTEs), called steps. A term that is used more than once becomes a
column of an earlier step, so that the database evaluates it once.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from sqlglot import exp
from sqlglot.errors import ErrorLevel, UnsupportedError

from foldwise.evaluation.prediction_frames import build_prediction_columns, build_prediction_frame
from foldwise.export.graph.nodes import Graph, InputNode
from foldwise.export.sql.dialects import MAX_BIGINT, Dialect
from foldwise.export.sql.expressions import OPERAND_REUSING_OPERATORS, build_expression
from foldwise.export.sql.names import build_source, check_column_names, parse_table_name
from foldwise.export.sql.primitives import SqlExpression, make_double_literal, make_identifier
from foldwise.export.sql.readers.table_reader import TableReader
from foldwise.export.sql.session import find_session_offset, pin_session_offset
from foldwise.export.sql.terms import Operand, Term
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param

MAX_WEIGHTS = 100_000  # About 3 MB of SQL.
UNLIMITED_LINE_WIDTH = 10**9
CHECKSUM_COMMENT_PREFIX = "\n/* Written by foldwise. SHA-256 of the above: "


def to_sql(graph: Graph, dialect: Dialect, table_name: str) -> str:
    """Return the query text. Raise `InputError` if the model exceeds a limit of the database."""
    _check_limit(graph.weight_count, MAX_WEIGHTS, quantity="weights", target="SQL")
    column_names = [input_node.name for input_node in graph.inputs]
    if graph.id_column is not None and graph.id_column not in column_names:
        column_names.append(graph.id_column)
    output_names = _list_output_names(graph)
    check_column_names(column_names, dialect)
    check_column_names(output_names, dialect, is_output=True)
    session_offset = find_session_offset(graph.inputs, dialect)
    table = parse_table_name(table_name, dialect)
    query = _CtePlan(_build_output_terms(graph, dialect), dialect).build_select(output_names, table, column_names)
    if dialect.name == "mysql" and graph.id_column is None:  # A CTE that is stored on disk does not keep its order.
        query.order_by(exp.Literal.number(1), copy=False)
    query_text = pin_session_offset(_render_query(query, dialect), session_offset)
    _check_limit(len(query_text.encode()), dialect.max_statement_bytes, quantity="bytes of SQL", target=dialect.name)
    return _append_checksum(query_text)


def to_reader_sql(input_nodes: Sequence[InputNode], dialect: Dialect, table_name: str) -> str:
    """Return the part of a query that reads columns: for each, its value, and a flag that is NULL if unreadable."""
    reader = TableReader(dialect, is_vectorized=False)
    outputs = []
    for input_node in input_nodes:
        (value,) = reader.convert_node(input_node)
        outputs += [value, reader.build_guard(_collect_terms([value])) or 0.0]
    output_names = [f"output{index}" for index in range(len(outputs))]
    column_names = [input_node.name for input_node in input_nodes]
    query = _CtePlan(outputs, dialect).build_select(output_names, parse_table_name(table_name, dialect), column_names)
    return _render_query(query, dialect)


def is_exported_sql(path: Path) -> bool:
    """Return whether the file is an unmodified query from `to_sql`."""
    file_text = path.read_bytes().decode(errors="replace")
    query_text, _, _ = file_text.rpartition(CHECKSUM_COMMENT_PREFIX)
    return file_text == _append_checksum(query_text)


def _build_output_terms(graph: Graph, dialect: Dialect) -> list[Operand]:
    """Return the row's ID or number, the prediction, and for a classifier the probabilities."""
    # A graph that does not allow missing values propagates NULL, which a list must not contain.
    builder = TableReader(dialect, is_vectorized=dialect.is_vectorized and graph.allows_missing)
    predictions = builder.convert_node(graph.output)
    profits = [] if graph.expected_profit is None else builder.convert_node(graph.expected_profit)
    guard = builder.build_guard(_collect_terms([*predictions, *profits]))
    if guard is not None:
        predictions = [builder.make_term("unless_missing", prediction, guard) for prediction in predictions]
        profits = [builder.make_term("unless_missing", profit, guard) for profit in profits]
    if graph.id_column is None:
        row_key = builder.make_term("row_number")
    else:
        row_key = builder.make_term("read_id", attributes=graph.id_column)
    if dialect.name == "postgres":  # Its literals are NUMERIC, and so is a prediction that only selects among them.
        predictions = [builder.make_term("to_double", prediction) for prediction in predictions]
    if graph.classes:
        return [row_key, builder.make_term("label", *predictions, *profits, attributes=graph), *predictions]
    return [row_key, *predictions]


def _list_output_names(graph: Graph) -> list[str]:
    """Return the names of the columns that `predict` writes."""
    placeholder_outputs = np.zeros((1, len(graph.classes) or 1))
    columns = build_prediction_columns(placeholder_outputs, graph.classes, has_probabilities=True)
    return build_prediction_frame(pl.Series(graph.id_column or "row", [1]), columns).columns


def _render_query(query: SqlExpression, dialect: Dialect) -> str:
    if dialect.name == "tsql":  # A string without the N prefix loses the characters that the code page lacks.
        string_literals = [literal for literal in query.find_all(exp.Literal) if literal.is_string]
        for literal in string_literals:
            literal.replace(exp.National(this=literal.this))
    try:
        query_text = query.sql(
            dialect.name,
            copy=False,
            pretty=True,
            max_text_width=UNLIMITED_LINE_WIDTH,
            unsupported_level=ErrorLevel.RAISE,
        )
    except UnsupportedError as error:
        raise InputError(f"The model cannot be expressed in {dialect.name}: {error}. Export it to ONNX.") from None
    return str(query_text)


def _append_checksum(query_text: str) -> str:
    checksum = hashlib.sha256(query_text.encode()).hexdigest()
    return f"{query_text}{CHECKSUM_COMMENT_PREFIX}{checksum} */\n"


def _check_limit(required_count: int, limit: int, quantity: str, target: str) -> None:
    if required_count > limit:
        raise InputError(
            t"The model needs {required_count:,} {quantity}, and the limit for {target} is {limit:,}. "
            t"Export it to ONNX, or search again with {Param('compact', True)} or fewer features. "
            t"That gives another model: compare the two runs to see how much accuracy it loses."
        )


def _add_optimization_fence(select: SqlExpression, dialect: Dialect) -> None:
    """Stop the database from inlining the expressions of a step wherever they are used."""
    if dialect.name == "sqlite":
        select.offset(0, copy=False)
    elif dialect.name == "postgres":
        # LIMIT NULL means no limit. The planner cannot see that through the subquery, so it also estimates too few
        # rows to JIT-compile the expressions, which would take longer than it saves.
        select.limit(exp.select(exp.cast(exp.Null(), exp.DType.BIGINT)).subquery(), copy=False)
    elif dialect.name in ("mysql", "tsql"):  # A SELECT with a row limit is not merged into the one that reads it.
        select.limit(MAX_BIGINT, copy=False)


def _collect_terms(operands: Iterable[Operand]) -> set[Term]:
    """Return the terms among `operands`, and all that they depend on."""
    terms: set[Term] = set()
    pending_terms = _filter_terms(operands)
    while pending_terms:
        term = pending_terms.pop()
        if term not in terms:
            terms.add(term)
            pending_terms += _filter_terms(term.operands)
    return terms


def _filter_terms(operands: Iterable[Operand]) -> list[Term]:
    return [operand for operand in operands if isinstance(operand, Term)]


class _CtePlan:
    """Assign each shared term a column, from the first step that can compute it until the last step that reads it."""

    def __init__(self, outputs: list[Operand], dialect: Dialect) -> None:
        self.outputs = outputs
        self.dialect = dialect
        self.use_counts: Counter[Term] = Counter()
        self.sorted_terms: list[Term] = []  # In topological order.
        self._count_uses(outputs, uses_per_operand=2)  # Counted twice, so that every output gets a column.
        column_terms = [term for term in self.sorted_terms if self._is_column(term)]
        self.column_aliases = {term: f"v{index}" for index, term in enumerate(column_terms)}
        self.first_step_indices = self._compute_first_steps()
        self.step_count = 1 + max(self.first_step_indices.values())
        self.last_step_indices = self._compute_last_steps()

    def _count_uses(self, operands: Iterable[Operand], uses_per_operand: int) -> None:
        """Traverse depth-first, and fill `use_counts` and `sorted_terms`."""
        for term in _filter_terms(operands):
            if term not in self.use_counts:
                self._count_uses(term.operands, 2 if term.operator in OPERAND_REUSING_OPERATORS else 1)
                self.sorted_terms.append(term)
            self.use_counts[term] += uses_per_operand

    def _is_column(self, term: Term) -> bool:
        """Return whether `term` is shared, or reads the source table, which only the first step can access."""
        return self.use_counts[term] > 1 or not term.operands

    def _compute_first_steps(self) -> dict[Term, int]:
        """Return the first step that can compute each term. A column is readable from the step after its own."""
        first_steps: dict[Term, int] = {}
        for term in self.sorted_terms:
            operand_steps = [
                first_steps[operand] + 1 if operand in self.column_aliases else first_steps[operand]
                for operand in _filter_terms(term.operands)
            ]
            first_steps[term] = max(operand_steps, default=0)
        return first_steps

    def _compute_last_steps(self) -> dict[Term, int]:
        """Return the last step that reads each term. The final SELECT has the index `step_count`."""
        last_steps = dict.fromkeys(_filter_terms(self.outputs), self.step_count)
        for term in reversed(self.sorted_terms):
            evaluation_step = self.first_step_indices[term] if term in self.column_aliases else last_steps[term]
            for operand in _filter_terms(term.operands):
                last_steps[operand] = max(evaluation_step, last_steps.get(operand, 0))
        return last_steps

    def build_select(self, output_names: list[str], table: SqlExpression, column_names: list[str]) -> SqlExpression:
        """Return the statement that reads `column_names` from `table`, and selects the outputs as `output_names`."""
        _check_limit(self.step_count, self.dialect.max_cte_count, quantity="CTEs", target=self.dialect.name)
        name_prefix = "stage" if table.name.lower().startswith("step") else "step"  # A CTE must not shadow the table.
        source = build_source(table, column_names, self.dialect)
        ctes = []
        for step_index in range(self.step_count):
            select = exp.Select(expressions=self._build_step_columns(step_index), from_=exp.From(this=source))
            _add_optimization_fence(select, self.dialect)
            step_name = f"{name_prefix}{step_index + 1}"
            ctes.append(exp.CTE(this=select, alias=exp.TableAlias(this=exp.to_identifier(step_name))))
            source = exp.Table(this=exp.to_identifier(step_name))
        output_columns = [
            exp.Alias(this=self._build_reference(output), alias=make_identifier(name))
            for output, name in zip(self.outputs, output_names, strict=True)
        ]
        return exp.Select(expressions=output_columns, from_=exp.From(this=source), with_=exp.With(expressions=ctes))

    def _build_step_columns(self, step_index: int) -> list[SqlExpression]:
        """Return the columns that this step computes, and those that it passes on to later steps."""
        live_terms = [
            term
            for term in self.column_aliases
            if self.first_step_indices[term] <= step_index < self.last_step_indices[term]
        ]
        _check_limit(len(live_terms), self.dialect.max_columns, quantity="columns in one CTE", target=self.dialect.name)
        columns = []
        for term in live_terms:
            if self.first_step_indices[term] == step_index:
                columns.append(self._build_definition(term).as_(self.column_aliases[term], copy=False))
            else:
                columns.append(self._build_reference(term))
        return columns

    def _build_reference(self, operand: Operand) -> SqlExpression:
        """Return a literal, the name of the operand's column, or its inlined definition if it has no column."""
        if not isinstance(operand, Term):
            return make_double_literal(operand)
        if operand in self.column_aliases:
            return exp.Column(this=exp.Identifier(this=self.column_aliases[operand], quoted=False))
        return self._build_definition(operand)

    def _build_definition(self, term: Term) -> SqlExpression:
        return build_expression(term, [self._build_reference(operand) for operand in term.operands], self.dialect)
