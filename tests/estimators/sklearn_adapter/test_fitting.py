import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import foldwise as fw


@pytest.mark.parametrize(
    ("estimator", "class_count"),
    [
        (RandomForestClassifier(2, random_state=0), 3),  # Two trees often tie.
        (LogisticRegression(), 2),
        (RidgeClassifier(), 3),
        (make_pipeline(StandardScaler(), SVC()), 2),
        (FixedThresholdClassifier(LogisticRegression(), threshold=0.3), 2),
    ],
)
def test_out_of_fold_classes_equal_those_of_predict(estimator, class_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 2))
    y = rng.integers(class_count, size=60)
    result = fw.evaluate(X, y, model=estimator, folds=KFold(2), jobs=1)
    assert result.predictions["prediction"].to_list() == cross_val_predict(estimator, X, y, cv=KFold(2)).tolist()
