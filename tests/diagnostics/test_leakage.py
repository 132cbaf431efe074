import numpy as np
import polars as pl
import pytest
from finding_checks import ROW_COUNT, TABLE, X, collect_messages, y

import foldwise as fw

NOISE = np.random.default_rng(0).normal(size=ROW_COUNT)


@pytest.mark.parametrize(
    "leaking_values",
    [y + 0.01 * NOISE, np.where(y, "closed", "open"), np.where(y, NOISE, np.nan), 1 - y],
    ids=["noisy copy", "relabeled", "missing for one class", "inverted"],
)
def test_feature_that_determines_target_is_reported(leaking_values):
    assert '"outcome"' in collect_messages(TABLE.with_columns(outcome=pl.Series(leaking_values)))["leak"]


def test_target_that_is_sum_of_features_is_reported_with_remedy():
    table = TABLE.with_columns(y=X[:, 0] + 2 * NOISE, rest=2 * NOISE).drop("column_1", "column_2")
    (finding,) = (finding for finding in fw.evaluate(table, "y", model="linear").findings if finding.code == "leak")
    assert '"column_0" and "rest"' in finding.message
    assert "drop=['column_0', 'rest']" in finding.remedy


@pytest.fixture(scope="module")
def large_noise_table():
    return pl.DataFrame(np.random.default_rng(0).normal(size=(20_000, 30)).round(2))


def find_leak_message(table):
    findings = fw.evaluate(table, "y", model="baseline", k=2, jobs=1).findings
    return next((finding.message for finding in findings if finding.code == "leak"), None)


@pytest.mark.parametrize("positive_count", [6, 40, 200])
def test_copy_of_rare_class_is_reported_but_unrelated_rare_indicator_is_not(large_noise_table, positive_count):
    rng = np.random.default_rng(positive_count)
    labels = rng.permutation(len(large_noise_table)) < positive_count
    unrelated_indicator = rng.permutation(len(large_noise_table)) < positive_count
    table = large_noise_table.with_columns(y=labels, other=unrelated_indicator)
    assert find_leak_message(table) is None
    message = find_leak_message(table.with_columns(copy=np.where(labels, "refunded", "paid")))
    assert message.endswith('determined by "copy".')


def test_scaled_copy_of_zero_inflated_target_is_reported(large_noise_table):
    rng = np.random.default_rng(0)
    row_count = len(large_noise_table)
    amounts = np.where(rng.permutation(row_count) < 60, rng.gamma(9, 100, row_count), 0)
    assert find_leak_message(large_noise_table.with_columns(y=amounts)) is None
    assert '"paid"' in find_leak_message(large_noise_table.with_columns(y=amounts, paid=amounts * 0.8))
