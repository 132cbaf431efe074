"""The grids of a network search: built in, or derived from the `hidden`, `trainer` and `param` options."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from foldwise.estimators.dataset import Dataset
from foldwise.estimators.neural_network.config import (
    DEFAULT_PARAMS,
    PARAM_CONSTRAINTS,
    NetworkConfig,
    is_adaptive,
    normalize_trainer,
)
from foldwise.estimators.neural_network.portfolio import (
    DEFAULT_GRIDS,
    DEFAULT_HIDDEN_LAYERS,
    EXTENDED_GRIDS,
    build_comparison_grids,
    build_extended_grid,
    build_portfolio,
    get_loss_for_metric,
    select_losses,
)
from foldwise.estimators.neural_network.targets import DEFAULT_LOSS
from foldwise.estimators.neural_network.trainers import TRAINERS
from foldwise.estimators.params import TRAINER_PREFIX
from foldwise.estimators.search_space import ParamGrid
from foldwise.utils.exceptions import InputError, format_suggestion
from foldwise.utils.messages import Param

COMMON_PARAMS = ("class_weight", "random_state", "monotonic")


@dataclass(frozen=True)
class NetworkSearchSpace:
    """The `SearchSpace` of a network. Built-in grids omit each hyperparameter that the user has fixed in `config`."""

    config: NetworkConfig

    @property
    def has_thorough_grids(self) -> bool:
        """Whether the trainer has a portfolio, which grows with the effort."""
        return is_adaptive(self.config.trainer)

    def accepts_param(self, name: str) -> bool:
        """Return whether `name` is a hyperparameter of a network or of any trainer."""
        return bool(_find_trainers_with_param(name))

    def is_common_param(self, name: str) -> bool:
        """Return whether `name` describes neither the architecture nor the trainer."""
        return name in COMMON_PARAMS

    def build_grids(self, user_grid: ParamGrid, effort: str, dataset: Dataset, metric: str) -> list[ParamGrid]:
        """Return a grid per trainer for `user_grid`, or else a one-point grid per built-in candidate."""
        if user_grid:
            return self._build_user_grids(user_grid, dataset, metric)
        return self._build_default_grids(effort, dataset, metric)

    def build_proposal_grids(self, dataset: Dataset, metric: str) -> list[ParamGrid]:
        """Return the trainer's extended grid."""
        trainer = self.config.trainer
        grid = build_extended_grid(dataset.row_count) if is_adaptive(trainer) else EXTENDED_GRIDS[trainer.name]
        losses = self._select_losses(dataset, metric)
        if losses:
            grid = grid | {"loss": list(dict.fromkeys(losses))}
        fixed_names = self._find_fixed_params()
        return [{name: values for name, values in grid.items() if name not in fixed_names}]

    def _build_user_grids(self, user_grid: ParamGrid, dataset: Dataset, metric: str) -> list[ParamGrid]:
        requested_trainers = user_grid.get("trainer", [])
        _check_trainer_names(requested_trainers)
        grid_by_trainer = _partition_by_trainer(user_grid, requested_trainers or [self.config.trainer.name])
        metric_loss = get_loss_for_metric(metric)
        if metric_loss and self.config.training_loss == DEFAULT_LOSS:
            for grid in grid_by_trainer.values():
                if "loss" not in grid and TRAINER_PREFIX + "objective" not in grid:
                    grid["loss"] = [metric_loss]
        if not requested_trainers:
            return list(grid_by_trainer.values())
        return _add_trainer_defaults(grid_by_trainer, dataset.row_count)

    def _build_default_grids(self, effort: str, dataset: Dataset, metric: str) -> list[ParamGrid]:
        trainer = self.config.trainer
        losses = self._select_losses(dataset, metric)
        if is_adaptive(trainer):
            grid_points = build_portfolio(dataset.row_count, effort, losses)
        else:
            grid: ParamGrid = {"hidden": DEFAULT_HIDDEN_LAYERS[trainer.name]} | DEFAULT_GRIDS[trainer.name]
            if losses:
                grid["loss"] = losses[:2]
            grid_points = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        fixed_names = self._find_fixed_params()
        grids = [{name: [value] for name, value in point.items() if name not in fixed_names} for point in grid_points]
        distinct_grids = {repr(grid): grid for grid in grids}
        return list(distinct_grids.values())

    def _select_losses(self, dataset: Dataset, metric: str) -> list[str]:
        return [] if self.config.trainer.loss else select_losses(dataset, metric)

    def _find_fixed_params(self) -> set[str]:
        """Return the hyperparameters that the user has set to non-default values, and those tied to them."""
        user_params = self.config.user_params
        fixed_names = {
            name for name, value in user_params.items() if name != "trainer" and value != DEFAULT_PARAMS[name]
        }
        user_trainer = normalize_trainer(user_params.get("trainer")).copy_validated()  # "auto" is unresolved here.
        fixed_names |= {TRAINER_PREFIX + name for name in user_trainer.get_changed_params()}
        if fixed_names & {"hidden", TRAINER_PREFIX + "batch_size"}:  # Muon is slow on wide layers or small batches.
            fixed_names.add(TRAINER_PREFIX + "optimizer")
        if "members" in fixed_names:
            fixed_names.add("final_members")
        return fixed_names


def _parse_param_name(qualified_name: str) -> tuple[str, str]:
    """Split a name such as `swarm.population` into a trainer name, which may be empty, and a parameter name."""
    trainer_name, _, param_name = qualified_name.removeprefix(TRAINER_PREFIX).replace("-", "_").rpartition(".")
    return trainer_name, param_name


def _find_trainers_with_param(qualified_name: str) -> list[str]:
    """Return the names of the trainers to which a hyperparameter applies: all of them, for one of the network."""
    _, param_name = _parse_param_name(qualified_name)
    if param_name in PARAM_CONSTRAINTS:
        return list(TRAINERS)
    return [name for name, trainer_type in TRAINERS.items() if param_name in trainer_type.constraints]


def _check_trainer_names(trainer_names: Sequence[object]) -> None:
    for name in trainer_names:
        if name not in list(TRAINERS):  # A list, because `name` may be unhashable.
            raise InputError(f'There is no trainer "{name}". {format_suggestion(str(name), TRAINERS)}')


def _partition_by_trainer(user_grid: ParamGrid, trainer_names: Sequence[str]) -> dict[str, ParamGrid]:
    """Return a grid for each trainer, with the entries of `user_grid` that apply to it."""
    grid_by_trainer: dict[str, ParamGrid] = {name: {} for name in trainer_names}
    for qualified_name, values in user_grid.items():
        if qualified_name == "trainer":
            continue
        _, param_name = _parse_param_name(qualified_name)
        key = param_name if param_name in PARAM_CONSTRAINTS else TRAINER_PREFIX + param_name
        for trainer_name in _select_trainers(qualified_name, list(grid_by_trainer)):
            grid_by_trainer[trainer_name][key] = values
    return grid_by_trainer


def _select_trainers(qualified_name: str, searched_trainers: list[str]) -> list[str]:
    """Return the searched trainers to which a hyperparameter applies, or raise an InputError if there are none."""
    qualifier, param_name = _parse_param_name(qualified_name)
    supporting_trainers = _find_trainers_with_param(qualified_name)
    if not supporting_trainers:
        trainer_param_names = [name for trainer_type in TRAINERS.values() for name in trainer_type.constraints]
        valid_names = dict.fromkeys([*PARAM_CONSTRAINTS, *trainer_param_names])
        suggestion = format_suggestion(param_name, valid_names, len(valid_names))
        raise InputError(f'There is no parameter "{param_name}". {suggestion}')
    if qualifier and qualifier not in searched_trainers:
        raise InputError(
            t'"{qualified_name}" is for a trainer that is not searched. Omit it, or add {Param("trainer", qualifier)}.'
        )
    requested_trainers = [qualifier] if qualifier else searched_trainers
    selected_trainers = [name for name in requested_trainers if name in supporting_trainers]
    if not selected_trainers:
        raise InputError(
            t'The parameter "{param_name}" belongs to {" and ".join(supporting_trainers)}, '
            t"not to {' or '.join(requested_trainers)}. Omit it, or add {Param('trainer', supporting_trainers[0])}."
        )
    return selected_trainers


def _add_trainer_defaults(grid_by_trainer: dict[str, ParamGrid], row_count: int) -> list[ParamGrid]:
    """Complete the grids of explicitly requested trainers with built-in ranges for what the user has omitted."""
    if len(grid_by_trainer) > 1:
        hidden_layers, default_grids = build_comparison_grids(row_count)
    else:
        hidden_layers = DEFAULT_HIDDEN_LAYERS[next(iter(grid_by_trainer))]
        default_grids = DEFAULT_GRIDS
    grids = []
    for trainer_name, user_grid in grid_by_trainer.items():
        grid = {"trainer": [trainer_name], "hidden": hidden_layers} | user_grid
        if not any(name.startswith(TRAINER_PREFIX) for name in user_grid):
            grid |= default_grids[trainer_name]
        grids.append(grid)
    return grids
