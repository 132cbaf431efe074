import numpy as np
import polars as pl

import foldwise as fw
from foldwise.evaluation.importance_agreement import find_disagreements


def test_only_features_that_differ_between_measures_are_returned():
    importance = pl.DataFrame(
        [("main", 1.0, 0.8), ("joint", 0.5, 0.3), ("minor", 0.1, 0.05), ("overfitted", 0.0, -0.1), ("idle", 0.0, -0.1)],
        ["input", "importance", "low"],
        orient="row",
    )
    strengths = {"main": 1.0, "joint": 0.05, "minor": 0.3, "overfitted": 0.5, "idle": 0.01}
    assert find_disagreements(importance, strengths) == {"joint": "interaction", "overfitted": "unconfirmed"}


def test_report_explains_importance_of_pure_interaction(tmp_path):
    main, left, right = np.random.default_rng(0).normal(size=(3, 600))
    table = pl.DataFrame({"main": main, "left": left, "right": right, "y": main + left * right})
    result = fw.search(table, "y", hidden=[16], k=3, importance=True, jobs=1)
    (sentence,) = [
        line
        for line in result.report(tmp_path / "report.html").read_text("utf-8").splitlines()
        if ("accumulated local effects)" in line)
    ]
    assert "the importance is larger than the effect suggests" in sentence
    assert "left" in sentence.rpartition("For ")[2]
