"""Exclusive write access to a run directory, held from before the first job until the last file is committed."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from foldwise.persistence.atomic_commit import IN_PROGRESS_DIRECTORY, resolve_pending_commit
from foldwise.persistence.checkpoint import Checkpoint
from foldwise.persistence.run_directory import REPORT_FILENAME, RESULT_FILENAME, has_result_file, read_manifest
from foldwise.persistence.schema.checkpoint import CheckpointHeader
from foldwise.utils.atomic_write import check_not_in_use, check_writable
from foldwise.utils.exceptions import InputError, StaleCheckpointError
from foldwise.utils.formatting import pluralize
from foldwise.utils.messages import Param
from foldwise.utils.urls import redact_urls_in_text

RETAINED_JOBS_FILENAME = "rounds.sqlite"


@dataclass(frozen=True)
class RunIdentity:
    """What must be equal for a run to reuse saved jobs. `command` is only quoted in errors."""

    data_fingerprint: str
    run_id: str
    software_fingerprint: str = ""  # Empty matches any software, for a caller that runs no jobs.
    command: str = ""


@contextmanager
def lock_run_directory(directory: Path, identity: RunIdentity, retain_jobs: bool = False) -> Iterator[Checkpoint]:
    """Lock `directory`, creating it if needed, and yield its checkpoint.

    If the block fails, its saved jobs remain, so that the run can resume. If it saved none, the directories that
    were created are removed. With `retain_jobs`, the jobs also remain after success, for a longer run to reuse.
    """
    check_writable(directory / RESULT_FILENAME)
    _check_directory_available(directory, identity)
    _check_run_files_not_in_use(directory)
    created_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    retained_jobs_path = directory / RETAINED_JOBS_FILENAME
    (directory / IN_PROGRESS_DIRECTORY).mkdir(parents=True, exist_ok=True)
    checkpoint = Checkpoint(directory / IN_PROGRESS_DIRECTORY)
    has_succeeded = False
    try:
        resolve_pending_commit(directory)
        _check_directory_available(directory, identity)  # Another process may have written it before the lock.
        _start_or_resume_checkpoint(checkpoint, identity)
        if retain_jobs and not checkpoint.job_count and retained_jobs_path.is_file():
            checkpoint.restore_backup(retained_jobs_path)
        with _add_resume_hint_on_error(checkpoint):
            yield checkpoint
            if retain_jobs:
                checkpoint.write_backup(retained_jobs_path)
        has_succeeded = True
    finally:
        if has_succeeded or not checkpoint.job_count:
            resolve_pending_commit(directory)
            checkpoint.remove_directory()
            if not has_succeeded:
                _remove_empty_directories(created_directories)
        checkpoint.close()


def _remove_empty_directories(directories: list[Path]) -> None:
    """Remove nested directories, innermost first, until one is not empty."""
    with suppress(OSError):
        for directory in directories:
            directory.rmdir()


def _check_directory_available(directory: Path, identity: RunIdentity) -> None:
    """Raise InputError unless `directory` is new or empty, or holds this run or an unfinished one."""
    if has_result_file(directory):
        if read_manifest(directory).run_id != identity.run_id:
            raise InputError(
                t"{directory} holds a different run, with other data or options. "
                t"Choose another {Param('out')}, or remove that directory."
            )
    elif directory.exists() and any(directory.iterdir()) and not (directory / IN_PROGRESS_DIRECTORY).exists():
        raise InputError(t"{directory} already holds other files. Choose a new or empty directory with {Param('out')}.")


def _check_run_files_not_in_use(directory: Path) -> None:
    """Raise InputError if a file of the finished run in `directory`, which is about to be rewritten, is in use."""
    if has_result_file(directory):
        for filename in (*read_manifest(directory).files, REPORT_FILENAME, RESULT_FILENAME):
            check_not_in_use(directory / filename)


def _start_or_resume_checkpoint(checkpoint: Checkpoint, identity: RunIdentity) -> None:
    """Assign an empty checkpoint to this run, or check that its saved jobs belong to this run."""
    if not checkpoint.job_count:
        header = CheckpointHeader(
            data_fingerprint=identity.data_fingerprint,
            run_id=identity.run_id,
            software_fingerprint=identity.software_fingerprint,
            command=redact_urls_in_text(identity.command),
        )
        checkpoint.reset_jobs(header)
        return
    digest_pairs = {
        "data": (identity.data_fingerprint, checkpoint.header.data_fingerprint),
        "options": (identity.run_id, checkpoint.header.run_id),
        "software": (identity.software_fingerprint, checkpoint.header.software_fingerprint),
    }
    for subject, (current_digest, stored_digest) in digest_pairs.items():
        if current_digest and current_digest != stored_digest:
            raise StaleCheckpointError(
                t"{checkpoint.directory.parent} holds an unfinished, different run, with other {subject}. "
                t"Choose another {Param('out')}, or remove {checkpoint.directory} to start again. "
                t"That run was: {checkpoint.header.command}"
            )
    logging.getLogger("foldwise").warning("Resuming from %s.", pluralize(checkpoint.job_count, "saved job"))


@contextmanager
def _add_resume_hint_on_error(checkpoint: Checkpoint) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        resume_hint = "Run the same command again to continue."
        if checkpoint.job_count:
            saved_jobs = pluralize(checkpoint.job_count, "finished job")
            error.add_note(f"{checkpoint.directory.parent} keeps {saved_jobs}. {resume_hint}")
        elif isinstance(error, KeyboardInterrupt):
            error.add_note(resume_hint)
        raise
