"""Classification of the columns whose values repeat: subjects, such as patients, or categories that may be either.

An ID-like name gets a column tested earlier, and decides borderline cases in which the evidence shows dependence. It
never groups or excludes a column alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np
import polars as pl

from foldwise.io import Table
from foldwise.io.column_names import is_id_column_name
from foldwise.splitting.group_detection.columns import (
    PRECHECK_ROW_COUNT,
    has_labels_or_integers,
)
from foldwise.splitting.group_detection.evidence import MIN_PAIR_COUNT, DependenceEvidence
from foldwise.splitting.split_data import RowGroups
from foldwise.utils.arrays import Array

MAX_RANKED_COLUMNS = 30
MAX_TESTED_COLUMNS = 10
# A column with few values is a category, unless its rows are repeated measurements or its name suggests an ID.
MIN_SUBJECT_COUNT = 20
MIN_TESTED_VALUE_COUNT = 6
# Limits on the size of a typical row's group. The more rows share each value, the less likely a new row is to bring an
# unseen one, and the more the column resembles a category.
MAX_ROWS_PER_SUBJECT = 12
MAX_ROWS_PER_MEASURED_SUBJECT = 20
MAX_ROWS_PER_POSSIBLE_SUBJECT = 60
MAX_SUBJECT_FRACTION = 1 / 3  # Of all rows.
MIN_NEIGHBOR_FRACTION = 0.5  # Ten times the chance rate.
MIN_WEAK_NEIGHBOR_FRACTION = 0.2
MIN_SHARED_VARIANCE_FRACTION = 0.05  # A smaller effect changes R² by less than this.
RESIDUAL_SIGNIFICANCE_LEVEL = 1e-4  # About 0.001 for all tested columns together.

_MAX_BALANCED_SIZE_VARIATION = 0.3  # A study observes its subjects about equally often. Categories are skewed.
_MIN_PLACEHOLDER_COUNT_RATIO = 8  # Relative to the next most frequent value.
_MIN_SERIAL_NUMBER_DENSITY = 0.9
_MIN_RANDOM_ID = 10_000
_KOLMOGOROV_CRITICAL_VALUE = 1.63  # At the 1% level.


@dataclass(frozen=True)
class RepeatedColumn:
    """A column of strings or integers in which values repeat, and the rules that interpret its evidence."""

    column: pl.Series
    value_counts: Array

    @classmethod
    def from_column(cls, column: pl.Series) -> Self:
        """Count the values. One that is far more frequent than any other, such as "unknown", counts as missing."""
        counts = column.drop_nulls().rename("value").value_counts(sort=True)
        value_counts = counts["count"].to_numpy().astype(np.int64)
        if value_counts[0] > _MIN_PLACEHOLDER_COUNT_RATIO * value_counts[1] > _MIN_PLACEHOLDER_COUNT_RATIO:
            return cls(column.set(column.eq_missing(counts["value"][0]), None), value_counts[1:])
        return cls(column, value_counts)

    @property
    def name(self) -> str:
        """The column's name."""
        return self.column.name

    @property
    def value_count(self) -> int:
        """The number of distinct values."""
        return len(self.value_counts)

    @cached_property
    def groups(self) -> RowGroups:
        """The rows grouped by value."""
        return RowGroups.from_nullable_column(self.column)

    @cached_property
    def typical_group_size(self) -> float:
        """The upper quartile, over all rows, of the number of rows with the same value."""
        sizes = np.sort(self.value_counts)
        return float(sizes[sizes.cumsum().searchsorted(0.75 * sizes.sum())])

    @cached_property
    def has_arbitrary_values(self) -> bool:
        """Whether the values are labels, serial numbers or random IDs, as opposed to a quantity."""
        if self.column.dtype == pl.String or is_id_column_name(self.name):
            return True
        values = self.column.drop_nulls().unique().sort().cast(pl.Float64).to_numpy()
        if np.mean(np.diff(values) == np.diff(values).min()) >= _MIN_SERIAL_NUMBER_DENSITY:
            return True
        uniform_deviation = np.abs((values - values[0]) / np.ptp(values) - np.linspace(0, 1, len(values))).max()
        return bool(values[0] >= _MIN_RANDOM_ID and uniform_deviation < _KOLMOGOROV_CRITICAL_VALUE / len(values) ** 0.5)

    @property
    def may_be_subject(self) -> bool:
        """Whether any evidence could make this a subject or an ambiguous column."""
        if self.value_counts.max() > MAX_SUBJECT_FRACTION * len(self.column) or self.value_counts.max() == 1:
            return False
        if is_id_column_name(self.name) or self.typical_group_size <= MAX_ROWS_PER_MEASURED_SUBJECT:
            return True
        # Skewed counts of a few values are those of a category or a rating.
        has_enough_values = self.value_count >= MIN_SUBJECT_COUNT or self._has_balanced_groups
        return has_enough_values and self.has_arbitrary_values

    @property
    def _has_balanced_groups(self) -> bool:
        return bool(self.value_counts.std() < _MAX_BALANCED_SIZE_VARIATION * self.value_counts.mean())

    def is_subject(self, evidence: DependenceEvidence) -> bool:
        """Return whether each value is evidently one subject, so that new rows will have new values."""
        if self.value_count < MIN_SUBJECT_COUNT:
            return False
        has_id_name = is_id_column_name(self.name)
        if _has_repeated_measurements(evidence):
            has_small_groups = self.typical_group_size <= MAX_ROWS_PER_MEASURED_SUBJECT
            return has_small_groups or (has_id_name and _has_shared_residuals(evidence))
        return self.typical_group_size <= MAX_ROWS_PER_SUBJECT and has_similar_rows(evidence) and has_id_name

    def is_ambiguous(self, evidence: DependenceEvidence) -> bool:
        """Return whether the score depends on whether values recur, and the data do not show that they do."""
        if not (_has_shared_residuals(evidence) and self.has_arbitrary_values):
            return False
        if is_id_column_name(self.name) or _has_repeated_measurements(evidence):
            return True
        may_be_subject = self.typical_group_size <= MAX_ROWS_PER_POSSIBLE_SUBJECT or has_similar_rows(
            evidence, MIN_WEAK_NEIGHBOR_FRACTION
        )
        return self.value_count >= MIN_SUBJECT_COUNT and may_be_subject

    def is_probable_subject(self, evidence: DependenceEvidence) -> bool:
        """Return whether an ambiguous column is more like a subject than like a category."""
        has_small_similar_groups = self.typical_group_size <= MAX_ROWS_PER_SUBJECT and has_similar_rows(evidence)
        is_panel = self._has_balanced_groups and evidence.measurement_neighbor_fraction >= MIN_WEAK_NEIGHBOR_FRACTION
        is_subject_like = _has_repeated_measurements(evidence) or has_small_similar_groups or is_panel
        return self.value_count >= MIN_SUBJECT_COUNT and is_subject_like


def has_similar_rows(evidence: DependenceEvidence, min_fraction: float = MIN_NEIGHBOR_FRACTION) -> bool:
    """Return whether the other columns reveal which rows share a value."""
    return max(evidence.neighbor_fraction, evidence.measurement_neighbor_fraction) >= min_fraction


def _has_repeated_measurements(evidence: DependenceEvidence) -> bool:
    return evidence.measurement_neighbor_fraction >= MIN_NEIGHBOR_FRACTION


def _has_shared_residuals(evidence: DependenceEvidence) -> bool:
    is_significant = evidence.residual_p_value < RESIDUAL_SIGNIFICANCE_LEVEL
    return is_significant and evidence.shared_variance_fraction >= MIN_SHARED_VARIANCE_FRACTION


def find_repeated_columns(table: Table, column_names: Sequence[str]) -> list[RepeatedColumn]:
    """Return the columns to test for dependence: ID-like names first, then strings, then by descending cardinality."""
    if table.matrix is not None:
        head = table.matrix[:PRECHECK_ROW_COUNT]
        integer_mask = ((head == head.round()) | np.isnan(head)).all(axis=0)
        is_integer_by_name = dict(zip(table.columns, integer_mask, strict=True))
        column_names = [name for name in column_names if is_integer_by_name[name]]
    ranked_columns = []
    for column in filter(has_labels_or_integers, map(table.get_column, column_names)):
        values = column.drop_nulls()
        value_count = values.n_unique()
        has_id_name = is_id_column_name(column.name)
        if MIN_TESTED_VALUE_COUNT <= value_count <= len(values) - MIN_PAIR_COUNT and not _has_decimal_labels(values):
            ranked_columns.append((not has_id_name, column.dtype != pl.String, -value_count, column.name))
    columns = (table.get_column(name) for *_, name in sorted(ranked_columns)[:MAX_RANKED_COLUMNS])
    repeated_columns = map(RepeatedColumn.from_column, columns)
    return list(islice((column for column in repeated_columns if column.may_be_subject), MAX_TESTED_COLUMNS))


def _has_decimal_labels(values: pl.Series) -> bool:
    """Return whether `values` are strings that spell a measured quantity, such as the levels of a design factor."""
    if values.dtype != pl.String or values.head(PRECHECK_ROW_COUNT).cast(pl.Float64, strict=False).has_nulls():
        return False
    numbers = values.unique().cast(pl.Float64, strict=False)
    return not numbers.has_nulls() and not (numbers == numbers.round()).all()
