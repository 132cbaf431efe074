"""Compilation and caching. Numba reads its settings and its cache once per process, so these tests use subprocesses."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import foldwise
from foldwise.engine.simd.cpu import LANES

COMPILE_NOTICE = "Compiling the engine"
SEARCH_SCRIPT = """
import hashlib, sys
import numpy as np
import foldwise as fw
from foldwise.engine.simd.cpu import LANES

column_count, dtype = sys.argv[1:]
rng = np.random.default_rng(0)
X = rng.normal(size=(90, int(column_count))).astype(dtype)
space = {"hidden": [(3,), (21, 50)], "trainer__dropout": [0, 0.1, 0.2], "trainer__optimizer": ["sgd", "adamw", "muon"]}
result = fw.search(X, rng.integers(3, size=90), space=space, folds=3)
print(LANES, hashlib.sha256((result.fold_scores.write_csv() + result.predictions.write_csv()).encode()).hexdigest())
"""
SMALL_KERNEL_SCRIPT = """
import numpy as np
from foldwise.engine.simd.rng import draw_weights

weights = np.zeros((1, 1), np.float32)
draw_weights(np.zeros(1, np.uint32), np.ones(1, np.float32), weights)
print(weights[0, 0])
"""


def run_script(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True)


@pytest.fixture
def install_directory(tmp_path):
    """A directory that holds a copy of the package with no cached kernels."""
    shutil.copytree(Path(foldwise.__file__).parent, tmp_path / "foldwise", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


@pytest.fixture(scope="module")
def native_digest():
    """The digest of a search's results with this CPU's kernels, which are in the cache afterward."""
    _, digest = run_script(SEARCH_SCRIPT, "19", "float64").stdout.split()
    return digest


def test_compilation_is_logged_once_and_again_after_another_engine_file_changes(install_directory):
    def is_compilation_logged():
        return COMPILE_NOTICE in run_script(SMALL_KERNEL_SCRIPT, PYTHONPATH=str(install_directory)).stderr

    assert is_compilation_logged()
    assert not is_compilation_logged()
    with (install_directory / "foldwise/engine/simd/vectors.py").open("a") as source_file:
        source_file.write("\n")
    assert is_compilation_logged()


def test_kernel_runs_without_a_writable_cache_directory(install_directory):
    regular_file = install_directory / "foldwise/engine/simd/__pycache__"
    regular_file.touch()
    cache_variables = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(regular_file))
    process = run_script(SMALL_KERNEL_SCRIPT, PYTHONPATH=str(install_directory), **cache_variables)
    assert -1 < float(process.stdout) < 1
    assert not list(install_directory.rglob("*.nbi"))


def test_kernel_is_recompiled_when_its_cached_code_or_index_is_corrupt(tmp_path):
    expected_output = run_script(SMALL_KERNEL_SCRIPT, NUMBA_CACHE_DIR=str(tmp_path)).stdout
    for pattern in ("*.nbc", "*.nbi"):
        (cache_file,) = tmp_path.rglob(pattern)
        cache_file.write_bytes(cache_file.read_bytes()[:40])
        process = run_script(SMALL_KERNEL_SCRIPT, NUMBA_CACHE_DIR=str(tmp_path))
        assert process.stdout == expected_output, pattern
        assert COMPILE_NOTICE in process.stderr, pattern


def test_kernel_runs_when_its_cache_cannot_be_written_or_locked(tmp_path):
    expected_output = run_script(SMALL_KERNEL_SCRIPT, NUMBA_CACHE_DIR=str(tmp_path)).stdout
    for path in [path for path in tmp_path.rglob("*") if path.is_file()]:
        path.unlink()
        path.mkdir()
    assert run_script(SMALL_KERNEL_SCRIPT, NUMBA_CACHE_DIR=str(tmp_path)).stdout == expected_output


@pytest.mark.usefixtures("native_digest")
def test_search_compiles_nothing_for_another_column_count_and_dtype():
    assert COMPILE_NOTICE not in run_script(SEARCH_SCRIPT, "37", "float32").stderr


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="The narrower targets are x86 CPUs")
@pytest.mark.parametrize(
    ("cpu_features", "lane_count"),
    [
        pytest.param(
            "+avx,+avx2,+fma",
            8,
            id="AVX2",
            marks=pytest.mark.skipif(LANES == 8, reason="This CPU's own kernels have AVX2's vectors and tiles"),
        ),
        pytest.param("+fma", 4, id="NEON geometry"),
    ],
)
def test_search_results_are_bit_identical_at_another_vector_width(native_digest, cpu_features, lane_count):
    process = run_script(SEARCH_SCRIPT, "19", "float64", NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES=cpu_features)
    assert process.stdout.split() == [str(lane_count), native_digest]
