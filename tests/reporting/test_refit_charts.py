import pytest

import foldwise as fw


@pytest.fixture(scope="module")
def result(loans, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    fw.evaluate(loans, "y", id="id", hidden=0, k=3, learning_curve=True, permutations=5, jobs=1, out=directory)
    return fw.load(directory)


def test_learning_curve_chart_shows_the_stored_points(result):
    line = result.plot("learning_curve").data[0]
    curve = result.learning_curve
    assert list(line.x) == curve["train_size"].to_list()
    assert list(line.y) == pytest.approx(curve["score"].to_list(), abs=1e-3)
    assert list(line.error_y.array) == pytest.approx((curve["high"] - curve["score"]).to_list(), abs=1e-3)


def test_permutation_chart_counts_every_permutation_and_marks_the_true_score(result):
    bars, true_line = result.plot("permutation_test").data
    assert sum(bars.y) == 5
    assert true_line.x[0] == pytest.approx(result.permutation_test.score, abs=1e-3)


def test_report_of_a_single_model_has_both_analyses(result):
    html = (result.folder / "report.html").read_text(encoding="utf-8")
    assert 'id="learning-curve"' in html
    assert 'id="permutation-test"' in html
    assert "repeated 5 times with the target permuted between rows (p = 0.17)" in result.methods()
