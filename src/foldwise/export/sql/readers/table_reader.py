"""The readers of all of a model's columns."""

from collections.abc import Collection
from itertools import batched

from foldwise.export.graph.nodes import CategoricalInput, InputNode
from foldwise.export.sql.dialects import Dialect
from foldwise.export.sql.readers.categories import read_category
from foldwise.export.sql.readers.dates import read_date
from foldwise.export.sql.readers.fragments import ColumnReading, FragmentBuilder, build_case, join_fragments
from foldwise.export.sql.readers.numbers import read_number
from foldwise.export.sql.terms import MAX_CHAIN_LENGTH, Operand, Term, TermBuilder


class TableReader(TermBuilder):
    """A term builder whose input nodes read the user's table."""

    def __init__(self, dialect: Dialect, is_vectorized: bool) -> None:
        super().__init__(is_vectorized)
        self._sql = FragmentBuilder(dialect, self.make_term)
        self._readings: list[ColumnReading] = []

    def read_input(self, input_node: InputNode) -> Operand:
        """Return the number, the epoch days or the category code of a column."""
        if isinstance(input_node, CategoricalInput):
            reading = read_category(self._sql, input_node)
        elif input_node.kind == "date":
            reading = read_date(self._sql, input_node)
        else:
            reading = read_number(self._sql, input_node)
        self._readings.append(reading)
        return reading.value

    def build_guard(self, used_terms: Collection[Term]) -> Operand | None:
        """Return a term that is NULL if a cell behind `used_terms` is unreadable, or None if none can be."""
        conditions = [
            reading.is_unreadable
            for reading in self._readings
            if reading.is_unreadable is not None and reading.value in used_terms
        ]
        chains = batched(conditions, MAX_CHAIN_LENGTH, strict=False)
        branches = [(join_fragments(chain, " OR "), None) for chain in chains]
        return self._sql.define(build_case(branches, default=0)) if branches else None
