import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from foldwise.io import ReadOptions, iter_coerced_chunks, load_table

RNG = np.random.default_rng(0)
ROW_COUNT = 100
CARS = pd.DataFrame(
    {
        "mpg": RNG.uniform(9, 45, ROW_COUNT).round(1),
        "cylinders": RNG.choice([4, 6, 12], ROW_COUNT),
        "curb weight": RNG.integers(700, 4000, ROW_COUNT),
        "origin": RNG.choice(["North America", "South America"], ROW_COUNT),
        "model name": RNG.choice(["Golf", "Model T", "Grand Cherokee II"], ROW_COUNT),
    }
)
EXPECTED = pl.DataFrame(CARS.to_dict("list"))


def format_aligned(table, pad_cell):
    rows = [list(table.columns), *table.astype(str).to_numpy().tolist()]
    return "".join("".join(pad_cell(cell, 20) for cell in row).rstrip() + "\n" for row in rows)


@pytest.mark.parametrize("options", [{}, {"separator": "space"}])
@pytest.mark.parametrize(
    "text",
    [
        pytest.param(format_aligned(CARS, str.ljust), id="left"),
        pytest.param(format_aligned(CARS, str.rjust), id="right"),
        pytest.param(format_aligned(CARS, str.center), id="center"),
        pytest.param(CARS.to_string(index=False), id="single spaces"),
        pytest.param("Fuel economy of cars sold in 1974\n\n" + format_aligned(CARS, str.ljust), id="title"),
        pytest.param("\ufeff" + format_aligned(CARS, str.rjust).replace("\n", "\r\n"), id="windows"),
    ],
)
def test_aligned_table_is_split_into_its_columns(load_text, text, options):
    assert_frame_equal(load_text(text, **options).frame, EXPECTED)


def test_row_names_and_empty_cells_keep_their_columns(load_text):
    table = CARS.assign(mpg=CARS["mpg"].where(CARS.index % 7 != 3))
    frame = load_text(table.to_string(na_rep="")).frame
    assert frame.columns == ["column_1", *CARS.columns]
    assert_frame_equal(frame.drop("column_1"), pl.DataFrame(table.to_dict("list")).fill_nan(None))


@pytest.mark.parametrize(
    ("text", "expected_rows"),
    [
        ("shop     sales\nNorth    1,200.5\nSouth   13,450.0\n", [("North", 1200.5), ("South", 13450.0)]),
        ("城市    人口\n北京市  21\n上海    24\n", [("北京市", 21), ("上海", 24)]),
        ("a b  c\n1  2 3\n40 5   6\n", [(1, 2, 3), (40, 5, 6)]),
        ('a b name\n1 2 "x y"\n3 4 z\n', [(1, 2, "x y"), (3, 4, "z")]),
        ("a,    b\n1,    2\n3,    4\n", [(1, 2), (3, 4)]),
        ("full name\nAna  Lima\nBob  Reed\n", [("Ana Lima",), ("Bob Reed",)]),
    ],
)
def test_spaces_separate_cells_only_with_evidence(load_text, text, expected_rows):
    assert load_text(text).frame.rows() == expected_rows


@pytest.mark.parametrize("row_count", [1, 3000])
def test_new_data_is_split_like_training_data_in_every_chunk(write_file, row_count):
    columns = list(load_table(CARS).columns.values())
    row_indices = np.arange(row_count) % ROW_COUNT
    path = write_file(format_aligned(CARS.iloc[row_indices], str.ljust))
    frames = [chunk.frame for chunk in iter_coerced_chunks(path, columns, ReadOptions(), (), 1000)]
    assert_frame_equal(pl.concat(frames), EXPECTED[row_indices])
