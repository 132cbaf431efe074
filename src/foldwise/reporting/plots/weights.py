"""Charts of a final model's weights: the diagram of a small network, and the coefficients of a linear model."""

from typing import NamedTuple, Self

import numpy as np
import polars as pl

from foldwise.evaluation.record import RunRecord
from foldwise.reporting.plots import primitives as plot
from foldwise.reporting.plots.labels import escape_label, escape_labels
from foldwise.reporting.plots.primitives import Chart, Json
from foldwise.utils.arrays import Float64Array

MAX_PLOTTED_INPUTS = 20
EDGE_WIDTHS = (0.4, 1.1, 2, 3, 4.2)  # In pixels, for equal intervals of a weight's magnitude.
SIGN_STYLES = {"Positive": (1, plot.BLUE), "Negative": (-1, plot.RED)}
HOVER_POSITION = 0.2  # The fraction of an edge's length at which it shows its weight. Many edges cross in the middle.
ROW_HEIGHT = 24  # In pixels.


class _Layer(NamedTuple):
    """The weights into one layer of one member."""

    source_names: list[str]
    target_names: list[str]
    intercepts: Float64Array
    weights: Float64Array  # [source, target]
    scaled_weights: Float64Array

    @classmethod
    def from_rows(cls, rows: pl.DataFrame) -> Self:
        """Read the rows of one layer and member of `network_weights`."""
        target_count = rows["target"].n_unique()
        weights = rows["weight"].to_numpy().reshape(-1, target_count)
        return cls(
            source_names=rows["source"].gather_every(target_count, offset=target_count).to_list(),
            target_names=rows["target"].head(target_count).to_list(),
            intercepts=weights[0],
            weights=weights[1:],
            scaled_weights=rows["scaled_weight"].to_numpy().reshape(-1, target_count)[1:],
        )

    def select_strongest_sources(self, max_count: int) -> Self:
        """Return the layer with only the sources whose scaled weights have the largest norms, in their order."""
        norms = np.linalg.norm(self.scaled_weights, axis=1)
        indices = np.sort(np.argsort(-norms, kind="stable")[:max_count])
        return self._replace(
            source_names=[self.source_names[index] for index in indices],
            weights=self.weights[indices],
            scaled_weights=self.scaled_weights[indices],
        )


def plot_network(record: RunRecord) -> Chart:
    """Draw the first member of the final network, with an edge for each weight."""
    network_weights = record.require_explanation().network_weights
    layers = [_Layer.from_rows(rows) for rows in network_weights.filter(member=1).partition_by("layer")]
    input_count = len(layers[0].source_names)
    layers[0] = layers[0].select_strongest_sources(MAX_PLOTTED_INPUTS)
    input_names = layers[0].source_names
    input_positions = _get_node_positions(len(input_names))
    traces = [trace for index, layer in enumerate(layers) for trace in _make_edge_traces(layer, index)]
    input_nodes = plot.make_markers("Inputs", np.zeros(len(input_names)), input_positions, plot.MUTED, 12)
    traces.append(input_nodes | {"showlegend": False, "hoverinfo": "skip"})
    traces += [_make_node_trace(layer, index + 1) for index, layer in enumerate(layers)]
    output_labels = escape_labels(layers[-1].target_names, 20)
    traces[-1] |= {"mode": "markers+text", "text": output_labels, "textposition": "middle right", "cliponaxis": False}
    traces += [plot.make_line(name, [np.nan], [np.nan], color, 3) for name, (_, color) in SIGN_STYLES.items()]

    layer_names = ["Inputs", *(f"Hidden layer {number}" for number in range(1, len(layers))), "Output"]
    x_axis = plot.make_category_axis(layer_names) | {"range": [-0.05 * len(layers), 1.25 * len(layers)]}
    y_axis = plot.make_category_axis(input_names, max_length=32) | {"tickvals": input_positions.tolist()}
    y_axis["range"] = [1, 0]
    max_node_count = max(len(input_names), *(len(layer.target_names) for layer in layers))
    height = max(plot.DEFAULT_HEIGHT, 80 + ROW_HEIGHT * max_node_count)

    sentences = [
        "Each line is a weight of the final network. Its width shows the magnitude on scaled inputs, relative to the "
        "largest in its layer. Point at a line for its weight, or at a unit for its bias."
    ]
    if len(input_names) < input_count:
        sentences.append(f"These are the {len(input_names)} of {input_count:,} inputs with the largest weights.")
    if (member_count := network_weights["member"].n_unique()) > 1:
        sentences.append(f"This is the first of {member_count} members, whose predictions are averaged.")
    sentences.append("network_weights.csv in the run directory has every weight.")
    return Chart("Network weights", " ".join(sentences), plot.make_figure(traces, x_axis, y_axis, height))


def _get_node_positions(node_count: int) -> Float64Array:
    return (np.arange(node_count) + 0.5) / node_count


def _make_edge_traces(layer: _Layer, layer_index: int) -> list[Json]:
    """Return one trace for each sign and width of edge, and a trace of invisible points that show the weights."""
    source_indices, target_indices = np.indices(layer.weights.shape).reshape(2, -1)
    start_y = _get_node_positions(len(layer.source_names))[source_indices]
    end_y = _get_node_positions(len(layer.target_names))[target_indices]
    scaled_weights = layer.scaled_weights.ravel()
    magnitudes = np.abs(scaled_weights) / (np.abs(scaled_weights).max() or 1)
    width_indices = np.minimum(magnitudes * len(EDGE_WIDTHS), len(EDGE_WIDTHS) - 1).astype(int)
    traces = []
    for width_index, width in enumerate(EDGE_WIDTHS):
        for name, (sign, color) in SIGN_STYLES.items():
            edge_mask = (width_indices == width_index) & (np.sign(scaled_weights) == sign)
            edge_count = int(edge_mask.sum())
            if edge_count:
                x = np.tile([layer_index, layer_index + 1, np.nan], edge_count)
                y = np.column_stack([start_y[edge_mask], end_y[edge_mask], np.full(edge_count, np.nan)]).ravel()
                traces.append(plot.make_line(name, x, y, color, width, opacity=0.7, showlegend=False, hoverinfo="skip"))

    source_labels = list(map(escape_label, layer.source_names))
    target_labels = list(map(escape_label, layer.target_names))
    hover_texts = [
        f"{source_labels[source]} → {target_labels[target]}: {layer.weights[source, target]:.4g}"
        for source, target in zip(source_indices, target_indices, strict=True)
    ]
    hover_x = np.full(len(start_y), layer_index + HOVER_POSITION)
    hover_points = plot.make_markers("Weights", hover_x, start_y + HOVER_POSITION * (end_y - start_y), plot.MUTED)
    return [*traces, hover_points | {"opacity": 0, "showlegend": False, "hovertext": hover_texts, "hoverinfo": "text"}]


def _make_node_trace(layer: _Layer, x: int) -> Json:
    node_count = len(layer.target_names)
    hover_texts = [
        f"{escape_label(name)}: bias {intercept:.4g}"
        for name, intercept in zip(layer.target_names, layer.intercepts, strict=True)
    ]
    nodes = plot.make_markers("Units", np.full(node_count, x), _get_node_positions(node_count), plot.FOREGROUND, 15)
    return nodes | {"showlegend": False, "hovertext": hover_texts, "hoverinfo": "text"}


def plot_coefficients(record: RunRecord) -> Chart:
    """Plot the largest coefficients on the scaled inputs, for the positive class, or else for each class."""
    table = record.require_explanation().coefficients.drop_nulls("scaled_coefficient")
    if "class" in table.columns and record.data.pos_label is not None:
        table = table.filter(pl.col("class") == record.data.pos_label)
    output_tables = table.partition_by("class") if "class" in table.columns else [table]
    magnitudes = np.abs([output_table["scaled_coefficient"].to_numpy() for output_table in output_tables]).max(axis=0)
    indices = np.argsort(-magnitudes, kind="stable")[:MAX_PLOTTED_INPUTS]
    has_classes = len(output_tables) > 1
    traces = []
    for output_index, output_table in enumerate(output_tables):
        rows = output_table[indices]
        trace = plot.make_markers(
            escape_label(rows["class"][0], 24) if has_classes else "Coefficient",
            rows["scaled_coefficient"],
            np.arange(len(rows)),
            plot.LINE_COLORS[output_index % len(plot.LINE_COLORS)],
            9,
            plot.FOLD_SYMBOLS[output_index % len(plot.FOLD_SYMBOLS)],
        )
        hover_texts = [_format_coefficient(row) for row in rows.iter_rows(named=True)]
        traces.append(trace | {"hovertext": hover_texts, "hoverinfo": "text+name" if has_classes else "text"})

    sentences = [
        "The final model's coefficients on its inputs: per standard deviation where a number is standardized, and per "
        "indicator for a category. coefficients.csv in the run directory has them in the features' own units."
    ]
    if len(indices) < len(magnitudes):
        sentences.append(f"These are the largest {len(indices)} of {len(magnitudes):,}.")
    x_axis = plot.make_axis("Coefficient on the scaled input", rangemode="tozero")
    y_axis = plot.make_category_y_axis(output_tables[0]["feature"][indices].to_list(), max_length=32)
    height = 110 + ROW_HEIGHT * len(indices)
    figure = plot.make_figure(traces, x_axis, y_axis | {"showgrid": True}, height, showlegend=has_classes)
    return Chart("Coefficients", " ".join(sentences), figure)


def _format_coefficient(row: Json) -> str:
    odds_ratio = f", odds ratio {row['odds_ratio']:.4g}" if "odds_ratio" in row else ""
    return f"{escape_label(row['feature'])}: {row['coefficient']:.4g} per unit{odds_ratio}"
