"""The encoding of targets for training, and its inverse for prediction."""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from foldwise.engine.network.layout import ABSOLUTE_LOSS, DEVIANCE_LOSS, SQUARED_LOSS, RegressionLoss
from foldwise.engine.network.outputs import OutputTransform, accumulate_probabilities, accumulate_regression_outputs
from foldwise.estimators.base import Params
from foldwise.preprocessing.detrending import MIN_TIME_CORRELATION
from foldwise.preprocessing.encoder import compute_weighted_moments
from foldwise.preprocessing.encoding_statistics import compute_robust_moments
from foldwise.utils.arrays import Array, Float32Array, Float64Array, Int32Array
from foldwise.utils.exceptions import InputError

POISSON_POWER = 1.0
TWEEDIE_POWER = 1.5
GAMMA_POWER = 2.0
LOSSES = {
    "squared_error": RegressionLoss(SQUARED_LOSS),
    "absolute_error": RegressionLoss(ABSOLUTE_LOSS),
    "poisson": RegressionLoss(DEVIANCE_LOSS, POISSON_POWER),
    "tweedie": RegressionLoss(DEVIANCE_LOSS, TWEEDIE_POWER),
    "gamma": RegressionLoss(DEVIANCE_LOSS, GAMMA_POWER),
}
DEFAULT_LOSS = "squared_error"
MIN_PREDICTION_FRACTION = 1e-6  # Relative to the mean target. It is positive so that a deviance stays finite.
MIN_ZEROS_FOR_LOWER_BOUND = 3  # A trend that approaches zero can touch it once or twice after rounding.
# Limits relative to the largest target, because the log link amplifies an outlying feature without bound.
MAX_PREDICTION_RATIO = 2
MAX_TREND_PREDICTION_RATIO = 1000
MAX_SCALED_TARGET = 1e6  # Scaled targets are clipped here, so that their squares fit in a float32.
NO_OUTPUTS = np.empty(0, np.int32)
NO_OFFSETS = np.empty(0)


@dataclass(frozen=True)
class TargetInverseTransform:
    """The mapping from a network's raw outputs to class probabilities, or to values in the target's units."""

    output_indices: Int32Array  # The output index of each class. Empty for a numeric target.
    center: float = 0.0
    scale: float = 1.0
    min_prediction: float | None = None  # The lower bound on a prediction.
    max_log_output: float | None = (
        None  # The upper bound on a raw output under the log link. None under any other link.
    )

    @property
    def has_identity_link(self) -> bool:
        """Whether the target is numeric and the prediction is an affine function of the raw output."""
        return not len(self.output_indices) and self.max_log_output is None

    def add_outputs(
        self, raw_outputs: Float32Array, weight: float, out: Float64Array, offsets: Float64Array = NO_OFFSETS
    ) -> None:
        """Add `weight` times the members' mean prediction to `out`, from `raw_outputs[member, row, output]`.

        `offsets` holds a value to add to each row's prediction of a numeric target.
        """
        flat_out = out.reshape(-1, copy=False)
        if len(self.output_indices):
            accumulate_probabilities(raw_outputs, self.output_indices, weight, flat_out)
        else:
            accumulate_regression_outputs(raw_outputs, self._output_transform, offsets, weight, flat_out)

    @cached_property
    def _output_transform(self) -> OutputTransform:
        min_prediction = -math.inf if self.min_prediction is None else self.min_prediction
        has_log_link = self.max_log_output is not None
        return OutputTransform(self.center, self.scale, min_prediction, has_log_link, self.max_log_output or 0.0)

    def __getstate__(self) -> Params:
        return {field.name: getattr(self, field.name) for field in fields(self)}


class EncodedTargets(NamedTuple):
    """The targets on which the engine trains under one loss."""

    values: Float32Array
    target_transform: TargetInverseTransform
    loss: RegressionLoss = RegressionLoss()
    baseline_loss: float = 1.0  # Approximately the engine's loss for a constant prediction.
    min_loss: float = 0.0  # The engine's loss for exact predictions.
    loss_scale: float = 1.0  # The factor that converts the engine's loss to the target's units.

    def to_target_units(self, losses: Float64Array) -> Float64Array:
        """Convert the engine's losses to the target's units."""
        return (losses - self.min_loss) * self.loss_scale


def encode_class_targets(y: Int32Array, class_count: int) -> EncodedTargets:
    """Assign outputs to classes in order of first appearance, so that renaming the classes changes no result."""
    first_row_indices = np.full(class_count, len(y))
    np.minimum.at(first_row_indices, y, np.arange(len(y)))
    output_indices = first_row_indices.argsort(kind="stable").argsort().astype(np.int32)
    return EncodedTargets(output_indices.astype(np.float32)[y], TargetInverseTransform(output_indices))


def encode_regression_targets(
    y: Float64Array, sample_weight: Float64Array, trend: Float64Array | None, loss_name: str
) -> EncodedTargets:
    """Scale numeric targets for the named loss.

    Under the identity link, `trend` is subtracted first, so that the network does not have to extrapolate it.
    """
    loss = LOSSES[loss_name]
    mean = float(np.average(y, weights=sample_weight))
    can_be_negative = y.min() < 0 or (loss.loss_type != DEVIANCE_LOSS and _can_trend_below_zero(y, trend))
    min_prediction = None if can_be_negative else MIN_PREDICTION_FRACTION * mean
    if loss.loss_type == DEVIANCE_LOSS:
        scaled_targets = y / mean if mean else y
        max_ratio = MAX_PREDICTION_RATIO if trend is None else MAX_TREND_PREDICTION_RATIO
        max_log_output = math.log(max(1.0, scaled_targets.max()) * max_ratio)
        min_loss = float(np.average(_compute_saturated_loss(scaled_targets, loss.power), weights=sample_weight))
        return EncodedTargets(
            values=scaled_targets.astype(np.float32),
            target_transform=TargetInverseTransform(
                NO_OUTPUTS, scale=mean, min_prediction=min_prediction, max_log_output=max_log_output
            ),
            loss=loss,
            baseline_loss=-min_loss,
            min_loss=min_loss,
            loss_scale=mean ** (2 - loss.power),
        )

    residuals = y if trend is None else y - trend
    is_absolute = loss.loss_type == ABSOLUTE_LOSS
    center, scale = _compute_center_and_scale(residuals, sample_weight, is_robust=is_absolute)
    scaled_targets = ((residuals - center) / (scale or 1)).clip(-MAX_SCALED_TARGET, MAX_SCALED_TARGET)
    return EncodedTargets(
        values=scaled_targets.astype(np.float32),
        target_transform=TargetInverseTransform(NO_OUTPUTS, center=center, scale=scale, min_prediction=min_prediction),
        loss=loss,
        baseline_loss=float(np.abs(scaled_targets).mean()) if is_absolute else 1.0,
        loss_scale=scale if is_absolute else scale**2,
    )


def _can_trend_below_zero(y: Float64Array, trend: Float64Array | None) -> bool:
    """Return whether the nonnegative targets `y` follow `trend`, so that their sign so far says nothing about later.

    Zeros that accumulate, as in counts and claims, show that the target does stop there.
    """
    if trend is None or trend.std() <= MIN_TIME_CORRELATION * y.std():
        return False
    return bool(np.count_nonzero(y == 0) < MIN_ZEROS_FOR_LOWER_BOUND)


def _compute_center_and_scale(y: Float64Array, sample_weight: Float64Array, is_robust: bool) -> tuple[float, float]:
    column = y[:, None]
    centers, scales, _ = compute_weighted_moments(column, np.arange(len(y), dtype=np.int32), sample_weight)
    if is_robust:
        centers, scales = compute_robust_moments(column, centers, scales)
    return float(centers[0]), float(scales[0])


def _compute_saturated_loss(y: Float64Array, power: float) -> Float64Array:
    """Return the engine's Tweedie loss for each row when the prediction equals the target."""
    log_y = np.log(np.where(y > 0, y, 1))
    cumulant_term = log_y if power == GAMMA_POWER else (y ** (2 - power) - 1) / (2 - power)
    linear_term = y * log_y if power == POISSON_POWER else (y ** (2 - power) - y) / (1 - power)
    return np.asarray(2 * (cumulant_term - linear_term))


def compute_regression_losses(loss: RegressionLoss, y: Float64Array, predictions: Float64Array) -> Float64Array:
    """Return the loss of each prediction, in the units of `EncodedTargets.to_target_units`."""
    if loss.loss_type == SQUARED_LOSS:
        return np.square(predictions - y)
    if loss.loss_type == ABSOLUTE_LOSS:
        return np.abs(predictions - y)
    # The engine's Tweedie loss is 0 for a prediction of 1, and a deviance is homogeneous of degree 2 - power.
    return np.asarray(-_compute_saturated_loss(y / predictions, loss.power) * predictions ** (2 - loss.power))


def check_target_range(loss_name: str, y: Array, subject: str) -> None:
    """Raise an InputError if the loss is undefined for `y`. The message starts with `subject`, a loss or a metric."""
    loss = LOSSES[loss_name]
    if loss.loss_type != DEVIANCE_LOSS:
        return
    minimum = y.min()
    if minimum < 0:
        raise InputError(
            f"{subject} needs a target >= 0, got a minimum of {minimum:g}. Use a squared or absolute error."
        )
    if minimum == 0 and loss.power == GAMMA_POWER:
        raise InputError(f"{subject} needs a target > 0, got a minimum of {minimum:g}. Use tweedie.")
