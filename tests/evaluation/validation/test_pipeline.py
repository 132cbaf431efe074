"""`Result.validate` from end to end."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pyreadstat
import pytest
from loan_data import get_finding_codes, make_loans
from sklearn.metrics import roc_auc_score

import foldwise as fw

FIRST_RELEASE_DIRECTORY = Path(__file__).parents[2] / "persistence" / "released" / "0.1.0"


def test_model_holds_on_file_from_training_distribution_read_in_chunks(loan_result, tmp_path, monkeypatch):
    monkeypatch.setattr("foldwise.evaluation.validation.data.CHUNK_CELL_COUNT", 4000)
    new_loans = make_loans(3000, seed=6)
    new_loans.write_parquet(tmp_path / "new.parquet")
    validation = loan_result.validate(
        tmp_path / "new.parquet", by="area", against="reference", out=tmp_path / "validation"
    )
    expected_auc = roc_auc_score(new_loans["risk"] == "Bad", loan_result.predict(new_loans)["probability_Bad"])
    assert validation.estimate["auc"].value == pytest.approx(expected_auc)
    assert validation.development == loan_result.estimate
    assert validation.threshold == loan_result.threshold
    assert validation.findings == []
    assert validation.verdict.startswith("The model holds")
    assert validation.missing == {"noise": new_loans["noise"].null_count()}
    assert fw.load(tmp_path / "validation").to_dict() == validation.to_dict()
    assert validation.drift.equals(loan_result.validate(new_loans).drift)


def test_run_id_hashes_same_key_as_released_versions(loan_result):
    validation = loan_result.validate(make_loans(100, seed=6), threshold=0.25)
    data_fingerprint = validation.record.provenance.data_fingerprint
    run_key = f"('{data_fingerprint}', '{loan_result.run_id}', Threshold(value=0.25, hit=0))"
    assert validation.run_id == hashlib.sha256(run_key.encode()).hexdigest()


def test_weaker_signal_is_reported_as_performance_drop(loan_result):
    validation = loan_result.validate(make_loans(1000, seed=7, slope=0.3))
    assert "performance_dropped" in get_finding_codes(validation)
    assert validation.verdict.startswith("The model does not hold")


def test_changed_positive_rate_is_reported_only_as_miscalibration(loan_result):
    assert get_finding_codes(loan_result.validate(make_loans(1000, seed=8, intercept=0))) == {"miscalibrated"}


def test_drift_is_measured_without_target_from_run_or_model_file(loan_result, tmp_path):
    new_loans = make_loans(4000, seed=9, income_mean=0.8).drop("risk")
    training_deciles = np.quantile(make_loans(1500, seed=0)["income"].to_numpy(), np.arange(1, 10) / 10)
    bin_fractions = np.bincount(np.searchsorted(training_deciles, new_loans["income"])) / len(new_loans)
    expected_psi = (bin_fractions - 0.1) @ np.log(bin_fractions / 0.1)
    for result in (loan_result, fw.load(loan_result.folder / "model.zip")):
        validation = result.validate(new_loans)
        assert validation.estimate == {}
        assert validation.drift["column"][0] == "income"
        assert validation.drift["psi"][0] == pytest.approx(expected_psi, rel=0.02)
        assert validation.drift["status"].to_list() == ["far", "stable", "stable"]
        assert {"input_drift", "score_drift"} <= get_finding_codes(validation)
    assert "Drift" in validation.report(tmp_path / "report.html").read_text(encoding="utf-8")


def test_unseen_category_and_all_null_feature_are_reported_as_drift(loan_result):
    new_loans = make_loans(500, seed=10).with_columns(area=pl.col("area").replace("w", "east"), noise=None)
    assert set(loan_result.validate(new_loans).drift.filter(status="far")["column"]) == {"area", "noise"}


def test_small_samples_rarely_raise_findings(loan_result):
    row_counts = [25, 40, 80] * 8
    validations = [loan_result.validate(make_loans(row_count, seed)) for seed, row_count in enumerate(row_counts, 100)]
    assert sum(bool(validation.findings) for validation in validations) <= 1
    assert "too few" in validations[0].verdict


def test_training_rows_are_detected_without_ids(loan_result):
    table = pl.concat([make_loans(1500, seed=0)[:37], make_loans(200, seed=11)]).drop("loan_id")
    assert loan_result.validate(table).findings[0].message.startswith("37 of the 237 rows")


def test_chance_matches_of_discrete_features_are_not_reported_as_training_rows():
    training_loans, new_loans = (
        make_loans(400, seed).select(pl.col("income").round(), "area", "risk") for seed in (12, 13)
    )
    validation = fw.evaluate(training_loans, "risk", model="linear", folds=3).validate(new_loans)
    assert "rows_in_training" not in get_finding_codes(validation)


def test_single_site_has_intervals_and_drift_after_run_grouped_by_site():
    table = make_loans(900, seed=19).select("income", "area", "risk")
    result = fw.evaluate(table, "risk", group="area", by="area", model="linear", k=3)
    assert all(segment.estimate["auc"].low > 0.7 and not segment.thin for segment in result.segments)
    validation = result.validate(make_loans(500, seed=20, income_mean=0.8).with_columns(area=pl.lit("east")))
    assert validation.verdict.startswith("The model holds")
    assert "input_drift" in get_finding_codes(validation)


def test_target_codes_are_matched_to_value_labels(tmp_path):
    def encode_risk(loans):
        return loans.select("income", risk=1.0 + (pl.col("risk") == "Good"))

    value_labels = {"risk": {1: "Bad", 2: "Good"}}
    training_path = tmp_path / "training.sav"
    pyreadstat.write_sav(encode_risk(make_loans(300, seed=14)), training_path, variable_value_labels=value_labels)
    new_loans = make_loans(300, seed=15)
    encode_risk(new_loans).write_csv(tmp_path / "new.csv")
    validation = fw.evaluate(training_path, "risk", model="linear", folds=3).validate(tmp_path / "new.csv")
    assert validation.predictions["actual"].equals(new_loans["risk"], check_names=False)


def test_threshold_is_rejected_for_run_without_positive_class():
    X = np.random.default_rng(0).normal(size=(90, 2))
    y = np.arange(90) % 3
    result = fw.evaluate(X, y, model="baseline", k=2)
    with pytest.raises(fw.InputError, match="Search again with `positive`"):
        result.validate(X, y, threshold=0.3)


def test_arrays_are_validated_with_or_without_target():
    def make_arrays(seed):
        loans = make_loans(200, seed)
        return loans.select("income", "reference").to_numpy(), loans["risk"].to_numpy()

    result = fw.evaluate(*make_arrays(seed=17), model="linear", folds=3)
    X_new, y_new = make_arrays(seed=18)
    expected_auc = roc_auc_score(y_new == "Bad", result.model.predict_proba(X_new)[:, 0])
    assert result.validate(X_new, y_new).estimate["auc"].value == pytest.approx(expected_auc)
    assert result.validate(X_new).rows == 200


@pytest.mark.parametrize("run_name", ["run", "blend", "linear"])
def test_run_of_first_release_validates_and_reports_missing_profile(run_name, tmp_path):
    training_path = FIRST_RELEASE_DIRECTORY / "table.csv"
    result = fw.load(FIRST_RELEASE_DIRECTORY / run_name)
    training_validation = result.validate(training_path)
    assert training_validation.status == "inconclusive"
    assert not training_validation.estimate

    # That release identifies training rows only by their IDs, so other IDs make them new rows.
    table_path = tmp_path / "new.csv"
    pl.read_csv(training_path, infer_schema=False).with_columns(ref="new " + pl.col("ref")).write_csv(table_path)
    validation = result.validate(table_path)
    assert validation.estimate
    assert validation.score_psi is not None
    assert validation.drift.is_empty()
    assert "no_profile" in get_finding_codes(validation)
    model_only = fw.load(shutil.copy(FIRST_RELEASE_DIRECTORY / run_name / "model.zip", tmp_path))
    assert model_only.validate(table_path, target=result.target).rows == validation.rows


@pytest.mark.parametrize(
    ("columns", "options", "expected_message"),
    [
        (pl.exclude("income"), {}, 'No column "income"'),
        (pl.all(), {"by": "aera"}, 'Did you mean "area"'),
        (pl.all(), {"against": "risk"}, "is the target"),
        (pl.all(), {"threshold": 1.5}, "from 0 to 1"),
        ([pl.exclude("risk"), pl.col("risk").replace("Bad", "Fraud")], {}, 'unknown class: "Fraud"'),
        ([pl.exclude("risk"), pl.lit("Good").alias("risk")], {}, "only one class"),
        (pl.exclude("risk"), {"by": "area"}, "require target values"),
    ],
)
def test_invalid_input_raises_specific_error(loan_result, columns, options, expected_message):
    with pytest.raises(fw.InputError, match=expected_message):
        loan_result.validate(make_loans(100, seed=16).select(columns), **options)
