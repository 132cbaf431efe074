"""An in-memory sample of the training rows. Only summaries that are derived from it are ever stored."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
import scipy

from foldwise.estimators.dataset import Dataset
from foldwise.estimators.value_pool import ValuePool
from foldwise.io import Table
from foldwise.io.time_zones import CalendarZone, to_local_times
from foldwise.preprocessing.encoding_statistics import MIN_DIVISOR, build_target_matrix
from foldwise.preprocessing.features import MILLISECONDS_PER_DAY, Schema
from foldwise.preprocessing.tokenization import tokenize_text
from foldwise.utils.arrays import Array, Float64Array, Int32Array

MIN_SAMPLE_ROWS = 200
MAX_SAMPLE_ROWS = 5000
SAMPLE_CELL_BUDGET = 1 << 17
MIN_ANONYMITY_SET_SIZE = 5  # A word or a text that occurs in fewer rows could identify a person.
MIN_TAIL_PROBABILITY = 1e-6  # Keeps normal scores finite.
MIN_SCORE_SCALE = 1e-6


@dataclass(frozen=True, eq=False)
class TrainingSample:
    """Raw feature values, weights and targets of a random subset of the training rows."""

    value_pool: ValuePool
    feature_kinds: dict[str, str]
    calendar_zones: dict[str, CalendarZone]
    sample_weight: Float64Array  # Sums to 1.
    y: Float64Array  # The regression target, or the class index.
    class_count: int
    population_size: int  # The number of training rows.

    @classmethod
    def from_dataset(cls, schema: Schema, table: Table, dataset: Dataset, row_indices: Int32Array) -> Self:
        """Sample from `row_indices`. A wider table gets fewer rows."""
        max_row_count = int(np.clip(SAMPLE_CELL_BUDGET // len(schema.used_columns), MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS))
        sampled_indices = subsample_rows(row_indices, max_row_count, seed=0)
        sample_weight = dataset.sample_weight[sampled_indices]
        return cls(
            value_pool=ValuePool.from_table(schema, table, dataset.features.passthrough_data, sampled_indices),
            feature_kinds={name: table.columns[name].kind for name in schema.used_columns},
            calendar_zones={name: table.columns[name].calendar_zone for name in schema.used_columns},
            sample_weight=sample_weight / sample_weight.sum(),
            y=dataset.y[sampled_indices].astype(np.float64),
            class_count=len(dataset.classes),
            population_size=len(row_indices),
        )

    @cached_property
    def centered_targets(self) -> Float64Array:
        """The result of `build_target_matrix`, centered on its weighted mean."""
        target_matrix = build_target_matrix(self.y.astype(np.float32), self.class_count)
        return np.asarray(target_matrix - self.sample_weight @ target_matrix)

    @cached_property
    def sort_keys(self) -> dict[str, Float64Array]:
        """Numbers that order each feature's rows, with NaN if missing. Categories and texts rank by mean target."""
        return {name: self._compute_sort_key(name, column) for name, column in self.value_pool.parsed_columns.items()}

    @cached_property
    def sorted_indices(self) -> dict[str, Array]:
        """Each feature's rows by sort key, with missing values last. Ties are shuffled, as the table may be sorted."""
        permutation = np.random.default_rng(0).permutation(len(self.y))
        return {name: permutation[key[permutation].argsort(kind="stable")] for name, key in self.sort_keys.items()}

    @cached_property
    def normal_scores(self) -> Float64Array:
        """The normal scores of the sort keys, with shape (features, rows), weighted mean 0 and variance 1."""
        scores = np.empty((len(self.sort_keys), len(self.y)))
        for feature_index, sort_key in enumerate(self.sort_keys.values()):
            _, value_indices = np.unique(sort_key, return_inverse=True)
            value_weights = np.bincount(value_indices, self.sample_weight)
            mid_quantiles = value_weights.cumsum() - value_weights / 2
            mid_quantiles = np.clip(mid_quantiles, MIN_TAIL_PROBABILITY, 1 - MIN_TAIL_PROBABILITY)
            scores[feature_index] = scipy.special.ndtri(mid_quantiles)[value_indices]
        scores -= (scores @ self.sample_weight)[:, None]
        scales = np.maximum(np.sqrt(scores**2 @ self.sample_weight), MIN_SCORE_SCALE)
        return np.asarray(scores / scales[:, None])

    def sample_systematically(self, row_indices: Array, sample_size: int) -> Array:
        """Return `sample_size` of `row_indices`, evenly spaced in cumulative weight. A heavy row can repeat."""
        cumulative_weights = self.sample_weight[row_indices].cumsum()
        quantiles = (np.arange(sample_size) + 0.5) / sample_size
        return np.asarray(row_indices[cumulative_weights.searchsorted(quantiles * cumulative_weights[-1])])

    def find_frequent_words(self, feature_name: str) -> pl.DataFrame:
        """Return the "row" and the "word" of each occurrence of a word that `MIN_ANONYMITY_SET_SIZE` rows contain."""
        tokens = tokenize_text(self.value_pool.parsed_columns[feature_name])
        occurrences = tokens.to_frame().with_row_index("row").explode("word").drop_nulls()
        return occurrences.filter(pl.len().over("word") >= MIN_ANONYMITY_SET_SIZE)

    def _compute_sort_key(self, feature_name: str, column: pl.Series) -> Float64Array:
        if self.feature_kinds[feature_name] == "date":
            local_times = to_local_times(column, self.calendar_zones[feature_name])
            return np.asarray(local_times.cast(pl.Datetime("ms")).dt.epoch("ms").to_numpy() / MILLISECONDS_PER_DAY)
        if self.feature_kinds[feature_name] == "number":
            return np.asarray(column.cast(pl.Float64).to_numpy())
        codes = column.rank("dense").fill_null(0).to_numpy().astype(np.intp)  # 0 means missing.
        weight_sums = np.maximum(np.bincount(codes, self.sample_weight), MIN_DIVISOR)
        mean_targets = np.bincount(codes, self.sample_weight * self.y) / weight_sums
        ranks = mean_targets.argsort(kind="stable").argsort()
        return np.where(codes > 0, ranks[codes], np.nan)


def subsample_rows(row_indices: Int32Array, max_row_count: int, seed: int) -> Int32Array:
    """Return `row_indices`, or a sorted sample without replacement if there are more than `max_row_count`."""
    if len(row_indices) <= max_row_count:
        return row_indices
    return np.sort(np.random.default_rng(seed).choice(row_indices, max_row_count, replace=False))
