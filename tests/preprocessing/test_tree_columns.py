import numpy as np
import pytest

from foldwise.preprocessing.tree_columns import compute_binnings


@pytest.mark.parametrize(("shape", "expected_count"), [((100, 300), 254), ((1024, 300), 32), ((1024, 1000), 62)])
def test_compute_binnings_gives_fewer_bins_only_to_wide_short_table(shape, expected_count):
    binnings = compute_binnings(np.random.default_rng(0).normal(size=shape), np.ones(shape[0]))
    assert {len(edges) for edges, _ in binnings} == {expected_count}
