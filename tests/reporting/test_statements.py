"""Figures state their weighting, class and rule, and the methods paragraph covers every model."""

import numpy as np
import polars as pl
import pytest

import foldwise as fw

RNG = np.random.default_rng(0)
X = RNG.normal(size=300)
TABLE = pl.DataFrame({"x": X, "w": RNG.uniform(1, 5, 300), "y": np.where(X + RNG.normal(size=300) > 0, "yes", "no")})


@pytest.fixture(scope="module")
def weighted_result():
    return fw.evaluate(TABLE, "y", positive="yes", weight="w", threshold=0.4, model=["linear", "net"], k=3, jobs=1)


def test_summary_states_weighting(weighted_result):
    assert "from all 300 rows (weighted)" in str(weighted_result)
    assert "by weight" in str(weighted_result)


@pytest.mark.parametrize("kind", ["roc", "gains", "decision_curve", "smooth_calibration"])
def test_curve_title_states_class_and_weighting(weighted_result, kind):
    assert weighted_result.plot(kind).layout.title.text.endswith(', weighted: positive class "yes"')


def test_confusion_matrix_states_rule(weighted_result):
    assert '"yes" is predicted for scores of 0.4 or more' in weighted_result.plot("confusion").layout.title.text


def test_methods_paragraph_specifies_every_model(weighted_result, tmp_path):
    assert "LogisticRegression(" in weighted_result.methods()
    assert "trained by back-propagation (" in weighted_result.methods()
    weighted_result.save(tmp_path / "run")
    assert fw.load(tmp_path / "run").methods() == weighted_result.methods()
