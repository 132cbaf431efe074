"""The learning curve: the selected model's cross-validated score against the number of training rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from foldwise.evaluation.assessment import compute_corrected_estimates
from foldwise.evaluation.refit_results import LearningCurve, LearningCurvePoint, LearningTrend, ScoreChange
from foldwise.execution.progress import open_progress_bar
from foldwise.metrics.predictions import Predictions, stack_predictions
from foldwise.metrics.split_statistics import SplitStatistics
from foldwise.model_selection.cross_validation import CVResults, build_cv_results
from foldwise.model_selection.executor import Executor
from foldwise.model_selection.jobs import estimate_cycles_per_split
from foldwise.model_selection.paired_samples import MAX_SAMPLED_SPLITS, PairedSamples
from foldwise.model_selection.search import fit_on_splits
from foldwise.model_selection.selection import Selection
from foldwise.model_selection.splits import SplitSequence
from foldwise.model_selection.subsampling import SubsampledSplits
from foldwise.stats.comparison import Comparison, compute_corrected_t_test, compute_default_margin
from foldwise.stats.estimates import Estimate, compute_estimates
from foldwise.utils.exceptions import InputError

# Each size doubles the previous one, so all of them together take fewer rows than one cross-validation.
TRAINING_FRACTIONS = (1 / 16, 1 / 8, 1 / 4, 1 / 2)


class _SubsampleFit(NamedTuple):
    train_size: int
    predictions: Predictions


def compute_learning_curve(
    cv_results: CVResults, selection: Selection, executor: Executor, progress: bool | None
) -> LearningCurve:
    """Fit the selected model on subsets of each training set, and score it on the unchanged test sets.

    The last point reuses the fits of the search. Only they took part in the selection, so only it is corrected.
    """
    metric = cv_results.experiment.metric
    full_size = _compute_mean_train_size(cv_results.splits)
    full_estimate = compute_corrected_estimates(cv_results, selection)[metric.name]
    fits = list(_iter_subsample_fits(cv_results, selection, executor, progress))
    points = [_make_point(fit.train_size, _estimate_score(cv_results, fit.predictions)) for fit in fits]
    points.append(_make_point(full_size, full_estimate))

    comparison = _compare_with_subsample(cv_results, selection, full_estimate, fits[-1].predictions) if fits else None
    if comparison is None:
        return LearningCurve(points, "inconclusive", last_change=None)
    last_change = ScoreChange(comparison.difference, comparison.low, comparison.high)
    return LearningCurve(points, _classify_trend(comparison, full_estimate, metric.sign), last_change)


def _iter_subsample_fits(
    cv_results: CVResults, selection: Selection, executor: Executor, progress: bool | None
) -> Iterator[_SubsampleFit]:
    """Yield the out-of-fold predictions for each distinct size at which the model can be fitted in every split."""
    candidates = [cv_results.experiment.candidates[index] for index in selection.ensemble_weights]
    experiment = cv_results.experiment.replace_candidates(candidates)
    problem = experiment.problem
    ensemble_weights = dict(enumerate(selection.ensemble_weights.values()))
    reindexed_selection = Selection(0, ensemble_weights, np.ones(len(candidates), bool))

    splits_by_size = {}
    for fraction in TRAINING_FRACTIONS:
        splits = SubsampledSplits(problem.plan.resampling, problem.dataset, fraction, experiment.config.seed)
        splits_by_size[_compute_mean_train_size(splits)] = splits
    splits_by_size.pop(_compute_mean_train_size(problem.plan), None)

    total_cycles = estimate_cycles_per_split(experiment, ensemble_weights) * len(problem.plan) * len(splits_by_size)
    with open_progress_bar(progress, "Learning curve", total_cycles) as progress_reporter:
        # A checkpoint identifies a job by its test rows, which are those of the search.
        executor = replace(executor, checkpoint=None, progress_reporter=progress_reporter)
        for train_size, splits in splits_by_size.items():
            try:
                fit_results = fit_on_splits(experiment, splits, executor)
            except InputError:  # The subset is too small, for example for the inner split of early stopping.
                continue
            if not fit_results.errors:
                subsample_results = build_cv_results(experiment, splits, fit_results)
                yield _SubsampleFit(train_size, reindexed_selection.compute_oof_predictions(subsample_results))


def _compute_mean_train_size(splits: SplitSequence) -> int:
    split_indices = range(min(len(splits), MAX_SAMPLED_SPLITS))
    return round(float(np.mean([len(splits.get_split(index).train) for index in split_indices])))


def _make_point(train_size: int, estimate: Estimate) -> LearningCurvePoint:
    return LearningCurvePoint(train_size, estimate.value, estimate.low, estimate.high)


def _estimate_score(cv_results: CVResults, predictions: Predictions) -> Estimate:
    metric = cv_results.experiment.metric
    estimates = compute_estimates(
        predictions,
        cv_results.targets,
        [metric],
        custom_function=metric.custom_function,
        training_variance=0.0,
        temporal_baseline=cv_results.experiment.problem.compute_temporal_baseline(cv_results.targets),
    )
    return estimates[metric.name]


def _compare_with_subsample(
    cv_results: CVResults, selection: Selection, full_estimate: Estimate, subsample_predictions: Predictions
) -> Comparison | None:
    experiment = cv_results.experiment
    metric = experiment.metric
    predictions = stack_predictions([selection.compute_oof_predictions(cv_results), subsample_predictions])
    statistics = SplitStatistics.from_predictions(predictions, cv_results.targets, metric.custom_function)
    paired_samples = PairedSamples(statistics, experiment.problem.plan)
    full_scores, subsample_scores = paired_samples.compute_scores(metric)
    overall_scores = metric(statistics.overall, statistics.targets)
    margin = experiment.config.margin
    return compute_corrected_t_test(
        full_scores - subsample_scores,
        paired_samples.test_train_ratio,
        sign=metric.sign,
        margin=compute_default_margin(metric, overall_scores) if margin is None else margin,
        correction=float(np.nan_to_num(full_estimate.value - overall_scores[0])),
    )


def _classify_trend(comparison: Comparison, full_estimate: Estimate, sign: int) -> LearningTrend:
    """Classify the last change. On noise, a model also improves with more rows, but only toward the baseline."""
    if sign * (full_estimate.value - full_estimate.baseline) <= 0:
        return "no_skill"
    min_gain, max_gain = sorted((sign * comparison.low, sign * comparison.high))
    # A clear loss from more rows indicates unstable training or drift, not convergence.
    if abs(max_gain) < comparison.margin:
        return "flat"
    return "improving" if min_gain > 0 else "inconclusive"
