import pytest

from foldwise.engine.simd.cpu import get_register_geometry


@pytest.mark.parametrize(
    ("cpu_features", "lane_count", "register_count"),
    [
        ("+sse2,+avx,+avx2,+avx512f", 16, 32),
        ("+sse2,+avx,+avx2,-avx512f", 8, 16),
        ("+neon,+fp-armv8", 4, 32),
        ("+sse2,-avx", 4, 16),
    ],
)
def test_register_geometry_matches_cpu_features(cpu_features, lane_count, register_count):
    assert get_register_geometry(cpu_features) == (lane_count, register_count)
