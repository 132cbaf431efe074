"""Charts of a search: the score against its hyperparameters, the training loss, and the selection bias."""

import math
import re
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from foldwise.evaluation.record import RunRecord
from foldwise.metrics.definitions import METRICS
from foldwise.reporting.plots import primitives as plot
from foldwise.reporting.plots.labels import escape_label
from foldwise.reporting.plots.primitives import Chart, Json
from foldwise.reporting.text import model_selection
from foldwise.reporting.text.metrics import get_inline_title, get_metric_title, get_unit_title
from foldwise.reporting.text.model_selection import format_param_cell, get_param_name
from foldwise.reporting.text.validation_scheme import describe_selection_metric, describe_selection_rows, has_test_set
from foldwise.utils.arrays import Float64Array
from foldwise.utils.formatting import format_param_value, format_score, pluralize

MAX_PLOTTED_CANDIDATES = 1000
MAX_TICK_LABELS = 12
MAX_CATEGORY_AXIS_VALUES = 6  # A numeric hyperparameter with more values gets a numeric axis.
MIN_LOG_AXIS_RATIO = 30
MAX_HEAT_MAPS = 3
MAX_HEAT_MAP_SIDE = 24
MIN_HEAT_MAP_FILL_FRACTION = 0.5
PARAM_CHART_HEIGHT = 210
MIN_DOT_PLOT_HEIGHT = 200
AXIS_PADDING = 0.12  # As a fraction of the axis range.
MAX_SPAN_RATIO = 4  # A scale of scores spans at most this multiple of the distance from the best to the median.
SELECTION_BIAS_NOTES = {
    "final part": "The test set had no part in the selection, so its score can be better or worse.",
    "new values": "The estimate is for unseen values of a column, which the selection score does not test.",
    "nested": "The nested estimate repeats the search, so it can be better or worse.",
}

type ColumnPair = tuple[str, str]


def _make_metric_axis(record: RunRecord) -> Json:
    return plot.make_axis(escape_label(get_unit_title(record, record.scores.metric_name), 40))


def plot_score_by_param(record: RunRecord, column: str) -> Chart:
    """Plot each finished candidate's score against one hyperparameter."""
    search = record.require_search()
    is_best = pl.col("candidate") == search.best_candidate_number
    leaderboard = search.candidates.drop_nulls(record.scores.metric_name)
    stride = 1 + len(leaderboard) // MAX_PLOTTED_CANDIDATES
    leaderboard = leaderboard.filter(is_best | (pl.int_range(pl.len()) % stride == 0))

    param_values = leaderboard[column]
    if param_values.dtype.is_numeric() and param_values.n_unique() > MAX_CATEGORY_AXIS_VALUES:
        x = param_values.cast(pl.Float64).to_numpy()
        x_axis = _make_param_axis(float(np.nanmin(x)), float(np.nanmax(x)))
    else:
        categories = _sort_param_values(param_values)
        positions = {category: index for index, category in enumerate(categories)}
        x = np.array([positions.get(value) for value in param_values], np.float64)
        step = 1 + (len(categories) - 1) // MAX_TICK_LABELS
        x_axis = plot.make_category_axis(map(format_param_cell, categories), max_length=14, step=step)

    scores = leaderboard[record.scores.metric_name].to_numpy()
    ranked_values = zip(param_values, leaderboard["rank"], strict=True)
    labels = np.array([f"{escape_label(format_param_cell(value))} (rank {rank})" for value, rank in ranked_values])
    best_mask = leaderboard.select(is_best).to_series().to_numpy()
    best_name = "Best single candidate" if model_selection.is_blend(record) else "Selected"
    series = (("Other candidates", ~best_mask, plot.BLUE, 7, "circle"), (best_name, best_mask, plot.RED, 11, "diamond"))
    traces = []
    for name, mask, color, marker_size, symbol in series:
        trace = plot.make_markers(name, [], scores[mask], color, marker_size, symbol, opacity=0.8)
        # These are not rounded, because on a logarithmic axis the small values need their digits.
        trace["x"] = [None if math.isnan(position) else position for position in x[mask].tolist()]
        trace["text"] = labels[mask].tolist()
        trace["hovertemplate"] = "%{text}: %{y:,.4~r}<extra></extra>"
        traces.append(trace)
    figure = plot.make_figure(traces, x_axis, _make_metric_axis(record), PARAM_CHART_HEIGHT, showlegend=False)
    return Chart(get_param_name(column), "", figure)


def plot_scores_by_params(record: RunRecord) -> Chart:
    """Plot the score against every varied hyperparameter, as the panels of one figure."""
    charts = [plot_score_by_param(record, column) for column in model_selection.get_varied_columns(record)]
    figure = plot.make_panel_figure({escape_label(chart.title): chart.figure for chart in charts}, PARAM_CHART_HEIGHT)
    caption = f"Each point is a candidate that finished, at its {describe_selection_metric(record)}."
    if len(charts) > 1:
        caption += " The panels share one scale. Within a panel, the other hyperparameters vary too."
        caption += _clip_outlying_scores(record, figure["layout"]["yaxis"])
    return Chart("Score against each hyperparameter", caption, figure)


def _compute_robust_span(ranked_scores: Float64Array) -> float:
    """Return the distance from the best score to the worst, limited so that an outlier does not flatten the rest."""
    distances = np.abs(ranked_scores - ranked_scores[0])
    return float(min(distances[-1], MAX_SPAN_RATIO * np.median(distances) or math.inf)) or 1.0


def _clip_outlying_scores(record: RunRecord, y_axis: Json) -> str:
    """Limit `y_axis` to the robust span, but keep the selected candidate in view. Return a note for the caption."""
    search = record.require_search()
    leaderboard = search.candidates.drop_nulls(record.scores.metric_name)
    scores = leaderboard[record.scores.metric_name].to_numpy()
    is_selected = leaderboard["candidate"].to_numpy() == search.best_candidate_number
    visible_scores = scores[(np.abs(scores - scores[0]) <= _compute_robust_span(scores)) | is_selected]
    low, high = float(visible_scores.min()), float(visible_scores.max())
    padding = AXIS_PADDING * (high - low)
    clipped_count = int(((scores < low - padding) | (scores > high + padding)).sum())
    if not clipped_count:
        return ""
    y_axis["range"] = [low - padding, high + padding]
    return f" Off the scale: {pluralize(clipped_count, 'candidate')}, with a worst score of {format_score(scores[-1])}."


def _make_param_axis(low: float, high: float) -> Json:
    """Return a logarithmic axis for positive values of different magnitudes, and otherwise a linear one."""
    if low <= 0 or not MIN_LOG_AXIS_RATIO * low < high < math.inf:
        return plot.make_axis()
    exponents = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    ticks = [float(f"1e{exponent}") for exponent in exponents[:: 1 + len(exponents) // 6]]
    return plot.make_axis(type="log", tickvals=ticks, ticktext=[format_param_value(tick) for tick in ticks])


def _sort_param_values(param_values: pl.Series) -> list[Any]:
    """Return the distinct values in order of size, with 8 before 16, and 64 before 32x32."""

    def get_sort_key(param_value: object) -> tuple[int, list[float], str]:
        text = str(param_value)
        try:
            numbers = [float(text)]
        except ValueError:
            numbers = [float(digits) for digits in re.findall(r"[0-9]+", text)]
        return len(numbers), numbers, text

    return sorted(param_values.unique().to_list(), key=get_sort_key)


def _filter_candidates_with(record: RunRecord, columns: ColumnPair) -> pl.DataFrame:
    """Return the candidates that have both hyperparameters. With one model and one trainer, null is a value too."""
    leaderboard = record.require_search().candidates
    is_heterogeneous = not {"model", "trainer"}.isdisjoint(model_selection.get_varied_columns(record))
    return leaderboard.drop_nulls(columns) if is_heterogeneous else leaderboard


def find_heat_map_pairs(record: RunRecord) -> list[ColumnPair]:
    """Return the pairs of hyperparameters with enough combinations for a heat map, the best candidate's first."""
    search = record.require_search()
    columns = model_selection.get_varied_columns(record)
    if not model_selection.is_grid_search(record):
        return []
    pairs_with_best = []
    other_pairs = []
    for pair in combinations(sorted(columns, key=lambda name: name != "hidden"), 2):
        leaderboard = _filter_candidates_with(record, pair)
        cells = leaderboard.select(pair).unique()
        width, height = (column.n_unique() for column in cells)
        is_grid = len(cells) > max(width, height) and len(cells) >= MIN_HEAT_MAP_FILL_FRACTION * width * height
        if not is_grid or max(width, height) > MAX_HEAT_MAP_SIDE or not leaderboard[record.scores.metric_name].count():
            continue
        if search.best_candidate_number in leaderboard["candidate"]:
            pairs_with_best.append(pair)
        else:
            other_pairs.append(pair)
    return [*pairs_with_best, *other_pairs][:MAX_HEAT_MAPS]


def _get_color_range(record: RunRecord, leaderboard: pl.DataFrame) -> Json:
    """Return heat map attributes under which the best score is darkest, and one outlier does not flatten the rest."""
    metric_name = record.scores.metric_name
    ranked_scores = leaderboard[metric_name].drop_nulls().to_numpy()
    best_score = float(ranked_scores[0])
    worst_score = float(ranked_scores[-1])
    span = _compute_robust_span(ranked_scores)
    is_loss = METRICS[metric_name].sign < 0 if metric_name in METRICS else worst_score > best_score
    low = best_score if is_loss else best_score - span
    return {"zmin": low, "zmax": low + span, "reversescale": is_loss}


def plot_score_heat_map(record: RunRecord, columns: ColumnPair) -> Chart:
    """Plot the best score of each combination of two hyperparameters."""
    metric_name = record.scores.metric_name
    leaderboard = _filter_candidates_with(record, columns)
    equivalent_candidates = model_selection.get_equivalent_candidates(record)
    y_column, x_column = sorted(columns, key=lambda name: -leaderboard[name].n_unique())  # A page is taller than wide.
    y_values = _sort_param_values(leaderboard[y_column])
    x_values = _sort_param_values(leaderboard[x_column])

    scores = np.full((len(y_values), len(x_values)), np.nan)
    cell_texts = [[""] * len(x_values) for _ in y_values]
    outlines = []
    for candidate in reversed(leaderboard.rows(named=True)):  # The best of each cell is written last.
        y = y_values.index(candidate[y_column])
        x = x_values.index(candidate[x_column])
        score = candidate[metric_name]
        if score is None:
            scores[y, x] = np.nan
            cell_texts[y][x] = model_selection.format_status(candidate["status"])
        else:
            scores[y, x] = score
            cell_texts[y][x] = format_score(score) + ("*" if candidate["candidate"] in equivalent_candidates else "")
        if candidate["candidate"] == record.require_search().best_candidate_number:
            bounds = {"x0": x - 0.5, "x1": x + 0.5, "y0": y - 0.5, "y1": y + 0.5}
            outlines.append({"type": "rect", "line": {"color": plot.RED, "width": 3}} | bounds)

    trace = plot.make_heat_map(
        scores,
        cell_texts,
        name=get_metric_title(metric_name),
        hovertemplate="%{text}<extra></extra>",
        **_get_color_range(record, leaderboard),
    )
    x_axis = plot.make_category_axis(map(format_param_cell, x_values), escape_label(get_param_name(x_column)), 14)
    y_axis = plot.make_category_axis(map(format_param_cell, y_values), escape_label(get_param_name(y_column)), 14)
    caption = f"The {describe_selection_metric(record)}. Darker is better."
    if leaderboard.select(columns).is_duplicated().any():
        caption += " Each cell is the best over the other hyperparameters."
    if outlines:
        caption += (
            f" The outline marks the {'best single' if model_selection.is_blend(record) else 'selected'} candidate."
        )
    if equivalent_candidates:
        caption += " A star marks those that are as good."
    figure = plot.make_figure([trace], x_axis, y_axis, max(240, 90 + 30 * len(y_values)), shapes=outlines)
    return Chart(f"Score by {' and '.join(map(get_param_name, columns))}", caption, figure)


def plot_loss_curves(record: RunRecord) -> Chart:
    """Plot the best candidate's training loss in each fold."""
    loss_curves = record.require_search().loss_curves
    fold_curves = loss_curves.partition_by("fold", as_dict=True)
    lines = plot.make_fold_lines({str(fold): (curve["epoch"], curve["loss"]) for (fold,), curve in fold_curves.items()})
    if loss_curves["epoch"].n_unique() == 1:
        lines = [line | {"mode": "markers"} for line in lines]
    axes = plot.make_axis("Epoch or iteration"), plot.make_axis("Training loss")
    subject = "best single candidate" if model_selection.is_blend(record) else "model"
    caption = f"The {subject}'s loss on its training rows. A curve that levels off has converged."
    return Chart("Training loss", caption, plot.make_figure(lines, *axes, showlegend=len(lines) > 1))


def plot_search_progress(record: RunRecord) -> Chart:
    """Plot the best selection score after each round of a sequential search."""
    rounds = record.require_search().rounds.drop_nulls("best_score")
    trace = plot.make_line(
        "Best so far",
        rounds["seconds"],
        rounds["best_score"],
        plot.BLUE,
        mode="lines+markers",
        hovertemplate="%{y:,.4~r}",
    )
    trace["line"]["shape"] = "hv"
    figure = plot.make_figure([trace], plot.make_axis("Seconds"), _make_metric_axis(record), showlegend=False)
    caption = "Each point is a round. This score guided the search, so it is optimistic. The estimate is corrected."
    return Chart("Best score against time", caption, figure)


def plot_selection_bias(record: RunRecord) -> Chart:
    """Plot the selection score beside the unbiased estimate."""
    search = record.require_search()
    metric_name = record.scores.metric_name
    final_estimate = record.scores.estimates[metric_name]
    if search.corrected_estimates:
        estimates = {"Corrected": search.corrected_estimates[metric_name], "Nested": final_estimate}
    else:
        estimates = {"Test set" if has_test_set(record) else "Estimate": final_estimate}
    scores, low, high = np.array([(estimate.value, estimate.low, estimate.high) for estimate in estimates.values()]).T
    error_bars = plot.make_error_bars(scores, low, high, plot.BLUE)
    traces = [
        plot.make_markers("Selection score", [search.selection_score], [0], plot.RED, 12, "diamond"),
        plot.make_markers("Estimate", scores, range(1, len(scores) + 1), plot.BLUE, 12, error_x=error_bars),
    ]
    traces = [trace | {"hovertemplate": "%{x:,.4~r}"} for trace in traces]
    y_axis = plot.make_category_y_axis(["Selection score", *estimates])
    note = SELECTION_BIAS_NOTES.get(record.scores.estimation_method, "The estimate is corrected for selection bias.")
    caption = f"The selection score chose the model. {note} Quote the estimate. Error bars are 95% intervals."
    figure = plot.make_figure(traces, _make_metric_axis(record), y_axis, MIN_DOT_PLOT_HEIGHT, showlegend=False)
    return Chart("Selection score and estimate", caption, figure)


def plot_model_comparisons(record: RunRecord) -> Chart:
    """Plot the paired difference of each pair of models, with its interval."""
    comparisons = record.model_comparisons
    differences, low, high = (comparisons[name].to_numpy() for name in ("difference", "low", "high"))
    trace = plot.make_markers("Difference", differences, range(len(comparisons)), plot.BLUE, 10)
    trace["hovertemplate"] = "%{x:,.3~r}<extra></extra>"
    trace["error_x"] = plot.make_error_bars(differences, low, high, plot.BLUE)
    labels = [f"{model} - {other_model}" for model, other_model in comparisons.select("model", "against").rows()]
    metric_label = escape_label(get_inline_title(record.scores.metric_name))
    x_axis = plot.make_axis(f"Difference in {metric_label}", rangemode="tozero", zerolinecolor=plot.FOREGROUND)
    y_axis = plot.make_category_y_axis(labels, max_length=28)
    caption = (
        f"On {describe_selection_rows(record)}. "
        "Error bars are 95% intervals: where one crosses zero, the difference is not significant."
    )
    figure = plot.make_figure([trace], x_axis, y_axis, max(MIN_DOT_PLOT_HEIGHT, 70 + 28 * len(comparisons)))
    return Chart("Pairwise differences", caption, figure)
