"""The interface through which Python code reads the weights during training, and stops it."""

from collections.abc import Sequence
from typing import Self

from foldwise.utils.arrays import Float32Array


class TrainingObserver:
    """Receive the weights after chosen epochs, and discard them. An iteration of a population counts as an epoch.

    Training returns from its kernel after each observed epoch. The weights do not depend on where it does.
    """

    def get_observed_epochs(self, epoch_count: int) -> Sequence[int]:
        """Return the epochs after which to call `observe_weights`. They ascend from 1, and end with `epoch_count`."""
        return [epoch_count]

    def select_networks(self, networks: slice) -> Self:
        """Return the observer of a subset of the networks, which train together."""
        return self

    def observe_weights(self, epoch: int, flat_weights: Float32Array) -> bool:
        """Read `flat_weights[network, weight]`, and return whether training should stop."""
        return False


NULL_OBSERVER = TrainingObserver()
