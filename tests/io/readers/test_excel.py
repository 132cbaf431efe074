from datetime import date, time

import pytest
import xlsxwriter

from foldwise.io import Column, load_table, read_table
from foldwise.utils.exceptions import InputError


@pytest.fixture
def write_workbook(tmp_path):
    """Return a function that writes one sheet per keyword, with its rows starting in column B."""

    def write(*, merged_ranges=(), number_format=None, **rows_by_sheet):
        path = tmp_path / "book.xlsx"
        with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as workbook:
            cell_format = workbook.add_format({"num_format": number_format}) if number_format else None
            for sheet_name, rows in rows_by_sheet.items():
                sheet = workbook.add_worksheet(sheet_name)
                for merged_range in merged_ranges:
                    sheet.merge_range(merged_range, "")
                for row_index, row in enumerate(rows):
                    sheet.write_row(row_index, 1, row, cell_format)
        return path

    return write


def test_cell_values_are_preserved_below_title(write_workbook):
    rows = [[7, 1.23456789012e-8, date(2024, 3, 4), time(1, 0)], ["007", 1.234, date(2024, 4, 3), time(2, 0)]]
    table = load_table(write_workbook(Data=[[], ["Results"], ["id", "x", "day", "at"], *rows]), raw_columns=["id"])
    assert table.frame.rows() == [
        ("7", 1.23456789012e-8, date(2024, 3, 4), 3600),
        ("007", 1.234, date(2024, 4, 3), 7200),
    ]


def test_non_numeric_cell_raises_with_sheet_row_number(write_workbook):
    with pytest.raises(InputError, match='row 6, column "x"'):
        read_table(write_workbook(Data=[[], ["n", "x"], [1, 1.5], [], [2, 2.5], [3, "oops"]]))


def test_cover_sheet_is_skipped_and_sheet_option_selects_by_name_or_number(write_workbook):
    path = write_workbook(Cover=[["Read me"], ["Made in May"]], First=[["a", "b"], [1, 2]], Second=[["c", "d"], [3, 4]])
    assert read_table(path).columns == ["a", "b"]
    assert '"First"' in load_table(path).notes[0]
    assert read_table(path, sheet="second").columns == read_table(path, sheet=3).columns == ["c", "d"]
    with pytest.raises(InputError, match='Did you mean "Second"'):
        read_table(path, sheet="Secnd")


def test_empty_workbook_raises(write_workbook):
    with pytest.raises(InputError, match="no table"):
        read_table(write_workbook(Data=[]))


@pytest.mark.parametrize("hour_counts", [[1.5, 25, 48], [24, 72], [30.25, 24 * 60 + 12, -2]])
def test_durations_of_any_length_are_seconds(write_workbook, hour_counts):
    path = write_workbook(Data=[["took"], *([hours / 24] for hours in hour_counts)], number_format="[h]:mm:ss")
    assert read_table(path)["took"].to_list() == [3600 * hours for hours in hour_counts]


def test_durations_are_coerced_to_date_column_without_year_range(write_workbook, coerce_table):
    path = write_workbook(Data=[["took"], [1.5], [61.25]], number_format="[h]:mm:ss")
    datetimes = coerce_table(path, [Column("took", "date")]).get_column("took")
    assert list(map(str, datetimes)) == ["1900-01-01 12:00:00", "1900-03-01 06:00:00"]


def test_vertically_merged_cell_fills_only_its_rows(write_workbook):
    rows = [["site", "x"], ["North", 1], [None, 2], [None, 3], [None, 4], ["South", 5], [None, 6]]
    frame = read_table(write_workbook(Data=rows, merged_ranges=["B2:B4", "B6:B7"]))
    assert frame["site"].to_list() == ["North", "North", "North", None, "South", "South"]


def test_two_level_header_matches_merged_names_and_lower_names(write_workbook, coerce_table):
    rows = [[None, "After", None, "Before", None], ["id", "sys", "dia", "sys", "dia"], ["P1", 1, 2, 3, 4]]
    path = write_workbook(Data=rows, merged_ranges=["C1:D1", "E1:F1"])
    assert coerce_table(path, [Column("Before sys", "number"), Column("After dia", "number")]).frame.row(0) == (3, 2)
    assert coerce_table(path, [Column("sys", "number"), Column("dia_2", "number")]).frame.row(0) == (1, 4)
