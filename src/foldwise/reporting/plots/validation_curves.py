"""The chart of the training loss and the held-out loss along training."""

import numpy as np

from foldwise.evaluation.record import RunRecord
from foldwise.evaluation.validation_curve import ValidationCurve
from foldwise.reporting.plots import primitives as plot
from foldwise.reporting.plots.primitives import Chart, Json
from foldwise.reporting.text import model_selection
from foldwise.reporting.text.validation_curve import describe_validation_curve
from foldwise.utils.arrays import Array, Float64Array
from foldwise.utils.formatting import pluralize

MAX_PLOTTED_EPOCHS = 400
BAND_OPACITY = 0.16


def plot_validation_curves(record: RunRecord, curve: ValidationCurve) -> Chart:
    """Plot the best candidate's mean losses over the folds, with their range, and mark the lowest held-out loss."""
    even_indices = np.linspace(0, len(curve.epochs) - 1, MAX_PLOTTED_EPOCHS, dtype=int)
    plotted_indices = np.union1d(even_indices, curve.best_index)
    epochs = curve.epochs[plotted_indices]
    best_epoch = curve.epochs[curve.best_index]
    lowest_loss = curve.validation_losses[:, curve.best_index].mean()
    traces = [
        *_make_band("Training", epochs, curve.training_losses[:, plotted_indices], plot.BLUE, "dash"),
        *_make_band("Held out", epochs, curve.validation_losses[:, plotted_indices], plot.RED, "solid"),
        plot.make_markers("Lowest held-out loss", [best_epoch], [lowest_loss], plot.FOREGROUND, 11, "diamond"),
    ]

    subject = "best single candidate" if model_selection.is_blend(record) else "model"
    sentences = [
        f"The {subject}'s loss on its training rows and on the held-out rows.",
        describe_validation_curve(curve),
        "A held-out loss that rises while the training loss falls is overfitting.",
    ]
    if (fold_count := len(curve.validation_losses)) > 1:
        sentences.append(f"Lines are means over {pluralize(fold_count, 'fold')}, and bands are their range.")
    if curve.has_unequal_lengths:
        sentences.append("A fold that ends sooner counts with its last loss.")
    if curve.is_interpolated:
        sentences.append("The held-out loss is measured at some epochs, and interpolated between them.")
    figure = plot.make_figure(traces, plot.make_axis("Epoch or iteration"), plot.make_axis("Loss"))
    return Chart("Validation curve", " ".join(sentences), figure)


def _make_band(name: str, epochs: Array, losses: Float64Array, color: str, dash: str) -> list[Json]:
    """Return the range and the mean of `losses[fold, epoch]`, under one legend entry."""
    outline_x = np.concatenate([epochs, epochs[::-1]])
    outline_y = np.concatenate([losses.min(axis=0), losses.max(axis=0)[::-1]])
    band_style = {"fill": "toself", "fillcolor": color, "opacity": BAND_OPACITY, "hoverinfo": "skip"}
    band = plot.make_line(f"{name}, range", outline_x, outline_y, color, 0, legendgroup=name, showlegend=False)
    line = plot.make_line(name, epochs, losses.mean(axis=0), color, 2.4, dash, legendgroup=name)
    return [band | band_style, line]
