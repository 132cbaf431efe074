"""Compilation of the kernels that a run needs, in parallel processes and while its table is read.

The processes coordinate only through the kernel cache and its locks. The caller compiles whatever a worker has not, so
a worker that cannot start or is killed costs only time.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from foldwise.engine import forest, metric_sums, scaling, trees
from foldwise.engine.jit import Kernel, log_compile_notice
from foldwise.engine.network import embedding_lookup, forward, outputs
from foldwise.engine.optim import gradient_descent
from foldwise.engine.simd import rng
from foldwise.execution.progress import open_progress_bar
from foldwise.execution.thread_pool import ThreadPool

type KernelCosts = Mapping[Kernel[..., Any], int]  # Relative compile times, in descending order.

# A kernel that is in neither group, such as that of the swarm, is compiled on its first call.
COMMON_KERNELS: KernelCosts = {
    scaling.accumulate_column_moments: 2,
    scaling.scale_rows: 2,
    metric_sums.accumulate_classification_sums: 1,
    metric_sums.accumulate_regression_sums: 1,
    metric_sums.accumulate_ranking_metrics: 1,
    metric_sums.accumulate_concordant_pairs: 1,
    outputs.compute_row_argmax: 1,
}
NETWORK_KERNELS: KernelCosts = {
    gradient_descent.run_gradient_steps: 20,
    forward.predict_rows: 7,
    trees.grow_tree: 4,
    forest.grow_random_tree: 2,
    forest.descend_trees: 1,
    trees.find_leaf_indices: 1,
    embedding_lookup.fill_bin_positions: 1,
    rng.draw_weights: 1,
    outputs.accumulate_probabilities: 1,
    outputs.accumulate_regression_outputs: 1,
}
MAX_WORKER_COUNT = 2  # With the caller, these finish all other kernels sooner than the largest one.

_assigned_kernels: set[Kernel[..., Any]] = set()  # Those that this process has already passed to workers.


def select_kernels(has_network: bool) -> KernelCosts:
    """Return the kernels for a run, which trains a neural network if `has_network`."""
    return {**NETWORK_KERNELS, **COMMON_KERNELS} if has_network else COMMON_KERNELS


def start_compile_workers(kernels: KernelCosts, thread_pool: ThreadPool) -> None:
    """Start processes that compile those of `kernels` that are not cached, and return at once.

    They use all but one of the pool's threads, and exit when they have finished or when this process does.
    """
    unassigned_kernels = [kernel for kernel in kernels if kernel not in _assigned_kernels]
    pending_kernels = [kernel for kernel in unassigned_kernels if kernel.is_cacheable and not kernel.is_compiled]
    # The executable of a frozen application is the application itself.
    if not pending_kernels or not sys.executable or getattr(sys, "frozen", False):
        return
    _assigned_kernels.update(pending_kernels)
    # The caller takes one thread and one kernel.
    for _ in range(min(MAX_WORKER_COUNT, thread_pool.thread_count - 1, len(pending_kernels) - 1)):
        with suppress(OSError):
            process = _start_worker([kernel.name for kernel in pending_kernels])
            threading.Thread(target=process.wait, daemon=True).start()  # Reap the process when it exits.


def load_kernels(kernels: KernelCosts, thread_pool: ThreadPool, progress: bool | None) -> None:
    """Load `kernels`, and show the progress if any of them must be compiled."""
    pending_costs = {kernel: cost for kernel, cost in kernels.items() if not kernel.is_compiled}
    if pending_costs:
        log_compile_notice()
        with open_progress_bar(progress, "Compiling", sum(pending_costs.values())) as progress_reporter:
            # The largest is left to a worker, which then joins in on the smallest, so that all finish together.
            for kernel, cost in list(pending_costs.items())[1:]:
                thread_pool.call_in_thread(kernel.populate_cache)
                progress_reporter.advance_progress(cost)
            for kernel in pending_costs:
                thread_pool.call_in_thread(kernel.load_code)
    for kernel in kernels:
        kernel.load_code()


def _start_worker(kernel_names: list[str]) -> subprocess.Popen[bytes]:
    """Start a new interpreter, which unlike one from `multiprocessing` never imports the user's main module."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "foldwise.execution.compile_worker", str(os.getpid()), *kernel_names],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
