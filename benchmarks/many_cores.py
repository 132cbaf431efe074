"""Project the speed-up of the default search on many cores, from the CPU time of each of its tasks. Linux only.

python benchmarks/many_cores.py [ROWS...] [--threads 16] [--table PATH --target COLUMN]
"""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import patch

import numpy as np
from commands import make_loans
from harness import print_header, print_row
from schedule import Tracer, simulate_fork

import foldwise as fw

PHASES_BY_FUNCTION = {
    "foldwise.api.build_experiment": "Reading and planning",
    "foldwise.evaluation.pipeline.search_candidates": "Cross-validation",
    "foldwise.evaluation.pipeline._select_and_refit": "Blend, refit, bias correction and importance",
}
OTHER_PHASE = "Findings and tables"
WARM_UP_ROW_COUNT = 200


def trace_search(path, target):
    """Return the stages of a default search of the table at `path`."""
    tracer = Tracer()
    with ExitStack() as stack:
        for name, phase in PHASES_BY_FUNCTION.items():
            stack.enter_context(patch(name, tracer.enter_phase(phase)(resolve_name(name))))
        with tracer.trace(OTHER_PHASE):
            fw.search(path, target, progress=False)
    return tracer.stages


def summarize_stages(stages, core_count):
    """Return the seconds on one core, outside any pool, holding the GIL in a pool, and projected on `core_count`."""
    serial_seconds = sum(stage.serial_seconds for stage in stages)
    pool_seconds = sum(stage.pool_seconds for stage in stages)
    gil_seconds = sum(stage.gil_fraction * stage.pool_seconds for stage in stages)
    projected_seconds = sum(simulate_fork(stage.fork, core_count, stage.gil_fraction) for stage in stages)
    return np.array([serial_seconds + pool_seconds, serial_seconds, gil_seconds, serial_seconds + projected_seconds])


def report_projection(title, stages, thread_count):
    """Print the times of each phase, and of the whole search."""
    phases = dict.fromkeys([*PHASES_BY_FUNCTION.values(), OTHER_PHASE])
    for phase in phases:
        phase_stages = [stage for stage in stages if stage.phase == phase]
        phases[phase] = summarize_stages(phase_stages, thread_count) if phase_stages else np.zeros(4)
    phases["Total"] = sum(phases.values())
    print_header(title, "One core, s", "Serial, s", "GIL in pools, s", f"{thread_count} cores, s", "Speed-up")
    for phase, seconds in phases.items():
        if seconds[0]:
            print_row(phase, *(f"{value:.3f}" for value in seconds), f"{seconds[0] / seconds[-1]:.1f}x")


def main():
    """Print a projection for each generated table, or for the given one."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row_counts", nargs="*", type=int, default=[500, 5000, 50_000, 500_000])
    parser.add_argument("--threads", type=int, default=16)
    parser.add_argument("--table", type=Path)
    parser.add_argument("--target")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "loans.csv")
        make_loans(WARM_UP_ROW_COUNT).write_csv(path)
        fw.search(path, "status", k=2, progress=False)  # Load the modules and the kernels.
        if args.table:
            report_projection(args.table.name, trace_search(args.table, args.target), args.threads)
            return
        for row_count in args.row_counts:
            make_loans(row_count).write_csv(path)
            report_projection(f"{row_count:,} rows", trace_search(path, "status"), args.threads)


if __name__ == "__main__":
    main()
