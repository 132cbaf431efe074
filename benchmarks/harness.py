"""Utilities shared by the benchmarks: subprocesses, timers, peak memory, reference data and Markdown tables."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import foldwise as fw

AVX2_ENVIRONMENT = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma",
    "OPENBLAS_CORETYPE": "Haswell",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}
REFERENCE_DATA_VARIABLE = "FOLDWISE_REFERENCE_DATA"
BYTES_PER_KIB = 1024
# A child's `ru_maxrss` starts at its parent's value, so the child prints its own peak resident set size at exit.
CLI_SCRIPT = (
    "import atexit, sys; from foldwise.__main__ import main;"
    "atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])); main()"
)


def run_benchmarks(benchmarks, description):
    """Call the functions in the dict `benchmarks` whose keys are on the command line, or all of them if none is."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", choices=list(benchmarks), help="the benchmarks to run (default: all)")
    for name in parser.parse_args().names or benchmarks:
        benchmarks[name]()


def run_in_subprocess(function, *args, **environment):
    """Return `function(*args)` from a new process, which has no threads or memory left by other measurements.

    `function` must be at the top level of a benchmark module, `args` must be literals, and the return value must be
    JSON-serializable. Keyword arguments set environment variables.
    """
    # A variable that restricts OpenBLAS to an older CPU would slow the peers unfairly.
    inherited_environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    module_path = Path(function.__code__.co_filename)
    module_name = module_path.stem
    script = f"import json, {module_name}; print(json.dumps({module_name}.{function.__name__}(*{args!r})))"
    stdout = _run_python(script, cwd=module_path.parent, env=inherited_environment | environment)
    return json.loads(stdout.splitlines()[-1])


def run_cli(*args, working_directory=None):
    """Run the `foldwise` command, and return its wall-clock seconds and its peak resident bytes. Linux only."""
    start_time = time.perf_counter()
    stdout = _run_python(CLI_SCRIPT, *map(str, args), cwd=working_directory)
    seconds = time.perf_counter() - start_time
    return seconds, int(stdout.split()[-1]) * BYTES_PER_KIB


def _run_python(script, *args, **subprocess_options):
    """Run `script` in a new interpreter and return its stdout. Exit with its stderr if it fails."""
    command = [sys.executable, "-c", script, *args]
    process = subprocess.run(command, capture_output=True, text=True, **subprocess_options)
    if process.returncode:
        sys.exit(process.stderr)
    return process.stdout


def measure_time(function, clock=time.perf_counter):
    """Call `function` once, and return the seconds that it took on `clock` and its return value."""
    start_time = clock()
    return_value = function()
    return clock() - start_time, return_value


def measure_min_time(function, max_runs=3, budget_seconds=10.0, clock=time.perf_counter):
    """Return the minimum seconds of repeated calls of `function`, and its last return value.

    No further call starts after `max_runs` calls, or once the calls have taken `budget_seconds` in total.
    """
    durations = []
    while len(durations) < max_runs and sum(durations) < budget_seconds:
        start_time = clock()
        return_value = function()
        durations.append(clock() - start_time)
    return min(durations), return_value


def measure_peak_memory(function):
    """Call `function`, and return the peak increase of this process's resident set size in bytes. Linux only."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM, the peak resident set size.
    initial_bytes = _read_memory_status("VmRSS")
    function()
    return _read_memory_status("VmHWM") - initial_bytes


def _read_memory_status(field_name):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * BYTES_PER_KIB for line in lines if line.startswith(field_name))


def get_reference_path(relative_path):
    """Return the absolute path of a file in the reference data directory."""
    if not os.environ.get(REFERENCE_DATA_VARIABLE):
        sys.exit(f"This benchmark reads real tables. Set {REFERENCE_DATA_VARIABLE} to their directory.")
    return Path(os.environ[REFERENCE_DATA_VARIABLE], relative_path).resolve()


def read_reference_table(relative_path, **read_options):
    """Read a table from the reference data directory, without the `rownames` column of R's data sets."""
    return fw.read_table(get_reference_path(relative_path), **read_options).drop("rownames", strict=False)


def print_header(*column_names):
    """Start a Markdown table."""
    print()
    print_row(*column_names)
    print("|---" * len(column_names) + "|")


def print_row(*cells):
    """Print one row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
