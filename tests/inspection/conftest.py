import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin

import foldwise as fw


class FunctionRegressor(RegressorMixin, BaseEstimator):
    """A model that predicts a fixed function of the raw columns."""

    def __init__(self, function=None):
        self.function = function

    def fit(self, X, y, sample_weight=None):
        self.fitted_ = True
        return self

    def predict(self, X):
        return np.asarray(self.function(X), float)


@pytest.fixture(scope="session")
def fit_function():
    """Return a factory for results whose model is exactly `function(table)`."""

    def build_result(table, function, **options):
        y = np.asarray(function(table), float) + np.random.default_rng(0).normal(0, 0.01, len(table))
        return fw.evaluate(table, y, model=FunctionRegressor(function), k=2, group="none", jobs=1, **options)

    return build_result
