"""Linear trends in features that correlate with time.

Future values of such a feature lie outside its training range, so a model must extrapolate.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from foldwise.preprocessing.features import CYCLE_PERIODS_DAYS
from foldwise.utils.arrays import Array, Float64Array, Int32Array

# The index of a numeric feature, its training mean, and the slope of the target on it (0 for classification).
type Trend = tuple[int, float, float]

MIN_TIME_CORRELATION = 0.5  # A large effect, by Cohen's convention.
CORRELATION_SAMPLE_SIZE = 8192  # In rows.
MIN_OBSERVED_PERIODS = 2  # With fewer, a cycle cannot be distinguished from a trend.


@dataclass(frozen=True)
class Timeline:
    """The time of each row of a table, and the numeric features that can have a trend."""

    times: Array
    candidate_indices: tuple[int, ...]  # All numeric features except the sines and cosines of dates.
    date_indices: tuple[int, ...]  # Epoch-day features. Each is followed by its cycles' sines, then their cosines.

    def find_incomplete_cycles(self, X: Array, row_indices: Int32Array) -> list[int]:
        """Return the indices of the sine and cosine features whose cycle does not repeat within these rows."""
        feature_indices = []
        for date_index in self.date_indices:
            epoch_days = X[row_indices, date_index]
            span_days = np.fmax.reduce(epoch_days) - np.fmin.reduce(epoch_days)
            for feature_index, period_days in enumerate(CYCLE_PERIODS_DAYS * 2, start=date_index + 1):
                if span_days < MIN_OBSERVED_PERIODS * period_days:
                    feature_indices.append(feature_index)
        return feature_indices

    def fit_trends(
        self,
        X: Array,
        row_indices: Int32Array,
        sample_weight: Float64Array,
        targets: Float64Array | None,
        directions: Int32Array,
    ) -> tuple[Trend, ...]:
        """Return a trend for each feature that correlates with time in these rows.

        The slopes come from a ridge regression of `targets` on those features, and are 0 without `targets`.
        No slope has the opposite sign of its feature's entry in `directions`.
        """
        sample_weight = sample_weight / sample_weight.mean()
        feature_indices = self._find_trending_features(X, row_indices, sample_weight)
        if not feature_indices:
            return ()
        columns = [_standardize(X[row_indices, feature_index], sample_weight) for feature_index in feature_indices]
        slopes = np.zeros(len(columns))
        if targets is not None:
            z_scores = np.array([column.z_scores for column in columns])
            scales = np.array([column.scale for column in columns])
            # A feature with missing values gets no slope, or a row that lacks it would lose that term of the trend.
            has_slope = ~np.isnan(X[np.ix_(row_indices, feature_indices)]).any(axis=0)
            while True:
                slopes[has_slope] = _fit_ridge(z_scores[has_slope], targets, sample_weight) / scales[has_slope]
                is_reversed = slopes * directions[feature_indices] < 0
                if not is_reversed.any():
                    break
                slopes[is_reversed] = 0
                has_slope &= ~is_reversed
        means = [column.mean for column in columns]
        return tuple(zip(feature_indices, means, slopes.tolist(), strict=True))

    def _find_trending_features(self, X: Array, row_indices: Int32Array, sample_weight: Float64Array) -> list[int]:
        stride = 1 + len(row_indices) // CORRELATION_SAMPLE_SIZE
        row_indices = row_indices[::stride]
        sample_weight = sample_weight[::stride]
        time_z_scores = _standardize(self.times[row_indices], sample_weight).z_scores
        feature_indices = []
        for feature_index in self.candidate_indices:
            z_scores = _standardize(X[row_indices, feature_index], sample_weight).z_scores
            correlation = np.mean(sample_weight * z_scores * time_z_scores)
            if abs(correlation) > MIN_TIME_CORRELATION:
                feature_indices.append(feature_index)
        return feature_indices


def predict_trend(trends: tuple[Trend, ...], X: Array, row_indices: Int32Array) -> Float64Array:
    """Return the trend component of each row's target. A missing value contributes 0."""
    predictions = np.zeros(len(row_indices))
    for feature_index, mean, slope in trends:
        column = X[row_indices, feature_index].astype(np.float64)
        predictions += slope * np.where(np.isnan(column), 0, column - mean)
    return predictions


def _fit_ridge(z_scores: Float64Array, targets: Float64Array, sample_weight: Float64Array) -> Float64Array:
    """Return the ridge coefficients of `targets` on `z_scores`, which has shape (features, rows).

    The penalty is the fraction of the targets' variance that a first fit, with penalty 1, leaves unexplained.
    """
    y, _, target_scale = _standardize(targets, sample_weight)
    weighted_z_scores = z_scores * sample_weight
    gram_matrix = weighted_z_scores @ z_scores.T
    cross_products = weighted_z_scores @ y
    identity = np.eye(len(z_scores))
    initial_coefficients = np.linalg.solve(gram_matrix + identity, cross_products)
    noise_variance = np.mean(sample_weight * (y - initial_coefficients @ z_scores) ** 2)
    coefficients = np.linalg.lstsq(gram_matrix + noise_variance * identity, cross_products)[0]
    return np.asarray(target_scale * coefficients)


class _StandardizedColumn(NamedTuple):
    z_scores: Float64Array
    mean: float
    scale: float


def _standardize(column: Array, sample_weight: Float64Array) -> _StandardizedColumn:
    """Standardize `column`. Missing values, and all values of a constant column, get a z-score of 0."""
    is_present = ~np.isnan(column)
    if not is_present.any() or not np.ptp(column[is_present]):
        return _StandardizedColumn(np.zeros(len(column)), mean=0.0, scale=0.0)
    mean = float(np.average(column[is_present].astype(np.float64), weights=sample_weight[is_present]))
    deviations = np.where(is_present, column.astype(np.float64) - mean, 0)
    scale = float(np.sqrt(np.mean(sample_weight * deviations**2)))
    return _StandardizedColumn(deviations / scale, mean, scale)
