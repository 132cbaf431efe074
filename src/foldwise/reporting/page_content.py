"""The charts, tables and sentences of the report, for every state of its controls.

A *variant* is the content for one state. Its key is a prefix of "class index/mode/fold index" that ends at the last
control on which it depends, such as "1" or "1/decile". The key "" applies to every state.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from foldwise.evaluation.out_of_fold.errors import (
    ClassMetrics,
    compute_class_metrics,
    compute_confusion_matrix,
    find_largest_classes,
)
from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions
from foldwise.evaluation.out_of_fold.profit import ProfitEstimate
from foldwise.evaluation.out_of_fold.threshold_sweep import compute_threshold_sweep
from foldwise.evaluation.record import RunRecord
from foldwise.reporting import analysis_tables, conclusions, tables
from foldwise.reporting.plots import registry
from foldwise.reporting.plots.classification import ClassChartBuilder
from foldwise.reporting.plots.prediction_errors import plot_threshold_confusion
from foldwise.reporting.plots.primitives import MAX_PLOTTED_FOLDS, Chart
from foldwise.reporting.positive_class import get_class_operating_point, switch_positive_class
from foldwise.reporting.tables import ReportTable
from foldwise.reporting.text import folds
from foldwise.reporting.text.decision_threshold import describe_decision_rule
from foldwise.reporting.text.folds import format_fold_label
from foldwise.reporting.text.metrics import MetricSummary, summarize_headline_metrics
from foldwise.reporting.threshold_slider import ThresholdSlider
from foldwise.stats.operating_point import OperatingPoint
from foldwise.utils.arrays import Float64Array

IS_CUMULATIVE_BY_MODE = {"cumulative": True, "decile": False}
# The limit on the fold lines of one chart kind over all classes. With plotly.js at 4.7 MB, a report stays under 6 MB.
MAX_FOLD_LINES = 300

type Variants[T] = dict[str, T]


@dataclass(frozen=True)
class RunView:
    """The content that describes the whole run. It follows the selected class if the run has a positive class."""

    record: RunRecord
    headlines: list[str]
    cards: list[MetricSummary]
    key_points: list[tuple[str, str]]
    metrics: ReportTable
    row_counts: ReportTable
    folds: ReportTable | None

    @classmethod
    def from_predictions(cls, oof: OutOfFoldPredictions) -> Self:
        """Compute the content, so that the rankings of `oof` need not be retained."""
        is_scored = bool(oof.record.scores.estimates)
        return cls(
            record=oof.record,
            headlines=conclusions.list_headlines(oof),
            cards=summarize_headline_metrics(oof),
            key_points=list(conclusions.iter_key_points(oof)) if is_scored else [],
            metrics=tables.build_metrics_table(oof),
            row_counts=analysis_tables.build_row_counts_table(oof),
            folds=analysis_tables.build_folds_table(oof) if is_scored and oof.has_fold_curves else None,
        )


@dataclass(frozen=True)
class ClassView:
    """The content about one class against the rest."""

    record: RunRecord  # With this class as its positive class.
    metrics: ClassMetrics
    worst_fold: folds.WorstFold | None
    profit_estimate: ProfitEstimate | None
    operating_point: OperatingPoint | None  # At the model's own decisions.
    slider: ThresholdSlider
    score_bands: ReportTable


class DecileTable(NamedTuple):
    """The decile table of all rows, or of one fold."""

    fold_label: str
    table: ReportTable


@dataclass
class PageContent:
    """Everything that the templates and the page's script show."""

    initial_class_key: str = ""
    class_labels: dict[str, object] = field(default_factory=dict)  # Of the classes that can be selected, by key.
    fold_names: list[str] = field(default_factory=list)  # Of the folds that can be highlighted.
    charts: dict[str, Variants[Chart]] = field(default_factory=lambda: defaultdict(dict))
    runs: Variants[RunView] = field(default_factory=dict)
    classes: Variants[ClassView] = field(default_factory=dict)
    decile_tables: Variants[DecileTable] = field(default_factory=dict)
    fold_gains_tables: Variants[ReportTable] = field(default_factory=dict)

    @classmethod
    def from_predictions(cls, oof: OutOfFoldPredictions) -> Self:
        """Build the content. One class is processed at a time, since its rankings are as large as the table."""
        content = cls()
        for name, build_chart in registry.list_charts(ClassChartBuilder(oof)).items():
            if not registry.depends_on_positive_class(oof, name):
                content.charts[name][""] = build_chart()
        class_indices = find_largest_classes(oof) if oof.classes and oof.record.scores.estimates else []
        max_folds = min(MAX_PLOTTED_FOLDS, MAX_FOLD_LINES // max(1, len(class_indices)))
        if oof.has_fold_curves:
            content.fold_names = list(oof.get_fold_entries(max_folds))
        if not class_indices or oof.record.data.pos_label is None:
            content.runs[""] = RunView.from_predictions(oof)
        if class_indices:
            [initial_index] = find_largest_classes(oof, 1)
            content.initial_class_key = str(initial_index)
            content.class_labels = {str(index): oof.classes[index] for index in class_indices}
            confusion_matrix = compute_confusion_matrix(oof) if oof.has_y_pred else None
            for class_index in dict.fromkeys([initial_index, *class_indices]):  # The first sets the charts' order.
                builder = ClassChartBuilder(switch_positive_class(oof, class_index, keep_amounts=False), max_folds)
                content._add_class(oof.record, builder, confusion_matrix)
        content.charts = dict(content.charts)
        return content

    def get_initial[T](self, variants: Variants[T]) -> T | None:
        """Return the variant that the page opens with, if there is one."""
        keys = (f"{self.initial_class_key}/cumulative", self.initial_class_key, "")
        return next((variants[key] for key in keys if key in variants), None)

    def list_class_metrics(self) -> list[ClassMetrics]:
        """Return the metrics of each class that can be selected, in display order."""
        return [self.classes[key].metrics for key in self.class_labels]

    def _add_class(self, run: RunRecord, builder: ClassChartBuilder, confusion_matrix: Float64Array | None) -> None:
        oof = builder.oof
        key = str(oof.positive_index)
        profit_estimate = builder.profit_estimate if oof.cost_benefit else None
        sweep = compute_threshold_sweep(oof, profit_estimate.cutoff if profit_estimate else None)
        slider = ThresholdSlider.from_sweep(oof.record, sweep, describe_decision_rule(run))
        label = oof.record.data.pos_label
        self.classes[key] = ClassView(
            record=oof.record,
            metrics=compute_class_metrics(label, oof.positive_index, oof.positive_ranking, confusion_matrix),
            worst_fold=folds.find_worst_ranked_fold(oof, builder.fold_rankings),
            profit_estimate=profit_estimate,
            operating_point=get_class_operating_point(run, label),
            slider=slider,
            score_bands=analysis_tables.build_score_bands_table(oof),
        )
        if "" not in self.runs:
            self.runs[key] = RunView.from_predictions(oof)
        self.charts["threshold_confusion"][key] = plot_threshold_confusion(
            oof, np.array(slider.initial_position.confusion_matrix)
        )
        for mode, cumulative in IS_CUMULATIVE_BY_MODE.items():
            self._add_charts(builder, key if cumulative else f"{key}/{mode}", cumulative)
            self._add_tables(builder, f"{key}/{mode}", cumulative)

    def _add_charts(self, builder: ClassChartBuilder, key: str, cumulative: bool) -> None:
        for name, build_chart in registry.list_charts(builder, cumulative).items():
            is_variant = registry.depends_on_positive_class(builder.oof, name) and "" not in self.charts.get(name, ())
            if is_variant and (cumulative or name in registry.DECILE_KINDS):
                self.charts[name][key] = build_chart()

    def _add_tables(self, builder: ClassChartBuilder, key: str, cumulative: bool) -> None:
        overall_ranking = builder.overall_ranking
        self.decile_tables[key] = DecileTable("", tables.build_decile_table(overall_ranking, cumulative))
        for fold_index, (name, ranking) in enumerate(builder.fold_rankings.items()):
            table = tables.build_decile_table(ranking, cumulative)
            self.decile_tables[f"{key}/{fold_index}"] = DecileTable(format_fold_label(name), table)
        self.fold_gains_tables[key] = tables.build_fold_gains_table(builder.fold_rankings, overall_ranking, cumulative)
