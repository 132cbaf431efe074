"""Collection of a run's findings, and the checks on its scores. The checks on the data are in `data_checks`."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import scipy

from foldwise.diagnostics.data_checks import iter_data_findings
from foldwise.diagnostics.search_range import BOUNDARY_VERDICTS, SearchRangeDiagnostic
from foldwise.estimators.base import DIVERGED
from foldwise.metrics.definitions import METRICS
from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.metrics.predictions import average_predictions
from foldwise.metrics.sufficient_statistics import compute_sufficient_statistics
from foldwise.model_selection.cross_validation import PRUNED_STATUS, CVResults
from foldwise.model_selection.jobs import sample_training_rows
from foldwise.model_selection.selection import Selection
from foldwise.splitting import FoldPlan
from foldwise.stats.estimates import Estimate
from foldwise.stats.intervals import TRAINING_OVERLAP_FACTOR, Z_95
from foldwise.utils.finding import NOTE, Finding
from foldwise.utils.formatting import format_score, pluralize

OVERFITTING_GAP_THRESHOLDS = {"auc": 0.1, "r2": 0.2}  # Training score minus test score.
INSTABILITY_SIGNIFICANCE_LEVEL = 0.001
# Fold scores whose range is within this fraction of the overall score count as equal, whatever the sample size.
MAX_NEGLIGIBLE_RELATIVE_SPREAD = 0.05
MIN_ROWS_PER_FOLD = 20  # Smaller folds are not tested for instability.

_MAX_REPORTED_FAILURES = 5


def collect_findings(
    cv_results: CVResults,
    selection: Selection,
    estimates: Mapping[str, Estimate],
    range_diagnostics: Sequence[SearchRangeDiagnostic],
    row_leakage_findings: Sequence[Finding],
) -> list[Finding]:
    """Run the checks on a completed search. That for row leakage is slow, so the caller runs it in parallel."""
    problem = cv_results.experiment.problem
    has_timeline = problem.timeline is not None
    skill_metric_name = "auc" if problem.target.classes else "r2"
    skill_estimate = estimates[skill_metric_name]
    findings = list(iter_data_findings(problem, cv_results.fit_results.targets, skill_estimate.value))
    findings += row_leakage_findings
    # A time-based interval predicts a single period, so it may include a baseline that the mean score clearly exceeds.
    if not (has_timeline and _is_mean_above_baseline(skill_estimate)):
        findings += iter_baseline_findings(skill_metric_name, skill_estimate)
    findings += _iter_plan_findings(problem.plan)
    findings += _iter_divergence_findings(cv_results)
    findings += _iter_failure_findings(cv_results)
    findings += iter_fold_findings(cv_results.targets, estimates, is_temporal=problem.plan.is_temporal)
    # The overfitting check uses the first split, whose few training rows are unrepresentative in a time series.
    if not has_timeline:
        findings += _iter_overfitting_findings(cv_results, selection, skill_metric_name, skill_estimate)
    findings += [
        Finding("edge_of_range", diagnostic.message, diagnostic.remedy)
        for diagnostic in range_diagnostics
        if diagnostic.verdict in BOUNDARY_VERDICTS
    ]
    return findings


def iter_fold_findings(
    targets: HoldoutTargets, estimates: Mapping[str, Estimate], is_trained_model: bool = True, is_temporal: bool = False
) -> Iterator[Finding]:
    """Yield findings for unstable or undefined fold scores. `is_trained_model` is false for external scores."""
    metric_name = "auc" if targets.class_count else "rmse"
    yield from _iter_instability_findings(targets, metric_name, estimates[metric_name], is_temporal)
    if targets.class_count:
        yield from _iter_undefined_auc_findings(targets, estimates["auc"], is_trained_model)


def is_worse_than_baseline(estimate: Estimate) -> bool:
    """Return whether the whole interval is below the baseline, for a metric that is maximized, such as AUC or R²."""
    return estimate.high < estimate.baseline


def iter_baseline_findings(metric_name: str, estimate: Estimate, is_trained_model: bool = True) -> Iterator[Finding]:
    """Yield a finding unless the whole interval of the AUC or R² `estimate` is above the baseline."""
    if estimate.low > estimate.baseline:
        return
    subject = "The model" if is_trained_model else "The score"
    title = METRICS[metric_name].title
    baseline_clause = f"and the baseline's is {format_score(round(estimate.baseline, 9))}."
    if is_worse_than_baseline(estimate):
        message = (
            f"{subject} is worse than the baseline: its {title} is {format_score(estimate.value)}, {baseline_clause}"
        )
        if is_trained_model:
            remedy = "Check the data for outliers or drift, or try a simpler model."
        else:
            remedy = "Check that the column predicts this target, and in the same units."
    else:
        lower_bound = f"may be as low as {format_score(estimate.low)}" if np.isfinite(estimate.low) else "is undefined"
        message = (
            f"{subject} is not significantly better than a baseline that ignores the features: "
            f"its {title} {lower_bound}, {baseline_clause}"
        )
        remedy = "If the interval is wide, test on more rows."
        if is_trained_model:
            remedy += " Otherwise, look for more informative features."
    yield Finding("no_better_than_baseline", message, remedy)


def compute_fold_spread_p_value(estimate: Estimate, effective_fold_count: float) -> float:
    """Return the p-value of a chi-squared test that sampling error alone explains the variance of the fold scores.

    `effective_fold_count` is the number of distinct test rows divided by the mean fold size. The result is NaN if the
    test is not applicable.
    """
    fold_scores = np.array(estimate.folds)[np.isfinite(estimate.folds)]
    if len(fold_scores) < 3 or not estimate.error > 0:
        return math.nan
    if np.ptp(fold_scores) <= MAX_NEGLIGIBLE_RELATIVE_SPREAD * estimate.value:
        return 1.0
    degrees_of_freedom = len(fold_scores) - 1
    expected_variance = estimate.error**2 * effective_fold_count
    chi_squared = degrees_of_freedom * fold_scores.var(ddof=1) / expected_variance
    return float(scipy.special.chdtrc(degrees_of_freedom, chi_squared))


def _is_mean_above_baseline(estimate: Estimate) -> bool:
    """Return whether the mean score over all splits is significantly above the baseline."""
    return estimate.value - Z_95 * TRAINING_OVERLAP_FACTOR * estimate.error > estimate.baseline


def _iter_plan_findings(plan: FoldPlan) -> Iterator[Finding]:
    for code, message in plan.findings:
        are_duplicates_grouped = code == "duplicate_rows" and plan.row_groups is not None
        yield Finding(code, message, weight=NOTE) if are_duplicates_grouped else Finding(code, message)


def _iter_divergence_findings(cv_results: CVResults) -> Iterator[Finding]:
    errors = sorted(cv_results.fit_results.errors.items())
    diverged = [cv_results.experiment.candidates[index] for index, (_, reason) in errors if reason == DIVERGED]
    if diverged:
        has_learning_rate = diverged[0].learner.search_space.accepts_param("learning_rate")
        yield Finding(
            "diverged",
            f"{pluralize(len(diverged), 'candidate')} diverged and ranked last, such as {diverged[0].label}.",
            "Lower the learning rate to try them again." if has_learning_rate else "",
        )


def _iter_failure_findings(cv_results: CVResults) -> Iterator[Finding]:
    """Yield one finding per distinct error, which names the first candidate that raised it."""
    errors = sorted(cv_results.fit_results.errors.items(), reverse=True)
    location_by_reason = {
        reason: (candidate_index, split_index)
        for candidate_index, (split_index, reason) in errors
        if reason not in (DIVERGED, PRUNED_STATUS)
    }
    for reason, (candidate_index, split_index) in list(location_by_reason.items())[-_MAX_REPORTED_FAILURES:]:
        location = cv_results.format_split_location(split_index)
        label = cv_results.experiment.candidates[candidate_index].label
        yield Finding(
            "model_failed",
            f"{location}, {label} {reason.rstrip('.')}. It has no score, and is ranked last.",
            "Fix the cause and run again.",
        )


def _iter_instability_findings(
    targets: HoldoutTargets, metric_name: str, estimate: Estimate, is_temporal: bool
) -> Iterator[Finding]:
    mean_fold_size = len(targets) / targets.split_count
    if targets.requires_pooled_ranking or mean_fold_size < MIN_ROWS_PER_FOLD:
        return
    p_value = compute_fold_spread_p_value(estimate, targets.row_count / mean_fold_size)
    if p_value < INSTABILITY_SIGNIFICANCE_LEVEL:
        min_score = format_score(float(np.nanmin(estimate.folds)))
        max_score = format_score(float(np.nanmax(estimate.folds)))
        if is_temporal:
            remedy = "Check what changed between the periods."
        else:
            remedy = "Check the rows of the worst folds for groups, drift or outliers."
        yield Finding(
            "unstable_folds",
            f"{METRICS[metric_name].title} ranges from {min_score} to {max_score} across the folds, "
            "which is more than sampling error explains.",
            remedy,
        )


def _iter_overfitting_findings(
    cv_results: CVResults, selection: Selection, metric_name: str, estimate: Estimate
) -> Iterator[Finding]:
    """Compare `estimate` with the selected model's score on a sample of the first split's training rows."""
    metric = METRICS[metric_name]
    training_indices = sample_training_rows(0, cv_results.splits.get_split(0))
    targets = cv_results.experiment.problem.build_holdout_targets([training_indices])
    predictions = average_predictions(cv_results.fit_results.training_predictions, selection.ensemble_weights)
    statistics = compute_sufficient_statistics(predictions[None], targets, targets.split_indices)
    training_score = float(metric(statistics[0, 0], targets))
    if training_score - estimate.value > OVERFITTING_GAP_THRESHOLDS[metric_name] and training_score > estimate.high:
        yield Finding(
            "overfitting",
            f"{metric.title} is {format_score(training_score)} on the training rows and "
            f"{format_score(estimate.value)} on held-out rows. The estimate is still valid, but the model overfits.",
            "A simpler model, stronger regularization or more rows may improve the score.",
            NOTE,
        )


def _iter_undefined_auc_findings(
    targets: HoldoutTargets, auc_estimate: Estimate, is_trained_model: bool
) -> Iterator[Finding]:
    fold_count = len(auc_estimate.folds)
    if fold_count == 1:
        return
    if targets.requires_pooled_ranking:
        message = (
            "The folds are too small, lack classes or are one group each, so AUC and other ranking metrics are "
            "computed once, on the pooled predictions of all folds."
        )
        remedy = ""
        if is_trained_model:
            message += " Pooling tends to underestimate them."
            remedy = "Fewer, larger folds give a less biased AUC."
        yield Finding("pooled_ranking", message, remedy, NOTE)
        return
    defined_count = np.isfinite(auc_estimate.folds).sum()
    if defined_count < fold_count:
        yield Finding(
            "undefined_folds",
            f"AUC is undefined on a fold with one class, "
            f"so it is the mean of {defined_count} of the {fold_count} folds.",
            "Use fewer folds." if is_trained_model else "",
        )
