import inspect
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import foldwise as fw
from foldwise.cli.main import app
from foldwise.cli.options import add_options
from foldwise.config import Option, ReadOptions, SearchArguments, SearchConfig, accept_arguments, extract_option_group
from foldwise.evaluation.experiment_builder import build_experiment
from foldwise.utils.messages import PYTHON_ONLY_PARAMETERS, Param


@pytest.mark.parametrize("function_name", ["search", "evaluate", "score"])
def test_function_and_command_have_same_options(function_name):
    function = getattr(fw, function_name)
    parameters = inspect.signature(function).parameters
    cli_options = {parameter.name for parameter in typer.main.get_command(app).commands[function_name].params}
    assert parameters.keys() - PYTHON_ONLY_PARAMETERS == cli_options - {"json", "quiet", "no_stratify", "dry_run"}
    assert {"group", "positive", "sheet"} <= parameters.keys()
    assert all(f"\n{name} : " in function.__doc__ for name in parameters)


def test_accept_arguments_inserts_typed_parameters_before_other_sections():
    @dataclass
    class Arguments:
        data: Annotated[Any, Option("The table.", python_type="dataframe")]
        drop: Annotated[str | Sequence[str] | None, Option("A column.", python_help="Or several.")] = None
        order: Annotated[Literal["a", "b"], Option(t"Applied after {Param('drop')}.")] = "a"

    @accept_arguments(Arguments)
    def count_rows(arguments):
        """Count the rows.

        Returns
        -------
        int
        """

    assert count_rows.__doc__.splitlines() == [
        *("Count the rows.", "", "Parameters", "----------"),
        *("data : dataframe", "    The table."),
        *("drop : str or sequence of str, default=None", "    A column. Or several."),
        *("order : {'a', 'b'}, default='a'", "    Applied after `drop`."),
        *("", "Returns", "-------", "int"),
    ]


def test_flags_are_parsed_to_read_options():
    test_app = typer.Typer()
    parsed_options = []

    @test_app.command()
    @add_options(ReadOptions)
    def record_options(**options):
        parsed_options.append(ReadOptions(**options))

    CliRunner().invoke(test_app, "--missing -200 --missing ? --separator tab --skip-line 3 --keep-case")
    assert parsed_options == [ReadOptions(missing=("-200", "?"), separator="\t", skip_line=(3,), keep_case=True)]


def test_run_id_depends_on_every_search_config_field():
    arguments = SearchArguments(np.random.default_rng(0).normal(size=(30, 2)), np.arange(30) % 2)
    baseline = build_experiment(arguments, extract_option_group(arguments, SearchConfig), None)
    variants = [replace(baseline, metric=baseline.metrics["auc"])]
    variants += [
        replace(baseline, config=replace(baseline.config, **{field.name: "other"}))
        for field in fields(SearchConfig)
        if field.name != "metric"
    ]
    assert len({experiment.run_id for experiment in [baseline, *variants]}) == 1 + len(fields(SearchConfig))


def test_mypy_reports_unknown_option_and_invalid_choice(tmp_path):
    pytest.importorskip("mypy")
    script_lines = [
        "import foldwise as fw",
        "result = fw.search('t.csv', 'y', group='g', positive='Bad', sheet=2, select='one-se')",
        "low: float = result.estimate['auc'].low",
        "result.predict('new.csv', threshold=0.3, sheet='Data')",
        "fw.search('t.csv', 'y', gruop='g')",
        "fw.search('t.csv', 'y', select='worst')",
    ]
    script_path = tmp_path / "script.py"
    script_path.write_text("\n".join(script_lines))
    # With the project's configuration, mypy reuses the cache of the lint step.
    argv = [sys.executable, "-m", "mypy", str(script_path)]
    mypy_output = subprocess.run(argv, cwd=Path(__file__).parents[2], capture_output=True, text=True).stdout
    assert re.findall(r"script\.py:(\d+): error:", mypy_output) == ["5", "6"]
