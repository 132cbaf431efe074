"""The code that runs on Dask workers.

Everything is sent as pickled bytes, so the scheduler needs neither foldwise nor the user's code.
"""

import io
import pickle
import time
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any

import cloudpickle

from foldwise.utils.versions import compute_source_digest, get_versions


def _list_shared_objects(table: Any) -> list[object]:
    """Return `table` and, for a dataclass, its fields, which a modified copy of it still refers to."""
    table_fields = fields(table) if is_dataclass(table) else ()
    return [table, *(getattr(table, field.name) for field in table_fields)]


def serialize_job_function(job_function: Any, table: object) -> bytes:
    """Pickle `job_function` with a placeholder for `table` and each of its fields, which `WorkerState` resolves."""
    index_by_id = {id(shared_object): index for index, shared_object in enumerate(_list_shared_objects(table))}

    class TableOmittingPickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, obj: object) -> int | None:
            return index_by_id.get(id(obj))

    buffer = io.BytesIO()
    TableOmittingPickler(buffer).dump(job_function)
    return buffer.getvalue()


class WorkerState:
    """One worker's copy of the table."""

    def __init__(self, serialized_table: bytes) -> None:
        self.table = pickle.loads(serialized_table)

    def __call__(self, serialized_function: bytes) -> Callable[[bytes], bytes]:
        """Unpickle a job function, and return a function that runs it on a pickled batch of jobs."""
        shared_objects = _list_shared_objects(self.table)

        class TableRestoringUnpickler(pickle.Unpickler):
            def persistent_load(self, index: int) -> Any:
                return shared_objects[index]

        job_function = TableRestoringUnpickler(io.BytesIO(serialized_function)).load()
        return partial(_run_batch, job_function)


def _run_batch(job_function: Callable[..., Any], serialized_jobs: bytes) -> bytes:
    """Run the jobs, and return their results and the elapsed seconds as a pickled pair."""
    start_time = time.perf_counter()
    results = [job_function(job, lambda fraction: None) for job in pickle.loads(serialized_jobs)]
    elapsed_seconds = time.perf_counter() - start_time
    return bytes(cloudpickle.dumps((results, elapsed_seconds)))


class VersionHandshake:
    """An object that unpickles as the class `WorkerState`, or raises if the worker's versions are not the client's."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _verify_versions, (format_software_versions(),)


def format_software_versions() -> str:
    """Describe the software that must be identical on the client and the workers."""
    versions = get_versions()
    build = compute_source_digest()
    return f"foldwise {versions['foldwise']} (build {build}) with scikit-learn {versions['scikit-learn']}"


def _verify_versions(client_versions: str) -> type[WorkerState]:
    worker_versions = format_software_versions()
    if worker_versions != client_versions:
        raise RuntimeError(f"it has a different version, {worker_versions}")
    return WorkerState
