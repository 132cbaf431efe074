"""The record of a finished run: plain data that can be stored and reported without the input table.

A record is made of sections. Every run has `data`, `provenance`, `scores` and `analysis`. The others depend on how
the record was produced:

=======================  ===========================
Produced by              Additional sections
=======================  ===========================
`search`, `evaluate`     `search` and `explanation`
`score`                  `external_scores`
`validate`               `validation`
Loading a model file     `model_file`
=======================  ===========================

On request, `search` and `evaluate` also add `learning_curve` and `permutation_test`.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, Self

import polars as pl

from foldwise.dataset.problem import LeftOut
from foldwise.diagnostics.search_range import SearchRangeDiagnostic
from foldwise.evaluation.refit_results import LearningCurve, PermutationTest
from foldwise.evaluation.resampling_design import ResamplingDesign
from foldwise.stats.estimates import Estimate
from foldwise.stats.operating_point import OperatingPoint
from foldwise.utils.finding import Finding
from foldwise.utils.messages import get_interface, render_message
from foldwise.utils.urls import redact_urls_in_text

type RunKind = Literal["search", "evaluate", "score", "validate", "model"]
type ValidationStatus = Literal["stable", "degraded", "inconclusive"]

CURRENT_MODEL_LABEL = "this model"  # Identifies the run's model in a comparison with a reference column.


@dataclass(frozen=True)
class Segment:
    """The scores of the rows that share one value of a column. They are not corrected for selection bias."""

    column: str
    level: str
    rows: int
    estimate: dict[str, Estimate]
    thin: bool  # Whether it has too few rows, or too few positive rows, for a reliable score.
    hits: int | None  # The number of positive rows.
    observed: float | None  # The positive rate, or the mean target.
    predicted: float | None  # The mean probability, or the mean prediction.


@dataclass(frozen=True, kw_only=True)
class DataDescription:
    """The table, the target and the features that a run used."""

    source_name: str = ""
    target_name: str = ""
    target_column: dict[str, Any] = field(default_factory=dict)
    """The serialized `Column` of the target, with which a validation parses new rows. Empty for an array target."""
    classes: tuple[Any, ...] = ()
    """The class labels. Empty for regression."""
    class_order: tuple[Any, ...] = ()
    """The class labels in the order that the table declares, such as low, medium, high. Empty if it declares none."""
    pos_label: Any = None
    row_count: int = 0
    feature_names: tuple[str, ...] = ()
    exclusions: LeftOut = field(default_factory=lambda: LeftOut({}, {}))
    notes: list[str] = field(default_factory=list)
    """What was inferred or skipped while reading the table."""
    missing_counts: dict[str, int] | None = None
    """The number of missing values of each feature that has any. None if they were not counted."""
    weight_column: str | None = None
    """The column that holds the sample weights. None if there are none, or if they were passed as an array."""
    time_column: str | None = None
    """The column that orders the folds in time."""
    monotonic: dict[str, int] = field(default_factory=dict)
    """The direction, 1 or -1, that the final model guarantees for a feature. For classes, it is that of `pos_label`."""

    @property
    def task(self) -> Literal["classification", "regression"]:
        """The type of the prediction task."""
        return "classification" if self.classes else "regression"


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """What identifies a run and is needed to reproduce it."""

    run_id: str = ""
    """A digest of the data, the folds and the configuration."""
    command: str = ""
    """The command line or the Python call that started the run."""
    options: dict[str, Any] = field(default_factory=dict)
    """The options that repeat the run, as TOML values with absolute paths. Empty if the run did not store them."""
    seed: int = 0
    data_fingerprint: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    elapsed_seconds: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "command", redact_urls_in_text(self.command))


@dataclass(frozen=True, kw_only=True)
class ScoreSummary:
    """The estimated performance of a run's model."""

    model_name: str = ""
    metric_name: str = ""
    """The primary metric. A search ranks its candidates by it."""
    estimates: dict[str, Estimate] = field(default_factory=dict)
    """The expected score on new rows, by metric name. Empty in a validation without a target."""
    estimation_method: str = ""
    """One of "corrected", "plain", "nested", "final part", "new values", "given" and "new rows"."""
    best_score: float = math.nan
    """The uncorrected score of the best single candidate."""
    scheme_description: str = ""


@dataclass(frozen=True, kw_only=True, eq=False)
class AnalysisResults:
    """The decision threshold, the segment scores and the comparisons that were computed from the predictions."""

    cost_benefit: dict[str, float | str] = field(default_factory=dict)
    """`revenue` and `cost`, each a constant or a column name."""
    cost_benefit_amounts: pl.DataFrame = field(default_factory=pl.DataFrame)
    """The values of the columns that `cost_benefit` names, aligned with the record's predictions."""
    operating_point: OperatingPoint | None = None
    segments: list[Segment] = field(default_factory=list)
    reference_column: str | None = None
    """The column that holds the scores of a reference model."""
    comparisons: pl.DataFrame = field(default_factory=pl.DataFrame)
    """One row for each pair of models and each metric. Comparisons with `reference_column` come first."""
    row_metadata: pl.DataFrame = field(default_factory=pl.DataFrame)
    """Optional columns aligned with the predictions: `row` number, group as `unit`, reference score as `against`."""


@dataclass(frozen=True, kw_only=True, eq=False)
class SearchSummary:
    """How candidates were cross-validated and selected. An evaluation is a search over the given models."""

    is_evaluation: bool = False
    """Whether `evaluate` ran it, rather than `search`."""
    design: ResamplingDesign = field(default_factory=ResamplingDesign)
    folds: pl.DataFrame = field(default_factory=pl.DataFrame)
    training_row_hashes: pl.DataFrame = field(default_factory=pl.DataFrame)
    """A hash of each training row's features, with which a validation detects overlap."""

    candidates: pl.DataFrame = field(default_factory=pl.DataFrame)
    """The leaderboard: one row for each candidate, best first."""
    fold_scores: pl.DataFrame = field(default_factory=pl.DataFrame)
    rounds: pl.DataFrame = field(default_factory=pl.DataFrame)
    """In a sequential search, the elapsed seconds and the best selection score after each round."""
    cpu_seconds: dict[str, float] = field(default_factory=dict)
    """The fit time of each trainer, and of each other model type."""

    selection_rule: str = "best"
    best_params: dict[str, Any] = field(default_factory=dict)
    best_candidate_number: int = 0
    """The 1-based `candidate` that `best_params` describes."""
    selection_score: float | None = None
    """The final model's score on the rows that selected it. None if unknown."""
    final_components: list[dict[str, Any]] = field(default_factory=list)
    """Each `candidate` of the final model, with its ensemble weight as `share` and a `description`."""
    standings: pl.DataFrame = field(default_factory=pl.DataFrame)
    """How far each `candidate` is `behind` the best, and whether it is `as_good`. Empty for a blend."""
    range_diagnostics: list[SearchRangeDiagnostic] = field(default_factory=list)

    algorithm_descriptions: dict[str, str] = field(default_factory=dict)
    """A description of the algorithm behind each model name."""
    model_specifications: dict[str, str] = field(default_factory=dict)
    """The full configuration of each model as it was compared, if there are several models."""
    model_estimates: dict[str, dict[str, Estimate]] = field(default_factory=dict)
    """The estimates of each model, if there are several."""
    model_predictions: pl.DataFrame = field(default_factory=pl.DataFrame)
    """The out-of-fold predictions of each model, stacked in the order of `model_estimates`."""
    corrected_estimates: dict[str, Estimate] = field(default_factory=dict)
    """With nested cross-validation, the bias-corrected estimates that the nested ones replace."""
    bootstrap_estimates: dict[str, dict[str, float]] = field(default_factory=dict)
    """With the bootstrap scheme, `training`, `out_of_bag`, `.632` and `.632+` for each metric."""
    ambiguous_column: str | None = None
    """The feature whose values may or may not recur in new rows, if there is one."""
    value_estimates: dict[str, dict[str, Estimate]] = field(default_factory=dict)
    """The estimates for rows with a "known" value of `ambiguous_column`, and for rows with a "new" one."""
    loss_curves: pl.DataFrame = field(default_factory=pl.DataFrame)
    training_predictions: pl.DataFrame = field(default_factory=pl.DataFrame)
    """Each fold model's predictions for a sample of its training rows, if they were requested."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ExplanationSummary:
    """The permutation importance and the accumulated local effects of a trained model's features, and its weights."""

    importance: pl.DataFrame = field(default_factory=pl.DataFrame)
    importance_note: str = ""
    """The rows on which `importance` was measured, or the reason why it was not."""
    effect_curves: pl.DataFrame = field(default_factory=pl.DataFrame)
    effects_note: str = ""
    """The reason why `effect_curves` is empty, if it could not be computed."""
    coefficients: pl.DataFrame = field(default_factory=pl.DataFrame)
    """The coefficients of the final model, if it is linear."""
    network_weights: pl.DataFrame = field(default_factory=pl.DataFrame)
    """The weights of the final model, if it is one small network."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ValidationSummary:
    """A comparison of new rows with the development run, which is the run that trained the model."""

    status: ValidationStatus | None = None
    verdict: str = ""
    training_row_count: int = 0
    """The number of rows that also trained the model, and so are not scored."""
    development_estimates: dict[str, Estimate] = field(default_factory=dict)
    development_source_name: str = ""
    development_curves: pl.DataFrame = field(default_factory=pl.DataFrame)
    """The points of the development run's gains and calibration curves."""
    drift: pl.DataFrame = field(default_factory=pl.DataFrame)
    """The population stability index of each feature, as `psi`, in descending order."""
    distributions: pl.DataFrame = field(default_factory=pl.DataFrame)
    """The weighted fraction of the rows in each `bin` of each `column`, `before` and `after`."""
    score_psi: float | None = None


@dataclass(frozen=True)
class ExternalScoreSource:
    """The columns from which another tool's scores were read."""

    column_names: tuple[str, ...]


@dataclass(frozen=True)
class ModelFileSummary:
    """What a model file retains of its run's out-of-fold predictions."""

    score_profile: dict[str, list[float]]
    """A histogram of the scores, as `edges` and `shares`. Empty if the file has none."""
    bias_profile: dict[str, list[float]] = field(default_factory=dict)
    """The `observed` and `predicted` means, with the `error` of their difference. Empty if the file has none."""
    training_checksum: str = ""
    """A checksum of the features of all training rows together. Empty if the file has none."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RunRecord:
    """Everything that a finished run reports, except its model."""

    data: DataDescription
    provenance: Provenance = field(default_factory=Provenance)
    scores: ScoreSummary = field(default_factory=ScoreSummary)
    predictions: pl.DataFrame = field(default_factory=pl.DataFrame)
    """One row for each prediction that was scored. The first column identifies the table row."""
    findings: list[Finding] = field(default_factory=list)
    analysis: AnalysisResults = field(default_factory=AnalysisResults)
    search: SearchSummary | None = None
    explanation: ExplanationSummary | None = None
    learning_curve: LearningCurve | None = None
    permutation_test: PermutationTest | None = None
    validation: ValidationSummary | None = None
    external_scores: ExternalScoreSource | None = None
    model_file: ModelFileSummary | None = None

    @property
    def kind(self) -> RunKind:
        """The public label of the run type. Internal logic tests for a section instead."""
        if self.search is not None:
            return "evaluate" if self.search.is_evaluation else "search"
        if self.validation is not None:
            return "validate"
        return "model" if self.model_file is not None else "score"

    @property
    def is_trained(self) -> bool:
        """Whether the predictions come from models that this run trained."""
        return self.search is not None

    @property
    def is_time_ordered(self) -> bool:
        """Whether each model was tested on rows that are later than its training rows."""
        return self.search is not None and self.search.design.is_time_ordered

    @property
    def scored_row_count(self) -> int:
        """The number of distinct rows on which the estimates are based."""
        return self.data.row_count if self.search is None else self.search.design.test_row_count

    @property
    def threshold(self) -> float | None:
        """The decision threshold, or None if the most probable class is predicted."""
        operating_point = self.analysis.operating_point
        if operating_point is None or operating_point.source == "default":
            return None
        return operating_point.threshold

    @property
    def has_probabilities(self) -> bool:
        """Whether `predictions` holds class probabilities, rather than ranking scores or numbers."""
        classes = self.data.classes
        return bool(classes) and self.get_prediction_column(f"probability_{classes[0]}") is not None

    @property
    def has_multiple_models(self) -> bool:
        """Whether the run compared several named models."""
        return self.search is not None and bool(self.search.model_estimates)

    @property
    def model_comparisons(self) -> pl.DataFrame:
        """The comparisons among the run's models on the primary metric."""
        if not self.has_multiple_models:
            return pl.DataFrame()
        is_between_models = pl.col("model") != CURRENT_MODEL_LABEL
        return self.analysis.comparisons.filter(is_between_models, metric=self.scores.metric_name)

    def require_search(self) -> SearchSummary:
        """Return the `search` section, for code that is only reached if the run trained its models."""
        assert self.search is not None
        return self.search

    def require_explanation(self) -> ExplanationSummary:
        """Return the `explanation` section, for code that is only reached if the run trained its models."""
        assert self.explanation is not None
        return self.explanation

    def require_validation(self) -> ValidationSummary:
        """Return the `validation` section, for code that is only reached in a validation."""
        assert self.validation is not None
        return self.validation

    def get_development_estimate(self, metric_name: str) -> Estimate | None:
        """Return the development run's estimate of a metric, if this is a validation and that run has one."""
        return None if self.validation is None else self.validation.development_estimates.get(metric_name)

    def get_prediction_column(self, name: str) -> pl.Series | None:
        """Return a column of `predictions`, or None if there is none."""
        return find_prediction_column(self.predictions, name)

    def add_findings(self, findings: Iterable[Finding]) -> Self:
        """Return a copy with `findings` appended."""
        return replace(self, findings=[*self.findings, *findings])

    def render_messages(self) -> Self:
        """Return a copy whose messages are plain strings, spelled for the interface that started the run."""
        render = partial(render_message, interface=get_interface(self.provenance.command))

        def render_advice[T: (Finding, SearchRangeDiagnostic)](items: list[T]) -> list[T]:
            return [replace(item, message=render(item.message), remedy=render(item.remedy)) for item in items]

        exclusions = LeftOut(
            rows={render(reason): row_count for reason, row_count in self.data.exclusions.rows.items()},
            columns={name: render(reason) for name, reason in self.data.exclusions.columns.items()},
        )
        search = self.search
        explanation = self.explanation
        validation = self.validation
        if search is not None:
            search = replace(search, range_diagnostics=render_advice(search.range_diagnostics))
        if explanation is not None:
            explanation = replace(
                explanation,
                importance_note=render(explanation.importance_note),
                effects_note=render(explanation.effects_note),
            )
        if validation is not None:
            validation = replace(validation, verdict=render(validation.verdict))
        return replace(
            self,
            data=replace(self.data, notes=[render(note) for note in self.data.notes], exclusions=exclusions),
            scores=replace(self.scores, scheme_description=render(self.scores.scheme_description)),
            findings=render_advice(self.findings),
            search=search,
            explanation=explanation,
            validation=validation,
        )


def find_prediction_column(predictions: pl.DataFrame, name: str) -> pl.Series | None:
    """Return the generated column `name` of a predictions table, or None if there is none.

    The first column is the row ID and keeps the user's name, so a generated column of that name has a `_` suffix.
    """
    if name == predictions.columns[0]:
        name += "_"
    return predictions[name] if name in predictions.columns else None
