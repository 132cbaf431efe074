"""Checks of new rows against the training rows, for features that are corrupt as opposed to drifting.

Tests fix the thresholds: each type of corruption is detected, and no split of a real table is rejected.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from foldwise.estimators.feature_profile import FeatureProfile, compute_magnitude_quantiles, compute_quantiles
from foldwise.estimators.partial_corruption import CorruptCellCounter, CorruptCells
from foldwise.io import Table
from foldwise.preprocessing.features import MILLISECONDS_PER_DAY, Schema
from foldwise.utils.arrays import Array, BoolArray, Float64Array
from foldwise.utils.formatting import format_names, pluralize

# The sample that represents a long file has at least this many rows, or fewer if the table is wide.
MIN_SAMPLE_ROWS = 500
MIN_WIDE_SAMPLE_ROWS = 50
TARGET_SAMPLE_CELLS = 1 << 19
MIN_ANOMALY_ROWS = 10  # Fewer rows can be unusual by chance.
MIN_AFFECTED_FRACTION = 0.95  # Of the rows, that must be missing or have unseen categories.
MIN_FREQUENT_FRACTION = 0.1  # Of the rows, for a value of a binary feature to count as frequent.
MAX_STATIONARY_NOVELTY = 0.1  # Above it, a feature takes new values by nature, as a counter or a month does.
MIN_UNIT_CHANGE_RATIO = 2.1  # Pounds per kilogram is 2.2, whereas doubled prices are drift.
MIN_MAGNITUDE_CHANGE_RATIO = 8  # Months per year is 12, and a shifted decimal point is 10 or more.
MAX_MISSING_RUN_RATIO = 5  # Relative to the longest run of missing values in training.
MAX_RANGE_WIDTHS = 5  # The distance of the median from the training range, in widths of that range.
MIN_VARIANCE_FRACTION = 0.025  # Of the predictions' variance, for a feature's effect to matter.
SENSITIVITY_ROW_COUNT = 256  # The rows on which a feature's effect is measured.
MAX_SENSITIVITY_FEATURES = 20  # The features whose effects are measured individually.
MAX_ABBREVIATION_CATEGORIES = 500  # The training categories with which new labels are compared.
MAX_DISPLAYED_CATEGORIES = 4
MIN_MEDIAN_MAX_LEVELS = np.array([0, 0.5, 1])


class InputAnomaly(NamedTuple):
    """A feature whose new values differ from its training values."""

    column: str
    message: str
    is_severe: bool  # Whether the feature is corrupt throughout, as opposed to unusual or partly corrupt.
    corrupt_fraction: float = 0.0  # Of the rows. It is 1 if the anomaly is severe.


@dataclass
class InputChecker:
    """Accumulate counts and an evenly spaced row sample over the chunks of a table, and report anomalies."""

    schema: Schema
    profile: FeatureProfile | None
    _samples: list[Table] = field(default_factory=list)
    _sample_stride: int = 1
    _row_count: int = 0
    _unseen_counts: Counter[str] = field(default_factory=Counter)
    _unseen_examples: dict[str, str] = field(default_factory=dict)

    @cached_property
    def _cell_counter(self) -> CorruptCellCounter:
        assert self.profile is not None
        return CorruptCellCounter(self.schema, self.profile, self.profile.novel_fractions < MAX_STATIONARY_NOVELTY)

    def update(self, table: Table) -> None:
        """Add the next chunk of rows."""
        for name, unseen_count, example in self.schema.iter_unseen_categories(table):
            self._unseen_counts[name] += unseen_count
            self._unseen_examples.setdefault(name, example)
        if self.profile is None:
            return
        self._row_count += table.row_count
        min_sample_size = np.clip(TARGET_SAMPLE_CELLS // len(table.columns), MIN_WIDE_SAMPLE_ROWS, MIN_SAMPLE_ROWS)
        while self._row_count // self._sample_stride > 2 * min_sample_size:
            self._sample_stride *= 2
            self._samples = [sample.take_rows(np.arange(0, sample.row_count, 2)) for sample in self._samples]
        self._samples.append(table.take_rows(np.arange(0, table.row_count, self._sample_stride)))
        self._cell_counter.update(table, self._samples[-1])

    def find_anomalies(self) -> list[InputAnomaly]:
        """Return the anomalies in the rows so far, at most one per feature."""
        anomalies = [self._describe_unseen_categories(name) for name in self._unseen_counts]
        if self.profile is not None and self.schema.profiled_feature_names:
            comparison = _ProfileComparison(self.schema, self.profile, self._get_sample(), self._row_count)
            anomalies += comparison.iter_missing_anomalies(self._cell_counter)
            anomalies += comparison.iter_numeric_anomalies()
            anomalies += comparison.iter_category_anomalies()
            if self._row_count >= MIN_ANOMALY_ROWS:
                anomalies += self._iter_partial_anomalies(comparison.numeric_values)
        if self._row_count >= MIN_ANOMALY_ROWS and self.schema.vocabularies:
            anomalies += self._iter_text_anomalies()
        return _merge_anomalies(anomalies)

    def _iter_partial_anomalies(self, sample_values: Float64Array) -> Iterator[InputAnomaly]:
        assert self.profile is not None
        for cells in self._cell_counter.iter_missing_cells():
            observation = _describe_missing_values(cells.row_count, self._row_count, cells.training_fraction)
            yield _make_partial_anomaly(cells, observation)
        for cells in self._cell_counter.iter_outlier_cells(sample_values):
            quantiles = self.profile.quantiles[self.schema.profiled_feature_names.index(cells.column)]
            observation = (
                f"is far outside its training range of {_format_range(quantiles)} in "
                f"{_format_row_fraction(cells.row_count, self._row_count)}, with values such as {cells.example:,.6g}"
            )
            yield _make_partial_anomaly(cells, observation)

    def _describe_unseen_categories(self, name: str) -> InputAnomaly:
        observation = (
            f"has {pluralize(self._unseen_counts[name], 'row')} with a category not seen in training, such as "
            f'"{self._unseen_examples[name]}". The other columns determine their predictions'
        )
        return _make_anomaly(name, observation, is_severe=False)

    def _iter_text_anomalies(self) -> Iterator[InputAnomaly]:
        word_ids = self.schema.extract_features(self._get_sample(), check_finite=False).word_ids
        assert word_ids is not None
        for name, has_known_words in zip(self.schema.text_feature_names, word_ids.any((0, 2)), strict=True):
            if not has_known_words:
                anomaly = _make_anomaly(name, "has none of the words that it had in training", is_severe=False)
                yield anomaly._replace(corrupt_fraction=1.0)

    def find_influential_features(self, corrupt_names: Sequence[str], predict: Callable[[Table], Array]) -> list[str]:
        """Return the corrupt features for which values from the training distribution would change the predictions.

        If they change the predictions only jointly, all are returned.
        """
        assert self.profile is not None
        rng = np.random.default_rng(0)
        sample = self._get_sample()
        sample = sample.take_rows(np.linspace(0, sample.row_count - 1, SENSITIVITY_ROW_COUNT).astype(np.intp))
        feature_indices = {name: index for index, name in enumerate(self.schema.profiled_feature_names)}
        replacements = {}
        for name in corrupt_names:
            sampled_values = self.profile.sample_feature(self.schema, feature_indices[name], SENSITIVITY_ROW_COUNT, rng)
            replacements[name] = _to_table_column(sampled_values, sample.get_column(name), self.schema)

        def predict_with_replacements(names: Sequence[str]) -> Array:
            return predict(replace(sample, values=sample.frame.with_columns(replacements[name] for name in names)))

        corrupt_outputs = predict(sample)
        repaired_outputs = predict_with_replacements(corrupt_names)
        min_squared_change = min(MIN_VARIANCE_FRACTION, 1 / len(feature_indices)) * repaired_outputs.var(0).sum()

        def has_changed(outputs: Array) -> bool:
            return bool(((outputs - corrupt_outputs) ** 2).mean(0).sum() > min_squared_change)

        if not has_changed(repaired_outputs):
            return []
        tested_names = corrupt_names[:MAX_SENSITIVITY_FEATURES]
        return [name for name in tested_names if has_changed(predict_with_replacements([name]))] or list(corrupt_names)

    def _get_sample(self) -> Table:
        if len(self._samples) > 1:
            frame = pl.concat([sample.frame for sample in self._samples], how="vertical_relaxed")
            self._samples = [replace(self._samples[0], values=frame)]
        return self._samples[0]


def get_anomaly_limits(
    schema: Schema, profile: FeatureProfile | None
) -> tuple[dict[str, tuple[float, float]], dict[str, float]]:
    """Return the limits within which fewer than `MIN_ANOMALY_ROWS` rows of known categories cause no anomaly.

    They are the range of each numeric or date feature, and the number of rows in which each feature may be missing.
    """
    valid_ranges = dict.fromkeys(schema.numeric_source_names, (-np.inf, np.inf))
    if profile is None:
        return valid_ranges, dict.fromkeys(schema.feature_names, np.inf)
    for name, quantiles, novelty in zip(
        valid_ranges, profile.quantiles.tolist(), profile.novel_fractions, strict=False
    ):
        if novelty < MAX_STATIONARY_NOVELTY:
            valid_ranges[name] = (quantiles[0], quantiles[-1])
    max_missing_rows = (MAX_MISSING_RUN_RATIO * profile.max_missing_runs).tolist()
    return valid_ranges, dict(zip(schema.profiled_feature_names, max_missing_rows, strict=True))


class _ProfileComparison:
    """Compare the training profile with a sample that represents `row_count` new rows."""

    def __init__(self, schema: Schema, profile: FeatureProfile, sample: Table, row_count: int) -> None:
        self.schema = schema
        self.profile = profile
        self.sample = sample
        self.row_count = row_count
        self.features = schema.extract_features(sample, check_finite=False)
        self.numeric_values = schema.get_numeric_values(self.features, np.arange(sample.row_count, dtype=np.int32))
        is_missing_category = self.features.category_codes == self.features.category_counts
        self.missing_fractions = np.concatenate([np.isnan(self.numeric_values).mean(1), is_missing_category.mean(0)])
        self.has_enough_values = (1 - self.missing_fractions) * sample.row_count >= MIN_ANOMALY_ROWS
        self.is_stationary = profile.novel_fractions < MAX_STATIONARY_NOVELTY

    def iter_missing_anomalies(self, cell_counter: CorruptCellCounter) -> Iterator[InputAnomaly]:
        """Yield the features that are missing in nearly all rows."""
        # Missing values occur in runs, so the table must also be much longer than any run in training.
        exceeds_training_runs = self.row_count > MAX_MISSING_RUN_RATIO * self.profile.max_missing_runs
        is_anomalous = (self.missing_fractions >= MIN_AFFECTED_FRACTION) & exceeds_training_runs
        for index in np.flatnonzero(is_anomalous).tolist():
            observation = _describe_missing_values(
                cell_counter.get_missing_count(index), self.row_count, self.profile.missing_fractions[index]
            )
            yield _make_anomaly(
                self.schema.profiled_feature_names[index], observation, self.row_count >= MIN_ANOMALY_ROWS
            )

    def iter_numeric_anomalies(self) -> Iterator[InputAnomaly]:
        """Yield the numeric features that are rescaled, shifted or recoded, or whose median is out of range."""
        profile = self.profile
        numeric_count = len(profile.quantiles)
        is_stationary = self.is_stationary[:numeric_count]
        new_quantiles = compute_quantiles(self.numeric_values, MIN_MEDIAN_MAX_LEVELS)
        medians = new_quantiles[:, 1]
        is_shifted = _is_far_from_range(profile, medians) | _is_recoded(profile, self.numeric_values, new_quantiles)
        is_transformed = _is_rescaled(profile, self.numeric_values) | (is_stationary & is_shifted)
        is_corrupt = self.has_enough_values[:numeric_count] & is_transformed
        is_out_of_range = is_stationary & ((medians < profile.quantiles[:, 0]) | (medians > profile.quantiles[:, -1]))
        date_names = {column.name for column in self.schema.input_columns if column.kind == "date"}
        for index in np.flatnonzero(is_corrupt | is_out_of_range).tolist():
            name = self.schema.profiled_feature_names[index]
            if name in date_names:
                continue
            observation = (
                f"runs from {_format_range(new_quantiles[index])}, "
                f"and ran from {_format_range(profile.quantiles[index])} in training"
            )
            if is_corrupt[index]:
                observation += ", as if in another unit or code"
            yield _make_anomaly(name, observation, bool(is_corrupt[index]))

    def iter_category_anomalies(self) -> Iterator[InputAnomaly]:
        """Yield the categorical features whose labels have nearly all been replaced."""
        unseen_fractions = (self.features.category_codes > self.features.category_counts).mean(0)
        numeric_count = len(self.profile.quantiles)
        for index, (name, categories) in enumerate(self.schema.categories.items(), numeric_count):
            min_unseen_fraction = MIN_AFFECTED_FRACTION * (1 - self.missing_fractions[index])
            has_enough_rows = self.has_enough_values[index] and self.row_count >= len(categories)
            if not has_enough_rows or unseen_fractions[index - numeric_count] < min_unseen_fraction:
                continue
            labels = self.sample.get_column(name).cast(pl.String).drop_nulls().unique(maintain_order=True)
            unseen_labels = labels.filter(~labels.is_in(categories)).to_list()
            # A single unseen label is expected in a file from one new site or one new month.
            if len(unseen_labels) > 1 and (self.is_stationary[index] or _are_abbreviations(unseen_labels, categories)):
                observation = (
                    f"holds {format_names(unseen_labels, MAX_DISPLAYED_CATEGORIES)}, "
                    f"where training had {format_names(categories, MAX_DISPLAYED_CATEGORIES)}"
                )
                yield _make_anomaly(name, observation, is_severe=True)


def _make_anomaly(name: str, observation: str, is_severe: bool) -> InputAnomaly:
    return InputAnomaly(name, f'Column "{name}" {observation}.', is_severe, corrupt_fraction=float(is_severe))


def _make_partial_anomaly(cells: CorruptCells, observation: str) -> InputAnomaly:
    return _make_anomaly(cells.column, observation, is_severe=False)._replace(corrupt_fraction=cells.excess_fraction)


def _merge_anomalies(anomalies: Sequence[InputAnomaly]) -> list[InputAnomaly]:
    """Return one anomaly per column: its last severe one, or else one with all of its distinct messages."""
    merged: dict[str, InputAnomaly] = {}
    for anomaly in anomalies:
        previous = merged.get(anomaly.column)
        if previous is None or anomaly.is_severe:
            merged[anomaly.column] = anomaly
        elif not previous.is_severe and anomaly.message != previous.message:
            merged[anomaly.column] = anomaly._replace(
                message=f"{previous.message} {anomaly.message}",
                corrupt_fraction=previous.corrupt_fraction + anomaly.corrupt_fraction,
            )
    return list(merged.values())


def _describe_missing_values(missing_count: int, row_count: int, training_fraction: float) -> str:
    return (
        f"is blank or unreadable in {_format_row_fraction(missing_count, row_count)}, "
        f"against {training_fraction:.0%} in training"
    )


def _format_row_fraction(affected_count: int, row_count: int) -> str:
    return f"{affected_count:,} of {pluralize(row_count, 'row')} ({affected_count / row_count:.0%})"


def _is_rescaled(profile: FeatureProfile, numeric_values: Float64Array) -> BoolArray:
    """Return whether each feature's magnitude has left its range, with its spread changed by a similar factor."""
    minimum, lower_tail, lower_quartile, median, upper_quartile, upper_tail, maximum = profile.magnitude_quantiles.T
    _, _, new_lower_quartile, new_median, new_upper_quartile, _, _ = compute_magnitude_quantiles(numeric_values).T
    has_enough_values = (np.abs(numeric_values) > 0).sum(1) >= MIN_ANOMALY_ROWS
    with np.errstate(all="ignore"):
        log_median_ratio = np.log(new_median / median)
        log_spread_ratio = np.log((new_upper_quartile - new_lower_quartile) / (upper_quartile - lower_quartile))
        is_median_in_tail = (new_median < lower_tail) | (new_median > upper_tail)
        is_disjoint = (new_upper_quartile < minimum) | (new_lower_quartile > maximum)
        has_new_magnitude = (abs(log_median_ratio) > np.log(MIN_MAGNITUDE_CHANGE_RATIO)) & is_median_in_tail
        has_new_unit = (abs(log_median_ratio) > np.log(MIN_UNIT_CHANGE_RATIO)) & is_disjoint
        has_scaled_spread = abs(log_spread_ratio - log_median_ratio) < abs(log_median_ratio) / 2
    return np.asarray(has_enough_values & (has_new_magnitude | has_new_unit) & has_scaled_spread)


def _is_far_from_range(profile: FeatureProfile, medians: Float64Array) -> BoolArray:
    minimum = profile.quantiles[:, 0]
    maximum = profile.quantiles[:, -1]
    distance = np.maximum(minimum - medians, medians - maximum)
    return np.asarray((maximum > minimum) & (distance > MAX_RANGE_WIDTHS * (maximum - minimum)))


def _is_recoded(profile: FeatureProfile, numeric_values: Float64Array, new_quantiles: Float64Array) -> BoolArray:
    """Return whether each feature had two values, such as 0 and 1, and now has another two, such as 1 and 2."""
    quantiles = profile.quantiles
    minimum_fractions = profile.cumulative_fractions[:, 0]
    are_both_frequent = (minimum_fractions > MIN_FREQUENT_FRACTION) & (minimum_fractions < 1 - MIN_FREQUENT_FRACTION)
    is_unseen = (numeric_values != quantiles[:, :1]) & (numeric_values != quantiles[:, -1:]) & ~np.isnan(numeric_values)
    stays_binary = _is_binary(quantiles, quantiles) & _is_binary(numeric_values, new_quantiles)
    return np.asarray(are_both_frequent & stays_binary & (is_unseen.mean(1) > MIN_FREQUENT_FRACTION))


def _is_binary(feature_values: Float64Array, quantiles: Float64Array) -> BoolArray:
    """Return whether each feature takes two values: its first and its last quantile."""
    is_interior = (feature_values > quantiles[:, :1]) & (feature_values < quantiles[:, -1:])
    return np.asarray((quantiles[:, 0] < quantiles[:, -1]) & ~is_interior.any(1))


def _are_abbreviations(unseen_labels: Sequence[str], categories: Sequence[str]) -> bool:
    """Return whether each unseen label is a prefix of a training category or the reverse, as "N" and "North" are."""
    unnumbered_categories = [category.casefold() for category in categories if not category[-1:].isdigit()]
    compared_categories = unnumbered_categories[:MAX_ABBREVIATION_CATEGORIES]
    return all(
        any(category.startswith(label) or label.startswith(category) for category in compared_categories)
        for label in map(str.casefold, unseen_labels)
    )


def _format_range(quantiles: Float64Array) -> str:
    return f"{quantiles[0]:,.6g} to {quantiles[-1]:,.6g}"


def _to_table_column(sampled_values: Array, template: pl.Series, schema: Schema) -> pl.Series:
    """Convert the output of `FeatureProfile.sample_feature` to a series with the name and the type of `template`."""
    column = pl.Series(template.name, sampled_values, nan_to_null=True)
    if template.name in schema.categories:
        labels = pl.Series(template.name, schema.categories[template.name], pl.String).gather(column.cast(pl.Int64))
        return labels == "true" if template.dtype == pl.Boolean else labels.cast(template.dtype, strict=False)
    if template.dtype.is_temporal():
        return (column * MILLISECONDS_PER_DAY).cast(pl.Int64).cast(pl.Datetime("ms"))
    return column
