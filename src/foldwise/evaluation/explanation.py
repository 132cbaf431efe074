"""What a run stores to explain its model: its weights, the effect of each feature, and synthetic background rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl

from foldwise.dataset.problem import Problem
from foldwise.estimators.predictor import Predictor
from foldwise.evaluation.record import RunRecord
from foldwise.execution.thread_pool import ThreadPool
from foldwise.inspection.ale import compute_ale
from foldwise.inspection.attributions import resolve_output_index
from foldwise.inspection.background import make_background
from foldwise.inspection.training_sample import TrainingSample
from foldwise.inspection.weights import build_network_weights_table, try_build_coefficients_table
from foldwise.io.column_names import resolve_name
from foldwise.utils.exceptions import InputError
from foldwise.utils.formatting import format_names, pluralize
from foldwise.utils.messages import Message


@dataclass(frozen=True)
class PendingExplanation:
    """A sample of the training rows, which a result keeps in memory until it is explained or saved."""

    sample: TrainingSample
    thread_pool: ThreadPool

    @classmethod
    def from_problem(cls, problem: Problem, thread_pool: ThreadPool) -> Self:
        """Draw the sample from the rows of `problem`."""
        sample = TrainingSample.from_dataset(problem.schema, problem.table, problem.dataset, problem.row_indices)
        return cls(sample, thread_pool)

    def attach_background(self, predictor: Predictor) -> Predictor:
        """Return `predictor` with the background rows that Shapley values require."""
        return replace(predictor, background=make_background(self.sample))

    def add_effects(self, record: RunRecord, predictor: Predictor) -> RunRecord:
        """Return `record` with the `effect_curves` of `predictor`, or with an `effects_note` on why it has none."""
        explanation = record.require_explanation()
        ranked_features = [] if explanation.importance.is_empty() else explanation.importance["input"].to_list()
        try:
            curves = compute_ale(predictor, self.sample, ranked_features, self.thread_pool, record.data.monotonic)
        except Exception as error:  # A user's estimator can raise anything, and the run must still be saved.
            note = Message(t"The model failed on rows with one feature perturbed. {error}")
            return replace(record, explanation=replace(explanation, effects_note=note))
        if curves.is_empty():
            note = Message("No feature has ordered values, or values that occur in several rows.")
            return replace(record, explanation=replace(explanation, effects_note=note))
        return replace(record, explanation=replace(explanation, effect_curves=curves))


def add_weights(record: RunRecord, predictor: Predictor) -> RunRecord:
    """Return `record` with the weights of `predictor`, if that is a linear model or one small network."""
    explanation = replace(
        record.require_explanation(),
        coefficients=try_build_coefficients_table(predictor),
        network_weights=build_network_weights_table(predictor),
    )
    return replace(record, explanation=explanation)


def build_effects_frame(record: RunRecord, feature_names: Sequence[str], pos_label: Any) -> pl.DataFrame:
    """Return the table of `Result.effects`: the effects of `feature_names`, or of all features if it is empty.

    The effects are on the class `pos_label`, or else on the run's positive class, or else on every class.
    """
    if record.explanation is None or record.explanation.effect_curves.is_empty():
        raise InputError(t"This result has no effects. {describe_missing_effects(record)}")
    curves = record.explanation.effect_curves
    requested_names = [
        resolve_name(str(name), record.data.feature_names, "the model's features") for name in feature_names
    ]
    if requested_names:
        unmeasured_names = [name for name in requested_names if name not in curves["input"]]
        if unmeasured_names:
            raise InputError(
                f"The effect of {format_names(unmeasured_names)} was not measured. {describe_effect_coverage(record)}"
            )
        curves = curves.filter(pl.col("input").is_in(requested_names))

    is_all_numeric = (curves["kind"] == "number").all()
    value_column = pl.col("position" if is_all_numeric else "value").alias("value")
    output_index = resolve_output_index(record.data.classes, record.data.pos_label, pos_label)
    if output_index is None:
        class_labels = pl.Series("class", record.data.classes).gather(curves["output"])
        return curves.select("input", value_column, "effect", class_labels)
    return curves.filter(output=output_index).select("input", value_column, "effect")


def describe_effect_coverage(record: RunRecord) -> str:
    """Return a sentence on how many of the features have an effect curve."""
    measured_count = record.require_explanation().effect_curves["input"].n_unique()
    all_features = pluralize(len(record.data.feature_names), "feature")
    return f"Effects were measured for {measured_count:,} of the {all_features}."


def describe_missing_effects(record: RunRecord) -> str:
    """Return the reason why `record` has no effect curves."""
    if record.model_file is not None:
        return "A model file does not store them. Load its run directory."
    if record.explanation is None:
        return "They belong to the run that trained the model."
    return record.explanation.effects_note or "They are measured on the final model, and this run has none."
