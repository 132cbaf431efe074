import numpy as np
import reference_engine
from engine_cases import make_dense_and_embedded_rows
from hypothesis import given
from hypothesis import strategies as st

from foldwise.engine.network.embedding_lookup import STEPS_PER_BIN
from foldwise.engine.network.piecewise import BIN_MEAN, MAX_BIN_VALUE


@given(bin_counts=st.lists(st.integers(0, 32), min_size=1, max_size=20))
def test_bin_position_equals_the_sum_of_a_columns_bin_inputs(bin_counts):
    row_count = 200
    numeric_count = len(bin_counts) + 1
    dense_rows, embedded_rows = make_dense_and_embedded_rows(
        row_count, numeric_count, one_hot_counts=[], bin_counts=bin_counts, output_count=1
    )
    bin_means = dense_rows.piecewise.bin_params[BIN_MEAN, : sum(bin_counts)]
    uncentered_inputs = reference_engine.encode_inputs(dense_rows)[:, numeric_count:] + bin_means
    column_sums = [block.sum(axis=1) for block in np.hsplit(uncentered_inputs, np.cumsum(bin_counts)) if block.size]
    expected = np.reshape(column_sums, (-1, row_count)).T / MAX_BIN_VALUE * STEPS_PER_BIN
    np.testing.assert_allclose(embedded_rows.embedding_indices.positions, expected, atol=1.05)
