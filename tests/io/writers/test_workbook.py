import csv
import shutil
import subprocess
from datetime import date, datetime

import openpyxl
import polars as pl
import pytest

from foldwise.io.writers.workbook import write_workbook

FRAME = pl.DataFrame(
    {
        "probability": [0.265, 0.004],
        "amount": [1234.5, -2.0],
        "account": [123456789012345, 7],
        "barcode": [4006381333931.0, None],
        "day": [date(2024, 1, 31), None],
        "time": [datetime(2024, 1, 31, 12, 30), None],
        "reason": ["income = 52,000 raises the probability by 12 points", "=1+1"],
        "都市": ["東京都千代田区丸の内", None],
    }
)


@pytest.fixture
def workbook_path(tmp_path):
    path = tmp_path / "scored.xlsx"
    write_workbook([FRAME], path, None)
    return path


@pytest.mark.skipif(shutil.which("soffice") is None, reason="LibreOffice is not installed")
def test_libreoffice_displays_decimals_and_long_integers(workbook_path, tmp_path):
    csv_filter = "csv:Text - txt - csv (StarCalc):44,34,76,1,,1033,false,true,true"  # UTF-8, with cells as displayed.
    profile_option = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    command = ["soffice", profile_option, "--headless", "--convert-to", csv_filter, "--outdir", tmp_path, workbook_path]
    subprocess.run(command, check=True, capture_output=True, timeout=120)
    _, first_row, second_row = csv.reader(workbook_path.with_suffix(".csv").read_text("utf-8").splitlines())
    assert first_row[:6] == ["0.265", "1234.5", "123456789012345", "4006381333931", "2024-01-31", "2024-01-31 12:30:00"]
    assert second_row == ["0.004", "-2", "7", "", "", "", "=1+1", ""]


def test_fractional_columns_have_general_format(workbook_path):
    sheet = openpyxl.load_workbook(workbook_path).active
    assert [sheet["A2"].number_format, sheet["B2"].number_format] == ["General", "General"]


@pytest.mark.parametrize(("column", "text_width"), [("A", 12), ("C", 15), ("F", 19), ("G", 51), ("H", 20)])
def test_column_width_fits_longest_cell(workbook_path, column, text_width):
    width = openpyxl.load_workbook(workbook_path).active.column_dimensions[column].width
    assert text_width < width < text_width + 4
