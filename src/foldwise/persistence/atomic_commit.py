"""Atomic replacement of a run directory's files: a reader sees either all of the old ones or all of the new."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from foldwise.utils.atomic_write import make_write_error, replace_file, sync_to_disk

IN_PROGRESS_DIRECTORY = "unfinished.foldwise"
STAGING_DIRECTORY = f"{IN_PROGRESS_DIRECTORY}/draft"
COMMITTED_DIRECTORY = f"{IN_PROGRESS_DIRECTORY}/ready"


@contextmanager
def stage_files(directory: Path) -> Iterator[Path]:
    """Yield a staging directory. On success, one rename commits it, and its files are then moved into `directory`."""
    staging_directory = directory / STAGING_DIRECTORY
    staging_directory.mkdir()
    try:
        yield staging_directory
        for path in _list_files(staging_directory):
            sync_to_disk(path)
        staging_directory.rename(directory / COMMITTED_DIRECTORY)
        sync_to_disk(staging_directory.parent)
    except OSError as error:
        raise make_write_error(directory, error) from None
    finally:
        resolve_pending_commit(directory)


def resolve_pending_commit(directory: Path) -> None:
    """Move committed files into `directory`, and discard uncommitted ones. Unrelated files are left in place."""
    committed_directory = directory / COMMITTED_DIRECTORY
    for source_path in _list_files(committed_directory):
        destination_path = directory / source_path.relative_to(committed_directory)
        destination_path.parent.mkdir(exist_ok=True)
        try:
            replace_file(source_path, destination_path)
        except OSError as error:
            raise make_write_error(destination_path, error) from None
    shutil.rmtree(directory / STAGING_DIRECTORY, ignore_errors=True)
    shutil.rmtree(committed_directory, ignore_errors=True)


def resolve_committed_path(directory: Path, filename: str) -> Path:
    """Return the path of a file's latest committed version, even if its writer was killed before moving it."""
    committed_path = directory / COMMITTED_DIRECTORY / filename
    return committed_path if committed_path.exists() else directory / filename


def _list_files(directory: Path) -> list[Path]:
    """List files recursively, with `result.json` last, because other tools take it to mean that the run is complete."""
    paths = (path for path in directory.rglob("*") if path.is_file())
    return sorted(paths, key=lambda path: path.suffix == ".json")
