"""Sentences that say which of two models is better, and with what probability."""

from collections.abc import Mapping
from typing import Any

from foldwise.evaluation.record import CURRENT_MODEL_LABEL, RunRecord
from foldwise.reporting.text.metrics import format_probability, format_range, get_inline_title
from foldwise.reporting.text.validation_scheme import describe_selection_rows, has_test_set
from foldwise.utils.formatting import format_score

# The posterior probabilities from which a verdict is stated plainly, or with "probably".
CONFIDENT_PROBABILITY = 0.95
LIKELY_PROBABILITY = 0.8

type ComparisonRow = Mapping[str, Any]


def _swap_models(comparison: ComparisonRow) -> ComparisonRow:
    """Return the same comparison from the other model's side."""
    return {
        **comparison,
        "model": comparison["against"],
        "against": comparison["model"],
        "better": comparison["worse"],
        "worse": comparison["better"],
        "difference": -comparison["difference"],
        "low": -comparison["high"],
        "high": -comparison["low"],
    }


def _describe_difference(comparison: ComparisonRow) -> str:
    direction = "higher"
    if comparison["difference"] < 0:
        comparison = _swap_models(comparison)
        direction = "lower"
    interval = format_range(comparison["low"], comparison["high"])
    size = format_score(comparison["difference"])
    return f"its {get_inline_title(comparison['metric'])} is {size} {direction} (95% interval {interval})"


def describe_comparison(comparison: ComparisonRow, subject: str, other_model: str, qualifier: str = "") -> str:
    """State the verdict on `subject`, the difference, and the probability that it exceeds the margin."""
    direction = "better" if comparison["better"] >= comparison["worse"] else "worse"
    is_likely = comparison[direction] >= LIKELY_PROBABILITY
    margin = f"the margin of {format_score(comparison['margin'])}"
    event = f"it is {direction} by more than {margin}"
    probability = comparison[direction]
    if comparison["equivalent"] >= LIKELY_PROBABILITY:
        event = f"they differ by less than {margin}"
        probability = comparison["equivalent"]
        verdict = "is as good as" if probability >= CONFIDENT_PROBABILITY else "is probably as good as"
    elif comparison["low"] > 0 or comparison["high"] < 0:
        verdict = f"is {direction} than" if is_likely else f"is slightly {direction} than"
    else:
        verdict = f"is probably {direction} than" if is_likely else "cannot be distinguished from"
    return (
        f"{subject} {verdict} {other_model}{qualifier}: {_describe_difference(comparison)}, "
        f"and the probability that {event} is {format_probability(probability)}."
    )


def describe_best_model(record: RunRecord) -> str:
    """Compare the leading model with the runner-up, or return "" if the run has one model."""
    comparisons: list[ComparisonRow] = list(record.model_comparisons.rows(named=True))
    if not comparisons:
        return ""
    comparisons += [_swap_models(comparison) for comparison in comparisons]

    def get_advantage(comparison: ComparisonRow) -> float:
        return float(comparison["better"] - comparison["worse"])

    model_names = dict.fromkeys(comparison["model"] for comparison in comparisons)
    hardest_comparisons = [
        min((comparison for comparison in comparisons if comparison["model"] == name), key=get_advantage)
        for name in model_names
    ]
    leading_comparison = max(hardest_comparisons, key=get_advantage)
    subject = f'"{leading_comparison["model"]}"'
    other_model = f'"{leading_comparison["against"]}"'
    model_count = len(record.require_search().model_estimates)
    if model_count > 2:
        subject = f"{subject} leads the {model_count} models, and"
        other_model = f"the runner-up, {other_model}"
    qualifier = f" on {describe_selection_rows(record)}" if has_test_set(record) else ""
    return describe_comparison(leading_comparison, subject, other_model, qualifier)


def describe_reference_comparison(record: RunRecord) -> str:
    """Compare the run's model with the reference column, or return "" if there is none."""
    column_name = record.analysis.reference_column
    if not column_name:
        return ""
    comparisons = record.analysis.comparisons.filter(model=CURRENT_MODEL_LABEL).rows(named=True)
    if not comparisons:
        return f'Too few rows have a score in "{column_name}" to compare with it.'
    return describe_comparison(comparisons[0], get_subject_name(record), f'"{column_name}"')


def get_subject_name(record: RunRecord) -> str:
    """Return how a sentence refers to what the run evaluated."""
    return "The model" if record.external_scores is None else "The score"
