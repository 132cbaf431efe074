"""The trainer interface: validated hyperparameters, a cost estimate and a training method."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

from foldwise.engine.network.layout import Architecture, EncodedRows
from foldwise.engine.optim.bounds import NO_BOUNDS
from foldwise.engine.optim.observer import NULL_OBSERVER, TrainingObserver
from foldwise.estimators.base import Params, ProgressCallback
from foldwise.estimators.neural_network.targets import EncodedTargets
from foldwise.utils.arrays import Array, BoolArray, Float32Array, Float64Array
from foldwise.utils.exceptions import InputError, format_suggestion
from foldwise.utils.param_validation import BOOLEAN, ParamConstraint, make_integer_constraint, make_real_constraint

MAX_STEPS = 10_000_000
TRAINERS: dict[str, type[Trainer]] = {}
EARLY_STOPPING_CONSTRAINTS = {
    "early_stopping": BOOLEAN,
    "validation_fraction": make_real_constraint("a number in (0, 1)", lambda fraction: 0 < fraction < 1),
    "n_iter_no_change": make_integer_constraint(1, MAX_STEPS),
}


class TrainingTask(NamedTuple):
    """The data and the architecture that are common to networks trained together."""

    architecture: Architecture
    encoded_rows: EncodedRows
    classes: tuple[Any, ...]
    targets: EncodedTargets
    shuffle_seed: int
    has_learned_scales: bool  # Whether each feature has a learned scale, provided that the trainer can learn one.
    row_count: int  # The row count for which "auto" is resolved. It includes the rows that early stopping holds out.
    observer: TrainingObserver = NULL_OBSERVER
    weight_bounds: Float32Array = NO_BOUNDS  # The lower and the upper bound of each flat weight.


class TrainingResult(NamedTuple):
    """The weights and the loss curves of networks trained together."""

    weights: Float32Array  # [network, weight]
    losses: Float64Array  # [network, epoch or iteration], in the target's units.
    diverged_mask: BoolArray  # [network, epoch or iteration]: whether the loss shows divergence.


@dataclass(repr=False, kw_only=True)
class Trainer(ABC):
    """A training algorithm. It follows scikit-learn's parameter protocol, which enables `trainer__<name>`."""

    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 10

    name: ClassVar[str]
    constraints: ClassVar[dict[str, ParamConstraint]]
    # Whether it takes one-hot and piecewise-linear features as indices when it learns feature scales.
    uses_embedding_lookup: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            TRAINERS[cls.name] = cls

    def get_params(self, deep: bool = True) -> Params:
        """Return the hyperparameters by name. `deep` has no effect."""
        return {name: getattr(self, name) for name in self.constraints}

    def get_active_params(self) -> Params:
        """Return the hyperparameters, without those of early stopping if it is disabled."""
        inactive_names = () if self.early_stopping else EARLY_STOPPING_CONSTRAINTS
        return {name: value for name, value in self.get_params().items() if name not in inactive_names}

    @property
    def has_default_params(self) -> bool:
        """Whether every hyperparameter has its default value."""
        return self == type(self)()

    def to_cli_value(self) -> str:
        """Return the trainer's name if it has its default hyperparameters, and otherwise its `repr`."""
        return self.name if self.has_default_params else repr(self)

    def get_changed_params(self) -> Params:
        """Return the hyperparameters that differ from their defaults."""
        defaults = type(self)().get_params()
        return {name: value for name, value in self.get_params().items() if value != defaults[name]}

    def resolve_params(self, row_count: int) -> Params:
        """Return the active hyperparameters, with each "auto" resolved for `row_count` training rows."""
        return self.get_active_params()

    def set_params(self, **params: Any) -> Self:
        """Set hyperparameters in place, and return this trainer. Their values are validated when fitting."""
        for name, value in params.items():
            self._check_param_name(name)
            setattr(self, name, value)
        return self

    def copy_validated(self, **overrides: Any) -> Self:
        """Return a copy with `overrides` applied, and with every hyperparameter validated and normalized."""
        for name in overrides:
            self._check_param_name(name)
        params = self.get_params() | overrides
        return type(self)(**{name: self.constraints[name].validate(name, value) for name, value in params.items()})

    def _check_param_name(self, param_name: str) -> None:
        if param_name in self.constraints:
            return
        owners = " and ".join(name for name, trainer in TRAINERS.items() if param_name in trainer.constraints)
        hint = f"It belongs to {owners}." if owners else format_suggestion(param_name, self.constraints)
        raise InputError(f'The {self.name} trainer has no parameter "{param_name}". {hint}')

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.get_changed_params().items())
        return f"{type(self).__name__}({arguments})"

    def check_target(self, classes: tuple[Any, ...]) -> None:  # noqa: B027
        """Raise an InputError if the hyperparameters are invalid for `classes`, which is empty for a numeric target."""

    def check_layers(self, hidden: tuple[int, ...]) -> None:  # noqa: B027
        """Raise an InputError if this trainer cannot train hidden layers of these sizes."""

    @property
    def loss(self) -> str | None:
        """The regression loss that the hyperparameters require, if any."""
        return None

    def build_class_costs(self, classes: tuple[Any, ...]) -> Float64Array | None:
        """Return the [true class, predicted class] costs that training minimizes, or None if it minimizes a loss."""
        return None

    @property
    def weight_set_count(self) -> int:
        """The number of weight vectors that training one network keeps in memory."""
        return 1

    @abstractmethod
    def get_batch_key(self) -> Hashable:
        """Return a key that is equal for trainers that one call of `train` can take together."""

    @abstractmethod
    def get_batch_size(self, row_count: int) -> int:
        """Return the number of rows in one weight update."""

    @abstractmethod
    def get_epoch_count(self, row_count: int) -> int:
        """Return the maximum number of epochs, iterations or generations."""

    @abstractmethod
    def count_epoch_passes(self, row_count: int, uses_embedding_lookup: bool) -> float:
        """Return the approximate cost of one epoch, in forward passes of one network on one row."""

    @abstractmethod
    def estimate_cost(self, architecture: Architecture, row_count: int, network_count: int) -> tuple[int, float]:
        """Return how many of `network_count` networks to train together, and their approximate CPU cycles."""

    @classmethod
    @abstractmethod
    def train(
        cls, trainers: Sequence[Self], seeds: Array, task: TrainingTask, progress_callback: ProgressCallback
    ) -> TrainingResult:
        """Train one network for each pair of trainer and seed."""
