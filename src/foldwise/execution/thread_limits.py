"""Limits on the thread pools of BLAS and OpenMP, so that parallel jobs do not oversubscribe the CPU."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_limiters_lock = threading.Lock()
_blas_limiters: list[Any] = []  # A stack. Only its bottom entry holds the original limits.


@cache
def _get_threadpool_controller(user_api: str, has_sklearn: bool) -> Any:
    """Return a controller of the libraries that are loaded. scikit-learn loads more, so it is part of the cache key."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api=user_api)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is per process, and lasts until the last thread exits the context."""
    with _control_blas():
        _blas_limiters.append(_get_threadpool_controller("blas", "sklearn" in sys.modules).limit(limits=1))
    try:
        yield
    finally:
        with _control_blas():
            _blas_limiters.pop().restore_original_limits()


@contextmanager
def _control_blas() -> Iterator[None]:
    """Let this thread alone change the limit. threadpoolctl ignores all others until it is told to release this one."""
    from threadpoolctl import OpenBLASController

    with _limiters_lock:
        try:
            yield
        finally:
            OpenBLASController.clear_controlling_thread()


@contextmanager
def limit_native_threads() -> Iterator[None]:
    """Limit scikit-learn's BLAS, and this thread's OpenMP, to one thread within the context."""
    import sklearn  # noqa: F401

    with limit_blas_threads(), _get_threadpool_controller("openmp", True).limit(limits=1):
        yield
