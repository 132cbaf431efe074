"""The disk cache of a kernel's machine code, which concurrent processes share."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

# Numba invalidates a cached function only when its own file changes, although the function inlines code from other
# files. The name of every cache file therefore includes a digest of all the engine's source files.
ENGINE_SOURCE_DIGEST = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
).hexdigest()[:12]
LOCK_TIMEOUT_SECONDS = 60.0  # A process that holds a lock for longer may be suspended.


class KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache for one function. A file that cannot be read or written only causes a cache miss.

    The constructor raises RuntimeError if no cache directory is writable.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        function.__qualname__ += f"_{ENGINE_SOURCE_DIGEST}"
        super().__init__(function)
        self._lock_path = Path(self.cache_path, f"{function.__qualname__}.lock")

    def has_entry(self, signature: Any) -> bool:
        """Return whether the index lists machine code for `signature` on this CPU."""
        with self._reset_index_on_error():
            return self._index_key(signature, cpu_target.target_context.codegen()) in self._cache_file._load_index()
        return False

    def load_entry(self, signature: Any) -> Any:
        """Return Numba's compile result for `signature`, or None on a cache miss."""
        # `load_overload` would first import and register all of Numba's compiler, which machine code does not need.
        with global_compiler_lock, self._reset_index_on_error():
            return self._load_overload(signature, cpu_target.target_context)
        return None

    def save_entry(self, signature: Any, result: Any) -> None:
        """Store the compile result for `signature`, if the disk allows."""
        with global_compiler_lock, suppress(OSError):
            self.save_overload(signature, result)

    @contextmanager
    def acquire_lock(self, blocking: bool) -> Iterator[bool]:
        """Hold the inter-process lock for compiling this function, and yield whether it was acquired.

        The lock prevents duplicate work. After a timeout, or on a file system without locks, a caller may proceed.
        """
        from filelock import FileLock

        lock = FileLock(self._lock_path, timeout=LOCK_TIMEOUT_SECONDS, blocking=blocking, fallback_to_soft=False)
        with ExitStack() as stack:
            with suppress(OSError):  # This includes filelock's Timeout.
                stack.enter_context(lock)
            yield lock.is_locked

    @contextmanager
    def _reset_index_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception:  # Unpickling a corrupt file can raise any exception.
            with suppress(OSError):
                self.flush()
