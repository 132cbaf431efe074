"""Candidate proposals from Optuna's tree-structured Parzen estimator (TPE)."""

import math
from collections.abc import Callable, Iterator, Sequence
from numbers import Real
from typing import Any

from foldwise.estimators.base import Params
from foldwise.estimators.dataset import Dataset
from foldwise.estimators.params import derive_seed
from foldwise.model_selection.experiment import Candidate, ModelSearchSpace
from foldwise.model_selection.search_space import expand_search_space, is_distribution

STARTUP_TRIAL_COUNT = 6
MAX_TPE_ATTEMPTS = 4  # After this many duplicate or unaffordable proposals, points are drawn at random.
MAX_RANDOM_ATTEMPTS = 200  # After this many more, a search space counts as exhausted.
EXCLUDED_TAIL_PROBABILITY = 1e-4  # The mass at each end of a distribution that is never proposed.


class TpeOptimizer:
    """Propose candidates from reported scores. The same seed and scores give the same proposals."""

    def __init__(self, search_spaces: Sequence[ModelSearchSpace], dataset: Dataset, seed: int) -> None:
        import optuna

        self.search_spaces = search_spaces
        self.dataset = dataset
        self.seed = seed
        self._failed_state = optuna.trial.TrialState.FAIL
        self._pending_trial: Any = None
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=STARTUP_TRIAL_COUNT)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        optuna.logging.set_verbosity(verbosity)

    def suggest_candidate(
        self, evaluated_candidates: Sequence[Candidate], is_affordable: Callable[[Candidate], bool]
    ) -> Candidate | None:
        """Return a new candidate, an affordable one if possible, or None if every one has been evaluated."""
        evaluated_keys = {(candidate.model_name, candidate.seed_key) for candidate in evaluated_candidates}
        index = len(evaluated_candidates)
        fallback_candidate = None
        for search_space, point in self._iter_points(index):
            model_name = search_space.model_name
            ((params, learner),) = search_space.learner.build_candidates(model_name, [point], self.dataset)
            candidate = Candidate(model_name, params, learner, index)
            if (model_name, candidate.seed_key) not in evaluated_keys:
                if is_affordable(candidate):
                    return candidate
                fallback_candidate = fallback_candidate or candidate
            self.report_score(math.nan)
        return fallback_candidate

    def report_score(self, signed_score: float) -> None:
        """Report the score of the last proposal: higher is better, and NaN marks a failure."""
        if self._pending_trial is None:  # The proposal was drawn at random.
            return
        if math.isfinite(signed_score):
            self._study.tell(self._pending_trial, signed_score)
        else:
            self._study.tell(self._pending_trial, state=self._failed_state)
        self._pending_trial = None

    def _iter_points(self, candidate_index: int) -> Iterator[tuple[ModelSearchSpace, Params]]:
        """Yield TPE's proposals, and then random points of each search space."""
        space_count = len(self.search_spaces)
        for _ in range(MAX_TPE_ATTEMPTS):
            trial = self._pending_trial = self._study.ask()
            space_index = trial.suggest_categorical("region", range(space_count))
            search_space = self.search_spaces[space_index]
            point = {
                name: _suggest_value(trial, f"{space_index} {name}", domain)
                for name, domain in search_space.space.items()
            }
            yield search_space, point

        seed = derive_seed(self.seed, candidate_index)
        for offset in range(space_count):
            search_space = self.search_spaces[(candidate_index + offset) % space_count]
            points = expand_search_space(search_space.space, MAX_RANDOM_ATTEMPTS, seed)
            start = seed % len(points)  # The points of a grid are sorted, so start at a random one.
            for point in points[start:] + points[:start]:
                yield search_space, point


def _suggest_value(trial: Any, name: str, domain: Any) -> Any:
    """Suggest a value from `domain`. A distribution is searched by quantile, and a list of numbers by rank."""
    if hasattr(domain, "ppf"):
        quantile = trial.suggest_float(name, EXCLUDED_TAIL_PROBABILITY, 1 - EXCLUDED_TAIL_PROBABILITY)
        value_type = type(domain.rvs(random_state=0))  # `ppf` returns a float even for a discrete distribution.
        return value_type(domain.ppf(quantile))
    if is_distribution(domain):
        return domain.rvs(random_state=trial.suggest_int(name, 0, 2**31))
    if all(isinstance(value, Real) for value in domain):
        return sorted(domain)[trial.suggest_int(name, 0, len(domain) - 1)]
    return domain[trial.suggest_categorical(name, range(len(domain)))]
