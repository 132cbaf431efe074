"""Compare the time and the memory of `read_table` with polars, and measure how each format's time scales.

python benchmarks/reading.py [NAME...]
"""

import gzip
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyreadstat
from harness import (
    measure_min_time,
    measure_peak_memory,
    measure_time,
    print_header,
    print_row,
    run_benchmarks,
    run_in_subprocess,
)

import foldwise as fw

WRITERS = {
    "csv": pl.DataFrame.write_csv,
    "csv.gz": lambda frame, path: path.write_bytes(gzip.compress(frame.write_csv().encode(), compresslevel=1)),
    "parquet": pl.DataFrame.write_parquet,
    "xlsx": pl.DataFrame.write_excel,
    "sav": pyreadstat.write_sav,
    "zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "por": lambda frame, path: pyreadstat.write_por(frame.rename(str.upper), path),
    "dta": pyreadstat.write_dta,
    "xpt": pyreadstat.write_xport,
}
FAST_EXTENSIONS = ("csv", "csv.gz", "parquet")  # These need more rows before fixed costs stop dominating their time.
MAX_COMPARISON_RUNS = 9
COMPARISON_BUDGET_SECONDS = 2


def make_customers(row_count):
    """Return a table with six float columns, two integer columns and two categorical columns."""
    rng = np.random.default_rng(0)
    columns = {f"x{index}": rng.normal(50, 20, row_count).round(4) for index in range(6)}
    columns["age"] = rng.integers(18, 90, row_count)
    columns["visits"] = rng.poisson(3, row_count)
    for name, categories in {"region": ["north", "south", "east", "west"], "outcome": ["good", "bad"]}.items():
        columns[name] = pl.Series(categories).gather(rng.integers(0, len(categories), row_count))
    return pl.DataFrame(columns)


def measure_foldwise_memory(path):
    """Return the peak bytes of a first call of `read_table`, including its lazy imports."""
    return measure_peak_memory(lambda: fw.read_table(path))


def measure_polars_memory(path, polars_options):
    """Return the peak bytes of a first call of `pl.read_csv`."""
    return measure_peak_memory(lambda: pl.read_csv(path, **polars_options))


def measure_read_times(path, polars_options):
    """Return the minimum seconds of foldwise and of polars. They alternate, so that background load affects both."""
    timings = []
    while len(timings) < MAX_COMPARISON_RUNS and np.sum(timings) < COMPARISON_BUDGET_SECONDS:
        foldwise_seconds = measure_time(lambda: fw.read_table(path))[0]
        polars_seconds = measure_time(lambda: pl.read_csv(path, **polars_options))[0]
        timings.append([foldwise_seconds, polars_seconds])
    return np.min(timings, axis=0)


def report_csv(row_count=1_000_000):
    """Print the cost of reading CSV variants with no options, relative to polars with the correct options."""
    frame = make_customers(row_count)
    european_options = {"separator": ";", "decimal_comma": True}
    # The name, the options for writing, the text to append, and the options with which polars reads the file.
    cases = [
        ("Clean", {}, "", {}),
        ("One NA, on the last line", {}, "NA,1,1,1,1,1,30,2,north,good\n", {"null_values": "NA"}),
        ("One accent, on the last line", {}, "1,1,1,1,1,1,30,2,Köln,good\n", {}),
        ("Semicolons and decimal commas", european_options, "", european_options),
        ("Windows line ends", {"line_terminator": "\r\n"}, "", {}),
        ("A note below the table", {}, "\nSource: our own survey\n", {"n_rows": row_count, "comment_prefix": "S"}),
    ]
    print_header(f"CSV, {row_count:,} rows by {frame.width}", "Time / polars", "Memory / polars")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "large.csv")
        for name, write_options, footer, polars_options in cases:
            frame.write_csv(path, **write_options)
            with path.open("ab") as file:
                file.write(footer.encode())
            foldwise_seconds, polars_seconds = measure_read_times(path, polars_options)
            foldwise_bytes = run_in_subprocess(measure_foldwise_memory, str(path))
            polars_bytes = run_in_subprocess(measure_polars_memory, str(path), polars_options)
            print_row(name, f"{foldwise_seconds / polars_seconds:.1f}", f"{foldwise_bytes / polars_bytes:.1f}")


def measure_format(extension, row_count):
    """Return the minimum seconds to read a file of this format and size."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"{row_count}.{extension}")
        WRITERS[extension](make_customers(row_count), path)
        return measure_min_time(partial(fw.read_table, path), budget_seconds=1.5)[0]


def report_scaling(fast_row_count=100_000, slow_row_count=3000):
    """Print the factor by which the time of each format grows for ten times the rows."""
    print_header("Format", "Rows", "Time for ten times the rows / time")
    for extension in WRITERS:
        row_count = fast_row_count if extension in FAST_EXTENSIONS else slow_row_count
        small_seconds = measure_format(extension, row_count)
        large_seconds = measure_format(extension, 10 * row_count)
        print_row(f".{extension}", f"{row_count:,}", f"{large_seconds / small_seconds:.1f}")


BENCHMARKS = {"csv": report_csv, "scaling": report_scaling}

if __name__ == "__main__":
    run_benchmarks(BENCHMARKS, __doc__)
