"""Writer for Excel workbooks. Strings are never interpreted as formulas, links or numbers."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from foldwise.io.parsing.categories import cast_to_strings
from foldwise.utils.exceptions import InputError

# The limits of Excel.
MAX_SHEET_ROWS = 1_048_575  # Excluding the header.
MAX_SHEET_COLUMNS = 16_384
MAX_TEXT_LENGTH = 32_767
MAX_SIGNIFICANT_DIGITS = 15

# Column widths, in characters.
MIN_COLUMN_WIDTH = 8
MAX_COLUMN_WIDTH = 80
COLUMN_PADDING = 2
GENERAL_FORMAT_WIDTH = 12  # Excel's General format shows at most 11 characters and a sign.
WIDE_CHARACTER_PATTERN = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Emoji_Presentation}]"  # Two digits wide.
UPPERCASE_EXTRA_WIDTH = 0.3  # Widths are measured in digits, which are narrower than capital letters.

LITERAL_STRING_OPTIONS = {"strings_to_formulas": False, "strings_to_urls": False, "strings_to_numbers": False}
TEMPORAL_FORMATS: dict[object, str] = {pl.Date: "yyyy-mm-dd", pl.Datetime: "yyyy-mm-dd hh:mm:ss", pl.Time: "hh:mm:ss"}
GENERAL_FORMAT = "General"
INTEGER_FORMAT = "0"  # General would show an integer of 12 or more digits with an exponent.


def write_workbook(chunks: Iterable[pl.DataFrame], path: Path, header: Sequence[str] | None) -> None:
    """Write frames with the same columns to a workbook with one sheet."""
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    frame = pl.DataFrame([_convert_to_cell_type(series) for series in _concatenate_chunks(chunks)])
    workbook_options = LITERAL_STRING_OPTIONS | {
        "constant_memory": True,
        "tmpdir": path.parent,
        "nan_inf_to_errors": True,
        "use_zip64": True,
        "remove_timezone": True,
    }
    try:
        with Workbook(path, workbook_options) as workbook:
            _write_sheet(workbook, frame, header or frame.columns)
    except FileCreateError as error:
        raise OSError(str(error)) from None


def has_one_sheet(path: Path) -> bool:
    """Return whether the workbook at `path` has exactly one sheet."""
    import fastexcel

    return len(fastexcel.read_excel(path).sheet_names) == 1


def _concatenate_chunks(chunks: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate `chunks`, and raise InputError as soon as they exceed a sheet, before any slow writing."""
    frames = []
    row_count = 0
    for chunk in chunks:
        frames.append(chunk)
        row_count += chunk.height
        if row_count > MAX_SHEET_ROWS or chunk.width > MAX_SHEET_COLUMNS:
            raise InputError(
                f"A sheet holds {MAX_SHEET_ROWS:,} rows of {MAX_SHEET_COLUMNS:,} columns. Write .csv or .parquet."
            )
    return pl.concat(frames, how="vertical_relaxed")


def _write_sheet(workbook: Any, frame: pl.DataFrame, header: Sequence[str]) -> None:
    sheet = workbook.add_worksheet()
    number_formats = [_choose_number_format(series) for series in frame]
    cell_formats = [workbook.add_format({"num_format": number_format}) for number_format in number_formats]
    # `write` would treat a string such as "{=A1}" as a formula, regardless of the workbook's options.
    cell_writers = [sheet.write_string if dtype == pl.String else sheet.write for dtype in frame.dtypes]
    header_format = workbook.add_format({"bold": True})
    sheet.freeze_panes(1, 0)
    for column_index, (name, series) in enumerate(zip(header, frame, strict=True)):
        sheet.set_column(column_index, column_index, _compute_column_width(name, series, number_formats[column_index]))
        sheet.write_string(0, column_index, name, header_format)
    for row_index, row in enumerate(frame.iter_rows(), 1):
        for column_index, cell in enumerate(row):
            if cell is not None:
                cell_writers[column_index](row_index, column_index, cell, cell_formats[column_index])


def _choose_number_format(series: pl.Series) -> str:
    """Return a format that shows dates in ISO order, integers in full, and other numbers with their decimals."""
    if series.dtype.is_float():
        is_exact_integer = (series == series.round()) & (series.abs() < 10**MAX_SIGNIFICANT_DIGITS)
        return INTEGER_FORMAT if is_exact_integer.all() and _has_long_integer_part(series) else GENERAL_FORMAT
    if series.dtype.is_integer():
        return INTEGER_FORMAT
    return TEMPORAL_FORMATS.get(series.dtype.base_type(), GENERAL_FORMAT)


def _has_long_integer_part(series: pl.Series) -> bool:
    """Return whether the General format would show some value of `series` with an exponent because of its length."""
    return bool((series.abs() >= 10 ** (GENERAL_FORMAT_WIDTH - 1)).any())


def _compute_column_width(header: str, series: pl.Series, number_format: str) -> float:
    """Return a width that fits `header` and the longest displayed cell, up to MAX_COLUMN_WIDTH."""
    cell_width: float
    if series.dtype.is_temporal():
        cell_width = len(number_format)
    elif number_format == INTEGER_FORMAT:
        cell_width = _measure_text_width(series.cast(pl.Int64).cast(pl.String))
    elif series.dtype.is_float():
        cell_width = GENERAL_FORMAT_WIDTH
    else:
        cell_width = _measure_text_width(series.cast(pl.String))
    content_width = max(cell_width, _measure_text_width(pl.Series([header])))
    return min(MAX_COLUMN_WIDTH, max(MIN_COLUMN_WIDTH, content_width + COLUMN_PADDING))


def _measure_text_width(strings: pl.Series) -> float:
    """Return the width of the widest of `strings`, in digits."""
    widths = strings.str.len_chars() + strings.str.count_matches(WIDE_CHARACTER_PATTERN)
    widths += UPPERCASE_EXTRA_WIDTH * strings.str.count_matches(r"\p{Lu}")
    return float(widths.fill_null(0).to_numpy().max(initial=0))


def _convert_to_cell_type(series: pl.Series) -> pl.Series:
    """Return `series` in a type that cells store exactly, which is strings for long integers and early dates."""
    if series.dtype.is_float():
        return series.fill_nan(None)
    if series.dtype.is_integer() and (series.cast(pl.Float64).abs() < 10**MAX_SIGNIFICANT_DIGITS).all():
        return series
    if series.dtype in (pl.Boolean, pl.Time):
        return series
    if series.dtype in (pl.Date, pl.Datetime) and (series.dt.year() > 1900).all():
        return series
    strings = cast_to_strings(series)
    if (strings.str.len_chars() > MAX_TEXT_LENGTH).any():
        raise InputError(f'Column "{series.name}" has text too long for a workbook\'s cell. Write .csv or .parquet.')
    return strings
