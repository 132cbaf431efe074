"""Parsing a column as numbers or dates, using the rest of the table to resolve ambiguous cells."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property

import polars as pl

from foldwise.config.read_config import ReadOptions
from foldwise.io.column import Column, format_code
from foldwise.io.column_names import format_values, quote_value
from foldwise.io.parsing import missing_values
from foldwise.io.parsing.categories import cast_to_strings, replace_strings
from foldwise.io.parsing.dates import (
    ZERO_DATE_PATTERN,
    DateParser,
    compute_pivot_year,
    has_date_pattern,
    normalize_numeric_dates,
    parse_fiscal_years,
)
from foldwise.io.parsing.numbers import NumberParseCandidates, parse_number_candidates
from foldwise.io.parsing.units import split_quantities
from foldwise.io.raw_table import RawTable
from foldwise.io.time_zones import MICROSECONDS_PER_MINUTE, compute_utc_offsets, infer_calendar_zone
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Message, MessageLike, Param

type ParsedColumn = tuple[Column, pl.Series]

SAMPLE_SIZE = 500
STRING_DTYPES = (pl.String, pl.Categorical, pl.Enum)


class CellParser:
    """Parse the columns of a raw table, and collect notes about them.

    To parse a file in chunks, assign each chunk to `raw_table` in turn. `is_inference` is true when reading new data
    for a trained model, whose column metadata then resolves ambiguous cells.
    """

    def __init__(self, raw_table: RawTable, options: ReadOptions, is_inference: bool = False) -> None:
        self.raw_table = raw_table
        self.options = options
        self.is_inference = is_inference
        self.decimal_separator_by_column: dict[str, str | None] = {}  # As used for the most recent chunk.
        self.missing_code_counts: Counter[str] = Counter()
        self._column_notes: dict[tuple[str, str], None] = {}  # An ordered set of (note, column name).
        self._non_numeric_counts: Counter[str] = Counter()
        self._non_numeric_examples: dict[str, str] = {}
        self._non_numeric_descriptions: dict[str, str] = {}

    def add_note(self, column_name: str, note: MessageLike) -> None:
        """Record a note about a column. Identical notes about several columns are merged."""
        self._column_notes[Message(note), column_name] = None

    def collect_notes(self, ignored_names: Collection[str]) -> list[str]:
        """Return the notes of the raw table, then those about columns that are not in `ignored_names`."""
        column_notes = list(self._column_notes)
        for name, count in self.missing_code_counts.items():
            if count > 0:
                subject = "cell has" if count == 1 else "cells have"
                column_notes.append((f"{count:,} {subject} a missing-value code.", name))
        for name, count in self._non_numeric_counts.items():
            examples = self._non_numeric_examples[name]
            expected = self._non_numeric_descriptions.get(name, "numbers")
            note = f"cells that are not {expected} were read as missing ({count:,} in all: {examples})."
            column_notes.append((note, name))

        names_by_note = defaultdict(list)
        for note, name in column_notes:
            if name not in ignored_names:
                names_by_note[note].append(name)
        notes = list(dict.fromkeys(self.raw_table.notes))
        for note, names in names_by_note.items():
            noun = "Column" if len(names) == 1 else "Columns"
            notes.append(Message(t"{noun} {format_values(names)}: {note}"))
        return notes

    def make_cell_error(self, cells: pl.Series, row_index: int, problem: MessageLike) -> InputError:
        """Return an error that states the location and the value of a cell, followed by `problem`."""
        location = f'{self.raw_table.name}, {self.raw_table.format_row_location(row_index)}, column "{cells.name}"'
        return InputError(t"{location}: {quote_value(cells[row_index])} {problem}")

    def get_missing_codes(self, column_name: str) -> tuple[str, ...]:
        """Return the codes in `options.missing` that apply to a column. COLUMN=CODE applies to that column only."""
        codes = []
        for entry in self.options.missing:
            prefix, _, code = map(str.strip, entry.rpartition("="))
            if prefix == column_name.strip():
                codes.append(code)
            elif not prefix or prefix not in self.raw_table.frame:
                codes.append(entry.strip())
        return tuple(codes)

    def normalize_strings(self, cells: pl.Series, column: Column) -> pl.Series:
        """Return stripped strings to parse as numbers or dates, with missing tokens as null and labels as codes."""
        strings = cast_to_strings(cells).str.strip_chars()
        is_missing = strings.is_in([*missing_values.NUMERIC_MISSING_TOKENS, *column.missing_codes])
        strings = missing_values.set_null_where(strings, is_missing)
        return replace_strings(strings, {label: format_code(code) for code, label in column.label_by_code.items()})

    def normalize_date_strings(self, cells: pl.Series, column: Column) -> pl.Series:
        """Return the result of `normalize_strings`, with zero dates such as 0000-00-00 as null too."""
        strings = self.normalize_strings(cells, column)
        if not strings.str.starts_with("0").any():
            return strings
        return missing_values.set_null_where(strings, strings.str.contains(ZERO_DATE_PATTERN))

    def parse_numbers(self, cells: pl.Series, column: Column) -> ParsedColumn:
        """Return `column` updated with the detected number format, and `cells` as numbers."""
        if cells.dtype in STRING_DTYPES:
            strings = self.normalize_strings(cells, column)
            if column.is_fiscal_year:
                strings = parse_fiscal_years(strings).cast(pl.String).fill_null(strings)
            parse_strings = self._parse_quantity_strings if column.units else self._parse_number_strings
            column, numbers = parse_strings(strings, column)
        else:
            numbers = self._cast_to_numbers(cells)
        if numbers.dtype.is_float() and math.isnan(numbers.sum()):
            numbers = missing_values.set_null_where(numbers, numbers.is_nan())
        masked_numbers = missing_values.replace_missing_codes(numbers, column)
        self.missing_code_counts[numbers.name] += masked_numbers.null_count() - numbers.null_count()
        return column, masked_numbers

    def parse_dates(self, cells: pl.Series, column: Column) -> ParsedColumn:
        """Return `column` updated with the detected date format, and `cells` as dates, in UTC if they have a zone."""
        time_zone = getattr(cells.dtype, "time_zone", None)
        if time_zone:
            dates = cells.dt.replace_time_zone(None)
            utc_offsets = compute_utc_offsets(cells)
        elif cells.dtype in (pl.Date, pl.Datetime):
            dates = cells
            utc_offsets = pl.Series(dtype=pl.Int64).clear(len(cells))
        else:
            column, dates, utc_offsets = self._parse_date_strings(self.normalize_date_strings(cells, column), column)

        if not self.is_inference:
            column = _add_date_metadata(column, dates, utc_offsets, time_zone)
        if column.time_zone == () and utc_offsets.count():
            self.add_note(dates.name, "training had no time zone, so the times were read as local times.")
        elif column.time_zone or utc_offsets.count():
            dates = self._convert_to_utc(dates.cast(pl.Datetime("us")), utc_offsets, column.time_zone or (0,))
            if not self.is_inference and utc_offsets.abs().sum():
                column = replace(column, calendar_zone=time_zone or infer_calendar_zone(dates, utc_offsets))
                if column.calendar_zone is None:
                    self.add_note(dates.name, "the UTC offsets fit no single time zone, so days and hours are in UTC.")
        return column, dates

    @cached_property
    def detected_decimal_separators(self) -> set[str]:
        """The decimal separators that some column of the table uses unambiguously."""
        separators = set()
        if self.raw_table.separator and pl.Float64 in self.raw_table.frame.dtypes:
            separators.add(".")  # polars has already parsed a column of this text file with a decimal point.
        for sample in self._iter_string_samples():
            candidates = parse_number_candidates(sample)
            if candidates.decimal_separator and candidates.parsed_count > len(sample) / 2:
                separators.add(candidates.decimal_separator)
        return separators

    @cached_property
    def _table_date_order(self) -> str | None:
        """The date order on which all unambiguous date columns agree, if there is one."""
        date_samples = filter(has_date_pattern, self._iter_string_samples())
        date_orders = {DateParser(sample).infer_date_order() for sample in date_samples} - {None}
        return date_orders.pop() if len(date_orders) == 1 else None

    def _iter_string_samples(self) -> Iterator[pl.Series]:
        for cells in self.raw_table.frame:
            if cells.dtype == pl.String:
                yield sample_non_null(self.normalize_strings(sample_non_null(cells), Column(cells.name, "text")))

    def _convert_to_utc(
        self, local_times: pl.Series, utc_offsets: pl.Series, default_zone: str | tuple[int, ...]
    ) -> pl.Series:
        """Subtract `utc_offsets` from `local_times`. A time without an offset is in `default_zone`."""
        if isinstance(default_zone, str):
            zoned_times = local_times.dt.replace_time_zone(default_zone, ambiguous="earliest", non_existent="null")
            utc_offsets = utc_offsets.fill_null(compute_utc_offsets(zoned_times))
        elif len(default_zone) == 1:
            utc_offsets = utc_offsets.fill_null(default_zone[0])
        unresolved_indices = (local_times.is_not_null() & utc_offsets.is_null()).arg_true()
        if len(unresolved_indices):
            problem = "has no time zone, and the training data does not determine one. Add a UTC offset."
            raise self.make_cell_error(local_times, unresolved_indices[0], problem)
        return local_times - (MICROSECONDS_PER_MINUTE * utc_offsets).cast(pl.Duration("us"))

    def _parse_date_strings(self, cells: pl.Series, column: Column) -> tuple[Column, pl.Series, pl.Series]:
        """Return the updated column, the local dates or datetimes, and their UTC offsets."""
        cells = normalize_numeric_dates(cells, is_declared_date=column.is_lenient)
        date_parser = DateParser(cells)
        date_order = self._resolve_date_order(cells, date_parser, column)
        inferred_pivot_year = date_parser.infer_pivot_year(date_order or "dmy")
        has_two_digit_years = inferred_pivot_year is not None
        if inferred_pivot_year is not None and not self.is_inference:
            column = replace(column, year_range=(inferred_pivot_year, inferred_pivot_year + 99))
        elif has_two_digit_years and column.year_range and column.year_range[1] - column.year_range[0] > 99:
            problem = "is among two-digit years, and training spans over a century. Write the years in full."
            raise self.make_cell_error(cells, cells.is_not_null().arg_true()[0], problem)

        pivot_year = compute_pivot_year(column.year_range)
        datetimes = date_parser.parse_datetimes(date_order or "dmy", pivot_year)
        self._check_all_parsed(cells, datetimes, "a date", t"Correct it, or declare it with {Param('missing')}")
        is_order_declared = self.options.date_order or column.date_order
        if has_two_digit_years and not is_order_declared and cells.str.contains(r"^\d\d\D").any():
            self.add_note(
                cells.name,
                t"the last two digits were read as the year. {Param('date_order', 'ymd')} reads the first two.",
            )
        dates = datetimes.cast(pl.Date)
        parsed = dates if (dates == datetimes).all() else datetimes
        return replace(column, date_order=date_order), parsed, date_parser.parse_utc_offsets()

    def _resolve_date_order(self, cells: pl.Series, date_parser: DateParser, column: Column) -> str | None:
        """Return the date order for `cells`, or None if the result does not depend on it."""
        if self.options.date_order:
            return self.options.date_order
        # 24-03-05 is valid in more than one order, so "ymd" can never be inferred from the cells.
        date_order = "ymd" if column.date_order == "ymd" else date_parser.infer_date_order()
        if date_order is not None:
            return date_order
        ambiguous_indices = (date_parser.parse_datetimes("dmy") != date_parser.parse_datetimes("mdy")).arg_true()
        if not len(ambiguous_indices):
            return None
        date_order = column.date_order or self._table_date_order
        if date_order is None:
            raise self.make_cell_error(
                cells,
                ambiguous_indices[0],
                t"could have the day or the month first. "
                t"Specify {Param('date_order', 'dmy')} or {Param('date_order', 'mdy')}.",
            )
        return date_order

    def _cast_to_numbers(self, cells: pl.Series) -> pl.Series:
        """Cast a series that does not hold strings to a numeric dtype. Times and durations become seconds."""
        if cells.dtype in (pl.Time, pl.Duration):
            return cells.cast(pl.Duration("us")).dt.total_microseconds() / 1e6
        if cells.dtype == pl.Boolean:
            return cells.cast(pl.Int8)
        if cells.dtype == pl.Float16:
            return cells.cast(pl.Float32)
        if cells.dtype.is_decimal() or cells.dtype == pl.Int128 or not cells.count():
            return cells.cast(pl.Float64, strict=False)
        if not cells.dtype.is_numeric():
            row_index = cells.is_not_null().arg_true()[0]
            raise self.make_cell_error(cells, row_index, "is not a number. This column must be numeric.")
        return cells

    def _parse_quantity_strings(self, cells: pl.Series, column: Column) -> ParsedColumn:
        """Parse numbers with units, and convert them to the first of `column.units`."""
        quantities = split_quantities(cells, column.units)
        column, numbers = self._parse_number_strings(quantities.numbers, column)
        is_inconvertible = quantities.factors.is_null()
        if is_inconvertible.any():
            self._count_non_numeric_cells(cells.filter(is_inconvertible), quantities.factors.filter(is_inconvertible))
            self._non_numeric_descriptions[cells.name] = _describe_number_format(column, "numbers")
        return column, quantities.convert_numbers(numbers)

    def _parse_number_strings(self, cells: pl.Series, column: Column) -> ParsedColumn:
        candidates = parse_number_candidates(cells)
        # One file can use both decimal separators, so an unambiguous column overrides the option.
        if candidates.is_unambiguous:
            separator = candidates.decimal_separator
        else:
            separator = self.options.decimal or candidates.decimal_separator
        if separator is None and len(candidates.ambiguous_indices):
            separator = self._resolve_decimal_separator(cells, candidates, column)
        self.decimal_separator_by_column[cells.name] = separator
        numbers = candidates.get_values(separator or ".")

        if column.is_lenient:
            self._count_non_numeric_cells(cells, numbers)
        else:
            if self.is_inference:
                alternative = t"read non-numeric cells as missing with {Param('numeric')}"
            else:
                alternative = t"use {Param('numeric')} or {Param('categorical')}"
            hint = t"Correct it, declare it with {Param('missing')}, or {alternative}"
            self._check_all_parsed(cells, numbers, f"a {_describe_number_format(column, 'number')}", hint)
        self._add_number_format_notes(cells.name, candidates)

        # A column without commas, such as 1.5, is no evidence of what 1,500 means in a later file.
        is_separator_informative = separator == "," or cells.str.contains(",", literal=True).any()
        stored_separator = separator if is_separator_informative else self.options.decimal
        return replace(column, decimal_separator=stored_separator, has_percent_sign="%" in candidates.units), numbers

    def _count_non_numeric_cells(self, cells: pl.Series, numbers: pl.Series) -> None:
        """Accumulate the count of cells that did not parse, with examples from the first chunk that has any."""
        non_numeric_count = numbers.null_count() - cells.null_count()
        if non_numeric_count:
            examples = cells.filter(numbers.is_null()).drop_nulls().unique(maintain_order=True)
            self._non_numeric_examples.setdefault(cells.name, format_values(examples, max_items=3))
            self._non_numeric_counts[cells.name] += non_numeric_count

    def _add_number_format_notes(self, column_name: str, candidates: NumberParseCandidates) -> None:
        if candidates.decimal_separator == "," and not self.options.decimal:
            self.add_note(column_name, "the comma was read as the decimal separator.")
        if len(candidates.units) > 1:
            self.add_note(column_name, f"the units differ ({format_values(candidates.units)}), and were not converted.")
        elif candidates.units == ("%",):
            self.add_note(column_name, "the percent sign was dropped, so 25% is 25.")

    def _resolve_decimal_separator(self, cells: pl.Series, candidates: NumberParseCandidates, column: Column) -> str:
        """Return the decimal separator of a column in which three digits follow every point or comma."""
        row_index = candidates.ambiguous_indices[0]
        has_point = "." in cells[row_index]
        field_separator = self.raw_table.separator
        table_separators = self.detected_decimal_separators
        separator = next(iter(table_separators)) if len(table_separators) == 1 else column.decimal_separator
        # Workbooks, data frames and comma-separated files normally use a decimal point.
        is_point_expected = has_point and field_separator in (None, ",")
        if is_point_expected and separator != ",":
            return "."
        if separator is None and (field_separator == "," or (has_point and field_separator != ";")):
            self.add_note(
                cells.name,
                t"the point was read as the decimal separator. If it is the comma, use {Param('decimal', ',')}.",
            )
            return "."
        # In those formats, a point is as often a decimal separator even if other columns have decimal commas.
        if separator is None or (is_point_expected and column.decimal_separator is None):
            point_value = format_code(candidates.point_values[row_index])
            comma_value = format_code(candidates.comma_values[row_index])
            raise self.make_cell_error(
                cells,
                row_index,
                t"could be {point_value} or {comma_value}. "
                t'Set {Param("decimal")} to the decimal separator, "." or ",".',
            )
        if separator == "," and has_point:
            self.add_note(cells.name, "the point was read as a thousands separator, so 1.234 is 1234.")
        return separator

    def _check_all_parsed(self, cells: pl.Series, parsed: pl.Series, expected: str, hint: MessageLike) -> None:
        """Raise InputError for the first non-null cell that is null in `parsed`."""
        if parsed.null_count() <= cells.null_count():
            return
        invalid_indices = (parsed.is_null() & cells.is_not_null()).arg_true()
        count_suffix = f" (the first of {len(invalid_indices):,} such cells)" if len(invalid_indices) > 1 else ""
        if invalid_indices[0] == 0 and not self.raw_table.has_native_types:
            hint = t"{hint}. If this is a row of units or a second header, use {Param('skip_line')}"
        problem = t"is not {expected} like the rest of the column{count_suffix}. {hint}."
        raise self.make_cell_error(cells, invalid_indices[0], problem)


def sample_non_null(cells: pl.Series) -> pl.Series:
    """Return at least SAMPLE_SIZE evenly spaced non-null cells, or all of them if there are few."""
    non_null_cells = cells.drop_nulls()
    if len(non_null_cells) < 2 * SAMPLE_SIZE:
        return non_null_cells
    return non_null_cells.gather_every(len(non_null_cells) // SAMPLE_SIZE)


def _describe_number_format(column: Column, noun: str) -> str:
    """Return `noun`, which is "number" or "numbers", with the notation or the unit of `column`."""
    if column.is_fiscal_year:
        return noun.replace("number", "fiscal year")
    if column.units and column.units[0]:
        return f"{noun} in {quote_value(column.units[0])}"
    return noun


def _add_date_metadata(column: Column, dates: pl.Series, utc_offsets: pl.Series, time_zone: str | None) -> Column:
    """Return `column` with the year range and the time zone of its training values."""
    years = dates.dt.year().drop_nulls().unique().sort()
    if not len(years):
        return column
    has_all_or_no_offsets = utc_offsets.count() in (0, dates.count())
    unique_offsets = tuple(utc_offsets.drop_nulls().unique().sort()) if has_all_or_no_offsets else None
    return replace(column, time_zone=time_zone or unique_offsets, year_range=column.year_range or (years[0], years[-1]))
