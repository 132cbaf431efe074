"""The `Learner` for networks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from foldwise.estimators.base import FitTask, Learner, LearnerTraits, Params, SplitData
from foldwise.estimators.dataset import Dataset
from foldwise.estimators.monotonic import MonotonicConstraints
from foldwise.estimators.neural_network.config import (
    DEFAULT_PARAMS,
    NON_ADAPTIVE_AUTO_PARAMS,
    NetworkConfig,
    is_adaptive,
    normalize_trainer,
)
from foldwise.estimators.neural_network.cost_model import NetworkCostModel
from foldwise.estimators.neural_network.description import NETWORK_TITLE, NetworkDescription
from foldwise.estimators.neural_network.search_space import NetworkSearchSpace
from foldwise.estimators.neural_network.targets import DEFAULT_LOSS
from foldwise.estimators.neural_network.training import fit_networks_on_split

MIN_FULL_REFIT_WEIGHT = 0.35  # The ensemble weight from which a network is refitted with all of its final members.


@dataclass(frozen=True)
class NetworkLearner(Learner):
    """A multilayer perceptron that the built-in engine trains."""

    config: NetworkConfig

    @property
    def traits(self) -> LearnerTraits:
        """The traits of a network. Its CPU time is reported under its trainer's name."""
        trainer = self.config.trainer
        has_default_loss = getattr(trainer, "objective", "loss") == "loss" and self.config.loss == DEFAULT_LOSS
        reports_loss = has_default_loss and not trainer.early_stopping
        return LearnerTraits(
            algorithm=trainer.name,
            is_ensembled=True,
            has_loss_curves=True,
            reports_loss=reports_loss,
            monotonic=self.config.monotonic,
        )

    @property
    def search_space(self) -> NetworkSearchSpace:
        """The built-in grids, without the hyperparameters that the user has fixed."""
        return NetworkSearchSpace(self.config)

    @property
    def cost_model(self) -> NetworkCostModel:
        """The costs of this architecture and trainer."""
        return NetworkCostModel(self.config)

    @property
    def description(self) -> NetworkDescription:
        """The text that reports use for this network."""
        return NetworkDescription(NETWORK_TITLE, self.config)

    def compute_fingerprint(self) -> str:
        """Return the fingerprint of `config`."""
        return self.config.compute_fingerprint()

    def make_fit_task(self, batch: Sequence[Self], seeds: Sequence[int], split: SplitData) -> FitTask:
        """Return a callable that trains the networks of `batch` together."""
        return partial(fit_networks_on_split, [learner.config for learner in batch], seeds, split)

    def check_dataset(self, dataset: Dataset) -> None:
        """Raise an InputError if `config` is invalid for `dataset`."""
        self.config.check_dataset(dataset)

    def build_candidates(
        self, model_name: str, grid_points: Sequence[Params], dataset: Dataset
    ) -> list[tuple[Params, Self]]:
        """Return a candidate for each grid point.

        If the trainers would resolve "auto" differently, all get the non-adaptive values, so that they are compared
        on the same network.
        """
        candidates = [self._build_candidate(point) for point in grid_points]
        if len({is_adaptive(learner.config.trainer) for _, learner in candidates}) == 1:
            return candidates
        return [self._build_candidate(self._resolve_auto_params(point)) for point in grid_points]

    def _resolve_auto_params(self, grid_point: Params) -> Params:
        params = DEFAULT_PARAMS | self.config.user_params | grid_point
        return grid_point | {name: value for name, value in NON_ADAPTIVE_AUTO_PARAMS.items() if params[name] == "auto"}

    def _build_candidate(self, grid_point: Params) -> tuple[Params, Self]:
        config = self.config.apply_grid_point(grid_point)
        displayed_params = {name: config.get_param_value(name) for name in grid_point if name != "final_members"}
        if "trainer" in grid_point:  # Its `trainer__<name>` overrides are displayed separately.
            displayed_params["trainer"] = normalize_trainer(grid_point["trainer"]).copy_validated()
        return displayed_params, replace(self, config=config)

    def apply_constraints(self, monotonic: MonotonicConstraints) -> Self:
        """Return a copy with the constraints, which every candidate that is built from it inherits."""
        user_params = self.config.user_params | {"monotonic": monotonic}
        return replace(self, config=replace(self.config, monotonic=monotonic, user_params=user_params))

    def adjust_for_ensemble(self, ensemble_weight: float) -> Self:
        """Reduce the final members at a low weight, because a network's variance counts by its squared weight."""
        member_fraction = min(1, ensemble_weight / MIN_FULL_REFIT_WEIGHT)
        member_multiplier = math.ceil(self.config.final_member_multiplier * member_fraction)
        return replace(self, config=replace(self.config, final_member_multiplier=member_multiplier))
