"""Conformal prediction intervals, from the out-of-fold residuals.

Residuals are divided by a fitted scale that grows with the prediction (normalized conformal prediction; Papadopoulos et
al., 2008), which carries an interval's growth into the tails, where rows are few. Their quantiles are then taken in
windows of rows with similar predictions, which corrects for any local bias or spread that the scale misses.
"""

import math
from dataclasses import dataclass, field
from itertools import product
from typing import Self

import numpy as np

from foldwise.utils.arrays import Array, Float64Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param

QUANTILE_LEVELS = np.linspace(0, 1, 401)
WINDOW_COUNT = 10  # The number of windows that would cover all rows without overlap.
TARGET_WINDOW_ROWS = 100  # A 90% interval then has five residuals beyond each end.
MIN_WINDOW_ROWS = 40  # The minimum for a 95% interval to lie within a window's residuals.
# The target's minimum or maximum is treated as a hard bound if more than this fraction and count of rows equal it.
MIN_BOUNDARY_FRACTION = 0.01
MIN_BOUNDARY_ROWS = 2
SCALE_POWERS = (0.25, 0.5, 0.75, 1.0)  # Counts have a power of about 0.5, and amounts with relative errors 1.
SCALE_OFFSET_FRACTIONS = (0.03, 0.1, 0.3, 1.0, 3.0)  # Of the predictions' mean distance from the origin.
SCALE_PARAM_COUNT = 3
MAX_SCALE_SAMPLE_SIZE = 20_000
CONSTANT_SCALE = (0.0, 1.0, 0.0)


@dataclass(frozen=True, eq=False)
class ResidualQuantiles:
    """Quantiles of the residuals in overlapping windows of rows, sorted by prediction.

    The defaults describe a model that was stored without a scale or row counts.
    """

    centers: Float64Array  # [window]: the median prediction, ascending.
    quantiles: Float64Array  # [window, QUANTILE_LEVELS], at the scale of the window's center.
    observed_range: Float64Array  # The bounds of the interval of a prediction that lies between them.
    bounds: Float64Array  # The lower and upper bound of any interval: a hard bound of the target, zero or infinity.
    scale_params: Float64Array = field(default_factory=lambda: np.array(CONSTANT_SCALE))  # See `_compute_scale`.
    pooled_quantiles: Float64Array = field(default_factory=lambda: np.empty(0))  # Of all the normalized residuals.
    row_counts: Float64Array = field(default_factory=lambda: np.full(2, np.inf))  # Of a window, and of all rows.

    @classmethod
    def from_predictions(
        cls,
        y_pred: Float64Array,
        y_true: Float64Array,
        sample_weight: Float64Array,
        entries_per_row: float = 1,
        is_temporal: bool = False,
    ) -> Self:
        """Fit on out-of-fold predictions, of which each row has `entries_per_row` on average.

        If `is_temporal`, a trend may carry future targets across zero.
        """
        residuals = y_true - y_pred
        scale_params = _fit_scale(y_pred, residuals, entries_per_row)
        normalized = residuals / _compute_scale(y_pred, scale_params)
        centers, windows = _build_windows(y_pred, entries_per_row)
        quantiles = [_compute_quantiles(normalized[rows], sample_weight[rows], entries_per_row) for rows in windows]
        bounds = _find_hard_bounds(y_true, is_temporal)
        return cls(
            centers=centers,
            quantiles=np.array(quantiles) * _compute_scale(centers, scale_params)[:, None],
            observed_range=bounds,
            bounds=bounds,
            scale_params=scale_params,
            pooled_quantiles=_compute_quantiles(normalized, sample_weight, entries_per_row),
            row_counts=np.array([min(map(len, windows)), len(y_pred)]) / entries_per_row,
        )

    @property
    def is_normalized(self) -> bool:
        """Whether it has a scale and row counts, which a stored model may lack."""
        return bool(np.isfinite(self.row_counts[0]))

    def has_valid_shapes(self) -> bool:
        """Return whether the shapes of the arrays are consistent."""
        return (
            self.quantiles.shape == (len(self.centers), len(QUANTILE_LEVELS))
            and len(self.observed_range) == len(self.bounds) == len(self.row_counts) == 2
            and len(self.scale_params) == SCALE_PARAM_COUNT
            and len(self.pooled_quantiles) == (len(QUANTILE_LEVELS) if self.is_normalized else 0)
        )

    def predict_interval(self, y_pred: Float64Array, coverage: float) -> tuple[Float64Array, Float64Array]:
        """Return the lower and upper ends of the intervals that should contain the fraction `coverage` of targets."""
        # The extremes of n residuals enclose a new one with probability (n - 1) / (n + 1).
        required_row_count = math.ceil(round((1 + coverage) / (1 - coverage), 6))
        window_row_count, row_count = self.row_counts
        if row_count < required_row_count:
            max_coverage = math.floor(1000 * (row_count - 1) / (row_count + 1)) / 1000
            raise InputError(
                t"{Param('interval', coverage)} needs {required_row_count:,} held-out rows, and the model has "
                t"{row_count:,.0f}. Use {Param('interval', max_coverage)} or less, or train on more rows."
            )
        is_pooled = window_row_count < required_row_count
        lower_offsets = np.minimum(self._interpolate_residuals(y_pred, (1 - coverage) / 2, is_pooled), 0)
        upper_offsets = np.maximum(self._interpolate_residuals(y_pred, (1 + coverage) / 2, is_pooled), 0)
        lower_bounds = np.where(y_pred >= self.observed_range[0], self.observed_range[0], self.bounds[0])
        upper_bounds = np.where(y_pred <= self.observed_range[1], self.observed_range[1], self.bounds[1])
        return (
            (y_pred + lower_offsets).clip(lower_bounds, upper_bounds),
            (y_pred + upper_offsets).clip(lower_bounds, upper_bounds),
        )

    def _interpolate_residuals(self, y_pred: Float64Array, quantile_level: float, is_pooled: bool) -> Float64Array:
        """Return a residual quantile at each prediction. With `is_pooled`, a window alone is too small for it."""
        window_residuals = [np.interp(quantile_level, QUANTILE_LEVELS, quantiles) for quantiles in self.quantiles]
        normalized = window_residuals / _compute_scale(self.centers, self.scale_params)
        if is_pooled:
            take_wider = np.maximum if quantile_level > 0.5 else np.minimum
            normalized = take_wider(normalized, np.interp(quantile_level, QUANTILE_LEVELS, self.pooled_quantiles))
        return np.asarray(np.interp(y_pred, self.centers, normalized) * _compute_scale(y_pred, self.scale_params))


def _compute_scale(y_pred: Float64Array, scale_params: Float64Array) -> Float64Array:
    """Return (|y_pred - origin| + offset) ** power, to which the residuals are taken to be proportional."""
    origin, offset, power = scale_params
    return np.asarray((np.abs(y_pred - origin) + offset) ** power)


def _fit_scale(y_pred: Float64Array, residuals: Float64Array, entries_per_row: float) -> Float64Array:
    """Return the parameters of `_compute_scale` with the best Laplace likelihood.

    The scale stays constant unless another is better by the Bayesian information criterion.
    """
    sample = slice(None, None, 1 + len(y_pred) // MAX_SCALE_SAMPLE_SIZE)
    row_count = min(len(y_pred) / entries_per_row, MAX_SCALE_SAMPLE_SIZE)
    y_pred = y_pred[sample]
    absolute_residuals = np.abs(residuals[sample])
    if not absolute_residuals.any() or not np.ptp(y_pred):
        return np.array(CONSTANT_SCALE)

    def compute_mean_loss(scale_params: Float64Array) -> float:
        scales = _compute_scale(y_pred, scale_params)
        return float(np.log(scales).mean() + np.log((absolute_residuals / scales).mean()))

    origins = (0.0, *np.quantile(y_pred, (0, 0.5, 1)))
    candidates = [
        np.array([origin, fraction * np.abs(y_pred - origin).mean(), power])
        for origin, fraction, power in product(origins, SCALE_OFFSET_FRACTIONS, SCALE_POWERS)
    ]
    best_params = min(candidates, key=compute_mean_loss)
    gain = row_count * (compute_mean_loss(np.array(CONSTANT_SCALE)) - compute_mean_loss(best_params))
    return best_params if gain > math.log(row_count) / 2 else np.array(CONSTANT_SCALE)


def _find_hard_bounds(y_true: Float64Array, is_temporal: bool) -> Float64Array:
    """Return the target's minimum and maximum where rows pile up there, else zero if it keeps one sign, or infinity."""
    observed_range = np.array([y_true.min(), y_true.max()], np.float64)
    boundary_counts = (y_true[:, None] == observed_range).sum(0)
    is_hard_bound = boundary_counts > max(MIN_BOUNDARY_ROWS, MIN_BOUNDARY_FRACTION * len(y_true))
    sign_bounds = [0 if observed_range[0] >= 0 else -np.inf, 0 if observed_range[1] <= 0 else np.inf]
    return np.where(is_hard_bound, observed_range, [-np.inf, np.inf] if is_temporal else sign_bounds)


def _build_windows(y_pred: Float64Array, entries_per_row: float) -> tuple[Float64Array, list[Array]]:
    """Return the median prediction and the entry indices of each window.

    Adjacent windows overlap by about half. At both ends they halve in size, down to `MIN_WINDOW_ROWS`.
    """
    entry_count = len(y_pred)
    sorted_indices = np.argsort(y_pred, kind="stable")
    target_size = round(TARGET_WINDOW_ROWS * entries_per_row)
    min_size = round(MIN_WINDOW_ROWS * entries_per_row)
    window_size = min(entry_count, max(entry_count // WINDOW_COUNT, min(target_size, entry_count // 2), min_size))
    last_start = entry_count - window_size
    starts = np.linspace(0, last_start, math.ceil(2 * last_start / window_size) + 1).astype(int)
    windows = [sorted_indices[start : start + window_size] for start in starts]
    while (window_size := window_size // 2) >= min_size:
        windows = [sorted_indices[:window_size], *windows, sorted_indices[-window_size:]]
    medians = np.array([np.median(y_pred[window]) for window in windows], np.float64)
    centers = np.unique(medians)
    # Windows with equal centers lie within a run of tied predictions, and are merged.
    merged_windows = [
        np.unique(np.concatenate([windows[index] for index in np.flatnonzero(medians == center)])) for center in centers
    ]
    return centers, merged_windows


def _compute_quantiles(residuals: Float64Array, sample_weight: Float64Array, entries_per_row: float) -> Float64Array:
    """Return weighted quantiles at `QUANTILE_LEVELS`, with the finite-sample correction.

    The i-th of n rows' residuals has the level i / (n + 1), which is the probability that a new residual is smaller.
    """
    order = np.argsort(residuals)
    weights = sample_weight[order] / sample_weight.mean() / entries_per_row
    levels = (weights.cumsum() + (1 - weights) / 2) / (weights.sum() + 1)
    return np.asarray(np.interp(QUANTILE_LEVELS, levels, residuals[order]))
