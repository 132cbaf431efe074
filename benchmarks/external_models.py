"""Time other libraries' models through foldwise and through scikit-learn, and a search's overhead beyond training.

python benchmarks/external_models.py [NAME...]
"""

from functools import partial
from importlib import import_module
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from harness import measure_min_time, measure_time, print_header, print_row, run_benchmarks, run_in_subprocess
from lightgbm import LGBMClassifier
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import foldwise as fw


class Case(NamedTuple):
    """A model to cross-validate, or to tune if it has a `param_grid`."""

    row_count: int
    model: Any
    param_grid: dict | None = None
    process_count: int = 2  # The number of processes in which each library is timed, one after the other.


CASES = {
    "logistic": Case(2000, LogisticRegression()),
    "forest": Case(2000, RandomForestClassifier(50)),
    "LightGBM": Case(20_000, LGBMClassifier(verbose=-1), process_count=1),
    "logistic grid": Case(2000, LogisticRegression(), {"alpha": np.logspace(-3, 3, 20)}),
    "SVC pipeline grid": Case(
        2000, make_pipeline(StandardScaler(), SVC()), {"svc__C": [0.3, 1, 3], "svc__gamma": [0.01, 0.1]}
    ),
}
OVERHEAD_ROW_COUNTS = (150, 5000, 1_000_000)


def make_data(row_count):
    """Return a binary classification problem with 20 features."""
    return make_classification(row_count, 20, n_informative=10, random_state=0)


def run_with_foldwise(case, X, y, folds):
    """Cross-validate `case`, computing every metric with its interval."""
    if case.param_grid:
        return fw.search(X, y, model=case.model, space=case.param_grid, folds=folds)
    return fw.evaluate(X, y, model=case.model, folds=folds)


def run_with_sklearn(case, X, y, folds):
    """Cross-validate `case` on all cores, computing one metric."""
    options = {"cv": folds, "n_jobs": -1, "scoring": "roc_auc"}
    if case.param_grid:
        return GridSearchCV(case.model, case.param_grid, **options).fit(X, y)
    return cross_validate(case.model, X, y, **options)


def measure_case(case_name, library):
    """Return the seconds that `library` takes for a case in a new process, and the fewest of later runs."""
    case = CASES[case_name]
    X, y = make_data(case.row_count)
    run_with_library = {"foldwise": run_with_foldwise, "sklearn": run_with_sklearn}[library]
    run_case = partial(run_with_library, case, X, y, StratifiedKFold(10))
    if library == "foldwise":
        import_module("foldwise.api")  # Neither library's import is timed.
    first_seconds, _ = measure_time(run_case)
    later_seconds, _ = measure_min_time(run_case, budget_seconds=4)
    return first_seconds, later_seconds


def report_speed():
    """Print the time of each case in both libraries. A first call includes the start of any workers."""
    time_headings = ("scikit-learn, s", "foldwise, s", "Speedup")
    print_header(
        "Model", "Rows", *(f"{call} call: {heading}" for call in ("First", "Later") for heading in time_headings)
    )
    for name, case in CASES.items():
        timings = [
            [run_in_subprocess(measure_case, name, library) for library in ("sklearn", "foldwise")]
            for _ in range(case.process_count)
        ]
        cells = []
        for sklearn_seconds, foldwise_seconds in np.min(timings, axis=0).T:
            cells += [f"{sklearn_seconds:.2f}", f"{foldwise_seconds:.2f}", f"{sklearn_seconds / foldwise_seconds:.2f}x"]
        print_row(name, f"{case.row_count:,}", *cells)


def measure_overhead(row_count):
    """Return the total seconds of a default search, and the seconds that it spends outside training."""
    # Imported here, so that the processes that time scikit-learn do not load the engine.
    from foldwise.model_selection.executor import Executor

    X, y = make_data(row_count)
    fw.search(X[:100], y[:100], effort="quick")
    training_durations = []
    run_jobs = Executor.run_jobs

    def run_timed_jobs(*args, **kwargs):
        seconds, _ = measure_time(lambda: run_jobs(*args, **kwargs))
        training_durations.append(seconds)

    with patch.object(Executor, "run_jobs", run_timed_jobs):
        total_seconds = fw.search(X, y).seconds
    return total_seconds, total_seconds - sum(training_durations)


def report_overhead():
    """Print the fraction of a default search that is spent outside training."""
    print_header("Rows", "Default search, s", "Outside training")
    for row_count in OVERHEAD_ROW_COUNTS:
        total_seconds, overhead_seconds = run_in_subprocess(measure_overhead, row_count)
        print_row(f"{row_count:,}", f"{total_seconds:.2f}", f"{overhead_seconds / total_seconds:.0%}")


BENCHMARKS = {"speed": report_speed, "overhead": report_overhead}

if __name__ == "__main__":
    run_benchmarks(BENCHMARKS, __doc__)
