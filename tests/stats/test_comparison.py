"""Paired comparisons of two models."""

import numpy as np
import pytest
from holdout_data import make_miscalibrated_probabilities, make_targets, to_binary_outputs
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

from foldwise.metrics.definitions import METRICS
from foldwise.stats.comparison import iter_paired_comparisons


def test_paired_auc_difference_matches_delong_test():
    scores, y = make_miscalibrated_probabilities(400)
    noisy_scores = expit(logit(scores) + np.random.default_rng(1).normal(0, 1.5, 400))
    outputs = np.stack([to_binary_outputs(scores), to_binary_outputs(noisy_scores)])
    ((_, comparison),) = iter_paired_comparisons(outputs, make_targets(y), [METRICS["auc"]], {}, {}, is_trained=False)
    pair_differences = (scores[y, None] > scores[~y]).astype(float) - (noisy_scores[y, None] > noisy_scores[~y])
    variance = pair_differences.mean(1).var(ddof=1) / y.sum() + pair_differences.mean(0).var(ddof=1) / (~y).sum()
    assert comparison.difference == pytest.approx(roc_auc_score(y, scores) - roc_auc_score(y, noisy_scores))
    assert comparison.difference / comparison.t == pytest.approx(np.sqrt(variance), rel=0.01)
