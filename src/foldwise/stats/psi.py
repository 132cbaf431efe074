"""The population stability index (PSI) of new values against a reference distribution, with a significance test."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from foldwise.utils.arrays import Array, Float64Array

MIN_ROWS_PER_BIN = 10  # The minimum expected count. Sparser bins only add noise, so they are merged.
FRACTION_TOLERANCE = 1e-9  # for rounding errors in accumulated fractions


@dataclass(frozen=True)
class PsiResult:
    """The PSI of two samples, and its distribution if they come from the same population."""

    psi: float
    expected_psi: float  # the mean under the null hypothesis, for samples of these sizes
    p_value: float  # of the G-test of homogeneity

    @classmethod
    def from_bin_counts(
        cls,
        reference_fractions: Float64Array,
        new_counts: Array,
        reference_row_count: float,
        units_per_row: float = 1,
    ) -> Self:
        """Compare binned samples. `units_per_row` is below 1 if rows are grouped, and so not independent."""
        counts = np.array([reference_fractions * reference_row_count, new_counts], np.float64)  # [sample, bin]
        counts = counts[:, counts.sum(0) > 0]
        degrees_of_freedom = counts.shape[1] - 1
        if degrees_of_freedom < 1:
            return cls(psi=0.0, expected_psi=0.0, p_value=1.0)
        sample_sizes = counts.sum(1, keepdims=True)
        fractions = counts / sample_sizes
        # An empty bin has no logarithm. It gets half a row, or its fraction in the other sample if that is smaller.
        reference, new = np.where(counts > 0, fractions, np.minimum(0.5 / sample_sizes, fractions[::-1]))
        expected_counts = sample_sizes * counts.sum(0) / sample_sizes.sum()
        g_statistic = 2 * scipy.special.rel_entr(counts, expected_counts).sum()
        return cls(
            psi=float((new - reference) @ np.log(new / reference)),
            expected_psi=float(degrees_of_freedom * (1 / sample_sizes).sum() / units_per_row),
            p_value=float(scipy.special.chdtrc(degrees_of_freedom, max(g_statistic, 0) * units_per_row)),
        )


def get_min_bin_fraction(row_count: float, min_fraction: float = 0.0) -> float:
    """Return the fraction at which a bin has `min_fraction` of the total, and `MIN_ROWS_PER_BIN` of `row_count`."""
    return max(min_fraction, min(0.5, MIN_ROWS_PER_BIN / max(row_count, 1))) - FRACTION_TOLERANCE


def merge_sparse_bins(bin_fractions: Float64Array, min_fraction: float) -> Array:
    """Merge adjacent bins of `bin_fractions[sample, bin]`, and return the index of the merged bin for each.

    A merged bin is closed once it has `min_fraction` of either sample, so one that is common in only one is kept.
    """
    merged_indices = np.empty(bin_fractions.shape[1], np.intp)
    merged_index = 0
    first_total = second_total = 0.0
    for index, (first_fraction, second_fraction) in enumerate(bin_fractions.T.tolist()):
        merged_indices[index] = merged_index
        first_total += first_fraction
        second_total += second_fraction
        if max(first_total, second_total) >= min_fraction:
            merged_index += 1
            first_total = second_total = 0.0
    if max(first_total, second_total) >= min_fraction / 2:
        return merged_indices
    return np.minimum(merged_indices, max(0, merged_index - 1))  # A small remainder joins the previous bin.


def count_values_per_bin(column_values: Float64Array, edges: Float64Array, sample_weight: Float64Array | None) -> Array:
    """Return the weight in each bin, followed by that of the missing values.

    A bin includes its upper edge, and the last bin has the values above every edge.
    """
    if sample_weight is not None:
        bin_indices = np.where(np.isnan(column_values), len(edges) + 1, np.searchsorted(edges, column_values))
        return np.bincount(bin_indices, sample_weight, minlength=len(edges) + 2)
    # For a few edges, comparisons are several times faster than a binary search.
    cumulative_counts = [np.count_nonzero(column_values <= edge) for edge in edges]
    non_missing_count = np.count_nonzero(~np.isnan(column_values))
    return np.diff(np.array([*cumulative_counts, non_missing_count, len(column_values)]), prepend=0)
