"""The built-in candidates of each table size, in the order in which benchmarks/portfolio.py selects them."""

import math
from typing import NamedTuple


class PortfolioConfig(NamedTuple):
    """A built-in candidate, before its hyperparameters are scaled to the row count."""

    min_effort: str  # The lowest effort that includes it.
    optimizer: str
    hidden: tuple[int, ...]
    activation: str
    embedding: str | None
    epochs: int
    learning_rate: float
    weight_decay: float  # At 2,000 rows.
    sparsity: float
    dropout: float
    loss_index: int = 1  # Into the result of `select_losses`. On a skewed target, 1 is the squared error.


SMALL_TABLE_CONFIGS = (
    PortfolioConfig("quick", "adamw", (), "relu", None, 64, 0.03, 0.03, 0, 0, 1),
    PortfolioConfig("quick", "muon", (32, 32), "tanh", "piecewise", 16, 0.06, 0.2, 10, 0, 2),
    PortfolioConfig("quick", "muon", (32, 32), "tanh", "piecewise", 12, 0.04, 0.5, 20, 0, 0),
    PortfolioConfig("quick", "muon", (32, 32), "tanh", "piecewise", 32, 0.06, 0.02, 10, 0, 2),
    PortfolioConfig("quick", "adamw", (32,), "tanh", "robust", 64, 0.01, 0.1, 30, 0, 0),
    PortfolioConfig("normal", "muon", (32, 32), "relu", "screened", 16, 0.06, 0.2, 10, 0, 1),
    PortfolioConfig("normal", "adamw", (32, 32), "relu", "robust", 64, 0.01, 0.03, 1, 0.1, 0),
    PortfolioConfig("normal", "adamw", (64,), "relu", "piecewise", 48, 0.02, 0.03, 10, 0, 1),
    PortfolioConfig("normal", "muon", (32, 32), "tanh", "screened", 16, 0.06, 0.2, 10, 0, 0),
    PortfolioConfig("normal", "muon", (32, 32, 32), "relu", "robust", 32, 0.03, 0.5, 3, 0, 0),
    PortfolioConfig("normal", "muon", (32, 32), "tanh", "piecewise", 16, 0.06, 0.25, 10, 0.15, 1),
    PortfolioConfig("normal", "muon", (32, 32), "relu", "screened", 12, 0.04, 0.5, 20, 0, 0),
    PortfolioConfig("normal", "adamw", (16,), "relu", "forest", 10, 0.02, 0.5, 20, 0.1, 1),
    PortfolioConfig("normal", "muon", (32, 32), "relu", "robust", 96, 0.05, 0.03, 3, 0, 0),
    PortfolioConfig("normal", "muon", (32, 32), "tanh", "piecewise", 64, 0.12, 0.05, 3, 0, 0),
    PortfolioConfig("thorough", "muon", (64, 32), "relu", "robust", 96, 0.05, 0.03, 3, 0, 0),
    PortfolioConfig("thorough", "muon", (32, 32), "relu", "forest", 32, 0.05, 0.5, 3, 0, 2),
    PortfolioConfig("thorough", "muon", (32, 32), "tanh", "forest", 12, 0.1, 0.8, 30, 0, 0),
    PortfolioConfig("thorough", "muon", (32, 32), "relu", "piecewise", 32, 0.06, 0.02, 10, 0, 0),
    PortfolioConfig("thorough", "muon", (64, 32), "relu", "robust", 32, 0.08, 0.1, 3, 0, 2),
    PortfolioConfig("thorough", "muon", (64, 32), "relu", "piecewise", 32, 0.08, 0.1, 3, 0, 0),
    PortfolioConfig("thorough", "muon", (32, 32), "relu", "piecewise", 32, 0.12, 0.1, 3, 0, 1),
    PortfolioConfig("thorough", "muon", (32, 32), "relu", "piecewise", 12, 0.04, 0.5, 20, 0, 1),
)
MEDIUM_TABLE_CONFIGS = (
    PortfolioConfig("quick", "adamw", (), "relu", None, 64, 0.03, 0.03, 0, 0, 1),
    PortfolioConfig("quick", "muon", (32, 32), "tanh", "piecewise", 16, 0.06, 0.2, 10, 0, 2),
    PortfolioConfig("quick", "muon", (32,), "relu", "piecewise", 12, 0.1, 0.8, 30, 0, 0),
    PortfolioConfig("quick", "adamw", (16,), "relu", "leaves", 10, 0.02, 0.5, 20, 0.1, 0),
    PortfolioConfig("quick", "muon", (32, 32), "relu", "piecewise", 16, 0.06, 0.2, 10, 0, 0),
    PortfolioConfig("normal", "muon", (32, 32), "relu", "screened", 16, 0.06, 0.2, 10, 0, 1),
    PortfolioConfig("normal", "adamw", (32, 32), "relu", "robust", 64, 0.01, 0.03, 1, 0.1, 0),
    PortfolioConfig("normal", "muon", (32, 32), "tanh", "forest", 12, 0.05, 0.3, 20, 0, 1),
    PortfolioConfig("normal", "muon", (32, 32), "relu", "screened", 12, 0.04, 0.5, 20, 0, 0),
    PortfolioConfig("normal", "muon", (32, 32), "relu", "leaves", 16, 0.06, 0.2, 10, 0, 1),
    PortfolioConfig("normal", "muon", (32, 32), "relu", "piecewise", 32, 0.05, 0.5, 3, 0, 0),
    PortfolioConfig("normal", "muon", (32, 32), "relu", "forest", 32, 0.05, 0.5, 3, 0, 2),
    PortfolioConfig("normal", "muon", (32, 32), "tanh", "screened", 16, 0.06, 0.2, 10, 0, 0),
    PortfolioConfig("normal", "muon", (32, 32, 32), "tanh", "piecewise", 16, 0.24, 0.5, 3, 0, 1),
    PortfolioConfig("normal", "muon", (32, 32), "tanh", "piecewise", 48, 0.06, 0.1, 20, 0, 2),
    PortfolioConfig("normal", "adamw", (64,), "relu", "piecewise", 32, 0.02, 0.2, 10, 0, 0),
    PortfolioConfig("normal", "muon", (32, 32), "relu", "robust", 16, 0.12, 0.5, 30, 0, 0),
    PortfolioConfig("normal", "muon", (64, 64), "relu", "piecewise", 32, 0.05, 0.5, 3, 0, 0),
    PortfolioConfig("thorough", "muon", (32, 32), "tanh", "leaves", 12, 0.1, 0.8, 30, 0, 0),
    PortfolioConfig("thorough", "muon", (32, 32), "tanh", "piecewise", 16, 0.06, 0.25, 10, 0.15, 1),
    PortfolioConfig("thorough", "muon", (32,), "relu", "piecewise", 16, 0.24, 0.5, 3, 0.15, 1),
    PortfolioConfig("thorough", "muon", (32, 32), "relu", "piecewise", 32, 0.12, 0.1, 3, 0, 1),
    PortfolioConfig("thorough", "muon", (32, 32), "relu", "leaves", 12, 0.08, 0.5, 20, 0.1, 0),
    PortfolioConfig("thorough", "adamw", (), "relu", "leaves", 24, 0.02, 0.5, 10, 0, 1),
    PortfolioConfig("thorough", "muon", (32, 32), "relu", "robust", 48, 0.05, 0.08, 10, 0, 1),
    PortfolioConfig("thorough", "muon", (32, 32, 32), "tanh", "piecewise", 16, 0.03, 0.25, 10, 0, 0),
    PortfolioConfig("thorough", "muon", (32, 32), "relu", "screened", 32, 0.05, 0.5, 3, 0, 1),
    PortfolioConfig("thorough", "muon", (64, 32), "tanh", "piecewise", 24, 0.05, 0.2, 10, 0, 0),
    PortfolioConfig("thorough", "muon", (32, 32, 32), "relu", "robust", 32, 0.03, 0.5, 3, 0, 0),
    PortfolioConfig("thorough", "adamw", (16,), "relu", "forest", 10, 0.02, 0.5, 20, 0.1, 1),
    PortfolioConfig("thorough", "muon", (64, 32), "relu", "screened", 32, 0.05, 0.3, 10, 0.1, 0),
    PortfolioConfig("thorough", "muon", (32, 32, 32), "relu", "robust", 96, 0.05, 0.5, 1, 0, 0),
)
LARGE_TABLE_CONFIGS = (
    PortfolioConfig("quick", "adamw", (), "relu", None, 64, 0.03, 0.03, 0, 0, 1),
    PortfolioConfig("quick", "muon", (32, 32), "tanh", "piecewise", 16, 0.06, 0.2, 10, 0, 2),
    PortfolioConfig("quick", "muon", (32,), "relu", "piecewise", 12, 0.1, 0.8, 30, 0, 0),
    PortfolioConfig("quick", "muon", (32, 32), "relu", "piecewise", 16, 0.03, 0.4, 10, 0, 2),
    PortfolioConfig("normal", "muon", (32, 32), "relu", "screened", 16, 0.06, 0.2, 10, 0, 1),
    PortfolioConfig("normal", "adamw", (32, 32), "relu", "robust", 64, 0.01, 0.03, 1, 0.1, 0),
    PortfolioConfig("normal", "muon", (32, 32), "tanh", "screened", 16, 0.06, 0.2, 10, 0, 0),
    PortfolioConfig("normal", "muon", (32, 32), "relu", "piecewise", 32, 0.05, 0.5, 3, 0, 0),
    PortfolioConfig("normal", "adamw", (16,), "relu", "leaves", 10, 0.02, 0.5, 20, 0.1, 0),
    PortfolioConfig("normal", "muon", (32, 32), "tanh", "piecewise", 48, 0.06, 0.1, 20, 0, 2),
    PortfolioConfig("normal", "muon", (64, 64, 64), "relu", "piecewise", 32, 0.03, 0.8, 3, 0, 0),
    PortfolioConfig("normal", "muon", (32, 32), "tanh", "forest", 12, 0.1, 0.8, 30, 0, 0),
    PortfolioConfig("normal", "muon", (32, 32), "relu", "forest", 16, 0.06, 0.2, 10, 0, 0),
    PortfolioConfig("normal", "muon", (32, 32), "relu", "piecewise", 12, 0.1, 0.8, 30, 0, 0),
    PortfolioConfig("normal", "muon", (32, 32), "tanh", "piecewise", 48, 0.05, 0.25, 10, 0.1, 0),
    PortfolioConfig("normal", "muon", (32, 32), "relu", "piecewise", 16, 0.06, 0.2, 10, 0, 0),
    PortfolioConfig("normal", "muon", (64, 32), "tanh", "piecewise", 24, 0.05, 0.2, 10, 0, 0),
    PortfolioConfig("normal", "muon", (32, 32), "relu", "robust", 16, 0.12, 0.5, 30, 0, 0),
    PortfolioConfig("thorough", "muon", (32, 32, 32), "relu", "piecewise", 96, 0.03, 1, 3, 0, 0),
    PortfolioConfig("thorough", "muon", (64, 64), "relu", "leaves", 24, 0.05, 0.5, 20, 0.1, 0),
    PortfolioConfig("thorough", "muon", (64, 64, 64), "relu", "robust", 72, 0.06, 0.3, 1, 0, 0),
    PortfolioConfig("thorough", "muon", (32, 32), "tanh", "leaves", 12, 0.1, 0.8, 30, 0, 0),
    PortfolioConfig("thorough", "muon", (32, 32), "tanh", "leaves", 16, 0.06, 0.2, 30, 0, 1),
    PortfolioConfig("thorough", "muon", (32, 32), "relu", "forest", 32, 0.05, 0.5, 3, 0, 2),
    PortfolioConfig("thorough", "muon", (64, 64, 64), "relu", "piecewise", 72, 0.06, 1, 3, 0.05, 1),
    PortfolioConfig("thorough", "muon", (128, 64), "tanh", "piecewise", 24, 0.05, 0.3, 10, 0, 0),
    PortfolioConfig("thorough", "adamw", (16,), "relu", "forest", 10, 0.02, 0.5, 20, 0.1, 1),
)
CONFIGS_BY_MAX_ROWS: dict[float, tuple[PortfolioConfig, ...]] = {
    2000: SMALL_TABLE_CONFIGS,
    8000: MEDIUM_TABLE_CONFIGS,
    math.inf: LARGE_TABLE_CONFIGS,
}
