"""Compare the balance and the speed of `Folds` with scikit-learn's splitters, on the same arrays.

python benchmarks/folds.py [NAME...]

`balance` also uses real tables if FOLDWISE_REFERENCE_DATA names their directory.
"""

import math
import os
import tracemalloc
import warnings
from collections import deque
from functools import partial
from pathlib import Path

import numpy as np
from harness import (
    REFERENCE_DATA_VARIABLE,
    measure_min_time,
    print_header,
    print_row,
    read_reference_table,
    run_benchmarks,
)
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

import foldwise as fw
from foldwise.splitting.hashing import hash_matrix_rows, hash_strings, make_unique_keys

SEED_COUNT = 5
# The name, the fold count, and the arguments of `make_grouped_labels`.
SYNTHETIC_TABLES = [
    # group_count, median_size, log_size_std, class_priors, purity
    ("30 uneven groups", 5, (30, 20, 0.8, [0.7, 0.3], 0.5)),
    ("60 one-class groups", 5, (60, 5, 0.5, [0.8, 0.2], 1)),
    ("100 groups, 10 classes", 10, (100, 30, 0.7, [0.1] * 10, 0.6)),
    ("200 groups, 3% rare class", 10, (200, 8, 0.7, [0.97, 0.03], 0.7)),
    ("1,000 very uneven groups", 10, (1000, 5, 1.5, [0.6, 0.3, 0.1], 0.5)),
]
# The file name, the target, the group column and the fold count.
REAL_TABLES = [
    ("adult.csv", "income", "age", 10),
    ("adult.csv", "income", "native.country", 5),
    ("bank.csv", "y", "day", 5),
    ("credit_g.csv", "class", "age", 10),
    ("hmeq.csv", "BAD", "LOAN", 10),
    ("parkinsons_updrs.csv", "sex", "subject#", 5),
    ("vehicle.csv", "Class", "Comp", 5),
]


def make_grouped_labels(group_count, median_size, log_size_std, class_priors, purity):
    """Return labels and groups of log-normal size. A row takes its group's class with probability `purity`."""
    rng = np.random.default_rng(0)
    group_sizes = np.ceil(median_size * rng.lognormal(0, log_size_std, group_count)).astype(int)
    groups = np.repeat(np.arange(group_count), group_sizes)
    group_classes = rng.choice(len(class_priors), group_count, p=class_priors)
    independent_classes = rng.choice(len(class_priors), len(groups), p=class_priors)
    return np.where(rng.random(len(groups)) < purity, group_classes[groups], independent_classes), groups


def iter_grouped_tables():
    """Yield the name, the class indices, the group indices and the fold count of each table."""
    for name, fold_count, generator_args in SYNTHETIC_TABLES:
        y, groups = make_grouped_labels(*generator_args)
        yield name, y, groups, fold_count
    if not os.environ.get(REFERENCE_DATA_VARIABLE):
        return
    for file_name, target, group_column, fold_count in REAL_TABLES:
        frame = read_reference_table(f"tables/{file_name}").drop_nulls([target, group_column])
        _, y = np.unique(frame[target].to_numpy(), return_inverse=True)
        _, groups = np.unique(frame[group_column].to_numpy(), return_inverse=True)
        yield f"{Path(file_name).stem} by {group_column}", y, groups, fold_count


def compute_imbalance(splitter, y, groups):
    """Return three measures of the imbalance of the test folds, in percent.

    They are scikit-learn's criterion, the mean absolute difference between a class's fraction of a fold and of the
    table, and the coefficient of variation of the fold sizes.
    """
    class_count = y.max() + 1
    splits = splitter.split(y, y, groups)
    counts = np.array([np.bincount(y[test_indices], minlength=class_count) for _, test_indices in splits])
    fold_sizes = counts.sum(axis=1)
    class_totals = counts.sum(axis=0)
    class_spread = (counts / class_totals).std(axis=0).mean()
    fraction_errors = np.abs(counts / np.maximum(fold_sizes, 1)[:, None] - class_totals / len(y))
    return 100 * np.array([class_spread, fraction_errors.mean(), fold_sizes.std() / fold_sizes.mean()])


def report_balance():
    """Print the imbalance of grouped folds, as foldwise / `StratifiedGroupKFold`."""
    print_header("Table", "Groups", "k", "Class spread", "Class fraction error", "Size spread")
    for name, y, groups, fold_count in iter_grouped_tables():
        imbalances = [compute_imbalance(fw.Folds(fold_count, seed=seed), y, groups) for seed in range(SEED_COUNT)]
        sklearn_imbalance = compute_imbalance(StratifiedGroupKFold(fold_count), y, groups)
        cells = map("{:.2f} / {:.2f}".format, np.mean(imbalances, axis=0), sklearn_imbalance, strict=True)
        print_row(name, f"{groups.max() + 1:,}", fold_count, *cells)


def measure_seconds(function, run_count=5):
    """Return the minimum seconds of exactly `run_count` calls."""
    seconds, _ = measure_min_time(function, max_runs=run_count, budget_seconds=math.inf)
    return seconds


def generate_splits(splitter, *arrays):
    """Generate and discard every split."""
    deque(splitter.split(*arrays), maxlen=0)


def make_arrays(row_count):
    """Return eight features, labels of three classes, and groups of about ten rows."""
    rng = np.random.default_rng(0)
    X = rng.random((row_count, 8), np.float32)
    y = rng.choice(3, row_count, p=[0.6, 0.3, 0.1])
    groups = rng.integers(0, row_count // 10, row_count)
    return X, y, groups


def report_speed(row_count=1_000_000):
    """Print the time of stratified and of grouped folds, relative to scikit-learn's."""
    X, y, groups = make_arrays(row_count)
    text_ids = [f"C{row_index:09}" for row_index in range(row_count)]
    sklearn_splitter = StratifiedKFold(10, shuffle=True, random_state=0)
    sklearn_seconds = measure_seconds(partial(generate_splits, sklearn_splitter, X, y))
    total_seconds = measure_seconds(partial(generate_splits, fw.Folds(10), X, y))
    row_hash_seconds = measure_seconds(lambda: make_unique_keys(hash_matrix_rows(X), y))
    id_hash_seconds = measure_seconds(lambda: hash_strings(text_ids), run_count=2)
    print(f"\n{row_count:,} rows, relative to the time of shuffled StratifiedKFold ({sklearn_seconds:.3f} s)")
    print(f"  folds and checks      {(total_seconds - row_hash_seconds) / sklearn_seconds:.2f}")
    print(f"  hashing 8 columns     {row_hash_seconds / sklearn_seconds:.2f}")
    print(f"  hashing text IDs      {id_hash_seconds / sklearn_seconds:.2f}", flush=True)

    sklearn_seconds = measure_seconds(partial(generate_splits, StratifiedGroupKFold(10), X, y, groups), run_count=1)
    grouped_seconds = measure_seconds(partial(generate_splits, fw.Folds(10), X, y, groups), run_count=2)
    print(
        f"In {row_count // 10:,} groups: {sklearn_seconds / grouped_seconds:.1f} times as fast as "
        f"StratifiedGroupKFold ({sklearn_seconds:.1f} s)"
    )


def measure_splitting(row_count, is_grouped):
    """Return the seconds to generate ten folds, and the peak bytes per row that tracemalloc records."""
    X, y, groups = make_arrays(row_count)
    split_rows = partial(generate_splits, fw.Folds(10), X, y, groups if is_grouped else None)
    seconds = measure_seconds(split_rows, run_count=2)
    tracemalloc.start()
    split_rows()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return seconds, peak_bytes / row_count


def report_scaling(row_count=1_000_000):
    """Print how time and memory grow from `row_count` rows to ten times as many."""
    for label, is_grouped in (("stratified", False), ("grouped", True)):
        small_seconds, small_bytes = measure_splitting(row_count, is_grouped)
        large_seconds, large_bytes = measure_splitting(10 * row_count, is_grouped)
        print(
            f"{label}, {row_count:,} to {10 * row_count:,} rows: {large_seconds / small_seconds:.1f} times the time; "
            f"{small_bytes:.0f} and {large_bytes:.0f} bytes per row outside polars",
            flush=True,
        )


BENCHMARKS = {"balance": report_balance, "speed": report_speed, "scaling": report_scaling}

if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    run_benchmarks(BENCHMARKS, __doc__)
