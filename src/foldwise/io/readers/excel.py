"""Reader for Excel and OpenDocument workbooks."""

import zlib
from contextlib import nullcontext
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile, is_zipfile

import numpy as np
import polars as pl

from foldwise.io import column_names
from foldwise.io.limits import check_decompressed_size, check_sheet_size
from foldwise.io.raw_table import RawTable, make_read_error
from foldwise.io.readers.header_detection import TextRecord
from foldwise.io.readers.sheet_dimensions import MergedRange, scan_sheet_dimensions
from foldwise.io.readers.table_region import HEADER_SEARCH_RECORD_COUNT, TableRegion
from foldwise.utils.exceptions import InputError, format_suggestion
from foldwise.utils.messages import Message, Param

if TYPE_CHECKING:
    from fastexcel import ExcelReader, ExcelSheet

NANOSECONDS_PER_HOUR = 3_600_000_000_000


def read_excel(path: Path, region: TableRegion) -> RawTable:
    """Read the table in one sheet of a workbook."""
    sheet_name, grid = read_grid(path, region.options.sheet, region.notes)
    records = [TextRecord(row_number, cells) for row_number, cells in enumerate(grid.fill_null("").iter_rows(), 1)]
    region.find_header(list(islice(region.filter_records(records), HEADER_SEARCH_RECORD_COUNT)))
    row_numbers = [record.line_number for record in region.iter_data_records(region.filter_records(records))]
    raw_table = region.build_raw_table(grid[pl.Series(row_numbers, dtype=pl.Int64) - 1])
    raw_table.row_locator = lambda row_index: f"row {row_numbers[row_index]}"
    raw_table.effective_options["sheet"] = sheet_name
    return raw_table


def read_grid(path: Path, requested_sheet: str | int | None, notes: list[str]) -> tuple[str, pl.DataFrame]:
    """Return the name of the selected sheet, and its cells from row 1 on.

    The cells are strings, because a workbook has a type for each cell and none for a column.
    """
    import fastexcel

    try:
        with ZipFile(path) if is_zipfile(path) else nullcontext() as archive:
            if archive:
                check_decompressed_size(path.name, sum(member.file_size for member in archive.infolist()))
            workbook = fastexcel.read_excel(path.read_bytes())
            sheet, merged_ranges = _select_sheet(workbook, archive, requested_sheet, path.name)
        cells_by_column = _read_string_columns(workbook, sheet)
    except (fastexcel.FastExcelError, BadZipFile, zlib.error, ParseError, pl.exceptions.PanicException) as error:
        raise make_read_error(path.name, "a workbook", error) from None
    if requested_sheet is None and len(workbook.sheet_names) > 1:
        other_names = column_names.format_values(name for name in workbook.sheet_names if name != sheet.name)
        notes.append(Message(t'Read the sheet "{sheet.name}". {Param("sheet")} selects another: {other_names}.'))
    return sheet.name, _fill_merged_cells(cells_by_column, merged_ranges, sheet.height)


def _select_sheet(
    workbook: ExcelReader, archive: ZipFile | None, requested_sheet: str | int | None, file_name: str
) -> tuple[ExcelSheet, list[MergedRange]]:
    """Load the requested sheet, or else the first visible one, and return it with its merged ranges.

    A sheet with a single row or column, such as a cover page, is selected only if no other sheet is larger.
    """
    if requested_sheet is None:
        sheet_names = workbook.sheet_names
    else:
        sheet_names = [_resolve_sheet_name(requested_sheet, workbook.sheet_names, file_name)]
    one_dimensional_sheets = []
    for name in sheet_names:
        merged_ranges: list[MergedRange] = []
        if archive:
            dimensions, merged_ranges = scan_sheet_dimensions(archive, name)
            check_sheet_size(f'{file_name}, sheet "{name}"', *dimensions)
        sheet = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        if sheet.width and (requested_sheet is not None or sheet.visible == "visible"):
            if sheet.width > 1 and sheet.height > 1:
                return sheet, merged_ranges
            one_dimensional_sheets.append((sheet, merged_ranges))
    if not one_dimensional_sheets:
        raise InputError(t"There is no table in {file_name}: the sheets to be read are empty. Check {Param('sheet')}.")
    return one_dimensional_sheets[0]


def _resolve_sheet_name(requested_sheet: str | int, sheet_names: list[str], file_name: str) -> str:
    """Return the name of the sheet that matches by name, or else by 1-based position."""
    name_by_key = {str(position): name for position, name in enumerate(sheet_names, 1)}
    if isinstance(requested_sheet, str):
        name_by_key |= column_names.match_names([requested_sheet], sheet_names)
    key = str(requested_sheet)
    if key not in name_by_key:
        raise InputError(f'No sheet "{key}" in {file_name}. {format_suggestion(key, sheet_names)}')
    return name_by_key[key]


def _read_string_columns(workbook: ExcelReader, sheet: ExcelSheet) -> dict[int, pl.Series]:
    """Return the cells of each column as strings, keyed by 1-based column number."""

    @cache
    def load_as(dtype: Literal["float", "duration"]) -> pl.DataFrame:
        return workbook.load_sheet(sheet.name, header_row=None, skip_rows=0, dtypes=dtype).to_polars()

    cells_by_column = {}
    for column_info, cells, numbers in zip(sheet.selected_columns, sheet.to_polars(), load_as("float"), strict=True):
        # fastexcel formats a duration of a day or more as a datetime in the first years after the epoch.
        years = cells.str.extract(r"^(\d{4})-\d\d-\d\d \d\d:").drop_nulls()
        if (years < "1904").all() and (years > "1899").any():
            cells = _format_durations(load_as("duration")[cells.name]).fill_null(cells)
        # It formats a time of day as a datetime on the day before the epoch.
        cells = _restore_precision(cells, numbers).str.strip_prefix("1899-12-31 ")
        cells_by_column[column_info.absolute_index + 1] = cells
    return cells_by_column


def _fill_merged_cells(
    cells_by_column: dict[int, pl.Series], merged_ranges: list[MergedRange], row_count: int
) -> pl.DataFrame:
    """Return the columns as a frame, with the value of each merged range repeated in all of its rows."""
    merged_columns = {merged_range.column_number for merged_range in merged_ranges} & cells_by_column.keys()
    source_indices = {column_number: np.arange(row_count) for column_number in merged_columns}
    for column_number, first_row, last_row in merged_ranges:
        if column_number in source_indices:
            source_indices[column_number][first_row:last_row] = first_row - 1
    return pl.DataFrame(
        [
            cells[source_indices[column_number]] if column_number in source_indices else cells
            for column_number, cells in cells_by_column.items()
        ]
    )


def _format_durations(durations: pl.Series) -> pl.Series:
    """Format durations as hours, minutes and seconds, such as 25:30:00."""
    sign = (durations.to_physical() < 0).replace_strict({True: "-", False: ""}, default=None)
    hours = durations.abs().dt.total_hours().cast(pl.String)
    remainder = (durations.abs().dt.total_nanoseconds() % NANOSECONDS_PER_HOUR).cast(pl.Time)
    return sign + hours + remainder.dt.to_string(":%M:%S%.f")


def _restore_precision(cells: pl.Series, numbers: pl.Series) -> pl.Series:
    """Replace the cells that fastexcel rounded when it formatted `numbers` as strings."""
    is_rounded = (cells.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(is_rounded, cells)
