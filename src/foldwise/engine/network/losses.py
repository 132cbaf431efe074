"""The regression losses, shared by backpropagation and the population-based trainers."""

from foldwise.engine.jit import inline
from foldwise.engine.network.layout import ABSOLUTE_LOSS, SQUARED_LOSS, RegressionLoss
from foldwise.engine.simd.vector_math import exp
from foldwise.engine.simd.vectors import Vector, clip, clip_min, splat

HUBER_DELTA = 0.05  # For residuals within ±HUBER_DELTA, the gradient of the absolute error is linear from -1 to 1.
MAX_ABS_LOG_MEAN = 20.0


@inline
def compute_loss_and_gradient(loss: RegressionLoss, raw_output: Vector, target: Vector) -> tuple[Vector, Vector]:
    """Return the loss, and its gradient with respect to `raw_output`.

    For the squared error and the deviance, the gradient is that of half the loss. The deviance uses a log link, so
    `raw_output` is the log of the mean, and it omits the term that depends only on the target.
    """
    if loss.loss_type == SQUARED_LOSS:
        residual = raw_output - target
        return residual * residual, residual
    if loss.loss_type == ABSOLUTE_LOSS:
        residual = raw_output - target
        absolute_error = clip_min(residual, residual * -1.0)
        return absolute_error, clip(residual * (1 / HUBER_DELTA), splat(-1.0), splat(1.0))
    log_mean = clip(raw_output, splat(-MAX_ABS_LOG_MEAN), splat(MAX_ABS_LOG_MEAN))
    mean_power = exp(log_mean * (2 - loss.power))
    target_factor = exp(log_mean * (1 - loss.power))
    # Box-Cox transforms of the mean, which tend to its logarithm as the exponent tends to 0.
    mean_term = log_mean if loss.power == 2 else (mean_power - 1.0) / (2 - loss.power)
    target_term = log_mean if loss.power == 1 else (target_factor - 1.0) / (1 - loss.power)
    return (mean_term - target * target_term) * 2.0, mean_power - target * target_factor
