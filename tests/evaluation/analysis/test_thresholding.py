import pickle

import numpy as np
import polars as pl
import pytest
from loan_data import make_loans
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import foldwise as fw


def make_imbalanced_data(row_count, seed, signal_scale=1):
    """Return features, labels with about 10% positives, and the true probabilities."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 3))
    probabilities = 1 / (1 + np.exp(2.5 - signal_scale * X @ [1, 0.7, 0]))
    return X, (rng.random(row_count) < probabilities).astype(int), probabilities


def test_most_profitable_threshold_is_used_by_every_copy_of_model(loan_result):
    threshold = loan_result.cutoff().threshold
    assert loan_result.at_threshold.threshold == threshold < 0.4
    selected_rows = loan_result.predictions.filter(pl.col("probability_Bad") >= threshold)
    apparent_profit = 100 * (selected_rows["actual"] == "Bad").sum() - 20 * len(selected_rows)
    assert loan_result.at_threshold.profit == loan_result.cutoff().profit < apparent_profit
    new_loans = make_loans(300, seed=1)
    for result in (
        loan_result,
        fw.load(loan_result.folder),
        fw.load(loan_result.folder / "model.zip"),
        pickle.loads(pickle.dumps(loan_result)),
    ):
        predictions = result.predict(new_loans)
        expected_labels = np.where(predictions["probability_Bad"] >= threshold, "Bad", "Good").tolist()
        assert predictions["prediction"].to_list() == result.model.predict(new_loans).tolist() == expected_labels
        assert result.at_threshold == loan_result.at_threshold


@pytest.mark.parametrize("threshold", [None, 0.7])
def test_confusion_matrix_uses_requested_or_most_profitable_threshold(loan_result, threshold):
    is_negative = loan_result.predictions["actual"] != "Bad"
    is_predicted_negative = loan_result.predictions["probability_Bad"] < (threshold or loan_result.cutoff().threshold)
    expected_counts = metrics.confusion_matrix(is_negative, is_predicted_negative).ravel().tolist()
    assert loan_result.confusion(threshold=threshold)["rows"].to_list() == expected_counts


def test_user_threshold_determines_label_metrics_and_rates():
    table = make_loans(400, seed=2)
    result = fw.score(table, "risk", "reference", positive="Bad", threshold=0.25)
    scores = table["reference"].to_numpy()
    is_positive = (table["risk"] == "Bad").to_numpy()
    predicted_positive = scores >= 0.25
    assert result.estimate["f1"].value == pytest.approx(metrics.f1_score(is_positive, predicted_positive))
    assert result.at_threshold.sensitivity.value == pytest.approx(predicted_positive[is_positive].mean())
    assert result.at_threshold.npv.value == pytest.approx((~is_positive)[~predicted_positive].mean())
    assert result.operating_point(0.6).ppv.value == pytest.approx(is_positive[scores >= 0.6].mean())
    for band in result.bands().rows(named=True):
        band_mask = (scores >= band["low"]) & (scores < band["high"])
        assert (band["rows"], band["hit_rate"]) == pytest.approx((band_mask.sum(), is_positive[band_mask].mean()))
    assert result.bands()["rows"].sum() == 400
    expected_net_benefit = (is_positive & predicted_positive).mean() - (~is_positive & predicted_positive).mean() / 3
    assert result.decision_curve().filter(threshold=0.25)["model"].item() == pytest.approx(expected_net_benefit)


def test_test_set_does_not_select_threshold():
    table = make_loans(600, seed=3)
    profit_options = {"positive": "Bad", "revenue": 100, "cost": 20}
    options = {"id": "loan_id", "model": "linear", "sizes": [60, 20, 20], "stratify": False, **profit_options}
    result = fw.evaluate(table, "risk", **options)
    is_test_row = pl.col("loan_id").is_in(result.predictions["loan_id"].implode())
    flipped_risk = pl.col("risk").replace({"Bad": "Good", "Good": "Bad"})
    flipped_table = table.with_columns(risk=pl.when(is_test_row).then(flipped_risk).otherwise("risk"))
    flipped_result = fw.evaluate(flipped_table, "risk", **options)
    test_set_threshold = fw.score(flipped_result.predictions, "actual", "probability_Bad", **profit_options).threshold
    assert result.threshold == flipped_result.threshold != test_set_threshold


@pytest.mark.parametrize(
    ("metric_name", "score_function"),
    [
        ("f1", metrics.f1_score),
        ("mcc", metrics.matthews_corrcoef),
        ("balanced_accuracy", metrics.balanced_accuracy_score),
    ],
)
def test_label_metric_tunes_near_optimal_threshold_that_is_saved(metric_name, score_function, tmp_path):
    X, y, _ = make_imbalanced_data(4000, seed=0)
    X_new, y_new, true_probabilities = make_imbalanced_data(10_000, seed=1)
    result = fw.search(X, y, metric=metric_name, effort="quick", k=4, importance=False, out=tmp_path / "run")
    optimal_score = max(
        score_function(y_new, true_probabilities > threshold) for threshold in np.arange(0.06, 0.3, 0.03)
    )
    y_pred = result.model.predict(X_new)
    assert score_function(y_new, y_pred) > optimal_score - 0.04
    assert result.at_threshold.source == "metric"
    assert fw.load(tmp_path / "run").predict(X_new)["prediction"].to_list() == y_pred.tolist()
    assert f"for scores of {result.threshold} or more. That threshold had the best" in result.methods()


def test_estimate_corrects_optimism_of_tuned_threshold_on_random_labels():
    apparent_scores = []
    corrected_scores = []
    for seed in range(25):
        X, y, _ = make_imbalanced_data(300, seed, signal_scale=0)
        result = fw.evaluate(X, y, model=fw.NetClassifier(hidden=()), metric="mcc", k=4)
        apparent_scores.append(
            metrics.matthews_corrcoef(result.predictions["actual"], result.predictions["prediction"])
        )
        corrected_scores.append(result.estimate["mcc"].value)
    assert np.mean(apparent_scores) > 0.05
    assert np.mean(corrected_scores) < 0.02


def test_threshold_is_not_tuned_for_user_estimator_or_user_threshold():
    X, y, _ = make_imbalanced_data(400, seed=0)
    assert fw.evaluate(X, y, model=LogisticRegression(), metric="f1").threshold is None
    assert fw.evaluate(X, y, model="linear", metric="f1", threshold=0.4).threshold == 0.4
