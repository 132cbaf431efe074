"""The tables that a result exposes, built from cross-validation results. Candidates and folds are numbered from 1."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from foldwise.dataset.problem import Problem
from foldwise.estimators.params import to_cli_value
from foldwise.evaluation.prediction_frames import build_prediction_frame, build_scored_prediction_columns
from foldwise.io import Table
from foldwise.metrics.custom import RESERVED_METRIC_NAMES
from foldwise.metrics.definitions import Metric, find_metric
from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.metrics.predictions import PredictionsLike, as_predictions
from foldwise.model_selection.cross_validation import PRUNED_STATUS, CVResults
from foldwise.model_selection.loss_curve import LossCurve
from foldwise.model_selection.selection import Selection
from foldwise.utils.arrays import Array, Float64Array

LOSS_CURVE_SCHEMA = {"fold": pl.Int64, "epoch": pl.Int64, "loss": pl.Float64}


def has_multiple_models(cv_results: CVResults) -> bool:
    """Return whether the candidates belong to more than one named model."""
    return len(set(cv_results.model_names)) > 1


def build_leaderboard(cv_results: CVResults, selection: Selection, metrics: Iterable[Metric]) -> pl.DataFrame:
    """Return one row per candidate, best first.

    A candidate that was pruned or failed has null scores, because a subset of the folds is not comparable.
    """
    experiment = cv_results.experiment
    candidates = experiment.candidates
    numbers = np.arange(1, len(candidates) + 1)
    columns = {"candidate": pl.Series(numbers)}
    if has_multiple_models(cv_results):
        columns["model"] = pl.Series(cv_results.model_names.tolist())
    param_names = dict.fromkeys(name for candidate in candidates for name in candidate.params)
    for name in param_names:
        column_name = f"param_{name}" if name in RESERVED_METRIC_NAMES else name
        param_values = [to_cli_value(candidate.params.get(name), name) for candidate in candidates]
        columns[column_name] = _build_param_column(param_values)
    columns["status"] = pl.Series(cv_results.statuses)
    if experiment.config.select == "blend":
        columns["share"] = pl.Series([selection.ensemble_weights.get(index, 0.0) for index in range(len(candidates))])
    for metric in metrics:
        scores = np.where(cv_results.fit_results.active_mask, cv_results.compute_scores(metric), np.nan)
        columns[metric.name] = pl.Series(scores, nan_to_null=True)

    order = _sort_candidates(cv_results, selection, primary_scores=columns[experiment.metric.name].to_numpy())
    return pl.DataFrame(columns)[order].insert_column(0, pl.Series("rank", numbers))


def build_fold_scores_table(cv_results: CVResults, metrics: Iterable[Metric]) -> pl.DataFrame:
    """Return one row per candidate and split, with null scores for the splits that were not scored."""
    statistics = cv_results.statistics
    targets = statistics.targets
    fit_results = cv_results.fit_results
    candidate_indices, split_indices = np.indices(statistics.by_split.shape[:2]).reshape(2, -1)
    columns = {"candidate": pl.Series(candidate_indices + 1)}
    if has_multiple_models(cv_results):
        columns["model"] = pl.Series(cv_results.model_names[candidate_indices].tolist())
    columns |= _build_split_columns(split_indices, targets.split_count, cv_results.experiment.problem.plan.repeat_count)
    columns["rows"] = pl.Series(np.bincount(targets.split_indices)[split_indices])
    scored_mask = fit_results.active_mask[:, None] if cv_results.experiment.config.bagging else fit_results.scored_mask
    for metric in metrics:
        scores = np.where(scored_mask, metric(statistics.by_split, targets), np.nan)
        columns[metric.name] = pl.Series(scores.ravel(), nan_to_null=True)
    return pl.DataFrame(columns)


def build_oof_predictions_table(
    problem: Problem,
    targets: HoldoutTargets,
    predictions: PredictionsLike,
    has_probabilities: bool,
    split_count: int | None = None,
) -> pl.DataFrame:
    """Return one row per entry of `targets`, in table order, so that the repeats of a row are adjacent.

    Pass the total `split_count` if `targets` covers only the first splits.
    """
    order = np.argsort(targets.row_indices, kind="stable")
    row_indices = targets.row_indices[order]
    split_count = split_count or targets.split_count
    columns = _build_split_columns(targets.split_indices[order], split_count, problem.plan.repeat_count)
    sample_weight = problem.dataset.sample_weight[row_indices]
    if np.ptp(sample_weight) > 0:
        columns["weight"] = pl.Series(sample_weight)
    columns |= build_scored_prediction_columns(
        targets.y_true[order], as_predictions(predictions)[order], problem.target.classes, has_probabilities
    )
    return build_prediction_frame(problem.row_ids.gather(row_indices), columns)


def build_model_predictions_table(cv_results: CVResults, selections: Mapping[str, Selection]) -> pl.DataFrame:
    """Stack the out-of-fold predictions of each model's selection, with the model's name as the last column."""
    experiment = cv_results.experiment
    frames = []
    for model_name, selection in selections.items():
        predictions = selection.compute_oof_predictions(cv_results)
        frame = build_oof_predictions_table(
            experiment.problem, cv_results.targets, predictions, experiment.has_probabilities
        )
        model_column = "model_" if "model" in frame.columns else "model"
        frames.append(frame.with_columns(pl.lit(model_name).alias(model_column)))
    return pl.concat(frames, how="vertical_relaxed") if frames else pl.DataFrame()


def build_loss_curves_table(loss_curves: Mapping[tuple[int, int], LossCurve], candidate_index: int) -> pl.DataFrame:
    """Return one candidate's losses by fold and epoch. `loss_curves` is that of `FitResults`."""
    split_indices = sorted(split_index for index, split_index in loss_curves if index == candidate_index)
    frames = [pl.DataFrame(schema=LOSS_CURVE_SCHEMA)]
    for split_index in split_indices:
        curve = loss_curves[candidate_index, split_index]
        columns = {"fold": np.full(len(curve.epochs), split_index + 1), "epoch": curve.epochs, "loss": curve.losses}
        is_measured = ~np.isnan(curve.validation_losses)
        if is_measured.any():
            measured_losses = curve.validation_losses[is_measured]
            columns["validation_loss"] = np.interp(curve.epochs, curve.epochs[is_measured], measured_losses)
            columns["is_interpolated"] = ~is_measured
        frames.append(pl.DataFrame(columns))
    return pl.concat(frames, how="diagonal_relaxed", rechunk=True)


def build_rounds_table(cv_results: CVResults) -> pl.DataFrame:
    """Return one row per round of a sequential search. Round n evaluates candidate n."""
    sequential_search = cv_results.experiment.sequential_search
    if sequential_search is None:
        return pl.DataFrame()
    round_numbers = np.arange(1, len(cv_results.history) + 1)
    elapsed_seconds, best_scores = np.array(cv_results.history).T
    columns = {
        "round": round_numbers,
        "proposed": round_numbers > sequential_search.initial_candidate_count,
        "status": cv_results.statuses,
        "seconds": elapsed_seconds,
        "best_score": best_scores,
    }
    return pl.DataFrame(columns).fill_nan(None)


def count_missing_values(table: Table, column_names: Sequence[str]) -> dict[str, int]:
    """Count the missing values in each of `column_names`, omitting the columns that have none."""
    if table.matrix is None:
        missing_counts = {name: table.get_column(name).null_count() for name in column_names}
    else:
        missing_counts = dict(zip(table.columns, np.isnan(table.matrix).sum(0).tolist(), strict=True))
    return {name: missing_counts[name] for name in column_names if missing_counts[name]}


def _sort_candidates(cv_results: CVResults, selection: Selection, primary_scores: Float64Array) -> Array:
    """Return the candidate indices from best to worst, followed by the pruned candidates and then the failed ones."""
    statistics = cv_results.statistics
    failed_mask = ~np.isin(cv_results.statuses, ["ok", PRUNED_STATUS])
    signed_scores = np.nan_to_num(cv_results.experiment.metric.sign * primary_scores, nan=-np.inf)
    # Ties are broken as in the selection, so that the selected candidate comes first.
    if cv_results.is_ranked_by_fold_mean:
        tie_breakers = np.arange(len(primary_scores)) != selection.best_index
    else:
        default_loss = find_metric(None, statistics.targets.class_count)
        tie_breakers = np.nan_to_num(default_loss(statistics.overall, statistics.targets), nan=np.inf)
    tie_breakers = np.where(cv_results.fit_results.active_mask, tie_breakers, 0)
    return np.lexsort((tie_breakers, -signed_scores, failed_mask))  # The last key is the primary one.


def _build_param_column(param_values: list[Any]) -> pl.Series:
    """Return the values as a series. Mixed types, other than integers and floats, become strings."""
    value_types = {type(value) for value in param_values if value is not None}
    if len(value_types) > 1 and value_types != {int, float}:
        param_values = [None if value is None else str(value) for value in param_values]
    return pl.Series(param_values, strict=False)


def _build_split_columns(split_indices: Array, split_count: int, repeat_count: int) -> dict[str, pl.Series]:
    """Return the `fold` column, preceded by `repeat` if there are several repeats of several folds."""
    folds_per_repeat = max(1, split_count // repeat_count)
    if repeat_count == 1 or folds_per_repeat == 1:
        return {"fold": pl.Series(split_indices + 1, dtype=pl.Int64)}
    repeat_indices, fold_indices = np.divmod(split_indices.astype(np.int64), folds_per_repeat)
    return {"repeat": pl.Series(repeat_indices + 1), "fold": pl.Series(fold_indices + 1)}
