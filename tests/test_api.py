"""The docstring examples of `search`, `evaluate`, `score` and `load`."""

import doctest

import pytest

import foldwise as fw


@pytest.mark.parametrize("function_name", ["search", "evaluate", "score", "load"])
def test_docstring_has_numpy_sections_and_example_gives_documented_output(function_name):
    docstring = getattr(fw, function_name).__doc__
    for section in ("Parameters", "Returns", "Examples"):
        assert f"\n{section}\n---" in docstring
    example = doctest.DocTestParser().get_doctest(docstring, globs={}, name=function_name, filename=None, lineno=None)
    outcome = doctest.DocTestRunner().run(example)
    assert outcome.attempted
    assert not outcome.failed
