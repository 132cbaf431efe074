import pickle

import numpy as np
import pytest
import sklearn
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_validate
from splitting_tables import make_grouped_table

from foldwise.splitting import Folds


@pytest.mark.parametrize("enable_routing", [False, True])
def test_scikit_learn_passes_groups_to_folds(enable_routing):
    table = make_grouped_table()
    X = table.select("x", "t").to_pandas()
    y = table["y"].to_numpy()
    groups = table["g"].to_numpy()
    group_kwargs = {"params": {"groups": groups}} if enable_routing else {"groups": groups}
    with sklearn.config_context(enable_metadata_routing=enable_routing):
        cv_results = cross_validate(LogisticRegression(), X, y, cv=Folds(3), return_indices=True, **group_kwargs)
        search = sklearn.clone(GridSearchCV(LogisticRegression(), {"alpha": [1]}, cv=Folds(3)))
        assert search.fit(X, y, groups=groups).n_splits_ == 3
    indices = cv_results["indices"]
    for train_indices, test_indices in zip(indices["train"], indices["test"], strict=True):
        assert set(groups[train_indices]).isdisjoint(groups[test_indices])


@pytest.mark.parametrize("X", [sparse.eye(20, format="csr"), ["a text"] * 20, np.zeros((20, 2, 2)), [[np.inf]] * 20])
def test_split_accepts_non_tabular_input(X):
    assert [len(test_indices) for _, test_indices in Folds(4).split(X, np.arange(20) % 2)] == [5] * 4


def test_folds_support_repr_pickle_and_clone():
    folds = Folds(5, group="g", seed=3)
    assert repr(folds) == "Folds(k=5, group='g', seed=3)"
    assert pickle.loads(pickle.dumps(folds)) == sklearn.clone(folds) == folds
