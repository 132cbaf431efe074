"""Detection of validation rows that were also training rows."""

import numpy as np
import polars as pl
import scipy

from foldwise.preprocessing.features import Features
from foldwise.splitting.hashing import HashArray, hash_matrix_rows, hash_splitmix64
from foldwise.utils.arrays import Array, BoolArray

FALSE_POSITIVE_RATE = 0.001  # The probability of reporting matches that are due to chance.
MIN_ID_AGREEMENT_FRACTION = 0.98  # The fraction of rows with a matching ID that must also match in the other columns.
WINDOW_LENGTH = 32  # Consecutive rows. Even a sequence of rows with two possible values is then unique.
MIN_WINDOW_CHANGES = 8  # The rows of a window that must differ from their predecessor.


def hash_feature_rows(features: Features) -> HashArray:
    """Return a hash of each row's features. Saved runs store these hashes."""
    discrete_hashes = hash_matrix_rows(features.compute_discrete_codes())
    return hash_splitmix64(discrete_hashes) + hash_matrix_rows(features.numeric_values)


def hash_labeled_rows(feature_hashes: HashArray, y: Array) -> HashArray:
    """Return a hash of each row's features and target. `y` holds class indices or values."""
    return hash_splitmix64(feature_hashes) + hash_matrix_rows(y[:, None])


def build_row_hash_frame(features: Features, y: Array, row_indices: Array) -> pl.DataFrame:
    """Return the hashes of the training rows `row_indices`, which a run stores instead of their values.

    If rows share their features, `labeled_hash` also covers the target, which tells more of them apart.
    """
    hashes = pl.Series("hash", hash_feature_rows(features)[row_indices])
    if hashes.n_unique() == len(hashes):
        return hashes.to_frame()
    return hashes.to_frame().with_columns(labeled_hash=hash_labeled_rows(hashes.to_numpy(), y[row_indices]))


def compute_rows_checksum(row_hashes: HashArray) -> str:
    """Return a checksum of a set of rows, which does not depend on their order and reveals none of them."""
    return f"{int(hash_splitmix64(row_hashes).sum()):016x}"


def find_training_rows(
    training_hashes: pl.DataFrame, feature_hashes: HashArray, labeled_hashes: HashArray | None, known_mask: BoolArray
) -> BoolArray:
    """Return `known_mask`, extended by the validation rows that match `training_hashes` beyond chance.

    Where rows can be equal by chance, the most specific evidence comes first, and each test sees only the rows that
    are left. A new row that merely equals a training row is then not excluded along with the real ones.
    """
    is_training_row = known_mask.copy()
    hash_pairs = [(training_hashes["hash"].to_numpy(), feature_hashes)]
    if labeled_hashes is not None and "labeled_hash" in training_hashes.columns:
        hash_pairs.insert(0, (training_hashes["labeled_hash"].to_numpy(), labeled_hashes))
    if training_hashes["hash"].n_unique() < len(training_hashes):
        if compute_rows_checksum(hash_pairs[0][0]) == compute_rows_checksum(hash_pairs[0][1]):
            return np.ones_like(known_mask)
        is_training_row |= _match_sequences(*hash_pairs[0])
    for reference_hashes, new_hashes in hash_pairs:
        remaining_indices = np.flatnonzero(~is_training_row)
        is_training_row[remaining_indices] = _match_hashes(reference_hashes, new_hashes[remaining_indices])
    return is_training_row


def match_ids(training_rows: pl.DataFrame, validation_rows: pl.DataFrame) -> BoolArray:
    """Return whether each validation row equals a training row. The first column is the ID.

    None does if rows with equal IDs differ in the other columns: another site may reuse IDs, but not targets.
    """
    training_rows = training_rows.select(validation_rows.columns).cast(pl.String)
    validation_rows = validation_rows.cast(pl.String)
    has_known_id = validation_rows.to_series().is_in(training_rows.to_series().implode()).fill_null(False)
    is_match = validation_rows.hash_rows().is_in(training_rows.hash_rows().implode()) & has_known_id
    if int(is_match.sum()) < MIN_ID_AGREEMENT_FRACTION * int(has_known_id.sum()):
        return np.zeros(len(validation_rows), bool)
    return is_match.to_numpy()


def _match_hashes(training_hashes: HashArray, validation_hashes: HashArray) -> BoolArray:
    """Return whether each validation hash is a training hash. None is if chance explains the number of matches.

    An independent row matches a training row about as often as one training row matches another.
    """
    training_series = pl.Series(training_hashes)
    is_match = pl.Series(validation_hashes).is_in(training_series.implode()).to_numpy()
    match_count = np.count_nonzero(is_match)
    duplicate_count = int(training_series.is_duplicated().sum()) if match_count else 0
    if not duplicate_count:
        return is_match
    # Upper confidence bound on the chance match rate. Duplicates occur in pairs, which halves the effective counts.
    unique_count = max(len(training_series) - duplicate_count, 1e-9)
    max_match_rate = scipy.special.betaincinv(duplicate_count / 2 + 1, unique_count / 2, 1 - FALSE_POSITIVE_RATE)
    p_value = scipy.special.bdtrc(match_count - 1, len(validation_hashes), min(max_match_rate, 1))
    return is_match if p_value < FALSE_POSITIVE_RATE else np.zeros_like(is_match)


def _match_sequences(training_hashes: HashArray, validation_hashes: HashArray) -> BoolArray:
    """Return whether each validation row is in `WINDOW_LENGTH` consecutive rows that training had in the same order."""
    if min(len(training_hashes), len(validation_hashes)) < WINDOW_LENGTH:
        return np.zeros(len(validation_hashes), bool)
    is_match = _match_hashes(_hash_windows(training_hashes), _hash_windows(validation_hashes))
    # In sorted tables, a window that consists of a few long runs of equal rows also matches by chance.
    change_counts = np.convolve(validation_hashes[1:] != validation_hashes[:-1], np.ones(WINDOW_LENGTH - 1), "valid")
    return np.convolve(is_match & (change_counts >= MIN_WINDOW_CHANGES), np.ones(WINDOW_LENGTH)) > 0


def _hash_windows(row_hashes: HashArray) -> HashArray:
    windows = np.lib.stride_tricks.sliding_window_view(hash_splitmix64(row_hashes), WINDOW_LENGTH)
    return np.asarray(windows @ hash_splitmix64(np.arange(WINDOW_LENGTH)), np.uint64)
