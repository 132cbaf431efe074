import gzip
import struct
import subprocess
import sys
import zipfile

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from foldwise.io import Column, ReadOptions, iter_coerced_chunks, limits, read_table
from foldwise.io.readers import sheet_dimensions
from foldwise.utils.exceptions import InputError

MEMORY_LIMITED_SCRIPT = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
import foldwise as fw
for path in sys.argv[1:]:
    try:
        print(fw.read_table(path).shape)
    except fw.InputError as error:
        print(error)
"""
ZIP_DIRECTORY_SIGNATURE = b"PK\x01\x02"
ZIP_UNCOMPRESSED_SIZE_OFFSET = 24


def write_workbook(path, distant_value_address=None, distant_format_address=None):
    """Write the same small table to two sheets, and optionally a distant value or format to the first."""
    with xlsxwriter.Workbook(path) as workbook:
        first_sheet = workbook.add_worksheet("Data")
        for sheet in (first_sheet, workbook.add_worksheet("Clean")):
            for row_index, row in enumerate([["a", "b"], [1, 2], [3, 4]]):
                sheet.write_row(row_index, 0, row)
        if distant_value_address:
            first_sheet.write(distant_value_address, "x")
        if distant_format_address:
            first_sheet.write_blank(distant_format_address, None, workbook.add_format({"bold": True}))
    return path


def write_oversized_workbook(path):
    """Write a workbook whose ZIP directory declares that the first member decompresses to 3 GiB."""
    content = bytearray(write_workbook(path).read_bytes())
    struct.pack_into("<I", content, content.index(ZIP_DIRECTORY_SIGNATURE) + ZIP_UNCOMPRESSED_SIZE_OFFSET, 3 << 30)
    path.write_bytes(content)
    return path


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")
def test_oversized_files_raise_before_loading_under_memory_limit(tmp_path, write_file, monkeypatch):
    monkeypatch.setenv("POLARS_MAX_THREADS", "2")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    null_frame = pl.LazyFrame({"a": pl.repeat(None, 20_000_000, eager=True)})
    null_frame.select(pl.col("a").alias(f"c{index}") for index in range(51)).sink_parquet(tmp_path / "long.parquet")
    sparse_workbook_path = write_workbook(tmp_path / "sparse.xlsx", distant_value_address="XFD1048576")
    expected_cause_by_path = {
        write_file(gzip.compress(b"1,2\n" * (1 << 22)) * 130, "bomb.csv.gz"): "decompresses to more than 2 GiB",
        write_oversized_workbook(tmp_path / "bomb.xlsx"): "decompresses to more than 2 GiB",
        sparse_workbook_path: 'sheet "Data" extends to row 1,048,576 and column 16,384',
        write_file("a,b\n1," + "x" * 10_000_000, "cell.csv"): "line 2: a cell is longer than 1,000,000",
        write_file(("1.5," * 100_000 + "1\n") * 3, "wide.csv"): "100,001 columns",
        tmp_path / "long.parquet": "1,020,000,000 cells",
    }
    command = [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, *expected_cause_by_path]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    for line, expected_cause in zip(process.stdout.splitlines(), expected_cause_by_path.values(), strict=True):
        assert expected_cause in line


def test_text_file_raises_for_cell_length_column_count_and_decompressed_size(load_text, monkeypatch):
    with pytest.raises(InputError, match="line 202: a cell is longer"):
        load_text("a,b\n" + "1,x\n" * 200 + "2," + "x" * 1_000_001 + "\n")
    content = b"a,b,c\n1,2,3\n"
    monkeypatch.setattr(limits, "MAX_COLUMNS", 2)
    with pytest.raises(InputError, match="limit is 2"):
        load_text(content)
    monkeypatch.setattr(limits, "MAX_DECOMPRESSED_BYTES", 10)
    with pytest.raises(InputError, match="decompresses to more"):
        load_text(gzip.compress(content))


def test_sheet_limit_ignores_distant_format_and_other_sheets(tmp_path):
    assert read_table(write_workbook(tmp_path / "a.xlsx", distant_format_address="XFD1048576")).shape == (2, 2)
    path = write_workbook(tmp_path / "b.xlsx", distant_value_address="Z200000")
    assert read_table(path, sheet="Clean").shape == (2, 2)


@pytest.mark.parametrize("chunk_bytes", [7, 50, 10_000])
def test_sheet_dimensions_are_independent_of_xml_chunk_size(tmp_path, monkeypatch, chunk_bytes):
    monkeypatch.setattr(sheet_dimensions, "XML_CHUNK_BYTES", chunk_bytes)
    with zipfile.ZipFile(write_workbook(tmp_path / "a.xlsx", distant_value_address="AB90")) as archive:
        assert sheet_dimensions.scan_sheet_dimensions(archive, "Data") == ((90, 28, 7), [])


def test_dense_sheet_raises_above_cell_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SHEET_CELLS", 5)
    with pytest.raises(InputError, match="limit is 5 cells"):
        read_table(write_workbook(tmp_path / "a.xlsx"))


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_chunk_count_does_not_grow_with_column_count(tmp_path, extension):
    def count_chunks(column_count):
        names = [f"c{index:06}" for index in range(column_count)]
        frame = pl.DataFrame(np.full((120, column_count), 10.125 + column_count), names)
        path = tmp_path / f"{column_count}.{extension}"
        getattr(frame, f"write_{extension}")(path)
        return len(list(iter_coerced_chunks(path, [Column(names[0], "number")], ReadOptions(), [], 20_000)))

    assert 1 < count_chunks(2000) <= count_chunks(500) + 1
