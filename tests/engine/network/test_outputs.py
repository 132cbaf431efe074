import numpy as np
import pytest

from foldwise.engine.network.outputs import (
    OutputTransform,
    accumulate_probabilities,
    accumulate_regression_outputs,
    compute_row_argmax,
)

MEMBER_COUNT = 3
ROW_COUNT = 37
ENSEMBLE_WEIGHT = 0.4


@pytest.mark.parametrize("output_indices", [[0, 1], [1, 0], [2, 0, 3, 1]])
def test_accumulate_probabilities_matches_numpy(output_indices):
    rng = np.random.default_rng(0)
    member_outputs = rng.random((MEMBER_COUNT, ROW_COUNT, len(output_indices)), np.float32)
    initial_sums = rng.random((ROW_COUNT, len(output_indices)))
    sums = initial_sums.copy()
    accumulate_probabilities(member_outputs, np.int32(output_indices), ENSEMBLE_WEIGHT, sums.ravel())

    probabilities = member_outputs.astype(float)
    probabilities /= probabilities.sum(axis=2, keepdims=True)
    expected = initial_sums + ENSEMBLE_WEIGHT * probabilities[:, :, output_indices].mean(axis=0)
    np.testing.assert_allclose(sums, expected, rtol=1e-14)


@pytest.mark.parametrize("has_log_link", [False, True])
def test_accumulate_regression_outputs_matches_numpy_and_propagates_nan(has_log_link):
    rng = np.random.default_rng(0)
    member_outputs = rng.normal(size=(MEMBER_COUNT, ROW_COUNT, 1)).astype(np.float32)
    member_outputs[1, 5] = np.nan
    initial_sums = rng.random(ROW_COUNT)
    row_offsets = rng.random(ROW_COUNT)
    transform = OutputTransform(
        center=-1.0, scale=3.0, min_prediction=0.5, has_log_link=has_log_link, max_raw_output=1.2
    )
    sums = initial_sums.copy()
    accumulate_regression_outputs(member_outputs, transform, row_offsets, ENSEMBLE_WEIGHT, sums)

    member_values = member_outputs[:, :, 0].astype(float)
    if has_log_link:
        member_values = np.exp(np.minimum(member_values, 1.2))
    predictions = np.maximum(3 * member_values.mean(axis=0) - 1 + row_offsets, 0.5)
    np.testing.assert_allclose(sums, initial_sums + ENSEMBLE_WEIGHT * predictions, rtol=1e-13)


def test_row_argmax_returns_the_first_index_of_tied_maxima():
    probabilities = np.random.default_rng(0).integers(3, size=(200, 4)) / 2
    indices = np.empty(200, np.int64)
    compute_row_argmax(probabilities, indices)
    np.testing.assert_array_equal(indices, probabilities.argmax(axis=1))
