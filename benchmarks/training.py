"""Measure the cost of validation curves, and the effect of early stopping.

FOLDWISE_REFERENCE_DATA=DIRECTORY python benchmarks/training.py [curves] [early_stopping]
"""

import sys
import time
from functools import partial
from statistics import median

from harness import measure_time, print_header, print_row, read_reference_table, run_benchmarks

import foldwise as fw

MAX_OVERHEAD = 0.15
MIN_PAIR_COUNT = 3
MIN_TIMING_SECONDS = 12  # For each search.
TARGETS = {
    "iris": "species",
    "pima_diabetes": "Outcome",
    "vehicle": "Class",
    "concrete": "strength",
    "phoneme": "Class",
    "california_housing": "median_house_value",
}
SGD_GRID = {"optimizer": ["sgd"], "learning_rate": [0.01, 0.1, 0.3], "momentum": [0, 0.5, 0.9]}
CURVE_CASES = [
    ("iris", "27 SGD networks", {"hidden": [2, 4, 8], "param": SGD_GRID}),
    ("iris", "8 swarms", {"hidden": [4, 8], "trainer": "swarm"}),
    ("iris", "32 units for 2,000 epochs", {"hidden": [32], "param": {"optimizer": ["sgd"], "epochs": [2000]}}),
    ("pima_diabetes", "4 genetic algorithms, 5 folds", {"hidden": [4], "trainer": "genetic", "k": 5}),
    ("vehicle", "32x32 for 100 epochs, 5 folds", {"hidden": ["32x32"], "param": {"epochs": [100]}, "k": 5}),
    ("concrete", "8 and 64 units", {"hidden": [8, 64]}),
    ("phoneme", "16 and 64 units, 3 folds", {"hidden": [16, 64], "k": 3}),
    ("california_housing", "64 units, 5 folds", {"hidden": [64], "k": 5}),
]
LONG_TRAINERS = {
    "backprop": partial(fw.Backprop, epochs=300, schedule="constant", learning_rate=0.003, weight_decay=0),
    "swarm": partial(fw.Swarm, iterations=1000),
    "genetic": partial(fw.Genetic, generations=1000),
}


def measure_overhead(search):
    """Alternate calls without and with curves. Return the median CPU seconds without, the overhead, and a result."""
    search(validation_curves=False)  # Loads the kernels.
    plain_durations = []
    overheads = []
    end_time = time.process_time() + MIN_TIMING_SECONDS
    while len(overheads) < MIN_PAIR_COUNT or time.process_time() < end_time:
        plain_seconds, _ = measure_time(partial(search, validation_curves=False), time.process_time)
        curve_seconds, result = measure_time(partial(search, validation_curves=True), time.process_time)
        plain_durations.append(plain_seconds)
        overheads.append(curve_seconds / plain_seconds - 1)
    return median(plain_durations), median(overheads), result


def report_curve_overhead():
    """Print the CPU time of searches without and with validation curves. Exit with an error if they add too much."""
    print_header("Table", "Search", "Without, s", "Overhead", "Measured epochs")
    overheads = []
    for table_name, description, options in CURVE_CASES:
        table = read_reference_table(f"tables/{table_name}.csv")
        search = partial(fw.search, table, TARGETS[table_name], jobs=1, importance=False, **options)
        plain_seconds, overhead, result = measure_overhead(search)
        overheads.append(overhead)
        curve = result.loss_curves.filter(fold=1)
        epoch_counts = f"{(~curve['is_interpolated']).sum()} of {curve['epoch'].max()}"
        print_row(table_name, description, f"{plain_seconds:.2f}", f"{overhead:+.0%}", epoch_counts)
    if max(overheads) > MAX_OVERHEAD:
        sys.exit(f"Validation curves added more than {MAX_OVERHEAD:.0%} to a search.")


def report_early_stopping():
    """Print the cross-validated log loss of long training runs, without and with early stopping."""
    print_header("Table", "Trainer", "Log loss without", "Log loss with", "Median epochs with")
    for table_name in ("iris", "pima_diabetes", "vehicle"):
        table = read_reference_table(f"tables/{table_name}.csv")
        for trainer_name, make_trainer in LONG_TRAINERS.items():
            models = [fw.NetClassifier((16,), trainer=make_trainer(early_stopping=stops)) for stops in (False, True)]
            results = [fw.evaluate(table, TARGETS[table_name], model=model, k=5) for model in models]
            losses = [f"{result.estimate['log_loss'].value:.3f}" for result in results]
            median_epochs = results[-1].loss_curves.group_by("fold").max()["epoch"].median()
            print_row(table_name, trainer_name, *losses, f"{median_epochs:.0f}")


if __name__ == "__main__":
    run_benchmarks({"curves": report_curve_overhead, "early_stopping": report_early_stopping}, __doc__)
