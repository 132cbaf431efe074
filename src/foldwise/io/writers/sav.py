"""Writer for SPSS files."""

import re
from pathlib import Path
from typing import Any

import polars as pl

from foldwise.io.parsing.categories import cast_to_strings
from foldwise.io.readers.date_conversion import SECONDS_FROM_1582_TO_1970
from foldwise.utils.exceptions import InputError

RESERVED_WORDS = {"all", "and", "by", "eq", "ge", "gt", "le", "lt", "ne", "not", "or", "to", "with"}
MAX_NAME_BYTES = 64
FLOAT64_INTEGER_LIMIT = 2**53
TEMPORAL_FORMATS: dict[object, str] = {pl.Date: "SDATE10", pl.Datetime: "DATETIME20", pl.Time: "TIME8"}
# The keyword arguments of `pyreadstat.write_sav` that are keyed by column name.
PER_COLUMN_KEYWORDS = (
    "column_labels",
    "variable_value_labels",
    "missing_ranges",
    "variable_measure",
    "variable_format",
)
TRUNCATED_FILE_MESSAGE = "the file was truncated"


def write_sav(frame: pl.DataFrame, path: Path, data_dictionary: dict[str, Any]) -> None:
    """Write `frame` as an SPSS file. `data_dictionary` holds keyword arguments for `pyreadstat.write_sav`."""
    import pyreadstat

    variable_names = _make_variable_names(frame.columns)
    writer_options = _build_writer_options(frame, variable_names, data_dictionary)
    spss_frame = pl.DataFrame([_convert_to_spss_type(series).alias(variable_names[series.name]) for series in frame])
    try:
        pyreadstat.write_sav(spss_frame, path, row_compress=True, **writer_options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        if "Unable to write" in str(error):  # pyreadstat has no separate exception type for I/O errors.
            raise OSError(TRUNCATED_FILE_MESSAGE) from None
        raise InputError(f"The SPSS format cannot store {path.name} ({error}). Write CSV or Parquet instead.") from None
    # pyreadstat does not report a write that fails when the file is closed, so the last column is read back.
    try:
        written_columns, _ = pyreadstat.read_sav(
            path, usecols=spss_frame.columns[-1:], output_format="dict", disable_datetime_conversion=True
        )
    except pyreadstat.ReadstatError:
        raise OSError(TRUNCATED_FILE_MESSAGE) from None
    if [len(cells) for cells in written_columns.values()] != [frame.height]:
        raise OSError(TRUNCATED_FILE_MESSAGE)


def _build_writer_options(
    frame: pl.DataFrame, variable_names: dict[str, str], data_dictionary: dict[str, Any]
) -> dict[str, Any]:
    """Return `data_dictionary` keyed by variable name, with date formats and with labels for renamed columns."""
    options = data_dictionary | {keyword: dict(data_dictionary.get(keyword, {})) for keyword in PER_COLUMN_KEYWORDS}
    for name, dtype in frame.schema.items():
        if variable_names[name] != name and not options["column_labels"].get(name):
            options["column_labels"][name] = name
        if dtype.base_type() in TEMPORAL_FORMATS:
            options["variable_format"].setdefault(name, TEMPORAL_FORMATS[dtype.base_type()])
    for keyword in PER_COLUMN_KEYWORDS:
        options[keyword] = {variable_names[name]: value for name, value in options[keyword].items() if value}
    return options


def _convert_to_spss_type(series: pl.Series) -> pl.Series:
    """Convert to numbers or strings, the only types of SPSS. Dates and times become seconds."""
    if series.dtype in (pl.Date, pl.Datetime):
        return series.dt.epoch("us") / 1e6 + SECONDS_FROM_1582_TO_1970
    if series.dtype == pl.Time:
        return series.cast(pl.Int64) / 1e9
    if series.dtype == pl.Boolean:
        return series.cast(pl.Int32)
    if series.dtype.is_integer():
        if series.cast(pl.Float64).abs().lt(FLOAT64_INTEGER_LIMIT).all():
            return series.cast(pl.Int64)
    elif series.dtype.is_numeric() or series.dtype == pl.Null:
        return series.cast(pl.Float64)
    return cast_to_strings(series).fill_null("")


def _make_variable_names(names: list[str]) -> dict[str, str]:
    """Map each column name to a valid SPSS variable name that is unique regardless of case."""
    variable_names = {}
    reserved_names = set(RESERVED_WORDS)
    for name in names:
        stem = re.sub(r"[^\w.@#$]+", "_", name).rstrip(".")
        if not stem[:1].isalpha():  # SPSS also allows "@" first, but pyreadstat does not.
            stem = f"v{stem}"
        variable_name = _truncate_name(stem, suffix="")
        occurrence = 1
        while variable_name.casefold() in reserved_names:
            occurrence += 1
            variable_name = _truncate_name(stem, suffix=f"_{occurrence}")
        reserved_names.add(variable_name.casefold())
        variable_names[name] = variable_name
    return variable_names


def _truncate_name(stem: str, suffix: str) -> str:
    """Return `stem` followed by `suffix`, with `stem` truncated so that the result fits in MAX_NAME_BYTES."""
    return stem.encode()[: MAX_NAME_BYTES - len(suffix)].decode(errors="ignore") + suffix
