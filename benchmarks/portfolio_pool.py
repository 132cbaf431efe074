"""The configurations from which portfolio.py selects, and the cost budgets, for each table size."""

from itertools import product
from typing import NamedTuple

from foldwise.estimators.neural_network.portfolio_configs import CONFIGS_BY_MAX_ROWS, PortfolioConfig

# Epochs, learning rate, weight decay, sparsity and dropout.
STRONGEST = (12, 0.1, 0.8, 30, 0)
STRONG = (12, 0.04, 0.5, 20, 0)
DROPOUT = (16, 0.06, 0.25, 10, 0.15)
MODERATE = (16, 0.03, 0.4, 10, 0)
WEAK = (16, 0.06, 0.2, 10, 0)
WEAKEST = (32, 0.12, 0.1, 3, 0)
LONG = (48, 0.06, 0.1, 20, 0)
LONG_DROPOUT = (48, 0.05, 0.25, 10, 0.1)
LONG_STRONG = (32, 0.05, 0.5, 3, 0)


def make_configs(hidden_layers, activations, embeddings, schedules, optimizer="muon"):
    """Return a configuration for each combination. Their losses on a skewed target take turns."""
    combinations = product(hidden_layers, activations, embeddings, schedules)
    return [
        PortfolioConfig("normal", optimizer, hidden, activation, embedding, *schedule, loss_index=index % 3)
        for index, (hidden, activation, embedding, schedule) in enumerate(combinations)
    ]


# The unit of cost. It also keeps the teacher ensembles of a compact search from being empty.
REFERENCE_CONFIG = PortfolioConfig("quick", "muon", (32, 32), "tanh", "piecewise", *WEAK, loss_index=2)
# Every portfolio has these, which cover kinds of table that a size class may lack. The linear model extrapolates, the
# screened network finds a few useful features among hundreds, and the one without bins fits smooth functions.
REQUIRED_CONFIGS = [
    PortfolioConfig("quick", "adamw", (), "relu", None, 64, 0.03, 0.03, 0, 0),
    REFERENCE_CONFIG,
    PortfolioConfig("normal", "muon", (32, 32), "relu", "screened", *WEAK),
    PortfolioConfig("normal", "adamw", (32, 32), "relu", "robust", 64, 0.01, 0.03, 1, 0.1, loss_index=0),
]
COMMON_POOL = [
    *REQUIRED_CONFIGS,
    *make_configs([()], ["relu"], ["piecewise", "leaves"], [(24, 0.02, 0.5, 10, 0)], "adamw"),
    *make_configs([(32, 32)], ["relu"], ["piecewise"], [STRONGEST, STRONG, MODERATE, WEAK, WEAKEST]),
    *make_configs([(32, 32)], ["tanh"], ["piecewise"], [STRONG, DROPOUT, LONG, LONG_DROPOUT]),
    *make_configs([(32, 32)], ["relu"], ["piecewise", "screened", "forest"], [LONG_STRONG]),
    *make_configs([(32,)], ["relu"], ["piecewise"], [STRONGEST, (16, 0.24, 0.5, 3, 0.15)]),
    *make_configs([(32, 32, 32)], ["tanh"], ["piecewise"], [(16, 0.03, 0.25, 10, 0), (16, 0.24, 0.5, 3, 0)]),
    *make_configs([(64, 32)], ["tanh"], ["piecewise"], [(24, 0.05, 0.2, 10, 0)]),
    *make_configs([(32, 32)], ["relu", "tanh"], ["screened"], [STRONG, WEAK]),
    *make_configs([(32, 32)], ["relu"], ["leaves"], [(12, 0.08, 0.5, 20, 0.1), WEAK]),
    *make_configs([(32, 32)], ["tanh"], ["leaves"], [STRONGEST, (16, 0.06, 0.2, 30, 0)]),
    *make_configs([(16,)], ["relu"], ["leaves", "forest"], [(10, 0.02, 0.5, 20, 0.1)], "adamw"),
    *make_configs([(32, 32)], ["tanh"], ["forest"], [STRONGEST, (12, 0.05, 0.3, 20, 0)]),
    *make_configs([(32, 32)], ["relu"], ["forest"], [WEAK]),
    *make_configs([(32, 32)], ["relu"], ["robust"], [(16, 0.12, 0.5, 30, 0), (48, 0.05, 0.08, 10, 0)]),
    *make_configs([(32, 32, 32)], ["relu"], ["robust"], [(32, 0.03, 0.5, 3, 0)]),
    *make_configs([(32,)], ["tanh"], ["robust"], [(64, 0.01, 0.1, 30, 0)], "adamw"),
]
SMALL_POOL = [
    *make_configs([(32, 32)], ["relu", "tanh"], ["piecewise"], [(32, 0.06, 0.02, 10, 0), (64, 0.12, 0.05, 3, 0)]),
    *make_configs([(64, 32)], ["relu"], ["piecewise"], [(32, 0.08, 0.1, 3, 0)]),
    PortfolioConfig("normal", "muon", (64, 32), "relu", "robust", 32, 0.08, 0.1, 3, 0, loss_index=2),
    *make_configs([(32, 32)], ["relu"], ["robust"], [(96, 0.05, 0.03, 3, 0)]),
    *make_configs([(64, 32)], ["relu"], ["robust"], [(96, 0.05, 0.03, 3, 0)]),
    *make_configs([(32, 32, 32)], ["tanh"], ["robust"], [(48, 0.05, 0.1, 3, 0)]),
    *make_configs([(64,)], ["relu"], ["piecewise"], [(16, 0.01, 0.1, 10, 0.1), (48, 0.02, 0.03, 10, 0)], "adamw"),
    *make_configs([(64,)], ["relu"], ["screened"], [(48, 0.02, 0.03, 10, 0)], "adamw"),
    *make_configs([(64, 64)], ["relu"], ["piecewise"], [(32, 0.01, 0.1, 10, 0)], "adamw"),
    *make_configs([(64, 64)], ["relu"], ["robust"], [(128, 0.01, 0.03, 1, 0)], "adamw"),
    *make_configs([(32,)], ["relu"], ["forest", "leaves"], [(32, 0.02, 0.1, 3, 0)], "adamw"),
]
MEDIUM_POOL = [
    *make_configs([(64, 64)], ["tanh"], ["piecewise"], [LONG_DROPOUT]),
    *make_configs([(64, 64)], ["relu"], ["piecewise", "robust"], [LONG_STRONG]),
    *make_configs([(64, 32)], ["relu"], ["screened"], [(32, 0.05, 0.3, 10, 0.1)]),
    *make_configs([(32, 32, 32)], ["relu"], ["piecewise"], [(32, 0.03, 0.8, 3, 0)]),
    *make_configs([(32, 32, 32)], ["relu"], ["robust"], [(96, 0.05, 0.5, 1, 0)]),
    *make_configs([(64,)], ["relu"], ["piecewise"], [(32, 0.02, 0.2, 10, 0)], "adamw"),
]
LARGE_POOL = [
    *make_configs([(64, 64)], ["tanh"], ["piecewise"], [LONG_DROPOUT]),
    *make_configs([(64, 64)], ["relu"], ["piecewise", "forest"], [(48, 0.03, 1, 3, 0)]),
    *make_configs([(64, 64)], ["relu"], ["leaves"], [(24, 0.05, 0.5, 20, 0.1)]),
    *make_configs([(32, 32)], ["relu"], ["leaves"], [(48, 0.03, 0.5, 10, 0.1)]),
    *make_configs([(32, 32, 32)], ["relu"], ["piecewise"], [(96, 0.03, 1, 3, 0)]),
    *make_configs([(64, 64, 64)], ["tanh"], ["piecewise"], [(24, 0.03, 0.25, 10, 0), LONG_DROPOUT]),
    *make_configs([(64, 64, 64)], ["relu"], ["piecewise"], [(32, 0.03, 0.8, 3, 0), (72, 0.06, 1, 3, 0.05)]),
    *make_configs([(64, 64, 64)], ["relu", "tanh"], ["robust"], [(72, 0.06, 0.3, 1, 0)]),
    *make_configs([(128, 64)], ["tanh"], ["piecewise"], [(24, 0.05, 0.3, 10, 0), (64, 0.05, 0.5, 10, 0.1)]),
    PortfolioConfig("normal", "muon", (128, 64), "relu", "piecewise", 24, 0.05, 0.3, 10, 0, loss_index=2),
]


class SizeClass(NamedTuple):
    """The tables that share a portfolio."""

    name: str
    max_rows: float
    pool: list[PortfolioConfig]
    budgets: dict[str, float]  # The cost per fold of each effort, in fits of `REFERENCE_CONFIG`.
    pruned_cost_fraction: float  # The fraction of the folds on which a search fits a candidate that it does not need.


SMALL_MAX_ROWS, MEDIUM_MAX_ROWS, LARGE_MAX_ROWS = CONFIGS_BY_MAX_ROWS
SIZE_CLASSES = [
    SizeClass(name, max_rows, list(dict.fromkeys(COMMON_POOL + pool)), budgets, pruned_cost_fraction)
    for name, max_rows, pool, budgets, pruned_cost_fraction in [
        ("SMALL", SMALL_MAX_ROWS, SMALL_POOL, {"quick": 7, "normal": 25, "thorough": 90}, 0.7),
        ("MEDIUM", MEDIUM_MAX_ROWS, MEDIUM_POOL, {"quick": 6, "normal": 30, "thorough": 70}, 0.4),
        ("LARGE", LARGE_MAX_ROWS, LARGE_POOL, {"quick": 6, "normal": 38, "thorough": 150}, 0.2),
    ]
]
