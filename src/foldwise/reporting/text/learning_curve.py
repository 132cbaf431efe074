"""The sentence on whether more rows would help."""

from foldwise.evaluation.refit_results import LearningCurve, LearningTrend
from foldwise.reporting.text.metrics import format_range, get_inline_title
from foldwise.utils.formatting import format_score

TREND_CONCLUSIONS: dict[LearningTrend, str] = {
    "improving": "More rows would probably help",
    "flat": "More rows are unlikely to help",
    "inconclusive": "It is unclear whether more rows would help",
    "no_skill": "The model is no better than the baseline, so there is no evidence that more rows would help",
}


def describe_learning_curve(curve: LearningCurve, metric_name: str) -> str:
    """State the trend, and the change between the last two training sizes on which it is based."""
    conclusion = TREND_CONCLUSIONS[curve.trend]
    change = curve.last_change
    if change is None:
        return f"{conclusion}: the model could not be fitted and compared on fewer training rows."
    previous_point, last_point = curve.points[-2:]
    return (
        f"{conclusion}: from {previous_point.train_size:,} to {last_point.train_size:,} training rows, "
        f"{get_inline_title(metric_name)} changed by {format_score(change.difference)} "
        f"(95% interval {format_range(change.low, change.high)})."
    )
