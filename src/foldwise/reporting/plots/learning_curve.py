"""The chart of a learning curve."""

from foldwise.evaluation.record import RunRecord
from foldwise.evaluation.refit_results import LearningCurve
from foldwise.reporting.plots.primitives import (
    Chart,
    make_axis,
    make_error_bars,
    make_figure,
    make_main_line,
    make_reference_line,
)
from foldwise.reporting.text.learning_curve import describe_learning_curve
from foldwise.reporting.text.metrics import get_metric_title


def plot_learning_curve(record: RunRecord, curve: LearningCurve) -> Chart:
    """Plot the score, with its interval, against the number of training rows."""
    metric_name = record.scores.metric_name
    sizes = [point.train_size for point in curve.points]
    scores = [point.score for point in curve.points]
    error_bars = make_error_bars(scores, [point.low for point in curve.points], [point.high for point in curve.points])
    baseline = record.scores.estimates[metric_name].baseline
    traces = [
        make_main_line("Held-out score", sizes, scores, mode="lines+markers", error_y=error_bars),
        make_reference_line("Baseline", [sizes[0], sizes[-1]], [baseline, baseline]),
    ]
    x_axis = make_axis("Training rows", type="log", tickvals=sizes, ticktext=[f"{size:,}" for size in sizes])
    caption = (
        f"{describe_learning_curve(curve, metric_name)} "
        "Each point is the selected model, fitted on a subset of each fold's training rows, with a 95% interval."
    )
    return Chart("Learning curve", caption, make_figure(traces, x_axis, make_axis(get_metric_title(metric_name))))
