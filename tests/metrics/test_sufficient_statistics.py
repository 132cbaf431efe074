"""Sufficient statistics, and their use of the optional prediction fields."""

import numpy as np
from holdout_data import draw_classification_case, make_targets, to_binary_outputs
from hypothesis import given

from foldwise.metrics.definitions import METRICS
from foldwise.metrics.predictions import Predictions
from foldwise.metrics.sufficient_statistics import (
    compute_leave_block_out_statistics,
    compute_pooled_statistics,
    recompute_leave_block_out_statistics,
)


@given(draw_classification_case())
def test_leave_block_out_statistics_equal_statistics_of_remaining_entries(case):
    probabilities, targets = case
    block_indices = targets.assign_blocks(4, stratified=False)
    single_pass_sums = compute_leave_block_out_statistics(probabilities, targets, block_indices)
    for block, sums in enumerate(recompute_leave_block_out_statistics(probabilities, targets, block_indices)):
        is_retained = block_indices != block
        expected = compute_pooled_statistics(probabilities[None, is_retained], targets.select_entries(is_retained))[0]
        np.testing.assert_allclose(sums, expected, atol=1e-9)
        for metric in (METRICS["auc"], METRICS["accuracy"], METRICS["log_loss"]):
            np.testing.assert_allclose(metric(single_pass_sums[block], targets), metric(sums, targets), atol=1e-9)


def test_each_metric_reads_its_own_prediction_field():
    targets = make_targets([0, 0, 1, 1])
    predictions = Predictions(
        to_binary_outputs([0.5] * 4),
        ranking_scores=np.array([[2.0, -2], [1, -1], [-1, 1], [-2, 2]]),
        predicted_classes=np.array([0, 1, 1, 1]),
    )
    sums = compute_pooled_statistics(predictions[None], targets)[0]
    scores = {name: float(METRICS[name](sums, targets)) for name in ("brier", "auc", "accuracy")}
    assert scores == {"brier": 0.25, "auc": 1, "accuracy": 0.75}
