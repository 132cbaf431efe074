"""Fixed workloads: every implementation trains every candidate on every fold, and scores the held-out rows.

The network has one tanh hidden layer and a softmax output. It minimizes the cross-entropy with a constant learning
rate and classical momentum. There is no early stopping, pruning or refit.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from sklearn.datasets import make_classification


@dataclass(frozen=True, kw_only=True)
class Workload:
    """A synthetic classification problem and a grid of networks to cross-validate on it."""

    row_count: int
    feature_count: int
    class_count: int
    fold_count: int
    hidden_sizes: tuple[int, ...]  # The candidate widths of the hidden layer.
    iteration_count: int  # Epochs, swarm iterations or generations.
    batch_size: int = 0
    learning_rates: tuple[float, ...] = (0.003, 0.01, 0.03, 0.1)
    momenta: tuple[float, ...] = (0.0, 0.5, 0.8, 0.9)
    trainer: str = "backprop"
    population_size: int = 0
    min_speedup: float | None = None  # The target, relative to the fastest peer.

    @property
    def optimizer_grid(self):
        """The (learning rate, momentum) pairs of the grid. A population-based trainer has one unused pair."""
        if self.trainer != "backprop":
            return [(0.0, 0.0)]
        return list(product(self.learning_rates, self.momenta))

    def make_data(self):
        """Return standardized float32 features, class indices, and the fold index of each row."""
        X, y = make_classification(
            self.row_count,
            self.feature_count,
            n_informative=max(3, self.feature_count // 2),
            n_redundant=0,
            n_classes=self.class_count,
            random_state=0,
        )
        standardized_X = (X - X.mean(axis=0)) / X.std(axis=0)
        fold_indices = np.random.default_rng(0).permutation(self.row_count) % self.fold_count
        return standardized_X.astype(np.float32), y, fold_indices


SWARM_WORKLOAD = Workload(
    row_count=2464,
    feature_count=12,
    class_count=2,
    fold_count=10,
    hidden_sizes=(4, 8, 16),
    iteration_count=200,
    trainer="swarm",
    population_size=32,
    min_speedup=2.1,
)
WORKLOADS = {
    "online": Workload(
        row_count=150,
        feature_count=4,
        class_count=3,
        fold_count=10,
        hidden_sizes=(3, 5, 7, 10),
        iteration_count=200,
        batch_size=1,
        min_speedup=5,
    ),
    "credit": Workload(
        row_count=2464,
        feature_count=12,
        class_count=2,
        fold_count=10,
        hidden_sizes=(4, 8, 16, 32),
        iteration_count=30,
        batch_size=32,
        min_speedup=4,
    ),
    "medium": Workload(
        row_count=20_000,
        feature_count=50,
        class_count=5,
        fold_count=5,
        hidden_sizes=(64, 128),
        iteration_count=10,
        batch_size=128,
        momenta=(0.0, 0.8),
        min_speedup=2.3,
    ),
    "wide": Workload(
        row_count=20_000,
        feature_count=256,
        class_count=10,
        fold_count=5,
        hidden_sizes=(512,),
        iteration_count=3,
        batch_size=256,
        momenta=(0.0,),
        min_speedup=1.3,
    ),
    "leave_one_out": Workload(
        row_count=569,
        feature_count=30,
        class_count=2,
        fold_count=569,
        hidden_sizes=(16,),
        iteration_count=100,
        batch_size=32,
        learning_rates=(0.03,),
        momenta=(0.9,),
        min_speedup=3,
    ),
    "swarm": SWARM_WORKLOAD,
    "genetic": replace(SWARM_WORKLOAD, trainer="genetic"),
    # Unfavorable cases for the engine: too few candidates to pack together, or sizes that fill no SIMD vector.
    "lone_online": Workload(
        row_count=1000,
        feature_count=21,
        class_count=4,
        fold_count=10,
        hidden_sizes=(6, 23),
        iteration_count=30,
        batch_size=1,
        learning_rates=(0.01,),
        momenta=(0.5,),
    ),
    "ragged": Workload(
        row_count=5003,
        feature_count=37,
        class_count=7,
        fold_count=7,
        hidden_sizes=(9, 50, 100),
        iteration_count=15,
        batch_size=50,
        learning_rates=(0.01, 0.03, 0.1),
        momenta=(0.9,),
    ),
    "narrow": Workload(
        row_count=3000,
        feature_count=400,
        class_count=2,
        fold_count=10,
        hidden_sizes=(3, 5),
        iteration_count=20,
        batch_size=100,
        learning_rates=(0.01, 0.1),
        momenta=(0.5,),
        min_speedup=2,
    ),
    "odd_swarm": Workload(
        row_count=2464,
        feature_count=9,
        class_count=3,
        fold_count=10,
        hidden_sizes=(5, 11),
        iteration_count=200,
        trainer="swarm",
        population_size=21,
        min_speedup=2.1,
    ),
    "odd_genetic": Workload(
        row_count=2464,
        feature_count=17,
        class_count=5,
        fold_count=10,
        hidden_sizes=(3, 7),
        iteration_count=200,
        trainer="genetic",
        population_size=50,
        min_speedup=2.1,
    ),
}
