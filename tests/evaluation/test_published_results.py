"""Results from textbooks and from scikit-learn's examples, reproduced through the public API."""

import numpy as np
import polars as pl
import pytest
from numpy.polynomial import Polynomial
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.datasets import load_iris, make_moons
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import foldwise as fw


class PolynomialRegressor(RegressorMixin, BaseEstimator):
    """Least squares on the powers of one feature. It skips input validation, which dominates 1,960 small fits."""

    def __init__(self, degree=1):
        self.degree = degree

    def fit(self, X, y):
        self.polynomial_ = Polynomial.fit(np.asarray(X)[:, 0], y, self.degree)
        return self

    def predict(self, X):
        return self.polynomial_(np.asarray(X)[:, 0])


def estimate_error_rate(X, y, model):
    return 1 - fw.evaluate(X, y, model=model, folds=5, jobs=1).estimate["accuracy"].value


def test_leave_one_out_errors_match_introduction_to_statistical_learning(reference):
    cars = fw.read_table(reference / "tables/auto.csv").select("mpg", "horsepower")
    result = fw.search(cars, "mpg", model=PolynomialRegressor(), space={"degree": range(1, 6)}, scheme="loo", jobs=1)
    mean_squared_errors = result.candidates.sort("candidate")["rmse"] ** 2
    assert mean_squared_errors.to_list() == pytest.approx([24.23151, 19.24821, 19.33498, 19.42443, 19.03321], abs=1e-5)


def test_kernel_comparison_matches_sklearn_example():
    X, y = make_moons(100, noise=0.352, random_state=1)
    folds = RepeatedStratifiedKFold(n_splits=10, n_repeats=10, random_state=0)
    models = {kernel: SVC(kernel=kernel, random_state=0) for kernel in ("rbf", "linear")}
    result = fw.evaluate(X, y, model=models, folds=folds, jobs=1)
    comparison = result.comparisons.row(by_predicate=pl.col("metric") == "auc", named=True)
    assert comparison["t"] == pytest.approx(0.750, abs=5e-4)
    assert comparison["p_value"] / 2 == pytest.approx(0.227, abs=5e-4)  # The example's test is one-sided.
    assert comparison["equivalent"] == pytest.approx(0.432, abs=5e-4)


def test_feature_selection_leakage_matches_elements_of_statistical_learning():
    y = np.arange(50) % 2
    leaked_error_rates = []
    unbiased_error_rates = []
    for seed in range(8):
        X = np.random.default_rng(seed).normal(size=(50, 5000))
        preselected_features = SelectKBest(k=100).fit_transform(X, y)
        leaked_error_rates.append(estimate_error_rate(preselected_features, y, KNeighborsClassifier(1)))
        pipeline = make_pipeline(SelectKBest(k=100), KNeighborsClassifier(1))
        unbiased_error_rates.append(estimate_error_rate(X, y, pipeline))
    assert np.mean(leaked_error_rates) == pytest.approx(0.03, abs=0.03)
    assert np.mean(unbiased_error_rates) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(("options", "expected_accuracy"), [({"scheme": "loo"}, 0), ({"k": 10}, 1 / 3)])
def test_majority_class_baseline_has_known_accuracy_on_iris(options, expected_accuracy):
    result = fw.evaluate(*load_iris(return_X_y=True), model="baseline", **options)
    assert result.estimate["accuracy"].value == pytest.approx(expected_accuracy)


def test_class_prior_baseline_has_pooled_auc_of_zero_with_finding():
    result = fw.evaluate(np.arange(30.0)[:, None], np.arange(30) % 3 == 0, model="baseline", scheme="loo")
    assert result.estimate["auc"].value == 0
    assert "pooled_ranking" in [finding.code for finding in result.findings]
