"""The selection rule, and corrections for the optimistic bias of the selected model's score.

The bias has three sources, each with its own correction: selecting the best of several candidates, sampling
candidates adaptively, and stratifying the folds.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Protocol, Self

import numpy as np

from foldwise.metrics.definitions import Metric, find_metric
from foldwise.metrics.holdout_targets import MIN_DENOMINATOR, HoldoutTargets
from foldwise.metrics.predictions import Predictions, stack_predictions
from foldwise.metrics.split_statistics import SplitStatistics
from foldwise.metrics.sufficient_statistics import (
    CustomMetricFunction,
    compute_additive_statistics,
    compute_pooled_statistics,
    replace_target_variance,
)
from foldwise.utils.arrays import Array, BoolArray, Float64Array

BOOTSTRAP_SAMPLE_COUNT = 500
# Resampling noise is half the variance of a bootstrap sample's scores. For candidates with equal true scores,
# the bootstrap therefore measures 1 / sqrt(2) of the selection bias.
SELECTION_BIAS_SCALE = 2**0.5
SUMS_PER_CHUNK = 1 << 16
UNDEFINED_SIGNED_SCORE = -1e300  # Ranks below every defined score, and above the -inf of an ineligible model.

ANTITHETIC_PAIR_COUNT = 8
MAX_SAMPLED_PREDICTIONS = 6000  # The stratification correction uses a subsample with this many predicted values.
MIN_SAMPLED_ENTRIES = 200
MIN_EFFECTIVE_CLASS_COUNT = 4  # Limits the perturbation of a very rare class's prior.
# Folds count as fully stratified if their class counts have at most this fraction of the variance of random folds.
STRATIFIED_VARIANCE_RATIO = 0.25


class BiasCorrection(Protocol):
    """An estimator of one source of optimistic bias."""

    def compute_optimism(self, metric: Metric, targets: HoldoutTargets) -> float:
        """Return the amount to subtract from the selected model's score."""
        ...


@dataclass(frozen=True)
class SelectionRule:
    """Select the best model by `metric` or, given `model_sizes`, the smallest within one standard error of the best."""

    metric: Metric
    eligible_mask: BoolArray
    model_sizes: Array | None = None

    def select_best_model(self, statistics: SplitStatistics) -> int:
        """Return the index of the model that is selected on all entries."""
        block_counts = np.ones((1, statistics.by_block.shape[1]))
        return int(self.select_per_sample(statistics.overall[None], block_counts, statistics)[0])

    def select_per_sample(
        self, sample_sums: Float64Array, block_counts: Float64Array, statistics: SplitStatistics
    ) -> Array:
        """Return the index of the model that is selected on each bootstrap sample.

        `sample_sums` [sample, model, sum] include each block `block_counts` [sample, block] times.
        """
        targets = statistics.targets
        signed_scores = np.nan_to_num(self.metric.sign * self.metric(sample_sums, targets), nan=UNDEFINED_SIGNED_SCORE)
        signed_scores[:, ~self.eligible_mask] = -np.inf
        best_scores = signed_scores.max(1, keepdims=True)
        # Discrete metrics such as accuracy often tie. The lower default loss then wins.
        default_loss = find_metric(None, targets.class_count)
        losses = np.nan_to_num(default_loss(sample_sums, targets), nan=-UNDEFINED_SIGNED_SCORE)
        best_models = np.where(signed_scores == best_scores, losses, np.inf).argmin(1)
        if self.model_sizes is None:
            return np.asarray(best_models)

        block_scores = self.metric(statistics.by_block, targets)[best_models]
        is_within_error = signed_scores >= best_scores - _compute_standard_errors(block_scores, block_counts)
        sizes = np.where(is_within_error, self.model_sizes, np.inf)
        is_smallest = sizes == sizes.min(1, keepdims=True)
        return np.asarray(np.where(is_smallest, signed_scores, -np.inf).argmax(1))


def _compute_standard_errors(block_scores: Float64Array, block_counts: Float64Array) -> Float64Array:
    """Return the standard errors [sample, 1] of the means of `block_scores` [sample, block], ignoring NaN."""
    block_counts = block_counts * ~np.isnan(block_scores)
    block_scores = np.nan_to_num(block_scores)
    sample_sizes = np.maximum(block_counts.sum(1, keepdims=True), 2)
    means = (block_counts * block_scores).sum(1, keepdims=True) / sample_sizes
    squared_deviations = block_counts * (block_scores - means) ** 2
    return np.asarray(np.sqrt(squared_deviations.sum(1, keepdims=True) / sample_sizes / (sample_sizes - 1)))


@lru_cache(maxsize=8)
def draw_bootstrap_counts(block_count: int) -> Float64Array:
    """Return the multiplicity [sample, block] of each block, for bootstrap samples that have an out-of-bag block."""
    probabilities = np.full(block_count, 1 / block_count)
    counts = np.random.RandomState(0).multinomial(block_count, probabilities, BOOTSTRAP_SAMPLE_COUNT)
    return np.asarray(counts[(counts == 0).any(1)], np.float64)


class BootstrapBiasCorrection(NamedTuple):
    """Bootstrap bias correction: repeat the selection on each bootstrap sample, and score it on the other blocks."""

    bootstrap_selected: Float64Array  # [sample, sum]: each sample's selected model, on all blocks
    bootstrap_selected_out_of_bag: Float64Array  # [sample, sum]: the same model, on the sample's out-of-bag blocks
    selected: Float64Array  # [sum]: the actually selected model, on all blocks
    selected_out_of_bag: Float64Array  # [sample, sum]

    def compute_optimism(self, metric: Metric, targets: HoldoutTargets) -> float:
        """Return the bias from selecting the best of several candidates.

        Each sample's model is compared with itself, so true differences between models do not count as bias. The
        actually selected model's drop on the same blocks is subtracted, so a clear winner's score is unchanged.
        """

        def score(sums: Float64Array) -> Float64Array:
            return metric(sums if targets.class_count else replace_target_variance(self.selected, sums), targets)

        bootstrap_drops = score(self.bootstrap_selected) - score(self.bootstrap_selected_out_of_bag)
        reference_drops = score(self.selected) - score(self.selected_out_of_bag)
        excess_drops = bootstrap_drops - reference_drops
        return SELECTION_BIAS_SCALE * float(np.nanmean(excess_drops)) if np.isfinite(excess_drops).any() else 0.0


def compute_bootstrap_correction(
    rule: SelectionRule, statistics: SplitStatistics, selected_index: int
) -> BootstrapBiasCorrection:
    """Repeat `rule` on bootstrap samples of the blocks. `selected_index` is its result on all entries."""
    block_sums = statistics.by_block
    block_counts = draw_bootstrap_counts(block_sums.shape[1])
    samples_per_chunk = 1 + SUMS_PER_CHUNK // statistics.overall.size
    selected_chunks = []
    out_of_bag_chunks = []
    for start in range(0, len(block_counts), samples_per_chunk):
        chunk_counts = block_counts[start : start + samples_per_chunk]
        sample_sums = np.einsum("db,mbs->dms", chunk_counts, block_sums)  # d: sample, b: block, m: model, s: sum
        selected_models = rule.select_per_sample(sample_sums, chunk_counts, statistics)
        selected_chunks.append(selected_models)
        out_of_bag_chunks.append(np.einsum("db,dbs->ds", chunk_counts == 0, block_sums[selected_models]))
    model_sums = block_sums.sum(1)
    return BootstrapBiasCorrection(
        bootstrap_selected=model_sums[np.concatenate(selected_chunks)],
        bootstrap_selected_out_of_bag=np.concatenate(out_of_bag_chunks),
        selected=model_sums[selected_index],
        selected_out_of_bag=np.einsum("db,bs->ds", block_counts == 0, block_sums[selected_index]),
    )


class AdaptiveSearchCorrection(NamedTuple):
    """The correction for candidates that were sampled, and pruned, by their scores on the tuning folds.

    It compares the final model with the one selected from the initial candidates alone. Only the improvement that
    appears outside the tuning folds is credited.
    """

    overall: Float64Array  # [2, sum]: the final and the initial model, on all entries
    non_tuning: Float64Array  # [2, sum]: the same, on the entries outside the tuning folds

    @classmethod
    def from_predictions(
        cls,
        final_predictions: Predictions,
        initial_predictions: Predictions,
        targets: HoldoutTargets,
        tuning_mask: BoolArray,
        custom_function: CustomMetricFunction | None,
    ) -> Self:
        """Compute the statistics of the two models' out-of-fold predictions."""
        predictions = stack_predictions([final_predictions, initial_predictions])
        overall = compute_pooled_statistics(predictions, targets, custom_function)
        non_tuning_targets = targets.select_entries(~tuning_mask)
        non_tuning = compute_pooled_statistics(predictions[:, ~tuning_mask], non_tuning_targets, custom_function)
        return cls(overall, non_tuning if targets.class_count else replace_target_variance(overall[0], non_tuning))

    def compute_optimism(self, metric: Metric, targets: HoldoutTargets) -> float:
        """Return the part of the final model's improvement that is confined to the tuning folds."""
        final_drop, initial_drop = metric(self.overall, targets) - metric(self.non_tuning, targets)
        return float(np.nan_to_num(final_drop - initial_drop))


class StratificationCorrection(NamedTuple):
    """The correction for the bias that stratified folds hide from the bootstrap.

    Every fold has the sample's class priors, so a model that favors a class that is over-represented by chance is
    rewarded in all folds. On 100 rows of noise, this adds up to four percentage points of accuracy. The correction
    shifts the model's probabilities toward resampled priors, and scores them under both priors.
    """

    under_resampled_priors: Float64Array  # [resample, sum]
    under_observed_priors: Float64Array  # [resample, sum]
    stratification_strength: float

    def compute_optimism(self, metric: Metric, targets: HoldoutTargets) -> float:
        """Return the gain from being scored under the same priors that the model was fitted to."""
        gains = metric(self.under_resampled_priors, targets) - metric(self.under_observed_priors, targets)
        if not np.isfinite(gains).any():
            return 0.0
        return float(np.nanmean(gains)) * SELECTION_BIAS_SCALE * self.stratification_strength


def compute_stratification_correction(
    predictions: Predictions, targets: HoldoutTargets
) -> StratificationCorrection | None:
    """Return the correction, or None for regression and for folds that are not stratified."""
    strength = _compute_stratification_strength(targets) if targets.class_count else 0.0
    if not strength:
        return None
    random_state = np.random.RandomState(0)
    prior_ratios = _draw_prior_ratios(targets, random_state)
    sample_size = max(MIN_SAMPLED_ENTRIES, MAX_SAMPLED_PREDICTIONS // targets.class_count)
    sample_indices = random_state.permutation(len(targets))[:sample_size]
    sample_targets = targets.select_entries(sample_indices)
    shifted = predictions.outputs[sample_indices].clip(0) * prior_ratios[:, None] + MIN_DENOMINATOR
    probabilities = shifted / shifted.sum(2, keepdims=True)
    class_sums = compute_additive_statistics(probabilities, sample_targets, sample_targets.y_true)
    return StratificationCorrection(
        under_resampled_priors=np.einsum("dc,dcs->ds", prior_ratios[:, : class_sums.shape[1]], class_sums),
        under_observed_priors=class_sums.sum(1),
        stratification_strength=strength,
    )


def _draw_prior_ratios(targets: HoldoutTargets, random_state: np.random.RandomState) -> Float64Array:
    """Return ratios [resample, class] of resampled to observed class priors."""
    noise = random_state.normal(size=(ANTITHETIC_PAIR_COUNT, targets.class_count))
    # Antithetic pairs cancel the first-order terms. What remains is the product of the shift in the predictions and
    # the error in the priors, which is the bias.
    noise = np.vstack([noise, -noise]) / np.sqrt(noise.var(1, ddof=1).mean())
    # Noise is assigned to classes in order of first occurrence, so that renaming the classes changes nothing.
    _, first_occurrences = np.unique(np.append(targets.y_true, np.arange(targets.class_count)), return_index=True)
    noise = noise[:, first_occurrences.argsort().argsort()]
    ratios = np.exp(noise / np.sqrt(np.maximum(targets.effective_class_counts, MIN_EFFECTIVE_CLASS_COUNT)))
    ratios /= (ratios @ targets.class_priors)[:, None]
    return np.asarray(ratios)


def _compute_stratification_strength(targets: HoldoutTargets) -> float:
    """Return 1 if the folds' class counts are as even as stratified folds', down to 0 if they vary as random folds'.

    It is based on Pearson's chi-square over its expectation, with Rao and Scott's (1981) correction for grouped rows.
    """
    counts = targets.split_class_counts[:, targets.split_class_counts.any(0)]
    expected_counts = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    chi_square = ((counts - expected_counts) ** 2 / expected_counts).sum()
    design_effect = targets.row_count / targets.effective_class_counts[targets.class_priors > 0].sum()
    expected_chi_square = (counts.shape[0] - 1) * (counts.shape[1] - 1) * design_effect
    variance_ratio = chi_square / expected_chi_square if expected_chi_square else 1
    return float(np.clip((1 - variance_ratio) / (1 - STRATIFIED_VARIANCE_RATIO), 0, 1))
