"""The column names and dtypes of a training frame, and their restoration in new rows from any container."""

from typing import Any

import numpy as np
import polars as pl

from foldwise.io.column import format_code
from foldwise.io.frame_types import is_pandas_dataframe

type ColumnType = dict[str, Any]  # "name" and "dtype", and for a categorical column "categories" and "ordered".
type ColumnTypes = list[ColumnType]

POLARS_DTYPES = {
    str(dtype): dtype for dtype in (pl.Float32, pl.Float64, pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.String)
}


def get_column_types(X: Any) -> ColumnTypes:
    """Return the name and the dtype of each column as JSON values. For an array, return an empty list."""
    if isinstance(X, pl.DataFrame):
        return [_describe_polars_column(name, dtype) for name, dtype in X.schema.items()]
    if is_pandas_dataframe(X):
        return [_describe_pandas_column(name, dtype) for name, dtype in X.dtypes.items()]
    return []


def restore_column_types(X: Any, column_types: ColumnTypes) -> Any:
    """Return `X` with the training names, and with each column converted to its training dtype."""
    if not column_types:
        return X
    if isinstance(X, pl.DataFrame):
        return pl.DataFrame(list(map(_restore_polars_column, X, column_types, strict=True)))
    X = X.set_axis([column_type["name"] for column_type in column_types], axis=1)
    for index, (column_type, dtype) in enumerate(zip(column_types, X.dtypes, strict=True)):
        if str(dtype) != column_type["dtype"]:
            X.isetitem(index, _restore_pandas_column(X.iloc[:, index], column_type))
    return X


def _describe_polars_column(name: str, dtype: pl.DataType) -> ColumnType:
    if dtype not in (pl.Enum, pl.Categorical):
        return {"name": name, "dtype": str(dtype)}
    categories = dtype.categories.to_list() if isinstance(dtype, pl.Enum) else None
    return {"name": name, "dtype": "category", "categories": categories}


def _describe_pandas_column(name: Any, dtype: Any) -> ColumnType:
    column_type = {"name": _to_json_scalar(name), "dtype": str(dtype)}
    if str(dtype) == "category":
        column_type["categories"] = list(map(_to_json_scalar, dtype.categories.tolist()))
        column_type["ordered"] = bool(dtype.ordered)
    return column_type


def _to_json_scalar(label: Any) -> Any:
    return label if isinstance(label, str | int | float) else str(label)


def _restore_polars_column(column: pl.Series, column_type: ColumnType) -> pl.Series:
    dtype: Any = POLARS_DTYPES.get(column_type["dtype"], column.dtype)
    if column_type["dtype"] == "category" and column.dtype not in (pl.Enum, pl.Categorical):
        column = column.cast(pl.String)
        dtype = pl.Enum(column_type["categories"]) if column_type["categories"] else pl.Categorical
    elif dtype.is_integer() and column.dtype.is_float() and not (column == column.round()).all():
        dtype = column.dtype  # The cast would truncate fractional values.
    return column.cast(dtype, strict=False).alias(column_type["name"])


def _restore_pandas_column(column: Any, column_type: ColumnType) -> Any:
    if column_type["dtype"] == "category":
        return _restore_pandas_categorical(column, column_type)
    if column_type["dtype"] in ("object", "str", "string") and column.dtype.kind in "iufM":
        column = column.astype(str).where(column.notna())
    try:
        converted = column.astype(column_type["dtype"])
    except ValueError, TypeError:  # Integers with missing values stay floats, as pandas would read them.
        return column
    may_truncate = isinstance(converted.dtype, np.dtype) and converted.dtype.kind in "iub"
    return column if may_truncate and not (converted == column).all() else converted


def _restore_pandas_categorical(column: Any, column_type: ColumnType) -> Any:
    """Match each cell to a training category by its text: exactly, or else ignoring case."""
    import pandas

    categories = column_type["categories"]
    category_by_text = {format_code(category).strip().casefold(): category for category in categories}
    category_by_text |= {format_code(category): category for category in categories}
    cell_texts = map(format_code, column.tolist())
    labels = [category_by_text.get(text, category_by_text.get(text.casefold())) for text in cell_texts]
    return pandas.Categorical(labels, categories, column_type["ordered"])
