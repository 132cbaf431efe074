"""The corrections for selection bias."""

import numpy as np
import pytest
from holdout_data import make_targets, to_binary_outputs

from foldwise.metrics.definitions import METRICS
from foldwise.metrics.predictions import Predictions
from foldwise.stats.selection_bias import AdaptiveSearchCorrection, compute_stratification_correction


def test_stratification_correction_depends_on_groups_and_not_on_rows_per_group():
    labels = np.arange(30) % 2
    probabilities = np.random.default_rng(0).uniform(0.3, 0.7, 30)

    def compute_optimism(rows_per_group):
        groups = np.repeat(np.arange(30), rows_per_group)
        targets = make_targets(labels[groups], split_indices=groups // 3, unit_ids=groups)
        correction = compute_stratification_correction(Predictions(to_binary_outputs(probabilities[groups])), targets)
        return correction.compute_optimism(METRICS["log_loss"], targets)

    assert compute_optimism(1) < -0.01
    assert compute_optimism(5) == pytest.approx(compute_optimism(1))


def test_adaptive_search_correction_removes_bias_of_selection_on_tuning_rows():
    rng = np.random.default_rng(0)
    tuning_mask = np.arange(100) < 40
    apparent_scores = []
    corrected_scores = []
    for _ in range(300):
        targets = make_targets(rng.integers(2, size=100, dtype=np.int32))
        random_classes = rng.integers(2, size=(30, 100))
        is_correct = random_classes == targets.y_true
        best_index = is_correct[:, tuning_mask].sum(1).argmax()
        predictions = Predictions(np.eye(2)[random_classes])
        correction = AdaptiveSearchCorrection.from_predictions(
            predictions[best_index], predictions[0], targets, tuning_mask, None
        )
        accuracy = is_correct[best_index].mean()
        apparent_scores.append(accuracy)
        corrected_scores.append(accuracy - correction.compute_optimism(METRICS["accuracy"], targets))
    assert np.mean(apparent_scores) > 0.55
    assert np.mean(corrected_scores) == pytest.approx(0.5, abs=0.012)
