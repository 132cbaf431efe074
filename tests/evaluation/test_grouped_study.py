"""A small study with five visits per patient, and a rare outcome that depends on a patient-level marker."""

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline

import foldwise as fw
from foldwise.metrics.definitions import METRICS
from foldwise.utils.formatting import format_score

RNG = np.random.default_rng(0)
PATIENT_IDS = np.repeat(np.arange(40), 5)
MARKERS = RNG.normal(size=40)[PATIENT_IDS]
VISITS = pl.DataFrame(
    {
        "patient": PATIENT_IDS,
        "marker": MARKERS,
        "noise": RNG.normal(size=200),
        "sick": MARKERS + RNG.normal(size=200) > 1.5,
    }
)
X = VISITS.select("marker", "noise").to_numpy()
y = VISITS["sick"].to_numpy()


@pytest.fixture(scope="module")
def two_model_result():
    return fw.search(
        VISITS, "sick", group="patient", k=5, model=["net", "linear"], effort="quick", metric="auc", select="best"
    )


def test_leave_one_group_out_pools_auc_across_groups():
    result = fw.evaluate(VISITS, "sick", group="patient", scheme="loo", model="linear")
    pooled_auc = roc_auc_score(result.predictions["actual"], result.predictions["probability_True"])
    assert result.estimate["auc"].value == pytest.approx(pooled_auc)
    assert pooled_auc > 0.75


def test_corrected_estimates_are_never_better_than_uncorrected_scores(two_model_result):
    best_scores = two_model_result.candidates.row(0, named=True)
    for name in two_model_result.estimate.keys() & METRICS.keys():
        sign = -1 if name in ("log_loss", "brier") else 1
        assert sign * (two_model_result.estimate[name].value - best_scores[name]) <= 1e-12


def test_comparison_difference_equals_difference_of_corrected_estimates(two_model_result):
    estimates = two_model_result.models
    expected_difference = estimates["net"]["auc"].value - estimates["linear"]["roc_auc"].value
    assert two_model_result.comparisons.filter(metric="auc")["difference"].item() == pytest.approx(expected_difference)


def test_methods_report_sample_sizes_models_and_comparison(two_model_result):
    comparison = two_model_result.comparisons.filter(metric="auc").row(0, named=True)
    methods = two_model_result.methods()
    for fragment in (
        '("marker" and "noise") in 200 rows',
        f"positive class had {y.sum()} rows",
        "40 groups",
        "logistic regression with an L2 penalty (5 candidates)",
        f"{format_score(comparison['high'])}, p = {comparison['p_value']:.2g}",
    ):
        assert fragment in methods


def test_sklearn_scorer_name_and_splitter_match_cross_val_score():
    model = RidgeClassifier()
    result = fw.evaluate(X, y, model=model, folds=GroupKFold(4), group=PATIENT_IDS, metric="f1_macro", jobs=1)
    expected_scores = cross_val_score(model, X, y, cv=GroupKFold(4), groups=PATIENT_IDS, scoring="f1_macro")
    assert result.estimate["f1_macro"].value == pytest.approx(expected_scores.mean())


def test_errors_suggest_correct_spelling_of_options_and_names():
    with pytest.raises(fw.InputError, match="called folds="):
        fw.search(X, y, cv=3)
    with pytest.raises(fw.InputError, match='mean "ridgeclassifier__alpha"'):
        fw.search(X, y, model=make_pipeline(RidgeClassifier()), space={"alpha": [1]})
    with pytest.raises(fw.InputError, match="each column separately"):
        fw.search(VISITS, "sick", stratify="marker,noise")
