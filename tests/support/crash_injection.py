"""A small search, and a variant that kills its own process at a given write to the run directory."""

import itertools
import os
import signal
import sys

import numpy as np

import foldwise as fw
from foldwise.persistence.checkpoint import Checkpoint

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 3))
Y = X[:, 0] * X[:, 1] + RNG.normal(0, 0.3, 120) > 0
KILL_SIGNAL = getattr(signal, "SIGKILL", signal.SIGTERM)  # Windows has no SIGKILL.


def run_small_search(**options):
    """Run a quick five-fold search on `X` and `Y`. `options` override the defaults."""
    default_options = {"effort": "quick", "folds": 5, "importance": False}
    return fw.search(X, Y, **default_options | options)


def run_search_until_killed(kill_step, output_directory, options):
    """Run the small search, and kill this process at the write whose index is `kill_step`.

    A write is a checkpointed job or a file system change in `output_directory`. Audit hooks cannot be removed, so call
    this only in a child process.
    """
    step_counter = itertools.count()
    save_result = Checkpoint.save_result

    def count_step():
        if next(step_counter) == kill_step:
            os.kill(os.getpid(), KILL_SIGNAL)

    def handle_audit_event(event, arguments):
        is_open_for_writing = event == "open" and "w" in str(arguments[1])
        is_write = is_open_for_writing or event in ("os.rename", "os.rmdir", "os.remove")
        # `shutil.rmtree` passes paths that are relative to a directory descriptor.
        is_relative_removal = event == "os.remove" and not os.path.isabs(arguments[0])
        if is_relative_removal or (is_write and str(output_directory) in str(arguments[0])):
            count_step()

    def save_result_and_count_step(*arguments):
        save_result(*arguments)
        count_step()

    Checkpoint.save_result = save_result_and_count_step
    sys.addaudithook(handle_audit_event)
    run_small_search(out=output_directory, **options)
