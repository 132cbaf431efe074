"""Early stopping of boosters, on a validation set taken from the training rows."""

from functools import partial

import pytest
from estimator_data import ARRAY, TARGETS, make_catboost
from lightgbm import LGBMRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBRegressor

import foldwise as fw

BOOSTER_FACTORIES = {
    "lightgbm": partial(LGBMRegressor, n_estimators=500, verbose=-1, n_jobs=1),
    "xgboost": partial(XGBRegressor, n_estimators=500, n_jobs=1),
    "catboost": partial(make_catboost, "CatBoostRegressor", iterations=500),
}


@pytest.mark.parametrize("in_pipeline", [False, True])
@pytest.mark.parametrize("library", BOOSTER_FACTORIES)
def test_booster_stops_early_without_user_validation_set(library, in_pipeline):
    booster = BOOSTER_FACTORIES[library](learning_rate=0.9, early_stopping_rounds=2)
    estimator = make_pipeline(StandardScaler(), booster) if in_pipeline else booster
    result = fw.evaluate(ARRAY, TARGETS, model=estimator, k=2, weight=1 + ARRAY[:, 1], jobs=1)
    fitted_estimator = result.model.estimators_[0]
    fitted_booster = fitted_estimator[-1] if in_pipeline else fitted_estimator
    best_iteration = fitted_booster.best_iteration if library == "xgboost" else fitted_booster.best_iteration_
    assert best_iteration < 100
