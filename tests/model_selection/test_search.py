"""The search loop: the order of its fits, and its use of the sampler, the pruner and the stop condition."""

import pytest
from scipy import stats
from search_builders import RecordingExecutor, make_constant_experiment, make_empty_state, search_constants

from foldwise.execution.progress import ProgressReporter
from foldwise.model_selection.jobs import estimate_cycles_per_split
from foldwise.model_selection.pruning import TuningFoldPruner
from foldwise.model_selection.sampler import SequentialSampler
from foldwise.model_selection.search import SearchLoop
from foldwise.model_selection.search_state import TuningFolds
from foldwise.model_selection.stop_conditions import StopCondition


class RecordingReporter(ProgressReporter):
    def __init__(self):
        self.completed = 0
        self.skipped = 0

    def advance_progress(self, amount):
        self.completed += amount

    def skip_work(self, amount):
        self.skipped += amount


class StopDuringSecondRound(StopCondition):
    def can_finish_round(self, active_indices, completed_fraction):
        return active_indices == [0]


def test_grid_search_fits_all_candidates_in_one_batch():
    executor = RecordingExecutor()
    cv = search_constants([0.0, 1.0, 9.0], executor, k=5)
    assert executor.calls == [([0, 1, 2], [0, 1, 2, 3, 4])]
    assert cv.statuses == ["ok"] * 3
    assert cv.tuning_mask is None


def test_pruned_and_failed_candidates_are_not_fitted_on_later_splits():
    executor = RecordingExecutor()
    cv = search_constants([0.0, 0.01, 9.0, None], executor, k=10, prune=True)
    assert executor.calls == [([0, 1, 2, 3], [0, 1, 2]), ([0, 1], [3, 4]), ([0, 1], [5, 6, 7, 8, 9])]
    assert cv.fit_results.errors[2] == (3, "dropped")
    assert cv.statuses[3].startswith("failed")


@pytest.mark.parametrize("options", [{"k": 4}, {"k": 6, "time": range(400)}], ids=["few folds", "time-ordered"])
def test_pruning_is_disabled_for_unsuitable_splits(options):
    assert search_constants([0.0, 9.0], prune=True, **options).statuses == ["ok", "ok"]


def test_grid_progress_skips_the_remaining_splits_of_pruned_candidates():
    reporter = RecordingReporter()
    cv = search_constants([0.0, 9.0], RecordingExecutor(progress_reporter=reporter), k=10, prune=True)
    cycles_per_fit = estimate_cycles_per_split(cv.experiment, [0])
    assert reporter.completed == pytest.approx(13 * cycles_per_fit)
    assert reporter.skipped == pytest.approx(7 * cycles_per_fit)


def test_sequential_search_fits_one_candidate_at_a_time_with_tuning_folds_first():
    executor = RecordingExecutor()
    search_constants(stats.uniform(-5, 10), executor, k=5, rounds=2)
    assert executor.calls == [([0], [0, 1]), ([0], [2, 3, 4]), ([1], [0, 1]), ([1], [2, 3, 4])]


def test_sequential_search_records_history_and_progress_for_each_round():
    reporter = RecordingReporter()
    cv = search_constants(stats.uniform(-5, 10), RecordingExecutor(progress_reporter=reporter), k=5, rounds=8)
    best_losses = [score for _, score in cv.history]
    assert len(best_losses) == len(cv.experiment.candidates) == 8
    assert best_losses == sorted(best_losses, reverse=True)
    assert cv.tuning_mask.mean() == 0.4
    assert (reporter.completed, reporter.skipped) == pytest.approx((1, 0))


def test_abandoned_round_is_removed_from_the_results():
    experiment = make_constant_experiment(stats.uniform(), k=5, rounds=9)
    state = make_empty_state(experiment)
    tuning_folds = TuningFolds(state)
    sampler = SequentialSampler(state, experiment.sequential_search, tuning_folds)
    pruner = TuningFoldPruner(state, tuning_folds, len(experiment.candidates))
    executor = RecordingExecutor()
    SearchLoop(state, executor, sampler, pruner, StopDuringSecondRound()).run()
    assert executor.calls[-1] == ([1], [0, 1])
    assert state.experiment.candidates == experiment.candidates[:1]
    assert state.fit_results.scored_mask.tolist() == [[True] * 5]
    assert state.experiment.run_id == experiment.run_id
