"""Compile workers, tested in scripts that have no main guard and start with an empty cache."""

import os
import subprocess
import sys

import psutil
import pytest
from sklearn.linear_model import Ridge

import foldwise as fw
from foldwise.estimators.registry import includes_network, make_learner

SCRIPT_HEADER = """
import os, sys
import psutil
from foldwise.engine.network.outputs import compute_row_argmax
from foldwise.engine.simd.rng import draw_weights
from foldwise.estimators.precompilation import load_kernels, select_kernels, start_compile_workers
from foldwise.execution.thread_pool import ThreadPool

kernels = {draw_weights: 1, compute_row_argmax: 1}
"""


@pytest.fixture
def run_script(tmp_path):
    def run(body):
        path = tmp_path / "script.py"
        path.write_text(SCRIPT_HEADER + body)
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.run([sys.executable, path], env=environment, capture_output=True, text=True, check=True)

    return run


def test_worker_compiles_the_kernels_that_no_other_process_has_locked(run_script):
    process = run_script("""
with draw_weights._cache.acquire_lock(blocking=True):
    start_compile_workers(kernels, ThreadPool(2))
    psutil.wait_procs(psutil.Process().children())
print(draw_weights.is_compiled, compute_row_argmax.is_compiled)
load_kernels({compute_row_argmax: 1}, ThreadPool(2), progress=True)
""")
    assert process.stdout == "False True\n"
    assert process.stderr == ""


def test_caller_compiles_with_progress_when_it_has_one_thread_or_no_worker_starts(run_script):
    process = run_script("""
start_compile_workers(select_kernels(has_network=False), ThreadPool(1))
sys.executable += "-missing"
start_compile_workers({draw_weights: 1, **select_kernels(has_network=True)}, ThreadPool(2))
print(psutil.Process().children())
load_kernels(kernels, ThreadPool(2), progress=True)
print(draw_weights.is_loaded, compute_row_argmax.is_loaded)
""")
    assert process.stdout == "[]\nTrue True\n"
    assert process.stderr.count("Compiling the engine") == 1
    assert "100%" in process.stderr


def test_worker_exits_when_its_parent_dies(run_script, tmp_path):
    process = run_script("""
start_compile_workers(select_kernels(has_network=True), ThreadPool(2))
print(psutil.Process().children()[0].pid, flush=True)
os._exit(0)
""")
    workers = [worker for worker in psutil.process_iter() if worker.pid == int(process.stdout)]
    psutil.wait_procs(workers, timeout=30)
    assert all(not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE for worker in workers)
    assert not list(tmp_path.rglob("*run_gradient_steps*.nbc"))


@pytest.mark.parametrize(
    ("models", "expected"),
    [(["linear", Ridge()], False), (["linear", "net"], True), ([fw.NetRegressor()], True)],
)
def test_network_is_detected_among_models_and_among_their_learners(models, expected):
    assert includes_network(models) == expected
    assert includes_network(make_learner(model, has_classes=False) for model in models) == expected
