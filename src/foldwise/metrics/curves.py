"""Curves of rows ranked by score: gains, lift, response, profit, ROI, ROC and precision-recall."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from foldwise.utils.arrays import Array, BoolArray, Float64Array

RELATIVE_TOLERANCE = 1e-12  # for rounding errors in cumulative sums
MAX_THRESHOLD_DECIMALS = 15


@dataclass(frozen=True)
class Cutoff:
    """The outcome of predicting the positive class for every row whose score is at least `threshold`.

    Attributes
    ----------
    threshold : float or None
        The minimum score. It is None if selecting no row gives the highest profit.
    share : float
        The fraction of all rows that is selected.
    rows : float
        The weighted count of selected rows.
    hits : float
        The weighted count of true positives.
    profit : float
        The revenue minus the cost of the selected rows.
    roi : float
        The profit divided by the cost, or NaN if the cost is 0.

    Examples
    --------
    >>> import foldwise as fw
    >>> cutoff = fw.Cutoff(threshold=0.4, share=0.25, rows=50, hits=20, profit=50, roi=1)
    >>> cutoff.hits / cutoff.rows
    0.4
    """

    threshold: float | None
    share: float
    rows: float
    hits: float
    profit: float
    roi: float


@dataclass(frozen=True, eq=False)
class Ranking:
    """Cumulative totals in order of descending score. Tied rows form one step, so their order does not matter.

    `cumulative_totals` holds "rows" (the weight of all rows), "hits" (that of positive rows) and any other amounts.
    Each starts with 0, so it is one longer than `thresholds`.
    """

    thresholds: Float64Array  # the score of each step
    cumulative_totals: dict[str, Float64Array]

    @classmethod
    def from_scores(
        cls, scores: Float64Array, is_positive: BoolArray, sample_weight: Float64Array, **amounts: Float64Array
    ) -> Self:
        """Rank rows by `scores`. Each of `amounts`, such as `revenue` or `cost`, is summed with the rows' weights."""
        order = np.argsort(-scores)
        sorted_scores = scores[order]
        sorted_weights = sample_weight[order]
        is_step_end = np.append(sorted_scores[1:] != sorted_scores[:-1], True)
        terms = {"rows": sorted_weights, "hits": sorted_weights * is_positive[order]}
        terms |= {name: sorted_weights * values[order] for name, values in amounts.items()}
        totals = {name: np.append(0.0, values.cumsum()[is_step_end]) for name, values in terms.items()}
        return cls(sorted_scores[is_step_end], totals)

    @property
    def total_weight(self) -> float:
        """The weight of all rows."""
        return float(self.cumulative_totals["rows"][-1])

    @property
    def positive_weight(self) -> float:
        """The weight of the positive rows."""
        return float(self.cumulative_totals["hits"][-1])

    def to_random_baseline(self) -> Self:
        """Return the ranking of the same rows with all scores tied."""
        return type(self)(np.zeros(1), {name: totals[[0, -1]] for name, totals in self.cumulative_totals.items()})

    def compute_quantile_table(self, fractions: Float64Array, cumulative: bool = True) -> dict[str, Float64Array]:
        """Return the columns of a gains table whose quantiles end at `fractions` of the total weight.

        The totals at an edge that falls inside a step are interpolated linearly.
        """
        cumulative_weights = self.cumulative_totals["rows"]
        edges = fractions * self.total_weight
        # Without the tolerance, an edge that rounds to just past a step's end would report the next step's score.
        steps = np.searchsorted(cumulative_weights, edges * (1 - RELATIVE_TOLERANCE)).clip(1, len(self.thresholds))
        step_starts = cumulative_weights[steps - 1]
        with np.errstate(all="ignore"):
            step_fractions = np.nan_to_num((edges - step_starts) / (cumulative_weights[steps] - step_starts)).clip(0, 1)
            sums = {
                name: totals[steps - 1] * (1 - step_fractions) + totals[steps] * step_fractions
                for name, totals in self.cumulative_totals.items()
            }
            if not cumulative:
                sums = {name: np.diff(values, prepend=0) for name, values in sums.items()}
            response = sums["hits"] / sums["rows"]
            rates = {
                "gain": sums["hits"] / self.positive_weight,
                "lift": response * self.total_weight / self.positive_weight,
                "response": response,
            }
            if "cost" in sums:
                profit = sums["revenue"] - sums["cost"]
                rates |= {"profit": profit, "roi": np.where(sums["cost"] != 0, profit / sums["cost"], np.nan)}
        return {"share": fractions} | rates | sums | {"threshold": self.thresholds[steps - 1]}

    def compute_calibration_curve(self, bin_count: int) -> dict[str, Float64Array]:
        """Return the mean predicted and observed probability of each quantile bin.

        The ranking must have the predicted probabilities as the amount `expected`.
        """
        table = self.compute_quantile_table(make_quantile_fractions(bin_count), cumulative=False)
        return {"predicted": table["expected"] / table["rows"], "observed": table["response"], "rows": table["rows"]}

    def compute_curve_points(self, max_points: int | None = None) -> dict[str, Float64Array]:
        """Return the ROC and precision-recall points at every distinct score, or at about `max_points` of them.

        The first point selects no row.
        """
        point_count = len(self.cumulative_totals["rows"])
        if max_points is None or point_count <= max_points:
            steps = np.arange(point_count)
        else:
            steps = self._subsample_steps(max_points)
        true_positives = self.cumulative_totals["hits"][steps]
        predicted_positives = self.cumulative_totals["rows"][steps]
        negative_weight = np.float64(self.total_weight - self.positive_weight)
        with np.errstate(all="ignore"):
            return {
                "threshold": np.where(steps > 0, self.thresholds[steps - 1], np.inf),
                "false_positive_rate": (predicted_positives - true_positives) / negative_weight,
                "true_positive_rate": true_positives / np.float64(self.positive_weight),
                "precision": true_positives / predicted_positives,
            }

    def compute_auc(self) -> float:
        """Return the area under the ROC curve, or NaN if there are no positive rows or no others."""
        points = self.compute_curve_points()
        return float(np.trapezoid(points["true_positive_rate"], points["false_positive_rate"]))

    def get_totals_above(self, thresholds: Float64Array) -> dict[str, Float64Array]:
        """Return the cumulative totals of the rows that score at least each threshold."""
        step_indices = len(self.thresholds) - np.searchsorted(self.thresholds[::-1], thresholds)
        return {name: totals[step_indices] for name, totals in self.cumulative_totals.items()}

    def _subsample_steps(self, max_points: int) -> Array:
        """Space steps evenly over all rows and over the positives, which are concentrated at the top if rare."""
        fractions = np.linspace(0, 1, max_points // 4 + 1)
        axes = [self.cumulative_totals["rows"], self.cumulative_totals["hits"]]
        step_ends = np.concatenate([np.searchsorted(totals, fractions * totals[-1]) for totals in axes])
        # Both ends of each step are retained, so that a long run of ties stays one straight segment.
        return np.unique(np.concatenate([step_ends, step_ends - 1]).clip(0, len(self.thresholds)))

    def find_best_cutoff(self) -> Cutoff:
        """Return the threshold with the maximum profit, as a `Cutoff`. Ties go to the highest threshold."""
        totals = self.cumulative_totals
        profits = totals["revenue"] - totals["cost"]
        step = int(np.argmax(profits >= profits.max() - RELATIVE_TOLERANCE * np.abs(profits).max()))
        threshold = None
        if step:
            next_score = float(self.thresholds[step]) if step < len(self.thresholds) else -math.inf
            threshold = _find_shortest_decimal(next_score, float(self.thresholds[step - 1]))
        selected_weight = float(totals["rows"][step])
        profit = float(profits[step])
        cost = float(totals["cost"][step])
        return Cutoff(
            threshold,
            share=selected_weight / self.total_weight,
            rows=selected_weight,
            hits=float(totals["hits"][step]),
            profit=profit,
            roi=profit / cost if cost else math.nan,
        )


def make_quantile_fractions(quantile_count: int) -> Float64Array:
    """Return the upper edges of `quantile_count` equal quantiles, as fractions."""
    return np.arange(1, quantile_count + 1) / quantile_count


def _find_shortest_decimal(lower: float, upper: float) -> float:
    """Return a short decimal in (`lower`, `upper`], so that a threshold selects the same rows once printed."""
    for decimals in range(MAX_THRESHOLD_DECIMALS + 1):
        truncated: float = math.floor(upper * 10**decimals) / 10**decimals
        if lower < truncated <= upper:
            return truncated
    return upper
