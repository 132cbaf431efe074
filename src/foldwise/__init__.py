"""k-fold cross-validation on tables: a tuned neural network, and a score you can defend."""

TYPE_CHECKING = False  # Importing `typing` would delay the installation of the SIGINT handler.
if TYPE_CHECKING:
    from typing import Any

    from foldwise.api import compare, evaluate, load, score, search
    from foldwise.auto_net import AutoNetClassifier, AutoNetRegressor
    from foldwise.dataset.problem import LeftOut
    from foldwise.estimators.ensemble import ChosenClassifier, ChosenRegressor
    from foldwise.estimators.neural_network.estimators import NetClassifier, NetRegressor
    from foldwise.estimators.neural_network.trainers import Backprop, Genetic, Swarm
    from foldwise.io import read_table
    from foldwise.metrics.curves import Cutoff
    from foldwise.result import Result
    from foldwise.result.run_comparison import RunComparison
    from foldwise.splitting import FoldPlan, Folds
    from foldwise.stats.estimates import Estimate
    from foldwise.utils.exceptions import InputError
    from foldwise.utils.finding import Finding

__version__ = "0.3.0"

__all__ = [
    "AutoNetClassifier",
    "AutoNetRegressor",
    "Backprop",
    "ChosenClassifier",
    "ChosenRegressor",
    "Cutoff",
    "Estimate",
    "Finding",
    "FoldPlan",
    "Folds",
    "Genetic",
    "InputError",
    "LeftOut",
    "NetClassifier",
    "NetRegressor",
    "Result",
    "RunComparison",
    "Swarm",
    "compare",
    "evaluate",
    "load",
    "read_table",
    "score",
    "search",
]

# Each name is imported on first use, so that the command line loads only what a command needs.
_EXPORTS_BY_MODULE = {
    "api": ("compare", "evaluate", "load", "score", "search"),
    "auto_net": ("AutoNetClassifier", "AutoNetRegressor"),
    "dataset.problem": ("LeftOut",),
    "estimators.ensemble": ("ChosenClassifier", "ChosenRegressor"),
    "estimators.neural_network.estimators": ("NetClassifier", "NetRegressor"),
    "estimators.neural_network.trainers": ("Backprop", "Genetic", "Swarm"),
    "io": ("read_table",),
    "metrics.curves": ("Cutoff",),
    "result.run_comparison": ("RunComparison",),
    "result": ("Result",),
    "splitting": ("FoldPlan", "Folds"),
    "stats.estimates": ("Estimate",),
    "utils.exceptions": ("InputError",),
    "utils.finding": ("Finding",),
}


def __getattr__(name: str) -> Any:
    from importlib import import_module

    for module_name, exported_names in _EXPORTS_BY_MODULE.items():
        if name in exported_names:
            return getattr(import_module(f"{__name__}.{module_name}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
