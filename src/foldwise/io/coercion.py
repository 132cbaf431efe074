"""Coercion of a column of new data to its kind, scale and categories in training."""

from dataclasses import replace
from math import log
from typing import Any

import polars as pl

from foldwise.config.read_config import ReadOptions
from foldwise.io.column import Column, format_code
from foldwise.io.column_names import casefold_text, format_values, normalize_text
from foldwise.io.parsing import categories, missing_values
from foldwise.io.parsing.cell_parser import CellParser
from foldwise.io.parsing.dates import SECONDS_PER_DAY, SPREADSHEET_DAYS_TO_1970
from foldwise.io.parsing.numbers import are_fractions, estimate_magnitude, parse_number, parse_number_candidates
from foldwise.io.parsing.type_inference import BOOLEAN_LITERALS, parse_raw_strings
from foldwise.utils.messages import Param

MIN_VALUES_FOR_SCALE = 20  # Fewer values do not show whether a column holds fractions or percentages.
SPREADSHEET_LEAP_DAY_1900 = 60  # The serial number of 29 February 1900, which exists only in spreadsheets.


class ColumnCoercer:
    """Coerce successive chunks of one column.

    A format that is inferred from one chunk applies to later chunks, and a chunk that contradicts it is an error.
    """

    def __init__(self, training_column: Column, options: ReadOptions) -> None:
        requested_names = options.columns_by_kind.get(training_column.kind, ())
        is_kind_requested = casefold_text(training_column.name) in map(casefold_text, requested_names)
        self.training_column = replace(training_column, is_lenient=True) if is_kind_requested else training_column
        self._scale_factor: float | None = None  # For numbers that gained or lost percent signs since training.
        self._inferred_formats: dict[str, Any] = {}  # Values of the options `decimal` and `date_order`.
        self._category_by_cell: dict[str, str | None] = {}  # Earlier cells that could be either codes or labels.

    def coerce(self, parser: CellParser, cells: pl.Series) -> pl.Series:
        """Return one chunk of `cells` as values of the training column."""
        training_column = self.training_column
        source_column = parser.raw_table.column_metadata.get(cells.name, Column(cells.name, training_column.kind))
        column = replace(
            training_column,
            missing_codes=training_column.missing_codes
            + source_column.missing_codes
            + parser.get_missing_codes(cells.name),
            missing_ranges=training_column.missing_ranges + source_column.missing_ranges,
            decimal_separator=self._inferred_formats.get("decimal", training_column.decimal_separator),
            date_order=self._inferred_formats.get("date_order", training_column.date_order),
        )
        if column.kind == "text":
            _, strings = parse_raw_strings(parser, cells)
            return strings
        if column.kind == "category":
            return self._coerce_categories(parser, categories.cast_to_strings(cells), column, source_column)
        if column.kind == "number":
            numbers = self._coerce_numbers(parser, cells, column)
            self._record_format(parser, cells, "decimal", parser.decimal_separator_by_column.pop(cells.name, None))
            return numbers
        date_cells = _convert_durations_to_datetimes(cells) if column.year_range is None else cells
        parsed_column, dates = parser.parse_dates(date_cells, column)
        self._record_format(parser, cells, "date_order", parsed_column.date_order)
        return dates

    def _record_format(self, parser: CellParser, cells: pl.Series, option_name: str, chunk_format: str | None) -> None:
        """Store the format with which a chunk was parsed, and raise InputError if an earlier chunk used another."""
        if not chunk_format:
            return
        previous_format = self._inferred_formats.setdefault(option_name, chunk_format)
        if previous_format != chunk_format:
            raise parser.make_cell_error(
                cells,
                0,
                t'and later cells read as "{chunk_format}", but earlier ones as "{previous_format}". '
                t"Specify {Param(option_name)}.",
            )

    def _coerce_numbers(self, parser: CellParser, cells: pl.Series, training_column: Column) -> pl.Series:
        """Parse numbers, and rescale them if percent signs were added or removed since training.

        A workbook stores 25% as 0.25 and a text file as 25, so a change of format can be off by a factor of 100.
        """
        column, numbers = parser.parse_numbers(cells, replace(training_column, has_percent_sign=False))
        if column.has_percent_sign == training_column.has_percent_sign:
            return numbers
        magnitude = estimate_magnitude(numbers)
        if not magnitude:
            return numbers
        if self._scale_factor is None:
            self._scale_factor = self._infer_scale_factor(parser, cells, numbers, magnitude)
        if self._scale_factor in (None, 1):
            return numbers
        operation = "divided" if column.has_percent_sign else "multiplied"
        parser.add_note(cells.name, f"{operation} by 100, to the scale of training.")
        return numbers / 100 if column.has_percent_sign else numbers * 100

    def _infer_scale_factor(
        self, parser: CellParser, cells: pl.Series, numbers: pl.Series, magnitude: float
    ) -> float | None:
        """Return the factor that converts `numbers` to the training scale, or None if this chunk does not show it.

        Exactly one of `cells` and the training column has percent signs.
        """
        has_percent_sign = not self.training_column.has_percent_sign
        conversion_factor = 0.01 if has_percent_sign else 100
        training_magnitude = self.training_column.median_magnitude
        is_converted_closer = False
        if training_magnitude is not None:
            converted_distance = abs(log(magnitude * conversion_factor / training_magnitude))
            is_converted_closer = converted_distance < abs(log(magnitude / training_magnitude))

        if training_magnitude and numbers.count() >= MIN_VALUES_FOR_SCALE:
            return conversion_factor if is_converted_closer else 1
        if has_percent_sign:
            had_fractions = self.training_column.is_fractional or (training_magnitude and training_magnitude <= 1)
            return conversion_factor if had_fractions else 1
        if are_fractions(numbers) or (is_converted_closer and magnitude < 2):
            problem = "could be a fraction or a percentage. Training had percent signs, so write it as in 25%."
            raise parser.make_cell_error(cells, (numbers != 0).arg_true()[0], problem)
        return None

    def _coerce_categories(
        self, parser: CellParser, cells: pl.Series, column: Column, source_column: Column
    ) -> pl.Series:
        unique_cells = sorted({*self._category_by_cell, *cells.drop_nulls().unique()})
        category_by_cell = _map_to_training_categories(parser, cells.name, unique_cells, column, source_column)
        if any(category_by_cell[cell] != category for cell, category in self._category_by_cell.items()):
            problem = "and later cells show that earlier ones were codes, not labels. Predict from an SPSS file."
            raise parser.make_cell_error(cells, 0, problem)
        if column.value_labels and len(category_by_cell) <= categories.MAX_CATEGORIES:
            self._category_by_cell = category_by_cell
        return _cast_to_storage_type(parser, categories.replace_strings(cells, category_by_cell), column)


def _convert_durations_to_datetimes(cells: pl.Series) -> pl.Series:
    """Convert durations such as 36:00:00 to the datetimes that have the same spreadsheet serial number.

    A date column without a year range may have been trained on such cells, parsed as datetimes.
    """
    if cells.dtype != pl.String or not cells.str.contains(r"^\d+:\d\d:\d\d").all():
        return cells
    serial_days = parse_number_candidates(cells).point_values / SECONDS_PER_DAY
    leap_day_correction = serial_days < SPREADSHEET_LEAP_DAY_1900
    epoch_days = serial_days + leap_day_correction - SPREADSHEET_DAYS_TO_1970
    return (epoch_days * (1000 * SECONDS_PER_DAY)).round().cast(int).cast(pl.Datetime("ms"))


def _get_missing_tokens(column: Column) -> frozenset[str]:
    """Return the strings that mean missing in a categorical column, which are more if its values are numeric."""
    is_numeric = (
        column.storage_type != "string"
        or any(not isinstance(code, str) for code, _ in column.value_labels)
        or all(parse_number(category) is not None for category in column.categories)
    )
    return missing_values.NUMERIC_MISSING_TOKENS if is_numeric else missing_values.CATEGORICAL_MISSING_TOKENS


def _map_to_training_categories(
    parser: CellParser, column_name: str, unique_cells: list[str], column: Column, source_column: Column
) -> dict[str, str | None]:
    """Map each cell to its training category, to None if it is missing, or to itself if it is unseen."""
    matcher = categories.CategoryMatcher(
        BOOLEAN_LITERALS if column.storage_type == "boolean" else column.categories, column
    )
    source_labels = {format_code(code): label for code, label in source_column.label_by_code.items()}
    missing_labels = {
        label
        for code, label in column.label_by_code.items()
        if missing_values.is_missing_code(format_code(code), column)
    }
    missing_tokens = _get_missing_tokens(column)
    is_manually_entered = parser.raw_table.is_manually_entered(column_name)

    def is_missing(cell: str) -> bool:
        is_missing_token = is_manually_entered and cell.strip() in missing_tokens and matcher.match_name(cell) is None
        return is_missing_token or missing_values.is_missing_code(cell, column)

    non_missing_cells = [cell for cell in unique_cells if not is_missing(cell)]
    # Labels can be numbers too (code 1 for "0", code 2 for "1"), so codes or labels is decided per column.
    has_labels = not parser.raw_table.data_dictionary and all(map(matcher.match_name, non_missing_cells))
    has_codes = not has_labels and all(map(matcher.match_code, non_missing_cells))

    category_by_cell: dict[str, str | None] = dict.fromkeys(unique_cells)
    changed_labels = []
    for cell in non_missing_cells:
        label = source_labels.get(cell)
        category = matcher.match_name(label) if label else None
        if category is None:
            category = matcher.match_code(cell) if has_codes else matcher.match_value(cell)
            if label and category and column.value_labels:
                changed_labels.append(label)
        if category is None:
            category = label or (normalize_text(cell) if is_manually_entered else cell)
        category_by_cell[cell] = None if category in missing_labels else category
    if changed_labels:
        label_list = format_values(changed_labels, max_items=3)
        parser.add_note(column_name, f"{label_list} had other labels in training, and were matched by code.")
    return category_by_cell


def _cast_to_storage_type(parser: CellParser, strings: pl.Series, column: Column) -> pl.Series:
    """Cast categories from strings to their dtype in training."""
    if column.storage_type == "string":
        return strings
    if column.storage_type == "boolean":
        expected = "true or false"
        converted = strings.replace_strict(BOOLEAN_LITERALS, default=None, return_dtype=pl.Boolean)
    else:
        expected = "an integer"
        converted = strings.str.strip_chars().str.replace(r"\.0+$", "").cast(pl.Int64, strict=False)
    if converted.null_count() > strings.null_count():
        row_index = (converted.is_null() & strings.is_not_null()).arg_true()[0]
        problem = t"is not {expected}, as in training. Correct it, or declare it with {Param('missing')}."
        raise parser.make_cell_error(strings, row_index, problem)
    return converted
