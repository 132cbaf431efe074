from dataclasses import asdict, replace

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from foldwise.engine.trees import SPLIT_COLUMN
from foldwise.preprocessing import boosting
from foldwise.preprocessing.features import Features
from foldwise.preprocessing.leaf_encoding import LeafEncoder


def fit_leaf_encoder(X, y, sample_weight=None, row_indices=None):
    if row_indices is None:
        row_indices = np.arange(len(y), dtype=np.int32)
    if sample_weight is None:
        sample_weight = np.ones(len(row_indices))
    features = Features(X, category_codes=np.empty((len(X), 0), np.int32), category_counts=())
    encoder, _ = LeafEncoder.fit(
        features, row_indices, sample_weight, y[row_indices], class_count=0, inverse_scales=np.ones(X.shape[1])
    )
    return encoder


def compute_holdout_r2(embedding, X, y):
    train_size = len(y) // 2
    network = fw.NetRegressor((16,), embedding=embedding).fit(X[:train_size], y[:train_size])
    return network.score(X[train_size:], y[train_size:])


def test_leaf_encoding_learns_interaction_of_threshold_missing_value_and_category():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 6))
    regions = rng.integers(12, size=3000)
    X[rng.random(3000) < 0.3, 1] = np.nan
    y = ((X[:, 0] > 0.3) & (np.isnan(X[:, 1]) | (X[:, 2] < -0.5)) & (regions % 3 > 0)).astype(float)
    table = pl.DataFrame(X).with_columns(region=pl.Series([f"r{region}" for region in regions]))
    error_with_leaves = 1 - compute_holdout_r2("leaves", table, y)
    error_without_leaves = 1 - compute_holdout_r2("robust", table, y)
    assert error_with_leaves < min(0.05, error_without_leaves / 2)


@pytest.mark.parametrize("is_nominal", [True, False])
def test_leaf_encoder_builds_leaf_per_value_only_for_nominal_feature(is_nominal):
    rng = np.random.default_rng(0)
    shops = rng.integers(200, size=4000)
    shop_effects = rng.normal(size=200)[shops] if is_nominal else shops / 100
    y = shop_effects + rng.normal(size=4000) * 0.3
    X = np.column_stack([shops, rng.normal(size=(4000, 3))])
    assert (max(fit_leaf_encoder(X, y).split_counts) == 200) == is_nominal
    if is_nominal:
        assert compute_holdout_r2("leaves", X, y) > 0.8 > 2 * compute_holdout_r2("piecewise", X, y)


def test_leaf_encoder_depends_only_on_training_rows_and_target_ranks():
    X = np.random.default_rng(0).normal(size=(600, 3))
    train_indices = np.arange(0, 600, 2, dtype=np.int32)
    X_corrupted = X.copy()
    X_corrupted[1::2] = 1e6
    y_transformed = np.exp(5 * X_corrupted.sum(axis=1).clip(-9, 9))
    expected = fit_leaf_encoder(X, X.sum(axis=1), row_indices=train_indices)
    actual = fit_leaf_encoder(X_corrupted, y_transformed, row_indices=train_indices)
    np.testing.assert_equal(asdict(actual), asdict(expected))


@pytest.mark.parametrize(("minority_weight", "expected_column"), [(1.0, 1), (100.0, 0)])
def test_first_split_follows_sample_weight(minority_weight, expected_column, monkeypatch):
    monkeypatch.setattr(boosting, "COLUMN_SUBSAMPLE_FRACTION", 1)
    X = np.random.default_rng(0).normal(size=(1000, 2))
    is_minority = np.arange(1000) < 200
    y = np.where(is_minority, X[:, 0], X[:, 1])
    encoder = fit_leaf_encoder(X, y, sample_weight=np.where(is_minority, minority_weight, 1.0))
    assert encoder.splits[0, SPLIT_COLUMN] == expected_column


@pytest.mark.parametrize("trainer", [fw.Backprop(), fw.Swarm(iterations=3)], ids=repr)
@pytest.mark.parametrize("embedding", ["screened", "leaves", "forest"])
def test_tree_embedding_trains_on_constant_features(trainer, embedding):
    network = fw.NetClassifier(embedding=embedding, trainer=trainer).fit(np.ones((6, 2)), [0, 1] * 3)
    np.testing.assert_allclose(network.predict_proba(np.ones((1, 2))), 0.5, atol=0.05)


def test_screened_embedding_keeps_only_useful_features_of_wide_table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 200))
    y = np.sin(2 * X[:, 5]) + np.abs(X[:, 50]) + (X[:, 150] > 0) + rng.normal(scale=0.3, size=1000)
    network = fw.NetRegressor((16,), embedding="screened", members=1).fit(X[:500], y[:500])
    binned_names = {name.split()[0] for name in network.get_feature_names_out() if " bin " in name}
    assert {"x5", "x50", "x150"} <= binned_names
    assert len(binned_names) < 8
    assert network.score(X[500:], y[500:]) > 0.8


def test_is_compatible_with_rejects_out_of_bounds_trees():
    X = np.random.default_rng(0).normal(size=(200, 3))
    encoder = fit_leaf_encoder(X, X.sum(axis=1))
    assert encoder.is_compatible_with(3, [])
    assert not encoder.is_compatible_with(2, [])
    assert not encoder.is_compatible_with(3, [4])
    assert not replace(encoder, split_counts=encoder.split_counts + 1).is_compatible_with(3, [])
    assert not replace(encoder, thresholds=encoder.thresholds[1:]).is_compatible_with(3, [])
