import numpy as np
import pytest

import foldwise as fw

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 3))
Y = X[:, 0] + RNG.normal(0, 0.7, 200) > 1.2
BALANCED = {"class_weight": ["balanced"]}


@pytest.mark.parametrize("model", ["net", "linear"])
def test_class_weight_applies_to_every_built_in_candidate(model):
    options = {"model": model, "effort": "quick", "k": 3, "jobs": 1}
    default = fw.search(X, Y, **options)
    balanced = fw.search(X, Y, param=BALANCED, **options)
    assert len(balanced.candidates) == len(default.candidates) > 1
    assert balanced.select == default.select
    assert balanced.model.predict_proba(X)[:, 1].mean() > default.model.predict_proba(X)[:, 1].mean() + 0.05


@pytest.mark.parametrize(
    ("param", "expected_count"),
    [({"class_weight": [None, "balanced"]}, 2), ({"learning_rate": [0.01]}, 1), (BALANCED | {"hidden": [2, 3]}, 2)],
)
def test_search_dimension_replaces_built_in_candidates(param, expected_count):
    assert len(fw.search(X, Y, param=param, k=2, refit=False, jobs=1).candidates) == expected_count


def test_effort_is_rejected_with_user_defined_space():
    with pytest.raises(fw.InputError, match="only to the built-in candidates"):
        fw.search(X, Y, hidden=[2], effort="quick")
