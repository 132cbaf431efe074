"""The report's tables of performance and of model selection. Cells are plain text, which the template escapes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl

from foldwise.evaluation.out_of_fold.curves import DECILES
from foldwise.evaluation.out_of_fold.errors import ClassMetrics, compute_errors_by_range, find_largest_errors
from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions
from foldwise.evaluation.record import RunRecord
from foldwise.metrics.curves import Ranking
from foldwise.reporting.text import model_selection
from foldwise.reporting.text.metrics import (
    format_amount,
    format_interval,
    format_metric_value,
    format_p_value,
    format_percent,
    format_range,
    format_target_range,
    get_headline_metric_names,
    get_metric_title,
    get_unit_title,
    summarize_metric,
    summarize_positive_class,
)
from foldwise.reporting.text.model_comparison import ComparisonRow
from foldwise.stats.estimates import Estimate
from foldwise.utils.formatting import format_score

MAX_LEADERBOARD_ROWS = 20
MAX_LEADERBOARD_PARAMS = 12
MAX_ERROR_ROWS = 10


@dataclass(frozen=True)
class ReportTable:
    """A table of formatted cells."""

    header: Sequence[str]
    cell_rows: Sequence[Sequence[str]]
    highlighted_indices: Sequence[int] = ()
    fold_indices: Sequence[int] = ()  # The fold of each of the first rows, for the page's "Highlight fold".

    @classmethod
    def from_columns(
        cls, columns: Sequence[tuple[str, Sequence[str]]], highlighted_indices: Sequence[int] = ()
    ) -> Self:
        """Build a table from (heading, cells) pairs. Headings can repeat, since some are the user's column names."""
        header, cell_columns = zip(*columns, strict=True)
        return cls(header, list(zip(*cell_columns, strict=True)), highlighted_indices)


def _format_finite(number: float, format_spec: str) -> str:
    return format(number, format_spec) if math.isfinite(number) else "-"


def build_decile_table(ranking: Ranking, cumulative: bool) -> ReportTable:
    """Return the positive rate, gain, lift and any profit of each decile."""
    deciles = {name: column.tolist() for name, column in ranking.compute_quantile_table(DECILES, cumulative).items()}
    count_format = ",.0f" if ranking.total_weight >= 100 else ",.1f"
    if cumulative:
        depth_column = "Top", [f"{fraction:.0%}" for fraction in DECILES]
    else:
        depth_column = "Decile", [f"{10 * fraction:.0f}" for fraction in DECILES]
    columns = [
        depth_column,
        ("Minimum score", [format_score(threshold) for threshold in deciles["threshold"]]),
        ("Rows", [format(weight, count_format) for weight in deciles["rows"]]),
        ("Positives", [format(weight, count_format) for weight in deciles["hits"]]),
        ("Positive rate", [format_percent(response) for response in deciles["response"]]),
        ("Gain", [format_percent(gain) for gain in deciles["gain"]]),
        ("Lift", [_format_finite(lift, ".2f") for lift in deciles["lift"]]),
    ]
    if "profit" in deciles:
        profits = deciles["profit"]
        if max(map(abs, profits)) >= 1000:
            profits = [round(profit) for profit in profits]
        columns.append(("Profit", [format_amount(profit) for profit in profits]))
        columns.append(("ROI", [_format_finite(roi, ",.0%") for roi in deciles["roi"]]))
    return ReportTable.from_columns(columns)


def build_fold_gains_table(fold_rankings: Mapping[str, Ranking], overall: Ranking, cumulative: bool) -> ReportTable:
    """Return the gain at each decile, with a row for each fold and a last row for all folds."""
    fractions = DECILES[:-1] if cumulative else DECILES
    headings = [f"Top {fraction:.0%}" if cumulative else f"Decile {10 * fraction:.0f}" for fraction in fractions]
    cell_rows = []
    for name, ranking in [*fold_rankings.items(), ("Overall", overall)]:
        counts = [format_amount(round(weight, 2)) for weight in (ranking.total_weight, ranking.positive_weight)]
        gains = ranking.compute_quantile_table(fractions, cumulative)["gain"]
        cell_rows.append((name, *counts, *map(format_percent, gains)))
    return ReportTable(
        ("Fold", "Rows", "Positives", *headings), cell_rows, [len(fold_rankings)], range(len(fold_rankings))
    )


def build_metrics_table(oof: OutOfFoldPredictions) -> ReportTable:
    """Return every estimate of the run."""
    summaries = list(summarize_positive_class(oof).values())
    summaries += [summarize_metric(oof.record, name) for name in oof.record.scores.estimates]
    cell_rows = [(summary.title, summary.value, summary.interval, summary.baseline) for summary in summaries]
    return ReportTable(("Metric", "Estimate", "95% interval", "Baseline"), cell_rows)


def build_class_metrics_table(class_metrics: Sequence[ClassMetrics], pos_label: object) -> ReportTable:
    """Return the one-vs-rest metrics of each class, with the class `pos_label` highlighted."""
    columns = [
        ("Class", [str(metrics.label) for metrics in class_metrics]),
        ("Rows", [format_amount(round(metrics.support, 2)) for metrics in class_metrics]),
        ("AUC", [format_score(metrics.auc) for metrics in class_metrics]),
    ]
    if class_metrics[0].f1 is not None:
        columns.append(("Precision", [format_percent(metrics.precision) for metrics in class_metrics]))
        columns.append(("Recall", [format_percent(metrics.recall) for metrics in class_metrics]))
        columns.append(("F1", [format_score(metrics.f1) for metrics in class_metrics]))
    columns.append(("Top-decile lift", [_format_finite(metrics.top_decile_lift, ".2f") for metrics in class_metrics]))
    return ReportTable.from_columns(columns, [[metrics.label for metrics in class_metrics].index(pos_label)])


def build_largest_errors_table(oof: OutOfFoldPredictions) -> ReportTable:
    """Return the rows with the largest errors. Only a validation shows their IDs."""
    errors, entry_indices = find_largest_errors(oof, MAX_ERROR_ROWS)
    columns = [("Row", [str(number) for number in errors["row"]])]
    row_ids = oof.row_ids.gather(entry_indices)
    if oof.record.validation is not None and not row_ids.equals(errors["row"], check_names=True):
        columns.append((row_ids.name, [str(row_id) for row_id in row_ids]))
    fold_indices = oof.get_fold_indices(entry_indices).tolist()
    if oof.fold_count > 1:
        columns.append(("Fold", [".".join(map(str, key)) for key in oof.split_keys[fold_indices].rows()]))
    target_name = oof.record.data.target_name
    format_target: Callable[[Any], str] = str if oof.classes else format_score
    columns.append((f"Actual {target_name}", [format_target(value) for value in errors["actual"]]))
    columns.append((f"Predicted {target_name}", [format_target(value) for value in errors["prediction"]]))
    error_heading = "Probability of the actual class" if oof.classes else "Residual"
    columns.append((error_heading, [format_score(error) for error in errors.to_series(-1)]))
    return replace(ReportTable.from_columns(columns), fold_indices=fold_indices)


def build_range_errors_table(oof: OutOfFoldPredictions) -> ReportTable:
    """Return the errors in each range of a regression's target."""
    cell_rows = [
        (format_target_range(low, high), format_amount(round(weight, 2)), *map(format_score, errors))
        for low, high, weight, *errors in compute_errors_by_range(oof).rows()
    ]
    return ReportTable((f"Actual {oof.record.data.target_name}", "Rows", "MAE", "RMSE", "Mean residual"), cell_rows)


def build_leaderboard(record: RunRecord) -> ReportTable:
    """Return the best candidates, and any others that are in the final model."""
    search = record.require_search()
    final_candidates = model_selection.get_final_candidates(record)
    is_listed = (pl.col("rank") <= MAX_LEADERBOARD_ROWS) | pl.col("candidate").is_in(final_candidates)
    leaderboard = search.candidates.filter(is_listed)

    columns = [("Rank", [str(rank) for rank in leaderboard["rank"]])]
    if search.selection_rule == "blend":
        columns.append(("Ensemble weight", [f"{weight:.1%}" if weight else "" for weight in leaderboard["share"]]))
    else:
        verdicts = dict.fromkeys(model_selection.get_equivalent_candidates(record), "as good")
        verdicts |= dict.fromkeys(final_candidates, "selected")
        columns.append(("Verdict", [verdicts.get(number, "") for number in leaderboard["candidate"]]))
    metric_names = list(dict.fromkeys([record.scores.metric_name, *get_headline_metric_names(record)]))
    for name in metric_names[:2]:
        cells = [
            model_selection.format_status(status) if score is None and status != "ok" else format_score(score)
            for score, status in leaderboard.select(name, "status").rows()
        ]
        columns.append((get_metric_title(name), cells))
    for name in model_selection.get_varied_columns(record)[:MAX_LEADERBOARD_PARAMS]:
        heading = model_selection.get_param_name(name).replace("_", " ")
        columns.append((heading, [model_selection.format_param_cell(cell) for cell in leaderboard[name]]))
    final_indices = [index for index, number in enumerate(leaderboard["candidate"]) if number in final_candidates]
    return ReportTable.from_columns(columns, final_indices)


def build_models_table(record: RunRecord) -> ReportTable:
    """Return the headline estimates of each model."""
    metric_names = get_headline_metric_names(record)
    model_estimates = record.require_search().model_estimates

    def format_cell(metric_name: str, estimate: Estimate) -> str:
        return f"{format_metric_value(metric_name, estimate.value)} ({format_interval(metric_name, estimate)})"

    cell_rows = [
        (model_name, *(format_cell(name, estimates[name]) for name in metric_names))
        for model_name, estimates in model_estimates.items()
    ]
    selected_indices = [index for index, name in enumerate(model_estimates) if name == record.scores.model_name]
    header = ("Model", *(get_unit_title(record, name) for name in metric_names))
    return ReportTable(header, cell_rows, selected_indices)


def build_comparison_table(
    comparisons: pl.DataFrame, first_heading: str, format_label: Callable[[ComparisonRow], str]
) -> ReportTable:
    """Return paired comparisons, with `format_label` giving the first cell of each."""
    cell_rows = [
        (
            format_label(comparison),
            format_score(comparison["difference"]),
            format_range(comparison["low"], comparison["high"]),
            format_score(comparison["margin"]),
            *(f"{comparison[outcome]:.0%}" for outcome in ("better", "equivalent", "worse")),
            format_p_value(comparison["p_value"]),
        )
        for comparison in comparisons.rows(named=True)
    ]
    header = (first_heading, "Difference", "95% interval", "Margin", "Better", "Equivalent", "Worse", "p")
    return ReportTable(header, cell_rows)


def build_model_pairs_table(record: RunRecord) -> ReportTable:
    """Return the comparison of each pair of the run's models."""
    return build_comparison_table(
        record.model_comparisons, "Pair", lambda comparison: f"{comparison['model']} against {comparison['against']}"
    )


def build_bootstrap_table(record: RunRecord) -> ReportTable:
    """Return the training, out-of-bag, .632 and .632+ estimates of the headline metrics."""
    bootstrap_estimates = record.require_search().bootstrap_estimates
    cell_rows = [
        (get_metric_title(name), *map(format_score, bootstrap_estimates[name].values()))
        for name in get_headline_metric_names(record)
    ]
    return ReportTable(("Metric", "Training", "Out of bag", ".632", ".632+"), cell_rows)
