import html
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from foldwise.evaluation.record import DataDescription, RunRecord
from foldwise.reporting.effects import FeatureEffect


def describe_effect(kind, values, effects, fractions=None):
    positions = [None if value is None or kind != "number" else float(value) for value in values]
    points = pl.DataFrame({"value": values, "position": positions}, {"value": pl.String, "position": pl.Float64})
    points = points.with_columns(share=pl.Series(fractions or [1 / len(values)] * len(values)))
    record = RunRecord(data=DataDescription(feature_names=("x",)))
    return FeatureEffect(record, "x", kind, points, {0: np.array(effects, float)}).describe()


@pytest.mark.parametrize(
    ("effects", "expected"),
    [
        ([0, 100, 95, 300], "rises by 300.0 as x rises from 1 to 4"),
        ([200, 100, 0, 0], "falls by 200.0 as x rises from 1 to 3"),
        ([0, 200, 100, 0], "rises as x rises to 2 and then falls, over a range of 200.0"),
        ([200, 100, 0, 100], "falls as x rises to 3 and then rises, over a range of 200.0"),
        ([100, 200, 0, 150], "goes up and down with x, and is 200.0 higher at 2 than at 3"),
        ([0, 0, 0, 0], "does not depend on x"),
    ],
)
def test_effect_description_states_curve_shape(effects, expected):
    assert describe_effect("number", ["1", "2", "3", "4"], effects) == f"The prediction {expected}."


def test_effect_description_includes_missing_values_and_omits_rare_values():
    sentence = describe_effect("number", ["1", "2", "9", None], [0, 200, -900, 400], [0.4, 0.4, 0.0001, 0.1999])
    assert sentence == "The prediction rises by 200.0 as x rises from 1 to 2; it is 300.1 higher where x is missing."
    sentence = describe_effect("category", ["a", None, "odd"], [100, -100, 900], [0.6, 0.399, 0.001])
    assert sentence == 'The prediction is 200.0 higher where x is "a" than where it is missing.'


def test_effects_section_describes_effects_and_escapes_names(tmp_path):
    rng = np.random.default_rng(0)
    data = pl.DataFrame({"<i>income": rng.choice(["Low", "High"], 300), "age": rng.uniform(20, 70, 300), "noise": 1.0})
    risk = 3 * (data["<i>income"] == "Low").to_numpy() - (data["age"].to_numpy() - 30) / 10 + rng.logistic(size=300)
    result = fw.evaluate(data, np.where(risk > 0, "Bad", "Good"), positive="Bad", model="linear", k=3, jobs=1)
    page = result.report(tmp_path / "report.html").read_text(encoding="utf-8")
    section = page.partition('<section id="features">')[2].partition("</section>")[0]
    assert "<i>" not in section
    assert 'higher where <i>income is "Low" than where it is "High".' in html.unescape(section)
    assert 'The probability of "Bad" falls by' in html.unescape(section)
    effect_trace = next(trace for trace in result.plot("effect:age").data if trace.name == "Effect")
    assert effect_trace.y == pytest.approx(100 * result.effects("age")["effect"].to_numpy(), abs=0.01)


def test_report_explains_absent_effects_for_format_1_run(tmp_path):
    result = fw.load(Path(__file__).parents[1] / "persistence" / "released" / "0.1.0" / "run")
    assert "0.1.0, which did not measure them" in result.report(tmp_path / "report.html").read_text(encoding="utf-8")
