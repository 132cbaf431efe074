"""Conversion of the `model` option to learners."""

import sklearn
from sklearn.linear_model import Ridge

from foldwise.estimators.registry import make_learner


def test_make_learner_records_only_changed_sklearn_options():
    assert make_learner(Ridge(), has_classes=False).sklearn_config == {}
    with sklearn.config_context(transform_output="pandas", assume_finite=False):
        assert make_learner(Ridge(), has_classes=False).sklearn_config == {"transform_output": "pandas"}
