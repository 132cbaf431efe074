"""Accumulated local effects (ALE; Apley and Zhu, 2020): how the prediction changes over the values of each feature.

A row is only moved to a value near its own, so the model is not evaluated far outside the training distribution.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from foldwise.estimators.predictor import Predictor
from foldwise.estimators.value_pool import ValuePool
from foldwise.execution.thread_pool import ThreadPool
from foldwise.inspection.ale_grid import AleGrid, AleGridBuilder
from foldwise.inspection.perturbed_predict import predict_perturbed_rows
from foldwise.inspection.training_sample import TrainingSample
from foldwise.utils.arrays import Array, Float64Array

# The budget counts predictions instead of seconds, so that a run is reproducible.
PREDICTIONS_PER_TRAINING_ROW = 3
MIN_PREDICTIONS = 6000
MAX_PREDICTIONS = 100_000
MAX_CELLS = 1 << 21
PREDICTIONS_PER_PERTURBED_ROW = 2  # One at each end of a step.
MIN_ROWS_PER_FEATURE = 40
MAX_ROWS_PER_FEATURE = 2000
MIN_FEATURES = 12
EFFECTS_SCHEMA = pl.Schema(
    {
        "input": pl.String(),
        "kind": pl.String(),
        "value": pl.String(),
        "position": pl.Float64(),
        "share": pl.Float64(),
        "output": pl.Int64(),
        "effect": pl.Float64(),
    }
)


def compute_ale(
    predictor: Predictor,
    sample: TrainingSample,
    ranking: Sequence[str],
    thread_pool: ThreadPool,
    required_names: Iterable[str] = (),
) -> pl.DataFrame:
    """Return one row per curve, output and grid point, with the features in descending order of effect size.

    If the budget does not cover all features, it uses the top of `ranking`. If that is empty, it uses the features
    that correlate most with the target. The features in `required_names` are always included.
    """
    budget = int(np.clip(PREDICTIONS_PER_TRAINING_ROW * sample.population_size, MIN_PREDICTIONS, MAX_PREDICTIONS))
    budget = min(budget, MAX_CELLS // len(sample.feature_kinds))
    row_budget = budget // PREDICTIONS_PER_PERTURBED_ROW
    feature_names = _select_features(sample, ranking, max(MIN_FEATURES, row_budget // MIN_ROWS_PER_FEATURE))
    feature_names += [name for name in required_names if name not in feature_names]
    rows_per_feature = int(np.clip(row_budget // len(feature_names), MIN_ROWS_PER_FEATURE, MAX_ROWS_PER_FEATURE))

    builders = [AleGridBuilder(sample, name, rows_per_feature) for name in feature_names]
    grids = [grid for builder in builders for grid in builder.iter_grids() if grid.has_steps]
    if not grids:
        return pl.DataFrame(schema=EFFECTS_SCHEMA)
    synthetic_columns = {
        builder.feature_name: builder.synthetic_values for builder in builders if len(builder.synthetic_values)
    }
    value_pool = sample.value_pool.concatenate(ValuePool(synthetic_columns, {}))
    local_effects = _compute_local_effects(predictor, value_pool, grids, thread_pool)
    return _build_effects_frame(grids, list(map(_accumulate_effects, grids, local_effects, strict=True)))


def _select_features(sample: TrainingSample, ranking: Sequence[str], max_feature_count: int) -> list[str]:
    feature_names = list(sample.feature_kinds)
    if len(feature_names) <= max_feature_count:
        return feature_names
    if ranking:
        return list(ranking[:max_feature_count])
    covariances = sample.normal_scores @ (sample.centered_targets * sample.sample_weight[:, None])
    top_indices = np.argsort(-np.abs(covariances).max(axis=1), kind="stable")[:max_feature_count]
    return [feature_names[index] for index in top_indices]


def _compute_local_effects(
    predictor: Predictor, value_pool: ValuePool, grids: Sequence[AleGrid], thread_pool: ThreadPool
) -> list[Float64Array]:
    """Return, for each grid, the mean change in prediction over each point's step, with shape (points, outputs)."""
    feature_index_by_name = {name: index for index, name in enumerate(value_pool.parsed_columns)}
    points = [point for grid in grids for point in grid.points]
    row_counts = np.array([len(point.row_indices) for point in points])
    point_feature_indices = [feature_index_by_name[grid.feature_name] for grid in grids for _ in grid.points]

    # All rows are predicted at the start of their step, and then all again at its end.
    feature_indices = np.tile(np.repeat(point_feature_indices, row_counts), 2)
    row_indices = np.tile(np.concatenate([point.row_indices for point in points]), 2).astype(np.uint32)
    replacement_indices = np.concatenate(
        [point.start_value_indices for point in points] + [point.end_value_indices for point in points]
    )

    def get_value_indices(batch: slice) -> Array:
        value_indices = np.tile(row_indices[batch], (len(feature_index_by_name), 1))
        value_indices[feature_indices[batch], np.arange(value_indices.shape[1])] = replacement_indices[batch]
        return value_indices

    predictions = predict_perturbed_rows(predictor, value_pool, len(row_indices), get_value_indices, thread_pool)
    start_predictions, end_predictions = np.split(predictions, 2)
    change_sums = np.zeros((len(points), predictions.shape[1]))
    np.add.at(change_sums, np.arange(len(points)).repeat(row_counts), end_predictions - start_predictions)
    mean_changes = change_sums / np.maximum(row_counts, 1)[:, None]
    grid_boundaries = np.cumsum([len(grid.points) for grid in grids])[:-1]
    return np.split(mean_changes, grid_boundaries)


def _accumulate_effects(grid: AleGrid, local_effects: Float64Array) -> Float64Array:
    """Sum the local effects along the grid, and center them. The effect of a word's presence is not centered."""
    effects = local_effects.copy()
    for point_index, point in enumerate(grid.points):
        if point.parent_index is not None:
            effects[point_index] += effects[point.parent_index]
    if grid.kind == "word":
        return effects
    return np.asarray(effects - np.average(effects, axis=0, weights=grid.row_fractions))


def _build_effects_frame(grids: Sequence[AleGrid], effects_by_grid: Sequence[Float64Array]) -> pl.DataFrame:
    curves = list(zip(grids, effects_by_grid, strict=True))
    mean_squared_effects = {grid.feature_name: 0.0 for grid in grids}
    for grid, effects in curves:
        mean_squared_effects[grid.feature_name] += float(grid.row_fractions @ (effects**2).sum(axis=1))
    curves.sort(key=lambda curve: -mean_squared_effects[curve[0].feature_name])
    records = [
        (grid.feature_name, grid.kind, point.label, point.position, point.row_fraction, output_index, effect)
        for grid, effects in curves
        for output_index, output_effects in enumerate(effects.T.tolist())
        for point, effect in zip(grid.points, output_effects, strict=True)
    ]
    return pl.DataFrame(records, EFFECTS_SCHEMA, orient="row")
