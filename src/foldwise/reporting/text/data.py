"""Phrases about a run's task, and about the rows and columns that it used."""

from collections import defaultdict
from collections.abc import Iterator

from foldwise.diagnostics.drift import ALARM_STATUSES
from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions
from foldwise.evaluation.record import RunRecord
from foldwise.utils.formatting import format_names, pluralize


def describe_task(record: RunRecord) -> str:
    """Return a phrase such as 'binary classification, positive class "bad"'."""
    class_count = len(record.data.classes)
    if not class_count:
        return "regression"
    task = "binary classification" if class_count == 2 else f"classification into {class_count} classes"
    return task if record.data.pos_label is None else f'{task}, positive class "{record.data.pos_label}"'


def describe_exclusions(record: RunRecord) -> Iterator[str]:
    """Yield a line for each reason for which rows or columns were excluded."""
    for reason, row_count in record.data.exclusions.rows.items():
        yield f"{pluralize(row_count, 'row')}: {reason}"
    names_by_reason = defaultdict(list)
    for name, reason in record.data.exclusions.columns.items():
        names_by_reason[reason].append(f'"{name}"')
    for reason, names in names_by_reason.items():
        noun = "column" if len(names) == 1 else "each of the columns"
        yield f"{noun} {', '.join(names)}: {reason}"


def count_file_rows(record: RunRecord) -> int:
    """Return the number of rows before any were excluded."""
    return record.data.row_count + sum(record.data.exclusions.rows.values())


def list_row_counts(oof: OutOfFoldPredictions) -> list[tuple[str, int]]:
    """Return each step from the file to the analysis, with its number of rows."""
    record = oof.record
    steps = [("In the file", count_file_rows(record))]
    steps += [(f"Excluded, as {reason}", row_count) for reason, row_count in record.data.exclusions.rows.items()]
    steps.append(("Analyzed", record.data.row_count))
    tested_count = oof.row_ids.n_unique()
    if record.is_trained and tested_count < record.data.row_count:
        steps.append(("Of those, tested", tested_count))
    if record.scores.estimates and record.data.pos_label is not None:
        positive_ids = oof.row_ids.filter(oof.is_positive)
        steps.append(("Positives among those", positive_ids.n_unique() if record.is_trained else len(positive_ids)))
    return steps


def describe_drift(record: RunRecord) -> str:
    """Name the features of a validation that have drifted significantly."""
    drift = record.require_validation().drift
    if drift.is_empty():
        return "The features could not be compared with the training rows."
    drifted_names = drift.filter(drift["status"].is_in(ALARM_STATUSES))["column"]
    return f"Drifted: {format_names(drifted_names)}." if len(drifted_names) else "No feature has drifted significantly."
