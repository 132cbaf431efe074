import re

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression

import foldwise as fw
from foldwise.inspection import permutation_importance


def make_table(row_count, seed):
    strong, weak, unrelated, noise = np.random.default_rng(seed).normal(size=(4, row_count))
    return pl.DataFrame({"strong": strong, "weak": weak, "unrelated": unrelated, "y": 2 * strong + weak / 2 + noise})


@pytest.mark.parametrize(("row_count", "expected_count"), [(150, 150), (340, 272), (2000, 300)])
def test_default_importance_uses_enough_rows_once_one_fold_is_affordable(monkeypatch, row_count, expected_count):
    monkeypatch.setattr(permutation_importance, "_count_affordable_rows", lambda *_: 34)
    result = fw.search(make_table(row_count, 0), "y", hidden=[2], k=10, jobs=1)
    assert int(re.search(r"(\d+) held-out rows", result.importance_note)[1]) == expected_count


def test_interval_covers_population_importance_of_strong_feature():
    expected_importance = 3 - 1  # Permuting adds 2 * 2**2 to a mean squared error of 1.
    covered_count = 0
    for seed in range(20):
        result = fw.evaluate(make_table(150, seed), "y", model=LinearRegression(), k=5, importance=True, jobs=1)
        low, high = result.importance.filter(input="strong").select("low", "high").row(0)
        covered_count += low <= expected_importance <= high
    assert covered_count >= 17
