"""The scikit-learn models that can be selected by name, and their default search spaces."""

from importlib import import_module
from typing import Any, NamedTuple

from foldwise.estimators.base import Params
from foldwise.estimators.search_space import ParamGrid


class BuiltInModel(NamedTuple):
    """A scikit-learn estimator, referenced by name so that it is imported only when it is used."""

    title: str
    module_name: str
    class_name: str
    params: Params
    search_space: ParamGrid

    def make_estimator(self) -> Any:
        """Import the estimator's class, and return an instance with `params`."""
        estimator_type = getattr(import_module(f"sklearn.{self.module_name}"), self.class_name)
        return estimator_type(**self.params)


class BuiltInModelPair(NamedTuple):
    """The estimators that one model name stands for."""

    classifier: BuiltInModel
    regressor: BuiltInModel


def _make_pair(
    title: str, module_name: str, class_prefix: str, params: Params, search_space: ParamGrid
) -> BuiltInModelPair:
    return BuiltInModelPair(
        classifier=BuiltInModel(title, module_name, f"{class_prefix}Classifier", params, search_space),
        regressor=BuiltInModel(title, module_name, f"{class_prefix}Regressor", params, search_space),
    )


BUILT_IN_MODELS = {
    "linear": BuiltInModelPair(
        classifier=BuiltInModel(
            title="logistic regression with an L2 penalty",
            module_name="linear_model",
            class_name="LogisticRegression",
            params={"max_iter": 2000},
            search_space={"alpha": [100.0, 10.0, 1.0, 0.1, 0.01]},
        ),
        regressor=BuiltInModel(
            title="ridge regression",
            module_name="linear_model",
            class_name="Ridge",
            params={},
            search_space={"alpha": [0.01, 0.1, 1.0, 10.0, 100.0, 1000.0]},
        ),
    ),
    "tree": _make_pair(
        title="a decision tree",
        module_name="tree",
        class_prefix="DecisionTree",
        params={"min_samples_leaf": 10, "max_depth": 6},
        search_space={"max_depth": [2, 4, 8], "min_samples_leaf": [5, 25]},
    ),
    "forest": _make_pair(
        title="a random forest",
        module_name="ensemble",
        class_prefix="RandomForest",
        params={"min_samples_leaf": 2},
        search_space={"min_samples_leaf": [1, 3, 10]},
    ),
    "boosting": _make_pair(
        title="histogram gradient boosting",
        module_name="ensemble",
        class_prefix="HistGradientBoosting",
        params={"early_stopping": False},  # Its internal validation split would ignore groups.
        search_space={"learning_rate": [0.03, 0.1], "max_leaf_nodes": [4, 31]},
    ),
    "baseline": _make_pair(
        title="a constant guess", module_name="dummy", class_prefix="Dummy", params={}, search_space={}
    ),
}
