"""Estimates of a learner's CPU time and memory, from which fits are batched and scheduled."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # It imports the engine, which worker processes do not need.
    from foldwise.estimators.dataset import Dataset

# Rough costs per cell of the encoded table, for a learner without a cost model of its own.
FIT_CYCLES_PER_CELL = 3000
PREDICT_CYCLES_PER_CELL = 90


class BatchCost(NamedTuple):
    """The number of learners to fit in one job, and the job's estimated CPU cycles."""

    batch_size: int
    cycles: float


class ResourceEstimate(NamedTuple):
    """A learner's size and prediction cost, estimated before it is fitted."""

    predict_cycles: float  # Per row.
    parameter_count: int | None = None  # None if unknown.
    fit_bytes: int = 0
    encoding_key: Hashable = None  # Learners with equal keys use one encoded copy of a split.


class CostModel:
    """The default cost model: each learner is fitted alone, at a cost proportional to the size of the table."""

    @property
    def batch_key(self) -> Hashable:
        """A key that is equal for learners that one job can fit together, or None for a learner fitted alone."""
        return None

    @property
    def relative_refit_cost(self) -> float:
        """The cost of the final fit, as a multiple of the cost of one fold's fit."""
        return 1

    def estimate_batch_cost(self, dataset: Dataset, row_count: int, pending_count: int = 1) -> BatchCost:
        """Return how many of `pending_count` such learners to fit together on `row_count` rows, and at what cost."""
        return BatchCost(1, FIT_CYCLES_PER_CELL * row_count * dataset.features.estimated_encoded_width)

    def estimate_resources(self, dataset: Dataset) -> ResourceEstimate:
        """Return the memory that a fit needs, and the size and prediction cost of the fitted model."""
        return ResourceEstimate(PREDICT_CYCLES_PER_CELL * dataset.features.estimated_encoded_width)
