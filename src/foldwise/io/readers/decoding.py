"""Opening a text file, which may be gzipped, and detecting its encoding."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

from foldwise.io.raw_table import make_read_error

GZIP_SIGNATURE = b"\x1f\x8b"
UNICODE_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# cp1257 (Baltic) is excluded, because chardet reports it for Scandinavian text.
CODE_PAGES = ("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp932", "cp949", "gb18030")
# More than the 200,000 bytes that chardet examines, so that it allows for a character that is cut at that limit.
MAX_SAMPLE_BYTES = 1 << 18
MAX_SAMPLE_LINES = 2000
BLOCK_BYTES = 1 << 17
# chardet scores text by language, so a table's numbers and isolated symbols are left out of its sample.
NON_WORD_PATTERN = re.compile(rb"[\d.,;|\t-]{2,}|(?<![A-Za-z\x80-\xff\0])[\x80-\xff](?![\x40-\xff\0])")


def is_gzipped(path: Path) -> bool:
    """Return whether the file starts with the gzip signature."""
    with path.open("rb") as file:
        return file.read(len(GZIP_SIGNATURE)) == GZIP_SIGNATURE


@contextmanager
def open_decompressed(path: Path, mode: str = "rb", **text_options: Any) -> Iterator[IO[Any]]:
    """Open a file for reading as `open` does, and decompress it if it is gzipped."""
    opener: Any = gzip.open if is_gzipped(path) else open
    try:
        with opener(path, mode, **text_options) as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise make_read_error(path.name, "a gzip file", error) from None


def _iter_non_ascii_lines(path: Path) -> Iterator[bytes]:
    """Yield the lines whose decoding depends on the encoding. ASCII text in UTF-16 counts, by its null bytes."""
    with open_decompressed(path) as file:
        while block := file.read(BLOCK_BYTES) + file.readline(BLOCK_BYTES):
            if not block.isascii() or b"\0" in block:
                yield from (line for line in io.BytesIO(block) if not line.isascii() or b"\0" in line)


def detect_encoding(path: Path) -> str:
    """Return the encoding that chardet detects in the non-ASCII lines of a table, or "utf-8" if there is none."""
    sample = bytearray()
    for line in islice(_iter_non_ascii_lines(path), MAX_SAMPLE_LINES):
        sample += NON_WORD_PATTERN.sub(b" ", line)
        if len(sample) > MAX_SAMPLE_BYTES:
            break
    if not sample:
        return "utf-8"
    import chardet

    return chardet.detect(sample, include_encodings=UNICODE_ENCODINGS + CODE_PAGES)["encoding"] or "utf-8"
