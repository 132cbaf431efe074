"""The data of the report's threshold slider: the confusion matrix, the rates and the profit at each position."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from foldwise.evaluation.out_of_fold.threshold_sweep import ThresholdOutcome, ThresholdSweep
from foldwise.evaluation.record import RunRecord
from foldwise.reporting.text.decision_threshold import RATE_TITLES, describe_threshold_rule
from foldwise.reporting.text.metrics import format_amount, format_percent

RULE_LABELS = {"model": "none: the model's own decisions", "expected_profit": "cost over revenue, for each row"}
MIN_DENOMINATOR = 1e-9  # A smaller sum of weights is rounding error.


@dataclass(frozen=True)
class SliderPosition:
    """What the slider shows at one threshold. `slider.js` reads these fields."""

    threshold: float
    label: str
    rule: str  # A sentence, without its period, on how the classes are predicted.
    confusion_matrix: list[list[float]]
    table_rows: list[tuple[str, str, str]]  # The title, the value and the counts of each rate.

    @classmethod
    def from_outcome(cls, record: RunRecord, outcome: ThresholdOutcome, model_rule: str) -> Self:
        """Format the outcome of one threshold. `model_rule` describes an outcome that no threshold gives."""
        table_rows = []
        for rate_name, (numerator, denominator) in outcome.compute_rates().items():
            rate = numerator / denominator if denominator > MIN_DENOMINATOR else None
            counts = f"{format_amount(round(numerator, 2))} of {format_amount(round(denominator, 2))}"
            table_rows.append((RATE_TITLES[rate_name], format_percent(rate), counts))
        if outcome.profit is not None:
            basis = "estimated" if outcome.is_profit_estimate else "uncorrected"
            table_rows.append(("Profit", format_amount(round(outcome.profit, 6)), basis))
        label = RULE_LABELS.get(outcome.rule) or np.format_float_positional(outcome.threshold, trim="-")
        rule = model_rule if outcome.rule in RULE_LABELS else describe_threshold_rule(record, label)
        matrix = [[abs(round(weight, 4)) for weight in row] for row in outcome.confusion_matrix]
        return cls(outcome.threshold, label, rule, matrix, table_rows)


@dataclass(frozen=True)
class ThresholdSlider:
    """The positions in ascending order of threshold, and the initial one, which shows the model's own decisions."""

    positions: list[SliderPosition]
    initial_position: SliderPosition

    @classmethod
    def from_sweep(cls, record: RunRecord, sweep: ThresholdSweep, model_rule: str) -> Self:
        """Format every outcome of a sweep."""
        positions = [SliderPosition.from_outcome(record, outcome, model_rule) for outcome in sweep.outcomes]
        return cls(positions, SliderPosition.from_outcome(record, sweep.model_outcome, model_rule))
