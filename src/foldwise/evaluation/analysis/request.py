"""The analysis options, resolved against the table and validated before anything is trained."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from foldwise.config import AnalysisConfig, to_tuple
from foldwise.dataset.cost_benefit import CostBenefit
from foldwise.dataset.target import Target
from foldwise.estimators.threshold import check_threshold
from foldwise.io import Table
from foldwise.io.parsing.categories import cast_to_strings
from foldwise.utils.arrays import Float64Array, Int32Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.formatting import get_natural_sort_key
from foldwise.utils.messages import Param

MAX_SEGMENT_COUNT = 200
MAX_MONTH_COUNT = 60  # Dates in more months than this are segmented by year.
MAX_DISCRETE_VALUE_COUNT = 12  # Numbers or dates with more distinct values are binned, unless they are integer codes.
# Integers count as codes, such as site numbers, if they have few distinct values and each value has many rows.
MAX_INTEGER_CODE_COUNT = 60
MIN_ROWS_PER_INTEGER_CODE = 20
QUANTILE_BIN_COUNT = 5
MISSING_LABEL = "(blank)"


class Segmentation(NamedTuple):
    """A partition of a table's rows by the values of one column."""

    codes: Int32Array  # Each row's index into `labels`.
    labels: list[str]


@dataclass(frozen=True)
class AnalysisRequest:
    """The analyses to run on a model's predictions. Each array has one value per table row."""

    cost_benefit: CostBenefit = field(default_factory=CostBenefit)
    threshold: float | None = None
    segments_by_column: dict[str, Segmentation] = field(default_factory=dict)
    reference_column: str | None = None
    reference_scores: Float64Array | None = None
    should_tune_threshold: bool = False  # Whether a primary metric such as F1 may select the threshold.
    # The revenues and costs [2, row] by which rows are decided. `threshold` then decides only those that are NaN.
    decision_amounts: Float64Array | None = None

    @classmethod
    def from_config(cls, config: AnalysisConfig, table: Table, target: Target, has_probabilities: bool) -> Self:
        """Read the columns that `config` names, and raise InputError if an option does not apply to `target`."""
        cost_benefit = CostBenefit.from_table(config.revenue, config.cost, table, target)
        threshold = config.threshold
        if threshold is not None:
            threshold = check_threshold(threshold, target.classes, target.pos_label, has_probabilities)
        segments_by_column = {}
        for requested_name in to_tuple(config.by):
            column_name = _resolve_column_name(table, requested_name, Param("by"), target)
            segments_by_column[column_name] = _encode_segments(table, column_name)
        if config.against is None:
            return cls(cost_benefit, threshold, segments_by_column)

        if target.classes and target.pos_label is None:
            raise InputError(
                t"{Param('against')} requires a positive class, and the target has {len(target.classes)} classes. "
                t"Specify the class that its scores refer to with {Param('positive')}."
            )
        reference_column = _resolve_column_name(table, config.against, Param("against"), target)
        reference_scores = read_score_column(table, reference_column)
        return cls(cost_benefit, threshold, segments_by_column, reference_column, reference_scores)


def get_requested_columns(config: AnalysisConfig) -> Sequence[Any]:
    """Return the values of `by` and `against`, which have not yet been validated as column names."""
    requested_columns = list(to_tuple(config.by))
    if config.against is not None:
        requested_columns.append(config.against)
    return requested_columns


def read_score_column(table: Table, column_name: str) -> Float64Array:
    """Read and validate a column of another model's scores. A missing value becomes NaN."""
    column = table.get_column(column_name)
    subject = f'The score "{column_name}" of {table.source_name}'
    if not column.count():
        raise InputError(f"{subject} is missing in every row. Choose another column.")
    if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        raise InputError(
            f"{subject} does not hold numbers. Choose a column of probabilities, points or predicted values."
        )
    scores = column.cast(pl.Float64).to_numpy()
    infinite_mask = np.isinf(scores)
    if infinite_mask.any():
        raise InputError(f"{subject} is infinite in row {infinite_mask.argmax() + 1}. Correct the value, or remove it.")
    return scores


def _resolve_column_name(table: Table, requested_name: object, parameter: Param, target: Target) -> str:
    if not isinstance(requested_name, str):
        raise InputError(
            t"{parameter} must be the name of a column, got a value of type {type(requested_name).__name__}. "
            t"Add the values to the table as a column, and pass its name."
        )
    column_name = table.resolve_column_name(requested_name)
    if column_name == target.values.name:
        raise InputError(t'"{column_name}" is the target, so it cannot be used for {parameter}. Choose another column.')
    return column_name


def _encode_segments(table: Table, column_name: str) -> Segmentation:
    """Assign each row to a segment. The last segment is that of missing values."""
    column = table.get_local_column(column_name)
    if column.dtype in (pl.Date, pl.Datetime) and column.n_unique() > MAX_DISCRETE_VALUE_COUNT:
        month_count = column.dt.truncate("1mo").n_unique()
        column = column.dt.strftime("%Y" if month_count > MAX_MONTH_COUNT else "%Y-%m")
    elif column.dtype.is_numeric() and not _is_discrete(column):
        column = _bin_by_quantile(column)
    categories = column.drop_nulls().unique().sort()
    category_count = len(categories)
    if category_count > MAX_SEGMENT_COUNT:
        raise InputError(
            t"{Param('by')} must name a column with at most {MAX_SEGMENT_COUNT} levels, "
            t'got "{column_name}" with {category_count:,} levels. Choose a column with fewer levels.'
        )
    if categories.dtype in (pl.String, pl.Categorical):
        sort_keys = [get_natural_sort_key(category) for category in categories]
        categories = categories.gather(sorted(range(category_count), key=sort_keys.__getitem__))
    codes = column.replace_strict(categories, range(category_count), default=category_count, return_dtype=pl.Int32)
    return Segmentation(codes.to_numpy(), [*cast_to_strings(categories), MISSING_LABEL])


def _is_discrete(column: pl.Series) -> bool:
    unique_count = column.drop_nulls().n_unique()
    if unique_count <= MAX_DISCRETE_VALUE_COUNT:
        return True
    max_code_count = min(MAX_INTEGER_CODE_COUNT, len(column) / MIN_ROWS_PER_INTEGER_CODE)
    return unique_count <= max_code_count and (column == column.round()).all()


def _bin_by_quantile(column: pl.Series) -> pl.Series:
    """Replace each value by an ordered label that gives the minimum and the maximum of its quantile bin."""
    numeric_values = column.cast(pl.Float64).to_numpy()
    quantile_levels = np.arange(1, QUANTILE_BIN_COUNT) / QUANTILE_BIN_COUNT
    bin_edges = np.nanquantile(numeric_values, quantile_levels, method="lower")
    bin_indices = pl.Series(np.searchsorted(bin_edges, numeric_values)).set(column.is_null(), None)
    bin_ranges = (
        pl.DataFrame({"bin": bin_indices, "value": numeric_values})
        .drop_nulls()
        .group_by("bin")
        .agg(low=pl.min("value"), high=pl.max("value"))
        .sort("bin")
    )
    label_by_bin = {bin_index: f"{low:,.10g} to {high:,.10g}" for bin_index, low, high in bin_ranges.rows()}
    unique_labels = list(dict.fromkeys(label_by_bin.values()))
    return bin_indices.replace_strict(label_by_bin, return_dtype=pl.Enum(unique_labels))
