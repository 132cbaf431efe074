"""The validation curve of a run: its folds' losses on one axis of epochs."""

from typing import NamedTuple

import numpy as np
import polars as pl

from foldwise.evaluation.record import RunRecord
from foldwise.utils.arrays import Array, Float64Array


class ValidationCurve(NamedTuple):
    """The best candidate's losses as [fold, epoch]. After a fold's last epoch, they repeat its last losses."""

    epochs: Array
    training_losses: Float64Array
    validation_losses: Float64Array
    is_interpolated: bool  # Whether any validation loss is interpolated.
    has_unequal_lengths: bool  # Folds differ in their last epoch under early stopping, or if their sizes differ.

    @property
    def best_index(self) -> int:
        """The index of the epoch with the lowest mean validation loss."""
        return int(self.validation_losses.mean(axis=0).argmin())


def build_validation_curve(record: RunRecord) -> ValidationCurve | None:
    """Align the folds that have a validation loss, or return None if there are none."""
    if record.search is None or "validation_loss" not in record.search.loss_curves.columns:
        return None
    loss_curves = record.search.loss_curves.drop_nulls("validation_loss")
    fold_curves = loss_curves.partition_by("fold")
    epochs = loss_curves["epoch"].unique().sort().to_numpy()
    return ValidationCurve(
        epochs=epochs,
        training_losses=_align_folds(fold_curves, "loss", epochs),
        validation_losses=_align_folds(fold_curves, "validation_loss", epochs),
        is_interpolated=loss_curves["is_interpolated"].any(),
        has_unequal_lengths=len({curve["epoch"][-1] for curve in fold_curves}) > 1,
    )


def _align_folds(fold_curves: list[pl.DataFrame], column: str, epochs: Array) -> Float64Array:
    return np.array([np.interp(epochs, curve["epoch"], curve[column]) for curve in fold_curves])
