from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from splitting_tables import SEEDS, make_grouped_table

from foldwise.splitting import Folds
from foldwise.utils.exceptions import InputError


@given(SEEDS, st.integers(0, 2))
def test_time_splits_train_on_all_rows_before_gap_and_do_not_split_ties(seed, gap_days):
    days = make_grouped_table(seed)["t"].to_numpy()
    table = pl.DataFrame({"day": [date(2024, 1, 1) + timedelta(int(day)) for day in days]})
    for split in Folds(3, time="day", gap=f"{gap_days}d").plan(table):
        assert np.array_equal(split.train, np.flatnonzero(days < days[split.test].min() - gap_days))
        assert np.array_equal(split.test, np.flatnonzero(np.isin(days, days[split.test])))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "a"}, "neither dates nor numbers"),
        ({"time": "t", "gap": 99}, "leaves no training rows"),
        ({"time": "t", "gap": "3d"}, "as a number"),
        ({"time": np.arange(90) % 4}, "need 11 distinct times.* has 4. Use k=3 or fewer"),
    ],
)
def test_unusable_time_or_gap_raises(options, message):
    with pytest.raises(InputError, match=message):
        Folds(**options).plan(make_grouped_table(), "y")
