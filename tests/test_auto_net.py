import re

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.datasets import load_iris, make_friedman1
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator

import foldwise as fw

QUICK = {"effort": "quick", "cv": 2, "n_jobs": 1}
X, Y = (array[::3] for array in load_iris(return_X_y=True))
GROUPS = np.arange(len(Y)) % 10
WEIGHTS = 1.0 + np.arange(len(Y)) % 3


def count_folds_per_group(result, groups):
    return pd.Series(result.folds["fold"].to_numpy()).groupby(groups).nunique().max()


def list_checks(estimator, name_pattern):
    checks = ((check, getattr(check, "func", check).__name__) for _, check in estimator_checks_generator(estimator))
    return [pytest.param(estimator, check, id=name) for check, name in checks if re.search(name_pattern, name)]


# The two estimators have one `fit`, so the regressor runs only the checks that depend on the task.
@pytest.mark.parametrize(
    ("estimator", "check"),
    [
        *list_checks(fw.AutoNetClassifier(**QUICK), "^check_"),
        *list_checks(fw.AutoNetRegressor(**QUICK), "regressor|1sample|supervised_y"),
    ],
)
def test_estimator_passes_sklearn_checks(estimator, check):
    check(clone(estimator))


def test_classifier_gives_the_numbers_of_search_with_weights_and_groups():
    labels = np.array(["a", "A", "NA"])[Y]
    model = fw.AutoNetClassifier(**QUICK, metric="auc", random_state=3)
    model.fit(X, labels, sample_weight=WEIGHTS, groups=GROUPS)
    expected = fw.search(X, labels, effort="quick", k=2, metric="auc", seed=3, weight=WEIGHTS, group=GROUPS)
    assert model.result_.estimate["auc"] == expected.estimate["auc"]
    np.testing.assert_array_equal(model.predict_proba(X), expected.model.predict_proba(X))
    np.testing.assert_array_equal(model.predict(X), expected.model.predict(X))


def test_regressor_gives_the_numbers_of_search_on_a_frame_with_an_integer_target():
    features, values = make_friedman1(60, random_state=0)
    frame = pd.DataFrame(features).add_prefix("x").assign(site=["north", "south", None] * 20)
    counts = pd.Series(values // 8, name="count").astype(int)
    model = fw.AutoNetRegressor(**QUICK).fit(frame, counts)
    expected = fw.search(frame, counts, task="regression", effort="quick", k=2)
    assert model.result_.target == "count"
    np.testing.assert_array_equal(model.predict(frame), expected.model.predict(frame))


@pytest.mark.parametrize("inner_cv", [2, fw.Folds(2), GroupKFold(2)])
def test_metadata_routing_passes_weights_and_groups_to_the_inner_folds(inner_cv):
    with sklearn.config_context(enable_metadata_routing=True):
        model = fw.AutoNetClassifier(**QUICK | {"cv": inner_cv})
        model.set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        pipeline = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), model)
        metadata = {"sample_weight": WEIGHTS, "groups": GROUPS}
        fits = cross_validate(
            pipeline, X, Y, cv=GroupKFold(2), params=metadata, return_estimator=True, return_indices=True
        )
    result = fits["estimator"][0][-1].result_
    train_indices = fits["indices"]["train"][0]
    assert count_folds_per_group(result, GROUPS[train_indices]) == 1
    assert sorted(result.predictions["weight"]) == sorted(WEIGHTS[train_indices])


def test_class_with_zero_weight_is_omitted():
    model = fw.AutoNetClassifier(**QUICK).fit(X, Y, sample_weight=(Y != 1).astype(float))
    assert model.classes_.tolist() == [0, 2]
    assert model.predict(X[[0, -1]]).tolist() == [0, 2]


def test_fit_rejects_unknown_metadata():
    with pytest.raises(fw.InputError, match='Did you mean "groups"'):
        fw.AutoNetClassifier().fit(X, Y, group=GROUPS)
