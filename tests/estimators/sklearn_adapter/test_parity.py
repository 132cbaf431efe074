"""An external estimator gets the same numbers as in scikit-learn. Set FOLDWISE_ALL_ESTIMATORS to test every one."""

import os
from functools import partial

import numpy as np
import pandas as pd
import pytest
import sklearn
from estimator_data import ARRAY, FOLDS, FRAME, LABELS, ROW_COUNT, TARGETS, make_catboost
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge, SGDRegressor
from sklearn.metrics import make_scorer, r2_score
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    GroupShuffleSplit,
    cross_val_predict,
    cross_val_score,
    cross_validate,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.utils import all_estimators
from xgboost import XGBClassifier, XGBRegressor

import foldwise as fw

SAMPLED_ESTIMATOR_COUNT = 12
SKLEARN_ESTIMATORS = dict(all_estimators(["classifier", "regressor"]))
MULTI_OUTPUT_NAMES = [
    "ClassifierChain",
    "MultiOutputClassifier",
    "MultiOutputRegressor",
    "MultiTaskElasticNet",
    "MultiTaskElasticNetCV",
    "MultiTaskLasso",
    "MultiTaskLassoCV",
    "RegressorChain",
]
SKIP_REASONS = {
    **dict.fromkeys(MULTI_OUTPUT_NAMES, "it needs a target with several columns"),
    "IsotonicRegression": "it needs a table with one column",
}
# The arguments of estimators that have required ones, or whose defaults fail on ARRAY in scikit-learn itself.
# An unfitted stacking model has no `predict` without `final_estimator`, so foldwise rejects it.
CONSTRUCTOR_PARAMS = {
    "CCA": {"n_components": 1},
    "FixedThresholdClassifier": {"estimator": LogisticRegression()},
    "OneVsOneClassifier": {"estimator": LogisticRegression()},
    "OneVsRestClassifier": {"estimator": LogisticRegression()},
    "OutputCodeClassifier": {"estimator": LogisticRegression()},
    "PLSCanonical": {"n_components": 1},
    "QuadraticDiscriminantAnalysis": {"reg_param": 0.1},
    "RadiusNeighborsClassifier": {"radius": 2},
    "RadiusNeighborsRegressor": {"radius": 2},
    "SelfTrainingClassifier": {"estimator": LogisticRegression()},
    "StackingClassifier": {"estimators": [("linear", LogisticRegression())], "final_estimator": LogisticRegression()},
    "StackingRegressor": {"estimators": [("linear", Ridge())], "final_estimator": Ridge()},
    "TunedThresholdClassifierCV": {"estimator": LogisticRegression()},
    "VotingClassifier": {"estimators": [("linear", LogisticRegression())]},
    "VotingRegressor": {"estimators": [("linear", Ridge())]},
}
BOOSTER_FACTORIES = {
    "LGBMClassifier": partial(LGBMClassifier, n_estimators=5, subsample=0.5, subsample_freq=1, verbose=-1, n_jobs=1),
    "LGBMRegressor": partial(LGBMRegressor, n_estimators=5, verbose=-1, n_jobs=1),
    "XGBClassifier": partial(XGBClassifier, n_estimators=5, subsample=0.5, enable_categorical=True, n_jobs=1),
    "XGBRegressor": partial(
        XGBRegressor, n_estimators=5, monotone_constraints=(0, 0, 1, -1), enable_categorical=True, n_jobs=1
    ),
    "CatBoostClassifier": partial(make_catboost, "CatBoostClassifier"),
    "CatBoostRegressor": partial(make_catboost, "CatBoostRegressor"),
}
# The other estimators reject the categories or the missing values of FRAME, so there is nothing to compare with.
FRAME_ESTIMATOR_NAMES = [
    "DummyClassifier",
    "DummyRegressor",
    "HistGradientBoostingClassifier",
    "HistGradientBoostingRegressor",
    "LGBMClassifier",
    "LGBMRegressor",
    "XGBClassifier",
    "XGBRegressor",
]


def list_parity_cases():
    names = list(SKLEARN_ESTIMATORS)
    if not os.environ.get("FOLDWISE_ALL_ESTIMATORS"):
        supported_names = [name for name in names if name not in SKIP_REASONS]
        names = np.random.default_rng(0).choice(supported_names, SAMPLED_ESTIMATOR_COUNT, replace=False).tolist()
    array_cases = [pytest.param(name, ARRAY, id=f"{name}-array") for name in [*names, *BOOSTER_FACTORIES]]
    return array_cases + [pytest.param(name, FRAME, id=f"{name}-frame") for name in FRAME_ESTIMATOR_NAMES]


def make_estimator(name):
    if name in BOOSTER_FACTORIES:
        return BOOSTER_FACTORIES[name]()
    estimator = SKLEARN_ESTIMATORS[name](**CONSTRUCTOR_PARAMS.get(name, {}))
    if "random_state" in estimator.get_params():
        estimator.set_params(random_state=0)
    return estimator


def get_sklearn_scorers(estimator):
    """Return scikit-learn's scorer for each foldwise metric that applies to `estimator`."""
    if isinstance(estimator, XGBRegressor):  # scikit-learn would score its float32 predictions in single precision.
        return {"r2": make_scorer(lambda y_true, y_pred: r2_score(y_true, y_pred.astype(float)))}
    if not is_classifier(estimator):
        return {"r2": "r2"}
    scorers = {"accuracy": "accuracy", "f1": "f1"}
    if hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function"):
        scorers["auc"] = "roc_auc"
    return scorers


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "X"), list_parity_cases())
def test_fold_scores_equal_cross_validate(name, X):
    if name in SKIP_REASONS:
        pytest.skip(SKIP_REASONS[name])
    estimator = make_estimator(name)
    y = LABELS if is_classifier(estimator) else TARGETS
    scorers = get_sklearn_scorers(estimator)
    expected_scores = cross_validate(estimator, X, y, cv=FOLDS, scoring=scorers, error_score="raise")
    result = fw.evaluate(X, y, model=estimator, folds=FOLDS, jobs=1)
    for metric in scorers:
        np.testing.assert_allclose(result.estimate[metric].folds, expected_scores[f"test_{metric}"], rtol=0, atol=1e-9)
    assert np.array_equal(np.ravel(result.model.predict(X)), np.ravel(clone(estimator).fit(X, y).predict(X)))


@pytest.mark.parametrize("metric", ["accuracy", "f1", "roc_auc", "neg_log_loss", "jaccard"])
def test_search_selects_same_params_as_grid_search_cv_among_ties(metric):
    grid = {"weights": ["distance", "uniform"], "n_neighbors": [1, 2, 7, 8, 25], "leaf_size": [30, 5]}
    expected = GridSearchCV(KNeighborsClassifier(), grid, cv=FOLDS, scoring=metric).fit(ARRAY, LABELS)
    result = fw.search(ARRAY, LABELS, model=KNeighborsClassifier(), space=grid, folds=FOLDS, metric=metric, jobs=1)
    assert result.best_params == expected.best_params_
    assert result.best_score == pytest.approx(abs(expected.best_score_), abs=1e-9)


def test_predicted_classes_come_from_estimator_predict_in_folds_and_after_loading(tmp_path):
    estimator = FixedThresholdClassifier(LogisticRegression(), threshold=0.1)
    result = fw.evaluate(ARRAY, LABELS, model=estimator, folds=FOLDS, jobs=1, out=tmp_path)
    expected_oof_labels = cross_val_predict(estimator, ARRAY, LABELS, cv=FOLDS)
    expected_labels = estimator.fit(ARRAY, LABELS).predict(ARRAY)
    assert result.predictions["prediction"].to_list() == expected_oof_labels.tolist()
    assert fw.load(tmp_path).predict(ARRAY)["prediction"].to_list() == expected_labels.tolist()


@pytest.mark.parametrize(
    ("estimator", "method", "column_name"),
    [(SVC(), "decision_function", "score_1"), (GaussianNB(), "predict_proba", "probability_1")],
)
def test_extreme_scores_and_probabilities_are_unchanged(estimator, method, column_name):
    X = ARRAY[:, :2] + 9 * LABELS[:, None]
    result = fw.evaluate(X, LABELS, model=estimator, folds=FOLDS, jobs=1)
    expected = cross_val_predict(estimator, X, LABELS, cv=FOLDS, method=method)
    assert np.array_equal(result.predictions[column_name], expected if expected.ndim == 1 else expected[:, 1])
    assert np.array_equal(getattr(result.model, method)(X), getattr(estimator.fit(X, LABELS), method)(X))


def test_scorer_receives_fitted_estimator_and_test_rows():
    def scorer(estimator, X, y):
        return estimator.coef_[0] + X[:, 0] @ y

    estimate = fw.evaluate(ARRAY, TARGETS, model=Ridge(), folds=FOLDS, metric=scorer, jobs=1).estimate["scorer"]
    np.testing.assert_allclose(estimate.folds, cross_val_score(Ridge(), ARRAY, TARGETS, cv=FOLDS, scoring=scorer))
    assert estimate.low < estimate.value < estimate.high


def test_scorer_receives_test_rows_for_network():
    result = fw.evaluate(ARRAY, TARGETS, folds=FOLDS, metric=lambda model, X, y: X[:, 0] @ y)
    expected_scores = [ARRAY[test_indices, 0] @ TARGETS[test_indices] for _, test_indices in FOLDS.split(ARRAY)]
    np.testing.assert_allclose(result.estimate["own_metric"].folds, expected_scores)


@pytest.mark.parametrize("group_type", [int, str])
def test_splitter_receives_original_groups_and_its_row_order_is_preserved(group_type):
    class ReversedSplit(GroupShuffleSplit):
        def split(self, X, y, groups):
            return ((train_indices[::-1], test_indices) for train_indices, test_indices in super().split(X, y, groups))

    X = pd.DataFrame(ARRAY[:, :2])
    splitter = ReversedSplit(3, random_state=0)
    estimator = SGDRegressor(random_state=0)
    months = [group_type(index % 14) for index in range(ROW_COUNT)]
    result = fw.evaluate(X.assign(month=months), TARGETS, model=estimator, folds=splitter, group="month", jobs=1)
    expected_scores = cross_val_score(estimator, X, TARGETS, groups=months, cv=splitter)
    np.testing.assert_allclose(result.estimate["r2"].folds, expected_scores)


def test_prediction_from_file_restores_column_types_and_sklearn_config(tmp_path):
    X = FRAME.assign(grade=pd.Categorical(ARRAY[:, 3]), size=ARRAY[:, 0])
    X.to_csv(tmp_path / "table.csv", index=False)
    pipeline = make_pipeline(
        make_column_transformer((OneHotEncoder(sparse_output=False), ["grade", "shop"]), remainder="passthrough"),
        make_column_transformer((StandardScaler(), ["remainder__size"]), remainder="passthrough"),
        Ridge(),
    )
    with sklearn.config_context(transform_output="pandas"):
        result = fw.evaluate(X, TARGETS, model=pipeline, k=3, jobs=1)
        expected = pipeline.fit(X, TARGETS).predict(X)
    np.testing.assert_allclose(result.predict(tmp_path / "table.csv")["prediction"], expected)


def test_fit_params_are_split_with_rows():
    params = {"sample_weight": ARRAY[:, 1] ** 3}
    result = fw.evaluate(ARRAY, TARGETS, model=Ridge(), folds=FOLDS, params=params, jobs=1)
    expected_scores = cross_val_score(Ridge(), ARRAY, TARGETS, cv=FOLDS, params=params)
    np.testing.assert_allclose(result.estimate["r2"].folds, expected_scores)
