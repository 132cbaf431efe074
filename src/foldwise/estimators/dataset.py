"""The features, targets and weights on which learners are fitted."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from foldwise.preprocessing.features import Features, Schema
from foldwise.utils.arrays import Array, BoolArray, Float64Array, Int32Array

EMPTY_SCHEMA = Schema((), (), {})


@dataclass(frozen=True)
class Dataset:
    """All rows of a table. `y` holds indices into `classes`, or target values if `classes` is empty."""

    features: Features
    y: Array
    classes: tuple[Any, ...]
    sample_weight: Float64Array
    groups: Int32Array | None = None
    times: Array | None = None  # Set only if the splits are temporal.
    unused_indices: Int32Array | None = None  # Rows that are in no split, such as those with a missing target.
    schema: Schema = EMPTY_SCHEMA  # The columns from which `features` were extracted.

    @cached_property
    def used_mask(self) -> BoolArray:
        """True for each row that is not in `unused_indices`."""
        mask = np.ones(len(self.y), bool)
        if self.unused_indices is not None:
            mask[self.unused_indices] = False
        return mask

    @cached_property
    def row_count(self) -> int:
        """The number of used rows."""
        return int(self.used_mask.sum())

    @cached_property
    def is_weighted(self) -> bool:
        """Whether any sample weight differs from 1."""
        return bool((self.sample_weight != 1).any())

    @cached_property
    def class_labels(self) -> Array | None:
        """`classes` as an array, or None for a numeric target."""
        return make_label_array(self.classes) if self.classes else None


def make_label_array(classes: tuple[Any, ...]) -> Array:
    """Return class labels as an array. Strings get the object dtype, as in a pandas column."""
    return np.array(classes, object if isinstance(classes[0], str) else None)
