"""Where a database is: a SQLAlchemy URL, or the path of a SQLite or DuckDB file."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from foldwise.utils.atomic_write import StrPath, expand_path
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param
from foldwise.utils.urls import is_url, redact_url

BACKEND_BY_EXTENSION = {
    ".db": "sqlite",
    ".db3": "sqlite",
    ".sqlite": "sqlite",
    ".sqlite3": "sqlite",
    ".duckdb": "duckdb",
    ".ddb": "duckdb",
}
SQLITE_SIGNATURE = b"SQLite format 3\0"
DUCKDB_SIGNATURE = b"DUCK"
DUCKDB_SIGNATURE_OFFSET = 8  # The header starts with a checksum.


def detect_file_backend(path: Path) -> str | None:
    """Return "sqlite" or "duckdb" for a database file, else None. Only a new or empty file is judged by its name."""
    header = b""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                header = file.read(len(SQLITE_SIGNATURE))
    if header == SQLITE_SIGNATURE:
        return "sqlite"
    if header.startswith(DUCKDB_SIGNATURE, DUCKDB_SIGNATURE_OFFSET) and b"\0" in header:
        return "duckdb"
    return None if header else BACKEND_BY_EXTENSION.get(path.suffix.lower())


def is_database(location: Any) -> bool:
    """Return whether `location` is a URL, or the path of a SQLite or DuckDB file."""
    if is_url(location):
        return True
    return isinstance(location, str | os.PathLike) and detect_file_backend(expand_path(location)) is not None


def list_local_paths(*locations: Any) -> list[Path]:
    """Return the expanded paths of those `locations` that are neither URLs nor of another type."""
    return [
        expand_path(location)
        for location in locations
        if isinstance(location, str | os.PathLike) and not is_url(location)
    ]


@dataclass(frozen=True)
class DatabaseTable:
    """A table's name, optionally qualified by a schema, and its database. Its text forms have no password."""

    location: str = field(repr=False)
    name: str

    def __str__(self) -> str:
        return f'table "{self.name}" of {redact_url(self.location)}'


def format_location(location: Path | DatabaseTable) -> str:
    """Return the path of a file, or the location of a table's database without its password."""
    return redact_url(location.location) if isinstance(location, DatabaseTable) else str(location)


def resolve_output(location: StrPath, table_name: str | None) -> Path | DatabaseTable:
    """Return the file or the database table that the options `out` and `out_table` specify."""
    table = resolve_table_location(location, table_name, location_option="out", table_option="out_table")
    return table or expand_path(location)


def resolve_table_location(
    location: Any, table_name: str | None, *, location_option: str, table_option: str
) -> DatabaseTable | None:
    """Return the table that two options specify together, or None if `location` is not a database."""
    if not is_database(location):
        if table_name is not None:
            raise InputError(
                t"{Param(table_option)} applies only if {Param(location_option)} is a database URL, "
                t"or a SQLite or DuckDB file."
            )
        return None
    location = os.fspath(location)
    if not isinstance(table_name, str) or not table_name.strip():
        raise InputError(t"{redact_url(location)} is a database. Specify the table with {Param(table_option)}.")
    return DatabaseTable(location, table_name)
