"""Conversion of the `model` option (names, estimators or learners) to learners."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from foldwise.estimators.base import Learner, Params
from foldwise.estimators.neural_network.config import NetworkConfig
from foldwise.estimators.neural_network.description import NETWORK_TITLE
from foldwise.estimators.neural_network.learner import NetworkLearner
from foldwise.estimators.sklearn_adapter.built_in import BUILT_IN_MODELS
from foldwise.estimators.sklearn_adapter.learner import SklearnLearner
from foldwise.utils.exceptions import InputError, format_suggestion
from foldwise.utils.messages import Param

NETWORK_NAME = "net"
MODEL_NAMES = (NETWORK_NAME, *BUILT_IN_MODELS)
# The title of every built-in model starts with one of these.
BUILT_IN_TITLES = {NETWORK_TITLE, *(model.title for pair in BUILT_IN_MODELS.values() for model in pair)}


def normalize_models(models: Any) -> dict[str, Any]:
    """Validate one model, a list or a dict of models, and return the models by name."""
    if models is None:
        models = NETWORK_NAME
    if not isinstance(models, Mapping):
        models = _assign_names(list(models) if isinstance(models, list | tuple) else [models])
    if not models:
        raise InputError(t"{Param('model')} is empty. Pass a model, or a dict of models by name.")
    for model in models.values():
        _check_model(model)
    return {str(name): model for name, model in models.items()}


def _assign_names(models: list[Any]) -> dict[str, Any]:
    """Return the models by their default names. A repeated name gets the model's position as a suffix."""
    names = [_get_default_name(model) for model in models]
    unique_names = [name if names.count(name) == 1 else f"{name} {position}" for position, name in enumerate(names, 1)]
    return dict(zip(unique_names, models, strict=True))


def _get_default_name(model: Any) -> str:
    if isinstance(model, str):
        return model
    return NETWORK_NAME if _is_network(model) else type(model).__name__


def _check_model(model: Any) -> None:
    if isinstance(model, str):
        if model not in MODEL_NAMES:
            raise InputError(f'There is no model "{model}". {format_suggestion(model, MODEL_NAMES)}')
    elif not (isinstance(model, Learner) or _is_estimator(model)):
        raise InputError(t"{Param('model')} must be a scikit-learn estimator that predicts, or a name, got {model!r}.")


def get_model_task(model: Any) -> str | None:
    """Return "classification" or "regression" if `model` supports only that task, and otherwise None."""
    if not _is_estimator(model):
        return None
    from sklearn.base import is_classifier, is_regressor

    if is_classifier(model):
        return "classification"
    return "regression" if is_regressor(model) else None


def can_use_raw_columns(model: Any) -> bool:
    """Return whether `model` is an external estimator, which gets the user's columns unchanged if it accepts them."""
    return _is_estimator(model) and not _is_network(model)


def includes_network(models: Iterable[Any]) -> bool:
    """Return whether any of the validated `models`, which may be learners, is a built-in neural network."""
    return any(model == NETWORK_NAME or _is_network(model) or isinstance(model, NetworkLearner) for model in models)


def make_learner(
    model: Any,
    has_classes: bool,
    fit_params: Mapping[str, Any] | None = None,
    scorer: Callable[..., float] | None = None,
) -> Learner:
    """Return the learner for a validated model. `fit_params` and `scorer` apply only to an external estimator."""
    if isinstance(model, Learner):
        return model
    if can_use_raw_columns(model):
        return SklearnLearner(
            model, fit_params=dict(fit_params or {}), sklearn_config=_get_changed_sklearn_config(), scorer=scorer
        )
    if _is_network(model):
        return NetworkLearner(NetworkConfig.from_params(model.get_params(deep=False)))
    if model == NETWORK_NAME:
        return NetworkLearner(NetworkConfig.from_params({}))
    built_in = BUILT_IN_MODELS[model].classifier if has_classes else BUILT_IN_MODELS[model].regressor
    return SklearnLearner(built_in.make_estimator(), built_in_title=built_in.title, default_grid=built_in.search_space)


def _get_changed_sklearn_config() -> Params:
    """Return the scikit-learn options that the caller has changed, so that workers can apply them too."""
    from sklearn import get_config

    # The configuration is thread-local, so a new thread has the defaults.
    with ThreadPoolExecutor(1) as executor:
        defaults = executor.submit(get_config).result()
    return {name: value for name, value in get_config().items() if value != defaults[name]}


def _is_estimator(model: Any) -> bool:
    if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "get_params")):
        return False
    # A meta-estimator whose final estimator is a default, such as StackingRegressor, hides `predict` until fitted.
    return hasattr(model, "predict") or hasattr(type(model), "predict")


def _is_network(model: Any) -> bool:
    """Return whether `model` is a `NetClassifier` or a `NetRegressor`, without importing scikit-learn."""
    return type(model).__module__ == "foldwise.estimators.neural_network.estimators"
