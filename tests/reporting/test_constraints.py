"""The statement and the chart of a run's monotonic constraints."""

import numpy as np
import pytest
from monotonic_checks import CONSTRAINTS, make_table

import foldwise as fw


@pytest.fixture(scope="module")
def result():
    table = make_table(200, labels=("good", "bad"))
    return fw.search(table, "y", hidden=[4], monotonic=CONSTRAINTS, k=2, importance=False, progress=False)


def test_summary_and_report_state_constraints(result, tmp_path):
    statement = 'probability of "bad" never falls as any of "code" and "debt" rises, and never rises as "income" rises'
    assert statement in " ".join(str(result).split())
    page = result.report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert 'data-chart="monotonic"' in page
    assert "The model is monotonic by construction" in page


@pytest.mark.parametrize(("label", "sign"), [("bad", 1), ("good", -1)])
def test_chart_follows_constraints_for_either_class(result, label, sign):
    traces = {trace.name: trace for trace in result.plot("monotonic", hit=label).data}
    for name, direction in CONSTRAINTS.items():
        trace = traces[f"{name} ({'increasing' if sign * direction > 0 else 'decreasing'})"]
        assert (sign * direction * np.diff(trace.y) >= 0).all()
