"""The selected model of a search, as a scikit-learn estimator."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.metaestimators import available_if

from foldwise.estimators.base import FittedModel, Learner
from foldwise.estimators.base_estimator import BaseTableClassifier, BaseTableEstimator, BaseTableRegressor, FitPlan
from foldwise.estimators.neural_network.estimators import NetClassifier, NetRegressor
from foldwise.estimators.neural_network.learner import NetworkLearner
from foldwise.estimators.neural_network.training import FittedNetwork
from foldwise.estimators.params import derive_seed
from foldwise.estimators.predictor import Predictor
from foldwise.estimators.sklearn_adapter.introspection import allows_nan
from foldwise.estimators.sklearn_adapter.learner import (
    FittedEstimator,
    SklearnLearner,
    predict_estimator_classes,
    uses_estimator_predict,
)
from foldwise.utils.arrays import Array, Float64Array
from foldwise.utils.exceptions import InputError


def to_estimator(predictor: Predictor) -> NetClassifier | NetRegressor | ChosenClassifier | ChosenRegressor:
    """Wrap a predictor in a fitted estimator: a `Net*` for a single network, and otherwise a `Chosen*`."""
    first_model = predictor.components[0]
    if len(predictor.components) == 1 and isinstance(first_model, FittedNetwork):
        params = first_model.config.to_estimator_params()
        if predictor.classes:
            del params["loss"]
            return NetClassifier(**params)._restore_fit(predictor)
        del params["class_weight"]
        return NetRegressor(**params)._restore_fit(predictor)
    learners = tuple(map(_get_learner, predictor.components))
    if predictor.classes:
        return ChosenClassifier(learners, predictor.ensemble_weights)._restore_fit(predictor)
    return ChosenRegressor(learners, predictor.ensemble_weights)._restore_fit(predictor)


def _get_learner(fitted_model: FittedModel) -> Learner | None:
    """Return the learner that fits `fitted_model` again, or None if the model does not record it."""
    if isinstance(fitted_model, FittedNetwork):
        return NetworkLearner(fitted_model.config)
    return getattr(fitted_model, "learner", None)


class _BaseChosen(BaseTableEstimator):
    """A weighted average of learners. `fit` trains each of them, and keeps the weights."""

    def __init__(self, learners: Sequence[Learner | None], shares: Sequence[float]) -> None:
        self.learners = learners
        self.shares = shares

    def _build_fit_plan(self) -> FitPlan:
        learners = [learner for learner in self.learners if learner is not None]
        if len(learners) < len(self.learners):
            raise InputError("The model cannot be fitted again, because one of its components has no `learner`.")
        seeds = [derive_seed(index) for index in range(len(learners))]
        return FitPlan(learners=learners, ensemble_weights=self.shares, seeds=seeds, shuffle_seed=0)

    @property
    def estimators_(self) -> list[Any]:
        """The fitted components. An external estimator is returned unwrapped, and expects the input it was given."""
        return [
            model.learner.estimator
            if isinstance(model, FittedEstimator)
            else to_estimator(replace(self.predictor_, components=(model,), ensemble_weights=(1.0,)))
            for model in self.predictor_.components
        ]

    @property
    def shares_(self) -> tuple[float, ...]:
        """The ensemble weight of each of `estimators_`."""
        return self.predictor_.ensemble_weights

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = all(
            allows_nan(learner.estimator)
            for learner in self.learners
            if isinstance(learner, SklearnLearner) and learner.traits.uses_raw_columns
        )
        return tags

    def __repr__(self) -> str:
        titles = [learner.description.title if learner else "a model" for learner in self.learners]
        components = ", ".join(f"{weight:.3g} of {title}" for weight, title in zip(self.shares, titles, strict=True))
        return f"{type(self).__name__}({components})"


def _has_predict_proba(model: _BaseChosen) -> bool:
    return all(learner is None or learner.traits.has_probabilities for learner in model.learners)


def _has_decision_function(model: _BaseChosen) -> bool:
    learner, *other_learners = model.learners
    if other_learners or not isinstance(learner, SklearnLearner):
        return False
    return hasattr(learner.estimator, "decision_function")


class ChosenClassifier(BaseTableClassifier, _BaseChosen):
    """The classifier that a search selected, if it is an ensemble or an external estimator.

    Get one from `Result.model`. It reads rows as the search did, and so does a clone that is fitted on other rows.

    Parameters
    ----------
    learners : sequence of Learner
        The configuration of each component.
    shares : sequence of float
        The ensemble weight of each component.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    estimators_ : list
        The fitted components.
    shares_ : tuple of float
        The ensemble weight of each fitted component.

    Examples
    --------
    >>> import foldwise as fw
    >>> from sklearn.datasets import load_iris
    >>> model = fw.evaluate(*load_iris(return_X_y=True), model="tree", k=3).model
    >>> model
    ChosenClassifier(1 of a decision tree)
    >>> model.shares_
    (1.0,)
    """

    @available_if(_has_predict_proba)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Float64Array:
        """Return the class probabilities of shape (n_samples, n_classes), in the order of `classes_`."""
        return self._predict_outputs(X)

    @available_if(_has_decision_function)  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Float64Array:
        """Return the decision values of the model's only component."""
        X = self._validate_prediction_input(X)
        schema = self.predictor_.schema
        model = self.predictor_.components[0]
        assert isinstance(model, FittedEstimator)
        chunk_scores = [
            model.call_estimator(
                lambda estimator, X_chunk: estimator.decision_function(X_chunk),
                schema.extract_features(table, X),
                np.arange(table.row_count, dtype=np.int32),
            )
            for table in schema.read_chunks(X)
        ]
        return np.concatenate(chunk_scores)

    def _predict_class_indices(self, X: Any) -> Array:
        predictor = self.predictor_
        if uses_estimator_predict(predictor):
            return predictor.map_chunks(X, lambda table: predict_estimator_classes(predictor, table, X))
        return super()._predict_class_indices(X)


class ChosenRegressor(BaseTableRegressor, _BaseChosen):
    """The regressor that a search selected, if it is an ensemble or an external estimator.

    Get one from `Result.model`. It reads rows as the search did, and so does a clone that is fitted on other rows.

    Parameters
    ----------
    learners : sequence of Learner
        The configuration of each component.
    shares : sequence of float
        The ensemble weight of each component.

    Attributes
    ----------
    estimators_ : list
        The fitted components.
    shares_ : tuple of float
        The ensemble weight of each fitted component.

    Examples
    --------
    >>> import foldwise as fw
    >>> from sklearn.datasets import load_diabetes
    >>> fw.evaluate(*load_diabetes(return_X_y=True), model="linear", k=3).model
    ChosenRegressor(1 of ridge regression)
    """
