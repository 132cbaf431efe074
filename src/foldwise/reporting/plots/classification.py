"""One-vs-rest charts of a class, each with a line per fold, the overall line, the baseline and the ideal."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from foldwise.evaluation.out_of_fold.curves import (
    DECILES,
    PERCENTILES,
    Points,
    choose_calibration_bin_count,
    compute_gains_curve,
    split_gains_by_decile,
)
from foldwise.evaluation.out_of_fold.predictions import ALL_ENTRIES, OutOfFoldPredictions
from foldwise.evaluation.out_of_fold.profit import ProfitEstimate, estimate_profit
from foldwise.metrics.curves import Ranking
from foldwise.reporting.plots import primitives as plot
from foldwise.reporting.plots.labels import escape_labels
from foldwise.reporting.plots.primitives import Chart, Json
from foldwise.reporting.text.validation_scheme import describe_scored_rows, describe_selection_rows
from foldwise.utils.arrays import Float64Array
from foldwise.utils.formatting import format_score

MAX_CURVE_POINTS = 200
GAINS_CHART_HEIGHT = 380  # That of the decile table beside it.
OVERALL_NAME = "Overall"
BASELINE_NAME = "Baseline"
IDEAL_NAME = "Ideal"
MAX_IDEAL_HEIGHT_RATIO = 1.5  # Relative to the model's line. A higher ideal line is clipped.

type CurveFunction = Callable[[Ranking], Points]


class QuantileChartSpec(NamedTuple):
    """The text and the format of a chart of one column of the gains table."""

    title: str
    column: str
    axis_title: str
    tick_format: str
    cumulative_caption: str
    decile_caption: str


QUANTILE_CHARTS = {
    "gains": QuantileChartSpec(
        title="Gains",
        column="gain",
        axis_title="Fraction of all positives",
        tick_format=".0%",
        cumulative_caption="The fraction of all positive rows among the highest-scoring rows. Higher is better.",
        decile_caption="The fraction of all positive rows that falls in each decile.",
    ),
    "lift": QuantileChartSpec(
        title="Lift",
        column="lift",
        axis_title="Lift",
        tick_format=",.3~r",
        cumulative_caption="The positive rate of the top rows, divided by that of all rows.",
        decile_caption="The positive rate of each decile, divided by that of all rows.",
    ),
    "response": QuantileChartSpec(
        title="Positive rate (response)",
        column="response",
        axis_title="Positive rate",
        tick_format=".1~%",
        cumulative_caption="The positive rate of the top rows.",
        decile_caption="The positive rate of each decile.",
    ),
    "profit": QuantileChartSpec(
        title="Profit",
        column="profit",
        axis_title="Profit",
        tick_format=",.6~r",
        cumulative_caption="The revenue from the true positives, minus the cost of every selected row.",
        decile_caption="Revenue minus cost in each decile.",
    ),
    "roi": QuantileChartSpec(
        title="Return on investment",
        column="roi",
        axis_title="Profit as a fraction of cost",
        tick_format=",.0%",
        cumulative_caption="The profit from the top rows, divided by their cost.",
        decile_caption="The profit from each decile, divided by its cost.",
    ),
}


class ClassChartBuilder:
    """Builds the charts of the positive class, from rankings and gains tables that are computed once."""

    def __init__(self, oof: OutOfFoldPredictions, max_folds: int = plot.MAX_PLOTTED_FOLDS) -> None:
        self.oof = oof
        self.max_folds = max_folds
        self.get_gains_table = cache(_compute_gains_table)

    @property
    def overall_ranking(self) -> Ranking:
        """The ranking of all entries."""
        return self.oof.positive_ranking

    @cached_property
    def fold_rankings(self) -> dict[str, Ranking]:
        """The ranking of each fold that gets a line, by name."""
        return self.oof.build_fold_rankings(self.oof.positive_index, self.max_folds) if self.oof.has_fold_curves else {}

    @cached_property
    def profit_estimate(self) -> ProfitEstimate:
        """The recommended rule and its profit. It needs a revenue and a cost."""
        return estimate_profit(self.oof, self.oof.positive_index)

    @cached_property
    def _training_rankings(self) -> dict[str, Ranking]:
        training = self.oof.training_predictions
        return training.build_fold_rankings(self.oof.positive_index, self.max_folds) if training else {}

    @cached_property
    def _baseline_ranking(self) -> Ranking:
        return self.overall_ranking.to_random_baseline()

    @property
    def _positive_rate(self) -> float:
        return self.overall_ranking.positive_weight / self.overall_ranking.total_weight

    @cached_property
    def _ideal_ranking(self) -> Ranking:
        positive_weight = self.overall_ranking.positive_weight
        weights = np.array([positive_weight, self.overall_ranking.total_weight - positive_weight])
        return Ranking.from_scores(np.array([1.0, 0.0]), np.array([True, False]), weights)

    @cached_property
    def _ideal_profit_ranking(self) -> Ranking:
        class_index = self.oof.positive_index
        return self.oof.make_ranker(class_index, self.oof.compute_profits(class_index))(ALL_ENTRIES)

    @cached_property
    def _model_rankings(self) -> dict[str, Ranking]:
        class_index = self.oof.positive_index
        return {name: oof.make_ranker(class_index)(ALL_ENTRIES) for name, oof in self.oof.by_model.items()}

    def _make_lines(
        self,
        compute_curve: CurveFunction,
        ideal_points: Points | None,
        baseline_points: Points | None = None,
        include_training: bool = True,
        max_markers: int = 0,
    ) -> list[Json]:
        """Return the lines of a chart in drawing order, the overall line last."""
        traces = []
        if include_training:
            training_lines = [
                plot.make_line(f"Fold {name}, training rows", *compute_curve(ranking), plot.GRAY, 1)
                | {"meta": {"role": "training", "fold": fold_index}}
                for fold_index, (name, ranking) in enumerate(self._training_rankings.items())
            ]
            traces += plot.group_traces("Training rows", training_lines)
        fold_points = {name: compute_curve(ranking) for name, ranking in self.fold_rankings.items()}
        traces += plot.make_fold_lines(fold_points, max_markers)
        if baseline_points is None:
            baseline_points = compute_curve(self._baseline_ranking)
        traces.append(plot.make_reference_line(BASELINE_NAME, *baseline_points, legendrank=1002))
        if ideal_points is not None:
            traces.append(plot.make_reference_line(IDEAL_NAME, *ideal_points, dash="dash", legendrank=1001))
        traces.append(plot.make_main_line(OVERALL_NAME, *compute_curve(self.overall_ranking), legendrank=1))
        return traces

    def _get_quantile_curve(self, kind: str, cumulative: bool, ranking: Ranking) -> Points:
        table = self.get_gains_table(ranking, cumulative)
        return self._extract_curve(kind, cumulative, table, ranking)

    def _extract_curve(
        self, kind: str, cumulative: bool, table: Mapping[str, Float64Array], ranking: Ranking
    ) -> Points:
        x = table["share"] if cumulative else 10 * table["share"]
        y = table[QUANTILE_CHARTS[kind].column]
        if kind == "profit":
            y = self.overall_ranking.total_weight / ranking.total_weight * y
        start = 1 if cumulative and kind not in ("gains", "profit") else 0  # The ratios are undefined at zero.
        return x[start:], y[start:]

    def _compute_ideal_quantile_curve(self, kind: str, cumulative: bool) -> Points | None:
        if kind == "roi" and isinstance(self.oof.cost_benefit["cost"], str):
            return None  # Where costs differ by row, no single order has the best return at every depth.
        fractions = np.union1d(PERCENTILES, [0.0, self._positive_rate]) if cumulative else DECILES
        ranking = self._ideal_profit_ranking if kind in ("profit", "roi") else self._ideal_ranking
        return self._extract_curve(kind, cumulative, ranking.compute_quantile_table(fractions, cumulative), ranking)

    def plot_quantiles(self, kind: str, cumulative: bool) -> Chart:
        """Plot one of `QUANTILE_CHARTS`."""
        if kind in ("profit", "roi"):
            self.oof.require_cost_benefit()
        spec = QUANTILE_CHARTS[kind]
        traces = self._make_lines(
            partial(self._get_quantile_curve, kind, cumulative),
            self._compute_ideal_quantile_curve(kind, cumulative),
            include_training=kind not in ("profit", "roi"),
            max_markers=4 if kind == "gains" else 0,
        )
        y_range, clipping_note = _clip_ideal_line(traces, is_percent="%" in spec.tick_format)
        y_axis = plot.make_axis(spec.axis_title, tickformat=spec.tick_format, rangemode="tozero", **y_range)
        caption = (spec.cumulative_caption if cumulative else spec.decile_caption) + clipping_note
        if not cumulative:
            traces[-1]["mode"] = "lines+markers"
        if kind == "profit":
            caption += f" It covers {describe_scored_rows(self.oof.record)}."
            if self.fold_rankings:
                caption += " Each fold is scaled up to as many."
            if cumulative:
                cutoff = self.profit_estimate.cutoff
                marker = plot.make_markers("Estimated profit", [cutoff.share], [cutoff.profit], plot.RED, 11, "diamond")
                traces.append(marker)
                caption += " The line's peak is optimistic. The diamond is the estimate for the recommended rule."
        height = GAINS_CHART_HEIGHT if kind == "gains" else plot.DEFAULT_HEIGHT
        figure = plot.make_figure(traces, _make_depth_axis(cumulative), y_axis, height)
        return Chart(_qualify_by_mode(spec.title, cumulative), caption, figure)

    def plot_fold_gain_differences(self, cumulative: bool) -> Chart:
        """Plot each fold's difference from the overall gains, since on the gains chart the folds overlap."""
        step = 10 if cumulative else 1  # The cumulative curves have a point at each percentile.
        depths, overall_gains = self._get_quantile_curve("gains", cumulative, self.overall_ranking)
        differences = {}
        for name, ranking in self.fold_rankings.items():
            gains = self._get_quantile_curve("gains", cumulative, ranking)[1]
            differences[name] = depths[::step], 100 * (gains - overall_gains)[::step]
        traces = plot.make_fold_lines(differences, max_markers=len(depths[::step]))
        zeros = np.zeros_like(depths[::step])
        traces.append(plot.make_line(OVERALL_NAME, depths[::step], zeros, plot.FOREGROUND, legendrank=1))
        y_axis = plot.make_axis("Gain minus overall gain, in points")
        caption = "How far each fold's gains lie above or below the overall line, in percentage points."
        figure = plot.make_figure(traces, _make_depth_axis(cumulative), y_axis, 360)
        return Chart(_qualify_by_mode("Each fold against the overall gains", cumulative), caption, figure)

    def plot_roc(self) -> Chart:
        """Plot the ROC curves."""
        traces = self._make_lines(_compute_roc_curve, _compute_roc_curve(self._ideal_ranking))
        caption = "True against false positive rate, as the threshold falls. The area under the curve is the AUC."
        return Chart("ROC curve", caption, plot.make_figure(traces, *_make_roc_axes()))

    def plot_precision_recall(self) -> Chart:
        """Plot the precision-recall curves."""
        traces = self._make_lines(_compute_precision_recall_curve, _compute_precision_recall_curve(self._ideal_ranking))
        for trace in traces:  # Linear interpolation between these points would overstate the precision.
            trace["line"] = trace["line"] | {"shape": "vh"}
        # One positive row at the top starts any line at 100%, so the start is not fitted.
        y_range, clipping_note = _clip_ideal_line(traces, is_percent=True, min_x=0.05)
        axes = plot.make_percent_axis("Recall"), plot.make_percent_axis("Precision", **y_range)
        caption = f"Precision against recall, as the threshold falls.{clipping_note}"
        return Chart("Precision-recall curve", caption, plot.make_figure(traces, *axes))

    def plot_calibration(self) -> Chart:
        """Plot the observed against the predicted probability of each quantile bin."""
        endpoints = np.array([0.0, 1.0])
        traces = self._make_lines(
            _compute_calibration_curve,
            ideal_points=(endpoints, endpoints),
            baseline_points=(endpoints, np.full(2, self._positive_rate)),
        )
        traces[-1]["mode"] = "lines+markers"
        rankings = (self.overall_ranking, *self.fold_rankings.values())
        max_rate = max(np.nanmax(_compute_calibration_curve(ranking), initial=0.001) for ranking in rankings)
        axis_range = {}
        if max_rate < 1 / MAX_IDEAL_HEIGHT_RATIO:
            axis_range["range"] = [float(-0.01 * max_rate), float(1.1 * max_rate)]
        x_axis = plot.make_percent_axis("Predicted probability", **axis_range)
        y_axis = plot.make_percent_axis("Observed positive rate", **axis_range)
        caption = "On the diagonal, the probabilities are calibrated. Each point is a bin of equally many rows."
        return Chart("Calibration curve", caption, plot.make_figure(traces, x_axis, y_axis))

    def plot_model_gains(self, cumulative: bool) -> Chart:
        """Plot the gains of each of the run's models."""
        caption = f"On {describe_selection_rows(self.oof.record)}."
        return plot_gains_lines("Gains of each model", caption, self._make_model_lines(compute_gains_curve), cumulative)

    def plot_model_rocs(self) -> Chart:
        """Plot the ROC curve of each of the run's models."""
        traces = [plot.make_diagonal(BASELINE_NAME), *self._make_model_lines(_compute_roc_curve)]
        caption = f"On {describe_selection_rows(self.oof.record)}. Higher is better."
        return Chart("ROC curve of each model", caption, plot.make_figure(traces, *_make_roc_axes()))

    def _make_model_lines(self, compute_curve: CurveFunction) -> list[Json]:
        labels = escape_labels(self._model_rankings, 24)
        return [
            plot.make_line(label, *compute_curve(ranking), **plot.get_series_style(index))
            for index, (label, ranking) in enumerate(zip(labels, self._model_rankings.values(), strict=True))
        ]


def plot_gains_lines(title: str, caption: str, cumulative_lines: list[Json], cumulative: bool) -> Chart:
    """Plot lines of cumulative gains with the baseline, either as they are or split by decile."""
    traces = [plot.make_diagonal(BASELINE_NAME), *cumulative_lines]
    if not cumulative:
        for trace in traces:
            deciles, gains = split_gains_by_decile((np.array(trace["x"], float), np.array(trace["y"], float)))
            trace.update(x=plot.to_plot_values(deciles), y=plot.to_plot_values(gains))
    y_axis = plot.make_axis(QUANTILE_CHARTS["gains"].axis_title, tickformat=".1~%", rangemode="tozero")
    figure = plot.make_figure(traces, _make_depth_axis(cumulative), y_axis)
    return Chart(_qualify_by_mode(title, cumulative), caption, figure)


def _qualify_by_mode(title: str, cumulative: bool) -> str:
    return title if cumulative else f"{title}, by decile"


def _compute_gains_table(ranking: Ranking, cumulative: bool) -> dict[str, Float64Array]:
    """Return the cumulative table at 0 and at each percentile, or else the table of each decile."""
    return ranking.compute_quantile_table(np.append(0.0, PERCENTILES) if cumulative else DECILES, cumulative)


def _clip_ideal_line(traces: list[Json], is_percent: bool, min_x: float = 0) -> tuple[Json, str]:
    """Return a y range that clips the ideal line where it would flatten the model's, and a note for the caption.

    Both are empty if no clipping is needed. Only the points from `min_x` on need to fit.
    """
    y_values = {}
    for trace in traces:
        points = zip(trace["x"], trace["y"], strict=True)
        y_values[trace["name"]] = [y for x, y in points if x is not None and y is not None and x >= min_x]
    ideal = y_values.get(IDEAL_NAME)
    overall = y_values[OVERALL_NAME]
    if not ideal or not overall:
        return {}, ""
    # One small fold can start at 100%, so it is the median fold that must fit.
    fold_values = [y_values[trace["name"]] for trace in traces if trace.get("meta", {}).keys() == {"fold"}]
    fold_maxima = [max(values) for values in fold_values if values]
    top = max([*overall, *y_values[BASELINE_NAME], np.median(fold_maxima or overall)])
    bottom = min(0, *overall)
    height = top - bottom
    if height <= 0 or max(ideal) - bottom < MAX_IDEAL_HEIGHT_RATIO * height:
        return {}, ""
    ideal_peak = f"{max(ideal):,.0%}" if is_percent else format_score(max(ideal))
    y_range = [float(bottom - 0.02 * height), float(top + 0.15 * height)]
    return {"range": y_range}, f" The ideal line is clipped, and reaches {ideal_peak}."


def _compute_roc_curve(ranking: Ranking) -> Points:
    points = ranking.compute_curve_points(MAX_CURVE_POINTS)
    return points["false_positive_rate"], points["true_positive_rate"]


def _compute_precision_recall_curve(ranking: Ranking) -> Points:
    points = ranking.compute_curve_points(MAX_CURVE_POINTS)
    precisions = points["precision"][1:]  # Precision is undefined at a recall of 0, so the next value is repeated.
    return points["true_positive_rate"], np.append(precisions[0], precisions)


def _compute_calibration_curve(ranking: Ranking) -> Points:
    curve = ranking.compute_calibration_curve(choose_calibration_bin_count(len(ranking.thresholds)))
    return curve["predicted"], curve["observed"]


def _make_depth_axis(cumulative: bool) -> Json:
    if cumulative:
        return plot.make_percent_axis("Fraction of rows, highest scores first")
    return plot.make_axis("Decile, highest scores first", dtick=1)


def _make_roc_axes() -> tuple[Json, Json]:
    return plot.make_percent_axis("False positive rate"), plot.make_percent_axis("True positive rate")
