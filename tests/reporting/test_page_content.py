"""The report's content in each state of its controls."""

import re

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import foldwise as fw
from foldwise.reporting import tables
from foldwise.reporting.markup import format_inline_code
from foldwise.reporting.page_content import PageContent
from foldwise.reporting.plots.search import plot_scores_by_params
from foldwise.reporting.text.folds import find_worst_regression_fold
from foldwise.reporting.text.metrics import format_target_range

A, B, NOISE = np.random.default_rng(2).normal(size=(3, 400))
TABLE = pl.DataFrame({"ref": [f"case-{number}" for number in range(400)], "a": A, "b": B})
BINARY = TABLE.with_columns(y=np.where(A + NOISE > 0.6, "bad", "good"))
REGRESSION = TABLE.with_columns(price=50 + 9 * A + B**2 + NOISE)
LINEAR = {"id": "ref", "model": "linear", "k": 4, "jobs": 1}


def build_content(result):
    return PageContent.from_predictions(result._with_explanations._get_oof_results())


def get_class_key(content, label):
    return {class_label: key for key, class_label in content.class_labels.items()}[label]


@pytest.fixture(scope="module")
def validations():
    """The same validation with each class as the positive one."""
    return {
        label: fw.evaluate(BINARY[:250], "y", positive=label, **LINEAR).validate(BINARY[250:])
        for label in ("bad", "good")
    }


@pytest.fixture(scope="module")
def regression():
    return fw.evaluate(REGRESSION, "price", **LINEAR)


def test_selecting_other_class_matches_run_with_that_positive_class(validations):
    switched, expected = map(build_content, validations.values())
    key = get_class_key(switched, "good")
    assert {name for name, variants in switched.charts.items() if key in variants} >= {"run_gains", "run_calibration"}
    for name, variants in expected.charts.items():
        if key in variants:
            chart = switched.charts[name][key]
            assert chart.caption == variants[key].caption
            for trace, expected_trace in zip(chart.figure["data"], variants[key].figure["data"], strict=True):
                for axis in trace.keys() & set("xyz"):
                    np.testing.assert_allclose(trace[axis], expected_trace[axis], atol=2e-3, err_msg=name)

    view, expected_view = switched.classes[key], expected.classes[key]
    assert switched.runs[key].key_points == expected.runs[key].key_points
    for rate in ("sensitivity", "specificity", "ppv", "npv"):
        expected_rate = vars(getattr(expected_view.operating_point, rate))
        assert vars(getattr(view.operating_point, rate)) == pytest.approx(expected_rate)
    for name in ("calibration_slope", "calibration_intercept"):
        for get_estimate in (
            lambda record, name: record.scores.estimates[name],
            type(view.record).get_development_estimate,
        ):
            estimate, expected_estimate = (get_estimate(record, name) for record in (view.record, expected_view.record))
            assert (estimate.low, estimate.high) == pytest.approx(
                (expected_estimate.low, expected_estimate.high), abs=1e-3
            )


def test_coefficients_follow_selected_class():
    switched, expected = (
        build_content(fw.evaluate(BINARY, "y", positive=label, **LINEAR)) for label in ("bad", "good")
    )
    key = get_class_key(switched, "good")
    assert switched.charts["coefficients"][key] == expected.charts["coefficients"][key]


def test_decile_mode_leaves_no_chart_cumulative(validations):
    options = LINEAR | {"model": ["linear", "tree"], "against": "b", "revenue": 9, "cost": 2}
    checked_names = set()
    for content in map(build_content, [fw.evaluate(BINARY, "y", **options), validations["bad"]]):
        key = content.initial_class_key
        for name, variants in content.charts.items():
            if "highest scores first" in content.get_initial(variants).figure["layout"]["xaxis"]["title"]["text"]:
                traces = variants[f"{key}/decile"].figure["data"]
                assert all(trace["x"] == list(range(1, 11)) for trace in traces), name
                if name in ("gains", "models", "against", "run_gains"):
                    assert [sum(trace["y"]) for trace in traces] == pytest.approx([1] * len(traces), abs=1e-3)
                checked_names.add(name)
    assert checked_names >= {"gains", "lift", "profit", "gains_by_fold", "models", "against", "run_gains"}


def test_worst_fold_has_lowest_auc_and_its_own_decile_table():
    table = BINARY.with_columns(site=pl.Series(["north", "east", "south", "west"] * 100))
    table = table.with_columns(points=pl.when(site="south").then("b").otherwise("a"))
    content = build_content(fw.score(table, "y", "points", fold="site", positive="bad"))
    key = content.initial_class_key
    worst_fold = content.classes[key].worst_fold
    south = table.filter(site="south")
    auc = roc_auc_score(south["y"] == "bad", south["points"])
    assert worst_fold.description.startswith(f"Fold south is the worst fold, with an AUC of {auc:.3f}")
    gain, overall_gain = map(float, re.findall(r"([\d.]+)% (?:of its|overall)", worst_fold.description))
    assert gain < overall_gain
    deciles = content.decile_tables[f"{key}/cumulative/{worst_fold.fold_index}"]
    assert deciles.fold_label == "Fold south"
    assert deciles.table.cell_rows[0][2:4] == ("10", str((south.top_k(10, by="points")["y"] == "bad").sum()))


def test_worst_regression_fold_has_highest_rmse(regression):
    worst_fold = find_worst_regression_fold(regression._get_oof_results(), max_folds=4)
    assert worst_fold.fold_index == np.argmax(regression.estimate["rmse"].folds)


def test_regression_errors_name_target_and_are_given_by_range(regression):
    content = build_content(regression)
    mae_card = content.runs[""].cards[1]
    assert mae_card.title == "MAE of price"
    assert mae_card.range_fraction == f"{regression.estimate['mae'].value / np.ptp(REGRESSION['price'].to_numpy()):.1%}"
    for name in ("predicted", "residuals", "errors", "errors_by_range"):
        assert "price" in content.charts[name][""].figure["layout"]["xaxis"]["title"]["text"]

    residuals = regression.predictions.sort("actual").select(pl.col("actual") - pl.col("prediction")).to_numpy()
    quintiles = residuals.reshape(5, -1)
    expected = np.column_stack([np.abs(quintiles).mean(1), np.sqrt((quintiles**2).mean(1)), quintiles.mean(1)])
    cell_rows = tables.build_range_errors_table(regression._get_oof_results()).cell_rows
    np.testing.assert_allclose(np.array([cells[2:] for cells in cell_rows], float), expected, rtol=5e-3)


@pytest.mark.parametrize(
    ("low", "high", "text"),
    [
        (2.33, 82.6, "2.33 to 82.6"),
        (7500, 21_000.4, "7,500 to 21,000"),
        (1.00001, 1.00002, "1.00001 to 1.00002"),
        (5, 5, "5"),
    ],
)
def test_format_target_range_distinguishes_ends(low, high, text):
    assert format_target_range(low, high) == text


def test_largest_errors_of_validation_show_ids(validations, tmp_path):
    page = validations["bad"].report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert re.findall(r"<td>(case-\d+)</td>", page) == validations["bad"].largest_errors()["ref"].to_list()


def test_hyperparameters_are_panels_of_one_chart():
    space = {"max_depth": [1, 3], "min_samples_leaf": [2, 40]}
    charts = build_content(fw.search(REGRESSION, "price", param=space, **LINEAR | {"model": "tree"})).charts
    layout = charts["hyperparameters"][""].figure["layout"]
    assert [layout[axis]["title"]["text"] for axis in ("xaxis", "xaxis2")] == list(space)
    assert not [name for name in charts if name.startswith("setting")]


def test_format_inline_code_marks_parameter_names_and_escapes_other_text():
    assert format_inline_code("Set `group` to <b>.") == "Set <code>group</code> to &lt;b&gt;."


def test_hyperparameter_chart_clips_outlying_score_and_says_so():
    space = {"max_depth": [4, 5, 6, 7], "min_samples_leaf": [2, 3]}
    result = fw.search(REGRESSION, "price", param=space, **LINEAR | {"model": "tree"})
    scores = result.candidates["rmse"]
    result.record.search.candidates[len(scores) - 1, "rmse"] = 99.0
    chart = plot_scores_by_params(result.record)
    low, high = chart.figure["layout"]["yaxis"]["range"]
    assert low < scores[0] < scores[len(scores) // 2] < high < 99
    assert chart.caption.endswith("with a worst score of 99.00.")
