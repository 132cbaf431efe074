"""Searches and evaluations of scikit-learn-compatible estimators."""

import numpy as np
import pandas as pd
import pytest
from estimator_data import ARRAY, FRAME, LABELS, TARGETS, make_catboost
from lightgbm import LGBMClassifier
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_wine, make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from threadpoolctl import threadpool_info

import foldwise as fw

X, y = make_classification(200, 6, n_informative=4, n_clusters_per_class=1, flip_y=0.1, random_state=0)
FOLDS = KFold(5, shuffle=True, random_state=0)


@pytest.fixture
def mixed_table():
    rng = np.random.default_rng(0)
    reviews = [f"{'awful' if label else 'lovely'} visit number {index} of many" for index, label in enumerate(y)]
    colors = pd.Categorical(np.where(rng.random(200) < 0.9, y, 1 - y)).rename_categories(["red", "blue"])
    sizes = np.where(rng.random(200) < 0.1, np.nan, X[:, 0])
    return pd.DataFrame({"size": sizes, "color": colors, "words": reviews, "y": y})


def test_search_scores_equal_grid_search_cv():
    grid = {"n_neighbors": [1, 5, 15], "weights": ["uniform", "distance"]}
    expected = GridSearchCV(KNeighborsClassifier(), grid, cv=FOLDS, scoring="roc_auc").fit(X, y)
    result = fw.search(X, y, model=KNeighborsClassifier(), space=grid, folds=FOLDS, metric="roc_auc")
    scores = result.candidates.sort("candidate")["auc"].to_list()
    assert scores == pytest.approx(expected.cv_results_["mean_test_score"])
    assert result.best_params == expected.best_params_
    np.testing.assert_allclose(result.model.predict_proba(X), expected.predict_proba(X))


@pytest.mark.parametrize("model", [LogisticRegression(), LGBMClassifier(n_estimators=20, verbose=-1), "tree"])
def test_categories_and_missing_values_are_encoded_for_estimator_without_preprocessing(mixed_table, model):
    result = fw.evaluate(mixed_table, "y", model=model, folds=FOLDS)
    assert result.estimate["auc"].value > 0.85
    assert list(result.left_out.columns) == ["words"]
    assert set(result.model.predict(mixed_table)) == {0, 1}


def test_only_estimators_that_reject_raw_columns_are_encoded_and_reported():
    models = {"linear": LogisticRegression(), "forest": HistGradientBoostingClassifier(max_iter=3)}
    result = fw.evaluate(FRAME, LABELS, model=models, k=3, jobs=1)
    assert '"linear" cannot accept the raw columns' in " ".join(str(result).split())
    assert result.left_out.columns == {"constant": 'it has one value ("forest" still gets it)'}
    assert "HistGradientBoostingClassifier" in result.methods()
    assert "random forest" not in result.methods()


def test_pipeline_receives_raw_columns_from_frame_and_file(mixed_table, tmp_path):
    transformer = make_column_transformer((CountVectorizer(), "words"), (OneHotEncoder(), ["color"]))
    pipeline = make_pipeline(transformer, LogisticRegression())
    expected_loss = -cross_val_score(pipeline, mixed_table, y, cv=FOLDS, scoring="neg_log_loss").mean()
    mixed_table.to_csv(tmp_path / "table.csv", index=False)
    for source in (mixed_table, tmp_path / "table.csv"):
        result = fw.evaluate(source, "y", model=pipeline, folds=FOLDS)
        assert result.estimate["log_loss"].value == pytest.approx(expected_loss, rel=1e-5)
        assert result.model.predict(mixed_table[mixed_table.columns[::-1]]).tolist() == y.tolist()
        assert not result.left_out.columns


def test_estimator_without_probabilities_is_scored_without_log_loss():
    wine_features, wine_labels = (array[:175] for array in load_wine(return_X_y=True))
    result = fw.evaluate(wine_features, wine_labels, model=RidgeClassifier(), folds=FOLDS)
    expected_accuracy = cross_val_score(RidgeClassifier(), wine_features, wine_labels, cv=FOLDS).mean()
    assert result.estimate["accuracy"].value == pytest.approx(expected_accuracy)
    assert "log_loss" not in result.estimate
    assert not hasattr(result.model, "predict_proba")
    with pytest.raises(fw.InputError, match="needs probabilities"):
        fw.evaluate(X, y, model=RidgeClassifier(), metric="log_loss")


def test_search_accepts_param_that_only_set_params_knows():
    estimator = make_catboost("CatBoostClassifier", cat_features=["shop"])
    assert "depth" in fw.search(FRAME, LABELS, model=estimator, space={"depth": [2, 3]}, k=2, jobs=1).best_params


def test_misspelled_param_gets_suggestion():
    with pytest.raises(fw.InputError, match='Did you mean "alpha"'):
        fw.search(ARRAY, TARGETS, model=Ridge(), space={"alpah": [1]})


@pytest.mark.usefixtures("worker_processes")
def test_unseeded_forest_is_reproducible_across_job_counts():
    serial, parallel = (fw.evaluate(X, y, model=RandomForestClassifier(10), jobs=jobs, folds=4) for jobs in (1, 2))
    assert serial.predictions.equals(parallel.predictions)


@pytest.mark.usefixtures("worker_processes")
def test_worker_processes_use_one_thread_each():
    class SingleThreadClassifier(ClassifierMixin, BaseEstimator):
        def __init__(self, n_jobs=-1):
            self.n_jobs = n_jobs

        def fit(self, X, y):
            self.classes_ = np.unique(y)
            assert self.n_jobs == max(pool["num_threads"] for pool in threadpool_info()) == 1
            return self

        def predict(self, X):
            return np.zeros(len(X), int)

    assert fw.evaluate(X, y, model=SingleThreadClassifier(), jobs=2).candidates["status"].to_list() == ["ok"]


class FirstRowClassifier(LogisticRegression):
    """Fail in the fold whose training rows lack the first row of `X`."""

    def fit(self, features, labels):
        if X[0, 0] not in features[:, 0]:
            raise RuntimeError("the first row is missing")
        return super().fit(features, labels)


def test_model_that_fails_in_one_fold_is_reported_without_score():
    error_text = "failed: RuntimeError: the first row is missing"
    result = fw.evaluate(X, y, model={"failing": FirstRowClassifier(), "baseline": "baseline"}, jobs=1)
    assert result.best_model == "baseline"
    assert result.candidates.select("status", "auc").row(-1) == (error_text, None)
    assert "the first row is missing" in " ".join(str(result).split())
    with pytest.raises(fw.InputError, match=rf"In fold \d+, FirstRowClassifier {error_text}"):
        fw.evaluate(X, y, model=FirstRowClassifier(), jobs=1)


def test_sample_weights_reach_final_pipeline_step():
    model = fw.evaluate(X, y, model=make_pipeline(LogisticRegression()), weight=1.0 + 99 * y, jobs=1).model
    assert model.predict(X).mean() > 0.9


def test_sample_weights_are_rejected_for_estimator_without_support():
    with pytest.raises(fw.InputError, match="cannot train with sample weights"):
        fw.evaluate(X, y, model=KNeighborsClassifier(), weight=1.0 + y)


@pytest.mark.parametrize("model", ["linear", "boosting"])
def test_built_in_model_score_is_invariant_to_weight_scale(model):
    expected, actual = (
        fw.evaluate(ARRAY, TARGETS, model=model, k=2, weight=ARRAY[:, 1] * scale).estimate["r2"].value
        for scale in (1, 2**-20)
    )
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("options", [{}, {"scheme": "loo"}, {"sizes": (60, 40)}])
def test_models_are_compared_pairwise(options):
    models = {"linear": "linear", "duplicate": "linear", "baseline": "baseline"}
    result = fw.evaluate(X[:197], y[:197], model=models, **options)
    comparisons = result.comparisons.filter(metric="log_loss").rows(named=True)
    assert [(comparison["model"], comparison["against"]) for comparison in comparisons] == [
        ("linear", "duplicate"),
        ("linear", "baseline"),
        ("duplicate", "baseline"),
    ]
    versus_duplicate, versus_baseline, _ = comparisons
    losses = result.candidates["log_loss"]
    assert (versus_duplicate["difference"], versus_duplicate["equivalent"]) == (0, 1)
    assert versus_baseline["difference"] == pytest.approx(losses[0] - losses[-1], rel=1e-9 if options else 0.01)
    assert versus_baseline["high"] < 0
    assert versus_baseline["better"] > 0.95
