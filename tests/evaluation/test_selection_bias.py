"""The bias and the coverage of the estimate after a search among 24 candidates on pure noise.

Every model has a true accuracy of 0.5, so the best cross-validated score is optimistic only because it was selected.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest
from classification_data import make_small_network
from interval_coverage import DEFICIENT_COVERAGE, NOMINAL_COVERAGE, has_coverage
from scipy.special import softmax

import foldwise as fw
from foldwise.config import SearchArguments, SearchConfig, SearchSpaceConfig, extract_option_group
from foldwise.estimators.base import BatchResult, Learner
from foldwise.estimators.cost_model import BatchCost, CostModel
from foldwise.estimators.search_space import StaticSearchSpace
from foldwise.evaluation.assessment import assess_selection
from foldwise.evaluation.experiment_builder import build_experiment
from foldwise.execution.thread_pool import ThreadPool
from foldwise.model_selection.executor import Executor
from foldwise.model_selection.search import search_candidates
from foldwise.model_selection.selection import select_candidates

ROW_COUNT = 100
FEATURE_COUNT = 8
PROJECTION_WIDTH = 4
CANDIDATE_COUNT = 24
TRUE_ACCURACY = 0.5
SEARCH_OPTIONS = {"space": {"random_state": range(CANDIDATE_COUNT)}, "metric": "accuracy", "refit": False}
LABELS = np.arange(ROW_COUNT) % 2
PROJECTIONS = np.random.RandomState(0).normal(size=(CANDIDATE_COUNT, FEATURE_COUNT, PROJECTION_WIDTH))
NETWORK = make_small_network(width=4, epoch_count=10)
OPTIONS_BY_CASE = {
    "networks": {"model": NETWORK},
    "default": {},
    "three folds": {"folds": 3},
    "one-se": {"select": "one-se"},
    "blend": {"select": "blend"},
    "pruned": {"prune": True},
    "nested": {"folds": 4, "nested": True},
}
# A blend's estimate is overcorrected on noise, so its interval is below the nominal coverage. Over 1,464 seeds it
# covered 91.9%, and five of six misses were too pessimistic.
BLEND_COVERAGE = 0.92


class SingleBatchCostModel(CostModel):
    batch_key = "all candidates"

    def estimate_batch_cost(self, dataset, row_count, pending_count=1):
        return BatchCost(batch_size=pending_count, cycles=1)


@dataclass(frozen=True)
class ProjectedCentroidLearner(Learner):
    """A nearest-centroid classifier on a random projection. One vectorized call fits all candidates."""

    random_state: int = 0
    search_space = StaticSearchSpace(param_names=["random_state"])
    cost_model = SingleBatchCostModel()

    def compute_fingerprint(self):
        return f"projected centroids {self.random_state}"

    def make_fit_task(self, batch, seeds, split):
        return partial(fit_projected_centroids, PROJECTIONS[[learner.random_state for learner in batch]], split)


def fit_projected_centroids(projections, split, progress_callback):
    projected = split.dataset.features.numeric_values @ projections  # [candidate, row, component]
    y_train = split.dataset.y[split.train_indices]
    centroids = np.stack([projected[:, split.train_indices[y_train == label]].mean(1) for label in (0, 1)], axis=2)
    logits = (projected @ centroids - (centroids**2).sum(1, keepdims=True) / 2) / FEATURE_COUNT
    return BatchResult(
        errors=[None] * len(projections),
        test_outputs=softmax(logits[:, split.test_indices], axis=2),
        train_outputs=softmax(logits[:, split.train_sample_indices], axis=2),
        losses=np.empty((len(projections), 0)),
        elapsed_seconds=0.0,
    )


def make_noise_features(seed):
    return np.random.default_rng(seed).normal(size=(ROW_COUNT, FEATURE_COUNT))


def build_accuracy_experiment(**options):
    """Return a search on `make_noise_features(0)` that estimates only the accuracy."""
    default_options = {"model": ProjectedCentroidLearner(), **SEARCH_OPTIONS}
    arguments = SearchArguments(make_noise_features(0), LABELS, **default_options | options)
    config = extract_option_group(arguments, SearchConfig)
    experiment = build_experiment(arguments, config, extract_option_group(arguments, SearchSpaceConfig))
    return replace(experiment, metrics={"accuracy": experiment.metric})


def simulate_search(experiment, seed):
    """Run `experiment` on new features, and return its best score and its estimate.

    This skips what dominates the cost of a small search: reading the table, planning the folds and building a record.
    """
    problem = experiment.problem
    features = replace(problem.dataset.features, numeric_values=make_noise_features(seed))
    problem = replace(problem, dataset=replace(problem.dataset, features=features))
    executor = Executor(ThreadPool(1))
    cv_results = search_candidates(replace(experiment, problem=problem), problem.plan, executor)
    selection = select_candidates(cv_results)
    best_score = cv_results.compute_scores(experiment.metric)[selection.best_index]
    return best_score, assess_selection(cv_results, selection, executor).estimates["accuracy"]


def test_simulation_gives_same_scores_as_public_search():
    result = fw.search(make_noise_features(0), LABELS, model=NETWORK, **SEARCH_OPTIONS)
    best_score, estimate = simulate_search(build_accuracy_experiment(model=NETWORK), seed=0)
    assert result.best_score == best_score
    assert result.estimate["accuracy"] == estimate


@pytest.mark.parametrize("case_name", OPTIONS_BY_CASE)
def test_estimate_corrects_selection_bias_and_interval_covers_true_score_on_noise(case_name):
    experiment = build_accuracy_experiment(**OPTIONS_BY_CASE[case_name])
    best_scores = []
    estimated_scores = []

    def simulate_coverage(seed):
        best_score, estimate = simulate_search(experiment, seed)
        best_scores.append(best_score)
        estimated_scores.append(estimate.value)
        return estimate.low < TRUE_ACCURACY < estimate.high

    assert has_coverage(simulate_coverage, BLEND_COVERAGE if case_name == "blend" else NOMINAL_COVERAGE)
    assert np.mean(best_scores) > 0.55
    assert np.mean(estimated_scores) < 0.53


@pytest.mark.parametrize(("coverage", "should_pass"), [(NOMINAL_COVERAGE, True), (DEFICIENT_COVERAGE, False)])
def test_coverage_test_separates_nominal_from_deficient_coverage(coverage, should_pass):
    rng = np.random.default_rng(0)
    decisions = [has_coverage(lambda seed: rng.random() < coverage) for _ in range(20)]
    assert decisions.count(should_pass) >= 19
