"""Renaming and deletion of runs, with the jobs that refer to them."""

import os
import shutil
from contextlib import suppress
from pathlib import Path, PurePosixPath

from foldwise.persistence.atomic_commit import IN_PROGRESS_DIRECTORY
from foldwise.persistence.checkpoint import Checkpoint
from foldwise.persistence.lock import RETAINED_JOBS_FILENAME
from foldwise.persistence.run_directory import RESULT_FILENAME, TABLES_DIRECTORY
from foldwise.persistence.schema.run import RunTables
from foldwise.utils.exceptions import InputError
from foldwise.web.jobs import JobManager
from foldwise.web.runs import RUN_FILE_DESCRIPTIONS, format_run_title
from foldwise.web.workspace import sanitize_name

# With `RESULT_FILENAME` last, a run that is only partly deleted is still listed.
RUN_FILENAMES = (
    *RUN_FILE_DESCRIPTIONS,
    *(f"{TABLES_DIRECTORY}/{name}.parquet" for name in RunTables.__struct_fields__),
    RETAINED_JOBS_FILENAME,
    RESULT_FILENAME,
)


def resolve_run(jobs: JobManager, run_name: str) -> Path:
    """Return the directory of a listed run, which does not exist if its job saved nothing."""
    directory = jobs.workspace.resolve_tree(run_name)
    if run_name not in jobs.workspace.list_contents().runs and (directory.exists() or not jobs.find_run_job(run_name)):
        raise InputError(f'There is no run "{run_name}".')
    return directory


def rename_run(jobs: JobManager, run_name: str, requested_name: str) -> str:
    """Rename a run's directory, and return its new name in the workspace."""
    directory = _resolve_idle_run(jobs, run_name)
    if not any(character.isalnum() for character in requested_name):
        raise InputError("The name must have a letter or a digit.")
    new_name = PurePosixPath(run_name).with_name(sanitize_name(requested_name)).as_posix()
    new_directory = jobs.workspace.root / new_name
    is_same_directory = new_directory.exists() and directory.exists() and new_directory.samefile(directory)
    is_reserved = new_name != run_name and new_name in jobs.list_reserved_paths()
    if is_reserved or (os.path.lexists(new_directory) and not is_same_directory):
        raise InputError(f'"{format_run_title(new_name)}" already exists. Choose another name.')
    if directory.exists():
        directory.rename(new_directory)
    jobs.replace_run_name(run_name, new_name)
    return new_name


def delete_run(jobs: JobManager, run_name: str) -> None:
    """Delete the files that a run wrote, and its job. Any other file in its directory remains."""
    directory = _resolve_idle_run(jobs, run_name)
    if (directory / IN_PROGRESS_DIRECTORY).exists():
        shutil.rmtree(directory / IN_PROGRESS_DIRECTORY)
    for filename in RUN_FILENAMES:
        (directory / filename).unlink(missing_ok=True)
    for empty_directory in (directory / TABLES_DIRECTORY, directory):
        with suppress(OSError):
            empty_directory.rmdir()
    for job in jobs.list_dependent_jobs(run_name):
        if job.run_directory == run_name:
            jobs.remove_job(job)


def _resolve_idle_run(jobs: JobManager, run_name: str) -> Path:
    directory = resolve_run(jobs, run_name)
    if any(job.is_active for job in jobs.list_dependent_jobs(run_name)) or _is_locked(directory):
        raise InputError(f'"{format_run_title(run_name)}" is in use. Wait for its job to finish, or stop it.')
    return directory


def _is_locked(directory: Path) -> bool:
    """Return whether another process, such as a command in a terminal, is writing a run."""
    if not (directory / IN_PROGRESS_DIRECTORY).exists():
        return False
    try:
        Checkpoint(directory / IN_PROGRESS_DIRECTORY).close()
    except InputError as error:
        return "out" in error.parameters  # The error for a damaged checkpoint suggests no other directory.
    return False
