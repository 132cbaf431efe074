"""The `monotonic` option of a run: its validation against the problem, and its application to the learners."""

from collections.abc import Iterable, Mapping
from typing import Any

from foldwise.dataset.exclusions import TARGET
from foldwise.dataset.problem import Problem
from foldwise.estimators.base import Learner, Params
from foldwise.estimators.monotonic import (
    MonotonicConstraints,
    normalize_constraints,
    orient_constraints,
    resolve_constraint_names,
)
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param


def resolve_constraints(monotonic: Any, problem: Problem) -> MonotonicConstraints | None:
    """Validate the user's constraints, and return them under the exact names of their features."""
    constraints = normalize_constraints(monotonic)
    if constraints is None:
        return None
    constraints = resolve_constraint_names(constraints, problem.table.columns)
    for name in constraints:
        if name not in problem.schema.feature_names:
            reason = problem.exclusions.get(name, TARGET).reason
            raise InputError(t'{Param("monotonic")} must name features, got "{name}", which is not one: {reason}.')
    return constraints


def constrain_learners(
    learners: Mapping[str, Learner], monotonic: MonotonicConstraints, problem: Problem
) -> dict[str, Learner]:
    """Apply constraints on the predicted value, or on the positive class's probability, to every learner."""
    constraints = orient_constraints(monotonic, problem.target.classes, problem.target.pos_label)
    constrained_learners = {}
    for model_name, learner in learners.items():
        if learner.traits.monotonic:
            raise InputError(t"The model {model_name} has constraints of its own. Omit those, or {Param('monotonic')}.")
        constrained_learner = learner.apply_constraints(constraints)
        if constrained_learner is None:
            raise InputError(
                t"The model {model_name} cannot guarantee {Param('monotonic')}. "
                t"Set {Param('model')} to net, boosting, forest or tree, or omit the constraints."
            )
        constrained_learners[model_name] = constrained_learner
    return constrained_learners


def check_constraints_not_searched(searched_params: Iterable[Params]) -> None:
    """Raise an InputError if a candidate or a search space would replace the constraints of the run."""
    if any(name in params for params in searched_params for name in ("monotonic", "monotonic_cst")):
        raise InputError(t"The search space sets the constraints too. Omit them there, or omit {Param('monotonic')}.")


def find_common_constraints(learners: Iterable[Learner], problem: Problem) -> MonotonicConstraints:
    """Return the constraints that a blend of `learners` guarantees, with respect to the positive class."""
    constraint_sets = [
        set(resolve_constraint_names(learner.traits.monotonic or {}, problem.table.columns).items())
        for learner in learners
    ]
    common_constraints = dict(sorted(set.intersection(*constraint_sets)))
    return orient_constraints(common_constraints, problem.target.classes, problem.target.pos_label)
