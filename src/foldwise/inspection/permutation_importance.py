"""Permutation importance and training-set predictions, from refitting the selected model on the first folds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import scipy

from foldwise.dataset.problem import Problem
from foldwise.estimators.base import FittedModel
from foldwise.estimators.params import derive_seed
from foldwise.execution.thread_pool import fork_map
from foldwise.inspection.training_sample import subsample_rows
from foldwise.io.frame_types import is_sparse_matrix
from foldwise.metrics.definitions import find_metric
from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.metrics.split_statistics import SplitStatistics
from foldwise.metrics.sufficient_statistics import compute_sufficient_statistics
from foldwise.model_selection.cross_validation import CVResults
from foldwise.model_selection.executor import Executor
from foldwise.model_selection.jobs import estimate_cycles_per_split
from foldwise.model_selection.selection import Selection
from foldwise.model_selection.splits import SingleSplit
from foldwise.preprocessing.features import Features, Schema
from foldwise.stats.intervals import TRAINING_OVERLAP_FACTOR, UPPER_QUANTILE
from foldwise.utils.arrays import Array, Int32Array
from foldwise.utils.formatting import pluralize
from foldwise.utils.messages import Message, Param

MAX_COST_FRACTION = 0.1  # Of the run's CPU cycles.
PERMUTATION_COUNT = 3
INTERVAL_BLOCK_COUNT = 10
# Each row enters twice: it is scored, and it donates values to other blocks. A block's score shows only the first.
DONOR_ERROR_FACTOR = 2**0.5
# These counts are summed over the folds that are used.
MIN_AFFORDABLE_ROWS = 30  # By default, importance is skipped if MAX_COST_FRACTION covers fewer rows.
MIN_VALIDATION_ROWS = 300  # Once it is measured, this many rows are used whatever their cost, if the folds have them.
MAX_VALIDATION_ROWS = 5000
MAX_FOLD_COUNT = 100
MAX_TRAINING_FOLDS = 20
MAX_TRAINING_ROWS = 2000  # Per fold.
MAX_BATCH_VALUES = 1 << 20  # The number of encoded values in one batch of permuted rows.
SCORING_CYCLES_PER_ROW = 150
SKIPPED_NOTE = Message(
    t"Skipped, as it would have added more than {MAX_COST_FRACTION:.0%} to the run time. "
    t"Ask for it with {Param('importance', True)}."
)
NOT_REQUESTED_NOTE = Message(t"It was not measured in this run. Ask for it with {Param('importance', True)}.")

type WeightedModels = list[tuple[float, FittedModel]]


@dataclass(frozen=True)
class ImportanceResult:
    """The importances, a note on how they were measured or why they were not, and the training-set predictions."""

    importances: pl.DataFrame = field(default_factory=pl.DataFrame)
    note: str = NOT_REQUESTED_NOTE
    training_predictions: tuple[HoldoutTargets, Array] | None = None


class _Permutation(NamedTuple):
    """A copy of the validation rows in which one feature takes its values from the rows at `donor_indices`."""

    feature_name: str
    donor_indices: Int32Array


def compute_permutation_importance(
    cv_results: CVResults,
    selection: Selection,
    executor: Executor,
    importance: bool | None,
    include_training_predictions: bool,
) -> ImportanceResult:
    """Measure the loss in score when each feature is permuted.

    If `importance` is None, it is skipped where it is expensive. If False, it is not measured.
    """
    experiment = cv_results.experiment
    problem = experiment.problem
    seed = experiment.config.seed
    validation_rows = [] if importance is False else _select_validation_rows(cv_results, selection, bool(importance))
    training_split_count = min(len(problem.plan), MAX_TRAINING_FOLDS) if include_training_predictions else 0
    training_rows = [
        subsample_rows(np.unique(problem.plan.get_split(split_index).train), MAX_TRAINING_ROWS, seed)
        for split_index in range(training_split_count)
    ]
    # Both are by split index.
    permuted_outputs: dict[int, Array] = {}
    training_outputs: dict[int, Array] = {}

    def fit_and_predict(split_index: int) -> None:
        split = problem.plan.get_split(split_index)
        fitted_models = executor.fit_candidates(experiment, selection.ensemble_weights, SingleSplit(split))
        ensemble = [(selection.ensemble_weights[candidate_index], model) for candidate_index, model in fitted_models]
        if split_index < len(validation_rows):
            rng = np.random.default_rng(derive_seed(seed, split_index))
            permuted_outputs[split_index] = _predict_permutations(problem, ensemble, validation_rows[split_index], rng)
        if split_index < len(training_rows):
            row_indices = training_rows[split_index]
            training_outputs[split_index] = _predict_ensemble(problem, ensemble, problem.dataset.features, row_indices)

    fork_map(fit_and_predict, range(max(len(validation_rows), len(training_rows))))
    training_predictions = None
    if training_rows:
        training_predictions = (
            problem.build_holdout_targets(training_rows),
            _concatenate_splits(training_outputs, axis=0),
        )
    if not validation_rows:
        skip_note = NOT_REQUESTED_NOTE if importance is False else SKIPPED_NOTE
        return ImportanceResult(note=skip_note, training_predictions=training_predictions)
    row_count = sum(map(len, validation_rows))
    note = (
        f"Measured on {pluralize(row_count, 'held-out row')} of {pluralize(len(validation_rows), 'fold')}, "
        f"with {PERMUTATION_COUNT} permutations of each feature."
    )
    importances = _build_importance_frame(cv_results, validation_rows, _concatenate_splits(permuted_outputs, axis=1))
    return ImportanceResult(importances, note, training_predictions)


def _concatenate_splits(outputs_by_split: dict[int, Array], axis: int) -> Array:
    return np.concatenate([outputs_by_split[split_index] for split_index in sorted(outputs_by_split)], axis=axis)


def _select_validation_rows(cv_results: CVResults, selection: Selection, is_requested: bool) -> list[Int32Array]:
    """Return test rows of the first splits, or none to skip the measurement. An explicit request has no cost limit."""
    plan = cv_results.experiment.problem.plan
    remaining_row_count = MAX_VALIDATION_ROWS
    if not is_requested:
        affordable_row_count = _count_affordable_rows(cv_results, selection)
        if affordable_row_count < MIN_AFFORDABLE_ROWS:
            return []
        remaining_row_count = max(affordable_row_count, min(MIN_VALIDATION_ROWS, plan.row_count))
    validation_rows: list[Int32Array] = []
    for split_index in range(min(len(plan), MAX_FOLD_COUNT)):
        test_indices = plan.get_test_indices(split_index)
        # A few more rows are not worth another refit.
        if validation_rows and remaining_row_count < min(MIN_AFFORDABLE_ROWS, len(test_indices)):
            break
        validation_rows.append(subsample_rows(test_indices, remaining_row_count, cv_results.experiment.config.seed))
        remaining_row_count -= len(validation_rows[-1])
    return validation_rows


def _count_affordable_rows(cv_results: CVResults, selection: Selection) -> int:
    """Return the number of test rows of the first splits that `MAX_COST_FRACTION` of the run's cost covers.

    The cost counts CPU cycles instead of seconds, so that a run is reproducible.
    """
    experiment = cv_results.experiment
    problem = experiment.problem
    refit_cycles = estimate_cycles_per_split(experiment, selection.ensemble_weights)
    learners = [experiment.candidates[candidate_index].learner for candidate_index in selection.ensemble_weights]
    predict_cycles = sum(learner.cost_model.estimate_resources(problem.dataset).predict_cycles for learner in learners)
    predictions_per_row = 1 + PERMUTATION_COUNT * len(problem.schema.used_columns)
    cycles_per_row = predictions_per_row * (SCORING_CYCLES_PER_ROW + predict_cycles)
    run_cycles = refit_cycles + _estimate_search_cycles(cv_results)

    remaining_cycles = MAX_COST_FRACTION * run_cycles
    row_count = 0
    for split_index in range(min(len(problem.plan), MAX_FOLD_COUNT)):
        remaining_cycles -= refit_cycles
        max_row_count = int(min(MAX_VALIDATION_ROWS - row_count, remaining_cycles / cycles_per_row))
        if max_row_count < MIN_AFFORDABLE_ROWS:
            break
        split_row_count = min(max_row_count, len(problem.plan.get_test_indices(split_index)))
        remaining_cycles -= cycles_per_row * split_row_count
        row_count += split_row_count
    return row_count


def _estimate_search_cycles(cv_results: CVResults) -> float:
    """Return the estimated CPU cycles of all cross-validation fits. Pruning varies the candidates between splits."""
    candidate_masks, split_counts = np.unique(cv_results.fit_results.scored_mask, axis=1, return_counts=True)
    return float(
        sum(
            split_count * estimate_cycles_per_split(cv_results.experiment, np.flatnonzero(candidate_mask).tolist())
            for candidate_mask, split_count in zip(candidate_masks.T, split_counts, strict=True)
        )
    )


def _predict_ensemble(problem: Problem, ensemble: WeightedModels, features: Features, row_indices: Int32Array) -> Array:
    outputs = np.zeros((len(row_indices), len(problem.target.classes) or 1))
    features = replace(features, encoding_cache={})
    for ensemble_weight, model in ensemble:
        model.add_outputs(features, row_indices, ensemble_weight, outputs)
    return outputs


def _predict_permutations(
    problem: Problem, ensemble: WeightedModels, row_indices: Int32Array, rng: np.random.Generator
) -> Array:
    """Return outputs of shape (1 + features * `PERMUTATION_COUNT`, rows, outputs), the unpermuted rows first."""
    features = problem.dataset.features
    row_count = len(row_indices)
    if row_count < 2 * PERMUTATION_COUNT:  # Too few rows to permute, as in leave-one-out.
        donor_samples = [rng.choice(problem.row_indices, row_count) for _ in range(PERMUTATION_COUNT)]
    else:
        donor_samples = [_derange_rows(row_indices, rng) for _ in range(PERMUTATION_COUNT)]
    permutations = [
        _Permutation(feature_name, donor_indices)
        for feature_name in problem.schema.used_columns
        for donor_indices in donor_samples
    ]
    output_count = len(problem.target.classes) or 1
    buffer_width = max(model.get_buffer_width(features, output_count) for _, model in ensemble)
    batch_size = 1 + MAX_BATCH_VALUES // (row_count * max(1, buffer_width))

    def predict_batch(start: int) -> Array:
        batch = _permute_features(features, problem.schema, row_indices, permutations[start : start + batch_size])
        return _predict_ensemble(problem, ensemble, batch, np.arange(len(batch), dtype=np.int32))

    outputs = [_predict_ensemble(problem, ensemble, features, row_indices)]
    outputs += fork_map(predict_batch, range(0, len(permutations), batch_size))
    return np.concatenate(outputs).reshape(1 + len(permutations), row_count, -1)


def _derange_rows(row_indices: Int32Array, rng: np.random.Generator) -> Int32Array:
    """Return a random permutation without fixed points, which would shrink the importance on a small fold."""
    order = rng.permutation(len(row_indices))
    return np.asarray(row_indices[np.roll(order, 1)[order.argsort()]])


def _permute_features(
    features: Features, schema: Schema, row_indices: Int32Array, permutations: Sequence[_Permutation]
) -> Features:
    """Return one copy of the rows per permutation. All numeric features of one date are permuted together."""

    def permute_array(array: Array, source_names: Sequence[str]) -> Array:
        name_array = np.array(source_names, str)
        blocks = np.repeat(array[row_indices][None], len(permutations), axis=0)
        for block, (feature_name, donor_indices) in zip(blocks, permutations, strict=True):
            column_indices = np.flatnonzero(name_array == feature_name)
            block[:, column_indices] = array[donor_indices[:, None], column_indices]
        return blocks.reshape(len(permutations) * len(row_indices), *array.shape[1:])

    passthrough_data = features.passthrough_data
    if isinstance(passthrough_data, np.ndarray):
        passthrough_data = permute_array(passthrough_data, schema.passthrough_columns)
    elif is_sparse_matrix(passthrough_data):
        passthrough_data = _permute_sparse(passthrough_data, schema.passthrough_columns, row_indices, permutations)
    elif passthrough_data is not None:
        passthrough_data = _permute_frame(passthrough_data, schema.passthrough_columns, row_indices, permutations)
    return replace(
        features,
        numeric_values=permute_array(features.numeric_values, schema.numeric_source_names),
        category_codes=permute_array(features.category_codes, list(schema.categories)),
        passthrough_data=passthrough_data,
        word_ids=None if features.word_ids is None else permute_array(features.word_ids, schema.text_feature_names),
    )


def _permute_sparse(
    matrix: Any, column_names: Sequence[str], row_indices: Int32Array, permutations: Sequence[_Permutation]
) -> Any:
    """Return one copy of a CSR array's rows per permutation, as `_permute_features` does for dense arrays."""
    import scipy.sparse

    blocks = []
    for feature_name, donor_indices in permutations:
        is_permuted = np.array(column_names) == feature_name
        blocks.append(matrix[row_indices].multiply(~is_permuted) + matrix[donor_indices].multiply(is_permuted))
    return scipy.sparse.vstack(blocks, format="csr")


def _permute_frame(
    native_frame: Any, column_names: Sequence[str], row_indices: Int32Array, permutations: Sequence[_Permutation]
) -> Any:
    """Return one copy of the rows per permutation, in the library of `native_frame`."""
    import narwhals as nw  # Slow to import, and only pipelines need it.

    frame = nw.from_native(native_frame, eager_only=True)
    blocks = []
    for feature_name, donor_indices in permutations:
        column = frame.get_column(frame.columns[column_names.index(feature_name)])
        blocks.append(frame[row_indices].with_columns(column[donor_indices]))
    return nw.maybe_reset_index(nw.concat(blocks)).to_native()


def _build_importance_frame(cv_results: CVResults, validation_rows: list[Int32Array], outputs: Array) -> pl.DataFrame:
    """Return each feature's mean loss in score with its 95% confidence interval, in descending order.

    The interval is from the variation between random blocks of rows, so it covers both sampling and permutation.
    """
    problem = cv_results.experiment.problem
    metric = cv_results.experiment.metric
    if metric.is_per_split:
        metric = find_metric(None, len(problem.target.classes))
    targets = problem.build_holdout_targets(validation_rows)
    statistics = SplitStatistics.from_predictions(outputs, targets, metric.custom_function)
    signed_scores = metric.sign * metric(statistics.overall, statistics.targets)
    mean_decreases = _compute_mean_decreases(signed_scores)
    # The folds are stratified, so their scores vary less than those of new samples would.
    block_indices = targets.assign_blocks(min(INTERVAL_BLOCK_COUNT, targets.unit_count), stratified=False)
    block_statistics = compute_sufficient_statistics(outputs, statistics.targets, block_indices, metric.custom_function)
    block_decreases = _compute_mean_decreases(metric.sign * metric(block_statistics, statistics.targets))
    block_counts = np.isfinite(block_decreases).sum(axis=1)  # A ranking metric is undefined on a block of one class.
    standard_errors = np.ma.masked_invalid(block_decreases).std(axis=1, ddof=1) / np.sqrt(block_counts)
    standard_errors = TRAINING_OVERLAP_FACTOR * DONOR_ERROR_FACTOR * np.ma.filled(standard_errors, np.nan)
    half_widths = scipy.special.stdtrit(block_counts - 1, UPPER_QUANTILE) * standard_errors
    importances = pl.DataFrame(
        {
            "input": problem.schema.used_columns,
            "importance": mean_decreases,
            "low": mean_decreases - half_widths,
            "high": mean_decreases + half_widths,
            "error": standard_errors,
        }
    )
    return importances.sort("importance", descending=True, maintain_order=True)


def _compute_mean_decreases(signed_scores: Array) -> Array:
    """Convert scores [1 + features * `PERMUTATION_COUNT`, ...] to each feature's mean decrease from the first score."""
    decreases = signed_scores[0] - signed_scores[1:]
    return np.asarray(decreases.reshape(-1, PERMUTATION_COUNT, *decreases.shape[1:]).mean(axis=1))
