"""Measure time and memory on large tables, on one machine.

python benchmarks/scalability.py [NAME...]
"""

import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from commands import make_loans
from harness import (
    measure_min_time,
    measure_peak_memory,
    measure_time,
    print_header,
    print_row,
    run_benchmarks,
    run_cli,
    run_in_subprocess,
)

import foldwise as fw

# Four networks on ten folds, and the refit.
FIXED_GRID_OPTIONS = {
    "hidden": [32, 64],
    "param": {"learning_rate": [0.01, 0.03], "epochs": [3], "batch_size": [128], "members": [1]},
}
THREAD_ROW_COUNTS = (5000, 100_000)
CANDIDATE_CLASS_COUNT = 10
FLOAT32_BYTES = 4
# The row count, the layer sizes (features, hidden units, classes) and the dtype.
PREDICT_CASES = (
    (1_000_000, (4, 7, 3), "float64"),
    (1_000_000, (12, 7, 2), "float64"),
    (1_000_000, (50, 7, 2), "float64"),
    (1_000_000, (50, 7, 2), "float32"),
    (1_000_000, (50, 64, 5), "float32"),
    (100_000, (20, 16, 2), "float64"),
    (1000, (12, 7, 2), "float64"),
)


def make_nonlinear_data(row_count, feature_count=50, class_count=2):
    """Return normal features and balanced classes. Ten features are informative, three of them nonlinearly."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, feature_count)).round(4)
    signal = X[:, :7].mean(axis=1) * 2 + np.sin(2 * X[:, 7]) + X[:, 8] * X[:, 9] + rng.normal(size=row_count)
    class_boundaries = np.quantile(signal, np.arange(1, class_count) / class_count)
    return X, np.searchsorted(class_boundaries, signal)


def report_large_csv(row_count=1_000_000):
    """Print the time and the peak memory of the default search of a CSV file, as a whole process."""
    X, y = make_nonlinear_data(row_count)
    with tempfile.TemporaryDirectory() as directory:
        pl.DataFrame(X).with_columns(y=y).write_csv(Path(directory, "large.csv"))
        seconds, peak_bytes = run_cli(
            "search", "large.csv", "--target", "y", "--out", "run", working_directory=directory
        )
        summary = json.loads(Path(directory, "run/result.json").read_text())
    training_seconds = sum(summary["core_seconds"].values())
    print(
        f"The default search of a CSV of {row_count:,} rows by {X.shape[1]}: {seconds:.0f} s and "
        f"{peak_bytes / 1e9:.2f} GB, whole process."
    )
    print(f"AUC {summary['estimate']['auc']['value']:.4f}; {training_seconds:.0f} core-seconds of training in folds.")


def measure_fixed_search(row_count):
    """Return the seconds and the peak bytes of a search of the fixed grid, after a warm-up."""
    fw.search(*make_nonlinear_data(200), **FIXED_GRID_OPTIONS)
    X, y = make_nonlinear_data(row_count)
    return measure_time(lambda: measure_peak_memory(lambda: fw.search(X, y, **FIXED_GRID_OPTIONS)))


def report_row_scaling(row_counts=(10_000, 100_000, 1_000_000)):
    """Print the time and the peak memory of the fixed grid as the row count grows."""
    print_header("Rows", "Seconds", "Microseconds per row", "MB", "Bytes per row")
    for row_count in row_counts:
        seconds, peak_bytes = run_in_subprocess(measure_fixed_search, row_count)
        print_row(
            f"{row_count:,}",
            f"{seconds:.2f}",
            f"{seconds / row_count * 1e6:.1f}",
            f"{peak_bytes / 1e6:.0f}",
            f"{peak_bytes / row_count:.0f}",
        )


def measure_search_command(row_count, thread_count):
    """Return the seconds of the default `foldwise search` of a CSV file, as a whole process."""
    with tempfile.TemporaryDirectory() as directory:
        make_loans(row_count).write_csv(Path(directory, "loans.csv"))
        arguments = ("search", "loans.csv", "--target", "status", "--jobs", thread_count)
        seconds, _ = run_cli(*arguments, working_directory=directory)
    return seconds


def report_thread_scaling():
    """Print the speedup of two threads over one."""
    print_header("Rows", "One thread, s", "Two threads, s", "Ratio")
    for row_count in THREAD_ROW_COUNTS:
        timings = [[measure_search_command(row_count, thread_count) for thread_count in (1, 2)] for _ in range(2)]
        serial_seconds, parallel_seconds = np.min(timings, axis=0)
        speedup = serial_seconds / parallel_seconds
        print_row(f"{row_count:,}", f"{serial_seconds:.2f}", f"{parallel_seconds:.2f}", f"{speedup:.2f}x")


def measure_grid_memory(candidate_count, row_count):
    """Return the peak bytes of a search of `candidate_count` small networks, after a warm-up."""
    X, y = make_nonlinear_data(row_count, feature_count=10, class_count=CANDIDATE_CLASS_COUNT)
    learning_rates = np.geomspace(0.001, 0.1, candidate_count)
    param_grid = {"learning_rate": learning_rates, "epochs": [1], "members": [1], "embedding": [None]}
    fw.search(X[:500], y[:500], hidden=[4], task="classification")
    return measure_peak_memory(lambda: fw.search(X, y, hidden=[4], param=param_grid, folds=5, task="classification"))


def report_candidate_scaling(candidate_counts=(16, 64, 256), row_count=100_000):
    """Print the peak memory as the out-of-fold predictions grow with the candidate count."""
    print_header("Candidates", "Their predictions, MB", "Peak, MB")
    for candidate_count in candidate_counts:
        prediction_bytes = candidate_count * row_count * CANDIDATE_CLASS_COUNT * FLOAT32_BYTES
        peak_bytes = run_in_subprocess(measure_grid_memory, candidate_count, row_count)
        print_row(candidate_count, f"{prediction_bytes / 1e6:.0f}", f"{peak_bytes / 1e6:.0f}")


def measure_predict(library, row_count, layer_sizes, dtype):
    """Return the minimum seconds of `predict_proba` for a network with one tanh hidden layer."""
    from sklearn.neural_network import MLPClassifier

    warnings.simplefilter("ignore")
    feature_count, hidden_size, class_count = layer_sizes
    X = np.random.default_rng(0).normal(size=(row_count, feature_count)).astype(dtype)
    if library == "foldwise":
        trainer = fw.Backprop("sgd", epochs=3)
        model = fw.NetClassifier(hidden=(hidden_size,), activation="tanh", embedding=None, members=1, trainer=trainer)
    else:
        model = MLPClassifier((hidden_size,), activation="tanh", max_iter=3)
    model.fit(X[:500], np.arange(500) % class_count)
    seconds, _ = measure_min_time(lambda: model.predict_proba(X), max_runs=15)
    return seconds


def report_predict():
    """Print the time of `predict_proba`, and that of scikit-learn's MLP with the same layer sizes."""
    print_header("Rows", "Network", "Type", "scikit-learn, ms", "foldwise, ms", "Ratio")
    for row_count, layer_sizes, dtype in PREDICT_CASES:
        sklearn_seconds = run_in_subprocess(measure_predict, "sklearn", row_count, layer_sizes, dtype)
        foldwise_seconds = run_in_subprocess(measure_predict, "foldwise", row_count, layer_sizes, dtype)
        print_row(
            f"{row_count:,}",
            "-".join(map(str, layer_sizes)),
            dtype,
            f"{sklearn_seconds * 1000:.2f}",
            f"{foldwise_seconds * 1000:.2f}",
            f"{sklearn_seconds / foldwise_seconds:.1f}x",
        )


def report_streaming(row_count=500_000):
    """Print the time and the peak memory of `foldwise predict` on files of 1, 4 and 16 times `row_count` rows."""
    X, y = make_nonlinear_data(row_count)
    frame = pl.DataFrame(X)
    print_header("File", "Rows", "GB", "Seconds", "Peak, GB")
    with tempfile.TemporaryDirectory() as directory:
        fw.search(frame[:2000], y[:2000], hidden=[7], out=Path(directory, "run"))
        for extension, write_file in (("csv", pl.LazyFrame.sink_csv), ("parquet", pl.LazyFrame.sink_parquet)):
            for copy_count in (1, 4, 16):
                input_path = Path(directory, f"new.{extension}")
                write_file(pl.concat([frame.lazy()] * copy_count), input_path)
                seconds, peak_bytes = run_cli(
                    "predict", "run", input_path, "--out", f"scored.{extension}", working_directory=directory
                )
                print_row(
                    extension,
                    f"{copy_count * row_count:,}",
                    f"{input_path.stat().st_size / 1e9:.1f}",
                    f"{seconds:.1f}",
                    f"{peak_bytes / 1e9:.2f}",
                )
                input_path.unlink()


BENCHMARKS = {
    "large_csv": report_large_csv,
    "rows": report_row_scaling,
    "threads": report_thread_scaling,
    "candidates": report_candidate_scaling,
    "predict": report_predict,
    "streaming": report_streaming,
}

if __name__ == "__main__":
    run_benchmarks(BENCHMARKS, __doc__)
