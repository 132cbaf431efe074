"""The default search as scikit-learn estimators."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from sklearn.utils import check_random_state

from foldwise.api import search
from foldwise.config import Effort
from foldwise.config.run_config import Task
from foldwise.estimators.base_estimator import BaseTableClassifier, BaseTableEstimator, BaseTableRegressor
from foldwise.estimators.neural_network.estimators import NetClassifier, NetRegressor
from foldwise.splitting import Folds
from foldwise.utils.arrays import Array, Float64Array
from foldwise.utils.exceptions import InputError, format_suggestion
from foldwise.utils.formatting import pluralize

FIT_METADATA_NAMES = ("sample_weight", "groups")


class _BaseAutoNet(BaseTableEstimator):
    """The hyperparameters and the `fit` method that are common to `AutoNetClassifier` and `AutoNetRegressor`."""

    _task: ClassVar[Task]
    # Groups are requested by default, as by a group splitter, because the inner folds would otherwise split them.
    __metadata_request__fit: ClassVar[dict[str, bool | None]] = {"sample_weight": None, "groups": True}

    def __init__(
        self,
        *,
        effort: Effort | None = None,
        budget: float | None = None,
        metric: str | Callable[..., float] | None = None,
        cv: Any = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        monotonic: Mapping[Any, int] | None = None,
    ) -> None:
        self.effort = effort
        self.budget = budget
        self.metric = metric
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.monotonic = monotonic

    def fit(self, X: Any, y: Any, **metadata: Any) -> Self:  # type: ignore[override]
        """Cross-validate the built-in networks, and fit a blend of the best on all rows.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The features, which may include categories, dates, text and missing values.
        y : array-like of shape (n_samples,)
            The class labels or the target values.
        **metadata : array-like of shape (n_samples,)
            `sample_weight` weights the loss and the scores. As in `GridSearchCV`, a weight of 2 is not identical to
            a repeated row, which changes the folds and the minibatches. Rows with equal `groups` stay in one fold.

        Returns
        -------
        self
            The fitted estimator.
        """
        for name in metadata:
            if name not in FIT_METADATA_NAMES:
                raise InputError(f'fit has no parameter "{name}". {format_suggestion(name, FIT_METADATA_NAMES)}')
        target_name = getattr(y, "name", None)
        X, y, classes, sample_weight = self._validate_fit_input(X, y, metadata.get("sample_weight"))
        _check_target_varies(y, sample_weight)
        target = pl.Series(classes).gather(y) if classes else pl.Series(y)
        self.result_ = search(
            X,
            target.alias(target_name if isinstance(target_name, str) and target_name else "y"),
            model=self._build_base_network(),
            task=self._task,
            weight=None if metadata.get("sample_weight") is None else sample_weight,
            effort=self.effort,
            budget=self.budget,
            metric=self.metric,
            seed=self._resolve_seed(),
            jobs=self.n_jobs,
            progress=False,
            **self._build_fold_options(metadata.get("groups")),
        )
        self._set_predictor(self.result_.model.predictor_)
        if classes:  # A search omits a class whose rows all have weight 0.
            self.classes_: Array = self.classes_[[label in self.result_.classes for label in classes]]
        return self

    def _build_base_network(self) -> NetClassifier | NetRegressor | None:
        """Return a network with the constraints, if any. Those of `search` would refer to its own positive class."""
        if not self.monotonic:
            return None
        network_type = NetClassifier if self._task == "classification" else NetRegressor
        return network_type(monotonic=self.monotonic)

    def _resolve_seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))

    def _build_fold_options(self, groups: Any) -> dict[str, Any]:
        if groups is None:
            return {"folds": self.cv}
        groups = np.asarray(groups)  # scikit-learn matches rows by position, and a search by a pandas index.
        if isinstance(self.cv, Folds):
            return {"folds": replace(self.cv, group=groups)}
        return {"folds": self.cv, "group": groups}


def _check_target_varies(y: Array, sample_weight: Float64Array) -> None:
    weighted_targets = y[sample_weight > 0]
    if not np.ptp(weighted_targets):
        raise InputError(
            "y must have at least two classes or values, got only one in the "
            f"{pluralize(len(weighted_targets), 'sample')} with a positive sample_weight."
        )


class AutoNetClassifier(BaseTableClassifier, _BaseAutoNet):
    """The default search for classification: a blend of neural networks that is selected by cross-validation.

    It takes arrays and data frames with categories, dates and missing values, and gives the numbers of `search`.

    Parameters
    ----------
    effort : {"quick", "normal", "thorough"}, default=None
        The size of the search. None means "normal".
    budget : float, default=None
        Search adaptively for about this many seconds. The result then depends on the machine's speed.
    metric : str or callable, default=None
        The metric for model selection: a foldwise or scikit-learn name, a function or a scorer. By default, log loss
        for classification and RMSE for regression.
    cv : int, splitter or iterable of (train, test), default=None
        The folds of the search. None means 10. Use `Folds(time=...)` for rows that are ordered in time.
    n_jobs : int, default=None
        The number of threads. None and -1 mean all cores. It does not affect results.
    random_state : int, RandomState or None, default=0
        The seed for the folds and for training.
    monotonic : dict or None, default=None
        1 (increasing) or -1 (decreasing) by column, for the probability of `classes_[1]` or the predicted value.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels of the classes that have a positive weight.
    result_ : Result
        The search's estimates, leaderboard, findings and report.

    Examples
    --------
    >>> import foldwise as fw
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = fw.AutoNetClassifier(effort="quick", cv=3).fit(X, y)
    >>> model.predict(X[::50])
    array([0, 1, 2])
    >>> model.result_.estimate["accuracy"].value > 0.9
    True
    """

    _task = "classification"

    def predict_proba(self, X: Any) -> Float64Array:
        """Return the class probabilities of shape (n_samples, n_classes), in the order of `classes_`."""
        return self._predict_outputs(X)

    def predict_log_proba(self, X: Any) -> Float64Array:
        """Return the natural logarithm of `predict_proba`."""
        return np.log(self._predict_outputs(X))


class AutoNetRegressor(BaseTableRegressor, _BaseAutoNet):
    """The default search for regression: a blend of neural networks that is selected by cross-validation.

    It takes arrays and data frames with categories, dates and missing values, and gives the numbers of `search`.

    Parameters
    ----------
    effort, budget, metric, cv, n_jobs, random_state, monotonic
        As for `AutoNetClassifier`.

    Attributes
    ----------
    result_ : Result
        The search's estimates, leaderboard, findings and report.

    Examples
    --------
    >>> import foldwise as fw
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(300, random_state=0)
    >>> fw.AutoNetRegressor(effort="quick", cv=3).fit(X, y).result_.estimate["r2"].value > 0.7
    True
    """

    _task = "regression"
