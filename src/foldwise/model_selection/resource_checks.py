"""Estimates of a run's memory and disk usage, so that a run that cannot fit fails before it starts."""

import math
import tempfile
from pathlib import Path

from foldwise.model_selection.executor import Executor
from foldwise.model_selection.experiment import PARTITION_SCHEMES, Experiment
from foldwise.model_selection.prediction_store import MAX_IN_MEMORY_BYTES
from foldwise.utils.messages import Message, MessageLike, Param
from foldwise.utils.resource_limits import check_available_memory, check_disk_space

# These are underestimates, because the user cannot override the check.
BYTES_PER_PREDICTION = 32  # for each output value of the selected model, while it is scored and written
BYTES_PER_SCORE = 400  # for each candidate and split
BYTES_PER_CLASS_COUNTS = 24  # for each candidate, split and class
FLOAT32_BYTES = 4
FLOAT64_BYTES = 8

type MemoryUse = tuple[int, MessageLike]  # bytes, and how the user can reduce them


def check_resources(experiment: Experiment, executor: Executor) -> None:
    """Raise `InputError` if the run needs more memory or disk space than is available."""
    plan = experiment.problem.plan
    class_count = len(experiment.problem.target.classes)
    candidate_count = len(experiment.candidates)
    if plan.scheme in PARTITION_SCHEMES:
        entry_count = plan.row_count * plan.repeat_count
    else:
        entry_count = len(plan.get_test_indices(0)) * len(plan)
    value_count = entry_count * (class_count or 1)

    statistics_bytes = candidate_count * len(plan) * (BYTES_PER_SCORE + BYTES_PER_CLASS_COUNTS * class_count)
    memory_uses: list[MemoryUse] = [
        (statistics_bytes, t"Try fewer candidates with {Param('candidates')}, or fewer folds."),
        (value_count * BYTES_PER_PREDICTION, t"Use fewer {Param('repeats')}, rows or classes."),
    ]
    if not executor.cluster:
        memory_uses += _estimate_training_memory(experiment, executor.thread_pool.thread_count)
    _, advice = max(memory_uses, key=lambda memory_use: memory_use[0])
    check_available_memory("This run", sum(byte_count for byte_count, _ in memory_uses), advice)

    store_bytes = candidate_count * value_count * (FLOAT32_BYTES if class_count else FLOAT64_BYTES)
    disk_bytes = store_bytes if store_bytes > MAX_IN_MEMORY_BYTES else 0
    directory = Path(tempfile.gettempdir())
    if executor.checkpoint:  # The checkpoint holds a second copy, part of which may exist already.
        directory = executor.checkpoint.directory
        disk_bytes += store_bytes - executor.checkpoint.size_bytes
    advice = t"Try fewer candidates with {Param('candidates')}, or choose another {Param('out')}."
    check_disk_space("Storing the out-of-fold predictions", disk_bytes, directory, advice)


def _estimate_training_memory(experiment: Experiment, thread_count: int) -> list[MemoryUse]:
    """Estimate the memory of the encoded features, and that of the fits that run at the same time."""
    dataset = experiment.problem.dataset
    plan = experiment.problem.plan
    candidate_count = len(experiment.candidates)
    learner_by_batch_key = {
        candidate.learner.cost_model.batch_key: candidate.learner for candidate in experiment.candidates
    }
    estimates = [learner.cost_model.estimate_resources(dataset) for learner in learner_by_batch_key.values()]
    thread_count = min(thread_count, len(plan) * candidate_count)

    encoding_count = len({estimate.encoding_key for estimate in estimates})
    concurrent_split_count = min(len(plan), 1 + math.ceil((thread_count - 1) / candidate_count))
    feature_count = dataset.features.estimated_encoded_width
    encoded_bytes = FLOAT32_BYTES * plan.row_count * feature_count * encoding_count * concurrent_split_count
    fit_bytes = thread_count * max(estimate.fit_bytes for estimate in estimates)
    fewer_jobs = Message(t"fewer {Param('jobs')}, ") if thread_count > 1 else ""
    return [
        (encoded_bytes, t"Use {fewer_jobs}fewer rows, or fewer than the {feature_count:,} encoded features."),
        (fit_bytes, t"Use {fewer_jobs}smaller networks or a cluster."),
    ]
