"""Detection of the validation rows that trained the model. They are left out of every score and comparison."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from foldwise.dataset.target import Target
from foldwise.diagnostics.overlap import compute_rows_checksum, find_training_rows, hash_labeled_rows, match_ids
from foldwise.evaluation.prediction_profiles import compute_training_checksum
from foldwise.evaluation.record import RunRecord
from foldwise.evaluation.validation.data import ValidationData
from foldwise.utils.arrays import BoolArray
from foldwise.utils.finding import CAUTION, SERIOUS, Finding
from foldwise.utils.formatting import pluralize

TRAINING_ROW_REASON = "the row trained the model"


def find_training_row_mask(development: RunRecord, validation_data: ValidationData, target: Target | None) -> BoolArray:
    """Return whether each table row is a training row. A row that `target` does not use is never one."""
    row_count = validation_data.table.row_count
    row_indices = np.arange(row_count) if target is None else np.flatnonzero(target.used_mask)
    feature_hashes = validation_data.row_hashes[row_indices]
    is_training_row = np.zeros(row_count, bool)
    if development.search is None:
        # A model file has only a checksum, which identifies the complete training table.
        is_training_row[row_indices] = compute_training_checksum(development) == compute_rows_checksum(feature_hashes)
        return is_training_row

    training_hashes = development.search.training_row_hashes
    has_hashes = not training_hashes.is_empty()
    is_match = np.zeros(len(row_indices), bool)
    # IDs are used only if the hashes cannot identify a row, because they are absent or not unique.
    if target is not None and not (has_hashes and training_hashes["hash"].n_unique() == len(training_hashes)):
        is_match = _match_ids_and_targets(development, validation_data, target)[row_indices]
    if has_hashes:
        is_match = is_match & pl.Series(feature_hashes).is_in(training_hashes["hash"].implode()).to_numpy()
        labeled_hashes = None if target is None else hash_labeled_rows(feature_hashes, target.y[row_indices])
        is_match = find_training_rows(training_hashes, feature_hashes, labeled_hashes, is_match)
    is_training_row[row_indices] = is_match
    return is_training_row


def iter_overlap_findings(is_training_row: BoolArray, has_enough_new_rows: bool) -> Iterator[Finding]:
    """Yield a finding if any row is a training row. It is serious if the other rows are too few to be scored."""
    overlap_count = np.count_nonzero(is_training_row)
    if not overlap_count:
        return
    row_count = len(is_training_row)
    subject = f"{overlap_count:,} of the {pluralize(row_count, 'row')} ({overlap_count / row_count:.0%})"
    if has_enough_new_rows:
        message = f"{subject} trained the model, and are left out of every score and comparison."
        yield Finding("rows_in_training", message, "Check that this is the intended table.", CAUTION)
    else:
        message = f"{subject} trained the model. Scores on them would be optimistically biased, so none is computed."
        remedy = "Validate on rows that the model was not trained on. The run has the estimate from its own rows."
        yield Finding("rows_in_training", message, remedy, SERIOUS)


def _match_ids_and_targets(development: RunRecord, validation_data: ValidationData, target: Target) -> BoolArray:
    id_column = validation_data.roles.id
    is_match = np.zeros(len(target.y), bool)
    if id_column is None or id_column == "actual" or development.predictions.columns[:1] != [id_column]:
        return is_match
    y_true = pl.Series(target.classes).gather(target.y) if target.classes else pl.Series(target.y)
    rows = pl.DataFrame([validation_data.table.get_column(id_column), y_true.alias("actual")])
    is_match[target.used_mask] = match_ids(development.predictions, rows.filter(target.used_mask))
    return is_match
