"""Scanning the XML of an .xlsx sheet for what fastexcel does not report: its size before loading, and merged cells."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile

import polars as pl

# A self-closing cell tag has only a format, and is never loaded.
NON_EMPTY_CELL_PATTERN = r"""<(?:\w+:)?c\s(?:[^<>]*\s)?r=["'][A-Z]{1,7}[0-9]{1,10}["'](?:[^<>]*[^/<>])?>"""
CELL_ADDRESS_PATTERN = r"""\sr=["']([A-Z]+)([0-9]+)"""
MERGED_RANGE_PATTERN = r"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]{1,3})([0-9]{1,7}):[A-Z]{1,3}([0-9]{1,7})"""
XML_CHUNK_BYTES = 1 << 22
MAX_TAG_BYTES = 1000


class SheetDimensions(NamedTuple):
    """The size of a sheet, from cell A1 to its last non-empty row and column."""

    row_count: int = 0
    column_count: int = 0
    non_empty_count: int = 0


class MergedRange(NamedTuple):
    """The leftmost column of a range of merged cells. Numbers are 1-based and inclusive."""

    column_number: int
    first_row: int
    last_row: int


def scan_sheet_dimensions(archive: ZipFile, sheet_name: str) -> tuple[SheetDimensions, list[MergedRange]]:
    """Return the dimensions and the merged ranges of a sheet, without loading it."""
    row_count = column_count = non_empty_count = 0
    merged_ranges = []
    for xml in _iter_xml_chunks(archive, sheet_name):
        if "mergeCell" in xml:
            for letters, first_row, last_row in re.findall(MERGED_RANGE_PATTERN, xml):
                merged_ranges.append(MergedRange(_parse_column_letters(letters), int(first_row), int(last_row)))
        cell_tags = pl.Series([xml]).str.extract_all(NON_EMPTY_CELL_PATTERN)[0]
        if len(cell_tags):
            column_letters, row_numbers = cell_tags.str.extract_groups(CELL_ADDRESS_PATTERN).struct.unnest()
            row_count = max(row_count, row_numbers.cast(pl.Int64).sort()[-1])
            column_count = max(column_count, *map(_parse_column_letters, column_letters.unique()))
            non_empty_count += len(cell_tags)
    return SheetDimensions(row_count, column_count, non_empty_count), merged_ranges


def _iter_xml_chunks(archive: ZipFile, sheet_name: str) -> Iterator[str]:
    """Yield the XML of a sheet in chunks that do not split a tag."""
    for member_name in _find_sheet_members(archive, sheet_name):
        with archive.open(member_name) as file:
            remainder = b""
            while block := file.read(XML_CHUNK_BYTES):
                chunk = remainder + block
                end_offset = max(chunk.rfind(b">") + 1, len(chunk) - MAX_TAG_BYTES)
                remainder = chunk[end_offset:]
                yield chunk[:end_offset].decode(errors="replace")


def _find_sheet_members(archive: ZipFile, sheet_name: str) -> list[str]:
    """Return the archive members that hold a sheet's XML. There are none in an .xlsb or .ods file."""
    if "xl/workbook.xml" not in archive.namelist():
        return []
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    relationship_ids = [
        value
        for sheet in sheets
        if sheet.get("name") == sheet_name
        for attribute, value in sheet.items()
        if attribute.endswith("}id")
    ]
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = tuple(
        relationship.get("Target", "").lstrip("/").lower()
        for relationship in relationships
        if relationship.get("Id") in relationship_ids
    )
    return [member_name for member_name in archive.namelist() if member_name.lower().endswith(targets)]


def _parse_column_letters(letters: str) -> int:
    """Return the 1-based number of a column such as "AB"."""
    column_number = 0
    for letter in letters:
        column_number = 26 * column_number + ord(letter) - ord("A") + 1
    return column_number
