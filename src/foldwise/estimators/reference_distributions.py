"""The weighted distribution of each feature in the training rows, against which drift is measured."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from foldwise.utils.arrays import Array, BoolArray, Float64Array, Int32Array

DECILE_LEVELS = np.arange(1, 10) / 10
MIN_POINT_MASS = 0.05  # A decile that this fraction of the values equal gets a bin of its own.
EDGE_TOLERANCE = 2.0**-23  # Relative. A value stays in its bin if it is rounded to float32.


@dataclass(frozen=True, eq=False)
class ReferenceDistributions:
    """Distributions in the order of the schema's profiled features: numeric and date, then categorical."""

    bin_edges: Float64Array  # [numeric feature, edge], from `compute_bin_edges`.
    cumulative_fractions: Float64Array  # [numeric feature, edge]: of the non-missing values, at or below each edge.
    category_fractions: Float64Array  # Each category's fraction of its feature's non-missing values, concatenated.
    missing_fractions: Float64Array  # [feature]
    effective_size: float  # Kish's effective sample size.
    reflects_weights: bool = True  # False if the run's sample weights, if any, were not applied.

    @classmethod
    def from_values(
        cls,
        numeric_values: Float64Array,
        category_codes: Int32Array,
        category_counts: tuple[int, ...],
        missing_mask: BoolArray,
        sample_weight: Float64Array,
    ) -> Self:
        """Compute the distributions from arrays of shape [feature, row]."""
        sample_weight = sample_weight / sample_weight.sum()
        bin_edges, cumulative_fractions = compute_bin_edges(numeric_values, sample_weight)
        return cls(
            bin_edges=bin_edges,
            cumulative_fractions=cumulative_fractions,
            category_fractions=compute_category_fractions(category_codes, category_counts, sample_weight),
            missing_fractions=np.minimum(_sum_weights(missing_mask, sample_weight), 1),
            effective_size=float(1 / np.square(sample_weight).sum()),
        )

    def has_shapes(self, numeric_count: int, category_count: int, feature_count: int) -> bool:
        """Return whether the arrays have the shapes that these counts require."""
        return (
            self.bin_edges.shape == self.cumulative_fractions.shape
            and len(self.bin_edges) == numeric_count
            and self.category_fractions.shape == (category_count,)
            and self.missing_fractions.shape == (feature_count,)
            and self.effective_size > 0
        )


def compute_bin_edges(feature_values: Float64Array, sample_weight: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return the [feature, edge] edges of weighted decile bins, and the fraction of values at or below each.

    A point mass, such as the 0 of an indicator, has an edge on both sides. Pass a row of each to `get_numeric_bins`.
    """
    deciles, present_weights = _compute_weighted_deciles(feature_values, sample_weight)
    tolerances = np.maximum(EDGE_TOLERANCE * np.abs(deciles), np.finfo(np.float64).tiny)
    edges = np.hstack([deciles - tolerances, deciles + np.where(deciles == 0, 0, tolerances)])
    weights_up_to_edge = [_sum_weights(feature_values <= edge[:, None], sample_weight) for edge in edges.T]
    cumulative_fractions = np.stack(weights_up_to_edge, 1) / np.where(present_weights > 0, present_weights, 1)
    fractions_below, fractions_up_to = np.hsplit(cumulative_fractions, 2)
    edges[:, : len(DECILE_LEVELS)][fractions_up_to - fractions_below < MIN_POINT_MASS] = np.nan
    return edges, np.minimum(cumulative_fractions, 1)


def get_numeric_bins(edges: Float64Array, cumulative_fractions: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return one feature's distinct finite edges in ascending order, and the fraction of its values in each bin.

    A bin includes its upper edge, and the last bin has the values above every edge.
    """
    is_finite = np.isfinite(edges)
    unique_edges, first_indices = np.unique(edges[is_finite], return_index=True)
    bin_fractions = np.diff(cumulative_fractions[is_finite][first_indices], prepend=0, append=1)
    return unique_edges, bin_fractions.round(12).clip(0)  # An empty bin must not keep a rounding error.


def compute_category_fractions(
    category_codes: Int32Array, category_counts: tuple[int, ...], sample_weight: Float64Array | None = None
) -> Float64Array:
    """Return each category's fraction of its feature's non-missing values, concatenated."""
    fractions = [np.empty(0)]
    for codes, category_count in zip(category_codes, category_counts, strict=True):
        frequencies = np.bincount(codes, sample_weight, minlength=category_count)[:category_count]
        fractions.append(frequencies / (frequencies.sum() or 1))
    return np.concatenate(fractions)


def _compute_weighted_deciles(feature_values: Float64Array, sample_weight: Float64Array) -> tuple[Array, Array]:
    """Return the [feature, level] deciles, ignoring NaN, and the [feature, 1] weight of the other values."""
    if np.ptp(sample_weight):
        order = np.argsort(feature_values)
        sorted_values = np.take_along_axis(feature_values, order, 1)
        sorted_weights = sample_weight[order]
    else:  # Sorting without indices is several times faster.
        sorted_values = np.sort(feature_values)
        sorted_weights = sample_weight
    cumulative_weights = np.where(np.isnan(sorted_values), 0, sorted_weights).cumsum(1)
    present_weights = cumulative_weights[:, -1:]
    ranks = np.stack([(cumulative_weights < level * present_weights).sum(1) for level in DECILE_LEVELS], 1)
    return np.take_along_axis(sorted_values, ranks, 1), present_weights


def _sum_weights(mask: BoolArray, sample_weight: Float64Array) -> Float64Array:
    """Return the weight of the True entries in each row of `mask`. BLAS is avoided, as its rounding varies."""
    if np.ptp(sample_weight):
        return np.asarray(np.einsum("fr,r->f", mask, sample_weight))
    return np.asarray(np.count_nonzero(mask, axis=1) * sample_weight[0])
