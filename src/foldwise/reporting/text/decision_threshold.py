"""Sentences about the decision threshold and its profit."""

from decimal import Decimal

from foldwise.evaluation.analysis.expected_profit import uses_expected_profit
from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions
from foldwise.evaluation.out_of_fold.profit import ProfitEstimate
from foldwise.evaluation.record import RunRecord
from foldwise.reporting.text.metrics import format_amount, get_inline_title
from foldwise.reporting.text.validation_scheme import describe_scored_rows, describe_selection_rows, has_test_set
from foldwise.stats.operating_point import OperatingPoint, RateEstimate
from foldwise.utils.messages import Param

RATE_TITLES = {
    "predicted_positive": "Predicted positive",
    "sensitivity": "Recall (sensitivity)",
    "specificity": "Specificity",
    "ppv": "Precision (PPV)",
    "npv": "NPV",
}


def get_labeled_rates(point: OperatingPoint) -> dict[str, RateEstimate]:
    """Return the rates at an operating point by their titles."""
    rates = {"sensitivity": point.sensitivity, "specificity": point.specificity, "ppv": point.ppv, "npv": point.npv}
    return {RATE_TITLES[name]: rate for name, rate in rates.items()}


def _is_bias_corrected(record: RunRecord) -> bool:
    """Return whether the threshold was scored on the rows that selected it. A model file does not record that."""
    return record.model_file is None and not has_test_set(record)


def describe_threshold_rule(record: RunRecord, threshold: object) -> str:
    """Return a sentence, without its period, on the class that `threshold` predicts."""
    return f'"{record.data.pos_label}" is predicted for scores of {threshold} or more'


def describe_decision_rule(record: RunRecord) -> str:
    """Return a sentence, without its period, on how the run's scores become classes."""
    if uses_expected_profit(record):
        return f'"{record.data.pos_label}" is predicted where its probability times the revenue exceeds the cost'
    if record.threshold is not None:
        return describe_threshold_rule(record, record.threshold)
    return "The most probable class is predicted" if record.has_probabilities else "The model's own class is predicted"


def describe_threshold(record: RunRecord) -> str:
    """State the threshold and how it was chosen."""
    return f"{describe_decision_rule(record)}. {describe_threshold_origin(record)}"


def describe_threshold_origin(record: RunRecord) -> str:
    """State how the threshold was chosen, in a sentence that follows `describe_decision_rule`."""
    point = record.analysis.operating_point
    assert point is not None
    if record.threshold is None:
        return "No threshold was set."
    if uses_expected_profit(record):
        return f"A row that lacks an amount needs {point.threshold} or more."
    correction = ", and its rates are corrected for that choice" if _is_bias_corrected(record) else ""
    selection = f"on {describe_selection_rows(record)}{correction}"
    origins = {
        "given": "The threshold was given.",
        "run": "The threshold is the run's." if record.external_scores else "The model keeps that threshold.",
        "profit": f"That threshold was the most profitable {selection}.",
        "metric": f"That threshold had the best {get_inline_title(record.scores.metric_name)} {selection}.",
    }
    return origins[point.source]


def describe_threshold_profit(record: RunRecord) -> str:
    """State the profit at the run's threshold, or return "" if there is none."""
    point = record.analysis.operating_point
    if point is None or point.profit is None:
        return ""
    correction = ", corrected for that choice" if point.source == "profit" and _is_bias_corrected(record) else ""
    advice = " That is a loss, so acting on no row is better." if point.profit < 0 else ""
    return f"It earns {format_amount(point.profit)} on {describe_scored_rows(record)}{correction}.{advice}"


def describe_cost_benefit(oof: OutOfFoldPredictions) -> str:
    """Return a phrase that gives the revenue and the cost."""

    def format_amount_spec(name: str) -> str:
        amount = oof.cost_benefit[name]
        return f'"{amount}"' if isinstance(amount, str) else f"{Decimal(f'{amount:.12g}'):,f}"

    revenue = format_amount_spec("revenue")
    cost = format_amount_spec("cost")
    return f"a revenue of {revenue} for each true positive and a cost of {cost} for each selected row"


def describe_estimated_profit(record: RunRecord, estimate: ProfitEstimate) -> str:
    """State the profit of the recommended rule."""
    cutoff = estimate.cutoff
    if estimate.origin != "model" and cutoff.threshold is None:
        return "No threshold makes a profit."
    condition = f"from scores of {cutoff.threshold} or more"
    if estimate.origin == "model" and uses_expected_profit(record):
        condition = "from the rows with a positive expected profit"
    elif cutoff.threshold is None:
        condition = "from the model's own decisions"
    return f"Estimated profit: {format_amount(cutoff.profit)} on {describe_scored_rows(record)}, {condition}."


def describe_profit_basis(record: RunRecord, estimate: ProfitEstimate) -> str:
    """State where the recommended rule comes from, and warn if it makes a loss."""
    point = record.analysis.operating_point
    is_run_tuned = estimate.origin == "model" and point is not None and point.source == "profit"
    if estimate.origin == "search" or (is_run_tuned and _is_bias_corrected(record)):
        basis = "The threshold was chosen on these rows, and the profit is corrected for that choice."
    elif estimate.origin == "break_even":
        basis = "The threshold is the cost over the revenue, so these rows did not choose it."
    else:
        basis = "The rule was not tuned on these rows."
    return f"{basis} That is a loss, so acting on no row is better." if estimate.cutoff.profit < 0 else basis


def format_predict_flags(record: RunRecord, estimate: ProfitEstimate, label: object) -> str:
    """Return the flags that make `predict` apply a profitable rule. Empty if there is no model, or if it is its own."""
    cutoff = estimate.cutoff
    is_applied = estimate.origin == "model" or (
        cutoff.threshold == record.threshold and not uses_expected_profit(record)
    )
    if record.external_scores is not None or is_applied or cutoff.threshold is None or cutoff.profit <= 0:
        return ""
    params = [Param("threshold", cutoff.threshold)]
    if record.data.pos_label is None:
        params.append(Param("positive", str(label)))
    return " ".join(param.to_flag() for param in params)
