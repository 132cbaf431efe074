"""Charts that compare the folds: their scores, their sizes and their targets."""

import numpy as np

from foldwise.evaluation.out_of_fold.errors import find_largest_classes
from foldwise.evaluation.out_of_fold.folds import compute_fold_quartiles, compute_fold_scores, count_fold_classes
from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions
from foldwise.evaluation.validation.degradation import get_skill_metric_name
from foldwise.reporting.plots import primitives as plot
from foldwise.reporting.plots.labels import escape_label, escape_labels
from foldwise.reporting.plots.prediction_errors import get_target_label
from foldwise.reporting.plots.primitives import MAX_PLOTTED_FOLDS, Chart, Json
from foldwise.reporting.text.folds import format_fold_label
from foldwise.reporting.text.metrics import get_metric_title, get_unit_title
from foldwise.utils.arrays import Array

MAX_TICK_LABELS = 20
MAX_STACKED_CLASSES = 7
FILL_PATTERNS = ("", "", "/", ".", "\\", "x", "-", "")


def _make_fold_axis(fold_names: list[str]) -> Json:
    return plot.make_category_axis(fold_names, "Fold", 12, step=1 + (len(fold_names) - 1) // MAX_TICK_LABELS)


def _make_point_attributes(fold_names: list[str], value_template: str = "%{y:,.4~r}") -> Json:
    """Return the attributes of a trace that has one point for each fold."""
    labels = [escape_label(format_fold_label(name)) for name in fold_names]
    return {"text": labels, "hovertemplate": "%{text}: " + value_template, "meta": {"fold": list(range(len(labels)))}}


def plot_fold_scores(oof: OutOfFoldPredictions) -> Chart:
    """Plot each fold's score against the overall estimate and its interval."""
    fold_names = list(oof.get_fold_entries(MAX_PLOTTED_FOLDS))
    metric_name = get_skill_metric_name(oof.record)
    estimate = oof.record.scores.estimates[metric_name]
    scores = oof.get_fold_scores(estimate)[: len(fold_names)]
    marker_size = 9 if len(fold_names) <= 30 else 5
    left = -0.6
    right = len(fold_names) - 0.4
    interval_band = plot.make_line(
        "95% interval",
        [left, right, right, left],
        [estimate.low, estimate.low, estimate.high, estimate.high],
        plot.SKY_BLUE,
        width=0,
        fill="toself",
        fillcolor="rgba(86,180,233,0.18)",
        hoverinfo="skip",
    )
    point_attributes = _make_point_attributes(fold_names)
    traces = [
        interval_band,
        plot.make_line("Estimate", [left, right], [estimate.value, estimate.value], plot.FOREGROUND, 1.6),
        plot.make_markers("Each fold", range(len(scores)), scores, plot.BLUE, marker_size, **point_attributes),
    ]
    if oof.training_predictions:
        training_scores = compute_fold_scores(oof.training_predictions, metric_name)
        positions = range(len(training_scores))
        trace = plot.make_markers("Training rows", positions, training_scores, plot.ORANGE, marker_size, "diamond")
        traces.append(trace | {"meta": {"role": "training", "fold": list(positions)}})
    caption = (
        f"{'Higher' if oof.classes else 'Lower'} is better. The band is the 95% interval of the overall estimate. "
        "A single fold has fewer rows, so its point can fall outside the band."
    )
    axis_title = escape_label(get_unit_title(oof.record, metric_name), 40)
    figure = plot.make_figure(traces, _make_fold_axis(fold_names), plot.make_axis(axis_title))
    return Chart(f"{get_metric_title(metric_name)} by fold", caption, figure)


def _list_class_series(oof: OutOfFoldPredictions) -> list[tuple[str, Array]]:
    """Return the label and the fold counts of the largest classes, the positive one first, and of the rest."""
    counts = count_fold_classes(oof, MAX_PLOTTED_FOLDS)
    class_indices = find_largest_classes(oof, MAX_STACKED_CLASSES)
    class_indices.sort(key=lambda index: oof.classes[index] != oof.record.data.pos_label)
    labels = escape_labels([oof.classes[index] for index in class_indices], 20)
    series = list(zip(labels, counts[:, class_indices].T, strict=True))
    omitted_count = len(oof.classes) - len(class_indices)
    if omitted_count:
        series.append((f"{omitted_count} more", counts.sum(1) - counts[:, class_indices].sum(1)))
    return series


def plot_fold_sizes(oof: OutOfFoldPredictions) -> Chart:
    """Plot the number of test rows in each fold, stacked by class."""
    fold_entries = oof.get_fold_entries(MAX_PLOTTED_FOLDS)
    fold_names = list(fold_entries)
    caption = "The rows that each fold held out."
    if oof.classes:
        series = _list_class_series(oof)
        caption += " In stratified folds, the bands line up."
    else:
        series = [("Rows", np.array([len(entries) for entries in fold_entries.values()]))]
    traces = [
        {
            "type": "bar",
            "name": label,
            "y": row_counts.tolist(),
            "textposition": "none",
            "marker": {"color": color, "pattern": {"shape": pattern, "fillmode": "overlay", "solidity": 0.15}},
            **_make_point_attributes(fold_names, "%{y:,}"),
        }
        for (label, row_counts), color, pattern in zip(series, plot.FILL_COLORS, FILL_PATTERNS, strict=False)
    ]
    figure = plot.make_figure(traces, _make_fold_axis(fold_names), plot.make_axis("Rows"), barmode="stack")
    return Chart("Class balance by fold" if oof.classes else "Rows by fold", caption, figure)


def plot_fold_targets(oof: OutOfFoldPredictions) -> Chart:
    """Plot the median and the interquartile range of a regression target in each fold."""
    fold_names = list(oof.get_fold_entries(MAX_PLOTTED_FOLDS))
    lower_quartiles, medians, upper_quartiles = compute_fold_quartiles(oof, MAX_PLOTTED_FOLDS)
    trace = plot.make_markers(
        "Median", range(len(fold_names)), medians, plot.BLUE, **_make_point_attributes(fold_names)
    )
    trace["error_y"] = plot.make_error_bars(medians, lower_quartiles, upper_quartiles, plot.BLUE)
    y_axis = plot.make_axis(get_target_label(oof.record))
    caption = "Each point is a fold's median of the target. The error bars span its interquartile range."
    return Chart("Target by fold", caption, plot.make_figure([trace], _make_fold_axis(fold_names), y_axis))
