"""The finished jobs of an unfinished run, in a SQLite database whose lock also excludes a second writer."""

import io
import json
import os
import shutil
import sqlite3
import threading
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec
import numpy as np

from foldwise.estimators.base import DIVERGED, BatchResult
from foldwise.persistence.archive import ArchiveReader, ArchiveWriter
from foldwise.persistence.components import read_component, write_component
from foldwise.persistence.schema.checkpoint import CHECKPOINT_FORMAT, CREATE_TABLES_SQL, CheckpointHeader, JobMetadata
from foldwise.persistence.serialization import to_builtins
from foldwise.utils.atomic_write import make_write_error, replace_file, sync_to_disk
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param

DATABASE_FILENAME = "jobs.sqlite"
MAX_JOB_BYTES = 900_000_000  # SQLite limits a row to 10^9 bytes.
LOCK_TIMEOUT_SECONDS = 0.5
SETUP_SQL = f"""
    PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
    BEGIN EXCLUSIVE; {CREATE_TABLES_SQL} COMMIT;
"""
DISK_ERROR_CODES = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY")


class Checkpoint:
    """A store of job results in `directory`. It holds an exclusive lock until it is closed or its process ends."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.path = directory / DATABASE_FILENAME
        self.header = CheckpointHeader()
        self.job_count = 0
        self._thread_lock = threading.Lock()  # A job may finish just as an interrupt closes the database.
        with self._access_database():
            self._connection = sqlite3.connect(
                self.path, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
            )
        try:
            self._initialize_database()
        except BaseException:
            self.close()
            raise

    @property
    def size_bytes(self) -> int:
        """The size of the database file."""
        return self.path.stat().st_size

    def reset_jobs(self, header: CheckpointHeader) -> None:
        """Delete every job, and record that later jobs belong to the run that `header` identifies."""
        with self._access_database(), self._connection:
            self._connection.execute("BEGIN")
            self._connection.execute("DELETE FROM jobs")
            self._connection.execute("DELETE FROM run")
            self._connection.execute("INSERT INTO run VALUES (?)", [CHECKPOINT_FORMAT.serialize(header)])
        self.header = header
        self.job_count = 0

    def get_result(self, job_key: str) -> BatchResult | None:
        """Return the saved result of a job, or None if there is none."""
        with self._access_database():
            query = "SELECT facts, arrays, networks FROM jobs WHERE key = ?"
            blobs = self._connection.execute(query, [job_key]).fetchone()
            return None if blobs is None else _decode_batch_result(*blobs)

    def save_result(self, job_key: str, batch_result: BatchResult) -> None:
        """Save the result of a job, unless it has another library's error or fitted model, or is too large.

        Such an error may be transient, and such a model may not be serializable.
        """
        has_external_errors = any(error not in (None, DIVERGED) for error in batch_result.errors)
        has_external_models = not all(model.is_native for model in batch_result.fitted_models)
        if has_external_errors or has_external_models:
            return
        blobs = _encode_batch_result(batch_result)
        if sum(map(len, blobs)) <= MAX_JOB_BYTES:
            self._insert_job(job_key, blobs)

    def write_backup(self, path: Path) -> None:
        """Write a copy of the database to `path` atomically."""
        temp_path = self.directory / path.name
        temp_path.unlink(missing_ok=True)
        with self._access_database():
            self._connection.execute("VACUUM INTO ?", [str(temp_path)])
        sync_to_disk(temp_path)
        replace_file(temp_path, path)

    def restore_backup(self, path: Path) -> None:
        """Import the intact jobs of a backup of the same run and software. All other jobs will run again."""
        with suppress(sqlite3.DatabaseError, ValueError, TypeError), closing(sqlite3.connect(path)) as backup:
            backup_header = _read_header(backup, path)
            # The command may differ, as when a search is extended by more rounds.
            if backup_header != msgspec.structs.replace(self.header, command=backup_header.command):
                return
            for job_key, checksum, *blobs in backup.execute("SELECT * FROM jobs"):
                if checksum == _compute_job_checksum(job_key, blobs):
                    self._insert_job(job_key, blobs)

    def remove_directory(self) -> None:
        """Delete the checkpoint's directory, and close the database.

        The lock is held until the end, except on Windows, which cannot delete an open file.
        """
        if os.name == "nt":
            self.close()
        shutil.rmtree(self.directory, ignore_errors=True)
        self.close()

    def close(self) -> None:
        """Close the database, which releases the lock."""
        with self._thread_lock:
            self._connection.close()

    def _initialize_database(self) -> None:
        """Acquire the lock, create the tables if needed, and verify and count the saved jobs."""
        with self._access_database():
            self._connection.executescript(SETUP_SQL)
            self.header = _read_header(self._connection, self.path)
            has_header = self.header != CheckpointHeader()
            for job_key, checksum, *blobs in self._connection.execute("SELECT * FROM jobs"):
                if not has_header or checksum != _compute_job_checksum(job_key, blobs):
                    raise ValueError("a saved job has been changed")
                self.job_count += 1

    def _insert_job(self, job_key: str, blobs: Sequence[bytes]) -> None:
        row = [job_key, _compute_job_checksum(job_key, blobs), *blobs]
        with self._access_database():
            self._connection.execute("REPLACE INTO jobs VALUES (?, ?, ?, ?, ?)", row)
        self.job_count += 1

    @contextmanager
    def _access_database(self) -> Iterator[None]:
        """Serialize access among threads, and translate database errors for the user."""
        try:
            with self._thread_lock:
                yield
        except InputError:
            raise
        except (sqlite3.DatabaseError, ValueError, LookupError, TypeError) as error:
            error_code = getattr(error, "sqlite_errorname", "")
            if error_code.startswith("SQLITE_BUSY"):
                raise InputError(
                    t"Another process is writing {self.directory.parent}. "
                    t"Wait for it to finish, or choose another {Param('out')}."
                ) from None
            if error_code.startswith(DISK_ERROR_CODES):
                raise make_write_error(self.path, error) from None
            raise InputError(
                f"{self.path} is damaged ({error}). Remove {self.directory} to start the run again."
            ) from None


def _read_header(connection: sqlite3.Connection, path: Path) -> CheckpointHeader:
    """Return the stored header, or an empty one if the database is new."""
    row = connection.execute("SELECT header FROM run").fetchone()
    if row is None:
        return CheckpointHeader()
    return msgspec.convert(CHECKPOINT_FORMAT.parse(row[0], path), CheckpointHeader)


def _compute_job_checksum(job_key: str, blobs: Sequence[bytes]) -> int:
    checksum = zlib.crc32(str(job_key).encode())
    for blob in blobs:
        checksum = zlib.crc32(blob, checksum)
    return checksum


def _encode_batch_result(batch_result: BatchResult) -> tuple[bytes, bytes, bytes]:
    """Return the metadata, the arrays and the archive of fitted models, as the `jobs` table stores them."""
    arrays_buffer = io.BytesIO()
    for array in (
        batch_result.test_outputs,
        batch_result.train_outputs,
        batch_result.losses,
        batch_result.validation_losses,
    ):
        np.save(arrays_buffer, array, allow_pickle=False)
    models_buffer = io.BytesIO()
    component_metadata = []
    if batch_result.fitted_models:
        with zipfile.ZipFile(models_buffer, "w") as archive:
            component_metadata = [
                write_component(ArchiveWriter(archive, f"{index}/"), model)
                for index, model in enumerate(batch_result.fitted_models)
            ]
    metadata = JobMetadata(list(batch_result.errors), batch_result.elapsed_seconds, component_metadata)
    return json.dumps(to_builtins(metadata)).encode(), arrays_buffer.getvalue(), models_buffer.getvalue()


def _decode_batch_result(metadata_blob: bytes, arrays_blob: bytes, models_blob: bytes) -> BatchResult:
    metadata = msgspec.convert(json.loads(metadata_blob), JobMetadata)
    arrays_buffer = io.BytesIO(arrays_blob)
    test_outputs = np.lib.format.read_array(arrays_buffer, allow_pickle=False)
    train_outputs = np.lib.format.read_array(arrays_buffer, allow_pickle=False)
    losses = np.lib.format.read_array(arrays_buffer, allow_pickle=False)
    validation_losses = np.lib.format.read_array(arrays_buffer, allow_pickle=False)
    fitted_models = []
    if metadata.components:
        with zipfile.ZipFile(io.BytesIO(models_blob)) as archive:
            fitted_models = [
                read_component(ArchiveReader(archive, f"{index}/"), component_metadata)
                for index, component_metadata in enumerate(metadata.components)
            ]
    return BatchResult(
        errors=metadata.errors,
        test_outputs=test_outputs,
        train_outputs=train_outputs,
        losses=losses,
        validation_losses=validation_losses,
        elapsed_seconds=metadata.elapsed_seconds,
        fitted_models=fitted_models,
    )
