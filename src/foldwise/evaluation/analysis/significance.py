"""The criteria by which a segment, or a validation set, is reported as worse than its reference.

A difference must be statistically significant and also large enough to matter.
"""

import math

from foldwise.metrics.definitions import Metric
from foldwise.stats.estimates import Estimate
from foldwise.stats.intervals import Z_95

# A sample with fewer rows or cases is too small to test. A case is a group, or a row of the rarer of two classes.
MIN_ROW_COUNT = 30
MIN_CASE_COUNT = 10

# The smallest effect sizes that are reported, however significant they are.
MIN_AUC_DIFFERENCE = 0.02
MIN_ERROR_RATIO = 1.1
MIN_ODDS_RATIO = 1.25


def is_significantly_worse(
    metric: Metric, estimate: Estimate, *, reference_score: float, reference_standard_error: float, critical_z: float
) -> bool:
    """Return whether `estimate` is worse than `reference_score` by a one-sided z-test. `metric` is AUC or RMSE."""
    score_loss = metric.sign * (reference_score - estimate.value)
    min_score_loss = MIN_AUC_DIFFERENCE if metric.sign > 0 else (MIN_ERROR_RATIO - 1) * reference_score
    standard_error = math.hypot(reference_standard_error, compute_one_sided_standard_error(estimate, metric.sign))
    return score_loss > max(min_score_loss, critical_z * standard_error)


def compute_one_sided_standard_error(estimate: Estimate, sign: float) -> float:
    """Return the standard error that the interval's upper bound implies, or its lower bound if `sign` is negative."""
    half_width = estimate.high - estimate.value if sign > 0 else estimate.value - estimate.low
    return half_width / Z_95
