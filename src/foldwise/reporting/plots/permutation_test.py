"""The chart of a permutation test."""

import numpy as np

from foldwise.evaluation.refit_results import PermutationTest
from foldwise.reporting.plots.primitives import (
    SKY_BLUE,
    Chart,
    make_axis,
    make_figure,
    make_main_line,
    to_plot_values,
)
from foldwise.reporting.text.metrics import get_metric_title
from foldwise.reporting.text.permutation_test import describe_permutation_test

AXIS_PADDING = 0.05  # As a fraction of the axis range. Without it, the true score's line looks like the y axis.


def plot_permutation_test(test: PermutationTest, metric_name: str) -> Chart:
    """Plot a histogram of the scores on permuted targets, and mark the score on the true ones."""
    scores = np.array(test.permutation_scores)
    counts, edges = np.histogram(scores[np.isfinite(scores)], "sturges")
    bars = {
        "type": "bar",
        "name": "Permuted target",
        "x": to_plot_values((edges[:-1] + edges[1:]) / 2),
        "y": counts.tolist(),
        "marker": {"color": SKY_BLUE},
    }
    true_line = make_main_line("True target", [test.score, test.score], [0, max(1, counts.max())])
    low, high = float(min(edges[0], test.score)), float(max(edges[-1], test.score))
    padding = AXIS_PADDING * (high - low)
    x_axis = make_axis(f"{get_metric_title(metric_name)} of the selected model", range=[low - padding, high + padding])
    figure = make_figure([bars, true_line], x_axis, make_axis("Permutations"), bargap=0.05)
    return Chart("Permutation test", describe_permutation_test(test, metric_name), figure)
