"""The `stratum_` columns of a fold file, from which an extension learns its strata and each fold's counts.

A class is stored as its label, and a quantile bin as an interval such as "(2.5, 7]".
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from foldwise.io import Column
from foldwise.io.parsing.categories import CategoryMatcher, cast_to_strings, replace_strings
from foldwise.splitting.files.fold_file import STRATUM_COLUMN_PREFIX
from foldwise.splitting.strata import StratificationColumn, factorize_column

_INTERVAL_PATTERN = r"^\((?<lower>[^,]+), (?<upper>[^,]+)\]$"
_UNBOUNDED_LIMITS = ["-inf", "inf"]


def format_strata(column: StratificationColumn) -> pl.Series:
    """Return the fold file's column for `column`."""
    if column.labels is not None:
        return cast_to_strings(column.values).alias(STRATUM_COLUMN_PREFIX + column.name)
    values = _to_comparable(column.values)
    bins = pl.DataFrame({"code": column.codes, "value": values}).drop_nulls()
    upper_limits = bins.group_by("code").agg(pl.col("value").max())["value"].sort()
    return _format_bins(values, upper_limits.head(-1)).alias(STRATUM_COLUMN_PREFIX + column.name)


def match_strata(values: pl.Series, stored_labels: pl.Series) -> pl.Series:
    """Return the stratum of each of `values`: one of the bins of `stored_labels`, or a class in its stored spelling."""
    known_labels = stored_labels.drop_nulls().unique()
    if (limits := _parse_bin_limits(known_labels, values)) is not None:
        return _format_bins(_to_comparable(values), limits).alias(stored_labels.name)
    labels = cast_to_strings(values)
    matcher = CategoryMatcher(known_labels, Column(values.name, "category"))
    spellings = {label: matcher.match_value(label) or label for label in labels.drop_nulls().unique()}
    return replace_strings(labels, spellings).alias(stored_labels.name)


@dataclass(frozen=True)
class ExtendedStrata:
    """A stratification column of an extension. `labels` has the table's rows, and `absent_labels` the file's others."""

    labels: pl.Series
    absent_labels: pl.Series
    values: pl.Series | None  # None if the table lacks the column.

    @property
    def name(self) -> str:
        """The name of the data column."""
        return self.labels.name.removeprefix(STRATUM_COLUMN_PREFIX)

    def to_stratification_column(self) -> StratificationColumn:
        """Encode the table's rows."""
        is_binned = self.labels.count() > 0 and self.labels.str.contains(_INTERVAL_PATTERN).all()
        if is_binned and self.values is not None and self.values.dtype != pl.String:
            return StratificationColumn(self.values, factorize_column(self.labels)[0], None)
        used_mask = np.ones(len(self.labels), dtype=bool)
        return StratificationColumn.from_series(self.labels.alias(self.name), True, used_mask, max_bin_count=0)


def _to_comparable(values: pl.Series) -> pl.Series:
    """Cast to a dtype that is the same for every file of a numeric or a date column."""
    return values.cast(pl.Datetime("us")) if values.dtype.is_temporal() else values.cast(pl.Float64).fill_nan(None)


def _format_bins(values: pl.Series, limits: pl.Series) -> pl.Series:
    """Return the interval of each value, given the sorted limits between the bins."""
    lower_unbounded, upper_unbounded = _UNBOUNDED_LIMITS
    texts = cast_to_strings(limits).str.replace(r"(?: 00:00:00)?\.000000$", "").to_list()
    limit_pairs = zip([lower_unbounded, *texts], [*texts, upper_unbounded], strict=True)
    intervals = pl.Series([f"({lower}, {upper}]" for lower, upper in limit_pairs])
    bin_indices = np.searchsorted(limits.to_physical().to_numpy(), values.to_physical().fill_null(0).to_numpy())
    return intervals.gather(bin_indices).set(values.is_null(), None)


def _parse_bin_limits(labels: pl.Series, values: pl.Series) -> pl.Series | None:
    """Return the sorted limits between the intervals in `labels`, or None unless they are bins of `values`."""
    is_ordered = values.dtype.is_numeric() or values.dtype.is_temporal()
    if not is_ordered or labels.is_empty() or not labels.str.contains(_INTERVAL_PATTERN).all():
        return None
    texts = pl.concat(labels.str.extract_groups(_INTERVAL_PATTERN).struct.unnest().get_columns())
    texts = texts.filter(~texts.is_in(_UNBOUNDED_LIMITS)).unique()
    limits = pl.Series(texts.to_list(), dtype=pl.String).cast(pl.Float64, strict=False)
    if values.dtype.is_temporal() and limits.count() == 0:
        limits = pl.Series(np.array(texts.to_list(), dtype="M8[us]"))
    is_same_kind = limits.dtype.is_temporal() == values.dtype.is_temporal()
    return limits.sort() if is_same_kind and not limits.has_nulls() else None
