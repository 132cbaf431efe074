import shlex
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

from foldwise.cli.main import main


class CommandResult(NamedTuple):
    exit_status: int
    stdout: str
    stderr: str


def split_arguments(command_line):
    """Split as a POSIX shell does, but keep backslashes, which separate the parts of a Windows path."""
    lexer = shlex.shlex(command_line, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = lexer.escape = ""
    return list(lexer)


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """Change to a directory that contains loans.csv, and return a function that runs a command in this process."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    income = rng.normal(size=120).round(3)
    area = rng.choice(["north", "south"], 120)
    risk = np.where(income + (area == "north") + rng.normal(0, 0.4, 120) < 0, "Bad", "Good")
    ids = [f"{index:04}" for index in range(120)]
    pl.DataFrame({"ref": ids, "income": income, "area": area, "risk": risk}).write_csv("loans.csv")

    def run_command(command_line):
        monkeypatch.setattr(sys, "argv", ["foldwise", *split_arguments(command_line)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return CommandResult(exit_info.value.code, *capsys.readouterr())

    return run_command


@pytest.fixture
def read_all_files():
    """Return a function that reads every file under the working directory, for comparing before and after."""
    return lambda: {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
