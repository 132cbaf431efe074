"""Reversible escaping of CSV cells that a spreadsheet would evaluate as formulas.

The escape character is a leading apostrophe. Cells that are already escaped get another, so that removing one
always restores the original.
"""

import re

import polars as pl

FORMULA_PREFIX_PATTERN = r"'*(?:\s*[=+@-]|[\t\r])"
# Signed numbers and dashes start like formulas, but are harmless.
SAFE_VALUE_PATTERN = r"^'*\s*[+-](?:[\d.,\s$€£%]*(?:[eE][+-]?\d+)?|inf|-+)'?$"


def escape_formulas(cells: pl.Series) -> pl.Series:
    """Prefix an apostrophe to each string that a spreadsheet would evaluate as a formula."""
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return cells
    cells = cells.cast(pl.String)
    is_formula = cells.str.contains(f"^{FORMULA_PREFIX_PATTERN}") & ~cells.str.contains(SAFE_VALUE_PATTERN)
    if not is_formula.any():
        return cells
    return ("'" + cells).zip_with(is_formula.fill_null(False), cells).alias(cells.name)


def unescape_formulas(cells: pl.Series) -> pl.Series:
    """Invert `escape_formulas`."""
    if cells.dtype != pl.String or not cells.str.starts_with("'").any():
        return cells
    is_escaped = cells.str.contains(f"^'{FORMULA_PREFIX_PATTERN}") & ~cells.str.contains(SAFE_VALUE_PATTERN)
    return cells.str.slice(1).zip_with(is_escaped.fill_null(False), cells)


def unescape_cell(cell: str) -> str:
    """Invert `escape_formulas` for one string."""
    is_escaped = re.match(f"'{FORMULA_PREFIX_PATTERN}", cell) and not re.match(SAFE_VALUE_PATTERN, cell)
    return cell[1:] if is_escaped else cell
