import pytest
from typer.testing import CliRunner

import foldwise as fw
from foldwise.cli.main import app


@pytest.mark.parametrize(
    "command",
    [
        "search table.csv --target a --target b",
        "evaluate table.csv --target a --group center --group id",
        "folds table.csv --k 3 --k=5",
        "predict run table.csv --out a.csv --out b.csv",
        "inspect table.csv --sheet a --sheet b",
        "app --port 8001 --port 8002",
    ],
)
def test_single_valued_flag_with_two_values_is_rejected(command):
    with pytest.raises(fw.InputError, match="takes one value") as error_info:
        CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert f"--{error_info.value.parameters[0]}" == [word for word in command.split() if "--" in word][-1].split("=")[0]
