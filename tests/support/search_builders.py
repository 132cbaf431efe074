"""Fast experiments with known scores, for the tests of `model_selection`.

Each candidate predicts a constant for a standard normal target, so the constant nearest to 0 is best. The constant
None fails to fit.
"""

from dataclasses import dataclass, field

import numpy as np
from sklearn.dummy import DummyRegressor

from foldwise.config import SearchArguments, SearchConfig, SearchSpaceConfig, extract_option_group
from foldwise.evaluation.experiment_builder import build_experiment
from foldwise.execution.thread_pool import ThreadPool
from foldwise.model_selection.executor import Executor
from foldwise.model_selection.search import search_candidates
from foldwise.model_selection.search_state import SearchState


@dataclass(frozen=True)
class RecordingExecutor(Executor):
    """A single-threaded executor that records the candidate indices and split indices of each call."""

    thread_pool: ThreadPool = field(default_factory=lambda: ThreadPool(1))
    calls: list = field(default_factory=list)

    def run_jobs(self, experiment, candidate_indices, splits, split_indices, result_callback, keep_models=False):
        self.calls.append((list(candidate_indices), list(split_indices)))
        super().run_jobs(experiment, candidate_indices, splits, split_indices, result_callback, keep_models)


def build_problem(X, y, **options):
    """Return the `Problem` that an evaluation with these options would get."""
    return build_experiment(SearchArguments(X, y, **options), SearchConfig(), space_config=None).problem


def make_constant_experiment(constants, row_count=400, **options):
    """Return a search over `constants`, which is a list or a distribution."""
    rng = np.random.default_rng(0)
    arguments = SearchArguments(
        rng.normal(size=(row_count, 2)),
        rng.normal(size=row_count),
        model=DummyRegressor(strategy="constant"),
        space={"constant": constants},
        **options,
    )
    config = extract_option_group(arguments, SearchConfig)
    return build_experiment(arguments, config, extract_option_group(arguments, SearchSpaceConfig))


def search_constants(constants, executor=None, **options):
    """Run the search of `make_constant_experiment`, and return its `CVResults`."""
    experiment = make_constant_experiment(constants, **options)
    return search_candidates(experiment, experiment.problem.plan, executor or RecordingExecutor())


def make_empty_state(experiment):
    """Return the state of a search on the experiment's fold plan, before its first round."""
    return SearchState.create_empty(experiment, experiment.problem.plan, RecordingExecutor())


def fit_next_candidates(state, candidates, split_count):
    """Add `candidates` to `state`, fit them on the first `split_count` splits, and return their indices."""
    indices = state.add_candidates(candidates)
    executor = RecordingExecutor()
    executor.run_jobs(state.experiment, indices, state.splits, range(split_count), state.fit_results.add_result)
    return indices
