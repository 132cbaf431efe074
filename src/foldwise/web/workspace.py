"""The app's working directory. The app reads and writes nothing outside it."""

import ntpath
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from foldwise.io.database.location import BACKEND_BY_EXTENSION
from foldwise.io.readers.dispatch import WORKBOOK_EXTENSIONS
from foldwise.io.readers.readstat import READSTAT_FORMATS
from foldwise.persistence.atomic_commit import IN_PROGRESS_DIRECTORY
from foldwise.persistence.run_directory import RESULT_FILENAME, TABLES_DIRECTORY
from foldwise.utils.atomic_write import AtomicFileWriter, expand_path
from foldwise.utils.exceptions import InputError
from foldwise.utils.json_codec import encode_json

CATALOG_EXTENSION = ".sas7bcat"
TABLE_EXTENSIONS = (".csv", ".tsv", ".txt", ".gz", ".parquet", ".pq", *WORKBOOK_EXTENSIONS, *READSTAT_FORMATS)
INPUT_EXTENSIONS = (*TABLE_EXTENSIONS, *BACKEND_BY_EXTENSION, CATALOG_EXTENSION)
# The listing is bounded because the workspace may be an entire home directory.
MAX_LISTED_DEPTH = 3
MAX_LISTED_DIRECTORIES = 500
MAX_NAME_LENGTH = 50  # In characters, each of up to four bytes.
STATE_DIRECTORY = ".foldwise-app"  # The history of jobs, and the settings of tables.


class PathTraversalError(InputError):
    """A path or a symbolic link refers to a file that the app must not access."""


@dataclass(frozen=True)
class WorkspaceContents:
    """The relative names of a workspace's files and runs, newest first."""

    tables: list[str]
    catalogs: list[str]
    runs: list[str]


@dataclass(frozen=True)
class Workspace:
    """A directory, and the checks that confine user-supplied paths to it."""

    root: Path  # With symbolic links resolved.

    def resolve_path(self, name: str | Path) -> Path:
        """Resolve `name` as a command would. Raise PathTraversalError if the result is outside the workspace."""
        if "\0" not in str(name):
            path = Path(os.path.realpath(self.root / expand_path(name)))
            if path.is_relative_to(self.root):
                return path
        raise PathTraversalError(
            f'"{name}" is outside {self.root}, the only directory that the app accesses. Copy it there.'
        )

    def resolve_file(self, name: str) -> Path:
        """Resolve an existing input file, and check the SAS catalogs that a command would read with it."""
        path = self._resolve_visible_path(name)
        if not os.path.isfile(path):
            raise InputError(f'There is no file "{name}" in {self.root}. Choose another.')
        if path.suffix.lower() in READSTAT_FORMATS:
            for catalog_path in path.parent.glob(f"*{CATALOG_EXTENSION}"):
                self.resolve_path(catalog_path)
        return path

    def resolve_tree(self, name: str) -> Path:
        """Resolve a run directory or a new output path, and check that no link under it leaves the workspace."""
        path = self._resolve_visible_path(name)
        if path == self.root:
            raise InputError("Choose a run.")
        for descendant in path.rglob("*", recurse_symlinks=False):
            if descendant.is_symlink() and self.resolve_path(descendant).is_dir():
                link_name = self.get_relative_name(descendant)
                raise PathTraversalError(
                    f"{link_name} is a link to a directory, which the app does not follow in a run."
                )
        return path

    def get_relative_name(self, path: Path) -> str:
        """Return `path` relative to the root, with forward slashes."""
        return path.relative_to(self.root).as_posix()

    def to_cli_argument(self, path: Path) -> str:
        """Return the relative path, or the absolute one if that would be parsed as a flag or a home directory."""
        name = self.get_relative_name(path)
        return str(path) if name.startswith(("-", "~")) else name

    def find_unused_name(self, stem: str, extension: str = "", reserved_names: Collection[str] = ()) -> str:
        """Return the first of stem, stem-2, stem-3 and so on, with `extension`, that is not reserved or existing."""
        name = f"{stem}{extension}"
        suffix_number = 1
        casefolded_names = set(map(str.casefold, reserved_names))  # A file system may ignore case.
        while name.casefold() in casefolded_names or os.path.lexists(self.root / name):
            suffix_number += 1
            name = f"{stem}-{suffix_number}{extension}"
        return name

    def write_state(self, name: str, state: object) -> None:
        """Write `state` as a JSON file in the app's own directory."""
        with AtomicFileWriter(self.resolve_path(f"{STATE_DIRECTORY}/{name}"), force=True).stage_file() as temp_path:
            temp_path.write_text(encode_json(state), encoding="utf-8")

    def list_contents(self) -> WorkspaceContents:
        """List the tables, SAS catalogs and run directories."""
        file_paths = []
        run_directories = []
        for directory, subdirectory_names, filenames in islice(self.root.walk(), MAX_LISTED_DIRECTORIES):
            depth = len(directory.relative_to(self.root).parts)
            if depth > 0 and _is_run_directory(subdirectory_names, filenames):
                run_directories.append(directory)
                subdirectory_names.clear()
                continue
            listed_names = filter(_is_listed, subdirectory_names) if depth < MAX_LISTED_DEPTH else ()
            # "runs" is visited first, so that it is listed before the limit is reached.
            subdirectory_names[:] = sorted(listed_names, key=lambda name: name != "runs")
            file_paths += [directory / name for name in filenames if self._is_input_file(directory / name)]
        names = self._sort_newest_first(file_paths)
        catalogs = [name for name in names if name.lower().endswith(CATALOG_EXTENSION)]
        tables = [name for name in names if name not in catalogs]
        return WorkspaceContents(tables=tables, catalogs=catalogs, runs=self._sort_newest_first(run_directories))

    def _is_input_file(self, path: Path) -> bool:
        if not _is_listed(path.name) or not path.name.lower().endswith(INPUT_EXTENSIONS):
            return False
        return os.path.isfile(path) and path.resolve().is_relative_to(self.root)

    def _sort_newest_first(self, paths: list[Path]) -> list[str]:
        sorted_paths = sorted(paths, key=lambda path: (-_get_modification_time(path), path))
        return [self.get_relative_name(path) for path in sorted_paths]

    def _resolve_visible_path(self, name: str) -> Path:
        path = self.resolve_path(name)
        if any(component.startswith(".") for component in path.relative_to(self.root).parts):
            raise PathTraversalError(f'"{name}" is hidden, and the app does not access hidden files. Rename it.')
        return path


def sanitize_name(text: str) -> str:
    """Return `text` as a path component that is valid on every operating system."""
    name = re.sub(r"[^\w.-]+", "-", text)[:MAX_NAME_LENGTH].strip(".-") or "table"
    return f"_{name}" if ntpath.isreserved(name) else name


def _is_run_directory(subdirectory_names: list[str], filenames: list[str]) -> bool:
    is_complete_run = RESULT_FILENAME in filenames and TABLES_DIRECTORY in subdirectory_names
    return is_complete_run or IN_PROGRESS_DIRECTORY in subdirectory_names


def _is_listed(name: str) -> bool:
    """Return False for hidden files, Excel's lock files, and names with lone surrogates, which a page cannot show."""
    return not name.startswith((".", "~$")) and not any("\ud800" <= char <= "\udfff" for char in name)


def _get_modification_time(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0
