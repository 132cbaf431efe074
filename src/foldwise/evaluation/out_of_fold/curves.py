"""Curves of one class against the rest: gains, ROC, calibration, score bands and net benefit."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions
from foldwise.metrics.curves import Ranking, make_quantile_fractions
from foldwise.stats.calibration import fit_calibration_curve
from foldwise.utils.arrays import Float64Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.param_validation import make_integer_constraint

QUANTILE_COUNT_CONSTRAINT = make_integer_constraint(1, 1_000_000)
PERCENTILES = make_quantile_fractions(100)
DECILES = make_quantile_fractions(10)
TARGET_BAND_COUNT = 10
DECISION_CURVE_THRESHOLDS = np.arange(1, 100) / 100
MAX_SPLINE_POINTS = 2000  # More entries are aggregated into this many quantiles before the spline is fitted.
ROWS_PER_CALIBRATION_BIN = 20

type Points = tuple[Float64Array, Float64Array]


def compute_gains_table(
    oof: OutOfFoldPredictions, label: Any, quantile_count: int, cumulative: bool, by_fold: bool
) -> pl.DataFrame:
    """Return the gains, lift, response and any profit of each quantile, for the class `label`."""
    fractions = make_quantile_fractions(QUANTILE_COUNT_CONSTRAINT.validate("tiles", quantile_count))
    table = _tabulate(oof, label, by_fold, lambda ranking: ranking.compute_quantile_table(fractions, cumulative))
    return table.drop("expected", strict=False)


def compute_threshold_curve(oof: OutOfFoldPredictions, label: Any, by_fold: bool) -> pl.DataFrame:
    """Return the ROC and precision-recall points of the class `label` at every distinct score."""
    return _tabulate(oof, label, by_fold, Ranking.compute_curve_points)


def compute_calibration_table(oof: OutOfFoldPredictions, label: Any, bin_count: int, by_fold: bool) -> pl.DataFrame:
    """Return the mean predicted and observed probability of the class `label` in each quantile bin."""
    if oof.classes and not oof.has_probabilities:
        raise InputError("Calibration needs probabilities, and these scores are not. Use gains() or roc().")
    bin_count = QUANTILE_COUNT_CONSTRAINT.validate("tiles", bin_count)
    return _tabulate(oof, label, by_fold, lambda ranking: ranking.compute_calibration_curve(bin_count))


def _tabulate(
    oof: OutOfFoldPredictions, label: Any, by_fold: bool, compute_columns: Callable[[Ranking], dict[str, Float64Array]]
) -> pl.DataFrame:
    """Apply `compute_columns` to the pooled ranking, or to each fold's and prepend the fold's key columns."""
    class_index = oof.get_class_index(label)
    if not by_fold:
        return pl.DataFrame(compute_columns(oof.get_ranking(class_index))).fill_nan(None)
    fold_tables = [pl.DataFrame(compute_columns(ranking)) for ranking in oof.build_fold_rankings(class_index).values()]
    split_indices = np.repeat(np.arange(len(fold_tables)), [len(table) for table in fold_tables])
    return oof.split_keys[split_indices].hstack(pl.concat(fold_tables).fill_nan(None))


def _make_band_edges(min_score: float, max_score: float) -> Float64Array:
    """Return descending edges that cover the scores, spaced by 1, 2 or 5 times a power of ten."""
    score_range = max_score - min_score
    exponent = math.floor(math.log10((score_range or 1) / TARGET_BAND_COUNT))
    widths = [multiplier * 10.0**exponent for multiplier in (1, 2, 5, 10)]
    width = next(width for width in widths if width * TARGET_BAND_COUNT >= score_range)
    multiples = np.arange(math.floor(max_score / width) + 1, math.floor(min_score / width) - 2, -1)
    return np.asarray((multiples * width).round(1 - exponent))


def compute_score_bands(oof: OutOfFoldPredictions) -> pl.DataFrame:
    """Return one row for each non-empty score band [`low`, `high`) of the positive class, highest first."""
    ranking = oof.positive_ranking
    edges = _make_band_edges(float(ranking.thresholds[-1]), float(ranking.thresholds[0]))
    if oof.has_probabilities:
        edges = edges[edges <= 1]
    cumulative_totals = ranking.get_totals_above(np.append(np.inf, edges[1:]))
    totals = {name: np.diff(cumulative) for name, cumulative in cumulative_totals.items()}
    bands = pl.DataFrame({"low": edges[1:], "high": edges[:-1], "rows": totals["rows"], "hits": totals["hits"]})
    bands = bands.with_columns(share=pl.col("rows") / ranking.total_weight, hit_rate=pl.col("hits") / pl.col("rows"))
    if "expected" in totals:
        bands = bands.with_columns(predicted=pl.Series(totals["expected"]) / pl.col("rows"))
    return bands.filter(pl.col("rows") > 0)


def compute_decision_curve(oof: OutOfFoldPredictions) -> pl.DataFrame:
    """Return the net benefit (Vickers and Elkin, 2006) of the `model` and of treating `all`, at each threshold."""
    ranking = oof.positive_ranking
    if not oof.has_probabilities:
        raise InputError("A decision curve needs probabilities, and these scores are not. Use gains() or roc().")
    odds = DECISION_CURVE_THRESHOLDS / (1 - DECISION_CURVE_THRESHOLDS)

    def compute_net_benefit(true_positives: Float64Array | float, treated: Float64Array | float) -> Float64Array:
        return (true_positives - odds * (treated - true_positives)) / ranking.total_weight

    totals = ranking.get_totals_above(DECISION_CURVE_THRESHOLDS)
    return pl.DataFrame(
        {
            "threshold": DECISION_CURVE_THRESHOLDS,
            "model": compute_net_benefit(totals["hits"], totals["rows"]),
            "all": compute_net_benefit(ranking.positive_weight, ranking.total_weight),
        }
    )


def compute_smooth_calibration(oof: OutOfFoldPredictions) -> pl.DataFrame:
    """Return a spline of the `observed` positive rate against the `predicted` one. Empty if none can be fitted."""
    if len(oof.frame) <= MAX_SPLINE_POINTS:
        probabilities = oof.get_scores(oof.positive_index)
        is_positive = oof.is_positive
        weights = oof.pooled_weight
    else:  # Each quantile becomes one weighted positive point and one weighted negative point.
        fractions = make_quantile_fractions(MAX_SPLINE_POINTS)
        quantiles = oof.positive_ranking.compute_quantile_table(fractions, cumulative=False)
        probabilities = np.tile(quantiles["expected"] / quantiles["rows"], 2)
        is_positive = np.arange(2 * MAX_SPLINE_POINTS) < MAX_SPLINE_POINTS
        weights = np.concatenate([quantiles["hits"], quantiles["rows"] - quantiles["hits"]]).clip(0)
    predicted, observed = fit_calibration_curve(probabilities, is_positive, weights)
    return pl.DataFrame({"predicted": predicted, "observed": observed})


def choose_calibration_bin_count(entry_count: int) -> int:
    """Return the number of bins, from 3 to 10, for a calibration chart of `entry_count` entries."""
    return int(np.clip(entry_count // ROWS_PER_CALIBRATION_BIN, 3, 10))


def compute_gains_curve(ranking: Ranking) -> Points:
    """Return the cumulative gain at 0 and at each percentile."""
    fractions = np.append(0.0, PERCENTILES)
    return fractions, ranking.compute_quantile_table(fractions)["gain"]


def split_gains_by_decile(cumulative_points: Points) -> Points:
    """Return the number of each decile and the gain within it, from a cumulative gains curve."""
    return 10 * DECILES, np.diff(np.interp(DECILES, *cumulative_points), prepend=0)


def compute_bin_means(oof: OutOfFoldPredictions, observed: Float64Array, bin_count: int) -> Points:
    """Return the mean predicted value and the mean of `observed` in each quantile bin of a regression's predictions."""
    y_pred = oof.y_pred.astype(np.float64)
    ranking = Ranking.from_scores(y_pred, y_pred > 0, oof.pooled_weight, predicted=y_pred, observed=observed)
    bins = ranking.compute_quantile_table(make_quantile_fractions(bin_count), cumulative=False)
    return bins["predicted"] / bins["rows"], bins["observed"] / bins["rows"]


def compute_summary_curves(oof: OutOfFoldPredictions) -> pl.DataFrame:
    """Return `x` and `y` of each `curve`, "gains" and "calibration", by which a validation is compared with its run."""
    curves: dict[str, Points] = {}
    bin_count = choose_calibration_bin_count(len(oof.frame))
    if not oof.classes:
        curves["calibration"] = compute_bin_means(oof, oof.y_true, bin_count)
    elif oof.record.data.pos_label is not None:
        curves["gains"] = compute_gains_curve(oof.positive_ranking)
        if oof.has_probabilities:
            calibration = oof.positive_ranking.compute_calibration_curve(bin_count)
            curves["calibration"] = calibration["predicted"], calibration["observed"]
    frames = [pl.DataFrame({"curve": name, "x": x, "y": y}) for name, (x, y) in curves.items()]
    return pl.concat(frames) if frames else pl.DataFrame()


def compute_error_distribution(errors: Float64Array, sample_weight: Float64Array) -> Points:
    """Return the empirical distribution function of the absolute errors, from the 0th to the 99th percentile."""
    absolute_errors = np.abs(errors)
    fractions = np.append(0.0, PERCENTILES[:-1])
    ranking = Ranking.from_scores(-absolute_errors, absolute_errors > 0, sample_weight)
    return -ranking.compute_quantile_table(fractions)["threshold"], fractions


def compute_reference_curves(oof: OutOfFoldPredictions) -> tuple[Points, Points]:
    """Return the gains curves or error distributions of the model and the reference model, on rows that both score."""
    reference_scores = oof.record.analysis.row_metadata["against"].to_numpy()
    is_scored = ~np.isnan(reference_scores)
    y_true = oof.y_true[is_scored]
    weights = oof.pooled_weight[is_scored]

    def compute_curve(scores: Float64Array) -> Points:
        if oof.classes:
            return compute_gains_curve(Ranking.from_scores(scores[is_scored], y_true == oof.positive_index, weights))
        return compute_error_distribution(scores[is_scored] - y_true, weights)

    model_scores = oof.get_scores(oof.positive_index) if oof.classes else oof.y_pred
    return compute_curve(model_scores), compute_curve(reference_scores)
