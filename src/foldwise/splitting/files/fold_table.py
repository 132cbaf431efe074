"""Adding rows to a fold table in a database."""

import polars as pl

from foldwise.io.column_names import match_names, quote_value
from foldwise.io.database.location import DatabaseTable
from foldwise.splitting.files.fold_file import GROUP_COLUMN_PREFIX, FoldFile, FoldsChangedError, find_repeat_columns
from foldwise.utils.exceptions import InputError


def insert_new_rows(table: DatabaseTable, original: FoldFile, frame: pl.DataFrame, allow_other_rows: bool) -> None:
    """Insert the rows of `frame` whose IDs `table` lacks, in one transaction. No existing row is updated.

    Raise FoldsChangedError if `table` has changed since it was read as `original`. With `allow_other_rows`, raise
    it only if an ID or a group now has another fold than in `frame`.
    """
    from foldwise.io.database.writing import lock_table

    with lock_table(table) as (stored, insert_rows):
        current = FoldFile.from_raw_table(stored, table)
        id_column = current.id_column
        frame = frame.rename({frame.columns[0]: id_column})
        if allow_other_rows:
            is_changed = _has_conflicts(current, frame)
        else:
            is_changed = not current.frame.sort(id_column).equals(original.frame.sort(original.id_column))
        if is_changed:
            raise FoldsChangedError(f"The {table} changed while it was being extended, and was not updated. Run again.")
        new_rows = frame.join(current.frame, id_column, how="anti", maintain_order="left")
        stored_names = match_names(new_rows.columns, stored.frame.schema)
        insert_rows(
            pl.DataFrame(
                [
                    _cast_like(new_rows[name], stored.frame[stored_name], table)
                    for name, stored_name in stored_names.items()
                ]
            )
        )


def _has_conflicts(current: FoldFile, frame: pl.DataFrame) -> bool:
    fold_columns = find_repeat_columns(frame.columns)
    for key in (current.id_column, f"{GROUP_COLUMN_PREFIX}{current.group_column}"):
        if key in frame.columns and key in current.frame.columns:
            rows = [source.select(key, *fold_columns).cast(pl.String) for source in (current.frame, frame)]
            if pl.concat(rows).drop_nulls(key).unique()[key].is_duplicated().any():
                return True
    return False


def _cast_like(cells: pl.Series, stored_cells: pl.Series, table: DatabaseTable) -> pl.Series:
    """Return `cells` with the name of `stored_cells`, and as integers if those are."""
    cells = cells.alias(stored_cells.name)
    if cells.dtype != pl.String or not stored_cells.dtype.is_integer():
        return cells
    integers = cells.cast(pl.Int64, strict=False)
    invalid_cells = cells.filter(integers.cast(pl.String).ne_missing(cells))
    if len(invalid_cells):
        raise InputError(
            f'Column "{cells.name}" of {table} holds integers, so it cannot store {quote_value(invalid_cells[0])}. '
            "Change its type to text."
        )
    return integers
