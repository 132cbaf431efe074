"""Conversion of in-memory data frames, arrays and lists to polars."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from numbers import Number
from typing import Any

import numpy as np
import polars as pl

from foldwise.io import column_names
from foldwise.io.column import Column, format_code
from foldwise.io.frame_types import is_pandas_dataframe, is_pandas_series, is_sparse_matrix
from foldwise.io.limits import check_column_count
from foldwise.io.raw_table import IN_MEMORY_SOURCE_NAME, RawTable
from foldwise.utils.arrays import Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.resource_limits import check_available_memory

INT128_LIMIT = 2**127


def is_unnamed_array(data: Any) -> bool:
    """Return whether `data` is an array or a list of rows, which has no column names."""
    # The classes are inspected instead of the instance, because `columns` and `schema` can be expensive properties.
    has_schema = any(name in vars(base) for base in type(data).__mro__ for name in ("columns", "schema"))
    if has_schema or _is_structured_array(data) or _is_record_list(data):
        return False
    return isinstance(data, list | tuple) or hasattr(data, "__array__") or is_sparse_matrix(data)


def to_2d_array(data: Any) -> Array | None:
    """Return `data` as a 2-D array if it is an array or a list of rows, else None. A dense array is not copied."""
    if is_sparse_matrix(data):
        data = _densify(data)
    if not is_unnamed_array(data):
        return None
    array = _to_unmasked_array(data) if hasattr(data, "__array__") else _convert_rows_to_array(data)
    if array.ndim != 2:
        raise InputError(
            f"A table needs rows and columns, but this array has shape {array.shape}. "
            "Reshape your data: .reshape(-1, 1) makes one column, and .reshape(1, -1) one row."
        )
    return array


def read_frame(data: Any) -> RawTable:
    """Convert a data frame, an array, a mapping of columns, or one or more records to a raw table."""
    array = to_2d_array(data)
    if array is not None:
        names = column_names.make_positional_names(array.shape[1])
        return replace(read_columns(list(zip(names, array.T, strict=True))), has_column_names=False)
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return build_raw_table_from_frame(data.collect() if isinstance(data, pl.LazyFrame) else data, {})
    if isinstance(data, np.ndarray):
        return read_columns([(name, data[name]) for name in data.dtype.names or ()])
    if isinstance(data, Mapping) and all(map(_is_scalar, data.values())):
        data = [data]
    if _is_record_list(data):
        keys = dict.fromkeys(key for record in data for key in record)
        return read_columns([(key, [record.get(key) for record in data]) for key in keys])
    # Converting pandas with narwhals would need pyarrow, and would reject duplicate names and mixed objects.
    if isinstance(data, Mapping) or is_pandas_dataframe(data):
        return read_columns(list(data.items()))
    return _read_with_narwhals(data)


def build_raw_table_from_frame(frame: pl.DataFrame, category_orders: Mapping[str, Iterable[Any]]) -> RawTable:
    """Wrap `frame` in a raw table that declares its categorical columns.

    `category_orders` names the categorical columns whose dtype does not show it, each with its order, if any.
    """
    frame = pl.DataFrame([series.alias(column_names.escape_polars_name(series.name)) for series in frame])
    category_orders = dict(category_orders)
    for name, dtype in frame.schema.items():
        if isinstance(dtype, pl.Enum):
            category_orders[name] = dtype.categories
        elif dtype == pl.Categorical:
            category_orders[name] = ()
    column_metadata = {
        name: Column(name, "category", category_order=tuple(map(format_code, order)))
        for name, order in category_orders.items()
    }
    return RawTable(IN_MEMORY_SOURCE_NAME, frame, column_metadata=column_metadata)


def read_columns(named_columns: list[tuple[Any, Any]]) -> RawTable:
    """Convert (name, array-like) pairs to a raw table."""
    notes: list[str] = []
    names = column_names.deduplicate_names([str(name) for name, _ in named_columns], notes)
    series_list = []
    category_orders = {}
    for name, (_, array_like) in zip(names, named_columns, strict=True):
        series_list.append(_convert_to_series(array_like, name).alias(name))
        if is_pandas_series(array_like) and array_like.dtype.name == "category":
            category_orders[name] = array_like.dtype.categories if array_like.dtype.ordered else ()
    for series in series_list:
        if len(series) != len(series_list[0]):
            raise InputError(
                f'Column "{series.name}" has {len(series):,} values, but "{names[0]}" has {len(series_list[0]):,}. '
                "Every column must have one value per row."
            )
    return replace(build_raw_table_from_frame(pl.DataFrame(series_list), category_orders), notes=notes)


def convert_array_to_series(array: Array) -> pl.Series:
    """Convert a 1-D array to a series, with NaN as null."""
    dtype_kind = array.dtype.kind
    if dtype_kind == "c":
        raise InputError("Complex data not supported. Pass the real and imaginary parts as two columns.")
    if dtype_kind == "f":
        return pl.Series(array.astype(np.float32 if array.itemsize <= 4 else float, copy=False), nan_to_null=True)
    if dtype_kind in "iub":
        return pl.Series(array.astype(array.dtype.newbyteorder("="), copy=False))
    if dtype_kind in "Mm":
        return pl.Series(array.astype(f"{dtype_kind}8[us]"))
    return _convert_objects_to_series(array.tolist())


def _densify(matrix: Any) -> Array:
    """Return a dense copy of a sparse matrix, or raise InputError if it cannot fit in memory."""
    check_column_count(IN_MEMORY_SOURCE_NAME, matrix.shape[-1])
    if matrix.dtype == bool:
        matrix = matrix.astype(np.uint8)
    check_available_memory(
        f"A dense copy of this sparse matrix of shape {matrix.shape}",
        math.prod(matrix.shape) * matrix.dtype.itemsize,
        "Convert it to float32, or keep fewer columns, as with a vectorizer's max_features.",
    )
    return np.asarray(matrix.toarray(order="C"))


def _is_structured_array(candidate: Any) -> bool:
    return bool(getattr(getattr(candidate, "dtype", None), "names", None))


def _is_record_list(candidate: Any) -> bool:
    """Return whether `candidate` is a non-empty list of mappings from column name to value."""
    if not isinstance(candidate, list | tuple) or not candidate:
        return False
    return all(isinstance(row, Mapping) for row in candidate)


def _is_scalar(candidate: Any) -> bool:
    return isinstance(candidate, str | bytes) or not np.iterable(candidate)


def _read_with_narwhals(native_frame: Any) -> RawTable:
    import narwhals

    try:
        frame = narwhals.from_native(native_frame, eager_only=True)
        category_orders = {name: () for name, dtype in frame.schema.items() if dtype == narwhals.Categorical}
        return build_raw_table_from_frame(frame.to_polars(), category_orders)
    except TypeError:
        type_name = type(native_frame).__name__
        raise InputError(f"Cannot use a {type_name} as a table. Pass a path, a data frame or a 2-D array.") from None
    except narwhals.exceptions.NarwhalsError as error:
        raise InputError(f"Cannot use the table: {column_names.normalize_text(str(error))}") from None


def _convert_to_series(array_like: Any, name: str) -> pl.Series:
    if isinstance(array_like, pl.Series):
        return array_like
    if is_pandas_series(array_like) and not isinstance(array_like.dtype, np.dtype):
        return _convert_objects_to_series(array_like.astype(object).tolist())
    if hasattr(array_like, "to_pylist"):
        return _convert_objects_to_series(array_like.to_pylist())
    array = _to_unmasked_array(array_like) if hasattr(array_like, "__array__") else np.array(array_like, dtype=object)
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise InputError(f'"{name}" has shape {array.shape}. Pass one value per row.')
    return convert_array_to_series(array.reshape(-1))


def _convert_objects_to_series(objects: list[Any]) -> pl.Series:
    """Convert Python objects to a series of their common type, or of strings if they have none."""
    if set(map(type, objects)) != {str}:
        objects = list(map(_to_python_scalar, objects))
    types = set(map(type, objects)) - {type(None)}
    if types <= {int, float}:
        fits_integer_dtype = types == {int} and all(abs(value or 0) < INT128_LIMIT for value in objects)
        if not fits_integer_dtype:
            return pl.Series([None if value is None else float(value) for value in objects], dtype=pl.Float64)
    # A time zone with a key is named. Datetimes with fixed offsets become strings, whose offsets are parsed later.
    if types <= {date, datetime} and all(
        hasattr(value.tzinfo, "key") for value in objects if getattr(value, "tzinfo", None)
    ):
        return pl.Series(objects, dtype=pl.Datetime("us") if datetime in types else None, strict=False)
    if types in ({str}, {bool}, {int}, {time}, {timedelta}):
        return pl.Series(objects, strict=False)
    return pl.Series([None if value is None else format_code(value) for value in objects], dtype=pl.String)


def _to_python_scalar(scalar: Any) -> Any:
    """Convert a NumPy or pandas scalar to a built-in type, or to None if it is missing. A period becomes its start."""
    if type(scalar).__name__ in ("NAType", "NaTType") or (isinstance(scalar, Number | np.generic) and scalar != scalar):
        return None
    scalar = getattr(scalar, "start_time", scalar)
    if isinstance(scalar, datetime):
        return datetime.combine(scalar.date(), scalar.timetz())
    if isinstance(scalar, timedelta | np.datetime64 | np.timedelta64):
        return np.array(scalar, "M8[us]" if isinstance(scalar, np.datetime64) else "m8[us]").item()
    if isinstance(scalar, bytes):
        return scalar.decode(errors="backslashreplace")
    if isinstance(scalar, np.generic):
        return scalar.item()
    return float(scalar) if isinstance(scalar, Decimal) else scalar


def _to_unmasked_array(array_like: Any) -> Array:
    """Convert to an ndarray, with NaN or None for the masked elements of a masked array."""
    if isinstance(array_like, np.ma.MaskedArray):
        fill_value = np.nan if array_like.dtype.kind in "iuf" else np.array(None)
        return np.where(np.ma.getmaskarray(array_like), fill_value, array_like.data)
    return np.asarray(array_like)


def _convert_rows_to_array(row_list: Any) -> Array:
    try:
        array = np.asarray(row_list)
    except ValueError:
        raise InputError("The rows of the table differ in length. Every row must have one value per column.") from None
    # NumPy converts every number to a string if any cell is a string.
    return array if array.dtype.kind in "iufbc" else np.array(row_list, dtype=object)
