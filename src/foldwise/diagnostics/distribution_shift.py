"""The binned distributions of one variable in training and in new rows, and a description of their difference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from foldwise.estimators.reference_distributions import EDGE_TOLERANCE
from foldwise.stats.psi import get_min_bin_fraction, merge_sparse_bins
from foldwise.utils.arrays import Array, Float64Array
from foldwise.utils.formatting import pluralize

MIN_BIN_FRACTION = 0.02  # Bins that are smaller in both samples are merged.
MISSING_LABEL = "(missing)"
UNSEEN_LABEL = "(not seen in training)"
ANY_VALUE_LABEL = "(any value)"
MIN_LABEL_DIGITS = 4
MAX_LABEL_DIGITS = 7  # Any more would show `EDGE_TOLERANCE`.
MIN_POSITIONAL_MAGNITUDE = 1e-4  # Smaller numbers are written with an exponent.
MAX_POSITIONAL_MAGNITUDE = 1e15


@dataclass(frozen=True)
class DistributionShift:
    """Two distributions over the same bins. The last bin holds the missing values."""

    labels: list[str]
    fractions: Float64Array  # [before or after, bin]
    change: str  # The range or the category that changed most, with its fraction before and after.

    @classmethod
    def from_numeric_bins(
        cls, edges: Float64Array, fractions: Float64Array, row_count: float, is_date: bool = False
    ) -> Self:
        """Merge the sparse bins of `fractions[before or after, bin]`. `row_count` is that of the smaller sample."""
        value_fractions = fractions[:, :-1]
        merged_indices = merge_sparse_bins(value_fractions, get_min_bin_fraction(row_count, MIN_BIN_FRACTION))
        merged_fractions = _sum_by_bin(value_fractions, merged_indices)
        format_range = _make_range_formatter(edges, value_fractions.any(0), is_date)
        boundaries = np.searchsorted(merged_indices, np.arange(merged_fractions.shape[1] + 1)).tolist()
        labels = [*map(format_range, boundaries[:-1], boundaries[1:], strict=True), MISSING_LABEL]

        # The range that gained most is a tail if the values shifted or spread, and the middle if they concentrated.
        cumulative_fractions = np.pad(merged_fractions.cumsum(1), [(0, 0), (1, 0)])
        starts, stops = np.triu_indices(len(boundaries), 1)
        range_index = _find_largest_gain(cumulative_fractions[:, stops] - cumulative_fractions[:, starts])
        start = starts[range_index]
        stop = stops[range_index]
        change = _describe_largest_change(
            [format_range(boundaries[start], boundaries[stop]), MISSING_LABEL],
            np.column_stack([merged_fractions[:, start:stop].sum(1), fractions[:, -1]]),
        )
        return cls(labels, np.column_stack([merged_fractions, fractions[:, -1]]), change)

    @classmethod
    def from_categories(cls, categories: Sequence[str], fractions: Float64Array, row_count: float) -> Self:
        """Merge the categories that are rare in both samples. `fractions` ends with the unseen and the missing ones."""
        category_fractions = fractions[:, :-2]
        min_fraction = get_min_bin_fraction(row_count, MIN_BIN_FRACTION)
        is_common = category_fractions.max(0) >= min_fraction
        common_indices = np.flatnonzero(is_common)
        common_indices = common_indices[np.argsort(-category_fractions[0, common_indices], kind="stable")]
        # Rare categories are merged in label order. Ordering them by frequency would turn sampling noise into drift.
        rare_indices = np.flatnonzero(~is_common)
        merged_indices = merge_sparse_bins(category_fractions[:, rare_indices], min_fraction)
        labels = [categories[index] for index in common_indices.tolist()]
        _, first_indices, sizes = np.unique(merged_indices, return_index=True, return_counts=True)
        for category_index, size in zip(rare_indices[first_indices].tolist(), sizes.tolist(), strict=True):
            suffix = f" and {pluralize(size - 1, 'other')}" if size > 1 else ""
            labels.append(categories[category_index] + suffix)
        labels += [UNSEEN_LABEL, MISSING_LABEL]
        rare_fractions = _sum_by_bin(category_fractions[:, rare_indices], merged_indices)
        merged_fractions = np.hstack([category_fractions[:, common_indices], rare_fractions, fractions[:, -2:]])
        return cls(labels, merged_fractions, _describe_largest_change(labels, merged_fractions))


def format_change(label: str, before: float, after: float) -> str:
    """Return a phrase such as "> 0.52: 30% to 71%"."""
    return f"{label}: {_format_percent(before)} to {_format_percent(after)}"


def _sum_by_bin(fractions: Float64Array, merged_indices: Array) -> Float64Array:
    return np.array([np.bincount(merged_indices, sample_fractions) for sample_fractions in fractions], np.float64)


def _find_largest_gain(fractions: Float64Array) -> int:
    """Return the bin with the largest gain on the arcsine scale, on which rare and common bins are comparable."""
    before, after = np.arcsin(np.sqrt(fractions.clip(0, 1)))
    return int(np.argmax(after - before))


def _describe_largest_change(labels: Sequence[str], fractions: Float64Array) -> str:
    index = _find_largest_gain(fractions)
    return format_change(labels[index], *fractions[:, index].tolist())


def _format_percent(fraction: float) -> str:
    return f"{fraction:.1%}" if 0 < fraction < 0.1 else f"{fraction:.0%}"


def _make_range_formatter(edges: Float64Array, is_occupied: Array, is_date: bool) -> Callable[[int, int], str]:
    """Return a function that labels the bins from `start` up to `stop`, without the empty ones at either end."""
    # An edge is exclusive if it is the lower of the two that enclose a point mass.
    is_exclusive = np.append(np.isclose(edges[:-1], edges[1:], rtol=3 * EDGE_TOLERANCE, atol=1e-300), False)
    edge_values = np.where(is_exclusive[: len(edges)], np.roll(edges, -1), edges)
    edge_labels = _format_days(edge_values) if is_date else _format_numbers(edge_values)

    def format_range(start: int, stop: int) -> str:
        occupied_indices = start + np.flatnonzero(is_occupied[start:stop])
        if not len(occupied_indices):
            return ANY_VALUE_LABEL
        lower = int(occupied_indices[0]) - 1
        upper = int(occupied_indices[-1])
        if lower < 0 and upper == len(edges):
            return ANY_VALUE_LABEL
        if lower < 0:
            return f"{'<' if is_exclusive[upper] else '<='} {edge_labels[upper]}"
        if upper == len(edges):
            return f"{'>=' if is_exclusive[lower] else '>'} {edge_labels[lower]}"
        if is_exclusive[lower] and upper == lower + 1:
            return edge_labels[upper]
        opening = "[" if is_exclusive[lower] else "("
        closing = ")" if is_exclusive[upper] else "]"
        return f"{opening}{edge_labels[lower]}, {edge_labels[upper]}{closing}"

    return format_range


def _format_days(epoch_days: Float64Array) -> list[str]:
    return [str(day) for day in np.floor(epoch_days + EDGE_TOLERANCE).astype(np.int64).astype("datetime64[D]")]


def _format_numbers(numbers: Float64Array) -> list[str]:
    """Format `numbers` with the fewest significant digits that keep distinct ones distinct."""
    distinct_count = len(set(numbers.tolist()))
    for digit_count in range(MIN_LABEL_DIGITS, MAX_LABEL_DIGITS + 1):
        labels = [_format_number(number, digit_count) for number in numbers.tolist()]
        if len(set(labels)) == distinct_count:
            break
    return labels


def _format_number(number: float, digit_count: int) -> str:
    if not MIN_POSITIONAL_MAGNITUDE <= abs(number) < MAX_POSITIONAL_MAGNITUDE:
        return f"{number:.{digit_count}g}"
    integer_digit_count = min(len(str(int(abs(number)))), MAX_LABEL_DIGITS)
    return np.format_float_positional(number, max(digit_count, integer_digit_count), fractional=False, trim="-")
