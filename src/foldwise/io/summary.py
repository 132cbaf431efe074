"""Summary statistics of a table, as JSON values and as text."""

import math
from collections.abc import Mapping
from typing import Any

import polars as pl
from rich.cells import cell_len

from foldwise.io.column import Column, format_code
from foldwise.io.column_names import normalize_text, quote_value
from foldwise.io.parsing.categories import cast_to_strings, count_values
from foldwise.io.table import Table
from foldwise.utils.formatting import escape_control_characters, pluralize
from foldwise.utils.messages import Message, MessageLike, join_messages

MAX_DISPLAYED_CATEGORIES = 4
MAX_DISPLAYED_CATEGORY_LENGTH = 24
MAX_NAME_WIDTH = 40


def summarize_table(table: Table, roles: Mapping[str, Mapping[str, str]]) -> dict[str, Any]:
    """Return the shape, read options, column summaries and notes of `table`, as `inspect` prints them in JSON.

    `roles` has the "role" of each column, and the "reason" of a column that is not a feature.
    """
    return {
        "source": table.source_name,
        "rows": table.row_count,
        "read_as": table.effective_options,
        "columns": [
            _summarize_column(column, table.get_column(name)) | dict(roles[name])
            for name, column in table.columns.items()
        ],
        "notes": table.notes,
    }


def format_table_summary(summary: dict[str, Any], include_notes: bool) -> Message:
    """Format a result of `summarize_table` as text, with one line per column."""
    # The cells are padded directly, because rich's table layout is too slow for thousands of columns.
    rows = [("Column", "Kind", "Missing", "Values", Message())]
    for column in summary["columns"]:
        name = escape_control_characters(normalize_text(column["name"]))
        rows.append(
            (name, column["kind"], f"{column['missing']:,}", format_column_values(column), format_column_role(column))
        )
    name_width = min(MAX_NAME_WIDTH, max(cell_len(name) for name, *_ in rows))
    lines: list[MessageLike] = [f"{summary['source']}: {format_table_shape(summary)}", ""]
    for name, kind, missing_count, description, role in rows:
        padding = " " * (name_width - cell_len(name))
        line = f"{name}{padding}  {kind:8}  {missing_count:>9}  {description}"
        lines.append(Message(t"{line}. {role}") if role else line)
    sections: list[MessageLike] = [join_messages("\n", lines)]
    if include_notes and summary["notes"]:
        sections.append(join_messages("\n", (t"Note: {note}" for note in summary["notes"])))
    return join_messages("\n\n", sections)


def format_table_shape(summary: dict[str, Any]) -> str:
    """Format the row count, the column count and the effective read options of a table summary."""
    shape = f"{pluralize(summary['rows'], 'row')}, {pluralize(len(summary['columns']), 'column')}."
    options = ", ".join(f"{name} {_format_option_value(value)}" for name, value in summary["read_as"].items())
    return f"{shape} Read with {options}." if options else shape


def format_column_values(column_summary: dict[str, Any]) -> str:
    """Format the range, the most frequent categories or the cardinality of a column."""
    if column_summary["kind"] == "text":
        return f"{column_summary['distinct']:,} distinct values"
    if column_summary.get("levels"):
        return _format_category_counts(column_summary["levels"])
    if column_summary.get("min") is None:
        return "all infinite" if "infinite" in column_summary else "none"
    if column_summary["kind"] == "date":
        text = f"{column_summary['min']} to {column_summary['max']}"
        if "date_order" in column_summary:
            text += f", read as {column_summary['date_order']}"
        return text
    text = f"{column_summary['min']:.10g} to {column_summary['max']:.10g}"
    if column_summary["mean"] is not None:
        text += f", mean {column_summary['mean']:.6g}"
    if "infinite" in column_summary:
        text += f", and {column_summary['infinite']:,} infinite"
    if "unit" in column_summary:
        text += f", in {quote_value(column_summary['unit'])}"
    return text


def format_column_role(column_summary: dict[str, Any]) -> Message:
    """Format how a search uses a column. The result is empty for a number, a date or a category that is a feature."""
    if column_summary["role"] != "feature":
        return Message(t"Not a feature: {column_summary['reason']}.")
    if column_summary["kind"] == "text":
        return Message("A feature, through its words. Drop it if it was written after the target was known.")
    return Message()


def _summarize_column(column: Column, series: pl.Series) -> dict[str, Any]:
    summary: dict[str, Any] = {"name": column.name, "kind": column.kind, "missing": series.null_count()}
    if column.kind == "number":
        summary |= _summarize_numbers(series)
    elif column.kind == "date":
        date_format = "%F" if series.dtype == pl.Date else "%FT%T%.f"
        bounds = pl.Series([series.min(), series.max()], dtype=series.dtype)
        summary["min"], summary["max"] = bounds.dt.to_string(date_format)
    elif column.kind == "category":
        value_counts = count_values(cast_to_strings(series))
        summary["levels"] = dict(value_counts.sort("count", "value", descending=[True, False]).iter_rows())
    else:
        summary["distinct"] = cast_to_strings(series).drop_nulls().n_unique()
    metadata = {
        "title": column.variable_label,
        "labels": {format_code(code): label for code, label in column.value_labels},
        "decimal": column.decimal_separator,
        "date_order": column.date_order,
        "unit": "fiscal years" if column.is_fiscal_year else next(iter(column.units), None),
    }
    return summary | {key: value for key, value in metadata.items() if value}


def _summarize_numbers(numbers: pl.Series) -> dict[str, Any]:
    # JSON cannot represent infinity, and one infinite value would hide the range of the others.
    finite_numbers = numbers.filter(numbers.is_finite())
    mean = finite_numbers.cast(pl.Float64).mean()
    summary = {
        "min": finite_numbers.min(),
        "max": finite_numbers.max(),
        "mean": mean if isinstance(mean, float) and math.isfinite(mean) else None,
    }
    infinite_count = numbers.count() - len(finite_numbers)
    if infinite_count:
        summary["infinite"] = infinite_count
    elif len(finite_numbers) and (finite_numbers == finite_numbers.round()).all():
        summary["distinct"] = finite_numbers.n_unique()
    return summary


def _format_category_counts(count_by_category: dict[str, int]) -> str:
    text = ", ".join(
        f"{quote_value(category, MAX_DISPLAYED_CATEGORY_LENGTH)} {count_by_category[category]:,}"
        for category in list(count_by_category)[:MAX_DISPLAYED_CATEGORIES]
    )
    omitted_count = len(count_by_category) - MAX_DISPLAYED_CATEGORIES
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def _format_option_value(option_value: str | int) -> str:
    if isinstance(option_value, int):
        return f"on line {option_value}"
    return "tab" if option_value == "\t" else quote_value(option_value)
