"""Learn the built-in candidates: score a pool of configurations once, and select greedily for blend error and cost.

FOLDWISE_REFERENCE_DATA=DIRECTORY python benchmarks/portfolio.py CACHE_DIRECTORY [--leave-one-out]

It prints the portfolio of each table size, for estimators/neural_network/portfolio_configs.py. The tables are the
training rows of tabarena.py and those of the first split of accuracy.py. Residuals and CPU times are cached, so a later
run fits only the configurations that are new to the pool.
"""

import argparse
import math
import pickle
import time
import warnings
from functools import partial
from pathlib import Path

import accuracy
import numpy as np
import tabarena
from harness import measure_time
from portfolio_pool import REFERENCE_CONFIG, REQUIRED_CONFIGS, SIZE_CLASSES
from scipy.optimize import nnls
from sklearn.model_selection import KFold

from foldwise.estimators.base import SplitData, ignore_progress
from foldwise.estimators.fit_options import FitOptions
from foldwise.estimators.fitting import prepare_training_data
from foldwise.estimators.neural_network.config import NetworkConfig
from foldwise.estimators.neural_network.learner import MIN_FULL_REFIT_WEIGHT, NetworkLearner
from foldwise.estimators.neural_network.portfolio import FINAL_MEMBER_COUNTS, scale_config, select_losses
from foldwise.estimators.neural_network.portfolio_configs import PortfolioConfig
from foldwise.estimators.neural_network.training import fit_networks_on_split
from foldwise.estimators.params import derive_seed

FOLD_COUNT = 5
SEARCH_FOLD_COUNT = 10
TARGET_HELD_OUT_ROWS = 2500  # A table is scored on as many of its folds as hold about this many rows.
SEED_SUFFIXES = ((), (1,))  # Two fits of a configuration separate its bias from its variance.
BLOCK_COUNT = 5  # Ensemble weights are cross-validated over this many blocks of the held-out rows.
CANDIDATE_OVERHEAD = 0.2  # The cost of scoring and selecting one more candidate, in fits of `REFERENCE_CONFIG`.
RIDGE_PENALTY = 1e-4
MIN_ERROR_SPREAD = 0.02  # Keeps noise from dominating on a table where all configurations are about equal.
# These have rows of TabArena's test sets.
EXCLUDED_TABLES = {
    *("credit_g", "pima_diabetes", "concrete", "california_housing", "winequality-red"),
    *("bank", "mlc_churn", "Caravan", "diamonds"),
}


def iter_tables():
    """Yield the name, the features and the target of each table, and whether the target is numeric."""
    for table in tabarena.read_manifest().itertuples():
        training_rows, _ = tabarena.load_split(table)
        yield table.Index, *training_rows, table.task == "regression"
    for task in accuracy.TASK_SUITES["classic"] + accuracy.TASK_SUITES["business"]:
        name = Path(task.relative_path).stem
        if name not in EXCLUDED_TABLES:
            training_rows, _ = task.load_split(0)
            yield name, *training_rows, task.is_regression


def build_dataset(X, y, is_regression):
    """Return the table as a search's learners receive it."""
    classes, encoded_y = ((), y.astype(float)) if is_regression else np.unique(y, return_inverse=True)
    return prepare_training_data(
        X,
        encoded_y if is_regression else encoded_y.astype(np.int32),
        classes=tuple(classes),
        sample_weight=np.ones(len(y)),
        options=FitOptions(),
        learners=[NetworkLearner(NetworkConfig.from_params({}))],
    ).dataset


def fit_config(config, split, seed_suffix=()):
    """Return the CPU seconds of one fit on `split`, and its outputs for the test rows."""
    params = scale_config(config, split.dataset.row_count, "normal", select_losses(split.dataset, "rmse"))
    network = NetworkConfig.from_params({}).apply_grid_point(params)
    seed = derive_seed(split.seed, network.compute_fingerprint(), *seed_suffix)
    fit = partial(fit_networks_on_split, [network], [seed], split, ignore_progress)
    cpu_seconds, result = measure_time(fit, time.process_time)
    return cpu_seconds, result.test_outputs[0]


def score_configs(dataset, configs):
    """Return the residuals [seed, row, output] of each configuration, and the CPU seconds of it and its embedding."""
    scored_fold_count = max(1, round(FOLD_COUNT * TARGET_HELD_OUT_ROWS / dataset.row_count))
    folds = list(KFold(FOLD_COUNT, shuffle=True, random_state=0).split(dataset.y))[:scored_fold_count]
    targets = np.eye(len(dataset.classes))[dataset.y] if dataset.classes else dataset.y[:, None]
    embeddings = dict.fromkeys(config.embedding for config in configs)
    residuals = {config: [] for config in configs}
    seconds = {key: [] for key in [*configs, *embeddings]}
    for fold_index, fold in enumerate(folds):
        train_indices, test_indices = (indices.astype(np.int32) for indices in fold)
        split = SplitData(dataset, train_indices, test_indices, train_indices[:0], fold_index, False, False)
        # A split encodes its rows once for each embedding, which a minimal network isolates from the training.
        for embedding in embeddings:
            cpu_seconds, _ = fit_config(PortfolioConfig("", "adamw", (1,), "relu", embedding, 1, 0.01, 0, 0, 0), split)
            seconds[embedding].append(cpu_seconds)
        for config in configs:
            cpu_seconds, outputs = zip(*(fit_config(config, split, suffix) for suffix in SEED_SUFFIXES), strict=True)
            seconds[config] += cpu_seconds
            residuals[config].append((np.array(outputs) - targets[test_indices]).astype(np.float32))
    return (
        {config: np.concatenate(blocks, axis=1) for config, blocks in residuals.items()},
        {key: np.median(values) for key, values in seconds.items()},
    )


def load_scores(cache_path, X, y, is_regression, pool):
    """Return the result of `score_configs` for `pool`, and fit only the configurations that are not cached."""
    residuals, seconds = pickle.loads(cache_path.read_bytes()) if cache_path.exists() else ({}, {})
    new_configs = [config for config in pool if config not in residuals]
    if new_configs:
        new_residuals, new_seconds = score_configs(build_dataset(X, y, is_regression), new_configs)
        residuals |= new_residuals
        seconds = new_seconds | seconds
        cache_path.write_bytes(pickle.dumps((residuals, seconds)))
    return residuals, seconds


def solve_weights(gram_matrix):
    """Return the non-negative weights that sum to 1 and minimize the quadratic form of `gram_matrix`."""
    size = len(gram_matrix)
    factor = np.linalg.cholesky(gram_matrix + RIDGE_PENALTY * np.eye(size), upper=True)
    weights, _ = nnls(np.vstack([factor, np.ones(size)]), np.append(np.zeros(size), 1))
    return weights / weights.sum()


class SearchSimulator:
    """The squared error and the cost of a search on one table, for any subset of the pool.

    As in a search, the weights are fitted to single networks, and the final model averages several of each.
    """

    def __init__(self, size_class, residuals, seconds):
        self.size_class = size_class
        self.costs = {key: value / seconds[REFERENCE_CONFIG] for key, value in seconds.items()}
        self.cached_results = {}
        first, second = np.stack([residuals[config] for config in size_class.pool], axis=1).astype(float)
        scale = np.sqrt(np.square(first).sum(axis=(1, 2)).min())
        biases, variances = [], []
        for block_index in range(BLOCK_COUNT):
            first_block, second_block = (
                values[:, block_index::BLOCK_COUNT].reshape(len(values), -1) / scale for values in (first, second)
            )
            means = (first_block + second_block) / 2
            variances.append(np.square(first_block - second_block).sum(axis=1) / 2)
            biases.append(means @ means.T - np.diag(variances[-1]) / 2)
        self.biases = np.array(biases)  # [block, configuration, configuration]
        self.variances = np.array(variances)  # [block, configuration]
        self.pool_log_error, _ = self.simulate(frozenset(range(len(size_class.pool))))
        median_log_error = np.log(np.median(self.biases.sum(axis=0).diagonal() + self.variances.sum(axis=0))) / 2
        self.error_spread = MIN_ERROR_SPREAD + max(0, median_log_error - self.pool_log_error)

    def simulate(self, pool_indices):
        """Return the log of the root squared error, and the cost per fold in fits of `REFERENCE_CONFIG`."""
        if pool_indices not in self.cached_results:
            self.cached_results[pool_indices] = self._compute_result(sorted(pool_indices))
        return self.cached_results[pool_indices]

    def _compute_result(self, indices):
        biases = self.biases[:, indices][:, :, indices]
        variances = self.variances[:, indices]
        gram_matrices = biases + variances[:, None] * np.eye(len(indices))
        weights = np.array([solve_weights(gram_matrices.sum(axis=0) - block) for block in gram_matrices])
        member_counts = np.ceil(FINAL_MEMBER_COUNTS["normal"] * np.minimum(1, weights / MIN_FULL_REFIT_WEIGHT))
        squared_error = np.einsum("bi,bij,bj->", weights, biases, weights)
        squared_error += (weights**2 * variances / np.maximum(member_counts, 1)).sum()

        configs = [self.size_class.pool[index] for index in indices]
        fold_fractions = np.where(weights.any(axis=0), 1, self.size_class.pruned_cost_fraction)
        fit_counts = fold_fractions + member_counts.mean(axis=0) / SEARCH_FOLD_COUNT
        cost = fit_counts @ [self.costs[config] for config in configs] + CANDIDATE_OVERHEAD * fold_fractions.sum()
        for embedding in {config.embedding for config in configs}:
            cost += self.costs[embedding] * fold_fractions[[config.embedding == embedding for config in configs]].max()
        return math.log(squared_error) / 2, cost


def evaluate_subset(simulators, pool_indices):
    """Return the mean regret against the whole pool, in units of each table's spread of errors, and the mean cost."""
    results = []
    for simulator in simulators:
        log_error, cost = simulator.simulate(frozenset(pool_indices))
        results.append(((log_error - simulator.pool_log_error) / simulator.error_spread, cost))
    return np.mean(results, axis=0)


def select_portfolio(size_class, simulators):
    """Return the lowest effort of each selected index of the pool. Each step takes the best gain per cost."""
    effort_by_index = {}
    for effort, budget in size_class.budgets.items():
        for index, config in enumerate(size_class.pool):
            if config in REQUIRED_CONFIGS and config.min_effort == effort:
                effort_by_index.setdefault(index, effort)
        while True:
            regret, cost = evaluate_subset(simulators, effort_by_index)
            gain_rates = {}
            for index in sorted(set(range(len(size_class.pool))) - set(effort_by_index)):
                new_regret, new_cost = evaluate_subset(simulators, [*effort_by_index, index])
                if new_regret < regret and new_cost <= budget:
                    gain_rates[index] = (regret - new_regret) / max(new_cost - cost, CANDIDATE_OVERHEAD)
            if not gain_rates:
                break
            effort_by_index[max(gain_rates, key=gain_rates.get)] = effort
    return effort_by_index


def report_size_class(size_class, simulators, leave_one_out):
    """Print the portfolio, and each effort's error against the whole pool and its cost."""
    effort_by_index = select_portfolio(size_class, simulators)
    print(f"{size_class.name}_TABLE_CONFIGS = (")
    for index, effort in effort_by_index.items():
        print(f"    PortfolioConfig{(effort, *size_class.pool[index][1:])},")
    print(")")
    portfolios = [
        select_portfolio(size_class, [other for other in simulators if other is not simulator])
        if leave_one_out
        else effort_by_index
        for simulator in simulators
    ]
    efforts = list(size_class.budgets)
    for count, effort in enumerate(efforts, start=1):
        results = []
        for simulator, portfolio in zip(simulators, portfolios, strict=True):
            log_error, cost = simulator.simulate(frozenset(i for i in portfolio if portfolio[i] in efforts[:count]))
            results.append((log_error - simulator.pool_log_error, cost))
        log_ratio, cost = np.mean(results, axis=0)
        print(f"# {effort}: {math.exp(log_ratio):.4f} of the pool's error on {len(results)} tables, cost {cost:.1f}")


def main():
    """Score the pool on every table, and print the portfolios."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cache_directory", type=Path)
    parser.add_argument("--leave-one-out", action="store_true", help="judge each table by a selection without it")
    arguments = parser.parse_args()
    arguments.cache_directory.mkdir(exist_ok=True)
    warnings.simplefilter("ignore")
    simulators = {size_class.name: [] for size_class in SIZE_CLASSES}
    for name, X, y, is_regression in iter_tables():
        size_class = next(size_class for size_class in SIZE_CLASSES if len(y) <= size_class.max_rows)
        scores = load_scores(arguments.cache_directory / f"{name}.pickle", X, y, is_regression, size_class.pool)
        simulators[size_class.name].append(SearchSimulator(size_class, *scores))
    for size_class in SIZE_CLASSES:
        report_size_class(size_class, simulators[size_class.name], arguments.leave_one_out)


if __name__ == "__main__":
    main()
