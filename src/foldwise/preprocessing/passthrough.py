"""Raw columns in the user's own data frame library, for pipelines that do their own preprocessing."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
import polars as pl

from foldwise.io import Table, is_unnamed_array
from foldwise.io.column_names import escape_polars_name
from foldwise.io.frame_types import is_dataframe, is_sparse_matrix


def infer_passthrough_library(source: Any) -> str:
    """Return "sparse", "numpy", "polars" or "pandas": the form in which a pipeline receives the columns of `source`.

    A file is passed as a pandas frame if pandas is installed, because most pipelines are written for pandas.
    """
    if is_sparse_matrix(source):
        return "sparse"
    if is_unnamed_array(source):
        return "numpy"
    if isinstance(source, pl.DataFrame | pl.LazyFrame) or not find_spec("pandas"):
        return "polars"
    return "pandas"


def select_passthrough_columns(source: Any, table: Table, column_names: Sequence[str], library: str) -> Any:
    """Return the named columns as an array or frame of `library`, where `table` was read from `source`.

    If `source` is already a frame of that library, its dtypes are preserved.
    """
    if library == "sparse":
        import scipy.sparse

        return scipy.sparse.csr_array(_select_array_columns(None, table, column_names))
    if library == "numpy":
        return _select_array_columns(source, table, column_names)
    original_names = _map_original_names(source)
    if infer_passthrough_library(source) == library and original_names.keys() >= set(column_names):
        return source[[original_names[name] for name in column_names]]
    if library == "polars":
        return pl.DataFrame([table.get_column(name) for name in column_names])
    import pandas

    return pandas.DataFrame({name: table.get_column(name).to_numpy() for name in column_names})


def _select_array_columns(source: Any, table: Table, column_names: Sequence[str]) -> Any:
    is_dense_array = is_unnamed_array(source) and not is_sparse_matrix(source)
    if table.matrix is None and not is_dense_array:
        return table.frame.select(column_names).to_numpy()
    array = table.matrix if table.matrix is not None else np.asarray(source, object)
    if len(column_names) == array.shape[1]:
        return array
    table_names = list(table.columns)
    return array[:, [table_names.index(name) for name in column_names]]


def _map_original_names(source: Any) -> dict[str, Any]:
    """Map each column's name in a `Table` to its label in `source`. The map is empty unless `source` is a frame."""
    if is_dataframe(source):
        return {escape_polars_name(str(label)): label for label in source.columns}
    return {}
