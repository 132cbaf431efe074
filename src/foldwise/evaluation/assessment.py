"""Estimation of the selected model's performance: by bias correction, by nested cross-validation, or on a test set."""

from dataclasses import dataclass, field, replace

import numpy as np

from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.metrics.predictions import Predictions, average_predictions, concatenate_predictions
from foldwise.model_selection.cross_validation import CVResults
from foldwise.model_selection.executor import Executor
from foldwise.model_selection.experiment import Experiment
from foldwise.model_selection.search import fit_on_splits, search_candidates
from foldwise.model_selection.selection import (
    Selection,
    compute_adaptive_search_correction,
    compute_selection_correction,
    select_candidates,
)
from foldwise.model_selection.splits import InnerSplits, SingleSplit, SplitSequence, make_final_fit_split
from foldwise.splitting import FoldPlan
from foldwise.stats.bootstrap import compute_632_estimates
from foldwise.stats.estimates import Estimate, compute_estimates
from foldwise.stats.selection_bias import AdaptiveSearchCorrection, BootstrapBiasCorrection
from foldwise.utils.exceptions import InputError

TEST_SET_METHOD = "final part"  # The value of `Result.method` for a train/validation/test split.
NEW_VALUES_METHOD = "new values"  # The same, if the estimate for unseen values of a column replaces the usual one.
MIN_FOLDS_FOR_TRAINING_VARIANCE = 3


@dataclass(frozen=True)
class Assessment:
    """The estimates to report, the method that produced them, and the held-out predictions to report with them."""

    estimates: dict[str, Estimate]
    method: str
    targets: HoldoutTargets
    predictions: Predictions
    corrected_estimates: dict[str, Estimate] = field(default_factory=dict)  # Only if `estimates` are nested.
    bootstrap_estimates: dict[str, dict[str, float]] = field(default_factory=dict)
    # If a column's values may or may not recur in new rows, the estimates for "known" and for "new" values.
    value_estimates: dict[str, dict[str, Estimate]] = field(default_factory=dict)

    @property
    def search_estimates(self) -> dict[str, Estimate]:
        """The estimates on the splits of the search."""
        return self.value_estimates["known"] if self.method == NEW_VALUES_METHOD else self.estimates


def assess_selection(cv_results: CVResults, selection: Selection, executor: Executor) -> Assessment:
    """Estimate the performance of `selection` on unseen rows, by the method that the experiment calls for."""
    assessment = _assess_on_plan(cv_results, selection, executor)
    alternative = cv_results.experiment.problem.plan.alternative
    if alternative is None:
        return assessment
    try:
        other = _assess_on_alternative_plan(cv_results, selection, alternative.plan, executor)
    except InputError:  # A user's pipeline may reject unseen categories. The plan's finding still names the column.
        return assessment
    if not alternative.holds_out_values:
        return replace(assessment, value_estimates={"known": other.estimates, "new": assessment.estimates})
    value_estimates = {"known": assessment.estimates, "new": other.estimates}
    # Whichever estimate is worse is reported, with the predictions behind it.
    skill_metric_name = "auc" if assessment.targets.class_count else "r2"
    is_new_worse = other.estimates[skill_metric_name].value < assessment.estimates[skill_metric_name].value
    return replace(other if is_new_worse else assessment, value_estimates=value_estimates)


def _assess_on_alternative_plan(
    cv_results: CVResults, selection: Selection, plan: FoldPlan, executor: Executor
) -> Assessment:
    """Cross-validate only the selected model on `plan`."""
    experiment = cv_results.experiment
    dataset = replace(experiment.problem.dataset, groups=plan.group_codes)
    problem = replace(experiment.problem, plan=plan, dataset=dataset)
    targets, predictions = _predict_on_splits(replace(experiment, problem=problem), selection, plan, executor)
    estimates = _estimate_metrics(cv_results, selection, predictions, targets)
    return Assessment(estimates, NEW_VALUES_METHOD, targets, predictions)


def _assess_on_plan(cv_results: CVResults, selection: Selection, executor: Executor) -> Assessment:
    experiment = cv_results.experiment
    problem = experiment.problem
    if problem.plan.final_test_indices is not None:
        # The test set is scored once, by the same fit that the validation set selected.
        test_split = SingleSplit(problem.plan.get_split(0)._replace(test=problem.plan.final_test_indices))
        targets, predictions = _predict_on_splits(experiment, selection, test_split, executor)
        estimates = _estimate_metrics(cv_results, selection, predictions, targets)
        return Assessment(estimates, TEST_SET_METHOD, targets, predictions)

    assessment = Assessment(
        estimates=compute_corrected_estimates(cv_results, selection),
        method="corrected" if selection.eligible_mask.sum() > 1 else "plain",
        targets=cv_results.targets,
        predictions=selection.compute_oof_predictions(cv_results),
    )
    if experiment.config.nested:
        nested_predictions = _predict_nested_cv(experiment, executor)
        estimates = _estimate_metrics(cv_results, selection, nested_predictions, cv_results.targets)
        return replace(assessment, estimates=estimates, method="nested", corrected_estimates=assessment.estimates)
    if problem.plan.scheme == "bootstrap" and not experiment.config.bagging:
        resubstitution_split = make_final_fit_split(problem.row_indices, test_indices=problem.row_indices)
        targets, predictions = _predict_on_splits(experiment, selection, resubstitution_split, executor)
        bootstrap_estimates = compute_632_estimates(
            predictions, targets, assessment.estimates, experiment.metrics, experiment.metric.custom_function
        )
        return replace(assessment, bootstrap_estimates=bootstrap_estimates)
    return assessment


def compute_corrected_estimates(cv_results: CVResults, selection: Selection) -> dict[str, Estimate]:
    """Estimate each metric from the predictions that determined `selection`, corrected for selection bias."""
    predictions = selection.compute_oof_predictions(cv_results)
    return _estimate_metrics(
        cv_results,
        selection,
        predictions,
        cv_results.targets,
        bootstrap_correction=compute_selection_correction(cv_results, selection),
        adaptive_search_correction=compute_adaptive_search_correction(cv_results, selection, predictions),
    )


def compute_training_variance(cv_results: CVResults, selection: Selection) -> float:
    """Return the variance of the final training loss across folds, or 0 if it is unknown.

    The folds train on nearly the same rows, so it mostly measures the randomness of training.
    """
    experiment = cv_results.experiment
    if experiment.problem.plan.scheme not in ("kfold", "loo"):
        return 0.0
    loss_curves = sorted(cv_results.fit_results.loss_curves.items())
    variance = 0.0
    for candidate_index, ensemble_weight in selection.ensemble_weights.items():
        final_losses = [curve.losses[-1] for (index, _), curve in loss_curves if index == candidate_index]
        reports_loss = experiment.candidates[candidate_index].learner.traits.reports_loss
        if reports_loss and len(final_losses) >= MIN_FOLDS_FOR_TRAINING_VARIANCE:
            variance += ensemble_weight**2 * float(np.var(final_losses, ddof=1, dtype=np.float64))
    return variance


def _estimate_metrics(
    cv_results: CVResults,
    selection: Selection,
    predictions: Predictions,
    targets: HoldoutTargets,
    *,
    bootstrap_correction: BootstrapBiasCorrection | None = None,
    adaptive_search_correction: AdaptiveSearchCorrection | None = None,
) -> dict[str, Estimate]:
    experiment = cv_results.experiment
    return compute_estimates(
        predictions,
        targets,
        experiment.metrics.values(),
        custom_function=experiment.metric.custom_function,
        bootstrap_correction=bootstrap_correction,
        training_variance=compute_training_variance(cv_results, selection),
        temporal_baseline=experiment.problem.compute_temporal_baseline(targets),
        adaptive_search_correction=adaptive_search_correction,
    )


def _predict_on_splits(
    experiment: Experiment, selection: Selection, splits: SplitSequence, executor: Executor
) -> tuple[HoldoutTargets, Predictions]:
    """Fit the selected candidates on `splits`, and return the test targets and the blended predictions."""
    candidates = [experiment.candidates[index] for index in selection.ensemble_weights]
    fit_results = fit_on_splits(replace(experiment, candidates=candidates), splits, executor)
    if fit_results.errors:
        _, status = min(fit_results.errors.values())
        raise InputError(t"The selected model could not be assessed: it {status}.")
    ensemble_weights = dict(enumerate(selection.ensemble_weights.values()))
    return fit_results.targets, average_predictions(fit_results.predictions, ensemble_weights)


def _predict_nested_cv(experiment: Experiment, executor: Executor) -> Predictions:
    """Repeat the search on each outer fold's training rows, and predict its test rows with the model selected there."""
    plan = experiment.problem.plan
    outer_predictions = []
    for outer_index in range(len(plan)):
        inner_splits = InnerSplits(plan, outer_index)
        inner_results = search_candidates(experiment, inner_splits, executor)
        targets, predictions = _predict_on_splits(
            inner_results.experiment, select_candidates(inner_results), SingleSplit(inner_splits.outer_split), executor
        )
        if experiment.has_extended_outputs:  # Outer folds may select different model types.
            predictions = predictions.to_extended(targets.class_count)
        outer_predictions.append(predictions)
    return concatenate_predictions(outer_predictions)
