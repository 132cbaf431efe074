"""Reader for SPSS, Stata and SAS files, with their value labels, missing codes and measurement levels.

`metadata` is always pyreadstat's metadata container.
"""

import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, Literal, NamedTuple

import polars as pl

from foldwise.config.read_config import ReadOptions
from foldwise.io.column import Column, ColumnKind
from foldwise.io.column_names import normalize_text
from foldwise.io.limits import compute_chunk_row_count
from foldwise.io.parsing.categories import MAX_LOW_CARDINALITY
from foldwise.io.parsing.missing_values import replace_missing_codes
from foldwise.io.parsing.numbers import parse_number
from foldwise.io.raw_table import RawTable, make_read_error
from foldwise.io.readers import date_conversion
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Message, Param

XPORT_RECORD_BYTES = 80
# Offsets of two 32-bit integers in the header of a .sav file.
SAV_LAYOUT_CODE_OFFSET = 64
SAV_WEIGHT_INDEX_OFFSET = 76
SAV_SLOT_BYTES = 8
# A string of more than SAV_SEGMENT_BYTES is stored in segments of that size, each with this much content.
SAV_SEGMENT_BYTES = 256
SAV_SEGMENT_CONTENT_BYTES = 252


class ReadstatFormat(NamedTuple):
    """A file format that pyreadstat reads."""

    description: str
    reader_name: str  # The name of the pyreadstat function.
    date_converter: Callable[[pl.Series, str], pl.Series]


SAV = ReadstatFormat("an SPSS file", "read_sav", date_conversion.convert_spss_dates)
POR = ReadstatFormat("an SPSS file", "read_por", date_conversion.convert_spss_dates)
DTA = ReadstatFormat("a Stata file", "read_dta", date_conversion.convert_stata_dates)
SAS = ReadstatFormat("a SAS file", "read_sas7bdat", date_conversion.convert_sas_dates)
XPT = ReadstatFormat("a SAS transport file", "read_xport", date_conversion.convert_sas_dates)
READSTAT_FORMATS = {".sav": SAV, ".zsav": SAV, ".por": POR, ".dta": DTA, ".sas7bdat": SAS, ".xpt": XPT}


def read_statistical_file(
    path: Path, file_format: ReadstatFormat, options: ReadOptions, chunk_cell_count: float
) -> Iterator[RawTable]:
    """Yield the table in a statistical file in chunks of about `chunk_cell_count` cells."""
    # A transport file does not store its row count, so only its size can show that it is truncated.
    if file_format is XPT and path.stat().st_size % XPORT_RECORD_BYTES:
        raise make_read_error(path.name, file_format.description, EOFError("it ends within a record"))
    # pyreadstat's date conversion overflows on values that SPSS accepts.
    reader_options: dict[str, Any] = {"disable_datetime_conversion": True}
    if file_format is SAV:
        reader_options["user_missing"] = True
    if file_format is not POR:
        reader_options["encoding"] = options.encoding

    def read(**selection: Any) -> tuple[pl.DataFrame, Any]:
        return _call_pyreadstat(path, file_format.description, file_format.reader_name, **selection, **reader_options)

    _, metadata = read(metadataonly=True)
    row_count = metadata.number_rows or 0  # 0 if the format does not store it.
    chunk_row_count = compute_chunk_row_count(path.name, row_count, metadata.number_columns, chunk_cell_count)
    weight_column = _read_weight_variable(path, metadata) if file_format is SAV else None
    for row_offset in count(0, chunk_row_count):
        frame, metadata = read(row_offset=row_offset, row_limit=chunk_row_count)
        raw_table = RawTable(path.name, frame, row_offset=row_offset, weight_column=weight_column)
        if file_format in (SAS, XPT):
            metadata.variable_value_labels = _read_catalog_labels(path, metadata, options, raw_table.notes)
        _apply_metadata(raw_table, metadata, file_format)
        yield raw_table
        if not chunk_row_count or frame.height != chunk_row_count or 0 < row_count <= row_offset + chunk_row_count:
            return


def build_column_from_metadata(series: pl.Series, metadata: Any) -> Column:
    """Return the column that `metadata` declares for `series`."""
    name = series.name
    is_string = series.dtype == pl.String
    declared_labels = {
        code: normalize_text(label)
        for code, label in metadata.variable_value_labels.get(name, {}).items()
        if label.strip()
    }
    # A string code of a numeric variable is a tagged missing value, such as .a. New data may contain its label.
    value_labels = {code: label for code, label in declared_labels.items() if isinstance(code, str) == is_string}
    tagged_missing_labels = [
        label
        for label in declared_labels.values()
        if label not in value_labels.values() and parse_number(label) is None
    ]
    missing_strings = []
    missing_ranges = []
    for bounds in metadata.missing_ranges.get(name, ()):
        if isinstance(bounds["lo"], str):
            missing_strings.append(bounds["lo"].strip())
        else:
            # LOWEST and HIGHEST are read as infinities, which JSON cannot represent.
            missing_ranges.append((max(-sys.float_info.max, bounds["lo"]), min(sys.float_info.max, bounds["hi"])))
    column = Column(
        name,
        "number",
        variable_label=metadata.column_names_to_labels.get(name),
        value_labels=tuple((code if is_string else float(code), label) for code, label in value_labels.items()),
        missing_codes=(*missing_strings, *tagged_missing_labels),
        missing_ranges=tuple(missing_ranges),
    )
    measurement_level = metadata.variable_measure.get(name)
    if measurement_level != "nominal":
        column = replace(column, category_order=tuple(label for _, label in sorted(column.label_by_code.items())))
    return replace(column, kind=_infer_declared_kind(series, column, measurement_level))


def _infer_declared_kind(series: pl.Series, column: Column, measurement_level: str | None) -> ColumnKind:
    """Return the kind that the labels and the measurement level imply, or "text" to infer it from the cells."""
    is_categorical_level = measurement_level in ("nominal", "ordinal")
    if series.dtype == pl.String or not (column.value_labels or is_categorical_level):
        return "category" if column.value_labels else "text"
    codes = replace_missing_codes(series, column).drop_nulls().unique().cast(pl.Float64)
    if is_categorical_level and len(codes) <= MAX_LOW_CARDINALITY and (codes == codes.round()).all():
        return "category"
    labeled_count = codes.is_in([float(code) for code, _ in column.value_labels]).sum()
    # "scale" is the SPSS default for a numeric variable, so a label for every code overrides it.
    has_enough_labels = labeled_count == len(codes) if measurement_level == "scale" else labeled_count > len(codes) / 2
    return "category" if has_enough_labels and labeled_count and len(column.value_labels) > 1 else "number"


def _read_weight_variable(path: Path, metadata: Any) -> str | None:
    """Return the name of the weight variable of an SPSS file, which pyreadstat does not report."""
    with path.open("rb") as file:
        header = file.read(SAV_WEIGHT_INDEX_OFFSET + 4)
    byte_order: Literal["little", "big"] = "little" if header[SAV_LAYOUT_CODE_OFFSET] else "big"
    weight_slot = int.from_bytes(header[SAV_WEIGHT_INDEX_OFFSET:], byte_order)  # 1-based, or 0 for none.
    slot = 1
    for name, byte_count in metadata.variable_storage_width.items():
        if slot == weight_slot:
            return None if metadata.readstat_variable_types[name] == "string" else name
        slot += _count_slots(byte_count)
    return None


def _count_slots(byte_count: int) -> int:
    """Return the number of slots in a row of a .sav file that a variable of `byte_count` bytes occupies."""
    if byte_count > SAV_SEGMENT_BYTES:
        full_segment_count = (byte_count - 1) // SAV_SEGMENT_CONTENT_BYTES
        byte_count += full_segment_count * (SAV_SEGMENT_BYTES - SAV_SEGMENT_CONTENT_BYTES)
    return math.ceil(byte_count / SAV_SLOT_BYTES)


def _apply_metadata(raw_table: RawTable, metadata: Any, file_format: ReadstatFormat) -> None:
    """Convert the dates of `raw_table`, and set its column metadata and data dictionary."""
    series_list = []
    for stored_series in raw_table.frame:
        name = stored_series.name
        series = _restore_stored_values(stored_series, metadata.readstat_variable_types[name])
        column = build_column_from_metadata(series, metadata)
        if series.dtype != pl.String:
            numbers = replace_missing_codes(series, column)
            converted = file_format.date_converter(numbers, metadata.original_variable_types.get(name) or "")
            if converted.null_count() > numbers.null_count():
                raw_table.notes.append(f'Column "{name}": dates past 9999 or too early were read as missing.')
            if converted is not numbers:
                series = converted
                column = Column(
                    name, "date" if converted.dtype.is_temporal() else "number", variable_label=column.variable_label
                )
        raw_table.column_metadata[name] = column
        series_list.append(series)
    raw_table.frame = pl.DataFrame(series_list)
    is_spss = file_format in (SAV, POR)
    raw_table.data_dictionary = _build_data_dictionary(metadata, raw_table.column_metadata, is_spss)


def _call_pyreadstat(path: Path, description: str, reader_name: str, **kwargs: Any) -> tuple[pl.DataFrame, Any]:
    import pyreadstat

    try:
        frame, metadata = getattr(pyreadstat, reader_name)(path, output_format="polars", **kwargs)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, pl.exceptions.PolarsError) as error:
        hint = t" If its text cannot be decoded, specify {Param('encoding')}, such as cp1252."
        raise make_read_error(path.name, description, error, hint) from None
    return frame, metadata


def _restore_stored_values(series: pl.Series, storage_type: str) -> pl.Series:
    """Give an all-null series its declared dtype, and undo the widening of single-precision floats."""
    if series.dtype == pl.Null:
        return series.cast(pl.String if storage_type == "string" else pl.Float64)
    if storage_type != "float":
        return series
    # Stata stores 5.1 in four bytes. Widened to 5.099999904632568, it would not match an export of the file.
    shortest_decimals = series.cast(pl.Float32).cast(pl.String).cast(pl.Float64)
    return series.zip_with(series == series.round(), shortest_decimals)


def _read_catalog_labels(
    path: Path, metadata: Any, options: ReadOptions, notes: list[str]
) -> dict[str, dict[Any, str]]:
    """Return the value labels of each column of a SAS file, which are stored in a separate catalog file."""
    sibling_catalogs = {file.stem.lower(): file for file in path.parent.glob("*.sas7bcat")}
    if options.catalog is None:
        catalog_path = sibling_catalogs.get(path.stem.lower()) or sibling_catalogs.get("formats")
    else:
        catalog_path = Path(options.catalog).expanduser()
    if catalog_path is None:
        if sibling_catalogs and any(metadata.original_variable_types.values()):
            notes.append(
                Message(t"No value labels were read. If a .sas7bcat file has them, pass it as {Param('catalog')}.")
            )
        return {}
    if not catalog_path.is_file():
        raise InputError(t"There is no file {catalog_path}. Set {Param('catalog')} to a .sas7bcat file.")

    _, catalog = _call_pyreadstat(catalog_path, "a SAS catalog", "read_sas7bcat", encoding=options.encoding)
    labels_by_format = {_normalize_format_name(name): labels for name, labels in catalog.value_labels.items()}
    labels_by_column = {}
    for column_name, display_format in metadata.original_variable_types.items():
        format_name = _normalize_format_name(display_format or "")
        if format_name in labels_by_format:
            labels_by_column[column_name] = labels_by_format[format_name]
    if labels_by_column or options.catalog is not None:
        notes.append(
            Message(
                t"{catalog_path.name} has value labels for {len(labels_by_column):,} of the columns. "
                t"{Param('catalog')} selects another file."
            )
        )
    return labels_by_column


def _normalize_format_name(display_format: str) -> str:
    """Return the name of a SAS format in upper case, without its width."""
    return display_format.upper().rstrip("0123456789.")


def _build_data_dictionary(metadata: Any, columns: dict[str, Column], is_spss: bool) -> dict[str, Any]:
    """Return the keyword arguments with which `pyreadstat.write_sav` reproduces the file's metadata."""
    value_labels = {name: dict(column.value_labels) for name, column in columns.items()}
    missing_ranges = {
        name: [bounds["lo"] if bounds["lo"] == bounds["hi"] else bounds for bounds in ranges]
        for name, ranges in metadata.missing_ranges.items()
    }
    return {
        "file_label": metadata.file_label or "",
        "note": metadata.notes or None,
        "column_labels": metadata.column_names_to_labels,
        "variable_value_labels": metadata.variable_value_labels if is_spss else value_labels,
        "missing_ranges": missing_ranges,
        "variable_measure": metadata.variable_measure if is_spss else {},
        "variable_format": metadata.original_variable_types if is_spss else {},
    }
