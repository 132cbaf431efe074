"""Every model's sufficient statistics: by split, overall, and by the blocks that the bias correction resamples."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from foldwise.execution.thread_pool import fork_map
from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.metrics.predictions import LazyPredictions, PredictionsLike, as_predictions
from foldwise.metrics.sufficient_statistics import (
    NON_ADDITIVE_COLUMNS,
    CustomMetricFunction,
    compute_pooled_statistics,
    compute_sufficient_statistics,
)
from foldwise.utils.arrays import Float64Array, Int32Array

SELECTION_BLOCK_COUNT = 10
SPLITS_AS_BLOCKS_RANGE = range(5, 51)  # With this many disjoint splits, the splits themselves are the blocks.
PREDICTIONS_PER_CHUNK = 1 << 16  # Enough to amortize the dispatch to a thread, and few enough to fit in its cache.


@dataclass(frozen=True)
class SplitStatistics:
    """The sufficient statistics of several models on the same entries."""

    targets: HoldoutTargets  # with the weights that `overall` and `by_block` use
    block_indices: Int32Array  # of each entry
    is_pooled: bool  # whether the overall non-additive metrics are pooled, and not averaged over splits
    by_split: Float64Array  # [model, split, sum]
    overall: Float64Array  # [model, sum]
    by_block: Float64Array  # [model, block, sum]

    @classmethod
    def from_predictions(
        cls,
        predictions: LazyPredictions | PredictionsLike,
        targets: HoldoutTargets,
        custom_function: CustomMetricFunction | None = None,
    ) -> Self:
        """Compute the statistics of predictions [model, entry]."""
        by_model = predictions if isinstance(predictions, LazyPredictions) else as_predictions(predictions)
        holdout_counts = np.bincount(targets.row_indices)[targets.row_indices]
        is_reweighted = holdout_counts.min() != holdout_counts.max()
        balanced_targets = targets
        if is_reweighted:  # A row must not count for more because the bootstrap left it out more often.
            balanced_targets = replace(targets, sample_weight=targets.sample_weight / holdout_counts)

        has_single_entry_splits = len(targets) < 2 * targets.split_count
        is_pooled = targets.requires_pooled_ranking or (custom_function is not None and has_single_entry_splits)
        splits_are_blocks = (
            targets.split_count in SPLITS_AS_BLOCKS_RANGE and holdout_counts.max() == 1 and not is_pooled
        )
        block_indices = targets.split_indices
        if not splits_are_blocks:
            block_indices = targets.assign_blocks(min(SELECTION_BLOCK_COUNT, targets.unit_count), stratified=True)
        models_per_chunk = 1 + PREDICTIONS_PER_CHUNK // by_model[0].size

        def compute_chunk(first_model: int) -> tuple[Float64Array, Float64Array, Float64Array]:
            chunk = by_model[first_model : first_model + models_per_chunk]
            by_split = compute_sufficient_statistics(chunk, targets, targets.split_indices, custom_function)
            if targets.split_weights is not None:
                by_split[:, :, NON_ADDITIVE_COLUMNS] *= targets.split_weights[:, None]
            overall = by_split.sum(1)
            if is_pooled or is_reweighted:
                pooled = compute_pooled_statistics(chunk, balanced_targets, custom_function)
                if not is_pooled:
                    pooled[:, NON_ADDITIVE_COLUMNS] = overall[:, NON_ADDITIVE_COLUMNS]
                overall = pooled
            if splits_are_blocks:
                return by_split, overall, by_split
            by_block = compute_sufficient_statistics(chunk, balanced_targets, block_indices, custom_function)
            return by_split, overall, by_block

        chunk_results = fork_map(compute_chunk, range(0, len(by_model), models_per_chunk))
        by_split, overall, by_block = map(np.concatenate, zip(*chunk_results, strict=True))
        return cls(balanced_targets, block_indices, is_pooled, by_split=by_split, overall=overall, by_block=by_block)
