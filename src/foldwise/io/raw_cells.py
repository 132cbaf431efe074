"""A record of the spellings and formats of a column's training cells.

An export must read each recorded cell as `predict` does, or fail. The record does not depend on what a format
means, so it covers every format that the parser accepts.
"""

import polars as pl

from foldwise.io.column import ColumnKind
from foldwise.io.parsing.categories import cast_to_strings

# Per number or date column. One more cell than this marks the record as incomplete.
MAX_FORMAT_EXAMPLES = 2000
PLAIN_NUMBER_PATTERN = r"^-?[0-9]*[.,]?[0-9]*$"
PLAIN_NUMBER_EXAMPLE_COUNT = 8
DIGITS = list("123456789")


def collect_raw_cells(cells: pl.Series, values: pl.Series, kind: ColumnKind) -> tuple[str, ...]:
    """Return cells that represent every way in which parsing changed `cells` into `values`.

    For categories, these are all cells that differ from their category. For numbers and dates, they are all cells
    that became missing, and examples of each format.
    """
    if kind == "text" or (kind == "date" and cells.dtype in (pl.Date, pl.Datetime)):
        return ()
    if kind == "number" and (cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null)):
        return ()
    if kind == "category":
        return _collect_category_aliases(cells, values)
    strings = cast_to_strings(cells)
    missing_cells = strings.filter(values.is_null()).drop_nulls().unique().sort()
    parsed_cells = strings.filter(values.is_not_null())
    plain_examples: list[str] = []
    if kind == "number":  # Most cells are plain numbers, for which a few examples are much faster than patterns.
        is_plain = parsed_cells.str.contains(PLAIN_NUMBER_PATTERN)
        plain_indices = is_plain.arg_true()
        plain_indices = plain_indices.gather_every(1 + len(plain_indices) // PLAIN_NUMBER_EXAMPLE_COUNT)
        plain_examples = parsed_cells.gather(plain_indices).to_list()
        parsed_cells = parsed_cells.filter(~is_plain)
    examples = [*plain_examples, *_select_format_examples(parsed_cells), *missing_cells.head(MAX_FORMAT_EXAMPLES + 1)]
    return tuple(dict.fromkeys(examples))[: MAX_FORMAT_EXAMPLES + 1]


def _collect_category_aliases(cells: pl.Series, values: pl.Series) -> tuple[str, ...]:
    if cells.dtype != values.dtype:
        cells = cast_to_strings(cells)
        values = values.cast(pl.String)
    aliases = cells.filter(cells.ne_missing(values)).drop_nulls().unique()
    return tuple(cast_to_strings(aliases).sort())


def _select_format_examples(cells: pl.Series) -> list[str]:
    """Return the smallest and the largest of each set of cells that differ only in their digits."""
    cell = pl.col("cell")
    pattern = cell.str.replace_many(DIGITS, ["0"] * len(DIGITS)).alias("pattern")
    extremes = cells.unique().alias("cell").to_frame().lazy().group_by(pattern).agg(low=cell.min(), high=cell.max())
    rows = extremes.sort("pattern").head(MAX_FORMAT_EXAMPLES + 1).select("low", "high").collect().rows()
    return [example for row in rows for example in row]
