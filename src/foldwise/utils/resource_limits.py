"""Checks that a task fits in the available memory and disk space."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import MessageLike

MIN_CHECKED_BYTES = 1 << 27  # Smaller requests are assumed to fit.


def format_gigabytes(byte_count: float) -> str:
    """Format a size in decimal gigabytes, such as "1.5 GB"."""
    return f"{byte_count / 1e9:,.1f} GB"


def check_available_memory(task_description: MessageLike, required_bytes: float, remedy: MessageLike) -> None:
    """Raise InputError if the process cannot allocate `required_bytes` more."""
    if required_bytes <= MIN_CHECKED_BYTES:
        return
    available_bytes = get_available_memory()
    if required_bytes > available_bytes:
        raise InputError(
            t"{task_description} needs about {format_gigabytes(required_bytes)} of memory, "
            t"and there is {format_gigabytes(available_bytes)}. {remedy}"
        )


def check_disk_space(
    task_description: MessageLike, required_bytes: float, directory: Path, remedy: MessageLike
) -> None:
    """Raise InputError if the file system of `directory` has less than `required_bytes` free."""
    if required_bytes <= MIN_CHECKED_BYTES:
        return
    available_bytes = shutil.disk_usage(directory).free
    if required_bytes > available_bytes:
        raise InputError(
            t"{task_description} needs about {format_gigabytes(required_bytes)} on disk, "
            t"and {directory} has {format_gigabytes(available_bytes)} free. {remedy}"
        )


def get_available_memory() -> int:
    """Return the bytes that this process can still allocate.

    The memory of other processes is not subtracted, because it can be paged out.
    """
    import psutil

    process = psutil.Process()
    usage = process.memory_info()
    resident_limit = min([psutil.virtual_memory().total, *_iter_cgroup_memory_limits()])
    available_bytes = resident_limit - usage.rss
    if psutil.LINUX:
        for resource, used_bytes in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
            soft_limit, _ = process.rlimit(resource)
            if soft_limit != psutil.RLIM_INFINITY:
                available_bytes = min(available_bytes, soft_limit - used_bytes)
    return max(0, int(available_bytes))


def _iter_cgroup_memory_limits() -> Iterator[int]:
    """Yield the memory limits in bytes of this process's Linux control groups and of their ancestors."""
    membership_path = Path("/proc/self/cgroup")
    if not membership_path.exists():
        return
    limit_filenames = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # For cgroup v2 and v1.
    for line in membership_path.read_text().splitlines():
        _, controllers, cgroup_path = line.split(":", 2)
        if controllers not in limit_filenames:
            continue
        for cgroup in (Path(cgroup_path), *Path(cgroup_path).parents):
            with suppress(OSError, ValueError):
                yield int(Path(f"/sys/fs/cgroup/{controllers}{cgroup}", limit_filenames[controllers]).read_text())
