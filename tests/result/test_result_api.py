"""The flat attributes, the rendered messages and the docstring examples of `Result`."""

import doctest
import pickle
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from foldwise.result import Result, curves
from foldwise.result import result as result_module
from foldwise.utils.finding import Finding
from foldwise.utils.messages import Message, Param

RNG = np.random.default_rng(0)
TABLE = pl.DataFrame({"x": RNG.normal(size=120), "noise": RNG.normal(size=120)}).with_columns(
    y=pl.col("x") + pl.col("noise") > 0
)
OPTIONAL_SECTIONS = ("search", "explanation", "validation", "external_scores", "model_file")
DOCTESTS = [
    test for module in (result_module, curves) for test in doctest.DocTestFinder().find(module) if test.examples
]


@pytest.fixture(scope="module")
def results_by_kind(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    evaluation = fw.evaluate(TABLE, "y", drop="noise", model="linear", k=3, out=directory)
    return {
        "search": fw.search(TABLE, "y", drop="noise", hidden=[2], k=3),
        "evaluate": evaluation,
        "score": fw.score(TABLE, "y", score="x"),
        "validate": evaluation.validate(TABLE),
        "model": fw.load(directory / "model.zip"),
    }


@pytest.mark.parametrize(
    ("kind", "expected_sections"),
    [
        ("search", ["search", "explanation"]),
        ("evaluate", ["search", "explanation"]),
        ("score", ["external_scores"]),
        ("validate", ["validation"]),
        ("model", ["model_file"]),
    ],
)
def test_record_has_only_sections_of_its_kind(results_by_kind, kind, expected_sections):
    result = results_by_kind[kind]
    assert result.kind == kind
    assert [name for name in OPTIONAL_SECTIONS if getattr(result.record, name) is not None] == expected_sections


def test_attributes_of_absent_sections_are_empty(results_by_kind):
    result = results_by_kind["score"]
    assert result.candidates.is_empty()
    assert result.importance.is_empty()
    assert result.drift.is_empty()
    assert (result.best_params, result.models, result.development, result.score_profile) == ({}, {}, {}, {})
    assert (result.select, result.chosen, result.selection_score, result.verdict) == ("best", 0, None, "")


@pytest.mark.parametrize("kind", ["search", "evaluate", "score", "validate", "model"])
def test_pickle_round_trip_preserves_result(results_by_kind, kind):
    result = results_by_kind[kind]
    restored = pickle.loads(pickle.dumps(result))
    assert restored.to_dict() == result.to_dict()
    assert restored.predictions.equals(result.predictions)


@pytest.mark.parametrize(
    ("command", "expected_text"),
    [("foldwise search t.csv", "Use --date-order dmy."), ("fw.search(data)", "Use date_order='dmy'.")],
)
def test_messages_are_rendered_for_interface_that_started_run(results_by_kind, command, expected_text):
    message = Message(t"Use {Param('date_order', 'dmy')}.")
    record = results_by_kind["search"].record
    record = replace(
        record,
        provenance=replace(record.provenance, command=command),
        data=replace(record.data, notes=[message]),
        explanation=replace(record.explanation, importance_note=message),
        findings=[Finding("leak", message, message)],
    )
    result = Result(record)
    texts = [result.notes[0], result.importance_note, result.findings[0].message, result.findings[0].remedy]
    assert texts == [expected_text] * 4
    assert {type(text) for text in texts} == {str}


def test_every_public_method_has_example():
    methods = {getattr(Result, name) for name in dir(Result) if name[0] != "_" and callable(getattr(Result, name))}
    names_with_examples = {test.name.rpartition(".")[2] for test in DOCTESTS}
    assert {method.__name__ for method in methods} <= names_with_examples


@pytest.mark.parametrize("docstring_test", DOCTESTS, ids=lambda test: test.name.rpartition(".")[2])
def test_docstring_example_gives_documented_output(docstring_test, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert doctest.DocTestRunner().run(docstring_test).failed == 0
