"""The charts of validation curves, network weights and coefficients."""

from functools import partial

import numpy as np
import polars as pl

import foldwise as fw

RNG = np.random.default_rng(0)
FRAME = pl.DataFrame(RNG.normal(size=(90, 3)) * [1, 100, 1], ["<b>noise", "income", "age"])
SCORES = FRAME["income"].to_numpy() / 50 + RNG.normal(size=len(FRAME))
CLASS_NAMES = np.array(["c", "a", "b"])[np.digitize(SCORES, [-1, 1])]
evaluate = partial(fw.evaluate, FRAME, k=3, jobs=1)


def get_traces(figure):
    return {trace.name: trace for trace in figure.data}


def test_report_draws_every_weight_and_marks_lowest_validation_loss(tmp_path):
    model = fw.NetClassifier((4, 2), embedding=None, members=2, trainer=fw.Backprop(weight_decay=0))
    evaluate(CLASS_NAMES, model=model, out=tmp_path, validation_curves=True)
    result = fw.load(tmp_path)
    diagram = result.plot("network")
    edge_traces = [trace for trace in diagram.data if trace.mode == "lines" and trace.showlegend is False]
    assert sum(len(trace.x) // 3 for trace in edge_traces) == 3 * 4 + 4 * 2 + 2 * 3
    first_hover_text = next(trace.hovertext[0] for trace in diagram.data if trace.name == "Weights")
    assert first_hover_text == f"&lt;b&gt;noise → unit 1: {result.model.coefs_[0][0, 0, 0]:.4g}"
    best_epoch = result.loss_curves.group_by("epoch").mean().sort("validation_loss")["epoch"][0]
    assert get_traces(result.plot("validation_curves"))["Lowest held-out loss"].x == (best_epoch,)
    assert f"Validation curve. The held-out loss is lowest after {best_epoch} of " in str(result)
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Network weights" in report
    assert "Validation curve" in report


def test_validation_curve_continues_fold_that_stopped_early_at_its_last_loss():
    model = fw.NetRegressor((4,), trainer=fw.Swarm(early_stopping=True, n_iter_no_change=9))
    result = evaluate(SCORES, model=model, validation_curves=True)
    last_rows = result.loss_curves.group_by("fold").last()
    mean_line = get_traces(result.plot("validation_curves"))["Held out"]
    assert mean_line.x[-1] == last_rows["epoch"].max() > last_rows["epoch"].min()
    np.testing.assert_allclose(mean_line.y[-1], last_rows["validation_loss"].mean(), rtol=1e-3)


def test_coefficients_chart_ranks_features_by_scaled_coefficient_for_each_class():
    figure = evaluate(CLASS_NAMES, model="linear").plot("coefficients")
    assert figure.layout.yaxis.ticktext[0] == "income"
    assert list(get_traces(figure)) == ["a", "b", "c"]
