"""Networks as scikit-learn estimators."""

from collections.abc import Mapping
from typing import Any, Self, cast

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from foldwise.estimators.base_estimator import BaseTableClassifier, BaseTableEstimator, BaseTableRegressor, FitPlan
from foldwise.estimators.layer_weights import LayerWeights
from foldwise.estimators.neural_network.config import DEFAULT_PARAMS, PARAM_CONSTRAINTS, NetworkConfig
from foldwise.estimators.neural_network.learner import NetworkLearner
from foldwise.estimators.neural_network.trainers import Trainer
from foldwise.estimators.neural_network.training import FittedNetwork
from foldwise.estimators.neural_network.weights import extract_network_weights
from foldwise.estimators.params import TRAINER_PREFIX
from foldwise.estimators.predictor import Predictor
from foldwise.utils.arrays import Array, Float64Array


class _BaseNet(BaseTableEstimator):
    """The hyperparameters that are common to `NetClassifier` and `NetRegressor`."""

    monotonic: Mapping[Any, int] | None = None  # For a stored estimator that is older than this parameter.

    def __init__(
        self,
        hidden: tuple[int, ...] | int = DEFAULT_PARAMS["hidden"],
        activation: str = DEFAULT_PARAMS["activation"],
        embedding: str | None = DEFAULT_PARAMS["embedding"],
        members: int | str = DEFAULT_PARAMS["members"],
        trainer: Trainer | None = None,
        random_state: Any = 0,
        monotonic: Mapping[Any, int] | None = None,
    ) -> None:
        self.hidden = hidden
        self.activation = activation
        self.embedding = embedding
        self.members = members
        self.trainer = trainer
        self.random_state = random_state
        self.monotonic = monotonic

    def set_params(self, **params: Any) -> Self:
        """Set hyperparameters, and return this estimator. `trainer__<name>` also works when `trainer` is None."""
        if any(name.startswith(TRAINER_PREFIX) for name in params):
            # The trainer is copied, because several estimators may refer to it.
            trainer = PARAM_CONSTRAINTS["trainer"].validate("trainer", params.get("trainer", self.trainer))
            params["trainer"] = type(trainer)(**trainer.get_params())
        super().set_params(**params)
        return self

    @property
    def coefs_(self) -> list[Float64Array]:
        """The weights into each layer, of shape (n_members, n_inputs, n_units)."""
        return self._extract_weights().coefs

    @property
    def intercepts_(self) -> list[Float64Array]:
        """The biases of each layer, of shape (n_members, n_units)."""
        return self._extract_weights().intercepts

    @property
    def out_activation_(self) -> str:
        """The activation of the output layer: "logistic", "softmax", "identity" or "exp"."""
        return self._extract_weights().output_activation

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the name of each input of the first layer, after encoding.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Ignored. The names come from the training table.

        Returns
        -------
        ndarray of shape (n_inputs,)
            Names such as "age", "age is missing" and "color=red".
        """
        return np.array(self._extract_weights().inputs.names, object)

    def _extract_weights(self) -> LayerWeights:
        check_is_fitted(self)
        network = cast(FittedNetwork, self.predictor_.components[0])
        return extract_network_weights(network, self.predictor_.schema).to_feature_units()

    def _build_fit_plan(self) -> FitPlan:
        learner = NetworkLearner(NetworkConfig.from_params(self.get_params(deep=False)))
        seed = int(check_random_state(self.random_state).randint(2**31))
        return FitPlan(learners=[learner], ensemble_weights=[1.0], seeds=[seed], shuffle_seed=seed)

    def _set_predictor(self, predictor: Predictor) -> None:
        super()._set_predictor(predictor)
        self.loss_curve_ = cast(FittedNetwork, predictor.components[0]).losses.tolist()
        self.n_iter_ = len(self.loss_curve_)


class NetClassifier(BaseTableClassifier, _BaseNet):
    """A multilayer perceptron for classification.

    It takes arrays and data frames with categories, dates and missing values, and scales and encodes them itself.

    Parameters
    ----------
    hidden : int or tuple of int, default=(64,)
        The number of units in each hidden layer. An empty tuple gives a linear model.
    activation : {"relu", "tanh", "logistic"}, default="relu"
        The activation function of the hidden layers.
    embedding : {"auto", "piecewise", "screened", "leaves", "forest", "robust", None}, default="auto"
        None standardizes numeric features and one-hot encodes categorical ones. "robust" scales by the quartiles,
        clips softly, learns a scale for each feature, and target-encodes high-cardinality features. "piecewise" adds
        a piecewise-linear encoding of each numeric feature at its quantiles, and "screened" does so after dropping the
        features in which small boosted trees find no significant split. "leaves" instead adds a one-hot encoding of
        those trees' leaves, and "forest" the cross-fitted mean target in the leaves of extremely randomized trees.
        "auto" is "piecewise" for AdamW and Muon, and otherwise "robust".
    members : int or "auto", default="auto"
        The number of independently initialized networks to average. "auto" is 4 for AdamW and Muon, and otherwise 1.
    trainer : Backprop, Swarm, Genetic or None, default=None
        The training algorithm. None means `Backprop()`. Its hyperparameters are available as `trainer__<name>`.
    random_state : int, RandomState or None, default=0
        The seed for initialization and shuffling.
    class_weight : None, "balanced" or dict, default=None
        Weights by class label, which multiply the sample weights.
    monotonic : dict or None, default=None
        A direction by column name, or by index for an array. With 1, the probability of `classes_[1]` never falls
        as that numeric column rises, for any input. With -1, it never rises. The target must have two classes.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    loss_curve_ : list of float
        The training cross-entropy of each epoch. For `Swarm` and `Genetic`, the best objective value so far.
    n_iter_ : int
        The number of epochs, iterations or generations that ran. With early stopping, the maximum over the members.
    coefs_ : list of ndarray of shape (n_members, n_inputs, n_units)
        The weights into each layer. With `embedding=None`, they apply to the features in their own units, and
        otherwise to the encoded inputs. `get_feature_names_out` names the inputs.
    intercepts_ : list of ndarray of shape (n_members, n_units)
        The biases of each layer.
    out_activation_ : {"logistic", "softmax"}
        The activation of the output layer. Two classes have one output, the probability of the second.

    Examples
    --------
    >>> import foldwise as fw
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> fw.NetClassifier(hidden=(8,)).fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    def __init__(
        self,
        hidden: tuple[int, ...] | int = DEFAULT_PARAMS["hidden"],
        activation: str = DEFAULT_PARAMS["activation"],
        embedding: str | None = DEFAULT_PARAMS["embedding"],
        members: int | str = DEFAULT_PARAMS["members"],
        trainer: Trainer | None = None,
        random_state: Any = 0,
        class_weight: Any = None,
        monotonic: Mapping[Any, int] | None = None,
    ) -> None:
        super().__init__(hidden, activation, embedding, members, trainer, random_state, monotonic)
        self.class_weight = class_weight

    def predict_proba(self, X: Any) -> Float64Array:
        """Return the class probabilities of shape (n_samples, n_classes), in the order of `classes_`."""
        return self._predict_outputs(X)

    def predict_log_proba(self, X: Any) -> Float64Array:
        """Return the natural logarithm of `predict_proba`."""
        return np.log(self._predict_outputs(X))


class NetRegressor(BaseTableRegressor, _BaseNet):
    """A multilayer perceptron for regression.

    It takes arrays and data frames with categories, dates and missing values, and scales and encodes them itself.

    Parameters
    ----------
    hidden, activation, embedding, members, trainer, random_state
        As for `NetClassifier`.
    loss : {"squared_error", "absolute_error", "poisson", "tweedie", "gamma"}, default="squared_error"
        The training loss. The last three have a log link, for counts and amounts. The Tweedie power is 1.5.
    monotonic : dict or None, default=None
        A direction by column name, or by index for an array. With 1, the prediction never falls as that numeric
        column rises, for any input. With -1, it never rises.

    Attributes
    ----------
    loss_curve_ : list of float
        The mean training loss of each epoch. For `Swarm` and `Genetic`, the best objective value so far.
    n_iter_, coefs_, intercepts_
        As for `NetClassifier`. The output is in the target's units.
    out_activation_ : {"identity", "exp"}
        The activation of the output layer, which is "exp" for a loss with a log link.
    trend_coef_ : ndarray of shape (n_inputs,)
        The slopes of a linear term that is added to the output. They are 0 unless a search with `time` found a trend.

    Examples
    --------
    >>> import foldwise as fw
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(300, random_state=0)
    >>> fw.NetRegressor().fit(X, y).score(X, y) > 0.9
    True
    """

    def __init__(
        self,
        hidden: tuple[int, ...] | int = DEFAULT_PARAMS["hidden"],
        activation: str = DEFAULT_PARAMS["activation"],
        embedding: str | None = DEFAULT_PARAMS["embedding"],
        members: int | str = DEFAULT_PARAMS["members"],
        trainer: Trainer | None = None,
        random_state: Any = 0,
        loss: str = DEFAULT_PARAMS["loss"],
        monotonic: Mapping[Any, int] | None = None,
    ) -> None:
        super().__init__(hidden, activation, embedding, members, trainer, random_state, monotonic)
        self.loss = loss

    @property
    def trend_coef_(self) -> Float64Array:
        """The slope of the linear trend in each input, of shape (n_inputs,)."""
        return self._extract_weights().trend_coefs
