import numpy as np
import pandas as pd
import polars as pl
import pytest

from foldwise.io.frame_types import is_dataframe, is_pandas_dataframe, is_pandas_series


@pytest.mark.parametrize(
    ("candidate", "expected_checks"),
    [
        (pd.DataFrame({"x": [1]}), {is_dataframe, is_pandas_dataframe}),
        (pd.Series([1]), {is_pandas_series}),
        (pl.DataFrame({"x": [1]}), {is_dataframe}),
        (pl.LazyFrame({"x": [1]}), set()),
        (pl.Series([1]), set()),
        (np.zeros((1, 1)), set()),
        ("data.csv", set()),
    ],
)
def test_type_checks_accept_only_their_own_containers(candidate, expected_checks):
    checks = (is_dataframe, is_pandas_dataframe, is_pandas_series)
    assert {check for check in checks if check(candidate)} == expected_checks
