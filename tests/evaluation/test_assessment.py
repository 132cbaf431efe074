"""The estimates and their intervals under each resampling scheme."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from classification_data import make_binary_data, make_small_network
from sklearn.neighbors import KNeighborsClassifier

import foldwise as fw

ROW_COUNT = 240
X, y = make_binary_data(ROW_COUNT)
NETWORK = make_small_network(width=4, epoch_count=10)


def compute_accuracy_interval_width(X, y, **options):
    estimate = fw.evaluate(X, y, model="linear", **options).estimate["accuracy"]
    return estimate.high - estimate.low


@pytest.mark.parametrize(
    "options",
    [
        {"repeats": 3},
        {"scheme": "loo"},
        {"scheme": "loo", "group": np.arange(ROW_COUNT) // 12},
        {"sizes": (70, 30)},
        {"sizes": (50, 25, 25)},
        {"scheme": "bootstrap", "repeats": 12},
        {"bagging": True, "repeats": 12},
        {"time": np.arange(ROW_COUNT), "k": 4, "gap": 5},
        {"k": 2, "weight": 1.0 + np.arange(ROW_COUNT) % 3},
    ],
    ids="-".join,
)
def test_every_metric_has_value_interval_and_baseline_under_each_scheme(options):
    result = fw.search(X + y[:, None], y, model=NETWORK, hidden=[2, 6], **options)
    assert len(result.estimate) == 13 + 3  # The metrics and the calibration measures.
    for estimate in result.estimate.values():
        assert estimate.low <= estimate.value <= estimate.high
        assert estimate.low < estimate.high
        assert np.isfinite(estimate.baseline)
    assert result.estimate["auc"].low > result.estimate["auc"].baseline == pytest.approx(0.5)


def test_interval_is_not_narrowed_by_repeats_or_grouped_duplicates():
    min_width = 0.75 * compute_accuracy_interval_width(X, y)
    assert compute_accuracy_interval_width(X, y, repeats=5) > min_width
    row_indices = np.repeat(np.arange(ROW_COUNT), 5)
    assert compute_accuracy_interval_width(X[row_indices], y[row_indices], group=row_indices) > min_width
    assert compute_accuracy_interval_width(X[row_indices], y[row_indices], group="none") < min_width


def test_interval_of_perfect_score_has_nonzero_width():
    labels = np.arange(50) % 2
    estimates = fw.evaluate(labels[:, None] + X[:50, :1] / 100, labels, model="linear").estimate
    assert estimates["accuracy"].value == estimates["auc"].value == 1
    assert max(estimates["accuracy"].low, estimates["auc"].low) < 0.95


def test_test_set_gives_estimate_and_does_not_affect_selection():
    folds = fw.Folds(sizes=(50, 25, 25), stratify=False, id="key")
    options = {"model": NETWORK, "space": {"random_state": range(24)}, "folds": folds}
    table = pl.DataFrame(X).with_columns(key=pl.int_range(ROW_COUNT), y=y)
    result = fw.search(table, "y", **options)
    predictions = result.predictions
    assert len(predictions) == 60
    accuracy = result.estimate["accuracy"].value
    assert accuracy == pytest.approx((predictions["actual"] == predictions["prediction"]).mean())

    is_test_row = pl.col("key").is_in(predictions["key"].cast(int).to_list())
    flipped_result = fw.search(table.with_columns(y=pl.col("y") ^ is_test_row.cast(int)), "y", **options)
    assert flipped_result.candidates.equals(result.candidates)
    assert flipped_result.estimate["accuracy"].value == pytest.approx(1 - accuracy)


def test_632_plus_corrects_optimism_of_632_for_nearest_neighbor_on_random_labels():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(400, 8))
    labels = rng.permutation(400) % 2
    result = fw.evaluate(features, labels, model=KNeighborsClassifier(1), scheme="bootstrap", repeats=20, jobs=1)
    scores = result.bootstrap["accuracy"]
    row_accuracies = result.predictions.group_by("row").agg(accuracy=(pl.col("actual") == pl.col("prediction")).mean())
    assert scores["training"] == pytest.approx(1)
    assert scores["out_of_bag"] == pytest.approx(row_accuracies["accuracy"].mean())
    assert scores[".632"] == pytest.approx(0.368 + 0.632 * scores["out_of_bag"])
    error_rate = min(1 - scores["out_of_bag"], 0.5)
    assert 1 - scores[".632+"] == pytest.approx(error_rate * 0.632 / (1 - 0.368 * error_rate / 0.5))
    assert scores[".632+"] < 0.57
    assert scores[".632"] > 0.65


def test_grouping_prevents_leakage_between_rows_of_one_patient():
    rng = np.random.default_rng(0)
    patient_ids = np.repeat(np.arange(60), 6)
    features = rng.normal(size=(60, 5))[patient_ids] + rng.normal(0, 0.05, (360, 5))
    table = pd.DataFrame(features).assign(patient=patient_ids)
    labels = (rng.permutation(60) % 2)[patient_ids]
    assert fw.evaluate(table, labels, drop="patient", group="none").estimate["auc"].low > 0.9
    assert fw.evaluate(table, labels, group="patient").estimate["auc"].low < 0.5
