"""Atomic file writes that never overwrite an input or an unrelated file."""

import atexit
import filecmp
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import MessageLike, Param
from foldwise.utils.urls import is_url, redact_url

type StrPath = str | os.PathLike[str]

UNCHANGED_OWNER_ID = -1  # As a user or group ID, `os.chown` leaves that ID as it is.
# On Windows, mode 0o700 replaces the inherited ACL with an owner-only one, which a file keeps when it is moved out.
TEMP_DIRECTORY_MODE = 0o777 if os.name == "nt" else 0o700
IN_USE_REMEDY = "If it is open in another program, such as Excel, close it there and try again."

# For each temporary directory in use, the parent directories that were created for it, innermost first.
_created_parents_by_temp_directory: dict[Path, list[Path]] = {}


class FileWriteError(OSError):
    """A failed write, with a message that already names the path and the remedy."""


def expand_path(path: StrPath) -> Path:
    """Return `path` with a leading `~` expanded to the home directory. Raise InputError if it is a URL."""
    if is_url(os.fspath(path)):
        raise InputError(f"Expected the path of a file or a directory, got the URL {redact_url(os.fspath(path))}.")
    return Path(os.path.expanduser(path))


@dataclass(frozen=True)
class AtomicFileWriter:
    """The destination of an output file, and the rules for overwriting it.

    An empty file, or one with identical content, may always be replaced. None of `input_paths` ever may. Any other
    file requires `force`, unless `is_previous_output` accepts it. `overwrite_hint` is added to the error for such a
    file, and ends with a space.
    """

    path: Path
    input_paths: Sequence[Path] = ()
    is_previous_output: Callable[[Path], bool] | None = None
    force: bool = False
    overwrite_hint: MessageLike = ""

    def __post_init__(self) -> None:
        """Run every check that does not need the new content, so that errors are raised before any computation."""
        check_writable(self.path)
        if any(is_same_file(self.path, input_path) for input_path in self.input_paths):
            raise InputError(f"{self.path} is an input, and writing there would overwrite it. Choose another name.")
        check_not_in_use(self.path)
        if self.is_previous_output is not None:
            self.check_replaceable()

    @contextmanager
    def stage_file(self) -> Iterator[Path]:
        """Yield a temporary path to write to, and rename it to `path` if the block does not raise."""
        resolved_path = self.path.resolve()
        try:
            with make_temp_directory(resolved_path.parent) as temp_directory:
                temp_path = temp_directory / self.path.name
                yield temp_path
                self.check_replaceable(temp_path)
                sync_to_disk(temp_path)
                replace_file(temp_path, resolved_path)
                sync_to_disk(resolved_path.parent)
        except OSError as error:
            raise make_write_error(self.path, error) from None

    def check_replaceable(self, temp_path: Path | None = None) -> None:
        """Raise InputError if the file at `path` must not be replaced by the one at `temp_path`."""
        if self.force or not self.path.exists() or self.path.stat().st_size == 0:
            return
        if self.is_previous_output is not None and self.is_previous_output(self.path):
            return
        if temp_path is None or not filecmp.cmp(self.path, temp_path, shallow=False):
            raise InputError(
                t"{self.path} already exists with different content. {self.overwrite_hint}"
                t"Choose another name, or use {Param('force', True)}."
            )


@contextmanager
def make_temp_directory(parent_directory: Path) -> Iterator[Path]:
    """Yield a hidden directory that is removed afterward, even if a signal ends the process."""
    temp_directory = parent_directory / f".foldwise-{os.urandom(6).hex()}"
    missing_parents = [parent for parent in temp_directory.parents if not parent.exists()]
    _created_parents_by_temp_directory[temp_directory] = missing_parents
    try:
        temp_directory.mkdir(TEMP_DIRECTORY_MODE, parents=True)
        yield temp_directory
    finally:
        _remove_temp_directory(temp_directory)


def check_writable(path: Path) -> None:
    """Raise InputError if a regular file cannot be created or replaced at `path`."""
    resolved_path = path.resolve()
    if os.path.isdir(resolved_path):
        raise InputError(f"Cannot write {path}: it is a directory. Specify a file name.")
    if os.path.exists(resolved_path) and not (resolved_path.is_file() and os.access(resolved_path, os.W_OK)):
        raise InputError(f"Cannot write {path}: it is read-only, or not a regular file. Choose another name.")
    existing_parent = next(parent for parent in resolved_path.parents if os.path.exists(parent))
    if not existing_parent.is_dir():
        raise InputError(f"Cannot write {path}: {existing_parent} is a file. Choose another directory.")
    if not os.access(existing_parent, os.W_OK):
        raise InputError(f"Cannot write {path}: no permission to write in {existing_parent}. Choose another directory.")


def check_not_in_use(path: Path) -> None:
    """Raise InputError if `path` is an existing file that cannot be replaced, as on Windows while it is open."""
    if not path.is_file():
        return
    try:
        os.replace(path, path)  # Changes nothing, and needs the same access as a real replacement.
    except PermissionError as error:
        raise InputError(f"Cannot write {path}: {_describe_write_error(error)}") from None


def is_same_file(path: Path, other_path: Path) -> bool:
    """Return whether two paths, which need not exist, refer to one file. Hard and symbolic links count."""
    if path.exists() and other_path.exists():
        return path.samefile(other_path)
    return path.resolve() == other_path.resolve()


def make_write_error(path: Path, error: Exception) -> OSError:
    """Return the error to report when writing `path` raised `error`."""
    if isinstance(error, FileWriteError):
        return error
    return FileWriteError(f"Cannot write {path}: {_describe_write_error(error)}")


def _describe_write_error(error: Exception) -> str:
    cause = str(getattr(error, "strerror", None) or error).removesuffix(".")
    remedy = IN_USE_REMEDY if isinstance(error, PermissionError) else "Check that the disk has free space."
    return f"{cause}. {remedy}"


def sync_to_disk(path: Path) -> None:
    """Flush a file or a directory's entries to disk. For a directory it is best effort, as not every OS supports it."""
    is_directory = path.is_dir()
    try:
        descriptor = os.open(path, os.O_RDONLY if is_directory else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError:
        if not is_directory:
            raise


def replace_file(source_path: Path, destination_path: Path) -> None:
    """Rename a file over another, preserving the destination's mode and, where permitted, its group and owner."""
    if destination_path.exists():
        if hasattr(os, "chown"):
            destination_stat = destination_path.stat()
            # Two calls, because an unprivileged process may change the group but not the owner.
            with suppress(OSError):
                os.chown(source_path, UNCHANGED_OWNER_ID, destination_stat.st_gid)
            with suppress(OSError):
                os.chown(source_path, destination_stat.st_uid, UNCHANGED_OWNER_ID)
        shutil.copymode(destination_path, source_path)
    source_path.replace(destination_path)


@atexit.register
def remove_temp_directories() -> None:
    """Remove all staged files. A KeyboardInterrupt can be raised inside the `finally` block that normally does so."""
    for temp_directory in list(_created_parents_by_temp_directory):
        _remove_temp_directory(temp_directory)


def _remove_temp_directory(temp_directory: Path) -> None:
    shutil.rmtree(temp_directory, ignore_errors=True)
    with suppress(OSError):  # `rmdir` fails at the first parent that is not empty.
        for parent in _created_parents_by_temp_directory.pop(temp_directory, ()):
            parent.rmdir()


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Hold a reentrant inter-process lock on `path`, for a read-modify-write cycle."""
    from filelock import FileLock

    path = path.resolve()
    check_writable(path)
    lock = FileLock(path.with_name(f".{path.name}.lock"), is_singleton=True)
    with lock:
        try:
            yield
        finally:
            # Unlinking is safe while the lock is held: filelock retries if it acquires an unlinked file.
            if lock.lock_counter == 1:
                with suppress(OSError):
                    os.unlink(lock.lock_file)
