"""The `Learner` and the `FittedModel` for scikit-learn-compatible estimators.

An estimator that scikit-learn could fit on the user's data gets that data unchanged. scikit-learn is slow to import,
so the modules that need it are imported on first use.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from foldwise.estimators.base import FitTask, FittedModel, Learner, LearnerTraits, ModelDescription, Params, SplitData
from foldwise.estimators.dataset import Dataset
from foldwise.estimators.fingerprint import compute_code_fingerprint, compute_value_fingerprint
from foldwise.estimators.monotonic import MonotonicConstraints, build_feature_directions
from foldwise.estimators.predictor import Predictor
from foldwise.estimators.search_space import ParamGrid, StaticSearchSpace
from foldwise.estimators.sklearn_adapter.built_in import BUILT_IN_MODELS
from foldwise.estimators.sklearn_adapter.column_types import ColumnTypes, get_column_types, restore_column_types
from foldwise.estimators.sklearn_adapter.introspection import (
    accepts_sample_weight,
    clone_estimator,
    format_estimator,
    format_exception,
    get_final_step,
    list_nested_estimators,
)
from foldwise.io import Table
from foldwise.preprocessing.encoder import Encoder
from foldwise.preprocessing.features import Features, Schema
from foldwise.utils.arrays import Array, Float64Array, Int32Array
from foldwise.utils.exceptions import InputError, format_suggestion
from foldwise.utils.messages import Param

if TYPE_CHECKING:
    from foldwise.estimators.sklearn_adapter.fitting import FitData

# The user's columns unchanged, the numeric features without encoding, or the output of an `Encoder`.
type InputFormat = Literal["own", "numbers", "encoded"]

MONOTONIC_PARAM = "monotonic_cst"
# With these losses, histogram gradient boosting recomputes each leaf's value after it has applied the constraints.
NON_MONOTONIC_LOSSES = ("absolute_error", "quantile")


@dataclass(frozen=True)
class EstimatorDescription(ModelDescription):
    """The text that reports use for an estimator."""

    estimator: Any
    is_encoded: bool

    def format_specification(self, row_count: int) -> str:
        """Return the estimator's constructor call, and the encoding of its input if there is one."""
        call = format_estimator(self.estimator)
        text = call if call.startswith(self.title) else f"{self.title}, as {call}"
        return f"{text}, on standardized numbers and one-hot encoded categories" if self.is_encoded else text


@dataclass(frozen=True)
class SklearnLearner(Learner):
    """An estimator, with the format of its input and the arguments of its `fit`."""

    estimator: Any
    input_format: InputFormat = "encoded"
    built_in_title: str = ""  # The title of a built-in model. Empty for the user's estimator.
    default_grid: ParamGrid = field(default_factory=dict)
    fit_params: Params = field(default_factory=dict)  # Keyword arguments of `fit`.
    sklearn_config: Params = field(default_factory=dict)  # The scikit-learn options that the user has changed.
    scorer: Callable[..., float] | None = None
    monotonic: MonotonicConstraints | None = None

    def __sklearn_clone__(self) -> Self:
        """Return a copy without the fitted state that the learner of a `FittedEstimator` has."""
        return replace(self, estimator=clone_estimator(self.estimator))

    @property
    def traits(self) -> LearnerTraits:
        """The traits of an estimator. The built-in ones release the GIL."""
        return LearnerTraits(
            holds_gil=not self.built_in_title,
            is_user_estimator=not self.built_in_title,
            uses_raw_columns=self.input_format == "own",
            has_probabilities=hasattr(self.estimator, "predict_proba"),
            has_extended_outputs=True,
            monotonic=self.monotonic,
        )

    @property
    def search_space(self) -> StaticSearchSpace:
        """The estimator's parameters, nested ones included."""
        return StaticSearchSpace(self.estimator.get_params().keys(), self.default_grid)

    @property
    def description(self) -> EstimatorDescription:
        """The text that reports use for this estimator."""
        final_step, step_prefix = get_final_step(self.estimator)
        class_name = type(final_step).__name__
        default_title = f"a pipeline that ends in {class_name}" if step_prefix else class_name
        return EstimatorDescription(
            self.built_in_title or default_title, self.estimator, self.input_format == "encoded"
        )

    def compute_fingerprint(self) -> str:
        """Return the fingerprint of the estimator, its input format, and any other settings."""
        fingerprint = compute_value_fingerprint(self.estimator) + self.input_format
        if self.fit_params or self.sklearn_config:
            fingerprint += compute_value_fingerprint([self.fit_params, self.sklearn_config])
        if self.monotonic:
            fingerprint += compute_value_fingerprint(self.monotonic)
        return fingerprint

    def get_code_fingerprints(self) -> set[tuple[str, str]]:
        """Return the code fingerprint of each nested estimator's class and base classes."""
        estimators = list_nested_estimators(self.estimator)
        return {compute_code_fingerprint(cls) for estimator in estimators for cls in type(estimator).__mro__}

    def check_dataset(self, dataset: Dataset) -> None:
        """Raise an InputError if `dataset` has sample weights or constraints that the estimator cannot take."""
        build_feature_directions(self.monotonic, dataset)
        if self.monotonic and getattr(self.estimator, "loss", None) in NON_MONOTONIC_LOSSES:
            raise InputError(
                t"Boosting cannot guarantee {Param('monotonic')} with the loss {self.estimator.loss}. "
                t"Use another loss, or {Param('model', 'net')}."
            )
        final_step, _ = get_final_step(self.estimator)
        if dataset.is_weighted and not accepts_sample_weight(final_step):
            raise InputError(
                t"{type(final_step).__name__} cannot train with sample weights. Omit {Param('weight')}, or that model."
            )

    def apply_constraints(self, monotonic: MonotonicConstraints) -> Self | None:
        """Return a copy with the constraints, if this is a built-in tree model or the constant baseline."""
        is_constant = self.built_in_title == BUILT_IN_MODELS["baseline"].regressor.title
        is_tree_model = bool(self.built_in_title) and hasattr(self.estimator, MONOTONIC_PARAM)
        return replace(self, monotonic=monotonic) if is_constant or is_tree_model else None

    def _build_constrained_estimator(self, dataset: Dataset, encoder: Encoder | None) -> Any:
        """Return the estimator, with a direction for each column that `encoder` writes if there are constraints."""
        if not (self.monotonic and encoder and hasattr(self.estimator, MONOTONIC_PARAM)):
            return self.estimator
        directions = build_feature_directions(self.monotonic, dataset)
        column_directions = np.pad(directions, (0, encoder.encoded_width - len(directions)))
        return clone_estimator(self.estimator).set_params(**{MONOTONIC_PARAM: column_directions.tolist()})

    def build_candidates(
        self, model_name: str, grid_points: Sequence[Params], dataset: Dataset
    ) -> list[tuple[Params, Self]]:
        """Return a candidate for each grid point. The input format is chosen once per combination of classes."""
        format_by_types: dict[tuple[type, ...], InputFormat] = {}
        candidates = []
        for grid_point in grid_points:
            estimator = self._clone_with_params(model_name, grid_point)
            estimator_types = tuple(map(type, list_nested_estimators(estimator)))
            if estimator_types not in format_by_types:
                format_by_types[estimator_types] = self._choose_input_format(estimator, dataset)
            learner = replace(self, estimator=estimator, input_format=format_by_types[estimator_types])
            candidates.append((dict(grid_point), learner))
        return candidates

    def _choose_input_format(self, estimator: Any, dataset: Dataset) -> InputFormat:
        from foldwise.estimators.sklearn_adapter.input_format import needs_encoding

        if self.built_in_title:
            return "encoded"
        fit_data = self._build_fit_data(dataset, dataset.features.passthrough_data)
        return "encoded" if needs_encoding(estimator, dataset, fit_data) else "own"

    def _clone_with_params(self, model_name: str, overrides: Params) -> Any:
        estimator = clone_estimator(self.estimator)
        # Outer parameters are set first, because they may replace the estimators to which the nested ones belong.
        for name in sorted(overrides, key=lambda name: name.count("__")):
            try:
                estimator.set_params(**{name: clone_estimator(overrides[name])})
            except Exception as error:
                valid_names = estimator.get_params()
                hint = str(error) if name in valid_names else format_suggestion(name, valid_names)
                raise InputError(
                    f'The model {model_name} has no parameter "{name}" that accepts {overrides[name]!r}. {hint}'
                ) from error
        return estimator

    def make_fit_task(self, batch: Sequence[Self], seeds: Sequence[int], split: SplitData) -> FitTask:
        """Return a callable that fits this estimator, which is the only one of `batch`."""
        from foldwise.estimators.sklearn_adapter.fitting import EstimatorFitTask

        dataset = split.dataset
        encoder = None
        X = dataset.features.passthrough_data
        if self.input_format == "encoded":
            encoder, X = split.cache.get_or_create(Encoder, partial(_encode_split, split))

        def wrap_estimator(estimator: Any, class_indices: Int32Array) -> FittedModel:
            learner = replace(self, estimator=estimator, fit_params={}, scorer=None)
            return FittedEstimator(learner, encoder, class_indices, len(dataset.classes), get_column_types(X))

        return EstimatorFitTask(
            estimator=self._build_constrained_estimator(dataset, encoder),
            fit_data=self._build_fit_data(dataset, X, split.has_frequency_weights),
            train_indices=split.train_indices,
            test_indices=split.test_indices,
            train_sample_indices=split.train_sample_indices,
            seed=seeds[0],
            wrap_estimator=wrap_estimator if split.keep_models else None,
        )

    def _build_fit_data(self, dataset: Dataset, X: Any, has_frequency_weights: bool = False) -> FitData:
        from foldwise.estimators.sklearn_adapter.fitting import FitData

        sample_weight = dataset.sample_weight if dataset.is_weighted else None
        if sample_weight is not None and self.built_in_title and not has_frequency_weights:
            # The strength of a penalty is relative to the sum of the weights, whose unit should not matter.
            sample_weight = sample_weight / sample_weight[dataset.used_mask].mean()
        return FitData(
            X=X,
            y=dataset.y,
            class_labels=dataset.class_labels,
            sample_weight=sample_weight,
            groups=dataset.groups,
            times=dataset.times,
            fit_params=self.fit_params,
            sklearn_config=self.sklearn_config,
            scorer=self.scorer,
        )


def _encode_split(split: SplitData) -> tuple[Encoder, Array]:
    """Fit an encoder on the training rows of `split`, and return it with all rows encoded."""
    features = split.dataset.features
    encoder = Encoder.fit(features, split.train_indices, split.dataset.sample_weight[split.train_indices])
    return encoder, encoder.transform(features, np.arange(len(features), dtype=np.int32))


@dataclass(frozen=True)
class FittedEstimator(FittedModel):
    """A fitted estimator, with the encoder or the column types that it was fitted with."""

    learner: SklearnLearner
    encoder: Encoder | None
    class_indices: Int32Array  # The class index for each of the estimator's `classes_`.
    class_count: int  # The number of classes, or 0 for a numeric target.
    column_types: ColumnTypes
    kind = "estimator"
    predicts_classes: ClassVar[bool] = True  # Whether the estimator's `predict` determines the class, not its scores.

    @property
    def has_probabilities(self) -> bool:
        """Whether the estimator has `predict_proba`."""
        return self.learner.traits.has_probabilities

    def add_outputs(self, features: Features, row_indices: Int32Array, weight: float, out: Float64Array) -> None:
        """Add `weight` times the result of `predict_outputs` to `out`."""
        out += weight * self.predict_outputs(features, row_indices)

    def predict_outputs(self, features: Features, row_indices: Int32Array) -> Array:
        """Return the estimator's probabilities, decision scores or predicted values."""
        from foldwise.estimators.sklearn_adapter.fitting import predict_outputs

        predict = partial(predict_outputs, class_indices=self.class_indices, class_count=self.class_count)
        return self.call_estimator(predict, features, row_indices)

    def call_estimator[T](self, function: Callable[[Any, Any], T], features: Features, row_indices: Int32Array) -> T:
        """Return `function(estimator, X)`, where `X` holds these rows in the estimator's input format."""
        from sklearn import config_context
        from sklearn.utils import _safe_indexing

        if self.encoder:
            X = self.encoder.transform(features, row_indices)
        else:
            X = features.passthrough_data if self.learner.input_format == "own" else features.numeric_values
            X = restore_column_types(_safe_indexing(X, row_indices), self.column_types)
        try:
            with config_context(**self.learner.sklearn_config):
                return function(self.learner.estimator, X)
        except Exception as error:
            raise InputError(f"The model cannot score these rows: {format_exception(error)}") from error

    def is_compatible_with(self, schema: Schema, class_count: int) -> bool:
        """Return whether the encoder matches `schema`, and every class index is below `class_count`."""
        has_valid_encoder = self.encoder is None or self.encoder.is_compatible_with(schema)
        return has_valid_encoder and set(self.class_indices) <= set(range(class_count))


def uses_estimator_predict(predictor: Predictor) -> bool:
    """Return whether classes come from an estimator's `predict`: it is the only model, and there is no threshold."""
    if not predictor.classes or len(predictor.components) > 1 or predictor.threshold is not None:
        return False
    model = predictor.components[0]
    return isinstance(model, FittedEstimator) and model.predicts_classes


def predict_estimator_classes(predictor: Predictor, table: Table, source: object) -> Int32Array:
    """Return each row's class index from the estimator's `predict`, which may differ from the argmax of its scores.

    `table` was read from `source`, and `predictor` satisfies `uses_estimator_predict`.
    """
    from foldwise.estimators.sklearn_adapter.fitting import predict_class_indices

    model = predictor.components[0]
    assert isinstance(model, FittedEstimator)
    features = predictor.schema.extract_features(table, source)
    predict = partial(predict_class_indices, class_indices=model.class_indices)
    return model.call_estimator(predict, features, np.arange(table.row_count, dtype=np.int32))
