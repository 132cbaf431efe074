"""Colors, traces, axes and layouts. A figure is a plain dict, which is quick to build and which Plotly accepts.

The report's script reads a trace's `meta`. Its `fold` is the index of the trace's fold, or a list with that of each
point. Its `role` is "training", "rows" or "confusion".
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldwise.reporting.plots.labels import escape_labels
from foldwise.reporting.text.folds import format_fold_label
from foldwise.utils.formatting import escape_control_characters

type Json = dict[str, Any]

FOREGROUND = "#17263c"
MUTED = "#5d6b7e"
GRID_COLOR = "#e8ecf1"
# Okabe and Ito's palette, which is distinguishable under the common kinds of color blindness.
BLUE = "#0072b2"
ORANGE = "#e69f00"
GREEN = "#009e73"
PINK = "#cc79a7"
SKY_BLUE = "#56b4e9"
RED = "#d55e00"
YELLOW = "#f0e442"
GRAY = "#999999"
LINE_COLORS = (BLUE, ORANGE, GREEN, PINK, SKY_BLUE, RED)
FILL_COLORS = (*LINE_COLORS, YELLOW, GRAY)  # The last two are too faint for a line.
LINE_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
# No two of ten folds share a color, a dash or a symbol, so they are also distinguishable in grayscale.
FOLD_COLORS = (*LINE_COLORS, "#8f62d6", "#999933", "#a0603c", "#d81b60")  # Gray is for the training rows.
FOLD_DASHES = tuple(
    re.sub(r"(\d+)", r"\1px", dash)
    for dash in ("solid", "6,3", "2,2", "8,2,2,2", "12,3", "3,5", "8,2,2,2,2,2", "12,3,5,3", "1,4", "5,1")
)
FOLD_SYMBOLS = (
    *("circle", "square", "diamond", "triangle-up", "x"),
    *("circle-open", "square-open", "triangle-down", "diamond-open", "star"),
)
HEAT_MAP_COLOR_SCALE = [[0, "#f4f7fa"], [0.25, "#b9dcf2"], [1, "#08508a"]]
FONT_FAMILY = '-apple-system, BlinkMacSystemFont, "Segoe UI", Roboto, "Liberation Sans", sans-serif'
DEFAULT_HEIGHT = 320
MAX_PLOTTED_FOLDS = 100
MAX_LEGEND_FOLDS = 20
MAX_PANEL_COLUMNS = 4


@dataclass(frozen=True)
class Chart:
    """A Plotly figure, with a title and a caption that says how to read it."""

    title: str
    caption: str
    figure: Json
    standalone_title: str = ""  # Plotly markup for a figure without its caption. The registry fills it in.


def to_plot_values(numbers: Any) -> list[float | None]:
    """Round numbers to a ten-thousandth of their range, to keep the report small. Non-finite ones become None."""
    array = np.asarray(numbers, np.float64)
    is_finite = np.isfinite(array)
    finite_values = array[is_finite]
    scale = float(finite_values.max() - finite_values.min() or abs(finite_values[0])) if len(finite_values) else 0
    if scale:
        array = array.round(min(300, 4 - math.floor(math.log10(scale) + 0.5)))
    if len(finite_values) == len(array):
        return list(array.tolist())
    return list(np.where(is_finite, array, np.array(None)).tolist())


def make_line(name: str, x: Any, y: Any, color: str, width: float = 2, dash: str = "solid", **attributes: Any) -> Json:
    """Return a line trace."""
    trace = {"type": "scatter", "mode": "lines", "name": name, "x": to_plot_values(x), "y": to_plot_values(y)}
    return trace | {"line": {"color": color, "width": width, "dash": dash}} | attributes


def make_main_line(name: str, x: Any, y: Any, **attributes: Any) -> Json:
    """Return the thick line of a chart's main series."""
    return make_line(name, x, y, FOREGROUND, 2.6, **attributes)


def make_reference_line(name: str, x: Any, y: Any, dash: str = "dot", **attributes: Any) -> Json:
    """Return a thin line for comparison, such as a baseline or an ideal."""
    return make_line(name, x, y, MUTED, 1.4, dash, **attributes)


def make_diagonal(name: str, low: float = 0, high: float = 1) -> Json:
    """Return the reference line y = x, placed last in the legend."""
    return make_reference_line(name, [low, high], [low, high], legendrank=1001)


def make_markers(
    name: str, x: Any, y: Any, color: str, marker_size: float = 8, symbol: str = "circle", **attributes: Any
) -> Json:
    """Return a trace of unconnected points."""
    trace = {"type": "scatter", "mode": "markers", "name": name, "x": to_plot_values(x), "y": to_plot_values(y)}
    return trace | {"marker": {"color": color, "size": marker_size, "symbol": symbol}} | attributes


def make_horizontal_bars(lengths: Any, color: str | list[str], **attributes: Any) -> Json:
    """Return a bar trace for a `make_category_y_axis`."""
    return {"type": "bar", "orientation": "h", "x": to_plot_values(lengths), "marker": {"color": color}} | attributes


def make_heat_map(z: Any, cell_texts: Any, **attributes: Any) -> Json:
    """Return a heat map trace that prints `cell_texts` in its cells."""
    style = {"colorscale": HEAT_MAP_COLOR_SCALE, "showscale": False, "xgap": 2, "ygap": 2, "texttemplate": "%{text}"}
    return {"type": "heatmap", "z": [to_plot_values(row) for row in z], "text": cell_texts} | style | attributes


def get_series_style(series_index: int) -> Json:
    """Return the `make_line` keywords for one of several models or classes."""
    color = LINE_COLORS[series_index % len(LINE_COLORS)]
    return {"color": color, "dash": LINE_DASHES[series_index % len(LINE_DASHES)], "width": 2.2}


def make_error_bars(centers: Any, low: Any, high: Any, color: str = FOREGROUND) -> Json:
    """Return the `error_x` or `error_y` attribute of a trace."""
    return {
        "array": to_plot_values(np.subtract(high, centers)),
        "arrayminus": to_plot_values(np.subtract(centers, low)),
        "color": color,
        "thickness": 1.3,
        "width": 4,
    }


def group_traces(name: str, traces: Sequence[Json]) -> list[Json]:
    """Put similar traces under one legend entry. The more they are, the fainter each is."""
    if not traces:
        return []
    opacity = round(min(0.75, 2.2 / len(traces) ** 0.5), 2)
    grouped_traces = [trace | {"legendgroup": name, "showlegend": False, "opacity": opacity} for trace in traces]
    legend_entry = traces[0] | {"name": name, "legendgroup": name, "x": [None], "y": [None]}
    return [*grouped_traces, legend_entry]


def make_fold_lines(points_by_fold: Mapping[str, tuple[Any, Any]], max_markers: int = 0) -> list[Json]:
    """Return a line for each fold, in the style that the fold has in every chart."""
    labels = escape_labels(map(format_fold_label, points_by_fold), 24)
    has_legend_entries = len(labels) <= MAX_LEGEND_FOLDS
    lines = []
    for fold_index, (label, (x, y)) in enumerate(zip(labels, points_by_fold.values(), strict=True)):
        cycle_index, color_index = divmod(fold_index, len(FOLD_COLORS))
        color = FOLD_COLORS[color_index]
        pattern_index = (fold_index + cycle_index) % len(FOLD_DASHES)  # A color returns with another pattern.
        dash = FOLD_DASHES[pattern_index]
        line = make_line(label, x, y, color, 1.3, dash, meta={"fold": fold_index}, legendrank=1100 + fold_index)
        if max_markers and has_legend_entries:
            line["mode"] = "lines+markers"
            symbol = FOLD_SYMBOLS[pattern_index]
            line["marker"] = {"symbol": symbol, "size": 6, "color": color, "maxdisplayed": max_markers}
        lines.append(line)
    return lines if has_legend_entries else group_traces("Each fold", lines)


def make_axis(title: str = "", **attributes: Any) -> Json:
    """Return a numeric axis."""
    return {
        "gridcolor": GRID_COLOR,
        "zerolinecolor": "#c5cdd8",
        "automargin": True,
        "fixedrange": True,
        "exponentformat": "none",
        "separatethousands": True,
        "title": {"text": title, "standoff": 8},
        "tickfont": {"color": MUTED},
    } | attributes


def make_percent_axis(title: str, **attributes: Any) -> Json:
    """Return an axis for fractions, which runs from 0% to 100% unless `range` is given."""
    return make_axis(title, tickformat=".1~%", hoverformat=".1%", range=[-0.01, 1.02]) | attributes


def make_category_axis(labels: Iterable[object], title: str = "", max_length: int = 24, step: int = 1) -> Json:
    """Return an axis with a label at 0, 1, 2 and so on.

    Plotly's own category axis would merge labels that shorten to the same text, and would parse dates.
    """
    full_labels = [escape_control_characters(str(label)) for label in labels]
    return make_axis(
        title,
        tickvals=list(range(0, len(full_labels), step)),
        ticktext=escape_labels(full_labels, max_length)[::step],
        labels=full_labels,
        range=[-0.6, len(full_labels) - 0.4],
        showgrid=False,
        zeroline=False,
    )


def make_category_y_axis(labels: Sequence[object], title: str = "", max_length: int = 24) -> Json:
    """Return a category axis whose first label is at the top."""
    return make_category_axis(labels, title, max_length) | {"range": [len(labels) - 0.4, -0.6], "ticklabelstandoff": 6}


def make_figure(
    traces: Sequence[Json], x_axis: Json, y_axis: Json, height: int = DEFAULT_HEIGHT, **layout: Any
) -> Json:
    """Return a figure. The full labels of a category axis move to `layout.meta`, for the report's script."""
    default_layout = {
        "xaxis": {name: value for name, value in x_axis.items() if name != "labels"},
        "yaxis": {name: value for name, value in y_axis.items() if name != "labels"},
        "meta": {"x": x_axis.get("labels"), "y": y_axis.get("labels")},
        "height": height,
        "font": {"family": FONT_FAMILY, "size": 12, "color": FOREGROUND},
        "margin": {"l": 10, "r": 14, "t": 10, "b": 10},
        "legend": {
            "orientation": "h",
            "x": 0,
            "y": 1.02,
            "yanchor": "bottom",
            "traceorder": "normal",
            "maxheight": 0.7,
        },
        "hovermode": "closest",
        "hoverlabel": {"namelength": -1},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
    }
    return {"data": list(traces), "layout": default_layout | layout}


def make_panel_figure(figures_by_title: Mapping[str, Json], height: int) -> Json:
    """Combine figures into a grid of panels on one y scale. The report's script fits the columns to its width."""
    first_layout = next(iter(figures_by_title.values()))["layout"]
    row_count = math.ceil(len(figures_by_title) / MAX_PANEL_COLUMNS)
    column_count = math.ceil(len(figures_by_title) / row_count)
    grid = {"rows": row_count, "columns": column_count, "pattern": "independent", "xgap": 0.1, "ygap": 0.4}
    layout = first_layout | {"grid": grid, "height": row_count * height, "meta": {}}
    traces = []
    for index, (title, figure) in enumerate(figures_by_title.items()):
        suffix = str(index + 1) if index else ""
        x_axis = figure["layout"]["xaxis"]
        layout[f"xaxis{suffix}"] = x_axis | {"title": x_axis["title"] | {"text": title}}
        if index:
            layout[f"yaxis{suffix}"] = make_axis(matches="y", showticklabels=index % column_count == 0)
        layout["meta"][f"x{suffix}"] = figure["layout"]["meta"]["x"]
        for trace in figure["data"]:
            placement = {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}"}
            traces.append(trace | placement | {"legendgroup": trace["name"], "showlegend": index == 0})
    return {"data": traces, "layout": layout | {"showlegend": True}}
