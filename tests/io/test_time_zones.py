from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import foldwise as fw
from foldwise.io import load_table
from foldwise.io.time_zones import to_local_times, to_utc_times


def make_days(zone):
    return pd.date_range("2022-01-03", periods=400, freq="D", tz=zone)


@pytest.mark.parametrize(
    ("cells", "expected_zone"),
    [
        (make_days("Asia/Tokyo"), "Asia/Tokyo"),
        (make_days("Europe/Berlin").astype(str), "Europe/Berlin"),
        (make_days("America/St_Johns").astype(str), "America/St_Johns"),
        (make_days("Asia/Kolkata").astype(str), 330),
        (make_days("UTC"), None),
        (make_days(None), None),
        (["2024-01-01 00:00+09:00", "2024-01-01 00:00-05:00"], None),
    ],
)
def test_calendar_zone_is_inferred_from_dtype_or_offsets(cells, expected_zone):
    assert load_table(pd.DataFrame({"day": cells})).columns["day"].calendar_zone == expected_zone


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York", -210])
def test_local_times_convert_back_across_daylight_saving_change(zone):
    utc_times = pl.datetime_range(datetime(2024, 3, 1), datetime(2024, 4, 2), "30m", eager=True)
    assert to_utc_times(to_local_times(utc_times, zone), zone).to_list() == utc_times.to_list()


def test_effects_reasons_and_segments_use_local_time(tmp_path):
    days = make_days("Europe/Berlin")
    calls = 100 + 40 * (days.day_of_week == 0) + np.random.default_rng(0).normal(0, 3, len(days))
    table = pd.DataFrame({"day": days.astype(str), "calls": calls})
    fw.evaluate(table, "calls", model="linear", by="day", k=3, jobs=1, out=tmp_path / "run")
    result = fw.load(tmp_path / "run")
    assert result.effects("day").filter(pl.col("value").str.ends_with("day")).sort("effect")["value"][-1] == "Monday"
    assert (result.segments[0].level, result.segments[0].rows) == ("2022-01", 29)
    scored = result.predict(pd.DataFrame({"day": ["2022-07-04 00:00+02:00", "2022-07-03 22:00Z"]}), reasons=1)
    assert scored["reason_1"].str.starts_with("day = 2022-07-04 raises").all()
    monday_peak = 100 + 3 * 40 / 7  # A linear model fits the mean and the first weekly harmonic.
    assert scored["prediction"].to_list() == pytest.approx([monday_peak] * 2, abs=1)
