"""Atomic upload of a table into the workspace, without overwriting any file."""

import filecmp
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request

from foldwise.utils.atomic_write import AtomicFileWriter
from foldwise.utils.exceptions import InputError
from foldwise.web.workspace import INPUT_EXTENSIONS, Workspace

MAX_UPLOAD_BYTES = 2**30
MAX_UPLOAD_LABEL = "1 GB"
TOO_LARGE_MESSAGE = (
    f"A file can be uploaded up to {MAX_UPLOAD_LABEL}. "
    "Copy a larger one into the app's directory, and reload this page."
)
MAX_FILENAME_BYTES = 200


class _DuplicateUploadError(Exception):
    """The workspace already has a file with this name and content. Raising it discards the staged copy."""


async def receive_table(workspace: Workspace, request: Request) -> str:
    """Store the request's body, and return its file name: the requested one, numbered if a different file has it."""
    _check_size(int(request.headers.get("content-length", 0)))
    filename = request.query_params.get("name", "")
    _check_filename(filename)
    suffix_count = 2 if filename.lower().endswith(".gz") else 1
    extension = "".join(Path(filename).suffixes[-suffix_count:])
    unused_name = workspace.find_unused_name(filename.removesuffix(extension), extension)
    existing_path = workspace.root / filename
    try:
        with AtomicFileWriter(workspace.resolve_path(unused_name)).stage_file() as temp_path:
            with temp_path.open("wb") as file:
                async for chunk in request.stream():
                    _check_size(file.tell() + len(chunk))
                    file.write(chunk)
            is_regular_file = existing_path.is_file() and not existing_path.is_symlink()
            if is_regular_file and filecmp.cmp(existing_path, temp_path, shallow=False):
                raise _DuplicateUploadError
    except _DuplicateUploadError:
        return filename
    return unused_name


def _check_filename(filename: str) -> None:
    has_path_syntax = bool(set(filename) & set("/\\:")) or filename.startswith((".", "~"))
    if has_path_syntax or not filename.isprintable() or len(filename.encode()) > MAX_FILENAME_BYTES:
        raise InputError(f'"{filename}" is not a valid file name here. Use a short name without special characters.')
    if not filename.lower().endswith(INPUT_EXTENSIONS):
        raise InputError(f'"{filename}" is not a table. Upload a CSV, Excel, Parquet, SPSS, Stata or SAS file.')


def _check_size(byte_count: int) -> None:
    if byte_count > MAX_UPLOAD_BYTES:
        raise HTTPException(413, TOO_LARGE_MESSAGE)
