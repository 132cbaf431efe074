"""The hyperparameters of a learner that a search may vary, and the grids that it tries."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:  # It imports the engine, which worker processes do not need.
    from foldwise.estimators.dataset import Dataset

type ParamGrid = dict[str, Any]  # A list of values, or a distribution, by hyperparameter name.


class SearchSpace(Protocol):
    """The source of a learner's grids. `metric` is the name of the selection metric."""

    @property
    def has_thorough_grids(self) -> bool:
        """Whether `build_grids` returns more candidates for `effort="thorough"` than for "normal"."""
        ...

    def accepts_param(self, name: str) -> bool:
        """Return whether a search may vary the hyperparameter `name`."""
        ...

    def is_common_param(self, name: str) -> bool:
        """Return whether one value of the hyperparameter `name` can apply to all of the built-in candidates."""
        ...

    def build_grids(self, user_grid: ParamGrid, effort: str, dataset: Dataset, metric: str) -> list[ParamGrid]:
        """Return the grids to search: those that follow from `user_grid`, or the defaults if it is empty."""
        ...

    def build_proposal_grids(self, dataset: Dataset, metric: str) -> list[ParamGrid]:
        """Return the grids from which a sampler proposes candidates after the default ones."""
        ...


@dataclass(frozen=True)
class StaticSearchSpace:
    """A search space that does not depend on the dataset, the effort or the metric."""

    param_names: Collection[str] = ()
    default_grid: ParamGrid = field(default_factory=dict)

    @property
    def has_thorough_grids(self) -> bool:
        """False, because every effort has the same grid."""
        return False

    def accepts_param(self, name: str) -> bool:
        """Return whether `name` is one of `param_names`."""
        return name in self.param_names

    def is_common_param(self, name: str) -> bool:
        """Return whether there is a `default_grid`, and it does not vary `name`."""
        return bool(self.default_grid) and name not in self.default_grid

    def build_grids(self, user_grid: ParamGrid, effort: str, dataset: Dataset, metric: str) -> list[ParamGrid]:
        """Return `user_grid`, or `default_grid` if it is empty."""
        return [user_grid or self.default_grid]

    def build_proposal_grids(self, dataset: Dataset, metric: str) -> list[ParamGrid]:
        """Return `default_grid`."""
        return [self.default_grid]
