"""The titles of metrics, and the formatting of their values."""

import math
from dataclasses import dataclass, replace
from decimal import Decimal

from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions
from foldwise.evaluation.record import RunRecord
from foldwise.metrics.definitions import METRICS
from foldwise.stats.calibration import CALIBRATION_TITLES
from foldwise.stats.estimates import Estimate
from foldwise.utils.formatting import format_score

HEADLINE_METRICS = ("auc", "accuracy", "log_loss", "rmse", "mae", "r2")
PERCENTAGE_METRICS = ("accuracy", "balanced_accuracy", "precision", "recall")
ZERO_BASELINE_METRICS = ("r2", "gini", "mcc")
# With two classes these refer to the positive class. With more they are macro averages, as AUC and Gini are.
CLASS_SPECIFIC_METRICS = ("precision", "recall", "f1", "average_precision", "lift", *CALIBRATION_TITLES)
TARGET_UNIT_METRICS = ("rmse", "mae")
EPONYMOUS_METRICS = ("gini", "brier")
METRIC_DESCRIPTIONS = {
    "auc": "Ranking quality. 1 is perfect.",
    "accuracy": "Rows classified correctly.",
    "log_loss": "Error of the probabilities. Lower is better.",
    "rmse": "Root mean squared error. Large errors count more.",
    "mae": "Mean absolute error.",
    "r2": "Fraction of the variance explained.",
    "gini": "Ranking quality, from 0 to 1.",
    "ks": "Largest separation between the classes.",
    "precision": "Predicted positives that are positive.",
    "recall": "Positive rows that are detected.",
}


@dataclass(frozen=True)
class MetricSummary:
    """The estimate of one metric, formatted for display."""

    title: str
    value: str
    interval: str
    baseline: str
    description: str
    development_value: str = ""  # In a validation, the estimate of the run that trained the model.
    range_fraction: str = ""  # An error, as a percentage of the target's range.


def get_metric_title(metric_name: str) -> str:
    """Return the title of a built-in metric, or the name of a custom one."""
    if metric_name in METRICS:
        return METRICS[metric_name].title
    return CALIBRATION_TITLES.get(metric_name, metric_name)


def get_inline_title(metric_name: str) -> str:
    """Return a metric's title as it is capitalized inside a sentence."""
    title = get_metric_title(metric_name)
    if metric_name in METRICS and metric_name not in EPONYMOUS_METRICS and title[1].islower():
        return title[0].lower() + title[1:]
    return title


def get_positive_class_title(record: RunRecord, metric_name: str) -> str:
    """Return a metric's title with the name of the positive class."""
    return f'{get_metric_title(metric_name)} for "{record.data.pos_label}"'


def get_qualified_title(record: RunRecord, metric_name: str) -> str:
    """Return a metric's title, with the class or the averaging that it refers to."""
    if len(record.data.classes) > 2 and metric_name in (*CLASS_SPECIFIC_METRICS, "auc", "gini"):
        return f"{get_metric_title(metric_name)}, macro average"
    if metric_name in CLASS_SPECIFIC_METRICS:
        return get_positive_class_title(record, metric_name)
    return get_metric_title(metric_name)


def get_unit_title(record: RunRecord, metric_name: str) -> str:
    """Return `get_qualified_title`, with the target's name for an error that is in the target's units."""
    title = get_qualified_title(record, metric_name)
    return f"{title} of {record.data.target_name}" if metric_name in TARGET_UNIT_METRICS else title


def get_headline_metric_names(record: RunRecord) -> list[str]:
    """Return the metrics that the summary shows. Scores without predicted classes get more ranking metrics."""
    estimates = record.scores.estimates
    ranking_metrics = () if "accuracy" in estimates else ("gini", "ks")
    metric_names = dict.fromkeys([*HEADLINE_METRICS, *ranking_metrics, record.scores.metric_name])
    return [name for name in metric_names if name in estimates]


def format_metric_decimal(metric_name: str, score: float) -> str:
    """Format a score as a decimal. One that differs from a zero baseline only by rounding error becomes 0."""
    if metric_name in ZERO_BASELINE_METRICS and abs(score) < 1e-9:
        score = 0.0
    return format_score(score)


def format_metric_value(metric_name: str, score: float) -> str:
    """Format a score as a percentage or a decimal, as is customary for the metric."""
    if metric_name in PERCENTAGE_METRICS and math.isfinite(score):
        return format_percent(score)
    return format_metric_decimal(metric_name, score)


def format_interval(metric_name: str, estimate: Estimate) -> str:
    """Format an estimate's confidence interval."""
    if not math.isfinite(estimate.low):
        return "undefined"
    return f"{format_metric_value(metric_name, estimate.low)} to {format_metric_value(metric_name, estimate.high)}"


def format_range(low: float, high: float) -> str:
    """Format two scores as "low to high"."""
    return f"{format_score(low)} to {format_score(high)}"


def format_target_range(low: float, high: float) -> str:
    """Format a range of target values, with the digits that tell its ends apart. One value stands alone."""
    for digit_count in range(4, 17):
        ends = [Decimal(f"{value:.{max(digit_count, len(f'{abs(value):.0f}'))}g}") for value in (low, high)]
        if ends[0] != ends[1] or low == high:
            break
    return " to ".join(dict.fromkeys(f"{end:,f}" for end in ends))


def format_percent(fraction: float | None) -> str:
    """Format a fraction as a percentage with one decimal, or more where that leaves under two significant digits."""
    if fraction is None or not math.isfinite(fraction):
        return "-"
    if 0 < abs(fraction) < 0.001:
        return f"{fraction:.3%}"
    if 0 < abs(fraction) < 0.01:
        return f"{fraction:.2%}"
    return f"{fraction:.1%}"


def format_probability(probability: float) -> str:
    """Format a posterior probability, which is never rounded to 0% or 100%."""
    if probability > 0.99:
        return "over 99%"
    if probability < 0.01:
        return "under 1%"
    return f"{probability:.0%}"


def format_p_value(p_value: float, equals_sign: str = "") -> str:
    """Format a p-value. `equals_sign` precedes it unless it is given as an upper bound."""
    return "< 0.0001" if p_value < 1e-4 else f"{equals_sign}{p_value:.2g}"


def format_amount(amount: float) -> str:
    """Format an amount of money or a sum of sample weights."""
    if abs(amount) >= 1000 or amount == round(amount):
        return f"{amount + 0:,.0f}"  # Adding zero turns -0.0 into 0.0.
    return f"{amount:,.2f}" if abs(amount) >= 1 else format_score(amount)


def _summarize_estimate(
    title: str, metric_name: str, estimate: Estimate, development_estimate: Estimate | None = None
) -> MetricSummary:
    return MetricSummary(
        title=title,
        value=format_metric_value(metric_name, estimate.value),
        interval=format_interval(metric_name, estimate),
        baseline=format_metric_value(metric_name, estimate.baseline),
        description=METRIC_DESCRIPTIONS.get(metric_name, ""),
        development_value=format_metric_value(metric_name, development_estimate.value) if development_estimate else "",
    )


def summarize_metric(record: RunRecord, metric_name: str) -> MetricSummary:
    """Format one of the run's estimates."""
    title = get_unit_title(record, metric_name)
    estimate = record.scores.estimates[metric_name]
    return _summarize_estimate(title, metric_name, estimate, record.get_development_estimate(metric_name))


def summarize_positive_class(oof: OutOfFoldPredictions) -> dict[str, MetricSummary]:
    """Format the one-vs-rest estimates of a multiclass run's positive class, by metric name."""
    return {
        metric_name: _summarize_estimate(get_positive_class_title(oof.record, metric_name), metric_name, estimate)
        for metric_name, estimate in oof.positive_class_estimates.items()
    }


def summarize_headline_metrics(oof: OutOfFoldPredictions) -> list[MetricSummary]:
    """Format the estimates that the report shows first."""
    summaries = list(summarize_positive_class(oof).values())
    for name in get_headline_metric_names(oof.record):
        summary = summarize_metric(oof.record, name)
        summaries.append(replace(summary, range_fraction=format_range_fraction(oof, name)))
    return summaries


def format_range_fraction(oof: OutOfFoldPredictions, metric_name: str) -> str:
    """Format an error as a percentage of the target's range. Empty for another metric or a constant target."""
    if metric_name not in TARGET_UNIT_METRICS:
        return ""
    target_range = float(oof.y_true.max()) - float(oof.y_true.min())
    return format_percent(oof.record.scores.estimates[metric_name].value / target_range) if target_range else ""


def describe_top_decile(record: RunRecord, lift: float) -> str:
    """State the lift of the top decile for the positive class."""
    condition = f'"{record.data.target_name}" is "{record.data.pos_label}"'
    if not math.isfinite(lift):
        return f"There is no row where {condition}."
    return f"Rows where {condition} are {lift:.1f} times as frequent in the top 10% as overall."
