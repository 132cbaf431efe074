import json
import shlex

import pytest

from foldwise.config import SearchConfig
from foldwise.config.option_spec import get_option


def test_flag_constrains_positive_class_and_is_reported(run_cli):
    command = "evaluate loans.csv --target risk --id ref --k 2 --monotonic income=-1"
    assert 'the probability of "Bad" never rises as "income" rises' in run_cli(f"{command} --out run").stdout
    repeated = run_cli("evaluate --config run/config.toml --out repeated --json")
    assert json.loads(repeated.stdout)["monotonic"] == {"income": -1}


@pytest.mark.parametrize(
    ("cli_values", "expected"),
    [
        (["a=1,b=-1", "c = +1"], {"a": 1, "b": -1, "c": 1}),
        (["income, net=-1"], {"income, net": -1}),
        (["age>=65=1"], {"age>=65": 1}),
    ],
)
def test_flag_accepts_lists_and_names_with_separators(cli_values, expected):
    assert get_option(SearchConfig.__dataclass_fields__["monotonic"].type).cli_parser(cli_values) == expected


@pytest.mark.parametrize(
    ("value", "expected_error"),
    [
        ("income", "--monotonic income=1"),
        ("income=up", "--monotonic must be 1 (increasing)"),
        ("income=1,income=-1", "two directions"),
        ("area=1", "categorical"),
    ],
)
def test_invalid_flag_exits_with_status_2(run_cli, value, expected_error):
    result = run_cli(f"search loans.csv --target risk --id ref --monotonic {shlex.quote(value)}")
    assert result.exit_status == 2
    assert expected_error in " ".join(result.stderr.split())
