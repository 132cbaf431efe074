import tracemalloc
from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from foldwise.io import ReadOptions, is_unnamed_array, load_column, load_table
from foldwise.utils.exceptions import InputError

COLUMNS = {"x": [1.5, float("nan")], "code": ["1", None], "flag": [True, False], "day": [datetime(2024, 1, 2), None]}


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table, dict])
def test_load_table_preserves_dtypes_of_each_container(container):
    table = load_table(container(COLUMNS))
    assert [column.kind for column in table.columns.values()] == ["number", "category", "category", "date"]
    assert table.frame.rows() == [(1.5, "1", True, datetime(2024, 1, 2)), (None, None, False, None)]


def test_parquet_file_loads_like_its_frame(tmp_path):
    path = tmp_path / "t[1].parquet"
    pl.DataFrame(COLUMNS).write_parquet(path)
    assert load_table(path).frame.equals(load_table(COLUMNS).frame)


def test_load_table_converts_pandas_object_columns_extension_dtypes_and_duplicate_names():
    frame = pd.DataFrame(
        {0: np.array([1, 2.5], object), 1: pd.array([1, None], "Int64"), 2: pd.Categorical([5, 6]), 3: [1, "a"]}
    )
    table = load_table(frame.set_axis([0, 1, 2, 2], axis=1))
    assert table.frame.to_dict(as_series=False) == {"0": [1, 2.5], "1": [1, None], "2": [5, 6], "2_2": ["1", "a"]}
    assert table.columns["2"].kind == "category"


def test_load_table_does_not_parse_categorical_dtype_or_digit_strings():
    table = load_table({"gene": pd.Series(["Aa", "aa", "?"], dtype="category"), "code": ["10001", "94110", "10001"]})
    assert table.frame.rows() == [("Aa", "10001"), ("aa", "94110"), ("?", "10001")]


def test_load_table_converts_pandas_periods_to_dates():
    table = load_table({"q": pd.Series(pd.period_range("2021Q3", periods=2, freq="Q"))})
    assert table.get_column("q").dt.date().to_list() == [date(2021, 7, 1), date(2021, 10, 1)]


def test_ambiguous_date_strings_in_frame_are_categories_with_note():
    table = load_table({"d": ["03/04/2024"] * 2})
    assert table.columns["d"].kind == "category"
    assert table.notes[0].parameters == ("date_order",)


def test_load_table_does_not_copy_numeric_array():
    array = np.zeros((200_000, 5), np.float32)
    array[1, 2] = np.nan
    tracemalloc.start()
    table = load_table(array)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert table.matrix is array
    assert peak_bytes < 100_000
    assert not table.has_column_names
    assert table.get_column("x2").dtype == pl.Float32
    assert table.take_rows([1, 0]).get_column("x2").to_list() == [None, 0]


def test_read_options_apply_to_array():
    options = ReadOptions(categorical=("x0",), missing=("-1",))
    assert load_table(np.array([[1.0, -1.0], [2.0, 3.0]]), options).frame.rows() == [("1", None), ("2", 3)]


def test_load_table_preserves_types_in_mixed_rows():
    assert load_table([[1, "a"], [None, "b"]]).frame.rows() == [(1, "a"), (None, "b")]


@pytest.mark.parametrize("targets", [[1, 0], [True, False], [0.5, 1.0], [f"Class {index} " for index in range(30)]])
@pytest.mark.parametrize("container", [list, np.array, pd.Series, pl.Series])
def test_load_column_preserves_values_and_types(container, targets):
    table = load_column(container(targets), "y")
    assert [(type(value), value) for value in table.get_column("y")] == [(type(value), value) for value in targets]
    assert table.columns["y"].kind != "text"


@pytest.mark.parametrize(
    "invalid_table", [None, np.zeros(3), np.zeros((0, 3)), [[1, 2], [3]], {"a": [1], "b": [1, 2]}, [[1j]]]
)
def test_load_table_rejects_non_tabular_input(invalid_table):
    with pytest.raises(InputError):
        load_table(invalid_table)


def test_is_unnamed_array_accepts_only_arrays_and_lists():
    assert all(map(is_unnamed_array, [np.zeros((1, 1)), [[1]]]))
    assert not any(map(is_unnamed_array, ["data.csv", COLUMNS, pd.DataFrame(COLUMNS), pa.table(COLUMNS)]))
