"""Saving and loading a run directory."""

import json
import shutil

import pytest
from persistence_cases import NUMERIC_TABLE, TABLE, run_search
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import foldwise as fw
from foldwise.persistence import run_directory
from foldwise.persistence.schema.run import RUN_FORMAT


@pytest.fixture(scope="module")
def original_directory(tmp_path_factory):
    return run_search(out=tmp_path_factory.mktemp("run")).folder


@pytest.fixture
def saved_directory(original_directory, tmp_path):
    """A copy of a finished run, which a test may modify."""
    return shutil.copytree(original_directory, tmp_path / "run")


def rewrite_result_json(directory, changes):
    """Change keys of `result.json`, and give it a valid checksum."""
    body = run_directory.read_result_json(directory) | changes
    (directory / "result.json").write_bytes(RUN_FORMAT.serialize(body))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"hidden": None, "effort": "quick", "target": "amount"},
        {"hidden": None, "model": ["tree", "linear"], "nested": True},
        {"trainer": "genetic", "param": {"generations": [3], "objective": ["0 1;4 0"]}},
        {"model": fw.NetClassifier(class_weight={"=up": 2}), "folds": fw.Folds(scheme="bootstrap", repeats=3)},
    ],
    ids=["network", "regression blend", "nested models", "genetic", "bootstrap"],
)
def test_load_restores_record_and_predictions_of_saved_run(tmp_path, options):
    result = run_search(**options)
    result.save(tmp_path / "run")
    loaded = fw.load(tmp_path / "run")
    assert loaded.to_dict() == result.to_dict()
    assert str(loaded) == str(result)
    assert loaded.best_params == result.best_params
    for table_name in ("candidates", "fold_scores", "predictions", "folds", "loss_curves", "comparisons"):
        assert getattr(loaded, table_name).equals(getattr(result, table_name))
    assert loaded.predict(TABLE).equals(result.predict(TABLE))


def test_search_does_not_overwrite_different_run_or_unrelated_files(saved_directory):
    (saved_directory / "notes.txt").write_text("user content")
    original_model = (saved_directory / "model.zip").read_bytes()
    run_search(out=saved_directory, jobs=1)
    for change in ({"seed": 1}, {"hidden": [4]}, {"drop": "amount"}, {"folds": 4}, {"positive": "=up", "metric": "f1"}):
        with pytest.raises(fw.InputError, match="a different run"):
            run_search(out=saved_directory, **change)
    with pytest.raises(fw.InputError, match="other files"):
        run_search(out=saved_directory.parent)
    assert (saved_directory / "model.zip").read_bytes() == original_model
    assert (saved_directory / "notes.txt").read_text() == "user content"


def test_failed_save_leaves_no_files(original_directory, tmp_path, monkeypatch):
    def raise_error(*_):
        raise RuntimeError("simulated failure")

    result = fw.load(original_directory)
    monkeypatch.setattr(run_directory, "write_model", raise_error)
    with pytest.raises(RuntimeError, match="simulated failure"):
        result.save(tmp_path / "run")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("filename", ["result.json", "model.zip", "tables/predictions.parquet"])
def test_load_names_truncated_file(saved_directory, filename):
    path = saved_directory / filename
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(fw.InputError, match=path.name):
        fw.load(saved_directory)


def test_load_rejects_files_from_another_run(saved_directory, tmp_path):
    other_directory = run_search(out=tmp_path / "other", seed=1).folder
    for filename in ("model.zip", "tables/predictions.parquet"):
        path = saved_directory / filename
        path.write_bytes((other_directory / filename).read_bytes())
        with pytest.raises(fw.InputError, match=f"{path.name}: it has been edited"):
            fw.load(saved_directory)


def test_load_accepts_reformatted_result_json_and_rejects_edited_values(saved_directory):
    path = saved_directory / "result.json"
    document = json.loads(path.read_bytes())
    path.write_text(json.dumps(document, sort_keys=True))
    assert fw.load(saved_directory).best_score == document["best_score"]
    path.write_text(json.dumps(document | {"best_score": 0.01}))
    with pytest.raises(fw.InputError, match=r"result\.json: it has been edited"):
        fw.load(saved_directory)


def test_load_ignores_unknown_key(saved_directory):
    expected = fw.load(saved_directory).to_dict()
    rewrite_result_json(saved_directory, {"added_later": [1, 2]})
    assert fw.load(saved_directory).to_dict() == expected


def test_load_names_key_with_wrong_type(saved_directory):
    rewrite_result_json(saved_directory, {"rows": "many"})
    with pytest.raises(fw.InputError, match=r"Cannot read .*result\.json.*\$\.rows"):
        fw.load(saved_directory)


def test_run_is_saved_without_model_that_is_not_serializable(tmp_path, caplog):
    model = make_pipeline(FunctionTransformer(lambda X: X), LogisticRegression())
    result = fw.evaluate(NUMERIC_TABLE, "y", model=model, jobs=1, out=tmp_path)
    assert "without its model" in caplog.text
    assert fw.load(tmp_path).predictions.equals(result.predictions)


def test_run_id_distinguishes_scorer_arguments_and_closure_values():
    def make_scaling_pipeline(factor):
        return make_pipeline(FunctionTransformer(lambda X: X * factor), LogisticRegression())

    variants = [{"metric": make_scorer(fbeta_score, beta=beta, pos_label="=up")} for beta in (0.1, 10, 10)]
    variants += [{"model": make_scaling_pipeline(factor)} for factor in (1, 2, 2)]
    default_options = {"model": "linear", "jobs": 1}
    run_ids = [fw.evaluate(NUMERIC_TABLE, "y", **default_options | variant).run_id for variant in variants]
    assert [run_ids.index(run_id) for run_id in run_ids] == [0, 1, 1, 3, 4, 4]
