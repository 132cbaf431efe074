import json
import zipfile

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

import foldwise as fw
from foldwise.preprocessing.text_features import RIDGE_PENALTY, compute_text_scores, fit_word_coefficients

NOISE_WORDS = [f"word{index}" for index in range(300)]
INFORMATIVE_WORDS = ["Refund", "BROKEN", "späť"]


def make_tickets(row_count, seed, effect_size=3):
    """Return support tickets whose label depends on `INFORMATIVE_WORDS`, and each label's true probability."""
    rng = np.random.default_rng(seed)
    words = rng.choice(NOISE_WORDS + INFORMATIVE_WORDS * 10, (row_count, 6))
    probabilities = 1 / (1 + np.exp(1 - effect_size * np.isin(words, INFORMATIVE_WORDS).any(axis=1)))
    subjects = [None if index % 50 == 0 else ", ".join(row) + "!" for index, row in enumerate(words)]
    table = pl.DataFrame(
        {"subject": subjects, "x": rng.normal(size=row_count), "y": rng.random(row_count) < probabilities}
    )
    return table, probabilities


@pytest.mark.parametrize("options", [{"effort": "quick"}, {"effort": "quick", "drop": "x"}, {"model": "linear"}])
def test_search_learns_from_text_and_stores_vocabulary_as_json(options, tmp_path):
    train_table, _ = make_tickets(900, seed=0)
    test_table, true_probabilities = make_tickets(3000, seed=1)
    result = fw.search(train_table, "y", k=4, out=tmp_path / "run", importance=True, **options)
    bayes_auc = roc_auc_score(test_table["y"], true_probabilities)
    assert roc_auc_score(test_table["y"], result.model.predict_proba(test_table)[:, 1]) > bayes_auc - 0.03
    assert result.importance["input"][0] == "subject"

    test_table.write_csv(tmp_path / "test.csv")
    actual = fw.load(tmp_path / "run").predict(tmp_path / "test.csv")
    np.testing.assert_allclose(actual["probability_True"], result.predict(test_table)["probability_True"], atol=1e-6)
    with zipfile.ZipFile(tmp_path / "run/model.zip") as archive:
        assert "refund" in dict(json.loads(archive.read("model.json"))["schema"]["words"])["subject"]

    assert result.validate(test_table).estimate["auc"].value > 0.75
    with pytest.warns(UserWarning, match="none of the words"):
        result.predict(test_table.with_columns(subject=pl.lit("ganz andere Worte")))
    with pytest.raises(fw.InputError, match=r'"subject" is text.*drop'):
        result.export(tmp_path / "model.onnx")


def test_text_scores_do_not_leak_on_uninformative_words():
    tables = [make_tickets(500, seed, effect_size=0)[0] for seed in range(4)]
    assert np.mean([fw.evaluate(table, "y", k=4).estimate["auc"].value for table in tables]) < 0.54


def test_text_scores_match_sklearn_ridge():
    rng = np.random.default_rng(0)
    word_ids = np.array([rng.permutation(30)[:5] for _ in range(200)], np.uint16)
    target_matrix = rng.normal(size=(200, 2))
    sample_weight = rng.random(200) + 0.5
    indicators = np.eye(30)[word_ids].sum(axis=1)[:, 1:]
    X = indicators / np.sqrt(indicators.sum(axis=1, keepdims=True))
    ridge = Ridge(RIDGE_PENALTY, fit_intercept=False).fit(X, target_matrix, sample_weight / sample_weight.mean())
    coefficients = fit_word_coefficients(word_ids, 30, target_matrix, sample_weight)
    np.testing.assert_allclose(compute_text_scores(word_ids, coefficients), ridge.predict(X), atol=1e-6)


def test_screening_drops_names_and_identifiers_and_retains_chinese_text():
    rng = np.random.default_rng(0)
    table, _ = make_tickets(300, seed=0)
    first_names = [NOISE_WORDS[index] for index in rng.integers(9, size=300)]
    table = table.with_columns(
        person=pl.Series([f"{first} {last}" for first, last in zip(first_names, NOISE_WORDS, strict=True)]),
        full_name=pl.col("subject"),
        code=pl.Series([f"A-{index % 7}-{index}" for index in range(300)]),
        note=pl.Series(["".join(rng.choice(list("退款很好坏了迟到谢服务质量"), 9)) for _ in range(300)]),
    )
    assert fw.evaluate(table, "y", model="linear", k=3).inputs == ("subject", "x", "full_name", "note")


def test_long_tailed_column_retains_frequent_categories():
    rng = np.random.default_rng(0)
    codes = np.where(rng.random(30_000) < 0.2, rng.integers(5, size=30_000), rng.integers(5, 10**8, 30_000))
    y = np.where(codes < 5, codes, 0) + rng.normal(0, 0.1, 30_000)
    table = pl.DataFrame({"merchant": [f"m{code}" for code in codes], "y": y})
    assert fw.evaluate(table, "y", model="linear", k=2).estimate["rmse"].value < 0.11


def test_compact_search_drops_text_so_that_model_exports(tmp_path):
    table, _ = make_tickets(150, seed=0)
    result = fw.search(table, "y", compact=True, effort="quick", k=2, importance=False)
    assert "fit for export" in result.left_out.columns["subject"]
    result.export(tmp_path / "model.sql", dialect="sqlite")
    assert "SELECT" in (tmp_path / "model.sql").read_text()
