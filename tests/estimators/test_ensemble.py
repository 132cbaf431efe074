"""`Result.model` of each type follows scikit-learn's conventions."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from estimator_data import ARRAY, LABELS, TARGETS
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import foldwise as fw

X = pd.DataFrame(ARRAY[:, :2], columns=["increasing", "decreasing"])
# The check needs a relative error below 1e-7. A separate test covers the equivalence at float32 precision.
FLOAT32_FAILURES = {
    f"check_sample_weight_equivalence_on_{layout}_data": "built-in models are fitted on float32 features"
    for layout in ("dense", "sparse")
}
THRESHOLD_FAILURES = {
    "check_classifiers_train": "with a threshold, the predicted class is not the argmax",
    "check_classifiers_classes": "the check's labels do not include the positive class",
}
ESTIMATOR_CHECK_CASES = {
    "network classifier": (LABELS, {"hidden": [8]}, fw.NetClassifier, {}),
    "network regressor": (TARGETS, {"hidden": [8]}, fw.NetRegressor, {}),
    "network with threshold": (LABELS, {"hidden": [8], "threshold": 0.2}, fw.NetClassifier, THRESHOLD_FAILURES),
    "ensemble classifier": (LABELS, {"effort": "quick"}, fw.ChosenClassifier, {}),
    "ensemble regressor": (TARGETS, {"effort": "quick"}, fw.ChosenRegressor, {}),
    "bagged leaves": (
        TARGETS,
        {"space": {"embedding": ["leaves"], "members": [1]}, "bagging": True, "repeats": 2, "k": None},
        fw.ChosenRegressor,
        {},
    ),
    "built-in classifier": (LABELS, {"model": "linear"}, fw.ChosenClassifier, FLOAT32_FAILURES),
    "built-in regressor": (TARGETS, {"model": "linear"}, fw.ChosenRegressor, FLOAT32_FAILURES),
    "external classifier": (LABELS, {"model": LogisticRegression()}, fw.ChosenClassifier, {}),
    "external regressor": (TARGETS, {"model": Ridge()}, fw.ChosenRegressor, {}),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("y", "options", "expected_type", "expected_failures"), ESTIMATOR_CHECK_CASES.values(), ids=ESTIMATOR_CHECK_CASES
)
def test_model_passes_estimator_checks(y, options, expected_type, expected_failures):
    model = fw.search(X, y, **{"k": 2, "jobs": 1, "importance": False} | options).model
    assert type(model) is expected_type
    check_estimator(model, expected_failed_checks=expected_failures)


def test_built_in_model_treats_sample_weights_as_row_counts():
    model = fw.evaluate(X, TARGETS, model="linear", k=2, jobs=1).model
    row_counts = np.arange(len(X)) % 5
    repeated_indices = np.repeat(np.arange(len(X)), row_counts)
    weighted_model = clone(model).fit(X, TARGETS, sample_weight=row_counts)
    repeated_model = clone(model).fit(X.iloc[repeated_indices], TARGETS[repeated_indices])
    np.testing.assert_allclose(weighted_model.predict(X), repeated_model.predict(X), rtol=1e-5)


@pytest.mark.parametrize("options", [{"effort": "quick"}, {"model": LogisticRegression()}, {"hidden": [3]}])
def test_model_works_with_sklearn_tools_without_warnings(options):
    model = fw.search(X, LABELS, k=3, jobs=1, **options).model
    with warnings.catch_warnings(action="error"):
        assert np.array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))
        assert clone(model).fit(X, 1 - LABELS).score(X, LABELS) < 0.3 < 0.7 < model.score(X, LABELS)
        assert make_pipeline(StandardScaler(), clone(model)).fit(X, LABELS).score(X, LABELS) > 0.7
        assert CalibratedClassifierCV(model, cv=2).fit(X, LABELS).score(X, LABELS) > 0.7
        assert permutation_importance(model, X, LABELS, n_repeats=2, random_state=0).importances_mean.argmax() == 0
        assert np.diff(partial_dependence(model, X, ["increasing"], grid_resolution=2)["average"])[0, 0] > 0.3
