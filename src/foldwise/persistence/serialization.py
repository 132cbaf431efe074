"""What all stored files share: a JSON envelope with a format name, a version and a checksum, and read errors.

msgspec converts and validates the values. The standard library reads and writes the text, because a checksum is
defined by the output of `json.dumps`.
"""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from foldwise.utils.exceptions import InputError, UnsupportedFileError

CHECKSUM_MISMATCH_MESSAGE = "it has been edited or damaged since it was written"
# What parsing a truncated or corrupted file can raise. msgspec's errors are subclasses of ValueError.
CORRUPT_FILE_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    NotImplementedError,
    zipfile.BadZipFile,
    zlib.error,
    pl.exceptions.PolarsError,
)


@dataclass(frozen=True)
class DocumentFormat:
    """The name and the current version of a JSON document type."""

    name: str
    version: int

    def serialize(self, body: object) -> bytes:
        """Return a struct or a dict as JSON, with the format's name, its version and a checksum."""
        json_body = json.loads(json.dumps(to_builtins(body)))  # Exactly what a reader will compute the checksum of.
        header = {"format": self.name, "version": self.version}
        document = header | json_body | {"checksum": _compute_checksum(json_body)}
        return json.dumps(document, ensure_ascii=False, indent=1).encode()

    def parse(self, content: bytes, path: Path) -> dict[str, Any]:
        """Verify a document's format, version and checksum, and return its other keys. `path` is for errors."""
        body: dict[str, Any] = json.loads(content)
        if body.pop("format") != self.name:
            raise ValueError(f"it is not a {self.name}")
        stored_version = body.pop("version")
        if stored_version > self.version:
            raise UnsupportedFileError(
                f"{path} has format version {stored_version}, and this foldwise reads up to {self.version}. "
                "Upgrade foldwise."
            )
        stored_checksum = body.pop("checksum")
        if stored_checksum != _compute_checksum(body):
            raise ValueError(CHECKSUM_MISMATCH_MESSAGE)
        return body


def to_builtins(value: object) -> Any:
    """Convert structs, dataclasses and NumPy scalars to built-in types, recursively."""
    return msgspec.to_builtins(value, enc_hook=_convert_scalar)


def to_json_value(value: object) -> Any:
    """Convert `value` to the types of strict JSON, in which NaN and infinity become None."""
    return json.loads(json.dumps(to_builtins(value)), parse_constant=lambda _: None)


def compute_sha256(content: bytes) -> str:
    """Return the hexadecimal SHA-256 digest of `content`."""
    return hashlib.sha256(content).hexdigest()


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Replace any error caused by a missing or corrupted file with an InputError that names `path`."""
    try:
        yield
    except UnsupportedFileError:
        raise
    except CORRUPT_FILE_ERRORS as error:
        raise InputError(
            f"Cannot read {path}: {_describe_error(error)}. Restore it, or run the search again into a new directory."
        ) from None


def _describe_error(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"{error} is missing"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return str(error).rstrip(".")


def _compute_checksum(json_body: dict[str, Any]) -> str:
    return compute_sha256(json.dumps(json_body, sort_keys=True).encode())


def _convert_scalar(value: object) -> object:
    """Convert a NumPy scalar or a subclass of `str`, neither of which msgspec supports."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str):
        return str(value)
    raise TypeError(f"A value of type {type(value).__name__} cannot be stored as JSON.")
