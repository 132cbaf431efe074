"""Compare the speed of foldwise with scikit-learn, batched PyTorch and compiled JAX, on fixed workloads.

python benchmarks/speed.py [WORKLOAD...] [--peers jax torch sklearn] [--parts native avx2 memory compile] [--one-core]
"""

import argparse
import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import peers
from harness import (
    AVX2_ENVIRONMENT,
    measure_min_time,
    measure_peak_memory,
    print_header,
    print_row,
    run_cli,
    run_in_subprocess,
)
from sklearn.model_selection import PredefinedSplit
from workloads import WORKLOADS

import foldwise as fw
from foldwise.model_selection.prediction_store import MAX_IN_MEMORY_BYTES

PEER_TITLES = {"sklearn": "scikit-learn", "torch": "PyTorch", "jax": "JAX"}
PART_NAMES = ["native", "avx2", "memory", "compile"]
ACCURACY_MARGIN = 0.015  # The most by which foldwise's mean accuracy may fall below the fastest peer's.
# With a batch size of 1, scikit-learn would take a quarter of an hour. It runs fewer epochs by this factor.
SKLEARN_ONLINE_EPOCH_DIVISOR = 10
FLOAT32_BYTES = 4


class Measurement(NamedTuple):
    """The result of one library on one workload."""

    seconds: float
    mean_accuracy: float
    is_extrapolated: bool  # Whether `seconds` is scaled up from fewer epochs.


def search_with_foldwise(workload, X, y, fold_indices):
    """Return the cross-validated accuracy of every candidate from `fw.search`."""
    space = {"hidden": [(hidden_size,) for hidden_size in workload.hidden_sizes]}
    if workload.trainer == "swarm":
        trainer = fw.Swarm(
            population=workload.population_size,
            iterations=workload.iteration_count,
            inertia=peers.INERTIA,
            cognitive=peers.ACCELERATION,
            social=peers.ACCELERATION,
            death_rate=0,
        )
    elif workload.trainer == "genetic":
        trainer = fw.Genetic(population=workload.population_size, generations=workload.iteration_count)
    else:
        trainer = fw.Backprop(
            "sgd", schedule="constant", batch_size=workload.batch_size, epochs=workload.iteration_count, weight_decay=0
        )
        space |= {"trainer__learning_rate": workload.learning_rates, "trainer__momentum": workload.momenta}
    model = fw.NetClassifier(activation="tanh", embedding=None, members=1, trainer=trainer)
    result = fw.search(X, y, model=model, space=space, folds=PredefinedSplit(fold_indices), refit=False, progress=False)
    return result.candidates["accuracy"].fill_null(0).to_numpy()


SEARCH_FUNCTIONS = {
    "foldwise": search_with_foldwise,
    "sklearn": peers.search_with_sklearn,
    "torch": peers.search_with_torch,
    "jax": peers.search_with_jax,
}


def measure_search(library, workload_name, use_one_core):
    """Return a `Measurement`, taken after a warm-up that covers imports, worker start-up and compilation."""
    if use_one_core:
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    workload = WORKLOADS[workload_name]
    run_search = SEARCH_FUNCTIONS[library]
    X, y, fold_indices = workload.make_data()
    if library == "jax":  # It compiles a program for each workload.
        warm_up_workload = workload
    else:
        warm_up_workload = replace(workload, iteration_count=1, hidden_sizes=workload.hidden_sizes[:1])
    run_search(warm_up_workload, X, y, fold_indices)

    is_extrapolated = library == "sklearn" and workload.batch_size == 1
    epoch_divisor = SKLEARN_ONLINE_EPOCH_DIVISOR if is_extrapolated else 1
    timed_workload = replace(workload, iteration_count=workload.iteration_count // epoch_divisor)
    clock = time.process_time if use_one_core else time.perf_counter
    seconds, accuracies = measure_min_time(lambda: run_search(timed_workload, X, y, fold_indices), clock=clock)
    return Measurement(seconds * epoch_divisor, float(np.mean(accuracies)), is_extrapolated)


def format_peer_seconds(measurement):
    """Return a peer's table cell, which is empty if `measurement` is None."""
    if measurement is None:
        return ""
    prefix = "~" if measurement.is_extrapolated else ""
    return f"{prefix}{measurement.seconds:.2f}"


def report_speed(workload_names, peer_names, environment, use_one_core):
    """Print the time of each library, and return the names of the workloads that miss their target."""
    peer_titles = [PEER_TITLES[name] for name in peer_names]
    print_header("Workload", *peer_titles, "foldwise", "Ratio", "Accuracy", "Peer's accuracy")
    failed_names = []
    for workload_name in workload_names:
        workload = WORKLOADS[workload_name]
        # Among the peers, only JAX implements the population-based trainers.
        applicable_peers = [name for name in peer_names if name == "jax" or workload.trainer == "backprop"]
        if not applicable_peers:
            sys.exit(f"--peers must include jax for the workload {workload_name}, got {' '.join(peer_names)}.")
        measurements = {
            library: Measurement(
                *run_in_subprocess(measure_search, library, workload_name, use_one_core, **environment)
            )
            for library in (*applicable_peers, "foldwise")
        }
        foldwise_measurement = measurements.pop("foldwise")
        fastest_peer = min(measurements.values())
        speedup = fastest_peer.seconds / foldwise_measurement.seconds
        print_row(
            workload_name,
            *(format_peer_seconds(measurements.get(name)) for name in peer_names),
            f"{foldwise_measurement.seconds:.3f}",
            f"**{speedup:.1f}x**",
            f"{foldwise_measurement.mean_accuracy:.3f}",
            f"{fastest_peer.mean_accuracy:.3f}",
        )
        is_too_slow = speedup < (workload.min_speedup or 0)
        is_less_accurate = foldwise_measurement.mean_accuracy < fastest_peer.mean_accuracy - ACCURACY_MARGIN
        if is_too_slow or is_less_accurate:
            failed_names.append(workload_name)
    return failed_names


def measure_search_memory(workload_name, fold_count, grid_multiplier, data_path):
    """Return the candidate count, and the peak bytes excluding imports, input arrays and out-of-fold predictions."""
    workload = WORKLOADS[workload_name]
    learning_rates = tuple(
        rate * (1 + copy_index / 10) for copy_index in range(grid_multiplier) for rate in workload.learning_rates
    )
    workload = replace(workload, fold_count=fold_count, iteration_count=1, learning_rates=learning_rates)
    # Generating the data in this process would leave freed memory for the search to reuse.
    with np.load(data_path) as arrays:
        X = arrays["X"]
        y = arrays["y"]
    warm_up_workload = replace(workload, hidden_sizes=(2,), learning_rates=learning_rates[:2])
    search_with_foldwise(warm_up_workload, X[:200, :4], y[:200], np.arange(200) % 5)
    peak_bytes = measure_peak_memory(
        lambda: search_with_foldwise(workload, X, y, np.arange(workload.row_count) % fold_count)
    )
    candidate_count = len(workload.hidden_sizes) * len(workload.optimizer_grid)
    prediction_bytes = candidate_count * workload.row_count * workload.class_count * FLOAT32_BYTES
    if prediction_bytes <= MAX_IN_MEMORY_BYTES:  # Larger predictions are stored on disk.
        peak_bytes -= prediction_bytes
    return candidate_count, peak_bytes


def report_memory():
    """Print the peak memory of a search as the fold count and the candidate count grow."""
    print_header("Workload", "Folds", "Candidates", "Encoded table, MB", "Peak, MB", "Ratio")
    for workload_name in ("medium", "wide"):
        X, y, _ = WORKLOADS[workload_name].make_data()
        with tempfile.TemporaryDirectory() as directory:
            data_path = str(Path(directory, "table.npz"))
            np.savez(data_path, X=X, y=y)
            for fold_count, grid_multiplier in ((5, 1), (40, 1), (5, 8)):
                candidate_count, peak_bytes = run_in_subprocess(
                    measure_search_memory, workload_name, fold_count, grid_multiplier, data_path
                )
                print_row(
                    workload_name,
                    fold_count,
                    candidate_count,
                    f"{X.nbytes / 1e6:.1f}",
                    f"{peak_bytes / 1e6:.1f}",
                    f"{peak_bytes / X.nbytes:.1f}x",
                )


def measure_demo():
    """Return the seconds of `foldwise demo`, as a whole process."""
    with tempfile.TemporaryDirectory() as directory:
        seconds, _ = run_cli("demo", working_directory=directory)
    return seconds


def report_compile_time():
    """Print the time of the demo with an empty and with a populated compilation cache."""
    with tempfile.TemporaryDirectory() as cache_directory:
        cold_seconds = run_in_subprocess(measure_demo, NUMBA_CACHE_DIR=cache_directory)
        warm_seconds = run_in_subprocess(measure_demo, NUMBA_CACHE_DIR=cache_directory)
    print(f"\nfoldwise demo: {cold_seconds:.1f} s with a cold cache, {warm_seconds:.1f} s with a warm one.")


def main():
    """Run the selected parts, and exit with an error if a workload misses its target on the native instruction set."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--peers", nargs="+", choices=list(PEER_TITLES), default=list(PEER_TITLES))
    parser.add_argument("--parts", nargs="+", choices=PART_NAMES, default=PART_NAMES)
    parser.add_argument("--one-core", action="store_true", help="measure CPU time on one core, for a busy machine")
    args = parser.parse_args()
    failed_names = []
    if "native" in args.parts:
        print("Seconds, with this CPU's native instruction set (~ is extrapolated from a tenth of the epochs):")
        failed_names = report_speed(args.workloads, args.peers, {}, args.one_core)
    if "avx2" in args.parts:
        print("\nSeconds, with the engine, JAX and OpenBLAS restricted to AVX2:")
        report_speed(args.workloads, args.peers, AVX2_ENVIRONMENT, args.one_core)
    if "memory" in args.parts:
        report_memory()
    if "compile" in args.parts:
        report_compile_time()
    if failed_names:
        sys.exit(f"Below target: {', '.join(failed_names)}")


if __name__ == "__main__":
    main()
