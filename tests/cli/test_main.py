import os
import subprocess
import sys

import pytest

import foldwise as fw


@pytest.mark.parametrize(
    ("command_line", "required_module", "forbidden_modules"),
    [
        ("--help", "typer", {"numpy", "polars", "numba", "sklearn", "msgspec", "rich", "foldwise.config"}),
        ("search --help", "typer", {"numpy", "polars", "numba", "sklearn", "msgspec", "rich"}),
        ("inspect loans.csv", "polars", {"sklearn", "numba", "pandas", "scipy"}),
        ("folds loans.csv --target=risk --out=f.csv", "polars", {"sklearn", "numba"}),
        ("search loans.csv --target risk --hidden 2", "typer", {"sklearn", "pandas"}),
    ],
)
def test_command_does_not_import_unneeded_libraries(run_cli, command_line, required_module, forbidden_modules):
    argv = [sys.executable, "-X", "importtime", "-m", "foldwise", *command_line.split()]
    import_log = subprocess.run(argv, capture_output=True, text=True, check=True).stderr
    imported_modules = {line.split("|")[-1].strip() for line in import_log.splitlines()}
    assert required_module in imported_modules
    assert not imported_modules & forbidden_modules


def test_every_path_option_expands_home_directory(run_cli, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    for command_line in (
        "folds loans.csv --target risk --id ref --k 2 --out=~/f.csv --table=~/t.csv",
        "folds loans.csv --target risk --extend=~/f.csv",
        "evaluate ~/t.csv --target risk --folds=~/f.csv --jobs 1 --out=~/run",
        "predict ~/run ~/t.csv --out=~/s.csv",
        "report ~/run --out=~/page.html",
    ):
        assert run_cli(command_line).exit_status == 0, command_line
    fw.load("~/run").save("~/copy")
    assert sorted(os.listdir("home")) == ["copy", "f.csv", "page.html", "run", "s.csv", "t.csv"]
    assert sorted(os.listdir()) == ["home", "loans.csv"]


def test_command_help_lists_options_under_their_panels(run_cli):
    help_text = run_cli("search --help").stdout
    positions = [help_text.index(text) for text in ("Arguments:", "Columns:", "--target", "Folds:", "--scheme")]
    assert positions == sorted(positions)


def test_misspelled_command_gets_suggestion(run_cli):
    outcome = run_cli("serch")
    assert outcome.exit_status == 2
    assert "Did you mean 'search'?" in outcome.stderr
