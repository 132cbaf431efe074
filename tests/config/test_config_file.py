import ntpath
import os
import shutil
import tomllib
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from foldwise.config import SearchArguments, config_file
from foldwise.config.option_spec import accept_arguments
from foldwise.evaluation.record import DataDescription, RunRecord
from foldwise.evaluation.run_options import attach_options

RNG = np.random.default_rng(0)
TABLE = pl.DataFrame(RNG.normal(size=(60, 3)), list("aby")).with_columns(site=np.arange(60) % 12)
PASSWORD_URL = "postgresql://ann:s3cret@localhost/loans"


@accept_arguments(SearchArguments)
def search(arguments):
    """Return the arguments that a search would get."""
    return arguments


def write_config(text, path="run.toml"):
    Path(path).write_text(text, encoding="utf-8")
    return path


def format_config(**options):
    record = attach_options(
        RunRecord(data=DataDescription()), SearchArguments(**{"data": "t.csv", "target": "y"} | options)
    )
    return config_file.format_config_file("search", record.provenance.options, Path())


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_config_repeats_a_run_after_the_project_moves_and_after_it_is_copied():
    Path("project/data").mkdir(parents=True)
    TABLE.write_csv("project/data/table.csv")
    options = {"hidden": (2, 2), "param": {"embedding": [None, "robust"]}, "folds": fw.Folds(3, group="site")}
    result = fw.search("project/data/table.csv", "y", **options, seed=5, jobs=1, out="project/run")
    assert tomllib.loads(Path("project/run/config.toml").read_text())["data"] == "../data/table.csv"
    shutil.copy("project/run/config.toml", "copy.toml")
    assert fw.search(config="copy.toml").predictions.equals(result.predictions)
    Path("project").rename("moved")
    assert fw.search(config="moved/run/config.toml").run_id == result.run_id


def test_budget_is_written_as_rounds():
    result = fw.search(TABLE, "y", hidden=[0, 2], k=2, budget=60, jobs=1, out="run")
    document = tomllib.loads(Path("run/config.toml").read_text())
    assert "budget" not in document
    assert fw.search(TABLE, config="run/config.toml").candidates["rmse"].equals(result.candidates["rmse"])
    assert document["rounds"] == len(result.candidates)


def test_specified_options_override_the_file():
    write_config(
        '\ufeffdata = "a.csv"\ntarget = "y"\nk = 3\nrounds = 5\nlearning-curve = true\n[param]\nx = [1]\nz = [2]'
    )
    arguments = search("b.csv", config="run.toml", folds=4, budget=9, param={"z": [3]})
    assert (arguments.data, arguments.target, arguments.learning_curve) == ("b.csv", "y", True)
    assert (arguments.k, arguments.folds, arguments.rounds, arguments.budget) == (None, 4, None, 9)
    assert arguments.param == {"x": [1], "z": [3]}


def test_paths_are_relative_to_the_file_with_either_separator():
    Path("project/data").mkdir(parents=True)
    Path("project/data/table.csv").touch()
    write_config("data = 'data\\table.csv'\ntarget = 'y'\nfolds = 'fold'\nout = 'run'", "project/run.toml")
    arguments = search(config="project/run.toml")
    assert Path(arguments.data) == Path("project/data/table.csv").resolve()
    assert Path(arguments.out) == Path("project/run").resolve()
    assert arguments.folds == "fold"


def test_path_on_another_windows_drive_stays_absolute(monkeypatch):
    directory = Path().resolve()
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "isabs", ntpath.isabs)
        patch.setattr(os.path, "relpath", lambda path, _: ntpath.relpath(path, "C:/runs"))
        text = config_file.format_config_file("search", {"data": "D:/data/loans.csv"}, directory)
    assert tomllib.loads(text) == {"kind": "search", "data": "D:/data/loans.csv"}


def test_python_values_are_written_in_equivalent_forms():
    write_config(format_config(gap=timedelta(hours=2), folds=3, space={"alpha": np.array([0.5, 2])}))
    arguments = search(config="run.toml")
    assert (arguments.gap, arguments.k, arguments.space) == ("7200.000000s", 3, {"alpha": [0.5, 2]})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("data", PASSWORD_URL),
        ("data", "mssql+pyodbc:///?odbc_connect=UID%3Dann%3BPWD%3Ds3cret"),
        ("folds", PASSWORD_URL),
        ("extend", Path(PASSWORD_URL)),
        ("query", "SELECT * FROM dblink('user=ann password=s3cret', 'loans')"),
        ("group", ["s3cret", "other"]),
        ("params", {"groups": ["s3cret"]}),
        ("model", fw.NetRegressor()),
    ],
)
def test_passwords_rows_and_objects_are_omitted_and_must_be_specified_again(name, value):
    text = format_config(**{name: value})
    assert "s3cret" not in text
    with pytest.raises(fw.InputError, match=f"omits `{name}`"):
        search(config=write_config(text))
    assert getattr(search(config="run.toml", **{name: value}), name) is value


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("hiden = [4]", 'Did you mean "hidden"'),
        ('config = "other.toml"', "not an option of search"),
        ('nested = "no"', '"nested" in run.toml must be true or false'),
        ('effort = "max"', "effort must be quick, normal or thorough"),
        ('kind = "evaluate"', "is for evaluate, not search"),
        ('data = "C:\\Users\\ann.csv"', "forward slashes"),
        ('data = "C:\\temp\\new.csv"', "forward slashes"),
        ('data = "a.csv"', "target is required"),
        ("k = ", "not valid TOML"),
    ],
)
def test_invalid_file_is_rejected(text, expected_error):
    with pytest.raises(fw.InputError, match=expected_error):
        search(config=write_config(text))


def test_missing_file_is_rejected():
    with pytest.raises(fw.InputError, match="config must be a readable file"):
        search(config="absent.toml")
