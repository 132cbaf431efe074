import numpy as np
import pytest

from foldwise.engine.trees import find_leaf_indices


@pytest.mark.parametrize("is_writeable", [True, False])
def test_find_leaf_indices_accepts_writeable_and_read_only_trees(is_writeable):
    split_counts = np.int32([1])
    splits = np.int32([[0, 0, 1, 0]])  # Split leaf 0 on column 0, with missing values going right.
    thresholds = np.array([0.5])
    for array in (split_counts, splits, thresholds):
        array.flags.writeable = is_writeable
    leaf_indices = np.zeros((1, 4), np.int32)
    find_leaf_indices(np.array([[0.0, 0.5, 1.0, np.nan]]), split_counts, splits, thresholds, leaf_indices)
    assert leaf_indices.tolist() == [[0, 0, 1, 1]]
