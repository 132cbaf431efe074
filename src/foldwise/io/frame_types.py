"""Type checks for data frames and series that do not import pandas.

Importing narwhals takes about 25 ms. No pandas object can exist before pandas is imported, so a process that has
not imported pandas does not import narwhals either.
"""

import sys

import polars as pl


def is_pandas_dataframe(candidate: object) -> bool:
    """Return whether `candidate` is a data frame of pandas or of a library with its API, such as Modin."""
    if "pandas" not in sys.modules:
        return False
    import narwhals.dependencies

    return narwhals.dependencies.is_pandas_like_dataframe(candidate)


def is_pandas_series(candidate: object) -> bool:
    """Return whether `candidate` is a series of pandas or of a library with its API, such as Modin."""
    if "pandas" not in sys.modules:
        return False
    import narwhals.dependencies

    return narwhals.dependencies.is_pandas_like_series(candidate)


def is_sparse_matrix(candidate: object) -> bool:
    """Return whether `candidate` is a SciPy sparse matrix or array."""
    sparse_module = sys.modules.get("scipy.sparse")
    return sparse_module is not None and bool(sparse_module.issparse(candidate))


def is_dataframe(candidate: object) -> bool:
    """Return whether `candidate` is an eager polars data frame or a pandas data frame."""
    return isinstance(candidate, pl.DataFrame) or is_pandas_dataframe(candidate)
