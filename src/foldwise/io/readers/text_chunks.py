"""Splitting a text file at record boundaries into chunks of UTF-8 that polars can parse."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from foldwise.io.limits import check_decompressed_size, check_table_memory, compute_chunk_cell_count
from foldwise.io.readers.decoding import is_gzipped, open_decompressed
from foldwise.utils.exceptions import InputError

BLOCK_SIZE = 1 << 17
ESTIMATED_BYTES_PER_CELL = 8
REDUNDANT_FILE_ENDINGS = (b"\n\n", b"\n\r\n", b"\x1a")  # Old Windows programs end a file with Ctrl-Z.
MAX_LINES_PER_RECORD = 1000  # A quote character that is not closed within this many lines is literal text.


@dataclass(frozen=True)
class TextChunk:
    """A sequence of complete records in UTF-8.

    A file that needs no conversion is referred to by its path, because a copy takes a third as long as parsing it.
    """

    path_or_bytes: Path | bytes
    first_line: int = 1
    has_more_chunks: bool = False

    def open(self) -> BinaryIO:
        """Open the chunk as a binary file."""
        return self.path_or_bytes.open("rb") if isinstance(self.path_or_bytes, Path) else io.BytesIO(self.path_or_bytes)

    def count_occurrences(self, character: str, skip_lines: int) -> int:
        """Count the occurrences of an ASCII `character` after the first `skip_lines` lines."""
        with self.open() as file:
            for _ in islice(file, skip_lines):
                pass
            return sum(block.count(character.encode()) for block in iter(partial(file.read, BLOCK_SIZE), b""))


def check_file_size(path: Path) -> None:
    """Raise InputError if the file is too large to load, without holding it in memory."""
    if is_gzipped(path):
        byte_count = 0
        for block in _iter_blocks(path):
            byte_count += len(block)
            check_decompressed_size(path.name, byte_count)
    else:
        byte_count = path.stat().st_size
    check_table_memory(path.name, byte_count / 2)  # A full-precision number is twice as large in text as in binary.


def iter_text_chunks(path: Path, encoding: str, quote: str, chunk_cell_count: float) -> Iterator[TextChunk]:
    """Yield chunks of about `chunk_cell_count` cells.

    The last chunk is no smaller than the others, so that it contains all footnotes below the table.
    """
    first_block = next(_iter_blocks(path), b"")
    bytes_per_line = len(first_block) / max(1, len(first_block.splitlines()))
    estimated_column_count = bytes_per_line / ESTIMATED_BYTES_PER_CELL
    chunk_bytes = ESTIMATED_BYTES_PER_CELL * compute_chunk_cell_count(chunk_cell_count, estimated_column_count)
    if encoding == "utf-8" and path.stat().st_size < 2 * chunk_bytes and _can_parse_in_place(path, first_block):
        yield TextChunk(path)
        return

    pending_blocks = []
    pending_byte_count = 0
    line_number = 1
    for block in _iter_utf8_blocks(path, encoding):
        pending_blocks.append(block)
        pending_byte_count += len(block)
        if pending_byte_count >= 2 * chunk_bytes:
            content = b"".join(pending_blocks)
            end_offset = _find_record_end(content, int(chunk_bytes), quote.encode())
            if not end_offset:
                raise InputError(f"{path.name} has a line of more than {chunk_bytes:,.0f} bytes. Check the file.")
            pending_blocks = [content[end_offset:]]
            pending_byte_count -= end_offset
            content = content[:end_offset]
            yield TextChunk(content, line_number, has_more_chunks=True)
            line_number += content.count(b"\n")
    content = b"".join(pending_blocks)
    pending_blocks.clear()  # Free the blocks while the consumer parses the chunk.
    if content.endswith(REDUNDANT_FILE_ENDINGS):
        content = content.rstrip(b"\r\n\x1a")
    yield TextChunk(content, line_number)


def _can_parse_in_place(path: Path, first_block: bytes) -> bool:
    """Return whether polars can parse a UTF-8 file directly from disk."""
    # A bare carriage return after the first block is still read correctly, by the slower record-by-record parser.
    if is_gzipped(path) or _has_bare_carriage_returns(first_block):
        return False
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - max(map(len, REDUNDANT_FILE_ENDINGS))))
        return not file.read().endswith(REDUNDANT_FILE_ENDINGS)


def _iter_blocks(path: Path, mode: str = "rb", **text_options: Any) -> Iterator[Any]:
    """Yield the decompressed file in blocks, each of which ends at a line end unless the line is very long."""
    with open_decompressed(path, mode, **text_options) as file:
        while block := file.read(BLOCK_SIZE):
            yield block + file.readline(BLOCK_SIZE)


def _iter_utf8_blocks(path: Path, encoding: str) -> Iterator[bytes]:
    """Yield the file in blocks of UTF-8, with line endings that polars accepts."""
    for text in _iter_blocks(path, "rt", encoding=encoding, newline="\n"):
        block = text.encode()
        if _has_bare_carriage_returns(block):
            # Universal newlines would read the "\r\r\n" that Python's csv module can write on Windows as two lines.
            block = block.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        yield block


def _has_bare_carriage_returns(block: bytes) -> bool:
    """Return whether some carriage return is not followed by a line feed."""
    return b"\r" in block and block.count(b"\r") > block.count(b"\r\n")


def _find_record_end(content: bytes, start_offset: int, quote: bytes) -> int:
    """Return the offset after the first unquoted newline from `start_offset`, or 0 if there is no newline."""
    search_limit = len(content) - 1
    first_line_end = content.find(b"\n", start_offset, search_limit) + 1
    if not quote or quote not in content:
        return first_line_end
    line_end = first_line_end
    quote_count = content.count(quote, 0, line_end)
    for _ in range(MAX_LINES_PER_RECORD):
        if quote_count % 2 == 0:
            break
        next_line_end = content.find(b"\n", line_end, search_limit) + 1
        if not next_line_end:
            break
        quote_count += content.count(quote, line_end, next_line_end)
        line_end = next_line_end
    return line_end if quote_count % 2 == 0 else first_line_end
