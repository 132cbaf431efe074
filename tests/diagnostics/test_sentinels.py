from datetime import date

import numpy as np
import polars as pl
import pytest
from finding_checks import ROW_COUNT, TABLE, collect_messages

import foldwise as fw
from foldwise.diagnostics.sentinels import find_sentinels

RNG = np.random.default_rng(0)
AGES = RNG.integers(18, 90, 500)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        pytest.param(AGES, [999], id="single code"),
        pytest.param(AGES, [997, 998, 999] * 3, id="several codes"),
        pytest.param(AGES, [-999, 9999] * 5, id="both tails"),
        pytest.param(AGES, [999] * 2000, id="majority"),
        pytest.param(AGES, [365_243] * 9, id="unconventional code"),
        pytest.param(RNG.integers(1, 4, 500), [99] * 4, id="scale"),
        pytest.param(RNG.lognormal(5, 0.8, 500).round(), [-200] * 9, id="negative among positives"),
        pytest.param(RNG.normal(0, 10, 500), [-200] * 9, id="negative among both signs"),
        pytest.param(RNG.normal(20, 4, 500), [99.9] * 3, id="decimal"),
    ],
)
def test_find_sentinels_returns_distant_codes_with_counts(values, codes):
    assert find_sentinels(np.append(values, codes)) == {code: codes.count(code) for code in codes}


@pytest.mark.parametrize(
    "values",
    [
        pytest.param(np.append(AGES, [99] * 5), id="near the others"),
        pytest.param(np.append(AGES, 700), id="single outlier"),
        pytest.param(np.append(AGES + 1000, [0] * 50), id="zeros"),
        pytest.param(RNG.pareto(1, 5000).round(), id="heavy tail"),
        pytest.param(RNG.integers(-1, 9, 500), id="scale from -1"),
        pytest.param(RNG.choice([1, 10, 100, 1000], 500), id="logarithmic levels"),
        pytest.param(np.array([np.nan, 999]), id="one value"),
    ],
)
def test_find_sentinels_ignores_ordinary_extremes(values):
    assert find_sentinels(values.astype(float)) == {}


def test_finding_names_value_and_columns_and_its_remedy_resolves_it():
    is_coded = pl.int_range(ROW_COUNT) % 10 == 0
    table = TABLE.with_columns(pl.when(is_coded).then(-200).otherwise(name).alias(name) for name in TABLE.columns[:2])
    (finding,) = (item for item in fw.evaluate(table, "y", model="linear").findings if item.code == "sentinel_value")
    assert 'The value -200 is in 80 cells of "column_0" and "column_1"' in finding.message
    assert "column_0=-200" in finding.remedy
    assert "sentinel_value" not in collect_messages(table, missing=["column_0=-200", "column_1=-200"])


def test_finding_covers_dates_and_numeric_target():
    table = pl.DataFrame(
        {
            "closed": [date(2020, 1 + index % 12, 1 + index % 28) for index in range(95)] + [date(9999, 12, 31)] * 5,
            "y": [999] * 5 + AGES[:95].tolist(),
        }
    )
    messages = [finding.message for finding in fw.evaluate(table, "y", model="linear", k=2).findings]
    assert any('9999-12-31 is in 5 cells of "closed"' in message for message in messages)
    assert any('999 is in 5 cells of "y"' in message for message in messages)
