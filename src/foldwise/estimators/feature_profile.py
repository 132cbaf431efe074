"""Summary statistics of each feature in the training rows. They contain no individual row."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from foldwise.estimators.reference_distributions import ReferenceDistributions, compute_category_fractions
from foldwise.preprocessing.features import Features, Schema
from foldwise.utils.arrays import Array, BoolArray, Float64Array, Int32Array

QUANTILE_LEVELS = np.linspace(0, 1, 41)
MAGNITUDE_QUANTILE_LEVELS = np.array([0, 0.025, 0.25, 0.5, 0.75, 0.975, 1])
MAX_SAMPLE_CELLS = 1 << 20
MIN_SAMPLE_ROWS = 1000


@dataclass(frozen=True, eq=False)
class FeatureProfile:
    """Per-feature statistics in the order of the schema's profiled features: numeric and date, then categorical.

    A date is represented by its days since 1970.
    """

    quantiles: Float64Array  # [numeric feature, QUANTILE_LEVELS] of the non-missing values.
    cumulative_fractions: Float64Array  # [numeric feature, QUANTILE_LEVELS]: of those, at or below each quantile.
    magnitude_quantiles: Float64Array  # [numeric feature, MAGNITUDE_QUANTILE_LEVELS] of the non-zero absolute values.
    category_fractions: Float64Array  # Each category's fraction of its feature's non-missing values, concatenated.
    missing_fractions: Float64Array  # [feature]: the fraction of missing values.
    max_missing_runs: Float64Array  # [feature]: the longest run of consecutive missing values.
    novel_fractions: Float64Array  # [feature]: of the second half of the rows, outside the first half's values.
    reference: ReferenceDistributions | None = None  # The only statistics that use the sample weights.

    @classmethod
    def from_features(
        cls,
        schema: Schema,
        features: Features,
        row_indices: Int32Array,
        sample_weight: Float64Array | None = None,
        time_column: str | None = None,
    ) -> Self:
        """Compute the statistics of these rows, or of an evenly spaced sample that preserves their order.

        `sample_weight` has an entry for every row of `features`. New values of `time_column` are always expected.
        """
        row_count = len(row_indices)
        sample_size = get_profile_size(schema, row_count)
        sample_indices = row_indices[np.linspace(0, row_count - 1, sample_size).astype(np.intp)]
        numeric_values = schema.get_numeric_values(features, sample_indices)
        category_codes = features.category_codes[sample_indices].T
        missing_codes = np.array(features.category_counts)[:, None]
        missing_mask = np.vstack([np.isnan(numeric_values), category_codes == missing_codes])
        quantiles = compute_quantiles(numeric_values, QUANTILE_LEVELS)
        cumulative_counts = np.stack([(numeric_values <= edges[:, None]).sum(1) for edges in quantiles.T], 1)
        novel_fractions = _compute_novel_fractions(numeric_values, category_codes, features.category_counts)
        novel_fractions[[name == time_column for name in schema.profiled_feature_names]] = 1
        weights = np.ones(sample_size) if sample_weight is None else sample_weight[sample_indices]
        return cls(
            quantiles=quantiles,
            cumulative_fractions=cumulative_counts / np.maximum(cumulative_counts[:, -1:], 1),
            magnitude_quantiles=compute_magnitude_quantiles(numeric_values),
            category_fractions=compute_category_fractions(category_codes, features.category_counts),
            missing_fractions=missing_mask.mean(1),
            max_missing_runs=_compute_longest_runs(missing_mask) * row_count / sample_size,
            novel_fractions=novel_fractions,
            reference=ReferenceDistributions.from_values(
                numeric_values, category_codes, features.category_counts, missing_mask, weights
            ),
        )

    @property
    def sample_size(self) -> float:
        """The effective number of rows behind the statistics."""
        return MIN_SAMPLE_ROWS if self.reference is None else self.reference.effective_size

    def get_category_fractions(self, schema: Schema) -> list[Float64Array]:
        """Return the fraction of each category, as one array per categorical feature."""
        boundaries = np.cumsum([len(categories) for categories in schema.categories.values()])
        return np.split(self.category_fractions, boundaries)[:-1]

    def sample_feature(self, schema: Schema, feature_index: int, sample_size: int, rng: np.random.Generator) -> Array:
        """Draw numbers or category indices from one feature's training distribution. NaN means missing."""
        numeric_count = len(self.quantiles)
        samples: Array
        if feature_index < numeric_count:
            samples = rng.choice(self.quantiles[feature_index, 1:-1], sample_size)
        else:
            fractions = self.get_category_fractions(schema)[feature_index - numeric_count]
            if fractions.any():
                samples = rng.choice(len(fractions), sample_size, p=fractions)
            else:
                samples = np.full(sample_size, np.nan)
        return np.where(rng.random(sample_size) < self.missing_fractions[feature_index], np.nan, samples)

    def is_compatible_with(self, schema: Schema) -> bool:
        """Return whether the arrays have the shapes that `schema` requires."""
        feature_count = len(schema.profiled_feature_names)
        numeric_count = feature_count - len(schema.categories)
        category_count = sum(map(len, schema.categories.values()))
        return (
            self.quantiles.shape == self.cumulative_fractions.shape == (numeric_count, len(QUANTILE_LEVELS))
            and self.magnitude_quantiles.shape == (numeric_count, len(MAGNITUDE_QUANTILE_LEVELS))
            and self.category_fractions.shape == (category_count,)
            and self.missing_fractions.shape
            == self.max_missing_runs.shape
            == self.novel_fractions.shape
            == (feature_count,)
            and (self.reference is None or self.reference.has_shapes(numeric_count, category_count, feature_count))
        )


def get_profile_size(schema: Schema, row_count: int) -> int:
    """Return the number of rows from which the profile of `row_count` training rows is computed."""
    return min(row_count, max(MIN_SAMPLE_ROWS, MAX_SAMPLE_CELLS // max(1, len(schema.feature_names))))


def compute_quantiles(feature_values: Float64Array, quantile_levels: Float64Array) -> Float64Array:
    """Return nearest-rank [feature, level] quantiles of `feature_values[feature, row]`, ignoring NaN.

    A feature without any value gets NaN.
    """
    if not feature_values.shape[1]:
        return np.full((len(feature_values), len(quantile_levels)), np.nan)
    max_ranks = np.maximum((~np.isnan(feature_values)).sum(1, keepdims=True) - 1, 0)
    return np.take_along_axis(np.sort(feature_values), np.rint(quantile_levels * max_ranks).astype(np.intp), 1)


def compute_magnitude_quantiles(feature_values: Float64Array) -> Float64Array:
    """Return the quantiles of each feature's non-zero absolute values at `MAGNITUDE_QUANTILE_LEVELS`."""
    magnitudes = np.where(feature_values == 0, np.nan, np.abs(feature_values))
    return compute_quantiles(magnitudes, MAGNITUDE_QUANTILE_LEVELS)


def _compute_novel_fractions(
    numeric_values: Float64Array, category_codes: Int32Array, category_counts: tuple[int, ...]
) -> Float64Array:
    """Return the fraction of each feature's later rows that lie outside the earlier rows' range or categories."""
    midpoint = numeric_values.shape[1] // 2
    earlier_range = compute_quantiles(numeric_values[:, :midpoint], np.array([0, 1]))
    later_values = numeric_values[:, midpoint:]
    novel_masks = list((later_values < earlier_range[:, :1]) | (later_values > earlier_range[:, 1:]))
    for codes, missing_code in zip(category_codes, category_counts, strict=True):
        novel_masks.append(~np.isin(codes[midpoint:], np.append(codes[:midpoint], missing_code)))
    return np.array([mask.mean() for mask in novel_masks])


def _compute_longest_runs(mask: BoolArray) -> Array:
    """Return the longest run of consecutive True values in each row of `mask`."""
    cumulative_counts = mask.cumsum(1)
    counts_at_last_false = np.maximum.accumulate(np.where(mask, 0, cumulative_counts), 1)
    return np.asarray((cumulative_counts - counts_at_last_false).max(1))
