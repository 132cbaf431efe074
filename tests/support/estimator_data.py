"""Small tables and estimator factories for the tests of the scikit-learn adapter."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold

ROW_COUNT = 122
_rng = np.random.default_rng(0)
# Two informative columns, a constant one, and an integer code.
ARRAY = np.column_stack([_rng.uniform(0, 3, (ROW_COUNT, 2)), np.ones(ROW_COUNT), _rng.integers(4, size=ROW_COUNT)])
TARGETS = 3 + ARRAY[:, 0] * 2 - ARRAY[:, 1] + _rng.uniform(0, 2, ROW_COUNT)
LABELS = (np.median(TARGETS) < TARGETS + _rng.normal(size=ROW_COUNT)).astype(int)
FRAME = pd.DataFrame(
    {
        "shop": pd.Categorical(_rng.choice(["b", "a", "c"], ROW_COUNT), ["c", "b", "a"]),
        "constant": 1,
        "size": np.where(np.arange(ROW_COUNT) % 9, ARRAY[:, 0], np.nan),
        "cost": ARRAY[:, 1].astype(np.float32),
    }
)
FOLDS = KFold(3, shuffle=True, random_state=0)


def make_catboost(class_name, **params):
    """Return a small, silent CatBoost estimator, or skip the test if CatBoost is not installed."""
    catboost = pytest.importorskip("catboost", reason="CatBoost has no build for Python 3.15")
    defaults = {"iterations": 5, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return getattr(catboost, class_name)(**defaults | params)
