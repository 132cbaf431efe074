"""The charts that a run has, by name. The report and `Result.plot` both draw from here."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions
from foldwise.evaluation.validation.degradation import get_skill_metric_name
from foldwise.evaluation.validation_curve import build_validation_curve
from foldwise.reporting.effects import list_constrained_effects
from foldwise.reporting.plots import analysis, effects, folds, prediction_errors, search, weights
from foldwise.reporting.plots.classification import QUANTILE_CHARTS, ClassChartBuilder
from foldwise.reporting.plots.distributions import list_distribution_charts
from foldwise.reporting.plots.labels import escape_label
from foldwise.reporting.plots.learning_curve import plot_learning_curve
from foldwise.reporting.plots.permutation_test import plot_permutation_test
from foldwise.reporting.plots.primitives import Chart
from foldwise.reporting.plots.validation_curves import plot_validation_curves
from foldwise.reporting.positive_class import switch_positive_class
from foldwise.reporting.text.decision_threshold import describe_decision_rule
from foldwise.reporting.text.model_selection import get_param_name, get_varied_columns, is_tuned
from foldwise.utils.exceptions import InputError, format_suggestion

CHART_ALIASES = {"pr": "precision_recall", "gain": "gains", "residual": "residuals", "heatmap": "heat_map"}
# A chart's kind is the part of its name before any colon.
CLASS_CURVE_KINDS = (
    *QUANTILE_CHARTS,
    "gains_by_fold",
    "roc",
    "precision_recall",
    "calibration",
    "models",
    "models_roc",
)
POSITIVE_CLASS_KINDS = (
    *CLASS_CURVE_KINDS,
    *("decision_curve", "smooth_calibration", "against", "calibration_by", "run_gains", "run_calibration"),
)
CLASS_DEPENDENT_KINDS = (*POSITIVE_CLASS_KINDS, "effect", "coefficients", "monotonic")
DECILE_KINDS = (*QUANTILE_CHARTS, "gains_by_fold", "models", "against", "run_gains")  # Cumulative, or by decile.
WEIGHTED_KINDS = (
    *POSITIVE_CLASS_KINDS,
    *("confusion", "distribution", "errors", "errors_by_range", "residuals", "fold_scores", "importance", "by"),
    *("comparisons", "setting", "hyperparameters", "heat_map", "selection", "learning_curve", "permutation_test"),
)

type ChartFactories = dict[str, Callable[[], Chart]]


def get_chart_kind(name: str) -> str:
    """Return "effect" for "effect:income"."""
    return name.partition(":")[0]


def list_charts(builder: ClassChartBuilder, cumulative: bool = True, include_all: bool = False) -> ChartFactories:
    """Return a factory for each chart of `builder.oof`. `include_all` adds those that the report omits."""
    oof = builder.oof
    record = oof.record
    charts: ChartFactories = {}
    if record.scores.estimates:  # A validation without a target has only drift.
        charts |= _list_class_curves(builder, cumulative, include_all)
        charts |= _list_performance_charts(oof)
        charts |= _list_search_charts(oof, include_all)
        charts |= effects.list_effect_charts(record, include_all)
        charts |= _list_analysis_charts(oof, cumulative)
    if record.validation is not None and len(record.validation.drift):
        charts["drift"] = partial(analysis.plot_drift, record)
    charts |= list_distribution_charts(record, include_all)
    return {name: partial(_build_qualified_chart, oof, name, build_chart) for name, build_chart in charts.items()}


def depends_on_positive_class(oof: OutOfFoldPredictions, name: str) -> bool:
    """Return whether a chart is of the positive class of `oof`. The effects and coefficients are, if it has one."""
    return oof.record.data.pos_label is not None and get_chart_kind(name) in CLASS_DEPENDENT_KINDS


def _build_qualified_chart(oof: OutOfFoldPredictions, name: str, build_chart: Callable[[], Chart]) -> Chart:
    """Build a chart, and state its positive class and any weighting, in the caption and in the standalone title."""
    chart = build_chart()
    kind = get_chart_kind(name)
    caption = chart.caption
    title = chart.title
    if oof.is_weighted and kind in WEIGHTED_KINDS:
        caption += " Rows are weighted."
        title += ", weighted"
    if kind == "confusion":
        title += f". {describe_decision_rule(oof.record)}"
    if depends_on_positive_class(oof, name):
        title += f': positive class "{oof.record.data.pos_label}"'
        if kind not in ("effect", "monotonic"):  # These captions name their class.
            caption = f'Positive class: "{oof.record.data.pos_label}". {caption}'
    return replace(chart, caption=caption, standalone_title=escape_label(title))


def _list_class_curves(builder: ClassChartBuilder, cumulative: bool, include_all: bool) -> ChartFactories:
    oof = builder.oof
    if oof.record.data.pos_label is None:
        return {}
    has_profit = bool(oof.cost_benefit) or include_all  # Without amounts, these charts raise an error that says so.
    kinds = [kind for kind in QUANTILE_CHARTS if has_profit or kind not in ("profit", "roi")]
    charts: ChartFactories = {kind: partial(builder.plot_quantiles, kind, cumulative) for kind in kinds}
    charts["roc"] = builder.plot_roc
    charts["precision_recall"] = builder.plot_precision_recall
    if oof.has_fold_curves:
        charts["gains_by_fold"] = partial(builder.plot_fold_gain_differences, cumulative)
    if oof.has_probabilities:
        charts["calibration"] = builder.plot_calibration
    if oof.record.has_multiple_models:
        charts["models"] = partial(builder.plot_model_gains, cumulative)
        charts["models_roc"] = builder.plot_model_rocs
    return charts


def _list_performance_charts(oof: OutOfFoldPredictions) -> ChartFactories:
    record = oof.record
    charts: ChartFactories = {}
    if not oof.classes:
        charts["predicted"] = partial(prediction_errors.plot_predicted_vs_actual, oof)
        charts["residuals"] = partial(prediction_errors.plot_residuals, oof)
        charts["errors"] = partial(prediction_errors.plot_error_distribution, oof)
        charts["errors_by_range"] = partial(prediction_errors.plot_errors_by_range, oof)
    elif oof.has_y_pred:
        charts["confusion"] = partial(prediction_errors.plot_confusion_matrix, oof)
    if oof.has_fold_curves:
        if oof.has_fold_scores(record.scores.estimates[get_skill_metric_name(record)]):
            charts["fold_scores"] = partial(folds.plot_fold_scores, oof)
        charts["folds"] = partial(folds.plot_fold_sizes, oof)
        if not oof.classes:
            charts["balance"] = partial(folds.plot_fold_targets, oof)
    if record.explanation is not None and len(record.explanation.importance):
        charts["importance"] = partial(effects.plot_importance, record)
    if record.explanation is not None and len(record.explanation.coefficients):
        charts["coefficients"] = partial(weights.plot_coefficients, record)
    if record.explanation is not None and len(record.explanation.network_weights):
        charts["network"] = partial(weights.plot_network, record)
    if list_constrained_effects(record):
        charts["monotonic"] = partial(effects.plot_constrained_effects, record)
    return charts


def _list_search_charts(oof: OutOfFoldPredictions, include_all: bool) -> ChartFactories:
    record = oof.record
    charts: ChartFactories = {}
    if record.search is None:
        return charts
    if len(record.search.candidates) > 1 and record.search.selection_score is not None:
        charts["selection"] = partial(search.plot_selection_bias, record)
    if len(record.search.rounds):
        charts["rounds"] = partial(search.plot_search_progress, record)
    if len(record.search.loss_curves):
        charts["loss"] = partial(search.plot_loss_curves, record)
    if validation_curve := build_validation_curve(record):
        charts["validation_curves"] = partial(plot_validation_curves, record, validation_curve)
    if record.learning_curve is not None:
        charts["learning_curve"] = partial(plot_learning_curve, record, record.learning_curve)
    if record.permutation_test is not None:
        charts["permutation_test"] = partial(plot_permutation_test, record.permutation_test, record.scores.metric_name)
    if len(record.model_comparisons):
        charts["comparisons"] = partial(search.plot_model_comparisons, record)
    if is_tuned(record) and get_varied_columns(record):
        charts["hyperparameters"] = partial(search.plot_scores_by_params, record)
    for column in get_varied_columns(record) if include_all else ():
        charts[f"setting:{get_param_name(column)}"] = partial(search.plot_score_by_param, record, column)
    for index, columns in enumerate(search.find_heat_map_pairs(record)):
        name = f"heat_map:{':'.join(map(get_param_name, columns))}" if index else "heat_map"
        charts[name] = partial(search.plot_score_heat_map, record, columns)
    return charts


def _list_analysis_charts(oof: OutOfFoldPredictions, cumulative: bool) -> ChartFactories:
    record = oof.record
    charts: ChartFactories = {}
    if record.data.pos_label is not None and oof.has_probabilities:
        charts["decision_curve"] = partial(analysis.plot_decision_curve, oof)
        charts["smooth_calibration"] = partial(analysis.plot_smooth_calibration, oof)
    if record.analysis.reference_column is not None:
        charts["against"] = partial(analysis.plot_reference_comparison, oof, cumulative)
    for segment in record.analysis.segments:
        column = segment.column
        charts[f"by:{column}"] = partial(analysis.plot_segment_scores, record, column)
        if segment.observed is not None:
            charts[f"calibration_by:{column}"] = partial(analysis.plot_segment_calibration, record, column)
    if record.validation is not None:
        for curve_name in record.validation.development_curves.get_column("curve", default=()):
            charts[f"run_{curve_name}"] = partial(analysis.plot_validation_curve, oof, curve_name, cumulative)
    return charts


def _get_default_chart_name(oof: OutOfFoldPredictions) -> str:
    if not oof.record.scores.estimates:
        return "drift"
    return "gains" if oof.classes else "predicted"


def find_chart(oof: OutOfFoldPredictions, requested_name: str | None, label: Any, cumulative: bool) -> Chart:
    """Build the chart of this name, with the class `label` as positive. Raise an InputError if there is none."""
    name = str(requested_name or _get_default_chart_name(oof))
    charts = list_charts(ClassChartBuilder(oof), cumulative, include_all=True)
    if name not in charts:
        name = name.lower().replace("-", "_").replace(" ", "_")
        name = CHART_ALIASES.get(name, name)
    needs_class = name in CLASS_CURVE_KINDS or (label is not None and get_chart_kind(name) in CLASS_DEPENDENT_KINDS)
    if oof.classes and needs_class:
        builder = ClassChartBuilder(switch_positive_class(oof, oof.get_class_index(label)))
        charts = list_charts(builder, cumulative, include_all=True)
    if name in charts:
        return charts[name]()
    if name == "importance":
        explanation = oof.record.explanation
        reason = "" if explanation is None else explanation.importance_note
        raise InputError(f"This result has no importance. {reason}".strip())
    raise InputError(f'This result has no chart "{requested_name}". {format_suggestion(name, list(charts), 30)}')


def build_notebook_figure(oof: OutOfFoldPredictions, requested_name: str | None, label: Any, cumulative: bool) -> Any:
    """Return a chart as a Plotly `Figure`. Unlike in the report, it contains its title and can be zoomed."""
    from plotly.graph_objects import Figure

    chart = find_chart(oof, requested_name, label, cumulative)
    layout = chart.figure["layout"]
    layout["height"] += 120
    layout["margin"]["t"] = 80
    layout["template"] = "none"
    layout["title"] = {"text": chart.standalone_title, "x": 0.01, "y": 1, "yanchor": "top", "pad": {"t": 14}}
    layout["xaxis"]["fixedrange"] = False
    layout["yaxis"]["fixedrange"] = False
    return Figure(chart.figure)
