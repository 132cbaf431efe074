"""The model interface: a `Learner` is fitted, and a `FittedModel` predicts.

A learner delegates to one object for each concern other than fitting: `LearnerTraits`, `SearchSpace`, `CostModel` and
`ModelDescription`. Worker processes import this module, so it must not import the engine.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, cast

import numpy as np

from foldwise.estimators.cost_model import CostModel
from foldwise.estimators.search_space import SearchSpace, StaticSearchSpace
from foldwise.utils.arrays import Array, Float64Array, Int32Array
from foldwise.utils.shared_cache import SharedCache

if TYPE_CHECKING:
    from foldwise.estimators.dataset import Dataset
    from foldwise.estimators.monotonic import MonotonicConstraints
    from foldwise.preprocessing.detrending import Timeline
    from foldwise.preprocessing.features import Features, Schema

type Params = dict[str, Any]
type ProgressCallback = Callable[[float], None]  # Receives the fraction of a fit completed since the last call.
type FitTask = Callable[[ProgressCallback], BatchResult]

DIVERGED = "diverged"


def ignore_progress(fraction: float) -> None:
    """Discard a progress update."""


@dataclass(frozen=True)
class SplitData:
    """One train/test split of a dataset, with a cache of the encodings that its fits have in common."""

    dataset: Dataset
    train_indices: Int32Array
    test_indices: Int32Array
    train_sample_indices: Int32Array  # Training rows that are also predicted, to measure overfitting.
    seed: int
    is_final: bool  # Whether this is a search's refit on all rows.
    keep_models: bool  # Whether to return the fitted models in addition to their predictions.
    timeline: Timeline | None = None
    has_frequency_weights: bool = False  # Whether a sample weight of 2 must equal a duplicated row, as in scikit-learn.
    records_validation_curves: bool = False  # Whether to measure the loss on the test rows along training.
    cache: SharedCache = field(default_factory=SharedCache)


@dataclass(frozen=True)
class BatchResult:
    """The result of fitting one batch of learners on one split."""

    errors: list[str | None]
    test_outputs: Array  # [learner, test row, output], or [learner, test row] records from `Predictions.to_records`.
    train_outputs: Array  # The same for the split's `train_sample_indices`.
    losses: Float64Array  # [learner, epoch], with NaN after a learner has stopped early.
    elapsed_seconds: float
    fitted_models: Sequence[FittedModel] = ()  # Empty unless the split has `keep_models`.
    # The same as `losses` on the test rows, with NaN at the epochs that were not measured. Empty if none was.
    validation_losses: Float64Array = field(default_factory=lambda: stack_curves([]))


def stack_curves(curves: Sequence[Float64Array]) -> Float64Array:
    """Return curves of any lengths as one [curve, epoch] array, padded with NaN."""
    stacked = np.full((len(curves), max(map(len, curves), default=0)), np.nan)
    for row, curve in zip(stacked, curves, strict=True):
        row[: len(curve)] = curve
    return stacked


@dataclass(frozen=True, kw_only=True)
class LearnerTraits:
    """The properties of a learner on which a search branches."""

    algorithm: str | None = None  # The name under which CPU time is reported. None means the model's name.
    holds_gil: bool = False  # Whether parallel fits need separate processes.
    is_ensembled: bool = False  # Whether a search of the default space selects an ensemble.
    is_user_estimator: bool = False  # Whether candidates must rank as in scikit-learn's searches.
    uses_raw_columns: bool = False  # Whether it takes the user's columns unchanged, instead of encoded features.
    has_probabilities: bool = True
    has_extended_outputs: bool = False  # Whether it fills the optional fields of `Predictions`.
    monotonic: MonotonicConstraints | None = None  # The constraints that every fit guarantees.
    has_loss_curves: bool = False  # Whether it trains in epochs, and can record validation curves.
    reports_loss: bool = False  # Whether `BatchResult.losses` ends with the model's log loss or squared error.


@dataclass(frozen=True)
class ModelDescription:
    """The text that reports use for a model."""

    title: str  # The algorithm, as a noun phrase.

    def format_specification(self, row_count: int) -> str:
        """Describe the final fit on `row_count` rows, with every hyperparameter needed to reproduce it."""
        return self.title


class Learner(ABC):
    """An immutable model configuration: everything that determines a fit except the data and the seed.

    A new model is a frozen dataclass that implements `compute_fingerprint` and `make_fit_task`.
    """

    @property
    def traits(self) -> LearnerTraits:
        """The properties on which a search branches."""
        return LearnerTraits()

    @property
    def search_space(self) -> SearchSpace:
        """The hyperparameters that a search may vary."""
        return StaticSearchSpace()

    @property
    def cost_model(self) -> CostModel:
        """The estimates from which fits are batched and scheduled."""
        return CostModel()

    @property
    def description(self) -> ModelDescription:
        """The text that reports use for this model."""
        return ModelDescription(type(self).__name__)

    @abstractmethod
    def compute_fingerprint(self) -> str:
        """Return the hyperparameters as deterministic text, from which seeds and run IDs are derived."""

    @abstractmethod
    def make_fit_task(self, batch: Sequence[Self], seeds: Sequence[int], split: SplitData) -> FitTask:
        """Return a callable that fits `batch` on `split` and predicts. It must be picklable if `traits.holds_gil`."""

    def get_code_fingerprints(self) -> set[tuple[str, str]]:
        """Return the library version and the user-defined methods of each external class that a fit runs."""
        return set()

    def check_dataset(self, dataset: Dataset) -> None:  # noqa: B027
        """Raise an InputError if this learner cannot be fitted on `dataset`."""

    def build_candidates(
        self, model_name: str, grid_points: Sequence[Params], dataset: Dataset
    ) -> list[tuple[Params, Self]]:
        """Return, for each grid point, the hyperparameters to display and a copy of this learner that has them."""
        return [(point, replace(cast(Any, self), **point) if point else self) for point in grid_points]

    def apply_constraints(self, monotonic: MonotonicConstraints) -> Self | None:
        """Return a copy whose predictions are monotonic by construction, or None if this learner cannot be."""
        return None

    def adjust_for_ensemble(self, ensemble_weight: float) -> Self:
        """Return the learner to refit when this one has `ensemble_weight` in the final model."""
        return self


class FittedModel(Protocol):
    """A fitted learner. `persistence.components` finds the codec that stores it by its `kind`."""

    kind: ClassVar[str]
    is_native: ClassVar[bool] = False  # Whether it holds only arrays, is thread-safe, and maps infinite input to NaN.

    @property
    def has_probabilities(self) -> bool:
        """Whether the outputs of a classifier are probabilities, as opposed to decision values."""
        return True

    def add_outputs(self, features: Features, row_indices: Int32Array, weight: float, out: Float64Array) -> None:
        """Add `weight` times the [row, class] probabilities, or the [row, 1] predicted values, to `out`."""
        ...

    def get_buffer_width(self, features: Features, output_count: int) -> int:
        """Return the number of intermediate values that the prediction of one row keeps in memory."""
        return features.estimated_encoded_width

    def is_compatible_with(self, schema: Schema, class_count: int) -> bool:
        """Return whether a loaded model's arrays have the shapes that `schema` and `class_count` require."""
        return True
