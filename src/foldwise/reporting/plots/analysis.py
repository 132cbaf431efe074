"""Charts of net benefit, smooth calibration, segments, a reference model and a validation."""

import numpy as np
import polars as pl

from foldwise.diagnostics.drift import ALARM_STATUSES, LARGE_PSI_THRESHOLD, MODERATE_PSI_THRESHOLD
from foldwise.evaluation.out_of_fold import curves
from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions
from foldwise.evaluation.record import RunRecord, Segment
from foldwise.evaluation.validation.degradation import get_skill_metric_name
from foldwise.reporting.plots import primitives as plot
from foldwise.reporting.plots.classification import IDEAL_NAME, plot_gains_lines
from foldwise.reporting.plots.effects import MAX_PLOTTED_FEATURES
from foldwise.reporting.plots.labels import escape_label
from foldwise.reporting.plots.prediction_errors import get_target_label, make_error_distribution_axes
from foldwise.reporting.plots.primitives import Chart, Json
from foldwise.reporting.text.metrics import get_metric_title, get_unit_title


def plot_decision_curve(oof: OutOfFoldPredictions) -> Chart:
    """Plot the net benefit of the model, of treating all rows and of treating none."""
    max_threshold = max(0.1, oof.positive_ranking.thresholds[0])
    curve = curves.compute_decision_curve(oof).filter(pl.col("threshold") <= max_threshold)
    thresholds = curve["threshold"]
    positive_rate = oof.positive_rate
    traces = [
        plot.make_main_line("Model", thresholds, curve["model"]),
        plot.make_line("Treat all", thresholds, curve["all"].clip(-positive_rate), plot.ORANGE, 1.6, "dash"),
        plot.make_reference_line("Treat none", [0, thresholds[-1]], [0, 0]),
    ]
    x_axis = plot.make_axis("Threshold", tickformat=".1~%")
    y_axis = plot.make_axis("Net benefit", range=[-0.15 * positive_rate, 1.05 * positive_rate])
    caption = (
        "True positives per row, minus false positives weighted by the threshold's odds. "
        "The model helps where its line is highest."
    )
    return Chart("Decision curve", caption, plot.make_figure(traces, x_axis, y_axis))


def plot_smooth_calibration(oof: OutOfFoldPredictions) -> Chart:
    """Plot the calibration spline over the binned calibration curve."""
    spline = curves.compute_smooth_calibration(oof)
    bins = curves.compute_summary_curves(oof).filter(curve="calibration")
    traces = [
        plot.make_diagonal(IDEAL_NAME),
        plot.make_main_line("Spline", spline["predicted"], spline["observed"]),
        plot.make_markers("Quantile bins", bins["x"], bins["y"], plot.BLUE),
    ]
    max_rate = max(float(np.max(column.to_numpy(), initial=0.01)) for column in (*spline, bins["x"], bins["y"]))
    axis_range = [0, min(1.0, 1.05 * max_rate)]
    x_axis = plot.make_percent_axis("Predicted probability", range=axis_range)
    y_axis = plot.make_percent_axis("Observed positive rate", range=axis_range)
    caption = "A spline fitted to the outcomes. Above the diagonal the risk is understated, and below it overstated."
    return Chart("Smooth calibration", caption, plot.make_figure(traces, x_axis, y_axis))


def _get_segments(record: RunRecord, column: str) -> list[Segment]:
    return [segment for segment in record.analysis.segments if segment.column == column]


def _make_segment_figure(traces: list[Json], x_axis: Json, segments: list[Segment]) -> Json:
    y_axis = plot.make_category_y_axis([segment.level for segment in segments])
    return plot.make_figure(traces, x_axis, y_axis, max(220, 90 + 22 * len(segments)))


def plot_segment_scores(record: RunRecord, column: str) -> Chart:
    """Plot the score of each segment of `column`, with its interval."""
    segments = _get_segments(record, column)
    metric_name = get_skill_metric_name(record)
    overall_score = record.scores.estimates[metric_name].value
    traces = [plot.make_reference_line("All rows", [overall_score, overall_score], [-1, len(segments)])]
    styles = {False: ("Segment", plot.BLUE, "circle"), True: ("Small sample", plot.GRAY, "circle-open")}
    for is_small, (name, color, symbol) in styles.items():
        indices = [index for index, segment in enumerate(segments) if segment.thin == is_small]
        if not indices:
            continue
        estimates = [segments[index].estimate[metric_name] for index in indices]
        scores, low, high = np.array([(estimate.value, estimate.low, estimate.high) for estimate in estimates]).T
        trace = plot.make_markers(name, scores, indices, color, 9, symbol, hovertemplate="%{x:,.3~r}<extra></extra>")
        trace["error_x"] = plot.make_error_bars(scores, low, high, color)
        traces.append(trace)
    metric_title = get_metric_title(metric_name)
    caption = f"{'Higher' if record.data.classes else 'Lower'} is better. The error bars are 95% intervals."
    figure = _make_segment_figure(traces, plot.make_axis(escape_label(get_unit_title(record, metric_name))), segments)
    return Chart(f"{metric_title} by {column}", caption, figure)


def plot_segment_calibration(record: RunRecord, column: str) -> Chart:
    """Plot the observed and the predicted mean of each segment of `column`."""
    segments = _get_segments(record, column)
    positions = range(len(segments))
    observed = [segment.observed for segment in segments]
    predicted = [segment.predicted for segment in segments]
    hover = "%{x:,.3~r}"
    traces = [
        plot.make_markers("Observed", observed, positions, plot.FOREGROUND, 9, hovertemplate=hover),
        plot.make_markers("Predicted", predicted, positions, plot.ORANGE, 11, "diamond-open", hovertemplate=hover),
    ]
    if record.data.classes:
        x_axis = plot.make_axis("Positive rate", tickformat=".1~%")
    else:
        x_axis = plot.make_axis(get_target_label(record))
    caption = "Where the two coincide, the segment's predictions are correct on average."
    return Chart(f"Calibration by {column}", caption, _make_segment_figure(traces, x_axis, segments))


def plot_reference_comparison(oof: OutOfFoldPredictions, cumulative: bool) -> Chart:
    """Plot the gains, or the error distributions, of the model and the reference model."""
    model_points, reference_points = curves.compute_reference_curves(oof)
    reference_label = escape_label(oof.record.analysis.reference_column, 24)
    traces = [
        plot.make_line("This model", *model_points, plot.FOREGROUND, 2.4),
        plot.make_line(reference_label, *reference_points, plot.ORANGE, 2.4, "dash"),
    ]
    caption = "On the same rows. Higher is better." if cumulative else "On the same rows."
    if oof.classes:
        return plot_gains_lines("Gains of both models", caption, traces, cumulative)
    return Chart("Errors of both models", caption, plot.make_figure(traces, *make_error_distribution_axes(oof.record)))


def plot_validation_curve(oof: OutOfFoldPredictions, curve_name: str, cumulative: bool) -> Chart:
    """Plot the "gains" or "calibration" curve of the new rows beside that of the development run."""
    new_points = curves.compute_summary_curves(oof).filter(curve=curve_name)
    development_points = oof.record.require_validation().development_curves.filter(curve=curve_name)
    mode = "lines" if curve_name == "gains" else "lines+markers"
    traces = [
        plot.make_main_line("New rows", new_points["x"], new_points["y"], mode=mode),
        plot.make_line(
            "Development", development_points["x"], development_points["y"], plot.SKY_BLUE, 2.2, "dash", mode=mode
        ),
    ]
    if curve_name == "gains":
        caption = "Fewer positives among the highest scores mean that the model ranks less well."
        return plot_gains_lines("Gains on new rows and in development", caption, traces, cumulative)
    coordinates = pl.concat([new_points, development_points]).select("x", "y").to_numpy()
    tick_format = ".1~%" if oof.classes else ""
    quantity = "positive rate" if oof.classes else get_target_label(oof.record)
    figure = plot.make_figure(
        [plot.make_diagonal(IDEAL_NAME, coordinates.min(), coordinates.max()), *traces],
        plot.make_axis(f"Predicted {quantity}", tickformat=tick_format),
        plot.make_axis(f"Observed {quantity}", tickformat=tick_format),
    )
    caption = "Each point is the mean of a bin of equally many rows."
    return Chart("Calibration on new rows and in development", caption, figure)


def plot_drift(record: RunRecord) -> Chart:
    """Plot the population stability index of the features that drifted most."""
    drift = record.require_validation().drift.head(MAX_PLOTTED_FEATURES)
    colors = [plot.RED if status in ALARM_STATUSES else plot.SKY_BLUE for status in drift["status"]]
    y_extent = [-1, len(drift)]
    traces = [
        plot.make_horizontal_bars(drift["psi"], colors, hovertemplate="%{x:.3f}<extra></extra>", showlegend=False),
        plot.make_reference_line("Moderate shift", [MODERATE_PSI_THRESHOLD] * 2, y_extent),
        plot.make_reference_line("Large shift", [LARGE_PSI_THRESHOLD] * 2, y_extent, dash="dash"),
    ]
    x_axis = plot.make_axis("Population stability index", rangemode="tozero")
    y_axis = plot.make_category_y_axis(drift["column"].to_list())
    caption = "How far each feature has shifted since training. It is red where the shift is significant."
    return Chart("Drift", caption, plot.make_figure(traces, x_axis, y_axis, max(200, 90 + 24 * len(drift))))
