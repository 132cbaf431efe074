"""Analysis of a search: which candidates match the best, and whether each range contains the optimum.

A range is judged by the trend of the score over its last doubling, with the other hyperparameters held equal. That
distance does not depend on the spacing of the values, so a finer grid does not hide a trend in smaller steps.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from foldwise.diagnostics.param_axis import ParamAxis, get_magnitude
from foldwise.diagnostics.score_profile import ScoreProfile, build_score_profile
from foldwise.estimators.params import TRAINER_PREFIX, to_cli_value
from foldwise.model_selection.cross_validation import CVResults
from foldwise.model_selection.paired_samples import PairedSamples
from foldwise.model_selection.selection import Selection
from foldwise.stats.comparison import compute_corrected_t_test, compute_default_margin
from foldwise.stats.intervals import Z_95
from foldwise.utils.arrays import Array, Float64Array
from foldwise.utils.formatting import format_param_value, format_score, join_with_and

TREND_WINDOW_DOUBLINGS = 0.99  # One doubling, with a tolerance for rounded values such as 0.033 and 0.066.
# A significant gain per doubling below this fraction of the margin is convergence, as when a penalty approaches 0.
NEGLIGIBLE_MARGIN_FRACTION = 0.1

# The values of `SearchRangeDiagnostic.verdict`, which are public and stored in runs.
INTERIOR_VERDICT = "inside"  # The best value is in the interior of the range.
DOMAIN_LIMIT_VERDICT = "limit"  # It is the smallest or the largest valid value.
PLATEAU_VERDICT = "level"  # It is on the boundary, where the score has stopped improving.
TOO_NARROW_VERDICT = "narrow"  # The score is still improving at the boundary.
BOUNDARY_VERDICTS = (PLATEAU_VERDICT, TOO_NARROW_VERDICT)


@dataclass(frozen=True)
class SearchRangeDiagnostic:
    """Whether the range that was searched for the hyperparameter `setting` was wide enough."""

    setting: str
    verdict: str
    message: str
    remedy: str = ""


class _Tolerance(NamedTuple):
    """What decides whether a difference in score matters."""

    margin: float
    test_train_ratio: float

    def is_significant(self, gains: Float64Array) -> bool:
        """Return whether the mean of the paired `gains` is significantly above 0."""
        t_test = compute_corrected_t_test(gains, self.test_train_ratio, 1, self.margin)
        return t_test is not None and t_test.low > 0


def rank_candidates(cv_results: CVResults, selection: Selection) -> pl.DataFrame:
    """Return one row per completed candidate, best first. The frame is empty for a blend, which has no single best.

    The columns are the one-based `candidate`, its score's distance `behind` the best and standard `error`, whether it
    is `as_good` as the best, and its number of `parameters` if known.
    """
    experiment = cv_results.experiment
    metric = experiment.metric
    statistics = cv_results.statistics
    signed_scores = metric.sign * cv_results.compute_scores(metric)
    ranked_indices = np.flatnonzero(selection.eligible_mask & np.isfinite(signed_scores)).tolist()
    if experiment.config.select == "blend" or len(ranked_indices) < 2:
        return pl.DataFrame()
    ranked_indices.sort(key=lambda index: (-signed_scores[index], index != selection.best_index))
    best_index = ranked_indices[0]
    paired_samples = PairedSamples(statistics, experiment.problem.plan)
    paired_scores = metric(paired_samples.sample_statistics, statistics.targets)
    block_scores = metric(statistics.by_block, statistics.targets)
    margin = _resolve_margin(cv_results, best_index)
    # One outlying fold can widen a candidate's interval until it covers any score, so the gap must also be small.
    max_tied_gap = Z_95 * _compute_standard_error(block_scores[best_index])

    table_rows = []
    for index in ranked_indices:
        score_gap = float(signed_scores[best_index] - signed_scores[index])
        differences = paired_scores[best_index] - paired_scores[index]
        t_test = compute_corrected_t_test(differences, paired_samples.test_train_ratio, metric.sign, margin)
        is_tied = t_test is not None and t_test.low <= 0 <= t_test.high and score_gap <= max_tied_gap
        resources = experiment.candidates[index].learner.cost_model.estimate_resources(experiment.problem.dataset)
        table_rows.append(
            {
                "candidate": index + 1,
                "behind": score_gap,
                "error": _compute_standard_error(block_scores[index]),
                "as_good": score_gap <= margin or is_tied,
                "parameters": resources.parameter_count,
            }
        )
    return pl.DataFrame(table_rows, schema_overrides={"parameters": pl.Int64})


def iter_range_diagnostics(cv_results: CVResults, ranking: pl.DataFrame) -> Iterator[SearchRangeDiagnostic]:
    """Diagnose each ordered hyperparameter that the user varied, given the `ranking` from `rank_candidates`.

    Only candidates with the same model and training algorithm as the best are compared.
    """
    experiment = cv_results.experiment
    if ranking.is_empty() or not experiment.has_user_space:
        return
    completed_indices = (ranking["candidate"] - 1).to_list()
    best_index = completed_indices[0]
    best = experiment.candidates[best_index]
    params_by_index = {
        index: candidate.params
        for index, candidate in enumerate(experiment.candidates)
        if candidate.model_name == best.model_name
        and candidate.learner.traits.algorithm == best.learner.traits.algorithm
    }
    metric = experiment.metric
    paired_samples = PairedSamples(cv_results.statistics, experiment.problem.plan)
    sample_scores = metric(paired_samples.sample_statistics, cv_results.statistics.targets)
    all_scores = metric.sign * np.column_stack([cv_results.compute_scores(metric), sample_scores])
    scores_by_index = {index: all_scores[index] for index in completed_indices if index in params_by_index}
    tolerance = _Tolerance(_resolve_margin(cv_results, best_index), paired_samples.test_train_ratio)
    for name, best_value in best.params.items():
        if get_magnitude(name, best_value) is None:
            continue
        profile = build_score_profile(name, params_by_index, scores_by_index, best_index)
        if profile is not None:
            yield _diagnose_range(profile, tolerance)


def _diagnose_range(profile: ScoreProfile, tolerance: _Tolerance) -> SearchRangeDiagnostic:
    """Return the verdict on the range of one hyperparameter."""
    axis = profile.axis
    label = axis.name.removeprefix(TRAINER_PREFIX)
    last_index = len(axis.values) - 1
    best_index = profile.best_index
    for edge_index in sorted((0, last_index), key=lambda index: abs(index - best_index)):
        if not axis.is_domain_limit(edge_index) and _is_improving_at_edge(profile, edge_index, tolerance):
            message = f"The range of {label} may be too narrow: {_describe_trend(profile, edge_index)}."
            return SearchRangeDiagnostic(label, TOO_NARROW_VERDICT, message, _suggest_values(axis, edge_index, "Try"))

    best_value = _format_value(axis, axis.values[best_index])
    wide_enough = f"The range of {label} was wide enough: the best, {best_value},"
    if 0 < best_index < last_index:
        bounds = f"{_format_value(axis, axis.values[0])} and {_format_value(axis, axis.values[-1])}"
        return SearchRangeDiagnostic(label, INTERIOR_VERDICT, f"{wide_enough} lies between {bounds}.")
    extreme = "largest" if best_index else "smallest"
    if axis.is_domain_limit(best_index):
        return SearchRangeDiagnostic(label, DOMAIN_LIMIT_VERDICT, f"{wide_enough} is the {extreme} valid value.")
    conclusion = f"The range of {label} was probably wide enough"
    if last_index == 1:
        conclusion = "Two values cannot show whether the range was wide enough"
    reference_value = _format_value(axis, axis.values[_find_reference_index(axis, best_index)])
    message = (
        f"{conclusion}: the best has the {extreme} {label} that was tried, {best_value}, "
        f"but with the other hyperparameters held equal the score is level from {reference_value}."
    )
    return SearchRangeDiagnostic(label, PLATEAU_VERDICT, message, _suggest_values(axis, best_index, "To confirm, try"))


def _find_reference_index(axis: ParamAxis, edge_index: int) -> int:
    """Return the nearest value that is a doubling away from an edge, or the opposite edge if there is none."""
    distances = np.abs(axis.coordinates - axis.coordinates[edge_index])
    min_distance = min(TREND_WINDOW_DOUBLINGS, distances.max())
    return int(np.where(distances >= min_distance, distances, np.inf).argmin())


def _is_improving_at_edge(profile: ScoreProfile, edge_index: int, tolerance: _Tolerance) -> bool:
    """Return whether the score improves over the last doubling before an edge, and has no clear peak within it."""
    scores = profile.scores
    distances = np.abs(profile.axis.coordinates - profile.axis.coordinates[edge_index])
    reference_index = _find_reference_index(profile.axis, edge_index)
    if np.isnan(scores[edge_index, 0]) or distances[profile.best_index] >= distances[reference_index]:
        return False
    peak_gains = scores[profile.best_index] - scores[edge_index]
    if peak_gains[0] > tolerance.margin and tolerance.is_significant(peak_gains[1:]):
        return False
    if np.isnan(scores[reference_index, 0]):  # It was pruned or it failed, so it is clearly worse.
        return True
    gains = scores[edge_index] - scores[reference_index]
    gain_per_doubling = gains[0] / distances[reference_index]
    if gain_per_doubling > tolerance.margin:
        return True
    if gain_per_doubling <= NEGLIGIBLE_MARGIN_FRACTION * tolerance.margin:
        return False
    mean_gains = profile.compute_mean_gains(edge_index, reference_index)
    return tolerance.is_significant(gains[1:]) or tolerance.is_significant(mean_gains[1:])


def _describe_trend(profile: ScoreProfile, edge_index: int) -> str:
    axis = profile.axis
    reference_index = _find_reference_index(axis, edge_index)
    gain = profile.scores[edge_index, 0] - profile.scores[reference_index, 0]
    amount = "" if np.isnan(gain) else f" by {format_score(gain)}"
    return (
        f"with the other hyperparameters held equal, the score still improves{amount} "
        f"from {_format_value(axis, axis.values[reference_index])} to {_format_value(axis, axis.values[edge_index])}, "
        f"the {'largest' if edge_index else 'smallest'} {axis.name.removeprefix(TRAINER_PREFIX)} that was tried"
    )


def _suggest_values(axis: ParamAxis, edge_index: int, verb: str) -> str:
    next_values = [_format_value(axis, value) for value in axis.extrapolate_values(edge_index)]
    return f"{verb} {join_with_and(next_values)}." if next_values else ""


def _format_value(axis: ParamAxis, param_value: Any) -> str:
    return format_param_value(to_cli_value(param_value, axis.name))


def _resolve_margin(cv_results: CVResults, best_index: int) -> float:
    experiment = cv_results.experiment
    if experiment.config.margin is not None:
        return experiment.config.margin
    return compute_default_margin(experiment.metric, cv_results.compute_scores(experiment.metric)[[best_index]])


def _compute_standard_error(scores: Array) -> float:
    finite_scores = scores[np.isfinite(scores)]
    if len(finite_scores) < 2:
        return 0.0
    return float(finite_scores.std(ddof=1)) / math.sqrt(len(finite_scores))
