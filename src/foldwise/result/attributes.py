"""The data attributes of `Result`: a flat, read-only view of the sections of its record."""

from typing import Any

import polars as pl

from foldwise.dataset.problem import LeftOut
from foldwise.diagnostics.search_range import SearchRangeDiagnostic
from foldwise.evaluation.record import (
    ExplanationSummary,
    ModelFileSummary,
    RunRecord,
    SearchSummary,
    Segment,
    ValidationStatus,
    ValidationSummary,
)
from foldwise.evaluation.refit_results import PermutationTest
from foldwise.evaluation.resampling_design import ResamplingDesign
from foldwise.stats.estimates import Estimate
from foldwise.stats.operating_point import OperatingPoint
from foldwise.utils.finding import Finding


class RecordAttributesMixin:
    """The public attributes of a run. An attribute of a section that the run lacks is empty."""

    record: RunRecord

    @property
    def _search(self) -> SearchSummary:
        return self.record.search or SearchSummary()

    @property
    def _explanation(self) -> ExplanationSummary:
        return self.record.explanation or ExplanationSummary()

    @property
    def _validation(self) -> ValidationSummary:
        return self.record.validation or ValidationSummary()

    @property
    def _model_file(self) -> ModelFileSummary:
        return self.record.model_file or ModelFileSummary(score_profile={})

    @property
    def kind(self) -> str:
        """The run type: "search", "evaluate", "score", "validate", or "model" for a model file on its own."""
        return self.record.kind

    @property
    def source(self) -> str:
        """The name of the input table."""
        return self.record.data.source_name

    @property
    def target(self) -> str:
        """The name of the target column."""
        return self.record.data.target_name

    @property
    def task(self) -> str:
        """The task type: "classification" or "regression"."""
        return self.record.data.task

    @property
    def classes(self) -> tuple[Any, ...]:
        """The class labels. Empty for regression."""
        return self.record.data.classes

    @property
    def class_order(self) -> tuple[Any, ...]:
        """The class labels in the order that the table declares, such as low, medium, high, if it declares one."""
        return self.record.data.class_order

    @property
    def positive(self) -> Any:
        """The label of the positive class, or None."""
        return self.record.data.pos_label

    @property
    def rows(self) -> int:
        """The number of rows that were used."""
        return self.record.data.row_count

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the feature columns."""
        return self.record.data.feature_names

    @property
    def monotonic(self) -> dict[str, int]:
        """The direction, 1 or -1, that the final model guarantees for each constrained feature.

        It applies to the predicted value, or to the probability of the positive class.
        """
        return self.record.data.monotonic

    @property
    def left_out(self) -> LeftOut:
        """The excluded `rows`, counted by reason, and the excluded `columns`, each with its reason."""
        return self.record.data.exclusions

    @property
    def notes(self) -> list[str]:
        """What was inferred or skipped while reading the table."""
        return self.record.data.notes

    @property
    def missing(self) -> dict[str, int] | None:
        """The number of missing values of each feature that has any. None if they were not counted."""
        return self.record.data.missing_counts

    @property
    def target_column(self) -> dict[str, Any]:
        """How the target column was parsed. A validation parses new rows in the same way."""
        return self.record.data.target_column

    @property
    def run_id(self) -> str:
        """A digest that two runs share only if their data, folds and configuration are equal."""
        return self.record.provenance.run_id

    @property
    def command(self) -> str:
        """The command line or the Python call that started the run."""
        return self.record.provenance.command

    @property
    def seed(self) -> int:
        """The random seed."""
        return self.record.provenance.seed

    @property
    def data_fingerprint(self) -> str:
        """A digest of the data that was used."""
        return self.record.provenance.data_fingerprint

    @property
    def versions(self) -> dict[str, str]:
        """The versions of foldwise and its numerical dependencies."""
        return self.record.provenance.versions

    @property
    def seconds(self) -> float:
        """The elapsed time of the run."""
        return self.record.provenance.elapsed_seconds

    @property
    def best_model(self) -> str:
        """The name of the selected model."""
        return self.record.scores.model_name

    @property
    def metric(self) -> str:
        """The primary metric, by which the candidates were ranked."""
        return self.record.scores.metric_name

    @property
    def estimate(self) -> dict[str, Estimate]:
        """The expected score on new rows, by metric name, corrected for selection bias."""
        return self.record.scores.estimates

    @property
    def method(self) -> str:
        """How `estimate` was computed.

        "corrected" for selection bias, "plain" for one fixed model, "nested" for nested cross-validation,
        "final part" for a separate test set, "new values" for folds that hold out the values of `ambiguous_column`,
        "given" for another tool's scores, or "new rows" in a validation.
        """
        return self.record.scores.estimation_method

    @property
    def best_score(self) -> float:
        """The out-of-fold score of the best single candidate. It is optimistically biased, so report `estimate`."""
        return self.record.scores.best_score

    @property
    def scheme(self) -> str:
        """A description of the resampling scheme."""
        return self.record.scores.scheme_description

    @property
    def predictions(self) -> pl.DataFrame:
        """The selected model's prediction for each held-out row."""
        return self.record.predictions

    @property
    def findings(self) -> list[Finding]:
        """The diagnostics that bear on the scores."""
        return self.record.findings

    @property
    def payoff(self) -> dict[str, float | str]:
        """`revenue` and `cost`, each a constant or a column name."""
        return self.record.analysis.cost_benefit

    @property
    def amounts(self) -> pl.DataFrame:
        """The values of the columns that `payoff` names, aligned with `predictions`."""
        return self.record.analysis.cost_benefit_amounts

    @property
    def threshold(self) -> float | None:
        """The decision threshold, or None if the most probable class is predicted."""
        return self.record.threshold

    @property
    def at_threshold(self) -> OperatingPoint | None:
        """The decision threshold with its sensitivity, specificity and predictive values."""
        return self.record.analysis.operating_point

    @property
    def segments(self) -> list[Segment]:
        """With `by`, the scores for each value of those columns."""
        return self.record.analysis.segments

    @property
    def against(self) -> str | None:
        """The column of a reference model's scores, to which the first rows of `comparisons` refer."""
        return self.record.analysis.reference_column

    @property
    def comparisons(self) -> pl.DataFrame:
        """One row for each pair of models and each metric."""
        return self.record.analysis.comparisons

    @property
    def row_values(self) -> pl.DataFrame:
        """Optional columns aligned with `predictions`: `row` number, group as `unit`, reference score as `against`."""
        return self.record.analysis.row_metadata

    @property
    def design(self) -> ResamplingDesign:
        """The resampling scheme, its number of splits, and the number of rows that were scored."""
        return self._search.design

    @property
    def folds(self) -> pl.DataFrame:
        """The fold assignment of each row."""
        return self._search.folds

    @property
    def training_rows(self) -> pl.DataFrame:
        """A hash of each training row's features, with which a validation detects overlap."""
        return self._search.training_row_hashes

    @property
    def candidates(self) -> pl.DataFrame:
        """The leaderboard: one row for each candidate, best first."""
        return self._search.candidates

    @property
    def fold_scores(self) -> pl.DataFrame:
        """One row for each candidate and fold."""
        return self._search.fold_scores

    @property
    def rounds(self) -> pl.DataFrame:
        """With `budget` or `rounds`, the elapsed seconds and the best selection score after each round."""
        return self._search.rounds

    @property
    def core_seconds(self) -> dict[str, float]:
        """The fit time of each trainer, and of each other model type."""
        return self._search.cpu_seconds

    @property
    def select(self) -> str:
        """The selection rule: "best", "one-se" or "blend"."""
        return self._search.selection_rule

    @property
    def best_params(self) -> dict[str, Any]:
        """The hyperparameters of the selected candidate."""
        return self._search.best_params

    @property
    def chosen(self) -> int:
        """The number, in `candidates`, of the candidate that `best_params` describes."""
        return self._search.best_candidate_number

    @property
    def selection_score(self) -> float | None:
        """The final model's score on the rows that selected it, or None if it is unknown."""
        return self._search.selection_score

    @property
    def final_model(self) -> list[dict[str, Any]]:
        """Each `candidate` of the final model, with its ensemble weight as `share` and a full `description`."""
        return self._search.final_components

    @property
    def standings(self) -> pl.DataFrame:
        """How far each `candidate` is `behind` the best, and whether it is `as_good`. Empty for a blend."""
        return self._search.standings

    @property
    def ranges(self) -> list[SearchRangeDiagnostic]:
        """For each hyperparameter that was varied, whether its range was wide enough."""
        return self._search.range_diagnostics

    @property
    def algorithms(self) -> dict[str, str]:
        """A description of the algorithm behind each model name."""
        return self._search.algorithm_descriptions

    @property
    def models(self) -> dict[str, dict[str, Estimate]]:
        """The estimates of each model, if there are several."""
        return self._search.model_estimates

    @property
    def model_predictions(self) -> pl.DataFrame:
        """The out-of-fold predictions of each model, stacked in the order of `models`."""
        return self._search.model_predictions

    @property
    def corrected(self) -> dict[str, Estimate]:
        """With `nested`, the bias-corrected estimates that the nested ones replace."""
        return self._search.corrected_estimates

    @property
    def ambiguous_column(self) -> str | None:
        """The feature that may be either a subject or a category whose values recur in new rows, or None."""
        return self._search.ambiguous_column

    @property
    def value_estimates(self) -> dict[str, dict[str, Estimate]]:
        """The estimates for a "known" and for a "new" value of `ambiguous_column`. Empty without that column."""
        return self._search.value_estimates

    @property
    def bootstrap(self) -> dict[str, dict[str, float]]:
        """With the bootstrap scheme, `training`, `out_of_bag`, `.632` and `.632+` for each metric."""
        return self._search.bootstrap_estimates

    @property
    def learning_curve(self) -> pl.DataFrame:
        """With `learning_curve=True`, the primary metric's `score`, `low` and `high` for each `train_size`."""
        curve = self.record.learning_curve
        return pl.DataFrame(curve.points if curve else None)

    @property
    def permutation_test(self) -> PermutationTest | None:
        """With `permutations`, the `p_value` of the whole run and the scores behind it."""
        return self.record.permutation_test

    @property
    def loss_curves(self) -> pl.DataFrame:
        """The selected candidate's training `loss`, by `fold` and `epoch`.

        With `validation_curves`, it also has the `validation_loss` on the fold's held-out rows. That is measured at as
        many epochs as its cost allows, and `is_interpolated` marks the others.
        """
        return self._search.loss_curves

    @property
    def on_training(self) -> pl.DataFrame:
        """With `training_curves`, each fold model's predictions for a sample of its training rows."""
        return self._search.training_predictions

    @property
    def importance(self) -> pl.DataFrame:
        """The permutation importance of each feature for `metric`: the mean, minimum and maximum over the shuffles."""
        return self._explanation.importance

    @property
    def importance_note(self) -> str:
        """The rows on which `importance` was measured, or the reason why it was not."""
        return self._explanation.importance_note

    @property
    def effect_curves(self) -> pl.DataFrame:
        """In a saved run, the points behind `effects`, with the fraction of rows at each as `share`."""
        return self._explanation.effect_curves

    @property
    def effects_note(self) -> str:
        """The reason why the effects could not be computed, if they could not."""
        return self._explanation.effects_note

    @property
    def status(self) -> ValidationStatus | None:
        """In a validation, the verdict as a code: "stable", "degraded" or "inconclusive". Otherwise None."""
        return self._validation.status

    @property
    def verdict(self) -> str:
        """In a validation, a sentence on whether the model's performance has degraded."""
        return self._validation.verdict

    @property
    def development(self) -> dict[str, Estimate]:
        """In a validation, the estimates of the run that trained the model."""
        return self._validation.development_estimates

    @property
    def development_source(self) -> str:
        """In a validation, the name of the table on which the model was trained."""
        return self._validation.development_source_name

    @property
    def development_curves(self) -> pl.DataFrame:
        """In a validation, the points of the gains and calibration curves of the run that trained the model."""
        return self._validation.development_curves

    @property
    def drift(self) -> pl.DataFrame:
        """In a validation, the population stability index of each feature, as `psi`, in descending order."""
        return self._validation.drift

    @property
    def distributions(self) -> pl.DataFrame:
        """In a validation, the weighted fraction of rows in each `bin` of each `column`, `before` and `after`."""
        return self._validation.distributions

    @property
    def score_psi(self) -> float | None:
        """In a validation, the population stability index of the scores."""
        return self._validation.score_psi

    @property
    def score_profile(self) -> dict[str, list[float]]:
        """For a model file, which has no `predictions`, a histogram of their scores."""
        return self._model_file.score_profile
