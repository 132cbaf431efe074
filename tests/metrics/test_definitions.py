"""The built-in metrics, compared with scikit-learn's."""

import numpy as np
import pytest
from holdout_data import draw_classification_case, make_targets, to_binary_outputs
from hypothesis import given
from sklearn import metrics as sklearn_metrics

from foldwise.metrics.definitions import METRICS, find_metric
from foldwise.metrics.split_statistics import SplitStatistics
from foldwise.utils.exceptions import InputError


def compute_score(metric_name, outputs, targets):
    statistics = SplitStatistics.from_predictions(outputs[None], targets)
    return float(METRICS[metric_name](statistics.overall[0], targets))


@given(draw_classification_case())
def test_classification_metrics_match_sklearn(case):
    probabilities, targets = case
    y_true = targets.y_true
    y_pred = probabilities.argmax(1)
    weighting = {"sample_weight": targets.sample_weight}
    if targets.class_count == 2:
        indicators = y_true == targets.positive_class_index
        scores = probabilities[:, targets.positive_class_index]
        averaging = {"pos_label": targets.positive_class_index}
    else:
        indicators = np.eye(targets.class_count)[y_true]
        scores = probabilities
        averaging = {"average": "macro"}
    auc = sklearn_metrics.roc_auc_score(indicators, scores, **weighting)
    expected = {
        "accuracy": sklearn_metrics.accuracy_score(y_true, y_pred, **weighting),
        "balanced_accuracy": sklearn_metrics.balanced_accuracy_score(y_true, y_pred, **weighting),
        "auc": auc,
        "gini": 2 * auc - 1,
        "average_precision": sklearn_metrics.average_precision_score(indicators, scores, **weighting),
        "log_loss": sklearn_metrics.log_loss(y_true, probabilities, **weighting),
        "brier": sklearn_metrics.brier_score_loss(y_true, probabilities, **weighting),
        "f1": sklearn_metrics.f1_score(y_true, y_pred, **averaging, **weighting),
        "precision": sklearn_metrics.precision_score(y_true, y_pred, zero_division=0, **averaging, **weighting),
        "recall": sklearn_metrics.recall_score(y_true, y_pred, **averaging, **weighting),
        "mcc": sklearn_metrics.matthews_corrcoef(y_true, y_pred, **weighting) if len(set(y_pred)) > 1 else 0,
    }
    if targets.class_count == 2:
        fpr, tpr, _ = sklearn_metrics.roc_curve(indicators, scores, drop_intermediate=False, **weighting)
        prevalence = np.average(indicators, weights=targets.sample_weight)
        selected_fractions = prevalence * tpr + (1 - prevalence) * fpr
        expected["ks"] = abs(tpr - fpr).max()
        expected["lift"] = np.interp(0.1, selected_fractions, tpr) / 0.1
    actual = {name: compute_score(name, probabilities, targets) for name in expected}
    assert actual == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("offset", [0, 1.7e9])
@pytest.mark.parametrize(
    ("metric_name", "sklearn_function"),
    [
        ("rmse", sklearn_metrics.root_mean_squared_error),
        ("mae", sklearn_metrics.mean_absolute_error),
        ("r2", sklearn_metrics.r2_score),
    ],
)
def test_regression_metrics_match_sklearn(metric_name, sklearn_function, offset):
    deviations, errors, weights = np.random.default_rng(0).uniform(0.1, 2, (3, 50))
    y_true = deviations + offset
    y_pred = y_true + errors
    targets = make_targets(y_true, 0, sample_weight=weights, split_indices=np.arange(50) // 10)
    expected = sklearn_function(y_true, y_pred, sample_weight=weights)
    assert compute_score(metric_name, y_pred[:, None], targets) == pytest.approx(expected)


def test_ranking_metrics_equal_baseline_for_constant_scores_with_positives_first():
    targets = make_targets([1] * 30 + [0] * 70)
    outputs = to_binary_outputs([0.3] * 100)
    scores = [compute_score(name, outputs, targets) for name in ("auc", "lift", "ks", "average_precision")]
    assert scores == pytest.approx([0.5, 1, 0, 0.3])


def test_auc_skips_single_class_fold_and_is_not_inverted_below_half():
    targets = make_targets([0, 1, 0, 1, 0, 0, 0, 1], split_indices=[0, 0, 1, 1, 2, 2, 3, 3])
    outputs = to_binary_outputs([0.9, 0.8, 0.2, 0.1, 0.5, 0.6, 0.1, 0.2])
    assert compute_score("auc", outputs, targets) == pytest.approx(1 / 3)


def test_metrics_are_pooled_for_leave_one_out():
    y_true = [0, 1, 0, 1, 1, 0]
    probabilities = [0.1, 0.7, 0.6, 0.4, 0.9, 0.2]
    targets = make_targets(y_true, split_indices=range(6))
    outputs = to_binary_outputs(probabilities)
    assert compute_score("auc", outputs, targets) == pytest.approx(sklearn_metrics.roc_auc_score(y_true, probabilities))
    assert compute_score("f1", outputs, targets) == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("name", "class_count", "message"),
    [("acuracy", 2, 'Did you mean "accuracy"'), ("auc", 0, "needs"), ("ks", 3, "two classes")],
)
def test_find_metric_rejects_unknown_or_inapplicable_name(name, class_count, message):
    with pytest.raises(InputError, match=message):
        find_metric(name, class_count)
