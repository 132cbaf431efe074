import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

import foldwise as fw
from foldwise.utils.exceptions import InputError

RELEASED_DIRECTORY = Path(__file__).parents[1] / "persistence/released/0.1.0"


def make_normal_table(row_count, feature_count):
    X = np.random.default_rng(0).normal(size=(row_count, feature_count))
    return pl.DataFrame(X, [f"x{index}" for index in range(feature_count)])


def get_background(result):
    return pl.DataFrame(result._with_explanations._predictor.background.parsed_columns)


@pytest.fixture(scope="module")
def loans():
    rng = np.random.default_rng(0)
    row_count = 400
    debts = np.where(rng.random(row_count) < 0.1, np.nan, rng.lognormal(size=row_count))
    table = make_normal_table(row_count, 3).with_columns(
        debt=pl.Series(debts, nan_to_null=True),
        income=pl.Series(rng.choice(["Low", "High", "=Medium"], row_count)),
        owner=pl.Series(rng.random(row_count) < 0.5),
        opened=pl.Series(rng.integers(18_000, 19_000, row_count)).cast(pl.Date),
    )
    risk = 2 * table["x0"] + 4 * (table["income"] == "Low").cast(int) - 1 + rng.logistic(size=row_count)
    return table.with_columns(rating=pl.Series(np.where(risk > 0, "Bad", "Good")))


@pytest.fixture(scope="module")
def ensemble_result(loans, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("ensemble")
    result = fw.search(loans, "rating", positive="Bad", effort="quick", k=3, jobs=1, out=output_directory)
    assert len(result.model.shares_) > 1
    return result


@pytest.mark.parametrize("feature_count", [3, 9])
def test_explain_recovers_linear_terms_and_gives_zero_to_unused_feature(fit_function, feature_count):
    table = make_normal_table(1000, feature_count).with_columns(pl.col("x1").exp())
    attributions = fit_function(table, lambda X: 3 * X["x0"] - 2 * X["x1"] + 5).explain(table[:20])
    deviations = table.select(pl.all() - pl.all().mean())[:20]
    assert attributions.columns == ["base", *table.columns]
    assert attributions["x0"].to_numpy() == pytest.approx(3 * deviations["x0"].to_numpy(), abs=0.01)
    assert attributions["x1"].to_numpy() == pytest.approx(-2 * deviations["x1"].to_numpy(), abs=0.02)
    assert (attributions["x2"] == 0).all()


def test_explain_is_exact_for_pairwise_interaction(fit_function):
    table = make_normal_table(500, 8)
    result = fit_function(table, lambda X: X["x0"] * X["x1"])
    x0, x1 = table[:10, :2].to_numpy().T
    background_x0, background_x1 = get_background(result)[:, :2].to_numpy().T
    contribution_when_first = x0 * background_x1.mean() - (background_x0 * background_x1).mean()
    contribution_when_last = x0 * x1 - background_x0.mean() * x1
    expected = (contribution_when_first + contribution_when_last) / 2
    assert result.explain(table[:10])["x0"].to_numpy() == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("feature_count", "tolerance"), [(4, 1e-9), (7, 0.05)])
def test_explain_matches_exact_kernel_shap(fit_function, feature_count, tolerance):
    shap = pytest.importorskip("shap")

    def predict_nonlinear(X):
        X = np.asarray(X)
        return np.tanh(X[:, 0] + X[:, 1] * X[:, 2]) + np.maximum(X[:, 3], X[:, -2])

    table = make_normal_table(500, feature_count)
    result = fit_function(table, predict_nonlinear)
    explainer = shap.KernelExplainer(predict_nonlinear, get_background(result).to_numpy())
    expected = explainer.shap_values(table[:10].to_numpy(), nsamples=2**feature_count, l1_reg=False, silent=True)
    attributions = result.explain(table[:10])
    assert attributions["base"].to_numpy() == pytest.approx(explainer.expected_value)
    assert np.linalg.norm(attributions.drop("base").to_numpy() - expected) < tolerance * np.linalg.norm(expected)


def test_background_preserves_correlations_and_sample_weight(fit_function):
    table = make_normal_table(1000, 3).with_columns(x1=0.9 * pl.col("x0") + 0.44 * pl.col("x1"))
    background = get_background(fit_function(table, lambda X: X["x0"]))
    assert background.corr().to_numpy() == pytest.approx(table.corr().to_numpy(), abs=0.1)
    sample_weight = np.where(table["x0"] > 0, 9.0, 1.0)
    base_value = fit_function(table, lambda X: X["x0"], weight=sample_weight).explain(table[:1])["base"][0]
    assert base_value == pytest.approx(np.average(table["x0"], weights=sample_weight), abs=0.01)


def test_attributions_sum_to_ensemble_probability_with_missing_and_unseen_categories(ensemble_result, loans):
    table = loans[:12].with_columns(income=pl.Series(["Unseen", None, *loans["income"][2:12]]))
    with pytest.warns(UserWarning, match="not seen in training"):
        attributions = ensemble_result.explain(table)
    with pytest.warns(UserWarning, match="not seen in training"):
        probabilities = ensemble_result.predict(table)["probability_Bad"]
    assert attributions.sum_horizontal().to_numpy() == pytest.approx(probabilities.to_numpy(), abs=1e-6)
    assert attributions["base"][0] == pytest.approx((loans["rating"] == "Bad").mean(), abs=0.05)
    negative_class_values = ensemble_result.explain(table[2:], hit="Good").drop("base").to_numpy()
    assert negative_class_values == pytest.approx(-attributions[2:].drop("base").to_numpy(), abs=1e-6)


def test_attributions_depend_on_seed_but_not_on_batch(ensemble_result, loans):
    expected = ensemble_result.explain(loans[:6], seed=3).to_numpy()
    reordered = ensemble_result.explain(loans[[5, 2, 5]], seed=3).to_numpy()
    single_row = ensemble_result.explain(loans.row(1, named=True), seed=3).to_numpy()
    reseeded = ensemble_result.explain(loans[:6], seed=4).to_numpy()
    assert reordered == pytest.approx(expected[[5, 2, 5]], abs=1e-7)
    assert single_row == pytest.approx(expected[[1]], abs=1e-7)
    assert 1e-5 < np.abs(reseeded - expected).max() < 0.02


def test_model_file_explains_without_storing_training_rows(ensemble_result, loans):
    path = ensemble_result.folder / "model.zip"
    assert fw.load(path).explain(loans[:3]).equals(ensemble_result.explain(loans[:3]))
    with zipfile.ZipFile(path) as archive:
        background = pl.read_parquet(io.BytesIO(archive.read("background/read.parquet")))
    assert background.columns == list(ensemble_result.inputs)
    assert background.join(loans, ["x0", "x1"]).is_empty()


def test_reasons_name_top_features_with_values(ensemble_result, loans):
    table = loans[:30]
    reason_rows = ensemble_result.predict(table, reasons=2).select("reason_1", "reason_2").rows()
    attribution_rows = ensemble_result.explain(table).drop("base").to_dicts()
    for row, attributions, reasons in zip(table.to_dicts(), attribution_rows, reason_rows, strict=True):
        top_features = sorted(attributions, key=lambda name: -abs(attributions[name]))[:2]
        for name, reason in zip(top_features, reasons, strict=True):
            assert reason.startswith(f"income = {row['income']} " if name == "income" else f"{name} ")
            verb = "raises" if attributions[name] > 0 else "lowers"
            assert reason.endswith(f" {verb} the probability of Bad by {abs(attributions[name]):.3g}")


def test_reasons_are_capped_at_feature_count_and_name_missing_values(ensemble_result, loans):
    with pytest.warns(UserWarning, match="has 7 features"):
        predictions = ensemble_result.predict(loans.filter(pl.col("debt").is_null())[:1], reasons=9)
    assert predictions.columns[-1] == "reason_7"
    assert any(str(value).startswith("debt (missing) ") for value in predictions.row(0))


def test_explain_uses_predicted_class_without_positive_class():
    table = make_normal_table(200, 2).with_columns(base=pl.col("x0") * 0.1 + pl.col("x1") ** 2)
    result = fw.evaluate(table, np.digitize(table["x0"], [-0.5, 0.5]), model="linear", k=2, jobs=1)
    attributions = result.explain(table[:20])
    predictions = result.predict(table[:20], reasons=1)
    assert attributions.columns == ["base_", "x0", "x1", "base"]
    max_probabilities = predictions[:, 2:5].max_horizontal().to_numpy()
    assert attributions.sum_horizontal().to_numpy() == pytest.approx(max_probabilities, abs=1e-6)
    for label, reason in predictions["prediction", "reason_1"].rows():
        assert f"probability of class {label} " in reason


@pytest.mark.parametrize(
    ("classifier", "output_column"), [(LogisticRegression(), "probability_1"), (LinearSVC(), "score_1")]
)
def test_explain_passes_raw_strings_to_pipeline_and_stores_no_rare_word(classifier, output_column, tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=200)
    noise_words = ["we", "had", "the", "usual", "talk", "today"]
    notes = [
        " ".join([*rng.permutation(noise_words), "angry" if label else "calm", f"secret{index}"])
        for index, label in enumerate(y)
    ]
    table = pd.DataFrame({"note": notes, "rate": rng.choice(["1.50", "2.50", "n/a"], 200), "age": rng.normal(size=200)})
    transformer = make_column_transformer((TfidfVectorizer(min_df=5), "note"), (OneHotEncoder(), ["rate"]))
    fw.evaluate(table, y, model=make_pipeline(transformer, classifier), k=2, jobs=1, out=tmp_path)
    result = fw.load(tmp_path)

    attributions = result.explain(table[:10])
    expected = result.predict(table[:10])[output_column].to_numpy()
    assert attributions.sum_horizontal().to_numpy() == pytest.approx(expected)
    assert (np.sign(attributions["note"]) == 2 * y[:10] - 1).all()
    assert not get_background(result)["note"].str.contains("secret").any()
    word_effects = dict(result.effects("note").select("value", "effect").rows())
    assert max(word_effects, key=word_effects.get) == "angry"
    assert min(word_effects, key=word_effects.get) == "calm"


@pytest.mark.parametrize(
    ("noise_words", "separator", "keyword"),
    [(["we", "had", "the", "usual", "talk"], " ", "refund"), (list("我们今天谈了"), "", "退")],
)
def test_explain_attributes_poisson_network_prediction_to_text(noise_words, separator, keyword):
    rng = np.random.default_rng(0)
    has_keyword = rng.random(300) < 0.3
    notes = [
        separator.join([*rng.choice(noise_words, 8), keyword.title() if is_present else "", str(index)])
        for index, is_present in enumerate(has_keyword)
    ]
    table = pl.DataFrame({"note": notes})
    network = fw.NetRegressor(hidden=4, members=1, loss="poisson")
    result = fw.evaluate(table, rng.poisson(20 + 40 * has_keyword), model=network, k=2, group="none", jobs=1)

    attributions = result.explain(table[:20])
    expected = result.predict(table[:20])["prediction"].to_numpy()
    assert attributions.sum_horizontal().to_numpy() == pytest.approx(expected)
    assert ((attributions["note"] > 0) == has_keyword[:20]).all()
    word_effects = dict(result.effects().select("value", "effect").rows())
    assert keyword in max(word_effects, key=word_effects.get)  # In a script without spaces, this may be a bigram.
    assert word_effects[keyword] == pytest.approx(40, rel=0.25)
    validation = result.validate(table)
    assert "no_profile" not in [finding.code for finding in validation.findings]
    assert any("Text has no stability index" in note for note in validation.notes)


def test_explanations_raise_for_run_of_release_0_1_0():
    result = fw.load(RELEASED_DIRECTORY / "run")
    path = RELEASED_DIRECTORY / "table.csv"
    for request_explanation in (result.effects, lambda: result.explain(path), lambda: result.predict(path, reasons=1)):
        with pytest.raises(
            InputError, match=r"(did not measure them|without the background rows).*Run the search again"
        ):
            request_explanation()


def test_errors_name_invalid_reason_count_class_and_column(ensemble_result, loans):
    with pytest.raises(InputError, match="reasons must be an integer from 1"):
        ensemble_result.predict(loans, reasons=0)
    with pytest.raises(InputError, match='no class "Ugly"'):
        ensemble_result.explain(loans, hit="Ugly")
    with pytest.raises(InputError, match='No column "debt"'):
        ensemble_result.explain(loans.drop("debt"))
