"""The built-in scikit-learn models, stored as JSON and plain arrays."""

import io
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from persistence_cases import read_members

import foldwise as fw
from foldwise.estimators.sklearn_adapter.built_in import BUILT_IN_MODELS
from foldwise.persistence.estimator_state import STATE_KEY, deserialize_state, serialize_state

X = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
TARGETS = {
    "binary": np.where(X[:, 0] > 0, "yes", "no").astype(object),
    "multiclass": np.digitize(X[:, 0], [-0.5, 0.5]),
    "regression": X[:, 0] + X[:, 1],
}


def fit_small_model(model_name, task):
    pair = BUILT_IN_MODELS[model_name]
    estimator = (pair.regressor if task == "regression" else pair.classifier).make_estimator()
    size_params = {"forest": {"n_estimators": 3}, "boosting": {"max_iter": 3}}
    return estimator.set_params(**size_params.get(model_name, {})).fit(X, TARGETS[task])


@pytest.mark.parametrize("task", TARGETS)
@pytest.mark.parametrize("model_name", BUILT_IN_MODELS)
def test_loaded_estimator_has_same_attributes_and_predictions(model_name, task):
    estimator = fit_small_model(model_name, task)
    loaded = deserialize_state(serialize_state(estimator))
    assert loaded.get_params() == estimator.get_params()
    assert {name: type(value) for name, value in vars(loaded).items()} == {
        name: type(value) for name, value in vars(estimator).items()
    }
    np.testing.assert_array_equal(loaded.predict(X), estimator.predict(X), strict=True)
    if task != "regression":
        np.testing.assert_array_equal(loaded.predict_proba(X), estimator.predict_proba(X), strict=True)


def test_loading_rejects_tree_with_child_index_out_of_bounds():
    estimator = fit_small_model("tree", "binary")
    estimator.tree_.children_left[0] = 1000
    with pytest.raises(ValueError, match="Tree inside it is damaged"):
        deserialize_state(serialize_state(estimator))


def test_loading_rejects_unknown_type():
    content = io.BytesIO()
    state_json = b'{"kind": "pathlib:Path", "arguments": [], "state": null}'
    np.savez(content, **{STATE_KEY: np.frombuffer(state_json, np.uint8)})
    with pytest.raises(ValueError, match="unknown type pathlib:Path"):
        deserialize_state(content.getvalue())


def test_built_in_model_with_object_hyperparameter_is_stored_with_skops(tmp_path):
    space = {"random_state": [np.random.RandomState(0)]}
    result = fw.search(X, TARGETS["binary"], model="tree", space=space, k=2, out=tmp_path / "run")
    assert "0/estimator.skops" in read_members(tmp_path / "run" / "model.zip")
    assert fw.load(tmp_path / "run").predict(X).equals(result.predict(X))


def test_saving_and_loading_linear_model_imports_neither_skops_nor_torch(tmp_path):
    pl.DataFrame(X).with_columns(y=TARGETS["multiclass"]).write_csv(tmp_path / "t.csv")
    (tmp_path / "torch.py").touch()  # Importable from the working directory, so that an import would succeed.
    script = (
        "import sys, foldwise as fw;"
        "fw.evaluate('t.csv', 'y', model='linear', k=2, out='run');"
        "fw.load('run').predict('t.csv');"
        "print(sorted({'skops', 'torch'} & sys.modules.keys()))"
    )
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert process.stdout.strip() == "[]"
