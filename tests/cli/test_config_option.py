import json
from pathlib import Path

import pytest

import foldwise as fw


@pytest.fixture
def run_json(run_cli):
    def run_command(command_line):
        result = run_cli(f"{command_line} --json")
        assert result.exit_status == 0, result.stderr
        return json.loads(result.stdout)

    return run_command


def test_config_repeats_a_run_and_flags_win(run_json):
    first = run_json(
        "search loans.csv --target risk --id ref --hidden 0,2 --k 3 --no-stratify --permutations 2 --out a"
    )
    repeated = run_json("search --config a/config.toml --out b")
    assert (repeated["run_id"], repeated["permutation_test"]) == (first["run_id"], first["permutation_test"])
    assert run_json("search --config a/config.toml --k 2")["scheme"] == "2-fold"


def test_score_and_validate_write_their_own_config(run_json):
    run_json("evaluate loans.csv --target risk --hidden 0 --k 2 --out model")
    for command, options in (("score", "--target risk --score income"), ("validate model", "--by area")):
        first = run_json(f"{command} loans.csv {options}")
        config_path = Path(first["out"], "config.toml").as_posix()
        assert run_json(f"{command} --config {config_path}")["run_id"] == first["run_id"]


def test_evaluate_flags_give_the_network_of_the_estimator(run_json):
    flags = "--hidden 3x2 --trainer swarm --param iterations=5 --param activation=tanh"
    summary = run_json(f"evaluate loans.csv --target risk --k 2 {flags}")
    network = fw.NetClassifier((3, 2), "tanh", trainer=fw.Swarm(iterations=5))
    assert summary["best_score"] == fw.evaluate("loans.csv", "risk", k=2, model=network).best_score


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ("loans.csv --target risk --hidden 4,8", "takes one value of hidden"),
        ("loans.csv --target risk --param learning_rate=0.1,0.2", "takes one value of learning_rate"),
        ("loans.csv --target risk --param inertia=0.5", "--trainer swarm"),
        ("loans.csv --target risk --model tree --hidden 4", "hidden"),
        ("loans.csv", "--target is required"),
        ("--target risk", "The data is required"),
    ],
)
def test_evaluate_rejects_invalid_options(run_cli, options, expected_error):
    result = run_cli(f"evaluate {options}")
    assert result.exit_status == 2
    assert expected_error in result.stderr
