"""The contract of `Learner` and `FittedModel`, tested on networks, on estimators, and on a new model defined here."""

import io
import zipfile
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier

import foldwise as fw
from foldwise.estimators.base import BatchResult, FittedModel, Learner, SplitData, ignore_progress
from foldwise.estimators.dataset import Dataset
from foldwise.estimators.registry import make_learner
from foldwise.estimators.search_space import StaticSearchSpace
from foldwise.io import load_table
from foldwise.metrics.predictions import as_predictions
from foldwise.persistence.archive import ArchiveReader, ArchiveWriter, ArraySpec
from foldwise.persistence.components import COMPONENT_CODECS, ComponentCodec, read_component, write_component
from foldwise.preprocessing.features import Schema


@dataclass(frozen=True)
class CentroidLearner(Learner):
    """Predict class probabilities from the distance to each class's mean."""

    sharpness: float = 1.0
    search_space = StaticSearchSpace(param_names=["sharpness"])

    def compute_fingerprint(self):
        return f"centroids {self.sharpness}"

    def make_fit_task(self, batch, seeds, split):
        return partial(self._fit, split)

    def _fit(self, split, progress_callback):
        features = split.dataset.features
        X = features.numeric_values[split.train_indices]
        y = split.dataset.y[split.train_indices]
        centroids = [X[y == class_index].mean(0) for class_index in range(len(split.dataset.classes))]
        model = FittedCentroids(self, np.array(centroids))
        return BatchResult(
            errors=[None],
            test_outputs=model.predict_probabilities(features, split.test_indices)[None],
            train_outputs=model.predict_probabilities(features, split.train_sample_indices)[None],
            losses=np.empty((1, 0)),
            elapsed_seconds=0.0,
            fitted_models=[model] if split.keep_models else [],
        )


@dataclass(frozen=True)
class FittedCentroids(FittedModel):
    learner: CentroidLearner  # Optional. A clone of `Result.model` fits it again.
    centroids: np.ndarray
    kind = "centroids"

    def predict_probabilities(self, features, row_indices):
        squared_distances = ((features.numeric_values[row_indices][:, None] - self.centroids) ** 2).sum(2)
        similarities = np.exp(-self.learner.sharpness * squared_distances)
        return similarities / similarities.sum(1, keepdims=True)

    def add_outputs(self, features, row_indices, weight, out):
        out += weight * self.predict_probabilities(features, row_indices)


def write_centroids(writer, model):
    writer.write_array("centroids", model.centroids)
    return {"sharpness": model.learner.sharpness}


def read_centroids(reader, metadata, class_count):
    centroids = reader.read_array("centroids", ArraySpec("float64", 2))
    return FittedCentroids(CentroidLearner(metadata["sharpness"]), centroids)


COMPONENT_CODECS["centroids"] = ComponentCodec(write_centroids, read_centroids)

CLASSES = ("x", "y", "z")
RNG = np.random.default_rng(0)
Y = (np.arange(150) % 3).astype(np.int32)
TABLE = pl.DataFrame({"signal": Y + RNG.normal(0, 0.3, 150), "noise": RNG.normal(size=150)})
TRAIN_INDICES = np.arange(100, dtype=np.int32)
TEST_INDICES = np.arange(100, 150, dtype=np.int32)
# Each model, with a grid point that differs from its defaults.
MODELS = {
    "network": ("net", {"hidden": (5,)}),
    "swarm": (fw.NetClassifier((3,), trainer=fw.Swarm(iterations=60)), {"hidden": (5,)}),
    "built-in": ("linear", {"alpha": 9.0}),
    "estimator": (ExtraTreesClassifier(5), {"max_depth": 2}),
    "custom": (CentroidLearner(), {"sharpness": 2.0}),
}
parametrize_models = pytest.mark.parametrize("model", [model for model, _ in MODELS.values()], ids=list(MODELS))


def build_dataset(frame=TABLE, y=Y):
    table = load_table(frame)
    schema = Schema.from_table(table, frame.columns, frame.columns)
    schema = replace(schema, passthrough_columns=tuple(frame.columns), passthrough_library="polars")
    return schema, Dataset(schema.extract_features(table, frame), y, CLASSES, np.ones(len(y)))


def fit_model(model, dataset):
    [(_, learner)] = make_learner(model, has_classes=True).build_candidates("model", [{}], dataset)
    split = SplitData(dataset, TRAIN_INDICES, TEST_INDICES, TRAIN_INDICES[:0], seed=1, is_final=False, keep_models=True)
    return learner.make_fit_task([learner], [7], split)(ignore_progress)


def get_test_probabilities(batch_result):
    return as_predictions(batch_result.test_outputs[0]).outputs


def predict_test_rows(fitted_model, dataset):
    outputs = np.zeros((len(TEST_INDICES), len(CLASSES)))
    fitted_model.add_outputs(dataset.features, TEST_INDICES, 1.0, outputs)
    return outputs


@parametrize_models
def test_fit_is_deterministic_accurate_and_consistent_with_fitted_model(model):
    _, dataset = build_dataset()
    result = fit_model(model, dataset)
    probabilities = get_test_probabilities(result)
    assert result.errors == [None]
    assert result.test_outputs.tobytes() == fit_model(model, dataset).test_outputs.tobytes()
    np.testing.assert_allclose(probabilities, predict_test_rows(result.fitted_models[0], dataset), atol=1e-6)
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-6)
    assert np.mean(probabilities.argmax(1) == Y[TEST_INDICES]) > 0.7


@parametrize_models
def test_fit_does_not_depend_on_test_rows(model):
    _, dataset = build_dataset()
    _, modified_dataset = build_dataset(pl.concat([TABLE[:100], TABLE[100:] * 9]), np.append(Y[:100], Y[100:] * 0))
    expected = predict_test_rows(fit_model(model, dataset).fitted_models[0], dataset)
    actual = predict_test_rows(fit_model(model, modified_dataset).fitted_models[0], dataset)
    np.testing.assert_array_equal(actual, expected)


@parametrize_models
def test_fitted_model_round_trips_through_archive(model):
    schema, dataset = build_dataset()
    fitted_model = fit_model(model, dataset).fitted_models[0]
    with zipfile.ZipFile(io.BytesIO(), "w") as archive:
        metadata = write_component(ArchiveWriter(archive, "0/"), fitted_model)
        loaded_model = read_component(ArchiveReader(archive, "0/"), metadata, len(CLASSES))
    assert loaded_model.is_compatible_with(schema, len(CLASSES))
    np.testing.assert_array_equal(predict_test_rows(loaded_model, dataset), predict_test_rows(fitted_model, dataset))


@pytest.mark.parametrize(("model", "grid_point"), MODELS.values(), ids=MODELS)
def test_fingerprint_changes_with_searchable_params(model, grid_point):
    _, dataset = build_dataset()
    learner = make_learner(model, has_classes=True)
    candidates = learner.build_candidates("model", [{}, {}, grid_point], dataset)
    default, repeated, modified = (candidate.compute_fingerprint() for _, candidate in candidates)
    assert default == repeated != modified
    assert all(map(learner.search_space.accepts_param, grid_point))
    assert not learner.search_space.accepts_param("no_such_param")


@parametrize_models
def test_cost_estimates_are_positive(model):
    _, dataset = build_dataset()
    cost_model = make_learner(model, has_classes=True).cost_model
    assert min(cost_model.estimate_batch_cost(dataset, row_count=100)) > 0
    assert cost_model.estimate_resources(dataset).predict_cycles > 0


def test_custom_learner_is_searched_saved_loaded_reported_and_cloned(tmp_path):
    models = {"custom": CentroidLearner(), "net": "net"}
    grid = {"sharpness": [0.01, 5.0], "hidden": [()]}
    result = fw.search(TABLE, Y, model=models, param=grid, k=3, select="blend", importance=True, out=tmp_path / "run")
    custom_candidates = result.candidates.filter(model="custom")
    assert custom_candidates["sharpness"].to_list() == [5.0, 0.01]
    assert custom_candidates["share"].sum() > 0
    loaded_result = fw.load(tmp_path / "run")
    assert loaded_result.predict(TABLE).equals(result.predict(TABLE))
    assert "CentroidLearner" in (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert clone(loaded_result.model).fit(TABLE, Y).score(TABLE, Y) > 0.7
