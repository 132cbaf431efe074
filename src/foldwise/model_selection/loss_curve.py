"""The part of a fit's loss curves that a search retains."""

from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from foldwise.estimators.base import BatchResult
from foldwise.utils.arrays import Array, BoolArray, Float64Array

MAX_LOSS_CURVE_SPLITS = 10  # Loss curves are retained only for the first splits.
MAX_LOSS_CURVE_POINTS = 200


class LossCurve(NamedTuple):
    """One candidate's losses on one split, at evenly spaced epochs and at each epoch with a validation loss."""

    epochs: Array  # Counted from 1.
    losses: Float64Array
    validation_losses: Float64Array  # NaN where it was not measured.

    @classmethod
    def from_result(cls, result: BatchResult, position: int) -> Self:
        """Extract the curves of the learner at `position` in its batch."""
        losses = result.losses[position]
        known_indices = (~np.isnan(losses)).nonzero()[0]
        epoch_count = 1 + int(known_indices[-1]) if len(known_indices) else 1
        if result.validation_losses.size:
            validation_losses = result.validation_losses[position, :epoch_count]
        else:
            validation_losses = np.full(epoch_count, np.nan)
        epoch_indices = (_select_even_epochs(epoch_count) | ~np.isnan(validation_losses)).nonzero()[0]
        return cls(epoch_indices + 1, losses[epoch_indices], validation_losses[epoch_indices])


@lru_cache(maxsize=16)
def _select_even_epochs(epoch_count: int) -> BoolArray:
    """Return a mask of at most `MAX_LOSS_CURVE_POINTS` evenly spaced epochs, including the first and the last."""
    mask = np.zeros(epoch_count, bool)
    mask[np.linspace(0, epoch_count - 1, min(epoch_count, MAX_LOSS_CURVE_POINTS), dtype=np.int32)] = True
    return mask
