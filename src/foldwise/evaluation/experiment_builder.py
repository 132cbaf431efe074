"""Validation of the arguments of `search` and `evaluate`, and their conversion to an `Experiment`."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from foldwise.config import (
    ColumnRoles,
    FoldOptions,
    ReadOptions,
    RunArguments,
    SearchConfig,
    SearchSpaceConfig,
    extract_option_group,
    get_specified_options,
)
from foldwise.config.run_config import FixedModelConfig
from foldwise.dataset.cost_benefit import normalize_amount
from foldwise.dataset.index_alignment import align_series_to_data
from foldwise.dataset.problem import Problem
from foldwise.estimators.base import Learner
from foldwise.estimators.fingerprint import compute_value_fingerprint
from foldwise.estimators.neural_network.targets import check_target_range
from foldwise.estimators.registry import can_use_raw_columns, get_model_task, make_learner, normalize_models
from foldwise.metrics.custom import is_callable_scorer, make_custom_metric
from foldwise.metrics.definitions import (
    DEVIANCE_METRIC_NAMES,
    METRICS,
    PROBABILITY_METRIC_NAMES,
    Metric,
    find_metric,
    get_reported_metrics,
    normalize_metric_name,
)
from foldwise.model_selection.candidates import (
    apply_common_params,
    build_candidates,
    build_fixed_candidates,
    build_model_search_spaces,
    interleave_candidates,
)
from foldwise.model_selection.constraints import constrain_learners, resolve_constraints
from foldwise.model_selection.experiment import Candidate, Experiment, SequentialSearchConfig
from foldwise.model_selection.search_space import MAX_CANDIDATES
from foldwise.splitting import Folds
from foldwise.utils.exceptions import InputError
from foldwise.utils.formatting import format_names
from foldwise.utils.messages import Param
from foldwise.utils.param_validation import NON_NEGATIVE, POSITIVE, make_integer_constraint

SEED_CONSTRAINT = make_integer_constraint(0, 2**32 - 1)
ROUND_COUNT_CONSTRAINT = make_integer_constraint(1, MAX_CANDIDATES)
THOROUGH_TRIAL_COUNT = 40  # The proposals that effort="thorough" evaluates after the initial candidates.


def build_experiment(
    arguments: RunArguments, config: SearchConfig, space_config: SearchSpaceConfig | None
) -> Experiment:
    """Load the data and return a validated experiment: a search of `space_config`, or an evaluation if it is None."""
    start_time = time.perf_counter()
    config = _validate_config(config, space_config)
    models = normalize_models(arguments.model)
    scorer = config.metric if callable(config.metric) and is_callable_scorer(config.metric) else None
    has_user_estimator = any(map(can_use_raw_columns, models.values()))
    if config.params and not has_user_estimator:
        raise InputError(
            t"{Param('params')} is passed to the `fit` method of an estimator, and {Param('model')} has none. Omit it."
        )
    problem = _build_problem(
        arguments,
        models.values(),
        config,
        keep_raw_columns=has_user_estimator or scorer is not None,
        include_text=space_config is None or not space_config.compact,
    )
    has_classes = bool(problem.target.classes)
    learners = {name: make_learner(model, has_classes, config.params, scorer) for name, model in models.items()}
    if space_config is not None:
        learners, space_config = apply_common_params(learners, space_config, problem)
        space_config.check_effort_applies()
    monotonic = resolve_constraints(config.monotonic, problem)
    if monotonic:
        learners = constrain_learners(learners, monotonic, problem)
    metric_name = normalize_metric_name(config.metric)
    if space_config is None:
        fixed_config = extract_option_group(arguments, FixedModelConfig)
        candidates = build_fixed_candidates(learners, fixed_config, problem, metric_name)
    else:
        candidates = build_candidates(learners, space_config, problem, config.seed, metric_name)
    problem = _adapt_problem_to_learners(problem, candidates)
    metric, metrics = _resolve_metrics(config.metric, problem, candidates)

    uses_built_in_space = space_config is not None and not space_config.is_user_defined
    is_blended_by_default = uses_built_in_space and _can_blend(learners, candidates, metric, metrics, has_classes)
    config = replace(
        config,
        monotonic=monotonic,
        select=config.select or ("blend" if is_blended_by_default else "best"),
        prune=uses_built_in_space if config.prune is None else bool(config.prune),
    )
    sequential_search = None
    if space_config is not None and _needs_proposals(space_config, learners):
        candidates = interleave_candidates(candidates, problem)
        search_spaces = build_model_search_spaces(learners, space_config, problem, metric_name)
        max_rounds, budget_seconds = _resolve_search_limits(space_config, len(candidates))
        sequential_search = SequentialSearchConfig(
            search_spaces, len(candidates), max_rounds, budget_seconds, start_time
        )

    experiment = Experiment(
        kind="evaluate" if space_config is None else "search",
        problem=problem,
        candidates=candidates,
        config=config,
        metric=metric,
        metrics=metrics,
        has_user_space=space_config is not None and space_config.is_user_defined,
        sequential_search=sequential_search,
    )
    experiment.validate_config()
    return experiment


def _validate_config(config: SearchConfig, space_config: SearchSpaceConfig | None) -> SearchConfig:
    """Check the options that do not depend on the data, and normalize their types, on which the run ID depends."""
    if space_config is not None and space_config.compact and (config.bagging or config.select == "blend"):
        raise InputError(
            t"{Param('compact', True)} produces a single network, "
            t"so it cannot be combined with {Param('bagging', True)} or {Param('select', 'blend')}."
        )
    return replace(
        config,
        seed=SEED_CONSTRAINT.validate(Param("seed"), config.seed),
        margin=None if config.margin is None else NON_NEGATIVE.validate(Param("margin"), config.margin),
        revenue=normalize_amount("revenue", config.revenue),
        cost=normalize_amount("cost", config.cost),
    )


def _can_blend(
    learners: Mapping[str, Learner],
    candidates: Sequence[Candidate],
    metric: Metric,
    metrics: Mapping[str, Metric],
    has_classes: bool,
) -> bool:
    """Return whether the candidates are designed to be blended, or are several models whose outputs can be averaged."""
    if all(candidate.learner.traits.is_ensembled for candidate in candidates):
        return True
    has_common_scale = not has_classes or "log_loss" in metrics  # It is reported if all models give probabilities.
    return len(learners) > 1 and has_common_scale and not metric.is_per_split


def _needs_proposals(space_config: SearchSpaceConfig, learners: Mapping[str, Learner]) -> bool:
    """Return whether a sampler proposes candidates: on request, or for a thorough search without thorough grids."""
    has_thorough_grids = all(learner.search_space.has_thorough_grids for learner in learners.values())
    return space_config.is_adaptive or (space_config.effort == "thorough" and not has_thorough_grids)


def _resolve_search_limits(
    space_config: SearchSpaceConfig, initial_candidate_count: int
) -> tuple[int | None, float | None]:
    """Return the maximum number of rounds and the time budget in seconds. Exactly one of them is None."""
    if space_config.budget is not None:
        return None, POSITIVE.validate(Param("budget"), space_config.budget)
    if space_config.rounds is not None:
        return ROUND_COUNT_CONSTRAINT.validate(Param("rounds"), space_config.rounds), None
    return initial_candidate_count + THOROUGH_TRIAL_COUNT, None


def _build_problem(
    arguments: RunArguments,
    models: Collection[Any],
    config: SearchConfig,
    *,
    keep_raw_columns: bool,
    include_text: bool,
) -> Problem:
    roles = extract_option_group(arguments, ColumnRoles)
    folds = _build_folds(arguments, config.bagging)
    if not isinstance(roles.id, str | int | None):
        raise InputError(
            t"{Param('id')} must be the name of a column, got a value of type {type(roles.id).__name__}. "
            t"Add the IDs to the table as a column, and pass its name."
        )
    tasks = {roles.task, *map(get_model_task, models)} - {None}
    if len(tasks) > 1:
        raise InputError(t"{Param('model')} and {Param('task')} must agree: use only classifiers, or only regressors.")
    per_row_arguments = {
        "target": roles.target,
        "weight": roles.weight,
        "group": folds.group,
        "time": folds.time,
        "folds": folds.given,
    }
    aligned = align_series_to_data(arguments.data, per_row_arguments)
    task: Any = next(iter(tasks), None)
    roles = replace(roles, target=aligned["target"], weight=aligned["weight"], task=task)
    folds = replace(folds, group=aligned["group"], time=aligned["time"], given=aligned["folds"])
    read_options = extract_option_group(arguments, ReadOptions)
    return Problem.from_data(arguments.data, roles, read_options, folds, config.seed, keep_raw_columns, include_text)


def _build_folds(arguments: RunArguments, is_bagged: bool) -> Folds:
    """Combine `arguments.folds`, which is a `Folds`, a fold count or predefined folds, with the other fold options."""
    folds = arguments.folds
    fold_options = get_specified_options(arguments, FoldOptions)
    if is_bagged and folds is None:
        fold_options.setdefault("scheme", "bootstrap")
    if (isinstance(folds, Folds) and fold_options) or (isinstance(folds, int) and "k" in fold_options):
        conflicting_option = Param(next(iter(fold_options)))
        raise InputError(
            t"Specify either {Param('folds')} or {conflicting_option}, not both. Folds(...) accepts every fold option."
        )
    if isinstance(folds, Folds):
        return folds
    if isinstance(folds, int):
        return Folds(folds, **fold_options)
    fold_count = fold_options.pop("k", None)
    splitter = Folds(fold_count, given=folds, **fold_options)
    if fold_count is not None:
        splitter.check_option_applies("k")
    return splitter


def _adapt_problem_to_learners(problem: Problem, candidates: Sequence[Candidate]) -> Problem:
    """Tell `problem` which models receive raw columns, and note any user estimator that cannot accept them."""
    raw_candidates = [candidate for candidate in candidates if candidate.learner.traits.uses_raw_columns]
    encoded_candidates = [candidate for candidate in candidates if not candidate.learner.traits.uses_raw_columns]
    encoded_estimator_names = [
        candidate.model_name for candidate in encoded_candidates if candidate.learner.traits.is_user_estimator
    ]
    if encoded_estimator_names:
        problem.table.notes.append(
            f"{format_names(encoded_estimator_names)} cannot accept the raw columns, so they were encoded within each "
            "fold: standardization, imputation with missing indicators, and one-hot encoding."
        )
    return problem.adapt_to_learners(
        raw_model_names=dict.fromkeys(candidate.model_name for candidate in raw_candidates),
        encoded_model_names=[candidate.model_name for candidate in encoded_candidates],
    )


def _resolve_metrics(
    requested_metric: Any, problem: Problem, candidates: Sequence[Candidate]
) -> tuple[Metric, dict[str, Metric]]:
    """Return the selection metric, and all reported metrics by name."""
    classes = problem.target.classes
    metrics = get_reported_metrics(len(classes))
    models_without_probabilities = [
        candidate.model_name for candidate in candidates if classes and not candidate.learner.traits.has_probabilities
    ]
    if models_without_probabilities:
        metrics = {name: metric for name, metric in metrics.items() if name not in PROBABILITY_METRIC_NAMES}

    if callable(requested_metric):
        metric = _build_custom_metric(requested_metric, problem, candidates)
    elif sklearn_scorer := _find_sklearn_scorer(requested_metric):
        metric = _build_custom_metric(sklearn_scorer, problem, candidates)
        metric = replace(metric, name=requested_metric, title=requested_metric)
    else:
        default_metric_name = "auc" if models_without_probabilities else None
        metric = find_metric(requested_metric or default_metric_name, len(classes))
        if metric.name in DEVIANCE_METRIC_NAMES:
            loss_name = metric.name.removesuffix("_deviance")
            check_target_range(loss_name, problem.dataset.y[problem.row_indices], metric.title)
        elif metric.name not in metrics:
            raise InputError(
                t"{metric.name} needs probabilities, and the model {models_without_probabilities[0]} gives none. "
                t"Choose another {Param('metric')}."
            )
    return metric, metrics | {metric.name: metric}


def _build_custom_metric(function: Callable[..., Any], problem: Problem, candidates: Sequence[Candidate]) -> Metric:
    has_user_estimator = any(candidate.learner.traits.is_user_estimator for candidate in candidates)
    is_per_split = is_callable_scorer(function) and has_user_estimator  # The scorer is called with each fitted model.
    metric = make_custom_metric(
        function,
        problem.target.classes,
        targets=problem.build_holdout_targets([problem.row_indices]),
        X=problem.dataset.features.passthrough_data,
        is_per_split=is_per_split,
    )
    return replace(metric, fingerprint=compute_value_fingerprint(function)) if is_per_split else metric


def _find_sklearn_scorer(metric_name: Any) -> Any:
    """Return scikit-learn's scorer of this name, or None if there is none or a built-in metric has the name."""
    if metric_name is None or normalize_metric_name(metric_name) in METRICS:
        return None
    from sklearn.metrics import get_scorer, get_scorer_names  # Slow to import.

    return get_scorer(metric_name) if metric_name in get_scorer_names() else None
