"""The candidates of a search, from the user's `space`, from the shorthand options, or from the built-in grids."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from typing import Any

from foldwise.config import SearchSpaceConfig, to_tuple
from foldwise.config.run_config import FixedModelConfig
from foldwise.dataset.problem import Problem
from foldwise.estimators.base import Learner, Params
from foldwise.estimators.neural_network.distillation import build_distilled_candidates
from foldwise.model_selection.experiment import Candidate, ModelSearchSpace
from foldwise.model_selection.search_space import expand_search_space, is_distribution, normalize_search_space
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param

INITIAL_SAMPLE_COUNT = 3  # The random points of the user's space with which a sequential search starts.
DEFAULT_EFFORT = "normal"


def apply_common_params(
    learners: dict[str, Learner], spec: SearchSpaceConfig, problem: Problem
) -> tuple[dict[str, Learner], SearchSpaceConfig]:
    """Move `param` into the learners if it only sets what their built-in candidates do not search.

    A single value of `class_weight`, for instance, then applies to each built-in candidate. Any other `param` is a
    search space that replaces them, and is returned unchanged.
    """
    if not spec.param or spec.hidden is not None or spec.trainer is not None:
        return learners, spec
    updated_learners = dict(learners)
    for model_name, grid in _assign_shorthand_params(learners, spec).items():
        if not grid:
            continue
        learner = learners[model_name]
        are_common = all(learner.search_space.is_common_param(name) for name in grid)
        if not are_common or any(hasattr(choices, "rvs") for choices in grid.values()):
            return learners, spec
        points = expand_search_space(grid, None, seed=0)
        if len(points) > 1:
            return learners, spec
        [(_, updated_learners[model_name])] = learner.build_candidates(model_name, points, problem.dataset)
    return updated_learners, replace(spec, param=None)


def build_candidates(
    learners: Mapping[str, Learner], spec: SearchSpaceConfig, problem: Problem, seed: int, metric: str
) -> list[Candidate]:
    """Return a candidate for each learner at each point of its space."""
    if spec.compact:
        return _build_compact_candidates(learners, spec, problem, metric)
    candidates: list[Candidate] = []
    for model_name, base_learner in learners.items():
        limit = spec.candidates
        if limit is None and spec.is_adaptive and spec.is_user_defined:
            limit = INITIAL_SAMPLE_COUNT
        points = expand_search_space(_get_model_space(model_name, learners, spec, problem, metric), limit, seed)
        for params, learner in base_learner.build_candidates(model_name, points, problem.dataset):
            candidates.append(Candidate(model_name, params, learner, index=len(candidates)))
    return candidates


def build_fixed_candidates(
    learners: Mapping[str, Learner], config: FixedModelConfig, problem: Problem, metric: str
) -> list[Candidate]:
    """Return one candidate for each learner, with the values of `config` and its own for everything else."""
    if not isinstance(config.param, Mapping | None):
        raise InputError(t"{Param('param')} must be a dict of values by name, got {config.param!r}.")
    param_grid = {
        name: value if isinstance(value, list | tuple) else [value] for name, value in (config.param or {}).items()
    }
    spec = SearchSpaceConfig(hidden=config.hidden, trainer=config.trainer, param=param_grid)
    candidates: list[Candidate] = []
    for model_name, grid in _assign_shorthand_params(learners, spec).items():
        for name, choices in grid.items():
            if len(choices) != 1 or is_distribution(choices[0]):
                raise InputError(
                    f"An evaluation takes one value of {name}, got {choices!r}. To compare several, use search."
                )
        params, learner = _apply_single_values(model_name, learners[model_name], grid, problem, metric)
        candidates.append(Candidate(model_name, params, learner, index=len(candidates)))
    return candidates


def _apply_single_values(
    model_name: str, learner: Learner, grid: Params, problem: Problem, metric: str
) -> tuple[Params, Learner]:
    """Return the displayed hyperparameters and the learner for a `grid` of one point."""
    point: Params = {}
    if "trainer" in grid:  # It is set first, because a grid that names a trainer is completed with built-in ranges.
        point = {"trainer": grid["trainer"][0]}
        [(_, learner)] = learner.build_candidates(model_name, [point], problem.dataset)
    if other_grid := {name: choices for name, choices in grid.items() if name != "trainer"}:
        grids = learner.search_space.build_grids(other_grid, DEFAULT_EFFORT, problem.dataset, metric)
        point |= expand_search_space(grids, None, seed=0)[0]
    [(params, learner)] = learner.build_candidates(model_name, [point], problem.dataset)
    return params, learner


def build_model_search_spaces(
    learners: Mapping[str, Learner], spec: SearchSpaceConfig, problem: Problem, metric: str
) -> list[ModelSearchSpace]:
    """Return the spaces for a sequential search's proposals: the user's, or else each learner's extended space."""
    search_spaces = []
    for model_name, learner in learners.items():
        if spec.is_user_defined:
            space = _get_model_space(model_name, learners, spec, problem, metric)
        else:
            space = learner.search_space.build_proposal_grids(problem.dataset, metric)
        search_spaces += [ModelSearchSpace(model_name, learner, subspace) for subspace in normalize_search_space(space)]
    return search_spaces


def interleave_candidates(candidates: Sequence[Candidate], problem: Problem) -> list[Candidate]:
    """Order candidates round-robin by model, each model's cheapest first, so that a small budget covers every model."""
    by_model: dict[str, list[Candidate]] = {candidate.model_name: [] for candidate in candidates}
    for candidate in sorted(candidates, key=lambda candidate: candidate.estimate_cycles(problem)):
        by_model[candidate.model_name].append(candidate)
    interleaved = filter(None, chain.from_iterable(zip_longest(*by_model.values())))
    return [replace(candidate, index=index) for index, candidate in enumerate(interleaved)]


def _build_compact_candidates(
    learners: Mapping[str, Learner], spec: SearchSpaceConfig, problem: Problem, metric: str
) -> list[Candidate]:
    model_name = next(iter(learners))
    hidden_sizes = _assign_shorthand_params(learners, spec)[model_name].get("hidden", ())
    effort = spec.effort or DEFAULT_EFFORT
    students = build_distilled_candidates(learners, hidden_sizes, effort, problem.dataset, metric)
    return [Candidate(model_name, params, learner, index) for index, (params, learner) in enumerate(students)]


def _get_model_space(
    model_name: str, learners: Mapping[str, Learner], spec: SearchSpaceConfig, problem: Problem, metric: str
) -> Any:
    """Return one model's search space. The user's `space` is either shared by all models or keyed by model name."""
    if spec.space is None:
        params = _assign_shorthand_params(learners, spec)[model_name]
        return learners[model_name].search_space.build_grids(
            params, spec.effort or DEFAULT_EFFORT, problem.dataset, metric
        )
    if isinstance(spec.space, dict) and spec.space and spec.space.keys() <= learners.keys():
        return spec.space.get(model_name, {})
    return spec.space


def _assign_shorthand_params(learners: Mapping[str, Learner], spec: SearchSpaceConfig) -> dict[str, Params]:
    """Assign `param`, `hidden` and `trainer` to the models that accept them.

    A parameter that no model accepts goes to the first model, which then raises the error.
    """
    params = dict(spec.param or {})
    if spec.hidden is not None:
        # A tuple of integers is the layers of one network, as it is for the estimators.
        is_single_network = isinstance(spec.hidden, tuple) and all(isinstance(units, int) for units in spec.hidden)
        params["hidden"] = [spec.hidden] if is_single_network else to_tuple(spec.hidden)
    if spec.trainer is not None:
        if not any(learner.search_space.accepts_param("trainer") for learner in learners.values()):
            raise InputError(t"{Param('trainer')} applies only to networks. Add {Param('model', 'net')}, or omit it.")
        params["trainer"] = to_tuple(spec.trainer)

    params_by_model: dict[str, Params] = {model_name: {} for model_name in learners}
    for param_name, choices in params.items():
        model_names = [
            model_name for model_name, learner in learners.items() if learner.search_space.accepts_param(param_name)
        ]
        for model_name in model_names or [next(iter(learners))]:
            params_by_model[model_name][param_name] = choices
    return params_by_model
