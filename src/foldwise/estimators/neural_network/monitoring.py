"""Early stopping, and the snapshots of weights from which validation curves are computed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from foldwise.engine.optim.observer import TrainingObserver
from foldwise.estimators.neural_network.validation_set import ValidationSet
from foldwise.utils.arrays import Array, BoolArray, Float32Array, Float64Array

# The cost model of a validation curve counts multiply-adds, so that it selects the same epochs on every CPU.
# benchmarks/training.py measures the overhead that results from these constants.
MAX_CURVE_COST_FRACTION = 0.05  # Relative to the cost of training.
ROW_OVERHEAD_COST = 100  # Reading one row and computing its loss.
SNAPSHOT_ROW_COUNT = 100  # Copying a network's weights costs as much as a forward pass on this many rows.
KERNEL_CALL_COST = 1_500_000
MIN_EPOCH_COST = 300_000  # The steps of a small network take far longer than their multiply-adds.
FREE_SNAPSHOT_COUNT = 4  # This many kernel calls are small beside the fixed cost of a fit.
MIN_SNAPSHOT_COUNT = 4
MAX_SNAPSHOT_COUNT = 200
MAX_SNAPSHOT_WEIGHTS = 1 << 24  # For one model.
# The default `tol` of scikit-learn's MLP. Without one, the loss on separable validation rows never stops falling.
RELATIVE_TOLERANCE = 1e-4


@lru_cache(maxsize=256)
def choose_snapshot_epochs(
    epoch_count: int, epoch_pass_count: float, validation_row_count: int, weight_count: int, member_count: int
) -> Sequence[int]:
    """Return the epochs at which to measure a validation curve: all of them, or as many as its cost limit allows.

    One epoch costs as much as `epoch_pass_count` forward passes on one row. The spacing widens from the first epoch to
    the last, because the loss changes fastest at the start.
    """
    pass_cost = weight_count + ROW_OVERHEAD_COST
    training_cost = epoch_count * max(epoch_pass_count * pass_cost, MIN_EPOCH_COST)
    snapshot_cost = (validation_row_count + SNAPSHOT_ROW_COUNT) * pass_cost + KERNEL_CALL_COST
    affordable_cost = MAX_CURVE_COST_FRACTION * training_cost + FREE_SNAPSHOT_COUNT * KERNEL_CALL_COST
    storable_count = MAX_SNAPSHOT_WEIGHTS // (weight_count * member_count)
    max_count = min(round(affordable_cost / snapshot_cost), storable_count, MAX_SNAPSHOT_COUNT)
    snapshot_count = min(epoch_count, max(MIN_SNAPSHOT_COUNT, max_count))
    skipped_counts = np.rint((epoch_count - snapshot_count) * np.linspace(0, 1, snapshot_count) ** 2).astype(int)
    return tuple((np.arange(1, snapshot_count + 1) + skipped_counts).tolist())


@dataclass(frozen=True)
class EarlyStopping:
    """The rule that stops a network: `n_iter_no_change` epochs without an improvement on `validation_set`."""

    validation_set: ValidationSet
    n_iter_no_change: int

    @cached_property
    def tolerance(self) -> float:
        """The least decrease of the lowest loss that is an improvement. It scales with a constant prediction's loss."""
        zero_weights = np.zeros((1, 1, self.validation_set.architecture.weight_count), np.float32)
        return RELATIVE_TOLERANCE * float(self.validation_set.compute_losses(zero_weights)[0])


@dataclass(frozen=True, kw_only=True)
class TrainingMonitor(TrainingObserver):
    """Take snapshots of networks, and stop each one early. Every array has a first axis of networks.

    A network that has stopped may train on with the rest of its pack. It is then ignored, so that its results do not
    depend on the pack.
    """

    early_stopping: EarlyStopping | None
    snapshot_indices: dict[int, int]  # By epoch.
    snapshots: Float32Array  # [network, snapshot, weight]. From a network's last epoch on, they hold its last weights.
    last_epochs: Array
    selected_epochs: Array  # The epoch whose weights are the result of training.
    last_improvement_epochs: Array
    best_losses: Float64Array
    best_weights: Float32Array

    @classmethod
    def create(
        cls,
        network_count: int,
        weight_count: int,
        epoch_count: int,
        snapshot_epochs: Sequence[int],
        early_stopping: EarlyStopping | None,
    ) -> Self:
        """Return a monitor for networks that train for at most `epoch_count` epochs."""
        return cls(
            early_stopping=early_stopping,
            snapshot_indices={epoch: index for index, epoch in enumerate(snapshot_epochs)},
            snapshots=np.empty((network_count, len(snapshot_epochs), weight_count), np.float32),
            last_epochs=np.full(network_count, epoch_count),
            selected_epochs=np.full(network_count, epoch_count),
            last_improvement_epochs=np.ones(network_count, int),
            best_losses=np.full(network_count, np.inf),
            best_weights=np.empty((network_count, weight_count if early_stopping else 0), np.float32),
        )

    def get_observed_epochs(self, epoch_count: int) -> Sequence[int]:
        """Return every epoch under early stopping, and otherwise those of the snapshots."""
        if self.early_stopping:
            return range(1, epoch_count + 1)
        return list(self.snapshot_indices) or [epoch_count]

    def select_networks(self, networks: slice) -> Self:
        """Return a monitor that writes to views of this one's arrays."""
        return replace(
            self,
            snapshots=self.snapshots[networks],
            last_epochs=self.last_epochs[networks],
            selected_epochs=self.selected_epochs[networks],
            last_improvement_epochs=self.last_improvement_epochs[networks],
            best_losses=self.best_losses[networks],
            best_weights=self.best_weights[networks],
        )

    def observe_weights(self, epoch: int, flat_weights: Float32Array) -> bool:
        """Record the networks that are still training, and return whether all have stopped."""
        active_mask = self.last_epochs >= epoch
        if epoch in self.snapshot_indices:
            np.copyto(self.snapshots[:, self.snapshot_indices[epoch]], flat_weights, where=active_mask[:, None])
        if self.early_stopping is None:
            return False
        self._apply_early_stopping(self.early_stopping, epoch, flat_weights, active_mask)
        return bool(self.last_epochs.max() <= epoch)

    def _apply_early_stopping(
        self, early_stopping: EarlyStopping, epoch: int, flat_weights: Float32Array, active_mask: BoolArray
    ) -> None:
        losses = early_stopping.validation_set.compute_losses(flat_weights[:, None])
        self.last_improvement_epochs[active_mask & (losses < self.best_losses - early_stopping.tolerance)] = epoch
        best_mask = active_mask & (losses < self.best_losses) if epoch > 1 else active_mask
        self.best_losses[best_mask] = losses[best_mask]
        self.best_weights[best_mask] = flat_weights[best_mask]
        self.selected_epochs[best_mask] = epoch
        for network in np.flatnonzero(self.last_improvement_epochs + early_stopping.n_iter_no_change == epoch):
            self.last_epochs[network] = epoch
            remaining_mask = np.array(list(self.snapshot_indices)) > epoch
            self.snapshots[network, remaining_mask] = flat_weights[network]

    def compute_training_curves(self, losses: Float64Array, member_count: int) -> list[Float64Array]:
        """Return each model's mean of `losses[network, epoch]` over its members, until the last of them has stopped.

        A member that has stopped contributes the loss of its last epoch.
        """
        epoch_indices = np.minimum(np.arange(self.last_epochs.max()), self.last_epochs[:, None] - 1)
        member_losses = np.take_along_axis(losses, epoch_indices, axis=1)
        mean_losses = member_losses.reshape(-1, member_count, member_losses.shape[1]).sum(1) / member_count
        last_epochs = self.last_epochs.reshape(-1, member_count).max(axis=1)
        return [curve[:last_epoch] for curve, last_epoch in zip(mean_losses, last_epochs, strict=True)]

    def compute_validation_curves(self, validation_set: ValidationSet, member_count: int) -> list[Float64Array]:
        """Return each model's loss by epoch, like `compute_training_curves`, with NaN where it has no snapshot."""
        snapshot_epochs = np.array(list(self.snapshot_indices))
        last_epochs = self.last_epochs.reshape(-1, member_count).max(axis=1)
        snapshot_count = 1 + snapshot_epochs.searchsorted(last_epochs.max())
        weight_count = self.snapshots.shape[2]
        weights = self.snapshots[:, :snapshot_count].reshape(-1, member_count, snapshot_count, weight_count)
        losses = validation_set.compute_losses(weights.swapaxes(1, 2).reshape(-1, member_count, weight_count))
        epoch_indices = np.minimum(snapshot_epochs[:snapshot_count], last_epochs[:, None]) - 1
        curves = np.full((len(last_epochs), last_epochs.max()), np.nan)
        curves[np.arange(len(curves))[:, None], epoch_indices] = losses.reshape(-1, snapshot_count)
        return [curve[:last_epoch] for curve, last_epoch in zip(curves, last_epochs, strict=True)]
