import numpy as np
import pytest

from foldwise.estimators.neural_network.targets import encode_regression_targets

TREND = np.linspace(50, -50, 200)
NOISE = np.random.default_rng(0).uniform(-1, 1, 200)


@pytest.mark.parametrize(
    ("y", "trend", "loss_name", "has_lower_bound"),
    [
        pytest.param(55 + TREND + NOISE, TREND, "squared_error", False, id="trend"),
        pytest.param(55 + TREND + NOISE, TREND, "absolute_error", False, id="trend, absolute error"),
        pytest.param(55 + TREND + NOISE, TREND, "poisson", True, id="log link"),
        pytest.param(55 + TREND + NOISE, None, "squared_error", True, id="no time"),
        pytest.param(2 + TREND / 1000 + NOISE, TREND / 1000, "squared_error", True, id="negligible trend"),
        pytest.param(np.maximum(40 + TREND + NOISE, 0), TREND, "squared_error", True, id="stops at zero"),
    ],
)
def test_nonnegative_target_is_bounded_unless_it_trends(y, trend, loss_name, has_lower_bound):
    transform = encode_regression_targets(y, np.ones(len(y)), trend, loss_name).target_transform
    assert (transform.min_prediction is not None) is has_lower_bound
