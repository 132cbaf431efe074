"""Charts of prediction errors: the confusion matrix for classification, and scatter plots for regression."""

from collections.abc import Sequence

import numpy as np

from foldwise.evaluation.out_of_fold.curves import Points, compute_bin_means, compute_error_distribution
from foldwise.evaluation.out_of_fold.errors import (
    compute_confusion_matrix,
    compute_errors_by_range,
    compute_residuals,
    find_largest_classes,
)
from foldwise.evaluation.out_of_fold.predictions import ALL_ENTRIES, EntrySelector, OutOfFoldPredictions
from foldwise.evaluation.record import RunRecord
from foldwise.reporting.plots import primitives as plot
from foldwise.reporting.plots.labels import escape_label, escape_labels
from foldwise.reporting.plots.primitives import Chart, Json
from foldwise.reporting.text.decision_threshold import describe_decision_rule
from foldwise.reporting.text.metrics import format_target_range
from foldwise.reporting.text.validation_scheme import describe_scored_rows, describe_selection_rows
from foldwise.utils.arrays import Array, Float64Array

MAX_SPARSE_MATRIX_CLASSES = 6  # With more classes, a cell shows its count only.
MAX_SCATTER_POINTS = 3000
RETAINED_OUTLIER_COUNT = 30
CONFUSION_CAPTION = "The diagonal holds the correct predictions. Shading is the fraction of the actual class."


def get_target_label(record: RunRecord) -> str:
    """Return the target's name for an axis title."""
    return escape_label(record.data.target_name, 30)


def plot_confusion_matrix(oof: OutOfFoldPredictions) -> Chart:
    """Plot the confusion matrix of the model's own decisions."""
    class_indices = find_largest_classes(oof)
    matrix = compute_confusion_matrix(oof)[class_indices]
    labels = [oof.classes[index] for index in class_indices]
    caption = f"{describe_decision_rule(oof.record)}. {CONFUSION_CAPTION}"
    if len(oof.classes) > len(class_indices):
        caption += f" These are the {len(class_indices)} largest classes."
    figure = _make_confusion_figure(matrix[:, class_indices], matrix.sum(1), labels)
    return Chart("Confusion matrix", caption, figure)


def plot_threshold_confusion(oof: OutOfFoldPredictions, matrix: Float64Array) -> Chart:
    """Plot a `matrix` of the positive class against the rest. The slider adds its rule to the caption."""
    other_label = oof.classes[1 - oof.positive_index] if len(oof.classes) == 2 else "Other classes"
    figure = _make_confusion_figure(matrix, matrix.sum(1), [oof.record.data.pos_label, other_label])
    caption = f"{CONFUSION_CAPTION} The counts are weighted." if oof.is_weighted else CONFUSION_CAPTION
    return Chart("Confusion matrix at the threshold", caption, figure)


def _make_confusion_figure(matrix: Float64Array, class_totals: Float64Array, labels: Sequence[object]) -> Json:
    is_dense = len(labels) > MAX_SPARSE_MATRIX_CLASSES
    row_fractions = matrix / np.maximum(class_totals[:, None], 1e-300)
    cell_texts = [[_format_weight(weight) if weight or not is_dense else "" for weight in row] for row in matrix]
    escaped_labels = [escape_label(label) for label in labels]
    trace = plot.make_heat_map(
        row_fractions,
        cell_texts,
        name="Fraction of the actual class",
        meta={"role": "confusion"},
        zmin=0,
        zmax=1,
        texttemplate="%{text}" if is_dense else "<b>%{text}</b><br>%{z:.1%}",
        textfont={} if is_dense else {"size": 14},
        customdata=[[f"{actual}, predicted as {other}" for other in escaped_labels] for actual in escaped_labels],
        hovertemplate="%{customdata}<br>%{text} (%{z:.1%})<extra></extra>",
    )
    x_axis = plot.make_category_axis(labels, "Predicted", 16)
    y_axis = plot.make_category_y_axis(labels, "Actual", 20)
    if is_dense:  # Numbering the columns leaves their width to the cells, which matters on a phone.
        x_axis["ticktext"] = [str(number) for number in range(1, len(labels) + 1)]
        y_axis["ticktext"] = [f"{label}  {number}" for number, label in enumerate(y_axis["ticktext"], 1)]
    return plot.make_figure([trace], x_axis, y_axis, max(plot.DEFAULT_HEIGHT, 70 + 25 * len(labels)))


def _format_weight(weight: float) -> str:
    return f"{weight:,.0f}" if weight >= 10 else f"{weight:.2g}"


def _sample_entries(oof: OutOfFoldPredictions) -> tuple[Array, str]:
    """Return the entries to plot, and a note for the caption. A sample includes the largest errors."""
    entry_count = len(oof.frame)
    if entry_count <= MAX_SCATTER_POINTS:
        return np.arange(entry_count), ""
    outlier_indices = np.argpartition(np.abs(compute_residuals(oof)), -RETAINED_OUTLIER_COUNT)[-RETAINED_OUTLIER_COUNT:]
    random_indices = np.random.default_rng(0).choice(entry_count, MAX_SCATTER_POINTS, replace=False)
    note = f" Shown: {MAX_SCATTER_POINTS:,} at random, and the {RETAINED_OUTLIER_COUNT} largest errors."
    return np.union1d(random_indices, outlier_indices), note


def _make_row_scatter(oof: OutOfFoldPredictions, entries: Array, y: Array) -> Json:
    is_sparse = len(entries) < 500
    trace = plot.make_markers(
        "Rows",
        oof.y_pred[entries],
        y,
        plot.BLUE,
        marker_size=6 if is_sparse else 4,
        showlegend=False,
        meta={"role": "rows", "fold": oof.get_fold_indices(entries).tolist()},
        text=oof.row_numbers[entries].tolist(),
        hovertemplate="Row %{text}: %{x:,.4~r}, %{y:,.4~r}<extra></extra>",
    )
    trace["marker"]["opacity"] = 0.6 if is_sparse else 0.35
    return trace


def plot_predicted_vs_actual(oof: OutOfFoldPredictions) -> Chart:
    """Plot the actual against the predicted value of each row."""
    entries, sampling_note = _sample_entries(oof)
    y_pred = oof.y_pred[entries]
    y_true = oof.y_true[entries]
    endpoints = [min(y_pred.min(), y_true.min()), max(y_pred.max(), y_true.max())]
    traces = [
        _make_row_scatter(oof, entries, y_true),
        plot.make_line("Ideal", endpoints, endpoints, plot.FOREGROUND, 1.5, "dash"),
    ]
    target_label = get_target_label(oof.record)
    axes = plot.make_axis(f"Predicted {target_label}"), plot.make_axis(f"Actual {target_label}")
    caption = f"Each point is a row. The closer to the line, the better.{sampling_note}"
    return Chart("Actual against predicted", caption, plot.make_figure(traces, *axes, showlegend=True))


def plot_residuals(oof: OutOfFoldPredictions) -> Chart:
    """Plot the residual against the predicted value of each row, with the mean of each decile."""
    entries, sampling_note = _sample_entries(oof)
    residuals = compute_residuals(oof)
    traces = [
        _make_row_scatter(oof, entries, residuals[entries]),
        plot.make_line("Mean of each decile", *compute_bin_means(oof, residuals, 10), plot.RED, 2.4),
    ]
    target_label = get_target_label(oof.record)
    axes = plot.make_axis(f"Predicted {target_label}"), plot.make_axis(f"Residual of {target_label}")
    caption = f"A flat band around zero is good. A curve is a pattern that the model missed.{sampling_note}"
    return Chart("Residuals", caption, plot.make_figure(traces, *axes, showlegend=True))


def plot_errors_by_range(oof: OutOfFoldPredictions) -> Chart:
    """Plot the mean absolute error and the mean residual in each range of the target."""
    ranges = compute_errors_by_range(oof)
    traces = [
        plot.make_horizontal_bars(ranges["mae"], plot.BLUE, name="MAE", y=list(range(len(ranges)))),
        plot.make_markers("Mean residual", ranges["mean_residual"], range(len(ranges)), plot.ORANGE, 11, "diamond"),
    ]
    target_label = get_target_label(oof.record)
    labels = [format_target_range(low, high) for low, high in ranges.select("low", "high").rows()]
    axes = plot.make_axis(f"Error in {target_label}"), plot.make_category_y_axis(labels, f"Actual {target_label}", 32)
    caption = (
        "Each range holds about a fifth of the rows. A positive residual is a prediction that is too low, "
        "which regression to the mean makes usual in the highest range."
    )
    return Chart("Error by range of the target", caption, plot.make_figure(traces, *axes))


def make_error_distribution_axes(record: RunRecord) -> tuple[Json, Json]:
    """Return the x and y axes of a chart of the cumulative distribution of absolute errors."""
    x_axis = plot.make_axis(f"Absolute error in {get_target_label(record)}", rangemode="tozero")
    return x_axis, plot.make_percent_axis("Cumulative fraction of rows")


def _compute_error_curve(oof: OutOfFoldPredictions, entries: EntrySelector = ALL_ENTRIES) -> Points:
    residuals = oof.y_true[entries] - oof.y_pred[entries]
    return compute_error_distribution(residuals, oof.pooled_weight[entries])


def plot_error_distribution(oof: OutOfFoldPredictions) -> Chart:
    """Plot the cumulative distribution of the absolute errors of each model or, with one model, of each fold."""
    if oof.by_model:
        labels = escape_labels(oof.by_model, 24)
        traces = [
            plot.make_line(label, *_compute_error_curve(model_oof), **plot.get_series_style(index))
            for index, (label, model_oof) in enumerate(zip(labels, oof.by_model.values(), strict=True))
        ]
        title = "Errors of each model"
        scope = describe_selection_rows(oof.record)
    else:
        fold_entries = oof.get_fold_entries(plot.MAX_PLOTTED_FOLDS) if oof.has_fold_curves else {}
        fold_points = {name: _compute_error_curve(oof, entries) for name, entries in fold_entries.items()}
        traces = plot.make_fold_lines(fold_points, max_markers=4)
        traces.append(plot.make_main_line("Overall", *_compute_error_curve(oof)))
        title = "Error distribution"
        scope = describe_scored_rows(oof.record)
    caption = f"The fraction of predictions whose error is at most each amount, on {scope}. Higher is better."
    return Chart(title, caption, plot.make_figure(traces, *make_error_distribution_axes(oof.record)))
