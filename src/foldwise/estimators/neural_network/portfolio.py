"""The built-in candidates: lists that are fixed before any score is seen, and scaled to the row count."""

from collections.abc import Sequence
from typing import get_args

from foldwise.config import Effort
from foldwise.estimators.base import Params
from foldwise.estimators.dataset import Dataset
from foldwise.estimators.neural_network.portfolio_configs import CONFIGS_BY_MAX_ROWS, PortfolioConfig
from foldwise.estimators.neural_network.targets import DEFAULT_LOSS
from foldwise.estimators.neural_network.trainers import Backprop, Swarm
from foldwise.estimators.neural_network.trainers.backprop import compute_epoch_fraction, scale_weight_decay
from foldwise.estimators.search_space import ParamGrid
from foldwise.metrics.holdout_targets import is_nonnegative_and_skewed

DEFAULT_HIDDEN_LAYERS = {"backprop": [(4,), (16,), (64,)], "swarm": [(4,), (8,), (16,)], "genetic": [(4,), (8,), (16,)]}
# Population-based trainers have no weight decay, so `max_weight` is their regularizer.
DEFAULT_GRIDS: dict[str, ParamGrid] = {
    "backprop": {"trainer__learning_rate": [0.01, 0.03], "trainer__epochs": [16, 64]},
    "swarm": {"trainer__max_weight": [0.5, 2.0], "trainer__inertia": [0.7, 0.8]},
    "genetic": {"trainer__max_weight": [0.5, 2.0], "trainer__mutation_scale": [0.03, 0.1]},
}
_ARCHITECTURE_GRID: ParamGrid = {"hidden": [(2,), (4,), (8,), (16,), (32,), (8, 8)], "activation": ["tanh", "relu"]}
_POPULATION_GRID = _ARCHITECTURE_GRID | {"trainer__max_weight": [0.25, 0.5, 1.0, 2.0, 5.0, 10.0]}
EXTENDED_GRIDS: dict[str, ParamGrid] = {
    "backprop": {
        **_ARCHITECTURE_GRID,
        "trainer__learning_rate": [0.003, 0.01, 0.03, 0.1],
        "trainer__epochs": [16, 32, 64, 128],
    },
    "swarm": _POPULATION_GRID | {"trainer__inertia": [0.6, 0.7, 0.8, 0.9], "trainer__iterations": [150, 300, 600]},
    "genetic": _POPULATION_GRID
    | {"trainer__mutation_scale": [0.03, 0.1, 0.3], "trainer__generations": [150, 300, 600]},
}

EFFORTS = get_args(Effort)
SMALL_TABLE_ROWS = 400  # Smaller tables get more epochs.
MEDIUM_TABLE_ROWS = 2000  # Above this row count, deep networks take larger batches.
LARGE_TABLE_ROWS = 50_000  # Above this row count, the final fit trains half as many members.
LARGE_BATCH_SIZE = 128
MAX_MUON_BATCH_MULTIPLIER = 4
MIN_EPOCHS = 2
MOMENTUM_BY_OPTIMIZER = {"adamw": 0.9, "muon": 0.8}
# By effort. A fold trains one network per candidate. More only reduce variance, so they are left to the final fit.
FINAL_MEMBER_COUNTS = {"quick": 3, "normal": 6, "thorough": 12}
# An additional candidate for targets that suit a log link.
GENERALIZED_LINEAR_CONFIG = PortfolioConfig("quick", "adamw", (), "relu", None, 32, 0.02, 0.03, 0, 0, loss_index=0)


def build_comparison_grids(row_count: int) -> tuple[list[tuple[int]], dict[str, ParamGrid]]:
    """Return the common hidden layers and each trainer's grid, for a search that compares trainers.

    Each trainer gets four grid points, two of them strongly regularized, and the same number of passes over the rows.
    """
    backprop_grid = {
        "trainer__epochs": [Swarm().iterations],
        "trainer__learning_rate": [0.01, 0.03],
        "trainer__weight_decay": [scale_weight_decay(row_count, 0.01), scale_weight_decay(row_count, 0.1)],
    }
    return DEFAULT_HIDDEN_LAYERS["swarm"], DEFAULT_GRIDS | {"backprop": backprop_grid}


def get_loss_for_metric(metric: str) -> str | None:
    """Return the loss that minimizes a foldwise or scikit-learn metric, or None if that is the default loss."""
    if metric in ("mae", "neg_median_absolute_error"):
        return "absolute_error"
    return next((loss for loss in ("poisson", "tweedie", "gamma") if f"{loss}_deviance" in metric), None)


def select_losses(dataset: Dataset, metric: str) -> list[str]:
    """Return the losses of the built-in candidates.

    The result is the metric's loss if it has one, three losses for a skewed non-negative target, and otherwise empty.
    """
    if dataset.classes:
        return []
    metric_loss = get_loss_for_metric(metric)
    if metric_loss:
        return [metric_loss]
    y = dataset.y[dataset.used_mask]
    if not is_nonnegative_and_skewed(y):
        return []
    return ["gamma" if y.min() > 0 else "tweedie", DEFAULT_LOSS, "poisson"]


def select_portfolio_configs(row_count: int, effort: str, losses: Sequence[str] = ()) -> list[PortfolioConfig]:
    """Return the built-in candidates that `effort` includes on `row_count` rows, from the smallest network."""
    configs = next(configs for max_rows, configs in CONFIGS_BY_MAX_ROWS.items() if row_count <= max_rows)
    if len(losses) > 1:
        configs = (*configs, GENERALIZED_LINEAR_CONFIG)
    included_configs = [config for config in configs if EFFORTS.index(config.min_effort) <= EFFORTS.index(effort)]
    return sorted(included_configs, key=lambda config: sum(config.hidden))


def build_portfolio(row_count: int, effort: str, losses: Sequence[str] = ()) -> list[Params]:
    """Return the hyperparameters of each candidate of `select_portfolio_configs`, scaled to `row_count`."""
    configs = select_portfolio_configs(row_count, effort, losses)
    return [scale_config(config, row_count, effort, losses) for config in configs]


def scale_config(config: PortfolioConfig, row_count: int, effort: str, losses: Sequence[str] = ()) -> Params:
    """Return the hyperparameters of `config` on `row_count` rows. `losses` is the result of `select_losses`."""
    # The learning rate scales with the square root of the batch size. So does the weight decay, which keeps the
    # shrinkage per epoch constant.
    if config.optimizer == "muon":
        batch_size, rate_multiplier = _choose_muon_batch(row_count)
    else:
        batch_size, rate_multiplier = _choose_adamw_batch(config, row_count)
    params = {
        "hidden": config.hidden,
        "activation": config.activation,
        "embedding": config.embedding,
        "members": 1,
        "final_members": _count_final_members(row_count, effort),
        "trainer__optimizer": config.optimizer,
        "trainer__momentum": MOMENTUM_BY_OPTIMIZER[config.optimizer],
        "trainer__batch_size": batch_size,
        "trainer__epochs": _scale_epochs(config.epochs, row_count),
        "trainer__learning_rate": round(config.learning_rate * rate_multiplier, 3),
        "trainer__weight_decay": scale_weight_decay(row_count, config.weight_decay * rate_multiplier),
        "trainer__sparsity": config.sparsity,
        "trainer__dropout": config.dropout,
    }
    if losses:
        params["loss"] = losses[config.loss_index % len(losses)]
    return params


def build_extended_grid(row_count: int) -> ParamGrid:
    """Return the grid from which a longer search proposes candidates."""
    batch_size, rate_multiplier = _choose_muon_batch(row_count)
    weight_decays = [scale_weight_decay(row_count, decay * rate_multiplier) for decay in (0.05, 0.1, 0.2, 0.4, 0.8)]
    return {
        "hidden": [(32,), (32, 32), (64, 32), (64, 64), (96, 48), (32, 32, 32), (48, 48, 48)],
        "activation": ["relu", "tanh"],
        "embedding": ["piecewise", "screened", "leaves", "forest", "robust"],
        "members": [1],
        "final_members": [_count_final_members(row_count, "normal")],
        "trainer__optimizer": ["muon"],
        "trainer__momentum": [MOMENTUM_BY_OPTIMIZER["muon"]],
        "trainer__batch_size": [batch_size],
        "trainer__epochs": sorted({_scale_epochs(epochs, row_count) for epochs in (8, 16, 32, 64, 128)}),
        "trainer__learning_rate": [round(rate * rate_multiplier, 3) for rate in (0.02, 0.04, 0.08)],
        "trainer__weight_decay": weight_decays,
        "trainer__sparsity": [3, 10, 20, 50],
        "trainer__dropout": [0, 0.1],
    }


def _count_final_members(row_count: int, effort: str) -> int:
    return FINAL_MEMBER_COUNTS[effort] // (2 if row_count > LARGE_TABLE_ROWS else 1)


def _scale_epochs(base_epochs: int, row_count: int) -> int:
    small_table_multiplier = max(1, SMALL_TABLE_ROWS / row_count) ** 0.5
    return int(max(MIN_EPOCHS, round(base_epochs * small_table_multiplier * compute_epoch_fraction(row_count))))


def _choose_muon_batch(row_count: int) -> tuple[int, float]:
    """Return the batch size and the learning-rate multiplier. Muon's costlier steps favor large batches."""
    if row_count > MEDIUM_TABLE_ROWS:
        batch_multiplier = MAX_MUON_BATCH_MULTIPLIER
    elif row_count > 2 * SMALL_TABLE_ROWS:
        batch_multiplier = 2
    else:
        batch_multiplier = 1
    batch_size = batch_multiplier * Backprop().get_batch_size(row_count)
    return batch_size, (batch_multiplier / MAX_MUON_BATCH_MULTIPLIER) ** 0.5


def _choose_adamw_batch(config: PortfolioConfig, row_count: int) -> tuple[int, float]:
    """Return the batch size and the learning-rate multiplier."""
    default_size = Backprop().get_batch_size(row_count)
    uses_large_batch = row_count > MEDIUM_TABLE_ROWS and len(config.hidden) > 1
    batch_size = max(default_size, LARGE_BATCH_SIZE) if uses_large_batch else default_size
    return batch_size, (batch_size / default_size) ** 0.5
