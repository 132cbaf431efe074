import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import foldwise as fw


def find_calibration_messages(result):
    return [finding.message for finding in result.findings if finding.code == "poor_calibration"]


@pytest.mark.parametrize(
    ("slope", "intercept", "expected_phrase"),
    [(1, 1, "they average"), (2.5, 0, "overconfident"), (0.4, 0, "underconfident"), (1, 0, None), (1.1, 0.1, None)],
)
def test_distorted_log_odds_are_reported(slope, intercept, expected_phrase):
    rng = np.random.default_rng(0)
    log_odds = rng.normal(0, 1.5, 3000)
    table = pl.DataFrame({"y": rng.random(3000) < expit(log_odds), "risk": expit(slope * log_odds + intercept)})
    messages = find_calibration_messages(fw.score(table, "y", "risk"))
    assert [expected_phrase in message for message in messages] == ([True] if expected_phrase else [])


@pytest.mark.parametrize(("class_weight", "expected_count"), [("balanced", 1), (None, 0)])
def test_multiclass_class_weights_are_reported_for_rare_class(class_weight, expected_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 2))
    logits = np.column_stack([np.zeros(1500), X[:, 0], X[:, 1] - 2.5]) + rng.gumbel(size=(1500, 3))
    y = np.array(["a", "b", "rare"])[logits.argmax(1)]
    result = fw.evaluate(X, y, model=LogisticRegression(class_weight=class_weight), k=3, jobs=1)
    assert ['"rare"' in message for message in find_calibration_messages(result)] == [True] * expected_count


def test_nearly_constant_probabilities_are_not_reported():
    rng = np.random.default_rng(0)
    result = fw.evaluate(rng.normal(size=(500, 1)), rng.random(500) < 0.3, model="baseline", jobs=1)
    assert find_calibration_messages(result) == []
