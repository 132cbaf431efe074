"""No command loses or leaves a file after a signal, a broken pipe, a full disk or a concurrent command."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest

requires_posix = pytest.mark.skipif(os.name != "posix", reason="requires signals and resource limits")
SEARCH_COMMAND = "search loans.csv --target risk --id ref --hidden 2 --k 2 --jobs 1 --out run"


def start_process(command_line, **popen_options):
    return subprocess.Popen([sys.executable, "-m", "foldwise", *command_line.split()], text=True, **popen_options)


def test_concurrent_fold_file_extensions_lose_no_rows(run_cli):
    table = pl.DataFrame({"ref": [f"r{index}" for index in range(40_200)]})
    table[:40_000].write_csv("old.csv")
    table[:40_100].write_csv("a.csv")
    pl.concat([table[:40_000], table[40_100:]]).write_csv("b.csv")
    run_cli("folds old.csv --id ref --out f.csv")
    processes = [start_process(f"folds {name}.csv --extend f.csv", stdout=subprocess.DEVNULL) for name in "ab"]
    assert [process.wait() for process in processes] == [0, 0]
    assert sorted(pl.read_csv("f.csv")["ref"]) == sorted(table["ref"])
    assert not list(Path().glob(".*"))


@requires_posix
@pytest.mark.parametrize("extension", ["csv", "parquet", "sav"])
def test_full_disk_leaves_fold_file_unchanged(run_cli, read_all_files, extension):
    import resource

    filename = f"f.{extension}"
    run_cli(f"folds loans.csv --id ref --out {filename}")
    original_files = read_all_files()
    max_file_size = Path(filename).stat().st_size - 20

    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, max_file_size))

    command_line = f"folds loans.csv --separator , --extend {filename}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with start_process(command_line, preexec_fn=limit_file_size, **pipes) as process:
        _, stderr = process.communicate()
    assert process.returncode == 1, stderr
    assert stderr.startswith(f"Error: Cannot write {filename}")
    assert read_all_files() == original_files


def test_search_completes_with_broken_output_pipes(run_cli):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    assert start_process(SEARCH_COMMAND, stdout=write_descriptor, stderr=write_descriptor).wait() == 0
    os.close(write_descriptor)
    assert json.loads(Path("run/result.json").read_bytes())["rows"] == 120


@requires_posix
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_predict_leaves_no_files(run_cli, signal_number):
    run_cli(SEARCH_COMMAND)
    pl.concat([pl.read_csv("loans.csv")] * 20_000).write_parquet("big.parquet")
    original_paths = sorted(Path().rglob("*"))
    with start_process("predict run big.parquet --out new/s.csv --jobs 1", stderr=subprocess.PIPE) as process:
        while process.poll() is None and not list(Path().glob("new/.*/*")):  # Wait for the staged file.
            time.sleep(0.001)
        process.send_signal(signal_number)
        _, stderr = process.communicate()
    assert stderr == "Stopped.\n"
    assert process.returncode == 128 + signal_number
    assert sorted(Path().rglob("*")) == original_paths


@requires_posix
@pytest.mark.parametrize("module_name", ["typer", "numpy", "polars", "numba"])
def test_sigint_during_import_exits_with_status_130(run_cli, module_name):
    script = f"""
import runpy, signal, sys
sys.addaudithook(lambda event, args: event == "import" and args[0] == {module_name!r} and signal.raise_signal(2))
runpy.run_module("foldwise", run_name="__main__")
"""
    process = subprocess.run([sys.executable, "-c", script, *SEARCH_COMMAND.split()], capture_output=True, text=True)
    assert process.returncode == 130
    assert process.stderr == "Stopped.\n"
