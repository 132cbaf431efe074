import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldwise.engine.trees import SPLIT_BIN, SPLIT_COLUMN, SPLIT_MISSING_GOES_RIGHT
from foldwise.preprocessing import boosting


def compute_split_score(column, y, threshold, missing_goes_right):
    goes_right = np.where(np.isnan(column), missing_goes_right, column > threshold).astype(bool)
    leaf_masks = (goes_right, ~goes_right)
    if min(mask.sum() for mask in leaf_masks) < boosting.MIN_ROWS_PER_LEAF:
        return 0
    penalty = boosting.L2_PENALTY / boosting.REGRESSION_HESSIAN_SCALE
    return sum(y[mask].sum() ** 2 / (mask.sum() + penalty) for mask in leaf_masks)


@given(st.integers(0, 1000), st.integers(1, 4))
def test_first_split_matches_exhaustive_search(seed, column_count):
    rng = np.random.default_rng(seed)
    columns = rng.integers(9, size=(column_count, 80)).astype(float)
    y = rng.normal(size=80)
    columns[rng.random(columns.shape) < 0.15] = np.nan
    bin_edges = [boosting.compute_bin_edges(column, min_gap=0)[0] for column in columns]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(boosting, "ROW_SUBSAMPLE_FRACTION", 1)
        patch.setattr(boosting, "COLUMN_SUBSAMPLE_FRACTION", 1)
        trees = boosting.GradientBooster(columns, bin_edges, y[:, None], np.ones(80), class_count=0).grow_trees()

    expected = max(
        compute_split_score(column, y, threshold, missing_goes_right)
        for column in columns
        for threshold in np.arange(-1, 9)
        for missing_goes_right in (0, 1)
    )
    split = trees[0][0]
    column_index = split[SPLIT_COLUMN]
    threshold = bin_edges[column_index][split[SPLIT_BIN]]
    actual = compute_split_score(columns[column_index], y, threshold, split[SPLIT_MISSING_GOES_RIGHT])
    assert actual == pytest.approx(expected, rel=1e-5)
