import gzip
import subprocess
import sys

import pytest

from foldwise.io import read_table
from foldwise.utils.exceptions import InputError


@pytest.mark.parametrize(
    ("name", "content", "expected_cause"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", b"\n\n", "no table"),
        ("a.csv", b"a,b\n", "no rows"),
        ("a.csv", bytes(range(256)) * 4, "not a CSV"),
        ("a.csv.gz", gzip.compress(b"a,b\n1,2\n3,4\n", mtime=0)[:-12], "truncated"),
        ("a.parquet", b"PAR1\x15 and no more", "as Parquet"),
        ("a.sav", b"$FL2 and no more", "as an SPSS file"),
        ("a.xlsx", b"PK\x03\x04 and no more", "as a workbook"),
        ("a.json", b"[]", "Save it as CSV"),
    ],
    ids=range(9),
)
def test_read_table_reports_name_and_cause_for_unreadable_file(write_file, name, content, expected_cause):
    with pytest.raises(InputError, match=expected_cause) as error_info:
        read_table(write_file(content, name))
    assert name in str(error_info.value)


def test_read_table_rejects_missing_file_and_directory(tmp_path):
    with pytest.raises(InputError, match="no file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="is a directory"):
        read_table(tmp_path)


@pytest.mark.parametrize(
    ("options", "expected_cause"),
    [
        ({"seperator": ";"}, 'Did you mean "separator"'),
        ({"separator": ";;"}, "one character"),
        ({"decimal": ";"}, "^decimal must be"),
        ({"date_order": "dd/mm"}, "dmy, mdy or ymd"),
        ({"header": -1}, "^header must be"),
        ({"header": 9}, "no table"),
        ({"header": 10**20}, "the number of a line"),
        ({"skip_line": 10**20}, "the number of a line"),
        ({"last_line": 10**20}, "the number of a line"),
        ({"encoding": "klingon"}, "no encoding"),
        ({"sheet": "Data"}, "not a workbook"),
        ({"numeric": "c"}, 'No column "c"'),
        ({"numeric": "a", "categorical": "a"}, "both"),
    ],
)
def test_read_table_rejects_invalid_option(write_file, options, expected_cause):
    with pytest.raises(InputError, match=expected_cause):
        read_table(write_file("a,b\n1,2\n"), **options)


def test_read_table_imports_only_libraries_of_file_format(write_file, loans_path):
    script = """
import sys
from foldwise.io import read_table
assert not {"chardet", "pyreadstat", "narwhals", "fastexcel"} & set(sys.modules)
for path in sys.argv[1:]:
    read_table(path)
assert not {"pandas", "pyarrow", "sklearn"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, write_file("a,b\n1,é"), loans_path], check=True)
