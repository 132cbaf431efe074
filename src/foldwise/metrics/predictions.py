"""Containers for out-of-fold predictions.

An entry is one prediction of one row: a row that several splits hold out has several entries.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from foldwise.utils.arrays import Array


@dataclass(frozen=True, slots=True, eq=False)
class Predictions:
    """Predictions for a sequence of entries, optionally with a leading model axis.

    Native models give only `outputs`. A scikit-learn estimator is queried as scikit-learn's scorers would query it,
    which fills the optional fields too; such predictions are called extended. Indexing applies to the leading axes
    of every field.
    """

    outputs: Array  # [..., entry, class] probabilities, or [..., entry, 1] values for regression
    ranking_scores: Array | None = None  # [..., entry, class] decision values, for ranking metrics
    predicted_classes: Array | None = None  # [..., entry] class indices from the estimator's own `predict`
    scorer_values: Array | None = None  # [..., entry] a scorer's value for the entry's whole split, or NaN

    def __len__(self) -> int:
        return len(self.outputs)

    def __iter__(self) -> Iterator[Predictions]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> Predictions:
        return Predictions(**{name: values[index] for name, values in self.get_fields().items()})

    @property
    def size(self) -> int:
        """The number of values in all fields."""
        return sum(values.size for values in self.get_fields().values())

    def get_fields(self) -> dict[str, Array]:
        """Return the fields that are present, by name."""
        return {name: values for name in self.__slots__ if (values := getattr(self, name)) is not None}

    def get_ranking_scores(self) -> Array:
        """Return `ranking_scores`, which default to the outputs."""
        return self.outputs if self.ranking_scores is None else self.ranking_scores

    def get_predicted_classes(self) -> Array:
        """Return `predicted_classes`, which default to the argmax of the outputs."""
        return self.outputs.argmax(-1) if self.predicted_classes is None else self.predicted_classes

    def to_float64(self) -> Predictions:
        """Return a copy with float64 outputs."""
        return Predictions(
            self.outputs.astype(np.float64), self.ranking_scores, self.predicted_classes, self.scorer_values
        )

    def to_extended(self, class_count: int) -> Predictions:
        """Fill each absent field with its default, so that native and scikit-learn models can be stacked.

        `class_count` is 0 for regression, where `scorer_values` is the only optional field.
        """
        outputs = np.asarray(self.outputs, np.float64)
        scorer_values = np.full(outputs.shape[:-1], np.nan) if self.scorer_values is None else self.scorer_values
        if not class_count:
            return Predictions(outputs, scorer_values=scorer_values)
        return Predictions(
            outputs,
            ranking_scores=np.asarray(self.get_ranking_scores(), np.float64),
            predicted_classes=np.asarray(self.get_predicted_classes(), np.intp),
            scorer_values=scorer_values,
        )

    def to_records(self, record_dtype: DTypeLike) -> Array:
        """Pack the fields into one structured array [..., entry], for storage or transfer between processes."""
        records = np.empty(self.outputs.shape[:-1], record_dtype)
        self.copy_to_records(records)
        return records

    def copy_to_records(self, records: Array) -> None:
        """Copy into a structured array from `make_record_dtype`. Every field of `records` must be present."""
        for name in records.dtype.names or ():
            records[name] = getattr(self, name)


type PredictionsLike = Predictions | Array


def as_predictions(predictions: PredictionsLike) -> Predictions:
    """Wrap an array of outputs, or a structured array from `Predictions.to_records`, without copying it."""
    if isinstance(predictions, Predictions):
        return predictions
    if predictions.dtype.names is None:
        return Predictions(predictions)
    return Predictions(**{name: predictions[name] for name in predictions.dtype.names})


def make_record_dtype(class_count: int, is_extended: bool) -> np.dtype[np.void]:
    """Return the structured dtype of one entry. Native probabilities are float32, which halves their memory."""
    output_dtype = np.float32 if class_count and not is_extended else np.float64
    fields: list[Any] = [("outputs", output_dtype, (class_count or 1,))]
    if is_extended and class_count:
        fields += [("ranking_scores", np.float64, (class_count,)), ("predicted_classes", np.intp)]
    if is_extended:
        fields.append(("scorer_values", np.float64))
    return np.dtype(fields)


def stack_predictions(predictions: Sequence[Predictions]) -> Predictions:
    """Stack predictions that have the same fields along a new leading axis."""
    return _join_fields(np.stack, predictions)


def concatenate_predictions(predictions: Sequence[Predictions]) -> Predictions:
    """Concatenate predictions that have the same fields along their leading axis."""
    return _join_fields(np.concatenate, predictions)


def _join_fields(join_arrays: Callable[[list[Array]], Array], predictions: Sequence[Predictions]) -> Predictions:
    field_names = predictions[0].get_fields()
    return Predictions(**{name: join_arrays([getattr(item, name) for item in predictions]) for name in field_names})


@dataclass(frozen=True)
class LazyPredictions:
    """The predictions of many models, loaded one model at a time so that they need not all be in memory."""

    model_count: int
    load_predictions: Callable[[int], Predictions]

    def __len__(self) -> int:
        return self.model_count

    def __iter__(self) -> Iterator[Predictions]:
        return map(self.load_predictions, range(self.model_count))

    def __getitem__(self, model_index: int | slice) -> Predictions:
        if isinstance(model_index, slice):
            return stack_predictions([self.load_predictions(index) for index in range(self.model_count)[model_index]])
        return self.load_predictions(model_index)


type ModelPredictions = LazyPredictions | Predictions  # indexed by model


def average_predictions(
    predictions: ModelPredictions | Mapping[int, Predictions], ensemble_weights: Mapping[int, float]
) -> Predictions:
    """Return the weighted mean of the outputs of the models in `ensemble_weights`.

    A single model's predictions are returned unchanged, with their optional fields.
    """
    if len(ensemble_weights) == 1:
        return predictions[next(iter(ensemble_weights))]
    terms = (weight * predictions[index].outputs.astype(np.float64) for index, weight in ensemble_weights.items())
    return Predictions(np.asarray(sum(terms)))
