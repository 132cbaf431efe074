import math

import pytest

from foldwise.web.charts import Axis


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0.257, 0.2655], ["0.256", "0.258", "0.260", "0.262", "0.264", "0.266"]),
        ([-3, 12, math.nan], ["-5", "0", "5", "10", "15"]),
        ([0, 0], ["-1.0", "-0.5", "0.0", "0.5", "1.0"]),
        ([0, 2e9], ["0", "5e+08", "1e+09", "1.5e+09", "2e+09"]),
    ],
)
def test_axis_has_round_ticks_that_span_finite_values(values, expected):
    positions, labels = zip(*Axis.from_values("", values).list_ticks(), strict=True)
    assert list(labels) == expected
    assert (positions[0], positions[-1]) == (0, 100)
