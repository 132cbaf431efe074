"""The names of a model's inputs, and the affine map from each feature's own units to its input."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Self

import numpy as np

from foldwise.preprocessing.encoder import Encoder
from foldwise.preprocessing.features import Schema
from foldwise.utils.arrays import Float64Array

CYCLE_NAMES = ("year", "week", "day")  # In the order of `CYCLE_PERIODS_DAYS`.
DATE_SUFFIXES = ("", *(f" {function}({cycle})" for function in ("sin", "cos") for cycle in CYCLE_NAMES))
CALENDAR_FIELD_NAMES = ("weekday", "day_of_month", "day_of_year", "nth_weekday", "last_weekday")


@dataclass(frozen=True)
class InputScaling:
    """Named values, which a model receives as `(value - center) * factor`."""

    names: Sequence[str]
    centers: Float64Array
    factors: Float64Array

    @classmethod
    def create_identity(cls, names: Iterable[str]) -> Self:
        """Return the scaling of values that a model receives unchanged."""
        names = list(names)
        return cls(names, np.zeros(len(names)), np.ones(len(names)))

    @classmethod
    def from_encoder(cls, encoder: Encoder, schema: Schema) -> Self:
        """Describe the output of `encoder`. Robust scaling is not affine, so its values are the encoded ones."""
        scaling = cls.create_identity(_iter_input_names(encoder, schema))
        if not encoder.is_robust:
            scaling.centers[: len(encoder.centers)] = encoder.centers
            scaling.factors[: len(encoder.centers)] = encoder.inverse_scales
        return scaling

    @classmethod
    def concatenate(cls, scalings: Sequence[Self]) -> Self:
        """Return the inputs of all `scalings`, in order."""
        return cls(
            [name for scaling in scalings for name in scaling.names],
            np.concatenate([scaling.centers for scaling in scalings]),
            np.concatenate([scaling.factors for scaling in scalings]),
        )

    def select_inputs(self, indices: Sequence[int]) -> Self:
        """Return the inputs at `indices`."""
        indices = list(indices)
        return type(self)([self.names[index] for index in indices], self.centers[indices], self.factors[indices])

    def apply_scaler(self, centers: Float64Array | float, factors: Float64Array | float) -> Self:
        """Return the result of a further step that computes `(input - centers) * factors`."""
        return type(self)(self.names, self.centers + centers / self.factors, self.factors * factors)


def _iter_input_names(encoder: Encoder, schema: Schema) -> Iterator[str]:
    """Yield a name for each input of a network, in the order that `Encoder` documents."""
    numeric_names = [
        name + suffix
        for name, date_features in groupby(schema.numeric_source_names)
        for suffix, _ in zip(DATE_SUFFIXES, date_features, strict=False)
    ]
    categorical_names = list(schema.categories)
    yield from numeric_names
    yield from (f"{numeric_names[index]} is missing" for index in encoder.missing_indicator_indices)
    for index, code in encoder.one_hot_categories:
        if index >= len(categorical_names):
            yield f"tree {index - len(categorical_names) + 1} leaf {code + 1}"
            continue
        name = categorical_names[index]
        categories = schema.categories[name]
        yield f"{name}={categories[code]}" if code < len(categories) else f"{name} is missing"

    target_column_numbers = range(1, encoder.target_encodings.shape[1] + 1)
    for index in encoder.target_encoded_indices:
        yield from (f"{categorical_names[index]} target encoding {number}" for number in target_column_numbers)
    for index, calendar_field, code in encoder.calendar_indicators:
        yield f"{numeric_names[index]} {CALENDAR_FIELD_NAMES[calendar_field]}={code}"
    for index, word_id in encoder.word_indicators:
        name, vocabulary = schema.vocabularies[index]
        yield f'{name} contains "{vocabulary[word_id - 1]}"'
    for name in schema.text_feature_names if len(encoder.word_coefficients) else ():
        yield from (f"{name} text score {number}" for number in target_column_numbers)
    yield from (f"forest score {number}" for number in range(1, encoder.forest_score_count + 1))
    for index, bins in groupby(encoder.piecewise_feature_indices):
        yield from (f"{numeric_names[index]} bin {number}" for number, _ in enumerate(bins, start=1))
