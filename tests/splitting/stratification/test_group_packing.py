import numpy as np
import pytest
from sklearn.model_selection import StratifiedGroupKFold
from splitting_tables import get_fold_sizes

from foldwise.splitting import Folds


def measure_imbalance(splitter, y, groups):
    """Return the mean standard deviation of each class's fraction per fold, and that of the fold sizes."""
    counts = np.array([np.bincount(y[test_indices], minlength=3) for _, test_indices in splitter.split(y, y, groups)])
    return (counts / counts.sum(axis=0)).std(axis=0).mean(), counts.sum(axis=1).std()


@pytest.mark.parametrize("seed", range(4))
def test_groups_are_at_least_as_balanced_as_with_stratified_group_kfold(seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(60), rng.integers(1, 30, 60))
    has_group_class = rng.random(len(groups)) < 0.5
    y = np.where(has_group_class, rng.integers(0, 3, 60)[groups], rng.integers(0, 3, len(groups)))
    class_imbalance, size_imbalance = measure_imbalance(Folds(5), y, groups)
    reference_class_imbalance, reference_size_imbalance = measure_imbalance(StratifiedGroupKFold(5), y, groups)
    assert class_imbalance <= reference_class_imbalance
    assert size_imbalance <= reference_size_imbalance


def test_exactly_k_groups_leave_no_fold_empty():
    groups = np.repeat(np.arange(5), [500, 1, 1, 2, 40])
    assert sorted(get_fold_sizes(Folds(5).plan(groups, groups % 2, groups))) == [1, 1, 2, 40, 500]
