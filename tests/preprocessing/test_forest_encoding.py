from dataclasses import asdict, replace

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from foldwise.preprocessing.features import Features
from foldwise.preprocessing.forest_encoding import SCORE_SCALE, ForestEncoder


def make_features(X, codes=None):
    if codes is None:
        return Features(X, category_codes=np.empty((len(X), 0), np.int32), category_counts=())
    return Features(X, category_codes=codes[:, None].astype(np.int32), category_counts=(int(codes.max()) + 1,))


def fit_forest(features, y, row_indices=None, sample_weight=None):
    if row_indices is None:
        row_indices = np.arange(len(y), dtype=np.int32)
    if sample_weight is None:
        sample_weight = np.ones(len(row_indices))
    inverse_scales = np.ones(features.numeric_values.shape[1])
    return ForestEncoder.fit_transform(features, row_indices, sample_weight, y[row_indices], 0, inverse_scales)


def compute_scores(encoder, features):
    row_count = len(features.numeric_values)
    scores = np.empty((row_count, 1), np.float32)
    encoder.write_scores(features, np.arange(row_count, dtype=np.int32), scores)
    return scores[:, 0]


def compute_reference_score(encoder, row):
    score = 0.0
    for node in encoder.root_indices:
        while encoder.left_children[node] != node:
            node = encoder.left_children[node] + (row[encoder.split_columns[node]] > encoder.thresholds[node])
        score += encoder.leaf_scores[node, 0]
    return score


def test_scores_match_reference_descent_with_missing_values():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((140, 3)) < 0.2, np.nan, rng.normal(size=(140, 3)))
    encoder, _ = fit_forest(make_features(X[:100]), rng.normal(size=100))
    expected = [compute_reference_score(encoder, row) for row in X[100:]]
    np.testing.assert_allclose(compute_scores(encoder, make_features(X[100:])), expected, atol=1e-5)


def test_training_scores_do_not_leak_random_targets():
    rng = np.random.default_rng(0)
    features = make_features(rng.normal(size=(2000, 2)), codes=rng.integers(500, size=2000))
    y = rng.normal(size=2000)
    encoder, training_scores = fit_forest(features, y)
    assert abs(np.corrcoef(training_scores[:, 0], y)[0, 1]) < 0.06
    assert np.corrcoef(compute_scores(encoder, features), y)[0, 1] > 0.8


def test_forest_depends_only_on_training_rows():
    X = np.random.default_rng(0).normal(size=(200, 3))
    train_indices = np.arange(0, 200, 2, dtype=np.int32)
    X_corrupted = X.copy()
    X_corrupted[1::2] = 1e6
    expected, _ = fit_forest(make_features(X), X.sum(axis=1), train_indices)
    actual, _ = fit_forest(make_features(X_corrupted), X_corrupted.sum(axis=1), train_indices)
    np.testing.assert_equal(asdict(actual), asdict(expected))


def test_no_threshold_is_a_training_value():
    X = np.random.default_rng(0).normal(size=(200, 3))
    encoder, _ = fit_forest(make_features(X), X.sum(axis=1))
    assert not np.isin(encoder.thresholds, X).any()


def test_leaf_scores_are_weighted_means():
    features = make_features(np.ones((100, 1)))
    y = np.tile([1.0, -1.0], 50)
    encoder, _ = fit_forest(features, y, sample_weight=np.tile([3.0, 1.0], 50))
    np.testing.assert_allclose(compute_scores(encoder, features), 0.5 * SCORE_SCALE, rtol=1e-3)


def test_forest_embedding_learns_classes_of_small_clusters():
    rng = np.random.default_rng(0)
    cluster_indices = rng.integers(200, size=2000)
    X = pl.DataFrame(rng.normal(size=(200, 4))[cluster_indices] + rng.normal(scale=0.02, size=(2000, 4)))
    y = rng.integers(3, size=200)[cluster_indices]
    forest_accuracy, robust_accuracy = (
        fw.NetClassifier((16,), embedding=embedding, members=1).fit(X[:1000], y[:1000]).score(X[1000:], y[1000:])
        for embedding in ("forest", "robust")
    )
    assert forest_accuracy > 0.9 > 0.7 > robust_accuracy


def test_log_link_predictions_have_mean_of_new_targets():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 3))
    y = np.exp(X[:, 0]) * rng.exponential(size=8000)
    network = fw.NetRegressor((16,), embedding="forest", loss="gamma", members=1).fit(X[:2000], y[:2000])
    assert network.predict(X[2000:]).mean() / y[:2000].mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("field_name", "value"),
    [("left_children", 0), ("left_children", 10**6), ("split_columns", 3), ("root_indices", -1)],
)
def test_is_compatible_with_rejects_cycles_and_out_of_bounds_indices(field_name, value):
    X = np.random.default_rng(0).normal(size=(50, 3))
    encoder, _ = fit_forest(make_features(X), X.sum(axis=1))
    assert encoder.is_compatible_with(3, [])
    corrupted = getattr(encoder, field_name).copy()
    corrupted[1] = value
    assert not replace(encoder, **{field_name: corrupted}).is_compatible_with(3, [])
