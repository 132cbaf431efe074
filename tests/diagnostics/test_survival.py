import numpy as np
import polars as pl
import pytest

import foldwise as fw

RNG = np.random.default_rng(0)
AGE = RNG.normal(60, 10, 300)
EVENT_TIMES = RNG.exponential(400 * np.exp((60 - AGE) / 20))
CENSORING_TIMES = RNG.uniform(100, 600, 300)
TIMES = np.minimum(EVENT_TIMES, CENSORING_TIMES).round() + 1
EVENTS = (EVENT_TIMES < CENSORING_TIMES).astype(int)


def find_survival_findings(columns, target):
    result = fw.evaluate(pl.DataFrame({"age": AGE} | columns), target, model="linear", k=3, jobs=1)
    return [finding for finding in result.findings if finding.code == "survival_data"]


@pytest.mark.parametrize(
    ("time_name", "event_name"),
    [("time", "DEATH_EVENT"), ("futime", "y"), ("OS_MONTHS", "OS_STATUS"), ("tiempo", "fallecido"), ("days", "y")],
)
def test_follow_up_time_feature_is_reported_for_event_target(time_name, event_name):
    (finding,) = find_survival_findings({time_name: TIMES, event_name: EVENTS}, event_name)
    assert f"drop='{time_name}'" in finding.remedy


def test_event_indicator_feature_is_reported_for_time_target():
    (finding,) = find_survival_findings({"survivalDays": TIMES, "status": EVENTS}, "survivalDays")
    assert "drop='status'" in finding.remedy


@pytest.mark.parametrize(
    ("columns", "target"),
    [
        ({"duration": 700 - TIMES, "y": EVENTS}, "y"),
        ({"months_since_last_order": TIMES, "y": EVENTS}, "y"),
        ({"year": 2000 + TIMES // 30, "died": EVENTS}, "died"),
        ({"delivery_days": TIMES, "marital_status": EVENTS}, "delivery_days"),
    ],
    ids=["longer for positives", "recency", "calendar year", "another status"],
)
def test_other_durations_are_not_reported(columns, target):
    assert find_survival_findings(columns, target) == []
