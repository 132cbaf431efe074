"""Conversion of a driver's values to the polars dtypes that the same table has when it is read from a CSV file."""

import json
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Literal

import polars as pl

# What a column's declaration says, where the driver's values do not show it.
type DeclaredType = Literal["boolean", "utc_timestamp", "time"]

MAX_DECIMAL_DIGITS = 38
DTYPE_BY_PYTHON_TYPE: dict[type, Any] = {
    bool: pl.Boolean,
    float: pl.Float64,
    str: pl.String,
    date: pl.Date,
    time: pl.Time,
    timedelta: pl.Duration("us"),
}


def convert_values(values: Sequence[Any], is_verbatim: bool) -> pl.Series:
    """Convert one column of a batch of rows. Values that have no common dtype become strings.

    If `is_verbatim`, decimals keep all their digits, and otherwise they become floats or integers.
    """
    types = set(map(type, values)) - {type(None)}
    if not types:
        return pl.Series(values, dtype=pl.Null)
    if types == {int}:
        return _convert_integers(values)
    if types == {int, float} and not is_verbatim:
        return pl.Series(values, dtype=pl.Float64)
    if types == {Decimal}:
        return _convert_decimals(values, is_verbatim)
    if types == {datetime}:
        is_zoned = next(filter(None, values)).tzinfo is not None
        if is_zoned:
            # polars supports only the time zones that have a name.
            values = [value and value.astimezone(UTC) for value in values]
        return pl.Series(values, dtype=pl.Datetime("us", "UTC" if is_zoned else None))
    if len(types) == 1 and (dtype := DTYPE_BY_PYTHON_TYPE.get(types.pop())):
        return pl.Series(values, dtype=dtype)
    return pl.Series(list(map(_format_value, values)), dtype=pl.String)


def normalize_column(cells: pl.Series, declared_type: DeclaredType | None, is_verbatim: bool) -> pl.Series:
    """Return `cells` in a dtype that depends neither on the storage width nor on the connection's time zone."""
    dtype = cells.dtype
    if not is_verbatim and not cells.count():
        return pl.Series(dtype=pl.String).clear(len(cells))
    if declared_type == "boolean":
        return _convert_booleans(cells)
    if isinstance(dtype, pl.Datetime):
        if dtype.time_zone:
            return cells.dt.convert_time_zone("UTC").dt.cast_time_unit("us")
        cells = cells.dt.cast_time_unit("us")
        if declared_type == "utc_timestamp":
            return cells.dt.replace_time_zone("UTC")
        dates = cells.cast(pl.Date)
        return dates if not is_verbatim and (dates == cells).all() else cells
    if declared_type == "time" and dtype == pl.Duration and cells.dt.total_days().eq(0).all():
        times = cells.dt.total_nanoseconds().cast(pl.Time, strict=False)
        return normalize_column(times, None, is_verbatim) if times.count() == cells.count() else cells
    if dtype in (pl.Categorical, pl.Enum):
        return cells.cast(pl.String)
    if is_verbatim:
        return cells
    if dtype == pl.Time:
        return cells.dt.to_string("%H:%M:%S%.f")
    if dtype.is_integer() or (isinstance(dtype, pl.Decimal) and dtype.scale == 0):
        integers = cells.cast(pl.Int64, strict=False)
        return integers if integers.count() == cells.count() else cells.cast(pl.String)
    if dtype == pl.Float32:
        return cells.cast(pl.String).cast(pl.Float64)  # 0.1, and not 0.10000000149.
    return cells.cast(pl.Float64) if dtype.is_decimal() else cells


def _convert_integers(values: Sequence[Any]) -> pl.Series:
    try:
        return pl.Series(values, dtype=pl.Int64)
    except OverflowError, TypeError:
        return pl.Series(list(map(_format_value, values)), dtype=pl.String)


def _convert_decimals(values: Sequence[Any], is_verbatim: bool) -> pl.Series:
    """Convert through strings, because polars rejects a NaN decimal and one of more than 38 digits."""
    strings = pl.Series([None if value is None else format(value, "f") for value in values], dtype=pl.String)
    if not is_verbatim:
        integers = strings.cast(pl.Int64, strict=False)
        return integers if integers.count() == strings.count() else strings.cast(pl.Float64)
    scale = max(strings.str.extract(r"\.(\d+)").str.len_bytes().drop_nulls().unique(), default=0)
    decimals = strings.cast(pl.Decimal(MAX_DECIMAL_DIGITS, min(scale, MAX_DECIMAL_DIGITS)), strict=False)
    return decimals if decimals.count() == strings.count() else strings


def _convert_booleans(cells: pl.Series) -> pl.Series:
    """Cast a column that is declared as boolean. SQLite and MySQL also allow other values in it, which are kept."""
    if cells.dtype.is_integer() and cells.is_between(0, 1).all():
        return cells.cast(pl.Boolean)
    return cells


def _format_value(value: Any) -> str | None:
    match value:
        case None:
            return None
        case bytes() | bytearray() | memoryview():
            return bytes(value).decode(errors="backslashreplace")
        case dict() | list():
            return json.dumps(value, ensure_ascii=False, default=str)
        case _:
            return str(value)
