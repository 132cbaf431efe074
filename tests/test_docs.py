"""Every `sh` and `python` example in the manual runs, page by page, on synthetic tables like those it describes."""

import json
import re
import shlex
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
import pyreadstat
import pytest
from typer.main import get_command

import foldwise as fw
from foldwise.cli.main import app, main

PROJECT_ROOT = Path(__file__).parents[1]
PAGE_PATHS = [PROJECT_ROOT / "README.md", *sorted(PROJECT_ROOT.glob("docs/**/*.md"))]
PAGE_TEXTS = {path.name: path.read_text(encoding="utf-8") for path in PAGE_PATHS}
EXAMPLES = {name: re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL) for name, text in PAGE_TEXTS.items()}
NOTEBOOK_PATH = PROJECT_ROOT / "docs" / "from-table-to-model.ipynb"


def write_example_tables():
    rng = np.random.default_rng(0)
    income = rng.lognormal(3, 0.4, 240).round(1)
    region = rng.integers(1, 4, 240)
    rating = (np.log(income) + rng.normal(0, 0.3, 240) > 2.9).astype(float)
    loans = pl.DataFrame({"Ref": np.arange(1001, 1241), "Income": income, "Region": region, "Rating": rating})
    value_labels = {"Rating": {0: "Bad", 1: "Good"}, "Region": {1: "North", 2: "South", 3: "West"}}
    pyreadstat.write_sav(loans[:200], "loans.sav", variable_value_labels=value_labels)
    pyreadstat.write_sav(loans[20:], "next_month.sav", variable_value_labels=value_labels)
    loans[200:].drop("Rating").write_csv("applicants.csv")
    with closing(sqlite3.connect("bank.db", autocommit=True)) as connection:
        for name, rows in (("loans", loans[:200]), ("applicants", loans[200:])):
            connection.execute(f"CREATE TABLE {name} ({', '.join(loans.columns)})")
            connection.executemany(f"INSERT INTO {name} VALUES (?, ?, ?, ?)", rows.rows())
    loans.select(status="Rating", points="Income", fold="Region").write_csv("scores.csv")

    patient = np.repeat(np.arange(30), 10)
    marker = rng.normal(size=300).round(2)
    outcome = (marker + rng.normal(size=300) > 1.5).astype(int)
    visits = pl.DataFrame({"patient": patient, "age": 40 + patient, "marker": marker, "outcome": outcome})
    visits.write_csv("visits.csv")
    visits[:150].with_columns(pl.col("patient") + 100, pl.col("marker") + 0.125).write_csv("site_b.csv")


def get_anchors(page_text):
    """Return the anchors that GitHub generates for a page's headings."""
    headings = re.findall(r"^#+ (.*)", page_text, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def read_notebook_code_cells():
    notebook = json.loads(NOTEBOOK_PATH.read_text(encoding="utf-8"))
    return [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]


@pytest.mark.parametrize("page_name", [name for name, examples in EXAMPLES.items() if examples])
def test_page_examples_run_without_error(page_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_example_tables()
    namespace = {"__name__": "__main__"}
    for language, source in EXAMPLES[page_name]:
        if language == "python":
            exec(source, namespace)
            continue
        for command_line in source.splitlines():
            monkeypatch.setattr(sys, "argv", shlex.split(command_line, comments=True))
            with pytest.raises(SystemExit) as exit_info:
                main()
            assert not exit_info.value.code, command_line


def test_notebook_runs_and_its_export_matches_predict(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    namespace = {}
    for cell in read_notebook_code_cells():
        exec("".join(cell["source"]), namespace)
    assert namespace["max_difference"] < 1e-4


def test_notebook_is_executed_in_order_without_errors_or_absolute_paths():
    cells = read_notebook_code_cells()
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert outputs
    assert not [output for output in outputs if output["output_type"] == "error" or output.get("name") == "stderr"]
    assert not re.findall(r"/(?:tmp|home|root|work|var|Users)/|\b[A-Z]:\\\\", json.dumps(outputs))


def test_navigation_and_contents_list_every_page():
    page_names = PAGE_TEXTS.keys() - {"README.md", "index.md"}
    for listing in ((PROJECT_ROOT / "zensical.toml").read_text(encoding="utf-8"), PAGE_TEXTS["index.md"]):
        assert page_names <= set(re.findall(r"[\w-]+\.md", listing))


def test_api_reference_lists_every_export():
    assert sorted(re.findall(r"^::: foldwise\.(\w+)", "".join(PAGE_TEXTS.values()), re.MULTILINE)) == fw.__all__


def test_manual_mentions_every_flag():
    parameters = [parameter for command in get_command(app).commands.values() for parameter in command.params]
    flags = {name for parameter in parameters for name in parameter.opts if name.startswith("--")}
    assert flags <= set(re.findall(r"--[\w-]+", "".join(PAGE_TEXTS.values())))


def test_relative_links_resolve_to_files_and_headings():
    for page_path in PAGE_PATHS:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGE_TEXTS[page_path.name]):
            target_path = page_path.parent / (target or page_path.name)
            assert target_path.exists(), (page_path.name, target)
            assert anchor in ["", *get_anchors(PAGE_TEXTS.get(target_path.name, ""))], (page_path.name, anchor)
