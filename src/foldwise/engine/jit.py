"""Compilation of annotated functions with Numba: once per installation, for the types in their annotations."""

import logging
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cache
from inspect import get_annotations
from itertools import product
from typing import Annotated, Any, cast, get_args, get_origin

import numpy as np
from numba import njit, types
from numpy.typing import NDArray

from foldwise.engine.kernel_cache import KernelCache
from foldwise.engine.pipelines import InlineDispatcher, InlinePipeline, KernelPipeline

# Each alias pairs the type that mypy checks with the type that Numba compiles for. All arrays are C-contiguous.
Float64 = Annotated[float, types.float64]  # A bare `float` annotation means float32 in a kernel's signature.
Float32Array1D = Annotated[NDArray[np.float32], types.float32[::1]]
Float32Array2D = Annotated[NDArray[np.float32], types.float32[:, ::1]]
Float32Array3D = Annotated[NDArray[np.float32], types.float32[:, :, ::1]]
Float64Array1D = Annotated[NDArray[np.float64], types.float64[::1]]
Float64Array2D = Annotated[NDArray[np.float64], types.float64[:, ::1]]
Float64Array3D = Annotated[NDArray[np.float64], types.float64[:, :, ::1]]
Int32Array1D = Annotated[NDArray[np.int32], types.int32[::1]]
Int32Array2D = Annotated[NDArray[np.int32], types.int32[:, ::1]]
Int64Array1D = Annotated[NDArray[np.int64], types.int64[::1]]
Int64Array2D = Annotated[NDArray[np.int64], types.int64[:, ::1]]
SeedArray = Annotated[NDArray[np.uint32], types.uint32[::1]]
# These accept writable arrays too. The arrays of a loaded model may be read-only.
ReadOnlyInt32Array1D = Annotated[NDArray[np.int32], types.Array(types.int32, 1, "C", readonly=True)]
ReadOnlyInt32Array2D = Annotated[NDArray[np.int32], types.Array(types.int32, 2, "C", readonly=True)]
ReadOnlyFloat64Array1D = Annotated[NDArray[np.float64], types.Array(types.float64, 1, "C", readonly=True)]

# `_nrt=False` disables Numba's runtime. Its reference counting of array arguments costs more than a small layer does.
_JIT_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_SCALAR_TYPES = {int: types.int64, float: types.float32, bool: types.boolean, None: types.void}


def get_numba_types(annotation: Any) -> list[Any]:
    """Return the Numba types that `annotation` allows. Most annotations allow exactly one."""
    if get_origin(annotation) is Annotated:
        return list(get_args(annotation)[1:])
    if is_named_tuple(annotation):
        types_by_field = map(get_numba_types, get_annotations(annotation).values())
        return [types.BaseTuple.from_types(field_types, annotation) for field_types in product(*types_by_field)]
    return [_SCALAR_TYPES.get(annotation) or annotation.numba_type]


def is_named_tuple(annotation: Any) -> bool:
    """Return whether `annotation` is a `NamedTuple` class."""
    return hasattr(annotation, "_fields")


def inline[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` for inlining into kernels. Python code cannot call the result."""
    options = {"nopython": True, "forceinline": True, "no_cpython_wrapper": True, **_JIT_OPTIONS}
    return cast(Callable[P, R], InlineDispatcher(function, targetoptions=options, pipeline_class=InlinePipeline))


@cache
def log_compile_notice() -> None:
    """Explain the delay of a compilation, once per process."""
    logging.getLogger("foldwise").warning("Compiling the engine for this CPU. This takes some seconds, once.")


class Kernel[**P, R]:
    """An entry point for Python that releases the GIL and accepts only its annotated types.

    Its machine code is loaded from the cache, or else compiled, on the first call. No input causes another compilation.
    """

    def __init__(self, function: Callable[P, R]) -> None:
        self.name = f"{function.__module__}:{function.__name__}"
        self.is_loaded = False
        self._dispatcher = njit(pipeline_class=KernelPipeline, **_JIT_OPTIONS)(function)
        types_by_parameter = [
            get_numba_types(annotation) for name, annotation in get_annotations(function).items() if name != "return"
        ]
        self._signatures = list(product(*types_by_parameter))
        self._thread_lock = threading.Lock()
        self._cache: KernelCache | None = None
        with suppress(RuntimeError):  # If no cache directory is writable, every process compiles the kernel.
            self._cache = KernelCache(function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run the kernel."""
        if not self.is_loaded:
            self.load_code()
        result: R = self._dispatcher(*args, **kwargs)
        return result

    @property
    def is_cacheable(self) -> bool:
        """Whether another process can compile the kernel for this one."""
        return self._cache is not None

    @property
    def is_compiled(self) -> bool:
        """Whether the machine code is in memory or in the cache."""
        return self.is_loaded or (self._cache is not None and all(map(self._cache.has_entry, self._signatures)))

    def load_code(self) -> None:
        """Load the machine code. On a cache miss, compile it or wait for the process that is compiling it."""
        with self._thread_lock:
            if self.is_loaded:
                return
            if not all(map(self._load_signature, self._signatures)):
                log_compile_notice()
                with self._cache.acquire_lock(blocking=True) if self._cache else nullcontext():
                    self._compile_signatures()
            self._dispatcher.disable_compile()
            self.is_loaded = True

    def populate_cache(self) -> None:
        """Compile the kernel into the cache, unless another process has done so or is doing so."""
        if self._cache:
            with self._cache.acquire_lock(blocking=False) as is_acquired:
                if is_acquired and not self.is_compiled:
                    self._compile_signatures()

    def _load_signature(self, signature: Any) -> bool:
        """Return whether the code for `signature` is in memory, after loading it from the cache if necessary."""
        overloads = self._dispatcher.overloads
        if signature not in overloads and self._cache and (result := self._cache.load_entry(signature)):
            self._dispatcher.add_overload(result)
        return signature in overloads

    def _compile_signatures(self) -> None:
        for signature in self._signatures:
            if not self._load_signature(signature):
                self._dispatcher.compile(signature)
                if self._cache:
                    self._cache.save_entry(signature, self._dispatcher.overloads[signature])


def kernel[**P, R](function: Callable[P, R]) -> Kernel[P, R]:
    """Declare `function` as a `Kernel`."""
    return Kernel(function)
