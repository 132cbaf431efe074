"""A program that compiles kernels into the cache. Its arguments are `PARENT_PID MODULE:KERNEL...`."""

import gc
import os
import pkgutil
import sys

from foldwise.execution.process_pool import start_parent_monitor


def main() -> None:
    """Compile the kernels in `sys.argv` in order, except those that another process is compiling."""
    parent_pid, *kernel_names = sys.argv[1:]
    gc.disable()  # The compiler allocates many objects, and the process is short-lived.
    start_parent_monitor(int(parent_pid))
    for kernel_name in kernel_names:
        pkgutil.resolve_name(kernel_name).populate_cache()
    os._exit(0)  # Finalizing the compiler's objects would take CPU time from the parent.


if __name__ == "__main__":
    main()
