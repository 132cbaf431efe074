"""The vector width, register count and cache line size of the CPU that Numba compiles for."""

from numba import config
from numba.core.codegen import get_host_cpu_features

FLOAT32_BYTES = 4
FLOAT64_BYTES = 8
INT32_BYTES = 4
UINT16_BYTES = 2
CACHE_LINE_BYTES = 64
CACHE_LINE_FLOAT_COUNT = CACHE_LINE_BYTES // FLOAT32_BYTES


def get_register_geometry(cpu_features: str) -> tuple[int, int]:
    """Return the float32 lanes per vector and the number of vector registers, for an LLVM feature string."""
    features = cpu_features.split(",")
    if "+avx512f" in features:
        return 16, 32
    if "+avx" in features or "+avx2" in features:
        return 8, 16
    if "+sse2" in features:
        return 4, 16
    return 4, 32  # Arm NEON


_cpu_features: str = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES, REGISTER_COUNT = get_register_geometry(_cpu_features)
IS_X86 = "+sse2" in _cpu_features or "+avx" in _cpu_features
