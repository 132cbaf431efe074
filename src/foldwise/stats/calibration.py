"""Calibration of predicted probabilities: slope, intercept, observed-to-expected ratio, and a smooth curve."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.stats.estimates import Estimate
from foldwise.stats.intervals import MAX_EXPONENT, compute_critical_value, compute_sandwich_standard_error
from foldwise.utils.arrays import BoolArray, Float64Array

CALIBRATION_SLOPE = "calibration_slope"
CALIBRATION_INTERCEPT = "calibration_intercept"
OBSERVED_OVER_EXPECTED = "observed_over_expected"
CALIBRATION_TITLES = {
    CALIBRATION_SLOPE: "Calibration slope",
    CALIBRATION_INTERCEPT: "Calibration intercept",
    OBSERVED_OVER_EXPECTED: "Observed over expected",
}

# The log odds of 0 and 1 are infinite, and float32 cannot represent a probability closer to 1 than this.
PROBABILITY_EPSILON = 1e-7
KNOT_QUANTILES = (0.05, 0.35, 0.65, 0.95)  # Harrell's quantiles for a restricted cubic spline with four knots.
CURVE_RANGE_QUANTILES = (0.005, 0.995)

MAX_NEWTON_ITERATIONS = 50  # Exceeded only if the likelihood has no maximum.
NEWTON_STEP_TOLERANCE = 1e-3  # Convergence is quadratic, so the next step would be about 1e-6.
MAX_LOG_ODDS_STEP = 10  # Without a limit, a flat likelihood would make a step overshoot.
MAX_CONDITION_NUMBER = 1e12
LOSS_TOLERANCE = 1e-12
WARM_START_ROW_COUNT = 10_000  # A fit on a long table starts from a fit on about this many rows.
MIN_WARM_START_STRIDE = 5
ROWS_PER_CHUNK = 8192  # Few enough to fit in the CPU cache.


@dataclass(frozen=True)
class _LogisticProblem:
    """The data of a weighted logistic regression with an offset."""

    design: Float64Array  # [term, entry]
    offset: Float64Array
    is_positive: BoolArray
    sample_weight: Float64Array

    def select_entries(self, entries: slice) -> _LogisticProblem:
        return _LogisticProblem(
            self.design[:, entries], self.offset[entries], self.is_positive[entries], self.sample_weight[entries]
        )

    def predict_probabilities(self, coefficients: Float64Array) -> Float64Array:
        log_odds = np.dot(coefficients, self.design) + self.offset
        return np.asarray(1 / (1 + np.exp(np.minimum(-log_odds, MAX_EXPONENT))))


class _LogisticFit(NamedTuple):
    coefficients: Float64Array
    influence: Float64Array  # of each entry on the last coefficient


def estimate_calibration(probabilities: Float64Array, targets: HoldoutTargets, is_trained: bool) -> dict[str, Estimate]:
    """Estimate the calibration slope, intercept and observed-to-expected ratio of the positive class.

    The intercept is calibration-in-the-large: it is fitted with the slope fixed at 1.
    """
    is_positive = targets.y_true == targets.positive_class_index
    log_odds = compute_log_odds(probabilities)
    critical_value = compute_critical_value(targets, is_trained)
    ones = np.ones((1, len(log_odds)))

    def estimate_last_coefficient(design: Float64Array, offset: Float64Array, initial: Float64Array) -> Estimate:
        coefficient = error = math.nan
        if fit := _fit_logistic(_LogisticProblem(design, offset, is_positive, targets.sample_weight), initial):
            coefficient = float(fit.coefficients[-1])
            error = compute_sandwich_standard_error(fit.influence, targets)
        half_width = critical_value * error
        low, high = coefficient - half_width, coefficient + half_width
        return Estimate(coefficient, low, high, baseline=0.0, error=error, folds=())

    return {
        CALIBRATION_SLOPE: estimate_last_coefficient(
            np.vstack([ones, log_odds]), offset=np.zeros_like(log_odds), initial=np.array([0.0, 1.0])
        ),
        CALIBRATION_INTERCEPT: estimate_last_coefficient(ones, offset=log_odds, initial=np.zeros(1)),
        OBSERVED_OVER_EXPECTED: _estimate_observed_over_expected(probabilities, is_positive, targets, critical_value),
    }


def _estimate_observed_over_expected(
    probabilities: Float64Array, is_positive: BoolArray, targets: HoldoutTargets, critical_value: float
) -> Estimate:
    """Estimate the ratio, with an interval that is symmetric on the log scale."""
    observed = float(targets.sample_weight @ is_positive)
    expected = float(targets.sample_weight @ probabilities)
    ratio = log_error = math.nan
    if observed and expected:
        ratio = observed / expected
        influence = targets.sample_weight * (is_positive / observed - probabilities / expected)
        log_error = compute_sandwich_standard_error(influence, targets)
    factor = math.exp(critical_value * log_error)
    return Estimate(ratio, low=ratio / factor, high=ratio * factor, baseline=1.0, error=ratio * log_error, folds=())


def fit_calibration_curve(
    probabilities: Float64Array, is_positive: BoolArray, sample_weight: Float64Array, point_count: int = 60
) -> tuple[Float64Array, Float64Array]:
    """Return predicted and observed probabilities, from a logistic fit on a restricted cubic spline of the log odds.

    If the spline fit does not converge, the curve is linear in the log odds. If that fails too, it is empty.
    """
    log_odds = compute_log_odds(probabilities)
    low, high = np.quantile(log_odds, CURVE_RANGE_QUANTILES).tolist()
    grid = np.linspace(low, high, point_count)
    spline_knots = np.unique(np.quantile(log_odds, KNOT_QUANTILES))
    for knots in (spline_knots, np.empty(0)):
        design = _build_spline_basis(log_odds, knots)
        problem = _LogisticProblem(design, np.zeros_like(log_odds), is_positive, sample_weight)
        identity_coefficients = np.eye(len(design))[1]
        if fit := _fit_logistic(problem, identity_coefficients):
            return scipy.special.expit(grid), scipy.special.expit(fit.coefficients @ _build_spline_basis(grid, knots))
    return np.empty(0), np.empty(0)


def compute_log_odds(probabilities: Float64Array) -> Float64Array:
    """Return the log odds, which clipping keeps finite."""
    clipped = probabilities.astype(np.float64).clip(PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON)
    return np.asarray(np.log(clipped / (1 - clipped)))


def _build_spline_basis(x: Float64Array, knots: Float64Array) -> Float64Array:
    """Return the basis [term, entry]: a constant, `x`, and the natural cubic terms of `knots`."""
    truncated_cubes = np.maximum(x - knots[:, None], 0) ** 3
    differences = (truncated_cubes[:-1] - truncated_cubes[-1:]) / (knots[-1:] - knots[:-1])[:, None]
    return np.vstack([np.ones_like(x), x, differences[:-1] - differences[-1:]])


def _fit_logistic(problem: _LogisticProblem, initial_coefficients: Float64Array) -> _LogisticFit | None:
    """Fit by Newton's method with step halving. Return None if the likelihood has no unique maximum."""
    if problem.is_positive.all() or not problem.is_positive.any():
        return None
    coefficients = initial_coefficients
    stride = max(1, len(problem.is_positive) // WARM_START_ROW_COUNT)
    subsample = problem.select_entries(slice(None, None, stride))
    if stride >= MIN_WARM_START_STRIDE and (warm_start := _fit_logistic(subsample, coefficients)):
        coefficients = warm_start.coefficients

    step = np.zeros_like(coefficients)
    best_loss = math.inf
    for _ in range(MAX_NEWTON_ITERATIONS):
        loss, gradient, information = _compute_loss_derivatives(problem, coefficients)
        if loss > best_loss * (1 + LOSS_TOLERANCE):  # The last step overshot, so undo half of it.
            step = step / 2
            coefficients = coefficients - step
            continue
        if not np.linalg.cond(information) < MAX_CONDITION_NUMBER:  # The negation also catches NaN.
            return None
        best_loss = loss
        covariance = np.linalg.inv(information)
        step = covariance @ gradient
        step /= max(1, np.abs(step @ subsample.design).max() / MAX_LOG_ODDS_STEP)
        coefficients = coefficients + step
        if np.abs(step).max() < NEWTON_STEP_TOLERANCE:
            residuals = problem.is_positive - problem.predict_probabilities(coefficients)
            return _LogisticFit(coefficients, covariance[-1] @ problem.design * problem.sample_weight * residuals)
    return None


def _compute_loss_derivatives(
    problem: _LogisticProblem, coefficients: Float64Array
) -> tuple[float, Float64Array, Float64Array]:
    """Return the log loss, the gradient of the log likelihood, and the Fisher information."""
    term_count = len(problem.design)
    loss = 0.0
    gradient = np.zeros(term_count)
    information = np.zeros((term_count, term_count))
    for start in range(0, len(problem.is_positive), ROWS_PER_CHUNK):
        chunk = problem.select_entries(slice(start, start + ROWS_PER_CHUNK))
        probabilities = chunk.predict_probabilities(coefficients)
        residuals = chunk.is_positive - probabilities
        loss -= float(chunk.sample_weight @ np.log(np.maximum(1 - np.abs(residuals), 1e-300)))
        gradient += chunk.design @ (chunk.sample_weight * residuals)
        information += (chunk.design * (chunk.sample_weight * probabilities * (1 - probabilities))) @ chunk.design.T
    return loss, gradient, information
