from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from foldwise.io import ReadOptions, load_table
from foldwise.preprocessing.encoder import Encoder
from foldwise.preprocessing.features import MAX_ONE_HOT_CATEGORIES, Schema
from foldwise.utils.exceptions import InputError


def encode_columns(columns, train_size=None, **read_options):
    """Fit an encoder on the first `train_size` rows, and return all rows encoded."""
    table = load_table(pl.DataFrame(columns), ReadOptions(**read_options))
    features = Schema.from_table(table, list(table.columns), list(table.columns)).extract_features(table)
    row_indices = np.arange(table.row_count, dtype=np.int32)
    train_indices = row_indices[:train_size]
    return Encoder.fit(features, train_indices, np.ones(len(train_indices))).transform(features, row_indices)


def test_encoder_maps_constant_columns_to_zero():
    columns = {
        "constant": [14.62] * 1000,
        "constant_in_training": [0.1] * 999 + [5.0],
        "rounding_error": [0.3, 0.1 + 0.2] * 500,
    }
    assert not encode_columns(columns, train_size=999).any()


@pytest.mark.parametrize(("center", "scale"), [(0, 1e-12), (1.7e9, 1), (1e-12, 1e-14), (-1e100, 1e90)])
def test_encoder_preserves_variation_beyond_float32_precision(center, scale):
    noise = np.random.default_rng(0).normal(size=500)
    encoded = encode_columns({"x": center + scale * noise})
    np.testing.assert_allclose(encoded[:, 0], (noise - noise.mean()) / noise.std(), atol=1e-4)


def test_encoder_is_independent_of_held_out_rows():
    numbers = [1.0, 2.0, 4.0] * 4
    labels = ["b", "c", "b"] * 4
    with_inliers = encode_columns({"x": [*numbers, 2.0, 1.0], "c": [*labels, "b", "c"]}, train_size=12)
    with_outliers = encode_columns({"x": [*numbers, None, 1e30], "c": [*labels, "a", None]}, train_size=12)
    np.testing.assert_array_equal(with_inliers[:12], with_outliers[:12])
    assert with_outliers[12:].tolist() == [[0, 0, 0], [1e6, 0, 0]]


def test_encoder_adds_indicators_for_values_missing_in_training():
    encoded = encode_columns({"x": [1.0, None, 3.0, None], "c": ["a", "a", None, "a"]})
    assert encoded.tolist() == [[-1, 0, 1, 0], [0, 1, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0]]


def test_encoder_one_hot_encodes_only_most_frequent_categories():
    labels = [f"category {index}" for index in range(1000)] + ["category 999"] * 5
    encoded = encode_columns({"c": labels}, categorical=("c",))
    assert encoded.shape[1] == MAX_ONE_HOT_CATEGORIES
    assert encoded[-1].sum() == 1


def test_encoder_expands_date_to_trend_and_weekly_cycle():
    encoded = encode_columns({"day": [date(2024, 1, 1) + timedelta(days) for days in range(28)]})
    assert (np.diff(encoded[:, 0]) > 0).all()
    is_weekly = np.isclose(encoded[7:], encoded[:-7], atol=1e-5).all(axis=0) & encoded.any(axis=0)
    assert is_weekly.sum() == 2


@pytest.mark.parametrize(("value", "message"), [(-np.inf, "an infinite value in row 2"), (1e200, "too large")])
def test_extract_features_reports_column_and_row_of_out_of_range_value(value, message):
    with pytest.raises(InputError, match=f'"b".*{message}'):
        encode_columns({"a": [1.0, 2.0], "b": [1.0, value]})
