"""Inferring the kind of a column (number, category, date or text), and parsing it as that kind."""

import re
from dataclasses import replace

import polars as pl

from foldwise.io.column import Column, ColumnKind, format_code
from foldwise.io.column_names import format_values, normalize_text, quote_value
from foldwise.io.parsing import categories, missing_values
from foldwise.io.parsing.cell_parser import SAMPLE_SIZE, CellParser, ParsedColumn, sample_non_null
from foldwise.io.parsing.dates import (
    COMPACT_DATE_PATTERN,
    DOTTED_MONTH_PATTERN,
    PERIOD_PATTERN,
    YEAR_ONE_PATTERN,
    ZERO_DATE_PATTERN,
    DateParser,
    are_compact_dates,
    are_dotted_months,
    are_fiscal_years,
    has_date_pattern,
)
from foldwise.io.parsing.numbers import (
    MAX_DISTINCT_NUMERIC_CODES,
    are_fractions,
    estimate_magnitude,
    parse_number_candidates,
)
from foldwise.io.parsing.units import infer_units, split_quantities
from foldwise.io.raw_table import IN_MEMORY_SOURCE_NAME
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Message, Param

MAX_NON_NUMERIC_VALUES = 3  # Distinct non-numeric strings or labeled codes in a column of measurements.
MIN_VALID_DATE_FRACTION = 0.75
MIN_DIGIT_STRING_FRACTION = 0.9
BOOLEAN_LITERALS = {"true": True, "false": False}
NUMERIC_DATE_PATTERN = f"^(?:{COMPACT_DATE_PATTERN}|{DOTTED_MONTH_PATTERN})$"
# Cheap tests that rule out most columns: a digit before a suffix, and a prefix or a separator beside two digits.
# They use `re`, because polars compiles a pattern at every call, which dominates in a table of thousands of columns.
UNIT_HINT_PATTERN = re.compile(r"(?:PT|\W*)\d[\d.,\s]*[^-\d\s.,:/%]")
FISCAL_YEAR_HINT_PATTERN = re.compile(r"\s*(?:(?i:FY)[ -]?\d\d|(?:[A-Za-z]{2,3}[ -]?)?\d{4} ?[^\d.,] ?\d{2,4}\s*$)")
HINT_CHARACTER_COUNT = 40
MULTI_SELECT_PATTERN = r"^[1-9]\d?(?:,[1-9]\d?)*$"


def parse_column(parser: CellParser, cells: pl.Series, requested_kind: ColumnKind | None = None) -> ParsedColumn:
    """Parse a training column as `requested_kind`, else as the kind that its file declares, else as inferred."""
    column = parser.raw_table.column_metadata.get(cells.name) or Column(cells.name, "text")
    missing_codes = parser.get_missing_codes(cells.name)
    if missing_codes:
        column = replace(column, missing_codes=column.missing_codes + missing_codes)
    is_kind_declared = requested_kind is not None or column.kind != "text"
    typed_column = None
    if cells.dtype == pl.String and (requested_kind == "number" or not is_kind_declared):
        typed_column = _infer_number_notation(parser, cells, column, is_kind_declared)
    if typed_column is None:
        kind = (requested_kind or column.kind) if is_kind_declared else _infer_kind(parser, cells, column)
        typed_column = replace(column, kind=kind)
    typed_column = replace(typed_column, is_lenient=requested_kind in ("number", "date"))
    try:
        return _parse_as_kind(parser, cells, typed_column, is_kind_declared)
    except InputError as error:
        if is_kind_declared or not (parser.raw_table.has_native_types and cells.dtype == pl.String):
            raise
        # The format declares these cells as strings, and the user's pipeline may be able to handle them.
        parser.raw_table.notes.append(Message(t"{error.message} Until then, the column is read as categories."))
        return _parse_categories(parser, cells, replace(column, kind="category"), is_kind_declared=False)


def parse_raw_strings(parser: CellParser, cells: pl.Series) -> ParsedColumn:
    """Return a column, such as IDs or groups, as unparsed strings. Cells of a file are stripped of whitespace."""
    column = parser.raw_table.column_metadata.get(cells.name, Column(cells.name, "text"))
    if cells.dtype.is_numeric():
        cells = missing_values.replace_missing_codes(cells, column)
    strings = categories.cast_to_strings(cells)
    stripped_strings = strings.str.strip_chars()
    if parser.raw_table.name != IN_MEMORY_SOURCE_NAME:
        strings = stripped_strings
    is_missing = stripped_strings.is_in(["", *column.missing_codes])
    return Column(cells.name, "text", variable_label=column.variable_label), missing_values.set_null_where(
        strings, is_missing
    )


def _parse_as_kind(parser: CellParser, cells: pl.Series, column: Column, is_kind_declared: bool) -> ParsedColumn:
    if column.kind == "number":
        return _parse_numbers(parser, cells, column)
    if column.kind == "date":
        return parser.parse_dates(cells, _add_year_one_codes(cells, column))
    if column.kind == "text":
        return column, categories.cast_to_strings(cells)
    if parser.raw_table.has_native_types and not column.value_labels:
        if cells.dtype == pl.Boolean:
            return replace(column, storage_type="boolean"), cells
        if cells.dtype.is_integer():
            return replace(column, storage_type="integer"), missing_values.replace_missing_codes(cells, column)
    return _parse_categories(parser, categories.cast_to_strings(cells), column, is_kind_declared)


def _parse_numbers(parser: CellParser, cells: pl.Series, column: Column) -> ParsedColumn:
    """Parse a numeric column, and record its scale for the coercion of new data."""
    column, numbers = parser.parse_numbers(cells, column)
    if column.is_fiscal_year:
        parser.add_note(cells.name, "a fiscal year was read as its first year, so 2012-13 is 2012.")
    elif column.units:
        parser.add_note(
            cells.name, t"{_describe_units(column.units)} {Param('categorical')} keeps the cells as labels."
        )
    if len(column.value_labels) <= MAX_NON_NUMERIC_VALUES:
        for code, label in column.value_labels:
            if isinstance(code, float) and (numbers == code).any():
                parser.add_note(
                    numbers.name,
                    t"{format_code(code)} ({quote_value(label)}) was kept as a number. "
                    t"If it means missing, declare it with {Param('missing')}.",
                )
    magnitude = estimate_magnitude(numbers)
    is_fractional = not column.has_percent_sign and (magnitude or 0) <= 1 and are_fractions(numbers)
    return replace(column, is_fractional=is_fractional, median_magnitude=magnitude), numbers


def _describe_units(units: tuple[str, ...]) -> str:
    base_unit, *other_units = units
    if not base_unit:
        return f"read as numbers with the multipliers {format_values(other_units)}."
    return f"read as numbers in {quote_value(base_unit)}."


def _add_year_one_codes(cells: pl.Series, column: Column) -> Column:
    """Return `column` with each spelling of 0001-01-01 in `cells` as a missing-value code."""
    if cells.dtype != pl.String:
        return column
    strings = cells.filter(cells.str.contains("0001", literal=True)).str.strip_chars().unique().sort()
    codes = strings.filter(strings.str.contains(YEAR_ONE_PATTERN))
    return replace(column, missing_codes=tuple(dict.fromkeys([*column.missing_codes, *codes])))


def _infer_number_notation(
    parser: CellParser, cells: pl.Series, column: Column, is_declared_number: bool
) -> Column | None:
    """Return `column` as a numeric column if its strings are fiscal years or numbers with units, else None."""
    raw_sample = sample_non_null(cells)
    cell_prefixes = {cell[:HINT_CHARACTER_COUNT] for cell in raw_sample.to_list()}
    if any(map(FISCAL_YEAR_HINT_PATTERN.match, cell_prefixes)):
        sample = parser.normalize_strings(raw_sample, column)
        if are_fiscal_years(sample):
            return replace(column, kind="number", is_fiscal_year=True)
    if not any(map(UNIT_HINT_PATTERN.match, cell_prefixes)):
        return None
    if not infer_units(parser.normalize_strings(raw_sample, column), is_declared_number=True):
        return None
    strings = parser.normalize_strings(cells, column)
    units = infer_units(strings, is_declared_number)
    if not units:
        return None
    if is_declared_number or _infer_mostly_numeric_kind(parser, split_quantities(strings, units).numbers) == "number":
        return replace(column, kind="number", units=units)
    return None


def _infer_kind(parser: CellParser, cells: pl.Series, column: Column) -> ColumnKind:
    """Infer the kind of a column. A "category" becomes "text" during parsing if its cardinality is too high."""
    dtype = cells.dtype
    if dtype in (pl.Date, pl.Datetime):
        return "date"
    can_hold_numeric_dates = parser.raw_table.has_column_names and (dtype.is_numeric() or dtype == pl.String)
    if can_hold_numeric_dates and _are_numeric_dates(parser, cells, column):
        parser.add_note(
            cells.name, t"numbers such as 20240131 or 01.2024 were read as dates. {Param('numeric')} keeps them."
        )
        return "date"
    if dtype.is_numeric() or dtype.is_temporal() or dtype == pl.Null:
        return "number"
    if dtype == pl.String:
        return _infer_string_kind(parser, cells, column)
    return "category" if dtype == pl.Boolean else "text"


def _infer_string_kind(parser: CellParser, cells: pl.Series, column: Column) -> ColumnKind:
    sample = sample_non_null(parser.normalize_strings(sample_non_null(cells), column))
    if sample.is_empty():
        sample = sample_non_null(parser.normalize_strings(cells, column))
    if sample.is_empty():
        is_all_missing = (
            cells.str.strip_chars().is_in([*missing_values.COMMON_MISSING_TOKENS, *column.missing_codes]).all()
        )
        return "number" if is_all_missing else "category"
    if not sample.str.contains(r"\d").any():
        return "category"
    date_sample = sample
    if sample.str.starts_with("00").any() and sample.str.contains(r"^00+[-/.]0+[-/.]0").any():
        date_sample = sample_non_null(parser.normalize_date_strings(cells, column))
    if date_sample.is_empty() or _are_date_strings(date_sample, parser.options.date_order):
        return "date"
    reason = _find_digit_code_evidence(parser, cells, sample) or _find_multi_select_evidence(parser, sample)
    if reason:
        parser.add_note(cells.name, t"read as categories, because of {reason}. {Param('numeric')} reads numbers.")
        return "category"
    parsed_count = parse_number_candidates(sample).parsed_count
    if parsed_count < len(sample) / 2:
        return "category"
    if parsed_count == len(sample) >= SAMPLE_SIZE and sample.n_unique() > MAX_DISTINCT_NUMERIC_CODES:
        return "number"
    return _infer_mostly_numeric_kind(parser, parser.normalize_strings(cells, column))


def _are_date_strings(sample: pl.Series, requested_date_order: str | None) -> bool:
    has_full_dates = has_date_pattern(sample)
    if not has_full_dates and not sample.str.contains(PERIOD_PATTERN).any():
        return False
    date_parser = DateParser(sample)
    valid_count = date_parser.parse_datetimes(requested_date_order or date_parser.infer_date_order() or "dmy").count()
    # Codes such as 2011-12 and 2011-47 partly resemble months, so in a column of months every cell must be valid.
    min_valid_fraction = MIN_VALID_DATE_FRACTION if has_full_dates else 1
    return valid_count >= min_valid_fraction * len(sample)


def _are_numeric_dates(parser: CellParser, cells: pl.Series, column: Column) -> bool:
    """Return whether all cells are dates such as 20240131, or all are months such as 01.2024."""
    # The first cell rules out most columns, which matters in a table with thousands of them.
    first_cell = "" if cells[0] is None or column.missing_codes else format_code(cells[0]).strip()
    if re.match(ZERO_DATE_PATTERN, first_cell):
        first_cell = format_code(cells.max()).strip()
    if first_cell not in missing_values.NUMERIC_MISSING_TOKENS and not re.match(NUMERIC_DATE_PATTERN, first_cell):
        return False
    if not parser.normalize_date_strings(sample_non_null(cells), column).str.contains(NUMERIC_DATE_PATTERN).all():
        return False
    are_compact = are_compact_dates(parser.normalize_date_strings(cells, column))
    return are_compact or are_dotted_months(parser.normalize_strings(cells, column))


def _find_digit_code_evidence(parser: CellParser, cells: pl.Series, sample: pl.Series) -> str | None:
    """Return a phrase that explains why digit strings are codes rather than quantities, or None."""
    if sample.str.contains(r"^\d+$").sum() < MIN_DIGIT_STRING_FRACTION * len(sample):
        return None
    is_zero_padded = cells.str.contains(r"^\s*0\d+\s*$")
    if is_zero_padded.any():
        is_fixed_width = sample.str.len_bytes().n_unique() == 1
        if is_fixed_width or is_zero_padded.sum() >= cells.count() / 10:
            return f"the leading zero of {quote_value(cells.filter(is_zero_padded)[0])}"
    if parser.raw_table.has_native_types and cells.str.contains(r"^\d*$").all():
        return "being stored as text"
    return None


def _find_multi_select_evidence(parser: CellParser, sample: pl.Series) -> str | None:
    """Return a phrase that explains why cells such as "1,3" are lists of choices rather than decimals, or None."""
    list_cells = sample.filter(sample.str.contains(",", literal=True)).unique().sort()
    if not len(list_cells) or not sample.str.contains(MULTI_SELECT_PATTERN).all():
        return None
    selections = [[int(choice) for choice in cell.split(",")] for cell in list_cells]
    has_decimal_points = "." in parser.detected_decimal_separators or pl.Float64 in parser.raw_table.frame.dtypes
    has_three_choices = max(map(len, selections)) > 2
    # The last choice of a list varies and can also be the first of another cell, unlike the 5 of 1,5.
    last_choices = {selection[-1] for selection in selections}
    first_choices = set(sample.str.extract(r"^(\d+)").cast(int))
    has_reused_choices = len(last_choices) > 1 and last_choices <= first_choices
    is_decimal_implausible = has_decimal_points or has_three_choices or has_reused_choices
    are_ascending = all(selection == sorted(set(selection)) for selection in selections)
    if is_decimal_implausible and are_ascending and parser.options.decimal != ",":
        return f"{quote_value(list_cells[0])}, which looks like a list of choices"
    return None


def _infer_mostly_numeric_kind(parser: CellParser, strings: pl.Series) -> ColumnKind:
    """Distinguish measurements with a few invalid cells, which fail to parse later, from codes such as 1, 2, 3, 4+."""
    candidates = parse_number_candidates(strings)
    is_number = candidates.point_values.is_not_null() | candidates.comma_values.is_not_null()
    non_numeric_cells = strings.filter(~is_number).drop_nulls()
    if non_numeric_cells.is_empty():
        return "number"
    numbers = candidates.get_values(candidates.decimal_separator or ".").drop_nulls()
    are_measurements = numbers.n_unique() > MAX_DISTINCT_NUMERIC_CODES or (numbers != numbers.round()).any()
    # A non-numeric cell that occurs only in the first row belongs to a second header.
    has_second_header = (
        len(non_numeric_cells) == 1
        and strings[0] == non_numeric_cells[0]
        and len(strings) > categories.MAX_LOW_CARDINALITY
        and not parser.raw_table.has_native_types
    )
    has_few_non_numeric = (
        non_numeric_cells.n_unique() <= MAX_NON_NUMERIC_VALUES or len(non_numeric_cells) <= strings.count() / 10
    )
    if (are_measurements or has_second_header) and has_few_non_numeric:
        return "number"
    parser.add_note(
        strings.name,
        t"not read as numbers, because of {quote_value(non_numeric_cells[0])}. "
        t"{Param('numeric')} reads such cells as missing.",
    )
    return "category"


def _parse_categories(parser: CellParser, strings: pl.Series, column: Column, is_kind_declared: bool) -> ParsedColumn:
    """Parse strings as categories, or as text if the kind is not declared and they look like free text."""
    value_counts = categories.count_values(strings)
    if not is_kind_declared and len(value_counts) > 2 * categories.MAX_CATEGORIES:
        if not parser.raw_table.has_native_types:
            _, strings = parse_raw_strings(parser, strings)
        return replace(column, kind="text"), strings

    is_manually_entered = parser.raw_table.is_manually_entered(strings.name)
    canonical_spellings = {}
    if is_manually_entered:
        booleans = _parse_booleans(strings, value_counts["value"], column)
        if booleans is not None:
            return replace(column, storage_type="boolean"), booleans
        keep_case = parser.options.keep_case or bool(column.value_labels)
        canonical_spellings = categories.find_canonical_spellings(value_counts, keep_case)

    category_by_cell = _map_cells_to_categories(parser, strings.name, value_counts, canonical_spellings, column)
    strings = categories.replace_strings(strings, category_by_cell)
    category_keys = categories.replace_strings(value_counts["value"], category_by_cell)
    category_counts = value_counts.group_by(category_keys).agg(pl.col("count").sum()).drop_nulls()
    if not is_kind_declared and categories.is_free_text(category_counts):
        return replace(column, kind="text"), strings

    merged_categories = {
        spelling
        for cell, spelling in canonical_spellings.items()
        if category_by_cell[cell] and spelling != normalize_text(cell)
    }
    if merged_categories:
        category_list = format_values(sorted(merged_categories), max_items=3)
        parser.add_note(
            strings.name, t"other spellings were merged into {category_list}. {Param('keep_case', True)} keeps them."
        )
    if is_manually_entered and "NA" in category_by_cell.values():
        parser.add_note(
            strings.name, t'"NA" was kept as a category. If it means missing, use {Param("missing", "NA")}.'
        )
    return replace(column, categories=tuple(category_counts["value"].sort())), strings


def _parse_booleans(strings: pl.Series, unique_cells: pl.Series, column: Column) -> pl.Series | None:
    """Return `strings` as booleans if each is "true", "false" or missing, else None."""
    if column.value_labels or len(unique_cells) > categories.MAX_LOW_CARDINALITY:
        return None
    boolean_by_cell = {cell: BOOLEAN_LITERALS.get(cell.strip().lower()) for cell in unique_cells}
    if all(boolean is None for boolean in boolean_by_cell.values()):
        return None
    non_boolean_cells = {cell.strip() for cell, boolean in boolean_by_cell.items() if boolean is None}
    if not non_boolean_cells <= {"NA", *column.missing_codes, *missing_values.CATEGORICAL_MISSING_TOKENS}:
        return None
    return strings.replace_strict(boolean_by_cell, return_dtype=pl.Boolean)


def _map_cells_to_categories(
    parser: CellParser,
    column_name: str,
    value_counts: pl.DataFrame,
    canonical_spellings: dict[str, str],
    column: Column,
) -> dict[str, str | None]:
    """Map each unique cell to its value label or canonical spelling, or to None if it is missing."""
    label_by_cell = {format_code(code): label for code, label in column.label_by_code.items()}
    if not parser.raw_table.is_manually_entered(column_name):
        missing_tokens = frozenset[str]()
    elif "+" in canonical_spellings.values():
        missing_tokens = missing_values.COMMON_MISSING_TOKENS  # Where "+" is a category, so is "-".
    else:
        missing_tokens = missing_values.CATEGORICAL_MISSING_TOKENS

    category_by_cell: dict[str, str | None] = {}
    for cell, count in value_counts.iter_rows():
        spelling = canonical_spellings.get(cell, cell)
        if spelling in missing_tokens and spelling not in label_by_cell:
            category_by_cell[cell] = None
        elif (column.missing_codes or column.missing_ranges) and missing_values.is_missing_code(cell, column):
            category_by_cell[cell] = None
            parser.missing_code_counts[column_name] += count
        else:
            category_by_cell[cell] = label_by_cell.get(spelling, spelling)
    return category_by_cell
