import numpy as np
import pytest
from splitting_tables import get_fold_sizes

from foldwise.splitting import Folds


def test_bootstrap_preserves_class_counts_and_tests_out_of_bag_rows():
    row_indices = np.arange(500)
    y = row_indices < 100
    plan = Folds(scheme="bootstrap").plan(row_indices, y)
    for split in plan:
        assert (len(split.train), y[split.train].sum()) == (500, 100)
        assert np.array_equal(split.test, np.setdiff1d(row_indices, split.train))
    assert np.mean(get_fold_sizes(plan)) / 500 == pytest.approx(0.368, abs=0.01)
