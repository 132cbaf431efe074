"""The scikit-learn interface that networks and ensembles have in common."""

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from foldwise.estimators.base import Learner
from foldwise.estimators.dataset import make_label_array
from foldwise.estimators.fit_options import FitOptions
from foldwise.estimators.fitting import build_predictor, fit_learners, prepare_training_data, rename_constraints
from foldwise.estimators.predictor import Predictor
from foldwise.io import is_unnamed_array
from foldwise.utils.arrays import Array, Float64Array
from foldwise.utils.exceptions import InputError

PRESERVED_DTYPES = (np.float64, np.float32, np.int64, np.int32)  # Other numeric arrays are converted to the first.
ARRAY_CHECKS = {"accept_sparse": "csr", "dtype": PRESERVED_DTYPES, "ensure_all_finite": "allow-nan"}
READABLE_DTYPE_KINDS = "biufOU"  # The table reader takes arrays of these kinds without conversion.


class FitPlan(NamedTuple):
    """The learners that an estimator fits, with their ensemble weights and their seeds."""

    learners: Sequence[Learner]
    ensemble_weights: Sequence[float]
    seeds: Sequence[int]
    shuffle_seed: int


class BaseTableEstimator(BaseEstimator):  # type: ignore[misc]
    """An estimator that reads tables itself, and predicts with a `Predictor`."""

    predictor_: Predictor
    # Set on the model of a search. Like the configuration of `set_output`, it is no hyperparameter but is cloned.
    _fit_options = FitOptions()

    def _build_fit_plan(self) -> FitPlan:
        """Validate the hyperparameters, and return what to fit."""
        raise NotImplementedError

    def _encode_targets(self, y: Array) -> tuple[Array, tuple[Any, ...]]:
        """Validate `y`, and return it as `Dataset.y` together with the classes."""
        raise NotImplementedError

    def __sklearn_clone__(self) -> Self:
        cloned: Self = super().__sklearn_clone__()
        if "_fit_options" in vars(self):
            cloned._fit_options = self._fit_options
        return cloned

    def __sklearn_is_fitted__(self) -> bool:
        return "predictor_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model on all rows of `X`.

        The model of a search, and any clone of it, applies the search's reading options, dropped columns, positive
        class and threshold. Columns are matched by name, or by position if either table has no names.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The features, which may include categories, dates, text and missing values.
        y : array-like of shape (n_samples,)
            The class labels or the target values.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. A row of weight 2 counts as two rows in the loss.

        Returns
        -------
        self
            The fitted estimator.
        """
        plan = self._build_fit_plan()
        X, y, classes, sample_weight = self._validate_fit_input(X, y, sample_weight)
        training_data = prepare_training_data(
            X, y, classes=classes, sample_weight=sample_weight, options=self._fit_options, learners=plan.learners
        )
        learners = [rename_constraints(learner, self._fit_options, training_data) for learner in plan.learners]
        fitted_models = fit_learners(learners, plan.seeds, plan.shuffle_seed, training_data.dataset)
        self._set_predictor(build_predictor(training_data, fitted_models, dict(enumerate(plan.ensemble_weights))))
        return self

    def _validate_fit_input(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Any, Array, tuple[Any, ...], Float64Array]:
        """Return the validated features, the encoded target, its classes and the sample weights."""
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        self.__dict__.pop("feature_names_in_", None)
        X = self._validate_features(X, reset=True)
        y, classes = self._encode_targets(column_or_1d(y, warn=True))
        sample_weight = _check_sample_weight(sample_weight, y, dtype=np.float64, ensure_non_negative=True)
        if not sample_weight.any():
            raise InputError("sample_weight must have a non-zero value, got all zeros.")
        return X, y, classes, sample_weight

    def _restore_fit(self, predictor: Predictor) -> Self:
        """Become the fitted estimator for `predictor`, and keep its options for later fits."""
        self._fit_options = FitOptions.from_predictor(predictor)
        self._set_predictor(predictor)
        if predictor.classes:
            self.classes_ = make_label_array(predictor.classes)
        return self

    def _set_predictor(self, predictor: Predictor) -> None:
        self.predictor_ = predictor
        self.n_features_in_ = len(predictor.schema.input_columns)
        if predictor.has_column_names:
            self.feature_names_in_ = np.array([column.name for column in predictor.schema.input_columns], object)

    def _validate_features(self, X: Any, reset: bool) -> Any:
        """Apply scikit-learn's validation to a numeric array. The table reader validates everything else."""
        if not is_unnamed_array(X) or _needs_table_reader(X):
            return X
        if hasattr(self, "feature_names_in_"):  # An array is matched by position, without scikit-learn's warning.
            return check_array(X, **ARRAY_CHECKS)
        return validate_data(self, X, reset=reset, **ARRAY_CHECKS)

    def _validate_prediction_input(self, X: Any) -> Any:
        """Check that the estimator is fitted and that `X` is valid, skipping checks that would slow a one-row call."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if type(X) is dict:
            return X
        if type(X) is np.ndarray and X.dtype.kind in READABLE_DTYPE_KINDS:
            has_valid_shape = X.shape[1:] == (self.n_features_in_,) and len(X) > 0
            if has_valid_shape:
                return X
        return self._validate_features(X, reset=False)

    def _predict_outputs(self, X: Any) -> Float64Array:
        X = self._validate_prediction_input(X)
        return self.predictor_.predict_outputs(X)


class BaseTableClassifier(ClassifierMixin, BaseTableEstimator):  # type: ignore[misc]
    """A `BaseTableEstimator` that predicts classes."""

    def _encode_targets(self, y: Array) -> tuple[Array, tuple[Any, ...]]:
        if y.dtype == object:
            if any(label is None or label != label for label in y):
                raise InputError("y has missing labels. Remove those rows.")
            if not isinstance(y[0], str):
                y = np.array(y.tolist())
        check_classification_targets(y)
        classes, class_indices = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise InputError(f"y must have at least two classes, got one class: {classes[0]}.")
        self.classes_ = classes
        return class_indices.astype(np.int32), tuple(classes.tolist())

    def predict(self, X: Any) -> Array:
        """Predict the class of each row: by the search's threshold if it had one, else the most probable.

        Parameters
        ----------
        X : array-like, data frame, dict or list of dicts
            The rows to predict, with the columns of the training table.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predicted labels.
        """
        class_indices = self._predict_class_indices(self._validate_prediction_input(X))
        return np.asarray(self.classes_[class_indices])

    def _predict_class_indices(self, X: Any) -> Array:
        return self.predictor_.predict_outputs(X, return_class_indices=True)


class BaseTableRegressor(RegressorMixin, BaseTableEstimator):  # type: ignore[misc]
    """A `BaseTableEstimator` that predicts a numeric target."""

    def _encode_targets(self, y: Array) -> tuple[Array, tuple[Any, ...]]:
        return np.array(check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")), ()

    def predict(self, X: Any) -> Float64Array:
        """Predict the target of each row.

        Parameters
        ----------
        X : array-like, data frame, dict or list of dicts
            The rows to predict, with the columns of the training table.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predicted values.
        """
        return self._predict_outputs(X)[:, 0]


def _needs_table_reader(X: Any) -> bool:
    """Return whether an array has strings, dates or a mask, which conversion to floats would reject or lose."""
    if isinstance(X, np.ma.MaskedArray):
        return True
    array = np.asarray(X)
    if array.dtype != object or array.ndim != 2:
        return bool(array.dtype.kind == "U")
    # A mapping is no valid cell, and scikit-learn's validation raises the conventional TypeError for it.
    return not all(isinstance(cell, Number | np.bool | Mapping | None) for cell in array.flat)
