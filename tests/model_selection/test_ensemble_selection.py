"""Greedy ensemble selection, and the detection of redundant models."""

import numpy as np
import pytest
from holdout_data import make_targets

from foldwise.metrics.definitions import METRICS
from foldwise.metrics.predictions import Predictions
from foldwise.model_selection.ensemble_selection import (
    MIN_UNITS_FOR_ELIMINATION,
    EnsembleSelector,
    find_redundant_models,
)
from foldwise.model_selection.pruning import PRUNING_BLOCK_COUNT

COMPLEMENTARY, NEAR_DUPLICATE, USELESS = 1, 2, 3  # Model 0 is the best.


def find_redundant(row_count):
    rng = np.random.default_rng(0)
    y, shared_noise = rng.normal(size=(2, row_count))
    orthonormal_columns, _ = np.linalg.qr(np.column_stack([shared_noise, rng.normal(size=(row_count, 3))]))
    noise = orthonormal_columns.T * row_count**0.5
    errors = [noise[0] + 0.03 * noise[1], 1.3 * noise[2], noise[0] + 0.04 * noise[3], 3 * noise[0]]
    predictions = Predictions((y + errors)[:, :, None])
    targets = make_targets(y, 0)
    block_indices = targets.assign_blocks(PRUNING_BLOCK_COUNT, stratified=True)
    dominated_indices = [COMPLEMENTARY, NEAR_DUPLICATE, USELESS]
    return find_redundant_models(predictions, targets, METRICS["rmse"], dominated_indices, block_indices)


def test_dominated_model_is_not_redundant_if_it_improves_the_ensemble():
    assert find_redundant(MIN_UNITS_FOR_ELIMINATION // 4) == [USELESS]


def test_near_duplicate_model_is_redundant_with_many_rows():
    assert find_redundant(MIN_UNITS_FOR_ELIMINATION) == [NEAR_DUPLICATE, USELESS]


def test_greedy_weights_cancel_opposite_biases():
    y = np.random.default_rng(0).normal(size=100)
    predictions = Predictions(np.stack([y + 1, y - 3, y + 20])[:, :, None])
    selector = EnsembleSelector(predictions, np.arange(3), make_targets(y, 0), METRICS["rmse"])
    assert selector.compute_weights() == pytest.approx([0.75, 0.25, 0])
