import numpy as np
import pytest

from foldwise.engine.network.layout import allocate_feature_matrix
from foldwise.engine.scaling import (
    COLUMN_MISSING_COUNT,
    COLUMN_SHIFT,
    COLUMN_SQUARED_SUM,
    COLUMN_SUM,
    COLUMN_WEIGHT_SUM,
    MAX_ABS_Z_SCORE,
    accumulate_column_moments,
    scale_rows,
)

COLUMN_COUNT = 21
ROW_INDICES = np.int32([*range(3, 50, 2), 7, 7])


@pytest.fixture(params=[np.float32, np.float64])
def X(request):
    rng = np.random.default_rng(0)
    shape = (60, COLUMN_COUNT)
    return np.where(rng.random(shape) < 0.2, np.nan, rng.normal(5, 3, shape)).astype(request.param)


def test_column_moments_match_numpy_with_missing_values(X):
    sample_weight = np.linspace(0.5, 2, len(ROW_INDICES))
    sums = np.zeros((5, COLUMN_COUNT))
    accumulate_column_moments(X, ROW_INDICES, sample_weight, sums)

    selected_rows = X[ROW_INDICES].astype(float)
    is_missing = np.isnan(selected_rows)
    shifts = selected_rows[is_missing.argmin(axis=0), np.arange(COLUMN_COUNT)]
    shifted_values = np.nan_to_num(selected_rows - shifts)
    np.testing.assert_allclose(sums[COLUMN_SHIFT], shifts)
    np.testing.assert_allclose(sums[COLUMN_WEIGHT_SUM], sample_weight @ ~is_missing)
    np.testing.assert_allclose(sums[COLUMN_SUM], sample_weight @ shifted_values)
    np.testing.assert_allclose(sums[COLUMN_SQUARED_SUM], sample_weight @ shifted_values**2)
    np.testing.assert_allclose(sums[COLUMN_MISSING_COUNT], is_missing.sum(axis=0))


def test_scale_rows_matches_numpy_with_missing_values_and_an_outlier(X):
    X[3, 0] = 1e30
    centers = np.arange(COLUMN_COUNT, dtype=float)
    factors = np.linspace(1, 0, COLUMN_COUNT)
    expected = np.nan_to_num((X[ROW_INDICES] - centers) * factors).clip(-MAX_ABS_Z_SCORE, MAX_ABS_Z_SCORE)
    out = allocate_feature_matrix(len(ROW_INDICES), COLUMN_COUNT + 2)

    scale_rows(X, ROW_INDICES, centers, factors, soft_clip=False, out=out)
    np.testing.assert_array_equal(out, np.pad(expected, ((0, 0), (0, 2))).astype(np.float32))
    scale_rows(X, ROW_INDICES, centers, factors, soft_clip=True, out=out)
    np.testing.assert_allclose(out[:, :COLUMN_COUNT], expected / np.sqrt(1 + expected**2 / 9), rtol=1e-6)


def test_scale_rows_maps_infinity_to_nan_in_a_constant_column(X):
    X[3, 20] = -np.inf
    zeros = np.zeros(COLUMN_COUNT)
    out = allocate_feature_matrix(len(ROW_INDICES), COLUMN_COUNT)
    scale_rows(X, ROW_INDICES, centers=zeros, factors=zeros, soft_clip=True, out=out)
    assert np.argwhere(np.isnan(out)).tolist() == [[0, 20]]
