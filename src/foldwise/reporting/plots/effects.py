"""Charts of permutation importance and of each feature's accumulated local effect."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from foldwise.evaluation.record import RunRecord
from foldwise.preprocessing.features import MILLISECONDS_PER_DAY
from foldwise.reporting.effects import (
    CONTINUOUS_KINDS,
    FeatureEffect,
    list_constrained_effects,
    list_effects,
    select_strong_effects,
)
from foldwise.reporting.plots import primitives as plot
from foldwise.reporting.plots.labels import escape_label
from foldwise.reporting.plots.primitives import Chart, Json
from foldwise.reporting.text.constraints import describe_constraints
from foldwise.reporting.text.metrics import get_inline_title
from foldwise.reporting.text.validation_scheme import describe_selection_rows, has_test_set
from foldwise.utils.arrays import Float64Array

MAX_PLOTTED_FEATURES = 20
MAX_PLOTTED_CATEGORIES = 16
MAX_PLOTTED_CONSTRAINTS = 6
AXIS_PADDING = 0.06  # As a fraction of the axis range.
HISTOGRAM_HEIGHT = 0.22  # As a fraction of the chart's height.
EFFECT_CHART_HEIGHT = 290

type EffectRange = tuple[float, float]


def plot_importance(record: RunRecord) -> Chart:
    """Plot the permutation importance of the most important features."""
    explanation = record.require_explanation()
    importance = explanation.importance.head(MAX_PLOTTED_FEATURES)
    means = importance["importance"].to_numpy()
    trace = plot.make_horizontal_bars(
        means,
        plot.BLUE,
        error_x=plot.make_error_bars(means, importance["low"].to_numpy(), importance["high"].to_numpy()),
        customdata=[escape_label(name) for name in importance["input"]],
        hovertemplate="%{customdata}: %{x:,.3~r}<extra></extra>",
    )
    sentences = ["How much worse the model gets when one feature is permuted.", explanation.importance_note]
    if has_test_set(record):
        sentences.append(f"It uses {describe_selection_rows(record)}.")
    if "error" in importance.columns:
        sentences.append("The error bars are 95% intervals, which cover the sampling of rows and of permutations.")
    else:
        sentences.append("The error bars run from the minimum to the maximum over the permutations.")
    if len(importance) < len(explanation.importance):
        sentences.append(f"These are the first {len(importance)} of {len(explanation.importance):,}.")
    sentences.append("Correlated features share their importance, and none of this shows a cause.")
    x_axis = plot.make_axis(f"Degradation in {escape_label(get_inline_title(record.scores.metric_name))}")
    y_axis = plot.make_category_y_axis(importance["input"].to_list())
    figure = plot.make_figure([trace], x_axis, y_axis, max(180, 70 + 24 * len(importance)))
    return Chart("Permutation importance", " ".join(sentences), figure)


def list_effect_charts(record: RunRecord, include_weak: bool = False) -> dict[str, Callable[[], Chart]]:
    """Return a factory for each effect's chart, by name. The charts share one scale, so that they are comparable."""
    effects = list_effects(record)
    if not include_weak:
        effects = select_strong_effects(effects)
    all_values = np.concatenate([[0.0], *(curve for effect in effects for curve in effect.curves.values())])
    effect_range = float(all_values.min()), float(all_values.max())
    return {effect.chart_name: partial(_plot_effect, effect, effect_range) for effect in effects}


def plot_constrained_effects(record: RunRecord) -> Chart:
    """Plot the effects of the constrained features against their percentiles, so that they share one axis."""
    all_effects = list_constrained_effects(record)
    effects = all_effects[:MAX_PLOTTED_CONSTRAINTS]
    traces = []
    curves = []
    for series_index, effect in enumerate(effects):
        points = effect.points.drop_nulls("value")
        fractions = points["share"].to_numpy()
        percentiles = (fractions.cumsum() - fractions / 2) / fractions.sum()
        curve = effect.curves[effect.main_output_index][: len(points)]
        curves.append(curve)
        direction = "increasing" if record.data.monotonic[effect.feature_name] > 0 else "decreasing"
        name = f"{escape_label(effect.feature_name, 24)} ({direction})"
        style = plot.get_series_style(series_index)
        values = [escape_label(value) for value in points["value"]]
        traces.append(plot.make_line(name, percentiles, _get_scale(effect) * curve, **style, text=values))
    all_values = np.concatenate(curves)
    y_axis = _make_effect_axis(effects[0], (float(all_values.min()), float(all_values.max())))
    figure = plot.make_figure(traces, plot.make_percent_axis("Percentile of the feature"), y_axis, showlegend=True)
    caption = (
        f"By construction and for any input, {describe_constraints(record)}. "
        "Each line is a feature's accumulated local effect. Where it is flat, the data may oppose the constraint."
    )
    if len(effects) < len(all_effects):
        caption += f" These are the strongest {len(effects)} of {len(all_effects):,}."
    return Chart("Monotonic constraints", caption, figure)


def _plot_effect(effect: FeatureEffect, effect_range: EffectRange) -> Chart:
    title = f"Effect of {effect.feature_name}"
    if effect.is_cyclic or effect.kind == "word":
        title += f", by {effect.kind}"
    make_figure = _make_curve_figure if effect.kind in CONTINUOUS_KINDS else _make_bar_figure
    return Chart(title, effect.describe(), make_figure(effect, effect_range))


def _get_scale(effect: FeatureEffect) -> int:
    """Return the factor that converts effects to the plotted unit, which for probabilities is percentage points."""
    return 100 if effect.record.has_probabilities else 1


def _make_effect_axis(effect: FeatureEffect, effect_range: EffectRange, lower_padding: float = AXIS_PADDING) -> Json:
    low, high = (_get_scale(effect) * bound for bound in effect_range)
    span = high - low or 1
    if effect.record.has_probabilities:
        output_name = "probability, in points"
    else:
        output_name = "score" if effect.record.data.classes else "prediction"
    axis_range = [low - lower_padding * span, high + AXIS_PADDING * span]
    return plot.make_axis(f"Effect on the {output_name}", range=axis_range)


def _get_series_name(effect: FeatureEffect, output_index: int) -> str:
    return escape_label(effect.record.data.classes[output_index], 24) if len(effect.curves) > 1 else "Effect"


def _make_curve_figure(effect: FeatureEffect, effect_range: EffectRange) -> Json:
    grid_size = effect.points["value"].count()
    is_date = effect.kind == "date"
    positions = effect.points["position"][:grid_size].to_numpy()
    fractions = effect.points["share"].to_numpy()
    x = _to_axis_values(positions, is_date)
    traces = [_make_histogram(positions, fractions[:grid_size], is_date)]
    for series_index, (output_index, curve) in enumerate(effect.curves.items()):
        style = plot.get_series_style(series_index)
        y = _get_scale(effect) * curve
        line = plot.make_line(_get_series_name(effect, output_index), positions, y[:grid_size], **style)
        traces.append(line | {"x": x, "mode": "lines+markers", "marker": {"size": 4}})
        if grid_size < len(curve) and output_index == effect.main_output_index:
            name = f"Missing ({_format_fraction(fractions[-1])} of rows)"
            missing_line = plot.make_line(name, positions[[0, -1]], [y[-1], y[-1]], style["color"], 1.3, "dot")
            traces.append(missing_line | {"x": [x[0], x[-1]]})
    x_axis = plot.make_axis(escape_label(effect.feature_name, 40), zeroline=False, type="date" if is_date else "linear")
    y_axis = _make_effect_axis(effect, effect_range, lower_padding=HISTOGRAM_HEIGHT + 0.1)
    histogram_axis = {"overlaying": "y", "visible": False, "fixedrange": True, "range": [0, 1 / HISTOGRAM_HEIGHT]}
    return plot.make_figure(traces, x_axis, y_axis, EFFECT_CHART_HEIGHT, yaxis2=histogram_axis)


def _make_histogram(positions: Float64Array, fractions: Float64Array, is_date: bool) -> Json:
    """Return bars that extend halfway to the neighboring grid points, with heights relative to the tallest."""
    spacings = np.diff(positions) if len(positions) > 1 else np.ones(1)
    left_extents = np.append(spacings[0], spacings)[: len(positions)] / 2
    right_extents = np.append(spacings, spacings[-1])[: len(positions)] / 2
    is_discrete = len(positions) < 3 or (np.ptp(spacings) == 0 and not is_date)
    if not is_discrete:
        left_extents[0] = 0
        right_extents[-1] = 0
    widths = left_extents + right_extents
    densities = fractions / widths
    return {
        "type": "bar",
        "name": "Row density",
        "x": _to_axis_values(positions + (right_extents - left_extents) / 2, is_date),
        "y": plot.to_plot_values(densities / densities.max()),
        "width": (widths * MILLISECONDS_PER_DAY if is_date else widths).tolist(),
        "yaxis": "y2",
        "marker": {"color": plot.GRAY, "opacity": 0.35, "line": {"width": 0}},
        "hovertext": [f"{_format_fraction(fraction)} of the rows" for fraction in fractions],
        "hoverinfo": "text",
    }


def _to_axis_values(positions: Float64Array, is_date: bool) -> list[Any]:
    """Return numbers unrounded, and days since the epoch as ISO timestamps."""
    if is_date:
        return list((positions * MILLISECONDS_PER_DAY).astype("datetime64[ms]").astype(str).tolist())
    return list(positions.tolist())


def _make_bar_figure(effect: FeatureEffect, effect_range: EffectRange) -> Json:
    """Plot calendar components in their order, and the most frequent categories or words in order of effect."""
    fractions = effect.points["share"].to_numpy()
    indices = np.arange(len(effect.points))
    if not effect.is_cyclic:
        indices = np.argsort(-fractions, kind="stable")[:MAX_PLOTTED_CATEGORIES]
        indices = indices[np.argsort(-effect.curves[effect.main_output_index][indices], kind="stable")]
    categories = effect.points["value"].fill_null("(missing)")
    labels = [f"{categories[index]} ({_format_fraction(fractions[index])})" for index in indices.tolist()]
    traces = [
        plot.make_horizontal_bars(
            _get_scale(effect) * curve[indices],
            plot.FILL_COLORS[series_index],
            name=_get_series_name(effect, output_index),
            y=list(range(len(indices))),
            hovertemplate="%{x}",
        )
        for series_index, (output_index, curve) in enumerate(effect.curves.items())
    ]
    x_axis = _make_effect_axis(effect, effect_range)
    y_axis = plot.make_category_y_axis(labels, max_length=28)
    height = max(EFFECT_CHART_HEIGHT, 80 + len(indices) * (12 + 5 * len(traces)))
    return plot.make_figure(traces, x_axis, y_axis, height, showlegend=len(traces) > 1)


def _format_fraction(fraction: float) -> str:
    return f"{fraction:.0%}" if fraction >= 0.01 else "under 1%"
