import math

import polars as pl
import pyreadstat
import pytest

from foldwise.config.read_config import DEFAULT_READ_OPTIONS
from foldwise.io import ReadOptions, iter_coerced_chunks, load_table


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text or bytes to a file and returns its path."""

    def write(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def load_text(write_file):
    """Return a function that loads a table from the content of a text file."""

    def load(content, raw_columns=(), ignored_columns=(), **options):
        path = write_file(content)
        return load_table(path, ReadOptions(**options), raw_columns=raw_columns, ignored_columns=ignored_columns)

    return load


@pytest.fixture
def load_cells(load_text):
    """Return a function that loads a semicolon-separated file with a row index and with `cells` in column "x"."""

    def load(cells, **options):
        lines = ["n;x", *(f"{row_index};{cell}" for row_index, cell in enumerate(cells))]
        return load_text("\n".join(lines) + "\n", **options)

    return load


@pytest.fixture
def parse_cells(load_cells):
    """Return a function that loads `cells` as `load_cells` does, and returns their parsed values."""

    def parse(cells, **options):
        return load_cells(cells, **options).get_column("x").to_list()

    return parse


@pytest.fixture
def write_sav(tmp_path):
    """Return a function that writes an SPSS file and returns its path."""

    def write(columns, name="data.sav", **data_dictionary):
        pyreadstat.write_sav(pl.DataFrame(columns), tmp_path / name, **data_dictionary)
        return tmp_path / name

    return write


@pytest.fixture
def loans_path(write_sav):
    """An SPSS file with value labels, user-missing codes and a user-missing range."""
    return write_sav(
        {
            "id": [7.0, 8.0, 9.0, 10.0],
            "rating": [0.0, 1.0, 9.0, 1.0],
            "age": [31.0, 999.0, 45.5, -5.0],
            "sex": ["f", "m", "u", "f"],
        },
        column_labels={"rating": "Credit rating"},
        variable_value_labels={
            "rating": {0: "Bad", 1: "Good", 9: "No history"},
            "age": {999: "Refused"},
            "sex": {"f": "Female", "m": "Male"},
        },
        missing_ranges={"rating": [9], "age": [{"lo": float("-inf"), "hi": 0}, 999], "sex": ["u"]},
    )


@pytest.fixture
def coerce_table():
    """Return a function that reads new data as one chunk, coerced to the training columns."""

    def coerce(new_data, training_columns, options=DEFAULT_READ_OPTIONS, raw_columns=()):
        return next(iter_coerced_chunks(new_data, list(training_columns), options, raw_columns, math.inf))

    return coerce
