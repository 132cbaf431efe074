"""The validated hyperparameters of a network."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, Self

from foldwise.engine.network.layout import ACTIVATIONS, Architecture
from foldwise.estimators.base import Params
from foldwise.estimators.dataset import Dataset
from foldwise.estimators.monotonic import MonotonicConstraints, build_feature_directions, normalize_constraints
from foldwise.estimators.neural_network.targets import DEFAULT_LOSS, LOSSES, check_target_range
from foldwise.estimators.neural_network.trainers import TRAINERS, Backprop, Trainer
from foldwise.estimators.params import TRAINER_PREFIX
from foldwise.utils.exceptions import InputError, format_suggestion
from foldwise.utils.param_validation import (
    NON_NEGATIVE,
    ParamConstraint,
    allow_auto,
    make_choice_constraint,
    make_integer_constraint,
)

UNIT_COUNT_CONSTRAINT = make_integer_constraint(1, 65_536)
MAX_WEIGHTS = 200_000_000

DEFAULT_PARAMS: Params = {
    "hidden": (64,),
    "activation": "relu",
    "embedding": "auto",
    "members": "auto",
    "trainer": None,
    "class_weight": None,
    "random_state": 0,
    "loss": DEFAULT_LOSS,
    "monotonic": None,
}
# The values of "auto". Piecewise-linear encoding and extra members multiply the number of weights, which only an
# adaptive gradient method trains fast enough.
ADAPTIVE_AUTO_PARAMS: Params = {"embedding": "piecewise", "members": 4}
NON_ADAPTIVE_AUTO_PARAMS: Params = {"embedding": "robust", "members": 1}
DEFAULT_SPARSITY = 20
ROBUST_SPARSITY = 1  # Without piecewise-linear encoding, the default would disable too many features of a small table.


def _normalize_hidden(hidden: Any) -> tuple[int, ...]:
    """Convert a unit count, a sequence of them, or text such as "64x32" to a tuple. 0 means no hidden layer."""
    if isinstance(hidden, str | Integral) and str(hidden).strip() == "0":
        return ()
    if isinstance(hidden, str):
        hidden = [int(unit_count) for unit_count in hidden.lower().split("x")]
    elif isinstance(hidden, Real):
        hidden = [hidden]
    return tuple(map(UNIT_COUNT_CONSTRAINT.normalize, hidden))


def normalize_trainer(trainer: Any) -> Trainer:
    """Convert a trainer's name to a trainer, and None to the default trainer."""
    if isinstance(trainer, Trainer):
        return trainer
    if trainer is None:
        return Backprop()
    trainer_name = make_choice_constraint(*TRAINERS).normalize(trainer)
    return TRAINERS[trainer_name]()


def _normalize_class_weight(class_weight: Any) -> Any:
    if isinstance(class_weight, Mapping):
        return {label: NON_NEGATIVE.normalize(weight) for label, weight in class_weight.items()}
    return make_choice_constraint(None, "balanced").normalize(class_weight)


def _normalize_random_state(random_state: Any) -> int | None:
    return int(random_state) if isinstance(random_state, Integral) else None


PARAM_CONSTRAINTS = {
    "hidden": ParamConstraint(
        f"the units of each hidden layer, such as (8,) or 64x64, each {UNIT_COUNT_CONSTRAINT.description}",
        _normalize_hidden,
    ),
    "activation": make_choice_constraint(*ACTIVATIONS),
    "embedding": make_choice_constraint("auto", "piecewise", "screened", "leaves", "forest", "robust", None),
    "members": allow_auto(make_integer_constraint(1, 1024)),
    "trainer": ParamConstraint(
        f"a trainer, such as Backprop(), or {make_choice_constraint(*TRAINERS).description}", normalize_trainer
    ),
    "loss": make_choice_constraint(*LOSSES),
    "class_weight": ParamConstraint('None, "balanced", or a weight >= 0 for each class', _normalize_class_weight),
    "random_state": ParamConstraint("a seed", _normalize_random_state),
    "monotonic": ParamConstraint("a dict of 1 or -1 by column", normalize_constraints),
}


def is_adaptive(trainer: Trainer) -> bool:
    """Return whether `trainer` is an adaptive gradient method: AdamW or Muon."""
    return isinstance(trainer, Backprop) and trainer.optimizer != "sgd"


@dataclass(frozen=True)
class NetworkConfig:
    """A network's hyperparameters, validated, with "auto" resolved wherever it does not depend on the data."""

    hidden: tuple[int, ...]
    activation: str
    embedding: str | None
    members: int
    trainer: Trainer
    class_weight: Any
    random_state: int | None
    loss: str = DEFAULT_LOSS
    monotonic: MonotonicConstraints | None = None
    final_member_multiplier: int = 1  # The multiplier of `members` in a search's refit on all rows.
    user_params: Params = field(
        default_factory=dict, compare=False, repr=False
    )  # The user's values, "auto" unresolved.

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> Self:
        """Validate an estimator's parameters, `trainer__<name>` included. Omitted ones take their defaults."""
        network_params = dict(DEFAULT_PARAMS)
        trainer_params = {}
        for name, value in params.items():
            if name.startswith(TRAINER_PREFIX):
                trainer_params[name.removeprefix(TRAINER_PREFIX)] = value
            else:
                _check_param_name(name)
                network_params[name] = value
        validated = {name: PARAM_CONSTRAINTS[name].validate(name, value) for name, value in network_params.items()}
        trainer = validated.pop("trainer").copy_validated(**trainer_params)

        auto_params = ADAPTIVE_AUTO_PARAMS if is_adaptive(trainer) and validated["hidden"] else NON_ADAPTIVE_AUTO_PARAMS
        validated |= {name: value for name, value in auto_params.items() if validated[name] == "auto"}
        if isinstance(trainer, Backprop) and trainer.sparsity == "auto":
            sparsity = ROBUST_SPARSITY if validated["embedding"] == "robust" else DEFAULT_SPARSITY
            trainer = trainer.copy_validated(sparsity=sparsity)
        return cls(**validated, trainer=trainer, user_params=dict(params))

    @property
    def training_loss(self) -> str:
        """The name of the regression loss to minimize. The trainer's objective takes precedence over `loss`."""
        return self.trainer.loss or self.loss

    @property
    def has_learned_scales(self) -> bool:
        """Whether each feature has a learned scale, provided that the trainer can learn one."""
        return self.embedding is not None and bool(self.hidden)

    @property
    def uses_embedding_lookup(self) -> bool:
        """Whether training takes one-hot and piecewise-linear features as indices instead of dense columns."""
        return self.has_learned_scales and self.trainer.uses_embedding_lookup

    def apply_grid_point(self, grid_point: Params) -> Self:
        """Return the configuration that results from the user's values with `grid_point` applied on top."""
        overrides = dict(grid_point)
        member_multiplier = overrides.pop("final_members", 1)
        return replace(self.from_params(self.user_params | overrides), final_member_multiplier=member_multiplier)

    def get_param_value(self, name: str) -> Any:
        """Return the value of a hyperparameter, which may be a `trainer__<name>`."""
        if name.startswith(TRAINER_PREFIX):
            return getattr(self.trainer, name.removeprefix(TRAINER_PREFIX))
        return getattr(self, name)

    def to_estimator_params(self) -> Params:
        """Return the constructor parameters of `NetClassifier` and `NetRegressor` combined."""
        return {name: getattr(self, name) for name in DEFAULT_PARAMS}

    def check_dataset(self, dataset: Dataset) -> None:
        """Raise an InputError if the trainer, loss, class weights or constraints are invalid for `dataset`."""
        self.trainer.check_target(dataset.classes)
        self.trainer.check_layers(self.hidden)
        if self.loss != DEFAULT_LOSS:
            self._check_loss(dataset)
        if self.class_weight is not None:
            self._check_class_weight(dataset.classes)
        build_feature_directions(self.monotonic, dataset)

    def _check_loss(self, dataset: Dataset) -> None:
        if dataset.classes:
            raise InputError(f'loss="{self.loss}" needs a numeric target, got one with classes. Omit loss.')
        if self.loss != self.training_loss:
            raise InputError(f'loss="{self.loss}" conflicts with objective="mae". Omit one of them.')
        training_mask = dataset.used_mask & (dataset.sample_weight > 0)
        check_target_range(self.loss, dataset.y[training_mask], f"The loss {self.loss}")

    def _check_class_weight(self, classes: tuple[Any, ...]) -> None:
        if not classes:
            raise InputError("class_weight needs a target with classes, got a numeric one. Use sample weights.")
        if not isinstance(self.class_weight, dict):
            return
        # A class may be absent from a training set, so an unknown label is an error only if a class has no weight.
        unknown_labels = [label for label in self.class_weight if label not in classes]
        if unknown_labels and not set(self.class_weight) >= set(classes):
            raise InputError(
                f"class_weight names {unknown_labels[0]!r}, which is not one of the classes {list(classes)}."
            )

    def build_architecture(self, input_count: int, class_count: int) -> Architecture:
        """Return the network's layer sizes. `class_count` is 0 for a numeric target."""
        architecture = Architecture(input_count, self.hidden, class_count or 1, self.activation, class_count > 0)
        weight_count = architecture.weight_count * max(self.members, self.trainer.weight_set_count)
        if weight_count > MAX_WEIGHTS:
            raise InputError(
                f"hidden={self.hidden} on {input_count:,} inputs requires {weight_count:,} weights, and the limit "
                f"is {MAX_WEIGHTS:,}. Use fewer units, layers or members, or a smaller population."
            )
        return architecture

    def compute_fingerprint(self) -> str:
        """Return the hyperparameters as deterministic text."""
        return json.dumps(self.to_json(), sort_keys=True, default=str)

    def to_json(self) -> Params:
        """Return the hyperparameters as JSON values. Model files store them, and seeds are derived from them."""
        document = self.to_estimator_params()
        document["trainer"] = self.trainer.name
        if self.loss == DEFAULT_LOSS:
            del document["loss"]
        if self.monotonic is None:
            del document["monotonic"]
        if isinstance(self.class_weight, dict):  # JSON keys are strings, and labels need not be.
            document["class_weight"] = list(self.class_weight.items())
        return document | {TRAINER_PREFIX + name: value for name, value in self.trainer.get_active_params().items()}

    @classmethod
    def from_json(cls, document: Params) -> Self:
        """Rebuild a configuration from the output of `to_json`."""
        class_weight = document["class_weight"]
        if isinstance(class_weight, list):
            class_weight = dict(class_weight)
        return cls.from_params(document | {"class_weight": class_weight})


def _check_param_name(name: str) -> None:
    if name in PARAM_CONSTRAINTS:
        return
    trainer_param_names = [TRAINER_PREFIX + param for trainer in TRAINERS.values() for param in trainer.constraints]
    suggestion = format_suggestion(name, [*PARAM_CONSTRAINTS, *trainer_param_names])
    raise InputError(f'A network has no parameter "{name}". {suggestion}')
