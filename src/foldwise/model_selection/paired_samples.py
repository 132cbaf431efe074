"""The paired samples on which models are compared: the folds, or blocks of rows if the folds cannot be scored."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldwise.metrics.definitions import Metric
from foldwise.metrics.split_statistics import SplitStatistics
from foldwise.splitting import FoldPlan
from foldwise.utils.arrays import Float64Array

MAX_SAMPLED_SPLITS = 100  # The test-to-train ratio is averaged over at most this many splits.


@dataclass(frozen=True)
class PairedSamples:
    """Several models' statistics on the same samples, for a corrected paired t-test."""

    statistics: SplitStatistics
    plan: FoldPlan

    @property
    def is_paired_by_fold(self) -> bool:
        """Whether the samples are the folds, and not blocks."""
        targets = self.statistics.targets
        return targets.split_count > 1 and not self.statistics.is_pooled and len(targets) >= 2 * targets.split_count

    @property
    def sample_statistics(self) -> Float64Array:
        """The statistics [model, sample, sum]."""
        return self.statistics.by_split if self.is_paired_by_fold else self.statistics.by_block

    @cached_property
    def test_train_ratio(self) -> float:
        """The mean ratio of test rows to distinct training rows, which corrects for overlapping training sets."""
        if self.is_paired_by_fold:
            splits = map(self.plan.get_split, range(min(len(self.plan), MAX_SAMPLED_SPLITS)))
            return float(np.mean([len(split.test) / np.count_nonzero(np.bincount(split.train)) for split in splits]))
        if len(self.plan) == 1:  # The blocks of a single holdout share one model, and need no correction.
            return 0.0
        block_count = self.sample_statistics.shape[1]
        return 1 / max(1, int(block_count) - 1)

    def compute_scores(self, metric: Metric) -> Float64Array:
        """Return the scores [model, sample]."""
        scores = metric(self.sample_statistics, self.statistics.targets)
        # Blocks and unequally weighted folds give only the variance, so their mean is set to the overall score.
        needs_centering = not self.is_paired_by_fold or self.plan.scheme == "time"
        if needs_centering and np.isfinite(scores).any(1).all():
            overall_scores = metric(self.statistics.overall, self.statistics.targets)
            scores += (overall_scores - np.nanmean(scores, 1))[:, None]
        return scores
