"""The back-propagation trainer."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from foldwise.engine.network.layout import Architecture
from foldwise.engine.optim.backprop import NetworkParams, SharedParams, train_backprop
from foldwise.engine.optim.gradient_descent import OPTIMIZERS, SCHEDULES
from foldwise.engine.optim.muon import MAX_MUON_UNITS
from foldwise.estimators.base import Params, ProgressCallback
from foldwise.estimators.neural_network.trainers.base import (
    EARLY_STOPPING_CONSTRAINTS,
    MAX_STEPS,
    Trainer,
    TrainingResult,
    TrainingTask,
)
from foldwise.execution.thread_pool import fork_map
from foldwise.utils.arrays import Array, Float32Array, Float64Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.param_validation import (
    HALF_OPEN_UNIT_INTERVAL,
    NON_NEGATIVE,
    POSITIVE,
    ParamConstraint,
    allow_auto,
    make_choice_constraint,
    make_integer_constraint,
)

MAX_LOSS_RATIO = 100.0  # A final loss above this multiple of the baseline's counts as divergence.
# The cost of training on one row, in forward passes. Training skips the zeros of an embedding, and prediction does not.
DENSE_STEP_PASSES = 3
LOOKUP_STEP_PASSES = 1
AUTO_BATCH_SIZE_BY_MAX_ROWS = {8192: 64, 65_536: 128, math.inf: 256}
AUTO_EPOCHS = 32
MIN_AUTO_EPOCHS = 4
MIN_AUTO_STEPS = 200
MAX_FULL_EPOCH_ROWS = 8000  # On larger tables, fewer epochs score as well.
EPOCH_DECAY_EXPONENT = 0.65
AUTO_WEIGHT_DECAY = 0.2  # At `WEIGHT_DECAY_REFERENCE_ROWS`.
WEIGHT_DECAY_REFERENCE_ROWS = 2000
MIN_WEIGHT_DECAY_ROWS = 400  # Smaller tables get the weight decay of this size.


def compute_epoch_fraction(row_count: int) -> float:
    """Return the fraction of the standard number of epochs to train on `row_count` rows."""
    return float(min(1, MAX_FULL_EPOCH_ROWS / row_count) ** EPOCH_DECAY_EXPONENT)


def scale_weight_decay(row_count: int, reference_decay: float) -> float:
    """Scale a weight decay from `WEIGHT_DECAY_REFERENCE_ROWS` to `row_count`, rounded to two significant digits.

    A larger table needs less regularization, and also applies the decay in more steps.
    """
    weight_decay = reference_decay * WEIGHT_DECAY_REFERENCE_ROWS / max(row_count, MIN_WEIGHT_DECAY_ROWS)
    return float(f"{weight_decay:.2g}")


@dataclass(repr=False)
class Backprop(Trainer):
    """Minibatch gradient descent with back-propagation. Each epoch visits every training row once, reshuffled.

    Parameters
    ----------
    optimizer : {"adamw", "muon", "sgd"}, default="adamw"
        Muon orthogonalizes the updates of the hidden layers, and updates the other weights with AdamW.
    learning_rate : float, default=0.03
        The peak learning rate of the schedule.
    momentum : float, default=0.9
        Classical momentum for SGD, and the decay rate of the first moment for AdamW and Muon.
    schedule : {"cosine", "linear", "constant"}, default="cosine"
        The first two warm up over 5% of the steps, and then decay to zero.
    batch_size : int or "auto", default="auto"
        "auto" is 64, 128 or 256, depending on the number of rows.
    epochs : int or "auto", default="auto"
        The number of epochs, or its maximum with `early_stopping`. "auto" depends on the number of rows.
    weight_decay : float or "auto", default="auto"
        Each step shrinks the weights, but not the biases, by this value times the learning rate. "auto" is 0 for SGD,
        and otherwise 400 divided by the number of rows, at most 1.
    dropout : float, default=0.0
        The dropout probability of the hidden units.
    sparsity : float or "auto", default="auto"
        With an embedding, each feature has a learned scale, whose decay is this multiple of `weight_decay`. Higher
        values disable more features. "auto" is 20, or 1 for the robust embedding.
    early_stopping : bool, default=False
        Whether to hold out some training rows, stop when their loss no longer falls, and restore the weights at which
        it was lowest. In a search, these rows are whole groups, and the latest rows if the folds follow time.
    validation_fraction : float, default=0.1
        The fraction of the training rows, or of their groups, that early stopping holds out.
    n_iter_no_change : int, default=10
        The number of epochs without an improvement of the validation loss after which training stops.

    Examples
    --------
    >>> import foldwise as fw
    >>> from sklearn.datasets import load_iris
    >>> model = fw.NetClassifier(trainer=fw.Backprop("muon", epochs=20)).fit(*load_iris(return_X_y=True))
    >>> len(model.loss_curve_)
    20
    """

    optimizer: str = "adamw"
    learning_rate: float = 0.03
    momentum: float = 0.9
    schedule: str = "cosine"
    batch_size: int | str = "auto"
    epochs: int | str = "auto"
    weight_decay: float | str = "auto"
    dropout: float = 0.0
    sparsity: float | str = "auto"

    name: ClassVar[str] = "backprop"
    uses_embedding_lookup: ClassVar[bool] = True
    constraints: ClassVar[dict[str, ParamConstraint]] = {
        "optimizer": make_choice_constraint(*OPTIMIZERS),
        "learning_rate": POSITIVE,
        "momentum": HALF_OPEN_UNIT_INTERVAL,
        "schedule": make_choice_constraint(*SCHEDULES),
        "batch_size": allow_auto(make_integer_constraint(1, 2**31 - 1)),
        "epochs": allow_auto(make_integer_constraint(1, MAX_STEPS)),
        "weight_decay": allow_auto(NON_NEGATIVE),
        "dropout": HALF_OPEN_UNIT_INTERVAL,
        "sparsity": allow_auto(NON_NEGATIVE),
        **EARLY_STOPPING_CONSTRAINTS,
    }

    def check_layers(self, hidden: tuple[int, ...]) -> None:
        """Raise an InputError if a layer is too wide for Muon."""
        unit_count = max(hidden, default=0)
        if self.optimizer == "muon" and unit_count > MAX_MUON_UNITS:
            raise InputError(
                f'Muon supports layers of up to {MAX_MUON_UNITS:,} units, got {unit_count:,}. Use optimizer="adamw".'
            )

    def get_batch_key(self) -> Hashable:
        """Return the hyperparameters that cannot differ between networks trained together."""
        return self.name, self.optimizer, self.schedule, self.batch_size, self.epochs, self.sparsity

    def get_batch_size(self, row_count: int) -> int:
        """Return the minibatch size, which is at most `row_count`."""
        if self.batch_size != "auto":
            return min(row_count, int(self.batch_size))
        auto_size = next(size for max_rows, size in AUTO_BATCH_SIZE_BY_MAX_ROWS.items() if row_count <= max_rows)
        return min(row_count, auto_size)

    def count_epoch_passes(self, row_count: int, uses_embedding_lookup: bool) -> float:
        """Return the cost of a forward and a backward pass on every row."""
        return row_count * (LOOKUP_STEP_PASSES if uses_embedding_lookup else DENSE_STEP_PASSES)

    def get_epoch_count(self, row_count: int) -> int:
        """Return `epochs`, with "auto" resolved."""
        if self.epochs != "auto":
            return int(self.epochs)
        steps_per_epoch = math.ceil(row_count / self.get_batch_size(row_count))
        epochs_for_min_steps = math.ceil(MIN_AUTO_STEPS / steps_per_epoch)
        return max(MIN_AUTO_EPOCHS, epochs_for_min_steps, round(AUTO_EPOCHS * compute_epoch_fraction(row_count)))

    def _resolve_weight_decay(self, row_count: int) -> float:
        if self.weight_decay != "auto":
            return float(self.weight_decay)
        return 0.0 if self.optimizer == "sgd" else scale_weight_decay(row_count, AUTO_WEIGHT_DECAY)

    def _build_shared_params(self, row_count: int) -> SharedParams:
        batch_size = self.get_batch_size(row_count)
        return SharedParams(self.optimizer, self.schedule, batch_size, self.get_epoch_count(row_count))

    def resolve_params(self, row_count: int) -> Params:
        """Return the hyperparameters, with the batch size, the epochs and the weight decay resolved."""
        return self.get_active_params() | {
            "batch_size": self.get_batch_size(row_count),
            "epochs": self.get_epoch_count(row_count),
            "weight_decay": self._resolve_weight_decay(row_count),
        }

    def estimate_cost(self, architecture: Architecture, row_count: int, network_count: int) -> tuple[int, float]:
        """Return the number of networks in the engine's first pack, and the CPU cycles to train that pack."""
        shared_params = self._build_shared_params(row_count)
        pack_size = shared_params.split_into_packs(architecture, network_count)[0].stop
        step_cycles = shared_params.estimate_pack_step_cycles(architecture, pack_size)
        return pack_size, step_cycles * shared_params.epoch_count * row_count / shared_params.batch_size

    @classmethod
    def train(
        cls, trainers: Sequence[Self], seeds: Array, task: TrainingTask, progress_callback: ProgressCallback
    ) -> TrainingResult:
        """Train the networks in packs, which run in parallel."""
        row_count = task.row_count
        hyperparameters = np.array(
            [
                (trainer.learning_rate, trainer.momentum, trainer._resolve_weight_decay(row_count), trainer.dropout)
                for trainer in trainers
            ],
            np.float32,
        )
        scale_decay = float(trainers[0].sparsity) if task.has_learned_scales else None
        shared_params = trainers[0]._build_shared_params(row_count)._replace(scale_decay=scale_decay)

        def train_pack(pack: slice) -> tuple[Float32Array, Float64Array]:
            pack_fraction = len(seeds[pack]) / len(seeds)
            return train_backprop(
                task.architecture,
                task.encoded_rows,
                shared_params,
                NetworkParams(seeds[pack], hyperparameters[pack]),
                task.shuffle_seed,
                lambda fraction: progress_callback(fraction * pack_fraction),
                task.weight_bounds,
                task.observer.select_networks(pack),
            )

        pack_results = fork_map(train_pack, shared_params.split_into_packs(task.architecture, len(seeds)))
        weights, losses = map(np.concatenate, zip(*pack_results, strict=True))
        max_loss = MAX_LOSS_RATIO * max(1, task.targets.baseline_loss)
        return TrainingResult(weights, task.targets.to_target_units(losses), ~(losses < max_loss))
