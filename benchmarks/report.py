"""Measure the size of the HTML report, and the time to write it in a new process, including its lazy imports.

python benchmarks/report.py
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from harness import measure_time, print_header, print_row, run_in_subprocess

import foldwise as fw

CASES = ((10_000, 2), (10_000, 19), (1_000_000, 2))  # The row count and the class count.
FOLD_COUNT = 10


def measure_report(row_count, class_count):
    """Return the seconds to write the report of synthetic predictions, and its size in bytes."""
    rng = np.random.default_rng(0)
    y = rng.integers(0, class_count, row_count)
    logits = rng.normal(size=(row_count, class_count)) + 2 * np.eye(class_count)[y]
    odds = np.exp(logits)
    score_columns = [f"p_{class_index}" for class_index in range(class_count)]
    frame = pl.DataFrame(odds / odds.sum(axis=1, keepdims=True), score_columns)
    frame = frame.with_columns(y=y, fold=np.arange(row_count) % FOLD_COUNT)
    result = fw.score(frame, "y", score_columns, fold="fold", task="classification", revenue=10, cost=3)
    with tempfile.TemporaryDirectory() as directory:
        seconds, report_path = measure_time(lambda: result.report(Path(directory, "report.html")))
        return seconds, report_path.stat().st_size


def main():
    """Print the time and the size of each case's report."""
    print_header("Rows", "Classes", "Seconds", "MB")
    for row_count, class_count in CASES:
        seconds, size_bytes = run_in_subprocess(measure_report, row_count, class_count)
        print_row(f"{row_count:,}", class_count, f"{seconds:.2f}", f"{size_bytes / 1e6:.2f}")


if __name__ == "__main__":
    main()
