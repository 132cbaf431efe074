"""Predicting the rows of a file or a query with a stored model, chunk by chunk."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, dropwhile
from pathlib import Path
from typing import Any

import polars as pl

from foldwise.config import PredictArguments, to_tuple
from foldwise.estimators.predictor import Predictor
from foldwise.evaluation.prediction_frames import ALL_COLUMNS, predict_chunks
from foldwise.io.column_names import casefold_text, match_names
from foldwise.io.database.location import DatabaseTable, list_local_paths, resolve_output
from foldwise.io.writers.dispatch import (
    TABLE_AND_WORKBOOK_EXTENSIONS,
    make_table_writer,
    read_column_names,
    write_chunks,
)
from foldwise.io.writers.workbook import has_one_sheet
from foldwise.persistence.run_directory import CSV_EXPORT_FIELDS, TABLES_DIRECTORY
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param

INTERVAL_COLUMNS = ["low", "high"]
OUTPUT_COLUMN_PREFIXES = ("probability_", "score_", "reason_")


@dataclass
class PredictionSummary:
    """What `write_predictions` wrote."""

    destination: Path | DatabaseTable
    row_count: int
    pos_label: Any
    notes: list[str]
    threshold: float | None
    amount_columns: list[str]  # If there are any, they decide each row that has them, instead of `threshold`.


def require_predictor(predictor: Predictor | None) -> Predictor:
    """Return `predictor`, or raise InputError if the run has no model."""
    if predictor is None:
        raise InputError(
            t"This run has no model: it only scored rows, had {Param('refit', False)}, or could not store it."
        )
    return predictor


def write_predictions(
    load_predictor: Callable[[], Predictor | None], arguments: PredictArguments, run_path: Path | None
) -> PredictionSummary:
    """Write the predictions for `arguments.data` to `arguments.out`, atomically.

    The destination is checked before the model is loaded. No table of the run at `run_path` is overwritten.
    """
    assert arguments.out is not None
    destination = resolve_output(arguments.out, arguments.out_table)
    text_columns: set[str] = set()
    write_output = _make_output_function(destination, arguments, run_path, text_columns)
    predictor = require_predictor(load_predictor())
    threshold = predictor.resolve_threshold(arguments.threshold, arguments.positive)
    summary = PredictionSummary(
        destination=destination,
        row_count=0,
        pos_label=predictor.pos_label if threshold is None else predictor.classes[threshold.positive_index],
        notes=[],
        threshold=None if threshold is None else threshold.value,
        amount_columns=[] if threshold is None else threshold.amount_columns,
    )

    def iter_counted_chunks() -> Iterator[pl.DataFrame]:
        is_workbook = isinstance(destination, Path) and _is_workbook(destination)
        for chunk in predict_chunks(predictor, arguments, summary.notes, is_workbook, text_columns):
            summary.row_count += len(chunk)
            yield chunk

    write_output(iter_counted_chunks())
    return summary


def _make_output_function(
    destination: Path | DatabaseTable, arguments: PredictArguments, run_path: Path | None, text_columns: set[str]
) -> Callable[[Iterator[pl.DataFrame]], None]:
    """Check that `destination` can be written, and return the function that writes chunks to it."""
    if isinstance(destination, DatabaseTable):
        from foldwise.io.database.writing import TableWriter

        table_writer = TableWriter(destination, [(arguments.data, arguments.query)], arguments.force)

        def write_table(chunks: Iterator[pl.DataFrame]) -> None:
            first_chunk = next(chunks)
            # The ID is a string in every chunk, and an integer key can be joined only with an integer.
            id_column = first_chunk.columns[0]
            is_text_key = bool(match_names([id_column], text_columns))
            table_writer.write_chunks(chain([first_chunk], chunks), [] if is_text_key else [id_column])

        return write_table

    protected_paths = list_local_paths(arguments.data)
    if run_path is not None:
        protected_paths += [run_path / f"{name}.csv" for name in CSV_EXPORT_FIELDS]
        protected_paths += (run_path / TABLES_DIRECTORY).glob("*")
    file_writer = make_table_writer(
        destination,
        TABLE_AND_WORKBOOK_EXTENSIONS,
        input_paths=protected_paths,
        is_previous_output=partial(_is_prediction_file, arguments),
        force=arguments.force,
    )

    def write_file(chunks: Iterator[pl.DataFrame]) -> None:
        with file_writer.stage_file() as temp_path:
            write_chunks(chunks, temp_path)

    return write_file


def _is_workbook(path: Path) -> bool:
    return path.suffix.lower() == ".xlsx"


def _is_prediction_file(arguments: PredictArguments, path: Path) -> bool:
    """Return whether `path` has only the columns that `predict` writes and those that this call copies with `keep`."""
    column_names = read_column_names(path)[1:]  # The first column is the row ID.
    copied_names: Sequence[str] = to_tuple(arguments.keep)
    if ALL_COLUMNS in copied_names:
        copied_names = [name for path in list_local_paths(arguments.data) for name in read_column_names(path)]
    folded_copied_names = {casefold_text(name) for name in copied_names}
    generated_names = [
        name.rstrip("_") for name in dropwhile(lambda name: casefold_text(name) in folded_copied_names, column_names)
    ]
    if generated_names[:1] != ["prediction"]:
        return False
    remaining_names = generated_names[1:]
    if remaining_names[: len(INTERVAL_COLUMNS)] == INTERVAL_COLUMNS:
        remaining_names = remaining_names[len(INTERVAL_COLUMNS) :]
    if not all(name.startswith(OUTPUT_COLUMN_PREFIXES) for name in remaining_names):
        return False
    return not _is_workbook(path) or has_one_sheet(path)
