import json
import shlex
from pathlib import Path

import oslex
import polars as pl
import pyreadstat
import pytest

import foldwise as fw

IDS = ["007", "7", "000388907", "=1+1", *map(str, range(100, 136))]
SALES_CSV = "Sales\n\nid;price;day;shop\n007;1,5;31/01/2024;North\n8;-200;01/02/2024;north\n9;4,5;;North\n10;6;;South\n"


@pytest.fixture
def get_output(run_cli):
    """Return a function that runs a command, asserts that it succeeds, and returns its standard output."""

    def run_command(command_line):
        result = run_cli(command_line)
        assert result.exit_status == 0, result.stderr
        return result.stdout

    return run_command


@pytest.fixture
def inspect_csv(get_output):
    """Return a function that runs `inspect` on a file with the given text."""

    def run_inspect(csv_text, options=""):
        Path("input.csv").write_text(csv_text, encoding="utf-8")
        return get_output(f"inspect input.csv {options}")

    return run_inspect


@pytest.fixture(autouse=True)
def table(run_cli):
    """Write data.csv, and return its content."""
    frame = pl.DataFrame({"id": IDS, "x": range(40), "z": [0.5, 1.5] * 20, "y": ["[red]Bad", *["Good"] * 3] * 10})
    frame.write_csv("data.csv")
    return frame


def test_inspect_json_has_type_and_values_of_every_column(inspect_csv):
    summary = json.loads(inspect_csv(SALES_CSV, "--json --missing -200 --id id"))
    assert summary["rows"] == 4
    assert summary["read_as"] == {"header": 3, "separator": ";", "encoding": "utf-8"}
    assert [column.pop("role") for column in summary["columns"]] == ["id", "feature", "feature", "feature"]
    assert summary["columns"][0].pop("reason") == "it is the ID"
    assert summary["columns"] == [
        {"name": "id", "kind": "text", "missing": 0, "distinct": 4},
        {"name": "price", "kind": "number", "missing": 1, "min": 1.5, "max": 6, "mean": 4, "decimal": ","},
        {"name": "day", "kind": "date", "missing": 2, "min": "2024-01-31", "max": "2024-02-01", "date_order": "dmy"},
        {"name": "shop", "kind": "category", "missing": 0, "levels": {"North": 3, "South": 1}},
    ]


@pytest.mark.parametrize("names", ["n,notes,code,y", "n,notes,code,site,y"])
def test_inspect_reports_same_exclusions_as_search(inspect_csv, names):
    templates = {"n": "{0}", "notes": "item{1} was color{2} again", "code": "C-{0}", "site": "north", "y": "{3}"}
    line_template = ",".join(templates[name] for name in names.split(","))
    lines = [line_template.format(index, index % 5, index % 7, index % 2) for index in range(40)]
    csv_text = "\n".join([names, *lines])
    columns = json.loads(inspect_csv(csv_text, "--json"))["columns"]
    reasons = {column["name"]: column["reason"] for column in columns if column["role"] != "feature"}
    assert reasons == fw.evaluate("input.csv", "y", model="linear", k=2).left_out.columns
    assert "code" in reasons
    assert "35 distinct values. A feature, through its words." in inspect_csv(csv_text)


def test_inspect_text_reports_inferred_options(inspect_csv):
    text = inspect_csv(SALES_CSV)
    for expected in ('separator ";"', "Skipped line 1", "decimal separator", "read as dmy", '"North" 3, "South" 1'):
        assert expected in text
    assert "Skipped" not in inspect_csv(SALES_CSV, "--quiet")


def test_inspect_spells_flags_in_notes(inspect_csv):
    csv_text = "region,y\n" + "NA,1\nEU,0\nUS,1\n" * 5
    assert "--missing NA" in inspect_csv(csv_text)
    assert "--missing NA" in json.loads(inspect_csv(csv_text, "--json"))["notes"][0]


def test_inspect_json_is_valid_for_empty_and_infinite_columns(inspect_csv):
    csv_text = "a,b,c,d\n1,,inf,\n2,,3.5,\n"
    _, empty_column, infinite_column, date_column = json.loads(inspect_csv(csv_text, "--json --date d"))["columns"]
    assert empty_column["mean"] is None
    assert infinite_column["max"] == 3.5
    assert infinite_column["infinite"] == 1
    assert date_column["min"] is None
    assert "1 infinite" in inspect_csv(csv_text, "--date d")


def test_inspect_escapes_terminal_control_sequences(inspect_csv):
    text = inspect_csv('"a\x1b[2J\nb",n\n[red]x\x1b]0;hi\x07,1\n')
    assert "[red]x" in text
    assert not {"\x1b", "\x07"} & set(text)


def test_folds_prints_class_fractions_and_role_table(get_output):
    token_rows = [line.split() for line in get_output("folds data.csv --target y --k 2 --out f.csv").splitlines()]
    assert ["Fold", "Rows", "Trained", "on", "Good", "[red]Bad"] in token_rows
    assert ["1", "20", "20", "75.0%", "25.0%"] in token_rows
    assert ["Model", "2", "train", "TEST"] in token_rows
    assert pl.read_csv("f.csv")["row"].to_list() == list(range(1, 41))


def test_folds_preserves_ids_verbatim_and_extends_in_place(get_output, table):
    table[:30].write_csv("old.csv")
    get_output("folds old.csv --id id --target y --k 5 --out f.csv")
    original_text = Path("f.csv").read_text()
    summary = json.loads(get_output("folds data.csv --target y --extend f.csv --json"))
    assert summary["extended"] == {"kept": 30, "new": 10, "absent": 0}
    assert Path("f.csv").read_text().startswith(original_text)
    assert [line.split(",")[0] for line in original_text.splitlines()[:5]] == ["id", "007", "7", "000388907", "'=1+1"]


def test_fold_file_from_csv_extends_from_spss_and_excel(get_output, table):
    float_id_table = table.with_columns(id=pl.col("x") * 1.0 + 1000)
    float_id_table.cast({"id": int}).write_csv("old.csv")
    float_id_table.write_excel("new.xlsx")
    pyreadstat.write_sav(float_id_table.to_pandas(), "new.sav")
    get_output("folds old.csv --id id --out f.csv")
    for filename in ("new.xlsx", "new.sav"):
        assert json.loads(get_output(f"folds {filename} --extend f.csv --json"))["extended"]["kept"] == 40


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ("--out f.csv --seed 1 --table t.csv", "already exists"),
        ("--out g.csv --table f.csv", "already exists"),
        ("--out data.csv --force", "is an input"),
        ("--out g.csv --table g.csv", "both"),
        ("--out g.csv --stratify y --no-stratify", "contradict"),
        ("--out g.csv --scheme loo --k 10", "--k does not apply"),
        ("--out g.csv --folds f.csv --repeats 2", "--repeats does not apply"),
        ("--out g.csv --task ranking", "--task must be classification or regression"),
        ("", "--out"),
    ],
)
def test_folds_changes_no_file_on_invalid_options(run_cli, read_all_files, options, expected_error):
    assert run_cli("folds data.csv --out f.csv").exit_status == 0
    original_files = read_all_files()
    result = run_cli(f"folds data.csv {options}")
    assert result.exit_status == 2
    assert expected_error in result.stderr
    assert read_all_files() == original_files


def test_folds_overwrites_identical_file_and_different_file_with_force(get_output):
    for options in ("", "", "--k 3 --force"):
        get_output(f"folds data.csv --out f.csv {options}")
    assert pl.read_csv("f.csv")["fold"].max() == 3


def test_folds_match_those_of_run_that_drops_columns(get_output):
    from sklearn.dummy import DummyClassifier

    get_output("folds data.csv --target y --k 4 --seed 3 --out f.csv")
    fw.evaluate("data.csv", "y", model=DummyClassifier(), folds=4, seed=3, drop=["id", "z"], progress=False).save("run")
    assert Path("run/folds.csv").read_text() == Path("f.csv").read_text()


def test_folds_preserves_value_labels_in_spss_output(get_output, reference):
    input_path = reference / "spss/bankloan.sav"
    command_line = f"folds {shlex.quote(str(input_path))} --target default --table t.sav --out f.csv --json"
    summary = json.loads(get_output(command_line))
    output_frame, output_metadata = pyreadstat.read_sav("t.sav")
    _, input_metadata = pyreadstat.read_sav(input_path)
    assert summary["rows"] == 700
    assert summary["rows_without_target"] == 150
    assert output_metadata.variable_value_labels == input_metadata.variable_value_labels
    assert output_frame["fold"].tolist() == pl.read_csv("f.csv")["fold"].to_list()


def test_folds_suggests_id_column_for_positional_fold_file(get_output):
    assert "cannot be extended. To allow that, use --id id." in get_output("folds data.csv --target y --out f.csv")
    assert "cannot be extended" not in get_output("folds data.csv --target y --id id --out g.csv")


@pytest.mark.parametrize("options", ["--extend f.csv", "--folds f.csv --out g.csv"])
@pytest.mark.parametrize("modified_filename", ["loans.csv", "f.csv"])
def test_folds_rejects_ids_that_lost_leading_zeros(run_cli, read_all_files, modified_filename, options):
    run_cli("folds loans.csv --target risk --id ref --out f.csv")
    pl.read_csv(modified_filename, schema_overrides={"ref": pl.Int64}).write_csv(modified_filename)
    original_files = read_all_files()
    result = run_cli(f"folds loans.csv --target risk {options}")
    assert result.exit_status == 2
    assert '"0000"' in result.stderr
    assert "zeros" in result.stderr
    assert read_all_files() == original_files


def test_suggested_flag_quotes_column_name_for_shell(run_cli):
    column_name = "$(touch x) `it's`"
    pl.read_csv("loans.csv").rename({"ref": column_name}).write_csv("loans.csv")
    run_cli(f"folds loans.csv --id {shlex.quote(column_name)} --out f.csv")
    stderr = run_cli("folds loans.csv --id income --extend f.csv").stderr
    assert oslex.split(stderr.rpartition("Use ")[2].removesuffix(".\n")) == ["--id", column_name]


def test_file_name_with_brackets_is_not_a_pattern(run_cli):
    Path("loans2.csv").write_text("other\n1\n2\n")
    Path("loans.csv").rename("loans[2024].csv")
    assert run_cli("inspect loans[2024].csv").stdout.startswith("loans[2024].csv: 120 rows")
