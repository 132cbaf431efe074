"""The jackknife estimate of a score's variance under sampling of the held-out rows or groups."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from foldwise.metrics.definitions import Metric
from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.metrics.predictions import Predictions
from foldwise.metrics.sufficient_statistics import (
    CustomMetricFunction,
    compute_leave_block_out_statistics,
    recompute_leave_block_out_statistics,
)
from foldwise.utils.arrays import Float64Array, Int32Array

# These limits bound the cost. With more units than blocks, several units are left out at a time.
MAX_JACKKNIFE_BLOCKS = 2000
RECOMPUTED_BLOCK_COUNT_BOUNDS = (20, 60)  # for metrics that need a pass over the predictions for each block
MAX_RECOMPUTED_PREDICTIONS = 150_000  # The target for the block count times the number of predicted values.

SINGLE_PASS_RANKING_METRICS = ("auc", "gini")


@dataclass(frozen=True)
class JackknifeVariance:
    """The jackknife's result for one metric. An undefined value is NaN."""

    variance: float
    degrees_of_freedom: float  # Kish's effective number of blocks, minus 1
    max_block_influence: float  # the largest improvement of the score from leaving out one block


class _Replicates(NamedTuple):
    """Statistics [block, sum] with each block left out in turn."""

    sums: Float64Array
    degrees_of_freedom: float


@dataclass(frozen=True)
class Jackknife:
    """A delete-a-block jackknife of one model. Blocks are not stratified, since the class priors are uncertain too."""

    predictions: Predictions
    targets: HoldoutTargets
    custom_function: CustomMetricFunction | None

    def estimate_variance(self, metric: Metric) -> JackknifeVariance:
        """Estimate the sampling variance of `metric`."""
        sums, degrees_of_freedom = self._get_replicates(metric)
        scores = metric(sums, self.targets)
        scores = scores[~np.isnan(scores)]
        if len(scores) < 2:
            return JackknifeVariance(math.nan, degrees_of_freedom, math.nan)
        improvements = metric.sign * (scores - scores.mean())
        variance = float(scores.var()) * (len(scores) - 1)
        return JackknifeVariance(variance, degrees_of_freedom, float(improvements.max()))

    def _get_replicates(self, metric: Metric) -> _Replicates:
        if metric.is_per_split:
            return self._split_replicates
        if metric.custom_function or (metric.is_ranking and metric.name not in SINGLE_PASS_RANKING_METRICS):
            return self._recomputed_replicates
        return self._single_pass_replicates

    @cached_property
    def _single_pass_replicates(self) -> _Replicates:
        block_indices = self.targets.assign_blocks(MAX_JACKKNIFE_BLOCKS, stratified=False)
        sums = compute_leave_block_out_statistics(self.predictions, self.targets, block_indices)
        return self._make_replicates(sums, block_indices)

    @cached_property
    def _recomputed_replicates(self) -> _Replicates:
        block_count = int(np.clip(MAX_RECOMPUTED_PREDICTIONS // self.predictions.size, *RECOMPUTED_BLOCK_COUNT_BOUNDS))
        return self._recompute_replicates(self.targets.assign_blocks(block_count, stratified=False))

    @cached_property
    def _split_replicates(self) -> _Replicates:
        return self._recompute_replicates(self.targets.split_indices)

    def _recompute_replicates(self, block_indices: Int32Array) -> _Replicates:
        sums = recompute_leave_block_out_statistics(self.predictions, self.targets, block_indices, self.custom_function)
        return self._make_replicates(sums, block_indices)

    def _make_replicates(self, sums: Float64Array, block_indices: Int32Array) -> _Replicates:
        block_weights = np.bincount(block_indices, self.targets.sample_weight)
        effective_block_count = float(block_weights.sum() ** 2 / (block_weights @ block_weights))
        return _Replicates(sums, degrees_of_freedom=max(1.0, effective_block_count - 1))
