import numpy as np
import polars as pl
import pytest

import foldwise as fw
from foldwise.preprocessing.encoding_statistics import PIECEWISE_BIN_BUDGET, fit_piecewise_bins


def compute_holdout_r2(embedding, X, y):
    train_size = len(y) // 2
    network = fw.NetRegressor(embedding=embedding).fit(X[:train_size], y[:train_size])
    return network.score(X[train_size:], y[train_size:])


def test_piecewise_encoding_learns_step_function_that_standard_scaling_misses():
    X = np.random.default_rng(0).uniform(size=(3000, 1))
    y = (X[:, 0] * 8).astype(int) % 2.0
    assert compute_holdout_r2("piecewise", X, y) > 0.8 > compute_holdout_r2(None, X, y)


def test_robust_scaling_preserves_feature_with_one_outlier():
    X = np.random.default_rng(0).normal(size=(1000, 1))
    y = X[:, 0].copy()
    X[0] = 1e12
    assert compute_holdout_r2("robust", X, y) > 0.95
    assert compute_holdout_r2(None, X, y) < 0.1


@pytest.mark.parametrize(("effect_size", "min_r2"), [(1, 0.8), (0, -0.05)])
def test_target_encoding_learns_high_cardinality_feature_without_overfitting(effect_size, min_r2):
    rng = np.random.default_rng(0)
    codes = rng.integers(600, size=8000)
    table = pl.DataFrame({"shop": [f"s{code}" for code in codes]})
    noise = rng.normal(size=8000) * 0.3
    y = noise + effect_size * rng.normal(size=600)[codes]
    assert compute_holdout_r2("robust", table, y) > min_r2


def test_piecewise_bins_skip_binary_feature_and_resolve_zero_inflated_feature():
    rng = np.random.default_rng(0)
    gains = np.where(rng.random(4000) < 0.95, 0, rng.uniform(1, 2, 4000))
    X = np.column_stack([gains > 0, gains]).astype(np.float32)
    feature_indices, (starts, slopes, means) = fit_piecewise_bins(X)
    assert set(feature_indices) == {1}
    assert len(feature_indices) > 16
    bin_outputs = np.clip((gains[:, None] - starts) * slopes, 0, 0.5)
    np.testing.assert_allclose(bin_outputs.mean(axis=0), means, atol=0.002)


@pytest.mark.parametrize("feature_count", [20, 100, 2000])
def test_piecewise_bins_stay_within_budget_on_wide_table(feature_count):
    X = np.random.default_rng(0).normal(size=(200, feature_count)).astype(np.float32)
    feature_indices, _ = fit_piecewise_bins(X)
    assert len(feature_indices) <= PIECEWISE_BIN_BUDGET


def test_piecewise_bins_cover_every_feature_of_wide_table_with_enough_rows():
    feature_indices, _ = fit_piecewise_bins(np.random.default_rng(0).normal(size=(400, 300)).astype(np.float32))
    assert np.bincount(feature_indices).tolist() == [4] * 300


@pytest.mark.parametrize("embedding", ["robust", "piecewise"])
def test_dense_prediction_reproduces_loss_of_training_with_embedding_lookups(embedding):
    rng = np.random.default_rng(0)
    shops = rng.integers(200, size=3000)
    sizes = rng.integers(3, size=3000)
    amounts = rng.normal(size=3000)
    table = pl.DataFrame(
        {
            "size": [f"s{size}" for size in sizes],
            "amount": np.where(shops < 9, np.nan, amounts),
            "register": [f"t{shop % 7}" for shop in shops],
        }
    )
    y = sizes + abs(amounts) + shops % 7
    network = fw.NetRegressor(embedding=embedding, members=1).fit(table, y)
    assert np.mean((network.predict(table) - y) ** 2) == pytest.approx(network.loss_curve_[-1], rel=0.05)
