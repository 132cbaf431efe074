"""Trusted types, and the fixed names of foldwise's classes, in skops files."""

from dataclasses import fields

import numpy as np
import pytest
from persistence_cases import NUMERIC_TABLE, RELEASED_DIRECTORY, collect_skops_names, read_members
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import foldwise as fw
from foldwise.persistence.schema.skops import STORED_TYPES
from foldwise.persistence.skops_file import deserialize_estimator, serialize_estimator
from foldwise.utils.messages import render_message

# The keys that release 0.2.0 wrote. Keys may be added, and none may be renamed or removed.
RELEASED_KEYS = {
    "foldwise.models.predictor.Predictor": (
        "schema classes parts shares named positive id profile threshold residuals background"
    ),
    "foldwise.models.network.Network": "recipe encoder decoder weights losses",
    "foldwise.models.recipe.Recipe": (
        "hidden activation embedding members trainer class_weight random_state loss final_members given"
    ),
    "foldwise.models.examples.Decoder": "outputs centre spread floor top",
    "foldwise.models.encoder.Encoder": (
        "centres factors flagged kept robust large means ramped ramps trends days kept_words word_coefficients leaves"
    ),
    "foldwise.models.preprocessing.leaves.Leaves": "score_starts level_scores tree_sizes splits thresholds",
    "foldwise.models.features.Schema": "offered inputs levels passed library words",
    "foldwise.tables.column.Column": (
        "name kind title labels missing missing_ranges levels order storage decimal percent fractions magnitude "
        "date_order years zone lenient"
    ),
    "foldwise.models.profile.Profile": "quantiles cumulative magnitudes level_shares missing longest_gap novelty",
    "foldwise.models.decision.Threshold": "value hit",
    "foldwise.models.residuals.Residuals": "centres quantiles seen bounds scale_params pooled_quantiles row_counts",
}
CACHED_SCHEMA_PROPERTIES = {"texts", "_numeric", "number_names", "_value_columns"}  # 0.2.0 stored these needlessly.


@pytest.mark.parametrize("stored_path", RELEASED_KEYS)
def test_stored_keys_include_released_keys(stored_path):
    assert set(STORED_TYPES[stored_path].attribute_by_key) >= set(RELEASED_KEYS[stored_path].split())


@pytest.mark.parametrize("stored_path", [path for path, entry in STORED_TYPES.items() if entry.attribute_by_key])
def test_stored_keys_map_to_every_dataclass_field(stored_path):
    python_type, attribute_by_key = STORED_TYPES[stored_path]
    assert sorted(attribute_by_key.values()) == sorted(field.name for field in fields(python_type))


@pytest.mark.parametrize("run_name", ["leaves_pipeline", "genetic_pipeline"])
def test_refitted_pipeline_is_stored_under_released_names(run_name):
    released_directory = RELEASED_DIRECTORY / "0.2.0"
    released_content = read_members(released_directory / run_name / "model.zip")["0/estimator.skops"]
    pipeline = deserialize_estimator(released_content, trusted_types=())
    table = fw.read_table(released_directory / "table.csv")
    target_name = "status" if run_name == "leaves_pipeline" else "balance"
    pipeline.fit(table.select("income", "town", "opened"), table[target_name].to_numpy())

    released_names = collect_skops_names(released_content)
    current_names = collect_skops_names(serialize_estimator(pipeline))
    assert current_names.keys() >= released_names.keys()
    assert current_names.keys() <= STORED_TYPES.keys()
    for stored_path, names in released_names.items():
        assert current_names[stored_path] >= names - CACHED_SCHEMA_PROPERTIES


def test_cached_properties_are_not_stored():
    X = NUMERIC_TABLE.select("amount")
    network = fw.NetClassifier(hidden=(2,), embedding="leaves").fit(X, NUMERIC_TABLE["y"].to_numpy())
    network.predict(X)
    for stored_path, names in collect_skops_names(serialize_estimator(network)).items():
        attribute_by_key = STORED_TYPES[stored_path].attribute_by_key
        assert attribute_by_key is None or names == set(attribute_by_key)


def test_type_that_could_run_code_requires_trust(tmp_path):
    model = make_pipeline(FunctionTransformer(np.nan_to_num), LogisticRegression())
    result = fw.evaluate(NUMERIC_TABLE, "y", model=model, jobs=1, out=tmp_path)
    assert fw.load(tmp_path).best_score == result.best_score
    with pytest.raises(fw.InputError, match=r"trust=\('numpy\.nan_to_num',\)") as error_info:
        fw.load(tmp_path).predict(NUMERIC_TABLE)
    assert "--trust numpy.nan_to_num" in render_message(error_info.value.message, "cli")
    trusted_result = fw.load(tmp_path, trust="numpy.nan_to_num")
    assert trusted_result.predict(NUMERIC_TABLE).equals(result.predict(NUMERIC_TABLE))


@pytest.mark.parametrize("embedding", ["piecewise", "leaves", "forest"])
def test_pipeline_with_foldwise_network_requires_no_trust(tmp_path, embedding):
    model = make_pipeline(StandardScaler(), fw.NetClassifier(embedding=embedding))
    result = fw.evaluate(NUMERIC_TABLE, "y", model=model, jobs=1, out=tmp_path)
    assert fw.load(tmp_path).predict(NUMERIC_TABLE).equals(result.predict(NUMERIC_TABLE))


def test_folds_inside_estimator_is_stored_under_released_path():
    content = serialize_estimator(LogisticRegressionCV(cv=fw.Folds(3, seed=7)))
    assert list(collect_skops_names(content)) == ["foldwise.folds.splitter.Folds"]
    assert repr(deserialize_estimator(content, trusted_types=()).cv) == repr(fw.Folds(3, seed=7))
