"""The learning curve and the permutation test: their speed beside scikit-learn's, and the p-values on noise.

The speed comparisons use one thread, and give both libraries the same layers, epochs, batch size and folds.
The script exits with an error if a figure misses its target.
"""

import sys
import time
import warnings

import numpy as np
from harness import measure_min_time, measure_time, print_header, print_row, run_benchmarks
from scipy.signal import lfilter
from scipy.stats import kstest
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, StratifiedKFold, learning_curve, permutation_test_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import foldwise as fw

MIN_LEARNING_CURVE_SPEEDUP = 5
MIN_PERMUTATION_TEST_SPEEDUP = 10
MIN_UNIFORMITY_P_VALUE = 0.01
EPOCH_COUNT = 30
BATCH_SIZE = 32
LEARNING_RATE = 0.01
SPLITTER = StratifiedKFold(5, shuffle=True, random_state=0)
TIMED_PERMUTATION_COUNT = 3
NOISE_TABLE_COUNT = 100
NOISE_PERMUTATION_COUNT = 19
NOISE_ROW_COUNT = 120
NOISE_FEATURE_COUNT = 4
AUTOCORRELATION = 0.8
NOISE_SEARCH = {"hidden": [0, 4], "param": {"epochs": [8], "members": [1], "embedding": [None]}, "k": 3, "jobs": 1}


def make_peer(hidden=(32,)):
    """Return scikit-learn's MLP, which trains for all of its epochs."""
    network = MLPClassifier(
        hidden,
        batch_size=BATCH_SIZE,
        learning_rate_init=LEARNING_RATE,
        max_iter=EPOCH_COUNT,
        n_iter_no_change=EPOCH_COUNT,
        random_state=0,
    )
    return make_pipeline(StandardScaler(), network)


def make_network(hidden=(32,)):
    """Return the network that corresponds to `make_peer`."""
    trainer = fw.Backprop(epochs=EPOCH_COUNT, batch_size=BATCH_SIZE, learning_rate=LEARNING_RATE)
    return fw.NetClassifier(hidden, embedding=None, members=1, trainer=trainer)


def measure_speeds(run_foldwise, run_peer, min_speedup):
    """Return foldwise's return value, the peer's, and the table cells of their CPU seconds and ratio."""
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        warnings.filterwarnings("ignore", "Got `batch_size`")
        seconds, result = measure_min_time(run_foldwise, clock=time.process_time)
        peer_seconds, peer_result = measure_time(run_peer, clock=time.process_time)
    if peer_seconds < min_speedup * seconds:
        sys.exit(f"The speedup must be at least {min_speedup}, got {peer_seconds / seconds:.1f}.")
    return result, peer_result, (f"{seconds:.3f}", f"{peer_seconds:.2f}", f"{peer_seconds / seconds:.0f}")


def compare_learning_curves(X, y):
    """Return the cells of one table's row. Both libraries get the same training sizes."""
    fractions = [1 / 16, 1 / 8, 1 / 4, 1 / 2, 1.0]
    result, (_, _, peer_scores), speed_cells = measure_speeds(
        lambda: fw.evaluate(X, y, model=make_network(), folds=SPLITTER, learning_curve=True, jobs=1),
        lambda: learning_curve(
            make_peer(), X, y, train_sizes=fractions, cv=SPLITTER, scoring="neg_log_loss", shuffle=True, random_state=0
        ),
        MIN_LEARNING_CURVE_SPEEDUP,
    )
    return *speed_cells, f"{result.learning_curve['score'][-1]:.3f}", f"{-peer_scores[-1].mean():.3f}"


def benchmark_learning_curve():
    """Time a whole `evaluate` call with a learning curve, and scikit-learn's `learning_curve`."""
    print_header("Table", "foldwise, s", "scikit-learn, s", "Ratio", "Last log loss", "scikit-learn's")
    for name, load_table in (("Breast cancer", load_breast_cancer), ("Digits", load_digits)):
        print_row(name, *compare_learning_curves(*load_table(return_X_y=True)))


def benchmark_permutation_test():
    """Time a whole `search` call with permutations, and `permutation_test_score` around `GridSearchCV`."""
    X, y = load_breast_cancer(return_X_y=True)
    layer_sizes = [(8,), (32,)]
    grid_search = GridSearchCV(
        make_peer(), {"mlpclassifier__hidden_layer_sizes": layer_sizes}, cv=SPLITTER, scoring="neg_log_loss"
    )
    options = {"model": make_network(), "hidden": layer_sizes, "folds": SPLITTER, "jobs": 1}
    *_, speed_cells = measure_speeds(
        lambda: fw.search(X, y, **options, permutations=TIMED_PERMUTATION_COUNT),
        lambda: permutation_test_score(grid_search, X, y, cv=SPLITTER, n_permutations=TIMED_PERMUTATION_COUNT),
        MIN_PERMUTATION_TEST_SPEEDUP,
    )
    print_header("Table", "foldwise, s", "scikit-learn, s", "Ratio")
    print_row("Breast cancer", *speed_cells)


def make_independent_rows(rng):
    """Return features, labels that are unrelated to them, and the options of the search."""
    return rng.normal(size=(NOISE_ROW_COUNT, NOISE_FEATURE_COUNT)), rng.random(NOISE_ROW_COUNT) < 0.4, {}


def make_grouped_features(rng):
    """Return features that are correlated within 30 groups of log-normal size, and each row's group."""
    groups = np.repeat(np.arange(30), np.ceil(rng.lognormal(1, 0.8, 30)).astype(int))
    group_effects = rng.normal(size=(30, NOISE_FEATURE_COUNT))
    return group_effects[groups] + 0.5 * rng.normal(size=(len(groups), NOISE_FEATURE_COUNT)), groups


def make_constant_groups(rng):
    """Return a table in which each group has one label."""
    X, groups = make_grouped_features(rng)
    return X, (rng.permutation(30) < 12)[groups], {"group": groups}


def make_mixed_groups(rng):
    """Return a table in which each group has its own positive rate."""
    X, groups = make_grouped_features(rng)
    return X, rng.random(len(groups)) < rng.random(30)[groups], {"group": groups}


def make_time_series(rng):
    """Return independent autoregressive series as the features and the target."""
    series = lfilter([1], [1, -AUTOCORRELATION], rng.normal(size=(NOISE_ROW_COUNT, NOISE_FEATURE_COUNT + 1)), axis=0)
    return series[:, 1:], series[:, 0], {"time": np.arange(NOISE_ROW_COUNT)}


def benchmark_noise():
    """Print the distribution of the p-value over tables whose target is unrelated to their features."""
    print_header("Rows", "p <= 0.05", "p <= 0.25", "p <= 0.5", "p <= 0.75", "Kolmogorov-Smirnov p")
    for make_table in (make_independent_rows, make_constant_groups, make_mixed_groups, make_time_series):
        rng = np.random.default_rng(0)
        p_values = np.empty(NOISE_TABLE_COUNT)
        for seed in range(NOISE_TABLE_COUNT):
            X, y, options = make_table(rng)
            result = fw.search(X, y, **NOISE_SEARCH, **options, permutations=NOISE_PERMUTATION_COUNT, seed=seed)
            p_values[seed] = result.permutation_test.p_value
        # The test of uniformity needs a continuous variable, so each p-value is spread over its step.
        continuous_values = p_values - rng.random(NOISE_TABLE_COUNT) / (NOISE_PERMUTATION_COUNT + 1)
        rates = [f"{np.mean(p_values <= level):.0%}" for level in (0.05, 0.25, 0.5, 0.75)]
        name = make_table.__name__.removeprefix("make_").replace("_", " ").capitalize()
        uniformity_p_value = kstest(continuous_values, "uniform").pvalue
        print_row(name, *rates, f"{uniformity_p_value:.2f}")
        if uniformity_p_value < MIN_UNIFORMITY_P_VALUE:
            sys.exit(f"The p-values of {make_table.__name__} are not uniform.")


if __name__ == "__main__":
    benchmarks = {
        "learning-curve": benchmark_learning_curve,
        "permutation-test": benchmark_permutation_test,
        "noise": benchmark_noise,
    }
    run_benchmarks(benchmarks, __doc__)
