"""Charts of a feature's distribution in training and in the rows of a validation."""

from collections.abc import Callable
from functools import partial

from foldwise.diagnostics.drift import ALARM_STATUSES, DATE_STATUS, SCORE_LABEL
from foldwise.evaluation.record import RunRecord, ValidationSummary
from foldwise.reporting.plots import primitives as plot
from foldwise.reporting.plots.primitives import Chart

CHART_NAME_PREFIX = "distribution:"
MIN_FEATURE_CHARTS = 1
MAX_FEATURE_CHARTS = 7  # In the report. With the score's chart, they fill four rows of two.
MAX_PLOTTED_BINS = 14  # Enough for the bins of a number. Of more categories, those that changed most are plotted.


def list_distribution_charts(record: RunRecord, include_all: bool = False) -> dict[str, Callable[[], Chart]]:
    """Return chart factories for the score, and for the features that drifted or else the one with the highest PSI."""
    validation = record.validation
    if validation is None or validation.distributions.is_empty():
        return {}
    drift = validation.drift
    if not include_all:
        alarms = drift.filter(drift["status"].is_in(ALARM_STATUSES)).head(MAX_FEATURE_CHARTS)
        drift = alarms if len(alarms) else drift.filter(drift["status"] != DATE_STATUS).head(MIN_FEATURE_CHARTS)
    captions = {name: f"Largest increase: {change}." for name, change in drift.select("column", "change").rows()}
    subjects = {name: name for name in captions}
    if validation.score_psi is not None:
        label = record.data.pos_label
        subjects[SCORE_LABEL] = "the predictions" if label is None else f'the scores for "{label}"'
        captions[SCORE_LABEL] = "Out of fold in development, and from the saved model on the new rows."
    return {
        CHART_NAME_PREFIX + name: partial(_plot_distributions, validation, name, subjects[name], caption)
        for name, caption in captions.items()
    }


def _plot_distributions(validation: ValidationSummary, name: str, subject: str, caption: str) -> Chart:
    bins = validation.distributions.filter(column=name)
    change_ranks = (bins["after"] - bins["before"]).abs().rank("ordinal", descending=True)
    if len(bins) > MAX_PLOTTED_BINS:
        caption += f" These are the {MAX_PLOTTED_BINS} of {len(bins)} bins that changed most."
    bins = bins.filter(change_ranks <= MAX_PLOTTED_BINS)
    traces = [
        plot.make_horizontal_bars(bins["before"], plot.GRAY, name="Training"),
        plot.make_horizontal_bars(bins["after"], plot.BLUE, name="New rows"),
    ]
    x_axis = plot.make_axis("Fraction of rows", tickformat=".1~%", hoverformat=".1%", rangemode="tozero")
    y_axis = plot.make_category_y_axis(bins["bin"].to_list())
    figure = plot.make_figure(traces, x_axis, y_axis, max(200, 110 + 26 * len(bins)), barmode="group")
    return Chart(f"Distribution of {subject}", caption, figure)
