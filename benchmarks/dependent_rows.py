"""Count the false alarms of the checks for dependent rows on tables of independent rows, and measure their cost.

python benchmarks/dependent_rows.py DIRECTORY [--search NAME...]

DIRECTORY holds TabArena's tables as NAME.parquet, and a MANIFEST.tsv with the columns name, target and task. Factorial
designs are generated. A false alarm is a feature that the folds exclude, or a serious leakage finding. The tables that
--search names also get a default search, to which the CPU time of the checks is compared.
"""

import argparse
import itertools
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

import foldwise as fw
from foldwise.config import ColumnRoles, ReadOptions
from foldwise.dataset.problem import Problem
from foldwise.diagnostics.row_leakage import iter_row_leakage_findings

FACTOR_LEVEL_COUNTS = ((3, 3, 4, 5), (20, 20, 3), (27, 4, 9), (16, 17, 18))


def iter_tables(directory: Path) -> Iterator[tuple[str, pl.DataFrame, str, str]]:
    """Yield the name, the rows, the target and the task of each table."""
    for entry in pl.read_csv(directory / "MANIFEST.tsv", separator="\t").iter_rows(named=True):
        frame = pl.read_parquet(directory / f"{entry['name']}.parquet").drop("is_test", strict=False)
        yield entry["name"], frame, entry["target"], "regression" if entry["task"] == "regression" else "classification"
    rng = np.random.default_rng(0)
    for level_counts, replicate_count in itertools.product(FACTOR_LEVEL_COUNTS, (1, 3)):
        design = 0.37 * np.array(list(itertools.product(*map(range, level_counts))) * replicate_count)
        response = np.sin(design).sum(axis=1) + rng.normal(0, 0.1, len(design))
        frame = pl.DataFrame(design, orient="row").with_columns(response=response)
        yield f"factorial {level_counts} x {replicate_count}", frame, "response", "regression"


def main() -> None:
    """Print one line per table, and exit with an error if there is a false alarm."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--search", nargs="+", default=[])
    arguments = parser.parse_args()
    false_alarms = []
    print("Table", "Rows", "Seconds", "Fraction of search", "Groups", "Ambiguous column", "False alarm", sep="\t")
    for name, frame, target, task in iter_tables(arguments.directory):
        start_time = time.process_time()
        problem = Problem.from_data(frame, ColumnRoles(target=target, task=task), ReadOptions(), fw.Folds(), seed=0)
        findings = list(iter_row_leakage_findings(problem))
        check_seconds = time.process_time() - start_time  # An upper bound, which includes loading and splitting.
        search_fraction = ""
        if name in arguments.search:
            start_time = time.process_time()
            fw.search(frame, target, task=task, jobs=1, progress=False)
            search_fraction = f"{check_seconds / (time.process_time() - start_time):.3f}"
        plan = problem.plan
        alarms = [*plan.excluded_columns, *(finding.code for finding in findings)]
        if alarms:
            false_alarms.append(name)
        groups = plan.row_groups.detection_reason if plan.row_groups else ""
        ambiguous_column = plan.alternative.column_name if plan.alternative else ""
        print(name, len(frame), f"{check_seconds:.2f}", search_fraction, groups, ambiguous_column, *alarms, sep="\t")
    if false_alarms:
        sys.exit(f"False alarms: {false_alarms}")


if __name__ == "__main__":
    main()
