"""Sequential searches, through the public API."""

import itertools

import numpy as np
import pytest
from scipy import stats
from sklearn.svm import SVC

import foldwise as fw
from foldwise.model_selection import time_budget
from foldwise.model_selection.jobs import JobRunner
from foldwise.stats.selection_bias import AdaptiveSearchCorrection

QUICK_OPTIONS = {"k": 5, "effort": "quick", "importance": False}
ROW_COUNT = 160
RNG = np.random.default_rng(0)
X = RNG.normal(size=(ROW_COUNT, 2))
Y = ((X * X).sum(1) + RNG.normal(0, 0.4, ROW_COUNT) > 1.4).astype(int)  # a noisy circular boundary


@pytest.fixture
def job_log(monkeypatch):
    """Record each job and whether it is a refit, and advance the clock by one second for each."""
    log = []
    make_task = JobRunner.make_task

    def make_logged_task(runner, job):
        log.append((job, runner.keep_models))
        return make_task(runner, job)

    monkeypatch.setattr(JobRunner, "make_task", make_logged_task)
    monkeypatch.setattr(time_budget.time, "perf_counter", lambda: float(len(log)))
    return log


def get_fold_jobs(job_log):
    return {job for job, is_refit in job_log if not is_refit}


def test_budgeted_search_meets_its_budget_resumes_and_is_reproduced_by_rounds(job_log, tmp_path):
    run_directory = tmp_path / "run"
    short_run = fw.search(X, Y, budget=60, jobs=1, out=run_directory, **QUICK_OPTIONS)
    assert 45 <= len(job_log) <= 75
    assert f"rounds={len(short_run.rounds)}" in short_run.command
    assert short_run.rounds["proposed"].sum() == len(short_run.candidates) - 5 > 0
    short_run_jobs = get_fold_jobs(job_log)

    job_log.clear()
    long_run = fw.search(X, Y, budget=100, jobs=1, out=run_directory, **QUICK_OPTIONS)
    assert 20 <= len(job_log) <= 60
    assert not short_run_jobs & get_fold_jobs(job_log)

    reproduced = fw.search(X, Y, rounds=len(long_run.rounds), jobs=2, **QUICK_OPTIONS)
    assert reproduced.candidates.equals(long_run.candidates)
    assert reproduced.estimate == long_run.estimate
    assert reproduced.run_id == long_run.run_id
    assert fw.load(run_directory).rounds.equals(long_run.rounds)
    assert "Best score against time" in (run_directory / "report.html").read_text(encoding="utf-8")


def test_search_rejects_insufficient_budget_after_tuning_folds(job_log):
    with pytest.raises(fw.InputError, match=r"budget 2 is too small.*needs about [56] seconds"):
        fw.search(X, Y, budget=2, jobs=1, **QUICK_OPTIONS)
    assert len(job_log) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 0}, "budget"),
        ({"budget": float("inf")}, "budget"),
        ({"rounds": 0}, "rounds"),
        ({"budget": 5, "rounds": 5}, "not both"),
        ({"budget": 5, "nested": True}, "`rounds` in place"),
        ({"budget": 5, "compact": True}, "fixed candidates"),
    ],
)
def test_search_rejects_invalid_limits(options, message):
    with pytest.raises(fw.InputError, match=message):
        fw.search(X, Y, **options)


def test_proposals_concentrate_on_narrow_optimum_of_user_space():
    space = {"gamma": stats.loguniform(1e-9, 1e6), "degree": stats.randint(1, 4), "shrinking": [True, False]}
    result = fw.search(X, Y, model=SVC(), space=space, rounds=25, k=5, metric="accuracy", jobs=1)
    assert 1e-2 < result.best_params["gamma"] < 30
    assert result.candidates["gamma"].is_between(1e-3, 1e2).mean() > 0.45  # Random sampling would give 1/3.
    assert "dropped" in result.candidates["status"]


def test_search_ends_when_small_grid_is_exhausted():
    result = fw.search(X, Y, hidden=[1, 2, 4], param={"epochs": [4, 8]}, budget=1000, k=3)
    evaluated_points = result.candidates.select("hidden", "trainer__epochs").rows()
    assert sorted(evaluated_points) == list(itertools.product("124", [4, 8]))


@pytest.mark.parametrize(
    "options",
    [
        {"sizes": (70, 30)},
        {"sizes": (60, 20, 20)},
        {"k": 3, "repeats": 2},
        {"k": 3, "nested": True},
        {"bagging": True, "repeats": 4},
        {"k": 3, "time": np.arange(ROW_COUNT)},
        {"k": 3, "model": ["net", "tree"]},
        {"k": 3, "model": fw.NetClassifier(trainer=fw.Swarm(iterations=80)), "candidates": 3},
    ],
    ids=lambda options: list(options)[-1],
)
def test_search_completes_its_rounds_with_every_resampling_design(options):
    result = fw.search(X, Y, rounds=14, effort="quick", importance=False, jobs=1, **options)
    assert len(result.rounds) == 14
    assert result.estimate["auc"].value > 0.8


def test_estimate_subtracts_adaptive_search_optimism(monkeypatch):
    def estimate_accuracy(optimism):
        monkeypatch.setattr(AdaptiveSearchCorrection, "compute_optimism", lambda *_: optimism)
        space = {"gamma": stats.loguniform(1e-9, 1e2)}
        result = fw.search(X, Y, model=SVC(), space=space, rounds=12, k=5, metric="accuracy", jobs=1, candidates=1)
        assert result.chosen > 1
        return result.estimate["accuracy"].value

    assert estimate_accuracy(0.2) == pytest.approx(estimate_accuracy(0.1) - 0.1)
