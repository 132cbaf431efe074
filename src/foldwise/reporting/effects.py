"""The selection of the feature effects that the report shows, and a sentence for each."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from foldwise.evaluation.explanation import describe_effect_coverage, describe_missing_effects
from foldwise.evaluation.importance_agreement import find_disagreements
from foldwise.evaluation.record import RunRecord
from foldwise.utils.arrays import Float64Array
from foldwise.utils.formatting import format_names, format_score

MAX_DISPLAYED_EFFECTS = 12
MAX_DISPLAYED_CLASSES = 6
MIN_RELATIVE_STRENGTH = 0.05  # Relative to the strongest effect.
MONOTONIC_TOLERANCE = 0.15  # A reversal below this fraction of a curve's range does not change its description.
MIN_DESCRIBED_FRACTION = 0.01  # A rarer category or tail is described only if there is nothing else.
CONTINUOUS_KINDS = ("number", "date")
MAX_SIGNIFICANT_DIGITS = 17
DISAGREEMENT_TEMPLATES = {
    "unconfirmed": (
        "For {}, the effect is sizable but the importance is small or uncertain: the model responds to the feature, "
        "and the held-out rows do not confirm that this improves its score."
    ),
    "interaction": (
        "For {}, the importance is larger than the effect suggests: the feature acts together with others, "
        "or on few rows, and an average effect hides that."
    ),
}


@dataclass(frozen=True, eq=False)
class FeatureEffect:
    """One accumulated local effect curve: that of a feature, or of a date's month, weekday or hour."""

    record: RunRecord
    feature_name: str
    kind: str
    points: pl.DataFrame  # The columns `value`, `position` and `share`. A missing value is the last point.
    curves: dict[int, Float64Array]  # The effect at each point, by output index.

    @property
    def is_cyclic(self) -> bool:
        """Whether this is the effect of a calendar component of a date."""
        return self.kind not in (*CONTINUOUS_KINDS, "category", "word")

    @property
    def chart_name(self) -> str:
        """The name by which `Result.plot` draws it."""
        return f"effect:{self.feature_name}:{self.kind}" if self.is_cyclic else f"effect:{self.feature_name}"

    @cached_property
    def _strengths(self) -> dict[int, float]:
        fractions = self.points["share"].to_numpy()
        return {output_index: float(np.sqrt(fractions @ curve**2)) for output_index, curve in self.curves.items()}

    @property
    def strength(self) -> float:
        """The root mean square of the effect over the rows, on the output that it moves most."""
        return self._strengths[self.main_output_index]

    @cached_property
    def main_output_index(self) -> int:
        """The output that the feature moves most."""
        return max(self._strengths, key=self._strengths.__getitem__)

    def describe(self) -> str:
        """Return a sentence on how the main output depends on the feature."""
        curve = self.curves[self.main_output_index]
        if not np.abs(curve).max():
            predicate = f"does not depend on {self.feature_name}"
        elif self.kind in CONTINUOUS_KINDS:
            predicate = self._describe_continuous(curve)
        elif self.kind == "word":
            predicate = self._describe_words(curve)
        else:
            predicate = self._describe_categories(curve)
        return f"{self._describe_output()} {predicate}."

    def _describe_output(self) -> str:
        data = self.record.data
        if not data.classes:
            return "The prediction"
        output_name = "probability" if self.record.has_probabilities else "score"
        label = data.classes[self.main_output_index]
        if isinstance(label, str):
            return f'The {output_name} of "{label}"'
        return f"The {output_name} of {data.target_name} = {label}"

    def _format_change(self, change: float) -> str:
        if not self.record.has_probabilities:
            return format_score(abs(change))
        points = 100 * min(abs(change), 1)  # Local effects from different rows can accumulate to slightly over 1.
        if points >= 9.5:
            return f"{points:.0f} points"
        return f"{points:.1f} points" if points >= 0.1 else f"{points:.3f} points"

    def _format_position(self, point_index: int) -> str:
        """Format a grid point with the fewest significant digits that distinguish all the points."""
        if self.kind == "date":
            return str(self.points["value"][point_index])
        positions = self.points["position"].drop_nulls()
        digit_count = 3
        while digit_count < MAX_SIGNIFICANT_DIGITS and not positions.round_sig_figs(digit_count).is_unique().all():
            digit_count += 1
        position = positions[point_index]
        separator = "" if abs(position) < 10_000 else ","  # A year takes no comma.
        precision = f".{digit_count}g" if abs(position) < 10**digit_count else ".0f"
        return format(position, separator + precision)

    def _describe_continuous(self, curve: Float64Array) -> str:
        grid_size = self.points["value"].count()
        fractions = self.points["share"][:grid_size].to_numpy()
        tail_fractions = np.minimum(fractions.cumsum(), fractions[::-1].cumsum()[::-1])
        central_indices = np.flatnonzero(tail_fractions >= MIN_DESCRIBED_FRACTION / 2 * fractions.sum())
        if len(central_indices) < 2 or not np.ptp(curve[central_indices]):
            central_indices = np.arange(grid_size)
        predicate = self._describe_shape(curve[central_indices], central_indices.tolist())

        if len(curve) > grid_size:
            missing_effect = curve[grid_size] - np.average(curve[:grid_size], weights=fractions)
            if abs(missing_effect) > MONOTONIC_TOLERANCE * np.ptp(curve[central_indices]):
                direction = "higher" if missing_effect > 0 else "lower"
                change = self._format_change(missing_effect)
                predicate += f"; it is {change} {direction} where {self.feature_name} is missing"
        return predicate

    def _describe_shape(self, curve: Float64Array, point_indices: list[int]) -> str:
        """Describe a curve as constant, monotonic, unimodal or irregular."""
        name = self.feature_name
        effect_range = float(np.ptp(curve))
        if not effect_range:
            return f"is the same for every value of {name}"

        def is_increasing(segment: Float64Array) -> bool:
            return bool((np.maximum.accumulate(segment) - segment).max() <= MONOTONIC_TOLERANCE * effect_range)

        min_index = int(curve.argmin())
        max_index = int(curve.argmax())
        min_position = self._format_position(point_indices[min_index])
        max_position = self._format_position(point_indices[max_index])
        change = self._format_change(effect_range)
        condition = f"as {name} {'advances' if self.kind == 'date' else 'rises'}"
        if is_increasing(curve):
            return f"rises by {change} {condition} from {min_position} to {max_position}"
        if is_increasing(-curve):
            return f"falls by {change} {condition} from {max_position} to {min_position}"
        if is_increasing(curve[: max_index + 1]) and is_increasing(-curve[max_index:]):
            return f"rises {condition} to {max_position} and then falls, over a range of {change}"
        if is_increasing(-curve[: min_index + 1]) and is_increasing(curve[min_index:]):
            return f"falls {condition} to {min_position} and then rises, over a range of {change}"
        return f"goes up and down with {name}, and is {change} higher at {max_position} than at {min_position}"

    def _describe_categories(self, curve: Float64Array) -> str:
        indices = np.flatnonzero(self.points["share"].to_numpy() >= MIN_DESCRIBED_FRACTION)
        if len(indices) < 2 or not np.ptp(curve[indices]):
            indices = np.arange(len(curve))
        max_index = int(indices[curve[indices].argmax()])
        min_index = int(indices[curve[indices].argmin()])
        change = self._format_change(curve[max_index] - curve[min_index])
        categories = [self.points["value"][max_index], self.points["value"][min_index]]
        if self.is_cyclic:
            subject = f"the {self.kind} of {self.feature_name}"
        else:
            subject = self.feature_name
            categories = ["missing" if category is None else f'"{category}"' for category in categories]
        return f"is {change} higher where {subject} is {categories[0]} than where it is {categories[1]}"

    def _describe_words(self, curve: Float64Array) -> str:
        extreme_indices = {}
        if curve.max() > 0:
            extreme_indices["rises"] = int(curve.argmax())
        if curve.min() < 0:
            extreme_indices["falls"] = int(curve.argmin())
        phrases = [
            f'{verb} by {self._format_change(curve[index])} with the word "{self.points["value"][index]}"'
            for verb, index in extreme_indices.items()
        ]
        return f"{', and '.join(phrases)} in {self.feature_name}"


def list_effects(record: RunRecord) -> list[FeatureEffect]:
    """Return every effect, strongest first, on the positive class or else on the most affected outputs."""
    if record.explanation is None or record.explanation.effect_curves.is_empty():
        return []
    effect_curves = record.explanation.effect_curves
    if record.data.pos_label is None:
        variances = effect_curves.group_by("output").agg(variance=(pl.col("share") * pl.col("effect") ** 2).sum())
        output_indices = sorted(variances.sort("variance", "output").tail(MAX_DISPLAYED_CLASSES)["output"])
    else:
        output_indices = [record.data.classes.index(record.data.pos_label)]

    effects = []
    for (feature_name, kind), frame in effect_curves.partition_by("input", "kind", as_dict=True).items():
        curves = frame["effect"].to_numpy().reshape(len(record.data.classes) or 1, -1)
        displayed_curves = {output_index: curves[output_index] for output_index in output_indices}
        effects.append(
            FeatureEffect(record, str(feature_name), str(kind), frame.head(curves.shape[1]), displayed_curves)
        )
    return sorted(effects, key=lambda effect: -effect.strength)


def list_constrained_effects(record: RunRecord) -> list[FeatureEffect]:
    """Return the effects of the features that have a monotonic constraint, strongest first."""
    monotonic = record.data.monotonic
    return [effect for effect in list_effects(record) if effect.feature_name in monotonic] if monotonic else []


def select_strong_effects(effects: list[FeatureEffect]) -> list[FeatureEffect]:
    """Return those of the sorted `effects` that are worth a chart."""
    return [
        effect
        for effect in effects[:MAX_DISPLAYED_EFFECTS]
        if effect.strength > MIN_RELATIVE_STRENGTH * effects[0].strength
    ]


def describe_disagreements(record: RunRecord) -> list[str]:
    """Return a sentence for each way in which the features' importances and effects disagree."""
    strength_by_feature: dict[str, float] = {}
    for effect in list_effects(record):  # A date has several curves.
        strength_by_feature[effect.feature_name] = math.hypot(
            strength_by_feature.get(effect.feature_name, 0), effect.strength
        )
    disagreements = find_disagreements(record.require_explanation().importance, strength_by_feature)
    sentences = []
    for kind, template in DISAGREEMENT_TEMPLATES.items():
        feature_names = [name for name, disagreement in disagreements.items() if disagreement == kind]
        if feature_names:
            sentences.append(template.format(format_names(feature_names, MAX_DISPLAYED_EFFECTS)))
    return sentences


def introduce_effects(record: RunRecord) -> str:
    """Explain the charts of the effects, or why there are none."""
    effects = list_effects(record)
    if not effects:
        return f"The features' effects are not shown. {describe_missing_effects(record)}"
    strong_effects = select_strong_effects(effects)
    if not strong_effects:
        return "No feature affects the final model's predictions."
    introduction = (
        "Each effect shows how the final model's prediction changes with one feature, relative to the average, among "
        "rows that are otherwise similar (accumulated local effects). Gray bars and percentages show the distribution "
        "of the rows. These are associations that the model learned, and need not be causal."
    )
    charted_names = {effect.feature_name for effect in strong_effects}
    omitted_names = [effect.feature_name for effect in effects if effect.feature_name not in charted_names]
    if omitted_names:
        introduction += f" Weaker, and not charted: {format_names(omitted_names)}."
    if len({effect.feature_name for effect in effects}) < len(record.data.feature_names):
        introduction += f" {describe_effect_coverage(record)}"
    if len(record.require_explanation().importance):
        introduction += (
            " An effect is a change in the prediction, and importance is a change in the held-out score, "
            "so their orders can differ."
        )
        introduction = " ".join([introduction, *describe_disagreements(record)])
    return introduction
