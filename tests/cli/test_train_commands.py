import csv
import json
import os
from pathlib import Path

import pytest


def read_csv_rows(path):
    with open(path, encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_search_writes_run_that_predict_uses(run_cli, caplog):
    search = run_cli("search loans.csv --target risk --positive Bad --id ref --hidden 2,4x3 --out run")
    assert search.exit_status == 0
    assert 'binary classification, positive class "Bad"' in search.stdout
    assert "Selection score" in search.stdout
    assert "100%" in search.stderr
    assert {"result.json", "folds.csv", "predictions.csv", "model.zip"} <= set(os.listdir("run"))

    Path("new.csv").write_text("area,extra,ref,income\nnorth,x,007,2.5\nwest,y,7,-3\nsouth,z,=1+1,\n")
    assert run_cli("predict run new.csv --out scored.csv").exit_status == 0
    predictions = read_csv_rows("scored.csv")
    assert '"west"' in caplog.text
    assert [(row["ref"], row["prediction"]) for row in predictions[:2]] == [("007", "Good"), ("7", "Bad")]
    assert not predictions[2]["ref"].startswith("=")
    for row in predictions:
        assert float(row["probability_Bad"]) + float(row["probability_Good"]) == pytest.approx(1)

    Path("short.csv").write_text("ref,area\n1,north\n")
    for arguments, expected_error in (("short.csv --out x.csv", '"income"'), ("new.csv --out new.csv", "overwrite")):
        result = run_cli(f"predict run {arguments}")
        assert result.exit_status == 2
        assert expected_error in result.stderr
    assert not Path("x.csv").exists()


@pytest.mark.parametrize(
    ("command_line", "metric"),
    [
        ("search loans.csv --target risk --hidden 3 --param learning_rate=0.01,0.1 --param optimizer=sgd", "accuracy"),
        ("evaluate loans.csv --target income --k 4 --model net --model linear", "rmse"),
        ("demo", "auc"),
    ],
)
def test_json_option_prints_exactly_one_object(run_cli, command_line, metric):
    result = run_cli(f"{command_line} --json --quiet")
    assert result.exit_status == 0
    assert result.stderr == ""
    payload = json.loads(result.stdout)
    assert {"rows", "task", "positive", "findings", "best_params", "best_score"} <= payload.keys()
    estimate = payload["estimate"][metric]
    assert estimate["low"] < estimate["value"] < estimate["high"]
    assert payload["out"].startswith("runs")


def test_search_summary_lists_each_trainer(run_cli):
    trainer_options = "--trainer backprop --trainer swarm --trainer genetic"
    summary = run_cli(f"search loans.csv --target risk --k 3 {trainer_options} --hidden 2").stdout
    trainer_lines = summary.split("Each trainer")[1].splitlines()[2:5]
    assert {line.split()[0] for line in trainer_lines} == {"backprop", "swarm", "genetic"}


def test_search_extends_fold_file(run_cli):
    Path("old.csv").write_text("".join(Path("loans.csv").read_text().splitlines(keepends=True)[:81]))
    run_cli("folds old.csv --target risk --id ref --k 4 --out folds.csv")
    original_folds = read_csv_rows("folds.csv")
    assert run_cli("search loans.csv --target risk --id ref --extend folds.csv --hidden 2 --out run").exit_status == 0
    extended_folds = read_csv_rows("folds.csv")
    for path in ("run/folds.csv", "run/predictions.csv"):
        assignment = [(row["ref"], row["fold"]) for row in read_csv_rows(path)]
        assert assignment == [(row["ref"], row["fold"]) for row in extended_folds]
    assert extended_folds[:80] == original_folds


@pytest.mark.parametrize(
    ("content", "options", "expected_error"),
    [
        (None, "--target Risc", 'Did you mean "risk"'),
        (None, "--target risk --positive Awful", '"Awful"'),
        (None, "--target risk --param learnig_rate=0.1", 'Did you mean "learning_rate"'),
        (None, "--target risk --param epochs=many", "epochs must be"),
        (None, "--target risk --param epochs", "no values"),
        (None, "--target risk --hidden 4,big", "hidden must be"),
        (None, "--target risk --trainer swarm --param momentum=0.9", "belongs to backprop"),
        (None, "--target risk --model forrest", 'Did you mean "forest"'),
        (None, "--target risk --task regression", "needs numbers"),
        (None, "--target risk --metric rmse", "needs a target of numbers"),
        (b"x,y\n" + b"1,a\n2,a\n" * 10, "--target y", "only one class"),
        (b"x,y\n" + b"1,a\n2,b\n" * 4, "--target y", "10 folds from 8 rows"),
        (b"x,y\ninf,a\n" + b"1,a\n2,b\n" * 10, "--target y", "infinite"),
        (b"", "--target y", "empty"),
        (bytes(range(256)) * 9, "--target y", "loans.csv"),
    ],
)
def test_search_prints_one_error_and_writes_nothing_on_invalid_input(run_cli, content, options, expected_error):
    if content is not None:
        Path("loans.csv").write_bytes(content)
    result = run_cli(f"search loans.csv {options} --out runs/new")
    assert result.exit_status == 2
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 1
    assert expected_error in result.stderr
    assert os.listdir() == ["loans.csv"]


@pytest.mark.parametrize(
    "option_template",
    [
        *("--k {}", "--repeats {}", "--scheme bootstrap --repeats {}", "--jobs {}", "--seed {}0", "--hidden {}"),
        *("--param members={}", "--param epochs={}0", "--trainer swarm --param population={}"),
        *("--trainer swarm --param iterations={}0", "--trainer genetic --param generations={}0"),
    ],
)
@pytest.mark.parametrize("huge_integer", [10**9, 10**20])
def test_search_rejects_huge_integer_option(run_cli, option_template, huge_integer):
    result = run_cli(f"search loans.csv --target risk {option_template.format(huge_integer)}")
    assert result.exit_status == 2
    assert result.stderr.count("\n") == 1


def test_search_and_predict_succeed_on_spss_credit_table(run_cli, reference):
    input_path = reference / "spss/tree_credit_es.sav"
    search = run_cli(f"search {input_path} --target Valoración_credito --positive Malo --out run --json")
    payload = json.loads(search.stdout)
    assert payload["rows"] == 2464
    assert payload["positive"] == "Malo"
    assert payload["estimate"]["auc"]["low"] > 0.86
    assert run_cli(f"predict run {input_path} --out scored.csv").exit_status == 0
    assert {row["prediction"] for row in read_csv_rows("scored.csv")} == {"Malo", "Bueno"}


def test_dry_run_checks_options_and_counts_candidates_without_writing(run_cli, read_all_files):
    files = read_all_files()
    command = "search loans.csv --target risk --hidden 2,4 --param momentum=0,0.5,0.9 --k 3 --dry-run"
    plan = json.loads(run_cli(f"{command} --json").stdout)
    assert [plan[key] for key in ("candidates", "splits", "rows", "positive")] == [6, 3, 120, "Bad"]
    assert "6 candidates on 3 splits, in about" in run_cli(command).stdout
    assert "--threshold" in run_cli(f"{command} --threshold 2").stderr
    assert read_all_files() == files


def test_predict_suggests_renaming_that_restores_predictions(run_cli):
    run_cli("evaluate loans.csv --target risk --model baseline --k 2 --out run")
    Path("new.csv").write_text(Path("loans.csv").read_text().replace("income", "Income_EUR"))
    error = run_cli("predict run new.csv --out new-scored.csv").stderr
    assert 'Did you mean "Income_EUR"? If so, use --rename Income_EUR=income.' in error
    assert run_cli("predict run new.csv --rename Income_EUR=income --out new-scored.csv").exit_status == 0
