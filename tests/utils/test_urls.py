import pytest

import foldwise as fw
from foldwise.utils.atomic_write import expand_path
from foldwise.utils.urls import is_url, redact_url


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("postgresql://ann:s3cret@localhost:5432/db", "postgresql://ann:***@localhost:5432/db"),
        ("--out=mysql+pymysql://ann@corp:s3 c@r/e:t@localhost/db", "--out=mysql+pymysql://ann@corp:***@localhost/db"),
        ("postgresql:/ann:s3cret@localhost/db", "postgresql:/ann:***@localhost/db"),
        ("postgresql://localhost:1/db?password=s3@cret&user=ann", "postgresql://localhost:1/db?password=***&user=ann"),
        ("mssql:///?odbc_connect=UID%3Dann%3BPWD%3Ds3cret", "mssql:///?odbc_connect=UID%3Dann%3BPWD%3D***"),
        ("mssql:///?odbc_connect=UID=ann;PWD=s3cret", "mssql:///?odbc_connect=UID=ann;PWD=***"),
        ("sqlite:///C:/data/a@b.db", "sqlite:///C:/data/a@b.db"),
        ("password=0", "password=0"),
    ],
)
def test_redact_url_removes_only_passwords(argument, expected):
    assert redact_url(argument) == expected


@pytest.mark.parametrize("path", ["C://data/a.csv", "C:\\data\\a.csv", "a:b.csv", "notes:/a.csv"])
def test_paths_are_not_urls(path):
    assert not is_url(path)


def test_url_as_path_is_rejected_without_its_password():
    with pytest.raises(fw.InputError, match=r"got the URL postgresql://ann:\*\*\*@localhost/db"):
        expand_path("postgresql://ann:s3cret@localhost/db")
