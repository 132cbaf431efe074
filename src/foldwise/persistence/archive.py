"""Reading and writing the arrays and files under one prefix of a zip archive."""

import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import get_type_hints

import msgspec
import numpy as np

from foldwise.utils.arrays import Array

COMPRESSION_LEVEL = 1


@dataclass(frozen=True)
class ArraySpec:
    """The dtype and the number of dimensions of a stored array. It annotates the fields of a struct of arrays."""

    dtype: str
    dimension_count: int


@dataclass(frozen=True)
class ArchiveWriter:
    """Write members under `prefix`. Their timestamps are fixed, so equal content gives equal bytes."""

    archive: zipfile.ZipFile
    prefix: str

    def write_array(self, name: str, array: Array) -> None:
        """Store an array as `<name>.npy`."""
        with self.archive.open(zipfile.ZipInfo(f"{self.prefix}{name}.npy"), "w", force_zip64=True) as file:
            np.save(file, array, allow_pickle=False)

    def write_arrays(self, arrays: msgspec.Struct, names: Iterable[str] | None = None) -> None:
        """Store the fields of a struct of arrays, or only those in `names`, with their declared dtypes."""
        specs = _get_array_specs(type(arrays))
        arrays_by_name = msgspec.structs.asdict(arrays)
        for name in specs if names is None else names:
            self.write_array(name, arrays_by_name[name].astype(specs[name].dtype, copy=False))

    def write_bytes(self, name: str, content: bytes) -> None:
        """Store a compressed file."""
        self.archive.writestr(zipfile.ZipInfo(self.prefix + name), content, zipfile.ZIP_DEFLATED, COMPRESSION_LEVEL)


@dataclass(frozen=True)
class ArchiveReader:
    """Read the members under `prefix`. Nothing is unpickled."""

    archive: zipfile.ZipFile
    prefix: str
    trusted_types: Sequence[str] = ()  # Additional types that the user allows in a skops file.

    def read_array(self, name: str, spec: ArraySpec) -> Array:
        """Return the array stored as `<name>.npy`. Raise ValueError if it does not match `spec`."""
        with self.archive.open(f"{self.prefix}{name}.npy") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
        if ArraySpec(str(array.dtype), array.ndim) != spec:
            raise ValueError(
                f"the array {name} must be {spec.dimension_count}-dimensional {spec.dtype}, "
                f"got {array.ndim}-dimensional {array.dtype}"
            )
        return np.ascontiguousarray(array)

    def read_arrays[T: msgspec.Struct](self, struct_type: type[T], names: Iterable[str] | None = None) -> T:
        """Return a struct of arrays. With `names`, its other fields keep their defaults."""
        specs = _get_array_specs(struct_type)
        stored_names = specs if names is None else names
        return struct_type(**{name: self.read_array(name, specs[name]) for name in stored_names})

    def read_bytes(self, name: str) -> bytes:
        """Return the content of a file."""
        return self.archive.read(self.prefix + name)


@cache
def _get_array_specs(struct_type: type[msgspec.Struct]) -> dict[str, ArraySpec]:
    annotations = get_type_hints(struct_type, include_extras=True)
    return {name: annotations[name].__metadata__[0] for name in struct_type.__struct_fields__}
