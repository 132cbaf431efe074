"""A permutation test of the whole search: does the selected model score better than it would on unrelated targets?"""

import math
from dataclasses import replace

import numpy as np

from foldwise.evaluation.refit_results import PermutationTest
from foldwise.execution.progress import ProgressReporter, open_progress_bar
from foldwise.model_selection.cross_validation import CVResults
from foldwise.model_selection.executor import Executor, load_number, save_number
from foldwise.model_selection.experiment import Experiment
from foldwise.model_selection.label_permutation import LabelPermuter
from foldwise.model_selection.search import search_candidates
from foldwise.model_selection.selection import Selection, select_candidates

TIE_TOLERANCE = 1e-9  # Relative. Equal scores can differ by rounding, because their terms are summed in another order.


def run_permutation_test(
    experiment: Experiment,
    cv_results: CVResults,
    selection: Selection,
    permutation_count: int,
    executor: Executor,
    progress: bool | None,
) -> PermutationTest:
    """Repeat the search of `experiment`, which gave `cv_results`. A checkpoint holds only each permutation's score."""
    if (
        experiment.sequential_search
    ):  # Each permutation gets as many rounds as the true targets, however long they take.
        limits = replace(experiment.sequential_search, max_rounds=len(cv_results.history), budget_seconds=None)
        experiment = replace(experiment, sequential_search=limits)
    permuter = LabelPermuter(experiment.problem, experiment.config.seed)
    search_executor = replace(executor, checkpoint=None, progress_reporter=ProgressReporter())
    scores = []
    with open_progress_bar(progress, "Permutation test", permutation_count) as progress_reporter:
        for index in range(permutation_count):
            key = f"permutation {index} after {len(cv_results.history)} rounds"
            score = load_number(executor.checkpoint, key)
            if score is None:
                problem = permuter.permute_problem(index)
                score = _compute_search_score(replace(experiment, problem=problem), search_executor)
                if math.isfinite(score):  # A failure may be transient.
                    save_number(executor.checkpoint, key, score)
                progress_reporter.advance_progress(1)
            else:
                progress_reporter.skip_work(1)
            scores.append(score)

    true_score = selection.compute_score(cv_results)
    is_worse = experiment.metric.sign * (true_score - np.array(scores)) > TIE_TOLERANCE * abs(true_score)
    p_value = (1 + int(np.count_nonzero(~is_worse))) / (1 + permutation_count)
    return PermutationTest(p_value, true_score, tuple(scores), permuter.scheme)


def _compute_search_score(experiment: Experiment, executor: Executor) -> float:
    cv_results = search_candidates(experiment, experiment.problem.plan, executor)
    if not cv_results.fit_results.active_mask.any():
        return math.nan
    return select_candidates(cv_results).compute_score(cv_results)
