"""The report's charts and tables, and the commands that it recommends."""

import html
import re

import numpy as np
import oslex
import polars as pl
import pytest
from sklearn.metrics import precision_score, recall_score, roc_auc_score
from typer.testing import CliRunner

import foldwise as fw
from foldwise.cli.main import app
from foldwise.evaluation.out_of_fold.threshold_sweep import compute_threshold_sweep
from foldwise.reporting import tables
from foldwise.reporting.plots.labels import escape_labels
from foldwise.reporting.threshold_slider import ThresholdSlider
from foldwise.utils.formatting import format_param_value, format_score

RNG = np.random.default_rng(1)
A, B, NOISE = RNG.normal(size=(3, 360))
TABLE = pl.DataFrame({"a": A, "b": B})
BINARY = TABLE.with_columns(y=A + NOISE > 0.5)
REGRESSION = TABLE.with_columns(y=A + B**2 + NOISE / 4)
MULTICLASS = TABLE.with_columns(y=np.array(["x", "y", "z"])[np.digitize(A + NOISE / 2, [-0.5, 0.5])])
LINEAR = {"model": "linear", "k": 3, "jobs": 1}


def read_reproduction_command(page):
    return html.unescape(re.search(r"<pre[^>]*>(.*?)</pre>", page.read_text(encoding="utf-8"), re.S)[1])


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """Return a function that runs a command line in an empty directory and loads the run that it wrote."""
    monkeypatch.chdir(tmp_path)

    def run_and_load(line):
        arguments = oslex.split(line)
        monkeypatch.setattr("sys.argv", arguments)
        stdout = CliRunner().invoke(app, arguments[1:], catch_exceptions=False).stdout
        return fw.load(re.search("Saved in (.*)", stdout)[1])

    return run_and_load


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.0019876, "0.00199"), (0.099996, "0.100"), (3.6481, "3.648"), (-841.281, "-841.3"), (25_104.2, "25,104")],
)
def test_format_score_keeps_at_least_three_significant_digits(value, text):
    assert format_score(value) == text


def test_format_param_value_uses_fixed_point_notation():
    assert list(map(format_param_value, [1e3, 1e-5, 0.1 + 0.2, 123456.0, 8])) == [
        "1000",
        "0.00001",
        "0.3",
        "123456",
        "8",
    ]


def test_overridden_revenue_updates_profit_and_reproduction_command(run_command):
    BINARY.write_csv("t.csv")
    run = run_command(
        "foldwise evaluate t.csv --target y --model linear --k 3 --jobs 1 --revenue=100 --cost 30 --out run"
    )
    page = run.report("page.html", revenue=120)
    predicted_positive = run.predictions.filter("prediction")
    profit = run.operating_point(revenue=120).profit
    apparent_profit = 120 * predicted_positive["actual"].sum() - 30 * len(predicted_positive)
    assert run.at_threshold.profit < profit < apparent_profit
    assert f"earns {profit:,.0f} on all 360 rows." in page.read_text("utf-8")
    assert "100" not in read_reproduction_command(page)
    assert run_command(read_reproduction_command(page)).payoff == {"revenue": 120, "cost": 30}


def test_overridden_cost_and_threshold_update_python_call(tmp_path):
    result = fw.evaluate(BINARY, "y", revenue=100, cost=30, out=tmp_path / "run", **LINEAR)
    reproduced = eval(
        read_reproduction_command(result.report(tmp_path / "page.html", cost=2.5, threshold=0.4)),
        {"fw": fw, "data": BINARY},
    )
    assert (reproduced.payoff, reproduced.threshold) == ({"revenue": 100, "cost": 2.5}, 0.4)


@pytest.mark.parametrize(
    ("options", "code"),
    [("", "leak"), ("", "id_as_input"), ('--id "case no"', "id_as_input"), ("--time day", "id_as_input")],
)
def test_finding_remedy_resolves_finding_when_appended_to_command(run_command, options, code):
    serials = {name: RNG.permutation(360) + 500 for name in ("case no", "ticket", "day")}
    BINARY.with_columns(**serials, **{"it's known": pl.col("y").not_()}).write_csv("t.csv")
    line = f"foldwise evaluate t.csv --target y --model linear --k 3 --jobs 1 {options}"
    remedies = [
        re.search(r"(--.*)\.$", finding.remedy)[1] for finding in run_command(line).findings if finding.code == code
    ]
    assert remedies
    assert code not in {finding.code for finding in run_command(" ".join([line, *remedies])).findings}


def test_finding_severity_depends_on_duplicate_fraction_and_leakage():
    def get_severities(table):
        return {finding.code: finding.weight for finding in fw.evaluate(table, "y", group="none", **LINEAR).findings}

    assert get_severities(pl.concat([BINARY, BINARY[:3]])) == {"duplicate_rows": "note"}
    assert get_severities(pl.concat([BINARY, BINARY[:90]])) == {"duplicate_rows": "caution"}
    assert get_severities(BINARY.with_columns(copy="y")) == {"leak": "serious"}


def test_multiclass_positive_class_has_one_vs_rest_metrics_and_slider():
    result = fw.evaluate(MULTICLASS, "y", positive="y", **LINEAR)
    estimates = result.to_dict()["positive_estimate"]
    predictions = result.predictions
    is_positive = predictions["actual"] == "y"
    predicted_positive = predictions["prediction"] == "y"
    assert estimates["auc"]["value"] == pytest.approx(roc_auc_score(is_positive, predictions["probability_y"]))
    assert estimates["precision"]["value"] == pytest.approx(precision_score(is_positive, predicted_positive))
    assert estimates["recall"]["value"] == pytest.approx(recall_score(is_positive, predicted_positive))
    oof = result._get_oof_results()
    slider = ThresholdSlider.from_sweep(oof.record, compute_threshold_sweep(oof, None), "")
    for position, threshold in (
        (slider.initial_position, None),
        (slider.positions[40], slider.positions[40].threshold),
    ):
        one_vs_rest = result.confusion(threshold).group_by(pl.col("actual", "prediction") != "y").sum()
        assert (
            np.ravel(position.confusion_matrix).tolist() == one_vs_rest.sort("actual", "prediction")["rows"].to_list()
        )


def test_blend_estimate_is_no_better_than_selection_score():
    result = fw.search(REGRESSION, "y", model=["linear", "tree"], select="blend", k=3, jobs=1)
    errors = result.predictions["actual"] - result.predictions["prediction"]
    assert len(result.final_model) > 1
    assert result.selection_score == pytest.approx((errors**2).mean() ** 0.5)
    assert result.selection_score <= min(result.best_score, result.estimate["rmse"].value)
    assert result.plot("selection").data[0].x[0] == pytest.approx(result.selection_score, rel=1e-3)


def test_methods_paragraph_suffices_to_rebuild_network():
    result = fw.evaluate(REGRESSION, "y", model=fw.NetRegressor(hidden=(6, 3), activation="tanh"), k=2, jobs=1)
    match = re.search(r"layers of (\d+) and (\d+) (\w+) units.*?\((.*?)\), averaged over (\d+)", result.methods())
    trainer_params = dict(pair.split("=") for pair in match[4].split(", "))
    assert "auto" not in trainer_params.values()
    trainer = fw.Backprop(**{name: text if text.isalpha() else eval(text) for name, text in trainer_params.items()})
    rebuilt_model = fw.NetRegressor(hidden=(int(match[1]), int(match[2])), activation=match[3], members=int(match[5]))
    actual = rebuilt_model.set_params(trainer=trainer).fit(TABLE, REGRESSION["y"]).predict(TABLE)
    expected = fw.NetRegressor(hidden=(6, 3), activation="tanh").fit(TABLE, REGRESSION["y"]).predict(TABLE)
    np.testing.assert_array_equal(actual, expected)


def test_leaderboard_highlights_one_se_candidate():
    result = fw.search(TABLE.with_columns(y=A + NOISE), "y", select="one-se", param={"alpha": [60.0, 1.0]}, **LINEAR)
    leaderboard = tables.build_leaderboard(result.record)
    assert (
        [leaderboard.cell_rows[index][-1] for index in leaderboard.highlighted_indices]
        == ["60"]
        != [leaderboard.cell_rows[0][-1]]
    )
    assert result.plot("setting:alpha").data[1].y[0] == pytest.approx(result.best_score, abs=1e-3)


def test_heat_map_holds_score_of_each_param_pair():
    space = {"max_depth": [1, 2, 3], "min_samples_leaf": [2, 200]}
    result = fw.search(REGRESSION, "y", model="tree", param=space, k=3, jobs=1)
    expected = result.candidates.sort("max_depth", "min_samples_leaf")["rmse"].to_numpy().reshape(3, 2)
    np.testing.assert_allclose(result.plot("heat_map").data[0].z, expected, atol=1e-3)
    assert {diagnostic.setting: diagnostic.verdict for diagnostic in result.ranges}["min_samples_leaf"] == "narrow"


def test_fold_lines_have_distinct_styles_and_natural_order():
    names = [f"Fold{number}" for number in range(1, 11)]
    table = BINARY.with_columns(fold=pl.Series(names * 36))
    result = fw.score(table, "y", "a", fold="fold")
    lines = [line for line in result.plot("gains").data if line.name.startswith("Fold")]
    assert [line.name for line in lines] == names
    for get_style in (
        lambda line: line.line.color,
        lambda line: line.line.dash,
        lambda line: line.marker.symbol,
    ):
        assert len(set(map(get_style, lines))) == 10
    expected_scores = [roc_auc_score(*table.filter(fold=name).select("y", "a")) for name in names]
    assert result.plot("fold_scores").data[2].y == pytest.approx(expected_scores, abs=1e-3)
    trained = fw.evaluate(table.with_columns(site="fold"), "y", folds="fold", by="site", model="baseline", jobs=1)
    assert trained.predictions["fold"][:10].to_list() == list(range(1, 11))
    assert [segment.level for segment in trained.segments] == names


@pytest.mark.parametrize("kind", ["lift", "response", "precision_recall", "roi"])
def test_ideal_line_is_clipped_for_rare_positive_class(kind):
    score = np.random.default_rng(0).normal(size=20_000)
    table = pl.DataFrame({"score": score, "y": score / 3 + np.random.default_rng(1).normal(size=20_000) > 2.3})
    figure = fw.score(table, "y", "score").plot(kind, revenue=100, cost=1)
    peaks = {line.name: max(y for y in line.y if y is not None) for line in figure.data}
    overall = figure.data[[line.name for line in figure.data].index("Overall")]
    assert overall.y[len(overall.y) // 10] < figure.layout.yaxis.range[1] < 1.3 * peaks["Overall"]
    assert figure.layout.yaxis.range[1] < peaks["Ideal"] / 2


def test_escape_labels_keeps_long_labels_distinct():
    names = [f"Department of very long names, unit {n} of the northern regional office" for n in (1, 2, 12)]
    names += [f"{'x' * 40}{a}{'y' * 40}{b}{'z' * 40}" for a in "12" for b in "12"]
    labels = escape_labels(names, 20)
    assert len(set(labels)) == len(names)
    assert max(map(len, labels)) < 30


def test_largest_errors_identify_rows_with_missing_targets_and_repeats():
    table = REGRESSION.with_columns(
        ref=pl.format("r{}", pl.int_range(360).reverse()), y=REGRESSION["y"].scatter([0, 200], [None, 90])
    )
    result = fw.evaluate(table, "y", id="ref", repeats=2, **LINEAR)
    worst = result.largest_errors(3)
    assert worst.row(0)[:2] == (201, "r159")
    assert table[(worst["row"] - 1).to_list()]["ref"].to_list() == worst["ref"].unique(maintain_order=True).to_list()
    assert "r159" not in str(tables.build_largest_errors_table(result._get_oof_results()))
