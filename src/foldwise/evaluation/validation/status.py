"""The status of a validation, and the verdict that states it."""

from typing import NamedTuple

from foldwise.evaluation.record import RunRecord, ValidationStatus
from foldwise.evaluation.validation.degradation import get_skill_metric_name, is_small_sample
from foldwise.metrics.definitions import METRICS
from foldwise.utils.finding import SERIOUS
from foldwise.utils.formatting import format_score, pluralize

# A model is not stable unless the confidence interval excludes a loss of this size.
AUC_NONINFERIORITY_MARGIN = 0.15
ERROR_NONINFERIORITY_RATIO = 1.5

# The findings that make the status "degraded" if they are serious, in order of precedence.
CONCLUSION_BY_FINDING_CODE = {
    "broken_input": "The model does not hold on these rows, because a feature that it relies on is corrupt",
    "performance_dropped": "The model does not hold",
    "miscalibrated": "The model's probabilities are miscalibrated, but its ranking is not significantly worse",
    "biased_predictions": "The model's predictions are biased, but its RMSE is not significantly worse",
}


class Verdict(NamedTuple):
    """A status, and one or two sentences that give the reason for it."""

    status: ValidationStatus
    message: str


def decide_status(record: RunRecord) -> Verdict:
    """Return the verdict on the validation `record`, from its estimates and its findings.

    "degraded" requires evidence of a fault, and "stable" requires enough new rows to exclude a large one. Drift alone
    decides neither, because a model can be right on a different population.
    """
    serious_codes = {finding.code for finding in record.findings if finding.weight == SERIOUS}
    for code, conclusion in CONCLUSION_BY_FINDING_CODE.items():
        if code in serious_codes:
            return Verdict("degraded", _append_scores(conclusion, record))
    if "rows_in_training" in serious_codes:
        return Verdict("inconclusive", _describe_training_rows(record))
    if not record.scores.estimates:
        return Verdict("inconclusive", _describe_drift(record))
    if record.get_development_estimate(get_skill_metric_name(record)) is None:
        return Verdict("inconclusive", _append_scores("The model file has no estimate to compare with", record))
    if is_small_sample(record) or not _is_noninferior(record):
        return Verdict("inconclusive", _append_scores("These rows are too few to show whether the model holds", record))
    return Verdict("stable", _append_scores("The model holds", record))


def _is_noninferior(record: RunRecord) -> bool:
    metric_name = get_skill_metric_name(record)
    estimate = record.scores.estimates[metric_name]
    development_score = record.require_validation().development_estimates[metric_name].value
    if record.data.classes:
        return estimate.low > development_score - AUC_NONINFERIORITY_MARGIN
    return estimate.high <= development_score * ERROR_NONINFERIORITY_RATIO


def _append_scores(conclusion: str, record: RunRecord) -> str:
    if not record.scores.estimates:
        return f"{conclusion}."
    metric = METRICS[get_skill_metric_name(record)]
    estimate = record.scores.estimates[metric.name]
    interval = f"{format_score(estimate.low)} to {format_score(estimate.high)}"
    message = f"{conclusion}: {metric.title} is {format_score(estimate.value)} ({interval})"
    if record.require_validation().training_row_count:
        message += f" on the {pluralize(record.data.row_count, 'row')} that did not train it"
    if development_estimate := record.get_development_estimate(metric.name):
        message += f", against {format_score(development_estimate.value)} in development"
    return _append_loss(f"{message}.", record)


def _append_loss(message: str, record: RunRecord) -> str:
    """Add a classifier's log loss or accuracy if performance dropped, since its AUC may not have."""
    metric = METRICS["log_loss" if record.has_probabilities else "accuracy"]
    development_estimate = record.get_development_estimate(metric.name)
    if development_estimate is None or all(finding.code != "performance_dropped" for finding in record.findings):
        return message
    score = format_score(record.scores.estimates[metric.name].value)
    return f"{message} {metric.title} is {score}, against {format_score(development_estimate.value)}."


def _describe_training_rows(record: RunRecord) -> str:
    training_row_count = record.require_validation().training_row_count
    if training_row_count == record.data.row_count:
        return "All of these rows trained the model, so they cannot show whether it holds. Validate it on new rows."
    return (
        f"{training_row_count:,} of these {pluralize(record.data.row_count, 'row')} trained the model, "
        "and the others are too few to show whether it holds. Validate it on new rows."
    )


def _describe_drift(record: RunRecord) -> str:
    if any(finding.code in ("input_drift", "score_drift") for finding in record.findings):
        conclusion = "These rows have drifted from the training rows."
    elif record.require_validation().drift.is_empty():
        conclusion = "The features of these rows could not be checked for drift."
    else:
        conclusion = "No drift was found in these rows."
    return f"{conclusion} Without target values, the model's performance on them is unknown."
