"""Drift of the features and the scores from training to validation, measured by the population stability index."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from foldwise.diagnostics.distribution_shift import MISSING_LABEL, DistributionShift, format_change
from foldwise.estimators.reference_distributions import ReferenceDistributions, get_numeric_bins
from foldwise.io import Table
from foldwise.preprocessing.features import MILLISECONDS_PER_DAY, Features, Schema
from foldwise.stats.psi import PsiResult, count_values_per_bin
from foldwise.utils.arrays import Array, Float64Array
from foldwise.utils.finding import Finding
from foldwise.utils.formatting import pluralize

# The conventional thresholds of credit scoring.
MODERATE_PSI_THRESHOLD = 0.1
LARGE_PSI_THRESHOLD = 0.25
FAMILYWISE_ERROR_RATE = 0.001  # The probability of any alarm, over all features, in the absence of drift.

# The values of the drift table's "status" column.
STABLE_STATUS = "stable"
INSIGNIFICANT_STATUS = "within chance"
MODERATE_DRIFT_STATUS = "shifted"
LARGE_DRIFT_STATUS = "far"
DATE_STATUS = "a date"  # Dates and the time column are expected to advance.
ALARM_STATUSES = (MODERATE_DRIFT_STATUS, LARGE_DRIFT_STATUS)
DRIFT_TABLE_SCHEMA = {
    "column": pl.String,
    "psi": pl.Float64,
    "noise": pl.Float64,
    "p_value": pl.Float64,
    "status": pl.String,
    "missing_before": pl.Float64,
    "missing_now": pl.Float64,
    "change": pl.String,
}
DISTRIBUTION_TABLE_SCHEMA = {"column": pl.String, "bin": pl.String, "before": pl.Float64, "after": pl.Float64}
SCORE_LABEL = "(the score)"  # Stands for the model's score where a feature's name is expected.

MAX_DESCRIBED_FEATURES = 5
MAX_SINGLETON_COUNT = 1.5  # A category with a lower effective count occurred once.


class SampleSizes(NamedTuple):
    """The effective sizes of the two samples, given their weights."""

    training: float
    new: float
    units_per_row: float  # Below 1 if rows are grouped, and so not independent.

    @property
    def smaller(self) -> float:
        """The size of the smaller sample, which limits the number of bins."""
        return min(self.training, self.new)

    def compute_psi(self, fractions: Float64Array) -> PsiResult:
        """Compare the two distributions in `fractions[before or after, bin]`."""
        return PsiResult.from_bin_counts(fractions[0], fractions[1] * self.new, self.training, self.units_per_row)


@dataclass
class DriftAccumulator:
    """Accumulates weighted histograms of validation rows, chunk by chunk, over the bins of the training rows."""

    schema: Schema
    reference: ReferenceDistributions
    # Per feature: the weight of each bin or category, then of missing values, then for a category of unseen ones.
    _histograms: dict[str, Array] = field(default_factory=dict)
    _weight_sum: float = 0.0
    _squared_weight_sum: float = 0.0

    def add_chunk(self, table: Table, features: Features, sample_weight: Float64Array | None) -> None:
        """Add the rows of `table`, whose extracted features are `features`."""
        histograms = []
        for feature_index, name in enumerate(dict.fromkeys(self.schema.numeric_source_names)):
            bin_edges, _ = self._get_numeric_bins(feature_index)
            # The table's columns are contiguous in memory, unlike those of `features`.
            column_values = _to_profile_units(table.get_column(name))
            histograms.append(count_values_per_bin(column_values, bin_edges, sample_weight))
        for codes, category_count in zip(features.category_codes.T, features.category_counts, strict=True):
            histograms.append(np.bincount(codes, sample_weight, minlength=category_count + 2))
        for name, histogram in zip(self.schema.profiled_feature_names, histograms, strict=True):
            self._histograms[name] = self._histograms.get(name, 0) + histogram
        self._weight_sum += table.row_count if sample_weight is None else sample_weight.sum()
        self._squared_weight_sum += table.row_count if sample_weight is None else np.square(sample_weight).sum()

    def build_tables(self, units_per_row: float, time_column: str | None) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the drift table, by descending PSI, and the table of distributions in the same order."""
        new_size = self._weight_sum**2 / self._squared_weight_sum
        sizes = SampleSizes(self.reference.effective_size, new_size, units_per_row)
        date_names = {column.name for column in self.schema.input_columns if column.kind == "date"}
        shifts = dict(self._iter_numeric_shifts(sizes, date_names)) | dict(self._iter_category_shifts(sizes))
        table_rows = [
            _build_drift_row(name, shift, sizes, len(shifts), is_temporal=name in date_names or name == time_column)
            for name, shift in shifts.items()
        ]
        drift_table = pl.DataFrame(table_rows, DRIFT_TABLE_SCHEMA).sort("psi", descending=True, maintain_order=True)
        return drift_table, build_distribution_table({name: shifts[name] for name in drift_table["column"]})

    def _iter_numeric_shifts(self, sizes: SampleSizes, date_names: set[str]) -> Iterator[tuple[str, DistributionShift]]:
        for feature_index, name in enumerate(dict.fromkeys(self.schema.numeric_source_names)):
            edges, bin_fractions = self._get_numeric_bins(feature_index)
            missing_fraction = self.reference.missing_fractions[feature_index]
            before = np.append(bin_fractions * (1 - missing_fraction), missing_fraction)
            fractions = np.array([before, self._histograms[name] / self._weight_sum])
            yield name, DistributionShift.from_numeric_bins(edges, fractions, sizes.smaller, name in date_names)

    def _iter_category_shifts(self, sizes: SampleSizes) -> Iterator[tuple[str, DistributionShift]]:
        offset = 0
        numeric_count = len(self.reference.bin_edges)
        for feature_index, (name, categories) in enumerate(self.schema.categories.items(), numeric_count):
            missing_fraction = self.reference.missing_fractions[feature_index]
            before = self.reference.category_fractions[offset : offset + len(categories)] * (1 - missing_fraction)
            offset += len(categories)
            # Good-Turing estimate: unseen categories are as probable as those that occurred once in training.
            unseen_fraction = before[before * sizes.training < MAX_SINGLETON_COUNT].sum()
            seen_scale = max(0, 1 - unseen_fraction / (before.sum() or 1))
            histogram = self._histograms[name] / self._weight_sum
            # A category that the training sample lacks, as one whose rows had no target, counts as unseen.
            is_sampled = before > 0
            unseen_weight = histogram[-1] + histogram[:-2][~is_sampled].sum()
            fractions = np.array(
                [
                    [*before[is_sampled] * seen_scale, unseen_fraction, missing_fraction],
                    [*histogram[:-2][is_sampled], unseen_weight, histogram[-2]],
                ]
            )
            sampled_categories = [categories[index] for index in np.flatnonzero(is_sampled).tolist()]
            yield name, DistributionShift.from_categories(sampled_categories, fractions, sizes.smaller)

    def _get_numeric_bins(self, feature_index: int) -> tuple[Float64Array, Float64Array]:
        reference = self.reference
        return get_numeric_bins(reference.bin_edges[feature_index], reference.cumulative_fractions[feature_index])


def compute_score_shift(
    score_profile: Mapping[str, list[float]],
    scores: Float64Array,
    sample_weight: Float64Array | None,
    class_labels: Sequence[str],
    sizes: SampleSizes,
) -> DistributionShift:
    """Compare `scores` with the histogram of a run's scores. With `class_labels`, they are class indices."""
    edges = np.array(score_profile["edges"])
    histogram = count_values_per_bin(scores, edges, sample_weight)
    fractions = np.array([[*score_profile["shares"], 0], histogram / histogram.sum()])
    if class_labels:
        return DistributionShift.from_categories(class_labels, np.pad(fractions, [(0, 0), (0, 1)]), sizes.smaller)
    return DistributionShift.from_numeric_bins(edges, fractions, sizes.smaller)


def build_distribution_table(shifts: Mapping[str, DistributionShift]) -> pl.DataFrame:
    """Return one row for each bin that has any rows, with its fraction of the training rows and of the new rows."""
    table_rows = [
        (name, label, before, after)
        for name, shift in shifts.items()
        for label, (before, after) in zip(shift.labels, shift.fractions.T.tolist(), strict=True)
        if before or after
    ]
    return pl.DataFrame(table_rows, DISTRIBUTION_TABLE_SCHEMA, orient="row")


def _build_drift_row(
    name: str, shift: DistributionShift, sizes: SampleSizes, test_count: int, is_temporal: bool
) -> dict[str, Any]:
    """Return a row of the drift table. Of a temporal feature, only the fraction of missing values is tested."""
    missing_fractions = shift.fractions[:, -1].clip(0, 1)
    tested_fractions = np.column_stack([1 - missing_fractions, missing_fractions]) if is_temporal else shift.fractions
    result = sizes.compute_psi(tested_fractions)
    status = get_drift_status(result, test_count)
    change = shift.change
    if is_temporal and status in ALARM_STATUSES:
        change = format_change(MISSING_LABEL, *missing_fractions.tolist())
    elif is_temporal:
        status = DATE_STATUS
    return {
        "column": name,
        "psi": result.psi,
        "noise": result.expected_psi,
        "p_value": result.p_value,
        "status": status,
        "missing_before": missing_fractions[0],
        "missing_now": missing_fractions[1],
        "change": change,
    }


def get_drift_status(result: PsiResult, test_count: int) -> str:
    """Classify drift by the PSI in excess of sampling noise, if it is significant after Bonferroni correction."""
    if result.psi < MODERATE_PSI_THRESHOLD:
        return STABLE_STATUS
    excess_psi = result.psi - result.expected_psi
    if result.p_value > FAMILYWISE_ERROR_RATE / test_count or excess_psi < MODERATE_PSI_THRESHOLD:
        return INSIGNIFICANT_STATUS
    return LARGE_DRIFT_STATUS if excess_psi >= LARGE_PSI_THRESHOLD else MODERATE_DRIFT_STATUS


def iter_drift_findings(drift_table: pl.DataFrame, score_psi: PsiResult | None) -> Iterator[Finding]:
    """Yield findings for drift in the features and in the scores."""
    drifted_features = drift_table.filter(pl.col("status").is_in(ALARM_STATUSES))
    if len(drifted_features):
        descriptions = [
            f'"{row["column"]}" (PSI {row["psi"]:.2f}; {row["change"]})'
            for row in drifted_features.head(MAX_DESCRIBED_FEATURES).rows(named=True)
        ]
        qualifier = ", most of all" if len(drifted_features) > len(descriptions) else ":"
        subject = pluralize(len(drifted_features), "feature")
        yield Finding(
            "input_drift",
            f"{subject} drifted since training{qualifier} {', '.join(descriptions)}.",
            "Check that they are measured and encoded as in training. If they are, the population has changed.",
        )
    # The run's scores come from the fold models, so they can differ from the final model's without any feature drift.
    may_have_feature_drift = drift_table.is_empty() or (drift_table["p_value"] < FAMILYWISE_ERROR_RATE).any()
    if score_psi and get_drift_status(score_psi, test_count=1) in ALARM_STATUSES and may_have_feature_drift:
        yield Finding(
            "score_drift",
            f"The distribution of the scores differs from the run's (population stability index {score_psi.psi:.2f}).",
            "A fixed threshold will select a different fraction of the rows.",
        )


def _to_profile_units(column: pl.Series) -> Float64Array:
    """Return numbers unchanged, and dates as days since the Unix epoch."""
    if column.dtype in (pl.Date, pl.Datetime):
        return np.asarray(column.cast(pl.Datetime("ms")).dt.epoch("ms").to_numpy() / MILLISECONDS_PER_DAY)
    return column.cast(pl.Float64).to_numpy()
