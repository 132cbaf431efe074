"""Loading a file, a data frame or an array as a Table, with inferred column kinds or with those of training."""

import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from foldwise.config import ReadArguments, accept_arguments
from foldwise.config.read_config import DEFAULT_READ_OPTIONS, ReadOptions
from foldwise.io import column_names
from foldwise.io.coercion import ColumnCoercer
from foldwise.io.column import Column, ColumnKind
from foldwise.io.database.location import is_database
from foldwise.io.frame_types import is_sparse_matrix
from foldwise.io.limits import check_column_count
from foldwise.io.parsing import type_inference
from foldwise.io.parsing.cell_parser import STRING_DTYPES, CellParser, ParsedColumn
from foldwise.io.raw_cells import collect_raw_cells
from foldwise.io.raw_table import IN_MEMORY_SOURCE_NAME, RawTable
from foldwise.io.readers import dataframe
from foldwise.io.readers.dispatch import iter_file_chunks
from foldwise.io.table import Table
from foldwise.utils.arrays import Array
from foldwise.utils.atomic_write import expand_path
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import MessageLike, Param

MAX_LISTED_MISSING_COLUMNS = 100


@accept_arguments(ReadArguments)
def read_table(arguments: ReadArguments) -> pl.DataFrame:
    """Read a table from a file or a database, exactly as every command reads it.

    Returns
    -------
    polars.DataFrame
        The rows in file order, with numbers and dates parsed and missing values as nulls.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> import foldwise as fw
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = Path(directory) / "sales.csv"
    ...     _ = path.write_text("shop;price\\nNorth;1,5\\nSouth;-200\\n")
    ...     fw.read_table(path, missing=-200).rows()
    [('North', 1.5), ('South', None)]
    """
    return load_table(arguments.path, arguments).frame


def load_table(
    data: Any,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    *,
    raw_columns: Iterable[str] = (),
    ignored_columns: Iterable[str] = (),
    required_columns: Iterable[str] | None = None,
) -> Table:
    """Load a path, a data frame or an array, and infer the kind of every column.

    Columns in `raw_columns` are returned as unparsed strings. Columns in `ignored_columns` cause no error or note.
    If `required_columns` is not None, all other columns are ignored in the same way.
    """
    raw_columns = tuple(raw_columns)
    ignored_columns = tuple(ignored_columns)
    has_overrides = bool(raw_columns or any(options.columns_by_kind.values()) or options.missing or options.rename)
    if isinstance(data, Table) and not has_overrides:
        return data
    array = dataframe.to_2d_array(data)
    if array is not None and array.dtype.kind in "iuf" and not has_overrides:
        names = column_names.make_positional_names(array.shape[1])
        table = _wrap_array(array, [Column(name, "number") for name in names])
        for name in ignored_columns:
            table.resolve_column_name(name)  # Raises if the name is unknown.
        return table

    is_string_column = _make_string_column_predicate([*raw_columns, *options.categorical])
    raw_table = read_raw_table(data if array is None else array, options, is_string_column)
    if required_columns is not None:
        required_names = _resolve_names(required_columns, raw_table)
        ignored_columns += tuple(set(raw_table.frame.columns) - required_names)
    return _parse_table(raw_table, options, raw_columns, ignored_columns)


def load_column(array_like: Any, name: str) -> Table:
    """Load an array, a list or a series as a one-column table. Strings are categories, and are not parsed."""
    raw_table = dataframe.read_columns([(name, array_like)])
    _check_shape(raw_table.name, *raw_table.frame.shape)
    if raw_table.frame.dtypes[0] in STRING_DTYPES:
        escaped_name = column_names.escape_polars_name(name)
        raw_table.column_metadata.setdefault(escaped_name, Column(escaped_name, "category"))
    return _parse_table(replace(raw_table, has_column_names=False), DEFAULT_READ_OPTIONS)


def iter_coerced_chunks(
    data: Any, columns: Sequence[Column], options: ReadOptions, raw_columns: Iterable[str], chunk_cell_count: float
) -> Iterator[Table]:
    """Yield new data in chunks of about `chunk_cell_count` cells, coerced to the training `columns`.

    Those of `raw_columns` that the data has are appended as unparsed strings. Each chunk has all notes so far.
    """
    return (table for table, _ in iter_coerced_and_raw_chunks(data, columns, options, raw_columns, chunk_cell_count))


def iter_coerced_and_raw_chunks(
    data: Any,
    columns: Sequence[Column],
    options: ReadOptions,
    raw_columns: Iterable[str],
    chunk_cell_count: float,
    optional: Sequence[Column] = (),
    is_passthrough_column: Callable[[str], bool] | None = None,
) -> Iterator[tuple[Table, RawTable]]:
    """Yield each chunk of `iter_coerced_chunks` together with its unparsed cells.

    Columns in `optional` are coerced too if the data has them. In the unparsed cells of a text file, the columns
    whose names satisfy `is_passthrough_column` are strings.
    """
    if is_sparse_matrix(data) and data.ndim == 2 and math.prod(data.shape) > max(chunk_cell_count, data.shape[1]):
        matrix = data.tocsr()  # Only one chunk at a time is made dense.
        chunk_row_count = max(1, int(chunk_cell_count) // matrix.shape[1])
        for start in range(0, matrix.shape[0], chunk_row_count):
            for table, raw_table in iter_coerced_and_raw_chunks(
                matrix[start : start + chunk_row_count],
                columns,
                options,
                raw_columns,
                math.inf,
                optional,
                is_passthrough_column,
            ):
                yield replace(table, row_offset=start), raw_table
        return

    array = dataframe.to_2d_array(data)
    if array is not None:
        _check_array_width(array, columns)
        if array.dtype.kind in "iuf" and not is_passthrough_column and not _is_coercion_needed(columns, options):
            yield _wrap_array(array, columns), RawTable(IN_MEMORY_SOURCE_NAME, pl.DataFrame(), has_column_names=False)
            return
        data = array

    raw_columns = tuple(raw_columns)
    non_numeric_names = [column.name for column in (*columns, *optional) if column.kind != "number"]
    is_string_column = _make_string_column_predicate([*raw_columns, *non_numeric_names], is_passthrough_column)
    parser = None
    coercers: list[ColumnCoercer] = []
    row_offset = 0
    for raw_table in iter_raw_chunks(data, options, is_string_column, chunk_cell_count, keep_empty_rows=True):
        if parser is None:
            parser = CellParser(raw_table, options, is_inference=True)
            columns = _add_optional_columns(columns, optional, raw_table)
            coercers = [ColumnCoercer(column, options) for column in columns]
        parser.raw_table = raw_table
        parsed_columns = _coerce_columns(parser, columns, coercers, raw_columns)
        yield replace(_build_table(parser, parsed_columns), row_offset=row_offset), raw_table
        row_offset += raw_table.frame.height


def read_raw_table(data: Any, options: ReadOptions, is_string_column: Callable[[str], bool]) -> RawTable:
    """Read all cells of `data`. Columns of a text file whose names satisfy `is_string_column` stay strings."""
    return next(iter_raw_chunks(data, options, is_string_column, math.inf, keep_empty_rows=False))


def iter_raw_chunks(
    data: Any,
    options: ReadOptions,
    is_string_column: Callable[[str], bool],
    chunk_cell_count: float,
    *,
    keep_empty_rows: bool,
) -> Iterator[RawTable]:
    """Yield the non-empty chunks of `data`. In-memory data is a single chunk."""
    if isinstance(data, RawTable):  # It is the result of an earlier call.
        yield data
        return
    new_names = {
        column_names.casefold_text(old_name): new_name for old_name, new_name in (options.rename or {}).items()
    }

    def is_string_source(source_name: str) -> bool:
        return is_string_column(new_names.get(column_names.casefold_text(source_name), source_name))

    chunks: Iterable[RawTable]
    if is_database(data):
        from foldwise.io.database.reading import iter_database_chunks

        chunks = iter_database_chunks(os.fspath(data), options, is_string_source, chunk_cell_count)
    elif isinstance(data, str | os.PathLike):
        path = expand_path(data)
        if options.query is not None and path.is_file():
            raise InputError(t"{path.name} is not a SQLite or DuckDB database. Omit {Param('query')}.")
        chunks = iter_file_chunks(path, options, is_string_source, chunk_cell_count, keep_empty_rows)
    else:
        chunks = [dataframe.read_frame(data)]
    for chunk_index, raw_table in enumerate(chunks):
        if chunk_index == 0:
            _check_shape(raw_table.name, *raw_table.frame.shape)
        if raw_table.frame.height:
            yield raw_table.rename_columns(options.rename) if options.rename else raw_table


def _make_string_column_predicate(
    names: Iterable[str], is_passthrough_column: Callable[[str], bool] | None = None
) -> Callable[[str], bool]:
    """Return a predicate that accepts `names`, ignoring case, and any name that `is_passthrough_column` accepts."""
    casefolded_names = {column_names.casefold_text(str(name)) for name in names}

    def is_string_column(name: str) -> bool:
        if column_names.casefold_text(name) in casefolded_names:
            return True
        return is_passthrough_column is not None and is_passthrough_column(name)

    return is_string_column


def _resolve_names(requested_names: Iterable[str], raw_table: RawTable) -> set[str]:
    available_names = dict.fromkeys(raw_table.frame.columns)
    return {column_names.resolve_name(name, available_names, raw_table.name) for name in requested_names}


def _resolve_requested_kinds(options: ReadOptions, raw_table: RawTable) -> dict[str, ColumnKind]:
    """Return the kind of each column for which `options` specifies one."""
    available_names = dict.fromkeys(raw_table.frame.columns)
    kind_by_name: dict[str, ColumnKind] = {}
    for kind, requested_names in options.columns_by_kind.items():
        for requested_name in requested_names:
            name = column_names.resolve_name(requested_name, available_names, raw_table.name)
            previous_kind = kind_by_name.setdefault(name, kind)
            if previous_kind != kind:
                raise InputError(
                    f'"{requested_name}" cannot be read both as a {previous_kind} and as a {kind}. Choose one.'
                )
    return kind_by_name


def _parse_table(
    raw_table: RawTable, options: ReadOptions, raw_columns: Sequence[str] = (), ignored_columns: Sequence[str] = ()
) -> Table:
    """Infer the kind of every column of `raw_table`, and parse its cells."""
    raw_names = _resolve_names(raw_columns, raw_table)
    ignored_names = _resolve_names(ignored_columns, raw_table)
    requested_kinds = _resolve_requested_kinds(options, raw_table)
    parser = CellParser(raw_table, options)
    parsed_columns = []
    for cells in raw_table.frame:
        if cells.name in raw_names:
            parsed_columns.append(type_inference.parse_raw_strings(parser, cells))
            continue
        try:
            column, values = type_inference.parse_column(parser, cells, requested_kinds.get(cells.name))
        except InputError:
            if cells.name not in ignored_names:
                raise
            column, values = type_inference.parse_raw_strings(parser, cells)
        raw_cells = collect_raw_cells(cells, values, column.kind)
        parsed_columns.append((replace(column, raw_cells=raw_cells) if raw_cells else column, values))
    return _build_table(parser, parsed_columns, ignored_names)


def _check_array_width(array: Array, columns: Sequence[Column]) -> None:
    if array.shape[1] != len(columns):
        expected_names = column_names.format_values(column.name for column in columns)
        raise InputError(
            f"The array has {array.shape[1]:,} columns, but the model was trained on {len(columns):,}. "
            f"Pass {expected_names}, in that order."
        )


def _is_coercion_needed(columns: Sequence[Column], options: ReadOptions) -> bool:
    """Return whether a numeric array would change when coerced to `columns`."""
    if options.missing:
        return True
    return any(column.kind != "number" or column.missing_codes or column.missing_ranges for column in columns)


def _add_optional_columns(
    columns: Sequence[Column], optional_columns: Sequence[Column], raw_table: RawTable
) -> Sequence[Column]:
    """Return `columns`, followed by the other `optional_columns` that `raw_table` has."""
    if not raw_table.has_column_names:
        return columns
    matches = column_names.match_names([column.name for column in optional_columns], raw_table.frame.schema)
    added_names = matches.keys() - {column.name for column in columns}
    return [*columns, *(column for column in optional_columns if column.name in added_names)]


def _coerce_columns(
    parser: CellParser, columns: Sequence[Column], coercers: Sequence[ColumnCoercer], raw_columns: Sequence[str]
) -> list[ParsedColumn]:
    """Coerce the parser's current chunk to `columns`, and append those of `raw_columns` that it has."""
    frame = parser.raw_table.frame
    source_names = _match_training_names([column.name for column in columns], parser.raw_table)
    parsed_columns = [
        (column, coercer.coerce(parser, frame[source_names[column.name]]))
        for column, coercer in zip(columns, coercers, strict=True)
    ]
    extra_names = [name for name in raw_columns if name not in source_names]
    for name, source_name in column_names.match_names(extra_names, frame.schema).items():
        column, strings = type_inference.parse_raw_strings(parser, frame[source_name])
        parsed_columns.append((replace(column, name=name), strings))
    return parsed_columns


def _match_training_names(training_names: list[str], raw_table: RawTable) -> dict[str, str]:
    """Map each training column to its name in `raw_table`, by position if either side has no names."""
    source_names = raw_table.frame.columns
    if not raw_table.has_column_names:
        return dict(zip(training_names, source_names, strict=True))
    matches = raw_table.aliases | column_names.match_names(training_names, set(source_names))
    if not matches and raw_table.name == IN_MEMORY_SOURCE_NAME:
        was_trained_on_array = training_names == column_names.make_positional_names(len(source_names))
        if was_trained_on_array:
            return dict(zip(training_names, source_names, strict=True))
    missing_names = [name for name in training_names if name not in matches]
    if missing_names:
        noun = "column" if len(missing_names) == 1 else "columns"
        name_list = column_names.format_values(missing_names, MAX_LISTED_MISSING_COLUMNS)
        unused_names = [name for name in source_names if name not in matches.values()]
        hint = _format_renaming_hint(column_names.suggest_matches(missing_names, unused_names))
        raise InputError(t"No {noun} {name_list} in {raw_table.name}, which the model needs. {hint}")
    return matches


def _format_renaming_hint(source_by_name: dict[str, str]) -> MessageLike:
    if not source_by_name:
        return t"Check the column names. If a column has another name, use {Param('rename')}."
    source_list = column_names.format_values(source_by_name.values(), MAX_LISTED_MISSING_COLUMNS)
    renamings = {source_name: name for name, source_name in source_by_name.items()}
    return t"Did you mean {source_list}? If so, use {Param('rename', renamings)}."


def _build_table(parser: CellParser, parsed_columns: list[ParsedColumn], ignored_names: Collection[str] = ()) -> Table:
    raw_table = parser.raw_table
    series_list = [series.alias(column.name) for column, series in parsed_columns]
    return Table(
        source_name=raw_table.name,
        columns={column.name: column for column, _ in parsed_columns},
        values=pl.DataFrame(series_list, height=raw_table.frame.height),
        notes=parser.collect_notes(ignored_names),
        has_column_names=raw_table.has_column_names,
        effective_options=raw_table.effective_options,
        weight_column=raw_table.weight_column,
        database_text_columns=frozenset(
            name for name, dtype in raw_table.frame.schema.items() if raw_table.is_database and dtype == pl.String
        ),
    )


def _wrap_array(array: Array, columns: Sequence[Column]) -> Table:
    """Return a table that refers to a numeric `array` without copying it."""
    _check_shape(IN_MEMORY_SOURCE_NAME, *array.shape)
    return Table(IN_MEMORY_SOURCE_NAME, {column.name: column for column in columns}, array, has_column_names=False)


def _check_shape(source_name: str, row_count: int, column_count: int) -> None:
    if not column_count:
        raise InputError(f"There are no columns in {source_name}. Pass a table with at least one column.")
    if not row_count:
        raise InputError(f"There are no rows of data in {source_name}. Pass a table with at least one row.")
    check_column_count(source_name, column_count)
