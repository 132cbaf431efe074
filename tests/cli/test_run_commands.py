import json
from pathlib import Path

import openpyxl
import polars as pl
import pytest

EVALUATE_COMMAND = "evaluate loans.csv --target risk --id ref --model linear --k 3 --no-importance --out run"
SEARCH_COMMAND = "search loans.csv --target risk --id ref --hidden 2 --k 2 --jobs 1 --out run"


def test_validate_prints_json_and_writes_report(run_cli):
    evaluation = json.loads(run_cli(f"{EVALUATE_COMMAND} --threshold 0.3 --by area --json").stdout)
    assert evaluation["at_threshold"]["threshold"] == 0.3

    on_training_rows = json.loads(run_cli("validate run loans.csv --out overlap --json").stdout)
    assert on_training_rows["status"] == "inconclusive"
    assert on_training_rows["findings"][0]["code"] == "rows_in_training"

    training_rows = pl.read_csv("loans.csv")
    training_rows.with_columns(pl.col("ref") + 1000, pl.col("income") - 1e-4).write_csv("new.csv")
    validation = json.loads(run_cli("validate run new.csv --by area --json").stdout)
    assert validation["rows"] == 120
    assert validation["at_threshold"]["threshold"] == 0.3
    assert validation["development"]["calibration_slope"].keys() >= {"value", "low", "high"}
    assert [row["psi"] < 1e-9 for row in validation["drift"]] == [True, True]
    segments = [(segment["column"], segment["level"]) for segment in validation["segments"]]
    assert segments == [("area", "north"), ("area", "south")]
    assert "Metrics on new rows and in development" in Path(validation["report"]).read_text(encoding="utf-8")

    assert json.loads(run_cli("report run --threshold 0.6 --json").stdout)["at_threshold"]["threshold"] == 0.6
    assert "decision threshold is 0.3." in run_cli("predict run loans.csv --out scored.csv").stdout
    assert "different run" in run_cli(f"{EVALUATE_COMMAND} --threshold 0.4").stderr


def test_predict_copies_kept_columns_verbatim_and_as_text_in_workbook(run_cli):
    run_cli(EVALUATE_COMMAND)
    notes = ["=1+1", "{=A1}", "https://example.com", "007"]
    lines = [f"0{index},1.50,NORTH,{note},{index}.5,x" for index, note in enumerate(notes)]
    Path("new.csv").write_text("\n".join(["ref,income,area,note,amount,prediction", *lines]))
    assert run_cli("predict run new.csv --keep income --keep area --out scored.csv").exit_status == 0
    assert Path("scored.csv").read_text(encoding="utf-8").splitlines()[1].startswith("00,1.50,NORTH,")

    assert run_cli("predict run new.csv --keep all --out scored.xlsx").exit_status == 0
    header, *cell_rows = openpyxl.load_workbook("scored.xlsx").active.rows
    assert [cell.value for cell in header][3:7] == ["note", "amount", "prediction", "prediction_"]
    note_cells = [cells[3] for cells in cell_rows]
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in note_cells] == [
        (note, "s", None) for note in notes
    ]
    assert [cell.value for cell in cell_rows[1]][:5] == ["01", "1.50", "NORTH", "{=A1}", 1.5]
    assert 'Did you mean "note"' in run_cli("predict run new.csv --keep noet --out other.csv").stderr


def test_predict_writes_escaped_reasons_without_training_table(run_cli):
    pl.read_csv("loans.csv").rename({"income": "=income"}).write_csv("loans.csv")
    run_cli(EVALUATE_COMMAND)
    Path("loans.csv").rename("new.csv")
    assert run_cli("predict run new.csv --reasons 2 --out scored.csv").exit_status == 0
    assert run_cli("predict run new.csv --reasons 1 --out scored.csv").exit_status == 0
    reasons = pl.read_csv("scored.csv")["reason_1"]
    assert reasons.str.contains(r"^('=income = \S+|area = (north|south)) (raises|lowers) the probability of").all()


def test_predict_overwrites_previous_output_only_if_no_column_or_sheet_is_lost(run_cli):
    run_cli("evaluate loans.csv --target income --id ref --model linear --k 3 --no-importance --out run")
    for filename in ("scored.csv", "scored.xlsx"):
        command_line = f"predict run loans.csv --keep area --interval 0.9 --out {filename}"
        assert run_cli(command_line).exit_status == 0
        assert run_cli(command_line).exit_status == 0
        assert run_cli(f"{command_line} --keep all").exit_status == 0
        assert "already exists" in run_cli(command_line).stderr  # It would drop the columns of --keep all.
    predictions = pl.read_csv("scored.csv")
    assert 0.85 < predictions["income"].is_between(predictions["low"], predictions["high"]).mean() < 0.97

    workbook = openpyxl.load_workbook("scored.xlsx")
    workbook.create_sheet("My notes")
    workbook.save("scored.xlsx")
    assert "already exists" in run_cli(f"{command_line} --keep all").stderr
    assert "at most 0.99" in run_cli("predict run loans.csv --interval 90 --out other.csv").stderr


@pytest.mark.parametrize("extension", ["csv", "tsv", "parquet", "sav"])
def test_predict_requires_force_for_other_files_and_never_overwrites_inputs(run_cli, read_all_files, extension):
    run_cli(SEARCH_COMMAND)
    pl.read_csv("loans.csv")[:20].write_csv("new.csv")
    for _ in range(2):
        assert run_cli(f"predict run new.csv --out s.{extension}").exit_status == 0
    run_cli("predict run new.csv --out edited.csv")
    pl.read_csv("edited.csv").with_columns(note=pl.lit("called")).write_csv("edited.csv")

    original_files = read_all_files()
    for output_arguments in ("loans.csv", "edited.csv", "new.csv --force", "run/predictions.csv --force"):
        result = run_cli(f"predict run new.csv --out {output_arguments}")
        assert result.exit_status == 2
        assert str(Path(output_arguments.split()[0])) in result.stderr
    assert read_all_files() == original_files
    assert run_cli("predict run new.csv --out edited.csv --force").exit_status == 0


def test_rerun_and_report_preserve_edited_files_and_restore_deleted_ones(run_cli, caplog):
    run_cli(SEARCH_COMMAND)
    edited_paths = [Path("run/candidates.csv"), Path("run/report.html")]
    for path in edited_paths:
        with path.open("a") as file:
            file.write("my note")
    Path("run/folds.csv").unlink()
    for _ in range(2):
        assert run_cli(SEARCH_COMMAND).exit_status == 0
        assert all(path.read_text(encoding="utf-8").endswith("my note") for path in edited_paths)
    assert "candidates.csv has been edited" in caplog.text
    assert "predictions.csv" not in caplog.text
    assert Path("run/folds.csv").exists()

    assert "edited" in run_cli("report run").stderr
    for command_line in ("report run --force", "report run --revenue 5 --cost 1", "report run"):
        assert run_cli(command_line).exit_status == 0


def test_export_writes_verified_model_and_requires_force_to_overwrite(run_cli):
    run_cli("evaluate loans.csv --target risk --id ref --model linear --k 2 --out run")
    result = run_cli("export run --out model.sql --dialect SQLite --table loans --json")
    assert result.exit_status == 0
    assert json.loads(result.stdout)["check"]["difference"] < 1e-5
    assert 'FROM "loans"' in Path("model.sql").read_text(encoding="utf-8")
    Path("model.onnx").write_text("unrelated content")
    assert run_cli("export run --out model.onnx").exit_status == 2
    assert run_cli("export run/model.zip --out model.onnx --force").exit_status == 0
