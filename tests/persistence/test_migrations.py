"""The values that are derived for runs and models of release 0.1.0."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from persistence_cases import NUMERIC_TABLE, RELEASED_DIRECTORY
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import foldwise as fw
from foldwise.evaluation.resampling_design import ResamplingDesign
from foldwise.persistence.migrations import FormatOneEstimator, migrate_record
from foldwise.persistence.model_file import read_model, write_model
from foldwise.persistence.run_directory import read_predictor, read_record
from foldwise.persistence.schema.run import ModelRunSummary

RELEASE_DIRECTORY = RELEASED_DIRECTORY / "0.1.0"
TABLE_PATH = RELEASE_DIRECTORY / "table.csv"


@pytest.mark.parametrize(
    ("run_name", "expected_candidate", "has_selection_score"),
    [("linear", 3, True), ("blend", 2, True), ("run", 2, False)],
    ids=["best candidate", "blend of one", "blend of two"],
)
def test_selection_is_inferred_from_leaderboard(run_name, expected_candidate, has_selection_score):
    result = fw.load(RELEASE_DIRECTORY / run_name)
    assert result.chosen == expected_candidate
    assert result.selection_score == (result.best_score if has_selection_score else None)


@pytest.mark.parametrize(
    ("description", "expected_fields"),
    [
        ("3-fold, stratified on status", {"scheme": "kfold"}),
        ("3-fold, repeated 2 times", {"scheme": "kfold", "repeat_count": 2}),
        ("3 folds forward in time, ordered by opened", {"scheme": "time", "is_time_ordered": True}),
        ("holdout (2,000 train, 1,000 select, 90 final)", {"scheme": "holdout", "validation_row_count": 1000}),
        ("leave-one-out", {"scheme": "loo"}),
        ("3 bootstrap samples", {"scheme": "bootstrap"}),
        ("3 given splits", {"scheme": "custom"}),
    ],
)
def test_design_is_inferred_from_scheme_description(description, expected_fields):
    record = read_record(RELEASE_DIRECTORY / "linear")
    record = replace(
        record,
        scores=replace(record.scores, scheme_description=description),
        search=replace(record.search, design=ResamplingDesign()),
    )
    default_design = ResamplingDesign(split_count=3, test_row_count=90, validation_row_count=90)
    assert migrate_record(record).search.design == replace(default_design, **expected_fields)


def test_row_numbers_are_inferred_from_fold_table():
    errors = fw.load(RELEASE_DIRECTORY / "linear").largest_errors(5)
    table_ids = fw.read_table(TABLE_PATH)["ref"]
    assert table_ids.gather(errors["row"] - 1).to_list() == errors["ref"].to_list()


def test_regressor_gets_residuals_from_run_predictions():
    assert read_model(RELEASE_DIRECTORY / "blend/model.zip").residuals is None
    assert read_predictor(RELEASE_DIRECTORY / "blend").residuals is not None
    predictions = fw.load(RELEASE_DIRECTORY / "blend").predict(TABLE_PATH, interval=0.9)
    assert predictions.select((pl.col("low") < pl.col("high")).all()).item()


def test_missing_effects_are_explained():
    with pytest.raises(fw.InputError, match=r"0\.1\.0, which did not measure them"):
        fw.load(RELEASE_DIRECTORY / "run").effects()


@pytest.mark.parametrize("run_name", ["run", "linear", "pipeline"])
def test_migrated_run_is_unchanged_by_saving_and_loading(run_name, tmp_path):
    result = fw.load(RELEASE_DIRECTORY / run_name, trust="numpy.dtype")
    result.save(tmp_path)
    reloaded = fw.load(tmp_path, trust="numpy.dtype")
    assert reloaded.to_dict() == result.to_dict()
    assert reloaded.row_values.equals(result.row_values)
    assert reloaded.predict(TABLE_PATH).equals(result.predict(TABLE_PATH))


def test_format_one_estimator_maps_decision_scores_to_unit_interval(tmp_path):
    fw.evaluate(NUMERIC_TABLE, "y", model=make_pipeline(LinearSVC()), jobs=1, k=3, out=tmp_path / "run")
    predictor = read_predictor(tmp_path / "run")
    decision_scores = predictor.predict_outputs(NUMERIC_TABLE)
    format_one_component = FormatOneEstimator(**vars(predictor.components[0]))
    write_model(replace(predictor, components=(format_one_component,)), tmp_path / "model.zip", ModelRunSummary())
    actual = read_model(tmp_path / "model.zip").predict_outputs(NUMERIC_TABLE)
    np.testing.assert_allclose(actual, 0.5 + 0.5 * decision_scores / (1 + np.abs(decision_scores)))
